"""The forward pass in ONNX: a fold over the layers, with an exporter for each kind. Tensors are (rows, units)."""

from collections.abc import Callable
from functools import singledispatch
from typing import Any

import numpy as np

from jaxnn.core.activations import ACTIVATIONS
from jaxnn.core.embedding import Embedding, Gate
from jaxnn.core.layers import Beside, Dense, Fork, Shortcut, Weights
from jaxnn.core.network import Network, unflatten
from jaxnn.errors import SettingError
from jaxnn.export.onnx_graph import Graph


def _softplus(graph: Graph, z: str) -> str:
    tail = graph("Exp", graph("Neg", graph("Abs", z)))
    return graph("Add", graph("Relu", z), graph("Log", graph("Add", tail, 1.0)))


# ONNX Runtime has no double kernel for Softplus, nor for the one operator that it would make of z · Sigmoid(z).
_ACTIVATIONS: dict[str, Callable[[Graph, str], str]] = {
    "identity": lambda graph, z: z,
    "logistic": lambda graph, z: graph("Sigmoid", z),
    "tanh": lambda graph, z: graph("Tanh", z),
    "relu": lambda graph, z: graph("Relu", z),
    "silu": lambda graph, z: graph("Div", z, graph("Add", graph("Exp", graph("Neg", z)), 1.0)),
    "softplus": _softplus,
}


def activate(graph: Graph, activation: Any, z: str) -> str:
    """`activation` is a layer's (value, derivative) pair."""
    for name, export in _ACTIVATIONS.items():
        if ACTIVATIONS[name] is activation:
            return export(graph, z)
    raise SettingError(
        f"ONNX cannot express your own activation {getattr(activation.value, '__name__', activation.value)}. "
        f"Fit with one of {', '.join(_ACTIVATIONS)}, or hand the model over with save."
    )


@singledispatch
def export_layer(layer: Any, graph: Graph, weights: Weights, below: Any) -> Any:
    """The layer's `forward`."""
    raise SettingError(f"ONNX cannot express a {type(layer).__name__} layer. Hand the model over with save.")


@export_layer.register
def _dense(layer: Dense, graph: Graph, weights: Weights, below: str) -> str:
    return activate(graph, layer.activation, graph("Gemm", below, weights["w"], weights["b"], transB=1))


@export_layer.register
def _shortcut(layer: Shortcut, graph: Graph, weights: Weights, below: str) -> str:
    return graph("Concat", below, export_layer(layer.layer, graph, weights, below), axis=1)


@export_layer.register
def _fork(layer: Fork, graph: Graph, weights: Weights, below: str) -> tuple[str, str]:
    return below, graph("MatMul", graph("Slice", below, [0], [layer.inputs], [1]), weights["w"].T)


@export_layer.register
def _beside(layer: Beside, graph: Graph, weights: Weights, below: Any) -> Any:
    h = export_layer(layer.layer, graph, weights, below[0])
    return graph("Add", h, below[1]) if layer.joins else (h, below[1])


@export_layer.register
def _embedding(layer: Embedding, graph: Graph, weights: Weights, below: str) -> str:
    at, gain = list(layer.embedded), weights["gain"].astype(float)
    scaled = graph("Mul", below, gain)
    if not at:
        return scaled
    # Here tensors are (embedded inputs, rows, ...), so that one MatMul mixes each input's own ramps.
    values = graph("Unsqueeze", graph("Transpose", graph("Gather", below, at, axis=1)), [2])
    ramps = graph("Add", graph("Mul", values, weights["slope"][:, None]), weights["shift"][:, None])
    curves = graph("MatMul", graph("Min", graph("Max", ramps, -1.0), 1.0), weights["mix"].swapaxes(1, 2))
    curves = graph("Mul", graph("Add", curves, weights["level"][:, None]), gain[at, None, None])
    return graph("Concat", scaled, graph("Flatten", graph("Transpose", curves, perm=[1, 0, 2])), axis=1)


@export_layer.register
def _gate(layer: Gate, graph: Graph, weights: Weights, below: str) -> str:
    return graph("Div", below, graph("Add", graph("Exp", graph("Mul", below, -weights["sharpness"])), 1.0))


def export_network(graph: Graph, net: Network, point: np.ndarray, h: str, offset: str | None) -> str:
    """One member's outputs, before they are brought back to the response's units."""
    for layer, weights in zip(net.layers, unflatten(net, point), strict=True):
        h = export_layer(layer, graph, weights, h)
    z = h if offset is None else graph("Add", h, offset)
    if net.loss == "cross_entropy" or net.output_activation == "softmax":
        return graph("Softmax", z, axis=1) if net.sizes[-1] > 1 else graph("Sigmoid", z)
    return graph("Exp", z) if net.loss == "poisson" else z
