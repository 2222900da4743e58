"""The machine's resources: cores and memory (within cgroup limits), BLAS threads, garbage collection, cancelling."""

import functools
import gc
import importlib
import math
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ContextDecorator, ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from types import ModuleType

import psutil
from threadpoolctl import ThreadpoolController

from jaxnn.errors import LimitError

MEMBERSHIP = Path("/proc/self/cgroup")
GROUPS = Path("/sys/fs/cgroup")

_worker = threading.local()


def core_count() -> int:
    """The cores that this process may use: the machine's, or fewer in a container."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for group in _groups("cpu"):
        match _numbers(group / "cpu.max", group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us"):
            case [quota, period]:
                cores = min(cores, math.ceil(quota / period))
    return cores


def memory_bytes() -> int:
    """The memory that this process may use: the machine's, or less in a container."""
    limits = [psutil.virtual_memory().total]
    for group in _groups("memory"):
        limits += _numbers(group / "memory.max", group / "memory.limit_in_bytes")
    return min(limits)


def _groups(controller: str) -> Iterator[Path]:
    """The folders of this process's control group and of those above it, in version 1 or 2 of Linux's cgroups."""
    for line in _text(MEMBERSHIP).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = PurePosixPath(path.lstrip("/"))
            root = GROUPS / controller if controllers else GROUPS
            yield from (root / group for group in (own, *own.parents))


def _numbers(*files: Path) -> list[int]:
    """The integers in the files. "max" and −1 stand for no limit, and are left out."""
    return [int(word) for file in files for word in _text(file).split() if word.isdigit()]


def _text(file: Path) -> str:
    try:
        return file.read_text()
    except OSError:
        return ""


def check_memory(bytes_needed: float, what: str, advice: str) -> None:
    """Raises a `LimitError` if `what` needs more than half of the memory of this machine or container."""
    total = memory_bytes()
    if bytes_needed > total / 2:
        raise LimitError(
            f"{what} would need about {bytes_needed / 2**30:,.1f} GiB of memory, and the limit is half of this "
            f"machine's {total / 2**30:,.1f} GiB. {advice}"
        )


class _OneBlasThread(ContextDecorator):
    """A context or decorator that limits NumPy's BLAS to one thread, for as long as any thread is inside it.

    The products are small and each worker has a core of its own, so further BLAS threads would only spin.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.users = 0
        self.limit = ExitStack()

    @functools.cached_property
    def libraries(self) -> ThreadpoolController:
        return ThreadpoolController()

    def __enter__(self) -> None:
        with self.lock:
            if self.users == 0:
                self.limit.enter_context(self.libraries.limit(limits=1, user_api="blas"))
            self.users += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.users -= 1
            if self.users == 0:
                self.limit.close()


one_blas_thread = _OneBlasThread()


def import_without_gc(name: str) -> ModuleType:
    """Imports a large module while the garbage collector pauses, which would add a third to the time."""
    if name in sys.modules or not gc.isenabled():
        return importlib.import_module(name)
    gc.disable()
    try:
        return importlib.import_module(name)
    finally:
        if not gc.get_freeze_count():  # the program's own frozen objects must stay so
            gc.freeze()
            gc.unfreeze()  # into the oldest generation, which is seldom examined
        gc.enable()


class CancelledError(Exception):
    """Ends a task whose result nobody is waiting for."""


@contextmanager
def cancelled_by(event: threading.Event) -> Iterator[None]:
    """Makes `check_cancelled` raise in this thread once `event` is set."""
    _worker.cancelled = event
    try:
        yield
    finally:
        _worker.cancelled = None


def check_cancelled() -> None:
    """Raises if this thread's task was cancelled. Long tasks call it often, so that an interrupt ends them soon."""
    event = getattr(_worker, "cancelled", None)
    if event is not None and event.is_set():
        raise CancelledError
