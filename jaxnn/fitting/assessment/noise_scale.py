"""How large the noise is at each row.

The logarithm of a residual's typical size is an additive model, fitted as a gamma regression. Features enter one at a
time, while the evidence outweighs their number.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxnn.fitting.assessment.noise_bins import Bases
from jaxnn.results.noise import NoiseScale, NoiseTerm

MOST_TERMS = 6
SWEEPS = 6
OUTLIER = 4.0  # times the scale: a larger residual counts as this large, so that no single row bends the scale
PRIOR_VARIANCES = np.array([0.1, 0.3, 1.0, 3.0, 10.0])  # of the change in log scale from end to end of a feature


class LearnedScale(NamedTuple):
    scale: NoiseScale
    cross_fitted: np.ndarray  # at each row, the value of one that was learned without that row


def choose_scale(
    bases: Bases | None, features: Sequence[np.ndarray], sizes: np.ndarray, parts: np.ndarray
) -> LearnedScale:
    """A constant, unless a varying scale predicts the residuals' `sizes` better in each of `parts` from the others."""
    typical = float(np.median(sizes) or sizes.mean() or 1)
    sizes = np.maximum(sizes, typical / 100)
    constant = LearnedScale(NoiseScale(float(np.log(typical)), ()), np.full(len(sizes), typical))
    if bases is None:
        return constant
    scale = _fit_scale(bases, sizes, np.ones(len(sizes), bool))
    if not scale.terms:
        return constant
    cross_fitted = np.empty(len(sizes))
    for part in np.unique(parts):
        cross_fitted[parts == part] = _fit_scale(bases, sizes, parts != part)(features)[parts == part]
    helps = _cost(sizes, cross_fitted) < _cost(sizes, np.exp(_level(sizes)))
    return LearnedScale(scale, cross_fitted) if helps else constant


def _cost(sizes: np.ndarray, scale: np.ndarray | float) -> float:
    """The gamma regression's loss, which past `OUTLIER` grows only as a logarithm."""
    ratios = sizes / scale
    beyond = OUTLIER * np.log(np.maximum(ratios / OUTLIER, 1))
    return float(np.mean(np.log(scale) + np.minimum(ratios, OUTLIER) + beyond))


def _level(sizes: np.ndarray) -> float:
    """The logarithm of the best constant scale."""
    level = np.log(np.median(sizes))
    for _ in range(SWEEPS):
        level += np.log(np.minimum(sizes / np.exp(level), OUTLIER).mean())
    return float(level)


def _fit_scale(bases: Bases, sizes: np.ndarray, among: np.ndarray) -> NoiseScale:
    """Forward selection on the rows `among`, with Fisher scoring of one term at a time."""
    bins = bases.bins[:, among]
    sizes = sizes[among]
    count, width = bases.variances.shape
    level = _level(sizes)
    coefficients: dict[int, np.ndarray] = {}
    logs = np.full(len(sizes), level)

    def pull(features: np.ndarray) -> tuple[np.ndarray, float]:
        """How far each function's coefficient should move, and the variance of that estimate."""
        errors = np.minimum(sizes / np.exp(logs), OUTLIER) - 1
        sums = np.array([np.bincount(bins[feature], errors, width) for feature in features])
        steps = np.einsum("fb,fbk->fk", sums, bases.functions[features]) / len(sizes)
        return steps, max(float(errors @ errors) / len(sizes), 1e-3) / len(sizes)

    while len(coefficients) < MOST_TERMS:
        evidence = _evidence(*pull(np.arange(count)), bases.variances).max(-1)
        evidence[list(coefficients)] = -np.inf
        if evidence.max() < np.log(count):
            break
        coefficients[int(evidence.argmax())] = np.zeros(width)
        for feature in SWEEPS * list(reversed(coefficients)):
            (step,), variance = pull(np.array([feature]))
            old = coefficients[feature]
            variances = bases.variances[feature]
            prior = PRIOR_VARIANCES[_evidence(old + step, variance, variances).argmax()] * variances
            coefficients[feature] = (old + step) * prior / (prior + variance)
            logs += (bases.functions[feature] @ (coefficients[feature] - old))[bins[feature]]
            shift = np.log(np.minimum(sizes / np.exp(logs), OUTLIER).mean())
            level += shift
            logs += shift
    return NoiseScale(float(level), tuple(_term(bases, feature, own) for feature, own in coefficients.items()))


def _term(bases: Bases, feature: int, coefficients: np.ndarray) -> NoiseTerm:
    knots = bases.knots[feature]
    logs = bases.functions[feature] @ coefficients
    return NoiseTerm(feature, knots, np.append(logs[: len(knots)], logs[-1]))


def _evidence(estimates: np.ndarray, variance: float, variances: np.ndarray) -> np.ndarray:
    """The log Bayes factor against no effect, for each of `PRIOR_VARIANCES` on the last axis."""
    ratio = PRIOR_VARIANCES[:, None] * variances[..., None, :] / variance
    return (estimates[..., None, :] ** 2 / variance * ratio / (1 + ratio) - np.log1p(ratio)).sum(-1) / 2
