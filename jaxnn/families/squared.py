"""The mean of a number."""

import numpy as np

from jaxnn._plumbing.arrays import Array, unit_sum
from jaxnn.families.family import Family


class Squared(Family):
    """(z − y)² / 2."""

    name = "squared"
    suits_classes = True
    suits_logarithm = True
    metric = "rmse"

    def loss(self, z: Array, y: Array) -> Array:
        return unit_sum((z - y) ** 2 / 2)[0]

    def gradient(self, z: Array, y: Array) -> Array:
        return z - y

    def intercept(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> np.ndarray:
        return (y - offset) @ weights
