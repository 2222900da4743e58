"""What all parsers share: the spellings of a missing value, a column's conventions, and a parsed column."""

import json
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from jaxnn.errors import DataError
from jaxnn.io.timezones import in_zone

MISSING = ("", "NA")  # missing in any column
QUOTED_NA = "NA\x01"  # stands for an NA in quotes, which R writes for the text and not for a missing value

_WORDS = ("N/A", "n.a.", "NaN", "-nan", "NaT", "null", "None", "nil", "missing", "#N/A", "#NA", "<NA>", "\\N", "n.d.")
_SIGNS = ("?", ".", "..", "...", "…", "-", "--", "–", "—", ":")
NO_VALUE = frozenset(  # missing among numbers, dates and Booleans
    spelling
    for word in (*MISSING, QUOTED_NA, *_WORDS, *_SIGNS)
    for spelling in (word, word.lower(), word.upper(), word.title())
)

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d)?)?")

Array: TypeAlias = np.ndarray | ExtensionArray


@dataclass(frozen=True)
class Conventions:
    """How a column writes numbers and dates, where one cell does not tell. None means that no cell showed it."""

    decimal: str | None = None  # the decimal mark: "." or ","
    grouped: bool | None = None  # whether the other one parts thousands
    order: str | None = None  # in 01/02/03: "dmy", "mdy" or "ymd"
    # The first of the hundred years that two digits stand for.
    first_year: int | None = None
    # The minutes by which the latest time was ahead of UTC, and so is a new time that does not say.
    utc_offset: int | None = None

    def otherwise(self, fallback: "Conventions") -> "Conventions":
        """These conventions, and those of `fallback` where these are open."""
        known = {name: value for name, value in vars(self).items() if value is not None}
        return replace(fallback, **known)


OPEN = Conventions()  # nothing is known


def note_conventions(table: pd.DataFrame, conventions: Mapping[str, Conventions]) -> None:
    """Store a file's conventions in its table, so that a model fitted on it reads later files alike."""
    settled = {name: vars(one) for name, one in conventions.items() if one != OPEN}
    if settled:  # as one text, since pandas copies a table's attributes to each column that is taken from it
        table.attrs["jaxnn"] = json.dumps(settled)


def conventions_of(table: pd.DataFrame) -> dict[str, Conventions]:
    """The conventions that `note_conventions` stored, by column."""
    return {name: Conventions(**fields) for name, fields in json.loads(table.attrs.get("jaxnn", "{}")).items()}


class AmbiguousCell(DataError):
    """A cell has two readings, and the rest of its column does not decide."""

    def __init__(self, message: str, cell: str = "") -> None:
        super().__init__(message)
        self.cell = cell


def other_gaps(missing: object) -> tuple[str, ...]:
    """The `missing` setting, one value or several, as spellings."""
    if missing is None:
        return ()
    spellings = missing if isinstance(missing, Iterable) and not isinstance(missing, str) else [missing]
    return tuple(str(spelling).strip() for spelling in spellings)


def are_two_letter_codes(labels: Iterable[object]) -> bool:
    """Whether labels are codes such as US and EU, among which NA is Namibia or North America, and is not missing."""
    codes = set(labels).difference(MISSING)
    return bool(codes) and all(isinstance(code, str) and re.fullmatch("[A-Z]{2}", code) for code in codes)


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
    """A typed column and its conventions, which are `assumed` if no cell proved the decimal mark or date order."""

    values: Array
    settled: Conventions = OPEN
    assumed: bool = False
    zone: str | None = None  # of times that were written with offsets; their `values` are in UTC
    doubt: str = ""  # a warning, if the century of two-digit years is a guess

    @property
    def column(self) -> Array:
        """The values as a table holds them."""
        return self.values if self.zone is None else in_zone(self.values, self.zone).array


def fold_case(text: str) -> str:
    """The form in which two names, or two levels, that differ only by letter case or outer spaces are equal."""
    return unicodedata.normalize("NFC", text.strip().casefold())
