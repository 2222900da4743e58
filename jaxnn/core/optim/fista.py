"""The lasso's optimizer: accelerated proximal gradient (FISTA; Beck and Teboulle 2009), with an adaptive step."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxnn._utils import arrays
from jaxnn.core.optim.base import Transformation

FIRST_CURVATURE = 100.0  # so that the first step is only a probe
CONTINUATION = 0.92  # the penalty starts where it holds every weight at zero, and falls by this factor each step


class FistaState(NamedTuple):
    steps: Array
    iterate: Array  # the last result of soft thresholding, from which the momentum extrapolates
    params: Array  # the last parameters that were evaluated
    gradient: Array  # the gradient there
    curvature: Array  # an estimate of the gradient's Lipschitz constant
    penalty: Array  # on its way down to the one that was asked for
    since_restart: Array  # steps since the momentum last pointed uphill


def fista(penalty: Array, is_weight: arrays.Array) -> Transformation[FistaState]:
    """Minimises the objective + `penalty` · Σ|w|, over the parameters w that `is_weight` marks."""

    def init(params: Array) -> FistaState:
        zero = jnp.zeros((), params.dtype)
        return FistaState(jnp.int32(0), params, params, jnp.zeros_like(params), zero, zero, zero)

    def update(gradient: Array, state: FistaState, params: Array, **_: object) -> tuple[Array, FistaState]:
        is_first = state.steps == 0
        secant = jnp.linalg.norm(gradient - state.gradient) / (jnp.linalg.norm(params - state.params) + 1e-12)
        curvature = jnp.maximum(0.98 * state.curvature, 1.2 * secant) + 1e-6
        curvature = jnp.where(is_first, 0, curvature)
        step = 1 / jnp.where(is_first, FIRST_CURVATURE, curvature)
        last_penalty = jnp.where(is_first, jnp.abs(gradient * is_weight).max(), state.penalty)
        penalty_now = jnp.maximum(penalty, CONTINUATION * last_penalty)

        moved = params - step * gradient
        iterate = moved - is_weight * jnp.clip(moved, -step * penalty_now, step * penalty_now)
        advance = iterate - state.iterate
        since_restart = jnp.where(jnp.vdot(params - iterate, advance) > 0, 0, state.since_restart + 1)
        ahead = iterate + since_restart / (since_restart + 3) * advance
        next_state = FistaState(state.steps + 1, iterate, params, gradient, curvature, penalty_now, since_restart)
        return ahead - params, next_state

    return Transformation(init, update)
