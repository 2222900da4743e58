"""The engine among other software: containers, JAX's own settings, optax's transformations and NumPy's threads."""

import gc
import sys
from contextlib import suppress

import jax
import numpy as np
import optax
import pandas as pd
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import jaxnn
from jaxnn import core
from jaxnn._utils import system
from jaxnn._utils.system import check_memory
from jaxnn.core.engine.batch import run_all
from jaxnn.errors import LimitError, SettingError
from jaxnn.selection import fit

LINE = pd.DataFrame({"x": np.linspace(-1, 1, 60), "y": np.linspace(-1, 1, 60) * 2 + 1})
SMALL = {"hidden": 2, "decay": 0.001, "folds": None}


def in_a_worker(question):
    answers = []
    run_all(lambda _: question(), [(0, None)], lambda _, answer: answers.append(answer))
    return answers[0]


def contain(tmp_path, monkeypatch, membership, files):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(system, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(system, "GROUPS", tmp_path)
    monkeypatch.setattr(system.os, "sched_getaffinity", lambda _: range(64), raising=False)


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"memory.max": str(2**29), "cpu.max": "250000 100000"}),
        ("0::/job/step", {"job/memory.max": str(2**29), "job/step/memory.max": "max", "job/cpu.max": "30 10"}),
        (
            "4:memory:/docker/1\n3:cpu,cpuacct:/docker/1",
            {"memory/memory.limit_in_bytes": str(2**29), "cpu/cpu.cfs_quota_us": "30", "cpu/cpu.cfs_period_us": "10"},
        ),
    ],
    ids=["version 2", "a group above", "version 1"],
)
def test_a_containers_limits_hold(tmp_path, monkeypatch, membership, files):
    contain(tmp_path, monkeypatch, membership, files)
    assert system.core_count() == 3
    with pytest.raises(LimitError, match=r"0\.5 GiB"):
        check_memory(0.6 * 2**29, "It", "")


def test_a_container_without_limits_has_the_machine(tmp_path, monkeypatch):
    files = {"cpu.max": "max 100000", "cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "10", "memory.max": "max"}
    contain(tmp_path, monkeypatch, "0::/\n3:cpu:/", files)
    assert (system.core_count(), system.memory_bytes()) == (64, system.psutil.virtual_memory().total)


@pytest.mark.parametrize("is_enabled", [True, False])
@pytest.mark.parametrize("source", ["is_collecting = gc.isenabled()", "raise ImportError"])
def test_an_import_leaves_the_garbage_collector_as_it_was(tmp_path, monkeypatch, is_enabled, source):
    (tmp_path / "large.py").write_text(f"import gc\n{source}")
    monkeypatch.syspath_prepend(tmp_path)
    before = is_enabled, gc.get_freeze_count()
    if not is_enabled:
        gc.disable()
    with suppress(ImportError):
        assert not system.import_without_gc("large").is_collecting
    after = gc.isenabled(), gc.get_freeze_count()
    gc.enable()
    sys.modules.pop("large", None)
    assert after == before


def test_workers_enter_the_callers_device():
    device = jax.devices("cpu")[-1]
    with jax.default_device(device):
        assert in_a_worker(lambda: jax.default_device.value) is device


def blas_threads():
    return {library["num_threads"] for library in threadpool_info() if "numpy" in library["filepath"]}


def test_numpy_has_one_thread_in_a_worker_and_its_own_number_after():
    with threadpool_limits(2):
        before = blas_threads()
        assert in_a_worker(blas_threads) <= {1}
        assert blas_threads() == before


def test_numpy_has_one_thread_while_a_fit_encodes_its_table(monkeypatch):
    seen = []
    set_up = fit.set_up

    def watched(*arguments):
        seen.append(blas_threads())
        return set_up(*arguments)

    monkeypatch.setattr(fit, "set_up", watched)
    with threadpool_limits(2):
        before = blas_threads()
        jaxnn.fit("y ~ x", LINE, **SMALL)
        assert blas_threads() == before
    (during,) = seen
    assert during <= {1}


def test_a_solver_may_keep_a_key():
    model = jaxnn.fit("y ~ x", LINE, solver=optax.noisy_sgd(0.05, key=0), **SMALL)
    assert model.evaluate(LINE)["r2"] > 0.8


@pytest.mark.parametrize(
    "solver",
    [
        optax.lookahead(optax.sgd(0.1), 5, 0.5),
        optax.masked(optax.sgd(0.1), {"w": True}),
        optax.contrib.dpsgd(0.1, 1.0, 0.1, 0),
        optax.contrib.sam(optax.sgd(0.1), optax.sgd(0.1), opaque_mode=True),
    ],
    ids=["two sets of weights", "a mask of another shape", "a gradient for each row", "another argument"],
)
def test_a_transformation_that_cannot_work_says_why(solver):
    with pytest.raises(SettingError, match=r"cannot be the solver.*a dict for each layer"):
        jaxnn.fit("y ~ x", LINE, solver=solver, **SMALL)


@pytest.mark.parametrize("loss", ["squared", "cross_entropy", "poisson", "huber", 0.9])
@pytest.mark.parametrize("activation", ["logistic", "relu"])
def test_the_core_runs_under_strict_promotion(loss, activation):
    net = core.Network((2, 3, 2), activation, loss)
    x, y = np.ones((9, 2), int), np.eye(2, dtype=bool)[np.arange(9) % 2]

    def everything(key):
        params = core.init(net, key)
        trained = core.train(net, params, x, y, solver=core.Solver("adam", batch_size=4), decay=np.float64(0.1))
        values = core.objective(net, params, x, y, np.int32(1)), core.backprop(net, params, x, y, np.int32(1), x[:, 0])
        return trained.objective, values, core.forward(net, params, x), core.neurons(net, params, x)

    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        assert jax.eval_shape(everything, jax.random.key(0))[2].shape == (9, 2)


def test_a_model_with_a_users_function_runs_under_strict_promotion():
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        model = jaxnn.fit("y ~ x", LINE, activation=lambda z: z * (z > 0), **SMALL)
        assert model.evaluate(LINE)["r2"] > 0.8
        assert np.mean(model.gradients(LINE)["x"]) == pytest.approx(2, rel=0.2)


def test_a_damaged_checkpoint_is_trained_again(tmp_path):
    def sweep():
        return jaxnn.cross_validate("y ~ x", LINE, hidden=[], decay=0.01, folds=2, checkpoint=tmp_path).fits

    first = sweep()
    path = min(tmp_path.rglob("tile*"))
    whole = path.read_bytes()
    for position in (0, len(whole) // 2, len(whole) - 60, len(whole) - 1):
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 1]) + whole[position + 1 :])
        pd.testing.assert_frame_equal(sweep(), first)
        assert path.read_bytes() != whole[:position] + bytes([whole[position] ^ 1]) + whole[position + 1 :]
