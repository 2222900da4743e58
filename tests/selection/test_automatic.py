import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.linear_model import RidgeCV
from sklearn.metrics import root_mean_squared_error

import jaxnn
from jaxnn.estimators import NeuralNetRegressor

pytestmark = pytest.mark.slow


def inputs(rows, columns=5, seed=0):
    return pd.DataFrame(np.random.default_rng(seed).normal(size=(rows, columns))).add_prefix("x")


def noise(x, seed=1):
    return np.random.default_rng(seed).normal(size=len(x))


def steps(x):
    return np.exp(1.5 * (x.x0 > 0.3) + 0.5 * x.x1 + 0.1 * noise(x))


X, NEW = inputs(300), inputs(3000, seed=2)


@pytest.fixture(scope="module")
def model():
    return jaxnn.fit(X, steps(X).rename("y"))


def test_it_follows_a_step_about_as_well_as_boosting_does(model):
    boosted = GradientBoostingRegressor(random_state=0).fit(X, steps(X)).predict(NEW)
    assert root_mean_squared_error(steps(NEW), model.predict(NEW)) < 1.1 * root_mean_squared_error(steps(NEW), boosted)
    assert all(words in model.summary() for words in ("automatic", "Tried", "Kept", "beats a linear model"))


def test_it_is_the_same_each_time_and_through_the_estimator(model):
    assert_array_equal(NeuralNetRegressor().fit(X, steps(X)).predict(NEW), model.predict(NEW))


def test_far_outside_the_training_rows_it_stays_in_proportion(model):
    with pytest.warns(jaxnn.JaxnnWarning, match="far outside"):
        assert model.predict(NEW * 1e12).abs().max() < 20 * steps(X).max()


def test_it_is_saved_and_exported_whole(model, tmp_path):
    assert any(member.preprocessor.response.is_logged for member in model.fitted.ensemble.members)
    new = NEW[:50] * 1.2
    model.save(tmp_path / "m.jaxnn")
    assert_array_equal(jaxnn.load(tmp_path / "m.jaxnn").predict(new), model.predict(new))
    model.to_onnx(tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    assert_allclose(session.run(None, {name: new[name].to_numpy() for name in new})[0], model.predict(new), rtol=1e-8)


def test_a_linear_truth_matches_ridge_regression():
    y, truth = (x @ [1, -1, 0.5, 0.2, 0] + noise(x, len(x)) for x in (X, NEW))
    errors = [root_mean_squared_error(truth, one.predict(NEW)) for one in (jaxnn.fit(X, y), RidgeCV().fit(X, y))]
    assert errors[0] < 1.03 * errors[1]


def test_rows_that_weigh_nothing_teach_nothing():
    is_sound = np.arange(300) % 3 > 0
    model = jaxnn.fit(X, np.where(is_sound, X.x0, -1e30), weights=is_sound * 2.0, groups=np.arange(300) // 3)
    assert root_mean_squared_error(NEW.x0, model.predict(NEW)) < 0.05


def test_a_quantile_loss_gives_that_quantile():
    model = jaxnn.fit(X, X.x0 + noise(X), loss=0.9, effort=0.4)
    assert np.mean(X.x0 + noise(X) < model.cv_predictions) == pytest.approx(0.9, abs=0.02)
    assert np.mean(NEW.x0 + np.resize(noise(X), 3000) < model.predict(NEW)) == pytest.approx(0.9, abs=0.05)


def test_poisson_counts_with_an_exposure():
    exposure = np.exp(noise(X))
    table = X.assign(time=exposure, count=np.random.default_rng(3).poisson(exposure * np.exp(5 + np.abs(X.x0) / 2)))
    model = jaxnn.fit("count ~ . + offset(log(time))", table, loss="poisson", effort=0.4)
    assert np.median(np.abs(np.log(model.predict(NEW.assign(time=1))) - 5 - np.abs(NEW.x0) / 2)) < 0.05


def test_on_pure_noise_the_scores_stay_at_chance():
    labels = (np.random.default_rng(100 + seed).integers(2, size=60) for seed in range(20))
    models = (jaxnn.fit(inputs(60, 20, seed), y, effort=0.2) for seed, y in enumerate(labels))
    scores = pd.DataFrame(model.cv_scores for model in models).mean()
    assert scores["auc"] == pytest.approx(0.5, abs=0.04)
    assert scores["log_loss"] > np.log(2)


def test_many_classes_and_many_useless_columns_score_as_a_constant_does():
    table = inputs(600, columns=60).assign(y=[f"c{k % 30}" for k in range(600)])
    assert jaxnn.fit("y ~ .", table, effort=0.2).cv_scores["log_loss"] == pytest.approx(np.log(30), rel=0.01)


def test_rare_positives():
    x, new = inputs(2000), NEW
    model = jaxnn.fit(x, x.x0 + 0.3 * noise(x) > 2.43, effort=0.4)
    assert model.predict_proba(new)[True].mean() == pytest.approx(0.01, abs=0.005)
    assert model.cv_scores["auc"] > 0.95


def test_twenty_rows_with_no_numbers():
    table = pd.DataFrame({"town": list("ab") * 10, "y": ["u", "v"] * 9 + ["u", "lonely"]})
    assert list(jaxnn.fit("y ~ .", table, effort=0.4).predict(table[:2])) == ["u", "v"]


def test_it_finds_a_bend_in_the_small_difference_of_two_columns():
    def table(rows, seed):
        x = inputs(rows, seed=seed)
        return x.assign(x1=x.x0 + 0.05 * x.x1, y=x.x1.abs() + 0.1 * noise(x, seed + 1))

    assert jaxnn.fit("y ~ .", table(600, 0)).evaluate(table(2000, 2))["rmse"] < 0.15  # a constant's is 0.6


def test_a_repeated_column_is_not_magnified_where_its_copy_differs():
    model = jaxnn.fit(X.assign(copy=X.x0), X.x0 + np.sin(2 * X.x1) + 0.1 * noise(X))
    moved = model.predict(X.assign(copy=X.x0 + 0.5)) - model.predict(X.assign(copy=X.x0))
    assert moved.mean() == pytest.approx(0.25, abs=0.15)
    assert moved.std() < 0.15
