"""Pads a tile to one of a few sizes, so that tables of about one size share a program.

Added rows weigh nothing. Added inputs are zero, so their weights start at zero, have no gradient, and stay there.
"""

import dataclasses
import functools
from collections.abc import Callable
from enum import Enum
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from jaxnn.core.engine.batches import block_shape, round_up
from jaxnn.core.engine.solvers import Solver
from jaxnn.core.engine.train import Problem
from jaxnn.core.network import Network, flatten, unflatten

FEWEST_ROWS = 256  # of a coarse grain
FEWEST_INPUTS = 8


class Grain(Enum):
    """How far apart the sizes lie. The less work a job has, the more padding is worth it to save a compilation."""

    COARSE = 1  # sizes from one power of two to the next
    MEDIUM = 4
    FINE = None  # only what `batches` adds to any rows

    def rows(self, count: int) -> int:
        blocks, size = block_shape(count)
        if self is Grain.FINE or blocks > 1:
            return blocks * size
        if self is Grain.COARSE:
            size = max(size, FEWEST_ROWS)
        return round_up(size, self.value)

    def inputs(self, count: int) -> int:
        if self is Grain.FINE or count == 0:
            return count
        if self is Grain.COARSE:
            count = max(count, FEWEST_INPUTS)
        return round_up(count, self.value)


@runtime_checkable
class Widens(Protocol):
    """A kind of network that says how it is padded. Other subclasses of `Network` keep their inputs as they are."""

    def widened(self, size: Callable[[int], int]) -> tuple[Network, np.ndarray, np.ndarray]:
        """The network with each count that follows the table passed through `size`, and the places of `Widened`."""


class Widened(NamedTuple):
    net: Network
    solver: Solver
    inputs: np.ndarray  # the place of each true input among the wide network's
    weights: np.ndarray  # and of each true weight in its point

    def points(self, true: np.ndarray) -> np.ndarray:
        return _placed(true, self.weights, self.net.weight_count, axis=-1)

    def problem(self, true: Problem) -> Problem:
        axis = -1 if self.solver.batch_size else -2
        x = _placed(true.rows.x, self.inputs, self.net.sizes[0], axis)
        return true._replace(rows=true.rows._replace(x=x))


def widen(net: Network, solver: Solver, grain: Grain) -> Widened | None:
    """None if it stays as it is. A user's own solver does, since it might move or count the added weights."""
    if grain is Grain.FINE or not isinstance(solver.method, str):
        return None
    return _widen(net, solver, grain)


@functools.lru_cache(64)
def _widen(net: Network, solver: Solver, grain: Grain) -> Widened | None:
    if isinstance(net, Widens):
        wide, inputs, weights = net.widened(grain.inputs)
    elif type(net) is Network:
        wide, inputs, weights = _widened_plain(net, grain.inputs(net.sizes[0]))
    else:
        return None
    if hasattr(solver, "roles"):
        solver = dataclasses.replace(solver, roles=wide.roles)  # type: ignore[call-arg]
    return Widened(wide, solver, inputs, weights)


def _widened_plain(net: Network, inputs: int) -> tuple[Network, np.ndarray, np.ndarray]:
    wide = dataclasses.replace(net, sizes=(inputs, *net.sizes[1:]))
    places = unflatten(wide, np.arange(wide.weight_count))
    for layer in places[: len(net.sizes) - 1] if net.shortcuts else places[:1]:
        layer["w"] = np.delete(layer["w"], slice(net.sizes[0], inputs), axis=1)
    return wide, np.arange(net.sizes[0]), np.asarray(flatten(places))


def _placed(array: np.ndarray, places: np.ndarray, size: int, axis: int) -> np.ndarray:
    shape = list(array.shape)
    shape[axis] = size
    wide = np.zeros(shape, array.dtype)
    wide.swapaxes(axis, -1)[..., places] = array.swapaxes(axis, -1)
    return wide
