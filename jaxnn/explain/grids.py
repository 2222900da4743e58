"""The values of a column at which its effect is found, and the rows between them."""

import numpy as np

from jaxnn._plumbing.arguments import whole_number
from jaxnn.encoders.encoder import Encoder
from jaxnn.errors import DataError

MOST_BINS = 1000


def grid_of(encoder: Encoder, values: np.ndarray, bins: int) -> np.ndarray:
    """The parsed values at which a column's effect is found, rising: its levels, or the edges of quantile bins."""
    bins = whole_number("bins", bins, 1, MOST_BINS)
    known = values[encoder.is_known(values)]
    if not len(known):
        raise DataError(f"No row has a known value of {encoder.name!r}, so it has no effect to show. Give other rows.")
    grid = np.unique(known)
    if encoder.has_levels or len(grid) <= bins + 1:
        return grid
    return np.unique(np.quantile(known, np.linspace(0, 1, bins + 1), method="inverted_cdf"))


def rows_nearest(grid: np.ndarray, values: np.ndarray) -> np.ndarray:
    """How many of `values` lie nearest to each of `grid`."""
    return np.bincount(np.searchsorted(grid[:-1] + np.diff(grid) / 2, values), minlength=len(grid))


def group_means(values: np.ndarray, groups: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted mean of `values`, (rows, ...), in each group."""
    totals = np.bincount(groups, weights)
    sums = np.zeros((len(totals), *values.shape[1:]))
    np.add.at(sums, groups, (values.T * (weights / totals[groups])).T)
    return sums
