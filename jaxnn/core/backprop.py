"""The penalized loss and its gradient, derived by hand.

For layers hₗ = σ(Wₗ hₗ₋₁ + bₗ), with h₀ = X and probabilities P = softmax(z) from the last layer's z:

    L       = mean loss + λ/2 · Σ ‖Wₗ‖²
    error   = (P − Y) / N                       at the top: `Family.gradient`
    δₗ      = error ⊙ σ'(zₗ)                    for ReLU, error ⊙ 1{hₗ > 0}
    ∂L/∂Wₗ  = δₗ hₗ₋₁ᵀ + λ Wₗ
    ∂L/∂bₗ  = δₗ summed over rows
    error   = Wₗᵀ δₗ                            handed to the layer below

The last four lines, less the penalty, are `Dense.backward`.
"""

from collections.abc import Iterator

from numpy.typing import ArrayLike

from jaxnn._utils.arrays import Array, namespace, standard_promotion
from jaxnn._utils.validation import suggests_keywords
from jaxnn.core.layers import Dropout, Role
from jaxnn.core.network import Network, Params, get_penalty, in_one_namespace, propagate, rows_last
from jaxnn.core.types import Rows
from jaxnn.errors import DataError


def total_loss(net: Network, z: Array, rows: Rows) -> Array:
    return (rows.weights[0] * net.family.loss(z, rows.y)).sum()


def loss_and_gradient(net: Network, params: Params, rows: Rows, dropout: Dropout | None = None) -> tuple[Array, Params]:
    """The backward pass: the layers folded in reverse."""
    z, memos = propagate(net, params, rows.x, rows.offset, dropout)
    error = rows.weights * net.family.gradient(z, rows.y)
    gradients = []
    for layer, arrays, memo in reversed(list(zip(net.layers, params, memos, strict=True))):
        gradient, error = layer.backward(arrays, memo, error)
        constants = {name: namespace(z).zeros_like(array) for name, array in arrays.items() if name not in gradient}
        gradients.append(gradient | constants)
    return total_loss(net, z, rows), tuple(reversed(gradients))


def input_gradient(net: Network, params: Params, x: Array, error: Array) -> Array:
    """The derivative of Σ error · z in the inputs (a vector-Jacobian product), by the backward pass, in NumPy or JAX.

    It takes one network. x and the result are (inputs, rows); `error` has the shape of z, (sums, rows). The derivative
    in an input that holds a category's id is 0.
    """
    params, x = in_one_namespace(params, x)
    _, memos = propagate(net, params, x)
    error = namespace(x).asarray(error)
    for layer, arrays, memo in reversed(list(zip(net.layers, params, memos, strict=True))):
        _, error = layer.backward(arrays, memo, error)
    return error


def _penalized(net: Network) -> Iterator[tuple[int, str]]:
    """The layer and the name of each W."""
    for depth, layer in enumerate(net.layers):
        yield from ((depth, name) for name, parameter in layer.parameters.items() if parameter.role is Role.WEIGHT)


def total_penalty(net: Network, params: Params) -> Array | float:
    penalty = get_penalty(net.penalty)
    return sum(penalty.value(params[depth][name]).sum() for depth, name in _penalized(net))


def penalize(
    net: Network, params: Params, decay: Array | float, loss: Array, gradients: Params
) -> tuple[Array, Params]:
    """Adds λ · penalty to the loss, and its derivative (for L2, λ W) to the gradient of each W."""
    penalty = get_penalty(net.penalty)
    gradients = tuple(dict(gradient) for gradient in gradients)
    for depth, name in _penalized(net):
        gradients[depth][name] = gradients[depth][name] + decay * penalty.derivative(params[depth][name])
    return loss + decay * total_penalty(net, params), gradients


def as_rows(net: Network, params: Params, x: ArrayLike, y: ArrayLike, weights: ArrayLike | None) -> Rows:
    """A user's arrays in JAX, in the parameters' type, with weights that sum to 1."""
    dtype = next(iter(params[0].values())).dtype
    inputs = rows_last(x, net.sizes[0], "x").astype(dtype)
    targets = rows_last(y, net.family.target_width, "y").astype(dtype)
    xp = namespace(inputs)
    shares = xp.ones(inputs.shape[1], dtype) if weights is None else xp.asarray(weights, dtype)
    if not inputs.shape[1:] == targets.shape[1:] == shares.shape:
        raise DataError(
            f"x has {inputs.shape[1]} rows, y has {targets.shape[1]}, and weights has shape {shares.shape}."
        )
    return Rows(inputs, targets, shares[None] / shares.sum())


@suggests_keywords
@standard_promotion()
def objective(
    net: Network,
    params: Params,
    x: ArrayLike,
    y: ArrayLike,
    decay: Array | float = 0.0,
    weights: ArrayLike | None = None,
) -> Array:
    """The mean loss, weighted by row if `weights` are given, plus decay/2 · Σ‖W‖².

    x is (rows, inputs) and y is (rows, outputs); for classes y holds indicators.

    Args:
        net: The network's shape and loss.
        params: Its weights, as `init` lays them out.
        x: The inputs, (rows, inputs).
        y: The targets, (rows, outputs).
        decay: The weight of the penalty.
        weights: One for each row. By default they are equal.

    Examples:
        >>> net = core.Network((2, 3, 1), "tanh")
        >>> params = core.init(net, jax.random.key(0))
        >>> x = np.array([[0.0, 1.0], [1.0, 0.0]])
        >>> y = np.array([[1.0], [2.0]])
        >>> core.objective(net, params, x, y, decay=0.1).shape
        ()
    """
    rows = as_rows(net, params, x, y, weights)
    z, _ = propagate(net, params, rows.x)
    return total_loss(net, z, rows) + decay * total_penalty(net, params)


@suggests_keywords
@standard_promotion()
def backprop(
    net: Network,
    params: Params,
    x: ArrayLike,
    y: ArrayLike,
    decay: Array | float = 0.0,
    weights: ArrayLike | None = None,
) -> tuple[Array, Params]:
    """What `jax.value_and_grad(objective, 1)` returns, computed by hand.

    Args:
        net: The network's shape and loss.
        params: Its weights, as `init` lays them out.
        x: The inputs, (rows, inputs).
        y: The targets, (rows, outputs).
        decay: The weight of the penalty.
        weights: One for each row. By default they are equal.

    Examples:
        >>> net = core.Network((2, 3, 1), "tanh")
        >>> params = core.init(net, jax.random.key(0))
        >>> x = np.array([[0.0, 1.0], [1.0, 0.0]])
        >>> y = np.array([[1.0], [2.0]])
        >>> value, gradient = core.backprop(net, params, x, y)
        >>> gradient[0]["w"].shape
        (3, 2)
    """
    loss, gradients = loss_and_gradient(net, params, as_rows(net, params, x, y, weights))
    return penalize(net, params, decay, loss, gradients)
