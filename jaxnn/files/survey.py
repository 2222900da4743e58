"""Checking that delimited bytes are a plain rectangle, which pandas' parser then reads as the csv module would.

That parser pads short rows, forgives stray quotes and drops leading zeros without a word, so those are looked for here.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from jaxnn.files.flags import count_before, is_odd_so_far
from jaxnn.files.remarks import COMMENT_MARKS

_BLOCK_BYTES = 2**19  # small enough for the processor's cache
_NEWLINE = ord("\n")
_RETURN = ord("\r")
_QUOTE = ord('"')
_ZERO = np.uint8(ord("0"))


@dataclass(frozen=True)
class Survey:
    """What a regular table's bytes show. Columns are given by their positions."""

    lines: np.ndarray
    """How many lines stand before each row."""

    zero_padded: set[int]
    """The columns where digits may follow a leading zero."""

    untidy: set[int]
    """The columns whose text may need trimming, or accents joined to their letters."""

    last_row: str


def survey(data: bytes, start: int, end: int, delimiter: str, width: int) -> Survey | None:
    """None unless each row from `start` to `end` has `width` cells and sound quotes, and is not empty or marked."""
    lines = []
    lines_before = 0
    is_zero_padded = np.zeros(width, bool)
    is_untidy = np.zeros(width, bool)
    for block in _blocks(data, start, end):
        codes = np.frombuffer(block, np.uint8)
        is_newline = codes == _NEWLINE
        is_separator = is_newline | (codes == ord(delimiter))
        is_end = _outside_quotes(codes, is_separator) if b'"' in block else is_separator
        if is_end is None or (b"\r" in block and ((codes[:-1] == _RETURN) & ~is_newline[1:]).any()):
            return None

        row_ends = np.flatnonzero(is_newline & is_end)  # the first is the newline before the block's first row
        if (np.diff(count_before(is_end, row_ends)) != width).any():
            return None
        if _has_odd_row(codes, row_ends[:-1] + 1, is_separator):
            return None
        if delimiter == " " and (is_end[:-1] & (is_end[1:] | (codes[1:] == _RETURN))).any():  # a run is one delimiter
            return None

        is_zero_padded[_columns(_leading_zeros(block, is_separator), is_end, width)] = True
        is_untidy[_columns(_untidy_bytes(block, is_end), is_end, width)] = True
        newlines = int(np.count_nonzero(is_newline))
        if newlines == len(row_ends):
            lines.append(np.arange(lines_before, lines_before + newlines - 1))
        else:
            lines.append(lines_before + np.searchsorted(np.flatnonzero(is_newline), row_ends[:-1]))
        lines_before += newlines - 1
    last_row = block[row_ends[-2] + 1 :].decode()
    zero_padded = set(np.flatnonzero(is_zero_padded).tolist())
    untidy = set(np.flatnonzero(is_untidy).tolist())
    return Survey(np.concatenate(lines), zero_padded, untidy, last_row)


def _blocks(data: bytes, start: int, end: int) -> Iterator[bytes]:
    """Whole rows, with a newline before the first and after the last."""
    while start < end:
        stop = _line_end(data, start + _BLOCK_BYTES, end)
        if data.find(b'"', start, stop) >= 0:
            quotes = np.count_nonzero(np.frombuffer(data, np.uint8, stop - start, start) == _QUOTE)
            while quotes % 2 and stop < end:  # that newline is inside a cell
                further = _line_end(data, stop + 1, end)
                quotes += data.count(b'"', stop, further)
                stop = further
        yield b"".join([b"\n", memoryview(data)[start:stop], b"\n"])
        start = stop + 1


def _line_end(data: bytes, start: int, end: int) -> int:
    position = data.find(b"\n", start, end)
    return end if position < 0 else position


def _outside_quotes(codes: np.ndarray, is_separator: np.ndarray) -> np.ndarray | None:
    """The separators that end a cell. None if a quote neither starts a cell, nor ends it, nor is doubled."""
    is_quote = codes == _QUOTE
    is_inside = is_odd_so_far(is_quote)
    is_text = ~(is_separator | is_quote | (codes == _RETURN))
    # Outside quotes, no text may touch one.
    is_bare_text = is_text & ~is_inside
    if is_inside[-1] or (is_quote[1:] & is_bare_text[:-1]).any() or (is_quote[:-1] & is_bare_text[1:]).any():
        return None
    return is_separator & ~is_inside


def _has_odd_row(codes: np.ndarray, row_starts: np.ndarray, is_separator: np.ndarray) -> bool:
    """Whether a row may be a comment, or may hold nothing."""
    first = codes[row_starts]
    if any((first == ord(mark)).any() for mark in COMMENT_MARKS):
        return True
    letters = row_starts + (first == _QUOTE)
    if ((codes[letters] > _QUOTE) & ~is_separator[letters]).all():
        return False
    return not np.logical_or.reduceat((codes > _QUOTE) & ~is_separator, row_starts).all()


def _columns(is_found: np.ndarray, is_end: np.ndarray, width: int) -> np.ndarray:
    """The column of each byte that was found. `is_found` leaves out the newlines around the block."""
    if not is_found.any():
        return np.zeros(0, int)
    return (count_before(is_end, np.flatnonzero(is_found) + 1) - 1) % width


def _leading_zeros(block: bytes, is_separator: np.ndarray) -> np.ndarray:
    """Each 0 that stands before a digit, and after a separator, a blank or a quote."""
    codes = np.frombuffer(block, np.uint8)
    may_precede = is_separator[:-2] | (codes[:-2] <= _QUOTE)
    return may_precede & (codes[1:-1] == _ZERO) & (codes[2:] - _ZERO < 10)


def _untidy_bytes(block: bytes, is_end: np.ndarray) -> np.ndarray:
    """Each blank or control character at the edge of a cell, and each character beyond the Latin letters."""
    codes = np.frombuffer(block, np.uint8)
    is_blank = (codes <= ord(" ")) & ~is_end
    if b"\r" in block:
        is_blank[:-1] &= ~((codes[:-1] == _RETURN) & is_end[1:])
    is_found = is_blank[1:-1]
    if is_found.any():
        is_edge = is_end | (codes == _QUOTE) | (codes == _RETURN)
        is_found = is_found & (is_edge[:-2] | is_edge[2:])
    if not block.isascii():  # in UTF-8, the letters with accents start with C3 to CB
        is_found = is_found | (codes[1:-1] == 0xC2) | (codes[1:-1] >= 0xCC)
    return is_found
