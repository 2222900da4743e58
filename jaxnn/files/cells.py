"""From a column of text to the numbers, dates, Booleans or categories that it spells."""

import io
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, Literal

import numpy as np
import pandas as pd

from jaxnn.errors import DataError

MISSING = ("", "NA")
"""The cells that are missing in any column."""

QUOTED_NA = "NA\x01"
"""Stands for an NA in quotes, which R writes for the text and not for a gap."""

_GAPS = ("N/A", "n.a.", "NaN", "-nan", "NaT", "null", "None", "nil", "missing", "#N/A", "#NA", "<NA>", "\\N", "n.d.")
NO_VALUE = frozenset(
    spelling
    for word in (*MISSING, QUOTED_NA, *_GAPS, "?", ".", "..", "-", "--", "–", "—")
    for spelling in (word, word.lower(), word.upper(), word.title())
)
"""The cells that are missing among numbers, dates and Booleans."""

Kind = Literal["text", "value"] | None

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
_CURRENCY = re.compile(r"^([-+]?)[$€£¥₹] ?| ?[$€£¥₹]$")
_NOT_THOUSANDS = re.compile(r"\.(?:(?!\d{3}\0)|(?<=\d{4}\.)|(?<=\D\.)|(?<=\D0\.))")
_CODE = re.compile(r"\x000\d+\0")
# Before 3.1, pandas rounds the last digit of a float wrongly unless asked not to.
_EXACT: dict[str, Any] = {"float_precision": "round_trip"} if pd.__version__.startswith("3.0.") else {}

_MONTHS = "january february march april may june july august september october november december"
_MONTH = {name[:n]: f"{month}" for month, name in enumerate(_MONTHS.split(), 1) for n in (3, 4, 9)}
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[-+]\d\d:?\d\d)?)?")
_TIME = re.compile(r"(?:T|,? +)(\d\d?)(:\d\d(?::\d\d(?:\.\d+)?)?) ?([ap]m)? ?(?:z|utc|gmt|([-+]\d\d:?\d\d))?$", re.I)
_DAYS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(?P<y>\d{4})([-/.])(?P<m>\d\d?|[a-z]{3,9})\2(?P<d>\d\d?)",
        r"(?P<y>(?:19|20)\d\d)-(?P<m>\d\d)",
        r"(?P<a>\d\d?)([-/])(?P<b>\d\d?)\2(?P<y>\d{4}|\d\d)",
        r"(?P<a>\d\d?)\. ?(?P<b>\d\d?)\. ?(?P<y>\d{4})",
        r"(?P<a>\d\d)\.(?P<b>\d\d)\.(?P<y>\d\d)",
        r"(?:[a-z]+, )?(?P<d>\d\d?)(?:st|nd|rd|th|\.)?[- /]?(?P<m>[a-z]{3,9})[.,]?[- /]?(?P<y>\d{4}|\d\d)",
        r"(?:[a-z]+, )?(?P<m>[a-z]{3,9})\.?[- ](?P<d>\d\d?)(?:st|nd|rd|th)?,?[- ](?P<y>\d{4})",
        r"(?P<m>[a-z]{3,9})[- ](?P<y>\d{4})",
    )
]


class AmbiguousCell(DataError):
    """A cell has two readings. `setting` names what settles it, and `usual` is a value that is mostly right."""

    def __init__(self, message: str, cell: str = "", setting: str = "", usual: Any = None) -> None:
        super().__init__(message)
        self.cell, self.setting, self.usual = cell, setting, usual


@dataclass
class Parser:
    """Reads columns under the given conventions, and notes in `seen` the conventions that their cells prove."""

    decimal: str | None = None
    dayfirst: bool | None = None
    missing: Collection[str] = ()
    seen: dict[str, set[Any]] = field(default_factory=lambda: {"decimal": set(), "dayfirst": set()})

    def parse(self, cells: Iterable[str], kind: Kind = None, exact: Collection[str] = ()) -> pd.Series:
        """Type one column. `exact` holds the cells that a workbook stored as numbers, which need no convention."""
        cells = list(map(str.strip, cells))
        if kind == "text":
            return self._text(cells)
        gaps = NO_VALUE.union(self.missing)
        present = ~np.fromiter(map(gaps.__contains__, cells), bool, len(cells))
        filled = cells if present.all() else list(compress(cells, present.tolist()))
        if not filled:
            text = self._text(cells)
            return text if kind is None and text.notna().any() else pd.Series(np.nan, index=text.index)
        values = self._numbers(filled, kind, exact)
        if values is None:
            values = _booleans(filled)
        if values is None:
            values = self._dates(filled)
        if values is None:
            return self._text(self._plain_numbers(cells, filled, exact))
        column = pd.Series(values, index=None if present.all() else np.flatnonzero(present))
        if values.dtype.kind in "if" and self.missing:  # -999 also covers -999.0
            column = column[~column.isin(pd.to_numeric(list(self.missing), errors="coerce"))]
        if len(column) == len(cells):
            return column
        if values.dtype.kind == "i" and kind is None and column.abs().max() > 2**53:  # a float would lose digits
            return self._text(cells)
        return (column.astype("boolean") if values.dtype == bool else column).reindex(pd.RangeIndex(len(cells)))

    def parse_digits(self, joined: str) -> np.ndarray | None:
        """The fast way for NUL-joined cells of bare digits and gaps. None if they need the closer look of `parse`."""
        joined = f"\0{joined}\0"
        marks = joined.encode(errors="replace").translate(None, b"0123456789+-eENA\0").decode(errors="replace")
        mark = marks[:1] or "."
        if mark not in (".", self.decimal or ",") or marks.strip(mark) or _CODE.search(joined):
            return None
        joined = joined.replace(",", ".")
        if marks and not _NOT_THOUSANDS.search(joined):
            return None
        file = io.BytesIO(b"x" + joined.encode().replace(b"\0", b"\n"))
        try:
            values = pd.read_csv(file, skip_blank_lines=False, low_memory=False, **_EXACT)["x"].to_numpy(copy=True)
        except OverflowError:
            return None
        if values.dtype.kind not in "if" or (not marks and (np.abs(values.astype(float)) >= 2**53).any()):
            return None
        self.seen["decimal"].update(marks[:1])
        return values

    def _text(self, cells: list[str]) -> pd.Series:
        spelling: dict[str, Any] = {cell: unicodedata.normalize("NFC", cell) for cell in set(cells)}
        spelling |= {QUOTED_NA: np.nan if "NA" in self.missing else "NA"}
        spelling |= dict.fromkeys((*MISSING, *self.missing), np.nan)
        text = pd.Series([spelling[cell] for cell in cells], dtype=object).infer_objects()
        # In plain text a model would take NA for a gap. As a declared category it stays a name.
        return text.astype("category") if QUOTED_NA in cells else text

    def _numbers(self, cells: list[str], kind: Kind, exact: Collection[str]) -> np.ndarray | None:
        if not all(map(is_number, cells[:20])) or all(re.fullmatch(r"\(\d+\)|\d+-", cell) for cell in cells):
            return None
        if exact and all(cell in exact for cell in cells):
            return _array(cells, "value")
        joined = "\0".join(cells)
        if kind is None and _CODE.search(f"\0{joined}\0"):
            return None
        values = None if exact else self.parse_digits(joined)
        if values is not None and len(values) == len(cells):
            return values
        spelling = self._spell(dict.fromkeys(cells), exact)
        if not all(cell in spelling for cell in cells):
            return None
        return _array([spelling[cell] for cell in cells], kind)

    def _spell(self, cells: Iterable[str], exact: Collection[str]) -> dict[str, str]:
        """Python's spelling of each cell that is a number."""
        readings = {cell: {".": cell, ",": cell} if cell in exact else _readings(cell) for cell in cells}
        if self.decimal == ".":
            readings = {cell: ways for cell, ways in readings.items() if "." in ways}
        proven = {mark for ways in readings.values() if len(ways) == 1 for mark in ways}
        mark = self.decimal or (min(proven) if len(proven) == 1 else None)
        spelling = {}
        for cell, ways in readings.items():
            if mark is None and len(set(ways.values())) > 1:
                raise AmbiguousCell(
                    f"{cell!r} is {ways['.']} if the decimal mark is a point, and {ways[',']} if it is a comma. "
                    'Say which with decimal="." or decimal="," (--decimal).',
                    cell,
                    "decimal",
                    usual=None if proven or "," in cell else ".",
                )
            if ways:
                spelling[cell] = ways.get(mark or ".") or next(iter(ways.values()))
        self.seen["decimal"] |= proven
        return spelling

    def _plain_numbers(self, cells: list[str], filled: list[str], exact: Collection[str]) -> list[str]:
        """Respell the numbers around a stray text, so that it alone stands out from them later."""
        sample = filled[:: len(filled) // 200 + 1]
        if 2 * sum(map(is_number, sample)) <= len(sample) or all(map(is_number, filled)):
            return cells
        spelling = self._spell((cell for cell in dict.fromkeys(filled) if re.search(r"[^-+\d]", cell)), exact)
        return [spelling.get(cell, cell) for cell in cells]

    def _dates(self, cells: list[str]) -> np.ndarray | None:
        if not all(map(_ISO.fullmatch, cells)):
            parts = {}
            for cell in dict.fromkeys(cells):
                if (part := _date_parts(cell)) is None:
                    return None
                parts[cell] = part
            day, month = "ab" if self._day_comes_first(parts) else "ba"
            spelling = {
                cell: f"{p['y']}-{p.get(month, p.get('m')):0>2}-{p.get(day, p.get('d', 1)):0>2}{p['time']}"
                for cell, p in parts.items()
            }
            cells = [spelling[cell] for cell in cells]
        try:
            return pd.to_datetime(cells, format="ISO8601", utc=True).tz_localize(None).as_unit("us").to_numpy()
        except ValueError:
            return None

    def _day_comes_first(self, parts: dict[str, dict[str, str]]) -> bool:
        pairs = {cell: (int(p["a"]), int(p["b"])) for cell, p in parts.items() if "a" in p}
        if not all(1 <= min(pair) <= 12 and max(pair) <= 31 for pair in pairs.values()):
            return True  # no dates in either order
        proof = {a > 12: cell for cell, (a, b) in pairs.items() if max(a, b) > 12}
        if len(proof) == 2:
            message = f"{proof[False]!r} has the month first, but {proof[True]!r} the day. Write all dates alike."
            raise AmbiguousCell(message, proof[False])
        for dayfirst, cell in proof.items():
            if self.dayfirst not in (None, dayfirst):
                raise AmbiguousCell(f"{cell!r} is no date with dayfirst={self.dayfirst}. Leave that setting out.", cell)
            self.seen["dayfirst"].add(dayfirst)
            return dayfirst
        for cell, (a, b) in pairs.items():
            if self.dayfirst is None and a != b:
                raise AmbiguousCell(
                    f"{cell!r} may have the day or the month first. "
                    "Say which with dayfirst=True (--dayfirst) or dayfirst=False (--monthfirst).",
                    cell,
                    "dayfirst",
                    usual=True if cell.count(".") > 1 else None,  # nobody writes month.day.year
                )
        return bool(self.dayfirst)


def parse_column(
    cells: pd.Series,
    *,
    decimal: str | None = None,
    dayfirst: bool | None = None,
    missing: Sequence[str] = (),
    kind: Kind = None,
) -> pd.Series:
    """Read a column of text as numbers, Booleans or dates if all its cells are such, and otherwise as trimmed text.

    `missing` adds spellings of a gap. Codes such as 007 stay text unless `kind` is "value"; with "text" everything
    does. A cell with two readings, such as 1,234 or 01/02/2024, is a `DataError` unless another cell settles it.
    """
    texts = [str(cell) for cell in cells.astype(object).where(cells.notna(), "")]
    parser = Parser(decimal, dayfirst, missing)
    while True:
        try:
            return parser.parse(texts, kind).set_axis(cells.index).rename(cells.name)
        except AmbiguousCell as error:
            if error.usual is None:
                row = cells.index[[text.strip() for text in texts].index(error.cell)]
                raise DataError(f"Column {cells.name!r}, row {row}: {error}") from None
            setattr(parser, error.setting, error.usual)


def is_number(cell: str) -> bool:
    """Whether a cell spells a number, with either decimal mark."""
    return bool(_readings(cell.strip()))


def is_date(cell: str) -> bool:
    """Whether a cell has the form of a date."""
    return _date_parts(cell.strip()) is not None


def _readings(cell: str) -> dict[str, str]:
    """Python's spelling of a number, for each decimal mark under which the cell is one."""
    cell = cell.translate(_TYPOGRAPHY)
    if negative := _NEGATIVE.fullmatch(cell):
        cell = "-" + (negative[1] or negative[2])
    cell = _CURRENCY.sub(r"\1", cell)
    exponent = "e-2" if cell.endswith("%") and "e" not in cell.lower() and "f" not in cell.lower() else ""
    cell = cell[:-1].rstrip() if exponent else cell
    return {
        mark: (cell.replace(match[1], "") if match[1] else cell).replace(",", ".") + exponent
        for mark, pattern in _NUMBER.items()
        if (match := pattern.fullmatch(cell))
    }


def _array(numbers: list[str], kind: Kind) -> np.ndarray | None:
    try:
        with suppress(ValueError):
            return np.fromiter(map(int, numbers), np.int64, len(numbers))
    except OverflowError:
        if kind is None and all(map(str.isdigit, numbers)):  # so long a number is an identifier
            return None
    with suppress(ValueError):
        return np.fromiter(map(float, numbers), np.float64, len(numbers))
    return None


def _booleans(cells: list[str]) -> np.ndarray | None:
    if not all(cell.lower() in ("true", "false") for cell in cells):
        return None
    return np.array([cell.lower() == "true" for cell in cells])


def _date_parts(cell: str) -> dict[str, str] | None:
    """The year y, the time, and either month m and day d or the two numbers a and b whose order is open."""
    time = ""
    if len(cell) > 60:
        return None
    if clock := _TIME.search(cell):
        hour = int(clock[1]) % 12 + 12 * (clock[3].lower() == "pm") if clock[3] else int(clock[1])
        cell, time = cell[: clock.start()], f"T{hour:02}{clock[2]}{clock[4] or ''}"
    match = next(filter(None, (pattern.fullmatch(cell) for pattern in _DAYS)), None)
    if match is None:
        return None
    parts = match.groupdict() | {"time": time}
    if len(parts["y"]) == 2:
        parts["y"] = ("20" if parts["y"] < "69" else "19") + parts["y"]
    if parts.get("m", "").isalpha():
        if parts["m"].lower() not in _MONTH:
            return None
        parts["m"] = _MONTH[parts["m"].lower()]
    return parts
