"""Compiles JAX programs, and caches them in memory and on disk. Nothing else in jaxnn calls `jax.jit`."""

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
Options: TypeAlias = dict[str, bool | int | str]

MAX_IN_MEMORY = 50  # executables: each holds hundreds of memory maps, of which a process may have only so many
CPU_OPTIONS: Options = {
    "xla_cpu_prefer_vector_width": 512,  # bits, where the processor has them
    # These cut the time to compile by a sixth, and the programs run as fast.
    "xla_backend_optimization_level": 1,
    "xla_llvm_disable_expensive_passes": True,
    # It would make a kernel of each constant factor in a step, and every kernel takes as long to compile.
    "xla_disable_hlo_passes": "while-loop-invariant-code-motion",
}
# These cut it by another third, and the programs run about a tenth slower.
FAST_COMPILE_OPTIONS: Options = {"xla_cpu_use_fusion_emitters": False, "xla_cpu_parallel_codegen_split_count": 2}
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

    donates_first_input: ClassVar[bool] = False  # whether the outputs may overwrite it

    @property
    def is_brief(self) -> bool:
        """Whether it is likely to spend less time running than compiling."""
        return True

    @abstractmethod
    def compute(self, inputs: Inputs) -> Outputs:
        """The function that is traced. `inputs` is a named tuple of pytrees."""

    def __call__(self, inputs: Inputs) -> Outputs:
        """Runs the program. Call it inside `computing`."""
        assert isinstance(inputs, tuple)
        return self.executable(inputs)(*inputs)

    def executable(self, inputs: Inputs) -> Compiled:
        """The executable for inputs of these shapes, which takes their fields as its arguments."""
        assert isinstance(inputs, tuple)
        leaves, structure = jax.tree.flatten(inputs)
        shapes = tuple((leaf.shape, leaf.dtype) for leaf in leaves)
        entry = _entry((self, structure, shapes, jax.enable_x64.value, jax.default_device.value))
        with entry.lock:  # so that workers that need it at the same time compile it once
            if entry.executable is None or entry.may_be_stale:
                self._load_or_compile(entry, inputs, layout=repr((structure, shapes, self._options())))
            assert entry.executable is not None
            return entry.executable

    def source(self, inputs: Inputs) -> str:
        """The program's text in StableHLO."""
        return _text(self._lower(inputs))

    def _load_or_compile(self, entry: "_Entry", inputs: Inputs, layout: str) -> None:
        """A program with a user's function in it is traced first, since only its text identifies it."""
        lowered = None if compilation_cache.is_identified_by_repr(self) else self._lower(inputs)
        device = _device()
        key = compilation_cache.cache_key(layout + (repr(self) if lowered is None else _text(lowered)), device)
        if key != entry.key:
            entry.executable = compilation_cache.load(key, device) or self._compile(lowered or self._lower(inputs), key)
        entry.key = key
        entry.has_user_code = lowered is not None
        entry.may_be_stale = False

    def _options(self) -> Options:
        if platform() != "cpu":
            return GPU_OPTIONS
        return CPU_OPTIONS | FAST_COMPILE_OPTIONS if self.is_brief else CPU_OPTIONS

    def _compile(self, lowered: Lowered, key: str) -> Compiled:
        executable = _with_known_options(lowered, self._options())
        if "custom_call" not in lowered.as_text():  # which would lead to code that only this process has
            compilation_cache.store(key, executable)
        return executable

    def _lower(self, inputs: Inputs) -> Lowered:
        assert isinstance(inputs, tuple)

        # A function of its own, so that JAX's caches forget it together with the executable.
        def compute(*fields: object) -> Outputs:
            return self.compute(type(inputs)(*fields))  # type: ignore[arg-type]

        # And a name of its own, so that it never comes from JAX's cache on disk, whose programs cannot be stored again.
        compute.__name__ = f"program_{secrets.token_hex(8)}"
        return jax.jit(compute, donate_argnums=(0,) if self.donates_first_input else ()).lower(*inputs)


def _text(lowered: Lowered) -> str:
    """The StableHLO, and hashes of the large constants that later releases of JAX keep outside of it."""
    constants = [np.asarray(key_bits(array)) for array in lowered._lowering.const_args]  # type: ignore[arg-type]
    digests = [hashlib.sha256(array.tobytes()).hexdigest() for array in constants]
    return "\n".join([re.sub(r"program_[0-9a-f]{16}", "program", lowered.as_text()), *digests])


def is_key(array: jax.Array) -> bool:
    return jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)


def key_bits(array: jax.Array) -> jax.Array:
    """A random key's bits, which NumPy can hold. Other arrays are returned unchanged."""
    return jax.random.key_data(array) if is_key(array) else array


def _with_known_options(lowered: Lowered, options: Options) -> Compiled:
    """Compiles without the options that this release of jaxlib lacks, of which its error names the first."""
    try:
        return lowered.compile(options)  # type: ignore[arg-type]
    except jax.errors.JaxRuntimeError as error:
        known = {option: value for option, value in options.items() if option not in str(error)}
        if known == options:
            raise
        return _with_known_options(lowered, known)


class _Entry:
    """An executable in memory, with its key in the compilation cache."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.executable: Compiled | None = None
        self.key = ""
        self.has_user_code = False
        self.may_be_stale = False


_in_memory: OrderedDict[Hashable, _Entry] = OrderedDict()


def _entry(key: Hashable) -> _Entry:
    """The entry for this key, new if need be. The least recently used one is evicted."""
    with _lock:
        entry = _in_memory.setdefault(key, _Entry())
        _in_memory.move_to_end(key)
        while len(_in_memory) > MAX_IN_MEMORY:
            _in_memory.popitem(last=False)
        return entry


def retrace_user_code() -> None:
    """Has each user's function traced again before its next use, since a variable that it reads may have changed."""
    with _lock:
        for entry in _in_memory.values():
            entry.may_be_stale = entry.has_user_code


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


def is_running_on_cpu() -> bool:
    """Whether this very process has started JAX for a program, and this thread computes on the CPU."""
    return _process_that_started_jax == os.getpid() and platform() == "cpu"


@contextmanager
def computing(dtype: DTypeLike) -> Iterator[None]:
    """Sets the precision and the promotion rules that programs are written for, and enables jit, in this thread."""
    _refuse_fork()
    with jax.enable_x64(np.dtype(dtype) == np.float64), standard_promotion(), jax.disable_jit(False):
        yield


def _refuse_fork() -> None:
    """Raises an error in a forked process, which would wait for ever on its parent's JAX threads."""
    global _process_that_started_jax
    if _process_that_started_jax is None:
        _process_that_started_jax = os.getpid()
    if _process_that_started_jax != os.getpid():
        raise SettingError(
            "This process was forked from one that has trained, which JAX does not survive. It can predict, but to "
            'train, start workers by spawning: ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")).'
        )
