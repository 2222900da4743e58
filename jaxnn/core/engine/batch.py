"""Many networks at once, from NumPy arrays to NumPy arrays: tiles and threads for training, chunks for predicting."""

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxnn.core.backprop import total_penalty
from jaxnn.core.engine.rows import BLOCK, Rows, in_blocks, pad
from jaxnn.core.engine.solvers import Dials, Solver
from jaxnn.core.engine.tiles import Outcome, Tile, as_dials, run_tile, take, tile_shape
from jaxnn.core.engine.train import Problem
from jaxnn.core.engine.workers import check_cancelled, run_all
from jaxnn.core.kernels import jit
from jaxnn.core.losses import LossLike, get_loss
from jaxnn.core.network import Network, Params, flatten, propagate, unflatten
from jaxnn.core.weight_map import WeightMap
from jaxnn.errors import DataError

CHUNK_ROWS, CHUNK_LANES, CHUNK_WEIGHTS = 256, 64, 2**18


class Lanes(NamedTuple):
    """Trained lanes. Every array has the leading axes of the starts."""

    params: Params
    objective: np.ndarray
    largest_gradient: np.ndarray  # in absolute value
    steps: np.ndarray
    status: np.ndarray


def stack_problems(solver: Solver, folds: Sequence[Rows], length: int, weight_map: WeightMap | None = None) -> Problem:
    """The rows of some folds, padded to `length` and laid out for the solver, with the folds first."""
    # Mini-batches never see the padding, so more of it lets tables of about one length share a program.
    problems = [
        Problem(
            pad(rows, -(-length // 256) * 256) if solver.batch_size else in_blocks(rows, length),
            np.int32(len(rows.x)),
            weight_map,
        )
        for rows in folds
    ]
    return jax.tree.map(lambda *a: np.stack(a) if len(a) > 1 else np.ascontiguousarray(a[0][None]), *problems)


def train_batch(
    net: Network,
    starts: Params,
    x: Any,
    y: Any,
    *,
    solver: Any = "lbfgs",
    weight_map: WeightMap | None = None,
    summed: bool = False,
    executor: Executor | None = None,
    progress: Callable[[int], Any] = lambda lanes: None,
    **settings: Any,
) -> Lanes:
    """What `vmap(train)` gives, but in cache-sized tiles on every core, and no lane waits for a slower one.

    Args:
        starts: Parameters with a leading axis of lanes. Their dtype is the one used for training.
        x, y: (rows, inputs) and (rows, outputs). Or lists of them, one for each of several tables, whose lengths
            may differ; the starts then have the leading axes (tables, lanes).
        solver, weight_map: As for `train`.
        summed: Minimise the sum of the rows' losses and not their mean.
        progress: Called with the number of lanes that have just finished.
        **settings: Any of `Dials`, each a number or an array that broadcasts to the starts' leading axes.
    """
    solver, several = solver if isinstance(solver, Solver) else Solver(solver), isinstance(x, list | tuple)
    points = flatten(jax.tree.map(np.asarray, starts), lane_axes=1 + several)
    leading, dtype = points.shape[:-1], points.dtype
    tables = [_as_rows(net, *table, summed, dtype) for table in (zip(x, y, strict=True) if several else [(x, y)])]
    if points.shape[-1] != net.weight_count or (several and leading[0] != len(tables)):
        raise DataError(f"The starts need the leading axes {'(tables, lanes)' if several else '(lanes,)'}.")
    points = points.reshape(len(tables), -1, net.weight_count)
    free = points if weight_map is None else points[..., weight_map.first]
    dials = jax.tree.map(lambda a: a.reshape(free.shape[:2]), as_dials(Dials(**settings), leading, dtype))
    length = max(len(rows.x) for rows in tables)
    shape = tile_shape(net, solver, length, len(tables), free.shape[1], dtype)

    def tiles() -> Any:
        for fold in range(0, len(tables), shape.folds):
            problem = stack_problems(solver, tables[fold : fold + shape.folds], length, weight_map)
            for lane in range(0, free.shape[1], shape.lanes):
                part = np.s_[fold : fold + shape.folds, lane : lane + shape.lanes]
                yield part, Tile(net, solver, shape, problem, free[part], take(dials, part))

    ended = Outcome(np.empty_like(free), *(np.empty(free.shape[:2], kind) for kind in (dtype, dtype, int, int)))

    def done(part: Any, outcome: Outcome) -> None:
        for whole, piece in zip(ended, outcome, strict=True):
            whole[part] = piece
        progress(outcome.status.size)

    run_all(run_tile, tiles(), done, executor)
    if weight_map is None:
        points = ended.point
    else:
        points[...], points[..., weight_map.links] = weight_map.constants, ended.point[..., weight_map.source]
    if solver.batch_size:
        ended.objective[...] = [
            objectives(net, *fold, weight_map) for fold in zip(points, tables, dials.decay, strict=True)
        ]
    return Lanes(unflatten(net, points.reshape(*leading, -1)), *(a.reshape(leading) for a in ended[1:]))


def _as_rows(net: Network, x: Any, y: Any, summed: bool, dtype: np.dtype) -> Rows:
    x, y = np.asarray(x, dtype), np.asarray(y, dtype)
    if x.shape != (len(x), net.sizes[0]) or y.shape != (len(x), net.sizes[-1]):
        raise DataError(f"x is {x.shape} and y is {y.shape}, not (rows, {net.sizes[0]}) and (rows, {net.sizes[-1]}).")
    return Rows(x, y, np.full((len(x), 1), 1 if summed else 1 / len(x), dtype))


def _output(net: Network, params: Params, rows: Rows) -> Array:
    return net.loss_pair.output(propagate(net, params, rows.x, rows.offset)[0])


def _loss(net: Network, params: Params, rows: Rows) -> Array:
    z, _ = propagate(net, params, rows.x, rows.offset)
    return jnp.where(rows.weights > 0, rows.weights * net.loss_pair.value(z, rows.y)[None], 0).sum(keepdims=True)


@functools.partial(jit, static_argnums=(0, 1))
def _chunk(function: Any, net: Network, points: Array, count: Array, rows: Rows) -> Array:
    def of_lane(lane: Any) -> Array:
        return function(net, unflatten(net, points[lane]), jax.tree.map(jnp.transpose, rows))

    # A loop of traced length and not a vmap: any number of lanes then runs as one program, and none is padding.
    empty = jnp.zeros((len(points), *jax.eval_shape(of_lane, 0).shape))
    return jax.lax.fori_loop(0, count, lambda lane, out: out.at[lane].set(of_lane(lane)), empty)


def _in_chunks(function: Any, net: Network, points: np.ndarray, rows: Rows) -> np.ndarray:
    """`function` of every lane and chunk of rows, joined along the last axis. Fixed shapes, in float64."""
    size, groups = int(np.clip(CHUNK_WEIGHTS // net.weight_count, 1, CHUNK_LANES)), []
    with jax.enable_x64(), jax.numpy_rank_promotion("allow"):
        for lane in range(0, len(points), size):
            count = min(size, len(points) - lane)
            group = jax.device_put(np.pad(points[lane : lane + size].astype(float), ((0, size - count), (0, 0))))
            chunks = []
            for row in range(0, max(len(rows.x), 1), CHUNK_ROWS):
                check_cancelled()
                chunk = jax.tree.map(lambda a, row=row: a[row : row + CHUNK_ROWS].astype(float), rows)
                chunks.append(np.asarray(_chunk(function, net, group, count, pad(chunk, CHUNK_ROWS)))[:count].copy())
            groups.append(np.concatenate(chunks, axis=-1))
    return np.concatenate(groups)


def outputs(net: Network, points: np.ndarray, x: np.ndarray, offset: np.ndarray | None = None) -> np.ndarray:
    """`forward` for each of `points`, (lanes, weights), as a float64 array (lanes, rows, outputs)."""
    return _in_chunks(_output, net, points, Rows(x, None, None, offset))[..., : len(x)].swapaxes(1, 2)


def losses(net: Network, points: np.ndarray, rows: Rows) -> np.ndarray:
    """The loss on `rows` for each of `points`, without the penalty."""
    return _in_chunks(_loss, net, points, rows).sum((1, 2))


def objectives(
    net: Network, points: np.ndarray, rows: Rows, decay: np.ndarray, weight_map: WeightMap | None = None
) -> np.ndarray:
    """The penalized loss on `rows` for each of `points`."""
    with np.errstate(all="ignore"):  # a lane may have diverged
        counted = points if weight_map is None else map(weight_map.once, points)
        return losses(net, points, rows) + decay * [total_penalty(net, unflatten(net, point)) for point in counted]


@functools.partial(jax.jit, static_argnums=0)
def _row_losses(loss: LossLike, z: Array, y: Array) -> Array:
    return get_loss(loss, z.shape[1]).value(z.T, y.T)


def row_losses(loss: LossLike, z: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The loss of each row, (..., rows), for z, (..., rows, outputs), and y, (rows, outputs)."""
    flat = Rows(z.reshape(-1, z.shape[-1]), np.broadcast_to(y, z.shape).reshape(-1, z.shape[-1]), None)
    chunks = (jax.tree.map(lambda a, i=i: a[i : i + BLOCK], flat) for i in range(0, len(flat.x), BLOCK))
    with jax.enable_x64():
        values = np.concatenate([_row_losses(loss, *pad(chunk, BLOCK)[:2]) for chunk in chunks])
    return values[: len(flat.x)].reshape(z.shape[:-1])
