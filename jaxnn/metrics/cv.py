"""Cross-validated scores with their standard errors, and the baseline without predictors that they are held against."""

from typing import NamedTuple

import numpy as np

from jaxnn.core.types import Rows, null_model, subsample
from jaxnn.data.splits import Fold
from jaxnn.ensemble.out_of_fold import OutOfFold
from jaxnn.families import Family
from jaxnn.features.dataset import Dataset
from jaxnn.features.preprocessor import learn_response_scale, unscaled_response
from jaxnn.metrics.scorer import Scorer, as_cost
from jaxnn.ops import run
from jaxnn.stats.significance import jackknife, jackknife_error, mean_and_error, random_parts, student_limit

MIN_PARTS = 5  # of the jackknife
MAX_PARTS = 30
MAX_JACKKNIFE_ROWS = 200_000  # parts × rows
MAX_ROWS_FOR_SHARED = 20_000
MAX_LOG_MOVE = 8  # bounds a logarithm, which a class or an interval without rows would take to −∞


class CvScores(NamedTuple):
    scores: dict[str, float]
    standard_errors: dict[str, float]
    replicates: np.ndarray  # the jackknife's, of the selection metric, turned so that lower is better


def jackknife_parts(oof: OutOfFold, folds_are_random: bool) -> np.ndarray:
    """The part of the jackknife that each held-out row is in.

    Folds that were given, or that run forward, are the parts, since their rows may err together. Otherwise, or if
    they are too few for a standard error, rows and groups are dealt out at random.
    """
    if not folds_are_random and len(oof.folds) >= MIN_PARTS:
        return np.repeat(np.arange(len(oof.folds)) % MAX_PARTS, [fold.stop - fold.start for fold in oof.folds])
    groups = oof.dataset.groups
    count = int(np.clip(MAX_JACKKNIFE_ROWS // len(oof.rows), MIN_PARTS, MAX_PARTS))
    return random_parts(oof.rows if groups is None else groups[oof.rows], count)


def cv_scores(scorer: Scorer, oof: OutOfFold, parts: np.ndarray) -> CvScores:
    """The scores of the only candidate, pooled over the folds, with standard errors by the jackknife over `parts`."""
    (predictions,) = oof.predictions

    def scores_of(rows: np.ndarray | slice) -> np.ndarray:
        return np.array(list(scorer.scores(predictions[rows], oof.y[rows], oof.weights[rows]).values()))

    scores = dict(zip(scorer.names, scores_of(slice(None)).tolist(), strict=True))
    for name in (score.name for score in scorer.family.scores if score.is_within_folds):
        each = [scorer.score(name, predictions[fold], oof.y[fold], oof.weights[fold]) for fold in oof.folds]
        # Whole groups, such as the cells of a life table, may differ more between folds than within them.
        is_pooled = oof.dataset.groups is not None and any(np.ptp(predictions[fold, 0]) > 0 for fold in oof.folds)
        if not np.isnan(mean := mean_and_error(np.array(each))[0]) and not is_pooled:
            scores[name] = float(mean)
    replicates = dict(zip(scorer.names, jackknife(scores_of, parts), strict=True))
    errors = {name: float(jackknife_error(each)) for name, each in replicates.items()}
    chosen = replicates[scorer.selection_metric]
    return CvScores(scores, errors, np.where(np.isnan(chosen), np.nan, as_cost(scorer.selection_metric, chosen)))


def scores_by_fold(scorer: Scorer, oof: OutOfFold) -> dict[str, np.ndarray]:
    """Every score, as (candidates, folds)."""
    each = [scorer.scores(oof.predictions[:, fold], oof.y[fold], oof.weights[fold]) for fold in oof.folds]
    return {name: np.stack([scores[name] for scores in each], -1) for name in scorer.names}


def beats(model: CvScores, baseline: CvScores, dataset: Dataset) -> bool:
    """Whether the model leads at the one-sided 5% level of the corrected resampled t-test (Nadeau and Bengio 2003).

    The difference is paired, since both meet the same easy and hard rows. The correction allows for the training rows
    that the folds share.
    """
    gains = baseline.replicates - model.replicates
    gain, _ = mean_and_error(gains)
    held_out = sum(len(fold.test) for fold in dataset.folds)
    trained = np.mean([len(fold.train) for fold in dataset.folds])
    error = jackknife_error(gains) * np.sqrt(1 + min(held_out, len(dataset)) / trained)
    rounding = 1e-6 * np.abs(mean_and_error(baseline.replicates)[0])
    return bool(gain - rounding > student_limit(max(len(gains) - 1, 1)) * error)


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
