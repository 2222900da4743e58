"""Runs tiles side by side: on a thread per core, or on the caller's executor.

Trains many networks at once, from NumPy arrays to NumPy arrays.
"""

import functools
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from typing import TypeVar

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxnn._utils.system import cancelled_by, core_count, one_blas_thread
from jaxnn._utils.validation import passes_on_to
from jaxnn.core.constraints import WeightMap
from jaxnn.core.engine.program import retrace_user_code
from jaxnn.core.engine.tiles import run_tile, take
from jaxnn.core.engine.tiling import Tile, broadcast_hyperparameters, exact_tiling, stack_problems
from jaxnn.core.engine.train import Trained
from jaxnn.core.network import Network, Params, flatten, unflatten
from jaxnn.core.optim.adamw import Regularization
from jaxnn.core.optim.solver import Dials, Solver, SolverLike, as_solver
from jaxnn.core.predict import objectives
from jaxnn.core.types import Rows, Termination
from jaxnn.errors import DataError

Key = TypeVar("Key")
Task = TypeVar("Task")
Result = TypeVar("Result")

QUEUED_ELSEWHERE = 64  # tasks handed to an executor of unknown size at one time
QUEUED_BYTES = 2**29  # more tasks are made only while those under way hold less than this


def _in_worker(work: Callable[..., Result], *arguments: object) -> Result:
    with one_blas_thread:
        return work(*arguments)


def _in_thread(cancelled: threading.Event, device: object, work: Callable[[Task], Result], task: Task) -> Result:
    """JAX keeps the default device for each thread, so a worker must enter its caller's."""
    with cancelled_by(cancelled), jax.default_device(device):
        return work(task)


def run_all(
    work: Callable[[Task], Result],
    tasks: Iterable[tuple[Key, Task]],
    done: Callable[[Key, Result], None],
    executor: Executor | None = None,
    task_bytes: int = 0,
) -> None:
    """Calls `done(key, work(task))` in this thread for each (key, task), in order of completion.

    Tasks are drawn from `tasks` only as they are needed, so memory follows the tile and not the sweep.
    """
    retrace_user_code()
    pool = executor or ThreadPoolExecutor(core_count(), thread_name_prefix="jaxnn")
    room = QUEUED_ELSEWHERE if executor else 2 * core_count()
    room = min(room, max(2, QUEUED_BYTES // max(task_bytes, 1)))
    cancelled = threading.Event()
    work = functools.partial(_in_worker, work)
    if isinstance(pool, ThreadPoolExecutor):
        work = functools.partial(_in_thread, cancelled, jax.default_device.value, work)
    tasks = iter(tasks)
    pending: dict[Future[Result], Key] = {}
    try:
        with one_blas_thread:  # here too, so that this thread's sums do not depend on who else is at work
            while True:
                for key, task in itertools.islice(tasks, room - len(pending)):
                    pending[pool.submit(work, task)] = key
                if not pending:
                    return
                # Without a timeout, Windows would not deliver Ctrl-C.
                for future in wait(pending, timeout=0.5, return_when=FIRST_COMPLETED).done:
                    done(pending.pop(future), future.result())
    finally:
        cancelled.set()
        for future in pending:
            future.cancel()
        if executor is None:
            pool.shutdown()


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
    **settings: ArrayLike | Regularization,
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
    solver = as_solver(solver)
    hyperparameters = broadcast_hyperparameters(solver.hyperparameters(settings), leading, points.dtype)
    hyperparameters = jax.tree.map(lambda dial: dial.reshape(points.shape[:2]), hyperparameters)
    points, termination = train_flat(net, solver, tables, points, hyperparameters, weight_map, executor, progress)
    termination = Termination(*(figures.reshape(leading) for figures in termination))
    return Trained(unflatten(net, points.reshape(*leading, -1)), termination)


def as_table(net: Network, x: object, y: object, summed: bool, dtype: np.dtype) -> Rows[np.ndarray]:
    x = np.asarray(x, dtype)
    y = np.asarray(y, dtype)
    inputs = net.sizes[0]
    width = net.family.target_width
    if x.shape != (len(x), inputs) or y.shape != (len(x), width):
        raise DataError(f"x is {x.shape} and y is {y.shape}, not (rows, {inputs}) and (rows, {width}).")
    return Rows(x.T, y.T, np.full((1, len(x)), 1 if summed else 1 / len(x), dtype))


def train_flat(
    net: Network,
    solver: Solver,
    tables: Sequence[Rows[np.ndarray]],
    starts: np.ndarray,
    hyperparameters: Dials[np.ndarray],
    weight_map: WeightMap | None = None,
    executor: Executor | None = None,
    progress: Callable[[int], object] = lambda lanes: None,
) -> tuple[np.ndarray, Termination[np.ndarray]]:
    """The trained points and their endings. They, the starts and the dials have the leading axes (tables, lanes)."""
    free = starts if weight_map is None else starts[..., weight_map.first]
    folds, lanes, _ = free.shape
    length = max(rows.x.shape[1] for rows in tables)
    tiling = exact_tiling(net, solver, length, folds, lanes, free.dtype)

    def tiles() -> Iterator[tuple[tuple[slice, slice], Tile]]:
        for fold in range(0, folds, tiling.folds):
            problem = stack_problems(solver, tables[fold : fold + tiling.folds], length, weight_map)
            for cut in tiling.cuts(fold, lanes):
                yield cut, Tile(net, solver, tiling, problem, free[cut], take(hyperparameters, cut))

    points = np.empty_like(free)
    ended = Termination(*(np.empty((folds, lanes), kind) for kind in (free.dtype, int, int, free.dtype)))

    def done(cut: tuple[slice, slice], result: tuple[np.ndarray, Termination[np.ndarray]]) -> None:
        points[cut], termination = result
        for whole, part in zip(ended, termination, strict=True):
            whole[cut] = part
        progress(termination.status.size)

    run_all(run_tile, tiles(), done, executor)
    if weight_map is not None:
        points = np.asarray(weight_map.expand(points))
    if solver.batch_size:  # the loop's own objective is of a few rows
        for fold, rows in enumerate(tables):
            ended.objective[fold] = objectives(net, points[fold], rows, hyperparameters.decay[fold], weight_map)
    return points, ended
