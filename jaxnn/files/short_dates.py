"""What a column of dates such as 01/02/03 means: the order of its three numbers, and its century."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from jaxnn.files.conventions import AmbiguousCell

_SETTING = {"dmy": "dayfirst=True", "mdy": "dayfirst=False", "ymd": "yearfirst=True"}
_MONTH_LENGTHS = np.array([0, 31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])

_USUAL_FIRST_YEAR = 1940
_LATEST_YEAR = 2068


def calendar_days(year: np.ndarray, month: np.ndarray, day: np.ndarray) -> np.ndarray:
    """The days with these numbers, and NaT for one that no calendar has."""
    months = (year - 1970) * 12 + month - 1
    earliest = months.min()
    starts = np.arange(earliest, months.max() + 2).astype("datetime64[M]").astype("datetime64[D]").view(np.int64)
    days = starts[months - earliest] + (day - 1)
    exists = (month >= 1) & (month <= 12) & (day >= 1) & (days < starts[months - earliest + 1])
    return np.where(exists, days.view("datetime64[D]"), np.datetime64("NaT", "D"))


def in_century(years: np.ndarray, first_year: int) -> np.ndarray:
    """The years that end in these two digits, among the hundred from `first_year` on."""
    return first_year + (years - first_year) % 100


def century_window(years: np.ndarray, cell: str) -> int:
    """The first of the hundred years that a column's two-digit years stand for. A run of years stays together."""
    present = np.unique(in_century(years, _USUAL_FIRST_YEAR))
    gaps = np.diff(present, prepend=present[-1] - 100)
    widest = gaps.argmax()
    if gaps[widest] < 2 * gaps[0]:
        if gaps[0] <= 3:
            raise AmbiguousCell(
                f"{cell!r} may be in either century, since the two-digit years of its column cover a whole one. "
                "Write the years with four digits.",
                cell,
            )
        return _USUAL_FIRST_YEAR
    first = 2000 + int(present[widest]) % 100
    last = first + 100 - int(gaps[widest])
    lies_far_ahead = first >= 2030 and last >= 2045
    if last > _LATEST_YEAR or lies_far_ahead:
        return first - 100
    return first


def window_around(years: np.ndarray) -> int | None:
    """The first of a hundred years that hold these, with more room after them than before. None if none do."""
    first = int(years.min())
    last = int(years.max())
    spare = 99 - (last - first)
    if spare < 0:
        return None
    end = min(last + 2 * spare // 3, max(last, _LATEST_YEAR))
    return end - 99


@dataclass(frozen=True)
class ShortDates:
    """The three numbers of each date as they are written. `cell` gives the text of one of them."""

    first: np.ndarray
    middle: np.ndarray
    last: np.ndarray
    has_century: bool
    cell: Callable[[int], str]

    def year_month_day(self, order: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The numbers by their meaning under an order."""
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
        """Roughly, each date in days. That is enough to compare dates."""
        year, month, day = self.year_month_day(order)
        return (in_century(year, _USUAL_FIRST_YEAR) * 12 + month) * 31 + day

    def _is_sorted(self, order: str) -> bool:
        steps = np.diff(self._days(order))
        return bool((steps >= 0).all() or (steps <= 0).all())

    def _is_much_closer(self, order: str, other: str) -> bool:
        """Days that are taken for years scatter over three decades. Few dates may lie close by chance."""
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
        """Most dates such as 24/01/31 can be read from either end, so only the whole column can tell."""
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
