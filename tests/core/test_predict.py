import os
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxnn
from jaxnn import core
from jaxnn.core import predict
from jaxnn.core.backprop import propagate
from jaxnn.core.engine import program
from jaxnn.core.predict import StackedNetworks, fold_constants, linear_predictor

CATEGORIES = {"categorical": 1, "vocabulary": 5, "embedding_width": 2}
NETWORKS = {
    "linear": core.Network((4, 2)),
    "linear with a dispersion": core.Network((4, 1), loss="negative_binomial"),
    "basis": core.BasisNetwork((4, 8, 6, 3), features=10, whitened=4),
    "basis with a dispersion": core.BasisNetwork((4, 8, 1), loss="negative_binomial", features=10, **CATEGORIES),
    "rectified": core.BasisNetwork((4, 8, 8, 8, 1), features=10, is_rectified=True),
    "embedded": core.EmbeddedNetwork((4, 8, 6, 2), embedded=[0, 2], **CATEGORIES),
}


def random_params(net, members, limits=(0.3, 1, 20)):
    rng = np.random.default_rng(0)
    params = core.unflatten(net, rng.normal(size=(members, net.weight_count)) / 2)
    for layer in params:
        for name in {"limit", "sharpness"} & set(layer):
            layer[name][:] = rng.choice(limits, layer[name].shape)
        if "source" in layer:
            layer["source"][:] = rng.integers(3, size=layer["source"].shape)
    return params


def member(params, position):
    return [{name: array[position] for name, array in layer.items()} for layer in params]


@pytest.mark.parametrize("rows", [1, 9000])
@pytest.mark.parametrize("name", NETWORKS)
def test_folded_members_predict_as_their_layers_do(name, rows):
    net = NETWORKS[name]
    params = random_params(net, 4)
    sources = np.array([0, 0, 1, 1])
    x = 3 * np.random.default_rng(1).normal(size=(2, 4, rows))
    expected = [propagate(net, member(params, k), x[source])[0] for k, source in enumerate(sources)]
    assert_allclose(linear_predictor(net, params, x, sources), expected, rtol=1e-11, atol=1e-12)


@pytest.mark.parametrize("name", ["basis with a dispersion", "embedded"])
def test_the_compiled_forward_pass_is_numpys(name):
    networks = StackedNetworks(NETWORKS[name], random_params(NETWORKS[name], 3), np.array([1, 0, 1]), float)
    x = 3 * np.random.default_rng(1).normal(size=(2, 4, 700))
    x[0, 0, 0] = 1e300
    with jax.disable_jit():  # as a caller who debugs code of their own may have it
        compiled = networks.compiled_linear_predictor(x)
    assert_allclose(compiled, networks.linear_predictor(x), rtol=1e-11, atol=1e-12)


@pytest.mark.filterwarnings("ignore::jaxnn.JaxnnWarning")
def test_long_tables_are_compiled_only_in_a_process_that_started_jax(monkeypatch):
    golden = Path(__file__).parents[1] / "golden"
    model, rows = jaxnn.load(golden / "3-basis.jaxnn"), pd.read_csv(golden / "rows.csv")
    expected = model.predict_members(rows)
    monkeypatch.setattr(predict, "MIN_COMPILED_WORK", 1)
    compiled = mock.create_autospec(
        StackedNetworks.compiled_linear_predictor, side_effect=StackedNetworks.compiled_linear_predictor
    )
    monkeypatch.setattr(StackedNetworks, "compiled_linear_predictor", compiled)
    for process in (None, os.getppid(), os.getpid()):  # the second is as after a fork
        monkeypatch.setattr(program, "_process_that_started_jax", process)
        assert_allclose(model.predict_members(rows), expected, rtol=1e-12)
        assert compiled.called == (process == os.getpid())


@pytest.mark.parametrize(("name", "limits"), [*((name, [0.3, 1, 20]) for name in NETWORKS), ("basis", [1])])
def test_a_folded_network_has_the_gradient_that_jax_finds(name, limits):
    net = NETWORKS[name]
    params = member(random_params(net, 1, limits), 0)
    rng = np.random.default_rng(1)
    x = 3 * rng.normal(size=(4, 20))
    error = rng.normal(size=(net.family.sums, 20))
    with jax.enable_x64():
        expected = jax.jit(jax.grad(lambda x: (propagate(net, params, x)[0] * error).sum()))(x)

    folded = fold_constants(net, params)
    slopes = []
    folded.from_units(folded.embed(x), slopes)
    found = folded.backward(slopes, error)
    if folded.embedding is not None:
        _, memo = folded.embedding.forward(folded.embedding_params, x, None)
        _, found = folded.embedding.backward(folded.embedding_params, memo, found)
    assert_allclose(found, expected, rtol=1e-9, atol=1e-10)
