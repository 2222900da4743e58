"""The lasso's solver: accelerated proximal gradient (FISTA; Beck and Teboulle 2009), which finds its own step."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxnn.core.layers import Role
from jaxnn.core.optim.base import Transformation

FIRST_CURVATURE = 100.0  # so that the first step only probes
EASING = 0.92  # the pull starts where it holds every weight at zero, and falls by this factor each step


class State(NamedTuple):
    steps: Array
    sparse: Array  # the last point after the pull, from which the trial point looks ahead
    point: Array  # with `gradient`, the last that was evaluated
    gradient: Array
    curvature: Array
    pull: Array
    run: Array  # steps since the momentum last went uphill


def fista(penalty: Array, roles: tuple[tuple[Role, int], ...]) -> Transformation[State]:
    """Minimises the objective + `penalty` · Σ|w|."""
    is_weight = np.repeat([role is Role.WEIGHT for role, _ in roles], [size for _, size in roles])

    def init(point: Array) -> State:
        zero = jnp.zeros((), point.dtype)
        return State(jnp.int32(0), point, point, jnp.zeros_like(point), zero, zero, zero)

    def update(gradient: Array, state: State, point: Array, **_: object) -> tuple[Array, State]:
        is_first = state.steps == 0
        seen = jnp.linalg.norm(gradient - state.gradient) / (jnp.linalg.norm(point - state.point) + 1e-12)
        curvature = jnp.maximum(0.98 * state.curvature, 1.2 * seen) + 1e-6
        curvature = jnp.where(is_first, 0, curvature)
        step = 1 / jnp.where(is_first, FIRST_CURVATURE, curvature)
        pull = jnp.maximum(penalty, EASING * jnp.where(is_first, jnp.abs(gradient * is_weight).max(), state.pull))

        moved = point - step * gradient
        sparse = moved - is_weight * jnp.clip(moved, -step * pull, step * pull)
        advance = sparse - state.sparse
        run = jnp.where(jnp.vdot(point - sparse, advance) > 0, 0, state.run + 1)
        ahead = sparse + run / (run + 3) * advance
        return ahead - point, State(state.steps + 1, sparse, point, gradient, curvature, pull, run)

    return Transformation(init, update)
