"""When a lane stops. There is a rule for each kind of solver, and `judge` adds what holds for all of them."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax.numpy as jnp
from jax import Array

from jaxnn.core.ending import Ending, Status
from jaxnn.core.engine.lbfgs import rounding

SEARCH_PATIENCE = 20  # steps without progress after which a line search has reached the limit of its precision
EPOCH_PATIENCE = 10  # the same for mini-batches, in epochs
SHORTEST_EPOCH = 25  # steps: fewer would leave the running mean of the objective too noisy
BLOW_UP = 100  # a lane that ends this many times above its start has diverged, even if it is still finite


class Progress(NamedTuple):
    """What the rules remember of a lane."""

    ending: Ending[Array]
    first: Array  # the objective at the start
    record: Array  # the lowest objective so far
    idle: Array  # steps since then


class Evaluation(NamedTuple):
    """What a step found at its trial point."""

    value: Array
    gradient: Array
    tolerance: Array
    epoch: Array | int  # the steps in which all rows are seen


class Verdict(NamedTuple):
    accepts: Array  # the trial point, as the lane's answer
    converged: Array
    objective: Array
    largest_gradient: Array
    record: Array
    idle: Array


Rule: TypeAlias = Callable[[Progress, Evaluation], Verdict]


def small_gradient(progress: Progress, found: Evaluation) -> Verdict:
    """For full batches: no derivative is larger than the tolerance."""
    largest = jnp.abs(found.gradient).max()
    return Verdict(jnp.bool(True), largest <= found.tolerance, found.value, largest, progress.record, progress.idle)


def lowest_point(progress: Progress, found: Evaluation) -> Verdict:
    """For a line search: the same at its lowest point, or else it finds none lower but for rounding."""
    margin = rounding(found.value)
    accepts = jnp.isfinite(found.value) & (found.value <= progress.record + margin)
    largest = jnp.abs(found.gradient).max()
    record, idle = _against_record(progress, found.value, margin)
    converged = (accepts & (largest <= found.tolerance)) | (idle >= SEARCH_PATIENCE)
    return Verdict(accepts, converged, found.value, largest, record, idle)


def level_mean(progress: Progress, found: Evaluation) -> Verdict:
    """For mini-batches, whose gradient is too noisy to stop on: the objective's mean over an epoch stops falling."""
    ending = progress.ending
    epoch = jnp.maximum(found.epoch, SHORTEST_EPOCH)
    span = jnp.minimum(ending.steps + 1, epoch).astype(found.value.dtype)
    mean = jnp.where(ending.steps == 0, found.value, ending.objective + (found.value - ending.objective) / span)
    record, idle = _against_record(progress, mean, found.tolerance)
    converged = (found.tolerance > 0) & (idle >= EPOCH_PATIENCE * epoch)
    return Verdict(jnp.bool(True), converged, mean, ending.largest_gradient, record, idle)


def _against_record(progress: Progress, value: Array, margin: Array) -> tuple[Array, Array]:
    improves = value < progress.record - margin
    return jnp.where(improves, value, progress.record), jnp.where(improves, 0, progress.idle + 1)


def judge(rule: Rule, progress: Progress, found: Evaluation, max_steps: Array) -> tuple[Progress, Array]:
    """The lane's progress after one more step, and whether it accepts the trial point. A finished lane stays put."""
    ending = progress.ending
    verdict = rule(progress, found)
    running = ending.status == Status.RUNNING
    accepts = running & verdict.accepts
    steps = ending.steps + 1
    first = jnp.where(steps == 1, found.value, progress.first)
    objective = jnp.where(accepts, verdict.objective, ending.objective)

    ends = verdict.converged | (steps >= max_steps)
    blew_up = objective - first > BLOW_UP * (jnp.abs(first) + 1)
    status = jnp.where(verdict.converged, Status.CONVERGED, Status.OUT_OF_STEPS)
    status = jnp.where(ends, status, Status.RUNNING)
    status = jnp.where(~jnp.isfinite(objective) | (ends & blew_up), Status.DIVERGED, status)
    ending = Ending(
        objective=objective,
        steps=jnp.where(running, steps, ending.steps),
        status=jnp.where(running, status, ending.status).astype(jnp.int32),
        largest_gradient=jnp.where(accepts, verdict.largest_gradient, ending.largest_gradient),
    )
    return Progress(ending, first, verdict.record, verdict.idle), accepts
