"""Dates and times, as days since 1970 in UTC. They give their trend, and the cycles of their local clock."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from jaxnn.encoders.axes import by_edges
from jaxnn.encoders.cycles import SPECIAL_DAYS, adapt_special_days, by_value, special_days, waves
from jaxnn.encoders.encoder import Adapted, Axis, Encoder, Evidence, Feature, Form, Room
from jaxnn.files.zones import UTC, as_tzinfo, in_zone
from jaxnn.tables import zones
from jaxnn.tables.operations import Calendar, Shift
from jaxnn.tables.quantities import Quantities

MILLISECONDS_IN_A_DAY = 86_400_000
YEAR = 365.2425  # days
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
FEWEST_TIMES = 12  # different ones, from which cycles are looked for
MOST_OUTPUTS_FOR_SPECIAL_DAYS = 4
STRETCHES = {"each_hour": 1 / 24, "each_6_hours": 0.25, "each_day": 1, "each_week": 7, "each_4_weeks": 28}
MONDAY = 4  # the first of 1970
LARGEST_NUDGE = 10 / 1440  # days


class Cycles(NamedTuple):
    """Those that a column covers, and is fine enough to show."""

    hour: bool
    week: bool
    month: bool
    season: bool
    special_days: bool


@dataclass(frozen=True)
class Date(Encoder):
    zone: str | None = UTC  # None if the training times had none

    kind = "date"
    is_time = True
    unit = "Days since 1970-01-01 in UTC"

    @classmethod
    def recognise(cls, cells: pd.Series, rows: np.ndarray, parsed: Quantities) -> Self | None:
        if parsed.kind != "date":
            return None
        return cls(str(cells.name), parsed.notation, zone=zones.zone_of(cells, parsed.values))

    def read(self, cells: pd.Series) -> np.ndarray:
        return zones.read_in_zone(cells, self.notation, self.zone)

    def features(self, function: str | None, values: np.ndarray, room: Room) -> list[Feature]:
        features = super().features(function, values, room)
        if not room.has_cycles:
            return features
        name = self.name
        to_local = self.to_local(values)
        cycles = self.cycles(values)

        def field(field: str) -> Feature:
            return Feature(name, (f"{field}({name})",), Form.NUMBER, (to_local, Calendar(field)))

        if cycles.hour:
            features += [field("hour"), waves(name, "hour", 1, 2, (to_local,))]
        if cycles.week:
            names = tuple(f"{name}[{weekday}]" for weekday in WEEKDAYS)
            operations = (to_local, Calendar("weekday"), by_value(range(7), np.eye(7)))
            features.append(Feature(name, names, Form.INDICATOR, operations))
        if cycles.month:
            features.append(field("day"))
        if cycles.season:
            features.append(waves(name, "season", YEAR, 2, (to_local,)))
        if cycles.special_days:
            features.append(field("day_of_year"))
        if cycles.special_days and len(room.outputs) <= MOST_OUTPUTS_FOR_SPECIAL_DAYS:
            features += [special_days(name, field, room.outputs, to_local) for field in SPECIAL_DAYS]
        return features

    def axes(self, values: np.ndarray) -> list[Axis]:
        """The fields of its cycles, and stretches of time from an hour to four weeks."""
        to_local = self.to_local(values)
        cycles = self.cycles(values)
        local = np.asarray(to_local(values[None]))

        def field(field: str, values: range, crosses: bool) -> Axis:
            edges = np.array(values[1:]) - 0.5
            return by_edges(self.name, f"{field}({self.name})", edges, (to_local, Calendar(field)), crosses)

        axes = []
        if cycles.hour:
            axes.append(by_edges(self.name, f"hour({self.name})", np.arange(1, 24), (to_local, Calendar("hour"))))
        if cycles.week:
            axes.append(field("weekday", range(7), crosses=True))
        if cycles.month:
            axes.append(field("day", range(1, 32), crosses=False))
        if cycles.special_days:
            axes.append(field("month", range(1, 13), crosses=True))
            axes += [field(name, values, crosses=False) for name, values in SPECIAL_DAYS.items()]
        for name, days in STRETCHES.items():
            if days >= 1 or cycles.hour:
                filled, counts = np.unique(np.floor((local[~np.isnan(local)] - MONDAY) / days), return_counts=True)
                edges = MONDAY + days * np.union1d(filled[counts > 1], filled[counts > 1] + 1)
                axes.append(by_edges(self.name, f"{name}({self.name})", edges, (to_local,), crosses=days >= 1))
        return axes

    def adapt(self, feature: Feature, evidence: Evidence) -> Adapted:
        if feature.form is Form.SCORE:
            return adapt_special_days(feature, evidence)
        return Adapted(feature)

    def to_local(self, values: np.ndarray) -> Shift:
        """To the local clock and a little beyond, so that neither rounding nor a derivative's step crosses midnight."""
        times = _distinct(values)
        nudge = np.diff(times).min(initial=2 * LARGEST_NUDGE) / 2
        edges, offsets = zones.offsets(self.zone, times)
        return Shift(edges, offsets + nudge)

    def cycles(self, values: np.ndarray) -> Cycles:
        times = _distinct(values)
        if len(times) < FEWEST_TIMES:
            return Cycles(False, False, False, False, False)
        span = times[-1] - times[0]
        local = self.to_local(times)(times[None])

        def takes(field: str) -> int:
            return len(np.unique(np.floor(Calendar(field)(local))))

        # Months that are named by their last day fall on four days of the month, and on every weekday.
        has_days = takes("day") > 4
        return Cycles(
            hour=span >= 1.5 and takes("hour") > 2,
            week=span >= 13 and has_days and takes("weekday") > 1,
            month=span >= 88 and has_days,
            season=span >= 0.95 * YEAR and takes("month") > 2,
            special_days=span >= 1.9 * YEAR and has_days and len(np.unique(np.floor(local))) >= YEAR,
        )

    def in_own_units(self, values: np.ndarray) -> np.ndarray | pd.Index:
        times = np.round(values * MILLISECONDS_IN_A_DAY).astype("datetime64[ms]")
        return in_zone(times, self.zone) if self.zone else times

    def period(self, span: float) -> float:
        """52 weeks, a week or a day: the longest that the rows hold twice."""
        return next((days for days in (364, 7, 1) if span >= 2 * days), 0)

    @property
    def numbers_for_gaps(self) -> list[float]:
        return []

    @property
    def source(self) -> str:
        zone = "datetime.timezone.utc" if self.zone is None else f"time.tzinfo or {as_tzinfo(self.zone)!r}"
        return f"""
            import datetime, zoneinfo

            time = datetime.datetime.fromisoformat(str(cell))
            return time.replace(tzinfo={zone}).timestamp() / 86400
        """


def _distinct(values: np.ndarray) -> np.ndarray:
    return np.unique(values[~np.isnan(values)])
