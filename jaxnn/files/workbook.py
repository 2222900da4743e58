"""Reading the table in an xlsx workbook."""

import datetime
import io
import warnings
import zipfile
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain, islice

import numpy as np
import openpyxl
import pandas as pd

from jaxnn.errors import FileError, JaxnnError, LimitError
from jaxnn.files.cells import Parser
from jaxnn.files.grid import BlockGrid, Grid
from jaxnn.files.layout import Layout, collect, find_layout
from jaxnn.files.missing import NO_VALUE
from jaxnn.files.names import fold_case
from jaxnn.files.parsed import Parsed
from jaxnn.files.rows import SAMPLE_ROWS, Row
from jaxnn.files.sheets import (
    Cells,
    Merge,
    Sheet,
    check_size,
    may_be_uncomputed,
    merged_ranges,
    show_uncomputed,
    stored_rows,
)

_DAY_ZERO = datetime.datetime(1899, 12, 31)


class SheetGrid(BlockGrid):
    """Cells in the types that a workbook stores."""

    def typed(self, name: str, parser: Parser) -> Parsed | None:
        """Durations and times of day, which have no spelling that `Parser` reads."""
        cells = self.cells([name])[name]
        if not any(isinstance(cell, datetime.time | datetime.timedelta) for cell in cells):
            return None
        gaps = NO_VALUE.union(parser.missing)
        times = [None if str(cell).strip() in gaps else cell for cell in cells]
        if all(isinstance(cell, datetime.time | None) for cell in times):
            return Parsed(np.array(times, dtype=object))
        durations = [_duration(cell) for cell in times]
        if all(isinstance(cell, datetime.timedelta | None) for cell in durations):
            return Parsed(pd.to_timedelta(durations).as_unit("us").to_numpy())
        return None

    def texts(self, name: str) -> tuple[Sequence[str], Collection[str]]:
        cells = self.cells([name])[name]
        return list(map(str, cells)), {str(cell) for cell in cells if type(cell) in (int, float)}

    def without_last_row(self) -> Grid:
        return SheetGrid(self._blocks_but_last(), self.lines[:-1], None)


def read_workbook(data: bytes, sheet: str | int | None, header: bool | None, max_bytes: int) -> Grid:
    """The cells of one sheet, as numbers, dates, Booleans and text."""
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # about styles and charts
            cells, merges = _load(data, sheet, max_bytes)
    except (JaxnnError, MemoryError):
        raise
    except Exception as error:  # openpyxl passes on whatever zipfile, zlib and the XML parser raise
        raise FileError(f"it is damaged, or an archive other than xlsx ({error}). Save it as xlsx or CSV.") from error
    width = max(map(len, cells.values()), default=0)
    check_size(width * len(cells))
    margin = min(map(_first_filled, cells.values()), default=0)
    for row in cells.values():
        row.extend([""] * (width - len(row)))
    for merge in merges:
        _fill_down(cells, merge)

    layout = find_layout(_rows(cells, margin), header, workbook=True)
    tall_names = [merge.lines[-1] for merge in merges if merge.lines[0] == layout.header_line]
    if (lowest := max(tall_names, default=0)) > layout.header_line and lowest in cells:  # a header of several rows
        lower = {line: row for line, row in cells.items() if line >= lowest}
        layout = find_layout(_rows(lower, margin), header, workbook=True)
    layout = replace(layout, names=_with_groups(layout, cells, merges, margin))
    first_line = layout.body[0].line if layout.body else max(cells) + 1
    body = {line: row for line, row in cells.items() if line >= first_line}
    named = {margin + position for position, name in enumerate(layout.names) if name}
    for merge in merges:
        _fill_across(body, merge, named)
    blocks, lines = collect(layout, _rows(body, margin))
    return SheetGrid(blocks, lines, None)


def _load(data: bytes, wanted: str | int | None, max_bytes: int) -> tuple[Cells, list[Merge]]:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(member.file_size for member in archive.infolist()) > max_bytes:
            raise LimitError(f"it unpacks to more than {max_bytes >> 20} MiB. Save the table as CSV or Parquet.")
        with closing(openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)) as book:
            sheet = _choose(book.worksheets, wanted)
            cells = dict(stored_rows(sheet))
            xml = archive.read(sheet._worksheet_path)  # openpyxl's quick mode gives no other way to the merged cells
            has_placeholders = bool(book.calculation and book.calculation.fullCalcOnLoad)
    if may_be_uncomputed(xml, has_placeholders):
        with closing(openpyxl.load_workbook(io.BytesIO(data), read_only=True)) as book:
            cells = show_uncomputed(cells, book[sheet.title], xml, has_placeholders)
    return cells, merged_ranges(xml)


def _choose(sheets: list[Sheet], wanted: str | int | None) -> Sheet:
    if wanted is not None:
        for position, sheet in enumerate(sheets):
            if wanted == position or fold_case(str(wanted)) == fold_case(sheet.title):
                return sheet
        raise FileError(f"it has no sheet {wanted!r}. Its sheets are {_titles(sheets)}.")
    ranks = [_table_likeness(sheet) for sheet in sheets]
    best = [sheet for sheet, rank in zip(sheets, ranks, strict=True) if rank == max(ranks)]
    if len(best) > 1 and max(ranks)[0]:
        raise FileError(f"several sheets hold a table: {_titles(best)}. Choose one with sheet= (--sheet).")
    return best[0]


def _titles(sheets: list[Sheet]) -> str:
    return ", ".join(repr(sheet.title) for sheet in sheets)


def _table_likeness(sheet: Sheet) -> tuple[bool, ...]:
    rows = [[cell for cell in cells if cell != ""] for _, cells in islice(stored_rows(sheet), SAMPLE_ROWS)]
    wide = [cells for cells in rows if len(cells) > 1]
    numbers = sum(isinstance(cell, int | float) for cell in chain.from_iterable(wide))
    return bool(rows), sheet.sheet_state == "visible", len(wide) > 1, numbers > 1


def _first_filled(row: list[object]) -> int:
    return next(position for position, cell in enumerate(row) if cell != "")


def _rows(cells: Cells, margin: int) -> Iterator[Row]:
    for line, row in cells.items():
        values = row[margin:]
        yield Row(line, list(map(str, values)), values)


def _lines_within(cells: Cells, lines: range) -> list[int]:
    """The lines of a range that hold something. A range may be far longer than the table."""
    if len(lines) > len(cells):
        return [line for line in cells if line in lines]
    return [line for line in lines if line in cells]


def _fill_down(cells: Cells, merge: Merge) -> None:
    """A cell that is merged over several rows belongs to each of them."""
    top = cells.get(merge.lines[0], [])
    column = merge.columns[0]
    if column < len(top):
        for line in _lines_within(cells, merge.lines):
            cells[line][column] = top[column]


def _fill_across(body: Cells, merge: Merge, named: set[int]) -> None:
    """In a record, a cell also belongs to each named column that it covers. A heading or a note stays one cell."""
    for line in _lines_within(body, merge.lines):
        row = body[line]
        covered = range(len(row))[merge.columns.start : merge.columns.stop]
        if any(cell != "" for position, cell in enumerate(row) if position not in covered):
            for position in named.intersection(covered):
                row[position] = row[covered[0]]


def _with_groups(layout: Layout, cells: Cells, merges: list[Merge], margin: int) -> list[str]:
    """Tell equal names apart by the merged cell above each: Q1 becomes "2023 Q1" and "2024 Q1"."""
    names = list(layout.names)
    counts = Counter(names)
    for merge in merges:
        if merge.lines[-1] == layout.header_line - 1 and merge.lines[0] in cells:
            group = cells[merge.lines[0]][merge.columns.start :][:1]
            for position, name in enumerate(layout.names):
                if name and counts[name] > 1 and margin + position in merge.columns:
                    names[position] = " ".join([*map(str, group), name]).strip()
    return names


def _duration(cell: object) -> object:
    """A clock's format shows a duration as a time of day or, from 24 hours on, as a day in January 1900."""
    if isinstance(cell, datetime.time):
        return datetime.datetime.combine(_DAY_ZERO, cell) - _DAY_ZERO
    if isinstance(cell, datetime.datetime) and cell < datetime.datetime(1900, 2, 28):
        return cell - _DAY_ZERO
    return cell
