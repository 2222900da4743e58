"""Learns a response's `Noise` from its held-out residuals.

The logarithm of a residual's typical size is an additive model, fitted as a gamma regression. Each feature is cut into
bins, whose values have a Gaussian prior: a random walk along a number, and independent draws for a category. That
follows trends, steps and U shapes alike. Features enter one at a time, while the evidence outweighs their number.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxnn.fitting.sample import Sample
from jaxnn.results.assessment import HeldOut
from jaxnn.results.diagnostics import bin_starts, effective_rows
from jaxnn.results.noise import Noise, NoiseScale, NoiseTerm, noise_features

MOST_ROWS = 20_000
MOST_BINS = 30
MOST_TERMS = 6
MOST_QUANTILES = 199
FEWEST_ROWS = 50  # with fewer the scale is constant
FEWEST_IN_BIN = 10
CROSS_FITS = 5
SWEEPS = 6
OUTLIER = 4.0  # times the scale: a larger residual counts as this large, so that no single row bends the scale
PRIOR_VARIANCES = np.array([0.1, 0.3, 1.0, 3.0, 10.0])  # of the change in log scale from end to end of a feature
POWERS = np.linspace(1, 1.5, 11)


class Bases(NamedTuple):
    """For each feature, functions of its bins that are orthonormal over the rows and independent under the prior."""

    knots: list[np.ndarray]
    bins: np.ndarray  # (features, rows); the last bin is for gaps and rare levels
    functions: np.ndarray  # (features, bins, functions)
    variances: np.ndarray  # (features, functions)


def calibrate(sample: Sample, held_out: HeldOut) -> tuple[Noise, ...]:
    """One `Noise` for each response. Empty for classes, and if no row has a held-out prediction."""
    rows = np.flatnonzero(np.isfinite(held_out.outputs).all(1) & (held_out.weights > 0))
    if sample.design.response.classes or sample.family.lacks_intervals or not len(rows):
        return ()
    if len(rows) > MOST_ROWS:
        rows = np.sort(np.random.default_rng(sample.seed).choice(rows, MOST_ROWS, replace=False))
    features = noise_features(sample.cases.predictors.take(rows), held_out.outputs[rows])
    bases = _bases(features) if len(rows) >= FEWEST_ROWS else None
    parts = _parts(sample, rows)
    noises = []
    for response, y in enumerate(held_out.y[rows].T):
        at = len(sample.design.columns) + response  # where its prediction is among the features
        residuals = y - features[at]
        natural = sample.family.noise_scale(features[at])
        scale, cross_fitted = _choose_scale(bases, features, np.abs(residuals / natural), parts)
        if bases and (power := _balancing_power(residuals, natural * cross_fitted)) != 1:
            terms = [replace(term, logs=power * term.logs) for term in scale.terms]
            cross_fitted = cross_fitted**power
            logs = (power - 1) * np.log(sample.family.noise_scale(bases.knots[at]))
            if logs.any():  # the family's own scale takes the power too
                terms.append(NoiseTerm(at, bases.knots[at], np.append(logs, 0)))
                cross_fitted *= np.exp(terms[-1](features[at]))
            scale = NoiseScale(power * scale.level, tuple(terms))
        noise = _with_quantiles(scale, residuals / (natural * cross_fitted), held_out.weights[rows])
        noises.append(replace(noise, is_never_negative=bool(sample.is_never_negative[response])))
    return tuple(noises)


def _balancing_power(residuals: np.ndarray, scale: np.ndarray) -> float:
    """The least power of the scale at which the quiet and the noisy half have as many residuals in the tails.

    Smoothing flattens a step in the noise, and small counts have short tails: both favour the quiet half.
    """
    relative = scale / np.median(scale)
    rows = len(scale)
    half = np.sign(relative - 1) - np.sign(relative - 1).mean()
    in_tail = np.interp(np.abs(2 * (np.arange(rows) + 0.5) / rows - 1), [0.8, 0.98], [0, 1])  # by rank
    excess = half[(residuals / relative ** POWERS[:, None]).argsort(1)] @ in_tail / (in_tail.std() * np.sqrt(rows))
    return float(POWERS[np.maximum(np.abs(excess), 0.5).argmin()])  # half a standard error is near enough


def _parts(sample: Sample, rows: np.ndarray) -> np.ndarray:
    """The part of the cross-fit that each row is in. The folds keep groups whole, so they serve if there are enough."""
    parts = np.zeros(len(sample), int)
    for position, fold in enumerate(sample.folds):
        parts[fold.test] = position % CROSS_FITS
    return parts[rows] if len(np.unique(parts[rows])) > 2 else np.arange(len(rows)) % CROSS_FITS


def _choose_scale(
    bases: Bases | None, features: Sequence[np.ndarray], sizes: np.ndarray, parts: np.ndarray
) -> tuple[NoiseScale, np.ndarray]:
    """The scale, and at each row one learned without that row. A constant, unless a varying one predicts better."""
    typical = float(np.median(sizes) or sizes.mean() or 1)
    sizes = np.maximum(sizes, typical / 100)
    constant = NoiseScale(float(np.log(typical)), ()), np.full(len(sizes), typical)
    if bases is None or not (scale := _fit_scale(bases, sizes, np.ones(len(sizes), bool))).terms:
        return constant
    cross_fitted = np.empty(len(sizes))
    for part in np.unique(parts):
        cross_fitted[parts == part] = _fit_scale(bases, sizes, parts != part)(features)[parts == part]
    helps = _cost(sizes, cross_fitted) < _cost(sizes, np.exp(_level(sizes)))
    return (scale, cross_fitted) if helps else constant


def _cost(sizes: np.ndarray, scale: np.ndarray | float) -> float:
    """The gamma regression's loss, which past `OUTLIER` grows only as a logarithm."""
    ratios = sizes / scale
    return float(
        np.mean(np.log(scale) + np.minimum(ratios, OUTLIER) + OUTLIER * np.log(np.maximum(ratios / OUTLIER, 1)))
    )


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
    terms = (
        NoiseTerm(f, bases.knots[f], (bases.functions[f] @ c)[[*range(len(bases.knots[f])), -1]])
        for f, c in coefficients.items()
    )
    return NoiseScale(float(level), tuple(terms))


def _evidence(estimates: np.ndarray, variance: float, variances: np.ndarray) -> np.ndarray:
    """The log Bayes factor against no effect, for each of `PRIOR_VARIANCES` on the last axis."""
    ratio = PRIOR_VARIANCES[:, None] * variances[..., None, :] / variance
    return (estimates[..., None, :] ** 2 / variance * ratio / (1 + ratio) - np.log1p(ratio)).sum(-1) / 2


def _bases(features: Sequence[np.ndarray]) -> Bases:
    rows = len(features[0])
    most = min(rows // FEWEST_IN_BIN, MOST_BINS)
    knots, bins = zip(*((_cut if v.dtype.kind == "f" else _group)(v, most) for v in features), strict=True)
    width = max(map(len, knots)) + 1
    codes = np.array(bins) % width
    shares = np.array([np.bincount(one, minlength=width) for one in codes]) / rows
    # The prior variance of the difference between two bins: for a number, the share of the rows that lie between them.
    place = shares.cumsum(1) - shares / 2
    is_ordered = np.array([v.dtype.kind == "f" for v in features])[:, None] & (np.arange(width) < width - 1)
    between = np.abs(place[:, :, None] - place[:, None, :])
    apart = np.where(is_ordered[:, :, None] & is_ordered[:, None, :], between, (1 - np.eye(width)) / 3)
    roots = np.sqrt(shares)[:, :, None]
    centring = roots * (np.eye(width) - shares[:, None, :])
    variances, vectors = np.linalg.eigh(centring @ (-apart / 2) @ centring.swapaxes(1, 2))
    return Bases(list(knots), codes, vectors / np.where(roots > 0, roots, np.inf), np.maximum(variances, 0))


def _cut(values: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The means of bins that hold about as many rows each, and each row's bin, or -1."""
    ordered = np.sort(values[~np.isnan(values)])
    starts = np.array(bin_starts(ordered, np.arange(1, most) * len(ordered) // most, FEWEST_IN_BIN), int)
    means = np.add.reduceat(ordered, starts) / np.diff(starts, append=len(ordered))
    return means, np.where(np.isnan(values), -1, np.searchsorted(ordered[starts], values, "right") - 1)


def _group(codes: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The commonest levels, and each row's position among them, or -1."""
    levels, counts = np.unique(codes, return_counts=True)
    common = np.sort(levels[np.argsort(-counts, kind="stable")[: 2 * most]])
    return common, np.where(np.isin(codes, common), np.searchsorted(common, codes), -1)


def _with_quantiles(scale: NoiseScale, scores: np.ndarray, weights: np.ndarray) -> Noise:
    """Of n scores, a new one falls below the k-th with chance k / (n + 1): that is the finite-sample correction."""
    order = scores.argsort()
    rows = round(effective_rows(weights))
    shares = weights[order] / weights.sum()
    logits = np.linspace(-1, 1, np.clip(rows // 4, 3, MOST_QUANTILES)) * np.log(rows)
    ranks = (rows + 1) / (1 + np.exp(-logits))
    quantiles = np.interp((ranks - 0.5) / rows, shares.cumsum() - shares / 2, scores[order])
    # Rounded outwards, so that not even the extremes are a row's own residual.
    return Noise(scale, rows, logits, np.where(logits < 0, np.floor(100 * quantiles), np.ceil(100 * quantiles)) / 100)
