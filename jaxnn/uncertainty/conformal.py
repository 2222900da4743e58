"""Conformal prediction: intervals, quantiles and the distribution function, from the out-of-fold residuals.

Each residual is divided by a scale that was learned without its row (`variance.py`). The quantiles of those ratios,
times a new row's scale, make its predictive distribution (Lei et al. 2018; Vovk et al. 2019).
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jaxnn._utils.arrays import logistic
from jaxnn.ensemble.member import Ensemble
from jaxnn.ensemble.out_of_fold import CvPredictions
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

MAX_ROWS = 20_000
MAX_QUANTILES = 199
MIN_ROWS = 50  # with fewer the scale is constant
CROSS_FITS = 5
CDF_POINTS = 401
REACH = 0.75  # of the scale, which is about the residuals' quartile
POWERS = np.linspace(1, 1.5, 11)


class PredictiveDistribution:
    """The conformal distribution of each response in each of some new rows."""

    def __init__(
        self, ensemble: Ensemble, family: Family, noises: Sequence[Noise], rows: Predictors, folds_cover_rows: bool
    ) -> None:
        self.noises = noises
        predictions = ensemble.predict(rows)
        # The residuals are those of the folds' networks, and say nothing of one that was refitted. As in CV+ (Barber
        # et al. 2021) they are laid around the networks that made them.
        by_fold = ensemble.predict_by_fold(rows) if ensemble.before_refit else predictions[None]
        center = np.median(by_fold, 0) if folds_cover_rows else predictions
        features = noise_features(rows, center)
        scale = family.noise_scale(center) * np.column_stack([noise.scale(features) for noise in noises])
        if folds_cover_rows:  # a refitted network that strays far from its folds' draws the distribution after it
            reach = scale * [np.inf if noise.reach is None else noise.reach for noise in noises]
            other = center.clip(predictions - reach, predictions + reach)
        else:  # no fold knows all that the model does
            other = by_fold[-1]
        margins = extrapolation_margins(ensemble, rows, predictions)
        self.center = center
        self.low_center = np.minimum(center, other) - margins.below
        self.high_center = np.maximum(center, other) + margins.above
        self.scale = margins.stretch * scale
        self.lowest = np.array([0 if noise.is_never_negative else family.bounds[0] for noise in noises])
        self.highest = family.bounds[1]

    def quantiles(self, probabilities: np.ndarray) -> np.ndarray:
        """(rows, responses, probabilities). They never cross, and those of whole numbers are whole."""
        quantiles = np.stack([self._continuous(response, probabilities) for response in range(len(self.noises))], 1)
        is_whole = np.array([noise.is_whole for noise in self.noises])[:, None]
        return np.where(is_whole, np.ceil(quantiles - 0.5), quantiles).clip(self.lowest[:, None], self.highest) + 0.0

    def cdf(self, limits: np.ndarray) -> np.ndarray:
        """P(y ≤ limit), the inverse of `quantiles`: (rows, responses, limits)."""
        each = []
        for response, noise in enumerate(self.noises):
            extreme = np.abs(noise.logits).max()
            probabilities = np.union1d(logistic(np.linspace(-extreme, extreme, CDF_POINTS)), [0.25, 0.75])
            curves = self._continuous(response, probabilities)
            edges = np.floor(limits) + 0.5 if noise.is_whole else limits
            chances = np.array([np.interp(edges, curve, probabilities, 0, 1) for curve in curves])
            chances = chances.reshape(len(curves), len(limits))
            each.append(np.where(limits < self.lowest[response], 0, np.where(limits >= self.highest, 1, chances)))
        return np.stack(each, 1)

    def _continuous(self, response: int, probabilities: np.ndarray) -> np.ndarray:
        """One response's quantiles before rounding and clipping. From the quartiles out, the margins count in full."""
        center, low, high = (one[:, response, None] for one in (self.center, self.low_center, self.high_center))
        side = np.clip(4 * probabilities - 2, -1, 1)
        shifted = np.where(side < 0, center - side * (low - center), center + side * (high - center))
        return shifted + self.scale[:, response, None] * _standard_quantiles(self.noises[response], probabilities)


def supported_level(noises: Sequence[Noise]) -> float:
    """The highest level of an interval: a new residual is smaller than the largest of n with chance n / (n + 1)."""
    rows = noises[0].rows if noises else 0
    return rows / (rows + 1)


def _standard_quantiles(noise: Noise, probabilities: np.ndarray) -> np.ndarray:
    """Quantiles in units of the scale. Where the rows are too few to bound each tail, both are bounded together."""
    tails = np.minimum(probabilities, 1 - probabilities)
    quantiles = np.interp(np.log(probabilities / (1 - probabilities)), noise.logits, noise.quantiles)
    farthest = np.sign(probabilities - 0.5) * np.abs(noise.quantiles).max()
    return np.where(tails * (noise.rows + 1) < 1 - 1e-6, farthest, quantiles)


def calibrate(dataset: Dataset, held_out: CvPredictions) -> tuple[Noise, ...]:
    """Learns the `Noise` of each response from its out-of-fold residuals. Empty for classes."""
    rows = np.flatnonzero(np.isfinite(held_out.outputs).all(1) & (held_out.weights > 0))
    if dataset.design.response.classes or dataset.family.lacks_intervals or not len(rows):
        return ()
    rows = rows[sample_rows(len(rows), MAX_ROWS, dataset.seed)]
    features = noise_features(dataset.predictors.take(rows), held_out.outputs[rows])
    bases = make_bases(features) if len(rows) >= MIN_ROWS else None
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
        is_never_negative = bool(dataset.is_never_negative[response])
        noises.append(replace(noise, is_never_negative=is_never_negative, is_whole=not (y % 1).any(), reach=REACH))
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
    """The quantiles of n scores, with the finite-sample correction: a new one is below the k-th in k of n + 1."""
    typical = float(np.median(np.abs(scores)) or 1)  # so that the rounding below does not depend on the unit
    scale = replace(scale, level=scale.level + np.log(typical))
    scores = scores / typical
    order = scores.argsort()
    rows = round(effective_rows(weights))
    shares = weights[order] / weights.sum()
    logits = np.linspace(-1, 1, np.clip(rows // 4, 3, MAX_QUANTILES)) * np.log(rows)
    ranks = (rows + 1) / (1 + np.exp(-logits))
    quantiles = np.interp((ranks - 0.5) / rows, shares.cumsum() - shares / 2, scores[order])
    # Rounded outwards, so that not even the extremes are a row's own residual.
    return Noise(scale, rows, logits, np.where(logits < 0, np.floor(100 * quantiles), np.ceil(100 * quantiles)) / 100)
