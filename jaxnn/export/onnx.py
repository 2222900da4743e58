"""The whole model as one ONNX graph, in doubles: columns, encoding, every member, and the labels."""

import functools
import json
import os
from collections.abc import Iterator
from dataclasses import fields

import numpy as np
from onnx import helper

import jaxnn
from jaxnn._utils.files import replacing
from jaxnn.data.levels import spelling
from jaxnn.data.target import Response
from jaxnn.ensemble.member import Ensemble, Member
from jaxnn.errors import LimitError
from jaxnn.export.onnx_ops import (
    FUNCTIONS,
    OPSETS,
    Graph,
    export_network,
    export_operation,
    export_operations,
    read_column,
)
from jaxnn.families import Family
from jaxnn.features.design import Design
from jaxnn.fitted.record import Fitted

MAX_WEIGHTS = 250_000_000  # as doubles, about the 2 GiB that an ONNX file can hold


def write(fitted: Fitted, path: str | os.PathLike[str]) -> None:
    design = fitted.design
    ensemble = fitted.ensemble
    if (count := np.dot([one.network.weight_count for one in ensemble.members], ensemble.weights > 0)) > MAX_WEIGHTS:
        raise LimitError(f"The model has {count:,} weights, and ONNX holds {MAX_WEIGHTS:,}. Use fewer restarts.")
    graph = Graph(reserved=design.columns)
    values = {encoder.name: read_column(graph, encoder) for encoder in design.encoders}
    terms = [
        term for group in ensemble.groups for term in _weighted_predictions(graph, design, ensemble, group, values)
    ]
    _declare_outputs(
        graph, design.response, fitted.scorer.family, functools.reduce(functools.partial(graph, "Add"), terms)
    )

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
    """Its name, and such numbers as the knots of a survival curve."""
    numbers = {field.name: getattr(family, field.name) for field in fields(family)}
    return {"name": family.name} | {name: value for name, value in numbers.items() if isinstance(value, float | tuple)}


def _weighted_predictions(
    graph: Graph, design: Design, ensemble: Ensemble, group: list[int], values: dict[str, str]
) -> Iterator[str]:
    """Each member's prediction in the response's units, times its share."""
    preprocessor = ensemble.members[group[0]].preprocessor
    parts = [export_operations(one.operations, graph, values[one.column]) for one in preprocessor.layout.features]
    parts = [graph.cast(part, float) for part in parts]
    x = export_operations(
        (*preprocessor.to_raw_inputs, *preprocessor.from_raw_inputs), graph, graph("Concat", *parts, axis=1)
    )
    for position in group:
        member = ensemble.members[position]
        if (share := ensemble.weights[position]) > 0:
            z = export_network(graph, member.network, member.params, x)
            if design.offsets:
                z = graph("Add", z, _offset(graph, design, member, values))
            yield graph("Mul", export_operations(member.output_operations, graph, z), share)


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
    graph.output("prediction", graph("Gather", labels, graph("ArgMax", outputs, axis=1, keepdims=0)), labels.dtype)
    graph.output("probabilities", outputs, float, len(labels))
