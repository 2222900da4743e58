"""A builder of ONNX graphs, and the translation of each operation and each layer.

A tensor is its name in the graph, and has the shape (rows, units).
"""

import functools
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

from jaxnn import ops
from jaxnn._utils.messages import name_of
from jaxnn.core.basis import Basis, BasisExpansion, ScaledFork
from jaxnn.core.embeddings import CategoryEmbedding, PiecewiseLinearEmbedding, Swish
from jaxnn.core.layers import ActivationLike, Beside, Dense, Fork, Join, LayerParams, Shared, Shortcut
from jaxnn.core.network import Network, Params
from jaxnn.errors import SettingError
from jaxnn.ops import Operation, calendar

OPSETS = {"": 20, "ai.onnx.ml": 4}
ROWS = "rows"


def tensor_type(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Graph:
    """An ONNX graph being built. A call adds a node: `graph("Add", x, 1.0)`. Equal nodes are added only once."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self.proto = onnx.GraphProto(name="jaxnn")
        self._reserved = set(reserved)
        self._known: dict[Hashable, str] = {}
        self.refusals: list[str] = []  # Boolean tensors, (rows, 1), that mark rows which `predict` would refuse

    def __call__(
        self,
        operator: str,
        *arguments: object,
        domain: str = "",
        **attributes: int | str | list[int] | onnx.TensorProto,
    ) -> str:
        """Adds a node, and returns its output. An argument that is not the name of a tensor becomes a constant."""
        inputs = [one if isinstance(one, str) else self.constant(one) for one in arguments]
        node = helper.make_node(operator, inputs, [], domain=domain)
        node.attribute.extend(helper.make_attribute(name, value) for name, value in attributes.items())
        if (key := node.SerializeToString()) not in self._known:
            self._known[key] = self._free(f"{operator}_{len(self._known)}")
            node.output.append(self._known[key])
            self.proto.node.append(node)
        return self._known[key]

    def constant(self, value: object) -> str:
        """Adds a constant. Real numbers become doubles, and whole numbers int64."""
        array = np.asarray(value)
        tensor = numpy_helper.from_array(array.astype({"f": float, "i": np.int64}.get(array.dtype.kind, array.dtype)))
        if (key := ("constant", tensor.SerializeToString())) not in self._known:
            tensor.name = self._known[key] = self._free(f"constant_{len(self._known)}")
            self.proto.initializer.append(tensor)
        return self._known[key]

    def cast(self, tensor: str, dtype: DTypeLike) -> str:
        return self("Cast", tensor, to=tensor_type(dtype))

    def input(self, name: str, dtype: DTypeLike, meaning: str) -> None:
        self.proto.input.append(helper.make_tensor_value_info(name, tensor_type(dtype), [ROWS], meaning))

    def output(self, name: str, tensor: str, dtype: DTypeLike, *width: int) -> None:
        name = self._free(name)
        self.proto.node.append(helper.make_node("Identity", [tensor], [name]))
        self.proto.output.append(helper.make_tensor_value_info(name, tensor_type(dtype), [ROWS, *width]))

    def _free(self, name: str) -> str:
        while name in self._reserved:
            name += "_"
        return name


FUNCTIONS: dict[str, Callable[[Graph, str], str]] = {
    "log": lambda graph, values: graph("Log", values),
    "sqrt": lambda graph, values: graph("Sqrt", values),
    "exp": lambda graph, values: graph("Exp", values),
    "sin": lambda graph, values: graph("Sin", values),
    "logistic": lambda graph, values: graph("Sigmoid", values),
    "softmax": lambda graph, values: graph("Softmax", values, axis=1),
    "is_gap": lambda graph, values: graph.cast(graph("IsNaN", values), float),
}


def export_operations(operations: Iterable[Operation], graph: Graph, values: str) -> str:
    for operation in operations:
        values = export_operation(operation, graph, values)
    return values


@functools.singledispatch
def export_operation(operation: Operation, graph: Graph, values: str) -> str:
    """Adds one operation to the graph, and returns its result."""
    raise NotImplementedError(f"The operation {operation.name} has no translation into ONNX.")


@export_operation.register
def _apply(operation: ops.Apply, graph: Graph, values: str) -> str:
    return FUNCTIONS[operation.function](graph, values)


@export_operation.register
def _partly(operation: ops.Partly, graph: Graph, values: str) -> str:
    kept = graph("Slice", values, [0], [operation.start], [1])
    changed = graph("Slice", values, [operation.start], [np.iinfo(np.int32).max], [1])
    return graph("Concat", kept, FUNCTIONS[operation.function](graph, changed), axis=1)


@export_operation.register
def _scale(operation: ops.Scale, graph: Graph, values: str) -> str:
    return graph("Add", graph("Mul", values, operation.factor), operation.shift)


@export_operation.register
def _mix(operation: ops.Mix, graph: Graph, values: str) -> str:
    # ONNX Runtime 1.30 would merge a MatMul with a factor that follows it, and round that factor to float32.
    return graph("Gemm", values, operation.matrix.astype(float), transB=1)


@export_operation.register
def _one_hot(operation: ops.OneHot, graph: Graph, values: str) -> str:
    indicators = graph.cast(graph("Equal", values, operation.codes), float)
    return graph("Where", graph("Gather", operation.known, values), indicators, np.nan)


@export_operation.register
def _lookup(operation: ops.Lookup, graph: Graph, values: str) -> str:
    return graph("Gather", operation.table.astype(float), graph("Squeeze", values, [1]))


def _edges_at_or_below(graph: Graph, edges: np.ndarray, values: str) -> str:
    """The number of edges at or below each value, by binary search."""
    bits = max(len(edges), 1).bit_length()
    padded = np.concatenate([[-np.inf], edges, np.full(2**bits - 1 - len(edges), np.inf)])
    count = graph.constant(0)
    for power in reversed(range(bits)):
        further = graph("Add", count, 2**power)
        count = graph("Where", graph("LessOrEqual", graph("Gather", padded, further), values), further, count)
    return count


@export_operation.register
def _steps(operation: ops.Steps, graph: Graph, values: str) -> str:
    rows = graph("Where", graph("IsNaN", values), -1, _edges_at_or_below(graph, operation.edges, values))
    return _lookup(ops.Lookup(operation.table), graph, rows)


@export_operation.register
def _shift(operation: ops.Shift, graph: Graph, values: str) -> str:
    return graph("Add", values, _steps(operation.steps, graph, values))


@dataclass(frozen=True)
class _Tensor:
    """A tensor with Python's operators, which add nodes to the graph."""

    graph: Graph
    name: str

    def _with(self, operator: str, other: "_Tensor | float") -> "_Tensor":
        argument = other.name if isinstance(other, _Tensor) else float(other)
        return _Tensor(self.graph, self.graph(operator, self.name, argument))

    def __add__(self, other: "_Tensor | float") -> "_Tensor":
        return self._with("Add", other)

    def __sub__(self, other: "_Tensor | float") -> "_Tensor":
        return self._with("Sub", other)

    def __mul__(self, other: "_Tensor | float") -> "_Tensor":
        return self._with("Mul", other)

    def __floordiv__(self, other: float) -> "_Tensor":
        """Floor division of whole numbers. Adding ½ keeps a whole quotient from rounding to just below itself."""
        return _Tensor(self.graph, self.graph("Floor", (self + 0.5)._with("Div", other).name))

    def __mod__(self, other: float) -> "_Tensor":
        return self - self // other * other


@export_operation.register
def _calendar(operation: ops.Calendar, graph: Graph, values: str) -> str:
    days = graph("Floor", values)
    if operation.field == "hour":
        return graph("Mul", graph("Sub", values, days), 24.0)
    return calendar(_Tensor(graph, days))[operation.field].name


@export_operation.register
def _numbered(operation: ops.Numbered, graph: Graph, values: str) -> str:
    units = operation.units
    given = graph("Slice", values, [-units], [np.iinfo(np.int64).max], [1])
    count = _edges_at_or_below(graph, operation.keys, given)
    is_known = graph("Equal", graph("Gather", np.append(np.nan, operation.keys), count), given)
    ids = graph("Where", is_known, graph("Add", count, units - 1), np.arange(units))
    result = graph.cast(ids, float) if operation.table is None else graph("Gather", operation.table.astype(float), ids)
    return graph("Concat", graph("Slice", values, [0], [-units], [1]), result, axis=1)


@export_operation.register
def _fill(operation: ops.Fill, graph: Graph, values: str) -> str:
    return graph("Where", graph("Or", graph("IsNaN", values), operation.is_constant), operation.value, values)


@export_operation.register
def _products(operation: ops.Products, graph: Graph, values: str) -> str:
    with_one = graph("Pad", values, [0, 0, 0, 1], 1.0)  # which the position −1 picks
    factors = (graph("Gather", with_one, positions, axis=1) for positions in operation.factors.T)
    return functools.reduce(functools.partial(graph, "Mul"), factors)


@export_operation.register
def _standardise(operation: ops.Standardise, graph: Graph, values: str) -> str:
    return graph("Div", graph("Sub", values, operation.center), operation.scale)


@export_operation.register
def _soft_clip(operation: ops.SoftClip, graph: Graph, values: str) -> str:
    values = graph("Min", graph("Max", values, -ops.SQUARABLE), ops.SQUARABLE)
    ratio = graph("Div", values, operation.limit)
    return graph("Div", values, graph("Sqrt", graph("Add", graph("Mul", ratio, ratio), 1.0)))


@export_operation.register
def _clip(operation: ops.Clip, graph: Graph, values: str) -> str:
    clipped = graph("Min", graph("Max", values, operation.low), operation.high)
    return graph("Where", graph("IsNaN", values), np.nan, clipped)  # runtimes differ on the maximum of a NaN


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


def _activate(graph: Graph, activation: ActivationLike, z: str) -> str:
    if not isinstance(activation, str):
        raise SettingError(
            f"ONNX cannot express your own activation {name_of(activation)}. "
            f"Fit with one of {', '.join(_ACTIVATIONS)}, or hand the model over with save."
        )
    return _ACTIVATIONS[activation](graph, z)


@functools.singledispatch
def export_layer(layer: object, graph: Graph, params: LayerParams, below: str | _Forked) -> str | _Forked:
    """Adds a layer's `forward` to the graph."""
    raise SettingError(f"ONNX cannot express a {type(layer).__name__} layer. Hand the model over with save.")


@export_layer.register
def _dense(layer: Dense, graph: Graph, params: LayerParams, below: str) -> str:
    return _activate(graph, layer.activation, graph("Gemm", below, params["w"], params["b"], transB=1))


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
def _category_embedding(layer: CategoryEmbedding, graph: Graph, params: LayerParams, below: str) -> str:
    others = export_layer(layer.beside, graph, params, graph("Slice", below, [0], [-layer.categorical], [1]))
    cells = graph("Slice", below, [-layer.categorical], [np.iinfo(np.int64).max], [1])
    cells = graph.cast(graph("Min", graph("Max", cells, 0.0), layer.vocabulary - 1.0), np.int64)
    embeddings = graph("Flatten", graph("Gather", params["table"], cells))
    return graph("Concat", embeddings, others, axis=1)


@export_layer.register
def _piecewise_linear_embedding(layer: PiecewiseLinearEmbedding, graph: Graph, params: LayerParams, below: str) -> str:
    at = list(layer.embedded)
    gain = np.asarray(params["gain"], float)
    scaled = graph("Mul", below, gain)
    if not at:
        return scaled
    # Here tensors are (embedded inputs, rows, ...), so that one MatMul mixes each input's own bins.
    values = graph("Unsqueeze", graph("Transpose", graph("Gather", below, at, axis=1)), [2])
    encoded = graph("Add", graph("Mul", values, params["slope"][:, None]), params["shift"][:, None])
    embeddings = graph("MatMul", graph("Min", graph("Max", encoded, -1.0), 1.0), params["mix"].swapaxes(1, 2))
    embeddings = graph("Mul", graph("Add", embeddings, params["level"][:, None]), gain[at, None, None])
    return graph("Concat", scaled, graph("Flatten", graph("Transpose", embeddings, perm=[1, 0, 2])), axis=1)


@export_layer.register
def _basis_expansion(layer: BasisExpansion, graph: Graph, params: LayerParams, below: str) -> str:
    basis = Basis(*(params[name] for name in Basis._fields))
    inputs = graph("Gather", below, layer.sources(params).tolist(), axis=1)
    angle = graph("Add", graph("Mul", inputs, basis.frequency), basis.phase)
    angle = graph("Min", graph("Max", angle, -basis.limit), basis.limit)
    periods = graph("Floor", graph("Add", graph("Div", angle, 4.0), 0.5))
    within_period = graph("Sub", angle, graph("Mul", periods, 4.0))
    wave = graph("Mul", within_period, graph("Sub", 2.0, graph("Abs", within_period)))
    return graph("Sub", graph("Mul", wave, basis.amplitude), basis.mean)


@export_layer.register
def _scaled_fork(layer: ScaledFork, graph: Graph, params: LayerParams, below: str) -> _Forked:
    dense, path = layer.scaled({name: np.asarray(array, float) for name, array in params.items()})
    return _Forked(str(export_layer(layer.dense, graph, dense, below)), graph("MatMul", below, path.T))


@export_layer.register
def _swish(layer: Swish, graph: Graph, params: LayerParams, below: str) -> str:
    return graph("Div", below, graph("Add", graph("Exp", graph("Mul", below, -params["sharpness"])), 1.0))


def export_network(graph: Graph, net: Network, params: Params, x: str) -> str:
    """Adds one member's layers to the graph, and returns the last layer's z."""
    h: str | _Forked = x
    for layer, arrays in zip(net.layers, params, strict=True):
        h = export_layer(layer, graph, arrays, h)
    return str(h)
