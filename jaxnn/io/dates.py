"""Parses dates and times, and infers what one cell leaves open: the order of day, month and year, and the century.

Cells that differ only in their digits have the same form. One of them is matched against the patterns, and the digits
of all are then read at once.
"""

import datetime
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from jaxnn.io.conventions import OPEN, AmbiguousCell, Conventions, Parsed
from jaxnn.io.timezones import find_zone, fixed_zone, offsets_on_clock

_SETTING = {"dmy": "dayfirst=True", "mdy": "dayfirst=False", "ymd": "yearfirst=True"}
_MONTH_LENGTHS = np.array([0, 31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])

_YEARS_AHEAD = 25  # how far new rows may lie after the training rows, if that is in the future
_FUTURE_WEIGHT = 4  # 20 years ahead are as far as 80 years back, as in Java's SimpleDateFormat
_MAX_YEARS_AHEAD = 40  # the term of a long loan; two-digit years are not thought to go further

_MAX_CHARACTERS = 60
_SPACES = str.maketrans("\xa0\u202f", "  ")
_MONTH_NAMES = "January February March April May June July August September October November December"
MONTHS = tuple(_MONTH_NAMES.split())
_MONTH_NUMBERS = {name[:letters].lower(): month for month, name in enumerate(MONTHS, 1) for letters in (3, 4, 9)}
_TIME = re.compile(
    r"(?:T|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:\.(?P<fraction>\d{1,6})\d*)?)? ?(?P<half>[ap]m)?"
    r" ?(?P<zone>z|utc|gmt|(?P<sign>[-+])(?P<zone_hours>\d\d)(?::?(?P<zone_minutes>\d\d))?)?$",
    re.IGNORECASE | re.ASCII,
)
# The groups `first` and `middle` are numbers whose meaning depends on the order that the column has.
_DAY_PATTERNS = [
    re.compile(pattern, re.IGNORECASE | re.ASCII)
    for pattern in (
        r"(?P<year>\d{4})([-/.])(?P<month>\d\d?|[a-z]{3,9})\2(?P<day>\d\d?)",
        r"(?P<year>(?:19|20)\d\d)(?:-|[- ]?(?-i:M))(?P<month>\d\d)",
        r"(?P<year>\d{4})[-/ ](?P<month>[a-z]{3,9})\.?(?: (?P<day>\d\d?))?",
        r"(?P<year>(?:19|20)\d\d)[- ]?(?-i:W)(?P<week>\d\d?)(?:-(?P<weekday>[1-7]))?",
        r"(?P<first>\d\d?)([-/])(?P<middle>\d\d?)\2(?P<year>\d{4}|\d\d)",
        r"(?P<first>\d\d?)\. ?(?P<middle>\d\d?)\. ?(?P<year>\d{4})",
        r"(?P<first>\d\d)\.(?P<middle>\d\d)\.(?P<year>\d\d)",
        r"(?:[a-z]+, )?(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[- /]?(?P<month>[a-z]{3,9})[.,]?[- /]?(?P<year>\d{4}|\d\d)",
        r"(?:[a-z]+, )?(?P<month>[a-z]{3,9})\.?[- ](?P<day>\d\d?)(?:st|nd|rd|th)?,?[- ](?P<year>\d{4})",
        r"(?P<month>[a-z]{3,9})[.,]?[-/ ](?P<year>\d{4})",
        r"(?P<year>\d{4})[-/ :]?q(?P<quarter>\d)",
        r"q(?P<quarter>\d)[-/ ]?(?P<year>\d{4})",
    )
]

_RANGE = re.compile(r"(\d{4})-(\d\d)", re.ASCII)
_MAX_RANGE_YEARS = 30


def calendar_days(year: np.ndarray, month: np.ndarray, day: np.ndarray) -> np.ndarray:
    """The dates with these years, months and days. One that no calendar has is NaT."""
    months = (year - 1970) * 12 + month - 1
    earliest = months.min()
    starts = np.arange(earliest, months.max() + 2).astype("datetime64[M]").astype("datetime64[D]").view(np.int64)
    days = starts[months - earliest] + (day - 1)
    exists = (month >= 1) & (month <= 12) & (day >= 1) & (days < starts[months - earliest + 1])
    return np.where(exists, days.view("datetime64[D]"), np.datetime64("NaT", "D"))


def in_century(years: np.ndarray, first_year: int) -> np.ndarray:
    """The years that end in these two digits, among the hundred from `first_year` on."""
    return first_year + (years - first_year) % 100


def century_window(years: np.ndarray, cell: str) -> tuple[int, str]:
    """The first of the hundred years that a column's two-digit years stand for, and a warning if that is a guess.

    The years form a run that starts after their widest gap on the circle of 100, and it goes in the century nearest
    to today. If no gap is twice as wide as the one around today, they all lie in the past.
    """
    now = datetime.date.today().year
    past = np.unique(in_century(years, now - 99))
    gaps = np.diff(past, prepend=past[-1] - 100)
    widest = gaps.argmax()
    is_run = gaps[widest] >= 2 * gaps[0] or (widest == 0 and gaps[0] > 3)
    if not is_run and gaps[0] <= 3:
        raise AmbiguousCell(
            f"{cell!r} may be in either century, since the two-digit years of its column cover a whole one. "
            "Write the years with four digits.",
            cell,
        )
    future_end = int(past[widest - 1]) + 100  # of the run, if it is placed so that it ends in the future
    first = int(in_century(past[widest], future_end - 99))
    if not is_run:
        first = int(past[0])
    elif _FUTURE_WEIGHT * (future_end - now) > now - (first - 100):
        first -= 100
    if first == past[0] and future_end > now + _MAX_YEARS_AHEAD:
        return first, ""
    return first, (
        f"The two-digit years of dates such as {cell!r} are read as {first} to {in_century(past, first).max()}. "
        "If that is the wrong century, write all four digits."
    )


def window_around(years: np.ndarray) -> int | None:
    """The first year of a century that contains `years`, for new rows' two-digit years. None if they span more."""
    last = int(years.max())
    spare = 99 - (last - int(years.min()))
    end = min(last + 2 * spare // 3, max(last + _YEARS_AHEAD, datetime.date.today().year))
    return end - 99 if spare >= 0 else None


@dataclass(frozen=True)
class ShortDates:
    """Dates such as 01/02/03, whose three numbers may stand in any order. `cell` gives the text of a row."""

    first: np.ndarray
    middle: np.ndarray
    last: np.ndarray
    has_century: bool
    cell: Callable[[int], str]

    def year_month_day(self, order: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The years, months and days, if the dates are in an order such as "dmy"."""
        numbers = dict(zip(order, (self.first, self.middle, self.last), strict=True))
        return numbers["y"], numbers["m"], numbers["d"]

    def find_order(self, asked: str | None, fallback: str | None) -> tuple[str | None, bool]:
        """The order, and whether it was assumed for want of proof. None if it makes no difference."""
        if asked is not None and (asked != "ymd" or not self.has_century):
            self._require(asked)
            return asked, False
        fitting = [order for order in ("dmy", "mdy", "ymd") if self._fits(order).all()]
        year_last = [order for order in fitting if order != "ymd"]
        if "ymd" in fitting:
            if fallback == "ymd" and not self._is_plainly_year_last(year_last):
                return "ymd", True
            if fallback not in year_last and self._has_year_first(year_last):
                return "ymd", False
        if len(year_last) == 1:
            return year_last[0], False
        if not year_last:
            self._refuse_mixed_orders()
            return None, False
        return self._assume(fallback), True

    def _fits(self, order: str) -> np.ndarray:
        if order == "ymd" and self.has_century:
            return np.zeros(len(self.first), bool)
        _, month, day = self.year_month_day(order)
        return (day >= 1) & (month <= 12) & (day <= _MONTH_LENGTHS.take(month, mode="clip"))

    def _days(self, order: str) -> np.ndarray:
        """Each date as a rough count of days, which is enough to compare dates."""
        year, month, day = self.year_month_day(order)
        return (in_century(year, 1940) * 12 + month) * 31 + day

    def _is_sorted(self, order: str) -> bool:
        steps = np.diff(self._days(order))
        return bool((steps >= 0).all() or (steps <= 0).all())

    def _is_much_closer(self, order: str, other: str) -> bool:
        """Whether the dates span far less time in this order. Days that are taken for years scatter over decades."""
        dates = len(np.unique(self._days(order)))
        return bool(np.ptp(self._days(order)) < np.ptp(self._days(other)) * (1 - 4 / dates))

    def _marks_months(self, order: str) -> bool:
        """Whether all dates are the first of a month, or all its last."""
        _, month, day = self.year_month_day(order)
        is_last = day >= _MONTH_LENGTHS[month] - (month == 2)
        return bool((day == 1).all() or is_last.all())

    def _is_plainly_year_last(self, year_last: list[str]) -> bool:
        return any(self._is_much_closer(order, "ymd") for order in year_last) and not self._is_sorted("ymd")

    def _has_year_first(self, year_last: list[str]) -> bool:
        """Whether the year stands first. 24/01/31 can be read from either end, so only the whole column tells."""
        if not year_last:  # which may also be due to one slip among dates with the year last
            is_no_day = (self.first > 31) | (self.first == 0)
            return bool(is_no_day.mean() > 0.1) or self._is_much_closer("ymd", "dmy")
        if not all(self._is_much_closer("ymd", order) for order in year_last):
            return False
        is_sorted_by_last = any(map(self._is_sorted, year_last))
        if self._is_sorted("ymd") != is_sorted_by_last:
            return not is_sorted_by_last
        if any(map(self._marks_months, year_last)):
            return False
        raise AmbiguousCell(
            f"{self.cell(0)!r} may have the year first or last. Say which with yearfirst=True (--yearfirst), "
            "dayfirst=True (--dayfirst) or dayfirst=False (--monthfirst).",
            self.cell(0),
        )

    def _require(self, order: str) -> None:
        """Refuse a setting that the dates contradict."""
        self._refuse_mixed_orders()
        fits = self._fits(order)
        if not fits.all() and any(self._fits(other).all() for other in ("dmy", "mdy")):
            cell = self.cell(int(fits.argmin()))
            raise AmbiguousCell(f"{cell!r} is no date with {_SETTING[order]}. Leave that setting out.", cell)

    def _refuse_mixed_orders(self) -> None:
        day_first = self._fits("dmy")
        month_first = self._fits("mdy")
        if (day_first | month_first).all() and not day_first.all() and not month_first.all():
            one = self.cell(int(day_first.argmin()))
            other = self.cell(int(month_first.argmin()))
            raise AmbiguousCell(f"{one!r} has the month first, but {other!r} the day. Write all dates alike.", one)

    def _assume(self, fallback: str | None) -> str | None:
        """The order of dates that fit both the day first and the month first."""
        if fallback in ("dmy", "mdy"):
            return fallback
        differs = self.first != self.middle
        if not differs.any():
            return None
        cell = self.cell(int(differs.argmax()))
        if cell.count(".") > 1:  # nobody writes month.day.year
            return "dmy"
        raise AmbiguousCell(
            f"{cell!r} may have the day or the month first. "
            "Say which with dayfirst=True (--dayfirst) or dayfirst=False (--monthfirst).",
            cell,
        )


class _Parts:
    """The numbers in each cell. Where `is_short`, `day` and `month` hold the first two in the order as written."""

    def __init__(self, cells: int) -> None:
        self.year = np.zeros(cells, np.int32)
        self.month = np.zeros(cells, np.int32)
        self.day = np.ones(cells, np.int32)
        self.microseconds = np.zeros(cells, np.int64)
        self.utc_offset = np.zeros(cells, np.int64)
        self.has_zone = np.zeros(cells, bool)
        self.has_century = np.zeros(cells, bool)
        self.is_short = np.zeros(cells, bool)


def is_date(cell: str) -> bool:
    """Whether a cell has the form of a date."""
    return _form(cell.strip().translate(_SPACES)) is not None


def time_of(cell: str) -> np.datetime64 | None:
    """Parses a single cell. NaT if it has several readings, and None if no calendar has it."""
    try:
        parsed = read_dates([cell.strip()], None, OPEN)
    except AmbiguousCell:
        return np.datetime64("NaT", "us")
    return None if parsed is None else parsed.values[0]


def read_dates(cells: Sequence[str], order: str | None, fallback: Conventions) -> Parsed | None:
    """Read cells that are all dates, in the `order` that was asked for, or else proved, or else that of `fallback`."""
    if not is_date(cells[0]):
        return None
    characters = _characters(cells)
    return None if characters is None else _read(characters, cells.__getitem__, order, fallback)


def read_date_bytes(cells: np.ndarray, order: str | None, fallback: Conventions) -> Parsed | None:
    """`read_dates` for an array of byte strings, which spares making a string of each cell."""
    characters = np.ascontiguousarray(cells).view(np.uint8).reshape(len(cells), -1)
    return _read(characters, lambda row: cells[row].decode(), order, fallback)


def read_compact_dates(numbers: np.ndarray) -> Parsed | None:
    """Read numbers that all spell a day of 1900 to 2099 as YYYYMMDD. NaN is a missing date."""
    if not len(numbers) or numbers[0] < 1900_00_00:
        return None
    is_filled = ~np.isnan(numbers)
    filled = numbers[is_filled]
    if not len(filled) or filled.min() < 1900_00_00 or filled.max() >= 2100_00_00 or (filled % 1).any():
        return None
    digits = filled.astype(np.int64)
    years = digits // 10_000
    times = np.full(len(numbers), "NaT", "datetime64[us]")
    times[is_filled] = calendar_days(years, digits // 100 % 100, digits % 100)
    if np.isnat(times[is_filled]).any():
        return None
    return Parsed(times, Conventions(first_year=window_around(years) or int(years.max()) - 99))


def _read(
    characters: np.ndarray, cell: Callable[[int], str], order: str | None, fallback: Conventions
) -> Parsed | None:
    parts = _split(characters)
    if parts is None:
        return None

    assumed = False
    if parts.is_short.any():
        order, assumed = _put_in_order(parts, cell, order, fallback.order)
    else:
        order = None
    first_year, doubt = _add_centuries(parts, cell, fallback.first_year)
    days = calendar_days(parts.year, parts.month, parts.day)
    if np.isnat(days).any():
        return None

    times = days.astype("datetime64[us]") + parts.microseconds.view("timedelta64[us]")
    utc_offset = _latest_offset(parts, times, fallback.utc_offset)
    instants, zone = _in_utc(parts, times, fallback.utc_offset)
    settled = Conventions(order=order, first_year=first_year, utc_offset=utc_offset)
    return Parsed(instants, settled, assumed, zone, doubt)


def _form(cell: str) -> tuple[re.Match[str], re.Match[str] | None] | None:
    """The matches of a cell's date and of its time, if it has one. None if the cell is no date."""
    if not 6 <= len(cell) <= _MAX_CHARACTERS:
        return None
    time = _TIME.search(cell)
    end = time.start() if time else len(cell)
    for pattern in _DAY_PATTERNS:
        if day := pattern.fullmatch(cell, 0, end):
            month = day.groupdict().get("month", "")
            if month.isalpha() and month.lower() not in _MONTH_NUMBERS:
                return None
            return day, time
    return None


def _split(characters: np.ndarray) -> _Parts | None:
    parts = _Parts(len(characters))
    for rows in _rows_by_form(characters):
        block = characters[rows]
        form = _form(block[0].tobytes().rstrip(b"\0").decode("latin-1"))
        if form is None:
            return None
        digits = block - np.uint8(ord("0"))
        day, time = form
        if not _read_day(parts, rows, digits, day) or (time and not _read_time(parts, rows, digits, time)):
            return None
    return parts


def _characters(cells: Sequence[str]) -> np.ndarray | None:
    """A row of ASCII codes for each cell, with zeros after its end."""
    joined = "\0".join(cells) + "\0"
    if not joined.isascii():
        joined = joined.translate(_SPACES)
    if not joined.isascii():
        return None
    codes = np.frombuffer(joined.encode(), np.uint8)
    ends = np.flatnonzero(codes == 0)
    lengths = np.diff(ends, prepend=-1)
    width = lengths.max()
    if len(ends) != len(cells) or width > _MAX_CHARACTERS + 1:
        return None
    if lengths.min() == width:
        return codes.reshape(len(cells), width)
    characters = np.zeros((len(cells), width), np.uint8)
    characters[np.arange(width) < lengths[:, None]] = codes
    return characters


def _rows_by_form(characters: np.ndarray) -> Sequence[np.ndarray | slice]:
    is_digit = characters - np.uint8(ord("0")) < 10
    forms = characters * ~is_digit + is_digit
    if forms.tobytes() == forms[0].tobytes() * len(forms):
        return [slice(None)]
    codes, _ = pd.factorize(forms.view(f"S{forms.shape[1]}").ravel().astype(object))
    return np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])


def _number(digits: np.ndarray, match: re.Match[str], group: str) -> np.ndarray:
    """The number that each row has where the group matched, or 0 if it did not."""
    number = np.zeros(len(digits), np.int32)
    for position in range(*match.span(group)):
        number *= 10
        number += digits[:, position]
    return number


def _read_day(parts: _Parts, rows: np.ndarray | slice, digits: np.ndarray, match: re.Match[str]) -> bool:
    groups = match.groupdict()
    years = _number(digits, match, "year")
    parts.year[rows] = years
    parts.has_century[rows] = len(groups["year"]) == 4
    if "week" in groups:
        return _read_iso_week(parts, rows, years, _number(digits, match, "week"), _number(digits, match, "weekday"))
    if "first" in groups:
        parts.is_short[rows] = True
        parts.day[rows] = _number(digits, match, "first")
        parts.month[rows] = _number(digits, match, "middle")
        return True
    if "quarter" in groups:
        parts.month[rows] = 3 * _number(digits, match, "quarter") - 2
    elif groups["month"].isalpha():
        parts.month[rows] = _MONTH_NUMBERS[groups["month"].lower()]
    else:
        parts.month[rows] = _number(digits, match, "month")
    if groups.get("day"):
        parts.day[rows] = _number(digits, match, "day")
        return True
    return groups.get("month", "").isalpha() or bool(np.isin(years // 100, (19, 20)).all())  # 4711-03 is a code


def _read_iso_week(
    parts: _Parts, rows: np.ndarray | slice, years: np.ndarray, weeks: np.ndarray, weekdays: np.ndarray
) -> bool:
    """Reads ISO 8601 week dates. Without a weekday, which is then 0, a week stands for its Monday."""
    january_4 = calendar_days(years, np.array(1), np.array(4))  # which is always in week 1
    mondays = np.busday_offset(january_4, weeks - 1, roll="backward", weekmask="Mon")
    day = np.timedelta64(1, "D")
    dates = pd.DatetimeIndex(mondays + np.maximum(weekdays - 1, 0) * day)
    parts.year[rows], parts.month[rows], parts.day[rows] = dates.year, dates.month, dates.day
    return bool((pd.DatetimeIndex(mondays + 3 * day).year == years).all())  # a week is in the year of its Thursday


def _read_time(parts: _Parts, rows: np.ndarray | slice, digits: np.ndarray, match: re.Match[str]) -> bool:
    hours = _number(digits, match, "hour")
    minutes = _number(digits, match, "minute")
    seconds = _number(digits, match, "second")
    if match["half"]:
        hours = hours % 12 + 12 * (match["half"].lower() == "pm")
    whole_seconds = (hours * 60 + minutes) * 60 + seconds
    fraction = _number(digits, match, "fraction") * 10 ** (6 - len(match["fraction"] or ""))
    parts.microseconds[rows] = whole_seconds.astype(np.int64) * 10**6 + fraction
    if match["zone"]:
        offset = 60 * _number(digits, match, "zone_hours") + _number(digits, match, "zone_minutes")
        parts.has_zone[rows] = True
        parts.utc_offset[rows] = -offset if match["sign"] == "-" else offset
        if offset.max() >= 24 * 60:
            return False
    return bool(hours.max() < 24 and minutes.max() < 60 and seconds.max() < 60)


def _put_in_order(
    parts: _Parts, cell: Callable[[int], str], asked: str | None, fallback: str | None
) -> tuple[str | None, bool]:
    """Move the numbers of short dates to their places. Gives the order, if it matters, and whether it was assumed."""
    rows = np.flatnonzero(parts.is_short)
    short = ShortDates(
        first=parts.day[rows],
        middle=parts.month[rows],
        last=parts.year[rows],
        has_century=bool(parts.has_century[rows].any()),
        cell=lambda row: cell(int(rows[row])),
    )
    order, assumed = short.find_order(asked, fallback)
    if order is not None:
        parts.year[rows], parts.month[rows], parts.day[rows] = short.year_month_day(order)
    return order, assumed


def _add_centuries(parts: _Parts, cell: Callable[[int], str], first_year: int | None) -> tuple[int | None, str]:
    """Complete the years of two digits. Gives the first of the hundred years that they stand for, and any doubt."""
    rows = np.flatnonzero(~parts.has_century)
    doubt = ""
    if len(rows):
        start = first_year
        if not start:
            start, doubt = century_window(parts.year[rows], cell(int(rows[0])))
        parts.year[rows] = in_century(parts.year[rows], start)
    return first_year or window_around(parts.year), doubt


def _latest_offset(parts: _Parts, times: np.ndarray, fallback: int | None) -> int | None:
    """The offset of the latest time that has one, since new rows mostly follow it."""
    rows = np.flatnonzero(parts.has_zone)
    if not len(rows):
        return fallback
    return int(parts.utc_offset[rows[times[rows].argmax()]])


def _in_utc(parts: _Parts, times: np.ndarray, trained_offset: int | None) -> tuple[np.ndarray, str | None]:
    """The times in UTC, and their zone. A time without an offset takes the training one, or its column's zone."""
    trained = None if trained_offset is None else fixed_zone(trained_offset)
    has_zone = parts.has_zone
    if has_zone.any():
        times = times - parts.utc_offset.astype("timedelta64[m]")
        zone = find_zone(times[has_zone], parts.utc_offset[has_zone])
    elif trained is None:
        return times, None
    else:
        zone = trained
    times[~has_zone] -= offsets_on_clock(times[~has_zone], zone if trained is None else trained)
    return times, zone


def are_year_ranges(cells: Iterable[str]) -> bool:
    """Whether a column's cells are ranges of years, and not months. It stops at the first cell that is no range."""
    endings: dict[int, int] = {}
    lengths = set()
    for cell in cells:
        match = _RANGE.fullmatch(cell)
        if match is None:
            return False
        year = int(match[1])
        ending = int(match[2])
        length = (ending - year) % 100
        if not 1 <= length <= _MAX_RANGE_YEARS or endings.setdefault(year, ending) != ending:
            return False
        lengths.add(length)
    are_seasons = lengths == {1}
    are_equally_long = len(lengths) == 1 and len(endings) > 1
    return are_seasons or are_equally_long or not all(1 <= ending <= 12 for ending in endings.values())
