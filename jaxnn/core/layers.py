"""Layers, each a (forward, backward) pair. Activations are (units, rows): with rows last, vector registers fill."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array

from jaxnn.core.activations import Activation
from jaxnn.core.kernels import over_rows, product

Weights = dict[str, Any]  # of JAX arrays, or of NumPy arrays outside a trace


class Dropout(NamedTuple):
    """One training step's randomness, for the layers that drop units, and the shares that they drop."""

    seed: Array
    hidden: Array
    inputs: Array


class Layer(Protocol):
    """One step of a network. The penalty applies to the weights named "w"."""

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each array of weights."""

    def start(self, noise: Weights) -> Weights:
        """A random start near zero, from standard normal noise of those shapes."""

    def forward(self, weights: Weights, below: Array, dropout: Dropout | None) -> tuple[Array, Any]:
        """The layer's output, and a memo of what `backward` needs."""

    def backward(self, weights: Weights, memo: Any, error: Array) -> tuple[Weights, Array]:
        """From the loss's derivative in the layer's output, those in its weights and in its input."""


@dataclass(frozen=True)
class Dense:
    """h = σ(W · below + b)."""

    inputs: int
    units: int
    activation: Activation

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {"b": (self.units,), "w": (self.units, self.inputs)}

    def start(self, noise: Weights) -> Weights:
        return {name: values / self.inputs**0.5 for name, values in noise.items()}

    def forward(self, weights: Weights, below: Array, dropout: Dropout | None) -> tuple[Array, Any]:
        z = product(weights["w"], below) + weights["b"][:, None]
        h = self.activation.value(z)
        return h, (below, z, h)

    def backward(self, weights: Weights, memo: Any, error: Array) -> tuple[Weights, Array]:
        below, z, h = memo
        delta = error * self.activation.derivative(z, h)
        dw, db = over_rows(delta, below)  # δ · belowᵀ, and δ summed over rows
        return {"b": db, "w": dw}, product(weights["w"].T, delta)


@dataclass(frozen=True)
class Shortcut:
    """Hands a layer's input on above its output, so that every later layer sees it too."""

    layer: Dense

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return self.layer.shapes

    def start(self, noise: Weights) -> Weights:
        return self.layer.start(noise)

    def forward(self, weights: Weights, below: Array, dropout: Dropout | None) -> tuple[Array, Any]:
        h, memo = self.layer.forward(weights, below, dropout)
        return jnp.concatenate([below, h]), memo

    def backward(self, weights: Weights, memo: Any, error: Array) -> tuple[Weights, Array]:
        direct, through_layer = jnp.split(error, [self.layer.inputs])
        gradient, error = self.layer.backward(weights, memo, through_layer)
        return gradient, direct + error


@dataclass(frozen=True)
class Fork:
    """Starts a linear path from its first `inputs` inputs to the outputs. It gives the pair (its input, that path)."""

    inputs: int
    outputs: int

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {"w": (self.outputs, self.inputs)}

    def start(self, noise: Weights) -> Weights:
        return {"w": 0 * noise["w"]}

    def forward(self, weights: Weights, below: Array, dropout: Dropout | None) -> tuple[Any, Any]:
        return (below, product(weights["w"], below[: self.inputs])), below[: self.inputs]

    def backward(self, weights: Weights, memo: Any, error: Any) -> tuple[Weights, Array]:
        main, delta = error
        direct = jnp.pad(product(weights["w"].T, delta), ((0, len(main) - self.inputs), (0, 0)))
        return {"w": over_rows(delta, memo)[0]}, main + direct


@dataclass(frozen=True)
class Beside:
    """A layer beside the path that a `Fork` started. The last one `joins` them: it adds the path to its output."""

    layer: Layer
    joins: bool = False

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return self.layer.shapes

    def start(self, noise: Weights) -> Weights:
        return self.layer.start(noise)

    def forward(self, weights: Weights, below: Any, dropout: Dropout | None) -> tuple[Any, Any]:
        (h, memo), path = self.layer.forward(weights, below[0], dropout), below[1]
        return h + path if self.joins else (h, path), memo

    def backward(self, weights: Weights, memo: Any, error: Any) -> tuple[Weights, Any]:
        main, path = (error, error) if self.joins else error
        gradient, main = self.layer.backward(weights, memo, main)
        return gradient, (main, path)
