"""What can be told about a few rows of a file, before its columns are typed.

Finding the table among the rows of a file, and collecting its columns.

Finding the names of the columns below a file's titles and comments.

Splitting text into lines, and lines into cells.

Telling a table's records from the comments among them and the notes below them.
"""

import csv
import io
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from statistics import median
from typing import NamedTuple

from jaxnn.errors import FileError
from jaxnn.io.conventions import NO_VALUE, QUOTED_NA
from jaxnn.io.dates import is_date
from jaxnn.io.infer import Block, unpack
from jaxnn.io.numbers import is_number

SAMPLE_ROWS = 50

_EDGE_COLUMNS = 50
_TOP_ROWS = 9

COMMENT_MARKS = "#%"

_SPREADSHEET_ERROR = re.compile(r"#(?:N/?A|[A-Z/0]+[!?])", re.IGNORECASE)
_SPACED_MARK = re.compile(r"[#%]+(?:\s|$)")
_SENTENCE_WORDS = 4
_LETTERS = re.compile(r"[^\W\d]{3}")
_RULE = re.compile(r"\s*[-=_]{3,}[-=_ ]*\s*")
_NOTE_SIGN = re.compile(
    r"(?:(?:data )?sources?|notes?|footnotes?|n\.?b\.?|key|legend|quellen?|anmerkung(?:en)?|stand|fuentes?|notas?) ?:"
    r"|[*†‡©¹²³]|\(c\) |copyright |\(?[1-9a-z]\) |\[\d\]|\(\d+ rows?\b|[-_=~`]{3,}",
    re.IGNORECASE,
)

_SAMPLE_CELLS = 5_000
_MOST_COMMENTS = 10_000
_MOST_NOTES = 200
_BLOCK_ROWS = 256

"""How many rows are looked at to find the delimiter and the header."""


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


def is_marked(cells: Sequence[str]) -> bool:
    """Whether a row starts as a comment does."""
    first = cells[0].strip() if cells else ""
    return first.startswith(tuple(COMMENT_MARKS)) and not _SPREADSHEET_ERROR.fullmatch(first)


def is_rule(line: str) -> bool:
    """Whether a line is only drawn, as under a header."""
    return _RULE.fullmatch(line) is not None


def opens_note(text: str) -> bool:
    """Whether a text starts as only a note does, such as with "Source:" or an asterisk."""
    return _NOTE_SIGN.match(text.lstrip()) is not None


class Remarks:
    """Compares rows with the first records of a table that is `width` cells wide.

    To drop a record would lose data, so a row is a remark only if it is unlike those records in a way that remarks are.
    """

    def __init__(self, body: Sequence[Row], width: int, has_preamble: bool) -> None:
        self.width = width
        self.has_preamble = has_preamble
        fitting = [row for row in body if self._fits(row.cells)]
        records = [row for row in fitting if not is_marked(row.cells)] or fitting
        self.values = value_columns(records)
        self.starts_with_value = 0 in self.values
        self.measures = [position for position in self.values if position > 0]

        full = [row for row in records if any(map(str.strip, row.cells[1:]))]
        typical = full or records
        labels = [row.cells[0] for row in typical]
        self.label_words = max((len(label.split()) for label in labels), default=0)
        self.is_padded = 2 * sum(is_split_sentence(row.cells) for row in typical) > len(typical)
        self.has_blank_lines = any(below.line > above.line + 1 for above, below in pairwise(typical[:3]))
        self.has_marked_labels = not self.starts_with_value and any(
            is_marked(row.cells) and not _SPACED_MARK.match(row.cells[0]) for row in fitting
        )
        self.has_signed_labels = any(map(opens_note, labels[: len(labels) // 2]))
        # Then a line of words with nothing beside it is no surprise.
        self.has_bare_text = not self.starts_with_value and (not full or self.label_words >= _SENTENCE_WORDS)

    def is_comment(self, cells: Sequence[str]) -> bool:
        """A row such as "#ff0000,3" or "% change,1.5" starts with a mark too, but is a record like the others."""
        if not is_marked(cells):
            return False
        is_spaced = _SPACED_MARK.match(cells[0].lstrip()) is not None
        if self.has_marked_labels and not is_spaced:
            return False
        if not self._fits(cells):
            return True
        if self.starts_with_value or (count_filled(cells) == 1 and self.width > 1):
            return is_spaced or self.has_preamble
        if self.measures:
            return is_spaced and all(map(is_word, cells_at(cells, self.measures)))
        return is_spaced and self._is_cut_at_commas(cells)

    def is_record(self, cells: Sequence[str]) -> bool:
        """Whether a row holds data, so that any notes start below it."""
        if count_filled(cells) < 2:
            return is_value(cells[0]) or (self.width == 1 and not is_word(cells[0]))
        if not self._fits(cells):  # a broken record must be reported
            return 2 * sum(map(is_value, cells)) >= max(3, len(cells)) and not self._is_sentence(cells)
        if self._is_sentence(cells) or (self.starts_with_value and opens_note(cells[0])):
            return False
        measured = [cell for cell in cells_at(cells, self.measures) if cell]
        if measured:
            return not all(map(is_word, measured))
        if self.starts_with_value:
            return not is_word(cells[0])
        return True

    def count_notes(self, rows: Sequence[Row]) -> int:
        """How many of a table's last rows are notes. The first of `rows` is taken for a record."""
        start = len(rows)
        while start > 1 and not self.is_record(rows[start - 1].cells):
            start -= 1
        for position in range(start, len(rows)):
            after_gap = rows[position].line > rows[position - 1].line + 1 and not self.has_blank_lines
            if self._starts_notes(rows[position].cells, after_gap):
                return len(rows) - position
        return 0

    def _fits(self, cells: Sequence[str]) -> bool:
        return len(cells) >= self.width and not count_filled(cells[self.width :])

    def _is_cut_at_commas(self, cells: Sequence[str]) -> bool:
        return not self.is_padded and is_split_sentence(cells)

    def _is_sentence(self, cells: Sequence[str]) -> bool:
        """Whether a row is prose with commas, and not a record that someone typed with spaces."""
        if not self._is_cut_at_commas(cells) or not is_word(cells[0]):
            return False
        if opens_note(cells[0]):
            return True
        may_be_record = self._fits(cells) and not any(map(is_word, cells_at(cells, self.values)))
        return len(cells[0].split()) > self.label_words and not may_be_record

    def _starts_notes(self, cells: Sequence[str], after_gap: bool) -> bool:
        text = " ".join(cells).strip()
        if text in NO_VALUE:
            return False
        fits = self._fits(cells)
        if opens_note(text) and not (fits and self.has_signed_labels):
            return after_gap or self.width > 1 or self.starts_with_value
        first = cells[0].strip() or text
        if not _LETTERS.search(first) or not is_word(first) or (fits and self.has_bare_text):
            return False
        if fits and count_filled(cells) > 1 and not self._is_sentence(cells):
            return after_gap and len(text.split()) > self.width
        return self._is_too_wordy(text if self.starts_with_value or after_gap else first, fits, after_gap)

    def _is_too_wordy(self, text: str, fits: bool, after_gap: bool) -> bool:
        """A line that was cut off, or a record with nothing but its label, must not pass for a note."""
        words = len(text.split())
        if words >= max(_SENTENCE_WORDS, self.label_words + 2):
            return True
        if self.starts_with_value and not text[0].isdigit():
            return after_gap or not fits or (words > 1 and self.width > 1)
        if words <= self.label_words:
            return after_gap and not fits
        is_sentence = text.endswith(".") or words > self.label_words + 1
        return after_gap or (is_sentence and not fits)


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


class BadQuotes(FileError):
    """A quote is not closed where its cell ends."""


def split_lines(text: str) -> Iterator[str]:
    """The lines of a text, with their ends."""
    start = 0
    while start < len(text):  # in blocks, since StringIO takes four bytes a character
        end = text.find("\n", start + 2**14) + 1 or len(text)
        yield from io.StringIO(text[start:end], newline="")
        start = end


def is_padded(text: str, delimiter: str) -> bool:
    """Whether spaces stand before quotes, and must be skipped for those to count."""
    return '"' in text and f'{delimiter} "' in text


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
