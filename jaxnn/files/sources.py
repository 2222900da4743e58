"""From a path or an open file to its bytes, and from bytes to text."""

import gzip
import io
import logging
import os
import re
import sys
import zlib
from pathlib import Path
from typing import BinaryIO, NamedTuple

from jaxnn.errors import FileError, LimitError, SettingError

Source = str | os.PathLike[str] | BinaryIO

_USUAL_ENCODINGS = ("utf-8", "windows-1252")
_NAME_ENCODING = "name its encoding with encoding= (--encoding)"

# It would print what the error says better.
logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())


class Text(NamedTuple):
    """A file's text and, if they spell just that in UTF-8, its bytes, which saves encoding it again for pandas."""

    text: str
    utf8: bytes | None = None


def name_of(source: Source) -> str:
    """What a message calls the source."""
    if isinstance(source, str | os.PathLike):
        return "standard input" if source == "-" else os.fspath(source)
    return getattr(source, "name", "the file")


def load(source: Source) -> bytes:
    """All bytes of the source."""
    try:
        if isinstance(source, str | os.PathLike):
            return sys.stdin.buffer.read() if source == "-" else Path(source).expanduser().read_bytes()
        data = source.read() if hasattr(source, "read") else None
    except FileNotFoundError:
        raise FileError("there is no such file.") from None
    except IsADirectoryError:
        raise FileError("it is a folder. Name a file in it.") from None
    except (OSError, ValueError) as error:
        raise FileError(f"{getattr(error, 'strerror', None) or error}.") from error
    if not isinstance(data, bytes):
        raise SettingError(f'Give a path, "-", or a file opened in binary mode, not a {type(source).__name__}.')
    return data


def gunzip(data: bytes, max_bytes: int) -> bytes:
    """The content of a gzip file."""
    unpacked = io.BytesIO()
    try:
        with gzip.open(io.BytesIO(data)) as file:
            while block := file.read(2**20):
                if unpacked.tell() + len(block) > max_bytes:
                    raise LimitError(
                        f"it unpacks to more than {max_bytes >> 20} MiB. If it is a table, unpack it first."
                    )
                unpacked.write(block)
    except (OSError, EOFError, zlib.error) as error:
        raise FileError(f"it is a damaged or incomplete gzip file ({error}).") from error
    return unpacked.getvalue()


def decode(data: bytes, encoding: str | None) -> Text:
    """The text of a file in UTF-8, UTF-16 or Windows-1252, or in the given encoding."""
    decoded = Text(_decode_as(data, encoding)) if encoding else _decode_usual(data)
    text = decoded.text
    head = text[:10_000]
    if len(re.findall(r"[\x00-\x08\x0e-\x19]", head)) > 2 + len(head) // 50:
        raise FileError(f"it is not delimited text, xlsx or Parquet. If it is text, {_NAME_ENCODING}.")
    if "\0" in text or text.startswith("\ufeff"):
        return Text(text.removeprefix("\ufeff").replace("\0", ""))
    return decoded


def _decode_usual(data: bytes) -> Text:
    from bs4 import UnicodeDammit  # slow to import, and only text needs it

    decoded = UnicodeDammit(data, user_encodings=_USUAL_ENCODINGS)
    # Where a library that guesses encodings happens to be installed, it would have been asked.
    is_guessed = decoded.original_encoding not in (*_USUAL_ENCODINGS, decoded.detector.sniffed_encoding)
    if decoded.markup and (decoded.contains_replacement_characters or is_guessed):
        raise FileError(
            "it is not delimited text in UTF-8, UTF-16 or Windows-1252, nor xlsx or Parquet. "
            f"If it is text, {_NAME_ENCODING}."
        )
    return Text(decoded.unicode_markup or "", decoded.markup if decoded.original_encoding == "utf-8" else None)


def _decode_as(data: bytes, encoding: str) -> str:
    try:
        return data.decode(encoding)
    except LookupError:
        raise SettingError(f"encoding={encoding!r} is unknown. Examples are 'utf-8' and 'windows-1250'.") from None
    except UnicodeError as error:
        raise FileError(f"it is not in {encoding} ({error}). Name another with encoding= (--encoding).") from None
