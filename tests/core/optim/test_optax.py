"""A user's optax optimizer takes the steps of a loop written by hand, and jaxnn's own work as optax's do."""

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxnn
from jaxnn import core
from tests.core import reference

pytestmark = pytest.mark.usefixtures("float64")
NET = core.Network((3, 4, 2), "tanh", "cross_entropy")
X, Y = reference.table(NET, 37)
START = reference.starts(NET)
UPDATES = 12
SETTINGS = {"decay": 0.01, "tolerance": 0, "max_steps": UPDATES + 1}


def is_matrix(params):
    return jax.tree.map(lambda array: array.ndim == 2, params)


OPTIMIZERS = {
    "mask": optax.adamw(0.01, weight_decay=5.0, mask=is_matrix),
    "multi_transform": optax.multi_transform(
        {"frozen": optax.set_to_zero(), "adam": optax.adam(0.05), "rprop": core.rprop(0.01)},
        ("frozen", {"b": "rprop", "w": "adam"}),
    ),
    "muon": optax.contrib.muon(0.02),
    "line search": optax.chain(optax.sgd(1.0), optax.scale_by_backtracking_linesearch(5)),
}


def by_hand(optimizer):
    def objective(params):
        return core.objective(NET, params, X, Y, SETTINGS["decay"])

    @jax.jit
    def step(params, state):
        value, grad = jax.value_and_grad(objective)(params)
        update = optax.with_extra_args_support(optimizer).update
        updates, state = update(grad, state, params, value=value, grad=grad, value_fn=objective)
        return optax.apply_updates(params, updates), state

    params, state = START, optimizer.init(START)
    for _ in range(UPDATES):
        params, state = step(params, state)
    return core.flatten(params)


def train(solver, **settings):
    return jax.jit(lambda start: core.train(NET, start, X, Y, solver=solver, **SETTINGS, **settings))(START).params


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_train_and_train_batch_equal_a_loop_by_hand(name):
    expected = by_hand(OPTIMIZERS[name])
    assert_allclose(core.flatten(train(OPTIMIZERS[name])), expected, atol=1e-7)
    starts = jax.tree.map(lambda array: np.stack([array, array]), START)
    trained = core.train_batch(NET, starts, X, Y, solver=OPTIMIZERS[name], **SETTINGS)
    assert_allclose(core.flatten(trained.params, 1), [expected, expected], atol=1e-7)


def test_fit_obeys_a_mask():
    """Decoupled decay of 5 balances Adam's unit step at 1/5, and spares the bias."""
    x = np.linspace(-1, 1, 60)
    settings = {"hidden": [], "decay": 0, "folds": None, "scale": False, "max_steps": 1000}
    model = jaxnn.fit("y ~ x", {"x": x, "y": 1 + 2 * x}, solver=OPTIMIZERS["mask"], **settings)
    assert_allclose(model.predict({"x": [0.0, 1.0]}), [1, 1.2], atol=0.02)


def test_chained_lbfgs_and_rprop_take_the_steps_of_the_named_solvers():
    chained = optax.chain(optax.zero_nans(), core.rprop(0.1))
    assert_allclose(core.flatten(train(chained)), core.flatten(train("rprop")), atol=1e-10)
    chained = optax.chain(optax.zero_nans(), core.lbfgs())
    assert_allclose(core.flatten(train(chained)), core.flatten(train("lbfgs")), atol=1e-8)


def test_under_a_weight_map_each_free_value_counts_once():
    labels = np.random.default_rng(0).choice([core.FIXED, 3, 5, 8, 13, 21], NET.weight_count)
    constants = np.linspace(-1, 1, NET.weight_count)
    tied = core.weight_map(labels, constants)
    optimizer = optax.chain(optax.clip_by_global_norm(0.05), optax.add_decayed_weights(0.3), optax.sgd(0.5))

    free = core.flatten(START)[tied.first]
    state = optimizer.init(free)
    gradient = jax.jit(jax.grad(lambda free: core.objective(NET, core.unflatten(NET, tied.expand(free)), X, Y)))
    for _ in range(UPDATES):
        update, state = optimizer.update(gradient(free), state, free)
        free = free + np.asarray(update)

    settings = SETTINGS | {"decay": 0, "solver": optimizer, "weight_map": tied}
    trained = core.train_batch(NET, jax.tree.map(lambda array: np.stack([array] * 2), START), X, Y, **settings)
    assert_allclose(core.flatten(trained.params, 1), [tied.expand(free)] * 2, atol=1e-10)


def test_weight_decay_leaves_a_networks_constants_alone():
    net = core.EmbeddedNetwork((3, 4, 2), loss="cross_entropy", embedded=(0, 2))
    start = jax.jit(lambda key: core.init(net, key))(jax.random.key(0))
    trained = jax.jit(lambda: core.train(net, start, X, Y, solver=optax.adamw(0.1, weight_decay=1), max_steps=3))()
    assert_array_equal(trained.params[0]["slope"], start[0]["slope"])
    assert (trained.params[0]["gain"] != start[0]["gain"]).all()
