import os

import jax
import matplotlib as mpl
import pytest
from hypothesis import settings

pytest_plugins = ["tests.fixtures"]

mpl.use("Agg")
jax.config.update("jax_numpy_rank_promotion", "raise")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture
def float64():
    with jax.enable_x64():
        yield


@pytest.fixture(scope="session", autouse=True)
def compilation_cache(tmp_path_factory):
    """One cache for the run's workers and subprocesses, which also keeps them out of the user's own.

    `JAXNN_TEST_CACHE` names a folder that lasts from run to run.
    """
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "compiled"
    os.environ["JAXNN_CACHE"] = os.environ.get("JAXNN_TEST_CACHE", str(folder))


@pytest.fixture(scope="module", autouse=True)
def forget_programs():
    """What the tests' own `jax.jit` compiled would otherwise pile up in each worker."""
    yield
    jax.clear_caches()


@pytest.fixture
def compilations(monkeypatch):
    """A list that gains an entry whenever JAX compiles anything. Nothing comes from the cache on disk meanwhile."""
    monkeypatch.setenv("JAXNN_CACHE", "off")
    events = []

    def listen(event, seconds, **details):
        # A program has a name of its own, under which it is tried again if jaxlib refuses an option.
        if event == "/jax/core/compile/backend_compile_duration" and details not in events:
            events.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)
