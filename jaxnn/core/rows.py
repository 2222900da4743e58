"""A table as the layers take it."""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import numpy as np

Values = TypeVar("Values")
Changed = TypeVar("Changed")


class Rows(NamedTuple, Generic[Values]):
    """Arrays with the rows last. The loss is Σ weight · loss of the row, so weights of 1/N give the mean."""

    x: Values  # (inputs, rows)
    y: Values  # (width, rows)
    weights: Values  # (1, rows)
    offset: Values | None = None  # (outputs, rows), added to the last layer's z

    def map(self, function: Callable[[Values], Changed]) -> "Rows[Changed]":
        offset = None if self.offset is None else function(self.offset)
        return Rows(function(self.x), function(self.y), function(self.weights), offset)


def thin(rows: Rows[np.ndarray], most: int) -> Rows[np.ndarray]:
    """At most `most` of the rows that weigh something, evenly spaced, with weights that sum to 1."""
    counted = np.flatnonzero(rows.weights)
    kept = counted[:: -(-len(counted) // most)]
    rows = rows.map(lambda array: array[:, kept])
    return rows._replace(weights=rows.weights / rows.weights.sum())
