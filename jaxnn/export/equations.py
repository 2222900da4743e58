"""A plain model as the text of a Python function, which needs only the standard library."""

import keyword
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jaxnn.encoders.inputs import Part
from jaxnn.export.weights import in_own_units, unit_names
from jaxnn.files.cells import MISSING
from jaxnn.results.fitted import Fitted
from jaxnn.tables.levels import GAP, spelling

# An equation begins with those of these that it calls. Each may call the ones before it.
_DEFINITIONS = {
    "logistic": "def logistic(z):\n    return 1 / (1 + exp(-z)) if z > 0 else exp(z) / (1 + exp(z))",
    "relu": "def relu(z):\n    return max(z, 0.0)",
    "silu": "def silu(z):\n    return z * logistic(z)",
    "softplus": "def softplus(z):\n    return max(z, 0.0) + log1p(exp(-abs(z)))",
    "softmax": "def softmax(*z):\n    e = [exp(one - max(z)) for one in z]\n    return [one / sum(e) for one in e]",
    "spelled": (
        "def spelled(cell):\n"
        '    if not isinstance(cell, str) and str(cell) in ("None", "nan", "NaT", "<NA>"):\n'
        '        return ""\n'
        "    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)"
    ),
    "is_gap": "def is_gap(cell):\n    return spelled(cell).strip() in GAPS",
    "days": (
        "def days(cell):\n"
        "    time = datetime.fromisoformat(str(cell))\n"
        "    return time.replace(tzinfo=time.tzinfo or timezone.utc).timestamp() / 86400"
    ),
    "level": (
        "def level(cell, levels):\n"
        '    """The level that a cell names: "" for a gap, and None for one that was not seen in training."""\n'
        "    if spelled(cell) in levels:\n"
        "        return spelled(cell)\n"
        "    alike = [one for one in levels if one.strip().casefold() == spelled(cell).strip().casefold()]\n"
        '    return "" if is_gap(cell) else alike[0] if len(alike) == 1 else None'
    ),
}
_MATH = ("exp", "log", "log1p", "sqrt", "tanh")
_OWN_NAMES = ("row", "float", "sum", "max", "abs", "str", "int", "isinstance", "len", "datetime", "timezone", "GAPS")
_TERMS_IN_A_RUN = 100  # Python cannot compile a sum of thousands of terms without brackets


def equation(fitted: Fitted, member: int | None = None) -> str:
    """Source that defines `predict(row)`, and for classes `predict_proba(row)`. By default for all the members."""
    fitted.member(member)
    shares = dict(enumerate(fitted.shares.tolist())) if member is None else {int(member): 1.0}
    shares = {position: share for position, share in shares.items() if share > 0}
    writer, response = _Writer(fitted), fitted.design.response
    inputs, offset = writer.inputs(), writer.offset()
    outputs = [writer.network(position, inputs, offset) for position in shares]
    means = [_sum(list(shares.values()), each) if len(shares) > 1 else each[0] for each in zip(*outputs, strict=True)]
    if len(response.classes) == 2:
        means.insert(0, f"1 - ({means[0]})")
    entries = [f"{key!r}: {mean}" for key, mean in zip(response.classes or response.names, means, strict=True)]
    writer.lines += ["", "return " + (means[0] if len(means) == 1 else "{" + ", ".join(entries) + "}")]

    body = "\n".join(f"    {line}".rstrip() for line in writer.lines)
    functions = [f"def {'predict_proba' if response.classes else 'predict'}(row):\n{body}"]
    if response.classes:
        functions.append("def predict(row):\n    p = predict_proba(row)\n    return max(p, key=p.get)")
    which = f"The average of {len(shares)} networks" if len(shares) > 1 else fitted.wiring(min(shares)).caption
    whole = "which is what the model predicts" if len(shares) == np.count_nonzero(fitted.shares) else "on its own"
    whole = whole if fitted.shares[min(shares)] > 0 else "on its own"
    notes = [f"# {which}, {whole}, for {fitted.design.formula!r}.", "# A row maps the names of columns to cells."]
    notes += [f"# {name} is your own activation: define it first." for name in writer.own.values()]
    return _with_definitions(notes, functions, (*MISSING, *fitted.design.missing))


def _with_definitions(notes: list[str], functions: list[str], gaps: tuple[str, ...]) -> str:
    def uses(word: str) -> bool:
        return any(re.search(rf"\b{word}\(", function) for function in functions)

    for name, definition in reversed(_DEFINITIONS.items()):
        if uses(name):
            functions.insert(0, definition)
    head = [*notes, *["from datetime import datetime, timezone"] * uses("days")]
    if math := list(filter(uses, _MATH)):
        head.append(f"from math import {', '.join(math)}")
    return "\n\n\n".join(["\n".join([*head, "", f"GAPS = {gaps!r}"]), *functions]) + "\n"


def _sum(weights: Sequence[float], terms: Sequence[str], bias: float | None = None) -> str:
    signed = [f"{'-' if w < 0 else '+'} {abs(w)!r} * {term}" for w, term in zip(weights, terms, strict=True) if w]
    if len(signed) > _TERMS_IN_A_RUN:
        runs = (signed[i : i + _TERMS_IN_A_RUN] for i in range(0, len(signed), _TERMS_IN_A_RUN))
        signed = [f"+ ({' '.join(run).removeprefix('+ ')})" for run in runs]
    return " ".join(signed if bias is None else [repr(bias), *signed]).removeprefix("+ ")


class _Writer:
    """Collects the function's lines. The user's text enters them only as a literal, or cut down to an identifier."""

    def __init__(self, fitted: Fitted) -> None:
        self.fitted, self.design, self.encoding = fitted, fitted.design, fitted.ensemble[0].encoding
        self.lines: list[str] = []
        self.taken = {*keyword.kwlist, *_DEFINITIONS, *_MATH, *_OWN_NAMES, "predict", "predict_proba", "__debug__"}
        activations = filter(callable, fitted.ensemble[0].network.activations)
        self.own = {function: self.name(getattr(function, "__name__", "")) for function in dict.fromkeys(activations)}

    def name(self, wanted: str) -> str:
        letters = "".join(c if f"_{c}".isidentifier() else " " for c in unicodedata.normalize("NFKC", wanted))
        stem = "_".join(letters.split())
        # Hidden units are named apart from these, as h1_1 and so on.
        stem = name = stem if stem.isidentifier() and not re.fullmatch(r"h\d+(_\d+)*", stem) else f"x_{stem}"
        for number in range(2, len(self.taken) + 3):
            if name not in self.taken:
                break
            name = f"{stem}_{number}"
        self.taken.add(name)
        return name

    def assign(self, wanted: str, expression: str) -> str:
        name = self.name(wanted)
        self.lines.append(f"{name} = {expression}")
        return name

    def inputs(self) -> list[str]:
        """An expression for each input, before it is centred and scaled."""
        design, outputs = self.design, self.fitted.wiring().output_names
        levels = {
            j: self.assign(column.name, f"level(row[{column.name!r}], {list(map(spelling, column.levels))!r})")
            for j, column in enumerate(design.columns)
            if column.kind == "category"
        }
        parts = [
            self.assign(part.name(design.columns[part.column], outputs), self._part(i, part, levels.get(part.column)))
            for i, part in enumerate(design.parts)
        ]
        return [" * ".join(parts[i] for i in product) for product in design.inputs]

    def offset(self) -> str:
        terms = [_applied(offset.function, f"float(row[{offset.name!r}])") for offset in self.design.offsets]
        return f" + {self.assign('offset', ' + '.join(terms))}" if terms else ""

    def network(self, member: int, below: list[str], offset: str) -> list[str]:
        """Writes one member's layers, and returns the names of its outputs."""
        wiring = in_own_units(self.fitted, member)
        net, (*hidden, last) = wiring.network, wiring.params
        self.lines += ["", f"# {wiring.caption}"]
        for depth, (layer, activation) in enumerate(zip(hidden, net.activations, strict=False), 1):
            units, function = unit_names(depth, len(layer["b"])), self.own.get(activation, activation)
            self.lines += [f"{h} = {_applied(function, z)}" for h, z in zip(units, _sums(layer, below), strict=True)]
            below = below + units if net.shortcuts else units
        sums, classes = [z + offset for z in _sums(last, below)], self.design.response.classes
        suffix = f" {member}" * (len(self.fitted.shares) > 1)
        if len(classes) > 2:
            scores = [self.assign(f"z {name}{suffix}", z) for name, z in zip(wiring.output_names, sums, strict=True)]
            names = [self.name(f"p {name}{suffix}") for name in wiring.output_names]
            self.lines.append(f"{', '.join(names)} = softmax({', '.join(scores)})")
            return names
        function, prefix = ("logistic", "p ") if classes else ("exp" if net.loss == "poisson" else None, "")
        pairs = zip(wiring.output_names, sums, strict=True)
        return [self.assign(f"{prefix}{name}{suffix}", _applied(function, z)) for name, z in pairs]

    def _part(self, i: int, part: Part, level: str | None) -> str:
        column, fill = self.design.columns[part.column], float(self.encoding.fill[i])
        cell = f"row[{column.name!r}]"
        if not self.encoding.varies[i]:
            return repr(fill)
        if level is None:
            value = _applied(part.kind, f"{'days' if column.kind == 'date' else 'float'}({cell})")
            return f"float(is_gap({cell}))" if part.kind == "gap" else f"{fill!r} if is_gap({cell}) else {value}"
        keys = [*map(spelling, column.levels), None, ""]  # in the order of the codes
        if part.kind == "mean":
            table = self.encoding.means[part.column][:, part.index]
        else:
            table = np.zeros(len(keys))
            table[GAP if part.kind == "gap" else part.index] = 1
        table = np.where(self.encoding.seen[part.column], table, fill)
        return f"{ ({keys[code]: float(table[code]) for code in np.flatnonzero(table)})!r}.get({level}, 0.0)"


def _sums(layer: dict[str, Any], below: list[str]) -> Iterator[str]:
    return (_sum(w, below, b) for w, b in zip(layer["w"].tolist(), layer["b"].tolist(), strict=True))


def _applied(function: str | None, argument: str) -> str:
    return argument if function in (None, "identity", "value") else f"{function}({argument})"
