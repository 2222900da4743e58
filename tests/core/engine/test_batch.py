"""Batching changes nothing: a lane's result depends neither on its neighbours nor on the shape of its tile."""

import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxnn import core
from jaxnn.core.engine import batch, tiles
from jaxnn.core.engine.tiling import Tiling
from jaxnn.core.engine.train import BLOCK
from jaxnn.core.predict import predict
from jaxnn.errors import DataError
from tests.core import reference

NET, LANES = core.Network((3, 4, 2), "tanh", "cross_entropy"), 40
X, Y = reference.table(NET, 37)
STARTS, DECAYS = reference.starts(NET, LANES), np.linspace(0, 0.1, LANES)
TABLES = [reference.table(NET, rows, seed=rows) for rows in (37, 22, 30)]


def flat_params(lanes):
    return core.flatten(jax.device_get(lanes.params), lanes.steps.ndim)


@pytest.mark.parametrize("solver", ["lbfgs", "rprop", "adam", "gd", core.Solver("adam", batch_size=8)], ids=str)
def test_a_lane_in_a_batch_equals_the_network_trained_alone(solver, float64):
    settings = {"solver": solver, "max_steps": 20, "tolerance": 0}
    lanes = core.train_batch(NET, STARTS, X, Y, decay=DECAYS, seed=np.arange(LANES), **settings)
    train = jax.jit(lambda start, decay, seed: core.train(NET, start, X, Y, decay=decay, seed=seed, **settings))
    for i in range(LANES):
        alone = train(reference.lane(STARTS, i), DECAYS[i], i)
        assert_allclose(flat_params(lanes)[i], flat_params(alone), rtol=0, atol=1e-9)
        assert_allclose(lanes.objective[i], alone.objective, rtol=0, atol=1e-9)
        assert (lanes.steps[i], lanes.status[i]) == (int(alone.steps), int(alone.status))
    assert (lanes.steps == 20).all()


@pytest.mark.parametrize(
    ("sizes", "loss", "rows", "lanes", "dtype"),
    [
        ((57, 11, 1), "squared", 3001, 7, np.float32),
        ((13, 37, 19, 7), "cross_entropy", 1013, 5, np.float32),
        ((5, 3, 1), "cross_entropy", 331, 67, np.float32),
        ((7, 5, 3), "cross_entropy", BLOCK + 1, 3, np.float32),
        ((9, 17, 1), "squared", 2 * BLOCK + 1009, 3, np.float64),
    ],
)
def test_batched_loss_and_gradient_equal_numpy_at_large_odd_sizes(sizes, loss, rows, lanes, dtype):
    net, tolerance = core.Network(sizes, "tanh", loss), 2e-5 if dtype == np.float32 else 1e-11
    (x, y), starts = reference.table(net, rows), reference.starts(net, lanes, spread=0.2, dtype=dtype)
    decays = np.linspace(0, 0.1, lanes)
    settings = {"solver": "gd", "learning_rate": 1, "decay": decays, "tolerance": 0}
    at_start, moved = (core.train_batch(net, starts, x, y, max_steps=steps, **settings) for steps in (1, 2))
    outputs = predict(net, flat_params(at_start), x.T).swapaxes(1, 2)
    assert flat_params(moved).dtype == dtype
    for i in range(lanes):
        start = reference.lane(starts, i)
        assert_allclose(at_start.objective[i], reference.objective(net, start, x, y, decays[i]), rtol=tolerance)
        gradient = flat_params(at_start)[i] - flat_params(moved)[i]
        assert_allclose(gradient, reference.gradient(net, start, x, y, decays[i]), rtol=0, atol=tolerance)
        assert_allclose(outputs[i], reference.forward(net, start, x), rtol=0, atol=1e-11)


def test_train_runs_under_vmap_with_row_weights_as_repeats(float64):
    repeats, settings = np.resize([2, 0, 1, 3], len(X)), {"max_steps": 20, "tolerance": 0}
    train = jax.vmap(lambda start, decay: core.train(NET, start, X, Y, weights=repeats, decay=decay, **settings))
    repeated = core.train_batch(NET, STARTS, X.repeat(repeats, 0), Y.repeat(repeats, 0), decay=DECAYS, **settings)
    assert_allclose(flat_params(jax.jit(train)(STARTS, DECAYS)), flat_params(repeated), atol=1e-8)


def test_a_summed_loss_is_the_mean_loss_times_the_rows():
    settings = {"solver": "gd", "max_steps": 20, "tolerance": 0}
    mean = core.train_batch(NET, STARTS, X, Y, decay=0.01, learning_rate=0.37, **settings)
    summed = core.train_batch(NET, STARTS, X, Y, decay=0.37, learning_rate=0.01, summed=True, **settings)
    assert_allclose(flat_params(summed), flat_params(mean), atol=1e-12)
    assert_allclose(summed.objective, 37 * mean.objective)


@pytest.mark.parametrize("solver", ["lbfgs", core.Solver("adam", batch_size=8)], ids=str)
def test_tables_of_different_lengths_equal_each_table_alone(solver):
    starts, settings = reference.starts(NET, 3, LANES), {"solver": solver, "max_steps": 20, "decay": DECAYS}
    together = core.train_batch(NET, starts, *zip(*TABLES, strict=True), **settings)
    for i in (0, 2):
        alone = core.train_batch(NET, reference.lane(starts, i), *TABLES[i], **settings)
        assert_allclose(flat_params(together)[i], flat_params(alone), atol=1e-9)
        assert_allclose(together.objective[i], alone.objective, atol=1e-9)


def test_a_tile_of_several_folds_and_few_slots_equals_tiles_of_one_fold(monkeypatch):
    max_steps = np.random.default_rng(0).integers(1, 21, (3, LANES))
    arguments = NET, reference.starts(NET, 3, LANES), *zip(*TABLES, strict=True)
    expected = core.train_batch(*arguments, decay=DECAYS, max_steps=max_steps, tolerance=0)
    shape = batch.exact_tiling(NET, core.Solver(), 37, 3, LANES, np.float64)._replace(
        folds=3, lanes=23, slots=3, burst=7
    )
    monkeypatch.setattr(batch, "exact_tiling", lambda *_: shape)
    finished = []
    lanes = core.train_batch(*arguments, decay=DECAYS, max_steps=max_steps, tolerance=0, progress=finished.append)
    assert sorted(finished) == [3 * 17, 3 * 23]
    assert_array_equal(lanes.steps, max_steps)
    assert_array_equal(lanes.status, expected.status)
    assert_allclose(flat_params(lanes), flat_params(expected), atol=1e-9)


@pytest.mark.parametrize("solver", ["gd", "lbfgs", core.Solver("adam", batch_size=8)], ids=str)
def test_a_lane_that_starts_from_nan_is_marked_and_harms_no_other(solver):
    spoilt = core.flatten(STARTS, 1)
    spoilt[3, 5] = np.nan
    sound, lanes = (core.train_batch(NET, s, X, Y, solver=solver) for s in (STARTS, core.unflatten(NET, spoilt)))
    assert_array_equal(np.flatnonzero(lanes.status == core.Status.DIVERGED), [3])
    assert_array_equal(np.delete(flat_params(lanes), 3, 0), np.delete(flat_params(sound), 3, 0))


def test_lanes_that_blow_up_are_marked_and_harm_no_other():
    rates = np.full(LANES, 0.1)
    sound = core.train_batch(NET, STARTS, X, Y, solver="gd", decay=0.1, learning_rate=rates, max_steps=50)
    rates[[1, 6]] = 1e200, 25
    lanes = core.train_batch(NET, STARTS, X, Y, solver="gd", decay=0.1, learning_rate=rates, max_steps=50)
    assert_array_equal(np.flatnonzero(lanes.status == core.Status.DIVERGED), [1, 6])
    assert_array_equal(np.isfinite(lanes.objective[[1, 6]]), [False, True])
    assert_array_equal(flat_params(lanes)[rates == 0.1], flat_params(sound)[rates == 0.1])


def test_the_number_of_threads_changes_no_bit():
    starts, results = reference.starts(NET, 3, LANES), []
    for threads in (1, 3):
        with ThreadPoolExecutor(threads) as pool:
            results.append(flat_params(core.train_batch(NET, starts, *zip(*TABLES, strict=True), executor=pool)))
    assert_array_equal(*results)


def test_other_hyperparameters_starts_and_data_compile_nothing(compilations):
    def activation(z):
        return jax.numpy.tanh(z)

    net = core.Network((3, 4, 2), activation, "cross_entropy")
    core.train_batch(net, STARTS, X, Y, solver="gd", decay=0, max_steps=3)
    hyperparameters = {"decay": DECAYS, "seed": 7, "tolerance": 1e-2, "learning_rate": 1, "max_steps": 9}
    core.train_batch(
        net, reference.starts(net, LANES, seed=1), *reference.table(net, 37, seed=1), solver="gd", **hyperparameters
    )
    assert len(compilations) == 1


def test_arrays_that_do_not_fit_the_network_are_refused():
    with pytest.raises(DataError, match=r"not \(rows, 3\) and \(rows, 2\)"):
        core.train_batch(NET, STARTS, X, Y[:, 0])
    with pytest.raises(DataError, match=r"leading axes \(tables, lanes\)"):
        core.train_batch(NET, reference.starts(NET, 2, 5), *zip(*TABLES, strict=True))


def test_a_straggler_moves_to_a_smaller_program_and_ends_the_same(monkeypatch):
    settings = {"solver": "gd", "learning_rate": 0.01, "tolerance": 0, "max_steps": [5, 9000] + [7] * (LANES - 2)}
    slots, burst = [], tiles.Burst.executable
    monkeypatch.setattr(tiles.Burst, "executable", lambda *both: slots.append(both[1].is_new.size) or burst(*both))
    moved = core.train_batch(NET, STARTS, X, Y, **settings)
    assert min(slots) < max(slots)
    monkeypatch.setattr(tiles, "MAX_HALF_IDLE_STEPS", np.inf)
    stayed = core.train_batch(NET, STARTS, X, Y, **settings)
    assert_array_equal(moved.steps, settings["max_steps"])
    assert_allclose(core.flatten(moved.params, 1), core.flatten(stayed.params, 1), atol=1e-9)


class Store(dict):
    read = dict.get
    write = dict.__setitem__


def test_tiles_are_collected_in_order_and_stored_ones_are_not_trained_again():
    batches = [(Tiling(folds=1, lanes=2, slots=1, burst=1), 3), (Tiling(folds=2, lanes=4, slots=1, burst=1), 1)]
    expected = [(0, [0], [0, 1]), (1, [0, 1], [0]), (0, [0], [2]), (0, [1], [0, 1]), (0, [1], [2])]
    last_is_done = threading.Event()

    def work(task):
        trained.append(task)
        if task == expected[0]:
            assert last_is_done.wait(30)
        return task

    def progress(lanes):
        finished.append(lanes)
        if len(finished) == len(expected) - 1:
            last_is_done.set()

    trained, finished, collected, store = [], [], [], Store({2: expected[2]})
    with ThreadPoolExecutor(2) as pool:
        batch.run_tiles(
            batches,
            2,
            lambda cut: (cut.batch, list(cut.folds), list(cut.lanes)),
            work,
            lambda cut, result: collected.append(result),
            executor=pool,
            progress=progress,
            store=store,
        )
    assert collected == expected
    assert store == dict(enumerate(expected))
    assert sorted(trained) == sorted(expected[:2] + expected[3:])
    assert sum(finished) == 2 * (3 + 1)
