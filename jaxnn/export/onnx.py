"""The whole model as one ONNX graph in doubles: reading the columns, every member, and the labels.

A graph cannot raise an error that names a cell, so a row that `predict` would refuse gives NaN.
"""

import functools
import json
import os
import re
import unicodedata
from collections.abc import Iterator

import numpy as np
from onnx import helper, numpy_helper

import jaxnn
from jaxnn._utils.files import replacing
from jaxnn.data.levels import GAP, UNSEEN, Label, spelling
from jaxnn.data.target import Response
from jaxnn.ensemble.member import Ensemble, Member
from jaxnn.errors import DataError, LimitError
from jaxnn.export.levels import REFUSED, LevelTables
from jaxnn.export.onnx_ops import FUNCTIONS, OPSETS, Graph, export_network, export_operation, export_operations
from jaxnn.families import Family
from jaxnn.features.base import Encoder
from jaxnn.features.design import Design
from jaxnn.fitted.record import Fitted
from jaxnn.io.conventions import fold_case
from jaxnn.storage.schema import keys_of

# What ONNX Runtime's Python binding makes of a missing object in an array of text.
_GAPS_AS_TEXT = ("None", "nan", "<NA>")
# These keep each regular expression within the memory that RE2 allows it.
_MAX_ALTERNATIVES = 255
_MAX_PATTERN_LENGTH = 25_000
_SPACES = r"[\s\p{Z}\x0b\x1c-\x1f\x85]*"  # what Python's str.strip removes
MAX_WEIGHTS = 250_000_000  # as doubles, about the 2 GiB that an ONNX file can hold


def write(fitted: Fitted, path: str | os.PathLike[str]) -> None:
    """Builds the graph, and writes it with its metadata."""
    design = fitted.design
    ensemble = fitted.ensemble
    if (count := np.dot([one.network.weight_count for one in ensemble.members], ensemble.weights > 0)) > MAX_WEIGHTS:
        raise LimitError(f"The model has {count:,} weights, and ONNX holds {MAX_WEIGHTS:,}. Use fewer restarts.")
    graph = Graph(reserved=design.columns)
    values = {encoder.name: read_column(graph, encoder) for encoder in design.encoders}
    for variable in design.transformed:
        is_outside = "LessOrEqual" if variable.function == "log" else "Less"
        graph.refusals.append(graph(is_outside, values[variable.name], 0.0))
    graph.refusals += [graph("IsNaN", values[offset.name]) for offset in design.offsets]
    terms = [
        term for group in ensemble.groups for term in _weighted_predictions(graph, design, ensemble, group, values)
    ]
    outputs = functools.reduce(functools.partial(graph, "Add"), terms)
    is_refused = functools.reduce(functools.partial(graph, "Or"), graph.refusals)
    _declare_outputs(graph, design.response, fitted.scorer.family, graph("Where", is_refused, np.nan, outputs))

    opsets = [helper.make_opsetid(domain, version) for domain, version in OPSETS.items()]
    model = helper.make_model(graph.proto, opset_imports=opsets, ir_version=helper.find_min_ir_version_for(opsets))
    model.producer_name = "jaxnn"
    model.producer_version = jaxnn.__version__
    facts = {"responses": json.dumps(design.response.names), "classes": json.dumps(design.response.classes)}
    facts["family"] = json.dumps(_constants(fitted.scorer.family))
    helper.set_model_props(model, {"formula": design.formula, **facts})
    with replacing(path) as file:
        file.write(model.SerializeToString())


def _constants(family: Family) -> dict[str, object]:
    """The family's name, and such numbers as the knots of a survival curve, under the model file's keys."""
    numbers = {key: getattr(family, attribute) for key, attribute in keys_of(type(family)).items()}
    return {"name": family.name} | {name: value for name, value in numbers.items() if isinstance(value, float | tuple)}


def _weighted_predictions(
    graph: Graph, design: Design, ensemble: Ensemble, group: list[int], values: dict[str, str]
) -> Iterator[str]:
    """Each member's prediction in the response's units, times its ensemble weight."""
    preprocessor = ensemble.members[group[0]].preprocessor
    parts = [export_operations(one.operations, graph, values[one.column]) for one in preprocessor.layout.features]
    parts = [graph.cast(part, float) for part in parts]
    raw = export_operations(preprocessor.to_raw_inputs, graph, graph("Concat", *parts, axis=1))
    if preprocessor.layout.products.factors.shape[1] > 1:  # a product may overflow
        graph.refusals.append(_any_unit(graph, graph("IsInf", raw)))
    x = export_operations(preprocessor.from_raw_inputs, graph, raw)
    for position in group:
        member = ensemble.members[position]
        if (weight := ensemble.weights[position]) > 0:
            z = export_network(graph, member.network, member.params, x)
            if design.offsets:
                z = graph("Add", z, _offset(graph, design, member, values))
            yield graph("Mul", export_operations(member.output_operations, graph, z), weight)


def _any_unit(graph: Graph, flags: str) -> str:
    return graph("Greater", graph("ReduceSum", graph.cast(flags, float), [1]), 0.0)


def _offset(graph: Graph, design: Design, member: Member, values: dict[str, str]) -> str:
    terms = [
        values[offset.name] if offset.function is None else FUNCTIONS[offset.function](graph, values[offset.name])
        for offset in design.offsets
    ]
    for_each_output = member.preprocessor.response.offset_operation(member.network.family)
    return export_operation(for_each_output, graph, graph("Sum", *terms))


def _declare_outputs(graph: Graph, response: Response, family: Family, outputs: str) -> None:
    if not response.classes:
        prediction = graph("Slice", outputs, [0], [family.width], [1])
        if response.width == 1:
            graph.output("prediction", graph("Squeeze", prediction, [1]), float)
        else:
            graph.output("prediction", prediction, float, response.width)
        if family.extras:
            extras = graph("Slice", outputs, [family.width], [family.predicted], [1])
            graph.output(family.extras, extras, float, family.predicted - family.width)
        return
    if response.width == 1:
        outputs = graph("Concat", graph("Sub", 1.0, outputs), outputs, axis=1)
    labels = response.labels(range(len(response.classes)))
    labels = labels if labels.dtype.kind in "bif" else np.array(list(map(spelling, response.classes)), object)
    # A row without probabilities gets a missing label. Whole numbers and Booleans have none, so there the run fails.
    is_unknown = graph("Squeeze", _any_unit(graph, graph("IsNaN", outputs)), [1])
    position = graph("Where", is_unknown, len(labels), graph("ArgMax", outputs, axis=1, keepdims=0))
    missing = np.array({"O": [""], "f": [np.nan]}.get(labels.dtype.kind, []), labels.dtype)
    graph.output("prediction", graph("Gather", np.append(labels, missing), position), labels.dtype)
    graph.output("probabilities", outputs, float, len(labels))


def read_column(graph: Graph, encoder: Encoder) -> str:
    """Declares a column's input, and parses it as `Encoder.read` does: to numbers, or to codes of levels."""
    if not encoder.name:
        raise DataError("An ONNX input needs a name, but one of the model's columns has none. Name it, and fit again.")
    cells = encoder.name
    if encoder.has_levels and not all(map(_is_double, encoder.levels)):
        graph.input(cells, object, "A level; empty for a gap.")
        codes = graph("Unsqueeze", _read_text(graph, cells, LevelTables(encoder)), [1])
        graph.refusals.append(graph("Equal", codes, REFUSED))
        return graph("Where", graph.refusals[-1], UNSEEN, codes)

    meaning = "A level, with 0 for False and 1 for True" if encoder.has_levels else encoder.unit
    graph.input(cells, float, f"{meaning}; NaN for a gap.")
    values = graph("Unsqueeze", cells, [1])
    graph.refusals.append(graph("IsInf", values))
    if encoder.has_levels:
        return graph("Where", graph("IsNaN", values), GAP, _look_up(graph, values, LevelTables(encoder).numbers, float))
    for gap in encoder.numbers_for_gaps:
        values = graph("Where", graph("Equal", values, gap), np.nan, values)
    return values


def _is_double(level: Label) -> bool:
    return not isinstance(level, str) and abs(level) <= 2**53


def _look_up(graph: Graph, cells: str, codes: dict[str, int] | dict[float, int], dtype: type) -> str:
    return graph(
        "LabelEncoder",
        cells,
        domain="ai.onnx.ml",
        keys_tensor=numpy_helper.from_array(np.array(list(codes) or [np.nan], dtype)),
        values_tensor=numpy_helper.from_array(np.array(list(codes.values()) or [GAP], np.int64)),
        default_tensor=numpy_helper.from_array(np.array([UNSEEN], np.int64)),
    )


def _read_text(graph: Graph, cells: str, tables: LevelTables) -> str:
    """The codes that `tables` give to text.

    ONNX cannot trim text, and lowers its case only with a locale that many machines lack. So a cell that is not in
    `tables.texts` as it stands goes through regular expressions.
    """
    gaps = {text: tables.folded.get(fold_case(text), GAP) for text in _GAPS_AS_TEXT}
    exact = _look_up(graph, cells, gaps | tables.texts, object)
    is_other = graph("Equal", exact, UNSEEN)
    others = graph("Where", is_other, cells, np.array("", object))  # so that most cells cost no matching

    codes = graph.constant(UNSEEN)
    if tables.digits:  # Python also reads other scripts' digits as numbers
        codes = graph("Where", _matches(graph, others, r"\p{Nd}*[^\P{Nd}0-9]\p{Nd}*(?:\.0)?"), REFUSED, codes)
    if tables.doubtful:
        is_covered = _matches(graph, others, tables.covered)
        is_refused = graph("And", _matches(graph, others, tables.doubtful), graph("Not", is_covered))
        codes = graph("Where", is_refused, REFUSED, codes)
    # Each table overrules those before it. The last needs only the texts on which the others would be wrong.
    digits = {rf"0*{value}(?:\.0)?": code for value, code in tables.digits.items()}
    folded = {_in_any_case(key): code for key, code in tables.folded.items()}
    texts = {
        re.escape(text): code
        for text, code in tables.texts.items()
        if code
        != (tables.digits.get(int(text)) if re.fullmatch("[0-9]+", text) else tables.folded.get(fold_case(text)))
    }
    for patterns in (digits, folded, texts):
        codes = _match_codes(graph, others, patterns, codes)
    return graph("Where", is_other, codes, exact)


def _in_any_case(key: str) -> str:
    """The pattern of the texts whose `fold_case` is `key`. RE2 itself neither composes accents nor folds ß to ss."""
    pieces = []
    for piece in re.findall("ss|.", key, re.DOTALL):
        other = "ß" if piece == "ss" else unicodedata.normalize("NFD", piece)
        pieces.append(re.escape(piece) if other == piece else f"(?:{piece}|{re.escape(other)})")
    return f"(?i:{''.join(pieces)})"


def _match_codes(graph: Graph, cells: str, codes: dict[str, int], otherwise: str) -> str:
    """The code of the one pattern that each cell matches.

    The patterns of a batch are numbered from 1. For each bit, one expression matches those whose number has that bit.
    """
    batches: list[list[str]] = []
    for pattern in codes:
        if not batches or len(batches[-1]) == _MAX_ALTERNATIVES or sum(map(len, batches[-1])) > _MAX_PATTERN_LENGTH:
            batches.append([])
        batches[-1].append(pattern)
    for batch in batches:
        number = graph.constant(0)
        for bit in (2**power for power in range(len(batch).bit_length())):
            with_bit = "|".join(pattern for position, pattern in enumerate(batch, 1) if position & bit)
            number = graph("Add", number, graph("Where", _matches(graph, cells, with_bit), bit, 0))
        found = graph("Gather", [UNSEEN, *map(codes.get, batch)], number)
        otherwise = graph("Where", graph("Equal", number, 0), otherwise, found)
    return otherwise


def _matches(graph: Graph, cells: str, pattern: str) -> str:
    return graph("RegexFullMatch", cells, pattern=f"{_SPACES}(?:{pattern}){_SPACES}")
