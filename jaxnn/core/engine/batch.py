"""Trains many networks at once, from NumPy arrays to NumPy arrays."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxnn._plumbing.arguments import passes_on_to
from jaxnn.core.ending import Ending
from jaxnn.core.engine.solvers import Dials, Solver, SolverLike, as_solver
from jaxnn.core.engine.tiles import run_tile, take
from jaxnn.core.engine.tiling import Tile, exact_tiling, spread_dials, stack_problems
from jaxnn.core.engine.train import Trained
from jaxnn.core.engine.workers import run_all
from jaxnn.core.network import Network, Params, flatten, unflatten
from jaxnn.core.predict import objectives
from jaxnn.core.rows import Rows
from jaxnn.core.weight_map import WeightMap
from jaxnn.errors import DataError


@passes_on_to(Dials)
def train_batch(
    net: Network,
    starts: Params,
    x: ArrayLike | Sequence[ArrayLike],
    y: ArrayLike | Sequence[ArrayLike],
    *,
    solver: SolverLike = "lbfgs",
    weight_map: WeightMap | None = None,
    summed: bool = False,
    executor: Executor | None = None,
    progress: Callable[[int], object] = lambda lanes: None,
    **settings: ArrayLike,
) -> Trained:
    """What `vmap(train)` gives, but on every core, and no network waits for a slower one.

    Args:
        net: The network's shape and loss.
        starts: Parameters with a leading axis of networks. Their dtype is the one used for training.
        x, y: (rows, inputs) and (rows, outputs). Or lists of them, one for each of several tables, whose lengths
            may differ; the starts then have the leading axes (tables, networks).
        solver, weight_map: As for `train`.
        summed: Minimise the sum of the rows' losses and not their mean.
        executor: Runs the work. By default, a thread for each core.
        progress: Called with the number of networks that have just finished.
        **settings: Any of `Dials`, each a number or an array that broadcasts to the starts' leading axes.

    Returns:
        What `train` does, as NumPy arrays with the starts' leading axes.

    Examples:
        >>> net = core.Network((2, 3, 1), "tanh")
        >>> starts = jax.vmap(lambda key: core.init(net, key))(jax.random.split(jax.random.key(0), 4))
        >>> x = np.array([[0.0, 1.0], [1.0, 0.0]])
        >>> y = np.array([[1.0], [2.0]])
        >>> core.train_batch(net, starts, x, y, decay=0.01).objective.shape
        (4,)
    """
    is_several = isinstance(x, list | tuple)
    points = np.asarray(flatten(jax.tree.map(np.asarray, starts), lane_axes=1 + is_several))
    leading = points.shape[:-1]
    pairs = zip(x, y, strict=True) if is_several else [(x, y)]  # type: ignore[arg-type]
    tables = [as_table(net, inputs, targets, summed, points.dtype) for inputs, targets in pairs]
    if points.shape[-1] != net.weight_count or (is_several and leading[0] != len(tables)):
        raise DataError(f"The starts need the leading axes {'(tables, lanes)' if is_several else '(lanes,)'}.")

    points = points.reshape(len(tables), -1, net.weight_count)
    dials = spread_dials(Dials(**settings), leading, points.dtype)  # type: ignore[arg-type]
    dials = jax.tree.map(lambda dial: dial.reshape(points.shape[:2]), dials)
    points, ending = train_points(net, as_solver(solver), tables, points, dials, weight_map, executor, progress)
    ending = Ending(*(figures.reshape(leading) for figures in ending))
    return Trained(unflatten(net, points.reshape(*leading, -1)), ending)


def as_table(net: Network, x: object, y: object, summed: bool, dtype: np.dtype) -> Rows[np.ndarray]:
    x = np.asarray(x, dtype)
    y = np.asarray(y, dtype)
    inputs = net.sizes[0]
    width = net.family.target_width
    if x.shape != (len(x), inputs) or y.shape != (len(x), width):
        raise DataError(f"x is {x.shape} and y is {y.shape}, not (rows, {inputs}) and (rows, {width}).")
    return Rows(x.T, y.T, np.full((1, len(x)), 1 if summed else 1 / len(x), dtype))


def train_points(
    net: Network,
    solver: Solver,
    tables: Sequence[Rows[np.ndarray]],
    starts: np.ndarray,
    dials: Dials[np.ndarray],
    weight_map: WeightMap | None = None,
    executor: Executor | None = None,
    progress: Callable[[int], object] = lambda lanes: None,
) -> tuple[np.ndarray, Ending[np.ndarray]]:
    """The trained points and their endings. They, the starts and the dials have the leading axes (tables, lanes)."""
    free = starts if weight_map is None else starts[..., weight_map.first]
    folds, lanes, _ = free.shape
    length = max(rows.x.shape[1] for rows in tables)
    tiling = exact_tiling(net, solver, length, folds, lanes, free.dtype)

    def tiles() -> Iterator[tuple[tuple[slice, slice], Tile]]:
        for fold in range(0, folds, tiling.folds):
            problem = stack_problems(solver, tables[fold : fold + tiling.folds], length, weight_map)
            for cut in tiling.cuts(fold, lanes):
                yield cut, Tile(net, solver, tiling, problem, free[cut], take(dials, cut))

    points = np.empty_like(free)
    ended = Ending(*(np.empty((folds, lanes), kind) for kind in (free.dtype, int, int, free.dtype)))

    def done(cut: tuple[slice, slice], result: tuple[np.ndarray, Ending[np.ndarray]]) -> None:
        points[cut], ending = result
        for whole, part in zip(ended, ending, strict=True):
            whole[cut] = part
        progress(ending.status.size)

    run_all(run_tile, tiles(), done, executor)
    if weight_map is not None:
        points = np.asarray(weight_map.expand(points))
    if solver.batch_size:  # the loop's own objective is of a few rows
        for fold, rows in enumerate(tables):
            ended.objective[fold] = objectives(net, points[fold], rows, dials.decay[fold], weight_map)
    return points, ended
