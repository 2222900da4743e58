"""A plain model in the table's own units: as tables of weights, and as Python source for the standard library alone.

The scaling of inputs and responses is folded into the weights. In the source, each unit is an expression.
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
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jaxnn import ops
from jaxnn._utils.messages import listing
from jaxnn.core.layers import LayerParams
from jaxnn.data.levels import GAP, UNSEEN, spelling
from jaxnn.errors import SettingError
from jaxnn.export.levels import REFUSED, LevelTables
from jaxnn.features.base import Encoder, Feature
from jaxnn.fitted.record import Fitted, Wiring
from jaxnn.io.conventions import MISSING
from jaxnn.ops import Apply, Fill, Mix, Operation, Scale, calendar

BIAS = "(bias)"
MATH = ("exp", "inf", "isinf", "isnan", "log", "log1p", "nan", "sin", "sqrt", "tanh")
MAX_TERMS = 100  # Python cannot compile a sum of thousands of terms without brackets

# Helper functions. A program includes those that it calls, and each may call the ones before it.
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
    "finite": (
        'def finite(cell):\n    if isinf(cell):\n        raise ValueError("A cell is infinite.")\n    return cell'
    ),
    "level": r'''def level(cell, texts, folded, digits, numbers, doubtful, covered):
    """The level that a cell names: "" for a gap, and None for one that was not seen in training."""
    import re, unicodedata
    from numbers import Number

    text = spelled(cell).strip()
    found = texts.get(text, folded.get(unicodedata.normalize("NFC", text.casefold())))
    if text in ("True", "False") and not isinstance(cell, str):
        found = found or numbers.get(int(cell))
    elif text and isinstance(cell, Number):
        found = numbers.get(finite(cell), found)
    elif found is None and re.fullmatch(r"\d+(\.0)?", text):  # a code, which may have lost its zeros
        found = digits.get(int(text.removesuffix(".0")))
    elif found is None and re.fullmatch(doubtful, text) and not re.fullmatch(covered, text):
        found = False
    if found is False:
        raise ValueError(f"Cannot tell which level {cell!r} is. Spell it as in training.")
    return found''',
}

# Names that a column may not take in a program.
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


def weight_tables(fitted: Fitted, member: int | None = None) -> list[pd.DataFrame]:
    """A table for each layer: a column for each unit, and a row for the bias and for each thing that feeds it."""
    wiring = _in_own_units(fitted, member)
    below = list(wiring.input_names)
    tables = []
    for depth, layer in enumerate(wiring.params, 1):
        units = _unit_names(depth, len(layer["b"])) if depth < len(wiring.params) else list(wiring.output_names)
        values = np.vstack([layer["b"], layer["w"].T])
        table = pd.DataFrame(values, [BIAS, *below], pd.Index(units, name=wiring.caption))
        table.attrs["member"] = fitted.member(member)
        tables.append(table)
        below = below + units if wiring.network.shortcuts else units
    family = wiring.network.family
    if family.shared:
        shared = np.asarray(fitted.ensemble.members[fitted.member(member)].params[-1]["shared"], float)
        tables.append(pd.Series(family.describe(shared), name=family.name).to_frame())
    return tables


def refuse_text(fitted: Fitted, export: str) -> None:
    """Raises an error if the model has a text column, which only jaxnn itself can cut into n-grams."""
    if names := [text.name for text in fitted.design.texts]:
        raise SettingError(
            f"{export} cannot read text, which this model has in {listing(names)}. Serve it with model.save and "
            "jaxnn.load, or use to_jax. For categories, put factor() around the column's name."
        )


def equation(fitted: Fitted, member: int | None = None) -> str:
    """Source that defines `predict(row)`, and for classes `predict_proba(row)`. By default for all the members."""
    refuse_text(fitted, "An equation")
    fitted.member(member)
    response = fitted.design.response
    weighted = np.flatnonzero(fitted.ensemble.weights).tolist()
    shown = weighted if member is None else [int(member)]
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
    whole = "which is what the model predicts" if shown == weighted else "on its own"
    notes = [f"# {which}, {whole}, for {fitted.design.formula!r}.", "# A row maps the names of columns to cells."]
    notes += [f"# {name} is your own activation: define it first." for name in writer.own.values()]
    return program(notes, functions, writer.readers, (*MISSING, *fitted.design.missing))


def _folds_response(fitted: Fitted) -> bool:
    """Whether the last layer can give the response itself, because no link stands between them."""
    member = fitted.ensemble.members[0]
    return not member.network.family.link and not member.preprocessor.response.is_logged


def _remaining_operations(fitted: Fitted) -> tuple[Operation, ...]:
    """The operations between the last layer of `_in_own_units` and the prediction."""
    operations = fitted.ensemble.members[0].output_operations
    is_folded = _folds_response(fitted) and operations and isinstance(operations[0], Scale)
    return operations[1:] if is_folded else operations


def _in_own_units(fitted: Fitted, member: int | None) -> Wiring:
    """A network that takes the inputs before they are centred and scaled."""
    wiring = fitted.wiring(member)
    preprocessor = fitted.ensemble.members[0].preprocessor
    layers = [{name: np.array(array, float) for name, array in layer.items()} for layer in wiring.params]
    for layer in layers if wiring.network.shortcuts else layers[:1]:
        on_inputs = layer["w"][:, : len(preprocessor.layout)]
        on_inputs /= preprocessor.standardise.scale
        layer["b"] -= on_inputs @ preprocessor.standardise.center
    if _folds_response(fitted):
        layers[-1]["w"] *= preprocessor.response.scale[:, None]
        layers[-1]["b"] = layers[-1]["b"] * preprocessor.response.scale + preprocessor.response.center
    return replace(wiring, params=tuple({**layer} for layer in layers))


def _unit_names(layer: int, units: int) -> list[str]:
    """The units of a hidden layer, all counted from 1."""
    return [f"h{layer}_{unit + 1}" for unit in range(units)]


def program(notes: Sequence[str], functions: Sequence[str], more: Mapping[str, str], gaps: tuple[str, ...]) -> str:
    """A module's text: `notes`, the imports and helpers that `functions` need, and those. `more` adds helpers."""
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
    """The expression constant + Σ factor · term, without the terms whose factor is zero."""
    signed = [
        f"{'-' if factor < 0 else '+'} {abs(factor)!r} * {term}"
        for factor, term in zip(factors, terms, strict=True)
        if factor
    ]
    if len(signed) > MAX_TERMS:
        runs = (signed[start : start + MAX_TERMS] for start in range(0, len(signed), MAX_TERMS))
        signed = [f"+ ({' '.join(run).removeprefix('+ ')})" for run in runs]
    if constant is not None:
        signed.insert(0, repr(constant))
    return " ".join(signed).removeprefix("+ ") or "0.0"


def write_operations(operations: Iterable[Operation], units: list[str]) -> list[str]:
    for operation in operations:
        units = write_operation(operation, units)
    return units


@functools.singledispatch
def write_operation(operation: Operation, units: list[str]) -> list[str]:
    """The expressions of an operation's result, from those of its input.

    Operations on the codes of levels are not translated: an equation lists their result for each level. Nor is
    `Numbered`, which only the automatic model has.
    """
    raise NotImplementedError(f"The operation {operation.name} has no translation into Python.")


def _each(units: list[str], *values: Sequence[float]) -> Iterable[tuple[Any, ...]]:
    """Zips the units with their values. A single unit is broadcast."""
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
def _soft_clip(operation: ops.SoftClip, units: list[str]) -> list[str]:
    return [f"soften({unit}, {limit!r})" for unit, limit in _each(units, operation.limit.tolist())]


@write_operation.register
def _clip(operation: ops.Clip, units: list[str]) -> list[str]:
    each = _each(units, operation.low.tolist(), operation.high.tolist())
    return [f"clip({unit}, {low!r}, {high!r})" for unit, low, high in each]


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
        """An unused identifier that resembles `wanted`."""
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
        """For each output, the text that adds the formula's offset to it."""
        family = self.first.network.family
        outputs = family.outputs
        if not self.design.offsets:
            return [""] * outputs
        terms = [
            _applied(offset.function, self._read(self.design.encoder(offset.name))) for offset in self.design.offsets
        ]
        offset = self.assign("offset", " + ".join(terms))
        self.lines += [f"if isnan({offset}):", '    raise ValueError("The offset is missing.")']
        if _folds_response(self.fitted):
            return [f" + {offset}"] * outputs
        each = write_operation(self.first.preprocessor.response.offset_operation(family), [offset])
        return [f" + {term}" for term in each[:outputs]]

    def network(self, member: int, below: list[str], offsets: Sequence[str]) -> list[str]:
        """Writes one member's layers, and returns the names of its predictions."""
        wiring = _in_own_units(self.fitted, member)
        net = wiring.network
        *hidden, last = wiring.params
        self.lines += ["", f"# {wiring.caption}"]
        for depth, (layer, activation) in enumerate(zip(hidden, net.activations, strict=False), 1):
            function = activation if isinstance(activation, str) else self.own[activation]
            units = _unit_names(depth, len(layer["b"]))
            self.lines += [f"{h} = {_applied(function, z)}" for h, z in zip(units, _sums(layer, below), strict=True)]
            below = below + units if net.shortcuts else units

        suffix = f" {member}" if len(self.fitted.ensemble.weights) > 1 else ""
        sums = [z + offset for z, offset in zip(_sums(last, below), offsets, strict=True)]
        operations = _remaining_operations(self.fitted)
        if operations:
            sums = [self.assign(f"z {name}{suffix}", z) for name, z in zip(wiring.output_names, sums, strict=True)]
        sums += map(
            repr, np.ravel(self.fitted.ensemble.members[member].params[-1].get("shared", [])).astype(float).tolist()
        )
        for operation in operations:
            if operation == Apply("softmax"):  # computed once, and not for each class
                probabilities = self.assign(f"p{suffix}", f"softmax({', '.join(sums)})")
                sums = [f"{probabilities}[{position}]" for position in range(len(sums))]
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
            reader = self.name(f"read {encoder.name}")
            self.readers[reader] = _level_reader(reader, encoder)
            return self.assign(encoder.name, f"{reader}({cell})")
        return f"finite({self.reader_names[encoder.source]}({cell}))"


def _reader(name: str, body: str) -> str:
    body = textwrap.indent(textwrap.dedent(body).strip(), "    ")
    return f"def {name}(cell):\n    if is_gap(cell):\n        return nan\n{body}"


def _level_reader(name: str, encoder: Encoder) -> str:
    tables = LevelTables(encoder)
    labels = dict(enumerate(map(spelling, encoder.levels))) | {GAP: "", REFUSED: False}
    arguments: dict[str, object] = {
        table: {key: labels[code] for key, code in getattr(tables, table).items()}
        for table in ("texts", "folded", "digits", "numbers")
    }
    arguments |= {"doubtful": tables.doubtful, "covered": tables.doubtful and tables.covered}
    lines = "".join(f"        {key}={value!r},\n" for key, value in arguments.items())
    return f"def {name}(cell):\n    return level(\n        cell,\n{lines}    )"


def _by_level(feature: Feature, fill: Fill, encoder: Encoder, level: str) -> list[str]:
    """An expression for each unit of a categorical feature: a lookup among its values that are not zero."""
    keys = [*map(spelling, encoder.levels), None, ""]
    codes = np.array([*range(len(encoder.levels)), UNSEEN, GAP])
    tables = ({keys[code]: float(values[code]) for code in np.flatnonzero(values)} for values in fill(feature(codes)))
    return [f"{table!r}.get({level}, 0.0)" for table in tables]


def _sums(layer: LayerParams, below: list[str]) -> list[str]:
    return [weighted_sum(w, below, b) for w, b in zip(layer["w"].tolist(), layer["b"].tolist(), strict=True)]


def _applied(function: str | None, argument: str) -> str:
    return argument if function in (None, "identity") else f"{function}({argument})"
