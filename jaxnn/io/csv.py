"""Splits delimited text into cells: finds the delimiter, or the gutters between columns that blanks line up."""

import csv
import io
import re
from collections import Counter, deque
from collections.abc import Iterator
from itertools import chain, islice, pairwise

import numpy as np

from jaxnn.errors import FileError
from jaxnn.io.conventions import QUOTED_NA
from jaxnn.io.csv_fast import BulkGrid, survey
from jaxnn.io.infer import BlockGrid, Grid
from jaxnn.io.layout import (
    COMMENT_MARKS,
    SAMPLE_ROWS,
    Layout,
    Row,
    collect,
    find_layout,
    is_marked,
    is_rule,
    is_value,
    is_word,
    opens_note,
    records_of,
)
from jaxnn.io.numbers import is_number
from jaxnn.io.source import ReadOptions, Text

_DELIMITERS = "\t;|, "  # the rarer inside a cell, the earlier: the first wins a tie
_SAMPLE_CHARACTERS = 2**16

_FIELD = re.compile(r'"(?:[^"]|"")*"(?!\S)|\S+')
_WIDE_GAP = re.compile(r"\S  +\S")
_MAX_ALIGNED_LINE = 10_000

_COMMENT = re.compile(rf"^[{COMMENT_MARKS}].*", re.MULTILINE)
_HINT_FOR_EXCEL = re.compile(r'"?sep=(.)"?(?=[\r\n])')


class BadQuotes(FileError):
    """A quote is not closed where its cell ends."""


def read_delimited(decoded: Text, options: ReadOptions) -> tuple[Grid, list[Row]]:
    """The table in a text, and the lines that were left out of it."""
    text = decoded.text
    delimiter = options.delimiter_character
    if hint := _HINT_FOR_EXCEL.match(text):
        text = text[hint.end() :]
        delimiter = delimiter or hint[1]
    if options.skip:  # the lines stay, empty, so that the others keep their numbers
        skipped = list(islice(split_lines(text), options.skip))
        text = "\n" * len(skipped) + text[sum(map(len, skipped)) :]
    if delimiter is None:
        lines = _first_lines(text)
        delimiter = _find_delimiter(lines)
        if tabbed := _with_tabs(text, lines, delimiter):
            text = tabbed
            delimiter = "\t"
    text = _mark_quoted_na(text, delimiter)
    try:
        grid, layout = _read(decoded if text is decoded.text else Text(text), delimiter, options)
    except BadQuotes:
        grid, layout = _read(Text(_repair_quotes(text, delimiter)), delimiter, options)
    has_na_gaps = any(row.cells[p : p + 1] == ["NA"] for row in layout.body for p in layout.schema.types)
    grid.na_may_be_code = not has_na_gaps and not re.search('"[A-Z]{2}"', text[:_SAMPLE_CHARACTERS])
    return grid, layout.left_out


def _read(decoded: Text, delimiter: str, options: ReadOptions) -> tuple[Grid, Layout]:
    text = decoded.text
    from_r = delimiter != "," or text.lstrip("\n").startswith('"')
    rows = split_rows(text, delimiter, padded=_is_padded(text[:_SAMPLE_CHARACTERS], delimiter))
    layout = find_layout(rows, options, from_r=from_r)
    if delimiter.isascii() and delimiter != options.decimal and (grid := _regular_grid(decoded, delimiter, layout)):
        return grid, layout
    rows = split_rows(text, delimiter, padded=_is_padded(text, delimiter))
    layout = find_layout(rows, options, from_r=from_r)
    return BlockGrid(*collect(layout, chain(layout.body, rows)), delimiter), layout


def _regular_grid(decoded: Text, delimiter: str, layout: Layout) -> Grid | None:
    """The table for pandas' parser, or None if anything below its header needs a closer look."""
    width = len(layout.names)
    unnamed = [position for position, name in enumerate(layout.names) if not name]
    if not layout.body or any(len(row.cells) != width for row in layout.body):
        return None
    if not all(any(row.cells[position].strip() for row in layout.body) for position in unnamed):
        return None
    head = [line.encode(errors="replace") for line in islice(split_lines(decoded.text), layout.body[0].line - 1)]
    start = sum(map(len, head))
    data = decoded.utf8 or decoded.text.encode(errors="replace")
    if layout.header.line and width > 1 and data.find(head[layout.header.line - 1], start) >= 0:  # it is repeated
        return None
    end = _end_of_records(data, start, delimiter, layout)
    found = survey(data, start, end, delimiter, width) if end > start else None
    if found is None:
        return None
    below = list(split_rows(data[end:].decode(), delimiter))[1:]
    offset = data.count(b"\n", 0, end) if below else 0
    if any(records_of((row._replace(line=row.line + offset) for row in below), layout)):
        return None
    return BulkGrid(data, start, delimiter, layout, found)


def _end_of_records(data: bytes, start: int, delimiter: str, layout: Layout) -> int:
    """Where the last plain record ends, or `start` if none is among the last lines."""
    end = len(data)
    text = b""
    for line in reversed(
        data[max(start, data.rfind(b"\n", 0, max(0, end - 4 * _SAMPLE_CHARACTERS)) + 1) :].rsplit(b"\n", SAMPLE_ROWS)
    ):
        text = line + b"\n" + text
        if text.count(b'"') % 2:  # the row starts further up
            continue
        if layout.schema.is_record(next(split_rows(text.decode(errors="replace"), delimiter, strict=False)).cells):
            return end - text.endswith(b"\r\n")
        end -= len(text)
        text = b""
    return start


def split_lines(text: str) -> Iterator[str]:
    """The lines of a text, with their ends."""
    start = 0
    while start < len(text):  # in blocks, since StringIO takes four bytes a character
        end = text.find("\n", start + 2**14) + 1 or len(text)
        yield from io.StringIO(text[start:end], newline="")
        start = end


def split_rows(text: str, delimiter: str, *, padded: bool = False, strict: bool = True) -> Iterator[Row]:
    """The cells of each row. A space as the delimiter stands for any run of spaces."""
    lines = split_lines(text)
    if delimiter == " ":
        lines = (line.rstrip(" \r\n") + "\n" for line in lines)
        padded = True
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=padded, strict=strict)
    start = 1
    try:
        for cells in reader:
            yield Row(start, cells)
            start = reader.line_num + 1
    except csv.Error as error:
        raise BadQuotes(
            f"a quote on line {start} is not closed at the end of its cell, or the cell is too long ({error}). "
            'Write a quote inside a cell twice, as in "5"" disk".'
        ) from None


def _is_padded(text: str, delimiter: str) -> bool:
    """Whether spaces stand before quotes, and must be skipped for those to count."""
    return '"' in text and f'{delimiter} "' in text


def _repair_quotes(text: str, delimiter: str) -> str:
    """Make quotes regular: R's write.table escapes them with a backslash, people pad them, and comments are free."""
    text = text.replace('\\"', '""')
    text = re.sub(rf'" +(?=[{re.escape(delimiter)}\r\n]|$)', '"', text)
    return _COMMENT.sub(_without_open_quotes, text)


def _without_open_quotes(line: re.Match[str]) -> str:
    """A line that starts with a mark may be a record, whose quotes come in pairs."""
    is_comment = line[0].count('"') % 2 or line[0].lstrip(COMMENT_MARKS).startswith(" ")
    return line[0].replace('"', "") if is_comment else line[0]


def _mark_quoted_na(text: str, delimiter: str) -> str:
    """Keep "NA" apart from a bare NA. Where numbers have quotes too, they say nothing about it."""
    if '"' not in text:
        return text
    inner = rf"[^{re.escape(delimiter)}\r\n]"
    if not re.search(rf"{re.escape(delimiter)}(?:NA|[-\d.]+)(?!{inner})", text[:100_000]):
        return text
    return re.sub(rf'NA(?<="NA)(?<!{inner}"NA)(?="(?!{inner}))', QUOTED_NA, text)  # an N is rarer than a quote


def _first_lines(text: str) -> list[str]:
    """The first lines that are not empty, and no comments unless little else is there."""
    lines: list[str] = []
    comments: deque[str] = deque(maxlen=SAMPLE_ROWS)
    characters = 0
    for line in filter(str.strip, split_lines(text)):
        if is_marked([line]):
            comments.append(line)
            continue
        lines.append(line)
        characters += len(line)
        if len(lines) >= 2 * SAMPLE_ROWS or (len(lines) >= 4 and characters > _SAMPLE_CHARACTERS):
            break
    if len(lines) < 2:
        return [*lines, *comments]
    if comments and is_value(lines[0]):  # then a name such as "% fat" shows whether 1,5 is one cell
        return [comments[-1], *lines]
    return lines


def _find_delimiter(lines: list[str]) -> str:
    """The delimiter that gives the most rows of one width. For a single column it is the tab."""
    head = "".join(lines)
    scores = {delimiter: _regularity(head, delimiter) for delimiter in _DELIMITERS if delimiter in head}
    if not any(scores.values()):
        return "\t"
    best = max(scores, key=scores.__getitem__)
    is_one_column = best not in lines[0].strip() and not any(map(is_word, lines[1:SAMPLE_ROWS]))  # as of 1,5 and 2,5
    return "\t" if is_one_column else best


def _regularity(text: str, delimiter: str, strict: bool = True) -> float:
    """The share of the first rows that have the most common width."""
    split = split_rows(text, delimiter, padded=_is_padded(text, delimiter), strict=strict)
    try:
        filled = (row.cells for row in split if any(row.cells))
        rows = list(islice(filled, SAMPLE_ROWS))
    except BadQuotes:
        return 0.9 * _regularity(text, delimiter, strict=False) if strict else 0
    widths = Counter(len(cells) for cells in rows if len(cells) > 1)
    if not widths:
        return 0
    width = max(widths, key=lambda width: (widths[width], width))
    has_quoted_names = text.startswith('"')
    lacks_row_names = len(rows[0]) == width - 1 and (width > 2 or has_quoted_names)
    share = (widths[width] + lacks_row_names) / len(rows)
    last = next(cells for cells in reversed(rows) if len(cells) == width)
    has_values = has_quoted_names or any(map(is_number, last))
    if delimiter != " ":  # a short table may stand between titles and notes
        return (
            share if len(rows[0]) > 1 or len(rows[-1]) > 1 or share > 0.5 or (has_values and widths[width] > 2) else 0
        )

    # Spaces also separate the words of a single column, so they need more evidence.
    has_other_delimiter = re.search(r"[\t;]|, ", text[:1000].split('"')[0])
    return share - 0.01 if has_values and share > 0.6 and not has_other_delimiter else 0


def _with_tabs(text: str, first_lines: list[str], delimiter: str) -> str | None:
    """The text with one tab between cells, if blanks line them up in a way that `delimiter` would split wrongly."""
    sample = [line.rstrip() for line in first_lines[:SAMPLE_ROWS] if not is_rule(line)]
    if len(sample) < 2:
        return None
    if any("\t" in line for line in sample):
        is_aligned = delimiter == "\t" and (_repeats_tabs(sample) or _mixes_tabs_and_spaces(sample))
        return _split_at_blanks(text) if is_aligned else None
    spaced = [line for line in sample if "  " in line]
    if 2 * len(spaced) <= len(sample):
        return None
    only_pads = sum(delimiter in line and not any(map(_WIDE_GAP.search, line.split(delimiter))) for line in spaced)
    is_everywhere = 10 * sum(delimiter in line for line in sample) > 9 * len(sample)
    if delimiter not in " \t" and (is_everywhere or 2 * only_pads > len(spaced)):
        return None
    return _split_at_gutters(text)


def _repeats_tabs(lines: list[str]) -> bool:
    """Whether rows with equally many cells have different numbers of tabs between them."""
    if len({line.count("\t") for line in lines[1:]}) < 2 or any(" " in line for line in lines):
        return False
    return len({len(line.split()) for line in lines}) == 1 and not lines[0].startswith("\t")


def _mixes_tabs_and_spaces(lines: list[str]) -> bool:
    """Whether any blanks part the rows evenly, and tabs alone would leave several numbers in one cell."""
    if not any(" " in line for line in lines) or 2 * sum(map(_has_run_of_numbers, lines)) < len(lines):
        return False
    width, rows = Counter(len(_FIELD.findall(line)) for line in lines).most_common(1)[0]
    if rows < 0.9 * len(lines) - 1:
        return False
    if lines[0].count("\t") != lines[-1].count("\t") or _has_run_of_numbers(lines[0]):
        return True
    # Under a header with as many tabs, "555 1234" is one cell unless it is spaced out.
    return len(_FIELD.findall(lines[0])) == width and any(map(_WIDE_GAP.search, lines[1:]))


def _has_run_of_numbers(line: str) -> bool:
    texts = (cell for cell in line.split("\t") if not is_value(cell))
    return any(sum(map(is_number, _FIELD.findall(text))) > 1 for text in texts)


def _split_at_blanks(text: str) -> str:
    return "".join("\t".join(_FIELD.findall(line)) + "\n" for line in split_lines(text))


def _split_at_gutters(text: str) -> str | None:
    """Cut each line where all lines are blank, so that a cell may be empty or hold several words."""
    lines = ["" if is_rule(line) else line.rstrip() for line in split_lines(text)]
    rows = _table_rows(lines)
    if len(rows) < 2 or max(len(lines[row]) for row in rows) > _MAX_ALIGNED_LINE:
        return None
    table = [lines[row] for row in rows]
    cells = [_FIELD.findall(line) for line in table]
    has_numbers = any(is_number(cell) for fields in cells[:SAMPLE_ROWS] for cell in fields)
    if not has_numbers and any(lines[: rows[0]]):  # sentences may have wide gaps too
        return None
    if len(set(map(len, cells))) > 1 or not has_numbers:
        cuts = _cuts(table)
        cells = [[line[start:end].strip() for start, end in pairwise(cuts)] for line in table]
        if not _is_sound(cells):
            return None
    for row, line in enumerate(lines):
        if is_marked([line]):  # which may be the header
            lines[row] = "\t".join(_names_in_comment(line, table[0]))
    for row, fields in zip(rows, cells, strict=True):
        lines[row] = "\t".join(fields)
    return "\n".join(lines) + "\n"


def _names_in_comment(comment: str, record: str) -> list[str]:
    """A comment's words. If they are spaced out, each is a name of its own only if it stands over its column."""
    mark = re.split(r"[^#%\s]", comment)[0]
    words = list(_FIELD.finditer(comment, len(mark)))
    pairs = zip(words, _FIELD.finditer(record), strict=False)
    if not _WIDE_GAP.search(comment) or all(a.start() <= b.end() and b.start() <= a.end() for a, b in pairs):
        return comment.split()
    return re.split(r"\s\s+", "# " + comment[len(mark) :])


def _table_rows(lines: list[str]) -> list[int]:
    """The lines from the first record to the last, and their neighbours that line up with them."""
    filled = [row for row, line in enumerate(lines) if line and not is_marked([line]) and not opens_note(line)]
    usual = _count_numbers(lines[filled[len(filled) // 2]]) if filled else 0

    def is_record(position: int) -> bool:
        line = lines[filled[position]]
        return _WIDE_GAP.search(line) is not None and 3 * _count_numbers(line) >= usual

    def goes_with(position: int, other: int) -> bool:
        line, row = lines[filled[position]], lines[filled[other]]
        has_as_many = len(line.split()) == len(row.split()) and usual > 0
        is_spaced = _WIDE_GAP.search(line) or (line.startswith(" ") and len(line.split()) > 1)
        is_adjacent = abs(filled[position] - filled[other]) == 1 or (position < other and is_record(other))
        return is_adjacent and bool(len(line) == len(row) or has_as_many or is_spaced)

    positions = range(len(filled))
    first = next(filter(is_record, positions), None)
    if first is None:
        return []
    last = next(filter(is_record, reversed(positions)))
    while first > 0 and goes_with(first - 1, first):
        first -= 1
    while last + 1 < len(filled) and goes_with(last + 1, last):
        last += 1
    return filled[first : last + 1]


def _count_numbers(line: str) -> int:
    return sum(map(is_number, line.split()))


def _cuts(table: list[str]) -> list[int]:
    """Where each column starts, and where the last ends."""
    width = max(map(len, table))
    is_used = np.zeros(width + 1, bool)
    for line in table:
        is_used[: len(line)] |= np.frombuffer(line.encode("utf-32-le", "replace"), np.uint32) != ord(" ")
    edges = np.flatnonzero(np.diff(is_used, prepend=False)).tolist()
    starts = edges[::2]
    ends = edges[1::2]
    cuts = [0]
    for previous_end, start, end in zip(ends, starts[1:], ends[1:], strict=False):
        left = [line[cuts[-1] : previous_end].strip() for line in table]
        right = [line[start:end].strip() for line in table]
        if start - previous_end > 1 or not _is_same_column(left, right):
            cuts.append(start)
    return [*cuts, width]


def _is_same_column(left: list[str], right: list[str]) -> bool:
    """Whether a single blank in all lines is only the space inside the cells, or inside the name, of one column."""
    if not any(left[1:]) or not any(right[1:]):
        return True
    has_two_names = bool(left[0] and right[0])
    if _are_aligned_values(left[1:]):  # such as a day and its time
        return not has_two_names and _are_aligned_values(
            [f"{one} {other}" for one, other in zip(left, right, strict=True)][1:]
        )
    if _are_aligned_values(right[1:]):
        return not right[0]
    return not has_two_names or not all(left + right)


def _are_aligned_values(cells: list[str]) -> bool:
    return not any(map(is_word, cells[:SAMPLE_ROWS]))


def _is_sound(cells: list[list[str]]) -> bool:
    """Whether cuts gave a table. Lines that do not line up leave one column, or several numbers in a cell."""
    return len(cells[0]) > 1 and not any(_has_run_of_numbers("\t".join(row)) for row in cells[1:SAMPLE_ROWS])
