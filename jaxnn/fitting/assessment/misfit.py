"""Learns a model's `Misfit` from its held-out residuals."""

import numpy as np
import pandas as pd

from jaxnn.families import Family
from jaxnn.fitting.assessment.noise_bins import MOST_BINS, Cut, by_level, commonest, cut
from jaxnn.fitting.sample import Sample
from jaxnn.results.assessment import HeldOut
from jaxnn.results.diagnostics import FEWEST_IN_BIN
from jaxnn.results.misfit import Misfit

MOST_CELLS = 5_000_000  # rows × columns × outputs
MOST_BINS_IN_ALL = 500_000  # bins × outputs, which bounds what they add to a model's file
MOST_LEVELS = 200
FEWEST_ROWS = 2000  # that are drawn from a large table
STEP = 0.5  # of the median residual: the distance over which a loss's curvature is measured


@np.errstate(all="ignore")  # a prediction may be wild, or every residual zero: such a column gets no bins
def find_misfit(sample: Sample, held_out: HeldOut) -> Misfit | None:
    """None if no column has two bins, or the response is censored, which leaves no residuals."""
    design = sample.design
    cells = len(design.columns) * design.response.width
    weights = sample.loss_weights(sample.cases)
    rows = np.flatnonzero(np.isfinite(held_out.outputs).all(1) & (weights > 0))
    if design.response.is_censored or not len(rows):
        return None
    most_rows = max(MOST_CELLS // cells, FEWEST_ROWS)
    if len(rows) > most_rows:
        rows = np.sort(np.random.default_rng(sample.seed).choice(rows, most_rows, replace=False))
    weights = weights[rows] / weights[rows].sum()
    predictions = held_out.outputs[rows]
    scores = weights[:, None] * _residuals(sample.family, predictions, held_out.y[rows], weights)
    sizes = weights[:, None]
    if sample.family.multiplies:
        sizes = sizes * predictions
    groups = None if sample.groups is None else pd.factorize(sample.groups[rows])[0]
    most_bins = min(MOST_BINS_IN_ALL // cells, MOST_LEVELS)

    parts = []
    for position, (encoder, values) in enumerate(zip(design.encoders, sample.cases.predictors.values, strict=True)):
        is_forecast = not sample.trains_on_every_row and (encoder.is_time or encoder.name == sample.time_column)
        if is_forecast:  # its residuals are those of periods that the folds had not seen, but the model has
            continue
        if encoder.has_levels:
            knots, bins = _common_levels(values[rows], most_bins)
        else:
            knots, bins = cut(values[rows], min(most_bins, MOST_BINS))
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
    return Misfit(*map(np.concatenate, zip(*parts, strict=True))) if parts else None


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


def _common_levels(codes: np.ndarray, most: int) -> Cut:
    """A bin for each, unless it has so few rows that it would give them away."""
    return by_level(codes, commonest(codes[codes >= 0], most, FEWEST_IN_BIN).astype(float))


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
