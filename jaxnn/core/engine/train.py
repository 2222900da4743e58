"""The training loop, and the layout of the rows that it reads.

A *lane* is one network in training, with its own start and hyperparameters. It stops by itself, and reports why.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import div, rem
from numpy.typing import ArrayLike

from jaxnn._utils import arrays
from jaxnn._utils.arrays import standard_promotion
from jaxnn._utils.validation import passes_on_to
from jaxnn.core.backprop import loss_and_gradient, objective, penalize, total_penalty
from jaxnn.core.constraints import WeightMap
from jaxnn.core.engine.program import is_key
from jaxnn.core.kernels import random_bits
from jaxnn.core.layers import Dropout
from jaxnn.core.network import Network, flatten, unflatten
from jaxnn.core.optim.adamw import Regularization
from jaxnn.core.optim.base import FlatLayout, check_same_shape
from jaxnn.core.optim.solver import Dials, Evaluation, Progress, Solver, SolverLike, as_solver, update_progress
from jaxnn.core.types import Params, Rows, Status, Termination, as_rows
from jaxnn.errors import SettingError

# More rows are taken a block at a time, so that a step's memory does not grow with the table. With a power of two,
# the columns of a block would compete for the same lines of the cache.
BLOCK = 4080


def round_up(count: int, sizes: int) -> int:
    """Rounds up to a bucket, of which there are `sizes`, evenly spaced, from one power of two to the next."""
    step = max(1, 2 ** (count - 1).bit_length() // (2 * sizes))
    return -(-count // step) * step


def pad(rows: Rows, length: int) -> Rows:
    """Pads with rows of weight 0. They repeat the last row's targets, since a user's loss may be infinite at 0."""

    def padded(array: arrays.Array, mode: str = "constant") -> arrays.Array:
        missing = length - array.shape[-1]
        widths = [(0, 0)] * (array.ndim - 1) + [(0, missing)]
        return arrays.namespace(array).pad(array, widths, mode) if missing else array

    return rows.map(padded)._replace(y=padded(rows.y, "edge"))


def block_shape(length: int) -> tuple[int, int]:
    """The number of blocks and the rows in each: equal blocks that fill whole vector registers."""
    blocks = -(-length // BLOCK)
    size = -(-length // (8 * blocks)) * 8
    return blocks, min(round_up(size, 32), BLOCK)


def in_blocks(rows: Rows, length: int) -> Rows:
    """Pads to at least `length`, and lays each array out as (blocks, columns, rows)."""
    blocks, size = block_shape(length)
    return pad(rows, blocks * size).map(lambda array: array.reshape(-1, blocks, size).swapaxes(0, 1))


def row_by_row(rows: Rows, length: int) -> Rows:
    """Pads to `length`, and lays each array out as (rows, columns), from which mini-batches are gathered."""
    return pad(rows, length).map(lambda array: array.T)


def mini_batch(stored: Rows[Array], count: Array, size: int, seed: Array, step: Array) -> Rows[Array]:
    """The mini-batch of a step, from the first `count` rows, weighted to estimate the loss on all of them.

    The rows are dealt into `size` strata. In each epoch every stratum is read cyclically from a new random position,
    and a batch takes the next row of each. So an epoch sees every row, with no permutation to compute or carry.
    """
    # No number here is negative, so truncated division will do. Python's floored kind compiles to a dozen more kernels.
    depth = div(count + size - 1, np.int32(size))
    epoch = random_bits(seed, div(step, depth))
    stratum = jnp.arange(size, dtype=jnp.int32)
    turn = rem(rem(random_bits(epoch, stratum), depth) + step, depth)
    chosen = rem(rem(epoch, count) + stratum + size * turn, count)
    batch = stored.map(lambda array: array.at[chosen].get(mode="promise_in_bounds").T)
    return batch._replace(weights=batch.weights * (count.astype(batch.weights.dtype) / size))


class Problem(NamedTuple):
    """The training data that the lanes of one fold share."""

    rows: Rows  # in blocks for full-batch solvers, and row by row for mini-batches
    row_count: Array  # without the padding
    weight_map: WeightMap | None = None

    def layout(self, net: Network) -> FlatLayout:
        return FlatLayout(net, None if self.weight_map is None else self.weight_map.first)


class Lane(NamedTuple):
    """What the loop carries for one network. Parameters are flat; under a weight map, they are its free values."""

    result: Array  # the parameters that it would end with now
    trial: Array  # the parameters to evaluate next
    solver_state: object  # a pytree
    progress: Progress


def make_problem(solver: Solver, rows: Rows, length: int, weight_map: WeightMap | None = None) -> Problem:
    """Pads the rows to `length`, and lays them out for the solver."""
    lay_out = row_by_row if solver.batch_size else in_blocks
    return Problem(lay_out(rows, length), np.int32(rows.x.shape[1]), weight_map)  # type: ignore[arg-type]


def expand(net: Network, weight_map: WeightMap | None, free: Array) -> tuple[Params, Params]:
    """The parameter pytree, and a copy for the penalty, in which a tied weight counts once."""
    if weight_map is None:
        params = unflatten(net, free)
        return params, params
    flat = weight_map.expand(free)
    return unflatten(net, flat), unflatten(net, weight_map.once(flat))


def evaluate(
    net: Network, solver: Solver, problem: Problem, hyperparameters: Dials, step: Array, free: Array
) -> tuple[Array, Array]:
    """The objective, and its gradient as a vector like `free`."""
    params, penalized = expand(net, problem.weight_map, free)
    if solver.batch_size:
        batch = mini_batch(problem.rows, problem.row_count, solver.batch_size, hyperparameters.seed, step)
        value, gradients = loss_and_gradient(net, params, batch, _dropout(hyperparameters, step))
    else:
        value, gradients = _over_blocks(net, params, problem.rows)
    if solver.adds_penalty:
        value, gradients = penalize(net, penalized, hyperparameters.decay, value, gradients)
    gradient = flatten(gradients)
    if problem.weight_map is not None:
        gradient = problem.weight_map.collect(gradient)
    return jnp.asarray(value), jnp.asarray(gradient)


def _dropout(hyperparameters: Dials, step: Array) -> Dropout | None:
    if hyperparameters.regularization is None:
        return None
    hidden = jnp.asarray(hyperparameters.regularization.dropout)
    inputs = jnp.asarray(hyperparameters.regularization.input_dropout)
    return Dropout(random_bits(step, hyperparameters.seed), hidden, inputs)


def _over_blocks(net: Network, params: Params, blocks: Rows) -> tuple[arrays.Array, Params]:
    if len(blocks.x) == 1:
        return loss_and_gradient(net, params, blocks.map(lambda array: array[0]))

    def add_block(total: tuple[Array, Params], block: Rows) -> tuple[tuple[Array, Params], None]:
        return jax.tree.map(jnp.add, total, loss_and_gradient(net, params, block)), None

    nothing = jnp.zeros((), blocks.x.dtype), jax.tree.map(jnp.zeros_like, params)
    total, _ = jax.lax.scan(add_block, nothing, blocks)
    return total


def init_lane(layout: FlatLayout, solver: Solver, hyperparameters: Dials, start: Array) -> Lane:
    """A lane before its first step."""
    unknown = jnp.full((), jnp.inf, start.dtype)
    zero = jnp.int32(0)
    status = jnp.where(hyperparameters.max_steps > 0, Status.RUNNING, Status.OUT_OF_STEPS).astype(jnp.int32)
    termination = Termination(objective=unknown, steps=zero, status=status, largest_gradient=unknown)
    progress = Progress(termination, first=unknown, best=unknown, since_best=zero)
    with _explaining_optax_errors(solver):
        return Lane(start, start, solver.transformation(hyperparameters, layout).init(start), progress)


@contextmanager
def _explaining_optax_errors(solver: Solver) -> Iterator[None]:
    """If a user's optax optimizer fails, says what it was given."""
    try:
        yield
    except Exception as error:
        if isinstance(solver.method, str):
            raise
        raise SettingError(
            "This optax transformation cannot be the solver. It gets the parameters as a tuple with a dict for each "
            'layer, such as ({"b": ..., "w": ...},), one gradient for all rows, and value, grad and value_fn. '
            f"It fails with {type(error).__name__}: {error}"
        ) from error


def _like_carry(before: Array, after: Array) -> Array:
    """Casts a new value to the old one's dtype, since a loop's carry must keep its shape and type."""
    check_same_shape(before, after)
    return after if is_key(before) else jnp.asarray(after, before.dtype)


def step(net: Network, solver: Solver, problem: Problem, hyperparameters: Dials, lane: Lane) -> Lane:
    """One evaluation of the objective and its gradient, and one update. A finished lane's result stays as it is."""
    steps = lane.progress.termination.steps

    def at(free: Array) -> tuple[Array, Array]:
        return evaluate(net, solver, problem, hyperparameters, steps, free)

    value, gradient = at(lane.trial)
    with _explaining_optax_errors(solver):
        update = solver.transformation(hyperparameters, problem.layout(net)).update(
            gradient, lane.solver_state, lane.trial, value=value, grad=gradient, value_fn=lambda free: at(free)[0]
        )
        change, solver_state = jax.tree.map(_like_carry, (lane.trial, lane.solver_state), tuple(update))
    epoch = div(problem.row_count, np.int32(solver.batch_size)) if solver.batch_size else 1
    evaluation = Evaluation(value, gradient, hyperparameters.tolerance, epoch)
    progress, accepts = update_progress(solver.stopping_rule, lane.progress, evaluation, hyperparameters.max_steps)
    return Lane(
        result=jnp.where(accepts, solver.running_result(lane.result, lane.trial, steps + 1), lane.result),
        trial=lane.trial + change,
        solver_state=solver_state,
        progress=progress,
    )


def loop(take_step: Callable[[Lane], Lane], lanes: Lane, steps: Array | int, stragglers: Array | int = 0) -> Lane:
    """Steps one lane, or many together, `steps` times or until no more than `stragglers` are still running."""

    def continues(carry: tuple[Array, Lane]) -> Array:
        taken, lanes = carry
        running = lanes.progress.termination.status == Status.RUNNING
        return (taken < steps) & (running.sum() > stragglers)

    def advance(carry: tuple[Array, Lane]) -> tuple[Array, Lane]:
        taken, lanes = carry
        return taken + 1, take_step(lanes)

    _, lanes = jax.lax.while_loop(continues, advance, (jnp.int32(0), lanes))
    return lanes


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Trained:
    """Trained parameters, and how their training ended. It unpacks as (params, objective, steps, status)."""

    params: Params
    termination: Termination

    objective = property(attrgetter("termination.objective"))
    steps = property(attrgetter("termination.steps"))
    status = property(attrgetter("termination.status"))
    largest_gradient = property(attrgetter("termination.largest_gradient"))

    def __iter__(self) -> Iterator[Params | arrays.Array]:
        return iter((self.params, self.objective, self.steps, self.status))


@passes_on_to(Dials)
@standard_promotion()
def train(
    net: Network,
    params: Params,
    x: ArrayLike,
    y: ArrayLike,
    *,
    solver: SolverLike = "lbfgs",
    weights: ArrayLike | None = None,
    weight_map: WeightMap | None = None,
    **settings: ArrayLike | Regularization,
) -> Trained:
    """Minimises `objective` from `params`. Pure, so it runs under your own `jit` and `vmap`.

    Args:
        net: The network's shape and loss.
        params: The initial parameters, as `init` lays them out.
        x: The inputs, (rows, inputs).
        y: The targets, (rows, outputs).
        solver: A name, an optax transformation, or a `Solver` or `AdamW`, which can also set a batch size.
        weights: One for each row.
        weight_map: Which weights are fixed or tied. Tied weights start from the first of them.
        **settings: Any of `Dials`: decay, learning_rate, tolerance, max_steps, seed, regularization. They may be
            traced. A step is one evaluation, and the result is parameters that were evaluated, so n steps make
            n − 1 updates.

    Returns:
        `params`, `objective`, `steps` and `status`, by name or to unpack.

    Examples:
        >>> net = core.Network((2, 3, 1), "tanh")
        >>> params = core.init(net, jax.random.key(0))
        >>> x = np.array([[0.0, 1.0], [1.0, 0.0]])
        >>> y = np.array([[1.0], [2.0]])
        >>> bool(core.train(net, params, x, y).objective < 0.001)
        True
    """
    solver = as_solver(solver)
    rows = as_rows(net, params, x, y, weights)
    problem = make_problem(solver, rows, rows.x.shape[1], weight_map)
    start = jnp.asarray(flatten(params))
    if weight_map is not None:
        start = start[weight_map.first]
    hyperparameters = solver.hyperparameters(settings)
    decay = jnp.asarray(hyperparameters.decay, start.dtype)
    hyperparameters = hyperparameters._replace(seed=jnp.asarray(hyperparameters.seed), decay=decay)

    lane = loop(
        lambda lane: step(net, solver, problem, hyperparameters, lane),
        init_lane(problem.layout(net), solver, hyperparameters, start),
        hyperparameters.max_steps,
    )
    params, penalized = expand(net, weight_map, lane.result)
    termination = lane.progress.termination
    if solver.batch_size:  # the loop's own objective is that of its last mini-batches
        value = objective(net, params, x, y, 0.0, weights) + decay * total_penalty(net, penalized)
        termination = termination._replace(objective=jnp.asarray(value))
    return Trained(params, termination)
