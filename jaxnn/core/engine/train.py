"""The one training loop. A *lane* is one network in training; it stops by itself and says why."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jaxnn._plumbing import arrays
from jaxnn._plumbing.arguments import passes_on_to
from jaxnn._plumbing.promotion import standard_promotion
from jaxnn.core.backprop import as_rows, loss_and_gradient, objective, penalize, total_penalty
from jaxnn.core.ending import Ending, Status
from jaxnn.core.engine.batches import in_blocks, mini_batch, row_by_row
from jaxnn.core.engine.program import is_key
from jaxnn.core.engine.solvers import Dials, Solver, SolverLike, as_solver
from jaxnn.core.engine.stopping import Evaluation, Progress, judge
from jaxnn.core.kernels import scramble
from jaxnn.core.layers import Dropout
from jaxnn.core.network import Network, Params, flatten, unflatten
from jaxnn.core.rows import Rows
from jaxnn.core.weight_map import WeightMap
from jaxnn.errors import SettingError


class Problem(NamedTuple):
    """What the lanes of one fold share."""

    rows: Rows  # in blocks for full-batch solvers, and row by row for mini-batches
    row_count: Array  # without the padding
    weight_map: WeightMap | None = None


class Lane(NamedTuple):
    point: Array  # the answer so far: the free weights as one vector, since each carried array costs time
    trial: Array  # the point to evaluate next
    solver_state: object  # a pytree
    progress: Progress


def pose(solver: Solver, rows: Rows, length: int, weight_map: WeightMap | None = None) -> Problem:
    """Pads the rows to `length`, and lays them out for the solver."""
    lay_out = row_by_row if solver.batch_size else in_blocks
    return Problem(lay_out(rows, length), np.int32(rows.x.shape[1]), weight_map)  # type: ignore[arg-type]


def expand(net: Network, weight_map: WeightMap | None, free: Array) -> tuple[Params, Params]:
    """The parameters at a point, and the same as the penalty sees them."""
    if weight_map is None:
        params = unflatten(net, free)
        return params, params
    point = weight_map.expand(free)
    return unflatten(net, point), unflatten(net, weight_map.once(point))


def evaluate(
    net: Network, solver: Solver, problem: Problem, dials: Dials, step: Array, point: Array
) -> tuple[Array, Array]:
    """The objective, and its gradient as a vector like `point`."""
    params, penalized = expand(net, problem.weight_map, point)
    if solver.batch_size:
        batch = mini_batch(problem.rows, problem.row_count, solver.batch_size, dials.seed, step)
        loss, gradients = loss_and_gradient(net, params, batch, _dropout(dials, step))
    else:
        loss, gradients = _over_blocks(net, params, problem.rows)
    value, gradients = penalize(net, penalized, dials.decay, loss, gradients)
    gradient = flatten(gradients)
    if problem.weight_map is not None:
        gradient = problem.weight_map.collect(gradient)
    return jnp.asarray(value), jnp.asarray(gradient)


def _dropout(dials: Dials, step: Array) -> Dropout | None:
    if dials.restraints is None:
        return None
    hidden = jnp.asarray(dials.restraints.dropout)
    inputs = jnp.asarray(dials.restraints.input_dropout)
    return Dropout(scramble(step, dials.seed), hidden, inputs)


def _over_blocks(net: Network, params: Params, blocks: Rows) -> tuple[arrays.Array, Params]:
    if len(blocks.x) == 1:
        return loss_and_gradient(net, params, blocks.map(lambda array: array[0]))

    def add_block(total: tuple[Array, Params], block: Rows) -> tuple[tuple[Array, Params], None]:
        return jax.tree.map(jnp.add, total, loss_and_gradient(net, params, block)), None

    nothing = jnp.zeros((), blocks.x.dtype), jax.tree.map(jnp.zeros_like, params)
    total, _ = jax.lax.scan(add_block, nothing, blocks)
    return total


def begin(solver: Solver, dials: Dials, start: Array) -> Lane:
    """A lane before its first step."""
    unknown = jnp.full((), jnp.inf, start.dtype)
    zero = jnp.int32(0)
    status = jnp.where(dials.max_steps > 0, Status.RUNNING, Status.OUT_OF_STEPS).astype(jnp.int32)
    ending = Ending(objective=unknown, steps=zero, status=status, largest_gradient=unknown)
    progress = Progress(ending, first=unknown, record=unknown, idle=zero)
    with _blaming(solver):
        return Lane(start, start, solver.transformation(dials).init(start), progress)


@contextmanager
def _blaming(solver: Solver) -> Iterator[None]:
    """Says what a user's own transformation is given, if it fails on that."""
    try:
        yield
    except Exception as error:
        if isinstance(solver.method, str):
            raise
        raise SettingError(
            "This optax transformation cannot be the solver. It gets the weights as one vector and one gradient for "
            f"all rows, with value, grad and value_fn, and fails with {type(error).__name__}: {error}"
        ) from error


def _as_before(before: Array, after: Array) -> Array:
    """What the loop carries must keep its shape and type."""
    if jnp.shape(after) != jnp.shape(before):
        raise ValueError(f"it gives an array of shape {jnp.shape(after)} for one of shape {jnp.shape(before)}")
    return after if is_key(before) else jnp.asarray(after, before.dtype)


def step(net: Network, solver: Solver, problem: Problem, dials: Dials, lane: Lane) -> Lane:
    """One evaluation of the objective and its gradient, and one move. A finished lane's answer stays as it is."""
    steps = lane.progress.ending.steps

    def at(point: Array) -> tuple[Array, Array]:
        return evaluate(net, solver, problem, dials, steps, point)

    value, gradient = at(lane.trial)
    with _blaming(solver):
        update = solver.transformation(dials).update(
            gradient, lane.solver_state, lane.trial, value=value, grad=gradient, value_fn=lambda point: at(point)[0]
        )
        move, solver_state = jax.tree.map(_as_before, (lane.trial, lane.solver_state), tuple(update))
    epoch = problem.row_count // solver.batch_size if solver.batch_size else 1
    found = Evaluation(value, gradient, dials.tolerance, epoch)
    progress, accepts = judge(solver.stopping_rule, lane.progress, found, dials.max_steps)
    return Lane(
        point=jnp.where(accepts, solver.answer(lane.point, lane.trial, steps + 1), lane.point),
        trial=lane.trial + move,
        solver_state=solver_state,
        progress=progress,
    )


def loop(take_step: Callable[[Lane], Lane], lanes: Lane, steps: Array | int, stragglers: Array | int = 0) -> Lane:
    """Steps one lane, or many together, `steps` times or until no more than `stragglers` are still running."""

    def goes_on(carry: tuple[Array, Lane]) -> Array:
        taken, lanes = carry
        running = lanes.progress.ending.status == Status.RUNNING
        return (taken < steps) & (running.sum() > stragglers)

    def advance(carry: tuple[Array, Lane]) -> tuple[Array, Lane]:
        taken, lanes = carry
        return taken + 1, take_step(lanes)

    _, lanes = jax.lax.while_loop(goes_on, advance, (jnp.int32(0), lanes))
    return lanes


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Trained:
    """Trained parameters, and how their training ended. It unpacks as (params, objective, steps, status)."""

    params: Params
    ending: Ending

    objective = property(attrgetter("ending.objective"))
    steps = property(attrgetter("ending.steps"))
    status = property(attrgetter("ending.status"))
    largest_gradient = property(attrgetter("ending.largest_gradient"))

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
    **settings: ArrayLike,
) -> Trained:
    """Minimises `objective` from `params`. Pure, so it runs under your own `jit` and `vmap`.

    Args:
        net: The network's shape and loss.
        params: Its weights, as `init` lays them out.
        x: The inputs, (rows, inputs).
        y: The targets, (rows, outputs).
        solver: A name, an optax transformation, or a `Solver`, which can also set a batch size.
        weights: One for each row.
        weight_map: Which weights are fixed or tied. Tied weights start from the first of them.
        **settings: Any of `Dials`: decay, learning_rate, tolerance, max_steps, seed. They may be traced.
            A step is one evaluation, and the answer is a point that was evaluated: n steps make n − 1 moves.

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
    problem = pose(solver, rows, rows.x.shape[1], weight_map)
    start = jnp.asarray(flatten(params))
    if weight_map is not None:
        start = start[weight_map.first]
    dials: Dials = Dials(**settings)  # type: ignore[arg-type]
    dials = dials._replace(seed=jnp.asarray(dials.seed), decay=jnp.asarray(dials.decay, start.dtype))

    lane = loop(lambda lane: step(net, solver, problem, dials, lane), begin(solver, dials, start), dials.max_steps)
    params, penalized = expand(net, weight_map, lane.point)
    ending = lane.progress.ending
    if solver.batch_size:  # the loop's own objective is of a few rows
        value = objective(net, params, x, y, 0.0, weights) + dials.decay * total_penalty(net, penalized)
        ending = ending._replace(objective=jnp.asarray(value))
    return Trained(params, ending)
