"""Supervised knots: the thresholds at which gradient boosting of stumps splits the numbers (Friedman 2001).

Steps at those knots give a network what trees have: fine resolution where the response changes, as at a legal limit
or far out in a tail. Gorishniy et al. (2022) take the bins of their embeddings from trees for the same reason.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxnn.core.types import Rows, null_model, subsample
from jaxnn.families import Family

STUMPS = 80
LEARNING_RATE = 0.8
MAX_BINS = 256
MIN_BIN_ROWS = 4
PRIOR_ROWS = 5  # at zero, by which a stump's step is shrunk
MAX_ROWS = 16_000
MAX_NUMBERS = 32  # those whose first stump is best


class Knots(NamedTuple):
    """Thresholds, from the most useful down."""

    inputs: np.ndarray
    values: np.ndarray


def boosted_knots(family: Family, rows: Rows[np.ndarray], numbers: Sequence[int]) -> Knots:
    """The knots among the inputs `numbers`, by least-squares boosting of the null model's residuals."""
    rows = subsample(rows, MAX_ROWS)
    weights = rows.weights[0].astype(float) * rows.weights.size
    residuals = np.asarray(family.gradient(null_model(family, rows).z, rows.y.astype(float)))[: family.outputs]
    residuals = residuals - np.average(residuals, 1, weights, keepdims=True)
    bins, thresholds = _quantile_bins(rows.x[numbers])
    width = thresholds.shape[1]

    # A stump needs only the sums up to its threshold: of the weights, and of the residuals.
    counts = _sums_below(bins, weights, width)
    sums = np.array([_sums_below(bins, weights * one, width) for one in residuals])
    spreads = counts * (1 - counts / weights.sum()) + PRIOR_ROWS
    kept = np.argsort(-((sums**2).sum(0) / spreads).max(1), kind="stable")[:MAX_NUMBERS]
    bins, counts, sums, spreads = np.ascontiguousarray(bins[:, kept]), counts[kept], sums[:, kept], spreads[kept]

    totals = np.zeros(counts.shape)
    for _ in range(STUMPS):
        gains = (sums**2).sum(0) / spreads
        best = number, cut = np.unravel_index(gains.argmax(), gains.shape)
        totals[best] += gains[best]
        # The stump adds a constant on one side, so the rows of its smaller side tell how all sums change.
        sign = 1 if 2 * counts[best] < weights.sum() else -1
        (side,) = np.nonzero((bins[:, number] <= cut) == (sign > 0))
        shared = _sums_below(bins[side], weights[side], width) - counts * weights[side].sum() / weights.sum()
        steps = sign * LEARNING_RATE * sums[:, number, cut] / spreads[best]
        sums -= steps[:, None, None] * shared

    used = np.flatnonzero(totals * (thresholds[kept] < np.inf))
    number, cut = np.unravel_index(used[np.argsort(-totals.flat[used], kind="stable")], totals.shape)
    return Knots(np.array(numbers)[kept[number]], thresholds[kept[number], cut])


def _quantile_bins(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's bin, (rows, numbers), and the threshold above each bin, which lies midway to the next value."""
    rows = x.shape[1]
    width = int(np.clip(rows // MIN_BIN_ROWS, 2, MAX_BINS))
    order = np.argsort(x)
    bins = np.empty(x.shape, np.uint8)
    thresholds = np.empty((len(x), width))
    for number, ordered in enumerate(np.take_along_axis(x, order, 1)):
        tops = ordered[np.arange(1, width + 1) * rows // width - 1]
        ends = np.searchsorted(ordered, tops, "right")
        bins[number, order[number]] = np.repeat(np.arange(width), np.diff(ends, prepend=0))
        above = np.where(ends < rows, ordered.take(ends, mode="clip"), np.inf)
        thresholds[number] = (tops.astype(float) + above) / 2
    return bins.T, thresholds


def _sums_below(bins: np.ndarray, values: np.ndarray, width: int) -> np.ndarray:
    """The sum of `values` over the rows in each bin and in those below it: (numbers, bins)."""
    numbers = bins.shape[1]
    cells = bins + width * np.arange(numbers)
    return np.bincount(cells.ravel(), values.repeat(numbers), numbers * width).reshape(numbers, width).cumsum(1)
