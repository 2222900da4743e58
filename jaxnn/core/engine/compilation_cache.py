"""The folder of compiled programs: private to the user, bounded in size, and never a reason to fail.

Executables on disk, each under a name that covers all that decides it.
"""

import dataclasses
import enum
import functools
import hashlib
import os
import pickle
import platform
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

import jax
import jaxlib
import numpy as np
import platformdirs
from jax.experimental.serialize_executable import deserialize_and_load, serialize
from jax.stages import Compiled

from jaxnn import __version__
from jaxnn._utils.messages import warn

MOST_BYTES = 2**28
SUFFIX = ".jaxnn-program"  # other files in the folder are left alone
SEAL_BYTES = hashlib.sha256().digest_size

_chosen: Path | None = None

PROCESSOR_FACTS = ("model", "flags", "Features", "CPU implementer", "CPU part")  # in /proc/cpuinfo
# With AVX-512, XLA lists these hints among the instructions that a program needs, and then warns at each load that
# the processor lacks them. They only guided the compiler, so a kept program has them switched off.
HINTS = (b"prefer-no-gather", b"prefer-no-scatter")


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
    global _chosen
    if folder:
        _chosen = Path(os.path.expanduser(folder)).absolute()
    try:
        return _private_folder()
    except OSError as error:
        warn(f"Compiled programs will not be kept in {_folder()}: {error}.")
        return None


def read_entry(name: str) -> bytes | None:
    """An entry, or None if it is missing or damaged."""
    with suppress(OSError):
        if folder := _private_folder():
            path = folder / (name + SUFFIX)
            sealed = path.read_bytes()
            with suppress(OSError):
                os.utime(path)  # those used longest ago are the first to go
            if sealed[:SEAL_BYTES] == _seal(name, sealed[SEAL_BYTES:]):
                return sealed[SEAL_BYTES:]
    return None


def write_entry(name: str, content: bytes) -> None:
    """Puts an entry in place at once, if the folder allows. What a killed process leaves ages out like any entry."""
    with suppress(OSError):
        if folder := _private_folder():
            descriptor, temporary = tempfile.mkstemp(SUFFIX, dir=folder)
            try:
                with open(descriptor, "wb") as file:
                    file.write(_seal(name, content) + content)
                os.replace(temporary, folder / (name + SUFFIX))
            finally:
                Path(temporary).unlink(missing_ok=True)
            _make_room(folder)


def _seal(name: str, content: bytes) -> bytes:
    return hashlib.sha256(name.encode() + content).digest()


def _make_room(folder: Path) -> None:
    entries = {path: path.stat() for path in folder.glob("*" + SUFFIX)}
    total = 0
    for path in sorted(entries, key=lambda path: -entries[path].st_mtime_ns):
        total += entries[path].st_size
        if total > MOST_BYTES:
            path.unlink(missing_ok=True)


def _folder() -> Path | None:
    named = os.environ.get("JAXNN_CACHE", "")
    if named.lower() in ("off", "0", "false", "no"):
        return None
    return _chosen or Path(os.path.expanduser(named or _folder_of_jax() or platformdirs.user_cache_dir("jaxnn")))


def _folder_of_jax() -> str:
    import jax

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
    content = read_entry(name)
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
    write_entry(name, content)


def without_hints(code: bytes) -> bytes:
    for hint in HINTS:
        code = code.replace(b"+" + hint, b"-" + hint)
    return code
