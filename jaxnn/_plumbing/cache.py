"""The folder of compiled programs: private to the user, bounded in size, and never a reason to fail."""

import hashlib
import os
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

import platformdirs

from jaxnn._plumbing.warn import warn

MOST_BYTES = 2**28
SUFFIX = ".jaxnn-program"  # other files in the folder are left alone
SEAL_BYTES = hashlib.sha256().digest_size

_chosen: Path | None = None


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


def read(name: str) -> bytes | None:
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


def write(name: str, content: bytes) -> None:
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
