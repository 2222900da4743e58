"""Each operation as Python source that needs only the standard library. A unit is an expression."""

import functools
import inspect
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from jaxnn.tables import operations
from jaxnn.tables.calendar import calendar
from jaxnn.tables.operations import Operation

MATH = ("exp", "inf", "isnan", "log", "log1p", "nan", "sin", "sqrt", "tanh")
TERMS_IN_A_RUN = 100  # Python cannot compile a sum of thousands of terms without brackets

# A program begins with those of these that it calls. Each may call the ones before it.
DEFINITIONS = {
    "logistic": "def logistic(z):\n    return 1 / (1 + exp(-z)) if z > 0 else exp(z) / (1 + exp(z))",
    "relu": "def relu(z):\n    return max(z, 0.0)",
    "silu": "def silu(z):\n    return z * logistic(z)",
    "softplus": "def softplus(z):\n    return max(z, 0.0) + log1p(exp(-abs(z)))",
    "softmax": "def softmax(*z):\n    e = [exp(one - max(z)) for one in z]\n    return [one / sum(e) for one in e]",
    "fill": "def fill(value, usual):\n    return usual if isnan(value) else value",
    "clip": "def clip(value, low, high):\n    return min(max(value, low), high)",
    "soften": "def soften(value, limit):\n    return value / sqrt(1 + (value / limit) ** 2)",
    "step": (
        "def step(value, edges, values):\n"
        "    return values[-1] if isnan(value) else values[sum(edge <= value for edge in edges)]"
    ),
    "calendar": "def calendar(days):\n" + inspect.getsource(calendar).partition("\n")[2].rstrip(),
    "spelled": (
        "def spelled(cell):\n"
        '    if not isinstance(cell, str) and str(cell) in ("None", "nan", "NaT", "<NA>"):\n'
        '        return ""\n'
        "    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)"
    ),
    "is_gap": "def is_gap(cell):\n    return spelled(cell).strip() in GAPS",
    "level": (
        "def level(cell, levels):\n"
        '    """The level that a cell names: "" for a gap, and None for one that was not seen in training."""\n'
        "    if spelled(cell) in levels:\n"
        "        return spelled(cell)\n"
        "    alike = [one for one in levels if one.strip().casefold() == spelled(cell).strip().casefold()]\n"
        '    return "" if is_gap(cell) else alike[0] if len(alike) == 1 else None'
    ),
}


def program(notes: Sequence[str], functions: Sequence[str], more: Mapping[str, str], gaps: tuple[str, ...]) -> str:
    """The functions, after the imports and the definitions that they need. `more` adds definitions."""
    blocks = list(functions)

    def uses(word: str) -> bool:
        return any(re.search(rf"\b{word}\b" if word in MATH else rf"\b{word}\(", block) for block in blocks)

    for name, definition in reversed({**DEFINITIONS, **more}.items()):
        if uses(name):
            blocks.insert(0, definition)
    head = list(notes)
    if imported := list(filter(uses, MATH)):
        head.append(f"from math import {', '.join(imported)}")
    return "\n\n\n".join(["\n".join([*head, "", f"GAPS = {gaps!r}"]), *blocks]) + "\n"


def weighted_sum(factors: Sequence[float], terms: Sequence[str], constant: float | None = None) -> str:
    signed = [
        f"{'-' if factor < 0 else '+'} {abs(factor)!r} * {term}"
        for factor, term in zip(factors, terms, strict=True)
        if factor
    ]
    if len(signed) > TERMS_IN_A_RUN:
        runs = (signed[start : start + TERMS_IN_A_RUN] for start in range(0, len(signed), TERMS_IN_A_RUN))
        signed = [f"+ ({' '.join(run).removeprefix('+ ')})" for run in runs]
    if constant is not None:
        signed.insert(0, repr(constant))
    return " ".join(signed).removeprefix("+ ") or "0.0"


def write_operations(steps: Iterable[Operation], units: list[str]) -> list[str]:
    for operation in steps:
        units = write_operation(operation, units)
    return units


@functools.singledispatch
def write_operation(operation: Operation, units: list[str]) -> list[str]:
    """Operations on the codes of levels need none: an equation lists their result for each level.

    Nor does `Numbered`, which only the automatic model has.
    """
    raise NotImplementedError(f"The operation {operation.name} has no translation into Python.")


def _each(units: list[str], *values: Sequence[float]) -> Iterable[tuple[Any, ...]]:
    """Each unit with its own values. A single unit serves for all."""
    return zip(units * (len(values[0]) // len(units)), *values, strict=True)


@write_operation.register
def _apply(operation: operations.Apply, units: list[str]) -> list[str]:
    if operation.function == "softmax":
        return [f"softmax({', '.join(units)})[{position}]" for position in range(len(units))]
    if operation.function == "is_gap":
        return [f"float(isnan({unit}))" for unit in units]
    return [f"{operation.function}({unit})" for unit in units]


@write_operation.register
def _partly(operation: operations.Partly, units: list[str]) -> list[str]:
    return units[: operation.start] + _apply(operations.Apply(operation.function), units[operation.start :])


@write_operation.register
def _scale(operation: operations.Scale, units: list[str]) -> list[str]:
    each = _each(units, operation.factor.tolist(), operation.shift.tolist())
    return [unit if (factor, shift) == (1, 0) else f"({shift!r} + {factor!r} * {unit})" for unit, factor, shift in each]


@write_operation.register
def _mix(operation: operations.Mix, units: list[str]) -> list[str]:
    return [f"({weighted_sum(factors, units)})" for factors in operation.matrix.tolist()]


@write_operation.register
def _steps(operation: operations.Steps, units: list[str]) -> list[str]:
    return [f"step({units[0]}, {operation.edges.tolist()}, {values})" for values in operation.table.T.tolist()]


@write_operation.register
def _shift(operation: operations.Shift, units: list[str]) -> list[str]:
    return [f"({units[0]} + {_steps(operation.steps, units)[0]})"]


@write_operation.register
def _calendar(operation: operations.Calendar, units: list[str]) -> list[str]:
    if operation.field == "hour":
        return [f"(24 * ({units[0]} % 1))"]
    return [f"calendar({units[0]} // 1)[{operation.field!r}]"]


@write_operation.register
def _fill(operation: operations.Fill, units: list[str]) -> list[str]:
    each = _each(units, operation.value.tolist(), operation.is_constant.tolist())
    return [repr(value) if is_constant else f"fill({unit}, {value!r})" for unit, value, is_constant in each]


@write_operation.register
def _products(operation: operations.Products, units: list[str]) -> list[str]:
    products = ([units[position] for position in factors if position >= 0] for factors in operation.factors.tolist())
    return [" * ".join(product) for product in products]


@write_operation.register
def _standardise(operation: operations.Standardise, units: list[str]) -> list[str]:
    each = _each(units, operation.center.tolist(), operation.scale.tolist())
    return [f"(({unit} - {center!r}) / {scale!r})" for unit, center, scale in each]


@write_operation.register
def _soften(operation: operations.Soften, units: list[str]) -> list[str]:
    return [f"soften({unit}, {limit!r})" for unit, limit in _each(units, operation.limit.tolist())]


@write_operation.register
def _clip(operation: operations.Clip, units: list[str]) -> list[str]:
    each = _each(units, operation.low.tolist(), operation.high.tolist())
    return [f"clip({unit}, {low!r}, {high!r})" for unit, low, high in each]
