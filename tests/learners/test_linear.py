"""With no hidden layer every loss has a known solution, which scikit-learn supplies."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from sklearn.linear_model import LogisticRegression, PoissonRegressor, QuantileRegressor, Ridge
from sklearn.preprocessing import StandardScaler

import jaxnn

DECAY = 0.01


def fit(response, table, **settings):
    return jaxnn.fit(f"{response} ~ a + b + c", table, **{"hidden": [], "decay": DECAY, "folds": None} | settings)


@pytest.fixture(scope="module")
def x(table):
    return StandardScaler().fit_transform(table[["a", "b", "c"]])


def logistic(rows, **options):
    return LogisticRegression(C=1 / (rows * DECAY), tol=1e-10, max_iter=1000, **options)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("float64", 1e-5)])
def test_ridge(table, x, dtype, tolerance):
    expected = Ridge(len(x) * DECAY).fit(x, table.y).predict(x)
    assert_allclose(fit("y", table, dtype=dtype).predict(table), expected, atol=tolerance)


def test_logistic_regression(table, x):
    expected = logistic(len(x)).fit(x, table.label).predict_proba(x)
    assert_allclose(fit("label", table).predict_proba(table), expected, atol=1e-4)


def test_multinomial_regression(iris):
    x = StandardScaler().fit_transform(iris.iloc[:, :4])
    model = jaxnn.fit("Species ~ .", iris, hidden=[], decay=DECAY, folds=None)
    assert_allclose(model.predict_proba(iris), logistic(150).fit(x, iris.Species).predict_proba(x), atol=1e-4)


def test_unscaled_ridge(table):
    x = table[["a", "b", "c"]]
    expected = Ridge(len(x) * DECAY).fit(x, table.y).predict(x)
    assert_allclose(fit("y", table, scale=False, dtype="float64").predict(table), expected, atol=1e-4)


def test_poisson_regression(table, x):
    expected = PoissonRegressor(alpha=DECAY, tol=1e-10).fit(x, table["count"]).predict(x)
    assert_allclose(fit("count", table, loss="poisson").predict(table), expected, rtol=1e-4)


def test_poisson_with_an_offset(table, x):
    table = table.assign(exposure=table.w)
    rates = PoissonRegressor(alpha=0, tol=1e-10).fit(x, table["count"] / table.w, table.w).predict(x)
    model = jaxnn.fit(
        "count ~ a + b + c + offset(log(exposure))", table, hidden=[], decay=0, loss="poisson", folds=None
    )
    assert_allclose(model.predict(table), rates * table.w, rtol=1e-4)


@pytest.mark.parametrize(("loss", "level"), [("absolute", 0.5), (0.9, 0.9)])
def test_quantile_regression(table, x, loss, level):
    expected = QuantileRegressor(quantile=level, alpha=0).fit(x, table.y).predict(x)
    assert_allclose(fit("y", table, loss=loss, decay=0).predict(table), expected, atol=0.05)


def test_huber_regression(table, x):
    y = table.y.mask(table.index < 6, 200).to_numpy()
    model = fit("y", table.assign(y=y), loss="huber", decay=0)
    threshold = model.fitted.scorer.scale.item()
    assert threshold == pytest.approx(table.y.std(), rel=0.25)

    def loss(b):
        size = np.abs(x @ b[1:] + b[0] - y) / threshold
        return np.where(size < 1, size**2 / 2, size - 0.5).sum()

    b = minimize(loss, np.array([100.0, 0, 0, 0]), tol=1e-10).x
    assert_allclose(model.predict(table), x @ b[1:] + b[0], atol=1e-2)


def test_own_loss(table):
    own = fit("y", table, loss=lambda output, target: jnp.square(output - target) / 2)
    assert_allclose(own.predict(table), fit("y", table).predict(table), atol=1e-3)
    scores = own.evaluate(table)
    assert scores["loss"] == pytest.approx(scores["rmse"] ** 2 / 2)


def test_own_loss_that_is_infinite_at_a_target_of_zero(table):
    table = table[:117]  # not a whole number of vector registers, so the rows are padded
    model = fit("y", table, loss=lambda output, y: (100 * (output - y) / y) ** 2, scale=False, decay=0, dtype="float64")
    x = table[["a", "b", "c"]]
    assert_allclose(model.predict(table), Ridge(0).fit(x, table.y, table.y**-2).predict(x), atol=1e-3)


def test_own_loss_sees_probabilities(table):
    own = fit("label", table, loss=lambda p, y: -y * jnp.log(p) - (1 - y) * jnp.log1p(-p))
    assert_allclose(own.predict_proba(table), fit("label", table).predict_proba(table), atol=1e-3)


def test_a_weight_of_two_is_the_row_twice(table):
    repeated = table.loc[table.index.repeat(table.w)]
    weighted = fit("y", table, weights="w")
    assert_allclose(weighted.predict(table), fit("y", repeated).predict(table), atol=1e-4)
    assert_allclose(weighted.evaluate(table), weighted.evaluate(repeated.drop(columns="w")))


@pytest.mark.parametrize("class_weight", ["balanced", {"yes": 3, "no": 1}])
def test_class_weights_shift_the_probabilities_but_not_the_scores(table, x, class_weight):
    model = fit("label", table, class_weight=class_weight, decay=0)
    expected = LogisticRegression(C=np.inf, tol=1e-10, class_weight=class_weight).fit(x, table.label)
    assert_allclose(model.predict_proba(table), expected.predict_proba(x), atol=1e-4)
    assert model.evaluate(table)["error"] == pytest.approx(np.mean(model.predict(table) != table.label))


def test_responses_of_unlike_size(table, x):
    table = table.assign(big=table.y * 1e9, small=table.wave * 1e-9)
    predicted = fit("big + small", table).predict(table)
    for name in ("big", "small"):
        expected = Ridge(len(x) * DECAY).fit(x, table[name]).predict(x)
        assert_allclose(predicted[name], expected, atol=1e-4 * table[name].std())
