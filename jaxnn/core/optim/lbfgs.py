"""L-BFGS with one evaluation a step. With no inner line search, no lane of a batch waits for another."""

import functools
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxnn._utils.validation import suggests_keywords
from jaxnn.core.optim.base import Transformation, to_optax

if TYPE_CHECKING:
    import optax


MEMORY = 16
SUFFICIENT_DECREASE = 1e-4

dot = functools.partial(jnp.matmul, precision="highest")


class History(NamedTuple):
    """The latest moves s and changes of gradient y, in a ring. Unused rows are zero."""

    s: Array  # (memory, weights)
    y: Array
    curvature: Array  # sᵢ · yᵢ
    inverse: Array  # of the triangular matrix of sᵢ · yⱼ, for i no newer than j
    scale: Array  # of the first guess at the inverse Hessian
    pairs: Array  # seen so far


class LbfgsState(NamedTuple):
    anchor: Array  # the last accepted point
    value: Array  # and the objective and gradient there
    gradient: Array
    length: Array  # of the step from there, as a multiple of the quasi-Newton step
    history: History


def rounding(value: Array) -> Array:
    """How far two evaluations of an objective may differ by rounding alone."""
    return 4 * jnp.finfo(value.dtype).eps * jnp.abs(value)


def remember(history: History, s: Array, y: Array, curvature: Array, learn: Array) -> History:
    """If `learn`, puts a pair in the oldest one's place. The triangle's inverse loses a row and gains a column."""
    place = learn & (jnp.arange(len(history.s)) == history.pairs % len(history.s))
    kept = jnp.where(place[:, None] | place[None], 0, history.inverse)
    column = jnp.where(place, 1, -dot(kept, dot(history.s, y))) / curvature
    return History(
        s=jnp.where(place[:, None], s[None], history.s),
        y=jnp.where(place[:, None], y[None], history.y),
        curvature=jnp.where(place, curvature, history.curvature),
        inverse=jnp.where(place[None], column[:, None], kept),
        scale=jnp.where(learn, curvature / dot(y, y), history.scale),
        pairs=history.pairs + learn.astype(history.pairs.dtype),
    )


def newton_step(history: History, gradient: Array) -> Array:
    """−H · gradient. Each loop of the two-loop recursion solves a triangular system, so here it is one product."""
    alpha = dot(history.inverse, dot(history.s, gradient))
    r = history.scale * (gradient - dot(alpha, history.y))
    correction = dot(history.curvature * alpha - dot(history.y, r), history.inverse)
    return -(r + dot(correction, history.s))


@suggests_keywords
def lbfgs(memory: int = MEMORY) -> "optax.GradientTransformationExtraArgs":
    """Limited-memory BFGS (Liu and Nocedal 1989), as an optax optimizer. `update` needs the parameters and `value=`.

    Each update judges the point just evaluated. If the objective fell enough, that point becomes the anchor.
    Otherwise the step from the old anchor is shortened. So the answer is the lowest point seen, not the last.

    Args:
        memory: The number of past steps that shape the next.

    Examples:
        >>> solver = core.Solver(core.lbfgs(memory=8))
    """
    return to_optax(lbfgs_steps(memory))


def lbfgs_steps(memory: int = MEMORY) -> Transformation[LbfgsState]:
    def init(point: Array) -> LbfgsState:
        def full(shape: tuple[int, ...], value: float) -> Array:
            return jnp.full(shape, value, point.dtype)

        pairs = full((memory, len(point)), 0)
        history = History(pairs, pairs, full((memory,), 0), full((memory, memory), 0), full((), 1), jnp.int32(0))
        return LbfgsState(point, full((), jnp.inf), jnp.zeros_like(point), full((), 1), history)

    def update(
        gradient: Array, state: LbfgsState, params: Array, *, value: Array, **_: object
    ) -> tuple[Array, LbfgsState]:
        s = params - state.anchor
        y = gradient - state.gradient
        slope = dot(state.gradient, s)
        curvature = dot(s, y)
        rise = value - state.value
        # Near the minimum the objective's change is lost in rounding, and the change of slope has to tell.
        accept = (rise <= SUFFICIENT_DECREASE * slope) | ((rise <= rounding(value)) & (curvature < -2 * slope))
        accept &= jnp.isfinite(value) & jnp.isfinite(curvature)
        learn = accept & (curvature > -1e-3 * slope) & (slope < 0)
        history = remember(state.history, s, y, curvature, learn)
        first = jnp.isinf(state.value)
        longer = jnp.where(first, jnp.minimum(1, jax.lax.rsqrt(dot(y, y))), 4 * state.length)
        # The minimum of the parabola through both points; fmax turns the NaN of an overflow into 0.1.
        shorter = state.length * jnp.minimum(jnp.fmax(slope / (2 * (slope - rise)), 0.1), 0.5)
        state = LbfgsState(
            anchor=jnp.where(accept, params, state.anchor),
            value=jnp.where(accept, value, state.value),
            gradient=jnp.where(accept, gradient, state.gradient),
            length=jnp.where(learn, 1, jnp.where(accept, longer, shorter)),
            history=history,
        )
        return state.anchor - params + state.length * newton_step(history, state.gradient), state

    return Transformation(init, update)
