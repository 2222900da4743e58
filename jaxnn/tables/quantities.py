"""A column of any pandas type as float64: numbers as they are, dates as days since 1970 in UTC, NaN for gaps."""

import bisect
import datetime
import re
from dataclasses import dataclass
from decimal import Decimal
from itertools import compress
from numbers import Real

import numpy as np
import pandas as pd

from jaxnn.errors import DataError
from jaxnn.files.cells import Kind, Parser
from jaxnn.files.conventions import OPEN, AmbiguousCell, Conventions
from jaxnn.files.dates import is_date, time_of
from jaxnn.files.missing import NO_VALUE
from jaxnn.files.numbers import is_number
from jaxnn.files.year_ranges import are_year_ranges
from jaxnn.tables.operations import Apply

DAY = np.timedelta64(1, "D")
_SAMPLE = 200
_AS_CATEGORIES = "For categories, put factor() around the column's name."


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


def recognise(cells: pd.Series, notation: Notation) -> Quantities:
    """Parse a training column as whatever it holds. Numbers or dates with a stray text among them are an error."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return Quantities("text", np.zeros(0), notation)
    parsed = _parse(cells, notation, None)
    if parsed.kind == "text":
        _refuse_strays(cells, notation)
    return parsed


def read(cells: pd.Series, kind: str, notation: Notation) -> np.ndarray:
    """Parse a column that must hold a `kind`, "number" or "date". Booleans count as the numbers 0 and 1."""
    accepted = ("empty", "date") if kind == "date" else ("empty", "number", "boolean")
    parsed = _parse(cells, notation, "value")
    if parsed.kind in accepted:
        return parsed.values

    def fails(rows: int) -> bool:
        try:
            return _parse(cells.iloc[: rows + 1], notation, "value").kind not in accepted
        except DataError:  # only later rows settle how these are written
            return False

    row = bisect.bisect_left(range(len(cells) - 1), True, key=fails)
    raise DataError(f"{locate(cells, row)}, which is not a {kind}. Correct the cell, or leave it empty.")


def locate(cells: pd.Series, row: int | np.integer) -> str:
    """The start of a message about the cell at position `row`. Rows count from 1, as in a spreadsheet."""
    cell = cells.iloc[row]
    shown = repr(cell[:60]) if isinstance(cell, str) else str(cell)[:60]
    return f"Column {cells.name!r}, row {row + 1} (index {cells.index[row]}) holds {shown}"


def distinct(cells: pd.Series) -> tuple[np.ndarray, list[object]]:
    """The different cells in the order in which they appear, and each row's position among them, or -1 for a gap."""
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
    typed = _typed(cells.infer_objects() if cells.dtype == object else cells)
    kind, values, notation = _parse_cells(cells, notation, mode) if typed is None else (*typed, notation)
    if np.isinf(values).any():
        raise DataError(
            f"{locate(cells, np.isinf(values).argmax())}, an infinite value. Correct it, or leave it empty."
        )
    if kind == "number" and notation.missing:
        values = np.where(np.isin(values, notation.numbers_for_gaps), np.nan, values)
    return Quantities("empty" if kind != "text" and np.isnan(values).all() else kind, values, notation)


def _typed(cells: pd.Series) -> tuple[str, np.ndarray] | None:
    """The kind and values of a column whose type says what it holds."""
    if isinstance(cells.dtype, pd.PeriodDtype):
        cells = _first_seconds(cells)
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
        return "date", _days(_times(cells))
    return None


def _times(cells: pd.Series) -> np.ndarray:
    """Durations, or times in UTC, in the column's own unit."""
    if isinstance(cells.dtype, pd.ArrowDtype):
        return cells.array.__arrow_array__().to_numpy()
    return cells.to_numpy(cells.dtype.base)


def _first_seconds(periods: pd.Series) -> pd.Series:
    """pandas 2's own `to_timestamp` gives nanoseconds, which reach only from 1677 to 2262."""
    return pd.Series(periods.array.asfreq("s", how="start").asi8.view("datetime64[s]"))


def _days(times: np.ndarray | np.datetime64) -> np.ndarray:
    return (times.astype("datetime64[us]") - np.datetime64(0, "us")) / DAY


def _parse_cells(cells: pd.Series, notation: Notation, mode: Kind) -> tuple[str, np.ndarray, Notation]:
    """Parse each different cell once. Text, and Python's own numbers and dates, may be mixed."""
    codes, uniques = distinct(cells)
    values = np.full(len(uniques) + 1, np.nan)
    kinds = set()
    is_text = np.array([isinstance(cell, str) for cell in uniques], bool)
    for k in np.flatnonzero(~is_text):
        kind, values[k] = _value(uniques[k])
        kinds.add(kind)
    if len(at := np.flatnonzero(is_text)):
        texts = [str(uniques[k]) for k in at]
        parsed, notation = _parse_text(texts, cells, notation, "value" if kinds else mode)
        if parsed.notna().any():
            kind, values[at] = _typed(parsed) or ("text", np.full(len(at), np.nan))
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


def _value(cell: object) -> tuple[str, float]:
    if isinstance(cell, bool | np.bool_):
        return "boolean", float(cell)
    if isinstance(cell, datetime.timedelta):
        return "number", cell / datetime.timedelta(days=1)
    if isinstance(cell, Real | Decimal):
        return "number", float(Decimal(cell)) if isinstance(cell, int) else float(cell)  # a huge int becomes inf
    if isinstance(cell, datetime.date | np.datetime64):
        return "date", float(_days(pd.Timestamp(cell).to_datetime64()))
    return "text", np.nan


def _refuse_strays(cells: pd.Series, notation: Notation) -> None:
    """Tell numbers or dates with a few slips among them from categories such as 0, 1, 2, 3+."""
    codes, uniques = distinct(cells)
    texts = [str(cell).strip() for cell in uniques]
    gaps = NO_VALUE.union(notation.missing)
    filled = np.array([text not in gaps for text in texts] + [False])[codes]
    rows = codes[filled]
    sample = [texts[code] for code in rows[:: len(rows) // _SAMPLE + 1]]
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
                    read(cells, kind, notation)  # names the day that no calendar has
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
    """Of different texts that have the form of a date, as ranges of years and some codes do too."""
    sample = texts[:: len(texts) // _SAMPLE + 1]
    return not are_year_ranges(texts) and 2 * sum(time_of(text) is not None for text in sample) >= len(sample)
