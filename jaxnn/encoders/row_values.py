"""Settings that give a value for each row, such as weights and groups: a column's name, or an array."""

from typing import Any

import numpy as np
import pandas as pd

from jaxnn.encoders.design import Design, Predictors
from jaxnn.errors import DataError, SettingError
from jaxnn.tables import quantities
from jaxnn.tables.frames import Names, listing


def read_row_values(setting: str, given: Any, table: pd.DataFrame, rows: np.ndarray) -> pd.Series:
    """The values in `rows`, a Boolean mask. An array is matched to the table by position."""
    if isinstance(given, str):
        return table[Names(table.columns).find(given)][rows]
    if (shape := np.shape(given if hasattr(given, "shape") else np.array(given, object))) != (len(table),):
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


def read_row_labels(setting: str, given: Any, table: pd.DataFrame, rows: np.ndarray) -> pd.Series:
    """As `read_row_values`, for groups and folds, of which no row may go without."""
    labels = read_row_values(setting, given, table, rows)
    if (gaps := labels.isna().to_numpy()).any():
        row = np.flatnonzero(rows)[gaps.argmax()]
        raise SettingError(
            f"{setting} has no label for row {row + 1} (index {table.index[row]}). Fill it in, or drop the row."
        )
    return labels


def read_weights(given: Any, table: pd.DataFrame, rows: np.ndarray) -> np.ndarray:
    if given is None:
        return np.ones(rows.sum())
    cells = read_row_values("weights", given, table, rows)
    weights = quantities.read(cells, "number", quantities.Notation(()))
    if not (usable := weights >= 0).all():
        raise DataError(f"{quantities.locate(cells, usable.argmin())}, but weights must be numbers, zero or more.")
    if not weights.any():
        raise DataError("All weights are zero. Give some rows a positive weight.")
    return weights


def labelled_rows(
    design: Design, data: Any, weights: Any = None, usual_weights: str | None = None
) -> tuple[Predictors, np.ndarray, np.ndarray]:
    """The predictors, targets and weights of the rows of `data` that have a response.

    Without `weights`, the column `usual_weights` is used if `data` has it.
    """
    table = design.frame(data)
    if absent := [v.name for v in design.response.variables if v.name not in Names(table.columns)]:
        raise DataError(
            f"The table has no column {absent[0]!r}, the response. Give the predictors and the response in one frame; "
            f"this one has {listing(list(table.columns))}."
        )
    if weights is None and usual_weights is not None and usual_weights in Names(table.columns):
        weights = usual_weights
    y, known = design.targets(table)
    if not known.any():
        raise DataError(f"No row has a value for {listing(design.response.names)}, so none can be scored.")
    return design.predictors(table).take(known), y[known], read_weights(weights, table, known)
