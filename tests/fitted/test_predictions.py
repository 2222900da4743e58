"""Quantiles and the distribution function: true, consistent with the intervals, and whole for counts."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxnn
from jaxnn.errors import SettingError
from tests.tools import line

SCORED = {"hidden": [], "decay": 1e-5}
LEVELS = [0.05, 0.25, 0.5, 0.9]


@pytest.fixture(scope="module")
def model():
    return jaxnn.fit("y ~ x", line(3000), **SCORED)


@pytest.fixture(scope="module")
def counts():
    table = line(4000).assign(y=lambda table: np.random.default_rng(1).poisson(np.exp(1 + 0.5 * table.x)))
    return jaxnn.fit("y ~ x", table[:2000], loss="poisson", **SCORED), table[2000:].query("abs(x) < 3")


def test_they_are_those_of_the_true_noise(model):
    new = pd.DataFrame({"x": [-1.0, 0.5]})
    truth = stats.norm(2 * new.to_numpy(), np.std(line(3000).eval("y - 2 * x")))
    assert_allclose(model.predict_quantiles(new, LEVELS), truth.ppf(LEVELS), atol=0.1 * truth.std().item(0))
    assert_allclose(model.predict_cdf(new, [-2.2, 1.1, 50]), truth.cdf([-2.2, 1.1, 50]), atol=0.04)


@pytest.mark.filterwarnings("ignore:.*less sure")
def test_they_never_cross_and_agree_with_the_interval_and_the_cdf(model):
    new = pd.DataFrame({"x": [0.3, 40, np.nan]})
    assert (np.diff(model.predict_quantiles(new, np.linspace(0.001, 0.999, 99))) > 0).all()
    assert_allclose(model.predict_quantiles(new, [0.1, 0.9]), model.predict_interval(new, 0.8))
    for row, quantiles in enumerate(model.predict_quantiles(new, LEVELS).to_numpy()):
        assert_allclose(model.predict_cdf(new, quantiles).iloc[row], LEVELS, atol=0.002)


def test_those_of_counts_are_whole(counts):
    model, new = counts
    interval = model.predict_interval(new, 0.9)
    assert (interval % 1 == 0).all(axis=None)
    assert new.y.between(interval.lower, interval.upper).mean() > 0.89
    chances = model.predict_cdf(new, [-1, 0, 2, 2.9, 5])
    assert_allclose(chances.mean(), [(new.y <= limit).mean() for limit in chances], atol=0.03)
    assert (model.predict_quantiles(new, 0.5)[0.5] <= 2).equals(chances[2] >= 0.5)


def test_several_responses_have_a_column_each(two_responses, iris):
    found = two_responses.predict_quantiles(iris, [0.05, 0.95])
    assert_allclose(found, two_responses.predict_interval(iris))
    assert list(two_responses.predict_cdf(iris, [1.0])[1.0]) == ["Petal.Width", "Petal.Length"]


def test_survival_times_are_kaplan_meiers():
    table = pd.DataFrame({"x": np.zeros(100), "t": np.arange(1, 101).clip(max=80), "died": np.arange(1, 101) < 80})
    model = jaxnn.fit("Surv(t, died) ~ x", table, folds=None, **SCORED)
    assert_allclose(model.predict_quantiles(table[:1], [0.255, 0.505, 0.9]), [[26, 51, np.nan]])
    assert_allclose(model.predict_cdf(table[:1], [30]), 0.3, atol=1e-3)


def test_an_overfitted_prediction_lies_inside_its_interval():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 100))
    y = x @ rng.normal(0, 0.3, 100) + rng.normal(size=600)
    model = jaxnn.fit(x[:100], y[:100], **SCORED)
    interval = model.predict_interval(x[100:], 0.8)
    assert model.predict(x[100:]).between(interval.lower, interval.upper).all()


def test_what_cannot_be_answered_is_refused(model, classifier, iris):
    with pytest.raises(SettingError, match="between 0 and 1"):
        model.predict_quantiles(line(), [0.5, 50])
    with pytest.raises(SettingError, match="needs 49,999 held-out rows"):
        model.predict_quantiles(line(), [1e-5])
    with pytest.raises(SettingError, match="predict_proba"):
        classifier.predict_cdf(iris, [1])
