"""The forward pass in ONNX: a fold over the layers, with an exporter for each kind. Tensors are (rows, units)."""

from collections.abc import Callable
from functools import singledispatch
from typing import NamedTuple

import numpy as np

from jaxnn._plumbing.wording import name_of
from jaxnn.core.activations import ActivationLike
from jaxnn.core.embedding import Embedding, Gate
from jaxnn.core.layers import Beside, Dense, Fork, Join, LayerParams, Shared, Shortcut
from jaxnn.core.network import Network, unflatten
from jaxnn.core.vectors import Vectors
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


class _Forked(NamedTuple):
    main: str
    path: str


def activate(graph: Graph, activation: ActivationLike, z: str) -> str:
    if not isinstance(activation, str):
        raise SettingError(
            f"ONNX cannot express your own activation {name_of(activation)}. "
            f"Fit with one of {', '.join(_ACTIVATIONS)}, or hand the model over with save."
        )
    return _ACTIVATIONS[activation](graph, z)


@singledispatch
def export_layer(layer: object, graph: Graph, params: LayerParams, below: str | _Forked) -> str | _Forked:
    """The layer's `forward`."""
    raise SettingError(f"ONNX cannot express a {type(layer).__name__} layer. Hand the model over with save.")


@export_layer.register
def _dense(layer: Dense, graph: Graph, params: LayerParams, below: str) -> str:
    return activate(graph, layer.activation, graph("Gemm", below, params["w"], params["b"], transB=1))


@export_layer.register
def _shortcut(layer: Shortcut, graph: Graph, params: LayerParams, below: str) -> str:
    return graph("Concat", below, export_layer(layer.layer, graph, params, below), axis=1)


@export_layer.register
def _shared(layer: Shared, graph: Graph, params: LayerParams, below: str) -> str:
    rows = graph("Shape", below, end=1)
    shared = graph("Expand", params["shared"][None], graph("Concat", rows, [layer.count], axis=0))
    return graph("Concat", below, shared, axis=1)


@export_layer.register
def _fork(layer: Fork, graph: Graph, params: LayerParams, below: str) -> _Forked:
    return _Forked(below, graph("MatMul", graph("Slice", below, [0], [layer.inputs], [1]), params["w"].T))


@export_layer.register
def _beside(layer: Beside, graph: Graph, params: LayerParams, below: _Forked) -> _Forked:
    return _Forked(str(export_layer(layer.layer, graph, params, below.main)), below.path)


@export_layer.register
def _join(layer: Join, graph: Graph, params: LayerParams, below: _Forked) -> str:
    return graph("Add", export_layer(layer.layer, graph, params, below.main), below.path)


@export_layer.register
def _vectors(layer: Vectors, graph: Graph, params: LayerParams, below: str) -> str:
    others = export_layer(layer.beside, graph, params, graph("Slice", below, [0], [-layer.groupings], [1]))
    cells = graph("Slice", below, [-layer.groupings], [np.iinfo(np.int64).max], [1])
    cells = graph.cast(graph("Min", graph("Max", cells, 0.0), layer.cells - 1.0), np.int64)
    vectors = graph("Flatten", graph("Gather", params["vectors"], cells))
    return graph("Concat", vectors, others, axis=1)


@export_layer.register
def _embedding(layer: Embedding, graph: Graph, params: LayerParams, below: str) -> str:
    at = list(layer.embedded)
    gain = np.asarray(params["gain"], float)
    scaled = graph("Mul", below, gain)
    if not at:
        return scaled
    # Here tensors are (embedded inputs, rows, ...), so that one MatMul mixes each input's own ramps.
    values = graph("Unsqueeze", graph("Transpose", graph("Gather", below, at, axis=1)), [2])
    ramps = graph("Add", graph("Mul", values, params["slope"][:, None]), params["shift"][:, None])
    curves = graph("MatMul", graph("Min", graph("Max", ramps, -1.0), 1.0), params["mix"].swapaxes(1, 2))
    curves = graph("Mul", graph("Add", curves, params["level"][:, None]), gain[at, None, None])
    return graph("Concat", scaled, graph("Flatten", graph("Transpose", curves, perm=[1, 0, 2])), axis=1)


@export_layer.register
def _gate(layer: Gate, graph: Graph, params: LayerParams, below: str) -> str:
    return graph("Div", below, graph("Add", graph("Exp", graph("Mul", below, -params["sharpness"])), 1.0))


def export_network(graph: Graph, net: Network, point: np.ndarray, x: str) -> str:
    """One member's z."""
    h: str | _Forked = x
    for layer, params in zip(net.layers, unflatten(net, point), strict=True):
        h = export_layer(layer, graph, params, h)
    return str(h)
