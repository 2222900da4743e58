"""The mean of a positive amount whose scatter grows with it, such as the cost of a claim."""

import numpy as np

from jaxnn._plumbing.arrays import Array, namespace, unit_sum
from jaxnn.families.log_link import LogLink
from jaxnn.families.scores import NUMBER_SCORES, Score


def deviance(mean: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return weights @ (2 * (y / mean - 1 - np.log(y / mean)))


class Gamma(LogLink):
    """y/μ − 1 − log(y/μ), half the gamma deviance, where μ = exp(z)."""

    name = "gamma"
    needs = "amounts above zero"
    scores = (*NUMBER_SCORES, Score("deviance", "mean gamma deviance", deviance, is_per_response=True))
    metric = "deviance"

    @property
    def variance_power(self) -> float:
        return 2

    def loss(self, z: Array, y: Array) -> Array:
        xp = namespace(z)
        excess = xp.log(y) - z
        return unit_sum(xp.exp(excess) - 1 - excess)[0]

    def gradient(self, z: Array, y: Array) -> Array:
        xp = namespace(z)
        return 1 - xp.exp(xp.log(y) - z)

    def is_valid(self, y: np.ndarray) -> np.ndarray:
        return y > 0
