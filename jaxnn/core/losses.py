"""Losses and penalties, each a (value, derivative) pair.

A loss takes the last layer's `z` and the targets `y`, both (outputs, rows). Its value has one number per row.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxnn.core.kernels import unit_max, unit_sum
from jaxnn.errors import SettingError

LossLike = str | float | Callable[[Array, Array], Array]
HUBER_THRESHOLD = 1.0


class Loss(NamedTuple):
    """`value(z, y)`, its `derivative(z, y)` in z, and `output(z)`: what z predicts, on the scale of y."""

    value: Callable[[Array, Array], Array]
    derivative: Callable[[Array, Array], Array]
    output: Callable[[Array], Array] = lambda z: z


class Penalty(NamedTuple):
    """`value(w)` and `derivative(w)`, elementwise. The objective adds decay · Σ value(w)."""

    value: Callable[[Array], Array]
    derivative: Callable[[Array], Array]


def softmax(z: Array) -> Array:
    e = jnp.exp(z - unit_max(z))
    return e / unit_sum(e)


def _cross_entropy(z: Array, y: Array) -> Array:
    shifted = z - unit_max(z)
    return (jnp.log(unit_sum(jnp.exp(shifted))) - unit_sum(y * shifted))[0]


def _binary_cross_entropy(z: Array, y: Array) -> Array:
    # log(1 + e) and not log1p(e), which XLA computes one number at a time.
    return z / 2 + jnp.abs(z) / 2 - y * z + jnp.log(1 + jnp.exp(-jnp.abs(z)))


def _summed(terms: Callable[[Array, Array], Array]) -> Callable[[Array, Array], Array]:
    return lambda z, y: unit_sum(terms(z, y))[0]


def _huber(z: Array, y: Array) -> Array:
    clipped = jnp.clip(z - y, -HUBER_THRESHOLD, HUBER_THRESHOLD)
    return clipped * (z - y - clipped / 2)


LOSSES = {
    "cross_entropy": Loss(_cross_entropy, lambda z, y: softmax(z) - y, softmax),
    "binary_cross_entropy": Loss(_summed(_binary_cross_entropy), lambda z, y: jax.nn.sigmoid(z) - y, jax.nn.sigmoid),
    "squared": Loss(_summed(lambda z, y: (z - y) ** 2 / 2), lambda z, y: z - y),
    "absolute": Loss(_summed(lambda z, y: jnp.abs(z - y)), lambda z, y: jnp.sign(z - y)),
    "huber": Loss(_summed(_huber), lambda z, y: jnp.clip(z - y, -HUBER_THRESHOLD, HUBER_THRESHOLD)),
    "poisson": Loss(_summed(lambda z, y: jnp.exp(z) - y * z), lambda z, y: jnp.exp(z) - y, jnp.exp),
}

PENALTIES = {
    "l2": Penalty(lambda w: w**2 / 2, lambda w: w),
    "elimination": Penalty(lambda w: w**2 / (1 + w**2) / 2, lambda w: w / (1 + w**2) ** 2),
}


def quantile_loss(level: float) -> Loss:
    """The pinball loss, which the `level` quantile of y minimises."""

    def derivative(z: Array, y: Array) -> Array:
        return (z > y).astype(z.dtype) - level

    return Loss(_summed(lambda z, y: (z - y) * derivative(z, y)), derivative)


def own_loss(function: Callable[[Array, Array], Array]) -> Loss:
    """A user's `function(output, target)`. It sees one row at a time, and whatever it returns is summed."""

    def of_row(z: Array, y: Array) -> Array:
        return jnp.sum(function(z, y))

    return Loss(jax.vmap(of_row, 1), jax.vmap(jax.grad(of_row), 1, 1))


def on_probabilities(loss: Loss, outputs: int) -> Loss:
    """`loss`, applied to the softmax of z (with one output, to its logistic)."""
    output = softmax if outputs > 1 else jax.nn.sigmoid

    def derivative(z: Array, y: Array) -> Array:
        p = output(z)
        error = loss.derivative(p, y)
        return p * (error - unit_sum(p * error))

    return Loss(lambda z, y: loss.value(output(z), y), derivative, output)


def get_loss(loss: LossLike, outputs: int) -> Loss:
    """The pair for a name, a quantile's level or a JAX function. Cross-entropy with one output is the binary one."""
    if callable(loss):
        return own_loss(loss)
    if isinstance(loss, float) and 0 < loss < 1:
        return quantile_loss(loss)
    if not isinstance(loss, str) or loss not in LOSSES:
        raise SettingError(
            f"Unknown loss {loss!r}. Use {', '.join(LOSSES)}, a quantile between 0 and 1 such as 0.9, "
            "or a JAX function of (output, target)."
        )
    return LOSSES["binary_cross_entropy" if loss == "cross_entropy" and outputs == 1 else loss]


def get_penalty(penalty: str) -> Penalty:
    if not isinstance(penalty, str) or penalty not in PENALTIES:
        raise SettingError(f"Unknown penalty {penalty!r}. Use {' or '.join(PENALTIES)}.")
    return PENALTIES[penalty]
