"""The mean of a count."""

import math

import numpy as np

from jaxnn._plumbing.arrays import Array, namespace, unit_sum
from jaxnn.families.family import Family
from jaxnn.families.scores import NUMBER_SCORES, Score
from jaxnn.tables.operations import Apply, Operation

SMALLEST_MEAN = 1e-12


def deviance(mean: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return weights @ (2 * (y * np.log(np.where(y > 0, y / mean, 1)) - y + mean))


class Poisson(Family):
    """exp(z) − y z: the negative log likelihood of a count whose mean is exp(z)."""

    name = "poisson"
    is_standardised = False
    bounds = (0, math.inf)
    needs = "counts"
    scores = (*NUMBER_SCORES, Score("deviance", "mean Poisson deviance", deviance, is_per_response=True))
    metric = "deviance"

    @property
    def link(self) -> tuple[Operation, ...]:
        return (Apply("exp"),)

    def loss(self, z: Array, y: Array) -> Array:
        return unit_sum(namespace(z).exp(z) - y * z)[0]

    def gradient(self, z: Array, y: Array) -> Array:
        return namespace(z).exp(z) - y

    def intercept(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(y @ weights, SMALLEST_MEAN) / (np.exp(offset) @ weights))

    def is_valid(self, y: np.ndarray) -> np.ndarray:
        return y >= 0

    def noise_scale(self, predictions: np.ndarray) -> np.ndarray:
        return np.sqrt(np.maximum(predictions, SMALLEST_MEAN))
