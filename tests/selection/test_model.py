import numpy as np
import optax
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxnn
from jaxnn.errors import SettingError

FOURIER = "wave ~ a + b + c"
ONE_FIT = {"hidden": 4, "decay": 1e-4, "folds": None, "restarts": 3}


@pytest.fixture(scope="module")
def model(iris):
    return jaxnn.fit("Species ~ .", iris, hidden=3)


def test_iris(model, iris):
    assert model.cv_scores["error"] < 0.06
    assert model.cv_scores["error"] == pytest.approx(np.mean(model.cv_predictions != iris.Species))
    assert model.cv_table.loc["log_loss", "constant"] == pytest.approx(np.log(3))
    assert list(model.evaluate(iris).index) == list(model.cv_scores.index)


def test_summary(model):
    for fact in ("classification of Species", "150", "4-3-3", "5 candidates", "5 converged", "log_loss", "±"):
        assert fact in model.summary()


def test_the_summary_says_whether_the_network_earns_its_keep(table):
    settings = {"hidden": 4, "decay": 1e-4, "folds": "fold", "restarts": 3}
    assert "beats a linear model and a constant" in jaxnn.fit(FOURIER, table, **settings).summary()
    assert "no better than a linear model" in jaxnn.fit("y ~ a + b + c", table, **settings).summary()
    assert "no better than a constant" in jaxnn.fit("noise ~ a + b + c", table, **settings).summary()


def test_a_sure_but_slight_lead_is_called_slight():
    rng = np.random.default_rng(0)
    x = rng.normal(size=20_000)
    noisy = {"x": x, "y": x + 0.15 * np.abs(x) + rng.normal(size=len(x))}
    summary = " ".join(jaxnn.fit("y ~ x", noisy, hidden=2, activation="relu", decay=1e-4, restarts=2).summary().split())
    assert "beats a linear model and a constant. Its lead over the linear model is under 1%." in summary


def test_predictions_keep_the_index_and_match_by_name(model, iris):
    new = iris.iloc[[140, 3, 3], ::-1].assign(extra=1)
    assert model.predict(new).to_dict() == {140: "virginica", 3: "setosa"}
    assert list(model.predict_proba(new).columns) == ["setosa", "versicolor", "virginica"]
    assert_allclose(model.predict_proba(new), model.predict_proba(iris).loc[[140, 3, 3]], rtol=1e-12)
    assert_allclose(model.predict_proba(iris.iloc[:1, :4].to_numpy()), model.predict_proba(iris)[:1], rtol=1e-12)
    assert len(model.predict(iris[:0])) == 0


def test_restarts_are_averaged_or_the_best_is_kept(table):
    averaged, best = (jaxnn.fit(FOURIER, table, combine=combine, **ONE_FIT) for combine in ("average", "best"))
    members = averaged.predict_members(table)[..., 0]
    assert_allclose(averaged.predict(table), members.mean(0))
    assert_allclose(best.predict(table), members[best.restarts.objective.idxmin()])


def test_threshold(table, model, iris):
    binary = jaxnn.fit("label ~ a + b + c", table, hidden=[], decay=0.01, folds=None)
    assert ((binary.predict(table, threshold=0.2) == "yes") == (binary.predict_proba(table)["yes"] >= 0.2)).all()
    with pytest.raises(SettingError, match="two classes"):
        model.predict(iris, threshold=0.2)


def test_without_folds_what_needs_them_is_an_error(table):
    model = jaxnn.fit(FOURIER, table, **ONE_FIT)
    for name in ("cv_scores", "cv_predictions"):
        with pytest.raises(SettingError, match="folds=None"):
            getattr(model, name)


@pytest.mark.parametrize("solver", ["rprop", "adam", optax.adabelief(0.01)])
def test_other_solvers_learn(table, solver):
    assert jaxnn.fit(FOURIER, table, solver=solver, **ONE_FIT).evaluate(table)["r2"] > 0.9


def test_mini_batches_report_the_objective_on_all_rows(table):
    model = jaxnn.fit(FOURIER, table, batch_size=16, learning_rate=0.02, **ONE_FIT)
    squares = ((model.predict_members(table)[0, :, 0] - table.wave) ** 2).mean() / table.wave.var(ddof=0)
    penalty = sum((layer["w"] ** 2).sum() for layer in model.wiring(0).params)
    assert model.restarts.objective[0] == pytest.approx((squares + 1e-4 * penalty) / 2, rel=1e-5)
    assert squares < 0.2


def test_validation_stops_at_the_lowest_point_of_the_curve(table):
    train, watched = table[:60], table[60:]
    settings = ONE_FIT | {"hidden": 12, "decay": 0, "restarts": 1}
    model = jaxnn.fit("noise ~ a + b + c", train, validation=watched, **settings)
    loss = (model.evaluate(watched)["rmse"] / train.noise.std(ddof=0)) ** 2 / 2
    assert loss == pytest.approx(model.curves.validation.min(), rel=1e-5)
    assert model.curves.validation.iloc[-1] > 1.1 * loss
    assert model.curves.training.is_monotonic_decreasing
    assert list(model.restarts.status) == ["stopped early"]


def test_awkward_tables():
    rng = np.random.default_rng(0)
    wide = pd.DataFrame(rng.normal(size=(12, 30)), index=[7] * 12).add_prefix("x")
    wide["y"] = ["a"] * 6 + ["b"] * 4 + ["lonely", None]
    model = jaxnn.fit("y ~ .", wide, hidden=[], decay=0.1)
    assert "1 without a response" in model.summary()
    assert len(model.cv_predictions) == 11
    assert list(model.predict(wide)[:11]) == list(wide.y[:11])


def test_a_curve_needs_no_validation_and_stops_nothing():
    iris = jaxnn.datasets.iris()
    model = jaxnn.fit("Species ~ .", iris, hidden=3, decay=0, restarts=2, folds=None, max_steps=250, tolerance=0)
    curves = model.curves.groupby("restart")
    assert curves.training.diff().max() < 1e-5
    assert curves.size().min() > 10
    assert curves.step.last().tolist() == model.restarts.steps.tolist()
    assert curves.training.last().tolist() == pytest.approx(model.restarts.objective.tolist())
    assert model.curves.validation.isna().all()
