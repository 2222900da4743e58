"""The median of a number, or another of its quantiles."""

from dataclasses import dataclass

import numpy as np

from jaxnn._plumbing.arrays import Array, namespace, unit_sum
from jaxnn.families.family import Family
from jaxnn.tables.moments import weighted_quantile

REACH = 10.0


class Absolute(Family):
    """|z − y|, which the median minimises."""

    name = "absolute"
    reach = REACH
    suits_logarithm = True
    metric = "mae"

    def loss(self, z: Array, y: Array) -> Array:
        return unit_sum(namespace(z).abs(z - y))[0]

    def gradient(self, z: Array, y: Array) -> Array:
        return namespace(z).sign(z - y)

    def intercept(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> np.ndarray:
        return weighted_quantile(y - offset, 0.5, weights)


@dataclass(frozen=True)
class Quantile(Family):
    """The pinball loss, which the `level` quantile minimises."""

    name = "quantile"
    is_offered = False  # users give the level
    reach = REACH
    level: float

    @property
    def label(self) -> str:
        return f"quantile {self.level}"

    def loss(self, z: Array, y: Array) -> Array:
        return unit_sum((z - y) * self.gradient(z, y))[0]

    def gradient(self, z: Array, y: Array) -> Array:
        return (z > y).astype(z.dtype) - self.level

    def intercept(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> np.ndarray:
        return weighted_quantile(y - offset, self.level, weights)

    def correction(self, residuals: np.ndarray, weights: np.ndarray) -> np.ndarray:
        # A quantile learned from the training rows' own residuals lies too near the middle for new rows.
        return weighted_quantile(residuals, self.level, weights)
