"""The table is found among titles, comments, units and notes, and no line of it is left out without a word."""

import io

import numpy as np
import pandas as pd
import pytest

from jaxnn import read_table
from jaxnn.errors import FileError, JaxnnWarning

YEARS = "year,n\n2001,1\n2002,2\n"
LANDS = "land,n\nPeru,1\nChad,2\n"
WORDS = "name,city\nAnn,Rome\nBo,Oslo\n"


def values(text, **settings):
    return read_table(io.BytesIO(text.encode()), **settings).to_dict("list")


def values_but(left_out, text, **settings):
    with pytest.warns(JaxnnWarning, match=f"left out: {left_out}"):
        return values(text, **settings)


@pytest.mark.parametrize("table", [YEARS, LANDS, WORDS, "x\n1\n2\n", "a;b\n1,5;2\n", "land,2019,2020\nPeru,1,2\n"])
@pytest.mark.parametrize(
    "comments",
    [
        "# Terms: cite us, tell us, share alike\n# Monthly means\n",
        "% one, two\n%\n",
        "# people, and towns\n",
        '# a 5" disk\n#,"open\n',
        "# more\n" * 80,
    ],
    ids=range(5),
)
def test_comments_above_the_table(comments, table):
    assert values(comments + table) == values(table)


@pytest.mark.parametrize("table", [YEARS, LANDS])
@pytest.mark.parametrize("comment", ["# checked", "% units: m, s", "# a,b", "#end"])
def test_comments_among_the_rows(comment, table):
    assert values_but("line 2", table.replace("\n", f"\n{comment}\n")) == values(table)


@pytest.mark.parametrize("delimiter", [" ", ",", "\t"])
@pytest.mark.parametrize("above", ["", "About this\n"])
def test_a_header_in_a_comment(above, delimiter):
    np.savetxt(file := io.StringIO(), [[1, 2], [3, 4]], delimiter=delimiter, header=f"{above}x{delimiter}y")
    assert values(file.getvalue()) == {"x": [1, 3], "y": [2, 4]}


@pytest.mark.parametrize(
    "text",
    [
        "#,name\n1,a\n2,b\n",
        "# of rooms,price\n3,200\n4,300\n",
        "% fat,kg\n3.5,70\n4.5,80\n",
        "#id,city\nAnn,Rome\nBo,Oslo\n",
        "colour,n\n#ff0000,1\n#00ff00,2\n",
        "what,n\n% change,1.5\n# of cats,2\nother,3\n",
        "note,damage\nHIT A GULL,low\n# BIRDS STRUCK UNKNOWN,high\nHIT A GOOSE,high\n% OF FLOCK UNKNOWN,low\n",
        "x,n\n1,1\n#DIV/0!,2\n",
        LANDS + "San Marino,\n",
        YEARS + "about 2003,4\n",
        LANDS + "United States of America, 5\n",
        "#,name,size\n1,a,unknown\n2,b,4\n3,c,5\n4,d,6\n",
        "answer,n\na) yes,1\nb) no,2\nc) maybe,\n",
        "review,stars\n" + "good,\n" * 60 + "not what I had hoped for,\nfine,\n",
        WORDS + "Note: call back,Bonn\n",
        "land,x,y\nChad,1.5,2\nIran,,\nMali,3.5,5\nPeru,4.5,4\nSaint Kitts and Nevis,,\nTogo,,\n",
        "town,n\nAyr,about 5\nRome,7\nAyr,8\n",
        "a,b,c,d\n" + "1,2,3,4\n" * 90 + "x y,,,\n" + "1,,,\n" * 20,
        "name,n\nAnn,<5\nBo,7\nCy,8\nDi,absent\n",
        "health,visits\n" + "average,2\npoor,2\naverage,2\ngood,5\n" * 9,
        "shop,2023 Q1,2023 Q2\na,1,2\nb,3,4\n",
    ],
    ids=lambda text: text[:30],
)
def test_what_only_looks_like_a_remark_is_kept(text):
    pd.testing.assert_frame_equal(read_table(io.BytesIO(text.encode())), pd.read_csv(io.StringIO(text)))


@pytest.mark.parametrize("table", [YEARS, LANDS, YEARS.replace(",", ";"), LANDS.replace(",", "\t")])
@pytest.mark.parametrize(
    "notes",
    [
        "__________\nFrom 2005 by a new method.\n(c) An office, 2012\n",
        "Source: UN, 2020\n",
        "\nNotes\n1) provisional\n",
        "All figures are rounded\n",
        '"---"\n"Query date: Jan 1, 2020"\n',
        "(2 rows)\n",
    ],
    ids=range(6),
)
def test_notes_under_the_table(notes, table):
    assert values_but("line [56]", "Table 7\n" + table + notes) == values(table)


@pytest.mark.parametrize("table", [YEARS, LANDS])
def test_notes_that_a_spreadsheet_padded(table):
    assert values_but("line 5", table + ",\nData are provisional,\n") == values(table)


@pytest.mark.parametrize("text", [LANDS + "San Mar", YEARS + "200", YEARS + "See the note\n2003,3\n"])
def test_a_broken_line_is_no_note(text):
    with pytest.raises(FileError, match="line 4 has 1 fields"):
        values(text)


@pytest.mark.parametrize("settings", [{}, {"na_rep": ""}])
def test_a_printed_table(settings):
    table = pd.DataFrame(
        {
            "home town": ["New York", "San Jose", "Rome"],
            "size": [8.4, 1.25, np.nan],
            "n": [1, 20, 300],
            "at": pd.to_datetime(["2024-01-31 10:00"] * 3).as_unit("us"),
        }
    )
    text = f"Table A.  Our towns\n\n{table.to_string(index=False, **settings)}\n\nSource:  a survey of 2024\n"
    with pytest.warns(JaxnnWarning, match="Source"):
        pd.testing.assert_frame_equal(read_table(io.BytesIO(text.encode())), table)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "city        n\n----      ---\nNew York   12\nSan Jose    5\n",
            {"city": ["New York", "San Jose"], "n": [12, 5]},
        ),
        (
            "           mpg\nMazda RX4 21.0\nValiant   18.1\n",
            {"Unnamed: 0": ["Mazda RX4", "Valiant"], "mpg": [21, 18.1]},
        ),
        ("# year  month\n  1958      3\n  1958      4\n", {"year": [1958, 1958], "month": [3, 4]}),
        ("x y\n-----\n1 2\n4 5\n", {"x": [1, 4], "y": [2, 5]}),
        ("x\ty\n1\t\t2\n4\t5\n", {"x": [1, 4], "y": [2, 5]}),
        ("% fat\n1,5\n2,5\n", {"% fat": [1.5, 2.5]}),
        ("id\tphone no\n1\t555 1234\n", {"id": [1], "phone no": ["555 1234"]}),
        ("text\nHello.  How are you\nFine.  Thanks a lot\n", {"text": ["Hello.  How are you", "Fine.  Thanks a lot"]}),
    ],
    ids=range(8),
)
def test_blanks_part_columns_only_where_they_line_them_up(text, expected):
    assert values(text) == expected


def test_columns_aligned_by_spaces_and_a_tab():
    text = '18.0   8   307.0\t"chevrolet chevelle"\n9.5   4   97.50\t"ford"\n'
    expected = {"V1": [18, 9.5], "V2": [8, 4], "V3": [307, 97.5], "V4": ["chevrolet chevelle", "ford"]}
    assert values(text, header=False) == expected


LEVELS = [20.5 + day / 4 for day in range(12)]
DAYS = "".join(f"2020-03-{day:02},{level},{day}\n" for day, level in enumerate(LEVELS, 1))
NAMES = "day,level,n\n"
TOA5 = '"TOA5","Hill","CR1000","1001","CR1000.Std.30","CPU:hill.CR1","2002","Hourly"\n'


@pytest.mark.parametrize(
    "above",
    [
        "Table: 4711\nLevels by day,\n,Water,\n",
        ",Water,Water\n",
        "This file is from Smith, Jones, and Partners.\n\n",
        "".join(f"key {number},text\n" for number in range(30)),
        "# a remark\n" * 10_005,
        TOA5,
    ],
    ids=range(6),
)
@pytest.mark.filterwarnings("ignore:These lines.*TOA5")
def test_the_header_is_the_row_above_the_records_that_names_their_columns(above):
    assert values(above + NAMES + DAYS) == values(NAMES + DAYS)


@pytest.mark.parametrize("units", ["UTC,m,m\n", ",(m),(count)\n", "-,$,-\n", "TS,m,m\n,Avg,Avg\n"])
def test_units_are_left_out(units):
    assert values_but("line 2", NAMES + units + DAYS) == values(NAMES + DAYS)


@pytest.mark.filterwarnings("ignore:These lines")
@pytest.mark.parametrize(
    ("head", "skip"),
    [
        (NAMES + "YYYY-MM-DD,10^6 sq km,count\n", 0),
        (NAMES + 'Start Date,"How high,\nin all?",How many?\n"{""Id"":1}","{""Id"":2}","{""Id"":3}"\n', 0),
        ("Series,Yield,Count\nUnit:,Percent,One\nMultiplier:,1,1\nCurrency:,NA,NA\n" + NAMES, 4),
        (TOA5 + NAMES + "TS,m,RN\n,Avg,\n", 1),
    ],
    ids=range(4),
)
def test_several_rows_that_may_be_the_header_are_quoted_and_skip_chooses(head, skip):
    with pytest.raises(FileError, match=rf"(?s)--skip.*skip={skip} for line {skip + 1} \('day, level, n'\)"):
        values(head + DAYS)
    assert values(head + DAYS, skip=skip) == values(NAMES + DAYS)


def test_skip_finds_the_header_of_a_table_of_words():
    with pytest.raises(FileError, match="skip=2 for line 3"):
        values("site,Hill\nobserver,Ann\nplant,colour\n" + "rose,red\niris,blue\n" * 6)
    assert values("site;Hill\n\nobserver,Ann\n" + WORDS, skip=3) == values(WORDS)
    assert values("a\nb\n1,2\n", skip=2, header=False) == {"V1": [1], "V2": [2]}
    with pytest.raises(FileError, match="empty below line 9"):
        values(WORDS, skip=9)


def test_a_spelling_of_missing_in_the_first_record_is_no_header():
    assert np.isnan(values("name,n\nAnn,absent\nBo,1\nCy,2\n", missing="absent")["n"][0])


@pytest.mark.parametrize(
    "comment", ["# Monthly mean level\n", "# Free to use\n#\n#        monthly   full days\n"], ids=["prose", "askew"]
)
def test_the_words_of_a_comment_do_not_name_columns_by_chance(comment):
    with pytest.raises(FileError, match="header=False"):
        values(comment + "".join(f" 2001    {level:6.2f}     18\n" for level in LEVELS))


def test_numbers_padded_with_spaces_under_prose():
    rows = "".join(f"2015{month:02}, {level:7.2f}, {0.2:7.2f}\n" for month, level in enumerate(LEVELS, 1))
    text = f"Made from our database.\nBills are from Smith, Inc.\n\n,Market,Bill\n{rows}\nCopyright 2022\n"
    assert values_but("line 18", text)["Market"] == LEVELS


@pytest.mark.parametrize("between", ["\n", ",,\nAnnual,,\n", "\nAnnual\n"])
@pytest.mark.parametrize("second", [NAMES + DAYS[:36], "year,a,b\n2020,1,2\n2021,3,4\n", "p,q,r,s\n1,2,3,4\n"])
def test_two_tables_are_never_joined_and_skip_chooses_one(between, second):
    text = NAMES + DAYS + between + second
    skip = 13 + between.count("\n")
    with pytest.raises(FileError, match=f"(?s)several tables.*skip=0 .*skip={skip} "):
        values(text)
    assert values_but("line 15", text, skip=0) == values(NAMES + DAYS)
    assert values(text, skip=skip) == values(second)


def test_a_header_that_each_page_repeats_is_left_out():
    assert values_but("line 14", (NAMES + DAYS) * 2)["level"] == LEVELS * 2


@pytest.mark.parametrize(
    "notes",
    [
        ",The last level is an estimate,\n",
        ",This level is an estimate,So is this\n",
        ",,\nSource,UN,\nYear,2020,\n",
        "\nRows,12,\n",
    ],
)
def test_notes_under_their_columns(notes):
    assert values_but("line 1[45]", NAMES + DAYS + notes) == values(NAMES + DAYS)


@pytest.mark.parametrize(
    "rows",
    [
        "North,a,10\nNorth,b,12\nNorth Total,,22\nSouth,c,20\nSouth,d,22\nSouth Total,,42\nGrand Total,,64\n",
        "Total,,64\nNorth,a,10\nNorth,b,12\nSouth,c,20\nSouth,d,22\n",
        "North,a,10\nNorth,b,12\nSouth,c,20\nSouth,d,22\nSum,,64\nAverage,,16\n",
    ],
    ids=range(3),
)
def test_totals_and_means_are_left_out(rows):
    assert values_but("line", "region,shop,sales\n" + rows)["sales"] == [10, 12, 20, 22]


SHOPS = pd.DataFrame(
    np.random.default_rng(0).gamma(4, [50, 5, 1], (12, 3)).round(1),
    pd.Index(list("abcdefghijkl"), name="shop"),
    ["x", "y", "z"],
)


@pytest.mark.parametrize("columns", [["x"], ["x", "y", "z"]], ids=len)
@pytest.mark.parametrize(
    "footer",
    [
        {"": "sum"},
        {"All": "sum"},
        {"All": "mean"},
        {"Mean": "mean", "SD": "std"},
        {"Mean": "mean", "Spread": "std"},
        {"Total": "sum", "Average": "mean", "Max": "max"},
        {"count": "count", "Min": "min", "Median": "median", "Mean": "mean", "Total": "sum"},
    ],
    ids=str,
)
def test_rows_of_statistics_are_left_out(footer, columns):
    table = SHOPS[columns]
    rows = table.agg(list(footer.values())).round(2).set_axis(list(footer))
    assert values_but("line 14", table.to_csv() + rows.to_csv(header=False)) == values(table.to_csv())


def test_statistics_need_no_known_label():
    rows = SHOPS.agg(["mean", "std"]).round(3).set_axis(["Mittel", "Streuung"])
    assert values_but("line 14", SHOPS.to_csv() + rows.to_csv(header=False)) == values(SHOPS.to_csv())
    text = SHOPS.to_csv(index=False)
    assert values_but("line 14", text + ",".join(map(str, SHOPS.sum().round(1)))) == values(text)


def test_a_row_that_only_may_be_a_total_is_kept_and_named():
    with pytest.warns(JaxnnWarning, match="line 5.*is kept"):
        assert values("shop,n\na,10\nb,20\nc,30\n,60\n")["n"] == [10, 20, 30, 60]


@pytest.mark.parametrize(
    "text",
    [
        "x,other\n<1,u\n7,u\n>20,u\n,u\n",
        "x,other\n1,u\n2,v\n,w\n",
        "id,review\n1,it was all right I think\n2,good\n,not what I had hoped for\n",
        "a,b\n1,10\n2,20\n3,30\n",
        "a,b\n1,5\n" + "".join(f"{2**k},{5 * 2**k}\n" for k in range(20)),
        "run,heat,time,ph\na,100,5,6\nb,200,5,8\nc,100,10,8\nd,200,10,6\ne,150,7.5,7\n",
        "name,age\nAnn,31\nBo,45\nCy,28\nMax,45\n",
        "state,n\nRI,3\nSC,5\nND,1\nSD,2\n",
    ],
    ids=["censored", "gap", "long text", "1+2=3", "doubling", "centre point", "Max", "SD"],
)
def test_a_last_record_is_kept(text):
    pd.testing.assert_frame_equal(read_table(io.BytesIO(text.encode())), pd.read_csv(io.StringIO(text)))


@pytest.mark.parametrize(
    "text",
    [
        " land | n\n------+---\n Peru | 1\n Chad | 2\n",
        "| land | n |\n|:-----|--:|\n| Peru | 1 |\n| Chad | 2 |\n",
        "land|n\n:-|-:\nPeru|1\nChad|2\n",
    ],
    ids=["psql", "Markdown", "short"],
)
def test_tables_with_bars_and_a_rule(text):
    assert values(text) == values(LANDS)


def test_spellings_of_statistical_offices_and_accountants():
    table = values("month,rate,paid\n2024M01,:,$ -\n2024M02,1.5,$   (5.00)\n2024M03,2,$ 7.25\n")
    assert table["month"] == list(pd.date_range("2024-01", periods=3, freq="MS"))
    np.testing.assert_array_equal([table["rate"], table["paid"]], [[np.nan, 1.5, 2], [0, -5, 7.25]])
