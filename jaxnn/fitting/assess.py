"""Turns cross-fitted held-out predictions into the aggregates that a model keeps."""

import numpy as np
import pandas as pd

from jaxnn.core.null_model import null_model
from jaxnn.core.rows import Rows, thin
from jaxnn.encoders.encoding import learn_response_scale, unscaled_response
from jaxnn.families import Family
from jaxnn.fitting.calibrate import calibrate
from jaxnn.fitting.held_out import Stack
from jaxnn.fitting.sample import Sample
from jaxnn.results.assessment import Assessment
from jaxnn.results.diagnostics import diagnose
from jaxnn.results.scorer import as_cost, mean_and_error
from jaxnn.tables.folds import Fold
from jaxnn.tables.operations import run

MOST_JACKKNIFE_PARTS = 10
ROWS_FOR_SHARED = 20_000
FARTHEST_MOVE = 8  # of a logarithm, which a class or an interval without rows would take to −∞


def assess(stack: Stack, network: np.ndarray, linear: np.ndarray | None) -> Assessment:
    """`network` and `linear` are (stack, width). `linear` is None if the network is itself the linear model."""
    sample = stack.sample
    constant = np.concatenate([_constant(sample, fold) for fold in sample.folds])
    scores = {}
    errors = {}
    costs = {}
    for model, predictions in {"network": network, "linear": linear, "constant": constant}.items():
        if predictions is None:
            continue
        pooled = sample.scorer.scores(predictions, stack.y, stack.weights)
        by_fold = stack.scores_by_fold(predictions)
        scores[model] = {name: float(score) for name, score in pooled.items()}
        for name in (score.name for score in sample.family.scores if score.is_within_folds):
            mean, _ = mean_and_error(by_fold[name])
            scores[model][name] = float(np.where(np.isnan(mean), pooled[name], mean))
        errors[model] = {name: float(mean_and_error(each)[1]) for name, each in by_fold.items()}
        if "auc" in by_fold:
            errors[model]["auc"] = np.fmax(
                _auc_error_of_rows(stack, predictions), _auc_error_of_folds(stack, predictions)
            ).item()
        chosen_by = by_fold[sample.metric]
        costs[model] = np.where(np.isnan(chosen_by), np.nan, as_cost(sample.metric, chosen_by))

    unbeaten = []
    for baseline in list(costs)[1:]:
        # Paired by fold: the models meet the same easy and hard rows.
        gain, error = mean_and_error(costs[baseline] - costs["network"])
        if gain <= np.nan_to_num(error):
            unbeaten.append(baseline)
    held_out = stack.by_row(network)
    diagnostics = diagnose(sample.design.response, held_out.outputs, held_out.y, held_out.weights)
    noise = calibrate(sample, held_out)
    times_trained = sum(np.bincount(fold.train, minlength=len(sample)) for fold in sample.folds)
    return Assessment(
        len(sample.folds),
        sample.metric,
        scores,
        errors,
        tuple(unbeaten),
        diagnostics,
        noise,
        trained_share=float(np.mean(times_trained)) / len(sample.folds),
        folds_cover_rows=bool(np.all(times_trained)),
        calibration=sample.family.calibration(network, stack.y, stack.weights),
    )


@np.errstate(invalid="ignore", divide="ignore")  # a class may not occur
def _auc_error_of_rows(stack: Stack, predictions: np.ndarray) -> float:
    """From each row's influence (DeLong et al. 1988), summed within groups. A few folds can agree by luck."""
    influences = []
    for chance, is_member in zip(predictions.T, stack.y.T, strict=True):
        _, rank = np.unique(chance, return_inverse=True)
        members, others = (side * stack.weights / (side @ stack.weights) for side in (is_member, 1 - is_member))
        members_at, others_at = (np.bincount(rank, side) for side in (members, others))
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


def _auc_error_of_folds(stack: Stack, predictions: np.ndarray) -> float:
    """By the jackknife over folds. The score also ranks rows of different folds, which no single fold's score sees."""
    count = min(len(stack.folds), MOST_JACKKNIFE_PARTS)
    if count < 2:
        return np.nan
    parts = np.repeat(np.arange(len(stack.folds)) % count, [fold.stop - fold.start for fold in stack.folds])
    rests = (parts != part for part in range(count))
    scores = [stack.sample.scorer.score("auc", predictions[rest], stack.y[rest], stack.weights[rest]) for rest in rests]
    return float((count - 1) * mean_and_error(np.array(scores))[1])


def _best_sums(family: Family, rows: Rows[np.ndarray]) -> np.ndarray:
    """The one z that serves all rows best. Shared parameters start from the whole table, so they are learned anew."""
    start = null_model(family, rows).sums
    if not family.shared:
        return start
    from scipy.optimize import minimize  # which is slow to import

    _, y, (weights,), offset = thin(rows, ROWS_FOR_SHARED)

    def loss_and_gradient(sums: np.ndarray) -> tuple[float, np.ndarray]:
        z = sums[:, None] + offset
        return float(family.loss(z, y) @ weights), np.asarray(family.gradient(z, y) @ weights)

    bounds = np.column_stack([start - FARTHEST_MOVE, start + FARTHEST_MOVE])
    return np.asarray(minimize(loss_and_gradient, start, jac=True, bounds=bounds).x)


def _constant(sample: Sample, fold: Fold) -> np.ndarray:
    """What the family's model without predictors, learned from a fold's training rows, says of its held-out rows."""
    family = sample.family.simplest()
    train = sample.cases.take(fold.train)
    response = learn_response_scale(family, train) if sample.is_scaled else unscaled_response(family.width)
    offset = response.offset(sample.cases.predictors, family)
    if offset is None:
        offset = np.zeros((family.sums, len(sample)))
    rows = Rows(
        offset[:0, fold.train],
        response.targets(family, train.y),
        sample.loss_weights(train)[None],
        offset[:, fold.train],
    )
    z = _best_sums(family, rows)[:, None] + offset[:, fold.test]
    return np.asarray(run((*family.link, *response.operations), z)).T
