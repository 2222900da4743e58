"""Parses a column of any pandas type to float64: numbers as they are, dates as days since 1970 in UTC, NaN for gaps.

Time zones are named as in `io.timezones`, and None stands for no zone. The last functions read the settings that give a
value for each row, such as `weights` and `time`.
"""

import bisect
import datetime
import functools
import re
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import compress
from numbers import Real
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jaxnn.data.frames import aligned, find_column
from jaxnn.errors import DataError, SettingError
from jaxnn.io.conventions import NO_VALUE, OPEN, AmbiguousCell, Conventions
from jaxnn.io.dates import are_year_ranges, is_date, read_compact_dates, time_of
from jaxnn.io.infer import Kind, Parser
from jaxnn.io.numbers import is_number
from jaxnn.io.timezones import KNOWN_DAYS, UTC, find_zone, offsets_at, offsets_on_clock
from jaxnn.ops import Apply
from jaxnn.stats.sampling import sample_rows

DAY = np.timedelta64(1, "D")
BOUND_PATTERN = r"(?=[<>≤≥]|.*\+$)([<>]=?|[≤≥])?\s*(-?[\d.,]*?\d(?:[.,](\d+))?)\s*\+?"  # sign, number, decimals
_SAMPLE_SIZE = 200  # cells, by which a column is judged to be mostly numbers or dates
_AS_CATEGORIES = "For categories, put factor() around the column's name."

_MINUTES_IN_A_DAY = 1440
_BRITISH_SUMMER = 60  # minutes ahead of UTC
_ENDS_IN_ZONE = re.compile(r":\d\d[.\d]* ?(?:[ap]m)? ?(?:z|utc|gmt|([-+])(\d\d):?(\d\d)?)\s*$", re.IGNORECASE)
_YEARS_AROUND = 50  # before and after the training rows, for which a model keeps the changes of the clock
_QUARTER_HOURS = np.arange(1, 97) / 96

RowValues: TypeAlias = str | ArrayLike


@dataclass(frozen=True)
class Notation:
    """How a column's text writes gaps, decimals and dates. What training showed settles what new rows leave open."""

    missing: tuple[str, ...] = ()
    conventions: Conventions = OPEN

    @property
    def numbers_for_gaps(self) -> list[float]:
        """The spellings of a gap that are numbers, such as -999."""
        if not self.missing:
            return []
        numbers = pd.to_numeric(list(self.missing), errors="coerce").astype(float)
        return np.unique(numbers[~np.isnan(numbers)]).tolist()


@dataclass(frozen=True, eq=False)
class Quantities:
    """A parsed column. `kind` is "number", "date", "boolean", "empty", or "text", which has no `values`."""

    kind: str
    values: np.ndarray
    notation: Notation


def parse_column(cells: pd.Series, notation: Notation) -> Quantities:
    """Parse a training column as whatever it holds. Numbers or dates with a stray text among them are an error."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return Quantities("text", np.zeros(0), notation)
    parsed = _parse(cells, notation, None)
    if parsed.kind == "text":
        _refuse_strays(cells, notation)
    return parsed


def read_quantities(cells: pd.Series, kind: str, notation: Notation) -> np.ndarray:
    """Parse a column that must hold a `kind`, "number" or "date". Booleans count as the numbers 0 and 1."""
    accepted = ("empty", "date") if kind == "date" else ("empty", "number", "boolean")
    mode: Kind = "date" if kind == "date" else "value"
    parsed = _parse(cells, notation, mode)
    if parsed.kind in accepted:
        return parsed.values

    def fails(rows: int) -> bool:
        try:
            return _parse(cells.iloc[: rows + 1], notation, mode).kind not in accepted
        except DataError:  # only later rows settle how these are written
            return False

    row = bisect.bisect_left(range(len(cells) - 1), True, key=fails)
    raise DataError(f"{locate(cells, row)}, which is not a {kind}. Correct the cell, or leave it empty.")


def split_bounds(cells: pd.Series) -> tuple[pd.Series, np.ndarray]:
    """Takes the signs off top- and bottom-coded numbers, such as >20, 20+ and <0.5.

    Returns:
        The cells without signs, and what to add to each number: half a unit of its last digit, up or down, for a
        strict bound, 0 for any other bound, and NaN for a cell that is no bound.
    """
    codes, uniques = distinct(cells)
    shifts = np.full(len(uniques) + 1, np.nan)
    for position, cell in enumerate(uniques):
        if isinstance(cell, str) and (bound := re.fullmatch(BOUND_PATTERN, cell.strip())):
            sign, number, decimals = bound.groups("")
            uniques[position] = number
            shifts[position] = {">": 0.5, "<": -0.5}.get(sign, 0) / 10 ** len(decimals)
    return pd.Series(np.array([*uniques, None], object)[codes], cells.index, object, cells.name), shifts[codes]


def locate(cells: pd.Series, row: int | np.integer) -> str:
    """Names the cell at position `row`, as the start of an error message. Rows count from 1, as in a spreadsheet."""
    cell = cells.iloc[row]
    shown = repr(cell[:60]) if isinstance(cell, str) else str(cell)[:60]
    return f"Column {cells.name!r}, row {row + 1} (index {cells.index[row]}) holds {shown}"


def infinite_value(cells: pd.Series, row: int | np.integer) -> DataError:
    return DataError(f"{locate(cells, row)}, an infinite value. Correct it, or leave it empty.")


def distinct(cells: pd.Series) -> tuple[np.ndarray, list[object]]:
    """`pd.factorize` with a clear error: each row's code, or -1 for a gap, and the different cells."""
    try:
        codes, uniques = pd.factorize(cells)
    except (TypeError, NotImplementedError) as error:
        row = np.argmax([not pd.api.types.is_scalar(cell) for cell in cells])
        raise DataError(f"{locate(cells, row)}. A cell must be one number, date or text.") from error
    return codes, uniques.tolist()


def transform(values: np.ndarray, function: str | None) -> np.ndarray:
    """Apply a formula's `log` or `sqrt`, if `function` is one of them."""
    if function in ("log", "sqrt"):
        return np.asarray(Apply(function)(values))
    return values


def require_domain(cells: pd.Series, values: np.ndarray, function: str | None) -> None:
    """Refuse the first cell that `transform` cannot take."""
    if function in ("log", "sqrt") and (outside := values <= 0 if function == "log" else values < 0).any():
        domain = "above 0" if function == "log" else "of 0 or more"
        raise DataError(
            f"{locate(cells, outside.argmax())}, but {function}() needs numbers {domain}. "
            f"Correct the cell, or use the column without {function}()."
        )


def _parse(cells: pd.Series, notation: Notation, mode: Kind) -> Quantities:
    typed = _parse_by_dtype(cells.infer_objects() if cells.dtype == object else cells)
    if typed is None:
        kind, values, notation = _parse_cells(cells, notation, mode)
    else:
        kind, values = typed
    if np.isinf(values).any():
        raise infinite_value(cells, np.isinf(values).argmax())
    if kind == "number" and notation.missing:
        values = np.where(np.isin(values, notation.numbers_for_gaps), np.nan, values)
    if kind == "number" and mode != "value" and (dates := read_compact_dates(values)) is not None:
        kind, values = "date", _as_days(np.asarray(dates.values))
    return Quantities("empty" if kind != "text" and np.isnan(values).all() else kind, values, notation)


def _parse_by_dtype(cells: pd.Series) -> tuple[str, np.ndarray] | None:
    """The kind and values of a column whose type says what it holds."""
    if isinstance(cells.dtype, pd.PeriodDtype):
        cells = _period_starts(cells)
    code = cells.dtype.kind
    if code == "c":
        raise DataError(f"Complex data not supported, in column {cells.name!r}. Give its two parts as two columns.")
    if code in "biuf":
        # A frame may be stored row by row, and each pass over a column would then be slow.
        values = np.ascontiguousarray(cells.to_numpy(float, na_value=np.nan))
        return "boolean" if code == "b" else "number", values
    if code == "m":
        return "number", _times(cells) / DAY
    if code == "M":
        return "date", _as_days(_times(cells))
    return None


def _times(cells: pd.Series) -> np.ndarray:
    """Durations, or times in UTC, in the column's own unit."""
    if isinstance(cells.dtype, pd.ArrowDtype):
        return cells.array.__arrow_array__().to_numpy()
    return cells.to_numpy(cells.dtype.base)


def _period_starts(periods: pd.Series) -> pd.Series:
    """The start of each period. pandas 2's `to_timestamp` gives nanoseconds, which reach only from 1677 to 2262."""
    return pd.Series(periods.array.asfreq("s", how="start").asi8.view("datetime64[s]"))


def _as_days(times: np.ndarray | np.datetime64) -> np.ndarray:
    return (times.astype("datetime64[us]") - np.datetime64(0, "us")) / DAY


def _parse_cells(cells: pd.Series, notation: Notation, mode: Kind) -> tuple[str, np.ndarray, Notation]:
    """Parse each different cell once. Text, and Python's own numbers and dates, may be mixed."""
    codes, uniques = distinct(cells)
    values = np.full(len(uniques) + 1, np.nan)
    kinds = set()
    is_text = np.array([isinstance(cell, str) for cell in uniques], bool)
    for k in np.flatnonzero(~is_text):
        kind, values[k] = _parse_object(uniques[k])
        kinds.add(kind)
    if len(at := np.flatnonzero(is_text)):
        texts = [str(uniques[k]) for k in at]
        parsed, notation = _parse_text(texts, cells, notation, "value" if kinds else mode)
        if parsed.notna().any():
            kind, values[at] = _parse_by_dtype(parsed) or ("text", np.full(len(at), np.nan))
            kinds.add(kind)
    if "text" in kinds or len(kinds) > 1:
        return "text", np.zeros(0), notation
    return min(kinds, default="empty"), values[codes], notation


def _parse_text(texts: list[str], cells: pd.Series, notation: Notation, mode: Kind) -> tuple[pd.Series, Notation]:
    try:
        parsed = Parser(missing=notation.missing, fallback=notation.conventions).parse(texts, mode)
    except AmbiguousCell as error:
        row = np.argmax([isinstance(cell, str) and cell.strip() == error.cell for cell in cells])
        advice = "Those are settings of read_table; in a DataFrame, convert the column first."
        raise DataError(f"{locate(cells, row)}. {error} {advice}") from None
    return pd.Series(parsed.values), Notation(notation.missing, parsed.settled.otherwise(notation.conventions))


def _parse_object(cell: object) -> tuple[str, float]:
    if isinstance(cell, bool | np.bool_):
        return "boolean", float(cell)
    if isinstance(cell, datetime.timedelta):
        return "number", cell / datetime.timedelta(days=1)
    if isinstance(cell, Real | Decimal):
        return "number", float(Decimal(cell)) if isinstance(cell, int) else float(cell)  # a huge int becomes inf
    if isinstance(cell, datetime.date | np.datetime64):
        return "date", float(_as_days(pd.Timestamp(cell).to_datetime64()))
    return "text", np.nan


def _refuse_strays(cells: pd.Series, notation: Notation) -> None:
    """Refuses a text column that is numbers or dates but for a few stray cells. Categories such as 0, 1, many pass."""
    codes, uniques = distinct(cells)
    texts = [str(cell).strip() for cell in uniques]
    gaps = NO_VALUE.union(notation.missing)
    filled = np.array([text not in gaps for text in texts] + [False])[codes]
    rows = codes[filled]
    sample = [texts[code] for code in rows[sample_rows(len(rows), _SAMPLE_SIZE)]]
    for kind, has_form in (("number", is_number), ("date", is_date)):
        if 2 * sum(map(has_form, sample)) <= len(sample):
            continue
        fits = np.array([has_form(text) for text in texts] + [False])
        if kind == "date" and not _are_mostly_real_dates(list(compress(texts, fits))):
            return
        strays = filled & ~fits[codes]
        if not strays.any():
            if kind == "date" and all(re.search(r"\d{4}", text) for text in sample):
                try:
                    read_quantities(cells, kind, notation)  # names the day that no calendar has
                except DataError as error:
                    raise DataError(f"{error} {_AS_CATEGORIES}") from None
            return
        are_few = strays.sum() <= max(2, len(rows) / 50)
        are_alike = fits.sum() > 10 and len(np.unique(codes[strays])) <= 2 + fits.sum() / 10
        if are_few or are_alike:
            raise DataError(
                f"{locate(cells, strays.argmax())}, but most of its cells are {kind}s. Correct the cell, or name that "
                f"spelling in missing= if it marks a gap. {_AS_CATEGORIES}"
            )


def _are_mostly_real_dates(texts: list[str]) -> bool:
    """Whether most of these texts are dates. Ranges of years and some codes only have the form of one."""
    sample = [texts[position] for position in sample_rows(len(texts), _SAMPLE_SIZE)]
    return not are_year_ranges(texts) and 2 * sum(time_of(text) is not None for text in sample) >= len(sample)


def zone_of(cells: pd.Series, days: np.ndarray) -> str | None:
    """The time zone of a training column, which was parsed to `days`."""
    tzinfo = getattr(cells.dropna().iloc[-1], "tzinfo", None)
    if name := getattr(tzinfo, "key", None) or getattr(tzinfo, "zone", None):  # of zoneinfo, or of pytz
        return UTC if name == "UTC" else str(name)
    minutes = _stated_offsets(cells)
    has_zone = ~np.isnan(minutes + days)
    if not has_zone.any():
        return None
    return find_zone(as_times(days[has_zone]), minutes[has_zone].round().astype(int))


def has_zones(cells: pd.Series) -> bool:
    """Whether any cell names its zone."""
    return not np.isnan(_stated_offsets(cells)).all()


def may_have_changed(cells: pd.Series, notation: Notation, zone: str, is_covered: np.ndarray) -> bool:
    """Whether the clocks may have changed since training, which showed a single UTC offset and so no time zone.

    A new time with another offset suggests so. A time in UTC leaves the local hour in doubt, unless it `is_covered` by
    the training period. A training column at +00:00 can change only to British summer time.
    """
    is_one_offset = zone.startswith(("+", "-")) or (zone == UTC and notation.conventions.utc_offset == 0)
    if not is_one_offset:
        return False
    trained = offsets_at(as_times(np.zeros(1)), zone)[0] / np.timedelta64(1, "m")
    minutes = _stated_offsets(cells)
    if zone == UTC:
        return bool((minutes == _BRITISH_SUMMER).any())
    if ((minutes == 0) & ~is_covered).any():
        return True
    if trained == _BRITISH_SUMMER and not all(map(_says_utc, cells[minutes == 0])):
        return True
    return not np.isin(minutes[~np.isnan(minutes)], (0, trained)).all()


def _says_utc(cell: object) -> bool:
    """Whether a cell gives UTC by name, and not as +00:00."""
    if isinstance(cell, str):
        return cell.rstrip()[-1].isalpha()
    return str(getattr(cell, "tzinfo", None)) == "UTC"


def read_in_zone(cells: pd.Series, notation: Notation, zone: str | None) -> np.ndarray:
    """Days since 1970 in UTC. A cell that names no zone is on the clock of `zone`.

    Without a `zone`, every time counts as it is written.
    """
    in_utc = replace(notation, conventions=replace(notation.conventions, utc_offset=0))
    days = read_quantities(cells, "date", in_utc)
    if zone is None:
        return days + np.nan_to_num(_stated_offsets(cells)) / _MINUTES_IN_A_DAY
    if zone == UTC or isinstance(cells.dtype, pd.DatetimeTZDtype):
        return days
    is_local = np.isnan(_stated_offsets(cells)) & ~np.isnan(days)
    days[is_local] = local_to_utc(days[is_local], zone)
    return days


def _stated_offsets(cells: pd.Series) -> np.ndarray:
    """The UTC offset that each cell states, in minutes, or NaN if it states none."""
    if pd.api.types.is_datetime64_dtype(cells):
        return np.full(len(cells), np.nan)
    if isinstance(cells.dtype, pd.DatetimeTZDtype):
        return (cells.dt.tz_localize(None) - cells.dt.tz_convert(None)).to_numpy() / np.timedelta64(1, "m")
    return np.fromiter(map(_stated_offset, cells.tolist()), float, len(cells))


def _stated_offset(cell: object) -> float:
    if isinstance(cell, str) and (zone := _ENDS_IN_ZONE.search(cell)):
        sign, hours, minutes = zone.groups("0")
        ahead = 60 * int(hours) + int(minutes)
        return -ahead if sign == "-" else ahead
    if isinstance(cell, datetime.datetime) and cell.tzinfo and (offset := cell.utcoffset()) is not None:
        return offset / datetime.timedelta(minutes=1)
    return np.nan


def as_times(days: np.ndarray) -> np.ndarray:
    """Days since 1970 as NumPy times, to the second."""
    return np.round(days * 86400).astype("datetime64[s]")


def utc_to_local(days: np.ndarray, zone: str | None) -> np.ndarray:
    """Times in UTC as the zone's clock shows them. Both are days since 1970."""
    return days if zone is None or zone == UTC else days + offsets_at(as_times(days), zone) / DAY


def local_to_utc(days: np.ndarray, zone: str | None) -> np.ndarray:
    """The inverse of `utc_to_local`."""
    return days if zone is None or zone == UTC else days - offsets_on_clock(as_times(days), zone) / DAY


def utc_offsets(zone: str | None, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The zone's clock changes in the decades around `times`, and its UTC offset between them. All are in days."""
    if zone is None or zone == UTC or not len(times):
        return np.zeros(0), np.zeros(1)
    first, last = np.clip([times.min() - 365 * _YEARS_AROUND, times.max() + 365 * _YEARS_AROUND], *KNOWN_DAYS)
    return _clock_changes(zone, int(first), int(last))


@functools.lru_cache(16)
def _clock_changes(zone: str, first: int, last: int) -> tuple[np.ndarray, np.ndarray]:
    def offset(days: np.ndarray) -> np.ndarray:
        return offsets_at(as_times(days.ravel()), zone).reshape(days.shape) / DAY

    days = np.arange(first, last + 1.0)
    daily = offset(days)
    (eves,) = np.nonzero(np.diff(daily))
    instants = days[eves, None] + _QUARTER_HOURS
    has_changed = offset(instants) != daily[eves, None]
    edges = instants[np.arange(len(eves)), has_changed.argmax(1)]
    return edges - 1e-9, np.append(daily[0], daily[eves + 1])


def read_row_values(setting: str, given: RowValues, table: pd.DataFrame, rows: np.ndarray) -> pd.Series:
    """The values in `rows`, a Boolean mask. A Series is matched by its index, and an array by position."""
    if isinstance(given, str):
        return find_column(table, given)[rows]
    shape = given.shape if hasattr(given, "shape") else np.array(given, object).shape
    if shape != (len(table),):
        raise SettingError(
            f"{setting} has shape {shape}, but the table has {len(table):,} rows. "
            "Give a column's name, or one value for each row."
        )
    if isinstance(given, pd.Series):
        given = aligned(given, table.index, setting)
    return pd.Series(np.asarray(given) if hasattr(given, "__array__") else given, table.index, name=setting)[rows]


def read_row_labels(setting: str, given: RowValues, table: pd.DataFrame, rows: np.ndarray) -> pd.Series:
    """`read_row_values` for groups and folds, where a gap is an error."""
    labels = read_row_values(setting, given, table, rows)
    if (gaps := labels.isna().to_numpy()).any():
        row = np.flatnonzero(rows)[gaps.argmax()]
        raise SettingError(
            f"{setting} has no label for row {row + 1} (index {table.index[row]}). Fill it in, or drop the row."
        )
    return labels


def read_weights(given: RowValues | None, table: pd.DataFrame, rows: np.ndarray) -> np.ndarray:
    """The weights of `rows`, which are 1 if none are given."""
    if given is None:
        return np.ones(rows.sum())
    cells = read_row_values("weights", given, table, rows)
    weights = read_quantities(cells, "number", Notation(()))
    if not (usable := weights >= 0).all():
        raise DataError(f"{locate(cells, usable.argmin())}, but weights must be numbers, zero or more.")
    if not weights.any():
        raise DataError("All weights are zero. Give some rows a positive weight.")
    return weights


def read_times(given: RowValues, table: pd.DataFrame, rows: np.ndarray, missing: tuple[str, ...]) -> np.ndarray:
    """Dates as days, seasons such as 2009-10 as their first year, or numbers as they are."""
    cells = read_row_values("time", given, table, rows)
    if isinstance(cells.dtype, pd.CategoricalDtype):
        cells = cells.cat.codes.mask(cells.isna()) if cells.cat.ordered else cells.astype(object)
    if are_year_ranges(str(cell).strip() for cell in cells.dropna()):
        cells = cells.astype(object).str.strip().str[:4]
    parsed = parse_column(cells.rename(cells.name or "time"), Notation(missing))
    if parsed.kind not in ("date", "number"):
        raise SettingError(f"time needs dates or numbers, but {locate(cells, 0)}.")
    if (gaps := np.isnan(parsed.values)).any():
        row = np.flatnonzero(rows)[gaps.argmax()]
        raise SettingError(f"time is missing in row {row + 1} (index {table.index[row]}). Fill it in, or drop the row.")
    return parsed.values
