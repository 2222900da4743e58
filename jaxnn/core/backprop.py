"""Backpropagation: the forward pass, the penalized loss and its gradient, derived by hand.

For a classifier with two hidden layers of ReLU units, and N rows of data as the columns of X and Y:

    h₁ = ReLU(W₁ X + b₁)        h₂ = ReLU(W₂ h₁ + b₂)        P = softmax(W₃ h₂ + b₃)

    L = −1/N Σᵢ log p(yᵢ | Xᵢ) + λ/2 (‖W₁‖² + ‖W₂‖² + ‖W₃‖²)

    δ₃ = (P − Y) / N                ∂L/∂W₃ = δ₃ h₂ᵀ + λ W₃        ∂L/∂b₃ = Σᵢ δ₃
    δ₂ = W₃ᵀ δ₃ ⊙ 1{h₂ > 0}         ∂L/∂W₂ = δ₂ h₁ᵀ + λ W₂        ∂L/∂b₂ = Σᵢ δ₂
    δ₁ = W₂ᵀ δ₂ ⊙ 1{h₁ > 0}         ∂L/∂W₁ = δ₁ Xᵀ + λ W₁         ∂L/∂b₁ = Σᵢ δ₁

With the data in rows, each product is transposed: ∂L/∂W₂ = 1/N h₁ᵀ ((P − Y) W₃ᵀ ⊙ 1{h₂ > 0}) + λ W₂.

The comments below name the term that each line computes. The code holds for any depth, activation σ, loss and penalty.
Other kinds of layer have their own `forward` and `backward`, which the same two loops call.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from numpy.typing import ArrayLike

from jaxnn._utils.arrays import Array, namespace, standard_promotion
from jaxnn._utils.validation import suggests_keywords
from jaxnn.core.kernels import in_one_namespace, product, sums_over_rows
from jaxnn.core.types import LayerParams, Memo, Params, Rows, as_rows

if TYPE_CHECKING:
    from jaxnn.core.layers import Activation, Dropout
    from jaxnn.core.network import Network


def dense_forward(activation: Activation, params: LayerParams, below: Array) -> tuple[Array, Memo]:
    """One dense layer's output hₗ from its input hₗ₋₁, and the values that the backward pass needs."""
    z = product(params["w"], below) + params["b"][..., None]  # zₗ = Wₗ hₗ₋₁ + bₗ
    h = activation.value(z)  # hₗ = σ(zₗ)
    return h, (below, z, h)


def dense_backward(activation: Activation, params: LayerParams, memo: Memo, error: Array) -> tuple[LayerParams, Array]:
    """One dense layer's gradient and ∂L/∂hₗ₋₁, from `error`, which is ∂L/∂hₗ."""
    below, z, h = memo
    delta = error * activation.derivative(z, h)  # δₗ = ∂L/∂hₗ ⊙ σ'(zₗ), which for ReLU is ⊙ 1{hₗ > 0}
    dw, db = sums_over_rows(delta, below)  # ∂L/∂Wₗ = δₗ hₗ₋₁ᵀ and ∂L/∂bₗ = Σᵢ δₗ
    error_below = product(params["w"].T, delta)  # ∂L/∂hₗ₋₁ = Wₗᵀ δₗ
    return {"b": db, "w": dw}, error_below


def propagate(
    net: Network, params: Params, x: Array, offset: Array | None = None, dropout: Dropout | None = None
) -> tuple[Array, list[Memo]]:
    """The forward pass, for x with rows last. Returns the last layer's z, and each layer's memo.

    It runs in NumPy if all arrays are NumPy's, and else in JAX. `params` and x may share a leading axis of members.
    """
    params, h = in_one_namespace(params, x)  # h₀ = X
    memos = []
    for layer, arrays in zip(net.layers, params, strict=True):
        h, memo = layer.forward(arrays, h, dropout)  # hₗ from hₗ₋₁
        memos.append(memo)
    return (h if offset is None else h + offset), memos


def backward_pass(net: Network, params: Params, memos: list[Memo], error: Array) -> tuple[Params, Array]:
    """The gradients in the parameters and in the inputs, from `error`, which is ∂L/∂z of the last layer."""
    zeros_like = namespace(error).zeros_like
    gradients = []
    for layer, arrays, memo in reversed(list(zip(net.layers, params, memos, strict=True))):
        gradient, error = layer.backward(arrays, memo, error)  # ∂L/∂Wₗ, ∂L/∂bₗ and ∂L/∂hₗ₋₁ from ∂L/∂hₗ
        of_constants = {name: zeros_like(array) for name, array in arrays.items() if name not in gradient}
        gradients.append(gradient | of_constants)
    return tuple(reversed(gradients)), error


def total_loss(net: Network, z: Array, rows: Rows) -> Array:
    """The weighted sum of the rows' losses."""
    return (rows.weights[0] * net.family.loss(z, rows.y)).sum()  # −1/N Σᵢ log p(yᵢ | Xᵢ)


def loss_and_gradient(net: Network, params: Params, rows: Rows, dropout: Dropout | None = None) -> tuple[Array, Params]:
    """The loss and its gradient, without the penalty."""
    z, memos = propagate(net, params, rows.x, rows.offset, dropout)
    error = rows.weights * net.family.gradient(z, rows.y)  # (P − Y) / N
    gradients, _ = backward_pass(net, params, memos, error)
    return total_loss(net, z, rows), gradients


def input_gradient(net: Network, params: Params, x: Array, error: Array) -> Array:
    """The derivative of Σ error · z in the inputs (a vector-Jacobian product), in NumPy or JAX.

    It takes one network. x and the result are (inputs, rows); `error` has the shape of z, (sums, rows). The derivative
    in an input that holds a category's id is 0.
    """
    params, x = in_one_namespace(params, x)
    _, memos = propagate(net, params, x)
    _, gradient = backward_pass(net, params, memos, namespace(x).asarray(error))
    return gradient


class Penalty(NamedTuple):
    """A penalty on each weight, and its derivative. The objective adds decay · Σ value(w)."""

    value: Callable[[Array], Array]
    derivative: Callable[[Array], Array]


PENALTIES = {
    "l2": Penalty(lambda w: w**2 / 2, lambda w: w),
    "elimination": Penalty(lambda w: w**2 / (1 + w**2) / 2, lambda w: w / (1 + w**2) ** 2),
}


def total_penalty(net: Network, params: Params) -> Array | float:
    """The penalty on all weight matrices, before it is multiplied by the decay λ."""
    penalty = PENALTIES[net.penalty]
    return sum(penalty.value(params[depth][name]).sum() for depth, name in net.weight_matrices)  # ½ Σₗ ‖Wₗ‖²


def penalize(
    net: Network, params: Params, decay: Array | float, loss: Array, gradients: Params
) -> tuple[Array, Params]:
    """Adds the penalty to the loss, and its derivative to the gradient."""
    penalty = PENALTIES[net.penalty]
    gradients = tuple(dict(gradient) for gradient in gradients)
    for depth, name in net.weight_matrices:
        gradients[depth][name] = gradients[depth][name] + decay * penalty.derivative(params[depth][name])  # + λ Wₗ
    return loss + decay * total_penalty(net, params), gradients  # + λ/2 Σₗ ‖Wₗ‖²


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

    x is (rows, inputs) and y is (rows, outputs); for classes y is one-hot.

    Args:
        net: The network's shape and loss.
        params: Its parameters, as `init` lays them out.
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
    """The objective and its gradient by backpropagation, as `jax.value_and_grad(objective, 1)` gives them.

    The arrays of an `EmbeddedNetwork` that are not trained, such as its bins, get a gradient of 0.

    Args:
        net: The network's shape and loss.
        params: Its parameters, as `init` lays them out.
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
