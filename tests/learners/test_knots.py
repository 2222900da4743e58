"""Supervised knots: where boosted stumps split, and what a network gains from steps there."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.metrics import root_mean_squared_error

import jaxnn
from jaxnn import core
from jaxnn.core.types import Rows
from jaxnn.learners import knots
from tests.tools import assert_every_form_agrees

SQUARED = core.Network((1, 1)).family


def knots_of(x, y, weights):
    rows = Rows(x.T, y[None], weights[None] / weights.sum())
    found = knots.boosted_knots(SQUARED, rows, list(range(x.shape[1])))
    return list(zip(found.inputs.tolist(), found.values.tolist(), strict=True))


@pytest.mark.parametrize("is_weighted", [False, True])
def test_knots_are_the_splits_of_scikit_learns_stumps(is_weighted, monkeypatch):
    monkeypatch.setattr(knots, "PRIOR_ROWS", 1e-6)
    monkeypatch.setattr(knots, "STUMPS", 20)
    rng = np.random.default_rng(0)
    x = rng.integers(20, size=(2000, 3)).astype(float)
    y = 3 * (x[:, 1] > 16) + np.sin(x[:, 0] / 3) + rng.normal(0, 0.3, 2000)
    weights = rng.uniform(0.2, 3, 2000) if is_weighted else np.ones(2000)
    boosted = GradientBoostingRegressor(n_estimators=20, max_depth=1, learning_rate=knots.LEARNING_RATE)
    stumps = [tree.tree_ for (tree,) in boosted.fit(x, y, weights).estimators_]
    found = knots_of(x, y, weights)
    assert set(found) == {(stump.feature[0], stump.threshold[0]) for stump in stumps}
    assert found[0] == (1, 16.5)


def test_a_constant_has_no_knot():
    y = np.random.default_rng(0).normal(size=50)
    assert knots_of(np.ones((50, 1)), y, np.ones(50)) == []


def fines(rows, seed):
    """A jump at a limit in the tail of one column among many."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(rows, 12))).add_prefix("x")
    truth = 5.0 * (table.x3 > 1.5)
    return table.assign(y=truth + rng.normal(0, 0.5, rows)), truth


@pytest.mark.parametrize("monotone", [None, {"x3": 1, "x4": -1}])
def test_the_automatic_model_finds_a_jump(monotone, tmp_path):
    model = jaxnn.fit("y ~ .", fines(3000, 0)[0], monotone=monotone, effort=0.3)
    new, truth = fines(3000, 1)
    assert root_mean_squared_error(truth, model.predict(new)) < 0.19  # steps at quantiles alone give 0.22
    assert_every_form_agrees(model, new[:50], tmp_path)
    if monotone:
        slopes = model.gradients(new)
        assert slopes.x3.min() >= 0 >= slopes.x4.max()
