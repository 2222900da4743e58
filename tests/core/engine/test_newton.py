"""A small linear model compiles nothing, and is the one that L-BFGS finds."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor, QuantileRegressor, Ridge

import jaxnn

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(120, 3)) * [1, 30, 0.1], columns=["a", "b", "c"])
SIGNAL = X.a + X.b / 30 + RNG.normal(size=120)
WEIGHTS = RNG.uniform(0, 2, 120)
DECAY = 0.01
LINEAR = {"hidden": [], "folds": None, "scale": False, "dtype": "float64"}
EXACT = {"tol": 1e-10, "solver": "newton-cholesky"}


@pytest.mark.parametrize(
    ("y", "loss", "peer"),
    [
        (SIGNAL, "squared", Ridge(DECAY * WEIGHTS.sum())),
        (pd.Series(RNG.poisson(3 * np.exp(X.a))), "poisson", PoissonRegressor(alpha=DECAY, **EXACT)),
        (SIGNAL > 0, None, LogisticRegression(C=1 / DECAY / WEIGHTS.sum(), **EXACT)),
        (pd.cut(SIGNAL, 3, labels=list("pqr")), None, LogisticRegression(C=1 / DECAY / WEIGHTS.sum(), **EXACT)),
    ],
    ids=["squared", "poisson", "two classes", "three classes"],
)
def test_it_equals_scikit_learn_and_compiles_nothing(y, loss, peer, compilations):
    model = jaxnn.fit(X, y, weights=WEIGHTS, loss=loss, decay=DECAY, **LINEAR)
    method = "predict" if loss else "predict_proba"
    expected = getattr(peer.fit(X, y, sample_weight=WEIGHTS), method)(X)
    assert_allclose(getattr(model, method)(X), expected, rtol=1e-4, atol=1e-6)
    assert not compilations


def test_collinear_columns_need_no_decay(compilations):
    x = X.assign(d=X.a + X.c)
    model = jaxnn.fit(x, SIGNAL, decay=0, **LINEAR)
    assert_allclose(model.predict(x), LinearRegression().fit(X, SIGNAL).predict(X), atol=1e-5)
    assert not compilations


def test_a_loss_with_corners_still_finds_its_minimum():
    model = jaxnn.fit(X, SIGNAL, loss="absolute", decay=0, hidden=[], folds=None)
    by_linear_program = QuantileRegressor(alpha=0).fit(X, SIGNAL).predict(X)
    assert_allclose(np.abs(model.predict(X) - SIGNAL).mean(), np.abs(by_linear_program - SIGNAL).mean(), rtol=1e-3)
