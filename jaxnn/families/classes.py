"""The probabilities of classes. `y` holds an indicator for each, or of two classes only for the second."""

from dataclasses import dataclass

import numpy as np

from jaxnn._plumbing.arrays import Array, logistic, namespace, softmax, unit_max, unit_sum
from jaxnn.families.family import Family
from jaxnn.families.scores import CLASS_SCORES, log_losses
from jaxnn.tables.operations import Apply, Operation

NEWTON_STEPS = 30


class _Classes(Family):
    classifies = True
    is_standardised = False
    bounds = (0, 1)
    scores = CLASS_SCORES

    @property
    def has_softmax(self) -> bool:
        return self.width > 1

    @property
    def link(self) -> tuple[Operation, ...]:
        return (Apply("softmax" if self.has_softmax else "logistic"),)

    def intercept(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> np.ndarray:
        shares = y @ weights
        half_a_row = 0.5 / max(len(weights), 2)  # for a class that does not occur
        shares = np.where((y.max(1) > 0) & (shares > 0), shares, half_a_row)
        if self.has_softmax:
            return np.log(shares)
        shares = np.where((y.min(1) < 1) & (shares < 1), shares, 1 - half_a_row)
        log_odds = np.log(shares / (1 - shares)) - offset @ weights
        for _ in range(NEWTON_STEPS if offset.any() else 0):
            p = logistic(log_odds[:, None] + offset)
            curvature = np.maximum((p * (1 - p)) @ weights, 1e-12)
            log_odds = log_odds - np.clip((p @ weights - shares) / curvature, -1, 1)
        return log_odds

    def loss_of_predictions(self, predictions: np.ndarray, y: np.ndarray) -> np.ndarray:
        return log_losses(predictions.T, y.T)


class CrossEntropy(_Classes):
    """−Σₖ yₖ log pₖ, where p = softmax(z)."""

    name = "cross_entropy"
    metric = "log_loss"

    def loss(self, z: Array, y: Array) -> Array:
        xp = namespace(z)
        shifted = z - unit_max(z)
        return (xp.log(unit_sum(xp.exp(shifted))) - unit_sum(y * shifted))[0]

    def gradient(self, z: Array, y: Array) -> Array:
        return softmax(z) - y


class BinaryCrossEntropy(_Classes):
    """−y log p − (1 − y) log(1 − p), where p = logistic(z), for each output by itself."""

    name = "binary_cross_entropy"
    is_offered = False  # "cross_entropy" serves two classes too
    metric = "log_loss"

    @property
    def label(self) -> str:
        return CrossEntropy.name

    @property
    def has_softmax(self) -> bool:
        return False

    def loss(self, z: Array, y: Array) -> Array:
        xp = namespace(z)
        # log(1 + e) and not log1p(e), which XLA computes one number at a time.
        return unit_sum(z / 2 + xp.abs(z) / 2 - y * z + xp.log(1 + xp.exp(-xp.abs(z))))[0]

    def gradient(self, z: Array, y: Array) -> Array:
        return logistic(z) - y


class CrossEntropyOfOutputs(_Classes):
    """R's "ce" after an activation of the user's own, which already gives probabilities."""

    name = "cross_entropy_of_outputs"
    is_offered = False

    @property
    def link(self) -> tuple[Operation, ...]:
        return ()

    def loss(self, z: Array, y: Array) -> Array:
        xp = namespace(z)
        present, absent = self._chances(z, y)
        return unit_sum(-y * xp.log(present) - (1 - y) * xp.log(absent))[0]

    def gradient(self, z: Array, y: Array) -> Array:
        present, absent = self._chances(z, y)
        return (1 - y) / absent - y / present

    def intercept(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> np.ndarray:
        return y @ weights

    @staticmethod
    def _chances(z: Array, y: Array) -> tuple[Array, Array]:
        """z and 1 − z, but 1 where the term does not count, since 0 · log 0 is to be 0."""
        xp = namespace(z)
        return xp.where(y == 0, 1, z), xp.where(y == 1, 1, 1 - z)


@dataclass(frozen=True)
class OnProbabilities(_Classes):
    """A loss for numbers, `inner`, of the probabilities against the indicators."""

    name = "on_probabilities"
    is_offered = False
    inner: Family

    @property
    def label(self) -> str:
        return self.inner.label

    def loss(self, z: Array, y: Array) -> Array:
        return self.inner.loss(self.predict(z), y)

    def gradient(self, z: Array, y: Array) -> Array:
        p = self.predict(z)
        error = self.inner.gradient(p, y)
        return p * (error - unit_sum(p * error))

    def loss_of_predictions(self, predictions: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self.inner.loss_of_predictions(predictions, y)
