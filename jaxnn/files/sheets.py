"""The cells of a worksheet as its author meant them, where openpyxl gives them only as they are stored."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.utils.cell import coordinate_to_tuple, range_boundaries
from openpyxl.worksheet._read_only import ReadOnlyWorksheet as Sheet
from openpyxl.worksheet.formula import ArrayFormula

from jaxnn.errors import LimitError

MAX_SHEET_CELLS = 50_000_000

Cells = dict[int, list[object]]
"""The rows that hold something, by line. An empty cell is ""."""

_FORMULA = rb"<f(?: [^>]*)?(?:/>|>[^<]*</f>)"
_WITHOUT_RESULT = re.compile(_FORMULA + rb"(?:<v ?/>|<v></v>)?</c>")
_WITH_ZERO = re.compile(_FORMULA + rb"<v>0</v>")
_EMPTY_TEXT = re.compile(rb'<c r="(\w+)"[^>]* t="str"[^>]*>' + _FORMULA + rb"(?:<v ?/>|<v></v>)")
_MERGE = re.compile(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
# Other characters are never written so: text such as a_x0020_b is meant as it stands.
_ESCAPE = re.compile(r"_x(00[01][0-9A-Fa-f]|005[Ff])_")
_NEEDS_ESCAPE = re.compile(rf"[\x00-\x08\x0b-\x1f]|(?={_ESCAPE.pattern})_")


class Merge(NamedTuple):
    """A range of merged cells. Lines count from 1 and columns from 0."""

    lines: range
    columns: range


def escape(text: str) -> str:
    """Text as a cell stores it. XML has no room for control characters, and loses a carriage return."""
    return _NEEDS_ESCAPE.sub(lambda character: f"_x{ord(character[0]):04X}_", text)


def check_size(cells: int) -> None:
    """Refuse a sheet that would exhaust memory."""
    if cells > MAX_SHEET_CELLS:
        raise LimitError(f"its sheet spans more than {MAX_SHEET_CELLS:,} cells. Save the table as CSV or Parquet.")


def stored_rows(sheet: Sheet) -> Iterator[tuple[int, list[object]]]:
    """Each line that holds something, and its cells without the empty ones at its end."""
    sheet.reset_dimensions()  # the size that a file states is often wrong
    spanned = 0
    for line, row in enumerate(sheet.iter_rows(), 1):
        spanned += len(row) + 1
        check_size(spanned)
        cells = [_value(cell) for cell in row]
        while cells and cells[-1] == "":
            cells.pop()
        if cells:
            yield line, cells


def merged_ranges(xml: bytes) -> list[Merge]:
    """The merged cells in a sheet's XML."""
    merges = []
    for reference in _MERGE.findall(xml):
        merge = _range(reference.decode())
        if merge.lines and merge.columns:
            merges.append(merge)
    return merges


def may_be_uncomputed(xml: bytes, has_placeholders: bool) -> bool:
    """A quick look that spares most sheets a second reading."""
    return bool(_WITHOUT_RESULT.search(xml) or (has_placeholders and _WITH_ZERO.search(xml)))


def show_uncomputed(cells: Cells, formulas: Sheet, xml: bytes, has_placeholders: bool) -> Cells:
    """Put its own text in the place of each formula that was never computed, lest it pass for a gap or a zero.

    Some programs store 0 for every formula, and ask for all to be computed on opening: such a workbook
    `has_placeholders`. A column of formulas with any other result has been computed all the same.
    """
    empty_texts = {coordinate_to_tuple(name.decode()) for name in _EMPTY_TEXT.findall(xml)}
    for column, texts in _formulas_by_column(formulas, cells).items():
        results = {line: _stored(cells, line, column) for line in texts}
        are_placeholders = has_placeholders and all(result == "" or _is_zero(result) for result in results.values())
        for line, result in results.items():
            has_no_result = result == "" and (line, column + 1) not in empty_texts
            if has_no_result or (are_placeholders and result != ""):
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
    """A zero in any of the formats that a cell may have."""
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
