"""Trains the lanes of one tile, with callbacks for early stopping, learning curves and snapshots.

The compiled program is a vmap over folds of a vmap over *slots*, each of which holds one lane. It takes a *burst* of
steps and returns. Finished lanes then give their slots to waiting ones, so a slow lane holds up no other. Callbacks
run between bursts, and keep arrays of the shape (folds, lanes, ...).
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias, TypeVar

import jax
import numpy as np
from jax import Array

from jaxnn._utils.system import check_cancelled
from jaxnn.core.engine.program import Program, computing, is_key, key_bits, platform
from jaxnn.core.engine.tiling import Tile, broadcast_hyperparameters, widen, with_stored_rows
from jaxnn.core.engine.train import BLOCK, Lane, Problem, init_lane, loop, pad, step
from jaxnn.core.network import Network
from jaxnn.core.optim.base import FlatLayout
from jaxnn.core.optim.solver import Dials, Solver
from jaxnn.core.predict import losses
from jaxnn.core.types import Rows, Status, Termination, subsample

Tree = TypeVar("Tree")

MAX_HALF_IDLE_STEPS = 3000  # with half of the slots idle, after which a program with fewer repays its compilation
MAX_COPIED_BYTES = 2**16  # smaller tables are copied to each burst, which is quicker than putting them on the device

# Called after each burst with a fold, those of its lanes that are in slots, their flat parameters and their state.
# Returns which of them are to stop.
Callback: TypeAlias = Callable[[int, np.ndarray, np.ndarray, Termination[np.ndarray]], np.ndarray]

CURVE_POINTS = 100  # checks of a lane's losses in `max_steps` steps
PATIENCE = 20  # checks without a lower validation loss, after which a lane stops


def take(arrays: Tree, index: object) -> Tree:
    """Indexes every array of a pytree."""
    return jax.tree.map(lambda array: array[index], arrays)


class Slots(NamedTuple):
    """The inputs of a burst. Arrays are (folds, slots, ...), and those of the problem (folds, ...)."""

    lanes: Lane
    problem: Problem
    hyperparameters: Dials
    is_new: np.ndarray  # whether the slot's lane is to begin, from its start
    starts: np.ndarray
    limits: np.ndarray  # the most steps, and the running lanes at which to return sooner


@dataclass(frozen=True)
class Burst(Program[Slots, Lane]):
    """The compiled program of a tile: it starts the lanes that are new in their slots, and steps all lanes."""

    donates_first_input = True
    net: Network
    solver: Solver
    is_brief: bool = False

    def compute(self, inputs: Slots) -> Lane:
        def start_lane(problem: Problem, is_new: Array, hyperparameters: Dials, start: Array, lane: Lane) -> Lane:
            new = init_lane(problem.layout(self.net), self.solver, hyperparameters, start)
            return jax.lax.cond(is_new, lambda: new, lambda: jax.tree.map(_restore_key, new, lane))

        # XLA runs a vmap over one fold or one slot slowly, so such an axis is taken out and put back.
        folds, slots = inputs.is_new.shape
        squeeze = tuple(slice(None) if size > 1 else 0 for size in (folds, slots))
        unsqueeze = tuple(slice(None) if size > 1 else None for size in (folds, slots))
        problem = take(inputs.problem, squeeze[0])
        is_new, hyperparameters, starts, lanes = take(
            (inputs.is_new, inputs.hyperparameters, inputs.starts, inputs.lanes), squeeze
        )

        start_all = _vmap_unless_one(folds, _vmap_unless_one(slots, start_lane, in_axes=(None, 0, 0, 0, 0)))
        step_all = _vmap_unless_one(
            folds, _vmap_unless_one(slots, functools.partial(step, self.net, self.solver), in_axes=(None, 0, 0))
        )
        lanes = start_all(problem, is_new, hyperparameters, starts, lanes)
        lanes = loop(
            functools.partial(step_all, problem, hyperparameters), lanes, inputs.limits[0], stragglers=inputs.limits[1]
        )
        return take(jax.tree.map(key_bits, lanes), unsqueeze)


def _restore_key(model: Array, bits: Array) -> Array:
    """Between bursts, a random key in a solver's state travels as its bits."""
    return jax.random.wrap_key_data(bits, impl=jax.random.key_impl(model)) if is_key(model) else bits


def _vmap_unless_one(
    size: int, function: Callable[..., Lane], in_axes: int | tuple[int | None, ...] = 0
) -> Callable[..., Lane]:
    return jax.vmap(function, in_axes) if size > 1 else function


@functools.lru_cache(256)
def _lane_shapes(net: Network, solver: Solver, size: int, dtype: np.dtype) -> Lane:
    """The shapes and dtypes of a lane with `size` free parameters."""

    def first(hyperparameters: Dials, start: Array) -> Lane:
        return jax.tree.map(key_bits, init_lane(FlatLayout(net, np.arange(size)), solver, hyperparameters, start))

    return jax.eval_shape(first, broadcast_hyperparameters(Dials(), (), dtype), np.zeros(size, dtype))


class _Schedule:
    """Which lane of each fold is in each slot. A number beyond the last lane means that the slot is empty."""

    def __init__(self, folds: int, slots: int, lanes: int) -> None:
        self.lanes = lanes
        self.lane_in_slot = np.tile(np.arange(slots), (folds, 1))
        self.is_new = np.ones((folds, slots), bool)
        self.first_waiting = np.full((folds, 1), slots)
        self.fold = np.arange(folds)[:, None]

    @property
    def is_busy(self) -> np.ndarray:
        return self.lane_in_slot < self.lanes

    @property
    def index(self) -> tuple[np.ndarray, np.ndarray]:
        """Picks each slot's entry from an array (folds, lanes, ...)."""
        return self.fold, np.minimum(self.lane_in_slot, self.lanes - 1)

    @property
    def has_waiting(self) -> bool:
        return bool((self.first_waiting < self.lanes).all())

    @property
    def slots_needed(self) -> int:
        """A power of two, so that few narrower programs are ever compiled."""
        return 1 << int(self.is_busy.sum(1).max() - 1).bit_length()

    def refill(self, finished: np.ndarray) -> None:
        """Gives the slots of finished lanes to the next waiting ones."""
        self.lane_in_slot = np.where(finished, self.first_waiting + finished.cumsum(1) - 1, self.lane_in_slot)
        self.first_waiting += finished.sum(1, keepdims=True)
        self.is_new = finished

    def narrow(self) -> tuple[np.ndarray, np.ndarray]:
        """Gives up empty slots, and returns the index of those that remain."""
        kept = self.fold, np.argsort(~self.is_busy, axis=1, kind="stable")[:, : self.slots_needed]
        self.lane_in_slot = self.lane_in_slot[kept]
        self.is_new = self.is_new[kept]
        return kept


def run_tile(tile: Tile, callback: Callback | None = None) -> tuple[np.ndarray, Termination[np.ndarray]]:
    """Trains every lane to its end, and returns the flat parameters and terminations as (folds, lanes, ...) arrays.

    With a callback, every burst is `tile.tiling.burst` steps long.
    """
    problem = _with_padded_rows(tile)
    wide = widen(tile.net, tile.solver, tile.tiling.grain)
    if wide is None:
        return _in_bursts(tile._replace(problem=problem), callback)

    def unpadded_callback(fold: int, lanes: np.ndarray, flat: np.ndarray, now: Termination[np.ndarray]) -> np.ndarray:
        assert callback is not None
        return callback(fold, lanes, flat[:, wide.weights], now)

    padded = Tile(
        wide.net,
        tile.solver,
        tile.tiling,
        wide.problem(problem, tile.solver),
        wide.flat_params(tile.starts),
        tile.hyperparameters,
    )
    flat, termination = _in_bursts(padded, unpadded_callback if callback else None)
    return flat.take(wide.weights, axis=-1), termination


def _with_padded_rows(tile: Tile) -> Problem:
    if tile.solver.batch_size:
        return tile.problem
    rows = tile.problem.rows
    _, blocks, _, size = rows.x.shape
    return tile.problem._replace(rows=pad(rows, tile.tiling.grain.rows(blocks * size) // blocks))


def _in_bursts(tile: Tile, callback: Callback | None) -> tuple[np.ndarray, Termination[np.ndarray]]:
    folds, count, size = tile.starts.shape
    schedule = _Schedule(folds, tile.tiling.slots, count)
    burst = Burst(tile.net, tile.solver, tile.is_brief)
    with computing(tile.starts.dtype):
        problem = with_stored_rows(tile.problem) if tile.solver.batch_size else tile.problem
        if problem.rows.x.nbytes > MAX_COPIED_BYTES:
            problem = jax.device_put(problem)
        shapes = _lane_shapes(tile.net, tile.solver, size, tile.starts.dtype)
        lanes = jax.tree.map(lambda leaf: np.zeros((*schedule.lane_in_slot.shape, *leaf.shape), leaf.dtype), shapes)
        flat = np.zeros_like(tile.starts)
        termination = Termination(*(np.zeros((folds, count), values.dtype) for values in shapes.progress.termination))
        half_idle_steps = 0
        executable = None
        while schedule.is_busy.any():
            check_cancelled()
            is_half_idle = schedule.slots_needed <= schedule.lane_in_slot.shape[1] // 2
            half_idle_steps = half_idle_steps + tile.tiling.burst if is_half_idle else 0
            if half_idle_steps > MAX_HALF_IDLE_STEPS and platform() == "cpu":  # elsewhere idle slots cost little
                lanes = take(jax.device_get(lanes), schedule.narrow())
                half_idle_steps = 0
                executable = None

            hyperparameters = take(tile.hyperparameters, schedule.index)
            hyperparameters = hyperparameters._replace(max_steps=hyperparameters.max_steps * schedule.is_busy)
            # While lanes are waiting, come back as soon as a quarter of the slots are free.
            stragglers = 3 * schedule.lane_in_slot.size // 4 if callback is None and schedule.has_waiting else 0
            limits = np.array([tile.tiling.burst, stragglers], np.int32)
            slots = Slots(lanes, problem, hyperparameters, schedule.is_new, tile.starts[schedule.index], limits)
            executable = executable or burst.executable(slots)
            lanes = executable(*slots)

            now = Termination(*map(np.array, lanes.progress.termination))
            reached = np.array(lanes.result)
            if callback:
                _call_back(callback, schedule, reached, now)
            finished = schedule.is_busy & (now.status != Status.RUNNING)
            place = finished.nonzero()[0], schedule.lane_in_slot[finished]
            for whole, part in zip((flat, *termination), (reached, *now), strict=True):
                whole[place] = part[finished]
            schedule.refill(finished)
    return flat, termination


def _call_back(callback: Callback, schedule: _Schedule, flat: np.ndarray, now: Termination[np.ndarray]) -> None:
    """Calls the callback for each fold, and marks in `now` the lanes that it stops."""
    for fold in np.flatnonzero(schedule.is_busy.any(1)).tolist():
        (slots,) = np.nonzero(schedule.is_busy[fold])
        stops = callback(fold, schedule.lane_in_slot[fold, slots], flat[fold, slots], now.take((fold, slots)))
        is_running = now.status[fold, slots] == Status.RUNNING
        now.status[fold, slots[stops & is_running]] = Status.STOPPED_EARLY


class CurveRecorder:
    """The base of callbacks that keep learning curves: at each check the step, training loss and validation loss."""

    def __init__(self, tile: Tile) -> None:
        self.stride = -(-tile.hyperparameters.max_steps // CURVE_POINTS)
        self.checks = np.zeros(self.stride.shape, int)
        self.curves = np.full((*self.stride.shape, CURVE_POINTS + 1, 3), np.nan)

    def _due(self, fold: int, lanes: np.ndarray, now: Termination[np.ndarray]) -> np.ndarray:
        next_check = (self.checks[fold, lanes] + 1) * self.stride[fold, lanes]
        return (now.steps >= next_check) | (now.status != Status.RUNNING)


class EarlyStopping(CurveRecorder):
    """Keeps each lane's parameters of lowest validation loss, and stops it after `PATIENCE` checks with none lower."""

    def __init__(self, tile: Tile, tables: Sequence[tuple[Rows[np.ndarray], Rows[np.ndarray]]]) -> None:
        """`tables` has each fold's training rows and validation rows."""
        super().__init__(tile)
        self.net = tile.net
        self.flat_params = tile.starts.copy()
        self.tables = [(subsample(train, BLOCK), validation) for train, validation in tables]

    def __call__(self, fold: int, lanes: np.ndarray, flat: np.ndarray, now: Termination[np.ndarray]) -> np.ndarray:
        due = self._due(fold, lanes, now)
        if not due.any():
            return due
        lanes = lanes[due]
        flat = flat[due]
        checks = self.checks[fold, lanes]
        both = [losses(self.net, flat, rows) for rows in self.tables[fold]]
        self.curves[fold, lanes, checks] = np.column_stack([now.steps[due], *both])
        self.checks[fold, lanes] += 1
        best = np.nan_to_num(self.curves[fold, lanes, :, 2], nan=np.inf).argmin(1)
        self.flat_params[fold, lanes[best == checks]] = flat[best == checks]
        due[due] = checks - best >= PATIENCE
        return due


class ObjectiveRecorder(CurveRecorder):
    """Records each lane's objective, which the loop has computed anyway. It stops no lane."""

    def __call__(self, fold: int, lanes: np.ndarray, flat: np.ndarray, now: Termination[np.ndarray]) -> np.ndarray:
        due = self._due(fold, lanes, now)
        lanes = lanes[due]
        self.curves[fold, lanes, self.checks[fold, lanes], :2] = np.column_stack([now.steps, now.objective])[due]
        self.checks[fold, lanes] += 1
        return np.zeros_like(due)

    def fill(self, path: np.ndarray) -> None:
        """Fills the curves from the objective at every step, (folds, lanes, steps), as Newton's method records it."""
        steps = path.shape[-1]
        self.curves[..., :steps, 0] = np.where(np.isnan(path), np.nan, np.arange(1, steps + 1))
        self.curves[..., :steps, 1] = path


class Snapshots:
    """Keeps each lane's flat parameters at evenly spaced steps, of which the last is its end."""

    def __init__(self, tile: Tile, count: int) -> None:
        self.stride = tile.hyperparameters.max_steps // count
        self.flat_params = np.repeat(tile.starts[:, :, None], count, axis=2)
        self.steps = np.zeros(self.flat_params.shape[:3], int)
        self.taken = np.zeros(self.stride.shape, int)

    def __call__(self, fold: int, lanes: np.ndarray, flat: np.ndarray, now: Termination[np.ndarray]) -> np.ndarray:
        due = now.steps >= (self.taken[fold, lanes] + 1) * self.stride[fold, lanes]
        at = fold, lanes[due], self.taken[fold, lanes[due]]
        self.flat_params[at] = flat[due]
        self.steps[at] = now.steps[due]
        self.taken[fold, lanes[due]] += 1
        return np.zeros_like(due)
