"""Executables on disk, each under a name that covers all that decides it."""

import dataclasses
import enum
import functools
import hashlib
import os
import pickle
import platform
from pathlib import Path

import jax
import jaxlib
import numpy as np
from jax.experimental.serialize_executable import deserialize_and_load, serialize
from jax.stages import Compiled

from jaxnn import __version__
from jaxnn._plumbing import cache

PROCESSOR_FACTS = ("model", "flags", "Features", "CPU implementer", "CPU part")  # in /proc/cpuinfo
# With AVX-512, XLA lists these hints among the instructions that a program needs, and then warns at each load that
# the processor lacks them. They only guided the compiler, so a kept program has them switched off.
HINTS = (b"prefer-no-gather", b"prefer-no-scatter")


def _digest_of_code() -> str:
    digest = hashlib.sha256(__version__.encode())
    for path in sorted(Path(__file__).parents[2].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


_CODE = _digest_of_code()  # now, since the files may change while this process runs


def is_spelled_out(value: object) -> bool:
    """Whether its `repr` and jaxnn's code say all about it. Those of a user's function or class do not."""
    kind = type(value)
    is_ours = kind.__module__.startswith("jaxnn.")
    if isinstance(value, tuple):
        return (kind is tuple or is_ours) and all(map(is_spelled_out, value))
    if is_ours and dataclasses.is_dataclass(value):
        return all(field.repr and is_spelled_out(getattr(value, field.name)) for field in dataclasses.fields(value))
    if isinstance(value, enum.Enum):
        return is_ours
    return value is None or kind in (bool, int, float, str, range) or isinstance(value, np.number)


def name_of(description: str, device: jax.Device) -> str:
    """The name of the program that is so described, as this process would compile it for `device`."""
    settings = sorted((name, repr(value)) for name, value in jax.config.values.items() if "cache" not in name)
    versions = (_CODE, jax.__version__, jaxlib.__version__, np.__version__, platform.python_version())
    machine = (_processor(), device.id, device.device_kind, device.client.platform_version)
    facts = (description, settings, os.environ.get("XLA_FLAGS"), versions, machine)
    return hashlib.sha256(repr(facts).encode()).hexdigest()


@functools.cache
def _processor() -> list[str]:
    """What tells this processor from the others that share a home folder."""
    if platform.system() != "Linux":
        return [*platform.uname()]
    with open("/proc/cpuinfo") as lines:
        return [platform.machine(), *sorted({line for line in lines if line.startswith(PROCESSOR_FACTS)})]


def fetch(name: str, device: jax.Device) -> Compiled | None:
    content = cache.read(name)
    if content is None:
        return None
    try:
        code, inputs, outputs = pickle.loads(content)
        return deserialize_and_load(code, inputs, outputs, device.client, execution_devices=[device])
    except Exception:  # whatever the cause, compiling mends it or reports it
        return None


def store(name: str, executable: Compiled) -> None:
    try:
        code, *structures = serialize(executable)
        content = pickle.dumps((without_hints(code), *structures))
    except Exception:  # not every program can be serialized, on every device
        return
    cache.write(name, content)


def without_hints(code: bytes) -> bytes:
    for hint in HINTS:
        code = code.replace(b"+" + hint, b"-" + hint)
    return code
