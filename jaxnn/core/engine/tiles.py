"""Runs the lanes of one tile: a vmap over folds of a vmap over *slots*, each slot holding one lane.

The compiled program takes a *burst* of steps and returns. Lanes that have finished then give their slots to lanes
that are waiting, so a slow lane holds up nobody. Training amplifies rounding, so every shape and count here depends
on the job and the kind of device alone: never on the number of cores or the clock.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxnn.core.engine.rows import block_shape
from jaxnn.core.engine.solvers import Dials, Solver
from jaxnn.core.engine.train import Lane, Problem, Status, begin, loop, step
from jaxnn.core.engine.workers import check_cancelled
from jaxnn.core.kernels import jit
from jaxnn.core.network import Network

# Bytes of activations in a tile: enough to be worth a step's overhead, and what stays in a core's cache.
SMALL_TILE, CPU_TILE, GPU_TILE = 2**17, 2**19, 2**28
FEW_SLOTS, MOST_CPU_SLOTS = 4, 16
ROUNDS = 8  # lanes per slot in a tile: more would idle less at the end, but leave fewer tiles to share out
LONG_TAIL = 3000  # steps
BURST_WORK = 2e9  # multiply-adds: a fraction of a second, so that Ctrl-C is felt


class Shape(NamedTuple):
    """How lanes are cut into tiles."""

    folds: int  # in one tile
    lanes: int  # of each fold, at most
    slots: int
    burst: int  # steps, at most


class Tile(NamedTuple):
    net: Network
    solver: Solver
    shape: Shape
    problem: Problem  # each array has the folds first
    starts: np.ndarray  # (folds, lanes, free weights)
    dials: Dials  # each (folds, lanes)


class Outcome(NamedTuple):
    """How each lane ended, as (folds, lanes, ...) arrays."""

    point: np.ndarray
    objective: np.ndarray
    largest_gradient: np.ndarray
    steps: np.ndarray
    status: np.ndarray


# Called after each burst with a fold, those of its lanes that are in slots, and their state. Says which are to stop.
Watcher = Callable[[int, np.ndarray, Outcome], np.ndarray]


def tile_shape(net: Network, solver: Solver, rows: int, folds: int, lanes: int, dtype: Any) -> Shape:
    """The shape for `lanes` lanes in each of `folds` folds of `rows` rows, on the default device."""
    units, itemsize = sum(net.sizes[1:]), np.dtype(dtype).itemsize
    lane_bytes = itemsize * ((solver.batch_size or block_shape(rows)[1]) * units + 4 * net.weight_count)
    if jax.default_backend() == "cpu" and solver.batch_size:
        # Each lane has its own batch, so slots share nothing but the overhead of a step.
        folds, slots = 1, min(SMALL_TILE // lane_bytes, MOST_CPU_SLOTS)
    elif jax.default_backend() == "cpu":
        # A small job gives up slots, so that it has tiles for several cores.
        slots = min(CPU_TILE // lane_bytes, max(folds * lanes // (3 * ROUNDS), SMALL_TILE // lane_bytes, FEW_SLOTS))
        # The first layer of all slots is one product on their shared inputs, which pays even beyond the cache.
        folds, slots = 1, int(np.clip(net.sizes[0] // net.sizes[1], slots, max(slots, FEW_SLOTS)))
        slots = min(slots, MOST_CPU_SLOTS)
    else:
        fold_bytes = itemsize * rows * net.sizes[0] + lanes * lane_bytes
        folds = folds if folds * fold_bytes <= GPU_TILE else 1
        slots = GPU_TILE // lane_bytes
    slots = _even_share(lanes, max(slots, 1))
    step_work = folds * slots * (solver.batch_size or rows) * (3 * net.weight_count + 50 * units)
    rounds = min(ROUNDS, 2 * slots - 1)  # one slot never idles
    return Shape(folds, _even_share(lanes, rounds * slots), slots, int(np.clip(BURST_WORK // step_work, 1, 1000)))


def _even_share(total: int, most: int) -> int:
    """The size of the fewest equal parts of `total` that are no larger than `most`."""
    return -(-total // -(-total // most))


def as_dials(dials: Dials, shape: tuple[int, ...], dtype: Any) -> Dials:
    """Gives every dial one shape and a fixed type, so that no value can cause another compilation."""
    counts = {name: np.asarray(getattr(dials, name), np.int32) for name in ("max_steps", "seed")}
    dials = jax.tree.map(lambda dial: np.asarray(dial, dtype), dials, is_leaf=_is_list)._replace(**counts)
    return jax.tree.map(lambda dial: np.broadcast_to(dial, shape), dials)


def _is_list(value: Any) -> bool:
    return type(value) in (list, tuple)


def take(arrays: Any, index: Any) -> Any:
    """Indexes every array of a pytree."""
    return jax.tree.map(lambda a: a[index], arrays)


@functools.partial(jit, static_argnums=(0, 1), donate_argnums=2)
def _burst(
    net: Network, solver: Solver, lanes: Lane, problem: Problem, dials: Dials, fresh: Any, starts: Any, limits: Any
) -> Lane:
    def refill(fresh: Array, dials: Dials, start: Array, lane: Lane) -> Lane:
        return jax.tree.map(functools.partial(jnp.where, fresh), begin(solver, dials, start), lane)

    # XLA runs a vmap over one fold or one slot slowly, so such an axis is taken out and put back.
    over_folds, over_slots = (jax.vmap if size > 1 else lambda function, in_axes=0: function for size in fresh.shape)
    without = tuple(slice(None) if size > 1 else 0 for size in fresh.shape)
    back = tuple(slice(None) if size > 1 else None for size in fresh.shape)
    problem, (lanes, dials, fresh, starts) = take(problem, without[0]), take((lanes, dials, fresh, starts), without)

    lanes = over_folds(over_slots(refill))(fresh, dials, starts, lanes)
    step_all = over_folds(over_slots(functools.partial(step, net, solver), (None, 0, 0)))
    return take(loop(functools.partial(step_all, problem, dials), lanes, limits[0], stragglers=limits[1]), back)


@functools.lru_cache(256)
def _lane_layout(solver: Solver, weights: int, dtype: np.dtype) -> Lane:
    return jax.eval_shape(functools.partial(begin, solver), as_dials(Dials(), (), dtype), np.zeros(weights, dtype))


def run_tile(tile: Tile, watcher: Watcher | None = None) -> Outcome:
    """Trains every lane of the tile to its end. With a watcher, every burst is `tile.shape.burst` steps long."""
    (folds, count, weights), dtype, slots = tile.starts.shape, tile.starts.dtype, tile.shape.slots
    with jax.enable_x64(dtype == np.float64), jax.numpy_rank_promotion("allow"):
        layout, problem = _lane_layout(tile.solver, weights, dtype), jax.device_put(tile.problem)
        lanes = jax.tree.map(lambda a: np.zeros((folds, slots, *a.shape), a.dtype), layout)
        outcome = Outcome(*(np.zeros((folds, count, *a.shape), a.dtype) for a in layout[: len(Outcome._fields)]))
        fold, first_waiting, tail = np.arange(folds)[:, None], np.full((folds, 1), slots), 0
        seated, fresh = np.tile(np.arange(slots), (folds, 1)), np.ones((folds, slots), bool)
        while (busy := seated < count).any():
            check_cancelled()
            # Only a long run with half of the slots idle repays compiling a program with fewer.
            needed = 1 << int(busy.sum(1).max() - 1).bit_length()
            if (tail := tail + tile.shape.burst if needed <= slots // 2 else 0) > LONG_TAIL:
                slots, tail = needed, 0
                kept = fold, np.argsort(~busy, axis=1, kind="stable")[:, :slots]
                lanes, seated, fresh, busy = take(jax.device_get((lanes, seated, fresh, busy)), kept)
            lane = np.minimum(seated, count - 1)
            dials = take(tile.dials, (fold, lane))
            dials = dials._replace(max_steps=dials.max_steps * busy)
            # While lanes are waiting, come back as soon as a quarter of the slots are free.
            waiting = watcher is None and (first_waiting < count).all()
            limits = np.array([tile.shape.burst, waiting * (3 * seated.size // 4)], np.int32)
            lanes = _burst(tile.net, tile.solver, lanes, problem, dials, fresh, tile.starts[fold, lane], limits)
            now = Outcome(*map(np.array, lanes[: len(Outcome._fields)]))
            if watcher:
                _watch(watcher, seated, busy, now)
            fresh = busy & (now.status != Status.RUNNING)
            for ended, value in zip(outcome, now, strict=True):
                ended[fresh.nonzero()[0], seated[fresh]] = value[fresh]
            seated = np.where(fresh, first_waiting + fresh.cumsum(1) - 1, seated)
            first_waiting += fresh.sum(1, keepdims=True)
    return outcome


def _watch(watcher: Watcher, seated: np.ndarray, busy: np.ndarray, now: Outcome) -> None:
    for fold in np.flatnonzero(busy.any(1)).tolist():
        (slots,) = np.nonzero(busy[fold])
        stop = watcher(fold, seated[fold, slots], take(now, (fold, slots)))
        now.status[fold, slots[stop & (now.status[fold, slots] == Status.RUNNING)]] = Status.STOPPED_EARLY
