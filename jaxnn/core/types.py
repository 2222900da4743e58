"""How training ended.

A table as the layers take it.

The network that has found no signal: a start for training, and what training is measured against.
"""

from collections.abc import Callable
from enum import IntEnum
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from jaxnn.families import Family
from jaxnn.stats.sampling import sample_rows

Values = TypeVar("Values")
Changed = TypeVar("Changed")

Figures = TypeVar("Figures")


class Rows(NamedTuple, Generic[Values]):
    """Arrays with the rows last. The loss is Σ weight · loss of the row, so weights of 1/N give the mean."""

    x: Values  # (inputs, rows)
    y: Values  # (width, rows)
    weights: Values  # (1, rows)
    offset: Values | None = None  # (outputs, rows), added to the last layer's z

    def map(self, function: Callable[[Values], Changed]) -> "Rows[Changed]":
        offset = None if self.offset is None else function(self.offset)
        return Rows(function(self.x), function(self.y), function(self.weights), offset)


def subsample(rows: Rows[np.ndarray], most: int) -> Rows[np.ndarray]:
    """At most `most` of the rows that weigh something, drawn at random, with weights that sum to 1."""
    counted = np.flatnonzero(rows.weights)
    kept = counted[sample_rows(len(counted), most)]
    rows = rows.map(lambda array: array[:, kept])
    return rows._replace(weights=rows.weights / rows.weights.sum())


class Status(IntEnum):
    """How a network's training ended.

    Attributes:
        RUNNING: It has not.
        CONVERGED: It met its solver's stopping rule.
        OUT_OF_STEPS: It took `max_steps`.
        DIVERGED: Its objective is not finite, or ended far above its first value.
        STOPPED_EARLY: By the `validation` rows of `fit`.
        STALLED: Far above the other starts of its network, so that `fit` leaves it out of their average.

    Examples:
        >>> core.Status(2).name
        'OUT_OF_STEPS'
    """

    RUNNING = 0
    CONVERGED = 1
    OUT_OF_STEPS = 2
    DIVERGED = 3
    STOPPED_EARLY = 4
    STALLED = 5

    @property
    def text(self) -> str:
        return self.name.lower().replace("_", " ")


class Termination(NamedTuple, Generic[Figures]):
    """Where lanes stand, or where they ended. All arrays have one shape, with an entry for each lane."""

    objective: Figures  # with mini-batches and while running, a mean over the latest steps
    steps: Figures
    status: Figures
    largest_gradient: Figures  # in absolute value

    def take(self, lanes: object) -> "Termination[Figures]":
        return Termination(*(figures[lanes] for figures in self))  # type: ignore[index]


class NullModel(NamedTuple):
    intercept: np.ndarray  # the output biases
    sums: np.ndarray  # those, and the shared parameters at their start
    z: np.ndarray  # each row's, with its offset


def null_model(family: Family, rows: Rows[np.ndarray]) -> NullModel:
    """In float64. The rows' weights sum to 1."""
    weights = rows.weights[0].astype(float)
    offset = np.zeros((family.sums, len(weights))) if rows.offset is None else rows.offset.astype(float)
    intercept = family.intercept(rows.y.astype(float), weights, offset[: family.width])
    sums = np.pad(intercept, (0, family.shared))
    return NullModel(intercept, sums, sums[:, None] + offset)
