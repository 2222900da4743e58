"""What a column leaves open is settled by the user, its cells, its file or the training data."""

import dataclasses
import io
import json

import numpy as np
import pandas as pd
import pytest

from jaxnn import read_table
from jaxnn.errors import DataError, FileError, JaxnnWarning
from jaxnn.io.conventions import Conventions, conventions_of
from jaxnn.io.infer import Parser
from jaxnn.io.read import read_file
from jaxnn.io.source import ReadOptions
from jaxnn.io.timezones import as_tzinfo

MARCH_5 = pd.Timestamp(2022, 3, 5)
MAY_3 = pd.Timestamp(2022, 5, 3)


def stream(text):
    return io.BytesIO(text.encode())


def column_of(cells, **settings):
    return read_table(stream("x,y\n" + "".join(f"{cell},1\n" for cell in cells)), **settings)["x"]


def read_after(training, new, **options):
    conventions = conventions_of(read_file(stream(training)).table)
    return read_file(stream(new), ReadOptions(**options), conventions=conventions).table["x"].iloc[0]


@pytest.mark.parametrize(
    ("training", "new", "expected"),
    [
        ("x,y\n25/03/2022,1\n", "x,z\n05/03/2022,a\n", MARCH_5),
        ("X,y\n03/25/2022,1\n", "x,z\n05/03/2022,a\n", MAY_3),
        ("x,y\n03.25.2022,1\n", "x,z\n05.03.2022,a\n", MAY_3),
        ("x,y\n2.5,1\n", 'x,z\n"1,234",a\n', 1234),
        ("x;y\n2,5;1\n", "x;z\n1,234;a\n", 1.234),
        ("x;y\n2,5;1\n", "x;z\n1.234;a\n", 1234),
        ("x;y\n2,5;1\n", "x\n1.234\n", 1234),
        ("x;y\n1.002,5;1\n", "x,z\n1.234,a\n", 1234),
        ("x;y\n2.5;1\n", "x;z\n1.234;a\n", 1.234),
        ("x;y\n25;1,5\n", "x;z\n1.234;a\n", 1234),
        ("x,y\n95-03-25,1\n", "x,z\n22-03-05,a\n", MARCH_5),
        ("x,y\n15/06/1915,1\n15/06/1960,1\n", "x,z\n15/06/20,a\n", pd.Timestamp(1920, 6, 15)),
        ("x,y\n2022-03-01 10:00-07:00,1\n", "x,z\n2022-03-04 17:00,a\n", MARCH_5.tz_localize("UTC")),
        ("x,y\n25/03/2022,03/25/2022\n", "x,y\n05/03/2022,03/26/2022\n", MARCH_5),
    ],
)
def test_new_data_is_read_as_the_training_data_was(training, new, expected):
    assert read_after(training, new) == expected


@pytest.mark.parametrize(
    ("training", "new", "expected"),
    [
        ("x,y\n25/03/2022,1\n", "x,z\n05/03/2022,a\n05/23/2022,b\n", MAY_3),
        ("x,y\n25/03/2022,26/03/2022\n", "x,y\n05/03/2022,05/23/2022\n", MAY_3),
        ("x,y\n2.5,1.5\n", "x;y\n1,234;1,5\n", 1.234),
        ("x;y\n2,5;1,5\n", "x;y\n1.234;1.5\n", 1.234),
        ("x;y\n2,5;1\n", "x,z\n1.234,a\n", 1.234),
        ("x,y\n2022-03-01 10:00-07:00,1\n", "x,z\n2022-03-05T00:00Z,a\n", MARCH_5.tz_localize("UTC")),
    ],
)
def test_a_new_file_that_shows_another_convention_is_believed(training, new, expected):
    assert read_after(training, new) == expected


def test_a_new_file_that_hints_at_another_convention_is_ambiguous():
    with pytest.raises(FileError, match="decimal="):
        read_after("x,y\n2.5,1\n", "x;z\n1,234;a\n")


def test_the_users_settings_outrank_training():
    assert read_after("x,y\n25/03/2022,1\n", "x,z\n05/03/2022,a\n", dayfirst=False) == MAY_3
    assert read_after("x;y\n2,5;1\n", "x;z\n1,234;a\n", decimal=".") == 1234


def test_a_parser_reports_what_it_settled_in_a_form_that_json_keeps():
    settled = Parser().parse(["25/03/15 10:00+01:00"]).settled
    assert (settled.order, settled.utc_offset) == ("dmy", 60)
    restored = Conventions(**json.loads(json.dumps(dataclasses.asdict(settled))))
    assert Parser(fallback=restored).parse(["05/03/22 01:00"]).values[0] == MARCH_5


def test_categories_stay_as_typed():
    table = read_file(stream("Code,y\n1.1,1.10\n1.10,2\n"), categories=["code"]).table
    assert table.to_dict("list") == {"Code": ["1.1", "1.10"], "y": [1.1, 2]}


@pytest.mark.parametrize(
    ("style", "days"),
    [
        ("%y-%m-%d", pd.date_range("2021-01-01", periods=59)),
        ("%y/%m/%d", pd.date_range("2001-01-01", "2024-12-31", freq="17D")),
        ("%y.%m.%d", pd.date_range("2009-11-01", periods=90)[::-1]),
        ("%y-%m-%d", pd.date_range("1995-01-01", periods=40, freq="100D")),
        ("%d-%m-%y", pd.date_range("2021-01-01", periods=59)),
        ("%d/%m/%y", pd.date_range("2005-12-31", periods=20, freq="YE")),
        ("%d.%m.%y", pd.date_range("2005-01-01", periods=200, freq="MS")),
        ("%m/%d/%y", pd.date_range("2001-01-01", "2024-12-31", freq="17D")),
    ],
)
def test_the_column_shows_at_which_end_a_short_year_stands(style, days):
    assert column_of(days.strftime(style)).tolist() == days.tolist()


def test_short_dates_that_fit_either_end_are_ambiguous():
    days = pd.DatetimeIndex(np.random.default_rng(0).permutation(pd.date_range("2021-01-01", periods=59)))
    with pytest.raises(FileError, match=r"line 2.*year first or last.*yearfirst=True"):
        column_of(days.strftime("%y-%m-%d"))
    assert column_of(days.strftime("%y-%m-%d"), yearfirst=True).tolist() == days.tolist()


NOW = pd.Timestamp.today().year


def years_of(years):
    return column_of(f"15-Jun-{year % 100:02}" for year in years).dt.year.tolist()


@pytest.mark.parametrize("ages", [range(30, 76), range(56), [2, 56], [17, 47, 65, 85], [40]], ids=str)
def test_two_digit_years_lie_in_the_past(ages):
    years = [NOW - age for age in ages]
    assert years_of(years) == years


@pytest.mark.parametrize(
    ("first", "last"), [(-102, -22), (-102, -70), (-95, -66), (-69, -69), (-7, 3), (-20, 18), (1, 18), (4, 4)]
)
def test_a_run_of_years_in_doubt_goes_in_the_nearest_century_and_is_named(first, last):
    years = list(range(NOW + first, NOW + last + 1))
    with pytest.warns(JaxnnWarning, match=f"read as {years[0]} to {years[-1]}"):
        assert years_of(years) == years


def test_a_doubtful_century_is_named_in_a_frame_and_left_as_text_where_unused():
    cells = [f"06/30/{(NOW + ahead) % 100:02}" for ahead in (4, 8)]
    with pytest.warns(JaxnnWarning, match=f"read as {NOW + 4} to {NOW + 8}"):
        Parser().parse(cells)
    assert column_of(cells, columns=["y"]).tolist() == cells


def test_new_two_digit_years_lie_in_the_future_only_if_training_came_close_to_it():
    new = f"x,z\n15/06/{(NOW + 2) % 100:02},a\n"
    assert read_after(f"x,y\n15/06/{NOW - 70},1\n15/06/{NOW - 30},1\n", new).year == NOW - 98
    assert read_after(f"x,y\n15/06/{NOW - 5},1\n15/06/{NOW},1\n", new).year == NOW + 2


def test_eight_digits_are_dates_unless_they_were_numbers_in_training():
    def new_cell(training):
        conventions = conventions_of(read_file(stream(training)).table)
        return read_file(stream("x,z\n20220305,a\n"), values=["x"], conventions=conventions).table["x"].item()

    assert new_cell("x,y\n20210131,1\n,2\n") == MARCH_5
    assert new_cell("x,y\n20210131,1\n20210132,2\n") == 20220305


def test_a_zone_that_this_machine_lacks_names_the_cause():
    with pytest.raises(DataError, match=r"'Europe/Nowhere'.*tzdata"):
        as_tzinfo("Europe/Nowhere")


def test_two_digit_years_that_cover_a_century_are_ambiguous():
    with pytest.raises(FileError, match="either century"):
        column_of(f"15-Jun-{year:02}" for year in range(100))
