"""The operations that turn a text's n-grams into inputs, by way of its TF-IDF vector."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from jaxnn.ops import PiecewiseConstant

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True, eq=False)
class TfIdf(PiecewiseConstant):
    """The base of operations on a text's TF-IDF vector: the IDF of each n-gram that it has, over √(pivot + Σ IDF²).

    The pivot (Singhal et al. 1996) keeps a text with few known n-grams from seeming as sure as one with many.
    Operations take a sparse matrix of 0 and 1, (texts, n-grams of the vocabulary), and give (units, texts).
    """

    ngrams: np.ndarray  # the positions in the vocabulary of those used, rising
    idf: np.ndarray
    pivot: float

    @abstractmethod
    def __call__(self, values: "csr_array") -> np.ndarray: ...

    def vectors(self, presence: "csr_array") -> "csr_array":
        """The TF-IDF vectors, from a matrix that has a column for each of `ngrams`."""
        idf = self.idf.astype(float)
        lengths = np.sqrt(self.pivot + presence @ idf**2)
        vectors = presence.copy()
        vectors.data = idf[presence.indices] / lengths.repeat(np.diff(presence.indptr))
        return vectors


@dataclass(frozen=True, eq=False)
class Components(TfIdf):
    """Projects a TF-IDF vector on some directions: singular vectors, or the coefficients of linear models."""

    name = "text_components"
    directions: np.ndarray  # (n-grams, components), in float16

    def __call__(self, values: "csr_array") -> np.ndarray:
        return np.asarray(self.vectors(values[:, self.ngrams]) @ self._directions).T

    def of_texts(self, presence: "csr_array", keys: pd.Index) -> np.ndarray:
        """(texts, components), for texts with these different keys."""
        return self(presence).T

    @cached_property
    def _directions(self) -> np.ndarray:
        return self.directions.astype(float)


@dataclass(frozen=True, eq=False)
class Scores(Components):
    """The predictions of linear models, but a text that repeats keeps the cross-fitted ones that it trained with.

    The models have memorised such a text, so their own predictions of it are unlike any input that a network has seen.
    """

    name = "text_scores"
    keys: np.ndarray  # of those texts
    cross_fitted: np.ndarray  # (those texts, scores)

    def of_texts(self, presence: "csr_array", keys: pd.Index) -> np.ndarray:
        scores = super().of_texts(presence, keys)
        places = keys.get_indexer(pd.Index(self.keys.astype(np.int64)))
        scores[places[places >= 0]] = self.cross_fitted[places >= 0]
        return scores


@dataclass(frozen=True, eq=False)
class Slots(TfIdf):
    """A TF-IDF vector, times `relevance`, as `slots` pairs of units: an n-gram's id, then its value. Unused are 0.

    A text with more n-grams keeps the first in the vocabulary, which has words before pairs and subwords.
    """

    name = "text_slots"
    slots: int
    first_id: int  # the text columns share one table of weights
    ids: int  # the most that this column may take
    relevance: np.ndarray  # of each n-gram to the response

    def __call__(self, values: "csr_array") -> np.ndarray:
        presence = values[:, self.ngrams]
        presence.data[_place_in_row(presence) >= self.slots] = 0
        presence.eliminate_zeros()
        vectors = self.vectors(presence)
        pairs = np.zeros((presence.shape[0], self.slots, 2), np.float32)
        is_used = np.arange(self.slots) < np.diff(vectors.indptr)[:, None]
        pairs[..., 0][is_used] = self.first_id + vectors.indices
        pairs[..., 1][is_used] = vectors.data * self.relevance[vectors.indices]
        return pairs.reshape(len(pairs), 2 * self.slots).T


TEXT_OPERATIONS = {kind.name: kind for kind in (Components, Scores, Slots)}


def _place_in_row(matrix: "csr_array") -> np.ndarray:
    return np.arange(matrix.nnz) - matrix.indptr[:-1].repeat(np.diff(matrix.indptr))
