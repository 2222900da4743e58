"""The held-out rows of all folds, end to end, and choices made on them that do not flatter the scores."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from jaxnn.data.splits import Fold
from jaxnn.selection.setup import Sample


@dataclass(frozen=True, eq=False)
class CvPredictions:
    """Each training row's held-out outputs, NaN if it was never held out. These are rows, so they are never saved."""

    index: pd.Index
    outputs: np.ndarray
    y: np.ndarray
    weights: np.ndarray


class Stack:
    """Lines up each fold's held-out rows. With repeated folds a row comes more than once."""

    def __init__(self, sample: Sample, folds: Sequence[Fold]) -> None:
        self.sample = sample
        self.rows = np.concatenate([fold.test for fold in folds])
        ends = np.cumsum([0, *(len(fold.test) for fold in folds)])
        self.folds = [slice(start, end) for start, end in itertools.pairwise(ends)]
        self.y = sample.dataset.y[self.rows]
        self.weights = sample.dataset.weights[self.rows]

    def empty(self, *leading: int) -> np.ndarray:
        return np.zeros((*leading, len(self.rows), self.sample.family.predicted))

    def cost(self, predictions: np.ndarray, among: np.ndarray) -> np.ndarray:
        """The metric to minimise, of `predictions`, (..., stack, width), at the positions `among`."""
        sample = self.sample
        return sample.scorer.cost(sample.metric, predictions[..., among, :], self.y[among], self.weights[among])

    def scores_by_fold(self, predictions: np.ndarray) -> dict[str, np.ndarray]:
        """Every score, with the folds on the last axis."""
        scorer = self.sample.scorer
        each = [scorer.scores(predictions[..., fold, :], self.y[fold], self.weights[fold]) for fold in self.folds]
        return {name: np.stack([scores[name] for scores in each], -1) for name in scorer.names}

    def cross_fit(self, choose: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
        """Predictions in which no row had a say in the choice that predicts it.

        `choose(among, scored)` chooses on the positions `among`, and returns that choice's predictions at `scored`.
        """
        predictions = self.empty()
        for scored, among in self._splits():
            predictions[scored] = choose(among, scored)
        return predictions

    def cross_fit_best(self, predictions: np.ndarray) -> np.ndarray:
        """Each fold as predicted by the candidate that the other folds prefer. The candidates are the first axis."""
        usable = predictions[~np.isnan(predictions).any((1, 2))]
        if not len(usable):
            return self.empty() + np.nan
        if len(usable) == 1:
            return usable[0]
        return self.cross_fit(lambda among, scored: usable[self.cost(usable, among).argmin(), scored])

    def by_row(self, predictions: np.ndarray) -> CvPredictions:
        """One prediction for each row of the table: the mean of its held-out ones."""
        dataset = self.sample.dataset
        width = self.sample.family.width
        totals = np.zeros((len(dataset), width))
        np.add.at(totals, self.rows, predictions[:, :width])
        counts = np.bincount(self.rows, minlength=len(dataset))[:, None]
        return CvPredictions(
            dataset.predictors.index, totals / np.where(counts, counts, np.nan), dataset.y[:, :width], dataset.weights
        )

    def _splits(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        positions = np.arange(len(self.rows))
        for fold in self.folds:
            parts = [positions[fold]]
            # A fold that leaves no other rows to choose on, such as a single split, is taken in two halves.
            if np.isin(self.rows, self.rows[fold]).all():
                parts = [positions[fold][::2], positions[fold][1::2]]
            for scored in parts:
                among = np.flatnonzero(~np.isin(self.rows, self.rows[scored]))
                yield scored, among if len(among) else scored
