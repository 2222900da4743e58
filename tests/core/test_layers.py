"""What every layer must keep. A new one needs a network in `NETWORKS` that has it."""

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose
from onnx import helper

from jaxnn import core
from jaxnn.core.backprop import backward_pass, input_gradient, propagate
from jaxnn.core.basis import BasisNetwork
from jaxnn.core.constraints import MonotoneNetwork
from jaxnn.core.embeddings import EmbeddedNetwork
from jaxnn.core.layers import ACTIVATIONS, Dropout, Role
from jaxnn.core.network import init_from_noise
from jaxnn.core.sparse import WideAndDeep
from jaxnn.export.onnx_ops import OPSETS, Graph, export_layer, export_network

pytestmark = pytest.mark.usefixtures("float64")
NETWORKS = {
    "plain": core.Network((5, *[3] * len(ACTIVATIONS), 2), list(ACTIVATIONS)),
    "shortcuts": core.Network((5, 8, 3, 2), "tanh", shortcuts=True),
    "rectified": EmbeddedNetwork((5, 4, 1), embedded=(1,), is_rectified=True),
    "shared": core.Network((5, 3, 1), "tanh", "negative_binomial"),
    "embedded": EmbeddedNetwork((5, 9, 7, 3), embedded=(0, 3, 4), width=2),
    "categories": EmbeddedNetwork((5, 4, 2), embedded=(1,), bins=5, categorical=2, vocabulary=4, embedding_width=3),
    "nothing embedded": EmbeddedNetwork((5, 4, 1)),
    "basis": BasisNetwork((5, 64, 3, 1), features=64, whitened=3),
    "basis and categories": BasisNetwork(
        (5, 4, 2), features=7, whitened=4, categorical=2, vocabulary=4, embedding_width=3
    ),
}
NOT_EXPORTED = {
    "own activation": core.Network((5, 4, 2), jnp.sin),
    "monotone": MonotoneNetwork.of(NETWORKS["rectified"], (1, -1, 0, 0, 1)),
}
every_network = pytest.mark.parametrize("net", (NETWORKS | NOT_EXPORTED).values(), ids=NETWORKS | NOT_EXPORTED)


@pytest.fixture(params=NETWORKS)
def net(request):
    return NETWORKS[request.param]


def example(net, members=3):
    """Flat parameters a little away from a start, and inputs."""
    rng = np.random.default_rng(0)
    members_flat = init_from_noise(net, rng.normal(size=(members, net.weight_count)), "fan_in")
    return members_flat + rng.normal(0, 0.2, members_flat.shape), rng.normal(size=(net.sizes[0], 11))


def assert_close(ours, expected):
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-9, atol=1e-11), ours, expected)


def test_each_is_here():
    layers = [layer for net in NETWORKS.values() for layer in net.layers]
    kinds = {type(one) for layer in layers for one in (layer, getattr(layer, "layer", layer))}
    assert kinds == set(export_layer.registry) - {object}


@pytest.mark.parametrize("drops", [False, True])
def test_backward_equals_jax_for_all_but_the_constants(net, drops):
    (flat, *_), x = example(net)
    dropout = Dropout(jnp.int32(7), jnp.asarray(0.3), jnp.asarray(0.2)) if drops else None

    @jax.jit
    def both_ways(flat, h):
        pairs = []
        for layer, params in zip(net.layers, core.unflatten(net, flat), strict=True):
            h, pull_back, memo = jax.vjp(
                lambda p, h, layer=layer: layer.forward(p, h, dropout), params, h, has_aux=True
            )
            error = jax.tree.map(jnp.cos, h)
            gradient, below = pull_back(error)
            moved = {name: gradient[name] for name, (_, role) in layer.parameters.items() if role is not Role.CONSTANT}
            pairs.append((layer.backward(params, memo, error), (moved, below)))
        return pairs

    for by_hand, by_jax in both_ways(flat, x):
        assert_close(by_hand, by_jax)


@every_network
def test_backward_in_numpy_equals_jax_grad(net):
    (flat, *_), x = example(net)
    params = core.unflatten(net, flat)
    error = np.random.default_rng(1).normal(size=(net.family.sums, x.shape[1]))
    by_jax = jax.jit(jax.grad(lambda p, x: (error * propagate(net, p, x)[0]).sum(), (0, 1)))(params, x)

    in_numpy = input_gradient(net, params, x, error)
    assert type(in_numpy) is np.ndarray
    assert_close(in_numpy, by_jax[1])
    assert_close(jax.jit(lambda x: input_gradient(net, params, x, error))(x), by_jax[1])

    memos = propagate(net, params, x)[1]
    for layer, arrays, memo, expected in reversed(list(zip(net.layers, params, memos, by_jax[0], strict=True))):
        gradient, error = layer.backward(arrays, memo, error)
        assert_close(gradient, {name: expected[name] for name in gradient})


def test_a_wide_and_deep_network_adds_a_sparse_product_and_its_backward_pass_equals_jax():
    deep = NETWORKS["embedded"]
    net = WideAndDeep.of(deep, slots=4, vocabulary=6)
    members_flat, x = example(net)
    x[5::2] = np.random.default_rng(1).integers(0, 6, (4, 11))  # with ids that repeat in a row
    params = core.unflatten(net, members_flat[0])
    sparse = (np.eye(6)[x[5::2].astype(int)] * x[6::2, :, None]).sum(0)
    z, memos = propagate(net, params, x)
    assert_close(z, propagate(deep, params[1:], x[:5])[0] + params[0]["scale"] * (sparse @ params[0]["table"]).T)
    assert_close(propagate(net, core.unflatten(net, members_flat), np.stack([x] * 3))[0][0], z)

    by_jax = jax.jit(jax.grad(lambda p, x: jnp.sin(propagate(net, p, x)[0]).sum(), (0, 1)))(params, x)
    gradients, in_inputs = backward_pass(net, params, memos, np.cos(z))
    assert_close(
        (gradients[0]["table"], gradients[-1], in_inputs[:5]), (by_jax[0][0]["table"], by_jax[0][-1], by_jax[1][:5])
    )


@every_network
def test_forward_takes_an_axis_of_members_under_jit_grad_and_vmap(net):
    flat, x = example(net)
    params, xs = core.unflatten(net, flat), np.stack([x, -x, 2 * x])
    z, _ = propagate(net, params, xs)
    members = [core.unflatten(net, one) for one in flat]
    slopes = np.stack([input_gradient(net, *arrays) for arrays in zip(members, xs, np.ones_like(z), strict=True)])

    @jax.jit
    def transformed(traced_params, traced_xs):
        by_row = jax.vmap(lambda row: propagate(net, params, row[..., None])[0][..., 0], -1, -1)(traced_xs)
        return propagate(net, traced_params, xs)[0], by_row, jax.grad(lambda x: propagate(net, params, x)[0].sum())(xs)

    assert_close(transformed(params, xs), (z, z, slopes))


def test_forward_is_the_same_in_jax_in_numpy_for_many_members_and_in_onnx(net):
    members_flat, x = example(net)
    in_jax = jax.jit(jax.vmap(lambda flat, x: propagate(net, core.unflatten(net, flat), x)[0], (0, None)))(
        members_flat, x
    )
    in_numpy, _ = propagate(net, core.unflatten(net, members_flat), np.stack([x] * len(members_flat)))
    assert type(in_numpy) is np.ndarray
    assert_close(in_numpy, in_jax)

    graph = Graph(reserved=[])
    graph.output(
        "z",
        export_network(graph, net, core.unflatten(net, members_flat[0]), graph.constant(x.T)),
        float,
        net.family.sums,
    )
    opsets = [helper.make_opsetid(*pair) for pair in OPSETS.items()]
    model = helper.make_model(graph.proto, opset_imports=opsets, ir_version=helper.find_min_ir_version_for(opsets))
    assert_close(onnxruntime.InferenceSession(model.SerializeToString()).run(None, {})[0].T, in_numpy[0])


def test_training_leaves_the_constants_as_they_are(net):
    members_flat, x = example(net, members=1)
    y = np.ones((x.shape[1], net.family.target_width))
    trained = core.train_batch(net, core.unflatten(net, members_flat), x.T, y, solver="gd", decay=0.1, max_steps=3)
    is_constant = np.repeat([role is Role.CONSTANT for role, _ in net.roles], [size for _, size in net.roles])
    has_moved = core.flatten(trained.params, 1)[0] != members_flat[0]
    assert has_moved.any()
    assert not has_moved[is_constant].any()


@pytest.mark.parametrize(
    "name", [name for name, net in NETWORKS.items() if isinstance(net, EmbeddedNetwork | BasisNetwork)]
)
def test_a_widened_network_computes_the_same(name):
    net = NETWORKS[name]
    (flat, *_), x = example(net)
    x = x.clip(-3, 3)
    wide, inputs, weights = net.widened(lambda count: 2 * count + 1)
    wide_flat = np.zeros(wide.weight_count)
    wide_flat[weights] = flat
    wide_x = np.zeros((wide.sizes[0], x.shape[1]))
    wide_x[inputs] = x
    assert_close(
        propagate(wide, core.unflatten(wide, wide_flat), wide_x)[0], propagate(net, core.unflatten(net, flat), x)[0]
    )
