"""A regular file goes through pandas' parser, and any other row by row. Both must give the same table."""

import csv
import io
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxnn import read_table
from jaxnn.errors import FileError
from jaxnn.io.read import read_file

pytestmark = pytest.mark.filterwarnings("ignore:These lines")

KINDS = [
    ["1", "25", "-3", "0", "+4"],
    ["1.5", "0.25", "1e-3", "2", "3."],
    ["1.234", "5.678"],
    ["1,5", "0,25", "3"],
    ["a", "b c", "São", "Sa\u0303o", "None", 'x"y', "p,q", "one\ntwo", " a", "a\xa0"],
    ["TRUE", "false"],
    ["US", "DE", "NA"],
    ["20240131", "20231201"],
    ["1.5K", "20M"],
    ["2024-01-31", "2023-12-01 09:05"],
    ["31/01/2024", "01/02/2024"],
    ["9007199254740993", "18446744073709551615", "1"],
]
ODD = ["", "NA", "N/A", "nan", "?", " 7", "007", " 07", "word", "-999", "-999.0", "inf"]
ROWS = 6


def columns():
    return st.sampled_from(KINDS).flatmap(
        lambda kind: st.lists(st.sampled_from(kind * 20 + ODD), min_size=ROWS, max_size=ROWS)
    )


def outcome(text, **options):
    try:
        table = read_table(io.BytesIO(text.encode()), **options)
    except FileError as error:
        return str(error)
    return table.dtypes.tolist(), table.to_csv()


@settings(max_examples=150)
@given(
    st.lists(columns(), min_size=2, max_size=3),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from([{}, {"missing": [-999, "word"]}, {"decimal": ","}]),
)
def test_both_parsers_agree_also_above_a_comment(cells, delimiter, quoting, options):
    writer = csv.writer(file := io.StringIO(), delimiter=delimiter, quoting=quoting)
    writer.writerows([list("abc")[: len(cells)], *zip(*cells, strict=True)])
    expected = outcome(file.getvalue(), **options)
    assert outcome(file.getvalue() + "# end\r\n", **options) == expected
    with mock.patch("jaxnn.io.csv._regular_grid", return_value=None):
        assert outcome(file.getvalue(), **options) == expected


@pytest.fixture(scope="module")
def long_text():
    return "n,x,day,note\n" + '12,1.250,2024-01-31,"one\ntwo, three"\n' * 9_000


@pytest.mark.parametrize(
    ("row", "column", "expected"),
    [
        ("007,1.250,2024-01-31,a", "n", "007"),
        ("99999999999999999999,1.250,2024-01-31,a", "n", "99999999999999999999"),
        ('12,"1,234.5",2024-01-31,a', "x", 1234.5),
        ("12,1.250,2024-01-31 10:30:15.25,a", "day", pd.Timestamp("2024-01-31 10:30:15.25")),
        ("12,1.250,2024-02-31,a", "day", "2024-02-31"),
        ("12,1.250,2024-01-31, a ", "note", "a"),
    ],
)
def test_the_last_row_of_a_long_file_counts(row, column, expected, long_text):
    assert read_table(io.BytesIO((long_text + row).encode()))[column].iloc[-1] == expected


@pytest.mark.parametrize("rows", ["12,1.5\n", "1,2,3,4,5\n1,2,3\n", '12,1.5,2024-01-31,"a"b\n'])
def test_a_bad_row_in_a_long_file_is_named(rows, long_text):
    with pytest.raises(FileError, match="line 18002"):
        read_table(io.BytesIO((long_text + rows + "12,1.5,2024-01-31,a\n").encode()))


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_notes_under_a_long_file_are_named_by_their_lines(end, long_text):
    with pytest.warns(UserWarning, match=r"left out: line 18003 \('Source: chance'\)\."):
        assert len(read_table(io.BytesIO((long_text + "\nSource: chance\n").replace("\n", end).encode()))) == 9000


def test_an_ambiguous_cell_in_a_long_file_is_named():
    with pytest.raises(FileError, match=r"line 40002: '1,234'"):
        read_table(io.BytesIO(b"n;note\n" + b'1;"one\ntwo, three"\n' * 20_000 + b"1,234;a\n"))


def test_floats_of_every_size_are_exact():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=2000) * 10.0 ** rng.integers(-300, 15, 2000), "y": rng.random(2000)})
    for style in ({}, {"sep": ";", "decimal": ","}):
        read = read_table(io.BytesIO(table.to_csv(index=False, **style).encode()))
        pd.testing.assert_frame_equal(read, table, check_exact=True)


def test_long_columns_with_gaps_are_the_same_row_by_row():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=5000), "n": rng.integers(10**6, size=5000), "m": 10**6})
    table.loc[[7, 4999], ["x", "n"]] = np.nan
    for gap in ("", "NA"):
        text = table.to_csv(index=False, na_rep=gap).replace("\n", "\n\n", 9)
        pd.testing.assert_frame_equal(read_table(io.BytesIO(text.encode())), table, check_exact=True)


def test_the_table_can_be_changed_and_the_cells_stay_as_typed():
    reading = read_file(io.BytesIO(b"n,x,t,ok\n1,2.50,a,true\n+2,NA,,false\n"))
    for position, value in enumerate([5, 1.5, "b", False]):
        reading.table.iloc[0, position] = value
    assert reading.table.iloc[0].tolist() == [5, 1.5, "b", False]
    assert reading.cells().to_numpy().tolist() == [["1", "2.50", "a", "true"], ["+2", "NA", "", "false"]]
