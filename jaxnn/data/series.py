"""Time series in a long table: `Clock` numbers their periods, and `Panel` finds the row of each series and period."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from jaxnn._utils.system import check_memory
from jaxnn.data.columns import as_times, distinct, local_to_utc, locate, utc_to_local
from jaxnn.data.frames import find_column
from jaxnn.data.levels import GAP, LevelReader, find_levels
from jaxnn.errors import DataError

SECONDS_IN_A_DAY = 86_400
DAYS_IN_A_MONTH = 30.44
PERIOD_NAMES = {  # by a clock's unit, with their lengths in that unit
    "month": {"year": 12, "quarter": 3, "month": 1},
    "day": {"week": 7, "day": 1},
    "second": {"hour": 3600, "minute": 60, "second": 1},
}
PERIODS_IN_A_YEAR = (4, 12, 52)  # of times such as 1949.25, which is how R writes them
MAX_DRIFT = 0.1  # of a period, by which a time may miss the grid and still count as on it
MIN_SHARE_ON_GRID = 0.9
MIN_REPEATS = 4  # days or weeks, from which it is no chance that a time of day or a weekday never occurs


@dataclass(frozen=True)
class Clock:
    """A regular grid of times, whose periods are numbered consecutively.

    Period k lies `start + k * step` units from zero. Weekdays or times of day that never occur are skipped, so the
    period after a Friday may be a Monday. Months and days are those of the local clock.
    """

    unit: str  # "month", "day" or "second" for dates, and "number" for plain numbers
    step: float
    start: float
    zone: str | None = None
    days: tuple[int, ...] = (1,)  # the day that names each month, or each of its halves; 31 stands for the last
    slots: int = 1  # steps in the day or week whose pattern repeats
    open_slots: tuple[int, ...] = (0,)  # the steps of that pattern that are periods
    cycles: tuple[int, ...] = ()  # the lengths of the calendar's seasons in periods, the longest first
    is_local: bool = False  # whether seconds are on the local clock, as opening hours are, and not in UTC
    roll: str | None = None  # "forward" or "backward", if `days` move off a weekend

    def periods(self, cells: pd.Series, times: np.ndarray) -> np.ndarray:
        """The period of each of a column's parsed times, which are numbers or days since 1970."""
        steps = (self._in_units(times) - self.start) / self.step
        repeat, slot = np.divmod(np.round(steps).astype(np.int64), self.slots)
        rank = np.searchsorted(self.open_slots, slot)
        is_open = np.append(self.open_slots, -1)[rank] == slot
        is_on_grid = is_open & (np.abs(steps - np.round(steps)) <= MAX_DRIFT)
        # A few times may be early or late, as a weekly figure is around a holiday.
        if not is_open.all() or is_on_grid.sum() < MIN_SHARE_ON_GRID * len(times):
            row = is_on_grid.argmin() if is_open.all() else is_open.argmin()
            raise DataError(
                f"{locate(cells, row)}, which lies between the periods of the series, one for each {self.name}. "
                "A forecast needs evenly spaced times: sum or average the rows by period."
            )
        return np.asarray(repeat * len(self.open_slots) + rank)

    def times(self, periods: np.ndarray) -> np.ndarray:
        """The inverse of `periods`."""
        repeat, rank = np.divmod(periods, len(self.open_slots))
        units = self.start + self.step * (repeat * self.slots + np.array(self.open_slots)[rank])
        if self.unit == "number":
            return np.asarray(units.round(10 - int(np.log10(self.step))) if self.step % 1 else units)
        if self.unit == "month":
            days = self._named_days(units)
        else:
            days = units / SECONDS_IN_A_DAY if self.unit == "second" else units
        return local_to_utc(days, self._zone)

    @property
    def name(self) -> str:
        """The length of a period in words, such as "week" or "15 minutes"."""
        for name, size in PERIOD_NAMES.get(self.unit, {}).items():
            if self.step % size == 0:
                return name if self.step == size else f"{self.step // size:g} {name}s"
        return "half month" if self.unit == "month" else f"step of {self.step:g}"

    def share_named(self, times: np.ndarray) -> float:
        """The share of some times that fall on the very day that names their month or half month."""
        days = np.floor(utc_to_local(times, self.zone) + 1e-6)
        return float(np.mean(days == self._named_days(self._in_units(times))))

    @property
    def _zone(self) -> str | None:
        """The zone in which periods are counted, or None for UTC."""
        return None if self.unit == "second" and not self.is_local else self.zone

    def _in_units(self, times: np.ndarray) -> np.ndarray:
        if self.unit == "number":
            return times
        local = utc_to_local(times, self._zone)
        if self.unit == "second":
            return np.round(local * SECONDS_IN_A_DAY)
        if self.unit == "day":
            return np.floor(local + 1e-6) + self.start % 1  # whatever the time of day
        months = as_times(local).astype("datetime64[M]")
        is_second_half = local - months.astype("datetime64[D]").astype(float) + 1 > np.mean(self.days)
        return np.asarray(months.astype(float) + is_second_half / 2 * (len(self.days) - 1))

    def _named_days(self, units: np.ndarray) -> np.ndarray:
        """The date that names each month or half month, in days since 1970."""
        months, part = np.divmod(np.round(units * len(self.days)).astype(int), len(self.days))
        first, following = ((months + k).astype("datetime64[M]").astype("datetime64[D]").astype(int) for k in (0, 1))
        dates = (np.minimum(first + np.array(self.days)[part], following) - 1).astype("datetime64[D]")
        if self.roll:
            dates = np.busday_offset(dates, 0, self.roll)  # type: ignore[call-overload]
        return dates.astype(float)


def learn_clock(name: str, times: np.ndarray, series: np.ndarray, is_date: bool, zone: str | None) -> Clock:
    """Infers the clock of some times. Its step is the commonest difference between a series' neighbouring times."""
    order = np.lexsort([times, series])
    times = times[order]
    is_next = (np.diff(series[order]) == 0) & (np.diff(times) > 0)
    if not is_next.any():
        raise DataError(f"No series has more than one time in {name!r}, so there is no history to forecast from.")
    if not is_date:
        return _numeric_clock(name, times, np.diff(times)[is_next])

    usual = _mode(np.diff(times)[is_next].round(6))
    unique = np.unique(times)
    local = utc_to_local(unique, zone)
    if months := _month_clock(unique, usual, zone):
        clock = months
    elif usual >= 1 and not 0.05 < usual % 1 < 0.95:
        time_of_day = _mode(np.round(local % 1 * SECONDS_IN_A_DAY)) / SECONDS_IN_A_DAY % 1
        clock = Clock("day", step=1, start=time_of_day, zone=zone)
    else:
        # Rows around the clock are counted in UTC, where no hour is repeated when daylight saving ends.
        hours, utc_hours = (len(np.unique(np.floor(24 * one + 1e-6) % 24)) for one in (local, unique))
        clock = Clock("second", step=1, start=0, zone=zone, is_local=hours < 24 and hours <= utc_hours)
    units = clock._in_units(times)
    step = clock.step if len(clock.days) > 1 else max(_mode(np.diff(units)[is_next].round()), 1)
    start = clock.start + _mode((units - clock.start).round() % step)
    return _with_calendar(replace(clock, step=step, start=start), np.unique(units))


def _month_clock(times: np.ndarray, usual: float, zone: str | None) -> Clock | None:
    """The monthly or half-monthly clock of some distinct dates, if they have one. Most are `usual` days apart."""
    local = utc_to_local(times, zone)
    dates = pd.DatetimeIndex(as_times(local))
    commonest = pd.Series(np.where(dates.is_month_end, 31, dates.day)).value_counts().index.tolist()
    if 12 < usual < 20 and len(commonest) > 1:
        half_months = Clock("month", step=0.5, start=0, zone=zone, days=tuple(sorted(commonest[:2])))
        clock = on_business_days(half_months, times)
        return clock if clock.share_named(times) >= MIN_SHARE_ON_GRID else None
    if usual < 27:
        return None
    clock = Clock("month", step=1, start=0, zone=zone, days=(31 if dates.is_month_end.all() else int(dates.day.max()),))
    if clock.share_named(times) >= MIN_SHARE_ON_GRID:
        return clock
    is_in_weeks = len(np.unique(np.diff(local).round() % 7)) == 1
    is_in_months = not 0.1 < usual / DAYS_IN_A_MONTH % 1 < 0.9  # as fractions of a year are
    return replace(clock, days=(int(_mode(dates.day)),)) if is_in_months and not is_in_weeks else None


def on_business_days(clock: Clock, times: np.ndarray) -> Clock:
    """Moves the days that name the months off the weekends, if more of the times then fall on them."""
    usual_days = {clock.days, *([(1,), (31,)] if len(clock.days) == 1 else [(1, 15), (15, 31)])}
    rolled = [replace(clock, days=days, roll=roll) for days in sorted(usual_days) for roll in ("forward", "backward")]
    return max([clock, *rolled], key=lambda one: one.share_named(np.unique(times)))


def _numeric_clock(name: str, times: np.ndarray, differences: np.ndarray) -> Clock:
    unique = np.unique(times)
    years, parts = np.divmod(unique, 100)
    if 1800 < years[0] < years[-1] < 2200 and not (parts % 1).any() and 0 < parts.min() <= parts.max() <= 53:
        raise DataError(
            f"{name!r} seems to join a year and a month or week, as in {unique[0]:.0f}, so its numbers are not evenly "
            'spaced. Make dates of it, as pd.to_datetime(column, format="%Y%m") does.'
        )
    different, positions = np.unique(differences, return_inverse=True)
    step = _mode(np.array([float(f"{one:.6g}") for one in different])[positions])
    if not (unique % 1).any():
        return Clock("number", step, _mode(times % step))
    # Fractions are rounded, so one difference is not exact enough.
    step = float(np.ptp(unique) / max(np.round(np.diff(unique) / step).sum(), 1))
    for season in PERIODS_IN_A_YEAR:
        if abs(season * step - 1) < 1e-3:
            return Clock("number", 1 / season, float(unique[0]), cycles=(season,))
    return Clock("number", step, float(unique[0]))


def _with_calendar(clock: Clock, units: np.ndarray) -> Clock:
    """Adds the seasons, and skips the weekdays and the times of day on which no series has a row."""
    if clock.unit == "month":
        has_season = 12 % clock.step == 0 and clock.step < 12
        return replace(clock, cycles=(int(12 // clock.step),)) if has_season else clock
    if clock.unit == "day" and clock.step > 1:
        has_season = 364 % clock.step == 0
        return replace(clock, cycles=(int(364 // clock.step),)) if has_season else clock
    per_day = 1 if clock.unit == "day" else SECONDS_IN_A_DAY / clock.step
    if per_day % 1:
        return clock
    days, times = np.divmod(np.round((units - clock.start) / clock.step).astype(np.int64), int(per_day))
    open_times = np.unique(times) if len(np.unique(days)) >= MIN_REPEATS else np.arange(int(per_day))
    open_days = np.unique(days % 7) if np.ptp(days) >= 7 * MIN_REPEATS else np.arange(7)
    cycles = {len(open_days) * len(open_times), len(open_times)} - {1}
    clock = replace(clock, cycles=tuple(sorted(cycles, reverse=True)))
    open_slots = (open_days[:, None] * int(per_day) + open_times).ravel()
    if len(open_slots) == 7 * per_day:
        return clock
    return replace(clock, slots=int(7 * per_day), open_slots=tuple(open_slots.tolist()))


def _mode(values: np.ndarray | pd.Index) -> float:
    different, counts = np.unique(values, return_counts=True)
    return float(different[counts.argmax()])


def number_series(columns: Sequence[str], table: pd.DataFrame, *others: pd.DataFrame) -> list[np.ndarray]:
    """Each row's series code, for each table. Codes follow the sorted names, and are −1 where `table` lacks one."""
    tables = (table, *others)
    codes = np.zeros(sum(map(len, tables)), np.int64)
    for name in columns:
        cells = [find_column(one, name) for one in tables]
        for column in cells:
            if (gaps := distinct(column)[0] == GAP).any():
                raise DataError(f"{locate(column, gaps.argmax())}, but each row needs the name of its series.")
        own, levels = find_levels(cells[0], ())
        reader = LevelReader(levels, ())
        # A name such as NA is taken for a gap, which is one more series.
        of_column = np.concatenate([own, *map(reader.read, cells[1:])]) + 2
        codes = np.unique(codes * (len(levels) + 2) + of_column, return_inverse=True)[1]
    numbers = np.full(codes.max(initial=0) + 1, -1)
    known = np.unique(codes[: len(table)])
    numbers[known] = np.arange(len(known))
    return np.split(numbers[codes], np.cumsum([len(one) for one in tables[:-1]]))


@dataclass(frozen=True, eq=False)
class Panel:
    """The rows of several series, in any order and with any gaps. No two may have one series and period."""

    series: np.ndarray  # each row's, numbered from 0
    period: np.ndarray
    y: np.ndarray  # NaN where it is unknown
    ahead: np.ndarray  # (inputs, rows): the encoded predictors that are known ahead
    fixed: np.ndarray  # (inputs, series): the encoded predictors that are constant within each series

    def __len__(self) -> int:
        return len(self.y)

    @property
    def series_count(self) -> int:
        return self.fixed.shape[1]

    def rows(self, series: np.ndarray, periods: np.ndarray) -> np.ndarray:
        """The row of each series and period, which broadcast together, or −1 if there is none."""
        first, length, start, cells = self._index
        since = periods - first[series]
        is_within = (since >= 0) & (since < length[series])
        return np.asarray(cells[np.where(is_within, start[series] + since, -1)])

    def response(self, series: np.ndarray, periods: np.ndarray) -> np.ndarray:
        """`y` at each series and period, or NaN."""
        rows = self.rows(series, periods)
        return np.where(rows >= 0, self.y[rows], np.nan)

    def predictors(self, series: np.ndarray, periods: np.ndarray) -> np.ndarray:
        """`ahead` at each series and period, or NaN. The inputs are the first axis."""
        rows = self.rows(series, periods)
        return np.where(rows >= 0, self.ahead[:, rows], np.nan)

    def last_periods(self, rows: np.ndarray) -> np.ndarray:
        """Each series' latest period among the rows under a mask. If it has none, one before all others."""
        last = np.full(self.series_count, self.period.min() - 1)
        np.maximum.at(last, self.series[rows], self.period[rows])
        return last

    def in_order(self, mask: np.ndarray) -> np.ndarray:
        """The rows under a mask, by period and then by series, so that no sample depends on the table's order."""
        (rows,) = np.nonzero(mask)
        return rows[np.lexsort([self.series[rows], self.period[rows]])]

    def running_sum(self, values: np.ndarray) -> np.ndarray:
        """For each row, the sum of `values` over its series up to and including its period."""
        cells = self._index[-1]
        order = cells[cells >= 0]
        sums = np.empty(len(self))
        sums[order] = pd.Series(values[order], dtype=float).groupby(self.series[order]).cumsum()
        return sums

    def repeated_row(self) -> tuple[int, int] | None:
        """Two rows that have the same series and period, if there are any."""
        found = self.rows(self.series, self.period)
        (repeats,) = np.nonzero(found != np.arange(len(self)))
        return (int(repeats[0]), int(found[repeats[0]])) if len(repeats) else None

    @cached_property
    def _index(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Each series' first period, length and first cell, and the row in each cell. A last cell holds −1."""
        first = np.full(self.series_count, self.period.max())
        np.minimum.at(first, self.series, self.period)
        length = np.maximum(self.last_periods(np.ones(len(self), bool)) - first + 1, 0)
        ends = length.cumsum()
        what = f"Series of {ends[-1]:,} periods, gaps included,"
        check_memory(8 * ends[-1], what, "Look for a wrong time, or sum the rows by longer periods.")
        cells = np.full(ends[-1] + 1, -1)
        cells[(ends - length - first)[self.series] + self.period] = np.arange(len(self))
        return first, length, ends - length, cells
