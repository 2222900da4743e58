"""The types that the core's parts hand each other: parameters, rows of data, and how training ended."""

from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from jaxnn._utils.arrays import Array, namespace
from jaxnn.errors import DataError
from jaxnn.families import Family
from jaxnn.stats.sampling import sample_rows

if TYPE_CHECKING:
    import jax

    from jaxnn.core.network import Network

LayerParams: TypeAlias = dict[str, Array]
Params: TypeAlias = Sequence[LayerParams]
Memo: TypeAlias = tuple[Array, ...]  # the values that a layer's forward pass keeps for its backward pass

Values = TypeVar("Values")
Mapped = TypeVar("Mapped")


class Rows(NamedTuple, Generic[Values]):
    """A table as the layers take it, with rows last. The loss is a weighted sum, so weights of 1/N give the mean."""

    x: Values  # (inputs, rows)
    y: Values  # (width, rows)
    weights: Values  # (1, rows)
    offset: Values | None = None  # (outputs, rows), added to the last layer's z

    def map(self, function: Callable[[Values], Mapped]) -> "Rows[Mapped]":
        offset = None if self.offset is None else function(self.offset)
        return Rows(function(self.x), function(self.y), function(self.weights), offset)


def rows_last(array: ArrayLike, columns: int, name: str) -> "jax.Array":
    """A user's (rows, columns) array as a (columns, rows) array in JAX."""
    import jax.numpy as jnp

    values = jnp.asarray(array)
    if values.ndim != 2 or values.shape[1] != columns:
        raise DataError(f"{name} has shape {values.shape}, but this network needs (rows, {columns}).")
    return values.T


def as_rows(net: "Network", params: Params, x: ArrayLike, y: ArrayLike, weights: ArrayLike | None) -> Rows:
    """A user's arrays as `Rows` in JAX, in the parameters' dtype, with weights that sum to 1."""
    dtype = next(iter(params[0].values())).dtype
    inputs = rows_last(x, net.sizes[0], "x").astype(dtype)
    targets = rows_last(y, net.family.target_width, "y").astype(dtype)
    xp = namespace(inputs)
    given = xp.ones(inputs.shape[1], dtype) if weights is None else xp.asarray(weights, dtype)
    if not inputs.shape[1:] == targets.shape[1:] == given.shape:
        raise DataError(f"x has {inputs.shape[1]} rows, y has {targets.shape[1]}, and weights has shape {given.shape}.")
    return Rows(inputs, targets, given[None] / given.sum())


def subsample(rows: Rows[np.ndarray], most: int) -> Rows[np.ndarray]:
    """A random sample of at most `most` of the rows with a positive weight, with weights that sum to 1."""
    counted = np.flatnonzero(rows.weights)
    kept = counted[sample_rows(len(counted), most)]
    rows = rows.map(lambda array: array[:, kept])
    return rows._replace(weights=rows.weights / rows.weights.sum())


class Status(IntEnum):
    """How a network's training ended.

    Attributes:
        RUNNING: It has not ended yet.
        CONVERGED: It met its solver's stopping rule.
        OUT_OF_STEPS: It took `max_steps`.
        DIVERGED: Its objective is not finite, or ended far above its first value.
        STOPPED_EARLY: Its loss on the `validation` rows of `fit` stopped falling.
        STALLED: It ended far above the other starts of its network, so that `fit` leaves it out of their average.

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


class Termination(NamedTuple, Generic[Values]):
    """The state of lanes in training, or at its end. All arrays have one shape, with an entry for each lane."""

    objective: Values  # with mini-batches and while running, a mean over the latest steps
    steps: Values
    status: Values
    largest_gradient: Values  # in absolute value

    def take(self, lanes: object) -> "Termination[Values]":
        return Termination(*(values[lanes] for values in self))  # type: ignore[index]


class NullModel(NamedTuple):
    """The intercept-only model: a start for training, and the baseline that training is measured against."""

    intercept: np.ndarray  # the output biases
    sums: np.ndarray  # the output biases, then the shared parameters at their start
    z: np.ndarray  # (sums, rows), with each row's offset


def null_model(family: Family, rows: Rows[np.ndarray]) -> NullModel:
    """Fits the intercept-only model, in float64, to rows whose weights sum to 1."""
    weights = rows.weights[0].astype(float)
    offset = np.zeros((family.sums, len(weights))) if rows.offset is None else rows.offset.astype(float)
    intercept = family.intercept(rows.y.astype(float), weights, offset[: family.width])
    sums = np.pad(intercept, (0, family.shared))
    return NullModel(intercept, sums, sums[:, None] + offset)
