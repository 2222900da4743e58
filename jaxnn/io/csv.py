"""Reading the cells of delimited text.

Which character parts the cells of a text.

Tables whose columns are lined up by spaces, as programs print them.
"""

import re
from collections import Counter
from itertools import chain, islice, pairwise

import numpy as np

from jaxnn.io.conventions import QUOTED_NA
from jaxnn.io.csv_fast import plan_bulk
from jaxnn.io.infer import BlockGrid, Grid
from jaxnn.io.layout import (
    COMMENT_MARKS,
    SAMPLE_ROWS,
    BadQuotes,
    collect,
    find_layout,
    is_marked,
    is_padded,
    is_rule,
    is_value,
    is_word,
    opens_note,
    split_lines,
    split_rows,
)
from jaxnn.io.numbers import is_number
from jaxnn.io.source import ReadOptions, Text

_DELIMITERS = "\t;|, "  # the rarer inside a cell, the earlier: the first wins a tie
_SAMPLE_CHARACTERS = 2**16

_FIELD = re.compile(r'"(?:[^"]|"")*"(?!\S)|\S+')
_WIDE_GAP = re.compile(r"\S  +\S")
_LONGEST_LINE = 10_000

_COMMENT = re.compile(rf"^[{COMMENT_MARKS}].*", re.MULTILINE)
_HINT_FOR_EXCEL = re.compile(r'"?sep=(.)"?(?=[\r\n])')


def first_lines(text: str) -> list[str]:
    """The first lines that are not empty, and no comments unless little else is there."""
    lines: list[str] = []
    comments = []
    characters = 0
    for line in islice(filter(str.strip, split_lines(text)), 10_000):
        if is_marked([line]):
            comments.append(line)
            continue
        lines.append(line)
        characters += len(line)
        if len(lines) >= 4 * SAMPLE_ROWS or (len(lines) >= 4 and characters > _SAMPLE_CHARACTERS):
            break
    if len(lines) < 2:
        return lines + comments[-SAMPLE_ROWS:]
    if comments and is_value(lines[0]):  # then a name such as "% fat" shows whether 1,5 is one cell
        return [comments[-1], *lines]
    return lines


def find_delimiter(text: str) -> str:
    """The delimiter that gives the most rows of one width. For a single column it is the tab."""
    lines = first_lines(text)
    head = "".join(lines)
    scores = {delimiter: _regularity(head, delimiter) for delimiter in _DELIMITERS if delimiter in head}
    if not any(scores.values()):
        return "\t"
    best = max(scores, key=scores.__getitem__)
    if best not in lines[0].strip() and _are_values(lines[1:SAMPLE_ROWS]):  # such as numbers with decimal commas
        return "\t"
    return best


def _are_values(lines: list[str]) -> bool:
    return bool(lines) and all(is_value(line) or line.strip() == "NA" for line in lines)


def _regularity(text: str, delimiter: str, strict: bool = True) -> float:
    """The share of the first rows that have the most common width."""
    split = split_rows(text, delimiter, padded=is_padded(text, delimiter), strict=strict)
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
    if delimiter != " ":
        return share if len(rows[0]) > 1 or len(rows[-1]) > 1 or share > 0.5 or _is_one_block(rows, width) else 0

    # Spaces also separate the words of a single column, so they need more evidence.
    last = next(cells for cells in reversed(rows) if len(cells) == width)
    has_values = has_quoted_names or any(map(is_number, last))
    has_other_delimiter = re.search(r"[\t;]|, ", text[:1000].split('"')[0])
    return share - 0.01 if has_values and share > 0.6 and not has_other_delimiter else 0


def _is_one_block(rows: list[list[str]], width: int) -> bool:
    """Whether the rows of this width stand together, as a short table with numbers does between titles and notes."""
    positions = [position for position, cells in enumerate(rows) if len(cells) == width]
    is_together = positions[-1] - positions[0] == len(positions) - 1
    return len(positions) > 2 and is_together and any(map(is_number, rows[positions[-1]]))


def with_tabs(text: str, delimiter: str) -> str | None:
    """The text with one tab between cells, if blanks line them up in a way that `delimiter` would split wrongly."""
    sample = [line.rstrip() for line in first_lines(text)[:SAMPLE_ROWS] if not is_rule(line)]
    if len(sample) < 2:
        return None
    if any("\t" in line for line in sample):
        is_aligned = delimiter == "\t" and (_repeats_tabs(sample) or _mixes_tabs_and_spaces(sample))
        return _split_at_blanks(text) if is_aligned else None
    if delimiter not in " \t" and 10 * sum(delimiter in line for line in sample) > 9 * len(sample):
        return None
    if 2 * sum("  " in line for line in sample) <= len(sample):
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
    if len(rows) < 2 or max(len(lines[row]) for row in rows) > _LONGEST_LINE:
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
            lines[row] = "\t".join(line.split())
    for row, fields in zip(rows, cells, strict=True):
        lines[row] = "\t".join(fields)
    return "\n".join(lines) + "\n"


def _table_rows(lines: list[str]) -> list[int]:
    """The lines from the first to the last with a wide gap, and their neighbours that have as many fields."""
    filled = [row for row, line in enumerate(lines) if line and not is_marked([line])]
    while filled and opens_note(lines[filled[-1]]):
        filled.pop()
    filled = _around_numbers(lines, filled)
    gapped = [position for position, row in enumerate(filled) if _WIDE_GAP.search(lines[row])]
    if not gapped:
        return []
    first = gapped[0]
    last = gapped[-1]
    while first > 0 and _goes_with(lines[filled[first - 1]], lines[filled[first]]):
        first -= 1
    while last + 1 < len(filled) and _goes_with(lines[filled[last + 1]], lines[filled[last]]):
        last += 1
    return filled[first : last + 1]


def _around_numbers(lines: list[str], filled: list[int]) -> list[int]:
    """Titles and notes may have wide gaps too. Drop those that an empty line parts from the header and the numbers."""
    usual = _count_numbers(lines[filled[len(filled) // 2]]) if filled else 0
    if not usual:
        return filled

    def has_numbers(position: int) -> bool:
        return 3 * _count_numbers(lines[filled[position]]) >= usual

    positions = range(len(filled))
    first = max(next(filter(has_numbers, positions)) - 1, 0)
    while first > 0 and filled[first - 1] == filled[first] - 1:
        first -= 1
    last = next(filter(has_numbers, reversed(positions)))
    while last + 1 < len(filled) and filled[last + 1] == filled[last] + 1:
        last += 1
    return filled[first : last + 1]


def _count_numbers(line: str) -> int:
    return sum(map(is_number, line.split()))


def _goes_with(line: str, row: str) -> bool:
    fields = line.split()
    if len(line) == len(row) or (line.startswith(" ") and len(fields) > 1):
        return True
    return len(fields) == len(row.split()) and _count_numbers(line) + _count_numbers(row) > 0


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
    """Cuts in lines that do not line up leave one column, or several numbers in a cell."""
    return len(cells[0]) > 1 and not any(_has_run_of_numbers("\t".join(row)) for row in cells[1:SAMPLE_ROWS])


def read_delimited(decoded: Text, options: ReadOptions) -> Grid:
    """The table in a text."""
    text = decoded.text
    delimiter = options.delimiter_character
    if hint := _HINT_FOR_EXCEL.match(text):
        text = text[hint.end() :]
        delimiter = delimiter or hint[1]
    if delimiter is None:
        delimiter = find_delimiter(text)
        if tabbed := with_tabs(text, delimiter):
            text = tabbed
            delimiter = "\t"
    text = _mark_quoted_na(text, delimiter)
    try:
        return _read(decoded if text is decoded.text else Text(text), delimiter, options)
    except BadQuotes:
        return _read(Text(_repair_quotes(text, delimiter)), delimiter, options)


def _repair_quotes(text: str, delimiter: str) -> str:
    """R's write.table escapes a quote with a backslash, people pad quoted cells, and comments follow no rule."""
    text = text.replace('\\"', '""')
    text = re.sub(rf'" +(?=[{re.escape(delimiter)}\r\n]|$)', '"', text)
    return _COMMENT.sub(_without_open_quotes, text)


def _without_open_quotes(line: re.Match[str]) -> str:
    """A line that starts with a mark may be a record, whose quotes come in pairs."""
    is_comment = line[0].count('"') % 2 or line[0].lstrip(COMMENT_MARKS).startswith(" ")
    return line[0].replace('"', "") if is_comment else line[0]


def _read(decoded: Text, delimiter: str, options: ReadOptions) -> Grid:
    text = decoded.text
    from_r = delimiter != "," or text.startswith('"')
    rows = split_rows(text, delimiter, padded=is_padded(text[: 2**16], delimiter))
    layout = find_layout(rows, options.header, from_r=from_r)
    if grid := plan_bulk(decoded, delimiter, layout, options):
        return grid
    rows = split_rows(text, delimiter, padded=is_padded(text, delimiter))
    layout = find_layout(rows, options.header, from_r=from_r)
    blocks, lines = collect(layout, chain(layout.body, rows))
    return BlockGrid(blocks, lines, delimiter)


def _mark_quoted_na(text: str, delimiter: str) -> str:
    """Keep "NA" apart from a bare NA. Where numbers have quotes too, they say nothing about it."""
    if '"' not in text:
        return text
    inner = rf"[^{re.escape(delimiter)}\r\n]"
    if not re.search(rf"{re.escape(delimiter)}(?:NA|[-\d.]+)(?!{inner})", text[:100_000]):
        return text
    return re.sub(rf'NA(?<="NA)(?<!{inner}"NA)(?="(?!{inner}))', QUOTED_NA, text)  # an N is rarer than a quote
