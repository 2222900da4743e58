import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

from jaxnn import core
from jaxnn.core.embeddings import BINS, EmbeddedNetwork, PiecewiseLinearEmbedding, dropout_mask, encode_bins
from jaxnn.core.optim.adamw import Regularization, adamw
from jaxnn.core.optim.base import FlatLayout
from jaxnn.errors import SettingError

pytestmark = pytest.mark.usefixtures("float64")
rng = np.random.default_rng(0)


def test_an_embedding_interpolates_linearly_between_the_edges():
    edges, mix, x = np.sort(rng.normal(size=BINS + 1)), rng.normal(size=BINS), np.linspace(-4, 4, 50)
    slope, shift = encode_bins(edges[None])
    weights = {"gain": np.ones(1), "mix": mix[None, None], "level": np.zeros((1, 1)), "slope": slope, "shift": shift}
    embedding = PiecewiseLinearEmbedding(1, (0,), 1).forward(weights, x[None], None)[0][1]
    assert_allclose(embedding, np.interp(x, edges, 2 * np.append(0, mix.cumsum()) - mix.sum()), atol=1e-10)


def test_dropout_keeps_the_mean_and_draws_afresh_for_each_seed():
    first, second = (np.asarray(dropout_mask(jnp.int32(seed), 0.25, jnp.ones((200, 200)))).ravel() for seed in (5, 6))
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


NET = core.EmbeddedNetwork((3, 8, 1), embedded=range(2), categorical=1, vocabulary=4, embedding_width=2)
X = np.column_stack([rng.normal(size=(200, 2)), rng.integers(1, 4, 200)])
Y = np.sign(X[:, :1]) + (X[:, 2:] == 2)


def test_the_automatic_network_trains_under_vmap_as_in_train_batch():
    dropout, seeds = np.array([0, 0.1, 0.6]), np.arange(3)
    settings = {"solver": core.AdamW(32), "learning_rate": 0.03, "max_steps": 150, "tolerance": 0}

    def train(start, dropout, seed):
        return core.train(NET, start, X, Y, regularization=core.Regularization(dropout), seed=seed, **settings)

    starts = jax.jit(jax.vmap(lambda key: core.init(NET, key)))(jax.random.split(jax.random.key(0), 3))
    mapped = jax.jit(jax.vmap(train))(starts, dropout, seeds)
    batched = core.train_batch(NET, starts, X, Y, regularization=core.Regularization(dropout), seed=seeds, **settings)
    assert_allclose(core.flatten(mapped.params, 1), core.flatten(batched.params, 1), atol=1e-7)
    assert_allclose(mapped.objective, batched.objective, atol=1e-8)
    assert (batched.objective < 0.1 * Y.var() / 2).all()


def test_adamw_has_its_default_regularization_and_keeps_to_a_weight_map():
    labels = core.unflatten(NET, np.arange(NET.weight_count))
    labels[0]["table"][0] = core.FIXED
    starts = jax.jit(jax.vmap(lambda key: core.init(NET, key)))(jax.random.split(jax.random.key(0), 1))
    settings = {"solver": core.AdamW(), "weight_map": core.weight_map(labels), "max_steps": 5}
    default = core.train_batch(NET, starts, X, Y, **settings).params
    given = core.train_batch(NET, starts, X, Y, regularization=core.Regularization(), **settings).params
    assert_allclose(core.flatten(default), core.flatten(given))
    assert not default[0]["table"][0, 0].any()


def test_normal_starts_keep_the_constants_and_neurons_are_each_layers_inputs():
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        params = jax.jit(lambda key: core.init(NET, key, "normal", np.float32))(jax.random.key(0))
    assert_allclose(params[0]["slope"], 2 / (6 / BINS), rtol=1e-6)
    *_, z, h = jax.jit(core.neurons, static_argnums=0)(NET, params, X)
    assert_allclose(h, jax.nn.silu(z), atol=1e-10)


@pytest.mark.parametrize(
    "setting",
    [
        {"activation": "relu"},
        {"shortcuts": True},
        {"embedded": [3]},
        {"embedded": [0, 0]},
        {"embedded": 2},
        {"bins": 0},
        {"categorical": 4},
        {"vocabulary": 0, "categorical": 1},
        {"embedding_width": 0, "categorical": 1, "vocabulary": 3},
    ],
    ids=str,
)
def test_a_setting_that_cannot_hold_is_named(setting):
    with pytest.raises(SettingError, match=f"^{next(iter(setting))}"):
        core.EmbeddedNetwork((3, 4, 1), **setting)


def test_regularization_is_refused_where_it_would_be_ignored():
    params = core.unflatten(NET, np.zeros(NET.weight_count))
    with pytest.raises(SettingError, match="applies only to"):
        core.train(NET, params, X, Y, solver="adam", regularization=core.Regularization())
    with pytest.raises(SettingError, match=r"give a core\.Regularization"):
        core.train(NET, params, X, Y, solver=core.AdamW(), regularization=0.1)
    with pytest.raises(SettingError, match="batch_size"):
        core.AdamW(batch_size=None)
