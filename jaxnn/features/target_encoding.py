"""Target encoding: each level of a category as its shrunken mean response, cross-fitted for the training rows."""

import numpy as np
import pandas as pd

from jaxnn.features.base import Evidence
from jaxnn.stats.moments import moments, winsorised

SMOOTHING = 10.0  # a level's mean response is shrunk as if it had this many more rows at the overall mean
CROSS_FITS = 10
REACH = 10.0  # robust deviations of the response, beyond which one row would swamp all levels


def target_encode(codes: np.ndarray, size: int, evidence: Evidence) -> tuple[np.ndarray, np.ndarray]:
    """Each level's mean response, and for each training row that of the groups outside its own tenth."""
    weights = evidence.weights / evidence.weights.mean()  # whatever their unit
    y = winsorised(evidence.y.T, weights, REACH)
    response = moments([(y, weights)])
    y = (y.T - response.mean) / np.where(response.spread > 0, response.spread, 1.0)
    groups = np.arange(len(y)) if evidence.groups is None else pd.factorize(evidence.groups)[0]
    tenth = (np.random.default_rng(0).permutation(groups.max() + 1) % CROSS_FITS)[groups]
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
    for held in (tenth == k for k in range(CROSS_FITS)):
        cross_fitted[held] = shrunk_means(~held)[codes[held]]
    return shrunk_means(np.ones(len(y), bool)), cross_fitted.T
