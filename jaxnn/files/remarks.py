"""Telling a table's records from the comments among them and the notes below them."""

import re
from collections.abc import Sequence
from itertools import pairwise

from jaxnn.files.missing import NO_VALUE
from jaxnn.files.rows import Row, cells_at, count_filled, is_split_sentence, is_value, is_word, value_columns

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
