"""The held-out rows of all folds, end to end, and choices made on them that do not flatter the scores."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np

from jaxnn.fitting.sample import Sample
from jaxnn.results.fitted import HeldOut


class Stack:
    """Lines up each fold's held-out rows. With repeated folds a row comes more than once."""

    def __init__(self, sample: Sample) -> None:
        self.sample = sample
        self.rows = np.concatenate([fold.test for fold in sample.folds])
        ends = np.cumsum([0, *(len(fold.test) for fold in sample.folds)])
        self.folds = [slice(start, end) for start, end in itertools.pairwise(ends)]
        self.y, self.weights = sample.y[self.rows], sample.weights[self.rows]

    def empty(self, *leading: int) -> np.ndarray:
        return np.zeros((*leading, *self.y.shape))

    def means(self, totals: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """`totals`, (models, stack, outputs), over `counts`, (models, folds). NaN where a count is zero."""
        counts = np.repeat(counts, [fold.stop - fold.start for fold in self.folds], axis=1)
        return totals / np.where(counts, counts, np.nan)[..., None]

    def cost(self, outputs: np.ndarray, among: np.ndarray) -> np.ndarray:
        """The metric to minimise, of `outputs`, (..., stack, outputs), at the positions `among`."""
        return self.sample.scorer.cost(self.sample.metric, outputs[..., among, :], self.y[among], self.weights[among])

    def scores_by_fold(self, outputs: np.ndarray) -> dict[str, np.ndarray]:
        """Every score, with the folds on the last axis."""
        scorer = self.sample.scorer
        each = [scorer.scores(outputs[..., fold, :], self.y[fold], self.weights[fold]) for fold in self.folds]
        return {name: np.stack([scores[name] for scores in each], -1) for name in scorer.names}

    def cross_fit(self, choose: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
        """Outputs in which no row had a say in the choice that predicts it.

        `choose(among, scored)` chooses on the positions `among`, and returns that choice's outputs at `scored`.
        """
        outputs = self.empty()
        for scored, among in self._splits():
            outputs[scored] = choose(among, scored)
        return outputs

    def cross_fit_best(self, outputs: np.ndarray) -> np.ndarray:
        """Each fold as predicted by the candidate that the other folds prefer. `outputs` has the candidates first."""
        outputs = outputs[~np.isnan(outputs).any((1, 2))]
        if len(outputs) <= 1:
            return outputs[0] if len(outputs) else np.full_like(self.y, np.nan)
        return self.cross_fit(lambda among, scored: outputs[self.cost(outputs, among).argmin(), scored])

    def by_row(self, outputs: np.ndarray) -> HeldOut:
        """One prediction for each row of the table: the mean of its held-out ones."""
        sample, totals = self.sample, np.zeros_like(self.sample.y)
        np.add.at(totals, self.rows, outputs)
        counts = np.bincount(self.rows, minlength=len(totals))[:, None]
        return HeldOut(sample.predictors.index, totals / np.where(counts, counts, np.nan), sample.y, sample.weights)

    def _splits(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        positions = np.arange(len(self.rows))
        for fold in self.folds:
            # A fold that leaves no other rows to choose on, such as a single split, is taken in two halves.
            alone = np.isin(self.rows, self.rows[fold]).all()
            for scored in (positions[fold][::2], positions[fold][1::2]) if alone else (positions[fold],):
                among = np.flatnonzero(~np.isin(self.rows, self.rows[scored]))
                yield scored, among if len(among) else scored
