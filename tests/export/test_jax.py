"""`to_jax`, `encode` and `gradients` on the saved models, which have every family, encoder and layer."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxnn
from jaxnn import ops
from tests.golden.add_missing import OWN_FUNCTIONS, outputs, with_more_kinds

pytestmark = pytest.mark.filterwarnings("ignore:.*predictions are less sure")
GOLDEN = Path(__file__).parents[1] / "golden"
NAMES = sorted(path.stem for path in GOLDEN.glob("*.jaxnn") if "neuralnet" not in path.stem)


def load(name):
    return jaxnn.load(GOLDEN / f"{name}.jaxnn", **OWN_FUNCTIONS.get(name, {}))


@pytest.fixture(scope="module")
def rows():
    return with_more_kinds(jaxnn.read_table(GOLDEN / "rows.csv"))


@pytest.mark.parametrize("name", NAMES)
def test_apply_predicts_in_float32(name, rows):
    model = load(name)
    params, apply = model.to_jax()
    with jax.numpy_dtype_promotion("strict"):
        found = apply(params, model.encode(rows))
    expected = outputs(model, rows)
    assert (found.shape, found.dtype) == (expected.shape, np.float32)
    assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", NAMES)
def test_gradients_equal_jaxs_derivative_along_each_column(name, rows, float64):
    """JAX differentiates the networks and the link. The encoding's slope is a difference, being piecewise smooth."""
    model = load(name)
    # No value may lie on the edge of a bin, as those of the training rows do.
    rows = rows.assign(
        x=rows.x + 1e-4, size=rows["size"] + 1e-4, age=rows.age + 0.01, day=rows.day + pd.Timedelta("1h")
    )
    params, apply = model.to_jax()
    encoded = model.encode(rows)
    along = jax.jit(lambda tangent: jax.jvp(lambda rows: apply(params, rows), (encoded,), (tangent,)))
    found = model.gradients(rows)
    predictors = model.fitted.design.predictors(rows)
    ensemble = model.fitted.ensemble
    members = [ensemble.members[first] for first, *_ in jaxnn.export.jax._weighted_groups(ensemble)]

    def encoded_at(column, values):
        pairs = (member.encode(predictors.replace(column, values)) for member in members)
        return tuple(
            {k: a.T for k, a in zip(("inputs", "offset"), pair, strict=True) if a is not None} for pair in pairs
        )

    for column in found.columns.unique("column"):
        values = predictors.column(column)
        step = 2.0**-22
        high, low = encoded_at(column, values + step), encoded_at(column, values - step)
        value, expected = along(jax.tree.map(lambda a, b, step=step: (a - b) / (2 * step), high, low))
        slopes = found.loc[:, found.columns.get_level_values("column") == column].to_numpy()
        expected = np.reshape(expected, (len(rows), -1))[:, -slopes.shape[1] :]
        assert_allclose(slopes, np.where(np.isnan(values)[:, None], np.nan, expected), rtol=1e-5, atol=1e-6)
        assert_allclose(value, outputs(model, rows), rtol=1e-11, atol=1e-13)


def test_on_the_edge_of_a_bin_the_gradient_is_the_mean_of_its_sides():
    model = jaxnn.load(GOLDEN / "format-1" / "automatic-skewed.jaxnn")
    new = jaxnn.read_table(GOLDEN / "format-1" / "new.csv").dropna(subset="age")
    below, at, above = (model.gradients(new.assign(age=new.age + step))["age"] for step in (-1e-4, 0, 1e-4))
    assert not np.allclose(below, above, rtol=0.01)
    assert_allclose(at, (below + above) / 2, rtol=1e-4)


PAIR = np.array([0.7, 1.5])
SMOOTH = [
    *((ops.Apply(name), None) for name in ops.FUNCTIONS if name != "is_gap"),
    (ops.Partly(1, "exp"), None),
    (ops.Scale(PAIR, -PAIR), None),
    (ops.Mix(np.arange(6.0).reshape(3, 2)), None),
    (ops.Standardise(PAIR, np.array([2, np.inf])), None),
    (ops.Clip(PAIR, 2 * PAIR), None),
    (ops.SoftClip(np.array([4, np.inf])), lambda x: jnp.stack([x[0] / jnp.sqrt(1 + (x[0] / 4) ** 2), x[1]])),
    (ops.Products(np.array([[1, -1], [0, 1], [0, 0]])), lambda x: jnp.stack([x[1], x[0] * x[1], x[0] ** 2])),
    (ops.Fill(PAIR, np.array([False, True])), lambda x: x.at[1].set(1.5)),
    (ops.Calendar("hour"), lambda x: 24 * (x % 1)),
]


@pytest.mark.parametrize(("operation", "in_jax"), SMOOTH, ids=lambda value: getattr(value, "name", ""))
def test_an_operations_backward_is_jaxs_vjp(operation, in_jax, float64):
    values = np.array([[0.5, 0.7, 1.1, 30.2], [2.1, 0.25, 3.0, 7.5]])
    result, vjp = jax.vjp(in_jax or operation, jnp.asarray(values))
    error = np.random.default_rng(0).normal(size=result.shape)
    assert_allclose(operation.backward(values, error), vjp(error)[0], rtol=1e-9, atol=1e-14)


@pytest.mark.parametrize("name", ["2-vectors", "2-ordinal", "2-own"])
def test_rows_can_be_mapped_sliced_and_differentiated(name, rows):
    model = load(name)
    params, apply = model.to_jax()
    encoded = model.encode(rows)
    expected = outputs(model, rows)
    assert_allclose(jax.vmap(apply, (None, 0))(params, encoded), expected, rtol=1e-4, atol=1e-5)
    assert_allclose(apply(params, jax.tree.map(lambda array: array[2:4], encoded)), expected[2:4], rtol=1e-4, atol=1e-5)
    assert apply(params, model.encode(rows[:0])).shape == expected[:0].shape
    derivatives = jax.jit(jax.grad(lambda *both: (apply(*both) ** 2).sum(), (0, 1)))(params, encoded)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(derivatives))
    assert model.gradients(rows[:0]).empty


def test_optax_fine_tunes_the_weights(rows):
    model = load("automatic")
    params, apply = model.to_jax()
    encoded, y = model.encode(rows), model.predict(rows).to_numpy() + 1
    optimizer = optax.adam(0.003)

    @jax.jit
    def step(params, state):
        loss, gradient = jax.value_and_grad(lambda params: ((apply(params, encoded) - y) ** 2).mean())(params)
        updates, state = optimizer.update(gradient, state)
        return optax.apply_updates(params, updates), state, loss

    state = optimizer.init(params)
    for _ in range(100):
        params, state, loss = step(params, state)
    assert loss < 0.05


def test_apply_refuses_rows_that_were_not_encoded_for_it(rows):
    params, apply = load("regressor").to_jax()
    for wrong in (np.zeros((3, 4)), load("classifier").encode(rows)):
        with pytest.raises(jaxnn.JaxnnError, match=r"model\.encode\(new\)"):
            apply(params, wrong)
