"""Binned out-of-fold residuals, and their smoother, from which the confidence band of an effect gets its bias.

A network shrinks and smooths, so its effect is biased. As in doubly robust estimation of a dose-response curve
(Kennedy et al. 2017), the out-of-fold residuals are smoothed along the column and added to the effect. The smoother
has a narrow window, so that its own bias is small beside its standard error.
"""

from dataclasses import dataclass, fields, replace

import numpy as np
import pandas as pd

from jaxnn.ensemble.out_of_fold import CvPredictions
from jaxnn.families import Family
from jaxnn.features.dataset import Dataset
from jaxnn.metrics.diagnostics import MIN_BIN_ROWS
from jaxnn.stats.binning import Bins, bin_sums, commonest, level_bins, quantile_bins
from jaxnn.stats.sampling import sample_rows

MAX_CELLS = 5_000_000  # rows × columns × outputs
MIN_ROWS = 2000  # that are drawn from a large table
MAX_BINS = 30
MAX_LEVELS = 200
MAX_BINS_IN_ALL = 500_000  # bins × outputs, which bounds what they add to a model's file
CURVATURE_STEP = 0.5  # of the median residual
BANDWIDTH = 0.35  # the kernel's standard deviation as a share of the rows, times the cube root of their number


@dataclass(frozen=True, eq=False)
class BinnedResiduals:
    """Mean out-of-fold residuals in bins of the columns. Each array has an entry per bin, column after column.

    Under a log link, a residual is relative to its bin's mean prediction.
    """

    columns: np.ndarray  # the position of the bin's column among the design's
    knots: np.ndarray  # rising within a column: the mean of a number's bin, or the code of a level
    rows: np.ndarray  # their total weight, where a row weighs 1 on average
    means: np.ndarray  # (bins, width)
    errors: np.ndarray  # their standard errors

    def along(self, column: int) -> "BinnedResiduals":
        """The bins of one column. It may have none."""
        return BinnedResiduals(*(getattr(self, field.name)[self.columns == column] for field in fields(self)))

    def logged(self) -> "BinnedResiduals":
        """Relative residuals on the log scale. A bin without events gets a ratio of one standard error, not 0."""
        ratios = np.maximum(1 + self.means, self.errors.clip(1e-6, 1))
        return replace(self, means=np.log(ratios), errors=self.errors / ratios)

    def smoothed(
        self, grid: np.ndarray, has_levels: bool, factors: np.ndarray, centring: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """One column's mean residual at each value of `grid` times `factors`, and its variance: all (grid, width).

        The mean over the grid with the weights `centring` is subtracted; they may all be zero.
        """
        weights = (grid[:, None] == self.knots).astype(float) if has_levels else self._local_linear(grid)
        smoother = weights[:, :, None] * factors[:, None]
        smoother -= np.tensordot(centring, smoother, 1)
        # A level that is too rare for a bin is as unsure as the rarest that has one.
        rare_variance = ~weights.any(1, keepdims=True) * (factors * self.errors.max(0)) ** 2
        return (smoother * self.means).sum(1), ((smoother * self.errors) ** 2).sum(1) + rare_variance

    def _local_linear(self, grid: np.ndarray) -> np.ndarray:
        """The weights, (grid, bins), of local linear regression with a Gaussian kernel on the column's ranks."""
        shares = self.rows / self.rows.sum()
        ranks = shares.cumsum() - shares / 2
        edges = np.r_[min(grid[0], self.knots[0]), self.knots, max(grid[-1], self.knots[-1])]
        has_tail = np.diff(edges)[[0, -1]] > 0
        ends = np.where(has_tail, [0, 1], ranks[[0, -1]])
        distances = ranks - np.interp(grid, edges, np.r_[ends[0], ranks, ends[1]])[:, None]
        bandwidth = np.maximum(BANDWIDTH / np.cbrt(self.rows.sum()), np.abs(distances).min(1, keepdims=True))
        weights = shares * np.exp(-((distances / bandwidth) ** 2) / 2)
        weights /= weights.sum(1, keepdims=True)
        center = (weights * distances).sum(1, keepdims=True)
        spread = (weights * (distances - center) ** 2).sum(1, keepdims=True)
        return weights * (1 - center * (distances - center) / (spread + (bandwidth / 4) ** 2))


@np.errstate(all="ignore")  # a prediction may overflow, or every residual be zero: such a column gets no bins
def bin_residuals(dataset: Dataset, held_out: CvPredictions) -> BinnedResiduals | None:
    """Bins the out-of-fold residuals along each column. None if no column has two bins, or times are censored."""
    design = dataset.design
    cells = len(design.columns) * design.response.width
    weights = dataset.loss_weights
    rows = np.flatnonzero(np.isfinite(held_out.outputs).all(1) & (weights > 0))
    if design.response.is_censored or not len(rows):
        return None
    rows = rows[sample_rows(len(rows), max(MAX_CELLS // cells, MIN_ROWS), dataset.seed)]
    weights = weights[rows] / weights[rows].sum()
    predictions = held_out.outputs[rows]
    scores = weights[:, None] * _working_residuals(dataset.family, predictions, held_out.y[rows], weights)
    sizes = weights[:, None] * predictions if dataset.family.multiplies else weights[:, None]
    groups = None if dataset.groups is None else pd.factorize(dataset.groups[rows])[0]

    parts = []
    for position, (encoder, values) in enumerate(zip(design.encoders, dataset.predictors.values, strict=True)):
        knots, bins = _bins(values[rows], encoder.has_levels, MAX_BINS_IN_ALL // cells)
        if len(knots) < 2:
            continue
        inside = bins >= 0
        bins = bins[inside]
        totals = bin_sums(bins, sizes[inside])
        means = bin_sums(bins, scores[inside]) / totals
        variances = _variances(bins, scores[inside] - sizes[inside] * means[bins])
        if groups is not None:
            variances *= _design_effect(bins, scores[inside], groups[inside])
        if not dataset.trains_on_every_row and (encoder.is_time or encoder.name == dataset.time_column):
            means = 0 * means  # the folds had not seen these periods, but the refitted model has
        errors = np.sqrt(variances) / totals
        if np.isfinite(means).all() and np.isfinite(errors).all():
            counts = len(rows) * np.bincount(bins, weights[inside])
            parts.append((np.full(len(knots), position), knots, counts, means, errors))
    return BinnedResiduals(*map(np.concatenate, zip(*parts, strict=True))) if parts else None


def _bins(values: np.ndarray, has_levels: bool, max_bins: int) -> Bins:
    """Quantile bins of a number, or a bin for each level. A rare level gets none, which would reveal its rows."""
    if has_levels:
        levels = commonest(values[values >= 0], min(max_bins, MAX_LEVELS), MIN_BIN_ROWS)
        return level_bins(values, levels.astype(float))
    return quantile_bins(values, min(max_bins, MAX_BINS))


def _working_residuals(family: Family, predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The working residuals, (rows, width): their mean over some rows is the best shift of those predictions.

    A family with a link predicts the mean. For the others, such as a quantile, this is a step of Newton's method.
    """
    if family.link:
        return y - predictions
    center, scale = family.scaling(y.T, weights)
    z = ((predictions - center) / scale).T
    targets = family.targets(y.T, center, scale)
    step = CURVATURE_STEP * np.median(np.abs(y - predictions), 0)[:, None] / scale[:, None]
    rise = np.asarray(family.gradient(z + step, targets) - family.gradient(z - step, targets))
    curvature = (rise / (2 * step)) @ weights
    return -np.asarray(family.gradient(z, targets)).T * scale / curvature


def _variances(bins: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """The variance of each bin's sum of `noise`, shrunk towards that of all bins by empirical Bayes.

    Otherwise a bin that happened to hold no event would seem to have no noise.
    """
    counts = np.bincount(bins)[:, None]
    squares = noise**2
    own = bin_sums(bins, squares) / (counts - 1)
    pooled = squares.sum(0) / (counts - 1).sum()
    within = (squares - own[bins]).var(0) / counts
    between = np.maximum(((own - pooled) ** 2 - within).mean(0), 0)
    return counts * (pooled + np.nan_to_num(between / (between + within)) * (own - pooled))


def _design_effect(bins: np.ndarray, scores: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The design effect: the factor by which clustering in `groups` inflates the variance of a bin's sum."""
    cells, _ = pd.factorize(groups * (bins.max() + 1) + bins)
    return np.fmax((bin_sums(cells, scores) ** 2).sum(0) / (scores**2).sum(0), 1)
