"""Conformal prediction: intervals, quantiles and the distribution function, from the out-of-fold residuals.

Each residual is divided by a scale that was learned without its row (`variance.py`). The quantiles of those ratios,
times a new row's scale, make its predictive distribution (Lei et al. 2018; Vovk et al. 2019).

For counts, the residuals are a negative binomial's quantile residuals, and its quantile function takes them back to
counts. That is distributional conformal prediction (Chernozhukov, Wüthrich and Zhu 2021).

Residuals say nothing of extrapolation, so the distribution is widened for a row with an unseen level, a new gap, or a
value beyond the training range.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxnn._utils.arrays import logistic
from jaxnn.data.levels import UNSEEN
from jaxnn.ensemble.member import Ensemble
from jaxnn.ensemble.out_of_fold import CvPredictions
from jaxnn.families import Family
from jaxnn.families.glm import NegativeBinomial, Poisson
from jaxnn.features.base import Encoder
from jaxnn.features.dataset import Dataset
from jaxnn.features.design import Predictors
from jaxnn.features.numeric import Extent
from jaxnn.stats.moments import NORMAL_MAD, effective_rows
from jaxnn.stats.sampling import sample_rows
from jaxnn.uncertainty.variance import (
    Bases,
    LearnedScale,
    Noise,
    NoiseScale,
    NoiseTerm,
    choose_scale,
    fit_count_noise,
    make_bases,
    noise_features,
)

MAX_ROWS = 20_000
MAX_QUANTILES = 199
MIN_ROWS = 50  # with fewer the scale is constant
CROSS_FITS = 5
CDF_POINTS = 401
MAX_SHIFT = 0.75  # of a prediction from its distribution's centre, in scales; a scale is about the residuals' quartile
POWERS = np.linspace(1, 1.5, 11)  # to which the learned scale may be raised
DRAWS = 8  # quantile residuals for each row, so that little depends on their randomness
MAX_COUNT = 2**53  # beyond it, every float is whole
MAX_COUNT_LOGIT = 30.0  # of a count's distribution function
RANGE_TOLERANCE = 0.1  # of a column's range: how far beyond its ends a value is not yet extrapolated
MAX_STEEPENING = 1.5  # of a trend beyond the range, over its slope within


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
        self.learned_scale = np.column_stack([noise.scale(features) for noise in noises])
        deviations = [
            noise.counts.deviation(mean) if noise.counts else family.noise_scale(mean)
            for noise, mean in zip(noises, center.T, strict=True)
        ]
        self.scale = np.column_stack(deviations) * self.learned_scale
        if folds_cover_rows:  # a refitted network that strays far from its folds' draws the distribution after it
            shift = self.scale * [np.inf if noise.max_shift is None else noise.max_shift for noise in noises]
            other = center.clip(predictions - shift, predictions + shift)
        else:  # some rows trained no fold: centre on the final model, and stretch to the last fold's prediction
            other = by_fold[-1]
        margins = _extrapolation_margins(ensemble, rows, predictions)
        # The lower tail lies around `low_center` and the upper around `high_center`. For most rows all three are equal.
        self.center = center
        self.low_center = np.minimum(center, other) - margins.below
        self.high_center = np.maximum(center, other) + margins.above
        self.stretch = margins.stretch
        self.lowest = np.array([0 if noise.is_never_negative else family.bounds[0] for noise in noises])
        self.highest = family.bounds[1]

    def quantiles(self, probabilities: np.ndarray) -> np.ndarray:
        """The quantiles, (rows, responses, probabilities). They never cross, and are whole for a whole response."""
        each = []
        for response, noise in enumerate(self.noises):
            quantile_function = self._count_quantiles if noise.counts else self._continuous_quantiles
            quantiles = quantile_function(response, probabilities)
            each.append(np.ceil(quantiles - 0.5) if noise.is_whole else quantiles)
        return np.stack(each, 1).clip(self.lowest[:, None], self.highest) + 0.0  # which turns −0 into 0

    def cdf(self, limits: np.ndarray) -> np.ndarray:
        """P(y ≤ limit), the inverse of `quantiles`: (rows, responses, limits)."""
        each = []
        for response, noise in enumerate(self.noises):
            cdf = self._count_cdf if noise.counts else self._continuous_cdf
            chances = cdf(response, limits)
            each.append(np.where(limits < self.lowest[response], 0, np.where(limits >= self.highest, 1, chances)))
        return np.stack(each, 1)

    def _centers(self, response: int) -> tuple[np.ndarray, ...]:
        return tuple(one[:, response, None] for one in (self.low_center, self.center, self.high_center))

    def _continuous_quantiles(self, response: int, probabilities: np.ndarray) -> np.ndarray:
        """One response's quantiles before rounding and clipping.

        Their centre slides from `low_center` at the lower quartile to `high_center` at the upper one.
        """
        low, center, high = self._centers(response)
        side = np.clip(4 * probabilities - 2, -1, 1)
        shifted = np.where(side < 0, center - side * (low - center), center + side * (high - center))
        scale = self.stretch * self.scale[:, response, None]
        return shifted + scale * _standard_quantiles(self.noises[response], probabilities)

    def _continuous_cdf(self, response: int, limits: np.ndarray) -> np.ndarray:
        noise = self.noises[response]
        extreme = np.abs(noise.logits).max()
        probabilities = np.union1d(logistic(np.linspace(-extreme, extreme, CDF_POINTS)), [0.25, 0.75])
        curves = self._continuous_quantiles(response, probabilities)
        edges = np.floor(limits) + 0.5 if noise.is_whole else limits
        chances = np.array([np.interp(edges, curve, probabilities, 0, 1) for curve in curves])
        return chances.reshape(len(curves), len(limits))

    def _count_quantiles(self, response: int, probabilities: np.ndarray) -> np.ndarray:
        """One count's quantiles. The mean is `low_center` in the lowest quarter and `high_center` in the highest."""
        noise = self.noises[response]
        assert noise.counts
        low, center, high = self._centers(response)
        mean = np.where(probabilities <= 0.25, low, np.where(probabilities < 0.75, center, high))
        scores = np.interp(np.log(probabilities / (1 - probabilities)), *_count_curve(noise))
        return noise.counts.quantile(mean, self.stretch * self.learned_scale[:, response, None] * scores)

    def _count_cdf(self, response: int, limits: np.ndarray) -> np.ndarray:
        noise = self.noises[response]
        assert noise.counts
        logits, scores = _count_curve(noise)
        scale = self.stretch * self.learned_scale[:, response, None]
        low, center, high = (
            logistic(np.interp(noise.counts.normal_score(mean, limits) / scale, scores, logits))
            for mean in self._centers(response)
        )
        return np.maximum.reduce([np.minimum(low, 0.25), np.minimum(center, np.nextafter(0.75, 0)), high])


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


def _count_curve(noise: Noise) -> tuple[np.ndarray, np.ndarray]:
    """Logits of probabilities, and the quantile residuals at them in units of the scale.

    Beyond what the rows can tell, the negative binomial's own tails go on, so that no count is impossible.
    """
    from scipy.special import ndtri  # which is slow to import

    # The least tail that `supported_level` allows is half of one row's share.
    outer = np.linspace(np.log(2 * noise.rows + 1), MAX_COUNT_LOGIT, MAX_QUANTILES)
    normal = -ndtri(logistic(-outer))
    tail = np.abs(noise.quantiles).max() + (normal - normal[0]) / NORMAL_MAD
    return np.concatenate([-outer[::-1], noise.logits, outer]), np.concatenate([-tail[::-1], noise.quantiles, tail])


class _Margins(NamedTuple):
    """For each row and response, how far the truth might lie from the prediction, on top of the noise."""

    below: np.ndarray
    above: np.ndarray
    stretch: np.ndarray  # of the noise itself, (rows, 1)


def _extrapolation_margins(ensemble: Ensemble, predictors: Predictors, predictions: np.ndarray) -> _Margins:
    """The margins, from predictions with training values in place of the novel cells.

    Each column's unknown cells are a doubt of their own, and the trend is one more. They add in quadrature.
    """
    below = np.zeros_like(predictions)
    above = np.zeros_like(predictions)
    stretch = np.ones((len(predictions), 1))
    farthest = np.zeros(len(predictions))
    numbers = []

    def add(rows: np.ndarray, possible: list[np.ndarray]) -> None:
        moves = np.array(possible) - predictions[rows]
        below[rows] = np.hypot(below[rows], np.minimum(moves.min(0), 0))
        above[rows] = np.hypot(above[rows], np.maximum(moves.max(0), 0))

    design = predictors.design
    offsets = {offset.name for offset in design.offsets}
    for encoder, extent, values in zip(design.encoders, design.extents, predictors.values, strict=False):
        if encoder.name in offsets:  # its effect is known, and not learned
            continue
        is_unknown = extent.is_new_gap(values)
        if encoder.has_levels:
            is_unknown |= values == UNSEEN
        if is_unknown.any() and extent.typical:
            some = predictors.take(is_unknown)
            add(is_unknown, [ensemble.predict(some.replace(encoder.name, value)) for value in extent.typical])

        if extent.ends is not None:
            numbers.append((encoder, extent))
            distance = _distance_outside(extent, values)
            farthest = np.maximum(farthest, distance)
            stretch[:, 0] += distance

    if (rows := farthest > 0).any():
        add(rows, _extrapolated(ensemble, predictors.take(rows), predictions[rows], numbers, farthest[rows]))
    return _Margins(below, above, stretch)


def _distance_outside(extent: Extent, values: np.ndarray) -> np.ndarray:
    """How far each value lies outside the training range and its tolerance, in units of that range."""
    assert extent.ends is not None
    low, high = extent.ends
    if low == high:
        return extent.is_far(values).astype(float)
    measures = extent.measured(values)
    return np.fmax(np.fmax(low - measures, measures - high) / (high - low) - RANGE_TOLERANCE, 0)


def _extrapolated(
    ensemble: Ensemble,
    rows: Predictors,
    predictions: np.ndarray,
    numbers: Sequence[tuple[Encoder, Extent]],
    distance: np.ndarray,
) -> list[np.ndarray]:
    """The predictions if the trend stopped at the edge of the training range, and if it went on.

    The trend is the slope along the line on which a row left the range, so all its columns move at once. Correlated
    columns share one effect, and one of them alone shows little of it.
    """
    paths = []
    lead = np.zeros(len(rows))  # the greatest excess of a column over its edge, in runs
    for encoder, extent in numbers:
        assert extent.ends is not None
        low, high = extent.ends
        values = extent.measured(rows.column(encoder.name))
        end = values.clip(low, high)
        excess = np.nan_to_num(values - end)  # a gap stays a gap
        run = (high - low) / 2  # over which the slope is taken
        if period := encoder.period(high - low):  # like is compared with like: a Monday in June with another
            excess = np.sign(excess) * period * np.ceil(np.abs(excess) / period)
            end = values - excess
            run = period * max(run // period, 1)
        if excess.any():
            lead = np.maximum(lead, np.abs(excess) / (run or np.inf))  # a constant column has no slope
            paths.append((encoder.name, extent, end, excess if run else 0, period))
    edge = within = rows
    for name, extent, end, excess, period in paths:
        back = excess / np.where(lead > 0, lead, 1)
        back = period * np.round(back / period) if period else back
        edge = edge.replace(name, extent.parsed(end))
        within = within.replace(name, extent.parsed(end - back))
    at_edge = ensemble.predict(edge)
    continued = at_edge + MAX_STEEPENING * (at_edge - ensemble.predict(within)) * lead[:, None]
    # The widening starts from zero at the tolerance, so that it is continuous.
    weight = np.minimum(distance / RANGE_TOLERANCE, 1)[:, None]
    return [predictions + weight * (possible - predictions) for possible in (at_edge, continued)]


def calibrate(dataset: Dataset, held_out: CvPredictions) -> tuple[Noise, ...]:
    """Learns the `Noise` of each response from its out-of-fold residuals. Empty for classes."""
    rows = np.flatnonzero(np.isfinite(held_out.outputs).all(1) & (held_out.weights > 0))
    if dataset.design.response.classes or dataset.family.lacks_intervals or not len(rows):
        return ()
    rows = rows[sample_rows(len(rows), MAX_ROWS, dataset.seed)]
    features = noise_features(dataset.predictors.take(rows), held_out.outputs[rows])
    bases = make_bases(features) if len(rows) >= MIN_ROWS else None
    parts = _cross_fit_parts(dataset, rows)
    noises = []
    weights = held_out.weights[rows]
    for response, y in enumerate(held_out.y[rows].T):
        at = len(dataset.design.columns) + response  # where its prediction is among the features
        is_whole = not (y % 1).any()
        counts = None
        if isinstance(dataset.family, Poisson | NegativeBinomial) and is_whole and y.max() < MAX_COUNT:
            counts = fit_count_noise(features[at], y, weights, dataset.seed)
            uniforms = (np.arange(DRAWS) + np.random.default_rng(dataset.seed).random((len(y), DRAWS))) / DRAWS
            residuals = counts.quantile_residuals(features[at][:, None], y[:, None], uniforms)
            learned = choose_scale(bases, features, np.abs(residuals).mean(1), parts)
        else:
            residuals = ((y - features[at]) / dataset.family.noise_scale(features[at]))[:, None]
            learned = _pearson_scale(dataset.family, bases, features, at, y - features[at], parts)
        noise = _with_quantiles(learned.scale, residuals / learned.cross_fitted[:, None], weights)
        is_never_negative = bool(dataset.is_never_negative[response])
        noises.append(
            replace(noise, is_never_negative=is_never_negative, is_whole=is_whole, max_shift=MAX_SHIFT, counts=counts)
        )
    return tuple(noises)


def _pearson_scale(
    family: Family, bases: Bases | None, features: list[np.ndarray], at: int, residuals: np.ndarray, parts: np.ndarray
) -> LearnedScale:
    """The learned scale of the Pearson residuals. `features[at]` is the prediction."""
    natural = family.noise_scale(features[at])
    learned = choose_scale(bases, features, np.abs(residuals / natural), parts)
    if bases and (power := _balancing_power(residuals, natural * learned.cross_fitted)) != 1:
        learned = _raised(learned, power)
        # The family's own scale takes the power too.
        logs = (power - 1) * np.log(family.noise_scale(bases.knots[at]))
        if logs.any():
            term = NoiseTerm(at, bases.knots[at], np.append(logs, 0))
            scale = replace(learned.scale, terms=(*learned.scale.terms, term))
            learned = LearnedScale(scale, learned.cross_fitted * np.exp(term(features[at])))
    return learned


def _raised(learned: LearnedScale, power: float) -> LearnedScale:
    terms = tuple(replace(term, logs=power * term.logs) for term in learned.scale.terms)
    return LearnedScale(NoiseScale(power * learned.scale.level, terms), learned.cross_fitted**power)


def _balancing_power(residuals: np.ndarray, scale: np.ndarray) -> float:
    """The exponent of the scale that equalises tail rates in low- and high-variance rows.

    Smoothing flattens a step in the noise, which would leave too many misses among the high-variance rows.
    """
    relative = scale / np.median(scale)
    rows = len(scale)
    half = np.sign(relative - 1) - np.sign(relative - 1).mean()
    in_tail = np.interp(np.abs(2 * (np.arange(rows) + 0.5) / rows - 1), [0.8, 0.98], [0, 1])  # by rank
    order = (residuals / relative ** POWERS[:, None]).argsort(1)
    z_scores = half[order] @ in_tail / (in_tail.std() * np.sqrt(rows))
    return float(POWERS[np.maximum(np.abs(z_scores), 0.5).argmin()])  # half a standard error is near enough


def _cross_fit_parts(dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    """The part of the cross-fit that each row is in. The folds keep groups whole, so they serve if there are enough."""
    parts = np.zeros(len(dataset), int)
    for position, fold in enumerate(dataset.folds):
        parts[fold.test] = position % CROSS_FITS
    return parts[rows] if len(np.unique(parts[rows])) > 2 else np.arange(len(rows)) % CROSS_FITS


def _with_quantiles(scale: NoiseScale, scores: np.ndarray, weights: np.ndarray) -> Noise:
    """The quantiles of n scores, with the finite-sample correction: a new one is below the k-th in k of n + 1.

    `scores` is (rows, draws), and a row's draws share its weight.
    """
    typical = float(np.median(np.abs(scores)) or 1)  # so that the rounding below does not depend on the unit
    scale = replace(scale, level=scale.level + np.log(typical))
    rows = round(effective_rows(weights))
    weights = weights.repeat(scores.shape[1])
    scores = scores.ravel() / typical
    order = scores.argsort()
    shares = weights[order] / weights.sum()
    logits = np.linspace(-1, 1, np.clip(rows // 4, 3, MAX_QUANTILES)) * np.log(rows)
    ranks = (rows + 1) / (1 + np.exp(-logits))
    quantiles = np.interp((ranks - 0.5) / rows, shares.cumsum() - shares / 2, scores[order])
    # Rounded outwards, so that not even the extremes are a row's own residual.
    rounded = np.where(logits < 0, np.floor(100 * quantiles), np.ceil(100 * quantiles)) / 100
    return Noise(scale, rows, logits, rounded)
