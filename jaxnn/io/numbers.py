"""Parses numbers as people write them: with either decimal mark, thousands separators, currencies or percents."""

import io
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd

from jaxnn.io.conventions import OPEN, AmbiguousCell, Conventions

_MIN_CHARACTERS_FOR_PANDAS = 2**14
_PLAIN = re.compile(r"-?\d+(?:[.,]\d+)?")
_SIGN_OF_NUMBER = re.compile(r"[\d$€£¥₹]|inf", re.IGNORECASE)
_NUMBER = {
    mark: re.compile(
        rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}([{group} '’])(?:\d{{2,3}}\1)*\d{{3}})(?:[{mark}]\d*)?|[{mark}]\d+)"
        r"(?:e[-+]?\d+)?|[-+]?inf(?:inity)?",
        re.IGNORECASE,
    )
    for mark, group in (".,", ",.")
}
_TYPOGRAPHY = str.maketrans("−–－．，\xa0\u202f\u2009", "---.,   ")
_NEGATIVE = re.compile(r"\((.+)\)|(.+)-")
_CURRENCY = re.compile(r"^([-+]?)[$€£¥₹] *| *[$€£¥₹]$")
_ACCOUNTING_ZERO = re.compile(r"[$€£¥₹] *-|- *[$€£¥₹]")
_LIST_LABEL = re.compile(r"\(\d+\)|\d+-")
_MAGNITUDE = re.compile(r"(?<=\d) ?([kKMB])(?=[) $€£]*$)")
_EXPONENTS = {"k": "e3", "K": "e3", "M": "e6", "B": "e9"}

# These two search cells that have a NUL on either side.
_NOT_THOUSANDS = re.compile(r"\.(?:(?!\d{3}(?:e[369])?\0)|(?<=\d{4}\.)|(?<=\D\.)|(?<=\D0\.))")
_CODE = re.compile(r"\x000\d+\0")


@dataclass(frozen=True)
class Spelling:
    """Python's spelling of each cell that is a number. `assumed` says that no cell proved the decimal mark."""

    numbers: dict[str, str]
    settled: Conventions
    assumed: bool


def is_number(cell: str) -> bool:
    """Whether a cell spells a number, with either decimal mark."""
    if _PLAIN.fullmatch(cell):
        return True
    return bool(_SIGN_OF_NUMBER.search(cell) and readings(cell.strip()))


def readings(cell: str) -> dict[str, str]:
    """Python's spelling of a number, for each decimal mark under which the cell is one."""
    cell = cell.translate(_TYPOGRAPHY)
    cell = "0" if _ACCOUNTING_ZERO.fullmatch(cell) else _CURRENCY.sub(r"\1", cell)
    if negative := _NEGATIVE.fullmatch(cell):
        cell = "-" + _CURRENCY.sub(r"\1", negative[1] or negative[2])
    exponent = ""
    if cell.endswith("%") and not set(cell) & set("eEfF"):
        cell = cell[:-1].rstrip()
        exponent = "e-2"
    ways = {}
    for mark, pattern in _NUMBER.items():
        if match := pattern.fullmatch(cell):
            ungrouped = cell.replace(match[1] or " ", "")
            ways[mark] = ungrouped.replace(",", ".") + exponent
    return ways


def look_like_numbers(cells: Sequence[str]) -> bool:
    """Whether the first cells are numbers. Labels such as (1) and (2) count only beside other numbers."""
    return all(map(is_number, cells[:20])) and not all(map(_LIST_LABEL.fullmatch, cells))


def expand_magnitudes(cells: list[str], are_numbers: bool) -> list[str]:
    """Respell 29.65K as 29.65e3, and likewise M and B. Codes such as 12B and 3M need more evidence than a letter."""
    if not is_number(_MAGNITUDE.sub("", cells[0])) or not re.search("[kKMB]", "".join(cells)):
        return cells
    matches = list(map(_MAGNITUDE.search, cells))
    letters = {match[1].upper() if match else "" for match in matches}
    has_decimals = any(match and not {".", ","}.isdisjoint(match.string) for match in matches)
    if not (are_numbers or has_decimals or ("K" in letters and len(letters) > 1)):
        return cells
    return [_MAGNITUDE.sub(lambda letter: _EXPONENTS[letter[1]], cell) for cell in cells]


def has_codes(joined: str) -> bool:
    """Whether one of the cells, which NULs join, is digits with a leading zero, such as 007."""
    return _CODE.search(f"\0{joined}\0") is not None


def read_plain(joined: str, decimal: str | None) -> tuple[np.ndarray, Conventions] | None:
    """Parse cells of bare digits, joined by NULs, quickly. None if they need the closer look of `spell`."""
    marks = joined.encode(errors="replace").translate(None, b"0123456789+-eE\0").decode(errors="replace")
    mark = marks[:1]
    if mark not in ("", ".", decimal or ",") or marks.strip(mark):
        return None
    if mark == ",":
        joined = joined.replace(",", ".")
    if mark and not _NOT_THOUSANDS.search(f"\0{joined}\0"):
        return None
    values = to_array(joined.split("\0")) if len(joined) < _MIN_CHARACTERS_FOR_PANDAS else _parse_long(joined)
    if values is None:
        return None
    return values, Conventions(decimal=mark or None)


def spell(cells: Sequence[str], exact: Collection[str], decimal: str | None, fallback: str | None) -> Spelling:
    """Respell numbers under the `decimal` mark that was asked for, or else proved, or else the `fallback`."""
    ways = {cell: {".": cell, ",": cell} if cell in exact else readings(cell) for cell in cells}
    if decimal == ".":
        ways = {cell: way for cell, way in ways.items() if "." in way}
    proven = {mark for way in ways.values() if len(way) == 1 for mark in way}
    open_cells = [cell for cell, way in ways.items() if len(set(way.values())) > 1]

    mark = decimal
    if mark is None and len(proven) == 1:
        mark = min(proven)
    assumed = mark is None and bool(open_cells)
    if assumed:
        mark = fallback or _usual_mark(open_cells, proven)

    numbers = {cell: way.get(mark or ".") or min(way.values()) for cell, way in ways.items() if way}
    if mark is None:
        return Spelling(numbers, OPEN, assumed)
    separator = "," if mark == "." else "."
    grouped = any(separator in cell and mark in way for cell, way in ways.items() if cell not in exact)
    return Spelling(numbers, Conventions(decimal=mark, grouped=grouped or None), assumed)


def two_readings(cell: str) -> AmbiguousCell:
    """The error for a cell such as 1,234."""
    ways = readings(cell)
    return AmbiguousCell(
        f"{cell!r} is {ways['.']} if the decimal mark is a point, and {ways[',']} if it is a comma. "
        'Say which with decimal="." or decimal="," (--decimal).',
        cell,
    )


def to_array(numbers: Sequence[str]) -> np.ndarray | None:
    """Integers if all of Python's spellings are such and fit, else floats. None if one is no number."""
    with suppress(ValueError, OverflowError):
        return np.fromiter(map(int, numbers), np.int64, len(numbers))
    with suppress(ValueError):
        return np.fromiter(map(float, numbers), np.float64, len(numbers))
    return None


@cache
def exact_floats() -> dict[str, str]:
    """The setting, if this pandas needs one, with which floats come out exact to their last digit."""
    floats = np.sqrt(np.arange(100.0)) / 1000
    text = "\n".join(map(repr, floats.tolist()))
    is_exact = np.array_equal(pd.read_csv(io.StringIO(text), header=None)[0], floats)
    return {} if is_exact else {"float_precision": "round_trip"}


def _parse_long(joined: str) -> np.ndarray | None:
    """`to_array` by pandas' parser, which is slower to start but several times as fast. An empty cell is NaN."""
    file = io.BytesIO(f"x\0{joined}\0".encode().replace(b"\0", b"\n"))
    with suppress(OverflowError):
        values = pd.read_csv(file, skip_blank_lines=False, low_memory=False, **exact_floats())["x"].to_numpy(copy=True)
        if values.dtype.kind in "if":
            return values
    return None


def _usual_mark(open_cells: list[str], proven: set[str]) -> str:
    """1.234 is mostly below two, but 1,234 is as often one as the other."""
    for cell in open_cells:
        if proven or "," in cell:
            raise two_readings(cell)
    return "."
