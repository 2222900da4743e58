"""Telling a table's records from the comments among them and the notes below them."""

import re
from collections.abc import Sequence
from itertools import pairwise

from jaxnn.files.cells import NO_VALUE
from jaxnn.files.rows import Row, cells_at, count_filled, is_split_sentence, is_value, is_word, value_columns

COMMENT_MARKS = "#%"

_SPREADSHEET_ERROR = re.compile(r"#(?:N/?A|[A-Z/0]+[!?])", re.IGNORECASE)
_SPACED_MARK = re.compile(r"[#%]+(?:\s|$)")
_NOTE_SIGN = re.compile(
    r"(?:(?:data )?sources?|notes?|footnotes?|n\.?b\.?|key|legend|quellen?|anmerkung(?:en)?|stand|fuentes?|notas?) ?:"
    r"|[*†‡©¹²³]|\(c\) |copyright |\(?[1-9a-z]\) |\[\d\]|\(\d+ rows?\b|[-_=~]{3,}",
    re.IGNORECASE,
)


def is_marked(cells: Sequence[str]) -> bool:
    """Whether a row starts as a comment does."""
    first = cells[0].strip() if cells else ""
    return first.startswith(tuple(COMMENT_MARKS)) and not _SPREADSHEET_ERROR.fullmatch(first)


class Remarks:
    """Compares rows with the first records of a table that is `width` cells wide."""

    def __init__(self, body: Sequence[Row], width: int, has_preamble: bool) -> None:
        fitting = [row for row in body if self._fits(row.cells, width)]
        records = [row for row in fitting if not is_marked(row.cells)] or fitting
        self.width = width
        self.has_preamble = has_preamble
        self.values = value_columns(records)
        self.starts_with_value = 0 in self.values
        self.has_marked_labels = not self.starts_with_value and any(
            is_marked(row.cells) and not _SPACED_MARK.match(row.cells[0]) for row in fitting
        )
        full = [row for row in records if count_filled(row.cells[:20]) > 1] or records
        self.is_padded = 2 * sum(is_split_sentence(row.cells) for row in full) > len(full)
        self.has_blank_lines = any(below.line > above.line + 1 for above, below in pairwise(full[:3]))
        typical = sorted(len(row.cells[0].split()) for row in full)
        self.label_words = max(typical, default=0)

    def is_comment(self, cells: Sequence[str]) -> bool:
        """A row such as "#ff0000,3" or "% change,1.5" starts with a mark too, but is a record like the others."""
        if not is_marked(cells):
            return False
        is_spaced = _SPACED_MARK.match(cells[0].lstrip()) is not None
        if self.has_marked_labels and not is_spaced:
            return False
        if not self._fits(cells, self.width) or self._is_sentence(cells):
            return True
        if self.starts_with_value or (count_filled(cells) == 1 and self.width > 1):
            return is_spaced or self.has_preamble
        return bool(self.values) and all(map(is_word, cells_at(cells, self.values)))

    def is_record(self, cells: Sequence[str]) -> bool:
        """Whether a row holds data, so that any notes start below it."""
        if self.width == 1 and len(cells) == 1:
            return not is_word(cells[0])
        if count_filled(cells) < 2:
            return is_value(cells[0])
        if self._is_sentence(cells) or (self.starts_with_value and _NOTE_SIGN.match(cells[0])):
            return False
        if not self._fits(cells, self.width):  # a broken record, which must be reported
            return 2 * sum(map(is_value, cells)) >= max(3, len(cells))
        measured = [position for position in self.values if position > 0] or self.values
        cells_measured = cells_at(cells, measured)
        if self.starts_with_value and not any(cells_measured):
            return is_value(cells[0])
        return not measured or any(cell and not is_word(cell) for cell in cells_measured)

    def count_notes(self, rows: Sequence[Row]) -> int:
        """How many of a table's last rows are notes. The first of `rows` is taken for a record."""
        start = len(rows)
        while start > 1 and not self.is_record(rows[start - 1].cells):
            start -= 1
        for position in range(start, len(rows)):
            after_gap = rows[position].line > rows[position - 1].line + 1 and not self.has_blank_lines
            if self._opens_notes(rows[position].cells, after_gap):
                return len(rows) - position
        return 0

    @staticmethod
    def _fits(cells: Sequence[str], width: int) -> bool:
        return len(cells) >= width and not count_filled(cells[width:])

    def _is_sentence(self, cells: Sequence[str]) -> bool:
        if self.is_padded or not is_split_sentence(cells) or not is_word(cells[0]):
            return False
        return len(cells[0].split()) > self.label_words or bool(_NOTE_SIGN.match(cells[0]))

    def _opens_notes(self, cells: Sequence[str], after_gap: bool) -> bool:
        """A line that was cut off, or a record with nothing but its label, must not pass for a note."""
        text = " ".join(cells).strip()
        if text in NO_VALUE:
            return False
        fits = self._fits(cells, self.width)
        if _NOTE_SIGN.match(text):
            return self.width > 1 or self.starts_with_value or after_gap
        first = cells[0].strip() or text
        if not re.search(r"[^\W\d]{3}", first) or not is_word(first):
            return False
        if fits and count_filled(cells) > 1 and not self._is_sentence(cells):
            return after_gap and len(text.split()) > self.width
        words = len(text.split()) if self.starts_with_value or after_gap else len(first.split())
        if words >= max(4, self.label_words + 2):
            return self.width > 1 or self.starts_with_value or after_gap
        if self.starts_with_value and not first[0].isdigit():
            return after_gap or not fits or (words > 1 and self.width > 1)
        if words <= self.label_words:
            return after_gap and not fits
        is_sentence = text.endswith(".") or words > self.label_words + 1
        return (after_gap and self.width > 1) or (is_sentence and not fits)
