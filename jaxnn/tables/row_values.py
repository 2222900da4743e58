"""Settings that give a value for each row, such as weights and groups: a column's name, or an array."""

from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jaxnn.errors import DataError, SettingError
from jaxnn.files.year_ranges import are_year_ranges
from jaxnn.tables import quantities
from jaxnn.tables.frames import Names

RowValues: TypeAlias = str | ArrayLike


def read_row_values(setting: str, given: RowValues, table: pd.DataFrame, rows: np.ndarray) -> pd.Series:
    """The values in `rows`, a Boolean mask. An array is matched to the table by position."""
    if isinstance(given, str):
        return table[Names(table.columns).find(given)][rows]
    shape = given.shape if hasattr(given, "shape") else np.array(given, object).shape
    if shape != (len(table),):
        raise SettingError(
            f"{setting} has shape {shape}, but the table has {len(table):,} rows. "
            "Give a column's name, or one value for each row."
        )
    if isinstance(given, pd.Series) and _is_reordered(given.index, table.index):
        raise SettingError(
            f"{setting} has the table's index in another order. To match it by label, give "
            f"{setting}.reindex(table.index); by position, {setting}.to_numpy()."
        )
    return pd.Series(np.asarray(given) if hasattr(given, "__array__") else given, table.index, name=setting)[rows]


def _is_reordered(index: pd.Index, other: pd.Index) -> bool:
    return not index.equals(other) and index.is_unique and set(index) == set(other)


def read_row_labels(setting: str, given: RowValues, table: pd.DataFrame, rows: np.ndarray) -> pd.Series:
    """As `read_row_values`, for groups and folds, of which no row may go without."""
    labels = read_row_values(setting, given, table, rows)
    if (gaps := labels.isna().to_numpy()).any():
        row = np.flatnonzero(rows)[gaps.argmax()]
        raise SettingError(
            f"{setting} has no label for row {row + 1} (index {table.index[row]}). Fill it in, or drop the row."
        )
    return labels


def read_weights(given: RowValues | None, table: pd.DataFrame, rows: np.ndarray) -> np.ndarray:
    if given is None:
        return np.ones(rows.sum())
    cells = read_row_values("weights", given, table, rows)
    weights = quantities.read(cells, "number", quantities.Notation(()))
    if not (usable := weights >= 0).all():
        raise DataError(f"{quantities.locate(cells, usable.argmin())}, but weights must be numbers, zero or more.")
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
    parsed = quantities.recognise(cells.rename(cells.name or "time"), quantities.Notation(missing))
    if parsed.kind not in ("date", "number"):
        raise SettingError(f"time needs dates or numbers, but {quantities.locate(cells, 0)}.")
    if (gaps := np.isnan(parsed.values)).any():
        row = np.flatnonzero(rows)[gaps.argmax()]
        raise SettingError(f"time is missing in row {row + 1} (index {table.index[row]}). Fill it in, or drop the row.")
    return parsed.values
