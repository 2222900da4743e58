"""Finding the names of the columns below a file's titles and comments."""

from collections.abc import Sequence
from statistics import median

from jaxnn.files.numbers import is_number
from jaxnn.files.remarks import COMMENT_MARKS, is_marked
from jaxnn.files.rows import Row, cells_at, count_filled, is_split_sentence, is_value, is_word, value_columns


def without_preamble(rows: list[Row], has_header: bool) -> list[Row]:
    """Drop the comments above the table. The last may be the header, as in "# x,y" or "#,name"."""
    unmarked = [position for position, row in enumerate(rows) if not is_marked(row.cells)]
    if not unmarked:
        return rows
    start = next((position for position in unmarked if count_filled(rows[position].cells) > 1), unmarked[0])
    comments = [row for row in rows[:start] if is_marked(row.cells)]
    if not comments:
        return rows
    table = [row for row in rows[start:] if not is_marked(row.cells)]
    values = value_columns(table[1:] or table)
    kept = []
    over_values = cells_at(table[0].cells, values)
    if any(map(is_value, over_values)) or not any(map(is_word, over_values)):  # so the first row may be data
        while comments and _is_record(comments[-1], table[0], values):  # such as "#1,20"
            kept.append(comments.pop())
        if has_header and (header := _commented_header(comments, table)):
            kept.append(header)
    titles = [row for row in rows[:start] if not is_marked(row.cells)]
    return sorted([*titles, *kept]) + rows[start:]


def header_position(rows: list[Row]) -> int:
    """Only sentences, and rows with fewer cells than the header, are ever passed over as titles."""
    counts = [count_filled(row.cells) for row in rows]
    sentences = [is_split_sentence(row.cells) for row in rows]
    if any(sentences) and 2 * sum(sentences) < len(rows):
        uncut = [1 if is_sentence else count for count, is_sentence in zip(counts, sentences, strict=True)]
        position = _position_by_counts(rows, uncut)
        if not sentences[position] and _is_plainly_header(rows[position], rows[position + 1 :]):
            return position
    return _position_by_counts(rows, counts)


def lacks_row_names(names: list[str], body: Sequence[Row], from_r: bool) -> bool:
    """Whether the header lacks a field for the first column, as R's write.table leaves it."""
    if not body or len(body[0].cells) != len(names) + 1 or not any(row.cells[-1].strip() for row in body):
        return False
    first = [row.cells[0].strip() for row in body]
    counts_rows = len(first) > 2 and first == [str(number + 1) for number in range(len(first))]
    mostly_long = 2 * sum(len(row.cells) > len(names) for row in body) > len(body)
    return mostly_long and len(set(first)) == len(first) and (from_r or counts_rows)


def is_data(names: list[str], body: Sequence[Row]) -> bool:
    """Whether the supposed header is like the rows below it. Years or wavelengths next to a name are a header."""
    over_values = cells_at(names, value_columns(body or [Row(0, names)]))
    if not over_values or any(map(is_word, over_values)):
        return False
    numbers = [name for name in names if is_number(name)]
    if not numbers:
        return False
    if len(numbers) > 1 and numbers == [str(number) for number in range(len(numbers))]:  # pandas' names for an array
        return False
    if not all(name.isdigit() and len(name) in (3, 4) for name in numbers):
        return True
    words = {position: name for position, name in enumerate(names) if name and not is_value(name)}
    return all(any(cells_at(row.cells, [position]) == [name] for row in body) for position, name in words.items())


def _is_record(comment: Row, model: Row, values: list[int]) -> bool:
    others = cells_at(comment.cells, [position for position in values if position > 0])
    return 0 not in values and len(comment.cells) == len(model.cells) and any(map(is_value, others))


def _commented_header(comments: list[Row], table: list[Row]) -> Row | None:
    """The comment that names the columns, if any. A rule or an empty comment may follow it."""
    worded = [row for row in comments if any(map(str.isalnum, "".join(row.cells)))] or comments
    if not worded:
        return None
    line, cells, _ = worded[-1]
    first = table[0].cells
    if not cells[0].strip(COMMENT_MARKS + " ") and len(cells) == len(first) + 1:  # the mark stands before a space
        cells = cells[1:]
    elif len(comments) > 1 or _is_numpy_style(cells[0], table):
        cells = [cells[0].lstrip(COMMENT_MARKS + " ") or cells[0], *cells[1:]]
    if len(cells) != len(first) and not (count_filled(cells) == count_filled(first) > 1):
        return None
    if count_filled(cells) == 1 < count_filled(first) and first[0].strip():  # a comment that a spreadsheet padded
        return None
    is_prose = is_split_sentence(cells) and not is_split_sentence(first)
    if not value_columns(table[1:] or table):
        is_prose = is_prose or len(worded) > 1 or len(worded[-1].cells[0].split()) > min(3, len(first))
    if is_prose and not is_data([cell.strip() for cell in first], table[1:]):
        return None
    return Row(line, cells)


def _is_numpy_style(name: str, table: list[Row]) -> bool:
    """Whether "# x" is a comment's mark and a name. Above whole numbers it is a count, as in "# rooms"."""
    return name.startswith("# ") and len(name.split()) == 2 and not all(row.cells[0].isdigit() for row in table)


def _is_plainly_header(row: Row, body: list[Row]) -> bool:
    return all(is_word(cell) for cell in row.cells if cell.strip()) and bool(value_columns(body))


def _position_by_counts(rows: list[Row], counts: list[int]) -> int:
    fullest = counts.index(max(counts))
    if fullest == 0:
        return 0
    row = rows[fullest]
    above = rows[fullest - 1]

    names_all_but_first = not above.cells[0].strip() and counts[fullest - 1] == counts[fullest] - 1
    is_aligned = all(map(str.strip, above.cells[1 : len(row.cells)]))
    if names_all_but_first and is_aligned and max(counts[: fullest - 1], default=0) < 2:
        return fullest - 1

    widest_title = max(counts[:fullest])
    if median(counts[fullest + 1 :] or [0]) > widest_title and not is_value(row.cells[0]):
        after_gap = row.line > above.line + 1
        if _is_plainly_header(row, rows[fullest + 1 :]) or (after_gap and widest_title <= 2):
            return fullest

    first = next(position for position, count in enumerate(counts) if count > 1)
    is_numbered = len(rows[first].cells) == 2 and rows[first].cells[0].strip() == "1"
    if first > 0 and is_numbered and len(rows[first - 1].cells) == 1:  # R's row names beside a single column
        return first - 1
    return first
