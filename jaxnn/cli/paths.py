"""Checks an output's path before the work that would fill it."""

import os
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from jaxnn.errors import FileError


def check_outputs(outputs: Iterable[str | None], inputs: Iterable[str]) -> None:
    """Each output that was given must be writable, and neither an input nor another output."""
    inputs = list(inputs)
    taken = set()
    for name in (name for name in outputs if name is not None):
        path = Path(os.path.realpath(os.path.expanduser(name)))
        if name == "-":
            raise FileError("Only predictions can go to standard output. Give a file's name in place of -.")
        if path.is_dir() or name.endswith(("/", os.sep)):
            raise FileError(f"Cannot write {name}: it is a folder. Name a file in it.")
        if os.path.exists(name) and not os.path.isfile(name):  # a pipe or a device
            continue
        if path in taken or any(_is_same(path, source) for source in inputs):
            raise FileError(f"Cannot write {name}: that would overwrite a file that this command uses. Name another.")
        if path.exists() and not os.access(path, os.W_OK):
            raise FileError(f"Cannot write {name}: it is read-only.")
        try:
            tempfile.TemporaryFile(dir=path.parent).close()
        except OSError as error:
            reason = "its folder does not exist" if isinstance(error, FileNotFoundError) else error.strerror
            raise FileError(f"Cannot write {name}: {reason}.") from error
        taken.add(path)


def _is_same(path: Path, source: str) -> bool:
    with suppress(OSError):
        return os.path.samestat(path.stat(), os.stat(0 if source == "-" else os.path.expanduser(source)))
    return False
