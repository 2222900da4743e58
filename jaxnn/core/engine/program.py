"""Compiling, keeping and dropping what JAX runs. Nothing else in jaxnn calls `jax.jit`."""

import hashlib
import os
import re
import secrets
import threading
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import ClassVar, Generic, TypeAlias, TypeVar

import jax
import numpy as np
from jax.stages import Compiled, Lowered
from numpy.typing import DTypeLike

from jaxnn._utils.arrays import standard_promotion
from jaxnn.core.engine import compilation_cache
from jaxnn.errors import SettingError

Inputs = TypeVar("Inputs")
Outputs = TypeVar("Outputs")
Options: TypeAlias = dict[str, bool | int]

MOST_KEPT = 50  # executables: each holds hundreds of memory maps, of which a process may have only so many
# On a CPU these cut the time to compile by a sixth, and the programs run as fast.
CPU_OPTIONS: Options = {"xla_backend_optimization_level": 1, "xla_llvm_disable_expensive_passes": True}
# These cut it by another third, and the programs run about a tenth slower.
HASTY_OPTIONS: Options = {"xla_cpu_use_fusion_emitters": False, "xla_cpu_parallel_codegen_split_count": 2}
# A GPU would otherwise add up a level's gradients in any order, and pick its kernels by the clock, so the same seed
# would give other models. Without those trials it also compiles two to four times as fast.
GPU_OPTIONS: Options = {"xla_gpu_deterministic_ops": True}
_lock = threading.Lock()
_process_that_started_jax: int | None = None


class Program(ABC, Generic[Inputs, Outputs]):
    """A pure function of arrays, as a frozen dataclass whose fields are all that is static about it.

    Those fields, the shapes and types of the inputs, and the device decide a compilation. Equal ones share it,
    within a process and through the cache on disk.
    """

    reuses_first_input: ClassVar[bool] = False  # whether the outputs may overwrite it

    @property
    def is_brief(self) -> bool:
        """Whether it is likely to spend less time running than compiling."""
        return True

    @abstractmethod
    def compute(self, inputs: Inputs) -> Outputs:
        """What is traced. `inputs` is a named tuple of pytrees."""

    def __call__(self, inputs: Inputs) -> Outputs:
        """Runs it, inside `computing`."""
        assert isinstance(inputs, tuple)
        return self.executable(inputs)(*inputs)

    def executable(self, inputs: Inputs) -> Compiled:
        """What runs it on the fields of any inputs of these shapes."""
        assert isinstance(inputs, tuple)
        leaves, structure = jax.tree.flatten(inputs)
        shapes = tuple((leaf.shape, leaf.dtype) for leaf in leaves)
        kept = _keep((self, structure, shapes, jax.enable_x64.value, jax.default_device.value))
        with kept.lock:  # so that workers that need it at the same time compile it once
            if kept.executable is None or kept.is_in_doubt:
                self._provide(kept, inputs, layout=repr((structure, shapes, self._options())))
            assert kept.executable is not None
            return kept.executable

    def source(self, inputs: Inputs) -> str:
        """What it computes, as StableHLO."""
        return _text(self._lower(inputs))

    def _provide(self, kept: "_Kept", inputs: Inputs, layout: str) -> None:
        """Loads or compiles the executable. A user's own function is known only by what it computes."""
        lowered = None if compilation_cache.is_spelled_out(self) else self._lower(inputs)
        device = _device()
        name = compilation_cache.cache_key(layout + (repr(self) if lowered is None else _text(lowered)), device)
        if name != kept.name:
            kept.executable = compilation_cache.load(name, device) or self._compile(
                lowered or self._lower(inputs), name
            )
        kept.name = name
        kept.has_users_code = lowered is not None
        kept.is_in_doubt = False

    def _options(self) -> Options:
        if platform() != "cpu":
            return GPU_OPTIONS
        return CPU_OPTIONS | HASTY_OPTIONS if self.is_brief else CPU_OPTIONS

    def _compile(self, lowered: Lowered, name: str) -> Compiled:
        executable = _with_known_options(lowered, self._options())
        if "custom_call" not in lowered.as_text():  # which would lead to code that only this process has
            compilation_cache.store(name, executable)
        return executable

    def _lower(self, inputs: Inputs) -> Lowered:
        assert isinstance(inputs, tuple)

        # A function of its own, so that JAX's caches forget it together with the executable.
        def compute(*fields: object) -> Outputs:
            return self.compute(type(inputs)(*fields))  # type: ignore[arg-type]

        # And a name of its own, so that it never comes from JAX's cache on disk, whose programs cannot be stored again.
        compute.__name__ = f"program_{secrets.token_hex(8)}"
        return jax.jit(compute, donate_argnums=(0,) if self.reuses_first_input else ()).lower(*inputs)


def _text(lowered: Lowered) -> str:
    """Later releases of JAX keep the large arrays that a function reads beside its text, and offer no other way in."""
    constants = [np.asarray(as_numbers(array)) for array in lowered._lowering.const_args]  # type: ignore[arg-type]
    digests = [hashlib.sha256(array.tobytes()).hexdigest() for array in constants]
    return "\n".join([re.sub(r"program_[0-9a-f]{16}", "program", lowered.as_text()), *digests])


def is_key(array: jax.Array) -> bool:
    return jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)


def as_numbers(array: jax.Array) -> jax.Array:
    """NumPy cannot hold a random key, only its bits."""
    return jax.random.key_data(array) if is_key(array) else array


def _with_known_options(lowered: Lowered, options: Options) -> Compiled:
    """Options come and go between releases of jaxlib, which names the first one that it does not know."""
    try:
        return lowered.compile(options)  # type: ignore[arg-type]
    except jax.errors.JaxRuntimeError as error:
        known = {option: value for option, value in options.items() if option not in str(error)}
        if known == options:
            raise
        return _with_known_options(lowered, known)


class _Kept:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.executable: Compiled | None = None
        self.name = ""
        self.has_users_code = False
        self.is_in_doubt = False


_kept: OrderedDict[Hashable, _Kept] = OrderedDict()


def _keep(key: Hashable) -> _Kept:
    """The place for an executable. The one that was used longest ago makes room."""
    with _lock:
        kept = _kept.setdefault(key, _Kept())
        _kept.move_to_end(key)
        while len(_kept) > MOST_KEPT:
            _kept.popitem(last=False)
        return kept


def retrace_user_code() -> None:
    """Has each user's function traced again before its next use, since a variable that it reads may have changed."""
    with _lock:
        for kept in _kept.values():
            kept.is_in_doubt = kept.has_users_code


def _device() -> jax.Device:
    chosen = jax.default_device.value
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]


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
    with jax.enable_x64(np.dtype(dtype) == np.float64), standard_promotion():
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
