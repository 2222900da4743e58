"""Writing and reading the zip. Whatever is wrong with a file, the result is a `FileError` that names it."""

import functools
import io
import json
import math
import os
import zipfile
from pathlib import Path
from typing import BinaryIO

import msgspec
import numpy as np

import jaxnn
from jaxnn._plumbing.atomic import replacing
from jaxnn.errors import FileError, LimitError, SettingError
from jaxnn.results.fitted import Fitted
from jaxnn.results.repetitions import Repetitions
from jaxnn.storage import format_1
from jaxnn.storage.checks import check_model
from jaxnn.storage.decode import Decoder
from jaxnn.storage.encode import encode
from jaxnn.storage.functions import OwnFunctions
from jaxnn.storage.schema import VERSION

FORMAT = "jaxnn"
UPGRADES = {1: format_1.upgrade}  # by version: from its "model" to that of the next
MANIFEST = "model.json"
MAX_BYTES = 2 * 2**30
MAX_MANIFEST_BYTES = 256 * 2**20
_FOREIGN = "it is not a jaxnn model, or it is incomplete. Model files come from model.save or jaxnn fit -o."


def save(model: Fitted | Repetitions, path: str | os.PathLike[str]) -> None:
    """The same model gives the same bytes."""
    _require_path(path)
    names: dict[bytes, str] = {}

    def store(array: np.ndarray) -> str:
        """Equal arrays share an entry."""
        buffer = io.BytesIO()
        np.lib.format.write_array(buffer, np.asarray(array, order="C"), version=(1, 0), allow_pickle=False)
        return names.setdefault(buffer.getvalue(), f"arrays/{len(names)}.npy")

    tree = msgspec.to_builtins(encode(model), enc_hook=store)
    document = {"format": FORMAT, "version": VERSION, "written_by": jaxnn.__version__, "model": tree}
    manifest = json.dumps(document, allow_nan=False, separators=(",", ":")).encode()
    if len(manifest) > MAX_MANIFEST_BYTES or len(manifest) + sum(map(len, names)) > MAX_BYTES:
        raise LimitError(f"Cannot write {path}: the model is too large. {_limits()} Use fewer restarts or levels.")
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for data, name in [(manifest, MANIFEST), *names.items()]:
            archive.writestr(zipfile.ZipInfo(name), data)


def load(path: str | os.PathLike[str], own: OwnFunctions) -> Fitted | Repetitions:
    """What `save` wrote, in this release or an earlier one."""
    _require_path(path)
    try:
        with Path(path).expanduser().open("rb") as file:
            return _read(file, own)
    except FileError as error:
        raise FileError(f"Cannot load {path}: {error}") from error.__cause__
    except OSError as error:
        raise FileError(f"Cannot load {path}: {str(error.strerror or error).lower()}.") from error
    except Exception as error:  # zipfile, json, NumPy and the classes each have their own ways to object
        cause = str(error).rstrip(".")[:200]
        raise FileError(f"Cannot load {path}: it is damaged ({cause}). Copy or save it again.") from error


def _require_path(path: object) -> None:
    if not isinstance(path, str | os.PathLike):
        raise SettingError(f"Give the path of a model file, not a {type(path).__name__}.")


def _limits() -> str:
    return f"A model file holds at most {MAX_BYTES >> 30} GiB, with {MAX_MANIFEST_BYTES >> 20} MiB of JSON."


def _read(file: BinaryIO, own: OwnFunctions) -> Fitted | Repetitions:
    if not zipfile.is_zipfile(file):
        raise FileError(_FOREIGN)
    with zipfile.ZipFile(file) as archive:
        if MANIFEST not in archive.namelist():
            raise FileError(_FOREIGN)
        _check_size(archive, os.fstat(file.fileno()).st_size)
        document = json.loads(_entry(archive, MANIFEST))
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise FileError(_FOREIGN)
        version = document["version"]
        if version > VERSION:
            raise FileError(
                f"it has format version {version}, from a newer jaxnn. This one, {jaxnn.__version__}, reads up to "
                f"version {VERSION}. Upgrade jaxnn."
            )
        if version != VERSION and version not in UPGRADES:
            raise ValueError(f"there is no format version {version}")
        fetch = functools.cache(lambda name: _array(_entry(archive, name)))
        tree = document["model"]
        for older in range(version, VERSION):
            tree = UPGRADES[older](tree, fetch)
        model = Decoder(fetch, own).decode(tree)
    check_model(model)
    own.require_all_used()
    return model


def _check_size(archive: zipfile.ZipFile, packed: int) -> None:
    """`save` compresses nothing, but a file may have been unpacked and zipped again."""
    size = sum(entry.file_size for entry in archive.infolist())
    if size > MAX_BYTES or archive.getinfo(MANIFEST).file_size > MAX_MANIFEST_BYTES:
        raise FileError(f"it is too large, at {size >> 20:,} MiB. {_limits()}")
    if size > max(16 * 2**20, 10 * packed):
        raise FileError(
            f"its {packed:,} bytes would unpack to {size >> 20:,} MiB, which is too large for a real model."
        )


def _entry(archive: zipfile.ZipFile, name: str) -> bytes:
    entry = archive.getinfo(name)
    # Only with these methods, and only when asked for a number of bytes, does zipfile unpack no more than that.
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{name} is compressed in an unknown way")
    with archive.open(entry) as file:
        return file.read(entry.file_size)


def _array(data: bytes) -> np.ndarray:
    """Unlike `np.load`, this allocates nothing on the word of the header."""
    file = io.BytesIO(data)
    np.lib.format.read_magic(file)
    shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(file)
    if dtype.kind not in "biuf" or math.prod(shape) * dtype.itemsize != len(data) - file.tell():
        raise ValueError(f"an array claims to be {dtype} of shape {shape}, but has {len(data):,} bytes")
    array = np.frombuffer(data, dtype, offset=file.tell()).reshape(shape, order="F" if is_fortran else "C")
    return array.astype(dtype.newbyteorder("="))
