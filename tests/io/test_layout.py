"""The table is found among comments and notes, and under columns that are lined up by blanks."""

import io

import numpy as np
import pandas as pd
import pytest

from jaxnn import read_table
from jaxnn.errors import FileError

YEARS = "year,n\n2001,1\n2002,2\n"
LANDS = "land,n\nPeru,1\nChad,2\n"
WORDS = "name,city\nAnn,Rome\nBo,Oslo\n"


def values(text, **settings):
    return read_table(io.BytesIO(text.encode()), **settings).to_dict("list")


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
    assert values(table.replace("\n", f"\n{comment}\n")) == values(table)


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
        "x,n\n1,1\n#DIV/0!,2\n",
        LANDS + "San Marino,\n",
        YEARS + "about 2003,4\n",
        LANDS + "United States of America, 5\n",
        "#,name,size\n1,a,unknown\n2,b,4\n3,c,5\n4,d,6\n",
        "answer,n\na) yes,1\nb) no,2\nc) maybe,\n",
        "review,stars\n" + "good,\n" * 60 + "not what I had hoped for,\nfine,\n",
        WORDS + "Note: call back,Bonn\n",
    ],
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
    assert values("Table 7\n" + table + notes) == values(table)


@pytest.mark.parametrize("table", [YEARS, LANDS])
def test_notes_that_a_spreadsheet_padded(table):
    assert values(table + ",\nData are provisional,\n") == values(table)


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
