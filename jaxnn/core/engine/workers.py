"""Runs tiles side by side: on a thread per core, or on the caller's executor."""

import itertools
import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")

QUEUED_ELSEWHERE = 64  # tasks handed to an executor of unknown size at one time
QUEUED_BYTES = 2**29  # more tasks are made only while those under way hold less than this

_worker = threading.local()


class CancelledError(Exception):
    """Ends a task whose result nobody is waiting for."""


def check_cancelled() -> None:
    """Long tasks call this often, so that an interrupt in the main thread ends them soon."""
    if (event := getattr(_worker, "cancelled", None)) and event.is_set():
        raise CancelledError


def _run_in_thread(cancelled: threading.Event, work: Callable[[Task], Result], task: Task) -> Result:
    _worker.cancelled = cancelled
    try:
        return work(task)
    finally:
        _worker.cancelled = None


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_all(
    work: Callable[[Task], Result],
    tasks: Iterable[tuple[Any, Task]],
    done: Callable[[Any, Result], None],
    executor: Executor | None = None,
    task_bytes: int = 0,
) -> None:
    """Calls `done(key, work(task))` in this thread for each (key, task), in order of completion.

    Tasks are drawn from `tasks` only as they are needed, so memory follows the tile and not the sweep.
    """
    pool = executor or ThreadPoolExecutor(core_count(), thread_name_prefix="jaxnn")
    room = min(QUEUED_ELSEWHERE if executor else 2 * core_count(), max(2, QUEUED_BYTES // max(task_bytes, 1)))
    cancelled, tasks = threading.Event(), iter(tasks)
    call = (_run_in_thread, cancelled, work) if isinstance(pool, ThreadPoolExecutor) else (work,)
    pending: dict[Future[Result], Any] = {}
    try:
        while True:
            for key, task in itertools.islice(tasks, room - len(pending)):
                pending[pool.submit(*call, task)] = key  # type: ignore[arg-type, call-arg]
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
