"""AdamW with a learning-rate schedule, and with a rate and a decay for each role of parameter."""

from collections.abc import Mapping
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxnn._utils import arrays
from jaxnn.core.kernels import dot
from jaxnn.core.layers import Role
from jaxnn.core.optim.base import FlatLayout, Transformation
from jaxnn.core.optim.muon import muon_direction

BETA_1 = 0.9
BETA_2 = 0.95
EPSILON = 1e-8
WARM_UP = 0.04  # as a share of the steps


class Regularization(NamedTuple):
    """The hyperparameters of `AdamW`, and the dropout rates of a `BasisNetwork` or an `EmbeddedNetwork`.

    Give it to `train` or `train_batch` as `regularization=`. Each field is traced, so it may differ between networks
    that train together. As in AdamW, a step shrinks a parameter by its decay times its learning rate.

    Args:
        dropout: The chance that a hidden unit is dropped.
        input_dropout: The chance that a numeric input is dropped, with its basis functions or its embedding.
        weight_decay: The decay of the weight matrices.
        gain_decay: The decay of the inputs' gains.
        sparsity: An L1 penalty on the gains, which takes those of useless inputs to exactly zero.
        numeric_embedding_decay: The decay of the piecewise-linear embeddings.
        numeric_embedding_rate: Their learning rate, as a multiple of `learning_rate`.
        gain_rate: The gains' learning rate, as a multiple of `learning_rate`. It is high, so that they select the
            inputs before the rest overfits.
        embedding_decay: The decay of the category embeddings. It acts at every step, so it shrinks rare levels most.
        embedding_rate: Their learning rate, as a multiple of `learning_rate`.

    Examples:
        >>> core.Regularization(dropout=0.2).weight_decay
        0.1
    """

    dropout: arrays.Array | float = 0.0
    input_dropout: arrays.Array | float = 0.0
    weight_decay: arrays.Array | float = 0.1
    gain_decay: arrays.Array | float = 0.0
    sparsity: arrays.Array | float = 0.0
    numeric_embedding_decay: arrays.Array | float = 0.0
    numeric_embedding_rate: arrays.Array | float = 0.3
    gain_rate: arrays.Array | float = 3.0
    embedding_decay: arrays.Array | float = 0.5
    embedding_rate: arrays.Array | float = 1.0


class Moments(NamedTuple):
    """Exponential moving averages of the gradient and of its square."""

    steps: Array
    mean: Array
    square: Array


def adamw(
    learning_rate: Array, max_steps: Array, regularization: Regularization, layout: FlatLayout, with_muon: bool = False
) -> Transformation[Moments]:
    """Adam with decoupled weight decay (Loshchilov and Hutter 2019). The rate warms up, then falls linearly to zero.

    With Muon, the hidden layers' weights take its direction in place of Adam's.
    """

    def by_role(values: Mapping[Role, arrays.Array | float], others: float = 0) -> arrays.Array | float:
        """A value for each parameter."""
        masks = {role: layout.mask(role).astype(np.float32) for role in values if layout.has(role)}
        return others + sum(mask * (values[role] - others) for role, mask in masks.items())

    def init(params: Array) -> Moments:
        return Moments(jnp.int32(0), jnp.zeros_like(params), jnp.zeros_like(params))

    def update(gradient: Array, state: Moments, params: Array, **_: object) -> tuple[Array, Moments]:
        done = (state.steps.astype(params.dtype) + 0.5) / max_steps
        rate = learning_rate * jnp.minimum(1, done / WARM_UP) * (1 - done)
        factors = {
            Role.GAIN: regularization.gain_rate,
            Role.NUMERIC_EMBEDDING: regularization.numeric_embedding_rate,
            Role.CATEGORY_EMBEDDING: regularization.embedding_rate,
        }
        rates = rate * by_role(factors, others=1)
        decays = by_role(
            {
                Role.WEIGHT: regularization.weight_decay,
                Role.GAIN: regularization.gain_decay,
                Role.NUMERIC_EMBEDDING: regularization.numeric_embedding_decay,
                Role.CATEGORY_EMBEDDING: regularization.embedding_decay,
            }
        )
        square = gradient**2
        if layout.has(Role.SPARSE_WEIGHT):
            # One second moment for the whole table, as in NovoGrad (Ginsburg et al. 2019). With one for each weight,
            # the rarest n-grams would move as far as the common ones, and overfit.
            is_sparse = layout.mask(Role.SPARSE_WEIGHT)
            square = jnp.where(is_sparse, dot(gradient * is_sparse, gradient), square)
        direction, next_state = _adam_direction(gradient, square, state)
        if with_muon:
            nesterov_momentum = BETA_1 * next_state.mean + (1 - BETA_1) * gradient
            direction = muon_direction(nesterov_momentum, direction, layout)
        moved = params - rates * (direction + decays * params)
        threshold = rates * by_role({Role.GAIN: regularization.sparsity})
        soft_thresholded = moved - jnp.clip(moved, -threshold, threshold)
        return soft_thresholded - params, next_state

    return Transformation(init, update)


def _adam_direction(gradient: Array, squared: Array, moments: Moments) -> tuple[Array, Moments]:
    """m̂ / (√v̂ + ε), from the bias-corrected moments (Kingma and Ba 2015)."""
    steps = moments.steps + 1
    mean = BETA_1 * moments.mean + (1 - BETA_1) * gradient
    square = BETA_2 * moments.square + (1 - BETA_2) * squared
    corrected_mean = mean / (1 - BETA_1 ** steps.astype(mean.dtype))
    corrected_square = square / (1 - BETA_2 ** steps.astype(mean.dtype))
    return corrected_mean / (jnp.sqrt(corrected_square) + EPSILON), Moments(steps, mean, square)
