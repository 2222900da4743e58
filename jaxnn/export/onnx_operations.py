"""Each operation in ONNX. Tensors are (rows, units)."""

import functools
from collections.abc import Callable, Iterable

import numpy as np

from jaxnn.export.onnx_graph import Graph
from jaxnn.tables import operations
from jaxnn.tables.operations import Operation

FUNCTIONS: dict[str, Callable[[Graph, str], str]] = {
    "log": lambda graph, values: graph("Log", values),
    "sqrt": lambda graph, values: graph("Sqrt", values),
    "exp": lambda graph, values: graph("Exp", values),
    "logistic": lambda graph, values: graph("Sigmoid", values),
    "softmax": lambda graph, values: graph("Softmax", values, axis=1),
    "is_gap": lambda graph, values: graph.cast(graph("IsNaN", values), float),
}


def export_operations(steps: Iterable[Operation], graph: Graph, values: str) -> str:
    for operation in steps:
        values = export_operation(operation, graph, values)
    return values


@functools.singledispatch
def export_operation(operation: Operation, graph: Graph, values: str) -> str:
    raise NotImplementedError(f"The operation {operation.name} has no translation into ONNX.")


@export_operation.register
def _apply(operation: operations.Apply, graph: Graph, values: str) -> str:
    return FUNCTIONS[operation.function](graph, values)


@export_operation.register
def _scale(operation: operations.Scale, graph: Graph, values: str) -> str:
    return graph("Add", graph("Mul", values, operation.factor), operation.shift)


@export_operation.register
def _mix(operation: operations.Mix, graph: Graph, values: str) -> str:
    return graph("MatMul", values, operation.matrix.T.astype(float))


@export_operation.register
def _indicators(operation: operations.Indicators, graph: Graph, values: str) -> str:
    indicators = graph.cast(graph("Equal", values, operation.codes), float)
    return graph("Where", graph("Gather", operation.known, values), indicators, np.nan)


@export_operation.register
def _lookup(operation: operations.Lookup, graph: Graph, values: str) -> str:
    return graph("Gather", operation.table.astype(float), graph("Squeeze", values, [1]))


@export_operation.register
def _fill(operation: operations.Fill, graph: Graph, values: str) -> str:
    return graph("Where", graph("Or", graph("IsNaN", values), operation.is_constant), operation.value, values)


@export_operation.register
def _products(operation: operations.Products, graph: Graph, values: str) -> str:
    with_one = graph("Pad", values, [0, 0, 0, 1], 1.0)  # which the position −1 picks
    factors = (graph("Gather", with_one, positions, axis=1) for positions in operation.factors.T)
    return functools.reduce(functools.partial(graph, "Mul"), factors)


@export_operation.register
def _standardise(operation: operations.Standardise, graph: Graph, values: str) -> str:
    return graph("Div", graph("Sub", values, operation.center), operation.scale)


@export_operation.register
def _soften(operation: operations.Soften, graph: Graph, values: str) -> str:
    values = graph("Min", graph("Max", values, -operations.SQUARABLE), operations.SQUARABLE)
    ratio = graph("Div", values, operation.limit)
    return graph("Div", values, graph("Sqrt", graph("Add", graph("Mul", ratio, ratio), 1.0)))


@export_operation.register
def _clip(operation: operations.Clip, graph: Graph, values: str) -> str:
    clipped = graph("Min", graph("Max", values, operation.low), operation.high)
    return graph("Where", graph("IsNaN", values), np.nan, clipped)  # runtimes differ on the maximum of a NaN
