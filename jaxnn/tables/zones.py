"""The clock that a column of times is on. Zones are named as in `files.zones`, and None stands for no zone."""

import datetime
import functools
import re
from dataclasses import replace

import numpy as np
import pandas as pd

from jaxnn.files.zones import KNOWN_DAYS, UTC, find_zone, offsets_at, offsets_on_clock
from jaxnn.tables import quantities
from jaxnn.tables.quantities import DAY, Notation

_MINUTES_IN_A_DAY = 1440
_BRITISH_SUMMER = 60  # minutes ahead of UTC
_ENDS_IN_ZONE = re.compile(r":\d\d[.\d]* ?(?:[ap]m)? ?(?:z|utc|gmt|([-+])(\d\d):?(\d\d)?)\s*$", re.IGNORECASE)
_YEARS_AROUND = 50  # the training rows, for which a model keeps the changes of the clock
_QUARTER_HOURS = np.arange(1, 97) / 96


def zone_of(cells: pd.Series, days: np.ndarray) -> str | None:
    """That of a training column, which was parsed to `days`."""
    tzinfo = getattr(cells.dropna().iloc[-1], "tzinfo", None)
    if name := getattr(tzinfo, "key", None) or getattr(tzinfo, "zone", None):  # of zoneinfo, or of pytz
        return UTC if name == "UTC" else str(name)
    minutes = _own_offsets(cells)
    has_zone = ~np.isnan(minutes + days)
    if not has_zone.any():
        return None
    return find_zone(_as_times(days[has_zone]), minutes[has_zone].round().astype(int))


def has_zones(cells: pd.Series) -> bool:
    """Whether any cell names its zone."""
    return not np.isnan(_own_offsets(cells)).all()


def may_have_changed(cells: pd.Series, notation: Notation, zone: str) -> bool:
    """Whether training showed only one offset, and these times have another, as they would if the clocks changed.

    UTC is also how times from any place are written, so it counts only beside British summer time.
    """
    is_one_offset = zone.startswith(("+", "-")) or (zone == UTC and notation.conventions.utc_offset == 0)
    if not is_one_offset:
        return False
    trained = offsets_at(_as_times(np.zeros(1)), zone)[0] / np.timedelta64(1, "m")
    minutes = _own_offsets(cells)
    if zone == UTC:
        return bool((minutes == _BRITISH_SUMMER).any())
    if trained == _BRITISH_SUMMER and not all(map(_says_utc, cells[minutes == 0])):
        return True
    return not np.isin(minutes[~np.isnan(minutes)], (0, trained)).all()


def _says_utc(cell: object) -> bool:
    """By name, and not as +00:00."""
    if isinstance(cell, str):
        return cell.rstrip()[-1].isalpha()
    return str(getattr(cell, "tzinfo", None)) == "UTC"


def read_in_zone(cells: pd.Series, notation: Notation, zone: str | None) -> np.ndarray:
    """Days since 1970 in UTC. A cell that names no zone is on the clock of `zone`.

    Without a `zone`, every time counts as it is written.
    """
    in_utc = replace(notation, conventions=replace(notation.conventions, utc_offset=0))
    days = quantities.read(cells, "date", in_utc)
    if zone is None:
        return days + np.nan_to_num(_own_offsets(cells)) / _MINUTES_IN_A_DAY
    if zone == UTC or isinstance(cells.dtype, pd.DatetimeTZDtype):
        return days
    is_local = np.isnan(_own_offsets(cells)) & ~np.isnan(days)
    days[is_local] -= offsets_on_clock(_as_times(days[is_local]), zone) / DAY
    return days


def _own_offsets(cells: pd.Series) -> np.ndarray:
    """The minutes by which each cell says that it is ahead of UTC, or NaN."""
    if pd.api.types.is_datetime64_dtype(cells):
        return np.full(len(cells), np.nan)
    if isinstance(cells.dtype, pd.DatetimeTZDtype):
        return (cells.dt.tz_localize(None) - cells.dt.tz_convert(None)).to_numpy() / np.timedelta64(1, "m")
    return np.fromiter(map(_own_offset, cells.tolist()), float, len(cells))


def _own_offset(cell: object) -> float:
    if isinstance(cell, str) and (zone := _ENDS_IN_ZONE.search(cell)):
        sign, hours, minutes = zone.groups("0")
        ahead = 60 * int(hours) + int(minutes)
        return -ahead if sign == "-" else ahead
    if isinstance(cell, datetime.datetime) and cell.tzinfo and (offset := cell.utcoffset()) is not None:
        return offset / datetime.timedelta(minutes=1)
    return np.nan


def _as_times(days: np.ndarray) -> np.ndarray:
    return np.round(days * 86400).astype("datetime64[s]")


def offsets(zone: str | None, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The instants, long before and after `times`, at which the clock changes, and its offset between them. In days."""
    if zone is None or zone == UTC or not len(times):
        return np.zeros(0), np.zeros(1)
    first, last = np.clip([times.min() - 365 * _YEARS_AROUND, times.max() + 365 * _YEARS_AROUND], *KNOWN_DAYS)
    return _changes(zone, int(first), int(last))


@functools.lru_cache(16)
def _changes(zone: str, first: int, last: int) -> tuple[np.ndarray, np.ndarray]:
    def offset(days: np.ndarray) -> np.ndarray:
        return offsets_at(_as_times(days.ravel()), zone).reshape(days.shape) / DAY

    days = np.arange(first, last + 1.0)
    daily = offset(days)
    (eves,) = np.nonzero(np.diff(daily))
    instants = days[eves, None] + _QUARTER_HOURS
    has_changed = offset(instants) != daily[eves, None]
    edges = instants[np.arange(len(eves)), has_changed.argmax(1)]
    return edges - 1e-9, np.append(daily[0], daily[eves + 1])
