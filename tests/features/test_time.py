import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from dateutil.easter import easter
from numpy.testing import assert_allclose, assert_array_equal

import jaxnn
from jaxnn.data.columns import read_times
from jaxnn.errors import DataError
from jaxnn.learners.base import default_layout
from jaxnn.ops import calendar
from jaxnn.selection.settings import Settings
from jaxnn.selection.setup import set_up
from tests.tools import assert_every_form_agrees

LINEAR = {"hidden": [], "decay": 1e-5, "folds": None}


def inputs_of(times):
    table = pd.DataFrame({"t": times, "y": np.arange(len(times)) % 5 / 3})
    dataset = set_up("y ~ t", table, Settings()).dataset
    return " ".join(default_layout(dataset).input_names)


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


def with_one_offset(offset):
    times = pd.date_range("2015-06-01", periods=2400, freq="h")
    return pd.DataFrame({"at": times.astype(str) + offset, "y": 10 * np.cos(2 * np.pi * times.hour / 24)})


@pytest.mark.parametrize(
    ("trained", "changed", "in_utc"),
    [("-05:00", "-06:00", "18:00Z"), ("+01:00", "+00:00", "12:00Z"), ("+00:00", "+01:00", "11:00Z")],
)
def test_an_offset_that_training_lacked_is_named(trained, changed, in_utc, tmp_path):
    new = pd.DataFrame({"at": [f"2015-09-05 12:00{changed}"]})
    for data in (with_one_offset(trained), as_file(with_one_offset(trained), tmp_path)):
        jaxnn.fit("y ~ at", data, **LINEAR).save(tmp_path / "model.jaxnn")
        model = jaxnn.load(tmp_path / "model.jaxnn")
        assert_allclose(model.predict({"at": ["2015-09-05 12:00", f"2015-09-05 12:00{trained}"]}), -10, atol=0.01)
        same_instant = model.predict({"at": [f"2015-09-05 {in_utc}"]})
        new.to_csv(tmp_path / "new.csv", index=False)
        for rows in (new, tmp_path / "new.csv"):
            with pytest.warns(jaxnn.JaxnnWarning, match="only one that training had in 'at' .*tz_convert"):
                assert_allclose(model.predict(rows), same_instant)


@pytest.mark.filterwarnings("ignore:Some values of")
def test_a_summer_that_is_given_its_zone_knows_the_winter(tmp_path):
    table = jaxnn.read_table(as_file(with_one_offset("-05:00"), tmp_path))
    model = jaxnn.fit("y ~ at", table.assign(at=table["at"].dt.tz_convert("America/Chicago")), **LINEAR)
    assert_allclose(model.predict({"at": ["2015-11-05 12:00-06:00", "2015-11-05 18:00Z"]}), -10, atol=0.02)


def in_turn(labels):
    return pd.DataFrame({"at": labels * 20, "y": np.tile(np.arange(len(labels)) ** 2 + 0.5, 20)})


@pytest.mark.parametrize(
    "labels",
    [
        "1960-64 1965-69 1970-74",
        "1960-74 1960-64 1975-79",
        "2009-10 2010-11 2011-12",
        "2010-11 2011-12 2012-13",
        "1999-00 2000-01 2001-02",
        "2001-05 2006-10 2011-15",
        "2000-04 2002-06 2004-08",
        "1990-99 2000-04 2005-09",
        "2009-10 2010-11 earlier",
        "2019-05 2019-31 2019-52",
        "2009/10 2010/11 2011/12",
        "2009-2010 2010-2011 2011-2012",
        "10-14 15-19 20-24",
    ],
)
def test_ranges_and_seasons_are_categories(labels, tmp_path):
    table = in_turn(labels.split())
    for data in (table, as_file(table, tmp_path)):
        model = jaxnn.fit("y ~ at", data, **LINEAR)
        assert set(model.fitted.design.encoder("at").levels) == set(labels.split())
    for row in (table[:1], table[1:2]):
        path = as_file(row, tmp_path)
        for new in (row, path, jaxnn.read_table(path)):
            assert_allclose(model.predict(new), row["y"], atol=0.01)


def test_a_month_that_looks_like_a_season_is_read_as_in_training(tmp_path):
    table = in_turn(["2009-10", "2010-03", "2010-11"])
    model = jaxnn.fit("y ~ at", as_file(table, tmp_path), **LINEAR)
    assert model.fitted.design.encoder("at").kind == "date"
    path = as_file(table[2:3], tmp_path)
    for new in (table[2:3], path, jaxnn.read_table(path)):
        assert_allclose(model.predict(new), model.predict({"at": [pd.Timestamp("2010-11-01")]}))


@pytest.mark.parametrize("stray", ["2009-13", "soon"])
def test_a_stray_among_months_is_refused_unless_they_are_a_factor(stray, tmp_path):
    table = in_turn(["2009-10", "2009-11", "2009-12"])
    table.loc[4, "at"] = stray
    for data in (table, as_file(table, tmp_path)):
        with pytest.raises(DataError, match=rf"row 5 .*'{stray}'.* factor\(\)"):
            jaxnn.fit("y ~ at", data, **LINEAR)
        assert stray in jaxnn.fit("y ~ factor(at)", data, **LINEAR).fitted.design.encoder("at").levels


@pytest.mark.parametrize("labels", ["2009-10 2009-11 2009-12", "01/02/2024 13/02/2024 02/01/2024", "1,5 2,5 3,5 many"])
def test_a_factor_from_a_file_knows_its_own_rows(labels, tmp_path):
    table = in_turn(labels.split())
    path = as_file(table, tmp_path)
    assert_allclose(jaxnn.fit("y ~ factor(at)", path, **LINEAR).predict(path), table["y"], atol=0.01)


def test_seasons_order_the_rows_in_time():
    table = pd.DataFrame({"season": ["2012-13", "1999-00", "2009-10"]})
    assert_array_equal(read_times("season", table, np.ones(3, bool), ()), [2012, 1999, 2009])


def test_clock_times_are_times():
    minutes = np.random.default_rng(0).integers(0, 720, 400) * 2
    table = pd.DataFrame({"at": [f"{m // 60:02}:{m % 60:02}" for m in minutes], "y": np.sin(minutes * np.pi / 720)})
    model = jaxnn.fit("y ~ at", table, **LINEAR)
    cells = ["06:01", "6:01 PM", datetime.time(18, 1), "12:00 a.m.", "24:00"]
    assert_allclose(model.predict({"at": cells}), [1, -1, -1, 0, 0], atol=0.02)
    with pytest.raises(DataError, match=r"row 2 .* '25:10', which is not a time of day"):
        model.predict({"at": ["1:00", "25:10"]})


@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
@pytest.mark.parametrize(("trained", "asked"), [("ME", "MS"), ("MS", "ME"), ("BME", "MS"), ("QE", "QS"), ("YS", "YE")])
def test_a_period_is_the_same_by_any_of_its_days(trained, asked, zone, tmp_path):
    def stamps(frequency):
        return pd.DataFrame({"at": pd.date_range("1990-01-01", periods=36, freq=frequency, tz=zone)})

    table = stamps(trained).assign(y=lambda rows: np.arange(36) + 30 * np.sin(np.pi * rows["at"].dt.month / 6))
    model = jaxnn.fit("y ~ at", table, **LINEAR)
    assert_allclose(model.predict(stamps(asked)), table.y, atol=1)
    assert_every_form_agrees(model, table, tmp_path)
    names = {}
    exec(model.equation(), names)
    assert_allclose([names["predict"]({"at": at}) for at in stamps(asked)["at"]], model.predict(table), atol=1e-3)


@pytest.mark.parametrize(
    ("times", "field", "seen", "unseen", "name"),
    [
        (pd.date_range("2022-01-03", periods=960, freq="h"), "hour", range(9, 18), "2022-01-20 03:00", "03:00"),
        (pd.date_range("2022-01-03", periods=300), "day_of_week", range(5), "2022-06-04", "Saturday"),
        (pd.date_range("2020-01-01", periods=1000), "month", range(5, 10), "2021-01-15", "January"),
    ],
)
def test_a_time_outside_the_support_is_named_and_counts_as_average(times, field, seen, unseen, name, tmp_path):
    times = times[getattr(times, field).isin(seen)]
    noise = np.random.default_rng(0).normal(100, 0.1, len(times))
    table = pd.DataFrame({"at": times, "y": noise + 10 * (getattr(times, field) == seen[2])})
    model = jaxnn.fit("y ~ at", table, **LINEAR)
    model.predict(table)
    new = pd.DataFrame({"at": [pd.Timestamp(unseen)]})
    with pytest.warns(jaxnn.JaxnnWarning, match=f"'{name}' in 'at'"):
        assert model.predict(new).item() == pytest.approx(table.y.mean(), abs=1)
        assert_every_form_agrees(model, pd.concat([table[:9], new], ignore_index=True), tmp_path)


def test_a_time_in_utc_is_named_in_a_season_whose_offset_training_did_not_show():
    model = jaxnn.fit("y ~ at", with_one_offset("-05:00"), **LINEAR)
    with pytest.warns(jaxnn.JaxnnWarning, match="only one that training had in 'at'"):
        model.predict({"at": ["2015-10-15 18:00Z"]})


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Some values of")
@pytest.mark.parametrize("direction", [1, -1])
def test_a_monotone_trend_goes_on(direction):
    table = pd.DataFrame({"date": pd.date_range("2020-01-01", periods=600)})
    table["y"] = direction * 0.1 * np.arange(600) + np.random.default_rng(0).normal(size=600)
    model = jaxnn.fit("y ~ date", table[:300], time="date", monotone={"date": direction}, effort=0.4)
    predicted = direction * model.predict(table)
    assert predicted.iloc[-1] == pytest.approx(60, abs=5)
    assert predicted.diff().min() > -1e-6


def test_a_monotone_time_of_day_has_no_cycle():
    hours = np.arange(240) % 24
    table = pd.DataFrame({"at": [f"{hour}:00" for hour in hours], "y": hours / 10 + np.sin(hours * np.pi / 12)})
    model = jaxnn.fit("y ~ at", table, monotone={"at": 1}, task="regression", **LINEAR)
    assert (np.diff(model.predict(table[:24])) >= 0).all()
