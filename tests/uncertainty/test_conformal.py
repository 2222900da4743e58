import dataclasses

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.model_selection import RepeatedKFold

import jaxnn
from jaxnn.ensemble.member import Ensemble
from jaxnn.fitted.predictions import predict_interval
from jaxnn.fitted.record import Fitted
from jaxnn.selection.fit import assess
from jaxnn.selection.settings import check_settings
from jaxnn.selection.setup import set_up
from jaxnn.uncertainty.variance import CountNoise
from tests.tools import out_of_fold

# The noise's standard deviation. `x1` and `group` do not move the mean.
SCALES = {
    "constant": lambda t, mean: 1 + 0 * mean,
    "rising": lambda t, mean: 1.1 + t.x1,
    "U-shaped": lambda t, mean: 0.2 + 2 * t.x1**2,
    "step": lambda t, mean: np.where(t.x1 < 0, 0.2, 2),
    "by category": lambda t, mean: np.where(t.group.isin(["a", "c"]), 0.3, 1.5),
    "with the mean": lambda t, mean: np.exp(mean / 3),
    "skewed": lambda t, mean: 1.2 + t.x1,
    "heavy-tailed": lambda t, mean: 1.2 + t.x1,
    "Poisson": lambda t, mean: np.exp(1 + mean / 2) ** 0.5,
}


def simulate(kind, rows, seed):
    """A table, its true mean, and which rows are in the quiet half."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.uniform(-1, 1, (rows, 6))).add_prefix("x").assign(group=rng.choice(list("abcd"), rows))
    mean = (3 * np.sin(2 * table.x0) + table.x2).to_numpy()
    scale = np.asarray(SCALES[kind](table, mean))
    draws = {"skewed": rng.exponential(size=rows) - 1, "heavy-tailed": rng.standard_t(3, rows)}
    y = mean + scale * draws.get(kind, rng.normal(size=rows))
    if kind == "Poisson":
        mean, y = scale**2, rng.poisson(scale**2)
    return table.assign(y=y), mean, scale + 1e-9 * table.x5.to_numpy() < np.median(scale + 1e-9 * table.x5)


def coverage(bounds, y, quiet):
    inside = y.between(bounds["lower"], bounds["upper"])
    return inside.mean(), inside[quiet].mean(), inside[~quiet].mean()


@dataclasses.dataclass(frozen=True, eq=False)
class Oracle(Ensemble):
    """Predicts a given mean, so that the calibration is tested without any training."""

    mean: np.ndarray = dataclasses.field(kw_only=True)

    def predict(self, predictors):
        return self.mean[predictors.index, None]


def assessed(table, mean, **settings):
    setup = set_up("y ~ .", table, check_settings({"task": "regression"} | settings))
    return setup, assess(setup.scorer, out_of_fold(setup.dataset, mean), None)


def oracle_interval(table, mean, new, new_mean, level=0.9, **settings):
    setup, assessment = assessed(table, mean, **settings)
    return predict_interval(
        Fitted(setup.dataset.design, setup.scorer, Oracle((), (), mean=new_mean), False, None, assessment), new, level
    )


@pytest.mark.parametrize("kind", SCALES)
def test_covers_overall_and_in_both_halves(kind):
    new, new_mean, quiet = simulate(kind, 4000, 99)
    loss = "poisson" if kind == "Poisson" else "squared"
    for seed in range(3):
        bounds = oracle_interval(*simulate(kind, 1000, seed)[:2], new, new_mean, loss=loss)
        overall, *halves = coverage(bounds, new.y, quiet)
        assert 0.87 < overall < (0.97 if kind == "Poisson" else 0.94)  # whole bounds hold their own values too
        assert all(0.84 < half < (0.99 if kind == "Poisson" else 0.96) for half in halves)
        width = bounds.upper - bounds.lower
        if kind == "constant":
            assert np.ptp(width) < 1e-9
        else:
            assert width[~quiet].mean() > 1.5 * width[quiet].mean()
        assert kind != "Poisson" or bounds.lower.min() == 0


@pytest.mark.parametrize(("kind", "loss"), [("rising", "squared"), ("rising", 0.9), ("Poisson", "poisson")])
def test_a_real_fit_covers(kind, loss):
    new, _, quiet = simulate(kind, 4000, 99)
    model = jaxnn.fit("y ~ .", simulate(kind, 1000, 0)[0], hidden=5, decay=1e-3, restarts=2, loss=loss)
    overall, *halves = coverage(model.predict_interval(new), new.y, quiet)
    assert 0.87 < overall < (0.97 if kind == "Poisson" else 0.94)
    assert all(0.84 < half < (0.99 if kind == "Poisson" else 0.96) for half in halves)


def test_skewed_noise_misses_as_often_on_each_side():
    new, new_mean, _ = simulate("skewed", 4000, 99)
    bounds = oracle_interval(*simulate("skewed", 2000, 0)[:2], new, new_mean)
    assert [(new.y < bounds.lower).mean(), (new.y > bounds.upper).mean()] == pytest.approx([0.05, 0.05], abs=0.02)


@pytest.mark.parametrize("rows", [9, 19, 30])
def test_few_rows_cover_on_average(rows):
    new, new_mean, _ = simulate("constant", 500, 999)
    tables = [simulate("constant", rows, seed)[:2] for seed in range(60)]
    each = [oracle_interval(table[["x0", "y"]], mean, new.assign(x0=0), new_mean) for table, mean in tables]
    assert 0.88 < np.mean([new.y.between(bounds.lower, bounds.upper) for bounds in each]) < 0.94


@pytest.mark.parametrize("folds", [5, RepeatedKFold(n_splits=4, n_repeats=5, random_state=0)])
def test_a_level_that_the_rows_cannot_support_is_refused(folds):
    table, mean, _ = simulate("constant", 20, 0)
    with pytest.raises(jaxnn.JaxnnError, match=r"level=0.99 needs 99 held-out rows.* rest on 20.* at most 0.9523"):
        oracle_interval(table, mean, table, mean, 0.99, folds=folds)


def test_weights_say_which_rows_are_to_be_covered():
    table, mean, _ = simulate("constant", 3000, 0)
    counted = np.arange(3000) % 2 == 0
    table["y"] = np.where(counted, table.y, mean + 5 * (table.y - mean))
    for other in (0, 1e-4):
        bounds = oracle_interval(table, mean, table, mean, weights=np.where(counted, 1, other))
        assert (bounds.upper - bounds.lower).mean() == pytest.approx(2 * 1.645, rel=0.08)


def test_an_exact_fit_has_no_width():
    table, mean, _ = simulate("constant", 100, 0)
    bounds = oracle_interval(table.assign(y=mean), mean, table, mean)
    np.testing.assert_allclose(bounds, np.column_stack([mean, mean]))


def test_gaps_and_unseen_levels_have_a_scale():
    table, mean, _ = simulate("by category", 1000, 0)
    table.loc[:299, "y"] = mean[:300] + 6 * (table.y - mean)[:300]
    table.loc[:299, "x3"] = np.nan
    new = table.iloc[[500] * 5].assign(x3=[np.nan, 0, 0, 0, 0], group=["b", "b", "a", "new", None])
    with pytest.warns(jaxnn.JaxnnWarning, match="'new'|Gaps in 'group'"):
        bounds = oracle_interval(table, mean, new, np.zeros(1000))
    gap, noisy, quiet, *unknown = bounds.upper - bounds.lower
    assert gap > 4 * noisy
    assert all(quiet < width < noisy for width in unknown)


COUNTS = {
    "Poisson": lambda rng, mean: rng.poisson(mean),
    "quadratic variance": lambda rng, mean: rng.poisson(mean * rng.gamma(2, 1 / 2, mean.shape)),
    "linear variance": lambda rng, mean: rng.negative_binomial(mean / 3, 1 / 4),
    "zero-inflated": lambda rng, mean: rng.poisson(mean / 0.7) * (rng.random(mean.shape) < 0.7),
    "underdispersed": lambda rng, mean: rng.binomial(trials := np.ceil(mean / 0.8).astype(int), mean / trials),
    "two-peaked": lambda rng, mean: rng.poisson(mean * rng.choice([0.4, 1.6], mean.shape)),
}


def exposed(kind, rows, seed):
    """Counts whose mean, the exposure, runs from 0.02 to 50."""
    rng = np.random.default_rng(seed)
    exposure = np.exp(rng.uniform(-4, 4, rows))
    return pd.DataFrame({"exposure": exposure, "x": rng.normal(size=rows), "y": COUNTS[kind](rng, exposure)})


def fit_counts(table, loss="poisson"):
    return jaxnn.fit("y ~ x + offset(log(exposure))", table, loss=loss, hidden=[], decay=0)


@pytest.mark.parametrize("kind", COUNTS)
def test_counts_cover_and_have_their_own_shape_at_each_mean(kind):
    model = fit_counts(exposed(kind, 3000, 0))
    new = exposed(kind, 3000, 1)
    bounds = model.predict_interval(new)
    assert (new.y < bounds.lower).mean() < 0.06
    assert (new.y > bounds.upper).mean() < 0.06
    assert new.y.between(bounds.lower, bounds.upper)[new.exposure > 10].mean() > 0.86
    if kind not in ("underdispersed", "two-peaked"):  # which no negative binomial describes
        means = np.array([0.02, 0.1, 1, 5, 50])
        truth = COUNTS[kind](np.random.default_rng(0), np.tile(means, (50_000, 1)))
        new = {"exposure": means, "x": 0 * means}
        events = 1 - model.predict_cdf(new, 0)[0].to_numpy()
        # 3,000 rows tell a chance of 0.01 with a standard error of 0.002.
        assert events == pytest.approx((truth > 0).mean(0), rel=0.25, abs=0.005)
        found = model.predict_quantiles(new, 0.99)[0.99].to_numpy()
        assert found == pytest.approx(np.quantile(truth, 0.99, axis=0), rel=0.15, abs=1)


@pytest.mark.parametrize("rows", [12, 30])
def test_few_counts_cover_on_average(rows):
    new = exposed("two-peaked", 500, 999).assign(exposure=lambda t: 100 * t.exposure, x=0)
    new["y"] = COUNTS["two-peaked"](np.random.default_rng(0), new.exposure.to_numpy())
    covered = []
    for some in (new.sample(rows, random_state=seed).assign(x=np.arange(rows) - 5.0) for seed in range(30)):
        settings = {"new_mean": new.exposure.to_numpy(), "loss": "poisson"}
        bounds = oracle_interval(some[["x", "y"]].reset_index(drop=True), some.exposure.to_numpy(), new, **settings)
        covered.append(new.y.between(bounds.lower, bounds.upper))
    assert 0.88 < np.mean(covered) < 0.97


@pytest.mark.filterwarnings("ignore::jaxnn.JaxnnWarning")
@pytest.mark.parametrize("loss", ["poisson", "negative_binomial"])
def test_the_quantiles_of_counts_invert_their_distribution_function_and_widen_for_unusual_rows(loss, reloaded):
    table = exposed("quadratic variance", 400, 0)
    model = reloaded(fit_counts(table, loss))
    new = pd.DataFrame({"exposure": [0.01, 1, 10, 10, 10], "x": [0, 0, 0, 12, np.nan]})
    probabilities = np.arange(1, 100) / 100
    quantiles = model.predict_quantiles(new, probabilities).to_numpy()
    assert (np.diff(quantiles) >= 0).all()
    counts = np.arange(-1, 200)
    chances = model.predict_cdf(new, counts).to_numpy()
    np.testing.assert_array_equal(chances[:, :, None] >= probabilities, counts[:, None] >= quantiles[:, None])
    assert 0 < 1 - model.predict_cdf(new.assign(exposure=1e-4), 0).iloc[0, 0] < 1e-3
    relative = np.diff(model.predict_interval(new))[:, 0] / model.predict(new)
    assert relative[3] > 1.5 * relative[2]
    assert model.predict_interval(new[:0]).shape == (0, 2)
    dozens = fit_counts(table.assign(y=12 * table.y), loss)
    np.testing.assert_array_equal(dozens.predict_interval(new[:3]), 12 * model.predict_interval(new[:3]))


@pytest.mark.parametrize("mean", [0.01, 3, 1e4, 1e12])
def test_the_negative_binomial_is_scipys(mean):
    noise, expected = CountNoise(1, 0.5, 2, 0), stats.nbinom(2, 2 / (2 + mean))
    scores = np.linspace(-4, 4, 9)
    counts = noise.quantile(np.full(9, mean), scores)
    np.testing.assert_allclose(counts, expected.ppf(stats.norm.cdf(scores)), rtol=1e-6)
    np.testing.assert_allclose(noise.normal_score(mean, counts), stats.norm.isf(expected.sf(counts)), atol=1e-6)
    np.testing.assert_allclose(noise.log_likelihood(mean, counts), expected.logpmf(counts), atol=0.05)
    assert noise.deviation(mean) == pytest.approx(expected.std())


def numbers_in(value):
    if dataclasses.is_dataclass(value):
        value = tuple(vars(value).values())
    if isinstance(value, dict | tuple):
        return [part for one in (value.values() if isinstance(value, dict) else value) for part in numbers_in(one)]
    return [] if isinstance(value, str | None) else [np.ravel(value)]


@pytest.mark.parametrize("rows", [20, 300])
def test_no_row_is_kept(rows):
    table, mean, _ = simulate("step", rows, 0)
    arrays = numbers_in(assessed(table, mean)[1])
    assert max(map(len, arrays)) <= rows / 4
    own = np.concatenate([table.select_dtypes("number").to_numpy().ravel(), mean, table.y - mean])
    assert not np.isclose(np.concatenate(arrays)[:, None], own, rtol=1e-9, atol=0).any()


def test_intervals_nest_keep_the_index_and_survive_saving(regressor, houses, reloaded):
    narrow, wide = (regressor.predict_interval(houses, level) for level in (0.5, 0.95))
    assert list(wide) == ["lower", "upper"]
    assert wide.index.equals(houses.index)
    assert (np.diff([wide.lower, narrow.lower, narrow.upper, wide.upper], axis=0) > 0).all()
    pd.testing.assert_frame_equal(reloaded(regressor).predict_interval(houses, 0.95), wide)
    assert regressor.predict_interval(houses[:0]).shape == (0, 2)


def test_each_response_has_its_own_interval(two_responses, iris):
    bounds, y = two_responses.predict_interval(iris), iris[["Petal.Width", "Petal.Length"]]
    assert ((bounds["lower"] <= y) & (y <= bounds["upper"])).mean().between(0.86, 0.97).all()


def test_bad_requests(regressor, linear, classifier, houses, iris):
    for level in (0, 1, 90, "0.9", np.nan):
        with pytest.raises(jaxnn.JaxnnError, match="between 0 and 1"):
            regressor.predict_interval(houses, level)
    with pytest.raises(jaxnn.JaxnnError, match="folds=None"):
        linear.predict_interval(houses)
    with pytest.raises(jaxnn.JaxnnError, match="predict_proba"):
        classifier.predict_interval(iris)
