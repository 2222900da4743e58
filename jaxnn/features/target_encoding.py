"""Target encoding (Micci-Barreca 2001): each level as its shrunken mean response, cross-fitted for training rows."""

from dataclasses import replace

import numpy as np
import pandas as pd

from jaxnn._utils.arrays import round_to_half
from jaxnn.features.base import TrainingColumn
from jaxnn.ops import Numbered
from jaxnn.stats.binning import bin_sums
from jaxnn.stats.moments import moments, winsorised

SMOOTHING = 10.0  # a level's mean response is shrunk as if it had this many more rows at the overall mean
CROSS_FITS = 10
WINSOR_LIMIT = 10.0  # robust deviations of the response, beyond which one row would swamp all levels


class TargetEncoder:
    """Encodes any codes that the training rows have: those of a column's levels, or of a cross's cells.

    With `is_scalar`, several outputs give way to their first principal component.
    """

    def __init__(self, training: TrainingColumn, is_scalar: bool = False) -> None:
        weights = training.weights / training.weights.mean()  # whatever their unit
        y = standardised_response(training)
        if is_scalar:
            y = y @ np.linalg.eigh(y.T @ y).eigenvectors[:, -1:]
        self.groups, self.part = inner_folds(training, CROSS_FITS)
        self.terms = weights[:, None] * np.column_stack([np.ones(len(y)), y])  # of a weighted mean
        by_part = bin_sums(self.part, self.terms, CROSS_FITS)
        self.overall = _mean(by_part.sum(0, keepdims=True))
        self.without_own_part = _mean(by_part.sum(0) - by_part)[self.part]

    def __call__(self, codes: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Encodes `size` levels, of which `codes` has each training row's.

        Returns:
            The encoding of each level, (size, width), and that of each training row, (width, rows), which is computed
            without the row's own part of a 10-fold split by group.
        """
        is_first = ~pd.Index(self.groups * size + codes).duplicated()  # of its group in its level
        terms = np.column_stack([is_first, self.terms])
        sums = bin_sums(codes, terms, size)
        level_in_part = codes * CROSS_FITS + self.part
        others = sums[codes] - bin_sums(level_in_part, terms)[level_in_part]
        return _shrunk_means(sums, self.overall), _shrunk_means(others, self.without_own_part).T


def _mean(sums: np.ndarray) -> np.ndarray:
    """From the sum of the weights, and then the weighted sums of the outputs."""
    return sums[:, 1:] / np.where(sums[:, :1] > 0, sums[:, :1], 1)


def _shrunk_means(sums: np.ndarray, overall: np.ndarray) -> np.ndarray:
    """How far each level's mean is from the `overall` one, shrunk towards 0."""
    groups, weights, totals = np.split(sums, [1, 2], axis=1)
    # A level of a single row or group gets 0, or the model file would hold its response.
    return (groups >= 2) * (totals - weights * overall) / (weights + SMOOTHING)


def target_encode_cells(cells: Numbered, training: TrainingColumn) -> tuple[Numbered, np.ndarray]:
    """Encodes each cell of feature crosses as one number. The values of `training` are its rows' ids, (crosses, rows).

    Returns:
        `cells` with a table of those numbers, and the cross-fitted values of the training rows, (crosses, rows).
    """
    encode = TargetEncoder(training, is_scalar=True)
    table = np.zeros(cells.units + len(cells.keys))
    cross_fitted = np.empty(training.values.shape)
    for cross, ids in enumerate(training.values.astype(int)):
        codes, distinct = pd.factorize(ids)
        means, (held_out,) = encode(codes, len(distinct))
        spread = held_out.std() or 1
        table[distinct] = means[:, 0] / spread
        cross_fitted[cross] = held_out / spread
    table[: cells.units] = 0  # the ids of unknown cells
    cross_fitted[training.values < cells.units] = 0
    return replace(cells, table=round_to_half(table).astype(np.float16)), cross_fitted


def standardised_response(training: TrainingColumn) -> np.ndarray:
    """The response, (rows, width), winsorised and then standardised."""
    weights = training.weights / training.weights.mean()
    y = winsorised(training.y.T, weights, WINSOR_LIMIT)
    response = moments([(y, weights)])
    return np.asarray((y.T - response.mean) / np.where(response.spread > 0, response.spread, 1.0))


def inner_folds(training: TrainingColumn, folds: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's group, and its fold in a random split of the groups."""
    groups = np.arange(len(training.y)) if training.groups is None else pd.factorize(training.groups)[0]
    return groups, (np.random.default_rng(0).permutation(groups.max() + 1) % folds)[groups]
