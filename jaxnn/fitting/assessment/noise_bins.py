"""Cuts each feature into bins, whose effects on the noise have a Gaussian prior.

The prior is a random walk along a number, and independent draws for a category. That follows trends, steps and U shapes
alike.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxnn.results.diagnostics import bin_starts

MOST_BINS = 30
FEWEST_IN_BIN = 10


class Bases(NamedTuple):
    """For each feature, functions of its bins that are orthonormal over the rows and independent under the prior."""

    knots: list[np.ndarray]
    bins: np.ndarray  # (features, rows); the last bin is for gaps and rare levels
    functions: np.ndarray  # (features, bins, functions)
    variances: np.ndarray  # (features, functions)


class Cut(NamedTuple):
    knots: np.ndarray  # the mean of each of a number's bins, or the codes of a category's common levels
    bins: np.ndarray  # each row's, or −1


def make_bases(features: Sequence[np.ndarray]) -> Bases:
    rows = len(features[0])
    most = min(rows // FEWEST_IN_BIN, MOST_BINS)
    binned = [_cut_any(values, most) for values in features]
    width = max(len(one.knots) for one in binned) + 1
    bins = np.array([one.bins for one in binned]) % width
    shares = np.array([np.bincount(one, minlength=width) for one in bins]) / rows
    covariance = -_apart(shares, np.array(list(map(_is_number, features)))) / 2
    roots = np.sqrt(shares)[:, :, None]
    centring = roots * (np.eye(width) - shares[:, None, :])
    variances, vectors = np.linalg.eigh(centring @ covariance @ centring.swapaxes(1, 2))
    functions = vectors / np.where(roots > 0, roots, np.inf)
    return Bases([one.knots for one in binned], bins, functions, np.maximum(variances, 0))


def _cut_any(values: np.ndarray, most: int) -> Cut:
    return cut(values, most) if _is_number(values) else by_level(values, commonest(values, 2 * most))


def _is_number(values: np.ndarray) -> bool:
    return values.dtype.kind == "f"


def _apart(shares: np.ndarray, is_number: np.ndarray) -> np.ndarray:
    """The prior variance of the difference between two bins: for a number, the share of the rows between them."""
    width = shares.shape[1]
    place = shares.cumsum(1) - shares / 2
    between = np.abs(place[:, :, None] - place[:, None, :])
    is_ordered = is_number[:, None] & (np.arange(width) < width - 1)
    return np.where(is_ordered[:, :, None] & is_ordered[:, None, :], between, (1 - np.eye(width)) / 3)


def cut(values: np.ndarray, most: int) -> Cut:
    """Into bins that hold about as many rows each."""
    ordered = np.sort(values[~np.isnan(values)])
    starts = np.array(bin_starts(ordered, np.arange(1, most) * len(ordered) // most, FEWEST_IN_BIN), int)
    means = np.add.reduceat(ordered, starts) / np.diff(starts, append=len(ordered))
    return Cut(means, np.where(np.isnan(values), -1, np.searchsorted(ordered[starts], values, "right") - 1))


def commonest(codes: np.ndarray, most: int, fewest_rows: int = 1) -> np.ndarray:
    """Those levels, in rising order."""
    levels, counts = np.unique(codes, return_counts=True)
    leading = np.argsort(-counts, kind="stable")[:most]
    return np.sort(levels[leading[counts[leading] >= fewest_rows]])


def by_level(codes: np.ndarray, levels: np.ndarray) -> Cut:
    """A bin for each of these levels."""
    return Cut(levels, np.where(np.isin(codes, levels), np.searchsorted(levels, codes), -1))
