"""Trains the lanes of one tile: a vmap over folds of a vmap over *slots*, each slot holding one lane.

The compiled program takes a *burst* of steps and returns. Lanes that have finished then give their slots to lanes
that are waiting, so a slow lane holds up nobody.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxnn._plumbing.cancelling import check_cancelled
from jaxnn.core.ending import Ending, Status
from jaxnn.core.engine.batches import pad
from jaxnn.core.engine.padding import Grain, widen
from jaxnn.core.engine.program import Program, as_numbers, computing, is_key
from jaxnn.core.engine.solvers import Dials, Solver
from jaxnn.core.engine.tiling import Tile, spread_dials
from jaxnn.core.engine.train import Lane, Problem, begin, loop, step
from jaxnn.core.network import Network

Tree = TypeVar("Tree")

LONG_TAIL = 3000  # steps
COPIED_BYTES = 2**16  # rows that take less are handed to each burst sooner than they are put on the device

# Called after each burst with a fold, those of its lanes that are in slots, their points and where they stand.
# Says which are to stop.
Watcher: TypeAlias = Callable[[int, np.ndarray, np.ndarray, Ending[np.ndarray]], np.ndarray]


def take(arrays: Tree, index: object) -> Tree:
    """Indexes every array of a pytree."""
    return jax.tree.map(lambda array: array[index], arrays)


class Slots(NamedTuple):
    """What a burst works on. Arrays are (folds, slots, ...), and those of the problem (folds, ...)."""

    lanes: Lane
    problem: Problem
    dials: Dials
    is_fresh: np.ndarray  # whether the slot's lane is to begin, from its start
    starts: np.ndarray
    limits: np.ndarray  # the most steps, and the running lanes at which to return sooner


@dataclass(frozen=True)
class Burst(Program[Slots, Lane]):
    """Seats the fresh lanes, and steps all of them."""

    reuses_first_input = True
    net: Network
    solver: Solver
    is_brief: bool = False

    def compute(self, inputs: Slots) -> Lane:
        def seat(is_fresh: Array, dials: Dials, start: Array, lane: Lane) -> Lane:
            fresh = begin(self.solver, dials, start)
            return jax.tree.map(functools.partial(jnp.where, is_fresh), fresh, jax.tree.map(_keys_like, fresh, lane))

        # XLA runs a vmap over one fold or one slot slowly, so such an axis is taken out and put back.
        folds, slots = inputs.is_fresh.shape
        without = tuple(slice(None) if size > 1 else 0 for size in (folds, slots))
        back = tuple(slice(None) if size > 1 else None for size in (folds, slots))
        problem = take(inputs.problem, without[0])
        is_fresh, dials, starts, lanes = take((inputs.is_fresh, inputs.dials, inputs.starts, inputs.lanes), without)

        seat_all = _over(folds, _over(slots, seat))
        step_all = _over(folds, _over(slots, functools.partial(step, self.net, self.solver), in_axes=(None, 0, 0)))
        lanes = seat_all(is_fresh, dials, starts, lanes)
        lanes = loop(functools.partial(step_all, problem, dials), lanes, inputs.limits[0], stragglers=inputs.limits[1])
        return take(jax.tree.map(as_numbers, lanes), back)


def _keys_like(model: Array, numbers: Array) -> Array:
    """Between bursts, a random key in a solver's state travels as its bits."""
    return jax.random.wrap_key_data(numbers, impl=jax.random.key_impl(model)) if is_key(model) else numbers


def _over(size: int, function: Callable[..., Lane], in_axes: int | tuple[int | None, ...] = 0) -> Callable[..., Lane]:
    return jax.vmap(function, in_axes) if size > 1 else function


@functools.lru_cache(256)
def _lane_layout(solver: Solver, size: int, dtype: np.dtype) -> Lane:
    def first(dials: Dials, start: Array) -> Lane:
        return jax.tree.map(as_numbers, begin(solver, dials, start))

    return jax.eval_shape(first, spread_dials(Dials(), (), dtype), np.zeros(size, dtype))


class _Seating:
    """Which lane of each fold sits in each slot. A number beyond the last lane means that the slot is empty."""

    def __init__(self, folds: int, slots: int, lanes: int) -> None:
        self.lanes = lanes
        self.seated = np.tile(np.arange(slots), (folds, 1))
        self.is_fresh = np.ones((folds, slots), bool)
        self.first_waiting = np.full((folds, 1), slots)
        self.fold = np.arange(folds)[:, None]

    @property
    def is_busy(self) -> np.ndarray:
        return self.seated < self.lanes

    @property
    def index(self) -> tuple[np.ndarray, np.ndarray]:
        """Picks each slot's entry from an array (folds, lanes, ...)."""
        return self.fold, np.minimum(self.seated, self.lanes - 1)

    @property
    def has_waiting(self) -> bool:
        return bool((self.first_waiting < self.lanes).all())

    @property
    def slots_needed(self) -> int:
        """A power of two, so that few programs serve every tail."""
        return 1 << int(self.is_busy.sum(1).max() - 1).bit_length()

    def hand_on(self, finished: np.ndarray) -> None:
        self.seated = np.where(finished, self.first_waiting + finished.cumsum(1) - 1, self.seated)
        self.first_waiting += finished.sum(1, keepdims=True)
        self.is_fresh = finished

    def narrow(self) -> tuple[np.ndarray, np.ndarray]:
        """Gives up empty slots, and returns the index of those that remain."""
        kept = self.fold, np.argsort(~self.is_busy, axis=1, kind="stable")[:, : self.slots_needed]
        self.seated = self.seated[kept]
        self.is_fresh = self.is_fresh[kept]
        return kept


def run_tile(tile: Tile, watcher: Watcher | None = None) -> tuple[np.ndarray, Ending[np.ndarray]]:
    """Trains every lane to its end, and gives their points and endings as (folds, lanes, ...) arrays.

    With a watcher, every burst is `tile.tiling.burst` steps long.
    """
    problem = _with_more_rows(tile)
    wide = widen(tile.net, tile.solver, tile.tiling.grain)
    if wide is None:
        return _in_bursts(tile._replace(problem=problem), watcher)

    def watch(fold: int, lanes: np.ndarray, points: np.ndarray, now: Ending[np.ndarray]) -> np.ndarray:
        assert watcher is not None
        return watcher(fold, lanes, points[:, wide.weights], now)

    padded = Tile(wide.net, wide.solver, tile.tiling, wide.problem(problem), wide.points(tile.starts), tile.dials)
    points, ended = _in_bursts(padded, watch if watcher else None)
    return points.take(wide.weights, axis=-1), ended


def _with_more_rows(tile: Tile) -> Problem:
    if tile.solver.batch_size:
        return tile.problem
    rows = tile.problem.rows
    _, blocks, _, size = rows.x.shape
    return tile.problem._replace(rows=pad(rows, tile.tiling.grain.rows(blocks * size) // blocks))


def _in_bursts(tile: Tile, watcher: Watcher | None) -> tuple[np.ndarray, Ending[np.ndarray]]:
    folds, count, size = tile.starts.shape
    seating = _Seating(folds, tile.tiling.slots, count)
    burst = Burst(tile.net, tile.solver, is_brief=tile.tiling.grain is not Grain.FINE)
    with computing(tile.starts.dtype):
        problem = tile.problem
        if problem.rows.x.nbytes > COPIED_BYTES:
            problem = jax.device_put(problem)
        layout = _lane_layout(tile.solver, size, tile.starts.dtype)
        lanes = jax.tree.map(lambda leaf: np.zeros((*seating.seated.shape, *leaf.shape), leaf.dtype), layout)
        points = np.zeros_like(tile.starts)
        ended = Ending(*(np.zeros((folds, count), figures.dtype) for figures in layout.progress.ending))
        tail = 0
        executable = None
        while seating.is_busy.any():
            check_cancelled()
            # Only a long run with half of the slots idle repays compiling a program with fewer.
            is_half_idle = seating.slots_needed <= seating.seated.shape[1] // 2
            tail = tail + tile.tiling.burst if is_half_idle else 0
            if tail > LONG_TAIL:
                lanes = take(jax.device_get(lanes), seating.narrow())
                tail = 0
                executable = None

            dials = take(tile.dials, seating.index)
            dials = dials._replace(max_steps=dials.max_steps * seating.is_busy)
            # While lanes are waiting, come back as soon as a quarter of the slots are free.
            stragglers = 3 * seating.seated.size // 4 if watcher is None and seating.has_waiting else 0
            limits = np.array([tile.tiling.burst, stragglers], np.int32)
            slots = Slots(lanes, problem, dials, seating.is_fresh, tile.starts[seating.index], limits)
            executable = executable or burst.executable(slots)
            lanes = executable(*slots)

            now = Ending(*map(np.array, lanes.progress.ending))
            reached = np.array(lanes.point)
            if watcher:
                _watch(watcher, seating, reached, now)
            finished = seating.is_busy & (now.status != Status.RUNNING)
            place = finished.nonzero()[0], seating.seated[finished]
            for whole, part in zip((points, *ended), (reached, *now), strict=True):
                whole[place] = part[finished]
            seating.hand_on(finished)
    return points, ended


def _watch(watcher: Watcher, seating: _Seating, points: np.ndarray, now: Ending[np.ndarray]) -> None:
    """Marks in `now` the lanes that the watcher stops."""
    for fold in np.flatnonzero(seating.is_busy.any(1)).tolist():
        (slots,) = np.nonzero(seating.is_busy[fold])
        stops = watcher(fold, seating.seated[fold, slots], points[fold, slots], now.take((fold, slots)))
        is_running = now.status[fold, slots] == Status.RUNNING
        now.status[fold, slots[stops & is_running]] = Status.STOPPED_EARLY
