"""The evaluation metrics that several families share: RMSE, R², log loss, AUC and others.

Predictions are (..., rows, width) in the response's units, so that many models are scored at once. The targets are
(rows, width), and the weights of the rows sum to 1.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

MIN_PROBABILITY = 1e-15


class Score(NamedTuple):
    """An evaluation metric. `compute(predictions, y, weights)` gives (...), or (..., width) if `is_per_response`."""

    name: str
    meaning: str
    compute: Callable[..., np.ndarray]
    is_higher_better: bool = False
    is_per_response: bool = False
    is_method: bool = False  # `compute` takes its family first, and all columns of the predictions and of y
    is_of_decisions: bool = False  # whether it sees only the predicted class, so that a threshold changes it
    is_within_folds: bool = False  # it compares rows, and those of different folds come from different models


def log_ratio(y: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """The term y log(y / mean) of a deviance, which is 0 where y is 0."""
    return y * np.log(np.where(y > 0, y / mean, 1))


def rmse(predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.sqrt(weights @ (predictions - y) ** 2)


def mae(predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return weights @ np.abs(predictions - y)


def r2(predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    unexplained = weights @ (predictions - y) ** 2
    variance = weights @ (y - weights @ y) ** 2
    return np.where(np.ptp(y, axis=0) > 0, 1 - unexplained / variance, np.nan)


def class_probabilities(predictions: np.ndarray) -> np.ndarray:
    """The probabilities with a column for every class, also where two classes have a single output."""
    if predictions.shape[-1] > 1:
        return predictions
    return np.concatenate([1 - predictions, predictions], axis=-1)


def _is_wrong(predictions: np.ndarray, y: np.ndarray) -> np.ndarray:
    return class_probabilities(predictions).argmax(-1) != class_probabilities(y).argmax(-1)


def error(predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return _is_wrong(predictions, y) @ weights


def accuracy(predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return ~_is_wrong(predictions, y) @ weights


def log_losses(predictions: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Each row's log loss: −log of the probability given to its class."""
    if predictions.shape[-1] == 1:
        chance = 1 - y[:, 0] + predictions[..., 0] * (2 * y[:, 0] - 1)
    else:
        chance = np.einsum("...ik,ik->...i", predictions, y)
    return -np.log(np.maximum(chance, MIN_PROBABILITY))


def log_loss(predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return log_losses(predictions, y) @ weights


def brier(predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return ((predictions - y) ** 2).sum(-1) @ weights


def auc_by_class(predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The one-vs-rest area under the ROC curve: how often a member outranks a non-member. Ties count half."""
    chance = predictions.swapaxes(-2, -1)
    order = chance.argsort(-1)

    def in_order(values: np.ndarray) -> np.ndarray:
        return np.take_along_axis(np.broadcast_to(values, chance.shape), order, -1)

    members = in_order(y.T * weights)
    others = in_order((1 - y.T) * weights)
    rises = np.diff(in_order(chance), prepend=-np.inf, append=np.inf) > 0
    up_to = others.cumsum(-1)  # the weight of the non-members that rank no higher, but for ties
    below = np.maximum.accumulate(np.where(rises[..., :-1], up_to - others, 0), -1)
    not_above = np.minimum.accumulate(np.where(rises[..., 1:], up_to, np.inf)[..., ::-1], -1)[..., ::-1]
    with np.errstate(invalid="ignore"):  # a class may not occur
        return (members * (below + not_above)).sum(-1) / (2 * members.sum(-1) * others.sum(-1))


def auc(predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The macro average of the one-vs-rest AUC, over the classes that occur."""
    each = auc_by_class(predictions, y, weights)
    return np.nansum(each, -1) / (~np.isnan(each)).sum(-1)


def _is_flagged(predictions: np.ndarray) -> np.ndarray:
    """Whether the event, the second of two classes, is predicted."""
    return predictions[..., -1] > 0.5


def precision(predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The share of the flagged rows that are events, or 0 if no row is flagged."""
    is_flagged = _is_flagged(predictions)
    flagged = is_flagged @ weights
    return is_flagged @ (y[:, -1] * weights) / np.where(flagged > 0, flagged, 1)


def recall(predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    events = y[:, -1] * weights
    return _is_flagged(predictions) @ events / events.sum()


@np.errstate(invalid="ignore")  # the event may not occur
def average_precision(predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The mean, over the events, of the precision among the rows whose probability is at least as high."""
    order = np.argsort(-predictions[..., -1], axis=-1)
    chance = np.take_along_axis(predictions[..., -1], order, -1)
    events = (y[:, -1] * weights)[order]
    ends_a_tie = np.diff(chance, append=-np.inf) < 0

    def running_total(values: np.ndarray) -> np.ndarray:
        """The cumulative sum, in which tied rows all get the sum at the last of them."""
        totals = np.where(ends_a_tie, values.cumsum(-1), np.inf)
        return np.minimum.accumulate(totals[..., ::-1], -1)[..., ::-1]

    precisions = running_total(events) / running_total(weights[order])
    return np.where(events > 0, events * precisions, 0).sum(-1) / events.sum(-1)


NUMBER_SCORES = (
    Score("rmse", "root mean squared error, in the response's units", rmse, is_per_response=True),
    Score("mae", "mean absolute error, in the response's units", mae, is_per_response=True),
    Score("r2", "share of the variance explained", r2, is_higher_better=True, is_per_response=True),
)
CLASS_SCORES = (
    Score("error", "share of rows put in the wrong class", error, is_of_decisions=True),
    Score("accuracy", "share of rows put in the right class", accuracy, is_higher_better=True, is_of_decisions=True),
    Score("log_loss", "mean of −log(probability given to the right class)", log_loss),
    Score("brier", "mean squared error of the probabilities", brier),
    Score("auc", "chance that a member of a class outranks a non-member", auc, is_higher_better=True),
)
# Any response with two classes has these too.
EVENT_SCORES = (
    Score("precision", "share of flagged rows that are events", precision, is_higher_better=True, is_of_decisions=True),
    Score("recall", "share of the events that are flagged", recall, is_higher_better=True, is_of_decisions=True),
    Score(
        "average_precision",
        "mean precision over all thresholds; guessing gives the events' share",
        average_precision,
        is_higher_better=True,
    ),
)
