"""The chance of success, from counts of successes and failures. `y` holds the share of successes, and the trials."""

import numpy as np

from jaxnn._plumbing.arrays import Array
from jaxnn.families.classes import BinaryCrossEntropy
from jaxnn.families.family import Family
from jaxnn.families.scores import NUMBER_SCORES, SMALLEST_PROBABILITY, Score, log_ratio
from jaxnn.tables.operations import Apply, Operation

ONE_TRIAL = BinaryCrossEntropy(1)


class Binomial(Family):
    """The cross-entropy of all of a row's trials."""

    name = "binomial"
    form = "cbind"
    is_standardised = False
    bounds = (0, 1)
    metric = "deviance"
    lacks_intervals = "the scatter of a share depends on its number of trials. Use a binomial quantile of predict"

    @property
    def target_width(self) -> int:
        return 2

    @property
    def link(self) -> tuple[Operation, ...]:
        return (Apply("logistic"),)

    def loss(self, z: Array, y: Array) -> Array:
        return y[1] * ONE_TRIAL.loss(z, y[:1])

    def gradient(self, z: Array, y: Array) -> Array:
        return y[1:] * ONE_TRIAL.gradient(z, y[:1])

    def intercept(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> np.ndarray:
        return ONE_TRIAL.intercept(y[:1], weights * y[1] / (weights @ y[1]), offset)

    def targets(self, y: np.ndarray, center: np.ndarray, scale: np.ndarray) -> np.ndarray:
        return y

    def deviance(self, predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        share, trials = y.T
        chance = predictions[..., 0].clip(SMALLEST_PROBABILITY, 1 - SMALLEST_PROBABILITY)
        return 2 * (log_ratio(share, chance) + log_ratio(1 - share, 1 - chance)) @ (weights * trials)

    scores = (*NUMBER_SCORES, Score("deviance", "mean binomial deviance", deviance, is_method=True))
