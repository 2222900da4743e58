"""Finding the table among the rows of a file: titles, the header, row names, empty rows and empty columns."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, zip_longest
from statistics import median
from typing import Any

from jaxnn.errors import FileError
from jaxnn.files.cells import NO_VALUE, QUOTED_NA, is_date, is_number

SAMPLE_ROWS = 50
"""How many rows are looked at to find the delimiter and the header."""

Row = tuple[int, list[Any]]
"""A line number and the cells there: text, or a workbook's values with "" for an empty cell."""


@dataclass
class Grid:
    """A file's cells, by column. A column of text is kept as NUL-joined blocks, which take far less memory."""

    columns: dict[str, list[Any]]
    lines: list[int]

    def cells(self, name: str) -> list[Any]:
        """The cells of one column, from top to bottom."""
        joined = self.joined(name)
        return list(chain.from_iterable(self.columns[name])) if joined is None else joined.split("\0")

    def joined(self, name: str) -> str | None:
        """The cells of one column with NULs between them, if it is kept in that form."""
        blocks = self.columns[name]
        return "\0".join(blocks) if blocks and isinstance(blocks[0], str) else None


def arrange(rows: Iterable[Row], header: bool | None, *, workbook: bool = False, from_r: bool = False) -> Grid:
    """Collect rows into named columns. `from_r` says that a header one field short is a sign of row names."""
    rows = iter(rows)
    sample = list(islice((row for row in rows if _filled(row[1]) or row[1] == [""]), SAMPLE_ROWS))
    if not sample:
        raise FileError("it is empty.")
    texts = [(line, [str(cell).strip() for cell in cells]) for line, cells in sample]
    if header is False:
        start, names = 0, [f"V{k + 1}" for k in range(len(sample[0][1]))]
    else:
        start = _header_position(texts) + 1
        (line, names), body = texts[start - 1], [cells for _, cells in texts[start:]]
        if not workbook and _has_row_names(names, body, from_r):
            names = ["", *names]
        if header is None and _is_data(names, body):
            raise FileError(
                f"line {line} holds values such as {next(filter(is_number, names))!r} where the columns' names are "
                "expected. Say header=False (--no-header) to call them V1, V2, ..., or header=True (--header)."
            )
    blocks: list[list[Any]] = [[] for _ in names]
    lines: list[int] = []
    fitted = _fit_to_header(chain(sample[start:], rows), names, lines, workbook)
    while batch := list(islice(fitted, 256)):
        for column, cells in zip(blocks, zip(*batch, strict=True), strict=True):
            column.append(cells if workbook else "\0".join(cells))
    return Grid(_name_columns(names, blocks), lines)


def _filled(cells: Sequence[Any]) -> int:
    return sum(bool(str(cell).strip()) for cell in cells)


def _is_value(cell: str) -> bool:
    return is_number(cell) or is_date(cell)


def _value_columns(rows: list[list[str]]) -> list[int]:
    """The positions of the columns that hold mostly numbers or dates."""
    columns = ([cell for cell in column[:9] if cell not in NO_VALUE] for column in zip_longest(*rows, fillvalue=""))
    return [k for k, column in enumerate(columns) if 2 * sum(map(_is_value, column)) > len(column)]


def _header_position(sample: list[Row]) -> int:
    """Only rows with fewer cells than the header are ever passed over as titles."""
    rows = [cells for _, cells in sample]
    counts = [_filled(cells) for cells in rows]
    fullest = counts.index(max(counts))
    if fullest == 0:
        return 0
    above, cells = rows[fullest - 1], rows[fullest]
    all_names = not any(cell and (cell in NO_VALUE or _is_value(cell)) for cell in cells)
    after_gap = sample[fullest][0] > sample[fullest - 1][0] + 1
    names_all_but_first = not above[0] and counts[fullest - 1] == counts[fullest] - 1
    if names_all_but_first and all(map(bool, above[1 : len(cells)])) and max(counts[: fullest - 1], default=0) < 2:
        return fullest - 1
    if median(counts[fullest + 1 :] or [0]) > max(counts[:fullest]) and not _is_value(cells[0]):
        is_plainly_header = all_names and _value_columns(rows[fullest + 1 :])
        if is_plainly_header or (after_gap and max(counts[:fullest]) <= 2):
            return fullest
    first = next(k for k, count in enumerate(counts) if count > 1)
    is_lone_name = first > 0 and len(rows[first - 1]) == 1 and len(rows[first]) == 2 and rows[first][0] == "1"
    return first - 1 if is_lone_name else first


def _has_row_names(names: list[str], body: list[list[str]], from_r: bool) -> bool:
    """Whether the header lacks a field for the first column, as R's write.table leaves it."""
    if not body or len(body[0]) != len(names) + 1 or not any(cells[-1] for cells in body):
        return False
    first = [cells[0] for cells in body]
    counts_rows = first == [str(k + 1) for k in range(len(first))]
    mostly_long = 2 * sum(len(cells) > len(names) for cells in body) > len(body)
    return mostly_long and len(set(first)) == len(first) and (from_r or (counts_rows and len(first) > 2))


def _is_data(names: list[str], body: list[list[str]]) -> bool:
    """Whether the supposed header is like the rows below it. Years or wavelengths next to a name are a header."""
    numbers = [name for name in names if is_number(name)]
    over_values = [names[k] for k in _value_columns(body or [names]) if k < len(names)]
    if not numbers or not over_values or not all(name in NO_VALUE or _is_value(name) for name in over_values):
        return False
    if numbers[1:] and numbers == [str(k) for k in range(len(numbers))]:  # pandas' names for an array's columns
        return False
    words = [(k, name) for k, name in enumerate(names) if name and not _is_value(name)]
    recur = all(any(cells[k : k + 1] == [name] for cells in body) for k, name in words)
    return recur or not all(name.isdigit() and len(name) in (3, 4) for name in numbers)


def _fit_to_header(rows: Iterable[Row], names: list[str], lines: list[int], workbook: bool) -> Iterator[list[Any]]:
    """Yield the rows that are not empty, each as wide as the header, and note their numbers in `lines`."""
    width = len(names)
    needed = max((k + 1 for k, name in enumerate(names) if name), default=0)
    for line, cells in rows:
        is_gap = width == 1 and cells == [""]  # how pandas writes a missing value in a table of one column
        if not (cells and str(cells[0]).strip()) and not _filled(cells) and not is_gap:
            continue
        if len(cells) != width:
            if _filled(cells[width:]) or (len(cells) < needed and not workbook):
                raise FileError(
                    f"line {line} has {len(cells)} fields, but the header has {width}. Correct or delete that line, "
                    "put quotes around cells that contain the delimiter, or name another with delimiter= (--delimiter)."
                )
            cells = cells[:width] + [""] * (width - len(cells))
        lines.append(line)
        yield cells


def _name_columns(names: list[str], blocks: list[list[Any]]) -> dict[str, list[Any]]:
    def is_empty(block: Any) -> bool:
        return not _filled(block.split("\0") if isinstance(block, str) else block)

    kept = [
        (name, column) for name, column in zip(names, blocks, strict=True) if name or not all(map(is_empty, column))
    ]
    names = [name.replace(QUOTED_NA, "NA") or f"Unnamed: {k}" for k, (name, _) in enumerate(kept)]
    for name, count in Counter(names).items():
        if count > 1:
            raise FileError(f"{count} columns are called {name!r}. Give each its own name.")
    return {name: column for name, (_, column) in zip(names, kept, strict=True)}
