"""The one training loop. A *lane* is one network in training; it stops by itself and says why."""

from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxnn.core.backprop import Batch, as_batch, loss_and_gradient, objective, penalize, total_penalty
from jaxnn.core.engine.lbfgs import rounding
from jaxnn.core.engine.rows import Rows, in_blocks, mini_batch
from jaxnn.core.engine.solvers import Dials, Solver
from jaxnn.core.kernels import scramble
from jaxnn.core.layers import Dropout
from jaxnn.core.network import Network, Params, flatten, unflatten
from jaxnn.core.weight_map import WeightMap

SEARCH_PATIENCE = 20  # steps without progress after which a line search has reached the limit of its precision
EPOCH_PATIENCE = 10  # the same for mini-batches, in epochs
SHORTEST_EPOCH = 25  # steps: fewer would leave the running mean of the objective too noisy
BLOW_UP = 100  # a lane that ends this many times above its start has diverged, even if it is still finite


class Status(IntEnum):
    RUNNING = 0
    CONVERGED = 1
    OUT_OF_STEPS = 2
    DIVERGED = 3
    STOPPED_EARLY = 4  # by its validation rows

    @property
    def text(self) -> str:
        return self.name.lower().replace("_", " ")


class Problem(NamedTuple):
    """What the lanes of one fold share."""

    rows: Batch | Rows  # in blocks for full-batch solvers, as they are for mini-batches
    count: Any  # of the rows that are not padding
    weight_map: WeightMap | None = None


class Lane(NamedTuple):
    point: Array  # the answer so far: the free weights as one vector, since each carried array costs time
    objective: Array  # at that point; with mini-batches, a running mean
    largest_gradient: Array
    steps: Array
    status: Array
    trial: Array  # the point to evaluate next
    solver_state: Any
    first: Array  # the objective at the start
    record: Array  # the lowest objective so far
    idle: Array  # steps since then


def expand(net: Network, weight_map: WeightMap | None, point: Array) -> tuple[Params, Params]:
    """The parameters at a point, and the same as the penalty sees them."""
    if weight_map is None:
        return (unflatten(net, point),) * 2
    weights = weight_map.expand(point)
    return unflatten(net, weights), unflatten(net, weight_map.once(weights))


def evaluate(net: Network, solver: Solver, problem: Problem, dials: Dials, step: Array, point: Array) -> Any:
    """The objective and its gradient, as a vector like `point`."""
    rows, count, weight_map = problem
    params, penalized = expand(net, weight_map, point)
    if isinstance(rows, Rows):
        assert solver.batch_size
        dropout = None
        if dials.restraints:
            dropout = Dropout(scramble(step, dials.seed), dials.restraints.dropout, dials.restraints.input_dropout)
        total = loss_and_gradient(net, params, mini_batch(rows, count, solver.batch_size, dials.seed, step), dropout)
    elif len(rows.x) == 1:
        total = loss_and_gradient(net, params, jax.tree.map(lambda a: a[0], rows))
    else:

        def add_block(total: Any, block: Batch) -> tuple[Any, None]:
            return jax.tree.map(jnp.add, total, loss_and_gradient(net, params, block)), None

        total, _ = jax.lax.scan(add_block, jax.tree.map(jnp.zeros_like, (point[0], params)), rows)
    value, gradients = penalize(net, penalized, dials.decay, *total)
    return value, flatten(gradients) if weight_map is None else weight_map.collect(flatten(gradients))


def begin(solver: Solver, dials: Dials, start: Array) -> Lane:
    """A lane before its first step."""
    unknown, zero = jnp.full((), jnp.inf, start.dtype), jnp.int32(0)
    status = jnp.where(dials.max_steps > 0, Status.RUNNING, Status.OUT_OF_STEPS).astype(jnp.int32)
    solver_state = solver.transformation(dials).init(start)
    return Lane(start, unknown, unknown, zero, status, start, solver_state, unknown, unknown, zero)


def step(net: Network, solver: Solver, problem: Problem, dials: Dials, lane: Lane) -> Lane:
    """One evaluation of the objective and its gradient, and one move. A finished lane's answer stays as it is."""

    def at(point: Array) -> Any:
        return evaluate(net, solver, problem, dials, lane.steps, point)

    value, gradient = at(lane.trial)
    move, solver_state = solver.transformation(dials).update(
        gradient, lane.solver_state, lane.trial, value=value, grad=gradient, value_fn=lambda point: at(point)[0]
    )
    lane = judge(solver, problem.count, dials, lane, value, gradient)
    return lane._replace(trial=lane.trial + move.astype(lane.trial.dtype), solver_state=solver_state)  # type: ignore[union-attr]


def judge(solver: Solver, count: Array, dials: Dials, lane: Lane, value: Array, gradient: Array) -> Lane:
    """Takes in the trial point's objective and gradient, and decides whether the lane goes on."""
    running, steps = lane.status == Status.RUNNING, lane.steps + 1
    first = jnp.where(steps == 1, value, lane.first)
    keep, margin = running, rounding(value)
    if solver.batch_size:
        # One mini-batch's gradient is too noisy to stop on, so follow the objective's mean over about an epoch.
        epoch = jnp.maximum(count // solver.batch_size, SHORTEST_EPOCH)
        mean = lane.objective + (value - lane.objective) / jnp.minimum(steps, epoch).astype(value.dtype)
        value, margin, largest = jnp.where(steps == 1, value, mean), dials.tolerance, lane.largest_gradient
    else:
        largest = jnp.abs(gradient).max()
    if solver.searches:
        keep &= jnp.isfinite(value) & (value <= lane.record + margin)
    progress = value < lane.record - margin
    idle = jnp.where(progress, 0, lane.idle + 1)

    converged = keep & (largest <= dials.tolerance)
    if solver.batch_size:
        converged = (dials.tolerance > 0) & (idle >= EPOCH_PATIENCE * epoch)
    elif solver.searches:
        converged |= idle >= SEARCH_PATIENCE
    ends = converged | (steps >= dials.max_steps)
    value = jnp.where(keep, value, lane.objective)
    diverged = ~jnp.isfinite(value) | (ends & (value - first > BLOW_UP * (jnp.abs(first) + 1)))
    status = jnp.where(ends, jnp.where(converged, Status.CONVERGED, Status.OUT_OF_STEPS), Status.RUNNING)
    return lane._replace(
        point=jnp.where(keep, solver.answer(lane.point, lane.trial, steps), lane.point),
        objective=value,
        largest_gradient=jnp.where(keep, largest, lane.largest_gradient),
        steps=jnp.where(running, steps, lane.steps),
        status=jnp.where(running, jnp.where(diverged, Status.DIVERGED, status), lane.status).astype(jnp.int32),
        first=first,
        record=jnp.where(progress, value, lane.record),
        idle=idle,
    )


def loop(take_step: Callable[[Lane], Lane], lanes: Lane, steps: ArrayLike, stragglers: ArrayLike = 0) -> Lane:
    """Steps one lane, or many together, `steps` times or until no more than `stragglers` are still running."""

    def goes_on(carry: tuple[Array, Lane]) -> Array:
        return (carry[0] < steps) & ((carry[1].status == Status.RUNNING).sum() > stragglers)

    return jax.lax.while_loop(goes_on, lambda carry: (carry[0] + 1, take_step(carry[1])), (jnp.int32(0), lanes))[1]


class Trained(NamedTuple):
    params: Params
    objective: Array
    steps: Array
    status: Array


def train(
    net: Network,
    params: Params,
    x: ArrayLike,
    y: ArrayLike,
    *,
    solver: Any = "lbfgs",
    weights: ArrayLike | None = None,
    weight_map: WeightMap | None = None,
    **settings: Any,
) -> Trained:
    """Minimises `objective` from `params`. Pure, so it runs under your own `jit` and `vmap`.

    Args:
        solver: A name, an optax transformation, or a `Solver`, which can also set a batch size.
        weights: One for each row.
        weight_map: Which weights are fixed or tied. Tied weights start from the first of them.
        **settings: Any of `Dials`: decay, learning_rate, tolerance, max_steps, seed. They may be traced.
            A step is one evaluation, and the answer is a point that was evaluated: n steps make n − 1 moves.
    """
    solver, dials = solver if isinstance(solver, Solver) else Solver(solver), Dials(**settings)
    rows, start = Rows(*jax.tree.map(jnp.transpose, as_batch(net, params, x, y, weights))), jnp.asarray(flatten(params))
    dials = dials._replace(seed=jnp.asarray(dials.seed), decay=jnp.asarray(dials.decay, start.dtype))
    count = len(rows.x)
    problem = Problem(rows if solver.batch_size else in_blocks(rows, count), np.int32(count), weight_map)
    lane = begin(solver, dials, start if weight_map is None else start[weight_map.first])
    lane = loop(lambda lane: step(net, solver, problem, dials, lane), lane, dials.max_steps)
    (params, penalized), value = expand(net, weight_map, lane.point), lane.objective
    if solver.batch_size:
        value = objective(net, params, x, y, 0.0, weights) + dials.decay * total_penalty(net, penalized)
    return Trained(params, value, lane.steps, lane.status)
