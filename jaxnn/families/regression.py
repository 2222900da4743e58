"""Regression with the identity link: the squared, Huber, absolute and pinball losses."""

from dataclasses import dataclass

import numpy as np

from jaxnn._utils.arrays import Array, namespace, unit_sum
from jaxnn.families.base import Family
from jaxnn.families.scores import NUMBER_SCORES, Score
from jaxnn.stats.moments import weighted_quantile

HUBER_DELTA = 1.0  # in units of the standardised response
HUBER_ITERATIONS = 50
QUANTILE_REACH = 10.0  # see `Family.reach`


class Squared(Family):
    """Squared error, (z − y)² / 2, which the mean minimises."""

    name = "squared"
    covariance = "quasi"
    suits_classes = True
    suits_logarithm = True
    metric = "rmse"

    def loss(self, z: Array, y: Array) -> Array:
        return unit_sum((z - y) ** 2 / 2)[0]

    def gradient(self, z: Array, y: Array) -> Array:
        return z - y

    def intercept(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> np.ndarray:
        return (y - offset) @ weights


class Huber(Family):
    """Huber's (1964) loss, for a robust mean: r² / 2 for a residual r within δ, and δ (|r| − δ / 2) beyond."""

    name = "huber"
    reach = 2.5
    suits_logarithm = True

    def loss(self, z: Array, y: Array) -> Array:
        clipped = self.gradient(z, y)
        return unit_sum(clipped * (z - y - clipped / 2))[0]

    def gradient(self, z: Array, y: Array) -> Array:
        return namespace(z).clip(z - y, -HUBER_DELTA, HUBER_DELTA)

    def intercept(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> np.ndarray:
        center = weighted_quantile(y - offset, 0.5, weights)
        for _ in range(HUBER_ITERATIONS):
            center = center - self.gradient(center[:, None] + offset, y) @ weights
        return np.asarray(center)


class Absolute(Family):
    """Absolute error, |z − y|, which the median minimises."""

    name = "absolute"
    reach = QUANTILE_REACH
    suits_logarithm = True
    metric = "mae"

    def loss(self, z: Array, y: Array) -> Array:
        return unit_sum(namespace(z).abs(z - y))[0]

    def gradient(self, z: Array, y: Array) -> Array:
        return namespace(z).sign(z - y)

    def intercept(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> np.ndarray:
        return weighted_quantile(y - offset, 0.5, weights)


def share_below(predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return weights @ (y <= predictions)


@dataclass(frozen=True)
class Quantile(Family):
    """The pinball loss, (z − y) (1{z > y} − level), which the `level` quantile minimises."""

    name = "quantile"
    is_offered = False  # users give the level
    reach = QUANTILE_REACH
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

    def pinball(self, predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return weights @ ((predictions - y) * self.gradient(predictions, y))

    scores = (
        *NUMBER_SCORES,
        Score("pinball", "mean pinball loss, in the response's units", pinball, is_per_response=True, is_method=True),
        Score("share_below", "share of responses at or below the prediction", share_below, is_per_response=True),
    )

    def correction(self, residuals: np.ndarray, weights: np.ndarray) -> np.ndarray:
        # A quantile learned from the training rows' own residuals lies too near the middle for new rows.
        return weighted_quantile(residuals, self.level, weights)
