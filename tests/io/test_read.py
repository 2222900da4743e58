import datetime
import gzip
import io
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from jaxnn.errors import FileError, JaxnnError, JaxnnWarning, LimitError, SettingError
from jaxnn.features.learn_design import learn_design
from jaxnn.io.read import read_file, read_table

LOW_NOISE_GAIN = "city,price,count,day\nZürich,1234.5,1200,2024-01-31\nSão Paulo,-0.25,3,2024-02-01\nNone,,45000,\n"
EXPECTED = pd.DataFrame(
    {
        "city": ["Zürich", "São Paulo", "None"],
        "price": [1234.5, -0.25, np.nan],
        "count": [1200, 3, 45000],
        "day": pd.to_datetime(["2024-01-31", "2024-02-01", None]).as_unit("us"),
    }
)
SHEET = [
    ["city", "price", "count", "day"],
    ["Zürich", 1234.5, 1200, datetime.date(2024, 1, 31)],
    ["São Paulo", -0.25, 3, datetime.date(2024, 2, 1)],
    ["None", None, 45000, None],
]


def stream(content):
    return io.BytesIO(content.encode() if isinstance(content, str) else content)


def read(content, **settings):
    return read_table(stream(content), **settings)


def values(content, **settings):
    return read(content, **settings).to_dict("list")


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


SAME = {
    "clean": LOW_NOISE_GAIN,
    "crlf": LOW_NOISE_GAIN.replace("\n", "\r\n"),
    "cr": LOW_NOISE_GAIN.replace("\n", "\r"),
    "bom": LOW_NOISE_GAIN.encode("utf-8-sig"),
    "utf-16": LOW_NOISE_GAIN.replace(",", "\t").encode("utf-16"),
    "windows-1252": LOW_NOISE_GAIN.encode("cp1252"),
    "decomposed accents": LOW_NOISE_GAIN.replace("ü", "u\u0308"),
    "gzip": gzip.compress(LOW_NOISE_GAIN.encode()),
    "bars": LOW_NOISE_GAIN.replace(",", "|"),
    "decimal commas": LOW_NOISE_GAIN.replace(",", ";").replace(".", ","),
    "line for excel": "sep=;\n" + LOW_NOISE_GAIN.replace(",", ";"),
    "title": "Prices, by city\n\n" + LOW_NOISE_GAIN,
    "padded title": "Prices,,,\n,,,\n" + LOW_NOISE_GAIN,
    "export details": "Exported,2024-05-01\nRows,3\n" + LOW_NOISE_GAIN,
    "group names": ",Sales,,Time\n" + LOW_NOISE_GAIN,
    "empty rows": LOW_NOISE_GAIN.replace("\n", "\n \n,,,\n"),
    "padded cells": LOW_NOISE_GAIN.replace(",", " , "),
    "padded quotes": LOW_NOISE_GAIN.replace("Zürich,", '"Zürich" ,').replace(",1200", ', "1200"'),
    "trailing delimiters": LOW_NOISE_GAIN.replace("\n", ",\n"),
    "trailing delimiters in rows only": LOW_NOISE_GAIN.replace("\n", ",\n").replace("day,", "day"),
    "thousands commas": LOW_NOISE_GAIN.replace("1200", '"1,200"').replace("45000", '"45,000"'),
    "thousands points": LOW_NOISE_GAIN.replace(",", ";")
    .replace(".", ",")
    .replace("1200", "1.200")
    .replace("45000", "45.000"),
    "day first": LOW_NOISE_GAIN.replace("2024-01-31", "31/01/2024").replace("2024-02-01", "01/02/2024"),
    "spellings of missing": LOW_NOISE_GAIN.replace(",,45000,", ",#N/A,45000,NULL"),
    "xlsx": workbook(data=SHEET),
    "xlsx with title and margin": workbook(data=[["Prices"], [], *([None, *row] for row in SHEET)]),
    "xlsx with notes": workbook(notes=[["Source", "survey"], ["By", "office"]], data=SHEET),
    "xlsx with numbers as text": workbook(data=[*SHEET[:2], ["São Paulo", "-0,25", "3", "1 Feb 2024"], SHEET[3]]),
    "parquet": EXPECTED.to_parquet(),
    "parquet with a named index": EXPECTED.set_index("city").to_parquet(),
}


@pytest.mark.filterwarnings("ignore:These lines.*Exported")
@pytest.mark.parametrize("name", SAME)
def test_files_as_people_save_them(name):
    assert_frame_equal(read(SAME[name]), EXPECTED)


def test_paths_and_standard_input(tmp_path, monkeypatch):
    (path := tmp_path / "prices.xls").write_bytes(LOW_NOISE_GAIN.encode())
    assert_frame_equal(read_table(path), EXPECTED)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(stream(SAME["gzip"])))
    assert_frame_equal(read_table("-"), EXPECTED)


@pytest.mark.parametrize(
    "content",
    [
        '"","x","y"\n"1",1.5,"a b"\n"2",2.5,"c"\n',
        '"";"x";"y"\n"1";1,5;"a b"\n"2";2,5;"c"\n',
        '"x" "y"\n"1" 1.5 "a b"\n"2" 2.5 "c"\n',
        '"x" "y"\n"1" 1,5 "a b"\n"2" 2,5 "c"\n',
        '"x","y"\n"1",1.5,"a b"\n"2",2.5,"c"\n',
        "x\ty\n1\t1.5\ta b\n2\t2.5\tc\n",
        "Title\n\n,x,y\n1,1.5,a b\n2,2.5,c\n",
    ],
)
def test_row_names_from_r(content):
    assert values(content) == {"Unnamed: 0": [1, 2], "x": [1.5, 2.5], "y": ["a b", "c"]}


def test_quotes_from_r():
    table = read('"x" "y"\n"a" "NA" NA\n"b" NA 1\n"c" "say \\"hi\\" now" 2\n')
    assert table["x"].astype(object).fillna("gap").tolist() == ["NA", "gap", 'say "hi" now']
    assert learn_design("x ~ y", table).response.classes == ("NA", 'say "hi" now')
    assert read('"x","y"\n"NA","1"\n"a","NA"\n').isna().sum().tolist() == [1, 1]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("x\n1,5\n2,5\n", {"x": [1.5, 2.5]}),
        ("home town\nNew York\nSan Jose\n", {"home town": ["New York", "San Jose"]}),
        ('"x"\n"1" 5\n"2" 6\n', {"Unnamed: 0": [1, 2], "x": [5, 6]}),
        ("  x   y\n  1  10\n 20   2 \n", {"x": [1, 20], "y": [10, 2]}),
        ("land,2019,2020\nPeru,1,2\n", {"land": ["Peru"], "2019": [1], "2020": [2]}),
        ("0,1\n5,6\n", {"0": [5], "1": [6]}),
        ('a,b\n"x\ny",1\n', {"a": ["x\ny"], "b": [1]}),
        ("a,b\n", {"a": [], "b": []}),
        ('"a","NA"\n"x",1\n', {"a": ["x"], "NA": [1]}),
        ("a,b\n1.234,2.345\n", {"a": [1.234], "b": [2.345]}),
        ("a,b\n01/02/2024,13/02/2024\n", {"a": [pd.Timestamp(2024, 2, 1)], "b": [pd.Timestamp(2024, 2, 13)]}),
        (workbook(s=[["a", "b"], [1.234, "1,5"], ["2,5", "2"]]), {"a": [1.234, 2.5], "b": [1.5, 2]}),
        (workbook(s=[["a", "b"], ["=B2*2", 1], [5, "=A3"]]), {"a": ["=B2*2", "5"], "b": ["1", "=A3"]}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_small_and_odd_tables(content, expected):
    assert values(content) == expected


def test_a_remark_beside_the_table_is_not_taken_for_its_header():
    table = read(workbook(s=[["a", "b"], ["p", 1], [], ["q", "none yet", "ask"], ["r", 3], ["s", 4]]), skip=0)
    assert table["a"].tolist() == ["p", "q", "r", "s"]


def test_a_gap_in_a_single_column_keeps_its_row():
    assert read('x\n1\n""\n3\n')["x"].isna().tolist() == [False, True, False]


def test_a_row_of_totals_is_left_out_with_a_warning():
    with pytest.warns(JaxnnWarning, match="totals.*line 5"):
        assert_frame_equal(read(LOW_NOISE_GAIN + "Total,1234.25,46203,\n"), EXPECTED)
    with pytest.warns(JaxnnWarning, match="line 5.*is kept"):
        assert len(read(LOW_NOISE_GAIN + "Total,7,8,\n")) == 4


@pytest.mark.parametrize(
    ("content", "message", "settings", "expected"),
    [
        ('a,b\n5,x\n\n"1,234",y\n', "'a', line 4: '1,234'.*decimal=.*--decimal", {"decimal": "."}, [5, 1234]),
        ("a;b\n1,234;x\n", "'a', line 2: '1,234'", {"decimal": ","}, [1.234]),
        ("a;b\n1.234;x\n", "'a', line 2: '1.234'", {"decimal": ","}, [1234]),
        ("a\n01/02/2024\n", "'a', line 2.*--dayfirst.*--monthfirst", {"dayfirst": False}, [pd.Timestamp(2024, 1, 2)]),
        ("1.5,x\n2.5,y\n", "line 1.*header=False", {"header": False}, [1.5, 2.5]),
        ("900,902\n1,2\n", "header=True", {"header": True}, [1]),
        ("a,b\nzoë,1\n".encode("utf-16-le"), "encoding=.*--encoding", {"encoding": "utf-16-le"}, ["zoë"]),
        (workbook(s=SHEET, t=[["a", "b"], [1, 2]]), "'s', 't'.*sheet=.*--sheet", {"sheet": "t"}, [1]),
        (workbook(s=[["a"], [5], ["2.000"]]), "line 3: .2.000.", {"decimal": ","}, [5, 2000]),
    ],
    ids=range(9),
)
def test_an_ambiguous_file_names_the_setting_that_settles_it(content, message, settings, expected):
    with pytest.raises(FileError, match=message):
        read(content)
    assert read(content, **settings).iloc[:, 0].tolist() == expected


def test_settings_that_override():
    assert values("a:b\nŁódź:1\n".encode("cp1250"), encoding="cp1250", delimiter=":") == {"a": ["Łódź"], "b": [1]}
    assert read("a,b\n?,-999\nx,1\n", missing=["?", -999]).isna().sum().tolist() == [1, 1]


def test_an_ambiguous_column_that_is_not_used_stays_text():
    assert values("a,b\n01/02/2024,1\n", columns=["b"]) == {"a": ["01/02/2024"], "b": [1]}
    with pytest.raises(FileError, match="dayfirst"):
        read("a,b\n01/02/2024,1\n", columns=["A "])


DAMAGED = {
    "is empty": "\n \n",
    "it is empty": b"",
    "empty": "".encode("utf-8-sig"),
    "line 3 has 3 fields": "a,b\n1,2\n3,4,5\n6,7\n",
    "line 3 has 1 fields": "a,b\n1,2\n3\n",
    "line 2 has 3 fields": "a,b\n1,5,x\n2,5,y\n",
    "line 2 has 4 fields": "a,b\n1,2,3,4\n5,6,7,8\n",
    "quote on line 2": 'a,b\n"x,1\ny,2\n"z",3\n',
    "2 columns are called 'a'": "a,b,a \n1,2,3\n",
    "not delimited text": np.random.default_rng(0).bytes(2000),
    "incomplete gzip": SAME["gzip"][:-12],
    "damaged, or an archive": SAME["xlsx"][:-200],
    "incomplete Parquet": SAME["parquet"][:-20],
    "old .xls": b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(500),
}


@pytest.mark.parametrize("message", DAMAGED)
def test_damaged_files(message, tmp_path):
    (path := tmp_path / "bad.csv").write_bytes(stream(DAMAGED[message]).read())
    with pytest.raises(FileError, match=f"bad.csv: .*{message}"):
        read_table(path)


def test_paths_that_are_no_files(tmp_path):
    with pytest.raises(FileError, match="folder"):
        read_table(tmp_path)
    with pytest.raises(FileError, match="no such file"):
        read_table(tmp_path / "absent.csv")


@pytest.mark.parametrize("setting", ["encoding", "delimiter", "decimal", "dayfirst", "header", "sheet", "skip"])
def test_bad_settings(setting):
    with pytest.raises(SettingError, match=setting):
        read(LOW_NOISE_GAIN, **{setting: "nonsense"})


def test_parquet_without_pyarrow(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(FileError, match="pip install pyarrow"):
        read(SAME["parquet"])


def test_files_that_unpack_too_far_are_refused(monkeypatch):
    with pytest.raises(LimitError, match="unpacks to more than"):
        read(gzip.compress(b"0" * 2**20) * 200)
    monkeypatch.setattr("jaxnn.io.read.MAX_UNPACKED_BYTES", 2**20)
    with zipfile.ZipFile(file := io.BytesIO(SAME["xlsx"]), "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/more.xml", b" " * 2**21)
    with pytest.raises(LimitError, match="unpacks to more than 1 MiB"):
        read(file.getvalue())


def read_with_cells(source, columns, categories=()):
    reading = read_file(source, columns=columns, values=columns, categories=categories)
    return reading.table, reading.cells()


def test_cells_come_back_as_typed():
    content = "Title\nid;code;month;x;day\n00007;1;07; 1,50;01/02/2024\n\n00008;2;11;n/a;\n"
    table, cells = read_with_cells(stream(content), columns=["Code", "month", "x"], categories=["Code"])
    assert cells.to_numpy().tolist() == [["00007", "1", "07", " 1,50", "01/02/2024"], ["00008", "2", "11", "n/a", ""]]
    assert table.iloc[0].tolist() == ["00007", "1", 7, 1.5, "01/02/2024"]
    assert list(cells.columns) == list(table.columns)


def test_cells_of_a_workbook_keep_their_types():
    book = openpyxl.Workbook()
    for row in (["id", "x", "day"], [7, 1.5, datetime.date(2024, 1, 31)], [8, "n/a", None]):
        book.active.append(row)
    book.active["A2"].number_format = book.active["A3"].number_format = "00000"
    book.save(file := io.BytesIO())
    _, cells = read_with_cells(stream(file.getvalue()), columns=["x"])
    assert cells.to_numpy().tolist() == [["00007", 1.5, datetime.datetime(2024, 1, 31)], ["00008", "n/a", ""]]


def test_a_long_table_matches_its_source():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=5001), "n": rng.integers(9, size=5001), "t": ["a\nb", "c", 'd"'] * 1667})
    assert_frame_equal(read(table.to_csv(index=False)), table, check_exact=True)


@pytest.mark.filterwarnings("ignore::jaxnn.JaxnnWarning")
@given(st.binary(max_size=40) | st.text('ab01,;\t "\n\r.-NA', max_size=40))
@example('""\n')
def test_any_content_gives_a_table_or_an_error_of_ours(content):
    try:
        table, cells = read_with_cells(stream(content), columns=["a"])
    except JaxnnError as error:
        assert str(error).startswith("Cannot read")
    else:
        assert table.shape == cells.shape


@given(st.lists(st.text("0129.,-+eNA", max_size=5) | st.integers().map(str), min_size=1, max_size=3))
def test_padding_never_changes_a_column(cells):
    def outcome(pad):
        try:
            return read("row\tx\n" + "".join(f"r\t{cell}{pad}\n" for cell in cells)).to_csv()
        except FileError as error:
            return str(error)

    assert outcome("") == outcome(" ")


@pytest.mark.parametrize("option", [{"encoding": 1252}, {"columns": "a"}, {"header": np.arange(2)}, {"delimiter": 9}])
def test_an_option_of_the_wrong_type_is_named(option):
    with pytest.raises(SettingError, match=f"{next(iter(option))} must be"):
        read_table(io.BytesIO(b"a,b\n1,2\n"), **option)


@pytest.mark.parametrize("gap", ["N/A", "null", "-", "#N/A"])
def test_a_column_of_gaps_is_empty(gap):
    assert read(f"a,b\n1.5,{gap}\n2.5,{gap}\n")["b"].isna().all()


def test_text_that_cannot_be_decoded_is_never_merged():
    content = "x,place\n1,北海道\n2,青森\n3,千葉\n4,静岡\n".encode("cp932")
    with pytest.raises(FileError, match="encoding="):
        read(content)
    assert values(content, encoding="cp932")["place"] == ["北海道", "青森", "千葉", "静岡"]


@pytest.mark.parametrize(
    ("content", "gaps"), [("c,n\nUS,1\nNA,2\n", 0), ('"c","n"\n"US",1\nNA,2\n', 1), ("c,n\nUS,NA\nNA,2\nDE,3\n", 1)]
)
def test_na_among_two_letter_codes_is_a_code_unless_the_file_shows_otherwise(content, gaps):
    assert read(content)["c"].isna().sum() == gaps
