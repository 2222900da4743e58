"""Compiling, keeping and dropping what JAX runs. Nothing else in jaxnn calls `jax.jit`."""

import os
import threading
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Generic, TypeVar

import jax
import numpy as np
from jax.stages import Compiled, Lowered
from numpy.typing import DTypeLike

from jaxnn.errors import SettingError

Inputs = TypeVar("Inputs")
Outputs = TypeVar("Outputs")

MOST_KEPT = 50  # executables: each holds hundreds of memory maps, of which a process may have only so many
# On a CPU these cut the time to compile by a sixth, and the programs run as fast.
CPU_OPTIONS: dict[str, Any] = {"xla_backend_optimization_level": 1, "xla_llvm_disable_expensive_passes": True}


class Program(ABC, Generic[Inputs, Outputs]):
    """A pure function of arrays, as a frozen dataclass whose fields are all that is static about it.

    Those fields, the shapes and types of the inputs, and the device decide a compilation. Equal ones share it.
    """

    reuses_first_input: ClassVar[bool] = False  # whether the outputs may overwrite it

    @abstractmethod
    def compute(self, inputs: Inputs) -> Outputs:
        """What is traced. `inputs` is a named tuple of pytrees."""

    def __call__(self, inputs: Inputs) -> Outputs:
        """Runs it, inside `computing`."""
        assert isinstance(inputs, tuple)
        leaves, structure = jax.tree.flatten(inputs)
        shapes = tuple((leaf.shape, leaf.dtype) for leaf in leaves)
        key = (self, structure, shapes, jax.enable_x64.value, jax.default_device.value)
        kept = _keep(key)
        with kept.lock:  # so that workers that need it at the same time compile it once
            if kept.executable is None:
                kept.executable = self._compile(inputs)
        return kept.executable(*inputs)

    def source(self, inputs: Inputs) -> str:
        """What it computes, as StableHLO."""
        return self._lower(inputs).as_text()

    def _compile(self, inputs: Inputs) -> Compiled:
        return self._lower(inputs).compile(CPU_OPTIONS if platform() == "cpu" else None)

    def _lower(self, inputs: Inputs) -> Lowered:
        assert isinstance(inputs, tuple)

        # A function of its own, so that JAX's caches forget it together with the executable.
        def compute(*fields: object) -> Outputs:
            return self.compute(type(inputs)(*fields))  # type: ignore[arg-type]

        return jax.jit(compute, donate_argnums=(0,) if self.reuses_first_input else ()).lower(*inputs)


class _Kept:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.executable: Compiled | None = None


_kept: OrderedDict[Hashable, _Kept] = OrderedDict()
_lock = threading.Lock()
_process_that_started_jax: int | None = None


def _keep(key: Hashable) -> _Kept:
    """The place for an executable. The one that was used longest ago makes room."""
    with _lock:
        kept = _kept.setdefault(key, _Kept())
        _kept.move_to_end(key)
        while len(_kept) > MOST_KEPT:
            _kept.popitem(last=False)
        return kept


def platform() -> str:
    """The kind of device that this thread computes on: "cpu", "gpu" or "tpu"."""
    _refuse_fork()
    chosen = jax.default_device.value
    if chosen is None:
        return jax.default_backend()
    return chosen if isinstance(chosen, str) else chosen.platform


@contextmanager
def computing(dtype: DTypeLike) -> Iterator[None]:
    """The rules that programs are written for. They hold in this thread alone, whatever the user's own are."""
    _refuse_fork()
    with (
        jax.enable_x64(np.dtype(dtype) == np.float64),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
    ):
        yield


def _refuse_fork() -> None:
    """A forked process would wait for ever on the threads of its parent's JAX."""
    global _process_that_started_jax
    if _process_that_started_jax is None:
        _process_that_started_jax = os.getpid()
    if _process_that_started_jax != os.getpid():
        raise SettingError(
            "This process was forked from one that has trained, which JAX does not survive. It can predict, but to "
            'train, start workers by spawning: ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")).'
        )
