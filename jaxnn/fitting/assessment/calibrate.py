"""Learns each response's `Noise` from its held-out residuals: their scale, then their quantiles in its units."""

from dataclasses import replace

import numpy as np

from jaxnn.fitting.assessment.noise_bins import make_bases
from jaxnn.fitting.assessment.noise_scale import LearnedScale, choose_scale
from jaxnn.fitting.sample import Sample
from jaxnn.results.assessment import HeldOut
from jaxnn.results.diagnostics import effective_rows
from jaxnn.results.noise import Noise, NoiseScale, NoiseTerm, noise_features

MOST_ROWS = 20_000
MOST_QUANTILES = 199
FEWEST_ROWS = 50  # with fewer the scale is constant
CROSS_FITS = 5
POWERS = np.linspace(1, 1.5, 11)


def calibrate(sample: Sample, held_out: HeldOut) -> tuple[Noise, ...]:
    """One `Noise` for each response. Empty for classes, and if no row has a held-out prediction."""
    rows = np.flatnonzero(np.isfinite(held_out.outputs).all(1) & (held_out.weights > 0))
    if sample.design.response.classes or sample.family.lacks_intervals or not len(rows):
        return ()
    if len(rows) > MOST_ROWS:
        rows = np.sort(np.random.default_rng(sample.seed).choice(rows, MOST_ROWS, replace=False))
    features = noise_features(sample.cases.predictors.take(rows), held_out.outputs[rows])
    bases = make_bases(features) if len(rows) >= FEWEST_ROWS else None
    parts = _parts(sample, rows)
    noises = []
    for response, y in enumerate(held_out.y[rows].T):
        at = len(sample.design.columns) + response  # where its prediction is among the features
        residuals = y - features[at]
        natural = sample.family.noise_scale(features[at])
        learned = choose_scale(bases, features, np.abs(residuals / natural), parts)
        if bases and (power := _balancing_power(residuals, natural * learned.cross_fitted)) != 1:
            learned = _raised(learned, power)
            # The family's own scale takes the power too.
            logs = (power - 1) * np.log(sample.family.noise_scale(bases.knots[at]))
            if logs.any():
                learned = _with_term(learned, NoiseTerm(at, bases.knots[at], np.append(logs, 0)), features[at])
        noise = _with_quantiles(learned.scale, residuals / (natural * learned.cross_fitted), held_out.weights[rows])
        noises.append(replace(noise, is_never_negative=bool(sample.is_never_negative[response])))
    return tuple(noises)


def _raised(learned: LearnedScale, power: float) -> LearnedScale:
    terms = tuple(replace(term, logs=power * term.logs) for term in learned.scale.terms)
    return LearnedScale(NoiseScale(power * learned.scale.level, terms), learned.cross_fitted**power)


def _with_term(learned: LearnedScale, term: NoiseTerm, values: np.ndarray) -> LearnedScale:
    scale = replace(learned.scale, terms=(*learned.scale.terms, term))
    return LearnedScale(scale, learned.cross_fitted * np.exp(term(values)))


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
