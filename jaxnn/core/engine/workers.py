"""Runs tiles side by side: on a thread per core, or on the caller's executor."""

import functools
import itertools
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from typing import TypeVar

import jax

from jaxnn._plumbing.blas import one_blas_thread
from jaxnn._plumbing.cancelling import cancelled_by
from jaxnn._plumbing.machine import core_count
from jaxnn.core.engine.program import doubt_users_code

Key = TypeVar("Key")
Task = TypeVar("Task")
Result = TypeVar("Result")

QUEUED_ELSEWHERE = 64  # tasks handed to an executor of unknown size at one time
QUEUED_BYTES = 2**29  # more tasks are made only while those under way hold less than this


def _in_worker(work: Callable[..., Result], *arguments: object) -> Result:
    with one_blas_thread:
        return work(*arguments)


def _in_thread(cancelled: threading.Event, device: object, work: Callable[[Task], Result], task: Task) -> Result:
    """JAX keeps the default device for each thread, so a worker must enter its caller's."""
    with cancelled_by(cancelled), jax.default_device(device):
        return work(task)


def run_all(
    work: Callable[[Task], Result],
    tasks: Iterable[tuple[Key, Task]],
    done: Callable[[Key, Result], None],
    executor: Executor | None = None,
    task_bytes: int = 0,
) -> None:
    """Calls `done(key, work(task))` in this thread for each (key, task), in order of completion.

    Tasks are drawn from `tasks` only as they are needed, so memory follows the tile and not the sweep.
    """
    doubt_users_code()
    pool = executor or ThreadPoolExecutor(core_count(), thread_name_prefix="jaxnn")
    room = QUEUED_ELSEWHERE if executor else 2 * core_count()
    room = min(room, max(2, QUEUED_BYTES // max(task_bytes, 1)))
    cancelled = threading.Event()
    work = functools.partial(_in_worker, work)
    if isinstance(pool, ThreadPoolExecutor):
        work = functools.partial(_in_thread, cancelled, jax.default_device.value, work)
    tasks = iter(tasks)
    pending: dict[Future[Result], Key] = {}
    try:
        with one_blas_thread:  # here too, so that this thread's sums do not depend on who else is at work
            while True:
                for key, task in itertools.islice(tasks, room - len(pending)):
                    pending[pool.submit(work, task)] = key
                if not pending:
                    return
                # Without a timeout, Windows would not deliver Ctrl-C.
                for future in wait(pending, timeout=0.5, return_when=FIRST_COMPLETED).done:
                    done(pending.pop(future), future.result())
    finally:
        cancelled.set()
        for future in pending:
            future.cancel()
        if executor is None:
            pool.shutdown()
