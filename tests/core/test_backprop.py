"""The forward pass against NumPy, and the hand-written backward pass against `jax.grad`."""

import functools

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from jaxnn import core
from jaxnn.core.backprop import PENALTIES
from jaxnn.core.layers import ACTIVATIONS
from jaxnn.errors import DataError, SettingError
from tests.core import reference

# (loss, outputs, output_activation). Sums over a few units are unrolled, so there are both few outputs and many.
HEADS = [
    *((loss, outputs, "identity") for loss in reference.LOSSES for outputs in (1, 3)),
    ("cross_entropy", 11, "identity"),
    ("cross_entropy", 4, "softmax"),
    ("squared", 1, "softmax"),
    ("squared", 9, "softmax"),
    (reference.own_loss, 3, "softmax"),
    ("squared", 2, "logistic"),
    ("huber", 2, reference.own_activation),
]


def random_network(seed, loss, outputs, output_activation):
    rng, names = np.random.default_rng(seed), list(reference.ACTIVATIONS)
    inputs, *hidden = rng.integers(1, 12, size=1 + seed % 4)
    activations = [names[(seed + 2 * i) % len(names)] for i in range(len(hidden))]
    penalty, shortcuts = list(reference.PENALTIES)[seed // 4 % 2], seed % 3 == 0
    return core.Network((inputs, *hidden, outputs), activations, loss, penalty, shortcuts, output_activation)


NETWORKS = [random_network(seed, *head) for seed, head in enumerate(HEADS, 1)]
SMALL = core.Network((3, 4, 2), "tanh", "cross_entropy")


@functools.partial(jax.jit, static_argnums=0)
def both_ways(net, params, x, y, decay, weights):
    by_hand = core.backprop(net, params, x, y, decay, weights)
    by_jax = jax.value_and_grad(core.objective, 1)(net, params, x, y, decay, weights)
    return core.forward(net, params, x), by_hand, by_jax


def test_the_random_networks_use_everything_that_is_built_in():
    assert {a for net in NETWORKS for a in net.activation} == {*ACTIVATIONS, reference.own_activation}
    deep = {(net.penalty, net.shortcuts) for net in NETWORKS if len(net.sizes) > 3}
    assert deep == {(penalty, shortcuts) for penalty in PENALTIES for shortcuts in (False, True)}


@pytest.mark.parametrize("net", NETWORKS, ids=lambda net: "-".join(map(str, net.sizes)))
@settings(max_examples=10)
@given(seed=st.integers(0, 2**31), decay=st.floats(0, 2))
def test_values_equal_numpy_and_gradients_equal_jax_grad(net, seed, decay):
    params, (x, y) = reference.starts(net, seed=seed, spread=0.3), reference.table(net, 13, seed)
    weights = np.append(np.random.default_rng(seed).exponential(size=12), 0)
    with jax.enable_x64():
        outputs, by_hand, by_jax = jax.device_get(both_ways(net, params, x, y, decay, weights))
    assert_allclose(outputs, reference.forward(net, params, x), rtol=1e-10, atol=1e-10)
    assert_allclose([by_hand[0], by_jax[0]], reference.objective(net, params, x, y, decay, weights), rtol=1e-10)
    assert jax.tree.structure(by_hand[1]) == jax.tree.structure(params)
    assert_allclose(core.flatten(by_hand[1]), core.flatten(by_jax[1]), rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("outputs", [1, 3])
def test_cross_entropy_is_exact_where_probabilities_underflow(outputs):
    net = core.Network((1, outputs), loss="cross_entropy")
    params = ({"b": np.zeros(outputs, np.float32), "w": -500 * np.eye(outputs, 1, dtype=np.float32)},)
    value, gradient = jax.jit(core.backprop, static_argnums=0)(net, params, np.ones((1, 1)), np.eye(1, outputs))
    assert value == pytest.approx(500 + np.log(max(outputs - 1, 1)))
    assert gradient[0]["b"][0] == -1


def test_backprop_runs_under_vmap_over_starts_and_decays(float64):
    (x, y), starts, decays = reference.table(SMALL, 21), reference.starts(SMALL, 3), np.array([0, 0.1, 1])
    values, gradients = jax.jit(jax.vmap(lambda p, decay: core.backprop(SMALL, p, x, y, decay)))(starts, decays)
    for i, gradient in enumerate(core.flatten(jax.device_get(gradients), 1)):
        arguments = SMALL, reference.lane(starts, i), x, y, decays[i]
        assert_allclose(np.asarray(values)[i], reference.objective(*arguments), rtol=1e-12)
        assert_allclose(gradient, reference.gradient(*arguments), atol=1e-12)


def test_the_backward_pass_can_itself_be_differentiated(float64):
    (x, y), flat = reference.table(SMALL, 21), core.flatten(reference.starts(SMALL))
    by_hand = jax.jacrev(lambda p: core.flatten(core.backprop(SMALL, core.unflatten(SMALL, p), x, y, 0.1)[1]))
    by_jax = jax.hessian(lambda p: core.objective(SMALL, core.unflatten(SMALL, p), x, y, 0.1))
    assert_allclose(jax.jit(by_hand)(flat), jax.jit(by_jax)(flat), atol=1e-10)


def test_starts_have_the_spread_of_their_scheme():
    net, init = core.Network((400, 100, 50)), jax.jit(core.init, static_argnums=(0, 2))
    for scheme, spreads in {"fan_in": [0.05, 0.1], "normal": [1, 1]}.items():
        params = jax.device_get(init(net, jax.random.key(0), scheme))
        assert [layer["w"].shape for layer in params] == [(100, 400), (50, 100)]
        assert_allclose([layer["w"].std() for layer in params], spreads, rtol=0.05)


def test_neurons_are_each_layers_inputs(float64):
    (x, _), params = reference.table(SMALL, 5), reference.starts(SMALL)
    inputs, hidden = jax.jit(core.neurons, static_argnums=0)(SMALL, params, x)
    assert_allclose(inputs, x)
    assert_allclose(hidden, np.tanh(x @ params[0]["w"].T + params[0]["b"]), atol=1e-12)


def test_equal_networks_hash_alike():
    assert len({core.Network([2, 3, 1], ["relu"]), core.Network((2, 3, 1), ("relu",))}) == 1


def test_lang_and_witbrocks_network_has_138_weights():
    assert core.Network((2, 5, 5, 5, 1), shortcuts=True).weight_count == 138


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"sizes": (2, 0, 1)}, "sizes must be positive"),
        ({"activation": "sigmoidal"}, "Unknown activation 'sigmoidal'"),
        ({"activation": ["relu", "tanh"]}, "2 functions for 1 hidden"),
        ({"loss": 1.5}, "Unknown loss 1.5"),
        ({"penalty": "l1"}, "Unknown penalty 'l1'"),
    ],
)
def test_a_wrong_setting_is_named(setting, message):
    with pytest.raises(SettingError, match=message):
        core.Network(**{"sizes": (2, 3, 1), **setting})


def test_arrays_of_the_wrong_shape_are_refused_and_not_broadcast():
    (x, y), params = reference.table(SMALL, 5), reference.starts(SMALL, dtype=np.float32)
    with pytest.raises(DataError, match=r"y has shape \(5,\)"):
        core.objective(SMALL, params, x, y[:, 0])
    with pytest.raises(DataError, match="x has 5 rows, y has 1"):
        core.objective(SMALL, params, x, y[:1])
