"""Out-of-fold predictions, and cross-fitting, by which a choice made on them does not flatter the scores."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from jaxnn.features.dataset import Dataset


@dataclass(frozen=True, eq=False)
class CvPredictions:
    """One out-of-fold prediction for each training row, NaN if no fold held it out. These are rows: never saved."""

    index: pd.Index
    outputs: np.ndarray
    y: np.ndarray
    weights: np.ndarray

    def merged(self, origins: np.ndarray) -> "CvPredictions":
        """One row for each run of equal `origins`, with its mean prediction and its total weight."""
        _, starts, counts = np.unique(origins, return_index=True, return_counts=True)
        means = np.add.reduceat(self.outputs, starts) / counts[:, None]
        return CvPredictions(self.index[starts], means, self.y[starts], np.add.reduceat(self.weights, starts))


@dataclass(frozen=True, eq=False)
class OutOfFold:
    """What each candidate predicts for the rows that its folds held out.

    The folds' held-out rows stand end to end, so with repeated folds a row of the table comes more than once.
    """

    dataset: Dataset
    predictions: np.ndarray  # (candidates, held-out rows, outputs); NaN where a candidate diverged

    @cached_property
    def rows(self) -> np.ndarray:
        """Each held-out row's position in the dataset."""
        return np.concatenate([fold.test for fold in self.dataset.folds])

    @cached_property
    def folds(self) -> list[slice]:
        """Where each fold's rows stand."""
        ends = np.cumsum([0, *(len(fold.test) for fold in self.dataset.folds)])
        return [slice(start, end) for start, end in itertools.pairwise(ends)]

    @cached_property
    def y(self) -> np.ndarray:
        return self.dataset.y[self.rows]

    @cached_property
    def weights(self) -> np.ndarray:
        return self.dataset.weights[self.rows]

    def take(self, candidates: slice | np.ndarray) -> "OutOfFold":
        return replace(self, predictions=self.predictions[candidates])

    def cross_fit(self, choose: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> "OutOfFold":
        """One candidate, which in each fold is whatever the other folds' rows choose.

        `choose(train, test)` chooses on the positions `train`, and returns that choice's predictions at `test`.
        """
        predictions = np.zeros(self.predictions.shape[1:])
        for train, test in self._splits():
            predictions[test] = choose(train, test)
        return replace(self, predictions=predictions[None])

    def by_row(self) -> CvPredictions:
        """The only candidate's mean prediction for each row of the table."""
        (predictions,) = self.predictions
        dataset = self.dataset
        width = dataset.family.width
        totals = np.zeros((len(dataset), width))
        np.add.at(totals, self.rows, predictions[:, :width])
        counts = np.bincount(self.rows, minlength=len(dataset))[:, None]
        means = totals / np.where(counts, counts, np.nan)
        return CvPredictions(dataset.predictors.index, means, dataset.y[:, :width], dataset.weights)

    def _splits(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        positions = np.arange(len(self.rows))
        for fold in self.folds:
            tests = [positions[fold]]
            # A fold that leaves no other rows to choose on, such as a single split, is taken in two halves.
            if np.isin(self.rows, self.rows[fold]).all():
                tests = np.array_split(np.random.default_rng(self.dataset.seed).permutation(positions[fold]), 2)
            for test in tests:
                train = np.flatnonzero(~np.isin(self.rows, self.rows[test]))
                yield train if len(train) else test, test
