"""Checking that delimited bytes are a plain rectangle, which pandas' parser then reads as the csv module would.

That parser pads short rows, forgives stray quotes and drops leading zeros without a word, so those are looked for here.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from jaxnn.files.remarks import COMMENT_MARKS

_BLOCK_BYTES = 2**17  # small enough for the processor's cache
_NEWLINE = ord("\n")
_RETURN = ord("\r")
_QUOTE = ord('"')
_ZERO = np.uint8(ord("0"))


@dataclass(frozen=True)
class Survey:
    """The lines before each row, the columns where digits may follow a leading zero, and the last row's text."""

    lines: np.ndarray
    zero_padded: set[int]
    last_row: str


def survey(data: bytes, start: int, end: int, delimiter: str, width: int) -> Survey | None:
    """None unless each row from `start` to `end` has `width` cells and sound quotes, and is not empty or marked."""
    lines = []
    lines_before = 0
    is_zero_padded = np.zeros(width, bool)
    for block in _blocks(data, start, end):
        codes = np.frombuffer(block, np.uint8)
        is_newline = codes == _NEWLINE
        is_separator = is_newline | (codes == ord(delimiter))
        is_end = _outside_quotes(codes, is_separator) if b'"' in block else is_separator
        if is_end is None or (b"\r" in block and ((codes[:-1] == _RETURN) & ~is_newline[1:]).any()):
            return None

        ends = np.flatnonzero(is_end)
        row_ends = ends[::width]  # the first is the newline before the block's first row
        is_rectangle = row_ends[-1] == len(codes) - 1 and is_newline[row_ends].all()
        if not is_rectangle or np.count_nonzero(is_newline & is_end) != len(row_ends):
            return None
        if _has_odd_row(codes, row_ends[:-1] + 1, is_separator):
            return None
        if delimiter == " " and (is_end[:-1] & (is_end[1:] | (codes[1:] == _RETURN))).any():  # a run is one delimiter
            return None

        zeros = _leading_zeros(codes, is_separator)
        is_zero_padded[(np.searchsorted(ends, zeros) - 1) % width] = True
        newlines = int(np.count_nonzero(is_newline))
        if newlines == len(row_ends):
            lines.append(np.arange(lines_before, lines_before + newlines - 1))
        else:
            lines.append(lines_before + np.searchsorted(np.flatnonzero(is_newline), row_ends[:-1]))
        lines_before += newlines - 1
    last_row = block[row_ends[-2] + 1 :].decode()
    return Survey(np.concatenate(lines), set(np.flatnonzero(is_zero_padded).tolist()), last_row)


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
    quotes = np.flatnonzero(is_quote)
    is_edge = is_separator | is_quote | (codes == _RETURN)
    if len(quotes) % 2 or not is_edge[quotes[::2] - 1].all() or not is_edge[quotes[1::2] + 1].all():
        return None
    stretches = np.diff(quotes, prepend=0, append=len(codes))
    is_outside = np.repeat(np.arange(len(stretches)) % 2 == 0, stretches)
    return is_separator & is_outside


def _has_odd_row(codes: np.ndarray, row_starts: np.ndarray, is_separator: np.ndarray) -> bool:
    """Whether a row may be a comment, or may hold nothing."""
    first = codes[row_starts]
    if any((first == ord(mark)).any() for mark in COMMENT_MARKS):
        return True
    is_content = (codes > _QUOTE) & ~is_separator
    if is_content[row_starts + (first == _QUOTE)].all():
        return False
    return not np.logical_or.reduceat(is_content, row_starts).all()


def _leading_zeros(codes: np.ndarray, is_separator: np.ndarray) -> np.ndarray:
    """The positions of each 0 that stands before a digit, and after a separator, a blank or a quote."""
    may_precede = is_separator[:-2] | (codes[:-2] <= _QUOTE)
    return np.flatnonzero(may_precede & (codes[1:-1] == _ZERO) & (codes[2:] - _ZERO < 10)) + 1
