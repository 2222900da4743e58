"""Translates format 1, a dump of the classes of jaxnn 0.1.0, into the terms of the schema.

Its tree holds JSON's own scalars, lists, and these: {"float": "nan"}, {"dict": [[key, value], ...]},
{"array": entry}, {"class": name, "fields": {...}}, {"builtin": "ce"}, {"loss": name} and
{"activation": name, "probe": [...]}. Nothing here is trusted: the result is held against the schema like any file.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from jaxnn.data.formula import Variable
from jaxnn.data.levels import GAP, spelling
from jaxnn.features.layout import as_products

Tree: TypeAlias = dict[str, Any]


def upgrade(root: object, fetch: Callable[[str], np.ndarray]) -> Tree:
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
    taming = []
    if old["soft_limit"]:
        taming.append(_operation("soften", limit=np.where(old["numeric"], old["soft_limit"], np.inf)))
    if old["limits"] is not None:
        taming.append(_operation("clip", low=old["limits"][0], high=old["limits"][1]))
    return {
        "features": features,
        "fill": old["fill"][order],
        "is_constant": ~old["varies"][order],
        "factors": as_products([[moved_to[part] for part in product] for product in design["inputs"]]).factors,
        "center": old["center"],
        "scale": np.where(old["active"], old["scale"], np.inf),
        "taming": taming,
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
