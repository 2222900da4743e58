"""Rows that take some columns from one row and the others from another, which Shapley values and pairs ask about."""

import numpy as np
import pandas as pd

from jaxnn.encoders.design import Predictors
from jaxnn.results.fitted import Fitted

CELLS_AT_ONCE = 2**21


def as_grid(predictors: Predictors) -> np.ndarray:
    """The parsed values as one array, (columns, rows)."""
    return np.array(predictors.values, float)


def predict_grid(fitted: Fitted, grid: np.ndarray | list[np.ndarray]) -> np.ndarray:
    """The predictions, (rows, outputs), for such an array, or for a list of its columns."""
    pairs = zip(fitted.design.encoders, grid, strict=True)
    values = tuple(column.astype(np.int32) if encoder.has_levels else column for encoder, column in pairs)
    return fitted.predict(Predictors(fitted.design, values, pd.RangeIndex(len(grid[0]))))


def runs(count: int, cells_each: int) -> list[slice]:
    """Cuts `count` things into runs that fit in memory."""
    length = max(1, CELLS_AT_ONCE // cells_each)
    return [slice(start, min(start + length, count)) for start in range(0, count, length)]


def typical_row(predictors: Predictors) -> np.ndarray:
    """Each column's median or commonest level, (columns,)."""
    row = []
    for encoder, values in zip(predictors.design.encoders, predictors.values, strict=True):
        known = values[encoder.is_known(values)]
        if not len(known):
            row.append(values[0])
        elif encoder.has_levels:
            row.append(np.bincount(known).argmax())
        else:
            row.append(np.median(known))
    return np.array(row, float)
