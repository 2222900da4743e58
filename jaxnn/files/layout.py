"""Finding the table among the rows of a file, and collecting its columns."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from jaxnn.errors import FileError
from jaxnn.files.grid import Block, unpack
from jaxnn.files.header import header_position, is_data, lacks_row_names, without_preamble
from jaxnn.files.missing import QUOTED_NA
from jaxnn.files.numbers import is_number
from jaxnn.files.remarks import Remarks, is_marked, is_rule
from jaxnn.files.rows import SAMPLE_ROWS, Row, count_filled

_SAMPLE_CELLS = 5_000
_MOST_COMMENTS = 10_000
_MOST_NOTES = 200
_BLOCK_ROWS = 256


@dataclass(frozen=True)
class Layout:
    """The header's `names`, with "" for a column that has none, and the first rows below it."""

    names: list[str]
    header_line: int
    body: list[Row]
    remarks: Remarks


def find_layout(rows: Iterator[Row], header: bool | None, *, workbook: bool = False, from_r: bool = False) -> Layout:
    """Take the first of `rows`. `from_r` says that a header one field short is a sign of row names."""
    sample = _sample(rows)
    if not sample:
        raise FileError("it is empty.")
    table = without_preamble(sample, has_header=header is not False)
    has_preamble = len(table) < len(sample)
    if header is False:
        names = [f"V{position + 1}" for position in range(len(table[0].cells))]
        return Layout(names, 0, table, Remarks(table, len(names), has_preamble))

    position = header_position(table)
    names = [cell.strip() for cell in table[position].cells]
    body = table[position + 1 :]
    if body and is_rule(" ".join(body[0].cells)):  # the header is underlined
        body = body[1:]
    if not workbook and lacks_row_names(names, body, from_r):
        names = ["", *names]
    if header is None and is_data(names, body):
        raise FileError(
            f"line {table[position].line} holds values such as {next(filter(is_number, names))!r} where the columns' "
            "names are expected. Say header=False (--no-header) to call them V1, V2, ..., or header=True (--header)."
        )
    return Layout(names, table[position].line, body, Remarks(body, len(names), has_preamble))


def collect(layout: Layout, rows: Iterable[Row]) -> tuple[dict[str, list[Block]], list[int]]:
    """The named columns of all `rows` below the header, and the line of each record."""
    blocks: list[list[Block]] = [[] for _ in layout.names]
    lines: list[int] = []
    records = _fit_to_header(_without_remarks(rows, layout), layout.names)
    while batch := list(islice(records, _BLOCK_ROWS)):
        lines.extend(row.line for row in batch)
        if batch[0].values:
            new_blocks: Iterable[Block] = zip(*(row.values for row in batch), strict=True)
        else:
            new_blocks = map("\0".join, zip(*(row.cells for row in batch), strict=True))
        for column, block in zip(blocks, new_blocks, strict=True):
            column.append(block)
    kept = [position for position, name in enumerate(layout.names) if name or not _is_empty(blocks[position])]
    names = final_names([layout.names[position] for position in kept])
    return {name: blocks[position] for name, position in zip(names, kept, strict=True)}, lines


def final_names(names: Sequence[str]) -> list[str]:
    """A name of its own for each column."""
    names = [name.replace(QUOTED_NA, "NA") or f"Unnamed: {position}" for position, name in enumerate(names)]
    for name, count in Counter(names).items():
        if count > 1:
            raise FileError(f"{count} columns are called {name!r}. Give each its own name.")
    return names


def _sample(rows: Iterator[Row]) -> list[Row]:
    """The first rows that hold something. Comments at the top do not count, and few rows of a wide table will do."""
    sample = []
    comments = 0
    cells = 0
    for row in rows:
        filled = count_filled(row.cells)
        if not filled and row.cells != [""]:
            continue
        sample.append(row)
        if is_marked(row.cells) and len(sample) - comments <= 3 and comments < _MOST_COMMENTS:
            comments += 1
            continue
        cells += filled
        counted = len(sample) - comments
        if counted >= SAMPLE_ROWS or (counted >= 6 and cells > _SAMPLE_CELLS):
            break
    return sample


def _without_remarks(rows: Iterable[Row], layout: Layout) -> Iterator[Row]:
    """Leave out empty rows, comments, and the notes at the end, for which the last rows are held back."""
    is_single_column = len(layout.names) == 1
    held: deque[Row] = deque()
    for row in rows:
        start = row.cells[0].lstrip()[:1] if row.cells else ""
        if not start:
            is_gap = is_single_column and row.cells == [""]  # how pandas writes one in a table of one column
            if not is_gap and not count_filled(row.cells):
                continue
        elif not start.isalnum() and layout.remarks.is_comment(row.cells):
            continue
        held.append(row)
        if len(held) > _MOST_NOTES:
            yield held.popleft()
    yield from islice(held, len(held) - layout.remarks.count_notes(list(held)))


def _fit_to_header(rows: Iterable[Row], names: list[str]) -> Iterator[Row]:
    """Make each row as wide as the header, if that loses nothing."""
    width = len(names)
    needed = max((position + 1 for position, name in enumerate(names) if name), default=0)
    for row in rows:
        if len(row.cells) == width:
            yield row
        elif len(row.cells) >= needed and not count_filled(row.cells[width:]):
            yield Row(row.line, row.cells[:width] + [""] * (width - len(row.cells)))
        else:
            raise FileError(
                f"line {row.line} has {len(row.cells)} fields, but the header has {width}. Correct or delete that "
                "line, put quotes around cells that contain the delimiter, or name another with delimiter= "
                "(--delimiter)."
            )


def _is_empty(column: list[Block]) -> bool:
    return not any(count_filled(map(str, unpack(block))) for block in column)
