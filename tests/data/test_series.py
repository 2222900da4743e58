"""Clocks against pandas' date ranges, and panels against a dictionary."""

from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxnn.data.series import Panel, learn_clock, number_series
from jaxnn.errors import DataError
from jaxnn.features import recognise


def following(times, count):
    """The clock of a column, and the times that it says come next."""
    cells = pd.Series(times, name="t")
    encoder = recognise(cells, np.ones(len(cells), bool), ())
    parsed = encoder.read(cells)
    clock = learn_clock("t", parsed, np.zeros(len(cells), int), encoder.is_time, getattr(encoder, "zone", None))
    last = clock.periods(cells, parsed).max()
    return clock, encoder.in_own_units(clock.times(last + np.arange(1, count + 1)))


# By its name alone, pandas 2 would take the zone from pytz, whose summer time ends in 2037.
@pytest.mark.parametrize("zone", [None, ZoneInfo("Europe/Berlin")], ids=str)
@pytest.mark.parametrize(
    ("frequency", "cycles"),
    [
        ("15min", (672, 96)),
        ("h", (168, 24)),
        ("D", (7,)),
        ("B", (5,)),
        ("W-WED", (52,)),
        ("2W", (26,)),
        ("4W", (13,)),
        ("SMS", (24,)),
        ("SME", (24,)),
        ("SMS-16", (24,)),
        ("MS", (12,)),
        ("ME", (12,)),
        ("QS-DEC", (4,)),
        ("QE", (4,)),
        ("YS-JUL", ()),
        ("YE", ()),
        (pd.DateOffset(months=1), (12,)),
    ],
)
def test_a_calendar_goes_on_as_in_pandas_despite_gaps(frequency, cycles, zone):
    times = pd.date_range("1991-03-15", periods=120, freq=frequency, tz=zone)
    clock, found = following(times[:100].delete([3, 40, 41, 77]), 20)
    assert clock.cycles == cycles
    assert list(pd.DatetimeIndex(found)) == list(times[100:])


@pytest.mark.parametrize(("frequency", "roll"), [("SMS", "forward"), ("SME", "backward")])
def test_paydays_twice_a_month_keep_off_the_weekends(frequency, roll):
    days = np.busday_offset(pd.date_range("2015", periods=120, freq=frequency).to_numpy("datetime64[D]"), 0, roll)
    times = pd.DatetimeIndex(days)
    assert list(pd.DatetimeIndex(following(times[:100], 20)[1])) == list(times[100:])


def test_hours_go_on_through_a_change_of_the_clocks():
    times = pd.date_range("2023-10-20", periods=260, freq="h", tz="Europe/Berlin")
    for known in (200, 240):
        assert list(following(times[:known], 20)[1]) == list(times[known : known + 20])


def test_closed_hours_and_days_are_skipped():
    times = pd.date_range("2024-01-01", periods=24 * 60, freq="h")
    times = times[(times.day_of_week < 6) & (times.hour >= 9) & (times.hour < 17)]
    clock, found = following(times[:-60], 60)
    assert clock.cycles == (48, 8)
    assert list(pd.DatetimeIndex(found)) == list(times[-60:])


@pytest.mark.parametrize("end", ["2024-03-29", "2024-04-12"])
@pytest.mark.parametrize("hours", [range(9, 17), range(0, 24, 6)])
def test_times_of_day_keep_to_the_local_clock_through_daylight_saving(hours, end):
    times = pd.date_range("2024-02-01", "2024-05-01", freq="h", tz="Europe/Berlin")
    times = times[times.hour.isin(hours)]
    assert list(following(times[times < end], 40)[1]) == list(times[times >= end][:40])


def test_steps_in_utc_keep_to_it_through_daylight_saving():
    times = pd.date_range("2024-03-01", periods=200, freq="6h", tz="UTC").tz_convert("Europe/Berlin")
    assert list(following(times[:180], 20)[1]) == list(times[180:])


def test_a_week_that_is_dated_a_day_early_keeps_its_place():
    times = pd.Series(pd.date_range("2024-01-05", periods=42, freq="W-FRI"))
    times[[12, 39]] -= pd.Timedelta(days=1)
    assert list(pd.DatetimeIndex(following(times[:40], 2)[1])) == list(times[40:])


@pytest.mark.parametrize(
    "times", [np.arange(-5, 55), 1952 + 5 * np.arange(60), np.arange(60) / 10, (1949 + np.arange(60) / 12).round(3)]
)
def test_numbers_go_on_in_their_steps(times):
    assert_allclose(following(np.delete(times[:50], [7, 8]), 10)[1], times[50:], atol=2e-3, rtol=0)


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (np.random.default_rng(0).exponential(size=50).cumsum(), "evenly spaced"),
        ([100 * year + month for year in (2021, 2022) for month in range(1, 13)], "a year and a month"),
        ([3, 3], "more than one time"),
    ],
)
def test_times_without_a_grid_are_refused(times, message):
    with pytest.raises(DataError, match=message):
        following(times, 1)


def test_series_are_matched_between_tables_by_all_their_columns():
    past = pd.DataFrame({"shop": ["b", "a", "b", "NA"], "item": [1, 2, 2, 1]})
    future = pd.DataFrame({"item": ["2", "1", "1", "3"], "shop": pd.Categorical(["b", "NA", "a", "b"])})
    known, new = number_series(["shop", "item"], past, future)
    assert sorted(known) == [0, 1, 2, 3]
    assert new.tolist() == [known[2], known[3], -1, -1]


def test_a_panel_finds_each_row_and_no_other():
    rng = np.random.default_rng(0)
    series, period = np.divmod(rng.permutation(120)[:70], 30)
    panel = Panel(series, period - 10, rng.normal(size=70), np.zeros((0, 70)), np.zeros((0, 4)))
    cells = dict(zip(zip(series, period - 10, strict=True), panel.y, strict=True))
    expected = [[cells.get((one, time), np.nan) for one in range(4)] for time in range(-15, 25)]
    assert_array_equal(panel.response(np.arange(4), np.arange(-15, 25)[:, None]), expected)
    sums = [panel.y[(series == one) & (period <= time)].sum() for one, time in zip(series, period, strict=True)]
    assert_allclose(panel.running_sum(panel.y), sums)
