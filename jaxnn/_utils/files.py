"""Atomic file writes: a file is either complete or untouched, and a killed process leaves no litter."""

import os
import secrets
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from jaxnn.errors import FileError

_DRAFT = ".jaxnn-{}.tmp"
_SECONDS_TO_LOCK = 60  # an empty draft that is younger may not have been locked yet


if sys.platform != "win32":
    import fcntl


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a binary file that takes the place of `path` once the block ends without an error.

    An existing file keeps its permissions and a link keeps its target. An `OSError` becomes a `FileError`.
    """
    target = Path(path).expanduser()
    try:
        if target.exists() and not target.is_file():  # a pipe or a device is written to, never replaced
            with target.open("wb") as file:
                yield file
        else:
            with _drafting(Path(os.path.realpath(target))) as file:
                yield file
    except FileNotFoundError as error:
        raise FileError(f"Cannot write {path}: its folder does not exist.") from error
    except OSError as error:
        raise FileError(f"Cannot write {path}: {error.strerror or error}.") from error


def require_writable(folder: Path) -> None:
    """Raise an `OSError` unless a file can be made in a folder. On Windows, `tempfile` would retry almost forever."""
    probe = folder / _DRAFT.format(secrets.token_hex(8))
    probe.touch(exist_ok=False)
    probe.unlink()


@contextmanager
def _drafting(target: Path) -> Iterator[BinaryIO]:
    """Write a draft, and rename it to `target`. On Linux it has no name until then, and so dies with its process."""
    _remove_abandoned_drafts(target.parent)
    draft = target.with_name(_DRAFT.format(secrets.token_hex(8)))
    nameless = _open_nameless(target.parent)
    try:
        with nameless or draft.open("xb") as file:
            with suppress(OSError):  # some network file systems have no locks
                _lock(file)
            if target.exists():
                os.chmod(_path_of(file) if nameless else draft, stat.S_IMODE(target.stat().st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
            if nameless:  # only with a descriptor does Python ask for the link to be followed
                os.link(_path_of(file), draft, src_dir_fd=file.fileno())
            if sys.platform == "win32":  # which cannot rename an open file
                file.close()
            os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def _open_nameless(folder: Path) -> BinaryIO | None:
    if not hasattr(os, "O_TMPFILE") or not os.path.isdir("/proc/self/fd"):
        return None
    try:
        return open(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
    except OSError:
        return None


def _path_of(file: BinaryIO) -> str:
    return f"/proc/self/fd/{file.fileno()}"


def _lock(file: BinaryIO) -> None:
    """Mark a draft as in use, or fail if it is. Windows needs no mark, since it does not delete an open file."""
    if sys.platform != "win32":
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _remove_abandoned_drafts(folder: Path) -> None:
    for draft in folder.glob(_DRAFT.format("[0-9a-f]" * 16)):
        with suppress(OSError):
            status = draft.lstat()
            may_be_new = status.st_size == 0 and time.time() - status.st_mtime < _SECONDS_TO_LOCK
            if stat.S_ISREG(status.st_mode) and not may_be_new:
                with draft.open("r+b") as file:
                    _lock(file)
                draft.unlink()
