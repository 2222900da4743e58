"""Diagnostics of predictions: a confusion matrix, ROC, precision-recall and reliability curves, and binned residuals.

All are aggregates, so that a model file can hold them. Of two classes, the event is the second.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from jaxnn.data.target import Response
from jaxnn.errors import SettingError
from jaxnn.families.scores import auc_by_class, average_precision, class_probabilities
from jaxnn.stats.binning import bin_starts

_TINY = np.outer([1e-5, 1e-4, 1e-3, 1e-2], [1, 1.5, 2, 2.5, 3, 4, 5, 6, 7, 8, 9]).ravel()
_HUNDREDTHS = np.arange(101) / 100
# Round numbers, and never a row's own probability, which a model file must not hold.
THRESHOLDS = np.unique(np.concatenate([_HUNDREDTHS, _TINY, 1 - _TINY]).round(6))

MIN_BIN_ROWS = 5  # so that no bin reveals a row
MAX_ROC_STEPS = 200
MAX_BINS = 15


@dataclass(frozen=True, eq=False)
class ThresholdCounts:
    """The total weight of the rows whose probability reaches each threshold. The first is 0, which flags them all."""

    thresholds: np.ndarray
    events: np.ndarray
    others: np.ndarray
    average_precision: np.ndarray  # one number, from the rows themselves

    @np.errstate(invalid="ignore", divide="ignore")  # the rows may all be of one class
    def table(self) -> pd.DataFrame:
        """Without the thresholds that flag no row, and of the tiny ones without those that flag every row."""
        flagged = self.events + self.others
        precision = self.events / flagged
        columns = {
            "threshold": self.thresholds,
            "flagged": flagged / flagged[0],
            "precision": precision,
            "recall": self.events / self.events[0],
            "specificity": 1 - self.others / self.others[0],
            "lift": precision / precision[0],
        }
        is_idle = (flagged == flagged[0]) & ~np.isin(self.thresholds, _HUNDREDTHS)
        return pd.DataFrame(columns)[(flagged > 0) & ~is_idle].reset_index(drop=True)

    def best(self) -> pd.Series:
        """The row of `table` that balances precision and recall best: that with the largest F1."""
        table = self.table()
        f1 = table["precision"] * table["recall"] / (table["precision"] + table["recall"])
        return table.loc[f1.fillna(0)[::-1].idxmax()]

    def confusion(self, threshold: float) -> np.ndarray:
        """(observed, predicted), at one of the thresholds."""
        at = np.abs(self.thresholds - threshold).argmin()
        if abs(self.thresholds[at] - threshold) > 1e-12:
            raise SettingError(
                f"A saved model counts its held-out rows only at round thresholds, such as {self.thresholds[at]:g}. "
                f"Give one of those, or give a table to count at {threshold:g}."
            )
        return np.array([[side[0] - side[at], side[at]] for side in (self.others, self.events)])


def tally(probability: np.ndarray, is_event: np.ndarray, weights: np.ndarray) -> ThresholdCounts:
    """Counts the events and the other rows that each threshold flags. Each argument has an entry per row."""
    highest_reached = np.searchsorted(THRESHOLDS, probability, "right") - 1

    def flagged(side: np.ndarray) -> np.ndarray:
        return np.bincount(highest_reached, weights * side, len(THRESHOLDS))[::-1].cumsum()[::-1]

    area = average_precision(probability[:, None], is_event[:, None], weights)
    return ThresholdCounts(THRESHOLDS, flagged(is_event), flagged(1 - is_event), np.atleast_1d(area))


@dataclass(frozen=True, eq=False)
class Binned:
    """Rows grouped by their prediction. Each array has an entry per bin."""

    predicted: np.ndarray  # the mean prediction
    residual: np.ndarray  # the mean of observed minus predicted
    spread: np.ndarray  # the residuals' standard deviation
    rows: np.ndarray  # the effective number


@dataclass(frozen=True, eq=False)
class Diagnostics:
    """The diagnostic curves and tables of one set of predictions.

    `binned` has an entry for each numeric response. For classes it has one, the reliability curve: of the second of two
    classes, or else of the predicted class. The other arrays are empty for a regression.
    """

    binned: tuple[Binned, ...]
    confusion: np.ndarray  # (observed, predicted): the rows' total weight
    roc: np.ndarray  # (width, 2, points): false and true positive rates; NaN for a class that does not occur
    auc: np.ndarray  # (width,)
    tally: ThresholdCounts | None = None  # for two classes, but not from a file in format 1


def diagnose(response: Response, predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Diagnostics:
    """Computes the diagnostics of `predictions` of `y`, both (rows, width).

    Rows without a prediction or a weight are left out.
    """
    usable = np.isfinite(predictions).all(1) & (weights > 0)
    predictions = predictions[usable, : response.width]
    y = y[usable, : response.width]
    weights = weights[usable]
    columns = list(zip(predictions.T, y.T, strict=True))
    if not response.classes:
        binned = tuple(_binned(predicted, observed, weights, is_probability=False) for predicted, observed in columns)
        return Diagnostics(binned, np.zeros(0), np.zeros(0), np.zeros(0))

    size = len(response.classes)
    observed = response.codes(y)
    predicted = class_probabilities(predictions).argmax(1)
    confusion = np.bincount(observed * size + predicted, weights, size**2).reshape(size, size)
    if size == 2:
        reliability = _binned(*columns[-1], weights, is_probability=True)
        counts = tally(*columns[-1], weights)
    else:
        reliability = _binned(predictions.max(1), observed == predicted, weights, is_probability=True)
        counts = None
    roc = np.array([_roc(probability, is_member, weights) for probability, is_member in columns])
    return Diagnostics((reliability,), confusion, roc, auc_by_class(predictions, y, weights), counts)


def _binned(predicted: np.ndarray, observed: np.ndarray, weights: np.ndarray, is_probability: bool) -> Binned:
    rows = len(predicted)
    order = predicted.argsort()
    residuals = (observed - predicted)[order]
    predicted = predicted[order]
    shares = weights[order] / weights.sum()
    bins = int(np.clip(rows**0.5 / 1.5, 2, MAX_BINS))
    place = np.arange(rows) / rows
    if is_probability:  # probabilities pile up at 0 and 1, so half of their bins go by count and half by width
        place = (place + predicted) / 2
    starts = np.array(bin_starts(predicted, np.searchsorted(place, np.arange(1, bins) / bins), MIN_BIN_ROWS), int)

    def mean(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(shares * values, starts) / np.add.reduceat(shares, starts)

    with np.errstate(all="ignore"):  # a huge prediction's square may overflow
        spread = np.sqrt(np.maximum(mean(residuals**2) - mean(residuals) ** 2, 0))
    return Binned(mean(predicted), mean(residuals), spread, np.add.reduceat(shares, starts) / mean(shares))


def _roc(probability: np.ndarray, is_member: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The curve at even steps along its length."""
    steps = np.linspace(0, 2, 2 * int(np.clip(len(probability) // 8, 1, MAX_ROC_STEPS // 2)) + 1)
    if is_member.all() or not is_member.any():
        return np.full((2, len(steps)), np.nan)
    order = np.argsort(-probability)
    ends = np.diff(probability[order], append=-np.inf) < 0
    totals = [np.append(0, (weights * side)[order].cumsum()[ends]) for side in (1 - is_member, is_member)]
    false, true = (total / total[-1] for total in totals)
    return np.array([np.interp(steps, false + true, rate) for rate in (false, true)])
