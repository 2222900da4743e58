"""The scores that several families share.

Predictions are (..., rows, width) in the response's units, so that many models are scored at once. The targets are
(rows, width), and the weights of the rows sum to 1.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

SMALLEST_PROBABILITY = 1e-15


class Score(NamedTuple):
    """`compute(predictions, y, weights)` gives (...), or (..., width) if it scores each response by itself."""

    name: str
    meaning: str
    compute: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
    is_higher_better: bool = False
    is_per_response: bool = False


def rmse(predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.sqrt(weights @ (predictions - y) ** 2)


def mae(predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return weights @ np.abs(predictions - y)


def r2(predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    unexplained = weights @ (predictions - y) ** 2
    variance = weights @ (y - weights @ y) ** 2
    return np.where(np.ptp(y, axis=0) > 0, 1 - unexplained / variance, np.nan)


def class_probabilities(predictions: np.ndarray) -> np.ndarray:
    """A column for every class: two classes have only one output."""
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
    """−log of the probability that each row's own class was given."""
    chance = np.einsum("...ik,ik->...i", class_probabilities(predictions), class_probabilities(y))
    return -np.log(np.maximum(chance, SMALLEST_PROBABILITY))


def log_loss(predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return log_losses(predictions, y) @ weights


def brier(predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return ((predictions - y) ** 2).sum(-1) @ weights


def auc_by_class(predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each class against the rest, how often a member outranks a non-member. Ties count half."""
    chance = predictions.swapaxes(-2, -1)
    order = chance.argsort(-1)

    def in_order(values: np.ndarray) -> np.ndarray:
        return np.take_along_axis(np.broadcast_to(values, chance.shape), order, -1)

    members = in_order(y.T * weights)
    others = in_order((1 - y.T) * weights)
    rises = np.diff(in_order(chance), prepend=-np.inf, append=np.inf) > 0
    up_to = others.cumsum(-1)
    below = np.maximum.accumulate(np.where(rises[..., :-1], up_to - others, 0), -1)
    not_above = np.minimum.accumulate(np.where(rises[..., 1:], up_to, np.inf)[..., ::-1], -1)[..., ::-1]
    with np.errstate(invalid="ignore"):  # a class may not occur
        return (members * (below + not_above)).sum(-1) / (2 * members.sum(-1) * others.sum(-1))


def auc(predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    each = auc_by_class(predictions, y, weights)
    return np.nansum(each, -1) / (~np.isnan(each)).sum(-1)


NUMBER_SCORES = (
    Score("rmse", "root mean squared error, in the response's units", rmse, is_per_response=True),
    Score("mae", "mean absolute error, in the response's units", mae, is_per_response=True),
    Score("r2", "share of the variance explained", r2, is_higher_better=True, is_per_response=True),
)
CLASS_SCORES = (
    Score("error", "share of rows put in the wrong class", error),
    Score("accuracy", "share of rows put in the right class", accuracy, is_higher_better=True),
    Score("log_loss", "mean of −log(probability given to the right class)", log_loss),
    Score("brier", "mean squared error of the probabilities", brier),
    Score("auc", "chance that a member of a class outranks a non-member", auc, is_higher_better=True),
)
