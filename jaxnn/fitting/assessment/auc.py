"""The standard error of a pooled AUC, which is no mean over rows or folds."""

import numpy as np
import pandas as pd

from jaxnn.fitting.held_out import Stack
from jaxnn.results.scorer import mean_and_error

MOST_JACKKNIFE_PARTS = 10


def auc_error(stack: Stack, predictions: np.ndarray) -> float:
    """The larger of two estimates, since each is blind to something."""
    return float(np.fmax(_error_of_rows(stack, predictions), _error_of_folds(stack, predictions)))


@np.errstate(invalid="ignore", divide="ignore")  # a class may not occur
def _error_of_rows(stack: Stack, predictions: np.ndarray) -> float:
    """From each row's influence (DeLong et al. 1988), summed within groups. A few folds can agree by luck."""
    influences = []
    for chance, is_member in zip(predictions.T, stack.y.T, strict=True):
        _, rank = np.unique(chance, return_inverse=True)
        members = is_member * stack.weights / (is_member @ stack.weights)
        others = (1 - is_member) * stack.weights / ((1 - is_member) @ stack.weights)
        members_at = np.bincount(rank, members)
        others_at = np.bincount(rank, others)
        outranks = (others_at.cumsum() - others_at / 2)[rank]
        is_outranked = 1 - (members_at.cumsum() - members_at / 2)[rank]
        auc = members @ outranks
        if np.isfinite(auc):
            influences.append(members * (outranks - auc) + others * (is_outranked - auc))
    if not influences:
        return np.nan
    groups = stack.sample.groups
    units, _ = pd.factorize(stack.rows if groups is None else groups[stack.rows])
    return float(np.linalg.norm(np.bincount(units, np.mean(influences, 0))))


def _error_of_folds(stack: Stack, predictions: np.ndarray) -> float:
    """By the jackknife over folds. The score also ranks rows of different folds, which no single fold's score sees."""
    count = min(len(stack.folds), MOST_JACKKNIFE_PARTS)
    if count < 2:
        return np.nan
    parts = np.repeat(np.arange(len(stack.folds)) % count, [fold.stop - fold.start for fold in stack.folds])
    rests = (parts != part for part in range(count))
    scores = [stack.sample.scorer.score("auc", predictions[rest], stack.y[rest], stack.weights[rest]) for rest in rests]
    return float((count - 1) * mean_and_error(np.array(scores))[1])
