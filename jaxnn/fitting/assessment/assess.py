"""Turns cross-fitted held-out predictions into the aggregates that a model keeps."""

from typing import NamedTuple

import numpy as np

from jaxnn.fitting.assessment.auc import auc_error
from jaxnn.fitting.assessment.calibrate import calibrate
from jaxnn.fitting.assessment.constant import predict_constant
from jaxnn.fitting.assessment.misfit import find_misfit
from jaxnn.fitting.held_out import Stack
from jaxnn.results.assessment import Assessment
from jaxnn.results.diagnostics import diagnose
from jaxnn.results.scorer import as_cost, mean_and_error


class _Scored(NamedTuple):
    scores: dict[str, float]
    standard_errors: dict[str, float]
    costs: np.ndarray  # the metric in each fold, as a number to minimise


def assess(stack: Stack, network: np.ndarray, linear: np.ndarray | None) -> Assessment:
    """`network` and `linear` are (stack, width). `linear` is None if the network is itself the linear model."""
    sample = stack.sample
    constant = np.concatenate([predict_constant(sample, fold) for fold in sample.folds])
    models = {"network": network, "linear": linear, "constant": constant}
    scored = {model: _score(stack, predictions) for model, predictions in models.items() if predictions is not None}
    baselines = list(scored)[1:]
    held_out = stack.by_row(network)
    times_trained = sum(np.bincount(fold.train, minlength=len(sample)) for fold in sample.folds)
    return Assessment(
        folds=len(sample.folds),
        metric=sample.metric,
        scores={model: one.scores for model, one in scored.items()},
        standard_errors={model: one.standard_errors for model, one in scored.items()},
        no_better_than=tuple(model for model in baselines if _keeps_up(scored[model], scored["network"])),
        diagnostics=diagnose(sample.design.response, held_out.outputs, held_out.y, held_out.weights),
        noise=calibrate(sample, held_out),
        trained_share=float(np.mean(times_trained)) / len(sample.folds),
        folds_cover_rows=bool(np.all(times_trained)),
        calibration=sample.family.calibration(network, stack.y, stack.weights),
        # Whoever asks for a straight line wants that line's band, as from any regression.
        misfit=None if linear is None else find_misfit(sample, held_out),
    )


def _score(stack: Stack, predictions: np.ndarray) -> _Scored:
    sample = stack.sample
    pooled = sample.scorer.scores(predictions, stack.y, stack.weights)
    by_fold = stack.scores_by_fold(predictions)
    scores = {name: float(score) for name, score in pooled.items()}
    for name in (score.name for score in sample.family.scores if score.is_within_folds):
        mean, _ = mean_and_error(by_fold[name])
        if not np.isnan(mean):
            scores[name] = float(mean)
    errors = {name: float(mean_and_error(each)[1]) for name, each in by_fold.items()}
    if "auc" in errors:
        errors["auc"] = auc_error(stack, predictions)
    chosen_by = by_fold[sample.metric]
    return _Scored(scores, errors, np.where(np.isnan(chosen_by), np.nan, as_cost(sample.metric, chosen_by)))


def _keeps_up(baseline: _Scored, network: _Scored) -> bool:
    """Whether it is within a standard error. Paired by fold, since the two meet the same easy and hard rows."""
    gain, error = mean_and_error(baseline.costs - network.costs)
    return bool(gain <= np.nan_to_num(error))
