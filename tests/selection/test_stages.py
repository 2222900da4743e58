"""What the later stages of the automatic model add: vectors, width and steps, and the means for wide tables."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Lasso, LassoCV
from sklearn.metrics import root_mean_squared_error

import jaxnn
from jaxnn import core
from jaxnn.core.optim import solver
from jaxnn.core.optim.adamw import Regularization
from jaxnn.errors import JaxnnWarning
from jaxnn.features.base import by_level
from jaxnn.learners.base import Preprocessing
from jaxnn.selection.cross_search import Errors, discover
from tests.tools import assert_every_form_agrees

NOISE = 0.3
QUICK = {"folds": 3, "effort": 0.5}


def sales(rows, seed):
    """Each shop has its own level, and so has each day, which month and day give only together."""
    by_shop, by_day = np.random.default_rng(0).normal(size=(2, 360))
    rng = np.random.default_rng(seed)
    shop, month, day = (rng.integers(count, size=rows) for count in (150, 12, 30))
    y = by_shop[shop] + by_day[30 * month + day] + rng.normal(0, NOISE, rows)
    return pd.DataFrame({"shop": [f"shop {one}" for one in shop], "month": month, "day": day, "y": y})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("checkpoint")


@pytest.fixture(scope="module")
def model(folder):
    return jaxnn.fit("y ~ .", sales(4000, 1), **QUICK, checkpoint=folder)


def test_levels_and_a_cross_of_numbers_get_vectors(model):
    error = model.evaluate(sales(3000, 2))["rmse"]
    assert error < 1.4 * NOISE
    assert error < model.cv_scores["rmse"] < 1.4 * error
    assert {"shop", "month × day"} <= set(model.fitted.training.notes["Embeddings"].split(", "))


def test_vectors_are_the_same_each_time(model):
    """A GPU would by default add up a cell's gradients in any order."""
    rows = sales(100, 2)
    assert jaxnn.fit("y ~ .", sales(4000, 1), **QUICK).predict(rows).equals(model.predict(rows))


def test_an_unknown_level_is_about_the_average_one(model):
    rows = sales(3000, 2)
    with pytest.warns(JaxnnWarning, match="not seen"):
        unknown = model.predict(rows.assign(shop="new"))
    assert unknown.mean() == pytest.approx(rows.y.mean(), abs=0.2)
    assert root_mean_squared_error(rows.y, unknown) < 1.2  # the shops' own spread is 1


def test_vectors_are_saved_exported_and_explained(model, tmp_path):
    rows = sales(200, 3)
    assert_every_form_agrees(model, rows.assign(day=rows.day * 0.99), tmp_path)
    assert sorted(model.importance(rows).index) == ["day", "month", "shop"]
    assert np.isfinite(model.gradients(rows)).all().all()


def test_every_stage_resumes_from_a_checkpoint(model, folder, monkeypatch):
    monkeypatch.setattr("jaxnn.selection.runner.work", None)
    rows = sales(4000, 1)
    assert_array_equal(jaxnn.fit("y ~ .", rows, **QUICK, checkpoint=folder).predict(rows), model.predict(rows))


def test_many_weak_crosses_are_learned_together(tmp_path):
    """Each pair of columns adds a little, and no column alone says anything."""
    rng = np.random.default_rng(0)
    codes = rng.integers(36, size=(5, 7000))
    y = sum(rng.normal(size=(36, 36))[first, second] for first, second in itertools.combinations(codes, 2))
    table = pd.DataFrame(codes.T, columns=list("abcde")).map("L{}".format).assign(y=y)
    model = jaxnn.fit("y ~ .", table[:6000], folds=3, effort=0.4)
    assert "paired" in model.summary().partition("Kept")[2]
    assert 0.2 < model.cv_scores["r2"] < model.evaluate(table[6000:])["r2"]
    assert_every_form_agrees(model, table[6000:6100], tmp_path)


def test_rows_that_repeat_are_learned_at_no_cost_for_new_ones():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(2200, 6)), columns=list("abcdef"))
    table["y"] = table.a + table.b.abs() + rng.normal(size=len(table))
    seen, new = table[:200], table[200:]
    thrice = pd.concat([seen] * 3)
    repeating, only_new = (jaxnn.fit("y ~ .", thrice, folds=3, groups=groups) for groups in (None, thrice.index))
    assert repeating.evaluate(seen)["rmse"] < 0.95 * only_new.evaluate(seen)["rmse"]
    assert repeating.evaluate(new)["rmse"] < 1.02 * only_new.evaluate(new)["rmse"]
    assert repeating.cv_scores["rmse"] == pytest.approx(repeating.evaluate(new)["rmse"], rel=0.1)


def test_a_count_that_grows_with_a_size_gets_its_power_law(tmp_path):
    rng = np.random.default_rng(0)
    population = rng.lognormal(9, 2, 150)
    table = pd.DataFrame({"population": population, "y": rng.poisson(0.05 * population**0.7)})
    model = jaxnn.fit("y ~ .", table, loss="poisson", folds=3, effort=0.1)
    new = pd.DataFrame({"population": [1e3, 1e4, 1e5, population.max()]})
    assert_allclose(model.predict(new), 0.05 * new.population**0.7, rtol=0.1)
    assert np.isfinite(model.predict(pd.DataFrame({"population": [0, -1]}))).all()
    assert_every_form_agrees(model, table.assign(population=np.append(0, population[1:])), tmp_path)


def test_errors_that_are_noise_yield_no_grouping():
    axes = [by_level(f"x{position}", 12) for position in range(15)]
    for seed in range(10):
        rng = np.random.default_rng(seed)
        errors = Errors(rng.standard_t(3, size=(1, 1000)), np.arange(1000) % 5)
        assert not discover(axes, list(rng.integers(12, size=(15, 1000))), errors, known=[])


def test_the_lasso_solver_equals_scikit_learns():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60, 100)) + rng.normal(size=(60, 1))
    y = x[:, :3] @ [[2.0], [-1], [0.5]] + rng.normal(1, 0.3, (60, 1))
    net = core.Network((100, 1))
    start = core.unflatten(net, np.zeros(101, np.float32))
    settings = {"regularization": Regularization(sparsity=0.1), "tolerance": 0, "max_steps": 1000}
    (layer,) = core.train(net, start, x, y, solver=solver.Lasso(), **settings).params
    assert_allclose(layer["w"][0], Lasso(0.1, tol=1e-8).fit(x, y).coef_, atol=2e-3)


@pytest.mark.parametrize("truth", ["line", "bend"])
def test_two_true_columns_among_many(truth, tmp_path):
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(2200, 300))).add_prefix("x")
    y = 2 * x.x7 + (x.x99 if truth == "line" else 3 * x.x99.abs()) + rng.normal(0, 0.5, 2200)
    model = jaxnn.fit(x[:200], y[:200], folds=3)
    error = root_mean_squared_error(y[200:], model.predict(x[200:]))
    lasso = root_mean_squared_error(y[200:], LassoCV().fit(x[:200], y[:200]).predict(x[200:]))
    assert error < (1.05 if truth == "line" else 0.4) * lasso
    assert_every_form_agrees(model, x[:20], tmp_path)


def test_a_positive_response_of_many_magnitudes():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(2300, 4)), columns=list("abcd"))
    table["y"] = 10 ** (2 * table.a + 0.05 * rng.normal(size=2300))
    ratio = jaxnn.fit("y ~ .", table[:300]).predict(table[300:]) / table.y[300:]
    assert ratio.between(0.5, 2).mean() > 0.8


def test_later_stages_reuse_the_encoded_folds_and_give_the_same_model(monkeypatch):
    encodings = []
    fit = Preprocessing.fit
    monkeypatch.setattr(Preprocessing, "fit", lambda *arguments: encodings.append(1) or fit(*arguments))
    table = pd.DataFrame(np.random.default_rng(0).uniform(-3, 3, (300, 2)), columns=["a", "b"])
    table["y"] = np.sin(3 * table.a) * np.cos(2 * table.b)
    kept = jaxnn.fit("y ~ .", table, folds=2, effort=0.2)
    with_keeping = len(encodings)
    monkeypatch.setattr("jaxnn.selection.plan.MAX_KEPT_CELLS", 0)
    assert_array_equal(jaxnn.fit("y ~ .", table, folds=2, effort=0.2).predict(table), kept.predict(table))
    assert with_keeping < len(encodings) - with_keeping
