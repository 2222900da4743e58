"""Dates and times of day: trends, calendar fields, Fourier terms, and special days such as holidays.

A date is parsed to days since 1970 in UTC, and its cycles run on the local clock of the training column.
"""

import datetime
import itertools
import re
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from jaxnn.data.columns import (
    Quantities,
    distinct,
    local_to_utc,
    locate,
    read_in_zone,
    utc_offsets,
    utc_to_local,
    zone_of,
)
from jaxnn.errors import DataError
from jaxnn.features.base import (
    Axis,
    Encoder,
    Feature,
    FeatureOptions,
    FittedFeature,
    Form,
    TrainingColumn,
    by_edges,
    by_number,
)
from jaxnn.io.conventions import NO_VALUE
from jaxnn.io.dates import MONTHS
from jaxnn.io.timezones import UTC, as_tzinfo, in_zone
from jaxnn.ops import Apply, Calendar, Operation, Scale, Shift, Steps, run
from jaxnn.stats.binning import bin_sums
from jaxnn.stats.moments import moments

# The calendar fields by which a holiday recurs each year, and the values that each can take.
SPECIAL_DAYS = {
    "month_and_day": range(12 * 31),
    "nth_weekday": range(12 * 7 * 5),
    "last_weekday": range(12 * 7 * 5),
    "from_easter": range(-120, 290),
}
GARROTE_THRESHOLD = 7.0  # a day's squared departure, in units of its variance, up to which it is put down to chance
NEIGHBOURS = 15  # days, whose median is the level that a day departs from

MILLISECONDS_IN_A_DAY = 86_400_000
YEAR = 365.2425  # days
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
MONTH_STARTS = np.array([32, 60, 91, 121, 152, 182, 213, 244, 274, 305, 335])  # from February's, as days of the year
PERIODS = {12: "year", 3: "quarter", 1: "month"}  # by their months
MAX_DAYS_OFF = 3  # by which a period's first or last business day misses its first or last day
MIN_PERIODS = 4  # from which a resolution is learned
MIN_TIMES_PER_VALUE = 8  # on each hour or month that occurs, from which the absence of others is no chance
MIN_TIMES_FOR_CYCLES = 12  # distinct times
MAX_OUTPUTS_FOR_SPECIAL_DAYS = 4
STRETCHES = {"each_hour": 1 / 24, "each_6_hours": 0.25, "each_day": 1, "each_week": 7, "each_4_weeks": 28}
FIRST_MONDAY = 4  # in days since 1970
MAX_NUDGE = 10 / 1440  # days

CLOCK_PATTERN = r"(\d\d?):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?\s*(?:([ap])\.?m\.?)?"
HARMONICS = 2


class Cycles(NamedTuple):
    """Which cycles a column covers, and is fine enough to show."""

    hour: bool
    week: bool
    month: bool
    season: bool
    special_days: bool


@dataclass(frozen=True)
class Date(Encoder):
    """Dates and timestamps, as days since 1970 in UTC.

    Training shows their *resolution*: dates that all start, or all end, a month, quarter or year stand for that
    period. It also shows their *support*: an hour, weekday or month that never occurs has no known effect.
    """

    zone: str | None = UTC  # None if the training times had none
    period_months: int = 0  # one of `PERIODS`, or 0 for none
    is_period_end: bool = False
    unseen_hours: tuple[int, ...] = ()
    unseen_weekdays: tuple[int, ...] = ()  # Monday is 0
    unseen_months: tuple[int, ...] = ()  # January is 0
    nudge: float = MAX_NUDGE  # days that are added to each time, so that no rounding error crosses midnight

    kind = "date"
    is_time = True

    @classmethod
    def recognise(cls, cells: pd.Series, rows: np.ndarray, parsed: Quantities) -> Self | None:
        if parsed.kind != "date":
            return None
        encoder = cls(str(cells.name), parsed.notation, zone=zone_of(cells, parsed.values))
        times = _distinct(encoder.read(cells)[rows])
        encoder = encoder._with_resolution(times)
        return encoder._with_support(encoder._snapped(times))

    def read(self, cells: pd.Series) -> np.ndarray:
        return self._snapped(read_in_zone(cells, self.notation, self.zone))

    def unseen_in(self, values: np.ndarray) -> list[str]:
        """The names of the hours, weekdays and months in `values` that lie outside the support."""
        if not (self.unseen_hours or self.unseen_weekdays or self.unseen_months):
            return []
        hours, weekdays, months = self._calendar(_distinct(values))
        return [
            *(f"{hour:02}:00" for hour in self.unseen_hours if hour in hours),
            *(WEEKDAYS[weekday] for weekday in self.unseen_weekdays if weekday in weekdays),
            *(MONTHS[month] for month in self.unseen_months if month in months),
        ]

    def features(self, function: str | None, values: np.ndarray, options: FeatureOptions) -> list[Feature]:
        features = super().features(function, values, options)
        if not options.has_cycles:
            return features
        name = self.name
        to_local = self.to_local(values)
        cycles = self.cycles(values)

        if cycles.hour:
            hour: tuple[Operation, ...] = (to_local, Calendar("hour"))
            if self.unseen_hours:
                hour += (_unknown_in(self.unseen_hours, np.arange(1, 24)),)
            features.append(Feature(name, (f"hour({name})",), Form.NUMBER, hour))
            features.append(fourier_terms(name, "hour", 24, HARMONICS, hour))
        if cycles.week:
            names = tuple(f"{name}[{weekday}]" for weekday in WEEKDAYS)
            one_hot = np.eye(7)
            one_hot[list(self.unseen_weekdays)] = np.nan
            operations = (to_local, Calendar("weekday"), _lookup(range(7), one_hot))
            features.append(Feature(name, names, Form.BINARY, operations))
        if cycles.month:
            features.append(Feature(name, (f"day({name})",), Form.NUMBER, (to_local, Calendar("day"))))
        day_of_year: tuple[Operation, ...] = (to_local, Calendar("day_of_year"))
        if self.unseen_months:
            day_of_year += (_unknown_in(self.unseen_months, MONTH_STARTS),)
            features.append(fourier_terms(name, "season", 365, HARMONICS, day_of_year))
        elif cycles.season:
            features.append(fourier_terms(name, "season", YEAR, HARMONICS, (to_local,)))
        if cycles.special_days:
            features.append(Feature(name, (f"day_of_year({name})",), Form.NUMBER, day_of_year))
        if cycles.special_days and len(options.outputs) <= MAX_OUTPUTS_FOR_SPECIAL_DAYS:
            features += [special_days(name, field, options.outputs, to_local) for field in SPECIAL_DAYS]
        return features

    def axes(self, values: np.ndarray) -> list[Axis]:
        """The binnings for feature crosses: calendar fields, and stretches of time from an hour to four weeks."""
        to_local = self.to_local(values)
        cycles = self.cycles(values)
        local = np.asarray(to_local(values[None, ~np.isnan(values)]))

        def field(field: str, values: range, can_cross: bool) -> Axis:
            edges = np.array(values[1:]) - 0.5
            return by_edges(self.name, f"{field}({self.name})", edges, (to_local, Calendar(field)), can_cross)

        axes = []
        if cycles.hour:
            axes.append(by_edges(self.name, f"hour({self.name})", np.arange(1, 24), (to_local, Calendar("hour"))))
        if cycles.week:
            axes.append(field("weekday", range(7), can_cross=True))
        if cycles.month:
            axes.append(field("day", range(1, 32), can_cross=False))
        if cycles.special_days:
            axes.append(field("month", range(1, 13), can_cross=True))
            axes += [field(name, values, can_cross=False) for name, values in SPECIAL_DAYS.items()]
        for name, days in STRETCHES.items():
            if days >= 1 or cycles.hour:
                filled, counts = np.unique(np.floor((local - FIRST_MONDAY) / days), return_counts=True)
                edges = FIRST_MONDAY + days * np.union1d(filled[counts > 1], filled[counts > 1] + 1)
                axes.append(by_edges(self.name, f"{name}({self.name})", edges, (to_local,), can_cross=days >= 1))
        return axes

    def fit_feature(self, feature: Feature, training: TrainingColumn) -> FittedFeature:
        if feature.form is Form.SCORE:
            return fit_special_days(feature, training)
        return FittedFeature(feature)

    def to_local(self, values: np.ndarray) -> Shift:
        """The shift to the local clock, plus the nudge."""
        edges, offsets = utc_offsets(self.zone, _distinct(values))
        return Shift(edges, offsets + self.nudge)

    def cycles(self, values: np.ndarray) -> Cycles:
        times = _distinct(values)
        if len(times) < MIN_TIMES_FOR_CYCLES:
            return Cycles(False, False, False, False, False)
        span = times[-1] - times[0]
        local = self.to_local(times)(times[None])

        def distinct_count(field: str) -> int:
            return len(np.unique(np.floor(Calendar(field)(local))))

        # Months that are named by their last day fall on four days of the month, and on every weekday.
        has_days = distinct_count("day") > 4
        return Cycles(
            hour=span >= 1.5 and distinct_count("hour") > 2,
            week=span >= 13 and has_days and distinct_count("weekday") > 1,
            month=span >= 88 and has_days,
            season=span >= 0.95 * YEAR and distinct_count("month") > 2,
            special_days=span >= 1.9 * YEAR and has_days and len(np.unique(np.floor(local))) >= YEAR,
        )

    def in_own_units(self, values: np.ndarray) -> np.ndarray | pd.Index:
        times = np.round(values * MILLISECONDS_IN_A_DAY).astype("datetime64[ms]")
        return in_zone(times, self.zone) if self.zone else times

    def period(self, span: float) -> float:
        """The longest of 52 weeks, a week and a day that fits twice into `span`, or 0."""
        return next((days for days in (364, 7, 1) if span >= 2 * days), 0)

    @property
    def numbers_for_gaps(self) -> list[float]:
        return []

    @property
    def unit(self) -> str:
        if not self.period_months:
            return "Days since 1970-01-01 in UTC"
        which = "last" if self.is_period_end else "first"
        return f"Days since 1970-01-01 in UTC, at the start of the {which} day of the {PERIODS[self.period_months]}"

    @property
    def source(self) -> str:
        training_zone = "datetime.timezone.utc" if self.zone is None else repr(as_tzinfo(self.zone))
        zone = training_zone if self.zone is None else f"time.tzinfo or {training_zone}"
        if not self.period_months:
            return f"""
            import datetime, zoneinfo

            time = datetime.datetime.fromisoformat(str(cell))
            return time.replace(tzinfo={zone}).timestamp() / 86400
            """
        months = self.period_months
        is_end = int(self.is_period_end)
        return f"""
            import datetime, zoneinfo

            time = datetime.datetime.fromisoformat(str(cell))
            time = time.replace(tzinfo={zone}).astimezone({training_zone})
            year, month = divmod(((12 * time.year + time.month - 1) // {months} + {is_end}) * {months}, 12)
            start = datetime.datetime(year, month + 1, 1, tzinfo={training_zone})
            return (start - datetime.timedelta({is_end})).timestamp() / 86400
        """

    def _with_resolution(self, times: np.ndarray) -> Self:
        """Finds the longest period that each of the distinct `times` starts, or that each ends."""
        local = utc_to_local(times, self.zone)
        if len(times) < MIN_PERIODS or np.diff(local).min() < 28 - 2 * MAX_DAYS_OFF:
            return self
        for months, is_end in itertools.product(PERIODS, (False, True)):
            if (np.abs(np.floor(local) - _day_of_period(local, months, is_end)) <= MAX_DAYS_OFF).all():
                return replace(self, period_months=months, is_period_end=is_end)
        return self

    def _with_support(self, times: np.ndarray) -> Self:
        """Records the hours, weekdays and months that never occur among the distinct `times`."""
        nudged = replace(self, nudge=float(np.diff(times).min(initial=2 * MAX_NUDGE) / 2))
        cycles = nudged.cycles(times)
        hours, weekdays, months = nudged._calendar(times)

        def unseen(seen: set[int], size: int, min_times: int = MIN_TIMES_PER_VALUE) -> tuple[int, ...]:
            return tuple(sorted(set(range(size)) - seen)) if len(times) >= min_times * len(seen) else ()

        return replace(
            nudged,
            unseen_hours=unseen(hours, 24) if cycles.hour else (),
            unseen_weekdays=unseen(weekdays, 7, min_times=0) if cycles.week else (),  # one-hot cannot interpolate
            unseen_months=unseen(months, 12) if cycles.season and self.period_months < 3 else (),
        )

    def _snapped(self, days: np.ndarray) -> np.ndarray:
        """Moves each time to the first or last day of its period, as the training dates were."""
        if not self.period_months:
            return days
        is_known = ~np.isnan(days)
        local = utc_to_local(days[is_known], self.zone)
        snapped = days.copy()
        snapped[is_known] = local_to_utc(_day_of_period(local, self.period_months, self.is_period_end), self.zone)
        return snapped

    def _calendar(self, times: np.ndarray) -> tuple[set[int], set[int], set[int]]:
        """The hours, weekdays and months that occur, each counted from 0."""
        local = utc_to_local(times, self.zone)[None] + self.nudge

        def occurring(field: str) -> set[int]:
            return set(np.unique(np.asarray(Calendar(field)(local)).astype(int)).tolist())

        return occurring("hour"), occurring("weekday"), {month - 1 for month in occurring("month")}


class Clock(Encoder):
    """Times of day, such as 18:45 or 6:45 pm, as hours since midnight."""

    kind = "clock"
    unit = "Hours since midnight"

    @classmethod
    def recognise(cls, cells: pd.Series, rows: np.ndarray, parsed: Quantities) -> Self | None:
        if parsed.kind != "text" or isinstance(cells.dtype, pd.CategoricalDtype):
            return None
        encoder = cls(str(cells.name), parsed.notation)
        _, spellings = distinct(cells)
        if any(encoder._hours(cell) is None for cell in spellings):
            return None
        return encoder if encoder.is_known(encoder.read(cells)).any() else None

    def read(self, cells: pd.Series) -> np.ndarray:
        codes, spellings = distinct(cells)
        hours = [self._hours(cell) for cell in spellings]
        if None in hours:
            where = locate(cells, np.argmax(codes == hours.index(None)))
            raise DataError(f"{where}, which is not a time of day, such as 18:45. Correct the cell, or leave it empty.")
        return np.array([*hours, np.nan])[codes]

    def features(self, function: str | None, values: np.ndarray, options: FeatureOptions) -> list[Feature]:
        features = super().features(function, values, options)
        if len(_distinct(values)) > 2 and not self.direction:  # a cycle cannot be monotone
            features.append(fourier_terms(self.name, "hour", 24, HARMONICS))
        return features

    def axes(self, values: np.ndarray) -> list[Axis]:
        return by_number(self.name, values) or [by_edges(self.name, f"hour({self.name})", np.arange(1, 24))]

    def in_own_units(self, values: np.ndarray) -> pd.Index:
        times = pd.to_datetime(np.round(values * 3600), unit="s")
        return pd.Index(times.strftime("%H:%M:%S" if (times.second > 0).any() else "%H:%M"))

    @property
    def numbers_for_gaps(self) -> list[float]:
        return []

    @property
    def source(self) -> str:
        return f"""
            import re

            hours, minutes, seconds, half = re.fullmatch({CLOCK_PATTERN!r}, str(cell).strip().lower()).groups()
            hours = int(hours) % 12 + 12 * (half == "p") if half else int(hours) % 24
            return hours + int(minutes) / 60 + float(seconds or 0) / 3600
        """

    def _hours(self, cell: object) -> float | None:
        """A cell's hours since midnight: NaN for a gap, and None if it is no time of day."""
        if isinstance(cell, datetime.time):
            cell = cell.replace(tzinfo=None)
        text = str(cell).strip()
        if text in NO_VALUE or text in self.notation.missing:
            return np.nan
        match = re.fullmatch(CLOCK_PATTERN, text.lower())
        if match is None:
            return None
        hours, minutes, seconds, half = match.groups()
        within_hour = int(minutes) / 60 + float(seconds or 0) / 3600
        if int(hours) + within_hour > 24 or (half and int(hours) > 12):
            return None
        if half:
            return int(hours) % 12 + 12 * (half == "p") + within_hour
        return int(hours) % 24 + within_hour


def fourier_terms(
    column: str, cycle: str, period: float, harmonics: int, before: tuple[Operation, ...] = ()
) -> Feature:
    """A sine and a cosine for each harmonic. They join the end of the cycle to its start."""
    multiples = np.repeat(np.arange(1, harmonics + 1), 2)
    names = tuple(f"{cycle}_{wave}{k}({column})" for k in range(1, harmonics + 1) for wave in ("sin", "cos"))
    phases = Scale(2 * np.pi * multiples / period, np.tile([0, np.pi / 2], harmonics))
    return Feature(column, names, Form.FOURIER, (*before, phases, Apply("sin")))


def _unknown_in(unseen: tuple[int, ...], edges: np.ndarray) -> Shift:
    """The operation that turns the numbers in some of the bins between `edges` into NaN, and keeps the others."""
    amounts = np.zeros(len(edges) + 1)
    amounts[list(unseen)] = np.nan
    return Shift(edges.astype(float), amounts)


def _day_of_period(local: np.ndarray, months: int, is_end: bool) -> np.ndarray:
    """The first or last day of the period of so many months in which each time lies."""
    month = np.floor(local + 1e-9).astype("datetime64[D]").astype("datetime64[M]").astype(int)
    start = (month // months + is_end) * months
    return start.astype("datetime64[M]").astype("datetime64[D]").astype(float) - is_end


def _lookup(values: range, table: np.ndarray, gap: float = np.nan) -> Steps:
    """The operation that gives each of some whole numbers its row of `table`."""
    return Steps(np.array(values[1:]) - 0.5, np.vstack([table, np.full(table.shape[1], gap)]))


def special_days(column: str, field: str, outputs: tuple[str, ...], to_local: Operation) -> Feature:
    """A target encoding of a calendar field: how far the response departs from that of the days around."""
    names = tuple(f"special({output} | {field}({column}))" for output in outputs)
    nothing = np.zeros((len(SPECIAL_DAYS[field]), len(outputs)))
    return Feature(column, names, Form.SCORE, (to_local, Calendar(field), _lookup(SPECIAL_DAYS[field], nothing)))


def fit_special_days(feature: Feature, training: TrainingColumn) -> FittedFeature:
    """Learns the departures. They are cross-fitted: a training row sees only the same day in other years."""
    to_local, field, _ = feature.operations
    assert isinstance(field, Calendar)
    values = SPECIAL_DAYS[field.field]
    is_known = ~np.isnan(training.values)
    if not is_known.any():
        return FittedFeature(feature)
    local = np.floor(run([to_local], training.values[None, is_known])[0])
    days, day_of_row = np.unique(local, return_inverse=True)
    departures = _departures(days, day_of_row, training.y[is_known], training.weights[is_known])
    variance = departures.var(0)

    keys = np.asarray(field(days[None])[0], int) - values.start
    counts = np.bincount(keys, minlength=len(values))[:, None]
    sums = bin_sums(keys, departures, len(values))
    # A day that was seen once gets 0, or the model file could hold one row's response.
    table = _garrote(sums, counts, variance) * (counts > 1)
    cross_fitted = np.full((len(feature.names), len(is_known)), np.nan)
    cross_fitted[:, is_known] = _garrote(sums[keys] - departures, counts[keys] - 1, variance)[day_of_row].T
    return FittedFeature(replace(feature, operations=(to_local, field, _lookup(values, table))), cross_fitted)


def _departures(days: np.ndarray, day_of_row: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each day's mean response, less what its weekday and its neighbours explain, in the response's deviations."""
    response = moments([(y.T, weights)])
    y = (y - response.mean) / response.scale
    totals = bin_sums(day_of_row, weights[:, None] * y)
    means = totals / np.bincount(day_of_row, weights)[:, None]
    weekdays = (days % 7).astype(int)
    means -= bin_sums(weekdays, means)[weekdays] / np.bincount(weekdays)[weekdays, None]
    return means - pd.DataFrame(means).rolling(NEIGHBOURS, min_periods=1, center=True).median().to_numpy()


def _garrote(sums: np.ndarray, counts: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Means, shrunk by the non-negative garrote (Breiman 1995): to 0 where chance explains them."""
    chance = GARROTE_THRESHOLD * variance * counts
    is_beyond = (sums**2 > chance) & (counts > 0)
    return np.where(is_beyond, sums - chance / np.where(is_beyond, sums, 1), 0) / np.maximum(counts, 1)


def _distinct(values: np.ndarray) -> np.ndarray:
    return np.unique(values[~np.isnan(values)])
