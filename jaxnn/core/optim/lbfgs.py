"""L-BFGS with one evaluation a step. It has no inner line search, so no lane of a batch waits for another."""

from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxnn._utils.validation import suggests_keywords
from jaxnn.core.kernels import dot
from jaxnn.core.optim.base import Transformation, to_optax

if TYPE_CHECKING:
    import optax


MEMORY = 16
SUFFICIENT_DECREASE = 1e-4  # c₁ of the Armijo condition


class History(NamedTuple):
    """The latest steps s and changes of gradient y, in a ring buffer. Unused rows are zero."""

    s: Array  # (memory, weights)
    y: Array
    curvature: Array  # sᵢ · yᵢ
    inverse: Array  # of the triangular matrix of sᵢ · yⱼ, for i no newer than j
    scale: Array  # of the first guess at the inverse Hessian
    pairs: Array  # seen so far


class LbfgsState(NamedTuple):
    anchor: Array  # the last accepted parameters
    value: Array  # the objective there
    gradient: Array  # the gradient there
    length: Array  # of the step from there, as a multiple of the quasi-Newton step
    history: History


def rounding_error(value: Array) -> Array:
    """How far two evaluations of an objective may differ by rounding alone."""
    return 4 * jnp.finfo(value.dtype).eps * jnp.abs(value)


def add_pair(history: History, s: Array, y: Array, curvature: Array, is_kept: Array) -> History:
    """If `is_kept`, replaces the oldest pair. The triangular matrix's inverse loses a row and gains a column."""
    place = is_kept & (jnp.arange(len(history.s)) == history.pairs % len(history.s))
    kept = jnp.where(place[:, None] | place[None], 0, history.inverse)
    column = jnp.where(place, 1, -dot(kept, dot(history.s, y))) / curvature
    return History(
        s=jnp.where(place[:, None], s[None], history.s),
        y=jnp.where(place[:, None], y[None], history.y),
        curvature=jnp.where(place, curvature, history.curvature),
        inverse=jnp.where(place[None], column[:, None], kept),
        scale=jnp.where(is_kept, curvature / dot(y, y), history.scale),
        pairs=history.pairs + is_kept.astype(history.pairs.dtype),
    )


def quasi_newton_step(history: History, gradient: Array) -> Array:
    """−H · gradient. Each loop of the two-loop recursion solves a triangular system, so here it is one product."""
    alpha = dot(history.inverse, dot(history.s, gradient))
    r = history.scale * (gradient - dot(alpha, history.y))
    correction = dot(history.curvature * alpha - dot(history.y, r), history.inverse)
    return -(r + dot(correction, history.s))


@suggests_keywords
def lbfgs(memory: int = MEMORY) -> "optax.GradientTransformationExtraArgs":
    """Limited-memory BFGS (Liu and Nocedal 1989), as an optax optimizer. `update` needs the parameters and `value=`.

    Each update is one trial of a backtracking line search. If the objective fell enough, the parameters just evaluated
    become the state's `anchor`. Otherwise the step from the old anchor is shortened. So the best parameters are the
    anchor, and not always the last ones; `solver="lbfgs"` returns the best.

    Args:
        memory: The number of past steps that shape the next.

    Examples:
        >>> solver = core.Solver(core.lbfgs(memory=8))
    """
    return to_optax(flat_lbfgs(memory))


def flat_lbfgs(memory: int = MEMORY) -> Transformation[LbfgsState]:
    """`lbfgs` on flat parameters."""

    def init(params: Array) -> LbfgsState:
        def full(shape: tuple[int, ...], value: float) -> Array:
            return jnp.full(shape, value, params.dtype)

        pairs = full((memory, len(params)), 0)
        history = History(pairs, pairs, full((memory,), 0), full((memory, memory), 0), full((), 1), jnp.int32(0))
        return LbfgsState(params, full((), jnp.inf), jnp.zeros_like(params), full((), 1), history)

    def update(
        gradient: Array, state: LbfgsState, params: Array, *, value: Array, **_: object
    ) -> tuple[Array, LbfgsState]:
        s = params - state.anchor
        y = gradient - state.gradient
        slope = dot(state.gradient, s)
        curvature = jnp.asarray(dot(s, y))
        rise = value - state.value
        # Near the minimum the objective's change is lost in rounding, and the change of slope has to tell.
        is_accepted = (rise <= SUFFICIENT_DECREASE * slope) | (
            (rise <= rounding_error(value)) & (curvature < -2 * slope)
        )
        is_accepted &= jnp.isfinite(value) & jnp.isfinite(curvature)
        is_kept = is_accepted & (curvature > -1e-3 * slope) & (slope < 0)
        history = add_pair(state.history, s, y, curvature, is_kept)
        is_first = jnp.isinf(state.value)
        longer = jnp.where(is_first, jnp.minimum(1, jax.lax.rsqrt(dot(y, y))), 4 * state.length)
        # The minimum of the parabola through both trials; fmax turns the NaN of an overflow into 0.1.
        shorter = state.length * jnp.minimum(jnp.fmax(slope / (2 * (slope - rise)), 0.1), 0.5)
        state = LbfgsState(
            anchor=jnp.where(is_accepted, params, state.anchor),
            value=jnp.where(is_accepted, value, state.value),
            gradient=jnp.where(is_accepted, gradient, state.gradient),
            length=jnp.where(is_kept, 1, jnp.where(is_accepted, longer, shorter)),
            history=history,
        )
        return state.anchor - params + state.length * quasi_newton_step(history, state.gradient), state

    return Transformation(init, update)
