"""The mean of a count."""

import numpy as np

from jaxnn._plumbing.arrays import Array, namespace, unit_sum
from jaxnn.families.log_link import LogLink
from jaxnn.families.scores import NUMBER_SCORES, Score, log_ratio


def deviance(mean: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return weights @ (2 * (log_ratio(y, mean) - y + mean))


class Poisson(LogLink):
    """exp(z) − y z: the negative log likelihood of a count whose mean is exp(z)."""

    name = "poisson"
    needs = "counts"
    scores = (*NUMBER_SCORES, Score("deviance", "mean Poisson deviance", deviance, is_per_response=True))
    metric = "deviance"

    def loss(self, z: Array, y: Array) -> Array:
        return unit_sum(namespace(z).exp(z) - y * z)[0]

    def gradient(self, z: Array, y: Array) -> Array:
        return namespace(z).exp(z) - y
