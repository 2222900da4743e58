"""The automatic model's solver: AdamW, with a schedule and with a rate and a decay for each role of parameter."""

from collections.abc import Mapping
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxnn._utils import arrays
from jaxnn.core.layers import Role
from jaxnn.core.optim.base import Transformation

MEAN_MEMORY = 0.9  # Adam's β₁, β₂ and ε
SQUARE_MEMORY = 0.95
EPSILON = 1e-8
WARM_UP = 0.04  # of the steps


class Regularization(NamedTuple):
    """What keeps a lane from overfitting. All are traced. Decays are per unit of learning rate, as in AdamW."""

    dropout: arrays.Array | float = 0.0
    input_dropout: arrays.Array | float = 0.0
    weight_decay: arrays.Array | float = 0.1
    gain_decay: arrays.Array | float = 0.0
    sparsity: arrays.Array | float = 0.0  # an L1 pull on the gains, which takes useless columns to exactly zero
    mix_decay: arrays.Array | float = 0.0
    mix_rate: arrays.Array | float = 0.3  # times the learning rate
    gain_rate: arrays.Array | float = 3.0  # likewise: gains that choose columns must do so before the rest overfits
    embedding_decay: arrays.Array | float = 0.5  # it acts at every step, so it shrinks rare levels most


class Moments(NamedTuple):
    """Running means of the gradient and of its square."""

    steps: Array
    mean: Array
    square: Array


def _no_moments(point: Array) -> Moments:
    return Moments(jnp.int32(0), jnp.zeros_like(point), jnp.zeros_like(point))


def _adam(gradient: Array, moments: Moments) -> tuple[Array, Moments]:
    """Adam's direction (Kingma and Ba 2015)."""
    steps = moments.steps + 1
    mean = MEAN_MEMORY * moments.mean + (1 - MEAN_MEMORY) * gradient
    square = SQUARE_MEMORY * moments.square + (1 - SQUARE_MEMORY) * gradient**2
    # Both began at zero, which these make up for.
    full_mean = mean / (1 - MEAN_MEMORY ** steps.astype(mean.dtype))
    full_square = square / (1 - SQUARE_MEMORY ** steps.astype(mean.dtype))
    return full_mean / (jnp.sqrt(full_square) + EPSILON), Moments(steps, mean, square)


def adamw(
    learning_rate: Array, max_steps: Array, regularization: Regularization, roles: tuple[tuple[Role, int], ...]
) -> Transformation[Moments]:
    """Adam with decoupled decay (Loshchilov and Hutter 2019). The rate warms up, then falls linearly to zero.

    `roles` gives the role and size of each array in the point.
    """
    role_of_each = np.repeat([role.value for role, _ in roles], [size for _, size in roles])

    def by_role(values: Mapping[Role, arrays.Array | float], others: float = 0) -> arrays.Array | float:
        """A value for each parameter. What is known stays in NumPy, since XLA folds constants slowly."""
        masks = {role: (role_of_each == role.value).astype(np.float32) for role in values}
        return others + sum(mask * (values[role] - others) for role, mask in masks.items() if mask.any())

    def update(gradient: Array, state: Moments, point: Array, **_: object) -> tuple[Array, Moments]:
        done = (state.steps.astype(point.dtype) + 0.5) / max_steps
        rate = learning_rate * jnp.minimum(1, done / WARM_UP) * (1 - done)
        rates = rate * by_role({Role.GAIN: regularization.gain_rate, Role.CURVE: regularization.mix_rate}, others=1)
        decays = by_role(
            {
                Role.WEIGHT: regularization.weight_decay,
                Role.GAIN: regularization.gain_decay,
                Role.CURVE: regularization.mix_decay,
                Role.VECTOR: regularization.embedding_decay,
            }
        )
        direction, next_state = _adam(gradient, state)
        moved = point - rates * (direction + decays * point)
        pull = rates * by_role({Role.GAIN: regularization.sparsity})
        return moved - jnp.clip(moved, -pull, pull) - point, next_state

    return Transformation(_no_moments, update)
