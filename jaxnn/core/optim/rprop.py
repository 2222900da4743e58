"""Rprop, resilient backpropagation, in the variants of R's neuralnet."""

from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxnn._utils.validation import suggests_keywords
from jaxnn.core.optim.base import Transformation, to_optax
from jaxnn.errors import SettingError

if TYPE_CHECKING:
    import optax


VARIANTS = ("rprop+", "rprop-", "sag", "slr")
FACTORS = (0.5, 1.2)
LIMITS = (1e-10, 0.1)


class RpropState(NamedTuple):
    size: Array  # of each weight's step
    sign: Array  # of its last gradient


@suggests_keywords
def rprop(
    first_size: ArrayLike = 0.1,
    variant: str = "rprop+",
    factors: tuple[float, float] = FACTORS,
    limits: tuple[float, float] = LIMITS,
) -> "optax.GradientTransformation":
    """Rprop (Riedmiller and Braun 1993), as an optax optimizer.

    Each weight moves against the sign of its gradient by a step size of its own. The size shrinks where the sign
    flips and grows where it holds, by `factors` and within `limits`. That is "rprop-". On a flip, "rprop+" takes
    the last move back instead. "sag" and "slr" (GRprop, Anastasiadis et al. 2005) replace the size of the weight
    with the smallest absolute gradient or the smallest size.

    Args:
        first_size: The first step size of every weight.
        variant: "rprop+", "rprop-", "sag" or "slr", as for `neuralnet`'s `algorithm`.
        factors: The factors by which a step size shrinks and grows.
        limits: The smallest and the largest step size.

    Examples:
        >>> solver = core.Solver(core.rprop(first_size=0.05))
    """
    return to_optax(flat_rprop(first_size, variant, factors, limits))


def flat_rprop(
    first_size: ArrayLike,
    variant: str = "rprop+",
    factors: tuple[float, float] = FACTORS,
    limits: tuple[float, float] = LIMITS,
) -> Transformation[RpropState]:
    """`rprop` on flat parameters."""
    if variant not in VARIANTS:
        raise SettingError(f"Unknown variant {variant!r} of Rprop. Use one of {', '.join(VARIANTS)}.")

    def init(params: Array) -> RpropState:
        return RpropState(jnp.full_like(params, first_size), jnp.zeros_like(params))

    def update(
        gradient: Array, state: RpropState, params: Array | None = None, **_: object
    ) -> tuple[Array, RpropState]:
        sign = jnp.sign(gradient)
        flips = sign * state.sign < 0
        holds = sign * state.sign > 0
        size = jnp.where(holds, jnp.minimum(state.size * factors[1], limits[1]), state.size)
        size = jnp.where(flips, jnp.maximum(state.size * factors[0], limits[0]), size)
        if variant == "rprop+":
            return jnp.where(flips, state.sign * state.size, -sign * size), RpropState(size, jnp.where(flips, 0, sign))
        if variant != "rprop-":
            rank = jnp.where(gradient == 0, jnp.inf, jnp.abs(gradient) if variant == "sag" else size)
            chosen = (jnp.arange(len(size)) == rank.argmin()) & (gradient != 0)
            others = jnp.where(chosen, 0, size * gradient).sum()
            size = jnp.where(chosen, jnp.clip(-(others + 1e-6) / gradient, *limits), size)
        return -sign * size, RpropState(size, sign)

    return Transformation(init, update)
