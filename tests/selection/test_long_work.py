"""Executors, checkpoints, interrupts and the progress bar. None may change the result."""

import _thread
import itertools
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import pytest
from distributed import Client, LocalCluster
from pandas.testing import assert_frame_equal

import jaxnn
from jaxnn.core.engine import batch
from jaxnn.errors import SettingError
from jaxnn.selection import plan, runner

pytestmark = pytest.mark.slow

SETTINGS = {"hidden": 4, "grid": {"decay": [1e-4, 1e-2]}, "folds": "fold", "restarts": 200, "max_steps": 40}


def fits(table, **settings):
    return jaxnn.cross_validate("wave ~ a + b + c", table, **SETTINGS | settings).fits


@pytest.fixture(scope="module")
def expected(table):
    return fits(table)


class Counting(ThreadPoolExecutor):
    """Counts its tasks, and can fail as a killed process would after some of them."""

    def __init__(self, workers=1, dies_after=None):
        super().__init__(workers)
        self.tasks, self.dies_after = 0, dies_after

    def submit(self, function, *arguments):
        self.tasks += 1
        if self.dies_after and self.tasks > self.dies_after:
            return super().submit(lambda: threading.Event().wait(0.2) or 1 / 0)
        return super().submit(function, *arguments)


def test_the_number_of_workers_changes_nothing(table, expected):
    with Counting(5) as executor:
        assert_frame_equal(fits(table, executor=executor), expected, check_exact=True)


@pytest.fixture
def many_tiles():
    """On a GPU, one would hold the whole sweep."""
    with jax.default_device("cpu"):
        yield


def test_a_checkpoint_resumes_with_the_tiles_that_remain(table, many_tiles, tmp_path):
    expected = fits(table)
    with Counting(dies_after=5) as killed, pytest.raises(ZeroDivisionError):
        fits(table, executor=killed, checkpoint=tmp_path)
    saved = sorted(tmp_path.glob("*/tile-*"))
    saved[0].write_bytes(saved[0].read_bytes()[:100])
    with Counting() as resumed:
        assert_frame_equal(fits(table, executor=resumed, checkpoint=tmp_path), expected, check_exact=True)
    assert len(saved) == 5
    assert resumed.tasks == len(list(tmp_path.glob("*/tile-*"))) - 4


def test_a_checkpoint_of_other_work_is_refused(table, tmp_path):
    fits(table, checkpoint=tmp_path, activation=lambda z: jnp.tanh(2 * z))
    fits(table, checkpoint=tmp_path, activation=lambda z: jnp.tanh(2 * z))
    same = {"table": table, "activation": lambda z: jnp.tanh(2 * z)}
    for change in (
        {"activation": lambda z: jnp.tanh(3 * z)},
        {"seed": 1},
        {"max_steps": 41},
        {"table": table.assign(a=-table.a)},
    ):
        with pytest.raises(SettingError, match="other data or settings"):
            fits(checkpoint=tmp_path, **same | change)


@pytest.mark.usefixtures("expected")
def test_an_interrupt_leaves_no_thread(table, monkeypatch, request):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous))
    before, calls = set(threading.enumerate()), itertools.count()

    def work(tile):
        if next(calls) == 0:
            threading.Event().wait(0.5)  # until the other workers are at work
            _thread.interrupt_main()
        return plan.work(tile)

    monkeypatch.setattr(runner, "work", work)
    with pytest.raises(KeyboardInterrupt):
        fits(table, solver="gd", tolerance=0, max_steps=2**31 - 1, progress=True)
    assert set(threading.enumerate()) == before


@pytest.mark.usefixtures("expected")
def test_progress(table, capsys):
    fits(table)
    assert not capsys.readouterr().err
    fits(table, progress=True)
    assert "1,200/1,200 fits" in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_dask_cluster_gives_the_same_result_though_a_worker_is_killed(table, expected, monkeypatch):
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        victims, run_all = list(client.run(os.getpid).values())[:1], batch.run_all

        def run_and_kill(work, tasks, done, *arguments):
            def kill_once(*result):
                done(*result)
                while victims:
                    os.kill(victims.pop(), signal.SIGKILL)

            run_all(work, tasks, kill_once, *arguments)

        monkeypatch.setattr(batch, "run_all", run_and_kill)
        assert_frame_equal(fits(table, executor=client.get_executor()), expected, check_exact=True)
        assert not victims


def test_tiles_shaped_for_a_gpu_give_the_same_lanes(table, monkeypatch):
    def results():
        settings = {"restarts": 2, "max_steps": 20, "dtype": "float64", "validation": 0.25}
        automatic = jaxnn.fit("wave ~ a + b + c", table[:100], effort=0.05, dtype="float64")
        return fits(table[:100], **settings), automatic.cv_table[["network"]]

    on_cpu = results()
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    for ours, expected in zip(results(), on_cpu, strict=True):
        assert_frame_equal(ours, expected, rtol=1e-5)
