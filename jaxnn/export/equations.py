"""A plain model as the text of a Python function, which needs only the standard library."""

import builtins
import itertools
import keyword
import re
import textwrap
import unicodedata
from collections.abc import Sequence

import numpy as np

from jaxnn.core.layers import LayerParams
from jaxnn.encoders.encoder import Encoder, Feature
from jaxnn.export import source
from jaxnn.export.weights import folds_response, in_own_units, remaining_operations, unit_names
from jaxnn.files.missing import MISSING
from jaxnn.results.fitted import Fitted
from jaxnn.tables.levels import GAP, UNSEEN, spelling
from jaxnn.tables.operations import Apply, Fill, Mix

RESERVED = {
    *keyword.kwlist,
    *dir(builtins),
    *source.DEFINITIONS,
    *source.MATH,
    "row",
    "GAPS",
    "predict",
    "predict_proba",
}


def equation(fitted: Fitted, member: int | None = None) -> str:
    """Source that defines `predict(row)`, and for classes `predict_proba(row)`. By default for all the members."""
    fitted.member(member)
    response = fitted.design.response
    sharing = np.flatnonzero(fitted.shares).tolist()
    shown = sharing if member is None else [int(member)]
    writer = _Writer(fitted)
    inputs = writer.inputs()
    offsets = writer.offsets()
    predictions = [writer.network(position, inputs, offsets) for position in shown]

    means = predictions[0]
    if len(shown) > 1:
        means = [source.weighted_sum(fitted.shares[shown].tolist(), each) for each in zip(*predictions, strict=True)]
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
    return source.program(notes, functions, writer.readers, (*MISSING, *fitted.design.missing))


class _Writer:
    """Collects the function's lines. The user's text enters them only as a literal, or cut down to an identifier."""

    def __init__(self, fitted: Fitted) -> None:
        self.fitted = fitted
        self.design = fitted.design
        self.members = fitted.ensemble[0]
        self.lines: list[str] = []
        self.taken = set(RESERVED)
        kinds = {one.source: one.kind for one in self.design.encoders if not one.has_levels}
        self.reader_names = {body: self.name(f"read {kind}") for body, kind in kinds.items()}
        self.readers = {name: _reader(name, body) for body, name in self.reader_names.items()}
        activations = dict.fromkeys(filter(callable, self.members.network.activations))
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
        encoding = self.members.encoding
        cells = {encoder.name: self._read(encoder) for encoder in self.design.encoders}
        parts: list[str] = []
        for feature in encoding.layout.features:
            own = slice(len(parts), len(parts) + len(feature.names))
            fill = Fill(encoding.fill.value[own], encoding.fill.is_constant[own])
            encoder = self.design.encoder(feature.column)
            if encoder.has_levels:
                expressions = _by_level(feature, fill, encoder, cells[feature.column])
            else:
                expressions = source.write_operations((*feature.operations, fill), [cells[feature.column]])
            parts += map(self.assign, feature.names, expressions)
        return source.write_operation(encoding.layout.products, parts)

    def offsets(self) -> list[str]:
        """What is added to each output."""
        family = self.members.network.family
        outputs = family.outputs
        if not self.design.offsets:
            return [""] * outputs
        terms = [_applied(offset.function, f"float(row[{offset.name!r}])") for offset in self.design.offsets]
        offset = self.assign("offset", " + ".join(terms))
        if folds_response(self.fitted):
            return [f" + {offset}"] * outputs
        each = source.write_operation(self.members.encoding.response.offset_operation(family), [offset])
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

        suffix = f" {member}" if len(self.fitted.shares) > 1 else ""
        sums = [z + offset for z, offset in zip(_sums(last, below), offsets, strict=True)]
        operations = remaining_operations(self.fitted)
        if operations:
            sums = [self.assign(f"z {name}{suffix}", z) for name, z in zip(wiring.output_names, sums, strict=True)]
        sums += map(repr, self.members.points[member, net.weight_count - net.family.shared :].astype(float).tolist())
        for operation in operations:
            if operation == Apply("softmax"):  # computed once, and not for each class
                shares = self.assign(f"p{suffix}", f"softmax({', '.join(sums)})")
                sums = [f"{shares}[{position}]" for position in range(len(sums))]
                continue
            if isinstance(operation, Mix):  # which would repeat each expression many times
                sums = [self.assign(f"step{suffix}", value) for value in sums]
            sums = source.write_operation(operation, sums)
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
    return [source.weighted_sum(w, below, b) for w, b in zip(layer["w"].tolist(), layer["b"].tolist(), strict=True)]


def _applied(function: str | None, argument: str) -> str:
    return argument if function in (None, "identity") else f"{function}({argument})"
