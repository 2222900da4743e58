"""Fits with `horizon`, as users make them."""

import io
import json
import pickle
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import jaxnn
from jaxnn import plots
from jaxnn.cli import main
from jaxnn.errors import DataError, FormulaError, JaxnnWarning, SettingError
from jaxnn.learners.forecast import MedianAndMean
from tests.golden.add_missing import FORECAST, forecast_outputs, shops

NUMBERS = ["prediction", "median", "lower", "upper"]
KEYS = {"time": "month", "series": "shop", "horizon": 6}
TABLE = shops(30, 78, seed=1)
IS_PAST = TABLE.month < TABLE.month.unique()[-6]
PAST, FUTURE = TABLE[IS_PAST], TABLE[~IS_PAST].reset_index(drop=True)


def fit(table, formula="sales ~ .", effort=0.3, **settings):
    return jaxnn.fit(formula, table, effort=effort, **KEYS | settings)


@pytest.fixture(scope="module")
def model():
    return fit(PAST)


@pytest.fixture(scope="module")
def forecasts(model):
    return model.forecast(PAST, FUTURE[["shop", "month", "offer"]])


def split(y, horizon):
    """A matrix of series by periods as a long table of the past, and the matrix of what follows."""
    series, time = np.indices(y[:, :-horizon].shape).reshape(2, -1)
    return pd.DataFrame({"shop": series, "month": time, "sales": y[:, :-horizon].ravel()}), y[:, -horizon:]


def test_it_forecasts_the_next_periods_better_than_last_year_does(forecasts):
    assert list(forecasts) == ["shop", "month", *NUMBERS]
    assert_frame_equal(forecasts[["shop", "month"]], FUTURE[["shop", "month"]])
    last_year = TABLE.groupby("shop").sales.shift(12)[~IS_PAST].to_numpy()
    error, naive = (np.abs(np.log(values / FUTURE.sales)).mean() for values in (forecasts["median"], last_year))
    assert error < 0.6 * naive
    assert 0.82 < FUTURE.sales.between(forecasts.lower, forecasts.upper).mean() < 0.97


def test_a_predictor_that_is_known_ahead_has_its_effect(model):
    with_offer, without = (model.forecast(PAST, FUTURE.assign(offer=value))["median"] for value in (True, False))
    assert np.log(with_offer / without).median() == pytest.approx(0.4, abs=0.08)


def test_the_summary_sets_it_beside_the_naive_forecasts(model):
    text = model.summary()
    assert "Known ahead offer\nPer series  region" in text
    assert "mase by horizon" in text
    assert text.endswith("beats the seasonal naive forecast and the naive forecast.")
    assert "mase by horizon" in model._repr_html_()
    assert list(model.cv_scores.index) == ["mase", "mae", "rmse"]
    assert model.cv_table.seasonal_naive["mase"] == pytest.approx(1, abs=0.1)


def test_no_later_response_reaches_a_backtest(model):
    forecast_months = np.sort(PAST.month[model.cv_predictions.notna()].unique())
    for month in forecast_months[[0, len(forecast_months) // 2, -1]]:
        changed = PAST.assign(sales=PAST.sales.mask(PAST.month >= month, 3 * PAST.sales.to_numpy()[::-1]))
        again = fit(changed).cv_predictions
        assert_array_equal(again[PAST.month <= month], model.cv_predictions[PAST.month <= month])
        assert again.equals(model.cv_predictions) == (month == forecast_months[-1])


def test_the_order_of_the_rows_does_not_matter(forecasts):
    past, future = (table.sample(frac=1, random_state=0) for table in (PAST, FUTURE))
    assert_frame_equal(fit(past).forecast(past, future), forecasts, rtol=1e-3)


@pytest.mark.parametrize("factor", [1e-9, 1e12])
def test_new_series_of_any_scale_need_no_refit(model, forecasts, factor):
    past, future = (table.assign(shop="new " + table.shop, sales=factor * table.sales) for table in (PAST, FUTURE))
    assert_allclose(model.forecast(past, future)[NUMBERS] / factor, forecasts[NUMBERS], rtol=1e-4)


def test_series_may_be_short_constant_gappy_or_negative(model):
    age = PAST.groupby("shop").cumcount(ascending=False)
    shop = PAST.shop.str[1:].astype(int)
    sales = PAST.sales.mask(shop == 3, 0).mask(shop == 4, 7).mask(shop == 5, -PAST.sales).mask((shop == 6) & (age < 2))
    past = PAST.assign(sales=sales)[(age < shop.map({0: 1, 1: 5}).fillna(99)) & ((shop != 2) | (age % 5 % 2 == 0))]
    found = model.forecast(past, FUTURE)
    assert_frame_equal(found[["shop", "month"]], FUTURE[["shop", "month"]])
    assert ((found.lower <= found["median"]) & (found["median"] <= found.upper)).all()
    assert (found[found.shop == "s03"][NUMBERS] == 0).all(axis=None)
    assert_allclose(found[found.shop == "s04"]["median"], 7)
    ratios = (found["median"] / FUTURE.sales).groupby(found.shop).median()
    assert_allclose(ratios[["s00", "s01", "s02", "s05", "s06"]], [1, 1, 1, -1, 1], atol=0.5)


def test_a_series_that_ends_early_goes_on_where_its_future_rows_are(model):
    is_dropped = (PAST.shop == "s00") & (PAST.month > PAST.month.unique()[-10])
    past = PAST[~is_dropped]
    assert model.forecast(past, FUTURE).month.equals(FUTURE.month)
    assert model.forecast(past, TABLE).month[:6].tolist() == PAST.month[is_dropped][:6].tolist()
    with pytest.warns(JaxnnWarning, match="end early"):
        assert "s00" not in set(model.forecast(past, FUTURE[FUTURE.shop != "s00"]).shop)


def test_the_future_may_be_rows_without_a_response_and_its_own_response_is_not_read(model, forecasts):
    blank = TABLE.assign(sales=TABLE.sales.where(IS_PAST))
    assert_frame_equal(model.forecast(blank), forecasts)
    assert_frame_equal(model.forecast(blank.assign(offer=blank.offer & IS_PAST), FUTURE.assign(sales=1e9)), forecasts)


def test_on_random_walks_it_claims_no_skill_and_its_intervals_widen():
    past, later = split(100 + np.random.default_rng(0).normal(size=(300, 66)).cumsum(1), 6)
    model = fit(past, "sales ~ 1", effort=1)
    found = model.forecast(past)
    assert "does no better than the naive forecast" in model.summary()
    naive = past.groupby("shop").sales.last().to_numpy()[:, None]
    assert np.abs(found["median"] - later.ravel()).mean() < 1.05 * np.abs(naive - later).mean()
    assert 0.85 < ((found.lower <= later.ravel()) & (later.ravel() <= found.upper)).mean() < 0.95
    assert_allclose((found.upper - found.lower).groupby(found.month).mean(), 3.29 * np.arange(1, 7) ** 0.5, rtol=0.12)


@pytest.mark.parametrize("count", [1, 20])
def test_random_walks_that_are_alone_or_move_together_lose_little_to_the_naive_forecast(count):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        past, _ = split((rng.normal(size=106) + 0.3 * rng.normal(size=(count, 106))).cumsum(1), 6)
        model = fit(past, "sales ~ 1", hidden=[])
        last = past.groupby("shop").sales.last().to_numpy().repeat(6)
        later = last + rng.normal(0, np.hypot(1, 0.3), (2000, count, 6)).cumsum(2).reshape(2000, -1)
        assert "no better than" in model.summary()
        assert "naive" in model.forecaster.backtests.no_better_than
        for column in ("prediction", "median"):
            assert np.abs(model.forecast(past)[column].to_numpy() - later).mean() < 1.05 * np.abs(last - later).mean()


def test_a_random_walk_that_follows_a_predictor_is_forecast_by_it():
    rng = np.random.default_rng(0)
    price = rng.normal(size=126).cumsum()
    table = pd.DataFrame({"month": range(126), "price": price, "sales": rng.normal(0, 0.1, 126) - 2 * price})
    scores = fit(table, series=None, hidden=[]).cv_table
    assert scores.network["mase"] < 0.5 * scores.naive["mase"]


def test_of_rare_sales_the_mean_adds_up_and_the_median_is_zero():
    rng = np.random.default_rng(0)
    rates = rng.uniform(0.05, 0.5, (300, 1))
    past, _ = split(rng.poisson(rates, (300, 66)), 6)
    found = fit(past, effort=1).forecast(past)
    assert found.prediction.mean() == pytest.approx(rates.mean(), rel=0.07)
    assert (found["median"] == 0).mean() > 0.95
    assert found.lower.min() == 0


def test_short_series_that_rise_and_pause_together_are_forecast_to_rise():
    rng = np.random.default_rng(0)
    growth = np.tile([0.05, 0.05, 0.04, -0.02, 0.05, 0.05, 0.05], 3)[:17] + rng.normal(0, 0.015, (40, 17))
    past, later = split(rng.lognormal(5, 1, (40, 1)) * np.exp(growth.cumsum(1)), 3)
    found = fit(past, horizon=3, effort=1).forecast(past)
    last = past.groupby("shop").sales.last().to_numpy()[:, None]
    assert np.abs(found["median"] / later.ravel() - 1).mean() < 0.6 * np.abs(last / later - 1).mean()


def test_a_season_is_used_from_its_second_year_on():
    rng = np.random.default_rng(0)
    past, later = split(rng.uniform(50, 150, (40, 12))[:, np.arange(26) % 12] + rng.normal(0, 3, (40, 26)), 6)
    past["month"] = pd.date_range("2020", periods=20, freq="MS")[past.month]
    assert np.abs(fit(past).forecast(past)["median"] - later.ravel()).mean() < 10  # 25 without the season


def test_a_typing_error_in_the_history_does_not_spoil_the_forecast(model, forecasts):
    past = PAST.assign(sales=PAST.sales.mask(PAST.month == PAST.month.unique()[-20], 1e5 * PAST.sales))
    assert_allclose((model.forecast(past, FUTURE)["median"] / forecasts["median"]).median(), 1, atol=0.25)


@pytest.mark.parametrize("frequency", ["BMS", "BME", "BQE", "SME"])
def test_months_that_are_named_by_a_business_day_or_halved_go_on_so(frequency):
    table = pd.DataFrame({"month": pd.date_range("2001", periods=66, freq=frequency), "sales": np.arange(66) % 4})
    found = fit(table[:60], series=None, hidden=[]).forecast(table[:60])
    assert found.month.tolist() == table.month[60:].tolist()


def test_one_series_needs_no_name():
    days = pd.bdate_range("2024-01-01", periods=106)
    table = pd.DataFrame({"day": days.strftime("%Y-%m-%d"), "calls": 10.0 * days.day_of_week})
    found = jaxnn.fit("calls ~ .", table[:100], time="day", horizon=6, hidden=[]).forecast(table[:100])
    assert found.day.tolist() == days[100:].tolist()
    assert_allclose(found["median"], table.calls[100:], atol=0.1)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda model: model.predict(FUTURE), SettingError, r"Call model\.forecast"),
        (lambda model: model.forecast(PAST), DataError, "Give future.*'offer'"),
        (
            lambda model: model.forecast(PAST, FUTURE.drop(8)),
            DataError,
            r"lacks a row for month 2021-03-01 \(shop 's01",
        ),
        (lambda model: model.forecast(PAST, FUTURE[6:]), DataError, "lacks a row"),
        (lambda model: model.forecast(PAST, FUTURE.drop(columns="offer")), DataError, "'offer'"),
        (lambda model: model.forecast(PAST, pd.concat([FUTURE, FUTURE[:1]])), DataError, "same period"),
        (lambda model: model.forecast(PAST.drop(columns="sales"), FUTURE), DataError, "'sales'"),
        (lambda model: model.forecast(PAST, FUTURE, level=90), SettingError, "level"),
        (lambda _: fit(pd.concat([PAST, PAST[80:81]])), DataError, r"same period \(shop 's01'\)"),
        (lambda _: fit(PAST, series=None), DataError, "series="),
        (lambda _: fit(PAST.assign(month=PAST.month.mask(PAST.index == 3))), DataError, "needs its time"),
        (lambda _: fit(PAST, horizon=70), DataError, "too short"),
        (lambda _: fit(PAST, horizon=None), SettingError, "needs horizon"),
        (lambda _: fit(PAST, time=None), SettingError, "needs time"),
        (lambda _: fit(PAST, time="region"), SettingError, "dates or numbers"),
        (lambda _: fit(PAST, groups="shop"), SettingError, "groups cannot apply"),
        (lambda _: fit(PAST, folds=None), SettingError, "backtests"),
        (lambda _: fit(PAST, "sales + offer ~ ."), FormulaError, "one number"),
        (lambda _: jaxnn.cross_validate("sales ~ .", PAST, **KEYS), SettingError, "only to jaxnn.fit"),
        (lambda _: jaxnn.load(FORECAST.parents[1] / "regressor.jaxnn").forecast(PAST), SettingError, "horizon="),
    ],
)
def test_mistakes_are_named(model, call, error, message):
    with pytest.raises(error, match=message):
        call(model)


def test_the_gradient_is_that_of_the_loss_but_the_mean_does_not_move_the_median():
    family = MedianAndMean(5)
    z, y = np.split(np.random.default_rng(0).normal(size=(11, 50)).astype(np.float32), [5])
    y[1], y[2] = y[1] > 0, 1
    exact = jax.jit(jax.grad(lambda z: family.loss(z, y).sum()))
    assert_allclose(family.gradient(z, y)[1], exact(z)[1], atol=1e-6)
    z[1] -= 10 * family.gradient(z, y)[1]  # where the mean is right, it adds nothing
    assert_allclose(family.gradient(z, y), exact(z), atol=1e-4)


def test_a_saved_model_is_the_same_and_holds_no_history(model, forecasts, tmp_path):
    model.save(tmp_path / "model")
    for again in (jaxnn.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_frame_equal(again.forecast(PAST, FUTURE), forecasts)
        assert again.summary() == model.summary()
    assert b'"s01"' not in (tmp_path / "model").read_bytes()


def test_the_golden_model_forecasts_the_same():
    expected = json.loads(FORECAST.with_suffix(".json").read_text())
    assert_allclose(forecast_outputs(jaxnn.load(FORECAST)), expected, rtol=1e-4)


def test_the_command_fits_and_then_forecasts_without_jax(forecasts, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    PAST.to_csv("past.csv", index=False)
    FUTURE[["shop", "month", "offer"]].to_csv("plan.csv", index=False)
    options = ["--time=month", "--series=shop", "--horizon=6", "--effort=0.3", "-o", "model"]
    assert "mase by horizon" in CliRunner().invoke(main, ["fit", "past.csv", "sales ~ .", *options]).stdout
    assert "jaxnn forecast" in CliRunner().invoke(main, ["predict", "model", "plan.csv"]).stderr
    monkeypatch.setenv("PYTHONPATH", str(Path(jaxnn.__file__).parents[1]))
    serve = "import sys; sys.modules['jax'] = None; from jaxnn.cli import main; main()"
    command = [sys.executable, "-c", serve, "forecast", "model", "past.csv", "--future", "plan.csv"]
    found = pd.read_csv(io.BytesIO(subprocess.run(command, capture_output=True, check=True).stdout))
    assert found.month[0] == "2021-01-01"
    assert_allclose(found[NUMBERS], forecasts[NUMBERS], rtol=1e-3)


def test_the_plot_draws_a_series_history_forecast_and_outcome(model, forecasts):
    history, outcome, mean = plots.forecast(model, PAST, FUTURE, series="s02").lines
    assert_array_equal(history.get_ydata(), PAST.sales[PAST.shop == "s02"][-36:])
    assert_array_equal(outcome.get_ydata(), FUTURE.sales[12:18])
    assert_array_equal(mean.get_ydata(), forecasts.prediction[12:18])
    with pytest.raises(DataError, match="no forecast"):
        plots.forecast(model, PAST, FUTURE, series="nowhere")
    pyplot.close("all")


def test_the_report_shows_forecasts_and_backtests(model, tmp_path):
    model.report(PAST[PAST.shop < "s02"], tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    assert page.count("<img") == 3
    assert "its last periods are forecast from those before" in page
    assert "horizon=6" in page
