"""What the held-out predictions say.

The baseline that uses no predictors.

The standard error of a pooled AUC, which is no mean over rows or folds.
"""

import numpy as np
import pandas as pd

from jaxnn.core.types import Rows, null_model, subsample
from jaxnn.data.splits import Fold
from jaxnn.ensemble.out_of_fold import Stack
from jaxnn.families import Family
from jaxnn.features.preprocessor import learn_response_scale, unscaled_response
from jaxnn.ops import run
from jaxnn.selection.setup import Sample
from jaxnn.stats.significance import mean_and_error

MOST_JACKKNIFE_PARTS = 10

ROWS_FOR_SHARED = 20_000
FARTHEST_MOVE = 8  # of a logarithm, which a class or an interval without rows would take to −∞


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


def predict_constant(sample: Sample, fold: Fold) -> np.ndarray:
    """What the family's model without predictors, learned from a fold's training rows, says of its held-out rows."""
    family = sample.family.simplest()
    train = sample.dataset.take(fold.train)
    response = learn_response_scale(family, train) if sample.is_scaled else unscaled_response(family.width)
    offset = response.offset(sample.dataset.predictors, family)
    if offset is None:
        offset = np.zeros((family.sums, len(sample)))
    rows = Rows(
        x=np.empty((0, len(train))),
        y=response.targets(family, train.y),
        weights=sample.loss_weights(train)[None],
        offset=offset[:, fold.train],
    )
    z = _best_sums(family, rows)[:, None] + offset[:, fold.test]
    return np.asarray(run((*family.link, *response.operations), z)).T


def _best_sums(family: Family, rows: Rows[np.ndarray]) -> np.ndarray:
    """The one z that serves all rows best. Shared parameters start from the whole table, so they are learned anew."""
    start = null_model(family, rows).sums
    if not family.shared:
        return start
    from scipy.optimize import minimize  # which is slow to import

    _, y, (weights,), offset = subsample(rows, ROWS_FOR_SHARED)

    def loss_and_gradient(sums: np.ndarray) -> tuple[float, np.ndarray]:
        z = sums[:, None] + offset
        return float(family.loss(z, y) @ weights), np.asarray(family.gradient(z, y) @ weights)

    bounds = np.column_stack([start - FARTHEST_MOVE, start + FARTHEST_MOVE])
    return np.asarray(minimize(loss_and_gradient, start, jac=True, bounds=bounds).x)
