"""Intervals, bands and standard errors are as sure as they claim to be."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import ShuffleSplit, TimeSeriesSplit

import jaxnn
from tests.tools import line


@pytest.mark.parametrize("folds", [5, ShuffleSplit(1, test_size=0.3, random_state=0), TimeSeriesSplit(5)])
def test_intervals_cover_with_as_many_columns_as_rows(folds):
    covered = []
    for rng in map(np.random.default_rng, range(6)):
        x = rng.normal(size=(1100, 100))
        y = x @ rng.normal(0, 0.3, 100) + rng.normal(size=1100)
        bounds = jaxnn.fit(x[:100], y[:100], hidden=[], decay=1e-5, folds=folds).predict_interval(x[100:], 0.9)
        covered.append(((bounds.lower <= y[100:]) & (y[100:] <= bounds.upper)).mean())
    assert 0.87 < np.mean(covered) < 0.99


def test_far_is_measured_as_the_network_sees_it():
    table = line().assign(x=lambda table: np.exp(table.x))
    model = jaxnn.fit("y ~ log(x)", table, hidden=3, decay=0.001, restarts=2)
    with pytest.warns(jaxnn.JaxnnWarning, match="'x' lie far outside"):
        (lower, upper), *_ = model.predict_interval({"x": [1e-6]}).to_numpy()
    assert lower < 2 * np.log(1e-6) < upper


@pytest.mark.parametrize("value", [-20, 400])
def test_a_skewed_column_has_a_fence_on_either_side(value):
    table = line().assign(x=np.exp(1.5 * np.sort(line().x)).clip(max=73))
    with pytest.warns(jaxnn.JaxnnWarning, match="'x' lie far outside"):
        jaxnn.fit("y ~ x", table, hidden=[], decay=0, folds=None).predict({"x": [value]})


def test_the_band_holds_zero_for_a_placebo_and_leaves_it_for_a_real_effect():
    placebos = treatments = 0
    for rng in map(np.random.default_rng, range(12)):
        table = pd.DataFrame(rng.choice(["a", "b"], (300, 2)), columns=["placebo", "treatment"])
        table["x"] = rng.normal(size=300)
        table["y"] = table.x + (table.treatment == "a") + rng.normal(size=300)
        model = jaxnn.fit("y ~ .", table, hidden=3, decay=0.01)
        placebo, treatment = (model.effects(table, name).iloc[0] for name in ("placebo", "treatment"))
        placebos += not placebo["lower"] <= 0 <= placebo["upper"]
        treatments += treatment["lower"] > 0
    assert placebos <= 2
    assert treatments == 12


def wavy(seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.uniform(-2, 2, (300, 2)), columns=["x", "other"])
    return table.assign(y=np.sin(2 * table.x) + table.other + rng.normal(size=300))


SHRUNK = {"hidden": 3, "decay": 0.03, "restarts": 1}


@pytest.mark.parametrize("settings", [SHRUNK, SHRUNK | {"loss": 0.8}, pytest.param({}, marks=pytest.mark.slow)])
def test_the_band_holds_a_curve_that_the_model_smooths_and_is_no_wider_than_that_needs(settings):
    each = []
    for table in map(wavy, range(5)):
        found = jaxnn.fit("y ~ .", table, **settings).effects(table.drop(columns="y"), "x")
        each.append(found.assign(truth=np.sin(2 * found.x) - np.sin(2 * table.x).mean()))
    found = pd.concat(each)
    assert found.truth.between(found.lower, found.upper).mean() > 0.88
    assert (found.upper - found.lower).mean() < 1.6 * 2 * 1.96 * np.sqrt(((found.effect - found.truth) ** 2).mean())


@pytest.mark.parametrize("ratio", [True, False])
def test_the_band_holds_factors_that_the_model_shrinks(ratio):
    rng = np.random.default_rng(0)
    factors = np.exp(np.linspace(-1, 1, 8))
    table = pd.DataFrame({"town": np.repeat(list("abcdefgh"), 60), "y": rng.poisson(5 * factors.repeat(60))})
    found = jaxnn.fit("y ~ town", table, loss="poisson", hidden=3, decay=0.1).effects(table, "town", ratio=ratio)
    truth = factors if ratio else 5 * (factors - factors.mean())
    assert np.ptp(found.effect) < 0.8 * np.ptp(truth)
    assert ((found.lower < truth) & (truth < found.upper)).sum() >= 7


def test_a_loaded_model_gives_the_same_band_and_holds_no_bin_of_a_few_rows(tmp_path):
    table = wavy(0).assign(other=["rare"] * 4 + ["a", "b"] * 148)
    model = jaxnn.fit("y ~ .", table, **SHRUNK)
    model.save(tmp_path / "model.jaxnn")
    loaded = jaxnn.load(tmp_path / "model.jaxnn")
    for name in ("x", "other"):
        pd.testing.assert_frame_equal(loaded.effects(table.drop(columns="y"), name), model.effects(table, name))
    assert loaded.fitted.assessment.binned_residuals.rows.min() >= 5


def test_the_standard_error_of_the_auc_is_its_spread_over_tables():
    found = []
    for rng in map(np.random.default_rng, range(30)):
        x = rng.normal(size=300)
        model = jaxnn.fit(x[:, None], x + rng.logistic(size=300) > 2, hidden=[], decay=0.01)
        found.append(model.cv_table.loc["auc", ["network", "network_se"]])
    scores, errors = np.array(found).T
    assert 0.8 < errors.mean() / scores.std(ddof=1) < 1.4
    assert errors.min() > 0.55 * scores.std(ddof=1)


@pytest.mark.parametrize("settings", [{"hidden": 3}, pytest.param({}, marks=pytest.mark.slow)])
def test_far_outside_the_training_range(settings):
    table = pd.DataFrame({"year": np.arange(1970, 2010)})
    table["y"] = 2.0 * (table.year - 1970) + np.random.default_rng(0).normal(size=40)
    model = jaxnn.fit("y ~ year", table, **settings)
    with pytest.warns(jaxnn.JaxnnWarning, match="'year' lie far outside") as caught:
        model.predict({"year": [2035]})
        bounds = model.predict_interval({"year": [1900, 2050]})
    assert (bounds.lower < [-140, 160]).all()
    assert (bounds.upper > [-140, 160]).all()
    assert [warning.filename for warning in caught] == [__file__] * 2


def drifting(rng, level):
    """Six columns that follow one level, as the response does."""
    table = pd.DataFrame(level[:, None] + rng.normal(0, 0.02, (len(level), 6))).add_prefix("x")
    return table.assign(y=10 * level + rng.normal(0, 0.05, len(level)))


@pytest.mark.filterwarnings("ignore::jaxnn.JaxnnWarning")
def test_columns_that_drift_together_carry_their_whole_trend():
    rng = np.random.default_rng(0)
    table = drifting(rng, rng.uniform(size=300))
    new = drifting(rng, np.array([-2.0, -1, 2, 3]))
    bounds = jaxnn.fit("y ~ .", table, hidden=3, decay=1e-3, restarts=2).predict_interval(new)
    assert new.y.between(bounds.lower, bounds.upper).all()
    line_bounds = jaxnn.fit("y ~ .", table, hidden=[], decay=1e-3).predict_interval(new)
    assert new.y.clip(0, 10).between(line_bounds.lower, line_bounds.upper).all()  # if the trend stops


@pytest.mark.filterwarnings("ignore::jaxnn.JaxnnWarning")
def test_a_row_beyond_the_range_has_the_same_interval_beside_any_other():
    rng = np.random.default_rng(0)
    table = drifting(rng, np.linspace(0, 1, 300)).assign(day=pd.date_range("2020-01-01", periods=300))
    model = jaxnn.fit("y ~ .", table, hidden=3, decay=1e-3, restarts=2)
    days = pd.to_datetime(["2020-06-01", "2021-06-01", None, "2020-11-01"])
    new = table[:4].assign(x0=[0.5, 2, 3, np.nan], x1=[0.5, np.nan, 1.05, -4], day=days)
    bounds = model.predict_interval(new)
    assert np.isfinite(bounds).all(axis=None)
    np.testing.assert_allclose(bounds, pd.concat(model.predict_interval(new[k : k + 1]) for k in range(4)), rtol=1e-6)


def test_a_gap_that_training_never_saw_widens_the_interval():
    model = jaxnn.fit("y ~ x", line(), hidden=[], decay=1e-5)
    with pytest.warns(jaxnn.JaxnnWarning, match="Gaps in 'x'"):
        bounds = model.predict_interval({"x": [0.0, np.nan]})
    assert (bounds.upper - bounds.lower)[0] < 1.2
    assert line(seed=1).y.between(*bounds.iloc[1]).mean() > 0.9


def test_ordinary_new_rows_get_no_warning():
    rng = np.random.default_rng(0)
    rows = 2300
    columns = [rng.normal(size=rows), rng.lognormal(size=rows), rng.poisson(0.7, rows), rng.standard_t(5, rows)]
    table = pd.DataFrame(dict(zip("abcd", columns, strict=True))).assign(y=rng.normal(size=rows))
    assert jaxnn.fit("y ~ .", table[:300], hidden=[], decay=0.1, folds=None).predict(table[300:]).notna().all()


def test_the_band_of_a_probability_allows_for_the_share_of_the_class():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"town": rng.choice(["big", "small"], 2000, p=[0.95, 0.05]), "y": rng.random(2000) < 0.2})
    big = jaxnn.fit("y ~ town", table, hidden=[], decay=0).effects(table, "town", method="pd").iloc[0]
    binomial = 1.96 * np.sqrt(0.2 * 0.8 / big["rows"])
    assert (big["upper"] - big["lower"]) / 2 == pytest.approx(binomial, rel=0.15)


def test_the_band_of_the_date_that_orders_the_folds_follows_its_rows():
    days = pd.date_range("2020-01-01", periods=400)
    table = pd.DataFrame({"day": days, "y": np.random.default_rng(0).normal(size=400)})
    curve = jaxnn.fit("y ~ day", table, hidden=2, decay=0.1, restarts=1, time="day").effects(table, "day", bins=4)
    expected = 1.96 / np.sqrt(curve["rows"].to_numpy())
    assert ((curve["upper"] - curve["lower"]) / 2).between(0.7 * expected, 2.5 * expected).all()


def test_the_band_of_a_rare_level_stays_within_what_can_be():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"town": ["rare"] * 3 + ["a", "b"] * 100, "y": rng.poisson(1, 203)})
    table.loc[:2, "y"] = [0, 0, 9]
    model = jaxnn.fit("y ~ town", table, hidden=2, decay=1e-6, restarts=1, loss="poisson")
    assert model.effects(table, "town")["lower"].min() == pytest.approx(-model.predict(table).mean())


@pytest.mark.parametrize("method", ["ale", "pd"])
def test_rows_with_next_to_nothing_do_not_sway_a_ratio(method):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.uniform(size=2000), "is_open": rng.random(2000) < 0.5})
    table["y"] = rng.poisson(np.where(table.is_open, 20 * 2**table.x, 0.01 / 50**table.x))
    table["other"] = rng.uniform(size=2000)
    model = jaxnn.fit("y ~ x * is_open + other", table, hidden=[], decay=1e-6, loss="poisson")
    low, high = model.effects(table, "x", method, bins=1, ratio=True)["effect"]
    assert high / low == pytest.approx(2, rel=0.1)
    corners = model.effects(table, ["x", "other"], method, bins=1, ratio=True)["effect"]
    assert corners.max() / corners.min() == pytest.approx(2, rel=0.1)
