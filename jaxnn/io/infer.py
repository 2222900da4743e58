"""Infers the type of each column, and parses its text as numbers, dates, Booleans or categories.

`Parser` reads one column, of a file or of a DataFrame. `type_columns` reads a file's whole `Grid` of cells, so that
what one column proves about decimal marks and dates settles what another leaves open.
"""

import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, compress, islice
from typing import Literal

import numpy as np
import pandas as pd

from jaxnn._utils.messages import warn
from jaxnn.errors import FileError
from jaxnn.io import numbers
from jaxnn.io.conventions import (
    MISSING,
    NO_VALUE,
    OPEN,
    QUOTED_NA,
    AmbiguousCell,
    Array,
    Conventions,
    Parsed,
    are_two_letter_codes,
    fold_case,
    is_missing_value,
)
from jaxnn.io.dates import are_year_ranges, read_compact_dates, read_dates
from jaxnn.io.numbers import has_codes, is_number, read_plain, readings, two_readings
from jaxnn.io.source import ReadOptions
from jaxnn.stats.sampling import sample_rows

# What a column must be read as. With "value", 007 is a number and 2009-10 a month. With "date", so is 20240131.
Kind = Literal["text", "value", "date"] | None

# Some cells of a column. Text is joined by NULs, which takes far less memory than a string for each cell.
Block = str | Sequence[object]

# Missing among values, but categories in a column that holds nothing else.
_ANSWERS = frozenset(("None", "none", "NONE", "Nil", "nil", "NIL", QUOTED_NA))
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
    na_may_be_code: bool = True  # False for a file that quotes its codes, or writes NA for missing numbers
    warns: bool = True  # False if the caller reports `Parsed.doubt` itself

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
        if parsed.doubt and self.warns:
            warn(parsed.doubt)
        positions = np.full(len(is_filled) + 1, -1)
        positions[:-1][is_filled] = np.where(is_missing_value(parsed.values, self.missing), -1, np.arange(len(filled)))
        rows = positions[column.codes]
        if kind is None and rows.min() < 0 and _would_lose_digits(parsed.values):
            return Parsed(self._text(column))
        return self.with_compact_dates(replace(parsed, values=_take(parsed.values, rows)), kind)

    def with_compact_dates(self, parsed: Parsed, kind: Kind) -> Parsed:
        """Turn numbers such as 20240131 into dates, unless the column held numbers in training."""
        if parsed.values.dtype.kind not in "if" or (kind == "value" and self.fallback.first_year is None):
            return parsed
        return read_compact_dates(np.asarray(parsed.values)) or parsed

    def _values(self, cells: list[str], kind: Kind, exact: Collection[str]) -> Parsed | None:
        if kind is None and are_year_ranges(cells):
            return None
        expanded = numbers.expand_magnitudes(cells, are_numbers=kind is not None)
        try:
            parsed = self._numbers(expanded, kind, exact)
        except AmbiguousCell as error:
            raise AmbiguousCell(str(error), cells[expanded.index(error.cell)]) from None
        return parsed or _booleans(cells) or read_dates(cells, self.order, self.fallback)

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
        """A column of text. Numbers around a stray word are respelled, so that the word alone stands out later."""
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
        elif self.na_may_be_code and "NA" in column.spellings and are_two_letter_codes(column.spellings):
            del special["NA"]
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
    sample = rows[sample_rows(len(rows), _STRAY_SAMPLE)]
    return 2 * sum(is_number(column.spellings[code]) for code in sample) > len(sample)


def _would_lose_digits(values: Array) -> bool:
    """Whether these are whole numbers that a float, which has room for a gap, cannot hold."""
    return values.dtype.kind == "i" and bool(((values > 2**53) | (values < -(2**53))).any())


def _take(values: Array, rows: np.ndarray) -> Array:
    """The values at `rows`, and a gap for each -1."""
    if values.dtype == bool and rows.min() < 0:
        values = pd.array(values, dtype="boolean")
    return pd.api.extensions.take(values, rows, allow_fill=True)


class Grid(ABC):
    """The named columns of a table in a file, and the line on which each row starts."""

    names: list[str]
    lines: Sequence[int] | np.ndarray
    delimiter: str | None = None  # None for a workbook
    na_may_be_code = True

    @abstractmethod
    def cells(self, names: Collection[str]) -> Mapping[str, Sequence[object] | Array]:
        """These columns as they were typed: text, or a workbook's values. An empty cell is ""."""

    def load(self, options: ReadOptions, categories: Collection[str]) -> None:  # noqa: B027
        """Do the work that needs most memory, once the file's text is gone. `categories` are folded names."""

    def typed(self, name: str, parser: Parser) -> Parsed | None:
        """A column whose values are known without parsing its text."""
        return None

    def texts(self, name: str) -> tuple[Sequence[str] | Array, Collection[str]]:
        """One column as text, and those of its cells that are stored as numbers."""
        return list(map(str, self.cells([name])[name])), ()

    def as_typed(self) -> pd.DataFrame:
        """All cells, to be handed back to the user."""
        columns = {}
        for name, cells in self.cells(self.names).items():
            is_text = self.delimiter is not None or set(map(type, cells)) == {str}
            column = pd.Series(cells, dtype=str if is_text else object)
            is_quoted_na = column == QUOTED_NA
            columns[name] = column.mask(is_quoted_na, "NA") if is_quoted_na.any() else column
        return pd.DataFrame(columns, copy=False)

    def without_rows(self, is_dropped: np.ndarray) -> "Grid":
        """The table without the rows that a Boolean mask marks."""
        is_kept = (~is_dropped).tolist()
        blocks: dict[str, list[Block]] = {
            name: [list(compress(cells, is_kept))] for name, cells in self.cells(self.names).items()
        }
        grid_type = type(self) if isinstance(self, BlockGrid) else BlockGrid
        return grid_type(blocks, list(compress(self.lines, is_kept)), self.delimiter)


class BlockGrid(Grid):
    """Cells that were collected row by row."""

    def __init__(
        self, blocks: dict[str, list[Block]], lines: Sequence[int] | np.ndarray, delimiter: str | None
    ) -> None:
        self.blocks = blocks
        self.names = list(blocks)
        self.lines = lines
        self.delimiter = delimiter

    def cells(self, names: Collection[str]) -> dict[str, Sequence[object]]:
        return {name: list(chain.from_iterable(map(unpack, self.blocks[name]))) for name in names}

    def typed(self, name: str, parser: Parser) -> Parsed | None:
        """A column of bare numbers, which is quicker to parse whole than by its distinct cells."""
        blocks = [block for block in self.blocks[name] if isinstance(block, str)]
        if not blocks or parser.missing or not is_number(blocks[0].partition("\0")[0]):
            return None
        joined = re.sub(r"\0NA(?![^\0])", "\0", "\0".join(blocks))
        plain = None if has_codes(joined) else read_plain(joined, parser.decimal)
        if plain is None or (np.abs(plain[0].astype(float)) >= 2**53).any():  # that may be an identifier
            return None
        return Parsed(*plain)


def unpack(block: Block) -> Sequence[object]:
    """The cells of a block."""
    return block.split("\0") if isinstance(block, str) else block


@dataclass(frozen=True)
class Expected:
    """What a model expects of columns, by their folded names. `needed` is None if all of them are."""

    needed: Collection[str] | None = None
    kinds: Mapping[str, Kind] = field(default_factory=dict)
    trained: Mapping[str, Conventions] = field(default_factory=dict)


def type_columns(grid: Grid, parser: Parser, expected: Expected) -> dict[str, Parsed]:
    """Each column's values and conventions.

    A column that leaves a convention open follows its training, unless the other columns show that this file was
    written another way. Then, and without training, it follows them.
    """
    return _Typing(grid, parser, expected).run()


class _Typing:
    def __init__(self, grid: Grid, parser: Parser, expected: Expected) -> None:
        self.grid = grid
        self.parser = parser
        self.expected = expected
        self.folded = {name: fold_case(name) for name in grid.names}
        self.parsed: dict[str, Parsed] = {}
        self.ambiguous: dict[str, AmbiguousCell] = {}

    def run(self) -> dict[str, Parsed]:
        unconfirmed = []
        for name in self.grid.names:
            trained = self._trained(name)
            parsed = None if self._kind(name) == "text" else self.grid.typed(name, self._parser(trained))
            if parsed is None:
                self._parse(name, trained)
                continue
            self.parsed[name] = parsed = self._parser(trained).with_compact_dates(parsed, self._kind(name))
            if parsed.assumed and parsed.settled.decimal:
                unconfirmed.append(name)
        self._confirm(unconfirmed)

        marks = self._proofs("decimal")
        orders = self._proofs("order")
        has_year_first = "ymd" in orders.values()
        for name in self.grid.names:
            if name in self.ambiguous or self.parsed[name].assumed:
                self._settle(name, marks, orders)
            elif has_year_first and orders.get(name, "ymd") != "ymd":  # a few dates fit either end
                self._parse(name, Conventions(order="ymd").otherwise(self._trained(name)))
        for name, error in self.ambiguous.items():
            if self._is_needed(name):
                row = [str(text).strip() for text in self.grid.texts(name)[0]].index(error.cell)
                raise FileError(f"column {name!r}, line {self.grid.lines[row]}: {error}")
        for name in self.grid.names:
            if not self._is_needed(name) and (name in self.ambiguous or self.parsed[name].doubt):
                self.parsed[name] = self.parser.parse(self.grid.texts(name)[0], "text")
        return self._with_file_mark(self.parser.decimal or _sole(marks))

    def _is_needed(self, name: str) -> bool:
        return self.expected.needed is None or self.folded[name] in self.expected.needed

    def _kind(self, name: str) -> Kind:
        return self.expected.kinds.get(self.folded[name])

    def _trained(self, name: str) -> Conventions:
        return self.expected.trained.get(self.folded[name], OPEN)

    def _parser(self, fallback: Conventions) -> Parser:
        return self.parser if fallback is OPEN else replace(self.parser, fallback=fallback)

    def _parse(self, name: str, fallback: Conventions) -> None:
        texts, exact = self.grid.texts(name)
        self.parsed.pop(name, None)
        self.ambiguous.pop(name, None)
        try:
            self.parsed[name] = self._parser(fallback).parse(texts, self._kind(name), exact)
        except AmbiguousCell as error:
            self.ambiguous[name] = error.with_traceback(None)

    def _proofs(self, convention: str) -> dict[str, str]:
        """What each column proves about the decimal mark, or about the order of dates."""
        shown = {
            name: getattr(parsed.settled, convention) for name, parsed in self.parsed.items() if not parsed.assumed
        }
        return {name: value for name, value in shown.items() if value is not None}

    def _confirm(self, names: list[str]) -> None:
        """Keep numbers that were read in bulk with a likely mark if nothing speaks against it, else read their text."""
        marks = set(self._proofs("decimal").values())
        if not marks and not self.ambiguous and self.grid.delimiter != ";":
            marks = {"."}
        for name in names:
            parsed = self.parsed[name]
            mark = parsed.settled.decimal
            if marks == {mark} and self._trained(name).decimal in (None, mark):
                self.parsed[name] = Parsed(parsed.values, parsed.settled)
            else:
                self._parse(name, self._trained(name))

    def _settle(self, name: str, marks: dict[str, str], orders: dict[str, str]) -> None:
        trained = self._trained(name)
        order = trained.order if self._follows_training(name, "order", orders) else _sole(orders)
        mark = None
        if cell := self._open_number(name):
            try:
                mark = self._mark(name, cell, marks)
            except AmbiguousCell as error:
                self.ambiguous[name] = error
                return
        self._parse(name, replace(trained, decimal=mark, order=order))

    def _follows_training(self, name: str, convention: str, proofs: dict[str, str]) -> bool:
        if getattr(self._trained(name), convention) is None:
            return False
        is_as_trained = any(getattr(self._trained(other), convention) == value for other, value in proofs.items())
        return is_as_trained or _sole(proofs) is None

    def _open_number(self, name: str) -> str | None:
        """The first cell that is another number under each decimal mark."""
        if name in self.parsed and self.parsed[name].settled.decimal is None:
            return None
        texts, exact = self.grid.texts(name)
        cells = (text.strip() for text in texts if isinstance(text, str) and text not in exact)
        return next((cell for cell in cells if len(set(readings(cell).values())) > 1), None)

    def _mark(self, name: str, cell: str, marks: dict[str, str]) -> str | None:
        """The decimal mark for a column with a cell such as 1.234. None leaves it to what is usual."""
        trained = self._trained(name)
        delimiter = self.grid.delimiter
        # Commas between cells go with decimal points, and semicolons with decimal commas.
        suggested = {",": ".", ";": ","}.get(delimiter or "")
        would_be_new = suggested not in (None, trained.decimal) and str(suggested) in cell and not trained.grouped
        if self._follows_training(name, "decimal", marks) and (marks or not would_be_new):
            return trained.decimal
        mark = _sole(marks)
        if "," in cell:
            return mark
        if mark == "," and delimiter == ",":  # "1,2" in quotes may be a list rather than a number
            raise two_readings(cell)
        if mark is None and delimiter in (";", None):  # there, and as text in a workbook, 1.234 is as often a thousand
            raise two_readings(cell)
        return mark

    def _with_file_mark(self, mark: str | None) -> dict[str, Parsed]:
        """All columns. Whole numbers show no decimal mark, so they get the file's, which new rows may need."""
        columns = {name: self.parsed[name] for name in self.grid.names}
        of_file = Conventions(decimal=mark)
        for name, parsed in columns.items():
            if parsed.settled.decimal is None and parsed.values.dtype.kind in "if":
                columns[name] = Parsed(parsed.values, of_file)
        return columns


def _sole(proofs: dict[str, str]) -> str | None:
    """The value that all proofs agree on, if any."""
    values = set(proofs.values())
    return values.pop() if len(values) == 1 else None
