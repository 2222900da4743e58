"""Time zones and their offsets. A zone is "" for UTC, a name such as "Europe/Oslo", or an offset such as "+0530"."""

import datetime
import functools
import zoneinfo
from collections.abc import Iterator

import numpy as np
import pandas as pd

from jaxnn.errors import DataError
from jaxnn.stats.sampling import sample_rows

UTC = ""
KNOWN_DAYS = (-25_000, 100_000)  # since 1970: the years 1901 to 2243, beyond which a clock counts as unchanged

_MAX_TIMES_COMPARED = 1000
# Many zones share their summer time. These lend it their names.
_USUAL_ZONES = (
    "Europe/Berlin",
    "Europe/London",
    "Europe/Athens",
    "America/New_York",
    "America/Chicago",
    "America/Denver",
    "America/Los_Angeles",
    "Australia/Sydney",
    "Pacific/Auckland",
)


def fixed_zone(minutes: int) -> str:
    """The zone that is always so far ahead of UTC."""
    if not minutes:
        return UTC
    sign = "-" if minutes < 0 else "+"
    return f"{sign}{abs(minutes) // 60:02}{abs(minutes) % 60:02}"


def as_tzinfo(zone: str) -> datetime.tzinfo:
    """The zone as Python represents it."""
    if zone == UTC:
        return datetime.UTC
    if zone[0] in "+-":
        return datetime.datetime.strptime(zone, "%z").tzinfo or datetime.UTC
    try:
        return zoneinfo.ZoneInfo(zone)
    except zoneinfo.ZoneInfoNotFoundError:
        raise DataError(
            f"The time zone {zone!r} is unknown, since this machine's database of zones is missing or old. "
            "Install it with: pip install --upgrade tzdata"
        ) from None


def in_zone(instants: np.ndarray, zone: str) -> pd.DatetimeIndex:
    """Times in UTC, as the zone's clock shows them."""
    return pd.DatetimeIndex(instants, tz="UTC").tz_convert(as_tzinfo(zone))


def offsets_at(instants: np.ndarray, zone: str) -> np.ndarray:
    """How far the zone's clock is ahead at each of these times in UTC."""
    instants = _known(instants)
    return in_zone(instants, zone).tz_localize(None).to_numpy() - instants


def offsets_on_clock(times: np.ndarray, zone: str) -> np.ndarray:
    """How far the zone's clock is ahead of UTC when it shows each of these times."""
    nearly_the_instants = times - offsets_at(times, zone)
    return offsets_at(nearly_the_instants, zone)


def find_zone(instants: np.ndarray, minutes: np.ndarray) -> str:
    """The zone whose clock explains most of these times in UTC, which were written so many `minutes` ahead of it.

    Offsets that change with the seasons thus give a zone, which also knows the changes that are to come.
    """
    if minutes.min() == minutes.max():
        return fixed_zone(int(minutes[0]))
    rows = np.argsort(instants, kind="stable")[sample_rows(len(instants), _MAX_TIMES_COMPARED)]
    written = [
        instant.replace(tzinfo=datetime.UTC).astimezone(datetime.timezone(datetime.timedelta(minutes=ahead)))
        for instant, ahead in zip(_known(instants[rows]).tolist(), minutes[rows].tolist(), strict=True)
    ]

    offsets, counts = np.unique(minutes[rows], return_counts=True)
    commonest = int(offsets[counts.argmax()])
    best = fixed_zone(commonest)
    most = int(counts.max())
    (agreeing,) = np.nonzero(minutes[rows] == commonest)
    typical = written[agreeing[len(agreeing) // 2]]
    for zone in _named_zones():
        if most == len(written):
            break
        if _explains(zone, typical) and (explained := sum(_explains(zone, time) for time in written)) > most:
            best = str(zone)
            most = explained
    return best


def _known(instants: np.ndarray) -> np.ndarray:
    return np.clip(instants.astype("datetime64[s]"), *np.array(KNOWN_DAYS, "datetime64[D]"))


def _explains(zone: datetime.tzinfo, time: datetime.datetime) -> bool:
    return time.astimezone(zone).utcoffset() == time.utcoffset()


def _named_zones() -> Iterator[datetime.tzinfo]:
    """All zones. The usual ones come first, which mostly spares loading the others."""
    yield from map(as_tzinfo, _USUAL_ZONES)
    yield from _all_zones()


@functools.cache
def _all_zones() -> list[zoneinfo.ZoneInfo]:
    """The zones of places. Names such as "localtime" mean something else on each machine."""
    return [zoneinfo.ZoneInfo(name) for name in sorted(zoneinfo.available_timezones()) if "/" in name]
