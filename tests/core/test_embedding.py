import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

from jaxnn import core
from jaxnn.core.embeddings import RAMPS, EmbeddedNetwork, PiecewiseLinearEmbedding, ramps_between, survivors
from jaxnn.core.optim.adamw import Regularization, adamw
from jaxnn.core.optim.base import FlatLayout

pytestmark = pytest.mark.usefixtures("float64")
rng = np.random.default_rng(0)


def test_a_curve_interpolates_linearly_between_the_edges():
    edges, mix, x = np.sort(rng.normal(size=RAMPS + 1)), rng.normal(size=RAMPS), np.linspace(-4, 4, 50)
    slope, shift = ramps_between(edges[None])
    weights = {"gain": np.ones(1), "mix": mix[None, None], "level": np.zeros((1, 1)), "slope": slope, "shift": shift}
    curve = PiecewiseLinearEmbedding(1, (0,), 1).forward(weights, x[None], None)[0][1]
    assert_allclose(curve, np.interp(x, edges, 2 * np.append(0, mix.cumsum()) - mix.sum()), atol=1e-10)


def test_dropout_keeps_the_mean_and_draws_afresh_for_each_seed():
    first, second = (np.asarray(survivors(jnp.int32(seed), 0.25, jnp.ones((200, 200)))).ravel() for seed in (5, 6))
    assert (first.mean(), np.mean(first == 0)) == pytest.approx((1, 0.25), abs=0.01)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.02


def test_adamw_moves_weights_as_optax_does_and_takes_gains_to_zero():
    net = EmbeddedNetwork((3, 1))
    ours = adamw(0.1, 50, Regularization(weight_decay=0.2, sparsity=5.0), FlatLayout(net))
    theirs = optax.adamw(lambda t: 0.1 * min(1, (t + 0.5) / 2) * (1 - (t + 0.5) / 50), b2=0.95, weight_decay=0.2)
    gradients, ends = rng.normal(size=(6, net.weight_count)), []
    for solver in (ours, theirs):
        flat = jnp.ones(net.weight_count)
        state = solver.init(flat)
        for gradient in gradients:
            update, state = solver.update(gradient, state, flat)
            flat += update
        ends.append(core.unflatten(net, flat))
    assert_allclose(ends[0][-1]["w"], ends[1][-1]["w"], rtol=1e-6)
    assert not ends[0][0]["gain"].any()
