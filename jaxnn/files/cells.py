"""From a column of text to the numbers, dates, Booleans or categories that it spells."""

import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import compress, islice
from typing import Literal

import numpy as np
import pandas as pd

from jaxnn.files import numbers
from jaxnn.files.conventions import OPEN, Conventions
from jaxnn.files.dates import read_dates
from jaxnn.files.missing import MISSING, NO_VALUE, QUOTED_NA, is_missing_value
from jaxnn.files.numbers import is_number
from jaxnn.files.parsed import Array, Parsed
from jaxnn.files.year_ranges import are_year_ranges

Kind = Literal["text", "value"] | None
"""What a column must be read as. With "value" 007 is a number and 2009-10 a month; with None the cells decide."""

_ANSWERS = frozenset(("None", "none", "NONE", "Nil", "nil", "NIL", QUOTED_NA))
"""Gaps among values that are still categories in a column of their own."""

_STRAY_SAMPLE = 200


@dataclass(frozen=True)
class Parser:
    """Reads columns of text.

    `decimal` and `order` are the user's settings, and always hold. Next comes what the cells prove, then `fallback`,
    and last what is usual: 1.234 is below two, and 01.02.2024 has the day first. `missing` adds spellings of a gap.
    """

    decimal: str | None = None
    order: str | None = None
    missing: Collection[str] = ()
    fallback: Conventions = OPEN

    def parse(self, cells: Sequence[str] | Array, kind: Kind = None, exact: Collection[str] = ()) -> Parsed:
        """Type one column. `exact` holds the cells that a workbook stored as numbers, which need no convention.

        Raises:
            AmbiguousCell: A cell such as 1,234 or 01/02/2024 has two readings, and nothing decides.
        """
        column = _Column(cells)
        if kind == "text":
            return Parsed(self._text(column))
        gaps = NO_VALUE.union(self.missing)
        is_filled = np.ones(len(column.spellings), bool)
        filled = column.spellings
        if not gaps.isdisjoint(filled):
            is_filled = ~np.fromiter(map(gaps.__contains__, filled), bool, len(filled))
            filled = list(compress(filled, is_filled.tolist()))
        if not filled:
            if kind is None and _ANSWERS.difference(self.missing).intersection(column.spellings):
                return Parsed(self._text(column))
            return Parsed(np.full(len(cells), np.nan))

        parsed = self._values(filled, kind, exact)
        if parsed is None:
            return self._text_with_numbers(column, is_filled, exact)
        positions = np.full(len(is_filled) + 1, -1)
        positions[:-1][is_filled] = np.where(is_missing_value(parsed.values, self.missing), -1, np.arange(len(filled)))
        rows = positions[column.codes]
        if kind is None and rows.min() < 0 and _would_lose_digits(parsed.values):
            return Parsed(self._text(column))
        return replace(parsed, values=_take(parsed.values, rows))

    def _values(self, cells: list[str], kind: Kind, exact: Collection[str]) -> Parsed | None:
        if kind is None and are_year_ranges(cells):
            return None
        return self._numbers(cells, kind, exact) or _booleans(cells) or read_dates(cells, self.order, self.fallback)

    def _numbers(self, cells: list[str], kind: Kind, exact: Collection[str]) -> Parsed | None:
        if not numbers.look_like_numbers(cells):
            return None
        if exact and all(cell in exact for cell in cells):
            values = numbers.to_array(cells)
            return None if values is None else Parsed(values)
        if kind is None and numbers.has_codes("\0".join(cells)):
            return None
        parsed = self._spelled_numbers(cells, exact)
        if parsed and kind is None and parsed.values.dtype.kind == "f" and all(map(str.isdigit, cells)):
            return None  # digits that no integer holds are an identifier
        return parsed

    def _spelled_numbers(self, cells: list[str], exact: Collection[str]) -> Parsed | None:
        plain = None if exact else numbers.read_plain("\0".join(cells), self.decimal)
        if plain and len(plain[0]) == len(cells):  # a frame's cell may itself hold a NUL
            return Parsed(*plain)
        spelling = numbers.spell(cells, exact, self.decimal, self.fallback.decimal)
        if not all(cell in spelling.numbers for cell in cells):
            return None
        values = numbers.to_array([spelling.numbers[cell] for cell in cells])
        return None if values is None else Parsed(values, spelling.settled, spelling.assumed)

    def _text_with_numbers(self, column: "_Column", is_filled: np.ndarray, exact: Collection[str]) -> Parsed:
        """Text. If it is numbers around a stray word, they are respelled, so that the word alone stands out later."""
        if not _is_mostly_numbers(column, is_filled):
            return Parsed(self._text(column))
        filled = list(compress(column.spellings, is_filled.tolist()))
        if all(map(is_number, filled)):
            return Parsed(self._text(column))
        marked = [cell for cell in filled if not cell.lstrip("+-").isdigit()]
        spelling = numbers.spell(marked, exact, self.decimal, self.fallback.decimal)
        column.respell([spelling.numbers.get(cell, cell) for cell in column.spellings])
        return Parsed(self._text(column), spelling.settled, spelling.assumed)

    def _text(self, column: "_Column") -> Array:
        if not "".join(column.spellings).isascii():
            column.respell([unicodedata.normalize("NFC", cell) for cell in column.spellings])
        special = {QUOTED_NA: "NA"} | dict.fromkeys((*MISSING, *self.missing))
        if "NA" in self.missing:
            special[QUOTED_NA] = None
        found = special.keys() & column.spellings
        if column.as_given is not None and not found:
            return column.as_given
        spellings = np.array([*map(special.get, column.spellings, column.spellings), None], dtype=object)
        spellings[pd.isna(spellings)] = np.nan
        text = pd.Series(spellings, dtype=object).infer_objects().array.take(column.codes)
        # In plain text a model would take NA for a gap. As a declared category it stays a name.
        return pd.Categorical(text) if QUOTED_NA in found else text


class _Column:
    """The different `spellings` of a column, trimmed, and each row's position among them, or -1 for a gap."""

    def __init__(self, cells: Sequence[str] | Array) -> None:
        # An array of pandas' own that needs no change is handed back as it is.
        self.as_given = cells if isinstance(cells, pd.arrays.ArrowStringArray | pd.arrays.StringArray) else None
        if self.as_given is None:
            cells = np.asarray(cells, dtype=object)
        self.codes, spellings = pd.factorize(cells)
        self.spellings: list[str] = np.asarray(spellings, dtype=object).tolist()
        self.respell(list(map(str.strip, self.spellings)))

    def respell(self, spellings: list[str]) -> None:
        if spellings != self.spellings:
            self.spellings = spellings
            self.as_given = None


def _booleans(cells: list[str]) -> Parsed | None:
    if not all(cell.lower() in ("true", "false") for cell in cells):
        return None
    return Parsed(np.array([cell.lower() == "true" for cell in cells]))


def _is_mostly_numbers(column: _Column, is_filled: np.ndarray) -> bool:
    if not any(map(is_number, islice(column.spellings, 20))):
        return False
    rows = column.codes[np.append(is_filled, False)[column.codes]]
    sample = rows[:: len(rows) // _STRAY_SAMPLE + 1]
    return 2 * sum(is_number(column.spellings[code]) for code in sample) > len(sample)


def _would_lose_digits(values: Array) -> bool:
    """Whether these are whole numbers that a float, which has room for a gap, cannot hold."""
    return values.dtype.kind == "i" and bool(((values > 2**53) | (values < -(2**53))).any())


def _take(values: Array, rows: np.ndarray) -> Array:
    """The values at `rows`, and a gap for each -1."""
    if values.dtype == bool and rows.min() < 0:
        values = pd.array(values, dtype="boolean")
    return pd.api.extensions.take(values, rows, allow_fill=True)
