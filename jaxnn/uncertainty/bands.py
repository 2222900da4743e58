"""How far the true effect of a column may lie from the model's, because the model smooths and shrinks it.

The mean held-out residuals in bins of the column are that bias, plus noise. The bias gets a Gaussian prior, whose size
the residuals choose, and the posterior gives its mean and variance. As in a smoothing spline's Bayesian band (Wahba
1983; Nychka 1988), the variance stands for the bias that so many rows cannot show.

What the held-out residuals say of the model's bias along each column.

Learns a model's `BinnedResiduals` from its held-out residuals.
"""

from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxnn.ensemble.out_of_fold import CvPredictions
from jaxnn.families import Family
from jaxnn.features.dataset import Dataset
from jaxnn.metrics.diagnostics import FEWEST_IN_BIN
from jaxnn.stats.binning import Bins, commonest, level_bins, quantile_bins
from jaxnn.stats.sampling import sample_rows
from jaxnn.uncertainty.variance import MOST_BINS

MOST_CELLS = 5_000_000  # rows × columns × outputs
MOST_BINS_IN_ALL = 500_000  # bins × outputs, which bounds what they add to a model's file
MOST_LEVELS = 200
FEWEST_ROWS = 2000  # that are drawn from a large table
STEP = 0.5  # of the median residual: the distance over which a loss's curvature is measured

# The prior's sizes, as its variance over the noise's for each degree of freedom. Shrinking an estimate by a factor s
# leaves a squared bias of s (1 − s) times its noise, which residuals do not show. That is at most 1/4, the least size.
SIZES = 0.25 * 10 ** np.arange(0, 5, 0.25)
REACH = 0.1  # of the rows: the distance along a column over which a bias lasts


@dataclass(frozen=True, eq=False)
class BinnedResiduals:
    """Mean held-out residuals in bins of the columns. Each array has an entry per bin, column after column.

    Where effects multiply, a residual is relative to its bin's mean prediction.
    """

    columns: np.ndarray  # the position of the bin's column among the design's
    knots: np.ndarray  # rising within a column: the mean of a number's bin, or the code of a level
    rows: np.ndarray  # their total weight, where a row weighs 1 on average
    means: np.ndarray  # (bins, width)
    errors: np.ndarray  # their standard errors

    @property
    def shares(self) -> np.ndarray:
        return self.rows / self.rows.sum()

    def along(self, column: int) -> "BinnedResiduals":
        """The bins of one column. It may have none."""
        return BinnedResiduals(*(getattr(self, field.name)[self.columns == column] for field in fields(self)))

    def logged(self) -> "BinnedResiduals":
        """From relative residuals to those of the logarithm. A bin without events counts as one standard error."""
        ratios = np.maximum(1 + self.means, self.errors.clip(1e-6, 1))
        return replace(self, means=np.log(ratios), errors=self.errors / ratios)


@np.errstate(all="ignore")  # a prediction may be wild, or every residual zero: such a column gets no bins
def bin_residuals(dataset: Dataset, held_out: CvPredictions) -> BinnedResiduals | None:
    """None if no column has two bins, or the response is censored, which leaves no residuals."""
    design = dataset.design
    cells = len(design.columns) * design.response.width
    weights = dataset.loss_weights
    rows = np.flatnonzero(np.isfinite(held_out.outputs).all(1) & (weights > 0))
    if design.response.is_censored or not len(rows):
        return None
    most_rows = max(MOST_CELLS // cells, FEWEST_ROWS)
    rows = rows[sample_rows(len(rows), most_rows, dataset.seed)]
    weights = weights[rows] / weights[rows].sum()
    predictions = held_out.outputs[rows]
    scores = weights[:, None] * _residuals(dataset.family, predictions, held_out.y[rows], weights)
    sizes = weights[:, None]
    if dataset.family.multiplies:
        sizes = sizes * predictions
    groups = None if dataset.groups is None else pd.factorize(dataset.groups[rows])[0]
    most_bins = min(MOST_BINS_IN_ALL // cells, MOST_LEVELS)

    parts = []
    for position, (encoder, values) in enumerate(zip(design.encoders, dataset.predictors.values, strict=True)):
        is_forecast = not dataset.trains_on_every_row and (encoder.is_time or encoder.name == dataset.time_column)
        if is_forecast:  # its residuals are those of periods that the folds had not seen, but the model has
            continue
        if encoder.has_levels:
            knots, bins = _common_levels(values[rows], most_bins)
        else:
            knots, bins = quantile_bins(values[rows], min(most_bins, MOST_BINS))
        if len(knots) < 2:
            continue
        inside = bins >= 0
        bins = bins[inside]
        totals = _sums(bins, sizes[inside])
        means = _sums(bins, scores[inside]) / totals
        noise = scores[inside] - sizes[inside] * means[bins]
        variances = _variances(bins, noise)
        if groups is not None:
            variances *= _design_effect(bins, scores[inside], groups[inside])
        errors = np.sqrt(variances) / totals
        if np.isfinite(means).all() and np.isfinite(errors).all():
            counts = len(rows) * np.bincount(bins, weights[inside])
            parts.append((np.full(len(knots), position), knots, counts, means, errors))
    return BinnedResiduals(*map(np.concatenate, zip(*parts, strict=True))) if parts else None


def _residuals(family: Family, predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Their mean over some rows is the shift that would serve those rows best, (rows, width).

    A family with a link predicts the mean. For the others, such as a quantile, this is a step of Newton's method.
    """
    if family.link:
        return y - predictions
    center, scale = family.scaling(y.T, weights)
    z = ((predictions - center) / scale).T
    targets = family.targets(y.T, center, scale)
    step = STEP * np.median(np.abs(y - predictions), 0)[:, None] / scale[:, None]
    rise = np.asarray(family.gradient(z + step, targets) - family.gradient(z - step, targets))
    curvature = (rise / (2 * step)) @ weights
    return -np.asarray(family.gradient(z, targets)).T * scale / curvature


def _common_levels(codes: np.ndarray, most: int) -> Bins:
    """A bin for each, unless it has so few rows that it would give them away."""
    return level_bins(codes, commonest(codes[codes >= 0], most, FEWEST_IN_BIN).astype(float))


def _sums(bins: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.column_stack([np.bincount(bins, column) for column in values.T])


def _variances(bins: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Of each bin's sum of `noise`.

    A bin's own squares are shrunk towards those of all bins, as far as chance explains their differences. Otherwise a
    bin that happened to hold no event would seem to have no noise.
    """
    counts = np.bincount(bins)[:, None]
    squares = noise**2
    own = _sums(bins, squares) / (counts - 1)
    pooled = squares.sum(0) / (counts - 1).sum()
    by_chance = (squares - own[bins]).var(0) / counts
    real = np.maximum(((own - pooled) ** 2 - by_chance).mean(0), 0)
    trust = np.nan_to_num(real / (real + by_chance))
    return counts * (pooled + trust * (own - pooled))


def _design_effect(bins: np.ndarray, scores: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The factor by which rows that belong together, and so err together, add to the variance of a bin's sum."""
    cells, _ = pd.factorize(groups * (bins.max() + 1) + bins)
    return np.fmax((_sums(cells, scores) ** 2).sum(0) / (scores**2).sum(0), 1)


class Bias(NamedTuple):
    """The true effect less the model's. Both are (grid, width)."""

    mean: np.ndarray
    variance: np.ndarray


class Prior(NamedTuple):
    """Covariances of the bias, up to a factor."""

    of_bins: np.ndarray  # (bins, bins)
    across: np.ndarray  # (grid, bins)
    of_grid: np.ndarray  # (grid,): the variances
    freedom: float  # the degrees of freedom of the effect


def find_bias(binned_residuals: BinnedResiduals, has_levels: bool, grid: np.ndarray, effect: np.ndarray) -> Bias:
    """The residuals are of one column, and `effect` is the model's at the values `grid`, (grid, width)."""
    bias = Bias(np.zeros_like(effect), np.zeros_like(effect))
    for output, (means, errors) in enumerate(zip(binned_residuals.means.T, binned_residuals.errors.T, strict=True)):
        if not errors.any():  # nothing is left to miss, or there are no bins
            continue
        unit = errors.max()  # in which no square overflows
        errors = np.maximum(errors / unit, 1e-3)
        heights = effect[:, output] / unit
        prior = (
            _of_levels(binned_residuals, errors, grid)
            if has_levels
            else _of_curve(binned_residuals, errors, grid, heights)
        )
        mean, variance = _posterior(
            _centred(prior, binned_residuals.shares), (means - means @ binned_residuals.shares) / unit, errors
        )
        if not has_levels:
            variance += _in_tails(binned_residuals, errors, grid, heights)
        bias.mean[:, output] = unit * mean
        bias.variance[:, output] = unit**2 * variance
    return bias


def _in_tails(
    binned_residuals: BinnedResiduals, errors: np.ndarray, grid: np.ndarray, effect: np.ndarray
) -> np.ndarray:
    """A variance for beyond the outer bins' means, where networks level off and the bins say nothing.

    The band then allows for no further rise and for double, but for no more than one row's noise, which would show.
    """
    inside = np.interp(np.clip(grid, binned_residuals.knots[0], binned_residuals.knots[-1]), grid, effect)
    noise = np.interp(grid, binned_residuals.knots, errors * np.sqrt(binned_residuals.rows))
    return (np.minimum(np.abs(effect - inside), noise) / 2) ** 2


def _of_levels(binned_residuals: BinnedResiduals, errors: np.ndarray, grid: np.ndarray) -> Prior:
    """Levels are unrelated, and the rarer one is, the more it is shrunk. One without a bin is like the rarest."""
    across = (grid[:, None] == binned_residuals.knots) * errors**2
    of_grid = np.where(across.any(1), across.sum(1), errors.max() ** 2)
    return Prior(np.diag(errors**2), across, of_grid, len(errors) - 1)


def _of_curve(binned_residuals: BinnedResiduals, errors: np.ndarray, grid: np.ndarray, effect: np.ndarray) -> Prior:
    """Values are alike if few rows lie between them. Half of the variance goes where the curve is steep."""
    shares = binned_residuals.shares
    bins = shares.cumsum() - shares / 2
    values = np.r_[
        min(grid[0], binned_residuals.knots[0]), binned_residuals.knots, max(grid[-1], binned_residuals.knots[-1])
    ]
    places = np.interp(grid, values, np.r_[0, bins, 1])

    def rise(at: np.ndarray) -> np.ndarray:
        """Of the effect, over the bins on either side."""
        return np.interp(at + 1 / len(bins), places, effect) - np.interp(at - 1 / len(bins), places, effect)

    typical = np.sqrt(rise(bins) ** 2 @ shares) or np.inf
    at_bins = np.hypot(1, rise(bins) / typical)
    at_grid = np.hypot(1, rise(places) / typical)
    heights = np.interp(bins, places, effect)
    signal = np.sum(((heights - heights @ shares) / errors) ** 2)
    return Prior(
        of_bins=np.outer(at_bins, at_bins) * _likeness(bins, bins),
        across=np.outer(at_grid, at_bins) * _likeness(places, bins),
        of_grid=at_grid**2,
        freedom=min(np.cbrt(1 + signal), len(bins) - 1),  # as the best smoother of a rough curve spends them
    )


def _likeness(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.exp(-np.abs(first[:, None] - second) / REACH)


def _centred(prior: Prior, shares: np.ndarray) -> Prior:
    """Of the bias less its mean over the rows."""
    bins_with_mean = prior.of_bins @ shares
    grid_with_mean = prior.across @ shares
    of_mean = bins_with_mean @ shares
    return prior._replace(
        of_bins=prior.of_bins - bins_with_mean[:, None] - bins_with_mean + of_mean,
        across=prior.across - grid_with_mean[:, None] - bins_with_mean + of_mean,
        of_grid=prior.of_grid - 2 * grid_with_mean + of_mean,
    )


def _posterior(prior: Prior, means: np.ndarray, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and variance on the grid, averaged over the prior's sizes by how well each explains the `means`."""
    strengths, directions = np.linalg.eigh(prior.of_bins / np.outer(errors, errors))
    observed = (means / errors) @ directions
    loadings = (prior.across / errors) @ directions
    sizes = SIZES[:, None] * prior.freedom / strengths.sum()
    spreads = 1 + sizes * np.maximum(strengths, 0)  # the variance of `observed`, (sizes, directions)
    log_likelihoods = -(observed**2 / spreads + np.log(spreads)).sum(1) / 2
    chances = np.exp(log_likelihoods - log_likelihoods.max())
    chances /= chances.sum()

    each_mean = (sizes / spreads * observed) @ loadings.T
    each_variance = sizes * prior.of_grid - (sizes**2 / spreads) @ loadings.T**2
    mean = chances @ each_mean
    return mean, np.maximum(chances @ (each_variance + (each_mean - mean) ** 2), 0)
