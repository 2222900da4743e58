"""Which character parts the cells of a text."""

import re
from collections import Counter
from itertools import islice

from jaxnn.files.numbers import is_number
from jaxnn.files.remarks import is_marked
from jaxnn.files.rows import SAMPLE_ROWS, is_value
from jaxnn.files.splitting import BadQuotes, is_padded, split_lines, split_rows

_DELIMITERS = "\t;|, "  # the rarer inside a cell, the earlier: the first wins a tie
_SAMPLE_CHARACTERS = 2**16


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
