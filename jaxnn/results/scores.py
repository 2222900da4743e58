"""Scores of predictions. Outputs are (..., rows, outputs) in the response's units, so many models score at once."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxnn.core.engine.batch import row_losses
from jaxnn.core.losses import LossLike
from jaxnn.errors import SettingError
from jaxnn.tables.response import Response

HIGHER_IS_BETTER = ("accuracy", "auc", "r2")
SMALLEST_PROBABILITY = 1e-15
# The losses that have a familiar score of their own, which ranks models as they do.
SCORE_OF_LOSS = {"cross_entropy": "log_loss", "squared": "rmse", "absolute": "mae", "poisson": "deviance"}


@dataclass(frozen=True, eq=False)
class Scorer:
    """The scores that suit a response and a loss.

    Where no familiar score ranks models as the training loss does, the score "loss" is added: that loss, on the
    response as standardised by `center` and `scale`, and with `class_weights` if there are any.
    """

    response: Response
    loss: LossLike
    center: np.ndarray
    scale: np.ndarray
    class_weights: np.ndarray | None = None

    @property
    def default_metric(self) -> str:
        """The name of the score that stands for the loss."""
        if self.response.classes:
            return "log_loss" if self.loss == "cross_entropy" and self.class_weights is None else "loss"
        is_familiar = isinstance(self.loss, str) and (self.response.outputs == 1 or self.loss == "poisson")
        return SCORE_OF_LOSS.get(str(self.loss), "loss") if is_familiar else "loss"

    @property
    def names(self) -> tuple[str, ...]:
        names = ["error", "accuracy", "log_loss", "brier", "auc"] if self.response.classes else ["rmse", "mae", "r2"]
        if len(self.response.names) > 1:
            names += [f"{name}_{response}" for response in self.response.names for name in names]
        return tuple(dict.fromkeys([*names, self.default_metric]))

    def metric(self, name: str | None) -> str:
        """Checks the name of the score to choose by."""
        if name is None or name == "loss":
            return self.default_metric
        if name not in self.names:
            raise SettingError(
                f"metric={name!r} is not a score of this {self.response.task}: use {', '.join(self.names)}."
            )
        return name

    def scores(self, outputs: np.ndarray, y: np.ndarray, weights: np.ndarray) -> dict[str, Any]:
        return {name: self.score(name, outputs, y, weights) for name in self.names}

    def cost(self, name: str, outputs: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """A score, as a number to minimise."""
        return as_cost(name, self.score(name, outputs, y, weights))

    def score(self, name: str, outputs: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Any:
        """One weighted score. It is NaN where it is undefined, and for a model whose outputs are."""
        with np.errstate(all="ignore"):
            weights = weights / weights.sum()
            if name == "loss":
                value = self.row_losses(outputs, y) @ weights
            elif self.response.classes:
                value = _class_score(name, outputs, y, weights)
            else:
                name, _, response = name.partition("_")
                each = _number_score(name, outputs, y, weights)
                value = each[..., self.response.names.index(response)] if response else each.mean(-1)
        return np.where(np.isnan(outputs).any((-2, -1)), np.nan, value)[()]

    def row_losses(self, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Each row's term of the score "loss", (..., rows)."""
        if self.loss == "cross_entropy":
            terms = _log_losses(outputs, y)
        elif self.loss == "poisson":
            terms = _deviances(outputs, y).sum(-1) / 2
        elif self.loss == "squared":
            terms = (((outputs - y) / self.scale) ** 2).sum(-1) / 2
        else:
            terms = row_losses(self.loss, (outputs - self.center) / self.scale, (y - self.center) / self.scale)
        return terms if self.class_weights is None else terms * self.class_weights[self.response.codes(y)]


def as_cost(name: str, score: Any) -> np.ndarray:
    """Turns a score so that lower is better, and an undefined one is worst."""
    return np.where(np.isnan(score), np.inf, -score if name.partition("_")[0] in HIGHER_IS_BETTER else score)


def mean_and_error(per_fold: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean over the last axis and its standard error, without the folds where a score is undefined."""
    with np.errstate(all="ignore"):
        count = (~np.isnan(per_fold)).sum(-1)
        mean = np.nansum(per_fold, -1) / count
        variance = np.nansum((per_fold - mean[..., None]) ** 2, -1) / (count - 1)
        return mean, np.sqrt(variance / count)


def class_probabilities(outputs: np.ndarray) -> np.ndarray:
    """A column for every class: two classes have only one output."""
    return np.concatenate([1 - outputs, outputs], axis=-1) if outputs.shape[-1] == 1 else outputs


def _log_losses(outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
    chance = np.einsum("...ik,ik->...i", class_probabilities(outputs), class_probabilities(y))
    return -np.log(np.maximum(chance, SMALLEST_PROBABILITY))


def _deviances(outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
    return 2 * (y * np.log(np.where(y > 0, y / outputs, 1)) - y + outputs)


def _class_score(name: str, outputs: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    if name == "log_loss":
        return _log_losses(outputs, y) @ weights
    if name == "brier":
        return ((outputs - y) ** 2).sum(-1) @ weights
    if name == "auc":
        return mean_and_error(_auc(outputs.swapaxes(-2, -1), y.T, weights))[0]
    wrong = class_probabilities(outputs).argmax(-1) != class_probabilities(y).argmax(-1)
    return (wrong if name == "error" else ~wrong) @ weights


def _number_score(name: str, outputs: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    if name == "mae":
        return weights @ np.abs(outputs - y)
    if name == "deviance":
        return weights @ _deviances(outputs, y)
    squared = weights @ (outputs - y) ** 2
    if name == "rmse":
        return np.sqrt(squared)
    return np.where(np.ptp(y, axis=0) > 0, 1 - squared / (weights @ (y - weights @ y) ** 2), np.nan)


def _auc(chance: np.ndarray, is_member: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each class against the rest, how often a member outranks a non-member. Ties count half."""
    order = chance.argsort(-1)
    ordered = functools.partial(np.take_along_axis, indices=order, axis=-1)
    members, others = (ordered(np.broadcast_to(a * weights, chance.shape)) for a in (is_member, 1 - is_member))
    rises = np.diff(ordered(chance), prepend=-np.inf, append=np.inf) > 0
    up_to = others.cumsum(-1)
    below = np.maximum.accumulate(np.where(rises[..., :-1], up_to - others, 0), -1)
    not_above = np.minimum.accumulate(np.where(rises[..., 1:], up_to, np.inf)[..., ::-1], -1)[..., ::-1]
    return (members * (below + not_above)).sum(-1) / (2 * members.sum(-1) * others.sum(-1))
