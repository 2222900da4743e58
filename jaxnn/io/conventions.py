"""A column whose text has been read.

The ways to write a gap.

When two names are the same.

How a column writes its numbers and dates, where that cannot be told from one cell.
"""

import json
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from typing import TypeAlias

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from jaxnn._utils.stored import stored
from jaxnn.errors import DataError
from jaxnn.io.timezones import in_zone

MISSING = ("", "NA")

QUOTED_NA = "NA\x01"

_WORDS = ("N/A", "n.a.", "NaN", "-nan", "NaT", "null", "None", "nil", "missing", "#N/A", "#NA", "<NA>", "\\N", "n.d.")
_SIGNS = ("?", ".", "..", "...", "…", "-", "--", "–", "—")
NO_VALUE = frozenset(
    spelling
    for word in (*MISSING, QUOTED_NA, *_WORDS, *_SIGNS)
    for spelling in (word, word.lower(), word.upper(), word.title())
)

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d)?)?")

Array: TypeAlias = np.ndarray | ExtensionArray


@dataclass(frozen=True)
class Conventions:
    """What the cells of a column settled. None means that they left it open."""

    decimal: str | None = field(default=None, metadata=stored("decimal"))
    """The decimal mark: "." or ","."""

    grouped: bool | None = field(default=None, metadata=stored("grouped"))
    """Whether the other of those two marks was seen to separate thousands."""

    order: str | None = field(default=None, metadata=stored("order"))
    """The order of day, month and year in a date such as 01/02/03: "dmy", "mdy" or "ymd"."""

    first_year: int | None = field(default=None, metadata=stored("first_year"))
    """The first of the hundred years that two digits stand for."""

    utc_offset: int | None = field(default=None, metadata=stored("utc_offset"))
    """The minutes by which the latest time was ahead of UTC, and so is a new time that does not say."""

    def otherwise(self, fallback: "Conventions") -> "Conventions":
        """These conventions, and those of `fallback` where these are open."""
        known = {name: value for name, value in asdict(self).items() if value is not None}
        return replace(fallback, **known)


OPEN = Conventions()
"""Nothing is settled."""


def note_conventions(table: pd.DataFrame, conventions: Mapping[str, Conventions]) -> None:
    """Lets a table carry what its file settled, so that a model fitted on it reads later files alike."""
    settled = {name: asdict(one) for name, one in conventions.items() if one != OPEN}
    if settled:  # as one text, since pandas copies a table's attributes to each column that is taken from it
        table.attrs["jaxnn"] = json.dumps(settled)


def conventions_of(table: pd.DataFrame) -> dict[str, Conventions]:
    return {name: Conventions(**fields) for name, fields in json.loads(table.attrs.get("jaxnn", "{}")).items()}


class AmbiguousCell(DataError):
    """A cell has two readings, and the rest of its column does not decide."""

    def __init__(self, message: str, cell: str = "") -> None:
        super().__init__(message)
        self.cell = cell


"""The cells that are missing in any column."""
"""Stands for an NA in quotes, which R writes for the text and not for a gap."""
"""The cells that are missing among numbers, dates and Booleans."""


def other_gaps(missing: object) -> tuple[str, ...]:
    """The `missing` setting, one value or several, as spellings."""
    if missing is None:
        return ()
    spellings = missing if isinstance(missing, Iterable) and not isinstance(missing, str) else [missing]
    return tuple(str(spelling).strip() for spelling in spellings)


def is_missing_value(values: np.ndarray, missing: Collection[str]) -> np.ndarray:
    """Which numbers or dates equal one that `missing` spells, so that -999 also covers -999.0."""
    found = np.zeros(len(values), bool)
    for spelling in missing:
        with suppress(ValueError):
            if values.dtype.kind in "iuf":
                found |= values == pd.to_numeric([spelling]).tolist()[0]
            elif values.dtype.kind == "M" and _ISO_DATE.fullmatch(spelling):
                found |= values.astype("datetime64[us]") == np.datetime64(spelling)
    return found


@dataclass(frozen=True, eq=False)
class Parsed:
    """A typed column and what it `settled`. It is `assumed` if its decimal mark or order of dates had no proof."""

    values: Array
    settled: Conventions = OPEN
    assumed: bool = False
    zone: str | None = None  # of times that were written with offsets; their `values` are in UTC

    @property
    def column(self) -> Array:
        """The values as a table holds them."""
        return self.values if self.zone is None else in_zone(self.values, self.zone).array


def fold_case(text: str) -> str:
    """The form in which two names, or two levels, that differ only by letter case or outer spaces are equal."""
    return unicodedata.normalize("NFC", text.strip().casefold())
