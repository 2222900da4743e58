"""Conformal prediction intervals: held-out residuals' quantiles, stretched by the noise's scale at each row.

Learns each response's `Noise` from its held-out residuals: their scale, then their quantiles in its units.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jaxnn.ensemble.member import Ensemble
from jaxnn.ensemble.out_of_fold import CvPredictions
from jaxnn.errors import SettingError
from jaxnn.families import Family
from jaxnn.features.dataset import Dataset
from jaxnn.features.design import Predictors
from jaxnn.stats.moments import effective_rows
from jaxnn.stats.sampling import sample_rows
from jaxnn.uncertainty.extrapolation import extrapolation_margins
from jaxnn.uncertainty.variance import (
    LearnedScale,
    Noise,
    NoiseScale,
    NoiseTerm,
    choose_scale,
    make_bases,
    noise_features,
)

MOST_ROWS = 20_000
MOST_QUANTILES = 199
FEWEST_ROWS = 50  # with fewer the scale is constant
CROSS_FITS = 5
POWERS = np.linspace(1, 1.5, 11)


def conformal_interval(
    ensemble: Ensemble,
    family: Family,
    noises: Sequence[Noise],
    predictors: Predictors,
    level: float,
    folds_cover_rows: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """The lower and the upper bound, each (rows, responses), between which a share `level` of new responses fall."""
    _require_rows(noises[0].rows if noises else 0, level)
    predictions = ensemble.predict(predictors)
    centers = others = predictions
    # The residuals are those of the folds' networks, and say nothing of one that was refitted. As in CV+ (Barber et
    # al. 2021) they are laid around the networks that made them: what most of their intervals hold, the median's holds.
    if ensemble.before_refit and folds_cover_rows:
        centers = others = np.median(ensemble.predict_by_fold(predictors), 0)
    elif ensemble.before_refit:  # no fold knows all that the model does, so the interval holds its own and a fold's
        others = ensemble.predict_by_fold(predictors)[-1]
    features = noise_features(predictors, centers)
    scales = family.noise_scale(centers) * np.column_stack([noise.scale(features) for noise in noises])
    margins = extrapolation_margins(ensemble, predictors, predictions)
    multiples = np.array([_multiples(noise, level) for noise in noises]).T
    lower = np.minimum(centers, others) + margins.stretch * scales * multiples[0] - margins.below
    upper = np.maximum(centers, others) + margins.stretch * scales * multiples[1] + margins.above
    lowest = [0 if noise.is_never_negative else -np.inf for noise in noises]
    return np.clip(np.maximum(lower, lowest), *family.bounds), np.clip(np.maximum(upper, lowest), *family.bounds)


def _rows_needed(chance: float) -> int:
    """The fewest rows whose largest is passed by a new one with at most this chance."""
    return math.ceil(1 / chance - 1 - 1e-6)


def _require_rows(rows: int, level: float) -> None:
    if rows < (needed := max(_rows_needed(1 - level), 1)):
        raise SettingError(
            f"level={level} needs {needed:,} held-out rows, but this model's intervals rest on {rows:,}. "
            f"Give a level of at most {math.floor(1e4 * rows / (rows + 1)) / 1e4}, or fit on more rows."
        )


def _multiples(noise: Noise, level: float) -> np.ndarray:
    """The ends of the interval in units of the scale. Each tail gets half of the misses, so skew is followed."""
    tail = (1 - level) / 2
    if noise.rows < _rows_needed(tail):  # too few rows to bound each tail, but enough to bound both together
        return np.abs(noise.quantiles).max() * np.array([-1, 1])
    return np.interp(math.log(tail / (1 - tail)) * np.array([1, -1]), noise.logits, noise.quantiles)


def calibrate(dataset: Dataset, held_out: CvPredictions) -> tuple[Noise, ...]:
    """One `Noise` for each response. Empty for classes, and if no row has a held-out prediction."""
    rows = np.flatnonzero(np.isfinite(held_out.outputs).all(1) & (held_out.weights > 0))
    if dataset.design.response.classes or dataset.family.lacks_intervals or not len(rows):
        return ()
    rows = rows[sample_rows(len(rows), MOST_ROWS, dataset.seed)]
    features = noise_features(dataset.predictors.take(rows), held_out.outputs[rows])
    bases = make_bases(features) if len(rows) >= FEWEST_ROWS else None
    parts = _parts(dataset, rows)
    noises = []
    for response, y in enumerate(held_out.y[rows].T):
        at = len(dataset.design.columns) + response  # where its prediction is among the features
        residuals = y - features[at]
        natural = dataset.family.noise_scale(features[at])
        learned = choose_scale(bases, features, np.abs(residuals / natural), parts)
        if bases and (power := _balancing_power(residuals, natural * learned.cross_fitted)) != 1:
            learned = _raised(learned, power)
            # The family's own scale takes the power too.
            logs = (power - 1) * np.log(dataset.family.noise_scale(bases.knots[at]))
            if logs.any():
                learned = _with_term(learned, NoiseTerm(at, bases.knots[at], np.append(logs, 0)), features[at])
        noise = _with_quantiles(learned.scale, residuals / (natural * learned.cross_fitted), held_out.weights[rows])
        noises.append(replace(noise, is_never_negative=bool(dataset.is_never_negative[response])))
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


def _parts(dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    """The part of the cross-fit that each row is in. The folds keep groups whole, so they serve if there are enough."""
    parts = np.zeros(len(dataset), int)
    for position, fold in enumerate(dataset.folds):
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
