import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from dateutil.easter import easter
from numpy.testing import assert_allclose, assert_array_equal

import jaxnn
from jaxnn.errors import DataError
from jaxnn.fitting.sample import take_sample
from jaxnn.fitting.settings import Settings
from jaxnn.tables.calendar import calendar
from tests.contracts.tools import assert_every_form_agrees

LINEAR = {"hidden": [], "decay": 1e-5, "folds": None}


def inputs_of(times):
    table = pd.DataFrame({"t": times, "y": np.arange(len(times)) % 5 / 3})
    sample = take_sample("y ~ t", table, Settings())
    return " ".join(sample.layout.input_names)


def test_the_calendar_is_that_of_pandas():
    days = pd.date_range("1890-01-01", "2110-01-01")
    fields = calendar(((days - pd.Timestamp(0)) / pd.Timedelta(days=1)).to_numpy())
    assert_array_equal(fields["weekday"], days.day_of_week)
    assert_array_equal(fields["day"], days.day)
    assert_array_equal(fields["month"], days.month)
    assert_array_equal(fields["last_weekday"] % 5, (days.days_in_month - days.day) // 7)
    assert_array_equal(fields["from_easter"], (days - pd.to_datetime([easter(year) for year in days.year])).days)


@pytest.mark.parametrize(
    ("frequency", "count", "cycles"),
    [
        ("h", 20, ""),
        ("h", 100, "hour"),
        ("D", 40, "Monday"),
        ("D", 400, "Monday day( season"),
        ("D", 800, "Monday day( season special"),
        ("W", 200, "day( season"),
        ("ME", 60, "season"),
        ("YS", 60, ""),
    ],
)
def test_a_date_gives_the_cycles_that_it_covers_and_resolves(frequency, count, cycles):
    names = inputs_of(pd.date_range("2020-01-01", periods=count, freq=frequency))
    assert [
        word.strip() for word in ("hour", "Monday", " day(", "season", "special") if word in names
    ] == cycles.split()


def test_a_linear_model_learns_holidays_that_move(tmp_path):
    days = pd.date_range("2015-01-01", "2020-12-31")
    is_thanksgiving = (days.month == 11) & (days.day_of_week == 3) & ((days.day - 1) // 7 == 3)
    is_good_friday = days.isin([pd.Timestamp(easter(year)) - pd.Timedelta(days=2) for year in range(2015, 2021)])
    is_christmas = (days.month == 12) & (days.day == 25)
    truth = 100 + 10 * (days.day_of_week >= 5) - 40 * (is_thanksgiving | is_good_friday | is_christmas)
    table = pd.DataFrame({"day": days, "y": truth + np.random.default_rng(0).normal(size=len(days))})
    model = jaxnn.fit("y ~ day", table[days.year < 2020], **LINEAR)
    later = table[days.year == 2020]
    assert np.abs(model.predict(later) - truth[days.year == 2020]).max() < 15
    assert_every_form_agrees(model, later[::4], tmp_path)
    assert np.abs(model.gradients(later)["day"]).max() < 1


@pytest.fixture(scope="module")
def in_denver():
    times = pd.date_range("2024-02-01", "2024-04-30", freq="h", tz="America/Denver")
    table = pd.DataFrame({"at": times, "y": 10 * np.cos(2 * np.pi * (times.hour - 12) / 24)})
    return table, jaxnn.fit("y ~ at", table, **LINEAR)


def test_the_hour_is_on_the_local_clock_in_summer_and_winter(in_denver, tmp_path):
    table, model = in_denver
    assert model.evaluate(table)["rmse"] < 0.05
    assert_every_form_agrees(model, table[::50], tmp_path)


@pytest.mark.filterwarnings("ignore:Some values of")
def test_a_time_without_a_zone_is_in_the_training_zone(in_denver):
    _, model = in_denver
    in_july = [pd.Timestamp("2024-07-01 09:00"), "2024-07-01 09:00", "2024-07-01T15:00:00Z", "2024-07-01 17:00+02:00"]
    for cell in [*in_july, "2024-12-01 09:00", pd.Timestamp("2024-12-01 16:00", tz="UTC")]:
        assert model.predict({"at": [cell]}).item() == pytest.approx(10 * np.cos(np.pi / 4), abs=0.2)


def test_a_file_of_times_gives_what_a_frame_does(in_denver, tmp_path):
    table, model = in_denver
    for times in (table["at"], table["at"].dt.tz_localize(None)):
        pd.DataFrame({"at": times}).to_csv(tmp_path / "new.csv", index=False)
        assert_allclose(model.predict(tmp_path / "new.csv"), model.predict(table), atol=1e-6)


def as_file(table, folder):
    table.to_csv(folder / "times.csv", index=False)
    return folder / "times.csv"


FORMS = {
    "text": lambda table, folder: table.astype({"at": str}),
    "offsets": lambda table, folder: table.assign(at=[*map(datetime.datetime.fromisoformat, table["at"].astype(str))]),
    "polars": lambda table, folder: pl.from_pandas(table),
    "arrow": lambda table, folder: table.convert_dtypes(dtype_backend="pyarrow"),
    "file": as_file,
    "read": lambda table, folder: pd.concat([jaxnn.read_table(as_file(table, folder)), pd.DataFrame()], axis=1),
}


@pytest.mark.filterwarnings("ignore:Some values of")
@pytest.mark.parametrize("form", FORMS)
def test_offsets_of_summer_and_winter_give_the_model_that_their_zone_does(form, in_denver, tmp_path):
    table, model = in_denver
    other = jaxnn.fit("y ~ at", FORMS[form](table, tmp_path), **LINEAR)
    new = {"at": ["2024-02-10 09:00", "2024-04-10T09:00-06:00", "2024-12-01 09:00", "2025-07-01T15:00Z"]}
    assert_allclose(other.predict(new), model.predict(new), atol=1e-6)


@pytest.mark.parametrize("zone", ["Europe/Oslo", "Europe/Lisbon", "America/Santiago", "Australia/Adelaide", "UTC"])
def test_a_file_keeps_the_hours_as_written_despite_a_stray_offset(zone, tmp_path):
    times = pd.date_range("2022-01-01", "2024-01-01", freq="7h", tz=zone)
    table = pd.DataFrame({"at": [*map(str, times), "2022-06-01 12:00+05:45"]})
    read = jaxnn.read_table(as_file(table, tmp_path))["at"]
    assert_array_equal(read.dt.hour[:-1], times.hour)
    assert read.iloc[-1] == pd.Timestamp("2022-06-01 06:15Z")


@pytest.mark.parametrize("form", FORMS)
def test_a_model_without_a_zone_takes_times_as_written_and_says_so(form, in_denver, tmp_path):
    table, _ = in_denver
    plain = table.assign(at=table["at"].dt.tz_localize(None))
    model = jaxnn.fit("y ~ at", plain, **LINEAR)
    with pytest.warns(jaxnn.JaxnnWarning, match="'at', which had no zone in training"):
        assert_allclose(model.predict(FORMS[form](table, tmp_path)), model.predict(plain), atol=1e-6)
        if form == "text":
            assert_every_form_agrees(model, table[::50], tmp_path)


def test_clock_times_are_times():
    minutes = np.random.default_rng(0).integers(0, 720, 400) * 2
    table = pd.DataFrame({"at": [f"{m // 60:02}:{m % 60:02}" for m in minutes], "y": np.sin(minutes * np.pi / 720)})
    model = jaxnn.fit("y ~ at", table, **LINEAR)
    cells = ["06:01", "6:01 PM", datetime.time(18, 1), "12:00 a.m.", "24:00"]
    assert_allclose(model.predict({"at": cells}), [1, -1, -1, 0, 0], atol=0.02)
    with pytest.raises(DataError, match=r"row 2 .* '25:10', which is not a time of day"):
        model.predict({"at": ["1:00", "25:10"]})
