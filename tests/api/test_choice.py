"""The default is the model that was meant, and the summary says what was done."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import cross_val_score

import jaxnn
from jaxnn.errors import SettingError
from jaxnn.estimators import NeuralNetClassifier, NeuralNetRegressor
from tests.tools import LINEAR, assert_every_form_agrees, line


def test_a_stalled_start_is_not_averaged_in():
    table = pd.DataFrame({"hour": np.arange(1, 25)}).assign(y=lambda table: 1000 * np.sin(np.pi * table.hour / 24))
    models = [jaxnn.fit("y ~ hour", table, hidden=2, decay=1e-5, folds=None, seed=seed) for seed in range(12)]
    assert max(model.evaluate(table)["rmse"] for model in models) < 15
    assert any("stalled" in model.summary() for model in models)


@pytest.fixture
def claims():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=300), "holders": rng.integers(20, 500, 300)})
    return table.assign(claims=rng.poisson(0.1 * table.holders * np.exp(0.3 * table.x)))


@pytest.mark.parametrize("thinned", [1, 30])
def test_an_exposure_multiplies_a_count(claims, thinned):
    claims["claims"] = np.random.default_rng(0).binomial(claims.claims, 1 / thinned)
    model = jaxnn.fit("claims ~ x + offset(log(holders))", claims, **LINEAR)
    hundred, two_hundred = model.predict({"x": [0.0, 0.0], "holders": [100, 200]})
    assert (hundred, two_hundred / hundred) == (pytest.approx(10 / thinned, rel=0.15), pytest.approx(2))
    assert "poisson loss" in model.summary()


@pytest.mark.parametrize("change", [lambda y: y + 0.5, lambda y: (y > 20).astype(int)], ids=["amounts", "0 or 1"])
def test_where_the_response_does_not_settle_an_offset_it_asks(claims, change):
    with pytest.raises(SettingError, match='loss="poisson"'):
        jaxnn.fit("claims ~ x + offset(log(holders))", claims.assign(claims=change(claims.claims)), **LINEAR)


@pytest.mark.parametrize("settings", [{"hidden": 3, "decay": 0.01}, pytest.param({}, marks=pytest.mark.slow)])
def test_costs_get_no_negative_predictions_or_bounds(settings, tmp_path):
    rng = np.random.default_rng(0)
    table = line().assign(y=lambda table: (rng.random(300) < 0.5) * rng.lognormal(5 + 1.5 * table.x, 0.5))
    model = jaxnn.fit("y ~ x", table, **settings)
    new = line(seed=1)
    assert model.predict(new).min() >= 0
    assert model.cv_predictions.min() >= 0
    assert model.predict_interval(new).lower.min() == 0
    assert_every_form_agrees(model, new[:50], tmp_path)


def test_labels_that_differ_by_outer_spaces_are_one_class():
    table = line().assign(y=lambda table: np.where(table.x > 0, "yes", "no"))
    table.loc[::5, "y"] += " "
    table.loc[::7, "y"] = " " + table.y
    assert jaxnn.fit("y ~ x", table, **LINEAR).classes == ("no", "yes")
    assert jaxnn.fit('y == "yes" ~ x', table, **LINEAR).evaluate(table)["accuracy"] > 0.98
    assert list(NeuralNetClassifier(**LINEAR).fit(table[["x"]], table.y).classes_) == ["no", "yes"]


def test_na_is_a_value_only_among_two_letter_codes():
    table = line().assign(region=lambda table: np.select([table.x < -0.5, table.x < 0.5], ["AS", "EU"], "NA"))
    assert jaxnn.fit("region ~ x", table, **LINEAR).classes == ("AS", "EU", "NA")
    assert jaxnn.fit("region ~ x", table, missing="NA", **LINEAR).classes == ("AS", "EU")
    assert jaxnn.fit("region ~ x", table.replace("EU", "Europe"), **LINEAR).classes == ("AS", "Europe")


@pytest.mark.parametrize(("formula", "event"), [("status ~ x", "bad"), ("y > 0 ~ x", False)])
def test_the_event_that_was_named_is_what_a_threshold_flags(formula, event):
    table = line().assign(status=lambda table: np.where(table.y > 0, "good", "bad"))
    model = jaxnn.fit(formula, table, positive=event, **LINEAR)
    usual = jaxnn.fit(formula, table, **LINEAR).predict_proba(table)
    assert_allclose(model.predict_proba(table).reindex(columns=usual.columns), usual, atol=1e-3)
    assert ((model.predict(table, threshold=0.1) == event) == (model.predict_proba(table)[event] >= 0.1)).all()
    estimator = NeuralNetClassifier(positive="bad", **LINEAR).fit(table[["x"]], table.status)
    assert estimator.score(table[["x"]], table.status) > 0.9
    with pytest.raises(SettingError, match="positive names 'ugly'"):
        jaxnn.fit("status ~ x", table, positive="ugly")


def test_the_summary_says_what_was_done_to_the_table():
    table = line(100).assign(flat=0.0, code=["01", "02"] * 50, y=["a"] * 50 + ["b"] * 49 + ["lonely"])
    table.loc[:39, "x"] = np.nan
    summary = jaxnn.fit("y ~ .", table, hidden=[], decay=0.001, folds=2).summary()
    for words in ("filled and flagged in x (40)", "flat: one value", "code: digits taken as codes", "lonely (1)"):
        assert words in summary


def test_an_estimator_with_a_checkpoint_can_be_cross_validated(tmp_path):
    table = line()
    assert cross_val_score(NeuralNetRegressor(checkpoint=tmp_path, **LINEAR), table[["x"]], table.y, cv=2).min() > 0.9


def test_a_tick_box_is_not_called_constant():
    table = line().assign(ticked=[None, "yes"] * 150)
    assert "no effect" not in jaxnn.fit("y ~ .", table, **LINEAR).summary()
