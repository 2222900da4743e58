"""Trains the lanes of one tile: a vmap over folds of a vmap over *slots*, each slot holding one lane.

The compiled program takes a *burst* of steps and returns. Lanes that have finished then give their slots to lanes
that are waiting, so a slow lane holds up nobody.

What looks at a tile's lanes between bursts. Each is a `Watcher`, and its arrays are (folds, lanes, ...).
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxnn._utils.system import check_cancelled
from jaxnn.core.engine.program import Program, as_numbers, computing, is_key
from jaxnn.core.engine.tiling import Grain, Tile, broadcast_hyperparameters, widen
from jaxnn.core.engine.train import BLOCK, Lane, Problem, init_lane, loop, pad, step
from jaxnn.core.network import Network
from jaxnn.core.optim.base import FlatLayout
from jaxnn.core.optim.solver import Dials, Solver
from jaxnn.core.predict import losses
from jaxnn.core.types import Rows, Status, Termination, subsample

Tree = TypeVar("Tree")

LONG_TAIL = 3000  # steps
COPIED_BYTES = 2**16  # rows that take less are handed to each burst sooner than they are put on the device

# Called after each burst with a fold, those of its lanes that are in slots, their points and where they stand.
# Says which are to stop.
Callback: TypeAlias = Callable[[int, np.ndarray, np.ndarray, Termination[np.ndarray]], np.ndarray]

CURVE_POINTS = 100  # at a lane's losses, in `max_steps` steps
PATIENCE = 20  # looks without a lower validation loss, after which a lane stops


def take(arrays: Tree, index: object) -> Tree:
    """Indexes every array of a pytree."""
    return jax.tree.map(lambda array: array[index], arrays)


class Slots(NamedTuple):
    """What a burst works on. Arrays are (folds, slots, ...), and those of the problem (folds, ...)."""

    lanes: Lane
    problem: Problem
    hyperparameters: Dials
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
        def seat(problem: Problem, is_fresh: Array, hyperparameters: Dials, start: Array, lane: Lane) -> Lane:
            fresh = init_lane(problem.layout(self.net), self.solver, hyperparameters, start)
            return jax.tree.map(functools.partial(jnp.where, is_fresh), fresh, jax.tree.map(_keys_like, fresh, lane))

        # XLA runs a vmap over one fold or one slot slowly, so such an axis is taken out and put back.
        folds, slots = inputs.is_fresh.shape
        without = tuple(slice(None) if size > 1 else 0 for size in (folds, slots))
        back = tuple(slice(None) if size > 1 else None for size in (folds, slots))
        problem = take(inputs.problem, without[0])
        is_fresh, hyperparameters, starts, lanes = take(
            (inputs.is_fresh, inputs.hyperparameters, inputs.starts, inputs.lanes), without
        )

        seat_all = _over(folds, _over(slots, seat, in_axes=(None, 0, 0, 0, 0)))
        step_all = _over(folds, _over(slots, functools.partial(step, self.net, self.solver), in_axes=(None, 0, 0)))
        lanes = seat_all(problem, is_fresh, hyperparameters, starts, lanes)
        lanes = loop(
            functools.partial(step_all, problem, hyperparameters), lanes, inputs.limits[0], stragglers=inputs.limits[1]
        )
        return take(jax.tree.map(as_numbers, lanes), back)


def _keys_like(model: Array, numbers: Array) -> Array:
    """Between bursts, a random key in a solver's state travels as its bits."""
    return jax.random.wrap_key_data(numbers, impl=jax.random.key_impl(model)) if is_key(model) else numbers


def _over(size: int, function: Callable[..., Lane], in_axes: int | tuple[int | None, ...] = 0) -> Callable[..., Lane]:
    return jax.vmap(function, in_axes) if size > 1 else function


@functools.lru_cache(256)
def _lane_layout(net: Network, solver: Solver, size: int, dtype: np.dtype) -> Lane:
    def first(hyperparameters: Dials, start: Array) -> Lane:
        return jax.tree.map(as_numbers, init_lane(FlatLayout(net, np.arange(size)), solver, hyperparameters, start))

    return jax.eval_shape(first, broadcast_hyperparameters(Dials(), (), dtype), np.zeros(size, dtype))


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


def run_tile(tile: Tile, callback: Callback | None = None) -> tuple[np.ndarray, Termination[np.ndarray]]:
    """Trains every lane to its end, and gives their points and endings as (folds, lanes, ...) arrays.

    With a watcher, every burst is `tile.tiling.burst` steps long.
    """
    problem = _with_more_rows(tile)
    wide = widen(tile.net, tile.solver, tile.tiling.grain)
    if wide is None:
        return _in_bursts(tile._replace(problem=problem), callback)

    def watch(fold: int, lanes: np.ndarray, points: np.ndarray, now: Termination[np.ndarray]) -> np.ndarray:
        assert callback is not None
        return callback(fold, lanes, points[:, wide.weights], now)

    padded = Tile(
        wide.net, wide.solver, tile.tiling, wide.problem(problem), wide.points(tile.starts), tile.hyperparameters
    )
    points, ended = _in_bursts(padded, watch if callback else None)
    return points.take(wide.weights, axis=-1), ended


def _with_more_rows(tile: Tile) -> Problem:
    if tile.solver.batch_size:
        return tile.problem
    rows = tile.problem.rows
    _, blocks, _, size = rows.x.shape
    return tile.problem._replace(rows=pad(rows, tile.tiling.grain.rows(blocks * size) // blocks))


def _in_bursts(tile: Tile, callback: Callback | None) -> tuple[np.ndarray, Termination[np.ndarray]]:
    folds, count, size = tile.starts.shape
    seating = _Seating(folds, tile.tiling.slots, count)
    burst = Burst(tile.net, tile.solver, is_brief=tile.tiling.grain is not Grain.FINE)
    with computing(tile.starts.dtype):
        problem = tile.problem
        if problem.rows.x.nbytes > COPIED_BYTES:
            problem = jax.device_put(problem)
        layout = _lane_layout(tile.net, tile.solver, size, tile.starts.dtype)
        lanes = jax.tree.map(lambda leaf: np.zeros((*seating.seated.shape, *leaf.shape), leaf.dtype), layout)
        points = np.zeros_like(tile.starts)
        ended = Termination(*(np.zeros((folds, count), figures.dtype) for figures in layout.progress.termination))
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

            hyperparameters = take(tile.hyperparameters, seating.index)
            hyperparameters = hyperparameters._replace(max_steps=hyperparameters.max_steps * seating.is_busy)
            # While lanes are waiting, come back as soon as a quarter of the slots are free.
            stragglers = 3 * seating.seated.size // 4 if callback is None and seating.has_waiting else 0
            limits = np.array([tile.tiling.burst, stragglers], np.int32)
            slots = Slots(lanes, problem, hyperparameters, seating.is_fresh, tile.starts[seating.index], limits)
            executable = executable or burst.executable(slots)
            lanes = executable(*slots)

            now = Termination(*map(np.array, lanes.progress.termination))
            reached = np.array(lanes.point)
            if callback:
                _watch(callback, seating, reached, now)
            finished = seating.is_busy & (now.status != Status.RUNNING)
            place = finished.nonzero()[0], seating.seated[finished]
            for whole, part in zip((points, *ended), (reached, *now), strict=True):
                whole[place] = part[finished]
            seating.hand_on(finished)
    return points, ended


def _watch(callback: Callback, seating: _Seating, points: np.ndarray, now: Termination[np.ndarray]) -> None:
    """Marks in `now` the lanes that the watcher stops."""
    for fold in np.flatnonzero(seating.is_busy.any(1)).tolist():
        (slots,) = np.nonzero(seating.is_busy[fold])
        stops = callback(fold, seating.seated[fold, slots], points[fold, slots], now.take((fold, slots)))
        is_running = now.status[fold, slots] == Status.RUNNING
        now.status[fold, slots[stops & is_running]] = Status.STOPPED_EARLY


class CurveRecorder:
    """Keeps each lane's curve: at each look its step, its training loss and its validation loss."""

    def __init__(self, tile: Tile) -> None:
        self.stride = -(-tile.hyperparameters.max_steps // CURVE_POINTS)
        self.looks = np.zeros(self.stride.shape, int)
        self.curves = np.full((*self.stride.shape, CURVE_POINTS + 1, 3), np.nan)

    def _due(self, fold: int, lanes: np.ndarray, now: Termination[np.ndarray]) -> np.ndarray:
        next_look = (self.looks[fold, lanes] + 1) * self.stride[fold, lanes]
        return (now.steps >= next_look) | (now.status != Status.RUNNING)


class EarlyStopping(CurveRecorder):
    """Keeps each lane's point of lowest validation loss, and stops the lane once that has stood for a while."""

    def __init__(self, tile: Tile, tables: Sequence[tuple[Rows[np.ndarray], Rows[np.ndarray]]]) -> None:
        """`tables` has each fold's training rows and validation rows."""
        super().__init__(tile)
        self.net = tile.net
        self.points = tile.starts.copy()
        self.tables = [(subsample(train, BLOCK), validation) for train, validation in tables]

    def __call__(self, fold: int, lanes: np.ndarray, points: np.ndarray, now: Termination[np.ndarray]) -> np.ndarray:
        due = self._due(fold, lanes, now)
        if not due.any():
            return due
        lanes = lanes[due]
        points = points[due]
        looks = self.looks[fold, lanes]
        both = [losses(self.net, points, rows) for rows in self.tables[fold]]
        self.curves[fold, lanes, looks] = np.column_stack([now.steps[due], *both])
        self.looks[fold, lanes] += 1
        best = np.nan_to_num(self.curves[fold, lanes, :, 2], nan=np.inf).argmin(1)
        self.points[fold, lanes[best == looks]] = points[best == looks]
        due[due] = looks - best >= PATIENCE
        return due


class ObjectiveRecorder(CurveRecorder):
    """Notes each lane's objective as it trains, which the loop has computed anyway. It stops none."""

    def __call__(self, fold: int, lanes: np.ndarray, points: np.ndarray, now: Termination[np.ndarray]) -> np.ndarray:
        due = self._due(fold, lanes, now)
        lanes = lanes[due]
        self.curves[fold, lanes, self.looks[fold, lanes], :2] = np.column_stack([now.steps, now.objective])[due]
        self.looks[fold, lanes] += 1
        return np.zeros_like(due)

    def copy(self, path: np.ndarray) -> None:
        """Takes the objective at every step from a solver that noted it itself."""
        steps = path.shape[-1]
        self.curves[..., :steps, 0] = np.where(np.isnan(path), np.nan, np.arange(1, steps + 1))
        self.curves[..., :steps, 1] = path


class Snapshots:
    """Keeps each lane's point at evenly spaced steps, of which the last is its end."""

    def __init__(self, tile: Tile, count: int) -> None:
        self.stride = tile.hyperparameters.max_steps // count
        self.points = np.repeat(tile.starts[:, :, None], count, axis=2)
        self.steps = np.zeros(self.points.shape[:3], int)
        self.taken = np.zeros(self.stride.shape, int)

    def __call__(self, fold: int, lanes: np.ndarray, points: np.ndarray, now: Termination[np.ndarray]) -> np.ndarray:
        due = now.steps >= (self.taken[fold, lanes] + 1) * self.stride[fold, lanes]
        at = fold, lanes[due], self.taken[fold, lanes[due]]
        self.points[at] = points[due]
        self.steps[at] = now.steps[due]
        self.taken[fold, lanes[due]] += 1
        return np.zeros_like(due)
