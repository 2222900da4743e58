"""What every program must keep, and how many the main calls compile."""

import gc
import weakref

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxnn
from jaxnn import core
from jaxnn.core.engine import program
from jaxnn.core.engine.hessian import AtRows, Curvature, GeneralizedWeights
from jaxnn.core.engine.tiles import Burst, Slots
from jaxnn.core.engine.tiling import broadcast_hyperparameters, stack_problems
from jaxnn.core.engine.train import init_lane
from jaxnn.core.optim.base import FlatLayout
from jaxnn.core.types import Rows
from jaxnn.selection.checkpoint import Example, OneFit

SOLVER = core.Solver("gd")


def unseen_network():
    """No other test has compiled anything for a function that did not exist."""
    return core.Network((2, 3, 1), lambda z: jax.numpy.tanh(z), "cross_entropy")


def examples(net, seed=0, rows=8):
    rng = np.random.default_rng(seed)
    flat, x, y = rng.normal(size=net.weight_count), rng.normal(size=(rows, 2)), rng.uniform(size=(rows, 1))
    hyperparameters = broadcast_hyperparameters(core.Dials(decay=seed / 10), (1, 1), float)
    lanes = jax.tree.map(
        lambda leaf: np.zeros((1, 1, *leaf.shape), leaf.dtype),
        jax.eval_shape(lambda: init_lane(FlatLayout(net), SOLVER, core.Dials(), flat)),
    )
    problem = stack_problems(SOLVER, [Rows(x.T, y.T, np.full((1, rows), 1 / rows))], rows)
    slots = Slots(lanes, problem, hyperparameters, np.ones((1, 1), bool), flat[None, None], np.array([3, 0], np.int32))
    return {
        Burst: (Burst(net, SOLVER), slots),
        GeneralizedWeights: (GeneralizedWeights(net), AtRows(flat, x)),
        Curvature: (Curvature(net), AtRows(flat, x, y)),
        OneFit: (OneFit(net, SOLVER), Example(flat, x, y)),
    }


KINDS = [kind for kind in program.Program.__subclasses__() if kind.__module__.startswith("jaxnn.")]


@pytest.fixture(params=KINDS, ids=lambda kind: kind.__name__)
def kind(request):
    with program.computing(float):
        yield request.param


def test_it_compiles_once_for_each_shape_and_computes_what_jax_does(kind, compilations):
    net = unseen_network()
    for seed in (0, 1):
        one, inputs = examples(net, seed)[kind]
        result = one(inputs)
    assert len(compilations) == 1
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-9), result, jax.jit(one.compute)(inputs))
    other_shape = examples(net, rows=16)[kind][1]
    assert one.source(other_shape) != one.source(inputs) == one.source(examples(net)[kind][1])


def test_the_one_used_longest_ago_is_dropped_whole(kind, monkeypatch):
    monkeypatch.setattr(program, "MAX_IN_MEMORY", 1)
    net = unseen_network()
    one, inputs = examples(net)[kind]
    one(inputs)
    alive = weakref.ref(one)
    del one
    other, inputs = examples(net, rows=16)[kind]
    other(inputs)
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize(
    ("settings", "most"),
    [
        ({}, 3),
        ({"hidden": 7}, 3),  # the sweep, its linear baseline and the final fit
        ({"hidden": 7, "decay": 0.1, "folds": None, "validation": 0.2}, 1),
    ],
    ids=["automatic", "plain", "watched"],
)
def test_a_fit_compiles_few_programs_and_its_questions_none(settings, most, compilations, monkeypatch):
    iris = jaxnn.datasets.iris()
    model = jaxnn.fit("Species ~ .", iris, **settings)
    assert len(compilations) <= most
    compilations.clear()
    model.predict(iris[:7]), model.importance(iris), model.effects(iris, "Petal.Width"), model.gradients(iris)
    monkeypatch.setattr("jaxnn.selection.portfolio.MIN_GAIN", float("inf"))  # growing has a program of its own
    jaxnn.fit("Species ~ .", iris.assign(**{"Petal.Width": iris["Petal.Width"] ** 2}), seed=1, **settings)
    assert not compilations
