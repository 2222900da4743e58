"""How predictions miss, in aggregate: a confusion table, ROC and reliability curves, and binned residuals."""

from dataclasses import dataclass

import numpy as np

from jaxnn.families.scores import auc_by_class, class_probabilities
from jaxnn.results.thresholds import Tally, tally
from jaxnn.tables.response import Response

FEWEST_IN_BIN = 5  # rows, so that no bin gives a row away
MOST_ROC_STEPS = 200
MOST_BINS = 15


@dataclass(frozen=True, eq=False)
class Binned:
    """Rows grouped by their prediction. Each array has an entry per bin."""

    predicted: np.ndarray  # the mean prediction
    residual: np.ndarray  # the mean of observed minus predicted
    spread: np.ndarray  # the residuals' standard deviation
    rows: np.ndarray  # the effective number


@dataclass(frozen=True, eq=False)
class Diagnostics:
    """`binned` has an entry for each numeric response. For classes it has one, the reliability curve: of the second
    of two classes, or else of the predicted class. The other arrays are empty for a regression.
    """

    binned: tuple[Binned, ...]
    confusion: np.ndarray  # (observed, predicted): the rows' total weight
    roc: np.ndarray  # (width, 2, points): false and true positive rates; NaN for a class that does not occur
    auc: np.ndarray  # (width,)
    tally: Tally | None = None  # for two classes, but not from a file in format 1


def diagnose(response: Response, predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Diagnostics:
    """`predictions` and `y` are (rows, width). Rows without a prediction or a weight are left out."""
    usable = np.isfinite(predictions).all(1) & (weights > 0)
    predictions = predictions[usable, : response.width]
    y = y[usable, : response.width]
    weights = weights[usable]
    columns = list(zip(predictions.T, y.T, strict=True))
    if not response.classes:
        binned = tuple(_binned(predicted, observed, weights, is_chance=False) for predicted, observed in columns)
        return Diagnostics(binned, np.zeros(0), np.zeros(0), np.zeros(0))

    size = len(response.classes)
    observed = response.codes(y)
    predicted = class_probabilities(predictions).argmax(1)
    confusion = np.bincount(observed * size + predicted, weights, size**2).reshape(size, size)
    if size == 2:
        reliability = _binned(*columns[-1], weights, is_chance=True)
        counts = tally(*columns[-1], weights)
    else:
        reliability = _binned(predictions.max(1), observed == predicted, weights, is_chance=True)
        counts = None
    roc = np.array([_roc(chance, is_member, weights) for chance, is_member in columns])
    return Diagnostics((reliability,), confusion, roc, auc_by_class(predictions, y, weights), counts)


def effective_rows(weights: np.ndarray) -> float:
    """How many rows of equal weight would give as sure a mean (Kish)."""
    return float(1 / np.sum((weights / weights.sum()) ** 2))


def bin_starts(ordered: np.ndarray, wanted: np.ndarray, fewest: int) -> list[int]:
    """Where bins of sorted values start: near the positions `wanted`, but no tie is parted and no bin is too small."""
    starts = [0] if len(ordered) >= fewest else []
    at = ordered[wanted[wanted < len(ordered)]]
    left = np.searchsorted(ordered, at)
    right = np.searchsorted(ordered, at, "right")
    fills_a_bin = (right - left) * (len(wanted) + 1) >= len(ordered)
    for start in np.union1d(left, right[fills_a_bin]).tolist():
        if starts and start - starts[-1] >= fewest and len(ordered) - start >= fewest:
            starts.append(start)
    return starts


def _binned(predicted: np.ndarray, observed: np.ndarray, weights: np.ndarray, is_chance: bool) -> Binned:
    rows = len(predicted)
    order = predicted.argsort()
    residuals = (observed - predicted)[order]
    predicted = predicted[order]
    shares = weights[order] / weights.sum()
    bins = int(np.clip(rows**0.5 / 1.5, 2, MOST_BINS))
    place = np.arange(rows) / rows
    if is_chance:  # probabilities pile up at 0 and 1, so half of their bins go by count and half by width
        place = (place + predicted) / 2
    starts = np.array(bin_starts(predicted, np.searchsorted(place, np.arange(1, bins) / bins), FEWEST_IN_BIN), int)

    def mean(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(shares * values, starts) / np.add.reduceat(shares, starts)

    with np.errstate(all="ignore"):  # a wild prediction's square may overflow
        spread = np.sqrt(np.maximum(mean(residuals**2) - mean(residuals) ** 2, 0))
    return Binned(mean(predicted), mean(residuals), spread, np.add.reduceat(shares, starts) / mean(shares))


def _roc(chance: np.ndarray, is_member: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The curve at even steps along its length."""
    steps = np.linspace(0, 2, 2 * int(np.clip(len(chance) // 8, 1, MOST_ROC_STEPS // 2)) + 1)
    if is_member.all() or not is_member.any():
        return np.full((2, len(steps)), np.nan)
    order = np.argsort(-chance)
    ends = np.diff(chance[order], append=-np.inf) < 0
    totals = [np.append(0, (weights * side)[order].cumsum()[ends]) for side in (1 - is_member, is_member)]
    false, true = (total / total[-1] for total in totals)
    return np.array([np.interp(steps, false + true, rate) for rate in (false, true)])
