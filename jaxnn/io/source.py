"""The options for reading a file, and the first steps: loading its bytes, unpacking and decoding them."""

import gzip
import io
import logging
import os
import re
import sys
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

import pandas as pd

from jaxnn.errors import FileError, LimitError, SettingError
from jaxnn.io.conventions import other_gaps

Missing = str | float | Iterable[str | float] | None

Source = str | os.PathLike[str] | BinaryIO

_USUAL_ENCODINGS = ("utf-8", "windows-1252")
_NAME_ENCODING = "name its encoding with encoding= (--encoding)"

logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())  # it would print what our error says better


@dataclass(frozen=True)
class ReadOptions:
    """What to assume about a file where its content does not tell. See `read_table`."""

    sheet: str | int | None = None
    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    dayfirst: bool | None = None
    yearfirst: bool | None = None
    missing: Missing = None
    header: bool | None = None
    skip: int | None = None

    def __post_init__(self) -> None:
        for setting in ("decimal", "delimiter", "encoding"):
            value = getattr(self, setting)
            if not isinstance(value, str | None):
                raise SettingError(f"{setting} must be text, not {value!r}.")
        for setting in ("dayfirst", "yearfirst", "header"):
            value = getattr(self, setting)
            if not pd.api.types.is_scalar(value) or value not in (None, True, False):
                raise SettingError(f"{setting} must be True or False, not {value!r}.")
        if self.skip is not None and not (pd.api.types.is_integer(self.skip) and self.skip >= 0):
            raise SettingError(f"skip must be the number of lines above the header, not {self.skip!r}.")
        if self.decimal not in (None, ".", ","):
            raise SettingError(f'decimal must be "." or ",", not {self.decimal!r}.')
        if self.yearfirst and self.dayfirst:
            raise SettingError("yearfirst=True and dayfirst=True contradict each other. Leave one out.")
        delimiter = self.delimiter_character
        if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
            raise SettingError(f'delimiter must be one character, such as ";", or "tab", not {delimiter!r}.')
        object.__setattr__(self, "missing", self.missing_spellings)  # an iterator can be read only once

    @property
    def delimiter_character(self) -> str | None:
        """The delimiter itself, where it was given by name."""
        return "\t" if self.delimiter in ("tab", "\\t") else self.delimiter

    @property
    def order(self) -> str | None:
        """The order of day, month and year that was asked for."""
        if self.yearfirst:
            return "ymd"
        if self.dayfirst is None:
            return None
        return "dmy" if self.dayfirst else "mdy"

    @property
    def missing_spellings(self) -> tuple[str, ...]:
        """`missing` as text."""
        return other_gaps(self.missing)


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
