"""Fixed and tied weights, and the patches built from them."""

import jax
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

from jaxnn import core
from jaxnn.core.layers import Role
from jaxnn.errors import SettingError
from tests.core import reference

NET = core.Network((3, 4, 2), "tanh", "cross_entropy")
X, Y = reference.table(NET, 37)
LABELS = np.random.default_rng(0).choice([core.FIXED, core.FIXED, 3, 5, 8, 13, 21, 34], NET.weight_count)
CONSTANTS = np.linspace(-1, 1, NET.weight_count)
MAP = core.weight_map(LABELS, CONSTANTS)


def test_tied_weights_move_by_the_sum_of_their_gradients_and_fixed_ones_stay(float64):
    start = reference.starts(NET)
    tied, flat = [label == LABELS for label in set(LABELS) - {core.FIXED}], CONSTANTS.copy()
    for group in tied:
        flat[group] = core.flatten(start)[group][0]
    is_penalized = np.repeat(*zip(*NET.roles, strict=True)) == Role.WEIGHT
    for _ in range(9):
        gradient = reference.gradient(NET, core.unflatten(NET, flat), X, Y, 0)
        for group in tied:
            flat[group] -= 0.1 * (gradient[group].sum() + 0.01 * is_penalized[group][0] * flat[group][0])

    settings = {"solver": "gd", "weight_map": MAP, "decay": 0.01, "learning_rate": 0.1, "max_steps": 10}
    alone = jax.device_get(jax.jit(lambda start: core.train(NET, start, X, Y, **settings))(start))
    batched = core.train_batch(NET, reference.lane(start, None), X, Y, **settings)
    for trained in (core.flatten(alone.params), core.flatten(batched.params)):
        assert_allclose(trained, flat, atol=1e-12)
        assert_array_equal(trained[LABELS == core.FIXED], CONSTANTS[LABELS == core.FIXED])


def test_labels_may_be_laid_out_like_the_parameters():
    laid_out = core.weight_map(core.unflatten(NET, LABELS), core.unflatten(NET, CONSTANTS))
    jax.tree.map(assert_array_equal, laid_out, MAP)


def test_shared_patches_are_a_convolution():
    rng = np.random.default_rng(0)
    image, kernels = rng.normal(size=(2, 7, 9)), rng.normal(size=(3, 2, 3, 3))
    labels = core.patches(image.shape, size=3, stride=2, maps=3, shared=True)
    w = np.where(labels == core.FIXED, 0, kernels.ravel()[labels])
    windows = sliding_window_view(image, (3, 3), axis=(1, 2))[:, ::2, ::2]
    assert_allclose(w @ image.ravel(), np.einsum("mcij,cyxij->myx", kernels, windows).ravel())


def test_a_patch_at_the_edge_moves_inwards():
    labels = core.patches((1, 6, 6), size=3, stride=2)
    assert_array_equal((labels != core.FIXED).sum(1), [9] * 9)
    assert (labels[-1].reshape(6, 6)[3:, 3:] != core.FIXED).all()
    assert len(np.unique(labels[labels != core.FIXED])) == 81


def test_a_patch_map_ties_nothing_across_layers():
    net = core.Network((16, 9, 4, 2))
    layout = core.patch_map(net, core.patches((1, 4, 4), 2, shared=True), core.patches((1, 3, 3), 2, shared=True))
    assert len(layout.links) == 9 * 5 + 4 * 5 + 10
    assert len(layout.first) == (4 + 9) + (4 + 4) + 10


def test_patches_that_do_not_fit_are_refused():
    with pytest.raises(SettingError, match="size=5"):
        core.patches((1, 4, 4), size=5)
    with pytest.raises(SettingError, match=r"shapes \[\(9, 16\)\]"):
        core.patch_map(NET, core.patches((1, 4, 4), size=2))
