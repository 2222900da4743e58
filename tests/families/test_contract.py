"""What every family must keep. One that users can name is tested here as soon as it is registered."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxnn
from jaxnn.families import FAMILIES, Family, for_classes, get_family, is_higher_better, loss_names
from jaxnn.families.classification import CrossEntropyOfOutputs
from jaxnn.ops import Mix
from tests.tools import assert_every_form_agrees


class Normal(Family):
    """Two outputs for one response: its mean, and the logarithm of its deviation."""

    name = "normal"
    metric = "rmse"
    outputs = 2
    link = (Mix(np.array([[1.0, 0.0]])),)

    def loss(self, z, y):
        return z[1] + ((z[0] - y[0]) * jnp.exp(-z[1])) ** 2 / 2

    def gradient(self, z, y):
        residual = (z[0] - y[0]) * jnp.exp(-z[1])
        return jnp.stack([residual * jnp.exp(-z[1]), 1 - residual**2])

    def intercept(self, y, weights, offset):
        mean = (y - offset)[0] @ weights
        return np.array([mean, np.log((y - offset - mean)[0] ** 2 @ weights) / 2])


def quartic(output, target):
    return (output - target) ** 4


WITHOUT_FORM = [name for name in loss_names() if FAMILIES[name].form is None]
EACH = [
    *(get_family(loss, width) for loss in [*WITHOUT_FORM, 0.8, quartic] for width in (1, 3)),
    get_family("binomial", 1),
    get_family("ordinal", 4),
    get_family("ordinal", 4).simplest(),
    get_family("survival", 1),
    get_family("survival", 1).simplest(),
    FAMILIES["tweedie"](1, power=3.0),
    *(for_classes(get_family("squared", width)) for width in (1, 3)),
    CrossEntropyOfOutputs(3),
    Normal(1),
]


def example(family, rows=40):
    """The family adapted to a response that it takes, that response as targets, and some z."""
    rng = np.random.default_rng(0)
    y = rng.integers(1, 30, (family.width, rows)) / 4
    if family.classifies:
        y = np.eye(max(family.width, 2))[-family.width :, rng.permutation(rows) % max(family.width, 2)]
    if family.form == "cbind":
        y = np.vstack([y / 8, rng.integers(1, 9, rows)])
    if family.form == "Surv":
        y = np.vstack([y, rng.integers(0, 2, rows)])
    assert family.is_valid(y).all()
    family = family.adapted(y, np.ones(rows))
    targets = family.targets(y, np.zeros(family.width), np.ones(family.width))
    return family, targets, rng.uniform(0.1, 0.9, (family.sums, rows))


def label(family):
    return f"{type(family).__name__}-{family.width}"


def test_each_is_here():
    assert {type(family) for family in EACH} >= set(FAMILIES.values())


@pytest.mark.parametrize("family", EACH, ids=label)
def test_the_gradient_is_that_of_the_loss_in_jax_and_in_numpy(family, float64):
    family, y, z = example(family)
    loss, by_jax = jax.jit(jax.value_and_grad(lambda z: family.loss(z, y).sum()))(z)
    assert_allclose(jax.jit(family.gradient)(z, y), by_jax, rtol=1e-10, atol=1e-12)
    assert_allclose(family.gradient(z, y), by_jax, rtol=1e-10, atol=1e-12)
    assert_allclose(family.loss(z, y).sum(), loss, rtol=1e-12)
    assert_allclose(family.predict(z), jax.jit(family.predict)(z), rtol=1e-12)


@pytest.mark.parametrize("family", [family for family in EACH if family.name != "own"], ids=label)
def test_no_other_constant_beats_the_intercept(family, float64):
    family, y, z = example(family)
    weights = np.linspace(1, 2, y.shape[1]) / np.linspace(1, 2, y.shape[1]).sum()
    offset = z * ((family.is_offered and not family.classifies) or family.name in ("binary_cross_entropy", "ordinal"))
    offset[min(family.width, family.simplest().outputs) :] = 0
    best = family.intercept(y, weights, offset[: family.width])
    best = np.pad(best, (0, family.shared))
    moves = np.eye(1 if family.simplest().shared else len(best), len(best))  # the other outputs then start at zero
    steps = 0.01 * np.concatenate([0 * moves[:1], moves, -moves])
    at_best, *nearby = (family.loss((best + step)[:, None] + offset, y) @ weights for step in steps)
    assert at_best <= min(nearby) + 1e-12


@pytest.mark.parametrize(
    ("loss", "response"),
    [
        *((name, "y") for name in [*WITHOUT_FORM, 0.8, "normal"] if name != "cross_entropy"),
        ("binomial", "cbind(y, others)"),
        ("ordinal", "ordered(grade)"),
        ("survival", "Surv(y, seen)"),
        ("cross_entropy", "two"),
        ("cross_entropy", "three"),
        ("squared", "three"),
    ],
)
def test_predict_the_file_onnx_and_the_equation_agree(loss, response, tmp_path, monkeypatch):
    monkeypatch.setitem(FAMILIES, "normal", Normal)
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=60), "known": rng.uniform(size=60)})
    table["y"] = 1 + rng.poisson(np.exp(2 + table.x))
    table["two"] = np.where(table.y > 8, "many", "few")
    table["three"] = np.array(["a", "b", "c"])[np.digitize(table.y, [5, 12])]
    table["grade"] = np.digitize(table.y, [5, 8, 12])
    table["others"] = rng.poisson(8, 60)
    table["seen"] = rng.uniform(size=60) < 0.7
    formula = f"{response} ~ x" if response == "three" else f"{response} ~ x + offset(known)"
    task = "classification" if response in ("two", "three", "ordered(grade)") else "regression"
    model = jaxnn.fit(formula, table, loss=loss, task=task, hidden=[], decay=0.001, restarts=2, folds=2)
    assert_every_form_agrees(model, table, tmp_path)

    metric = model.fitted.scorer.default_metric
    assert (model.cv_table.network[metric] > model.cv_table.constant[metric]) == is_higher_better(metric)
    assert np.isfinite(model.evaluate(table)).all()
    low, high = model.fitted.scorer.family.bounds
    if model.fitted.scorer.family.lacks_intervals:
        with pytest.raises(jaxnn.JaxnnError, match="Use "):
            model.predict_interval(table)
        bounded = model.predict(table)
    else:
        bounded = model.predict_proba(table) if model.classes else model.predict_interval(table)
    assert ((low <= bounded) & (bounded <= high)).all(axis=None)
