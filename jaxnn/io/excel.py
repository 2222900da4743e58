"""Reads the table in an xlsx workbook, with its merged cells, durations and uncomputed formulas."""

import datetime
import io
import re
import warnings
import zipfile
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import openpyxl
import pandas as pd
from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.utils.cell import coordinate_to_tuple, get_column_letter, range_boundaries
from openpyxl.worksheet._read_only import ReadOnlyWorksheet as Sheet
from openpyxl.worksheet.formula import ArrayFormula

from jaxnn._utils.messages import warn
from jaxnn.errors import FileError, JaxnnError, LimitError
from jaxnn.io.conventions import NO_VALUE, Parsed, fold_case
from jaxnn.io.infer import BlockGrid, Grid, Parser
from jaxnn.io.layout import SAMPLE_ROWS, Layout, Row, collect, find_layout
from jaxnn.io.source import ReadOptions

MAX_SHEET_CELLS = 50_000_000

Cells = dict[int, list[object]]  # the rows that hold something, by line; an empty cell is ""

_FORMULA = rb"<f(?: [^>]*)?(?:/>|>[^<]*</f>)"
_WITHOUT_RESULT = re.compile(_FORMULA + rb"(?:<v ?/>|<v></v>)?</c>")
_WITH_ZERO = re.compile(_FORMULA + rb"<v>0</v>")
_EMPTY_TEXT = re.compile(rb'<c r="(\w+)"[^>]* t="str"[^>]*>' + _FORMULA + rb"(?:<v ?/>|<v></v>)")
_COMPUTE_ON_LOAD = re.compile(rb'fullCalcOnLoad="(?:1|true)"')
_MERGE = re.compile(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
# Other characters are never written so: text such as a_x0020_b is meant as it stands.
_ESCAPE = re.compile(r"_x(00[01][0-9A-Fa-f]|005[Ff])_")
_NEEDS_ESCAPE = re.compile(rf"[\x00-\x08\x0b-\x1f]|(?={_ESCAPE.pattern})_")

_DAY_ZERO = datetime.datetime(1899, 12, 31)


class Merge(NamedTuple):
    """A range of merged cells. Lines count from 1 and columns from 0."""

    lines: range
    columns: range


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


def read_workbook(data: bytes, options: ReadOptions, max_bytes: int) -> tuple[Grid, list[Row]]:
    """The cells of one sheet, as numbers, dates, Booleans and text, and the rows that were left out."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles and charts
            cells, merges = _load(data, options.sheet, max_bytes)
    except (JaxnnError, MemoryError, Warning):
        raise
    except Exception as error:  # openpyxl passes on whatever zipfile, zlib and the XML parser raise
        raise FileError(f"it is damaged, or an archive other than xlsx ({error}). Save it as xlsx or CSV.") from error
    cells = {line: row for line, row in cells.items() if line > (options.skip or 0)}
    width = max(map(len, cells.values()), default=0)
    _check_size(width * len(cells))
    margin = min(map(_first_filled, cells.values()), default=0)
    for row in cells.values():
        row.extend([""] * (width - len(row)))
    for merge in merges:
        _fill_down(cells, merge)

    layout = find_layout(_rows(cells, margin), options)
    layout = replace(layout, names=_with_groups(layout, cells, merges, margin))
    first_line = layout.body[0].line if layout.body else max(cells) + 1
    body = {line: row for line, row in cells.items() if line >= first_line}
    named = {margin + position for position, name in enumerate(layout.names) if name}
    for merge in merges:
        _fill_across(body, merge, named)
    return SheetGrid(*collect(layout, _rows(body, margin)), None), layout.left_out


def escape(text: str) -> str:
    """Escape text for a cell. XML has no room for control characters, and loses a carriage return."""
    return _NEEDS_ESCAPE.sub(lambda character: f"_x{ord(character[0]):04X}_", text)


def _check_size(cells: int) -> None:
    """Refuse a sheet that would exhaust memory."""
    if cells > MAX_SHEET_CELLS:
        raise LimitError(f"its sheet spans more than {MAX_SHEET_CELLS:,} cells. Save the table as CSV or Parquet.")


def _stored_rows(sheet: Sheet) -> Iterator[tuple[int, list[object]]]:
    """Each line that holds something, and its cells without the empty ones at its end."""
    sheet.reset_dimensions()  # the size that a file states is often wrong
    spanned = 0
    for line, row in enumerate(sheet.iter_rows(), 1):
        spanned += len(row) + 1
        _check_size(spanned)
        cells = [_value(cell) for cell in row]
        while cells and cells[-1] == "":
            cells.pop()
        if cells:
            yield line, cells


def _show_uncomputed(cells: Cells, formulas: Sheet, xml: bytes, has_placeholders: bool) -> Cells:
    """Put its own text in the place of each formula that was never computed, lest it pass for a gap or a zero.

    Some programs store 0 for every formula, and ask for all to be computed on opening: such a workbook
    `has_placeholders`. Its zeros count only in a column where most formulas have another result.
    """
    empty_texts = {coordinate_to_tuple(name.decode()) for name in _EMPTY_TEXT.findall(xml)}
    for column, texts in _formulas_by_column(formulas, cells).items():
        results = {line: _stored(cells, line, column) for line in texts}
        zeros = [line for line, result in results.items() if has_placeholders and _is_zero(result)]
        are_placeholders = 2 * len(zeros) >= sum(result != "" for result in results.values())
        if zeros and not are_placeholders:
            warn(
                f"The formula in cell {get_column_letter(column + 1)}{zeros[0]} gives 0, but the workbook asks to be "
                "computed again, so that may be a placeholder. To be sure, open it in a spreadsheet and save it."
            )
        for line, result in results.items():
            has_no_result = result == "" and (line, column + 1) not in empty_texts
            if has_no_result or (has_placeholders and are_placeholders and _is_zero(result)):
                row = cells.setdefault(line, [])
                row.extend([""] * (column + 1 - len(row)))
                row[column] = texts[line]
    return dict(sorted(cells.items()))


def _formulas_by_column(sheet: Sheet, cells: Cells) -> dict[int, dict[int, str]]:
    formulas: dict[int, dict[int, str]] = defaultdict(dict)
    sheet.reset_dimensions()
    for line, row in enumerate(sheet.iter_rows(), 1):
        for column, cell in enumerate(row):
            if isinstance(cell.value, ArrayFormula):  # its first cell stands for the whole range
                formulas[column][line] = cell.value.text
                spill = _range(cell.value.ref)
                for other in filter(cells.__contains__, spill.lines):
                    for position in spill.columns[: len(cells[other])]:
                        formulas[position][other] = cell.value.text
            elif cell.data_type == "f" and isinstance(cell.value, str):
                formulas[column][line] = cell.value
    return formulas


def _range(reference: str) -> Merge:
    left, top, right, bottom = range_boundaries(reference)
    return Merge(range(top, bottom + 1), range(left - 1, right))


def _stored(cells: Cells, line: int, column: int) -> object:
    row = cells.get(line, [])
    return row[column] if column < len(row) else ""


def _is_zero(result: object) -> bool:
    """Whether a result is zero, in any of the formats that a cell may have."""
    return re.fullmatch(r"0+(\.0)?|0?0:00:00", str(result)) is not None


def _value(cell: ReadOnlyCell) -> object:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, str) and "_x" in value:
        return _ESCAPE.sub(lambda code: chr(int(code[1], 16)), value)
    if type(value) is int and re.fullmatch("00+", cell.number_format):  # an identifier shown as 00007
        return f"{value:0{len(cell.number_format)}}"
    return value


def _load(data: bytes, wanted: str | int | None, max_bytes: int) -> tuple[Cells, list[Merge]]:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(member.file_size for member in archive.infolist()) > max_bytes:
            raise LimitError(f"it unpacks to more than {max_bytes >> 20} MiB. Save the table as CSV or Parquet.")
        with closing(openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)) as book:
            sheet = _choose(book.worksheets, wanted)
            cells = dict(_stored_rows(sheet))
            xml = archive.read(sheet._worksheet_path)  # openpyxl's quick mode gives no other way to the merged cells
            has_placeholders = any(  # openpyxl's own flag is on where a file does not state it
                _COMPUTE_ON_LOAD.search(archive.read(name)) for name in archive.namelist() if name.endswith("book.xml")
            )
    if _WITHOUT_RESULT.search(xml) or (has_placeholders and _WITH_ZERO.search(xml)):  # else spare a second reading
        with closing(openpyxl.load_workbook(io.BytesIO(data), read_only=True)) as book:
            cells = _show_uncomputed(cells, book[sheet.title], xml, has_placeholders)
    return cells, [merge for reference in _MERGE.findall(xml) if all(merge := _range(reference.decode()))]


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
    rows = [[cell for cell in cells if cell != ""] for _, cells in islice(_stored_rows(sheet), SAMPLE_ROWS)]
    wide = [cells for cells in rows if len(cells) > 1]
    numbers = sum(isinstance(cell, int | float) for cell in chain.from_iterable(wide))
    return bool(rows), sheet.sheet_state == "visible", len(wide) > 1, numbers > 1


def _first_filled(row: list[object]) -> int:
    return next(position for position, cell in enumerate(row) if cell != "")


def _rows(cells: Cells, margin: int) -> Iterator[Row]:
    for line, row in cells.items():
        values = row[margin:]
        yield Row(line, list(map(str, values)), values, follows_blank=line - 1 not in cells)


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
        if merge.lines[-1] == layout.header.line - 1 and merge.lines[0] in cells:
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
