"""Reading a regular table of delimited text with pandas' parser, which is many times faster than going row by row."""

import io
import re
import warnings
from collections.abc import Collection
from functools import cache
from itertools import islice

import numpy as np
import pandas as pd

from jaxnn.files.cells import MISSING, NO_VALUE, Array, Conventions, Parsed
from jaxnn.files.grid import Grid
from jaxnn.files.layout import Layout, final_names
from jaxnn.files.names import fold_case
from jaxnn.files.numbers import readings
from jaxnn.files.options import ReadOptions
from jaxnn.files.splitting import split_lines, split_rows
from jaxnn.files.survey import survey

_DECIMAL = re.compile(r"\s*-?\d+([.,])\d+(?:e[-+]?\d+)?\s*", re.IGNORECASE)


def read_in_bulk(
    text: str, delimiter: str, layout: Layout, options: ReadOptions, categories: Collection[str]
) -> Grid | None:
    """The table, or None if anything below its header needs a closer look."""
    width = len(layout.names)
    if not layout.body or not delimiter.isascii() or delimiter == options.decimal or not _has_plain_start(layout):
        return None
    first_line = layout.body[0].line
    start = len("".join(islice(split_lines(text), first_line - 1)).encode(errors="replace"))
    data = text.encode(errors="replace")
    end = len(data) - len(data[-100:]) + len(data[-100:].rstrip(b"\r\n"))
    found = survey(data, start, end, delimiter, width)
    if found is None or not _ends_in_record(found.last_row, delimiter, layout):
        return None

    grid = BulkGrid(data, start, delimiter, final_names(layout.names), first_line + found.lines)
    as_text = set(found.zero_padded)
    if categories:
        as_text |= {position for position, name in enumerate(grid.names) if fold_case(name) in categories}
    grid.read(layout, options, as_text)
    return grid


class BulkGrid(Grid):
    """Columns of plain numbers or Booleans as pandas read them, and all others as text."""

    delimiter: str

    def __init__(self, data: bytes, start: int, delimiter: str, names: list[str], lines: np.ndarray) -> None:
        self.data = data
        self.start = start
        self.delimiter = delimiter
        self.names = names
        self.lines = lines
        self.values: dict[str, Parsed] = {}
        self.strings: dict[str, Array] = {}

    def read(self, layout: Layout, options: ReadOptions, as_text: set[int]) -> None:
        """Type what pandas types as `Parser` would. The columns at the positions `as_text` are left to that."""
        mark = options.decimal or _likely_mark(layout, self.delimiter)
        further_gaps = {*options.missing_spellings, *_gaps_among_values(layout)}.difference(MISSING)
        frame = self._parse(
            dtype=dict.fromkeys(as_text, str) or None,
            decimal=mark,
            keep_default_na=False,
            na_values=[*MISSING, *further_gaps],
            **_exact_floats(),
        )
        settled = Conventions(decimal=mark if self.data.find(mark.encode(), self.start) >= 0 else None)
        is_open = settled.decimal is not None and options.decimal is None
        is_proven = False
        unread = []
        for position, (name, (_, column)) in enumerate(zip(self.names, frame.items(), strict=True)):
            if column.dtype in (np.int64, np.bool_):
                self.values[name] = Parsed(column.to_numpy())
            elif column.dtype == np.float64 and _are_safe(values := column.to_numpy()):
                # One column that proves the mark is enough, unless the file turns out to have both.
                proves = is_open and not is_proven and _proves(mark, layout, position)
                is_proven = is_proven or proves
                self.values[name] = Parsed(values, settled, assumed=is_open and not proves)
            elif _is_text(column) and not (further_gaps and column.hasnans):
                self.strings[name] = column.array
            else:
                unread.append(name)
        self.strings |= self._read_strings(unread)

    def typed(self, name: str, missing: Collection[str]) -> Parsed | None:
        return self.values.get(name)

    def texts(self, name: str) -> tuple[Array, Collection[str]]:
        if name not in self.strings:  # all at once, since each reading passes over the whole file
            self.strings |= self._read_strings(self.values)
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


@cache
def _exact_floats() -> dict[str, str]:
    """The setting, if this pandas needs one, with which floats come out exact to their last digit."""
    floats = np.sqrt(np.arange(100.0)) / 1000
    text = "\n".join(map(repr, floats.tolist()))
    is_exact = np.array_equal(pd.read_csv(io.StringIO(text), header=None)[0], floats)
    return {} if is_exact else {"float_precision": "round_trip"}


def _has_plain_start(layout: Layout) -> bool:
    """Whether the first rows are as wide as the header, and have something under each empty name."""
    if any(len(row.cells) != len(layout.names) for row in layout.body):
        return False
    unnamed = [position for position, name in enumerate(layout.names) if not name]
    return all(any(row.cells[position].strip() for row in layout.body) for position in unnamed)


def _ends_in_record(last_row: str, delimiter: str, layout: Layout) -> bool:
    last = next(split_rows(last_row, delimiter))
    if layout.remarks.is_record(last.cells):
        return True
    return len(layout.names) == 1 and not layout.remarks.starts_with_value  # such notes would follow an empty line


def _likely_mark(layout: Layout, delimiter: str) -> str:
    if delimiter == ",":
        return "."
    cells = (row.cells[position] for row in layout.body for position in layout.remarks.values)
    marks = [match[1] for match in map(_DECIMAL.fullmatch, cells) if match]
    return "," if 2 * marks.count(",") > len(marks) else "."


def _gaps_among_values(layout: Layout) -> set[str]:
    return {row.cells[position] for row in layout.body for position in layout.remarks.values} & NO_VALUE


def _proves(mark: str, layout: Layout, position: int) -> bool:
    cells = (row.cells[position].strip() for row in layout.body)
    return any(mark in cell and readings(cell).keys() == {mark} for cell in cells)


def _are_safe(floats: np.ndarray) -> bool:
    """Whether there are numbers, and none so large that it may be an identifier that has lost digits."""
    return bool(np.fmax.reduce(np.abs(floats)) < 2**53)


def _is_text(column: pd.Series) -> bool:
    return isinstance(column.dtype, pd.StringDtype) or pd.api.types.infer_dtype(column) == "string"
