"""Classification: cross-entropy for unordered classes, and cumulative logits for ordered ones.

The targets `y` are one-hot. Two classes have a single target, which is 1 for the second.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from jaxnn._utils.arrays import Array, logistic, namespace, softmax, unit_max, unit_sum
from jaxnn.families.base import Family
from jaxnn.families.scores import CLASS_SCORES, Score, log_losses
from jaxnn.ops import Apply, Mix, Operation, Partly, Scale, run

NEWTON_STEPS = 30  # for an intercept that has no closed form


class _Classes(Family):
    """The base of all classifiers. By default the probabilities are a softmax, or one output's logistic function."""

    classifies = True
    is_standardised = False
    bounds = (0, 1)
    scores: ClassVar[tuple[Score, ...]] = CLASS_SCORES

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
    """Categorical cross-entropy, −Σₖ yₖ log pₖ, where p = softmax(z)."""

    name = "cross_entropy"
    covariance = "likelihood"
    metric = "log_loss"

    def loss(self, z: Array, y: Array) -> Array:
        xp = namespace(z)
        shifted = z - unit_max(z)
        return (xp.log(unit_sum(xp.exp(shifted))) - unit_sum(y * shifted))[0]

    def gradient(self, z: Array, y: Array) -> Array:
        return softmax(z) - y


class BinaryCrossEntropy(_Classes):
    """Binary cross-entropy, −y log p − (1 − y) log(1 − p), where p = logistic(z), summed over the outputs."""

    name = "binary_cross_entropy"
    covariance = "likelihood"
    is_offered = False  # "cross_entropy" serves two classes too
    metric = "log_loss"
    label = CrossEntropy.name
    has_softmax = False

    def loss(self, z: Array, y: Array) -> Array:
        xp = namespace(z)
        # log(1 + e) and not log1p(e), which XLA computes one number at a time.
        return unit_sum(z / 2 + xp.abs(z) / 2 - y * z + xp.log(1 + xp.exp(-xp.abs(z))))[0]

    def gradient(self, z: Array, y: Array) -> Array:
        return logistic(z) - y


class CrossEntropyOfOutputs(_Classes):
    """Binary cross-entropy of outputs that are already probabilities: neuralnet's "ce" after a custom activation."""

    name = "cross_entropy_of_outputs"
    is_offered = False
    link = ()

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
    """A regression loss, `inner`, between the probabilities and the one-hot targets."""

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


def ranked_probability(predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The ranked probability score: the mean squared error of the cumulative probabilities."""
    return ((predictions - y).cumsum(-1)[..., :-1] ** 2).mean(-1) @ weights


@dataclass(frozen=True)
class Ordinal(_Classes):
    """The cumulative logit model of ordered classes (McCullagh 1980): P(y ≤ k) = logistic(cutₖ − η).

    z holds η, and then the log of the factor that stretches each gap between `cuts`, so the cuts stay in order. With
    `is_proportional` all rows share the gaps, which is the proportional odds model. Otherwise they are outputs too.
    """

    name = "ordinal"
    covariance = "likelihood"
    form = "ordered"
    scores = (*CLASS_SCORES, Score("rps", "mean squared error of the cumulative probabilities", ranked_probability))
    metric = "log_loss"
    cuts: tuple[float, ...] = ()  # of the null model, where training starts
    is_proportional: bool = False

    @property
    def outputs(self) -> int:
        return self.width - 1 - self.shared

    @property
    def shared(self) -> int:
        return self.width - 2 if self.is_proportional else 0

    @cached_property
    def link(self) -> tuple[Operation, ...]:
        ends = np.eye(self.width, self.width - 1)
        differences = Mix(ends - np.roll(ends, 1, axis=0))
        last_is_rest = Scale(np.ones(self.width), np.eye(self.width)[-1])
        return *self._to_logits, Apply("logistic"), differences, last_is_rest

    @cached_property
    def _below(self) -> np.ndarray:
        """Which gaps lie below each cut, (cuts, gaps)."""
        return np.tri(self.width - 1, self.width - 2, -1)

    @cached_property
    def _to_logits(self) -> tuple[Operation, ...]:
        """The operations that turn z into the cumulative logits, cutₖ − η."""
        ones = np.ones(self.width - 1)
        return (
            Partly(1, "exp"),
            Mix(np.column_stack([-ones, self._below * np.diff(self.cuts)])),
            Scale(ones, self.cuts[0] * ones),
        )

    def simplest(self) -> Self:
        return replace(self, is_proportional=True)

    def adapted(self, y: np.ndarray, weights: np.ndarray) -> Self:
        counts = y @ (weights / weights.mean()) + 0.5
        below = counts.cumsum()[:-1] / counts.sum()
        return replace(self, cuts=tuple(np.log(below / (1 - below)).tolist()))

    def loss(self, z: Array, y: Array) -> Array:
        # logistic(a) − logistic(b) = logistic(a) · logistic(−b) · (1 − exp(b − a)), which cannot round to zero.
        xp = namespace(z)
        logits, gaps = self._logits_and_gaps(z)
        bounded = unit_sum(y[:-1] * xp.logaddexp(-logits, 0) + y[1:] * xp.logaddexp(logits, 0))
        return (bounded - unit_sum(y[1:-1] * xp.log(-xp.expm1(-gaps))))[0]

    def gradient(self, z: Array, y: Array) -> Array:
        xp = namespace(z)
        logits, gaps = self._logits_and_gaps(z)
        in_logits = y[1:] * logistic(logits) - y[:-1] * logistic(-logits)
        in_later_cuts = Mix(self._below.T)(in_logits)
        return xp.concatenate([-unit_sum(in_logits), gaps * (in_later_cuts - y[1:-1] / xp.expm1(gaps))])

    def _logits_and_gaps(self, z: Array) -> tuple[Array, Array]:
        xp = namespace(z)
        gaps = xp.asarray(np.diff(self.cuts)[:, None], z.dtype) * xp.exp(z[1:])
        return self.cuts[0] + Mix(self._below)(gaps) - z[:1], gaps

    def intercept(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> np.ndarray:
        at_cuts = (y[:-1] + y[1:]) * weights  # each row's weight, at the cuts on either side of its class
        eta = -offset[0] @ weights
        for _ in range(NEWTON_STEPS):
            below = logistic(np.array(self.cuts)[:, None] - eta - offset[0])
            slope = (y[:-1] @ weights).sum() - (at_cuts * below).sum()
            eta -= np.clip(slope / (at_cuts * below * (1 - below)).sum(), -1, 1)
        return np.pad([eta], (0, self.outputs - 1))

    def targets(self, y: np.ndarray, center: np.ndarray, scale: np.ndarray) -> np.ndarray:
        return y

    def intercepts(self, bias: float, shared: np.ndarray) -> Mapping[str, float]:
        return {name: cut - bias for name, cut in self.describe(shared).items()}

    def describe(self, shared: np.ndarray) -> Mapping[str, float]:
        cuts = np.asarray(run(self._to_logits, np.append(0, shared)[:, None]))[:, 0]
        return {f"cut {position}": cut for position, cut in enumerate(cuts.tolist(), 1)}
