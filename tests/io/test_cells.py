import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxnn.io.conventions import AmbiguousCell
from jaxnn.io.infer import Parser


def parse(*cells, kind=None, **settings):
    column = pd.Series(Parser(**settings).parse(cells, kind).values)
    return [None if pd.isna(value) else value for value in column]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ((" 1 ", "+2", "-3"), [1, 2, -3]),
        (("1.5", "1e3", ".5", "-Inf"), [1.5, 1000, 0.5, -np.inf]),
        (("1,5", "1,234"), [1.5, 1.234]),
        (("0,125", "1,234"), [0.125, 1.234]),
        (("1,234.5", "1,234"), [1234.5, 1234]),
        (("1.234,5", "1.234"), [1234.5, 1234]),
        (("1,234,567", "12,34,567", "1,234"), [1234567, 1234567, 1234]),
        (("1\xa0234,5", "1'234", "1 000"), [1234.5, 1234, 1000]),
        (("1.234", "2"), [1.234, 2]),
        (("−1.5", "(2.5)", "3.5-", "１２"), [-1.5, -2.5, -3.5, 12]),
        (("$1,200.50", "-$3", "4 €"), [1200.5, -3, 4]),
        (("29.65K", "1.2M", "$3B", "950"), [29_650, 1_200_000, 3e9, 950]),
        (("1,5k", "-2,25M"), [1500, -2_250_000]),
        (("20240131", "", "19991201"), [pd.Timestamp(2024, 1, 31), None, pd.Timestamp(1999, 12, 1)]),
        (("20240131", "20240231"), [20240131, 20240231]),
        (("2021 Q3", "2021Q4", "Q1 2022", "2022-q2"), list(pd.date_range("2021-07-01", periods=4, freq="QS"))),
        (("15%", "7.1 %"), [0.15, 0.071]),
        (("9007199254740993", "1"), [9007199254740993, 1]),
        (("TRUE", "false", "NA"), [True, False, None]),
    ],
)
def test_values_are_read_however_they_are_spelled(cells, expected):
    assert parse(*cells) == expected


@pytest.mark.parametrize(
    "gap", ["", " ", None, "NA", "N/A", "n/a", "NaN", "null", "NULL", "None", "#N/A", "?", ".", "-"]
)
def test_gaps_among_numbers(gap):
    assert parse("1.5", gap, "2") == [1.5, None, 2]


def test_only_empty_cells_and_na_are_gaps_in_text():
    assert parse("None", "NA", "", "null", " a ") == ["None", None, None, "null", "a"]
    assert parse("None", "None") == ["None", "None"]


def test_further_spellings_of_missing():
    assert parse("a", "?", "NA", missing=["?"]) == ["a", None, None]
    assert parse("1.5", "-999", "-999.0", missing=["-999"]) == [1.5, None, None]


@pytest.mark.parametrize(
    "cells",
    [
        ("00007", "12"),
        ("12345678901234567890123", "1"),
        ("1_000", "2"),
        ("(1)", "(2)"),
        ("1-2", "3-4"),
        ("1.2.3", "1.2.4"),
        ("10²", "3"),
        ("T", "F"),
        ("12B", "3B"),
        ("1M", "3M", "6M"),
        ("2021Q4", "2021Q5"),
        ("2021 W52", "2021 W53"),
        ("4711W03", "4711W04"),
        ("2004 Ford", "2005 Mazda"),
        ("US", "NA"),
        ("31/02/2024", "30/03/2024"),
        ("May", "June"),
    ],
)
def test_lookalikes_stay_text(cells):
    assert parse(*cells) == list(cells)


def test_kind_overrides_the_look_of_a_column():
    assert parse("07", "12", kind="value") == [7, 12]
    assert parse("None", kind="value") == [None]
    assert parse("1", "2.50", "NA", kind="text") == ["1", "2.50", None]


def test_a_stray_text_stands_out_from_decimal_commas():
    assert parse("1,5", "1.234,5", "about 3", "7") == ["1.5", "1234.5", "about 3", "7"]


@pytest.mark.parametrize(
    "cell",
    [
        "2024-01-31",
        "2024/1/31",
        "31/01/2024",
        "1/31/24",
        "31.01.2024",
        "31-Jan-24",
        "31JAN2024",
        "31st January 2024",
        "Jan 31, 2024",
        "Wednesday, January 31, 2024",
        "1/31/2024 12:00 AM",
        "2024-01-31T00:00:00Z",
    ],
)
def test_spellings_of_a_date(cell):
    assert parse(cell, "", "2024-03-04 13:05") == [pd.Timestamp(2024, 1, 31), None, pd.Timestamp(2024, 3, 4, 13, 5)]


def test_a_time_without_an_offset_is_in_the_zone_of_its_column():
    cells = ("2024-01-31T09:00+01:00", "2024-06-30T09:00+02:00", "2024-07-31 09:00", "2024-12-31 09:00")
    assert [time.hour for time in parse(*cells)] == [8, 7, 7, 8]


def test_day_and_month_are_settled_by_a_cell_or_a_setting():
    assert parse("01/02/2024", "13/02/2024")[0] == parse("01/02/2024", order="dmy")[0] == pd.Timestamp(2024, 2, 1)
    assert parse("01/02/2024", "01/13/2024")[0] == parse("01/02/2024", order="mdy")[0] == pd.Timestamp(2024, 1, 2)
    assert parse("01.02.2024") == [pd.Timestamp(2024, 2, 1)]


@pytest.mark.parametrize(
    ("cells", "settings", "message"),
    [
        (("5M", "1,234K"), {}, "decimal="),
        (("5", "1,234"), {}, "'1,234'.*decimal="),
        (("01/02/2024",), {}, "'01/02/2024'.*dayfirst="),
        (("13/02/2024", "02/13/2024"), {}, "Write all dates alike"),
        (("13/02/2024",), {"order": "mdy"}, "no date with dayfirst=False"),
    ],
)
def test_two_readings_are_an_error(cells, settings, message):
    with pytest.raises(AmbiguousCell, match=message):
        parse(*cells, **settings)


@given(st.lists(st.floats(allow_nan=False), min_size=1), st.sampled_from(".,"))
def test_floats_are_exact(values, mark):
    assert parse(*(repr(value).replace(".", mark) for value in values), decimal=mark) == values


@given(st.lists(st.text("0123456789.,-+e/: %()$\nTNA", max_size=10), max_size=5))
def test_any_cells_give_a_column_or_name_an_ambiguous_one(cells):
    try:
        assert len(parse(*cells)) == len(cells)
    except AmbiguousCell as error:
        assert error.cell in map(str.strip, cells)


def test_every_iso_week_is_pythons():
    days = pd.date_range("1998-12-20", "2027-01-10")
    assert parse(*days.strftime("%G-W%V-%u")) == list(days)
    mondays = days[days.day_of_week == 0]
    for form in ("%G W%V", "%G-W%V", "%GW%V"):
        assert parse(*mondays.strftime(form)) == list(mondays)


@pytest.mark.parametrize("form", ["%Y %b", "%Y-%b", "%Y %B", "%Y %b %d", "%Y M%m", "%b/%Y", "%B, %Y"])
def test_spellings_of_a_month(form):
    months = pd.date_range("1960-01-01", periods=14, freq="MS")
    assert parse(*months.strftime(form)) == list(months)
