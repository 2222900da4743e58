"""Target encoding (Micci-Barreca 2001): each level as its shrunken mean response, cross-fitted for training rows."""

import numpy as np
import pandas as pd

from jaxnn.features.base import TrainingColumn
from jaxnn.stats.moments import moments, winsorised

SMOOTHING = 10.0  # a level's mean response is shrunk as if it had this many more rows at the overall mean
CROSS_FITS = 10
WINSOR_LIMIT = 10.0  # robust deviations of the response, beyond which one row would swamp all levels


def target_encode(codes: np.ndarray, size: int, training: TrainingColumn) -> tuple[np.ndarray, np.ndarray]:
    """Encodes `size` levels, of which `codes` has each training row's.

    Returns:
        The encoding of each level, (size, width), and that of each training row, (width, rows), which is computed
        without the row's own part of a 10-fold split by group.
    """
    weights = training.weights / training.weights.mean()  # whatever their unit
    y = standardised_response(training)
    groups, part = inner_folds(training, CROSS_FITS)
    is_first = ~pd.Series(groups * size + codes).duplicated().to_numpy()  # of its group in its level

    def shrunk_means(among: np.ndarray) -> np.ndarray:
        """How far each level's mean is from the mean of these rows, shrunk towards 0: (size, width)."""
        counted = weights * among
        overall = counted @ y / counted.sum() if among.any() else 0
        sums = np.column_stack([np.bincount(codes, counted * values, size) for values in (y - overall).T])
        # A level of a single row or group gets 0, or the model file would hold its response.
        sums[np.bincount(codes, among & is_first, size) < 2] = 0
        return sums / (np.bincount(codes, counted, size) + SMOOTHING)[:, None]

    cross_fitted = np.empty(y.shape)
    for held in (part == k for k in range(CROSS_FITS)):
        cross_fitted[held] = shrunk_means(~held)[codes[held]]
    return shrunk_means(np.ones(len(y), bool)), cross_fitted.T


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
