"""Migrations of the model file: each translates the tree of one released format into that of the next.

Nothing here is trusted: the result is held against the schema like any file.

Format 1 is a dump of classes. Its tree holds JSON's own scalars, lists, and these: {"float": "nan"},
{"dict": [[key, value], ...]}, {"array": entry}, {"class": name, "fields": {...}}, {"builtin": "ce"}, {"loss": name} and
{"activation": name, "probe": [...]}. Format 2 holds each network's parameters as one flat row.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from jaxnn.data.formula import Variable
from jaxnn.data.levels import GAP, spelling
from jaxnn.features.layout import as_products

Tree: TypeAlias = dict[str, Any]


def from_format_1(root: object, fetch: Callable[[str], np.ndarray]) -> Tree:
    old = _plain(root, fetch)
    return _neuralnet(old["repetitions"]) if "repetitions" in old else _model(old)


def _plain(node: object, fetch: Callable[[str], np.ndarray]) -> Any:
    """The tree without its tags."""
    match node:
        case list():
            return [_plain(one, fetch) for one in node]
        case {"float": str()}:
            return None
        case {"array": str(name)}:
            return fetch(name)
        case {"dict": list(pairs)}:
            return {key: _plain(value, fetch) for key, value in pairs}
        case {"class": str(), "fields": dict(fields)}:
            return {name: _plain(value, fetch) for name, value in fields.items()}
        case {"activation": name, "probe": list(values)}:
            return {"name": name, "values": np.array(values, float)}
    return node


def _only(old: Tree, *names: str) -> Tree:
    return {name: old[name] for name in names}


def _model(old: Tree) -> Tree:
    design = old["design"]
    scorer = old["scorer"]
    training = dict(old["training"])
    ending = {name: training.pop(name) for name in ("objective", "steps", "status")}
    ending["largest_gradient"] = np.full(len(ending["steps"]), np.nan)
    family = _family(scorer["loss"], len(scorer["center"]), bool(design["response"]["classes"]))
    ensemble = [
        members | {"network": _network(members["network"]), "encoding": _encoding(members["encoding"], design)}
        for members in old["ensemble"]
    ]
    assessment = old["assessment"]
    if assessment is not None:
        assessment = assessment | {"trained_share": 1 - 1 / max(assessment["folds"], 2), "folds_cover_rows": True}
    if not old["is_plain"]:  # each entry's networks were stored fold by fold
        ensemble = [members | {"fold": position % assessment["folds"]} for position, members in enumerate(ensemble)]
    return {
        "type": "model",
        "design": _design(design),
        "scoring": {"family": family, **_only(scorer, "center", "scale", "class_weights")},
        "ensemble": ensemble,
        "training": training | {"ending": ending},
        "is_plain": old["is_plain"],
        "assessment": assessment,
    }


def _neuralnet(old: Tree) -> Tree:
    columns = old["columns"]
    ending = {"objective": old["error"], "largest_gradient": old["reached_threshold"], **_only(old, "steps", "status")}
    return {
        "type": "neuralnet",
        "design": _design(columns["design"]),
        "encoding": _encoding(columns["encoding"], columns["design"]),
        "network": _network(old["network"]),
        "points": old["weights"],
        "ending": ending,
        **_only(columns, "output_names", "labels"),
        **_only(old, "linear_output", "likelihood", "rows", "free", "starts"),
    }


def _design(old: Tree) -> Tree:
    return {
        "encoders": [_encoder(column) for column in old["columns"]],
        "terms": _terms(old),
        "offered": old["candidates"],
        **_only(old, "formula", "response", "offsets", "left_out", "missing"),
    }


def _encoder(column: Tree) -> Tree:
    old = column["notation"]
    conventions = {"decimal": old["decimal"], "order": {True: "dmy", False: "mdy", None: None}[old["dayfirst"]]}
    notation = {"missing": old["missing"], "conventions": conventions}
    return {"kind": column["kind"], "fields": {"notation": notation, **_only(column, "name", "levels")}}


def _terms(design: Tree) -> list[list[Tree]]:
    """Format 1 kept only the inputs that the terms made."""

    def variable(part: Tree) -> tuple[str, str | None]:
        return design["columns"][part["column"]]["name"], part["kind"] if part["kind"] in ("log", "sqrt") else None

    products = ([design["parts"][position] for position in product] for product in design["inputs"])
    terms = dict.fromkeys(tuple(map(variable, parts)) for parts in products if parts[0]["kind"] != "gap")
    return [[{"name": name, "function": function} for name, function in term] for term in terms]


def _family(loss: object, width: int, has_classes: bool) -> Tree:
    fields: Tree = {"width": width}
    family: Tree = {"name": loss, "fields": fields, "on_probabilities": has_classes}
    match loss:
        case "cross_entropy" if width == 1:
            family["name"] = "binary_cross_entropy"
        case float(level):
            family["name"] = "quantile"
            fields["level"] = level
        case {"builtin": "ce"}:
            family["name"] = "cross_entropy_of_outputs"
        case {"loss": name}:
            family |= {"name": "own", "own_function": name}
            fields["is_standardised"] = True
    return family


def _network(old: Tree) -> Tree:
    has_softmax = old["output_activation"] == "softmax"
    is_embedded = "embedded" in old
    return {
        "kind": "embedded" if is_embedded else "plain",
        "output_activation": "identity" if has_softmax else old["output_activation"],
        "family": _family(old["loss"], old["sizes"][-1], has_softmax),
        "fields": _only(old, "embedded", "width") if is_embedded else {},
        **_only(old, "sizes", "activation", "penalty", "shortcuts"),
    }


def _encoding(old: Tree, design: Tree) -> Tree:
    """The parts of one column and one kind become a feature."""
    groups = defaultdict(list)
    for position, part in enumerate(design["parts"]):
        groups[part["column"], part["kind"]].append(position)
    order = [position for positions in groups.values() for position in positions]
    moved_to = {position: place for place, position in enumerate(order)}
    features = [
        _feature(old, design, column, kind, [design["parts"][position]["index"] for position in positions])
        for (column, kind), positions in groups.items()
    ]
    clipping = []
    if old["soft_limit"]:
        clipping.append(_operation("soften", limit=np.where(old["numeric"], old["soft_limit"], np.inf)))
    if old["limits"] is not None:
        clipping.append(_operation("clip", low=old["limits"][0], high=old["limits"][1]))
    return {
        "features": features,
        "fill": old["fill"][order],
        "is_constant": ~old["varies"][order],
        "factors": as_products([[moved_to[part] for part in product] for product in design["inputs"]]).factors,
        "center": old["center"],
        "scale": np.where(old["active"], old["scale"], np.inf),
        "taming": clipping,
        "response": {
            "center": old["response_center"],
            "scale": old["response_scale"],
            "is_logged": old["log_response"],
        },
    }


def _feature(encoding: Tree, design: Tree, position: int, kind: str, indices: list[int]) -> Tree:
    column = design["columns"][position]
    name = column["name"]
    seen = encoding["seen"][position]

    def feature(names: list[str], form: str, *operations: Tree) -> Tree:
        return {"column": name, "names": names, "form": form, "operations": operations}

    match column["kind"], kind:
        case "number" | "date", "value":
            return feature([name], "number")
        case "number", "log" | "sqrt":
            return feature([f"{kind}({name})"], "number", _operation("apply", function=kind))
        case "number" | "date", "gap":
            return feature([f"missing({name})"], "indicator", _operation("apply", function="is_gap"))
        case "category", "gap":
            return feature(
                [f"missing({name})"], "indicator", _operation("indicators", codes=np.array([GAP]), known=seen)
            )
        case "category", "level":
            names = [f"{name}[{spelling(column['levels'][index])}]" for index in indices]
            return feature(names, "indicator", _operation("indicators", codes=np.array(indices), known=seen))
        case "category", "mean":
            means = encoding["means"][position]
            response = design["response"]
            outputs = response["classes"][-means.shape[1] :] or [Variable(**one).label for one in response["variables"]]
            names = [f"mean({spelling(outputs[index])} | {name})" for index in indices]
            return feature(
                names, "score", _operation("lookup", table=np.where(seen[:, None], means[:, indices], np.nan))
            )
    raise ValueError(f"its inputs from {name!r} are of an unknown kind")


def _operation(kind: str, **fields: object) -> Tree:
    return {"kind": kind, "fields": fields}


def from_format_2(old: Tree, fetch: Callable[[str], np.ndarray]) -> Tree:
    if old["type"] == "neuralnet":
        columns = _only(old, "design", "output_names", "labels") | {"preprocessor": _preprocessor(old["encoding"])}
        kept = _only(old, "type", "network", "linear_output", "likelihood", "rows", "free", "starts")
        return kept | {"columns": columns, "weights": old["points"], "termination": old["ending"]}
    before_refit = _ensemble(old["fold_networks"], fetch) if old.get("fold_networks") else None
    assessment = old["assessment"]
    return {
        **_only(old, "type", "design", "is_plain"),
        "scorer": old["scoring"] | {"response": old["design"]["response"]},
        "ensemble": _ensemble(old["ensemble"], fetch) | {"before_refit": before_refit},
        "training": _training(old["training"], old["is_plain"], old["design"]),
        "assessment": assessment and _renamed(assessment, misfit="binned_residuals"),
    }


def _renamed(old: Tree, **names: str) -> Tree:
    return {names.get(key, key): value for key, value in old.items()}


def _training(old: Tree, is_plain: bool, design: Tree) -> Tree:
    """Format 2 has the settings only as they were typed."""
    given = old["given"]
    names = [encoder["fields"]["name"] for encoder in design["encoders"]]
    fold_kind = "random" if given.get("folds", "5").isdecimal() else "given"
    kept = {key: value for key, value in old.items() if key != "spreads"}  # the steps of finite differences
    return _renamed(kept, ending="termination") | {
        "candidates": old["candidates"] if is_plain else _renamed(old["candidates"], recipe="learner", share="weight"),
        "notes": _renamed(old.get("notes", {}), Vectors="Embeddings"),
        "fold_kind": "forward" if "time" in given else fold_kind,
        "time_column": next((name for name in names if repr(name) == given.get("time")), None),
        "is_balanced": given.get("class_weight") == repr("balanced"),
    }


def _preprocessor(old: Tree) -> Tree:
    return {
        "layout": {"features": old["features"], "products": _operation("products", factors=old["factors"])},
        "fill": _operation("fill", value=old["fill"], is_constant=old["is_constant"]),
        "standardise": _operation("standardise", center=old["center"], scale=old["scale"]),
        "clipping": old["taming"],
        "response": old["response"],
    }


def _ensemble(groups: list[Tree], fetch: Callable[[str], np.ndarray]) -> Tree:
    def group(old: Tree) -> Tree:
        rows = fetch(old["points"]) if isinstance(old["points"], str) else old["points"]
        return {
            **_only(old, "network", "objectives"),
            "preprocessor": _preprocessor(old["encoding"]),
            "fold": old.get("fold"),
            "params": _split_rows(rows, _shapes_in_format_2(old["network"])),
            "weights": old["shares"],
        }

    return {"groups": list(map(group, groups)), "before_refit": None}


def _split_rows(rows: np.ndarray, layers: list[dict[str, tuple[int, ...]]]) -> list[dict[str, np.ndarray]]:
    """The arrays of each layer. What is left of a row are the family's shared parameters."""
    params: list[dict[str, np.ndarray]] = []
    for shapes in layers:
        params.append({})
        for name, shape in shapes.items():
            taken, rows = np.split(rows, [math.prod(shape)], axis=1)
            params[-1][name] = taken.reshape(len(rows), *shape)
    return [*params, {"shared": rows}] if rows.size else params


def _shapes_in_format_2(network: Tree) -> list[dict[str, tuple[int, ...]]]:
    """Each layer's arrays, in the order in which they stand in a row."""

    def dense(inputs: int, units: int) -> dict[str, tuple[int, ...]]:
        return {"b": (units,), "w": (units, inputs)}

    sizes = network["sizes"]
    if network["kind"] == "plain":
        return list(map(dense, itertools.accumulate(sizes) if network["shortcuts"] else sizes, sizes[1:]))
    fields = {"ramps": 24, "groupings": 0, "cells": 0, "vector_width": 0} | network["fields"]
    inputs, *hidden, outputs = sizes
    numbers = inputs - fields["groupings"]
    embedded = len(fields["embedded"])
    first = {
        "gain": (numbers,),
        "level": (embedded, fields["width"]),
        "mix": (embedded, fields["width"], fields["ramps"]),
        "shift": (embedded, fields["ramps"]),
        "slope": (embedded, fields["ramps"]),
    }
    if fields["groupings"]:
        first = {"dropout": (fields["cells"],), **first, "table": (fields["cells"], fields["vector_width"])}
    direct = numbers + fields["groupings"] * fields["vector_width"]
    widths = [direct + embedded * fields["width"], *hidden]
    layers = [first, {"w": (outputs, direct)}]
    for below, units in itertools.pairwise(widths):
        layers += [dense(below, units), {"sharpness": (1,)}]
    return [*layers, dense(widths[-1], outputs)]


MIGRATIONS = {1: from_format_1, 2: from_format_2}
