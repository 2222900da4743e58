"""Scores of predictions. These are (..., rows, outputs) in the response's units, so many models are scored at once."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxnn.data.target import Response
from jaxnn.errors import SettingError
from jaxnn.families import Family, is_higher_better
from jaxnn.families.scores import EVENT_SCORES, Score

LOSS = "loss"


@dataclass(frozen=True, eq=False)
class Scorer:
    """Computes the scores that a family offers for a response.

    Where none of them ranks models as the training loss does, that loss is added as the score "loss". It uses the
    `class_weights`, and the response's `center` and `scale` if the family trains on a standardised response.
    """

    response: Response
    family: Family
    center: np.ndarray
    scale: np.ndarray
    class_weights: np.ndarray | None = None
    requested_metric: str | None = None  # the setting `metric`

    @property
    def selection_metric(self) -> str:
        """The name of the score by which candidates are chosen."""
        return self.metric(self.requested_metric)

    @property
    def default_metric(self) -> str:
        """The name of the score that stands for the loss."""
        mixes_units = self.family.is_standardised and len(self.response.names) > 1
        if self.family.metric is None or mixes_units or self.class_weights is not None:
            return LOSS
        return self.family.metric

    @property
    def _kinds(self) -> tuple[Score, ...]:
        if len(self.response.classes) == 2:
            return *self.family.scores, *EVENT_SCORES
        return self.family.scores

    @cached_property
    def _scores(self) -> dict[str, tuple[Score, int | None]]:
        """By name: the score, and the one response that it is of."""
        scores: dict[str, tuple[Score, int | None]] = {score.name: (score, None) for score in self._kinds}
        if len(self.response.names) > 1:
            for position, name in enumerate(self.response.names):
                scores |= {f"{score.name}_{name}": (score, position) for score in self.family.scores}
        return scores

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self._scores, self.default_metric]))

    @property
    def meanings(self) -> dict[str, str]:
        meanings = {score.name: score.meaning for score in self._kinds}
        if self.default_metric == LOSS:
            meanings[LOSS] = "the training loss, without its penalty"
        return meanings

    def metric(self, name: str | None) -> str:
        """Checks the name of the score to choose by."""
        if name is None or name == LOSS:
            return self.default_metric
        if name not in self.names:
            raise SettingError(
                f"metric={name!r} is not a score of this {self.response.task}: use {', '.join(self.names)}."
            )
        return name

    def shares(self, name: str, other: "Scorer") -> bool:
        """Whether another model's score of this name measures the same, as two families' deviances do not."""
        if name == LOSS or self._scores[name] != other._scores.get(name):
            return False
        score, _ = self._scores[name]
        if score in EVENT_SCORES:
            return self.response.classes == other.response.classes
        return not score.is_method or self.family.label == other.family.label

    def scores(self, predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
        return {name: self.score(name, predictions, y, weights) for name in self.names}

    def of_decisions(self, decisions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
        """Those scores that see only the predicted class. `decisions` are predictions of 0 or 1."""
        names = [score.name for score in self._kinds if score.is_of_decisions]
        return {name: self.score(name, decisions, y, weights) for name in names}

    def cost(self, name: str, predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """A score, as a number to minimise."""
        return as_cost(name, self.score(name, predictions, y, weights))

    @np.errstate(all="ignore")
    def score(self, name: str, predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """One weighted score. It is NaN where it is undefined, and for a model whose predictions are."""
        weights = weights / weights.sum()
        if name == LOSS:
            value = self._row_losses(predictions, y) @ weights
        else:
            score, response = self._scores[name]
            width = self.response.width
            if score.is_method:
                value = score.compute(self.family, predictions, y, weights)
            else:
                value = score.compute(predictions[..., :width], y[:, :width], weights)
            if score.is_per_response:
                value = value.mean(-1) if response is None else value[..., response]
        return np.where(np.isnan(predictions).any((-2, -1)), np.nan, value)[()]

    def _row_losses(self, predictions: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Each row's term of the score "loss", (..., rows)."""
        factors = 1 if self.class_weights is None else self.class_weights[self.response.codes(y)]
        if self.family.is_standardised:
            predictions = (predictions - self.center) / self.scale
            y = (y - self.center) / self.scale
        targets = np.broadcast_to(y, (*predictions.shape[:-1], y.shape[-1]))
        end_to_end = (array.reshape(-1, array.shape[-1]).T for array in (predictions, targets))
        return factors * self.family.loss_of_predictions(*end_to_end).reshape(predictions.shape[:-1])


def as_cost(name: str, score: np.ndarray) -> np.ndarray:
    """Turns a score so that lower is better, and an undefined one is worst."""
    rises = is_higher_better(name) or any(name == one.name and one.is_higher_better for one in EVENT_SCORES)
    return np.where(np.isnan(score), np.inf, -score if rises else score)
