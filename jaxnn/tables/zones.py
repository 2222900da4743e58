"""Time zones. A zone is "" for UTC or none, a name such as "Europe/Oslo", or a fixed offset such as "+0530"."""

import datetime
import functools
import re
from dataclasses import replace
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from jaxnn.files.conventions import conventions_of
from jaxnn.tables import quantities
from jaxnn.tables.quantities import Notation

_DAY = pd.Timedelta(days=1)
_EPOCH = pd.Timestamp(0, tz="UTC")
_ENDS_IN_ZONE = re.compile(r"\d:\d\d.*(z|utc|gmt|[+-]\d\d?(:?\d\d)?)$", re.IGNORECASE)
_YEARS_AROUND = 50  # the training rows, for which a model keeps the changes of the clock
_KNOWN_DAYS = (-25_000, 100_000)  # from 1901 to 2243, which every release of pandas can hold
_QUARTER_HOURS = np.arange(1, 97) / 96


def zone_of(cells: pd.Series, notation: Notation) -> str:
    """That of a training column of dates."""
    last = cells[cells.notna()].iloc[-1]
    if getattr(last, "tzinfo", None) is None:
        return _fixed(notation.conventions.utc_offset or 0)
    name = getattr(last.tzinfo, "key", None) or getattr(last.tzinfo, "zone", None)  # of zoneinfo, or of pytz
    if name is None:
        return _fixed(round(last.utcoffset().total_seconds() / 60))
    return "" if name == "UTC" else str(name)


def with_offsets(table: pd.DataFrame) -> pd.DataFrame:
    """The reader of files gives times that had an offset in UTC, without a zone. This puts their offset back."""
    for name, conventions in conventions_of(table).items():
        if conventions.utc_offset and name in table and pd.api.types.is_datetime64_dtype(table[name]):
            table = table.copy(deep=False)
            table[name] = table[name].dt.tz_localize("UTC").dt.tz_convert(as_tzinfo(_fixed(conventions.utc_offset)))
    return table


def _fixed(minutes: int) -> str:
    if not minutes:
        return ""
    return f"{'-' if minutes < 0 else '+'}{abs(minutes) // 60:02}{abs(minutes) % 60:02}"


def as_tzinfo(zone: str) -> datetime.tzinfo:
    if not zone:
        return datetime.UTC
    if zone[0] in "+-":
        return datetime.datetime.strptime(zone, "%z").tzinfo or datetime.UTC
    return ZoneInfo(zone)


def read_in_zone(cells: pd.Series, notation: Notation, zone: str) -> np.ndarray:
    """Days since 1970 in UTC. A cell that names no zone is on the clock of `zone`."""
    notation = replace(notation, conventions=replace(notation.conventions, utc_offset=None))
    days = quantities.read(cells, "date", notation)
    if isinstance(cells.dtype, pd.DatetimeTZDtype):
        return days
    codes, spellings = quantities.distinct(cells)
    is_local = np.array([*(not _has_zone(cell) for cell in spellings), False])[codes] & ~np.isnan(days)
    # The offset at the wall time is a first guess of the instant, and the offset at that instant is the right one.
    guess = days[is_local] - _offset(zone, days[is_local])
    days = days.copy()
    days[is_local] -= _offset(zone, guess)
    return days


def _has_zone(cell: object) -> bool:
    if isinstance(cell, str):
        return bool(_ENDS_IN_ZONE.search(cell.strip()))
    return getattr(cell, "tzinfo", None) is not None


def _offset(zone: str, days: np.ndarray) -> np.ndarray:
    """How many days the zone's clock is ahead of UTC at each instant."""
    instants = _EPOCH + pd.to_timedelta(np.round(np.clip(days, *_KNOWN_DAYS) * 86400), unit="s")
    local = instants.tz_convert(as_tzinfo(zone)).tz_localize(None)
    return np.asarray((local - instants.tz_localize(None)) / _DAY, float)


def offsets(zone: str, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The instants, long before and after `times`, at which the clock changes, and its offset between them."""
    if not zone or not len(times):
        return np.zeros(0), np.zeros(1)
    first, last = np.clip([times.min() - 365 * _YEARS_AROUND, times.max() + 365 * _YEARS_AROUND], *_KNOWN_DAYS)
    return _changes(zone, int(first), int(last))


@functools.lru_cache(16)
def _changes(zone: str, first: int, last: int) -> tuple[np.ndarray, np.ndarray]:
    days = np.arange(first, last + 1.0)
    daily = _offset(zone, days)
    (eves,) = np.nonzero(np.diff(daily))
    instants = days[eves, None] + _QUARTER_HOURS
    has_changed = _offset(zone, instants.ravel()).reshape(instants.shape) != daily[eves, None]
    edges = instants[np.arange(len(eves)), has_changed.argmax(1)]
    return edges - 1e-9, np.append(daily[0], daily[eves + 1])
