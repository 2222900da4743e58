"""Turns cross-fitted held-out outputs into the aggregates that a model keeps."""

import numpy as np

from jaxnn.fitting.calibrate import calibrate
from jaxnn.fitting.held_out import Stack
from jaxnn.fitting.sample import Sample
from jaxnn.results.diagnostics import diagnose
from jaxnn.results.fitted import Assessment
from jaxnn.results.scores import as_cost, mean_and_error

MOST_JACKKNIFE_PARTS = 10


def assess(stack: Stack, network: np.ndarray, linear: np.ndarray | None) -> Assessment:
    """`network` and `linear` are (stack, outputs). `linear` is None if the network is itself the linear model."""
    sample = stack.sample
    constant = np.concatenate([_constant(sample, fold.train, fold.test) for fold in sample.folds])
    models = {"network": network, "linear": linear, "constant": constant}
    scores, errors, costs = {}, {}, {}
    for model, outputs in models.items():
        if outputs is not None:
            by_fold = stack.scores_by_fold(outputs)
            scores[model] = {
                name: float(s) for name, s in sample.scorer.scores(outputs, stack.y, stack.weights).items()
            }
            errors[model] = {name: float(mean_and_error(s)[1]) for name, s in by_fold.items()}
            if "auc" in by_fold:
                errors[model]["auc"] = _auc_error(stack, outputs)
            costs[model] = np.where(
                np.isnan(by_fold[sample.metric]), np.nan, as_cost(sample.metric, by_fold[sample.metric])
            )
    unbeaten = []
    for baseline in list(costs)[1:]:
        # Paired by fold: the models meet the same easy and hard rows.
        gain, error = mean_and_error(costs[baseline] - costs["network"])
        if gain <= np.nan_to_num(error):
            unbeaten.append(baseline)
    held_out = stack.by_row(network)
    diagnostics = diagnose(sample.design.response, held_out.outputs, held_out.y, held_out.weights)
    noise = calibrate(sample, held_out)
    return Assessment(len(sample.folds), sample.metric, scores, errors, tuple(unbeaten), diagnostics, noise)


def _auc_error(stack: Stack, outputs: np.ndarray) -> float:
    """By the jackknife over folds. The score also ranks rows of different folds, which no single fold's score sees."""
    count = min(len(stack.folds), MOST_JACKKNIFE_PARTS)
    if count < 2:
        return np.nan
    parts = np.repeat(np.arange(len(stack.folds)) % count, [fold.stop - fold.start for fold in stack.folds])
    rests = (parts != part for part in range(count))
    scores = [stack.sample.scorer.score("auc", outputs[rest], stack.y[rest], stack.weights[rest]) for rest in rests]
    return float((count - 1) * mean_and_error(np.array(scores))[1])


def _constant(sample: Sample, train: np.ndarray, test: np.ndarray) -> np.ndarray:
    """The outputs at `test` of the model with no predictors that suits the loss, learned from `train`."""
    loss, offset = sample.scorer.loss, sample.predictors.offset
    y, weights = sample.y[train], sample.training_weights(sample.y[train], sample.weights[train])
    offset = np.zeros((len(sample.y), 1)) if offset is None or sample.design.response.classes else offset[:, None]
    if loss == "poisson":
        return np.exp(offset[test]) * (weights @ y) / (weights @ np.exp(offset[train]))
    if level := 0.5 if loss == "absolute" else loss if isinstance(loss, float) else None:
        return offset[test] + np.quantile(y - offset[train], level, axis=0, weights=weights, method="inverted_cdf")
    return offset[test] + weights @ (y - offset[train])
