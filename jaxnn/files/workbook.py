"""Reading the rows of an xlsx workbook."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from typing import Any

import openpyxl

from jaxnn.errors import FileError, JaxnnError, LimitError
from jaxnn.files.layout import SAMPLE_ROWS, Grid, Row, arrange

MAX_SHEET_CELLS = 50_000_000

_UNCOMPUTED = re.compile(rb'(?<!t="str")><f>[^<]*</f>(?:<v ?/>|<v></v>)?</c>')


def read_workbook(data: bytes, sheet: str | int | None, header: bool | None, max_bytes: int) -> Grid:
    """The cells of one sheet, as numbers, dates, Booleans and text."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(member.file_size for member in archive.infolist()) > max_bytes:
                raise LimitError(f"it unpacks to more than {max_bytes >> 20} MiB. Save the table as CSV or Parquet.")
            sheets = (name for name in archive.namelist() if name.startswith("xl/worksheets/"))
            has_uncomputed = any(_UNCOMPUTED.search(archive.read(name)) for name in sheets)
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # about styles and charts
            title, rows = _load(data, sheet, computed=True)
            if has_uncomputed:  # a formula that was never computed is shown as it is, not taken for a gap
                rows = _overlay(rows, _load(data, title, computed=False)[1])
    except (JaxnnError, MemoryError):
        raise
    except Exception as error:  # openpyxl passes on whatever zipfile, zlib and the XML parser raise
        raise FileError(f"it is damaged, or an archive other than xlsx ({error}). Save it as xlsx or CSV.") from error
    width = max((len(cells) for _, cells in rows), default=0)
    if width * len(rows) > MAX_SHEET_CELLS:
        raise _too_large()
    left = min((next(k for k, cell in enumerate(cells) if cell != "") for _, cells in rows), default=0)
    return arrange(((line, cells[left:] + [""] * (width - len(cells))) for line, cells in rows), header, workbook=True)


def _too_large() -> LimitError:
    return LimitError(f"its sheet spans more than {MAX_SHEET_CELLS:,} cells. Save the table as CSV or Parquet.")


def _load(data: bytes, sheet: str | int | None, computed: bool) -> tuple[str, list[Row]]:
    with closing(openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=computed)) as book:
        chosen = _choose(book.worksheets, sheet)
        return chosen.title, list(_rows(chosen))


def _overlay(values: list[Row], formulas: list[Row]) -> list[Row]:
    computed = {line: dict(enumerate(cells)) for line, cells in values}
    return [
        (line, [cell if (value := computed.get(line, {}).get(k, "")) == "" else value for k, cell in enumerate(cells)])
        for line, cells in formulas
    ]


def _choose(sheets: list[Any], wanted: str | int | None) -> Any:
    if wanted is not None:
        for position, sheet in enumerate(sheets):
            if wanted == position or str(wanted).strip().casefold() == sheet.title.strip().casefold():
                return sheet
        raise FileError(f"it has no sheet {wanted!r}. Its sheets are {_titles(sheets)}.")
    ranks = [_table_likeness(sheet) for sheet in sheets]
    best = [sheet for sheet, rank in zip(sheets, ranks, strict=True) if rank == max(ranks)]
    if len(best) > 1 and max(ranks)[0]:
        raise FileError(f"several sheets hold a table: {_titles(best)}. Choose one with sheet= (--sheet).")
    return best[0]


def _titles(sheets: list[Any]) -> str:
    return ", ".join(repr(sheet.title) for sheet in sheets)


def _table_likeness(sheet: Any) -> tuple[bool, ...]:
    rows = [[cell for cell in cells if cell != ""] for _, cells in islice(_rows(sheet), SAMPLE_ROWS)]
    wide = [cells for cells in rows if len(cells) > 1]
    numbers = sum(isinstance(cell, int | float) for cells in wide for cell in cells)
    return bool(rows), sheet.sheet_state == "visible", len(wide) > 1, numbers > 1


def _rows(sheet: Any) -> Iterator[Row]:
    """The rows that hold something, without the empty cells at their end."""
    sheet.reset_dimensions()  # the size that a file states is often wrong
    spanned = 0
    for line, row in enumerate(sheet.iter_rows(), 1):
        spanned += len(row) + 1
        if spanned > MAX_SHEET_CELLS:
            raise _too_large()
        cells = [_value(cell) for cell in row]
        while cells and cells[-1] == "":
            cells.pop()
        if cells:
            yield line, cells


def _value(cell: Any) -> Any:
    value = cell.value
    if type(value) is int and re.fullmatch("00+", cell.number_format):  # an identifier shown as 00007
        return f"{value:0{len(cell.number_format)}}"
    return "" if value is None else value
