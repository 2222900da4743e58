"""A network's static description, its parameters, and the forward pass."""

import itertools
import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jaxnn.core.activations import ActivationLike, get_activation
from jaxnn.core.layers import Dense, Dropout, Layer, Shortcut, Weights
from jaxnn.core.losses import Loss, LossLike, get_loss, get_penalty, on_probabilities
from jaxnn.errors import DataError, SettingError

Params = tuple[Weights, ...]
INITS = ("fan_in", "normal")


@dataclass(frozen=True)
class Network:
    """The shape of a feed-forward network and what it minimises. Static and hashable; it holds no weights.

    Args:
        sizes: The number of inputs, the width of each hidden layer, and the number of outputs.
        activation: A name or an elementwise JAX function, or one of them for each hidden layer.
        loss: A name, a quantile's level, or a JAX function of (output, target). It also sets the output function:
            softmax for "cross_entropy" (logistic with one output), exp for "poisson", otherwise none.
        penalty: "l2" is ½ Σ w², and "elimination" is ½ Σ w² / (1 + w²). Biases are free.
        shortcuts: Whether each layer also sees the inputs and every earlier layer, in that order.
        output_activation: Applied to the last layer before the loss sees it. "softmax" turns any loss into one
            on probabilities; cross-entropy has it built in.
    """

    sizes: Sequence[int]
    activation: ActivationLike | Sequence[ActivationLike] = "logistic"
    loss: LossLike = "squared"
    penalty: str = "l2"
    shortcuts: bool = False
    output_activation: ActivationLike = "identity"

    def __post_init__(self) -> None:
        if len(self.sizes) < 2 or not all(isinstance(n, numbers.Integral) and n > 0 for n in self.sizes):
            raise SettingError(f"sizes must be positive whole numbers, from inputs to outputs, not {self.sizes!r}.")
        object.__setattr__(self, "sizes", tuple(map(int, self.sizes)))
        if isinstance(self.activation, list | tuple):
            object.__setattr__(self, "activation", tuple(self.activation))
        else:
            get_activation(self.activation)  # type: ignore[arg-type]
        if len(self.activations) != len(self.sizes) - 1:
            raise SettingError(
                f"activation lists {len(self.activations) - 1} functions for {len(self.sizes) - 2} hidden layers. "
                "Give one for all layers, or one for each."
            )
        # Looking these up now reports an unknown name here, and not deep inside a trace.
        _ = self.layers, self.loss_pair, get_penalty(self.penalty)

    @property
    def activations(self) -> tuple[Any, ...]:
        """One for each layer, the last included."""
        hidden = self.activation if isinstance(self.activation, tuple) else (self.activation,) * (len(self.sizes) - 2)
        return (*hidden, "identity" if self.output_activation == "softmax" else self.output_activation)

    @property
    def layers(self) -> tuple[Layer, ...]:
        inputs = itertools.accumulate(self.sizes) if self.shortcuts else self.sizes
        *hidden, last = map(Dense, inputs, self.sizes[1:], map(get_activation, self.activations))
        return (*(map(Shortcut, hidden) if self.shortcuts else hidden), last)

    @property
    def loss_pair(self) -> Loss:
        loss = get_loss(self.loss, self.sizes[-1])
        needs_softmax = self.output_activation == "softmax" and self.loss != "cross_entropy"
        return on_probabilities(loss, self.sizes[-1]) if needs_softmax else loss

    @property
    def layout(self) -> tuple[tuple[str, int], ...]:
        """The name and size of each array of weights, in the order of `flatten`."""
        return tuple((name, math.prod(shape)) for layer in self.layers for name, shape in sorted(layer.shapes.items()))

    @property
    def weight_count(self) -> int:
        """Biases included."""
        return sum(size for _, size in self.layout)


def flatten(params: Any, lane_axes: int = 0) -> Any:
    """The parameters as one vector, a *point*: layer by layer, each layer's arrays in order of name.

    The first `lane_axes` axes are kept, and NumPy arrays stay NumPy arrays.
    """
    leaves = jax.tree.leaves(params)
    xp = np if all(isinstance(leaf, np.ndarray) for leaf in leaves) else jnp
    return xp.concatenate(
        [leaf.reshape(*leaf.shape[:lane_axes], math.prod(leaf.shape[lane_axes:])) for leaf in leaves], axis=-1
    )


def unflatten(net: Network, point: Any) -> Params:
    """The inverse of `flatten`. Leading axes are kept."""
    params, start = [], 0
    for layer in net.layers:
        weights = {}
        for name, shape in sorted(layer.shapes.items()):
            end = start + math.prod(shape)
            weights[name], start = point[..., start:end].reshape(*point.shape[:-1], *shape), end
        params.append(weights)
    return tuple(params)


def start_from(net: Network, noise: Any, scheme: str) -> Any:
    """Turns standard normal noise, (..., weights), into random starts."""
    if scheme not in INITS:
        raise SettingError(f"Unknown init {scheme!r}. Use {' or '.join(INITS)}.")
    if scheme == "normal":
        return noise
    starts = [layer.start(weights) for layer, weights in zip(net.layers, unflatten(net, noise), strict=True)]
    return flatten(starts, noise.ndim - 1).astype(noise.dtype)


def init(net: Network, key: Array, scheme: str = "fan_in", dtype: DTypeLike = float) -> Params:
    """A random start: for each layer a dict of "w", (units, inputs), and "b", (units,).

    "fan_in" draws near zero, from N(0, 1 / inputs of the layer). "normal" draws from N(0, 1).
    """
    return unflatten(net, start_from(net, jax.random.normal(key, (net.weight_count,), dtype), scheme))


def rows_last(array: ArrayLike, columns: int, name: str) -> Array:
    """A user's (rows, columns) array in the layout of the layers."""
    array = jnp.asarray(array)
    if array.ndim != 2 or array.shape[1] != columns:
        raise DataError(f"{name} has shape {array.shape}, but this network needs (rows, {columns}).")
    return array.T


def propagate(
    net: Network, params: Params, h: Array, offset: Array | None = None, dropout: Dropout | None = None
) -> tuple[Array, list[Any]]:
    """The forward pass, a fold over the layers, with rows last: the last layer's z, and each layer's memo."""
    memos = []
    for layer, weights in zip(net.layers, params, strict=True):
        h, memo = layer.forward(weights, h, dropout)
        memos.append(memo)
    return h if offset is None else h + offset, memos


def forward(net: Network, params: Params, x: ArrayLike) -> Array:
    """The outputs, (rows, outputs), for x, (rows, inputs). Under cross-entropy they are probabilities."""
    z, _ = propagate(net, params, rows_last(x, net.sizes[0], "x"))
    return net.loss_pair.output(z).T


def neurons(net: Network, params: Params, x: ArrayLike) -> list[Array]:
    """What each layer takes in, (rows, its inputs): x, then the output of each hidden layer."""
    _, memos = propagate(net, params, rows_last(x, net.sizes[0], "x"))
    return [below.T for below, *_ in memos]
