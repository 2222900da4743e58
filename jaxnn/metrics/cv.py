"""Cross-validated scores with their standard errors, and the baseline without predictors that they are held against."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxnn.core.types import Rows, null_model, subsample
from jaxnn.data.splits import Fold
from jaxnn.ensemble.out_of_fold import OutOfFold
from jaxnn.families import Family
from jaxnn.features.dataset import Dataset
from jaxnn.features.preprocessor import learn_response_scale, unscaled_response
from jaxnn.metrics.scorer import Scorer, as_cost
from jaxnn.ops import run
from jaxnn.stats.significance import mean_and_error

MAX_JACKKNIFE_PARTS = 10
MAX_ROWS_FOR_SHARED = 20_000
MAX_LOG_MOVE = 8  # bounds a logarithm, which a class or an interval without rows would take to −∞


class CvScores(NamedTuple):
    scores: dict[str, float]
    standard_errors: dict[str, float]
    fold_costs: np.ndarray  # the selection metric in each fold, turned so that lower is better


def cv_scores(scorer: Scorer, oof: OutOfFold) -> CvScores:
    """The scores of the only candidate: pooled over the folds, with standard errors from the folds' spread."""
    (predictions,) = oof.predictions
    by_fold = {name: scores for name, (scores,) in scores_by_fold(scorer, oof).items()}
    scores = {name: float(score) for name, score in scorer.scores(predictions, oof.y, oof.weights).items()}
    for name in (score.name for score in scorer.family.scores if score.is_within_folds):
        mean, _ = mean_and_error(by_fold[name])
        if not np.isnan(mean):
            scores[name] = float(mean)
    errors = {name: float(mean_and_error(each)[1]) for name, each in by_fold.items()}
    if "auc" in errors:  # which is no mean over rows or folds; each estimate is blind to what the other sees
        errors["auc"] = float(np.fmax(_delong_error(oof), _jackknife_error(scorer, oof)))
    metric = scorer.selection_metric
    return CvScores(scores, errors, np.where(np.isnan(by_fold[metric]), np.nan, as_cost(metric, by_fold[metric])))


def scores_by_fold(scorer: Scorer, oof: OutOfFold) -> dict[str, np.ndarray]:
    """Every score, as (candidates, folds)."""
    each = [scorer.scores(oof.predictions[:, fold], oof.y[fold], oof.weights[fold]) for fold in oof.folds]
    return {name: np.stack([scores[name] for scores in each], -1) for name in scorer.names}


def beats(model: CvScores, baseline: CvScores) -> bool:
    """Whether the model leads by a standard error. Paired by fold, since both meet the same easy and hard rows."""
    gain, error = mean_and_error(baseline.fold_costs - model.fold_costs)
    return not gain <= np.nan_to_num(error)


def cross_fit_best(scorer: Scorer, oof: OutOfFold) -> OutOfFold:
    """Each fold as predicted by the candidate that the other folds prefer, as in nested cross-validation."""
    usable = oof.take(~np.isnan(oof.predictions).any((1, 2)))
    if len(usable.predictions) < 2:
        return usable if len(usable.predictions) else OutOfFold(oof.dataset, oof.predictions[:1] + np.nan)

    def choose(train: np.ndarray, test: np.ndarray) -> np.ndarray:
        costs = scorer.cost(scorer.selection_metric, usable.predictions[:, train], oof.y[train], oof.weights[train])
        return usable.predictions[costs.argmin(), test]

    return usable.cross_fit(choose)


def constant_baseline(dataset: Dataset) -> OutOfFold:
    """The out-of-fold predictions of the family's null model, which has an intercept and the offset alone."""
    return OutOfFold(dataset, np.concatenate([_predict_constant(dataset, fold) for fold in dataset.folds])[None])


def _predict_constant(dataset: Dataset, fold: Fold) -> np.ndarray:
    family = dataset.family.simplest()
    train = dataset.take(fold.train)
    response = learn_response_scale(family, train) if dataset.is_scaled else unscaled_response(family.width)
    offset = response.offset(dataset.predictors, family)
    if offset is None:
        offset = np.zeros((family.sums, len(dataset)))
    rows = Rows(
        x=np.empty((0, len(train))),
        y=response.targets(family, train.y),
        weights=train.loss_weights[None],
        offset=offset[:, fold.train],
    )
    z = _best_constant(family, rows)[:, None] + offset[:, fold.test]
    return np.asarray(run((*family.link, *response.operations), z)).T


def _best_constant(family: Family, rows: Rows[np.ndarray]) -> np.ndarray:
    """The one z that serves all rows best. Shared parameters start from the whole table, so they are learned anew."""
    start = null_model(family, rows).sums
    if not family.shared:
        return start
    from scipy.optimize import minimize  # which is slow to import

    _, y, (weights,), offset = subsample(rows, MAX_ROWS_FOR_SHARED)

    def loss_and_gradient(sums: np.ndarray) -> tuple[float, np.ndarray]:
        z = sums[:, None] + offset
        return float(family.loss(z, y) @ weights), np.asarray(family.gradient(z, y) @ weights)

    bounds = np.column_stack([start - MAX_LOG_MOVE, start + MAX_LOG_MOVE])
    return np.asarray(minimize(loss_and_gradient, start, jac=True, bounds=bounds).x)


@np.errstate(invalid="ignore", divide="ignore")  # a class may not occur
def _delong_error(oof: OutOfFold) -> float:
    """The AUC's standard error from each row's influence (DeLong et al. 1988), summed within groups."""
    influences = []
    for probability, is_positive in zip(oof.predictions[0].T, oof.y.T, strict=True):
        _, rank = np.unique(probability, return_inverse=True)
        positives = is_positive * oof.weights / (is_positive @ oof.weights)
        negatives = (1 - is_positive) * oof.weights / ((1 - is_positive) @ oof.weights)
        positives_at = np.bincount(rank, positives)
        negatives_at = np.bincount(rank, negatives)
        outranks = (negatives_at.cumsum() - negatives_at / 2)[rank]
        is_outranked = 1 - (positives_at.cumsum() - positives_at / 2)[rank]
        auc = positives @ outranks
        if np.isfinite(auc):
            influences.append(positives * (outranks - auc) + negatives * (is_outranked - auc))
    if not influences:
        return np.nan
    groups = oof.dataset.groups
    clusters, _ = pd.factorize(oof.rows if groups is None else groups[oof.rows])
    return float(np.linalg.norm(np.bincount(clusters, np.mean(influences, 0))))


def _jackknife_error(scorer: Scorer, oof: OutOfFold) -> float:
    """The AUC's standard error by the jackknife over folds, which sees that it also ranks rows of different folds."""
    count = min(len(oof.folds), MAX_JACKKNIFE_PARTS)
    if count < 2:
        return np.nan
    parts = np.repeat(np.arange(len(oof.folds)) % count, [fold.stop - fold.start for fold in oof.folds])
    rests = (parts != part for part in range(count))
    scores = [scorer.score("auc", oof.predictions[0, rest], oof.y[rest], oof.weights[rest]) for rest in rests]
    return float((count - 1) * mean_and_error(np.array(scores))[1])
