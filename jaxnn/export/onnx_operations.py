"""Each operation in ONNX. Tensors are (rows, units)."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from jaxnn.export.onnx_graph import Graph
from jaxnn.tables import operations
from jaxnn.tables.calendar import calendar
from jaxnn.tables.operations import Operation

FUNCTIONS: dict[str, Callable[[Graph, str], str]] = {
    "log": lambda graph, values: graph("Log", values),
    "sqrt": lambda graph, values: graph("Sqrt", values),
    "exp": lambda graph, values: graph("Exp", values),
    "sin": lambda graph, values: graph("Sin", values),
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
def _partly(operation: operations.Partly, graph: Graph, values: str) -> str:
    kept = graph("Slice", values, [0], [operation.start], [1])
    changed = graph("Slice", values, [operation.start], [np.iinfo(np.int32).max], [1])
    return graph("Concat", kept, FUNCTIONS[operation.function](graph, changed), axis=1)


@export_operation.register
def _scale(operation: operations.Scale, graph: Graph, values: str) -> str:
    return graph("Add", graph("Mul", values, operation.factor), operation.shift)


@export_operation.register
def _mix(operation: operations.Mix, graph: Graph, values: str) -> str:
    # ONNX Runtime 1.30 would merge a MatMul with a factor that follows it, and round that factor to float32.
    return graph("Gemm", values, operation.matrix.astype(float), transB=1)


@export_operation.register
def _indicators(operation: operations.Indicators, graph: Graph, values: str) -> str:
    indicators = graph.cast(graph("Equal", values, operation.codes), float)
    return graph("Where", graph("Gather", operation.known, values), indicators, np.nan)


@export_operation.register
def _lookup(operation: operations.Lookup, graph: Graph, values: str) -> str:
    return graph("Gather", operation.table.astype(float), graph("Squeeze", values, [1]))


def _edges_at_or_below(graph: Graph, edges: np.ndarray, values: str) -> str:
    """Their count for each value, by binary search."""
    bits = max(len(edges), 1).bit_length()
    padded = np.concatenate([[-np.inf], edges, np.full(2**bits - 1 - len(edges), np.inf)])
    count = graph.constant(0)
    for power in reversed(range(bits)):
        further = graph("Add", count, 2**power)
        count = graph("Where", graph("LessOrEqual", graph("Gather", padded, further), values), further, count)
    return count


@export_operation.register
def _steps(operation: operations.Steps, graph: Graph, values: str) -> str:
    rows = graph("Where", graph("IsNaN", values), -1, _edges_at_or_below(graph, operation.edges, values))
    return _lookup(operations.Lookup(operation.table), graph, rows)


@export_operation.register
def _shift(operation: operations.Shift, graph: Graph, values: str) -> str:
    return graph("Add", values, _steps(operation.steps, graph, values))


@dataclass(frozen=True)
class _Tensor:
    """Arithmetic on it adds nodes to the graph."""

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
        """Of a whole number. Half of one more keeps the quotient from rounding to just below a whole one."""
        return _Tensor(self.graph, self.graph("Floor", (self + 0.5)._with("Div", other).name))

    def __mod__(self, other: float) -> "_Tensor":
        return self - self // other * other


@export_operation.register
def _calendar(operation: operations.Calendar, graph: Graph, values: str) -> str:
    days = graph("Floor", values)
    if operation.field == "hour":
        return graph("Mul", graph("Sub", values, days), 24.0)
    return calendar(_Tensor(graph, days))[operation.field].name


@export_operation.register
def _numbered(operation: operations.Numbered, graph: Graph, values: str) -> str:
    units = operation.units
    given = graph("Slice", values, [-units], [np.iinfo(np.int64).max], [1])
    count = _edges_at_or_below(graph, operation.keys, given)
    is_known = graph("Equal", graph("Gather", np.append(np.nan, operation.keys), count), given)
    rows = graph("Where", is_known, graph("Add", count, units - 1), np.arange(units))
    return graph("Concat", graph("Slice", values, [0], [-units], [1]), graph.cast(rows, float), axis=1)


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
