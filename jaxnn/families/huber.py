"""A robust mean of a number."""

import numpy as np

from jaxnn._plumbing.arrays import Array, namespace, unit_sum
from jaxnn.families.family import Family
from jaxnn.tables.moments import weighted_quantile

THRESHOLD = 1.0
ITERATIONS = 50


class Huber(Family):
    """Squared within `THRESHOLD` of the target, and linear beyond (Huber 1964)."""

    name = "huber"
    reach = 2.5
    suits_logarithm = True

    def loss(self, z: Array, y: Array) -> Array:
        clipped = self.gradient(z, y)
        return unit_sum(clipped * (z - y - clipped / 2))[0]

    def gradient(self, z: Array, y: Array) -> Array:
        return namespace(z).clip(z - y, -THRESHOLD, THRESHOLD)

    def intercept(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> np.ndarray:
        center = weighted_quantile(y - offset, 0.5, weights)
        for _ in range(ITERATIONS):
            center = center - self.gradient(center[:, None] + offset, y) @ weights
        return np.asarray(center)
