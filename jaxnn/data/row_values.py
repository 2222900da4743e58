"""Settings that give a value for each row, such as weights and groups: a column's name, or an array."""

from typing import Any

import numpy as np
import pandas as pd

from jaxnn.data import quantities
from jaxnn.data.design import Design, Predictors
from jaxnn.data.tables import Names, as_frame, listing
from jaxnn.errors import DataError, SettingError


def read_row_values(setting: str, given: Any, table: pd.DataFrame, rows: np.ndarray) -> pd.Series:
    """The values in `rows`, a Boolean mask. An array is matched to the table by position."""
    if isinstance(given, str):
        return table[Names(table.columns).find(given)][rows]
    if np.ndim(given) != 1 or len(given) != len(table):
        raise SettingError(
            f"{setting} has shape {np.shape(given)}, but the table has {len(table):,} rows. "
            "Give a column's name, or one value for each row."
        )
    return pd.Series(np.asarray(given) if hasattr(given, "__array__") else given, table.index, name=setting)[rows]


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
    table = as_frame(data)
    if weights is None and usual_weights is not None and usual_weights in Names(table.columns):
        weights = usual_weights
    y, known = design.targets(table)
    if not known.any():
        raise DataError(f"No row has a value for {listing(design.response.names)}, so none can be scored.")
    return design.predictors(table).take(known), y[known], read_weights(weights, table, known)
