"""Each solver's path, step by step, against the published algorithm in NumPy; and the rules that end it."""

import jax
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from jaxnn import core
from jaxnn.core.engine.train import mini_batch
from jaxnn.core.optim import muon
from jaxnn.core.optim.base import FlatLayout
from jaxnn.core.optim.lbfgs import MEMORY
from jaxnn.core.types import Rows
from jaxnn.errors import SettingError
from tests.core import reference

NET, DECAY, STEPS = core.Network((3, 4, 2), "tanh", "cross_entropy"), 0.01, 40
X, Y = reference.table(NET, 37)
START = core.flatten(reference.starts(NET))


def value_at(point):
    return reference.objective(NET, core.unflatten(NET, point), X, Y, DECAY)


def gradient_at(point):
    return reference.gradient(NET, core.unflatten(NET, point), X, Y, DECAY)


def run(solver, start=START, **settings):
    starts = core.unflatten(NET, np.tile(start, (STEPS, 1)))
    return core.train_batch(NET, starts, X, Y, solver=solver, **{"decay": DECAY, "tolerance": 0, **settings})


def path(solver, start=START, **settings):
    """The answer after 1, 2, … STEPS steps."""
    return core.flatten(run(solver, start, max_steps=np.arange(1, STEPS + 1), **settings).params, 1)


def test_gradient_descent_makes_one_move_fewer_than_steps():
    points = [START]
    while len(points) < STEPS:
        points.append(points[-1] - 0.3 * gradient_at(points[-1]))
    assert_allclose(path("gd", learning_rate=0.3), points, atol=1e-10)


def test_adam_equals_optax_run_by_hand(float64):
    adam, points = optax.adam(0.05), [START]
    state, update = adam.init(START), jax.jit(adam.update)
    while len(points) < STEPS:
        move, state = update(gradient_at(points[-1]), state)
        points.append(points[-1] + np.asarray(move))
    assert_allclose(path("adam", learning_rate=0.05), points, atol=1e-10)
    assert_allclose(path(adam), points, atol=1e-10)


@pytest.mark.parametrize("variant", ["rprop+", "rprop-"])
def test_rprop_follows_riedmiller_and_braun(variant):
    points, size, move, before = [START], np.full(len(START), 0.05), np.zeros(len(START)), np.zeros(len(START))
    flips = 0
    while len(points) < STEPS:
        gradient = gradient_at(points[-1])
        for i, agreement in enumerate(gradient * before):
            if agreement > 0:
                size[i] = min(size[i] * 1.2, 0.1)
            elif agreement < 0:
                size[i], flips = max(size[i] * 0.5, 1e-10), flips + 1
            if agreement < 0 and variant == "rprop+":
                move[i], gradient[i] = -move[i], 0
            else:
                move[i] = -np.sign(gradient[i]) * size[i]
        before = gradient
        points.append(points[-1] + move)
    assert flips > STEPS
    solver = core.Solver("rprop", options=(("variant", variant),))
    assert_allclose(path(solver, learning_rate=0.05), points, atol=1e-12)


def two_loop(pairs, gradient):
    """Liu and Nocedal's recursion for H · gradient."""
    q, alphas = gradient.copy(), []
    for s, y in reversed(pairs):
        alphas.append(s @ q / (s @ y))
        q -= alphas[-1] * y
    if pairs:
        s, y = pairs[-1]
        q *= s @ y / (y @ y)
    for (s, y), alpha in zip(pairs, reversed(alphas), strict=True):
        q += (alpha - y @ q / (s @ y)) * s
    return q


def test_muon_evens_out_the_singular_values_of_hidden_weights_alone(float64):
    momentum, elsewhere = np.random.default_rng(0).normal(size=(2, NET.weight_count))
    ours = core.unflatten(NET, np.asarray(muon.muon_direction(momentum, elsewhere, FlatLayout(NET))))
    left, values, right = np.linalg.svd(core.unflatten(NET, momentum)[0]["w"], full_matrices=False)
    values /= np.linalg.norm(values)
    for a, b, c in muon.QUINTICS:
        values = a * values + b * values**3 + c * values**5
    expected = core.unflatten(NET, elsewhere)
    expected[0]["w"] = muon.STEP_SIZE * 2 * (left * values) @ right
    assert_allclose(core.flatten(ours), core.flatten(expected), atol=1e-9)


def test_muon_lifts_a_weak_direction_and_leaves_zero_alone():
    strong, weak, none = np.diag(muon.orthogonalize(np.diag([1, 0.03, 0])))
    assert 0.5 < weak / strong < 2
    assert none == 0
    assert not muon.orthogonalize(np.zeros((2, 3))).any()


def test_lbfgs_follows_the_two_loop_recursion_with_backtracking():
    points, pairs, rejections = [START], [], 0
    length = min(1, 1 / np.linalg.norm(gradient_at(START)))
    while len(points) < STEPS:
        point, gradient = points[-1], gradient_at(points[-1])
        s = -length * two_loop(pairs[-MEMORY:], gradient)
        y, slope, rise = gradient_at(point + s) - gradient, gradient @ s, value_at(point + s) - value_at(point)
        if rise > 1e-4 * slope:
            length, rejections = length * np.clip(slope / (2 * (slope - rise)), 0.1, 0.5), rejections + 1
            points.append(point)
            continue
        points.append(point + s)
        if s @ y > -1e-3 * slope:
            pairs, length = [*pairs, (s, y)], 1
        else:
            length *= 4
    assert rejections > 0
    assert len(pairs) > MEMORY
    assert_allclose(path("lbfgs"), points, atol=1e-8)


@pytest.mark.parametrize("solver", ["lbfgs", "adam", "gd"])
def test_a_lane_stops_at_its_own_tolerance_or_its_own_limit(solver):
    tolerance, max_steps = np.resize([1e-2, 1e-3, 1e-3, 10], STEPS), np.resize([5000, 5000, 7, 5000], STEPS)
    lanes = run(solver, tolerance=tolerance, max_steps=max_steps)
    status = core.Status
    assert list(lanes.status[:4]) == [status.CONVERGED, status.CONVERGED, status.OUT_OF_STEPS, status.CONVERGED]
    assert lanes.steps[0] < lanes.steps[1] < 5000
    assert list(lanes.steps[2:4]) == [7, 1]
    points = core.flatten(lanes.params, 1)[:4]
    assert_allclose(lanes.objective[:4], [value_at(point) for point in points], rtol=1e-12)
    assert_allclose(lanes.largest_gradient[:4], [np.abs(gradient_at(point)).max() for point in points], rtol=1e-9)
    assert (lanes.largest_gradient[:2] <= tolerance[:2]).all()


def test_lbfgs_finds_the_ridge_solution():
    net = core.Network((3, 1))
    x, y = reference.table(net, 37)
    lanes = core.train_batch(net, reference.starts(net, 1), x, y, decay=0.3, tolerance=1e-12)
    centred = x - x.mean(0)
    w = np.linalg.solve(centred.T @ centred / 37 + 0.3 * np.eye(3), centred.T @ y[:, 0] / 37)
    assert_allclose(core.flatten(lanes.params, 1)[0], [y.mean() - x.mean(0) @ w, *w], atol=1e-9)
    assert lanes.status[0] == core.Status.CONVERGED


def test_mini_batches_stop_on_a_plateau_near_the_full_batch_answer():
    solver = core.Solver("adam", batch_size=8)
    lanes = run(solver, decay=1.0, learning_rate=0.003, tolerance=1e-3, max_steps=20_000, seed=np.arange(STEPS))
    assert (lanes.status == core.Status.CONVERGED).all()
    assert len(set(lanes.objective)) == STEPS
    assert_allclose(lanes.objective, run("lbfgs", decay=1.0, tolerance=1e-8).objective, rtol=0.01)


@jax.jit
def batches(count, seed):
    """The row numbers in the first 30 mini-batches of 8, and their weights. Rows from `count` on are padding."""
    rows = Rows(*[jax.numpy.arange(80.0)[:, None]] * 2, jax.numpy.full((80, 1), 1 / count))
    batch = jax.vmap(lambda step: mini_batch(rows, count, 8, seed, step))(jax.numpy.arange(30))
    return batch.x[:, 0], batch.weights[:, 0]


@given(count=st.integers(1, 80), seed=st.integers(0, 2**31 - 1))
def test_an_epoch_of_mini_batches_sees_every_row_and_no_padding(count, seed):
    (seen, weights), depth = jax.device_get(batches(count, seed)), -(-count // 8)
    epochs = seen[: 3 * depth].reshape(3, -1)
    assert all(set(epoch) == set(range(count)) for epoch in epochs)
    assert_allclose(weights.sum(1), 1, rtol=1e-5)
    assert count < 40 or not np.array_equal(epochs[0], epochs[1])


def test_a_solver_that_cannot_apply_is_refused():
    with pytest.raises(SettingError, match="Unknown solver 'newton'"):
        core.Solver("newton")
    with pytest.raises(SettingError, match="batch_size cannot apply"):
        core.Solver("lbfgs", batch_size=32)
