"""The shapes of tiles. A *tile* is the set of lanes that one worker trains with one compiled program.

Training amplifies rounding, so every shape and count here depends on the job and the kind of device alone: never on
the number of cores or the clock.

A tile is padded to one of a few sizes, so that tables of about one size share a program. Added rows have weight 0.
Added inputs are 0, so their weights start at 0, have no gradient, and stay there.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from enum import Enum
from typing import NamedTuple, Protocol, runtime_checkable

import jax
import numpy as np
from numpy.typing import DTypeLike

from jaxnn._utils import arrays
from jaxnn.core.constraints import WeightMap
from jaxnn.core.engine.program import platform
from jaxnn.core.engine.train import Problem, block_shape, make_problem, round_up
from jaxnn.core.network import Network, flatten, unflatten
from jaxnn.core.optim.solver import Dials, Solver
from jaxnn.core.types import Rows

MIN_COARSE_ROWS = 256
MIN_COARSE_INPUTS = 8
MIN_STORED_CELLS = 2**23  # rows × columns, to which any table is padded for mini-batches
ALIGNMENT = 64  # bytes, at which XLA uses an array on the CPU without copying it

SMALL_TILE_BYTES = 2**17  # of activations: enough to be worth a step's overhead
CPU_TILE_BYTES = 2**19  # what stays in a core's cache
GPU_TILE_BYTES = 2**28  # what keeps a GPU busy
FEW_SLOTS = 4  # that even a small job may fill
MAX_CPU_SLOTS = 16
MAX_LANES_PER_SLOT = 8  # more would idle less at the end, but leave fewer tiles to share out
# The multiply-adds of a burst: a fraction of a second, so that Ctrl-C is felt.
CPU_BURST_WORK = 2e9
GPU_BURST_WORK = 1e12
MAX_BURST_STEPS = 1000
# The jobs that have a `_load` of 1, up to which they are padded coarsely.
SMALL_STEP = 6e6  # multiply-adds in one step of all lanes
SMALL_TABLE = 2**15  # cells, for mini-batches
MAX_MEDIUM_LOAD = 16


class Grain(Enum):
    """The granularity of padding. The less work a job has, the more padding is worth it to save a compilation."""

    COARSE = 1  # the number of sizes from one power of two to the next
    MEDIUM = 4
    FINE = None  # only what `block_shape` adds to any rows

    def rows(self, count: int) -> int:
        blocks, size = block_shape(count)
        if self is Grain.FINE or blocks > 1:
            return blocks * size
        if self is Grain.COARSE:
            size = max(size, MIN_COARSE_ROWS)
        return round_up(size, self.value)

    def inputs(self, count: int) -> int:
        if self is Grain.FINE or count == 0:
            return count
        if self is Grain.COARSE:
            count = max(count, MIN_COARSE_INPUTS)
        return round_up(count, self.value)


@runtime_checkable
class Widens(Protocol):
    """A network that can pad its own inputs. Other subclasses of `Network` keep their inputs as they are."""

    def widened(self, size: Callable[[int], int]) -> tuple[Network, np.ndarray, np.ndarray]:
        """The fields of `Widened`, after `size` has rounded up each count that depends on the table."""


class Widened(NamedTuple):
    """A network with padded inputs, and where the true network lies in it."""

    net: Network
    inputs: np.ndarray  # the position of each true input among its inputs
    weights: np.ndarray  # the position of each true parameter among its flat parameters

    def flat_params(self, true: np.ndarray) -> np.ndarray:
        return _scatter(true, self.weights, self.net.weight_count, axis=-1)

    def problem(self, true: Problem, solver: Solver) -> Problem:
        axis = -1 if solver.batch_size else -2
        x = _scatter(true.rows.x, self.inputs, self.net.sizes[0], axis)
        return true._replace(rows=true.rows._replace(x=x))


def widen(net: Network, solver: Solver, grain: Grain) -> Widened | None:
    """The padded network, or None for no padding, as with a user's optimizer, which must see the true parameters."""
    if grain is Grain.FINE or not isinstance(solver.method, str):
        return None
    return _widen(net, grain)


@functools.lru_cache(64)
def _widen(net: Network, grain: Grain) -> Widened | None:
    if isinstance(net, Widens):
        return Widened(*net.widened(grain.inputs))
    return _widened_plain(net, grain.inputs(net.sizes[0])) if type(net) is Network else None


def _widened_plain(net: Network, inputs: int) -> Widened:
    wide = dataclasses.replace(net, sizes=(inputs, *net.sizes[1:]))
    places = unflatten(wide, np.arange(wide.weight_count))
    for layer in places[: len(net.sizes) - 1] if net.shortcuts else places[:1]:
        layer["w"] = np.delete(layer["w"], slice(net.sizes[0], inputs), axis=1)
    return Widened(wide, np.arange(net.sizes[0]), np.asarray(flatten(places)))


def _scatter(array: np.ndarray, places: np.ndarray, size: int, axis: int) -> np.ndarray:
    shape = list(array.shape)
    shape[axis] = size
    wide = np.zeros(shape, array.dtype)
    # The places are a few runs, and slices are copied many times as fast as single elements.
    breaks = 1 + np.flatnonzero(np.diff(places) != 1)
    for run, values in zip(np.split(places, breaks), np.split(array.swapaxes(axis, -1), breaks, -1), strict=True):
        wide.swapaxes(axis, -1)[..., run[0] : run[-1] + 1] = values
    return wide


def with_stored_rows(problem: Problem) -> Problem:
    """Pads a table for mini-batches, so that its length seldom matters to the program.

    No mini-batch reads the padding, so the system gives it no memory.
    """
    rows = problem.rows.x.shape[1]
    widest = max(array.shape[-1] for array in jax.tree.leaves(problem.rows))
    length = max(math.ceil(MIN_STORED_CELLS / widest), round_up(rows, Grain.MEDIUM.value))

    def padded(array: arrays.Array) -> np.ndarray:
        folds, _, columns = array.shape
        size = folds * length * columns * array.itemsize
        memory = np.zeros(size + ALIGNMENT, np.uint8)
        start = -memory.ctypes.data % ALIGNMENT
        stored = memory[start : start + size].view(array.dtype).reshape(folds, length, columns)
        stored[:, :rows] = array
        return stored

    return problem._replace(rows=problem.rows.map(padded))


class Tiling(NamedTuple):
    """The shape of a job's tiles."""

    folds: int  # in one tile
    lanes: int  # of each fold, at most
    slots: int
    burst: int  # steps, at most
    grain: Grain = Grain.FINE

    def cuts(self, fold: int, lanes: int) -> Iterator[tuple[slice, slice]]:
        """The folds and the lanes of each tile that begins with `fold`, if every fold has `lanes` lanes."""
        if fold % self.folds == 0:
            for lane in range(0, lanes, self.lanes):
                yield slice(fold, fold + self.folds), slice(lane, lane + self.lanes)

    def pausing_every(self, steps: int) -> "Tiling":
        """This tiling, with bursts that end on, or just after, each multiple of `steps`."""
        return self._replace(burst=_even_part(steps, self.burst))


class Tile(NamedTuple):
    """All that a worker needs to train some lanes in some folds."""

    net: Network
    solver: Solver
    tiling: Tiling
    problem: Problem  # each array has the folds first
    starts: np.ndarray  # (folds, lanes, free weights)
    hyperparameters: Dials[np.ndarray]  # each (folds, lanes)

    @property
    def is_brief(self) -> bool:
        """Whether its program is likely to spend less time running than compiling."""
        grain = self.tiling.grain
        return grain is Grain.COARSE or (grain is Grain.MEDIUM and not self.solver.batch_size)


def choose_tiling(net: Network, solver: Solver, rows: int, folds: int, lanes: int, dtype: DTypeLike) -> Tiling:
    """The tiling of `lanes` lanes in each of `folds` folds of `rows` rows, padded to sizes that other jobs share."""
    load = _load(net, solver, rows, folds * lanes)
    grain = _grain(min(load, MAX_MEDIUM_LOAD) if isinstance(net, Widens) else load)  # whose padding costs little
    wide = widen(net, solver, grain)
    tiling = exact_tiling(wide.net if wide else net, solver, grain.rows(rows), folds, lanes, dtype)
    return tiling._replace(grain=grain)


def _load(net: Network, solver: Solver, rows: int, lanes: int) -> float:
    """A job's work, where 1 takes about a tenth of the time that its program takes to compile."""
    if solver.batch_size:  # a step's work is then no guide, since longer tables take more steps
        return rows * net.sizes[0] / SMALL_TABLE
    return lanes * rows * _work_of_row(net) / SMALL_STEP


def _grain(load: float) -> Grain:
    if load <= 1:
        return Grain.COARSE
    return Grain.MEDIUM if load <= MAX_MEDIUM_LOAD else Grain.FINE


def _work_of_row(net: Network) -> int:
    """The multiply-adds for one row, forward and backward."""
    return 3 * net.weight_count + 50 * sum(net.sizes[1:])


def exact_tiling(net: Network, solver: Solver, rows: int, folds: int, lanes: int, dtype: DTypeLike) -> Tiling:
    """The tiling on the default device, without padding to shared sizes."""
    units = sum(net.sizes[1:])
    itemsize = np.dtype(dtype).itemsize
    rows_at_once = solver.batch_size or block_shape(rows)[1]
    lane_bytes = itemsize * (rows_at_once * units + 4 * net.weight_count)
    folds_at_once = 1
    burst_work = CPU_BURST_WORK
    if platform() != "cpu":
        burst_work = GPU_BURST_WORK
        fold_bytes = itemsize * rows * net.sizes[0] + lanes * lane_bytes
        if folds * fold_bytes <= GPU_TILE_BYTES:
            folds_at_once = folds
        slots = GPU_TILE_BYTES // lane_bytes
    elif solver.batch_size:
        # Each lane has its own batch, so slots share nothing but the overhead of a step.
        slots = min(SMALL_TILE_BYTES // lane_bytes, MAX_CPU_SLOTS)
    else:
        slots = _full_batch_slots(net, folds * lanes, lane_bytes)
    slots = round_up(_even_part(lanes, max(slots, 1)), MAX_CPU_SLOTS // 2)
    step_work = folds_at_once * slots * (solver.batch_size or rows) * _work_of_row(net)
    lanes_per_slot = min(MAX_LANES_PER_SLOT, 2 * slots - 1)  # one slot never idles
    burst = int(np.clip(burst_work // step_work, 1, MAX_BURST_STEPS))
    return Tiling(folds_at_once, _even_part(lanes, lanes_per_slot * slots), slots, burst)


def _full_batch_slots(net: Network, lanes: int, lane_bytes: int) -> int:
    # A small job gives up slots, so that it has tiles for several cores.
    slots = min(
        CPU_TILE_BYTES // lane_bytes, max(lanes // (3 * MAX_LANES_PER_SLOT), SMALL_TILE_BYTES // lane_bytes, FEW_SLOTS)
    )
    # The first layer of all slots is one product on their shared inputs, which pays even beyond the cache.
    slots = int(np.clip(net.sizes[0] // net.sizes[1], slots, max(slots, FEW_SLOTS)))
    return min(slots, MAX_CPU_SLOTS)


def _even_part(total: int, most: int) -> int:
    """The size of the fewest equal parts of `total` that are no larger than `most`."""
    parts = -(-total // most)
    return -(-total // parts)


def stack_problems(solver: Solver, folds: Sequence[Rows], length: int, weight_map: WeightMap | None = None) -> Problem:
    """The problems of some folds, padded to one `length`, with the folds first."""

    def stacked(*arrays: np.ndarray) -> np.ndarray:
        if len(arrays) == 1:  # which may be large, and need no copy
            return np.ascontiguousarray(arrays[0][None])
        return np.stack(arrays)

    return jax.tree.map(stacked, *(make_problem(solver, rows, length, weight_map) for rows in folds))


def broadcast_hyperparameters(hyperparameters: Dials, shape: tuple[int, ...], dtype: DTypeLike) -> Dials[np.ndarray]:
    """Gives every hyperparameter one shape and a fixed type, so that no value can cause another compilation."""
    numbers = jax.tree.map(
        lambda values: np.asarray(values, dtype), hyperparameters, is_leaf=lambda values: type(values) in (list, tuple)
    )
    typed = numbers._replace(
        max_steps=np.asarray(hyperparameters.max_steps, np.int32), seed=np.asarray(hyperparameters.seed, np.int32)
    )
    return jax.tree.map(lambda values: np.broadcast_to(values, shape), typed)
