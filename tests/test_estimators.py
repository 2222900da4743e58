import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import jaxnn
from jaxnn.estimators import NeuralNetClassifier, NeuralNetRegressor
from jaxnn.selection.settings import SETTINGS

SMALL = {"hidden": 3, "decay": 0.001, "restarts": 1, "folds": None, "max_steps": 60}
EXACT = {"hidden": [], "decay": 0.01, "folds": None, "scale": False, "dtype": "float64"}
IRIS = jaxnn.datasets.iris()
X, SPECIES = IRIS.drop(columns="Species"), IRIS["Species"]


@parametrize_with_checks(
    [NeuralNetClassifier(**SMALL), NeuralNetRegressor(**SMALL)],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "Training amplifies the rounding in which the two differ."
    },
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_a_horizon_is_refused_with_the_way_to_forecast():
    with pytest.raises(TypeError, match=r"cannot forecast.*jaxnn\.fit"):
        NeuralNetRegressor(time="week", horizon=3)


def test_every_setting_is_a_parameter():
    given_to_fit = {"weights", "groups", "task", "series", "horizon"}  # the last two only to jaxnn.fit
    assert set(NeuralNetClassifier().get_params()) == set(SETTINGS) - given_to_fit | {"random_state"}
    assert set(NeuralNetRegressor().get_params()) == set(SETTINGS) - given_to_fit - {"class_weight", "positive"} | {
        "random_state"
    }
    assert repr(clone(NeuralNetRegressor([5, 4], decay=0.1))) == "NeuralNetRegressor(decay=0.1, hidden=[5, 4])"


def test_it_is_fit_with_the_same_settings():
    estimator, model = NeuralNetClassifier(**SMALL, random_state=3), jaxnn.fit(X, SPECIES, **SMALL, seed=3)
    np.testing.assert_array_equal(estimator.fit(X, SPECIES).predict_proba(X), model.predict_proba(X))
    assert estimator.model_.summary() == model.summary()


def test_weighted_linear_models_are_scikit_learns():
    weights, x = np.random.default_rng(0).uniform(0, 3, 150), X.to_numpy()
    alpha = 0.01 * weights.sum()
    ours, theirs = NeuralNetRegressor(**EXACT), Ridge(alpha)
    both = [one.fit(x[:, :2], x[:, 2:], sample_weight=weights).predict(x[:, :2]) for one in (ours, theirs)]
    np.testing.assert_allclose(*both, atol=1e-4)
    ours, theirs = NeuralNetClassifier(**EXACT), LogisticRegression(C=1 / alpha, tol=1e-10, max_iter=1000)
    both = [one.fit(x, SPECIES, sample_weight=weights).predict_proba(x) for one in (ours, theirs)]
    np.testing.assert_allclose(*both, atol=1e-4)


def test_text_and_gaps_work_in_any_kind_of_table():
    frame, y = IRIS[["Species", "Sepal.Width"]].copy(), IRIS["Petal.Length"]
    frame.loc[::10, "Sepal.Width"] = np.nan
    estimator = NeuralNetRegressor(**SMALL).fit(frame, y)
    assert estimator.score(frame, y) > 0.9
    np.testing.assert_array_equal(estimator.predict(frame.iloc[:, ::-1]), estimator.predict(frame))
    for other in (frame.to_numpy(), frame.to_numpy().tolist(), pl.from_pandas(frame), frame.set_axis([7, 3], axis=1)):
        np.testing.assert_allclose(clone(estimator).fit(other, y).predict(other), estimator.predict(frame))


def test_no_column_of_a_bare_array_is_left_out():
    x = np.array([[f"name {k}", k % 5, np.nan] for k in range(12)], object)
    design = NeuralNetRegressor(**SMALL).fit(x, np.arange(12.0)).model_.fitted.design
    assert list(design.columns) == ["x1", "x2", "x3"]


def test_a_series_of_texts_is_refused_for_its_shape():
    with pytest.raises(ValueError, match="Pass a DataFrame"):
        NeuralNetRegressor(**SMALL).fit(pd.Series(["one text", "another text"]), [0.0, 1.0])


@pytest.mark.parametrize("labels", [["NA", "None", "b"], [-1, 30, 2], [2.0, 1.0, 0.0]])
def test_labels_come_back_as_they_were(labels):
    y = np.repeat(labels, 50)
    predicted = NeuralNetClassifier(**SMALL).fit(X, y).predict(X)
    assert predicted.dtype == y.dtype
    assert (predicted == y).mean() > 0.95


def test_a_row_without_a_class_is_refused():
    with pytest.raises(jaxnn.JaxnnError, match="row 3"):
        NeuralNetClassifier(**SMALL).fit(X, SPECIES.mask(pd.RangeIndex(150) == 2))


def test_a_search_over_a_pipeline_finds_the_better_decay():
    pipeline = make_pipeline(StandardScaler(), NeuralNetClassifier(**SMALL))
    search = GridSearchCV(pipeline, {"neuralnetclassifier__decay": [100, 0.001]}, cv=2, scoring="neg_log_loss")
    assert search.fit(X, SPECIES).best_params_ == {"neuralnetclassifier__decay": 0.001}
    assert search.best_estimator_.score(X, SPECIES) > 0.95


@pytest.mark.parametrize(("dtype", "kind"), [("Int64", "i"), ("boolean", "b")])
def test_nullable_labels_keep_their_type(dtype, kind):
    y = (SPECIES == "setosa").astype(dtype)
    assert NeuralNetClassifier(**EXACT).fit(X, y).predict(X).dtype.kind == kind
    with pytest.raises(jaxnn.JaxnnError, match="row 4"):
        NeuralNetClassifier(**EXACT).fit(X, y.mask(y.index == 3))
