"""Binning: numbers by quantile, and categories by level."""

from typing import NamedTuple

import numpy as np

MIN_BIN_ROWS = 10


def bin_starts(ordered: np.ndarray, wanted: np.ndarray, min_rows: int) -> list[int]:
    """The first position of each bin of sorted values, near those `wanted`. No tie is split, and no bin is short."""
    starts = [0] if len(ordered) >= min_rows else []
    at = ordered[wanted[wanted < len(ordered)]]
    left = np.searchsorted(ordered, at)
    right = np.searchsorted(ordered, at, "right")
    fills_a_bin = (right - left) * (len(wanted) + 1) >= len(ordered)
    for start in np.union1d(left, right[fills_a_bin]).tolist():
        if starts and start - starts[-1] >= min_rows and len(ordered) - start >= min_rows:
            starts.append(start)
    return starts


def quantile_starts(ordered: np.ndarray, max_bins: int) -> list[int]:
    """The first positions of up to `max_bins` equal-frequency bins of sorted values."""
    return bin_starts(ordered, np.arange(1, max_bins) * len(ordered) // max_bins, MIN_BIN_ROWS)


class Bins(NamedTuple):
    """A column's bins, and the bin of each row."""

    knots: np.ndarray  # the mean of each of a number's bins, or the codes of a category's common levels
    bins: np.ndarray  # each row's position among the knots, or −1


def quantile_bins(values: np.ndarray, max_bins: int) -> Bins:
    """Up to `max_bins` equal-frequency bins of a number."""
    ordered = np.sort(values[~np.isnan(values)])
    starts = np.array(quantile_starts(ordered, max_bins), int)
    means = np.add.reduceat(ordered, starts) / np.diff(starts, append=len(ordered))
    return Bins(means, np.where(np.isnan(values), -1, np.searchsorted(ordered[starts], values, "right") - 1))


def commonest(codes: np.ndarray, max_levels: int, min_rows: int = 1) -> np.ndarray:
    """The sorted codes of the most frequent levels."""
    levels, counts = np.unique(codes, return_counts=True)
    leading = np.argsort(-counts, kind="stable")[:max_levels]
    return np.sort(levels[leading[counts[leading] >= min_rows]])


def level_bins(codes: np.ndarray, levels: np.ndarray) -> Bins:
    """A bin for each of the sorted codes in `levels`."""
    return Bins(levels, np.where(np.isin(codes, levels), np.searchsorted(levels, codes), -1))


def quantile_edges(values: np.ndarray, bins: int) -> np.ndarray:
    """The edges of quantile bins. If ties merge half of them, the quantiles of the distinct values are added."""
    distinct = np.unique(values)
    if len(distinct) <= bins + 1:
        return distinct
    edges = np.unique(np.quantile(values, np.linspace(0, 1, bins + 1), method="inverted_cdf"))
    lost = bins + 1 - len(edges)
    if 2 * lost < bins:
        return edges
    return np.union1d(edges, np.quantile(distinct, np.linspace(0, 1, lost + 2), method="inverted_cdf"))


def bin_sums(bins: np.ndarray, values: np.ndarray, min_bins: int = 0) -> np.ndarray:
    """The column sums of `values`, (rows, columns), within each bin: `np.bincount` for several columns."""
    return np.column_stack([np.bincount(bins, column, min_bins) for column in values.T])
