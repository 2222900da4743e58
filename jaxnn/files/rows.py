"""What can be told about a few rows of a file, before its columns are typed."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from jaxnn.files.dates import is_date
from jaxnn.files.missing import NO_VALUE
from jaxnn.files.numbers import is_number

SAMPLE_ROWS = 50
"""How many rows are looked at to find the delimiter and the header."""

_EDGE_COLUMNS = 50
_TOP_ROWS = 9


class Row(NamedTuple):
    """The cells that start on a line. A workbook's are given as text, and as they are stored in `values`."""

    line: int
    cells: list[str]
    values: Sequence[object] = ()


def count_filled(cells: Iterable[str]) -> int:
    """How many cells hold more than spaces."""
    return sum(map(bool, map(str.strip, cells)))


def is_value(cell: str) -> bool:
    """Whether a cell is a number or a date."""
    return is_number(cell) or is_date(cell)


def is_word(cell: str) -> bool:
    """Whether a cell is neither a value nor a gap."""
    return cell.strip() not in NO_VALUE and not is_value(cell)


def is_split_sentence(cells: Sequence[str]) -> bool:
    """Whether a row looks like prose that was cut at its commas, each of which a space follows."""
    rest = [cell for cell in cells[1:] if cell]
    return bool(rest) and all(cell.startswith(" ") for cell in rest)


def value_columns(rows: Sequence[Row]) -> list[int]:
    """The positions of the columns that start with mostly numbers or dates. A wide table is judged by its edges."""
    top = [row.cells for row in rows[:_TOP_ROWS]]
    width = max(map(len, top), default=0)
    positions = []
    for position in sorted({*range(width)[:_EDGE_COLUMNS], *range(width)[-_EDGE_COLUMNS:]}):
        column = [cell for cells in top if position < len(cells) and (cell := cells[position].strip()) not in NO_VALUE]
        if 2 * sum(map(is_value, column)) > len(column):
            positions.append(position)
    return positions


def cells_at(cells: Sequence[str], positions: Iterable[int]) -> list[str]:
    """The cells at those positions that a row has, trimmed."""
    return [cells[position].strip() for position in positions if position < len(cells)]
