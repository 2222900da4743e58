"""The penalized loss and its gradient, derived by hand.

For layers hₗ = σ(Wₗ hₗ₋₁ + bₗ), with h₀ = X and probabilities P = softmax(z) from the last layer's z:

    L       = mean loss + λ/2 · Σ ‖Wₗ‖²
    error   = (P − Y) / N                       at the top: `Loss.derivative`
    δₗ      = error ⊙ σ'(zₗ)                    for ReLU, error ⊙ 1{hₗ > 0}
    ∂L/∂Wₗ  = δₗ hₗ₋₁ᵀ + λ Wₗ
    ∂L/∂bₗ  = δₗ summed over rows
    error   = Wₗᵀ δₗ                            handed to the layer below

The last four lines, less the penalty, are `Dense.backward`.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxnn.core.layers import Dropout
from jaxnn.core.losses import get_penalty
from jaxnn.core.network import Network, Params, propagate, rows_last
from jaxnn.errors import DataError


class Batch(NamedTuple):
    """Rows as the layers take them. The loss is Σ weight · loss of the row, so weights of 1/N give the mean."""

    x: Array  # (inputs, rows)
    y: Array  # (outputs, rows)
    weights: Array  # (1, rows)
    offset: Array | None = None  # (1, rows), added to the last layer's z


def total_loss(net: Network, z: Array, batch: Batch) -> Array:
    return (batch.weights[0] * net.loss_pair.value(z, batch.y)).sum()


def total_penalty(net: Network, params: Params) -> Array:
    penalty = get_penalty(net.penalty)
    return sum(penalty.value(weights["w"]).sum() for weights in params if "w" in weights)  # type: ignore[return-value]


def loss_and_gradient(
    net: Network, params: Params, batch: Batch, dropout: Dropout | None = None
) -> tuple[Array, Params]:
    """The backward pass: the layers folded in reverse."""
    z, memos = propagate(net, params, batch.x, batch.offset, dropout)
    error = batch.weights * net.loss_pair.derivative(z, batch.y)
    gradients = []
    for layer, weights, memo in reversed(list(zip(net.layers, params, memos, strict=True))):
        gradient, error = layer.backward(weights, memo, error)
        gradients.append(gradient)
    return total_loss(net, z, batch), tuple(reversed(gradients))


def penalize(net: Network, params: Params, decay: ArrayLike, loss: Array, gradients: Params) -> tuple[Array, Params]:
    """Adds λ · penalty to the loss, and its derivative (for L2, λ W) to the gradient of each W."""
    derivative = get_penalty(net.penalty).derivative
    gradients = tuple(
        {**gradient, "w": gradient["w"] + decay * derivative(weights["w"])} if "w" in weights else gradient
        for gradient, weights in zip(gradients, params, strict=True)
    )
    return loss + decay * total_penalty(net, params), gradients


def as_batch(net: Network, params: Params, x: ArrayLike, y: ArrayLike, weights: ArrayLike | None) -> Batch:
    dtype = jax.tree.leaves(params)[0].dtype
    x, y = rows_last(x, net.sizes[0], "x").astype(dtype), rows_last(y, net.sizes[-1], "y").astype(dtype)
    weights = jnp.ones(x.shape[1], dtype) if weights is None else jnp.asarray(weights, dtype)
    if not x.shape[1:] == y.shape[1:] == weights.shape:
        raise DataError(f"x has {x.shape[1]} rows, y has {y.shape[1]}, and weights has shape {weights.shape}.")
    return Batch(x, y, weights[None] / weights.sum())


def objective(
    net: Network, params: Params, x: ArrayLike, y: ArrayLike, decay: ArrayLike = 0.0, weights: ArrayLike | None = None
) -> Array:
    """The mean loss, weighted by row if `weights` are given, plus decay/2 · Σ‖W‖².

    x is (rows, inputs) and y is (rows, outputs); for classes y holds indicators.
    """
    batch = as_batch(net, params, x, y, weights)
    z, _ = propagate(net, params, batch.x)
    return total_loss(net, z, batch) + decay * total_penalty(net, params)


def backprop(
    net: Network, params: Params, x: ArrayLike, y: ArrayLike, decay: ArrayLike = 0.0, weights: ArrayLike | None = None
) -> tuple[Array, Params]:
    """What `jax.value_and_grad(objective, 1)` returns, computed by hand."""
    return penalize(net, params, decay, *loss_and_gradient(net, params, as_batch(net, params, x, y, weights)))
