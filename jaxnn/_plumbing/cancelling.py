"""Lets a long task in a worker's thread notice that nobody is waiting for it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

_worker = threading.local()


class CancelledError(Exception):
    """Ends a task whose result nobody is waiting for."""


@contextmanager
def cancelled_by(event: threading.Event) -> Iterator[None]:
    _worker.cancelled = event
    try:
        yield
    finally:
        _worker.cancelled = None


def check_cancelled() -> None:
    """Long tasks call this often, so that an interrupt in the main thread ends them soon."""
    event = getattr(_worker, "cancelled", None)
    if event is not None and event.is_set():
        raise CancelledError
