"""Reads a regular table of delimited text with pandas' parser, which is many times faster than going row by row.

That parser pads short rows, forgives stray quotes and drops leading zeros without a word. So `survey` first checks that
the bytes are a plain rectangle, which pandas then reads as the csv module would. As in simdjson (Langdale and Lemire
2019), each class of bytes is a bit mask, so that the checks take 64 bytes at a time.
"""

import io
import re
import warnings
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import pandas as pd

from jaxnn.io.conventions import (
    MISSING,
    NO_VALUE,
    AmbiguousCell,
    Array,
    Conventions,
    Parsed,
    are_two_letter_codes,
    fold_case,
)
from jaxnn.io.dates import are_year_ranges, is_date, read_date_bytes
from jaxnn.io.infer import Grid, Parser
from jaxnn.io.layout import COMMENT_MARKS, Layout, final_names, is_word
from jaxnn.io.numbers import exact_floats, readings
from jaxnn.io.source import ReadOptions

Mask: TypeAlias = np.ndarray  # a bit for each byte, in words of 64, from the lowest bit up

_BLOCK_BYTES = 2**19  # small enough for the processor's cache
_QUOTE = ord('"')

_DECIMAL = re.compile(r"\s*-?\d+([.,])\d+(?:e[-+]?\d+)?\s*", re.IGNORECASE)


@dataclass(frozen=True)
class Survey:
    """What a regular table's bytes show. Columns are given by their positions."""

    lines: np.ndarray  # how many lines stand before each row
    zero_padded: set[int]  # the columns where digits may follow a leading zero
    untidy: set[int]  # the columns whose text may need trimming, or accents joined to their letters


def survey(data: bytes, start: int, end: int, delimiter: str, width: int) -> Survey | None:
    """None unless each row from `start` to `end` has `width` cells and sound quotes, and is not empty or marked."""
    lines = []
    lines_before = 0
    is_zero_padded = np.zeros(width, bool)
    is_untidy = np.zeros(width, bool)
    for block in _blocks(data, start, end):
        codes = np.frombuffer(block, np.uint8)
        newlines, quotes, returns = (_equal_to(character, block) for character in '\n"\r')
        separators = newlines | _equal_to(delimiter, block)
        ends = _outside_quotes(separators, quotes, returns) if b'"' in block else separators
        if ends is None or (returns & ~_before(newlines)).any():
            return None
        if delimiter == " " and (ends & _before(ends | returns)).any():  # a run is one delimiter
            return None

        row_ends = _positions(newlines & ends)  # the first is the newline before the block's first row
        blanks = _pack(codes <= ord(" "))  # with control characters
        content = ~(separators | blanks | quotes)
        first = codes[row_ends[:-1] + 1]
        if (
            (np.diff(_count_before(ends, row_ends)) != width).any()
            or not np.diff(_count_before(content, row_ends)).all()
            or any((first == ord(mark)).any() for mark in COMMENT_MARKS)
        ):
            return None

        leading_zeros = _equal_to("0", block) & ~_after(content) & _before(_pack(codes - np.uint8(ord("0")) < 10))
        is_zero_padded[_columns(leading_zeros, ends, width)] = True
        edges = ends | quotes | returns
        untidy_bytes = blanks & ~ends & ~(returns & _before(ends)) & (_after(edges) | _before(edges))
        if not block.isascii():  # in UTF-8, the Latin letters with accents start with C3 to CB
            untidy_bytes |= _pack((codes == 0xC2) | (codes >= 0xCC))
        is_untidy[_columns(untidy_bytes, ends, width)] = True

        # A cell in quotes may have several lines.
        above = _count_before(newlines, row_ends) if (newlines & ~ends).any() else np.arange(len(row_ends))
        lines.append(lines_before + above[:-1])
        lines_before += int(above[-1])
    zero_padded = set(np.flatnonzero(is_zero_padded).tolist())
    untidy = set(np.flatnonzero(is_untidy).tolist())
    return Survey(np.concatenate(lines), zero_padded, untidy)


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


def _outside_quotes(separators: Mask, quotes: Mask, returns: Mask) -> Mask | None:
    """The separators that end a cell. None if a quote neither starts a cell, nor ends it, nor is doubled."""
    inside = _prefix_xor(quotes)
    bare_text = ~(separators | quotes | returns | inside)
    if inside[-1] >> 63 or (quotes & (_after(bare_text) | _before(bare_text))).any():
        return None
    return separators & ~inside


def _columns(found: Mask, ends: Mask, width: int) -> np.ndarray:
    """The column of each byte that was found."""
    return (_count_before(ends, _positions(found)) - 1) % width


class BulkGrid(Grid):
    """A table that pandas parses. Where it may have read a column unlike `Parser`, that column is kept as text."""

    delimiter: str

    def __init__(self, data: bytes, start: int, delimiter: str, layout: Layout, found: Survey) -> None:
        self.data = data
        self.start = start
        self.delimiter = delimiter
        self.layout = layout
        self.found = found
        self.names = final_names(layout.names)
        self.lines = layout.body[0].line + found.lines
        self.finished: dict[str, Parsed] = {}
        self.date_bytes: dict[str, np.ndarray] = {}
        self.strings: dict[str, Array] = {}

    def load(self, options: ReadOptions, categories: Collection[str]) -> None:
        """Read all columns in one pass, and once more as text those that came out in doubt."""
        layout = self.layout
        found = self.found
        mark = options.decimal or _likely_mark(layout, self.delimiter)
        further_gaps = {*options.missing_spellings, *_gaps_among_values(layout)}.difference(MISSING)
        date_types = {} if options.missing_spellings else _date_types(layout)
        as_text = found.zero_padded.intersection(layout.schema.types).difference(date_types)
        if categories:
            as_text |= {position for position, name in enumerate(self.names) if fold_case(name) in categories}
        frame = self._parse(
            dtype=date_types | dict.fromkeys(as_text, str) or None,
            decimal=mark,
            keep_default_na=False,
            na_values=[*MISSING, *further_gaps],
            **exact_floats(),
        )

        floats = {}
        in_doubt = []
        for position, column in frame.items():
            name = self.names[position]
            kind = column.dtype.kind
            if position in date_types and position not in as_text:
                self.date_bytes[name] = column.to_numpy(date_types[position])
            elif kind == "O" and _is_text(column) and not _may_hide_text(column, further_gaps):
                self.strings[name] = column.array
                if position not in found.untidy and _starts_with_words(layout, position):
                    self.finished[name] = Parsed(self.strings[name])
            elif kind in "ib" and position not in found.zero_padded:
                self.finished[name] = Parsed(_taken_from(column))
            elif kind == "f" and position not in found.zero_padded and _are_safe(column.values):
                floats[position] = _taken_from(column)
            else:
                in_doubt.append(name)
        self._keep_floats(floats, mark, is_asked=options.decimal is not None)
        self.strings |= self._read_strings(in_doubt)

    def _keep_floats(self, floats: dict[int, np.ndarray], mark: str, is_asked: bool) -> None:
        """One column that proves the mark is enough, unless the file turns out to have both marks."""
        is_used = self.data.find(mark.encode(), self.start) >= 0
        settled = Conventions(decimal=mark if is_used else None)
        proof = next((position for position in floats if _proves(mark, self.layout, position)), None)
        for position, values in floats.items():
            assumed = is_used and not is_asked and position != proof
            self.finished[self.names[position]] = Parsed(values, settled, assumed)

    def typed(self, name: str, parser: Parser) -> Parsed | None:
        if name in self.date_bytes:
            return _dates(self.date_bytes[name], parser)
        return self.finished.get(name)

    def texts(self, name: str) -> tuple[Array, Collection[str]]:
        if name not in self.strings:  # all at once, since each reading passes over the whole file
            self.strings |= self._read_strings(set(self.names).difference(self.strings))
        return self.strings[name], ()

    def cells(self, names: Collection[str]) -> dict[str, Array]:
        return self._read_strings(names)

    def _read_strings(self, names: Collection[str]) -> dict[str, Array]:
        if not names:
            return {}
        wanted = set(names)
        positions = [position for position, name in enumerate(self.names) if name in wanted]
        frame = self._parse(usecols=positions, dtype=str, na_filter=False)
        return {self.names[position]: column.array for position, column in frame.items()}

    def _parse(self, **settings: object) -> pd.DataFrame:
        file = io.BytesIO(self.data)
        file.seek(self.start)
        # A column of mixed types is read again, as text.
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            return pd.read_csv(
                file, sep=self.delimiter, header=None, nrows=len(self.lines), skip_blank_lines=False, **settings
            )


def _likely_mark(layout: Layout, delimiter: str) -> str:
    if delimiter == ",":
        return "."
    cells = (row.cells[position] for row in layout.body for position in layout.schema.types)
    marks = [match[1] for match in map(_DECIMAL.fullmatch, cells) if match]
    return "," if 2 * marks.count(",") > len(marks) else "."


def _gaps_among_values(layout: Layout) -> set[str]:
    return {row.cells[position] for row in layout.body for position in layout.schema.types} & NO_VALUE


def _first_cells(layout: Layout, position: int) -> set[str]:
    return {row.cells[position] for row in layout.body}.difference(MISSING)


def _may_hide_text(column: pd.Series, further_gaps: Collection[str]) -> bool:
    """Whether a cell that pandas took for a gap may be text, as None is among answers, and NA among codes."""
    is_gap = column.array.isna()
    return is_gap.any() and bool(further_gaps or are_two_letter_codes(column.array[np.flatnonzero(~is_gap)[:20]]))


def _starts_with_words(layout: Layout, position: int) -> bool:
    """Whether most of the first cells are words, so that the column is text whatever the others are."""
    cells = [cell for row in layout.body if (cell := row.cells[position]) not in MISSING]
    words = {cell for cell in set(cells) if is_word(cell) and cell.lower() not in ("true", "false")}
    return 2 * sum(map(words.__contains__, cells)) > len(cells)


def _date_types(layout: Layout) -> dict[int, str]:
    """For each column that starts with dates, a type of byte strings with room to spare."""
    types = {}
    for position in layout.schema.types:
        cells = _first_cells(layout, position)
        if cells and all(is_date(cell) and cell.isascii() and cell == cell.strip() for cell in cells):
            lengths = set(map(len, cells))
            types[position] = f"S{max(lengths) + (1 if len(lengths) == 1 else 8)}"
    return types


def _dates(cells: np.ndarray, parser: Parser) -> Parsed | None:
    """None if the column must be read as text after all."""
    size = cells.dtype.itemsize
    cells = np.ascontiguousarray(cells)
    is_filled = cells.view(np.uint8)[2::size] != 0  # a quick look, since a gap has two letters at most
    is_filled[~is_filled] = ~np.isin(cells[~is_filled], [gap.encode() for gap in MISSING])
    filled = cells if is_filled.all() else cells[is_filled]
    if filled.view(np.uint8)[size - 1 :: size].any():  # a longer cell was cut off
        return None
    starts = np.flatnonzero(np.append(True, filled[1:] != filled[:-1]))  # of runs, since a date often has many rows
    distinct = filled[starts]
    if are_year_ranges(cell.decode("latin-1") for cell in distinct):
        return None
    try:
        dates = read_date_bytes(distinct, parser.order, parser.fallback)
    except AmbiguousCell:
        return None
    if dates is None:
        return None
    values = np.full(len(cells), "NaT", dates.values.dtype)
    values[is_filled] = dates.values.repeat(np.diff(starts, append=len(filled)))
    return replace(dates, values=values)


def _proves(mark: str, layout: Layout, position: int) -> bool:
    cells = (row.cells[position].strip() for row in layout.body)
    return any(mark in cell and readings(cell).keys() == {mark} for cell in cells)


def _are_safe(floats: np.ndarray) -> bool:
    """Whether there are numbers, and none so large that it may be an identifier that has lost digits."""
    return bool(np.fmax.reduce(np.abs(floats)) < 2**53)


def _taken_from(column: pd.Series) -> np.ndarray:
    """The column's own memory, which pandas lends only for reading. Its frame is dropped, and a copy would be slow."""
    values = column.values
    values.flags.writeable = True
    return values


def _is_text(column: pd.Series) -> bool:
    if column.dtype == object:
        return pd.api.types.infer_dtype(column) == "string"
    return isinstance(column.dtype, pd.StringDtype)


def _pack(flags: np.ndarray) -> Mask:
    packed = np.packbits(flags, bitorder="little")
    mask = np.zeros(len(flags) // 64 + 1, "<u8")
    mask.view(np.uint8)[: len(packed)] = packed
    return mask


def _equal_to(character: str, block: bytes) -> Mask:
    if ord(character) not in block:
        return np.zeros(len(block) // 64 + 1, "<u8")
    return _pack(np.frombuffer(block, np.uint8) == ord(character))


def _positions(mask: Mask) -> np.ndarray:
    """The positions of the set bits. Most masks are sparse, so only the bytes that have one are unpacked."""
    packed = mask.view(np.uint8)
    filled = np.flatnonzero(packed != 0)
    bits = np.flatnonzero(np.unpackbits(packed[filled], bitorder="little").view(bool))
    return 8 * filled[bits >> 3] + (bits & 7)


def _after(mask: Mask) -> Mask:
    """The bytes that follow one in the mask."""
    shifted = mask << 1
    shifted[1:] |= mask[:-1] >> 63
    return shifted


def _before(mask: Mask) -> Mask:
    """The bytes that precede one in the mask."""
    shifted = mask >> 1
    shifted[:-1] |= mask[1:] << 63
    return shifted


def _count_before(mask: Mask, positions: np.ndarray) -> np.ndarray:
    """How many bits are set before each of the positions."""
    word = positions >> 6
    through_word = np.cumsum(np.bitwise_count(mask), dtype=np.int64)[word]
    from_position = np.bitwise_count(mask[word] >> (positions & 63).view(np.uint64))
    return through_word - from_position


def _prefix_xor(mask: Mask) -> Mask:
    """The bytes up to and including which an odd number of bits is set."""
    for shift in (1, 2, 4, 8, 16, 32):
        mask = mask ^ (mask << shift)
    is_odd_before = np.logical_xor.accumulate(mask[:-1] >> 63 == 1)
    mask[1:] ^= is_odd_before * np.uint64(2**64 - 1)
    return mask
