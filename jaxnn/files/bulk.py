"""Reading a regular table of delimited text with pandas' parser, which is many times faster than going row by row."""

import io
import re
import warnings
from collections.abc import Collection
from dataclasses import replace
from itertools import islice

import numpy as np
import pandas as pd

from jaxnn.files.cells import Parser
from jaxnn.files.conventions import AmbiguousCell, Conventions
from jaxnn.files.dates import is_date, read_date_bytes
from jaxnn.files.grid import Grid
from jaxnn.files.layout import Layout, final_names
from jaxnn.files.missing import MISSING, NO_VALUE
from jaxnn.files.names import fold_case
from jaxnn.files.numbers import exact_floats, readings
from jaxnn.files.options import ReadOptions
from jaxnn.files.parsed import Array, Parsed
from jaxnn.files.rows import is_word
from jaxnn.files.sources import Text
from jaxnn.files.splitting import split_lines, split_rows
from jaxnn.files.survey import Survey, survey
from jaxnn.files.year_ranges import are_year_ranges

_DECIMAL = re.compile(r"\s*-?\d+([.,])\d+(?:e[-+]?\d+)?\s*", re.IGNORECASE)


def plan_bulk(decoded: Text, delimiter: str, layout: Layout, options: ReadOptions) -> Grid | None:
    """The table, or None if anything below its header needs a closer look."""
    width = len(layout.names)
    if not layout.body or not delimiter.isascii() or delimiter == options.decimal or not _has_plain_start(layout):
        return None
    first_line = layout.body[0].line
    start = len("".join(islice(split_lines(decoded.text), first_line - 1)).encode(errors="replace"))
    data = decoded.utf8 or decoded.text.encode(errors="replace")
    end = len(data) - len(data[-100:]) + len(data[-100:].rstrip(b"\r\n"))
    found = survey(data, start, end, delimiter, width)
    if found is None or not _ends_in_record(found.last_row, delimiter, layout):
        return None
    return BulkGrid(data, start, delimiter, layout, found)


class BulkGrid(Grid):
    """Columns that pandas read as `Parser` would, and the text of the others."""

    delimiter: str

    def __init__(self, data: bytes, start: int, delimiter: str, layout: Layout, found: Survey) -> None:
        self.data = data
        self.start = start
        self.delimiter = delimiter
        self.layout = layout
        self.found = found
        self.names = final_names(layout.names)
        self.lines = layout.body[0].line + found.lines
        self.finished: dict[str, Parsed] = {}
        self.date_bytes: dict[str, np.ndarray] = {}
        self.strings: dict[str, Array] = {}

    def load(self, options: ReadOptions, categories: Collection[str]) -> None:
        """Read all columns in one pass, and once more as text those that came out in doubt."""
        layout = self.layout
        found = self.found
        mark = options.decimal or _likely_mark(layout, self.delimiter)
        further_gaps = {*options.missing_spellings, *_gaps_among_values(layout)}.difference(MISSING)
        date_types = {} if options.missing_spellings else _date_types(layout)
        as_text = found.zero_padded.intersection(layout.remarks.values).difference(date_types)
        if categories:
            as_text |= {position for position, name in enumerate(self.names) if fold_case(name) in categories}
        frame = self._parse(
            dtype=date_types | dict.fromkeys(as_text, str) or None,
            decimal=mark,
            keep_default_na=False,
            na_values=[*MISSING, *further_gaps],
            **exact_floats(),
        )

        floats = {}
        in_doubt = []
        for position, column in frame.items():
            name = self.names[position]
            kind = column.dtype.kind
            if position in date_types and position not in as_text:
                self.date_bytes[name] = column.to_numpy(date_types[position])
            elif kind == "O" and _is_text(column) and not (further_gaps and column.hasnans):
                self.strings[name] = column.array
                if position not in found.untidy and _starts_with_words(layout, position):
                    self.finished[name] = Parsed(self.strings[name])
            elif kind in "ib" and position not in found.zero_padded:
                self.finished[name] = Parsed(_taken_from(column))
            elif kind == "f" and position not in found.zero_padded and _are_safe(column.values):
                floats[position] = _taken_from(column)
            else:
                in_doubt.append(name)
        self._keep_floats(floats, mark, is_asked=options.decimal is not None)
        self.strings |= self._read_strings(in_doubt)

    def _keep_floats(self, floats: dict[int, np.ndarray], mark: str, is_asked: bool) -> None:
        """One column that proves the mark is enough, unless the file turns out to have both marks."""
        is_used = self.data.find(mark.encode(), self.start) >= 0
        settled = Conventions(decimal=mark if is_used else None)
        proof = next((position for position in floats if _proves(mark, self.layout, position)), None)
        for position, values in floats.items():
            assumed = is_used and not is_asked and position != proof
            self.finished[self.names[position]] = Parsed(values, settled, assumed)

    def typed(self, name: str, parser: Parser) -> Parsed | None:
        if name in self.date_bytes:
            return _dates(self.date_bytes[name], parser)
        return self.finished.get(name)

    def texts(self, name: str) -> tuple[Array, Collection[str]]:
        if name not in self.strings:  # all at once, since each reading passes over the whole file
            self.strings |= self._read_strings(set(self.names).difference(self.strings))
        return self.strings[name], ()

    def cells(self, names: Collection[str]) -> dict[str, Array]:
        return self._read_strings(names)

    def _read_strings(self, names: Collection[str]) -> dict[str, Array]:
        if not names:
            return {}
        wanted = set(names)
        positions = [position for position, name in enumerate(self.names) if name in wanted]
        frame = self._parse(usecols=positions, dtype=str, na_filter=False)
        return {self.names[position]: column.array for position, column in frame.items()}

    def _parse(self, **settings: object) -> pd.DataFrame:
        file = io.BytesIO(self.data)
        file.seek(self.start)
        # A column of mixed types is read again, as text.
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            return pd.read_csv(
                file, sep=self.delimiter, header=None, nrows=len(self.lines), skip_blank_lines=False, **settings
            )


def _has_plain_start(layout: Layout) -> bool:
    """Whether the first rows are as wide as the header, and have something under each empty name."""
    if any(len(row.cells) != len(layout.names) for row in layout.body):
        return False
    unnamed = [position for position, name in enumerate(layout.names) if not name]
    return all(any(row.cells[position].strip() for row in layout.body) for position in unnamed)


def _ends_in_record(last_row: str, delimiter: str, layout: Layout) -> bool:
    last = next(split_rows(last_row, delimiter))
    is_single_text = len(layout.names) == 1 and not layout.remarks.starts_with_value  # whose notes follow an empty line
    return is_single_text or layout.remarks.is_record(last.cells)


def _likely_mark(layout: Layout, delimiter: str) -> str:
    if delimiter == ",":
        return "."
    cells = (row.cells[position] for row in layout.body for position in layout.remarks.values)
    marks = [match[1] for match in map(_DECIMAL.fullmatch, cells) if match]
    return "," if 2 * marks.count(",") > len(marks) else "."


def _gaps_among_values(layout: Layout) -> set[str]:
    return {row.cells[position] for row in layout.body for position in layout.remarks.values} & NO_VALUE


def _first_cells(layout: Layout, position: int) -> set[str]:
    return {row.cells[position] for row in layout.body}.difference(MISSING)


def _starts_with_words(layout: Layout, position: int) -> bool:
    cells = _first_cells(layout, position)
    return bool(cells) and all(is_word(cell) and cell.lower() not in ("true", "false") for cell in cells)


def _date_types(layout: Layout) -> dict[int, str]:
    """For each column that starts with dates, a type of byte strings with room to spare."""
    types = {}
    for position in layout.remarks.values:
        cells = _first_cells(layout, position)
        if cells and all(is_date(cell) and cell.isascii() and cell == cell.strip() for cell in cells):
            lengths = set(map(len, cells))
            types[position] = f"S{max(lengths) + (1 if len(lengths) == 1 else 8)}"
    return types


def _dates(cells: np.ndarray, parser: Parser) -> Parsed | None:
    """None if the column must be read as text after all."""
    size = cells.dtype.itemsize
    cells = np.ascontiguousarray(cells)
    is_filled = cells.view(np.uint8)[2::size] != 0  # a quick look, since a gap has two letters at most
    is_filled[~is_filled] = ~np.isin(cells[~is_filled], [gap.encode() for gap in MISSING])
    filled = cells if is_filled.all() else cells[is_filled]
    if filled.view(np.uint8)[size - 1 :: size].any():  # a longer cell was cut off
        return None
    if are_year_ranges(cell.decode("latin-1") for cell in filled):
        return None
    try:
        dates = read_date_bytes(filled, parser.order, parser.fallback)
    except AmbiguousCell:
        return None
    if dates is None:
        return None
    values = np.full(len(cells), "NaT", dates.values.dtype)
    values[is_filled] = dates.values
    return replace(dates, values=values)


def _proves(mark: str, layout: Layout, position: int) -> bool:
    cells = (row.cells[position].strip() for row in layout.body)
    return any(mark in cell and readings(cell).keys() == {mark} for cell in cells)


def _are_safe(floats: np.ndarray) -> bool:
    """Whether there are numbers, and none so large that it may be an identifier that has lost digits."""
    return bool(np.fmax.reduce(np.abs(floats)) < 2**53)


def _taken_from(column: pd.Series) -> np.ndarray:
    """The column's own memory, which pandas lends only for reading. Its frame is dropped, and a copy would be slow."""
    values = column.values
    values.flags.writeable = True
    return values


def _is_text(column: pd.Series) -> bool:
    if column.dtype == object:
        return pd.api.types.infer_dtype(column) == "string"
    return isinstance(column.dtype, pd.StringDtype)
