"""The whole model as one ONNX graph, in doubles: columns, encoding, every member, and the labels."""

import functools
import itertools
import json
import os
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from onnx import helper

import jaxnn
from jaxnn._plumbing.atomic import replacing
from jaxnn.encoders.design import Design
from jaxnn.encoders.encoding import Encoding
from jaxnn.errors import LimitError
from jaxnn.export.onnx_columns import read_column
from jaxnn.export.onnx_graph import OPSETS, Graph
from jaxnn.export.onnx_layers import export_network
from jaxnn.results.fitted import Fitted, Members
from jaxnn.tables.levels import GAP, spelling
from jaxnn.tables.response import Response

MAX_WEIGHTS = 250_000_000  # as doubles, about the 2 GiB that an ONNX file can hold


def write(fitted: Fitted, path: str | os.PathLike[str]) -> None:
    design = fitted.design
    if (count := sum(members.points[members.shares > 0].size for members in fitted.ensemble)) > MAX_WEIGHTS:
        raise LimitError(f"The model has {count:,} weights, and ONNX holds {MAX_WEIGHTS:,}. Use fewer restarts.")
    graph = Graph(reserved=[column.name for column in design.columns])
    values = [read_column(graph, column) for column in design.columns]
    terms = [term for members in fitted.ensemble for term in _weighted_outputs(graph, design, members, values)]
    _declare_outputs(graph, design.response, functools.reduce(functools.partial(graph, "Add"), terms))

    opsets = [helper.make_opsetid(domain, version) for domain, version in OPSETS.items()]
    model = helper.make_model(graph.proto, opset_imports=opsets, ir_version=helper.find_min_ir_version_for(opsets))
    model.producer_name, model.producer_version = "jaxnn", jaxnn.__version__
    facts = {"responses": json.dumps(design.response.names), "classes": json.dumps(design.response.classes)}
    helper.set_model_props(model, {"formula": design.formula, **facts})
    with replacing(path) as file:
        file.write(model.SerializeToString())


def _weighted_outputs(graph: Graph, design: Design, members: Members, values: list[str]) -> Iterator[str]:
    """Each member's outputs in the response's units, times its share."""
    encoding, offset = members.encoding, None
    x = _inputs(graph, design, encoding, values)
    if design.offsets:
        terms = [_transform(graph, values[design.position(one.name)], one.function) for one in design.offsets]
        offset = graph("Div", graph("Sum", *terms), encoding.response_scale)
    for point, share in zip(members.points, members.shares, strict=True):
        if share > 0:
            outputs = export_network(graph, members.network, point, x, offset)
            outputs = graph("Add", graph("Mul", outputs, encoding.response_scale), encoding.response_center)
            yield graph("Mul", graph("Exp", outputs) if encoding.log_response else outputs, share)


def _transform(graph: Graph, values: str, function: str | None) -> str:
    return graph(function.title(), values) if function in ("log", "sqrt") else values


def _inputs(graph: Graph, design: Design, encoding: Encoding, values: list[str]) -> str:
    """`Encoding.inputs`, (rows, inputs)."""
    groups = defaultdict(list)
    for i, part in enumerate(design.parts):
        groups[part.column, part.kind].append(i)
    blocks = [_parts(graph, design, encoding, values[j], positions) for (j, _), positions in groups.items()]
    # Products of fewer parts than the longest are made up with ones, which come last.
    parts = graph("Pad", graph("Concat", *blocks, axis=1), [0, 0, 0, 1], 1.0)
    place = {i: at for at, i in enumerate(itertools.chain(*groups.values()))}
    factors = itertools.zip_longest(*([place[i] for i in product] for product in design.inputs), fillvalue=len(place))
    raw = functools.reduce(functools.partial(graph, "Mul"), (graph("Gather", parts, at, axis=1) for at in factors))
    x = graph("Div", graph("Sub", raw, encoding.center), encoding.scale)
    if encoding.soft_limit:
        x = graph("Min", graph("Max", x, -1e100), 1e100)
        ratio = graph("Mul", x, encoding.numeric / encoding.soft_limit)
        x = graph("Div", x, graph("Sqrt", graph("Add", graph("Mul", ratio, ratio), 1.0)))
    if encoding.limits is not None:
        x = graph("Min", graph("Max", x, encoding.limits[0]), encoding.limits[1])
    return graph("Where", encoding.active, x, 0.0)


def _parts(graph: Graph, design: Design, encoding: Encoding, values: str, positions: list[int]) -> str:
    """Parts of one column and one kind, (rows, parts), filled in where they are unknown."""
    first, indices = design.parts[positions[0]], [design.parts[i].index for i in positions]
    if design.columns[first.column].kind == "category":
        known = graph("Gather", encoding.seen[first.column], values)
        if first.kind == "mean":
            block = graph("Gather", encoding.means[first.column][:, indices], graph("Squeeze", values, [1]))
        else:
            block = graph.cast(graph("Equal", values, [GAP] if first.kind == "gap" else indices), float)
    elif first.kind == "gap":
        known, block = graph.constant(True), graph.cast(graph("IsNaN", values), float)
    else:
        known, block = graph("Not", graph("IsNaN", values)), _transform(graph, values, first.kind)
    return graph("Where", graph("And", known, encoding.varies[positions]), block, encoding.fill[positions])


def _declare_outputs(graph: Graph, response: Response, outputs: str) -> None:
    if not response.classes:
        if response.outputs == 1:
            graph.output("prediction", graph("Squeeze", outputs, [1]), float)
        else:
            graph.output("prediction", outputs, float, response.outputs)
        return
    if response.outputs == 1:
        outputs = graph("Concat", graph("Sub", 1.0, outputs), outputs, axis=1)
    labels = response.labels(range(len(response.classes)))
    labels = labels if labels.dtype.kind in "bif" else np.array(list(map(spelling, response.classes)), object)
    graph.output("prediction", graph("Gather", labels, graph("ArgMax", outputs, axis=1, keepdims=0)), labels.dtype)
    graph.output("probabilities", outputs, float, len(labels))
