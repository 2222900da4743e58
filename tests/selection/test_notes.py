"""Where random folds flatter a model, the summary gives the score for new entities and for later rows."""

import re

import numpy as np
import pandas as pd
import pytest

import jaxnn
from jaxnn.errors import SettingError
from jaxnn.estimators import NeuralNetClassifier
from tests.tools import line

SCORED = {"hidden": [], "decay": 1e-5}


def visits(people, each, luck=2):
    rng = np.random.default_rng(0)
    who = np.arange(people).repeat(each)
    table = pd.DataFrame({"person": [f"P{i}" for i in who], "age": rng.uniform(20, 80, people).round(2)[who]})
    table["dose"] = rng.normal(size=len(who))
    return table.assign(y=0.5 * table.dose + rng.normal(0, luck, people)[who] + rng.normal(0, 0.5, len(who)))


def quoted(model, label, score):
    return float(re.search(rf"{score} is ([-\d.e]+\d)", model.fitted.training.notes[label])[1])


def test_a_repeated_id_gets_the_score_for_new_ones():
    table = visits(300, 6).drop(columns="age")
    model = jaxnn.fit("y ~ .", table[:900], **SCORED)
    with pytest.warns(jaxnn.JaxnnWarning):
        on_new_people = model.evaluate(table[900:])["r2"]
    assert model.cv_scores["r2"] > 0.8
    assert quoted(model, "Groups", "r2") == pytest.approx(on_new_people, abs=0.1)
    assert "groups='person'" in model.summary()


def test_so_do_entities_so_large_that_one_fills_a_fold():
    table = visits(5, 1200).drop(columns="age").rename(columns={"person": "site_id"})
    model = jaxnn.fit("y ~ site_id + dose", table, **SCORED)
    assert quoted(model, "Groups", "r2") < 0.5 < model.cv_scores["r2"]


@pytest.mark.slow
def test_so_does_a_measurement_that_repeats_with_each_patient():
    model = jaxnn.fit("y ~ age + dose", visits(100, 8))
    assert model.cv_scores["r2"] < 0.3 or quoted(model, "Groups", "r2") < 0.2


def test_so_does_an_identifier_that_the_formula_leaves_out():
    table = visits(40, 6).rename(columns={"person": "patient_id"})
    drift = np.random.default_rng(1).normal(0, 0.01, (2, len(table)))
    table = table.assign(age=table.age + drift[0], weight=np.sin(9 * table.age) + drift[1])
    model = jaxnn.fit("y ~ age + weight", table, hidden=20, decay=1e-4, restarts=1)
    assert quoted(model, "Groups", "r2") < 0.2 < model.cv_scores["r2"]
    assert "groups='patient_id'" in model.fitted.training.notes["Groups"]


@pytest.mark.parametrize("settings", [{"luck": 0}, {"groups": "person"}])
def test_nothing_is_said_where_the_score_holds_for_new_people(settings):
    table = visits(150, 6, settings.pop("luck", 2))
    assert "Groups" not in jaxnn.fit("y ~ person + dose", table, **SCORED, **settings).fitted.training.notes


@pytest.mark.parametrize(("people", "each", "is_said"), [(100, 4, True), (400, 1, False)])
def test_scores_for_new_texts_say_so_where_most_texts_repeat(people, each, is_said):
    table = visits(people, each)
    model = jaxnn.fit("y ~ text(person) + dose", table.assign(person="The firm of " + table.person), **SCORED)
    assert ("the scores below are for a new one" in " ".join(model.summary().split())) == is_said


def test_a_dated_table_gets_the_score_for_later_rows():
    table = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=80, freq="30D")})
    table["y"] = np.abs(np.arange(80) - 64) + np.random.default_rng(0).normal(size=80)
    later = jaxnn.fit("y ~ day", table[:64], folds=None, **SCORED).evaluate(table[64:])["rmse"]
    model = jaxnn.fit("y ~ day", table, **SCORED)
    assert quoted(model, "Time", "rmse") == pytest.approx(later, rel=0.05)
    assert later > 2 * model.cv_scores["rmse"]


def test_a_network_seldom_claims_to_beat_the_true_linear_model():
    tables = (line(150, seed=seed) for seed in range(20))
    summaries = [jaxnn.fit("y ~ x", table, hidden=2, decay=1e-4, restarts=1).summary() for table in tables]
    assert sum("beats a linear model" in summary for summary in summaries) <= 1


def test_a_logged_exposure_asks_for_the_loss():
    rng = np.random.default_rng(0)
    table = line(300).assign(log_n=np.log(rng.integers(20, 500, 300)), last_year=rng.integers(50, 500, 300))
    table["claims"] = rng.poisson(0.1 * np.exp(table.log_n + 0.3 * table.x))
    with pytest.raises(SettingError, match=r"'log_n' may be.*poisson"):
        jaxnn.fit("claims ~ x + offset(log_n)", table, **SCORED)
    sales = table.assign(sales=table.last_year + table.y.round())
    assert jaxnn.fit("sales ~ x + offset(last_year)", sales, **SCORED).cv_scores["rmse"] < 1


def test_class_weight_may_name_a_class_that_these_rows_lack(table):
    def fitted(weights):
        return (
            NeuralNetClassifier(class_weight=weights, **SCORED)
            .fit(table[["a"]], table.label)
            .predict_proba(table[["a"]])
        )

    np.testing.assert_array_equal(fitted({"no": 1, "yes": 2, "maybe": 5}), fitted({"yes": 2}))
    with pytest.raises(SettingError, match="'yse'"):
        fitted({"no": 1, "yse": 2})


def test_an_amount_that_is_mostly_zero_is_no_entity():
    rng = np.random.default_rng(0)
    debt = np.where(rng.random(1000) < 0.04, rng.lognormal(size=1000), 0)
    table = pd.DataFrame({"debt": debt, "y": 5.0 * (debt > 0) + rng.normal(size=1000)})
    assert "Groups" not in jaxnn.fit("y ~ debt", table, **SCORED).fitted.training.notes
