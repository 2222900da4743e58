"""What the families share whose mean is exp(z)."""

import math

import numpy as np

from jaxnn.families.family import Family
from jaxnn.tables.operations import Apply, Operation

SMALLEST_MEAN = 1e-12


class LogLink(Family):
    """Effects multiply the mean, and so does an exposure that is given as `offset(log(exposure))`."""

    is_standardised = False
    multiplies = True
    bounds = (0, math.inf)

    @property
    def link(self) -> tuple[Operation, ...]:
        return (Apply("exp"),)

    @property
    def variance_power(self) -> float:
        """The variance grows as this power of the mean."""
        return 1

    def intercept(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> np.ndarray:
        observed = (y * np.exp((1 - self.variance_power) * offset)) @ weights
        expected = np.exp((2 - self.variance_power) * offset) @ weights
        return np.log(np.where(observed > 0, observed, SMALLEST_MEAN) / expected)

    def is_valid(self, y: np.ndarray) -> np.ndarray:
        return y >= 0

    def noise_scale(self, predictions: np.ndarray) -> np.ndarray:
        return np.maximum(predictions, SMALLEST_MEAN) ** (self.variance_power / 2)
