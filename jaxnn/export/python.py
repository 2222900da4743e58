"""Each operation as Python source that needs only the standard library. A unit is an expression.

A plain model as the text of a Python function, which needs only the standard library.
"""

import builtins
import functools
import inspect
import itertools
import keyword
import re
import textwrap
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxnn import ops
from jaxnn.core.layers import LayerParams
from jaxnn.data.levels import GAP, UNSEEN, spelling
from jaxnn.export.weights import folds_response, in_own_units, remaining_operations, unit_names
from jaxnn.features.base import Encoder, Feature
from jaxnn.fitted.record import Fitted
from jaxnn.io.conventions import MISSING
from jaxnn.ops import Apply, Fill, Mix, Operation, calendar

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

RESERVED = {
    *keyword.kwlist,
    *dir(builtins),
    *DEFINITIONS,
    *MATH,
    "row",
    "GAPS",
    "predict",
    "predict_proba",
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
def _apply(operation: ops.Apply, units: list[str]) -> list[str]:
    if operation.function == "softmax":
        return [f"softmax({', '.join(units)})[{position}]" for position in range(len(units))]
    if operation.function == "is_gap":
        return [f"float(isnan({unit}))" for unit in units]
    return [f"{operation.function}({unit})" for unit in units]


@write_operation.register
def _partly(operation: ops.Partly, units: list[str]) -> list[str]:
    return units[: operation.start] + _apply(ops.Apply(operation.function), units[operation.start :])


@write_operation.register
def _scale(operation: ops.Scale, units: list[str]) -> list[str]:
    each = _each(units, operation.factor.tolist(), operation.shift.tolist())
    return [unit if (factor, shift) == (1, 0) else f"({shift!r} + {factor!r} * {unit})" for unit, factor, shift in each]


@write_operation.register
def _mix(operation: ops.Mix, units: list[str]) -> list[str]:
    return [f"({weighted_sum(factors, units)})" for factors in operation.matrix.tolist()]


@write_operation.register
def _steps(operation: ops.Steps, units: list[str]) -> list[str]:
    return [f"step({units[0]}, {operation.edges.tolist()}, {values})" for values in operation.table.T.tolist()]


@write_operation.register
def _shift(operation: ops.Shift, units: list[str]) -> list[str]:
    return [f"({units[0]} + {_steps(operation.steps, units)[0]})"]


@write_operation.register
def _calendar(operation: ops.Calendar, units: list[str]) -> list[str]:
    if operation.field == "hour":
        return [f"(24 * ({units[0]} % 1))"]
    return [f"calendar({units[0]} // 1)[{operation.field!r}]"]


@write_operation.register
def _fill(operation: ops.Fill, units: list[str]) -> list[str]:
    each = _each(units, operation.value.tolist(), operation.is_constant.tolist())
    return [repr(value) if is_constant else f"fill({unit}, {value!r})" for unit, value, is_constant in each]


@write_operation.register
def _products(operation: ops.Products, units: list[str]) -> list[str]:
    products = ([units[position] for position in factors if position >= 0] for factors in operation.factors.tolist())
    return [" * ".join(product) for product in products]


@write_operation.register
def _standardise(operation: ops.Standardise, units: list[str]) -> list[str]:
    each = _each(units, operation.center.tolist(), operation.scale.tolist())
    return [f"(({unit} - {center!r}) / {scale!r})" for unit, center, scale in each]


@write_operation.register
def _soften(operation: ops.SoftClip, units: list[str]) -> list[str]:
    return [f"soften({unit}, {limit!r})" for unit, limit in _each(units, operation.limit.tolist())]


@write_operation.register
def _clip(operation: ops.Clip, units: list[str]) -> list[str]:
    each = _each(units, operation.low.tolist(), operation.high.tolist())
    return [f"clip({unit}, {low!r}, {high!r})" for unit, low, high in each]


def equation(fitted: Fitted, member: int | None = None) -> str:
    """Source that defines `predict(row)`, and for classes `predict_proba(row)`. By default for all the members."""
    fitted.member(member)
    response = fitted.design.response
    sharing = np.flatnonzero(fitted.ensemble.weights).tolist()
    shown = sharing if member is None else [int(member)]
    writer = _Writer(fitted)
    inputs = writer.inputs()
    offsets = writer.offsets()
    predictions = [writer.network(position, inputs, offsets) for position in shown]

    means = predictions[0]
    if len(shown) > 1:
        means = [weighted_sum(fitted.ensemble.weights[shown].tolist(), each) for each in zip(*predictions, strict=True)]
    if len(response.classes) == 2:
        means.insert(0, f"1 - ({means[0]})")
    entries = [f"{key!r}: {mean}" for key, mean in zip(response.classes or response.names, means, strict=True)]
    result = means[0] if len(means) == 1 else "{" + ", ".join(entries) + "}"
    body = textwrap.indent("\n".join([*writer.lines, "", f"return {result}"]), "    ")
    functions = [f"def predict(row):\n{body}"]
    if response.classes:
        likeliest = "def predict(row):\n    p = predict_proba(row)\n    return max(p, key=p.get)"
        functions = [f"def predict_proba(row):\n{body}", likeliest]

    which = f"The average of {len(shown)} networks" if len(shown) > 1 else fitted.wiring(shown[0]).caption
    whole = "which is what the model predicts" if shown == sharing else "on its own"
    notes = [f"# {which}, {whole}, for {fitted.design.formula!r}.", "# A row maps the names of columns to cells."]
    notes += [f"# {name} is your own activation: define it first." for name in writer.own.values()]
    return program(notes, functions, writer.readers, (*MISSING, *fitted.design.missing))


class _Writer:
    """Collects the function's lines. The user's text enters them only as a literal, or cut down to an identifier."""

    def __init__(self, fitted: Fitted) -> None:
        self.fitted = fitted
        self.design = fitted.design
        self.first = fitted.ensemble.members[0]
        self.lines: list[str] = []
        self.taken = set(RESERVED)
        kinds = {one.source: one.kind for one in self.design.encoders if not one.has_levels}
        self.reader_names = {body: self.name(f"read {kind}") for body, kind in kinds.items()}
        self.readers = {name: _reader(name, body) for body, name in self.reader_names.items()}
        activations = dict.fromkeys(filter(callable, self.first.network.activations))
        self.own = {function: self.name(getattr(function, "__name__", "")) for function in activations}

    def name(self, wanted: str) -> str:
        letters = "".join(c if f"_{c}".isidentifier() else " " for c in unicodedata.normalize("NFKC", wanted))
        stem = "_".join(letters.split())
        # Hidden units are named apart from these, as h1_1 and so on.
        if not stem.isidentifier() or re.fullmatch(r"h\d+(_\d+)*", stem):
            stem = f"x_{stem}"
        names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
        name = next(name for name in names if name not in self.taken)
        self.taken.add(name)
        return name

    def assign(self, wanted: str, expression: str) -> str:
        name = self.name(wanted)
        self.lines.append(f"{name} = {expression}")
        return name

    def inputs(self) -> list[str]:
        """An expression for each input, before it is centred and scaled."""
        preprocessor = self.first.preprocessor
        cells = {encoder.name: self._read(encoder) for encoder in self.design.encoders}
        parts: list[str] = []
        for feature in preprocessor.layout.features:
            own = slice(len(parts), len(parts) + len(feature.names))
            fill = Fill(preprocessor.fill.value[own], preprocessor.fill.is_constant[own])
            encoder = self.design.encoder(feature.column)
            if encoder.has_levels:
                expressions = _by_level(feature, fill, encoder, cells[feature.column])
            else:
                expressions = write_operations((*feature.operations, fill), [cells[feature.column]])
            parts += map(self.assign, feature.names, expressions)
        return write_operation(preprocessor.layout.products, parts)

    def offsets(self) -> list[str]:
        """What is added to each output."""
        family = self.first.network.family
        outputs = family.outputs
        if not self.design.offsets:
            return [""] * outputs
        terms = [_applied(offset.function, f"float(row[{offset.name!r}])") for offset in self.design.offsets]
        offset = self.assign("offset", " + ".join(terms))
        if folds_response(self.fitted):
            return [f" + {offset}"] * outputs
        each = write_operation(self.first.preprocessor.response.offset_operation(family), [offset])
        return [f" + {term}" for term in each[:outputs]]

    def network(self, member: int, below: list[str], offsets: Sequence[str]) -> list[str]:
        """Writes one member's layers, and returns the names of its predictions."""
        wiring = in_own_units(self.fitted, member)
        net = wiring.network
        *hidden, last = wiring.params
        self.lines += ["", f"# {wiring.caption}"]
        for depth, (layer, activation) in enumerate(zip(hidden, net.activations, strict=False), 1):
            function = activation if isinstance(activation, str) else self.own[activation]
            units = unit_names(depth, len(layer["b"]))
            self.lines += [f"{h} = {_applied(function, z)}" for h, z in zip(units, _sums(layer, below), strict=True)]
            below = below + units if net.shortcuts else units

        suffix = f" {member}" if len(self.fitted.ensemble.weights) > 1 else ""
        sums = [z + offset for z, offset in zip(_sums(last, below), offsets, strict=True)]
        operations = remaining_operations(self.fitted)
        if operations:
            sums = [self.assign(f"z {name}{suffix}", z) for name, z in zip(wiring.output_names, sums, strict=True)]
        sums += map(
            repr, np.ravel(self.fitted.ensemble.members[member].params[-1].get("shared", [])).astype(float).tolist()
        )
        for operation in operations:
            if operation == Apply("softmax"):  # computed once, and not for each class
                shares = self.assign(f"p{suffix}", f"softmax({', '.join(sums)})")
                sums = [f"{shares}[{position}]" for position in range(len(sums))]
                continue
            if isinstance(operation, Mix):  # which would repeat each expression many times
                sums = [self.assign(f"step{suffix}", value) for value in sums]
            sums = write_operation(operation, sums)
        prefix = "p " if self.design.response.classes else ""
        names = self.design.response.output_names
        return [self.assign(f"{prefix}{name}{suffix}", value) for name, value in zip(names, sums, strict=False)]

    def _read(self, encoder: Encoder) -> str:
        cell = f"row[{encoder.name!r}]"
        if encoder.has_levels:
            return self.assign(encoder.name, f"level({cell}, {list(map(spelling, encoder.levels))!r})")
        return f"{self.reader_names[encoder.source]}({cell})"


def _reader(name: str, body: str) -> str:
    body = textwrap.indent(textwrap.dedent(body).strip(), "    ")
    return f"def {name}(cell):\n    if is_gap(cell):\n        return nan\n{body}"


def _by_level(feature: Feature, fill: Fill, encoder: Encoder, level: str) -> list[str]:
    """Each part as a table of its values that are not zero."""
    keys = [*map(spelling, encoder.levels), None, ""]
    codes = np.array([*range(len(encoder.levels)), UNSEEN, GAP])
    tables = ({keys[code]: float(values[code]) for code in np.flatnonzero(values)} for values in fill(feature(codes)))
    return [f"{table!r}.get({level}, 0.0)" for table in tables]


def _sums(layer: LayerParams, below: list[str]) -> list[str]:
    return [weighted_sum(w, below, b) for w, b in zip(layer["w"].tolist(), layer["b"].tolist(), strict=True)]


def _applied(function: str | None, argument: str) -> str:
    return argument if function in (None, "identity") else f"{function}({argument})"
