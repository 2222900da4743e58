"""A disk cache of compiled programs, keyed by a hash of the code, shapes and device.

Its folder is private to the user and bounded in size. A cache that cannot be used costs time, and raises no error.
"""

import dataclasses
import enum
import functools
import hashlib
import importlib.metadata
import os
import pickle
import platform
import secrets
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import jax
import jaxlib
import jaxlib.utils
import numpy as np
import platformdirs
from jax.experimental.serialize_executable import deserialize_and_load, serialize
from jax.stages import Compiled

from jaxnn import __version__
from jaxnn._utils.messages import warn

MAX_BYTES = 2**28
SUFFIX = ".jaxnn-program"  # other files in the folder are left alone
CHECKSUM_BYTES = hashlib.sha256().digest_size
PROCESSOR_FIELDS = ("model", "flags", "Features", "CPU implementer", "CPU part")  # in /proc/cpuinfo
XLA_LOG_LEVELS = {"DEBUG": 0, "INFO": 0, "WARNING": 1, "ERROR": 2, "CRITICAL": 3}  # by `jax_logging_level`

_chosen_folder: Path | None = None
_log_lock = threading.Lock()


def enable_cache(folder: str | os.PathLike[str] | None = None) -> Path | None:
    """Chooses the folder in which compiled programs are kept for later processes, and returns it.

    Without this call it is `JAXNN_CACHE`, or else JAX's own cache folder if that is a local one, or else `jaxnn` in the
    user's cache folder. `JAXNN_CACHE=off` keeps nothing, and gives None. Entries are executable, so a folder that
    others can write is not used: that, or one that cannot be made, gives a warning and None.

    Args:
        folder: It is made if need be. None keeps the present choice.

    Examples:
        >>> folder = jaxnn.enable_cache()
    """
    global _chosen_folder
    if folder:
        _chosen_folder = Path(os.path.expanduser(folder)).absolute()
    try:
        return _private_folder()
    except OSError as error:
        warn(f"Compiled programs will not be kept in {_folder()}: {error}.")
        return None


def cache_key(description: str, device: jax.Device) -> str:
    """A hash of a program's description, and of all else that decides how this process compiles it for `device`."""
    settings = sorted((name, repr(value)) for name, value in jax.config.values.items() if "cache" not in name)
    machine = (_processor(), device.id, device.device_kind, device.client.platform_version)
    facts = (description, settings, os.environ.get("XLA_FLAGS"), _SOURCE_HASH, _versions(), machine)
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def is_identified_by_repr(value: object) -> bool:
    """Whether a value's `repr` and jaxnn's source determine it fully. They do not for a user's function or class."""
    kind = type(value)
    is_ours = kind.__module__.startswith("jaxnn.")
    if isinstance(value, tuple):
        return (kind is tuple or is_ours) and all(map(is_identified_by_repr, value))
    if is_ours and dataclasses.is_dataclass(value):
        fields = dataclasses.fields(value)
        return all(field.repr and is_identified_by_repr(getattr(value, field.name)) for field in fields)
    if isinstance(value, enum.Enum):
        return is_ours
    return value is None or kind in (bool, int, float, str, range) or isinstance(value, np.number)


def load(key: str, device: jax.Device) -> Compiled | None:
    """The cached executable, or None if it has to be compiled."""
    content = read_entry(key)
    if content is None:
        return None
    try:
        code, inputs, outputs = pickle.loads(content)
        # With AVX-512, XLA takes two of its own tuning hints for instructions that the processor lacks, and logs a
        # false alarm about SIGILL. The key covers the processor, so no true alarm is lost.
        with _silence_xla():
            return deserialize_and_load(code, inputs, outputs, device.client, execution_devices=[device])
    except Exception:  # whatever the cause, compiling mends it or reports it
        return None


def store(key: str, executable: Compiled) -> None:
    try:
        content = pickle.dumps(serialize(executable))
    except Exception:  # not every program can be serialized, on every device
        return
    write_entry(key, content)


@contextmanager
def _silence_xla() -> Iterator[None]:
    """Turns XLA's log off. Its level cannot be read, so it is restored from the two settings that JAX sets it by."""
    from_environment = os.environ.get("TF_CPP_MIN_LOG_LEVEL", "")
    default = int(from_environment) if from_environment.isdecimal() else 0
    level = XLA_LOG_LEVELS.get(jax.config.values["jax_logging_level"], default)
    with _log_lock:  # the level is the whole process's
        jaxlib.utils.absl_set_min_log_level(XLA_LOG_LEVELS["CRITICAL"])
        try:
            yield
        finally:
            jaxlib.utils.absl_set_min_log_level(level)


def read_entry(key: str) -> bytes | None:
    """An entry's content, or None if it is missing or damaged."""
    with suppress(OSError):
        if folder := _private_folder():
            path = folder / (key + SUFFIX)
            entry = path.read_bytes()
            with suppress(OSError):
                os.utime(path)  # marks it as recently used
            checksum, content = entry[:CHECKSUM_BYTES], entry[CHECKSUM_BYTES:]
            if checksum == _checksum(key, content):
                return content
    return None


def write_entry(key: str, content: bytes) -> None:
    """Writes an entry atomically, if the folder allows. What a killed process leaves is evicted like any entry."""
    with suppress(OSError):
        if folder := _private_folder():
            # Not by `tempfile`, which on Windows retries almost without end in a folder that it may not write.
            draft = folder / (secrets.token_hex(8) + SUFFIX)
            try:
                draft.touch(mode=0o600, exist_ok=False)
                draft.write_bytes(_checksum(key, content) + content)
                draft.replace(folder / (key + SUFFIX))
            finally:
                draft.unlink(missing_ok=True)
            _evict_least_recently_used(folder)


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def _evict_least_recently_used(folder: Path) -> None:
    entries = {path: path.stat() for path in folder.glob("*" + SUFFIX)}
    total = 0
    for path in sorted(entries, key=lambda path: -entries[path].st_mtime_ns):
        total += entries[path].st_size
        if total > MAX_BYTES:
            path.unlink(missing_ok=True)


def _folder() -> Path | None:
    named = os.environ.get("JAXNN_CACHE", "")
    if named.lower() in ("off", "0", "false", "no"):
        return None
    default = named or _local_jax_cache() or platformdirs.user_cache_dir("jaxnn")
    return _chosen_folder or Path(os.path.expanduser(default))


def _local_jax_cache() -> str:
    location = str(jax.config.values["jax_compilation_cache_dir"] or "")
    return "" if "://" in location else location


def _private_folder() -> Path | None:
    folder = _folder()
    if folder is None:
        return None
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = folder.stat()
    if os.name == "posix" and (status.st_uid != os.getuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)):
        raise PermissionError("other users can write to it")
    return folder


@functools.cache
def _versions() -> tuple[str, ...]:
    optax_version = importlib.metadata.version("optax")  # importing optax would slow the fits that do not use it
    return jax.__version__, jaxlib.__version__, optax_version, np.__version__, platform.python_version()


@functools.cache
def _processor() -> list[str]:
    """The processor's model and instruction sets, since unlike machines may share a home folder."""
    if platform.system() != "Linux":
        return [*platform.uname()]
    with open("/proc/cpuinfo") as lines:
        return [platform.machine(), *sorted({line for line in lines if line.startswith(PROCESSOR_FIELDS)})]


def _hash_source() -> str:
    digest = hashlib.sha256(__version__.encode())
    for path in sorted(Path(__file__).parents[2].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


_SOURCE_HASH = _hash_source()  # on import, since the files may change while this process runs
