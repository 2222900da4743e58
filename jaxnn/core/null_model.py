"""The network that has found no signal: a start for training, and what training is measured against."""

from typing import NamedTuple

import numpy as np

from jaxnn.core.rows import Rows
from jaxnn.families import Family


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
