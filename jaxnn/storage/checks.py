"""Whether the pieces of a model agree with each other, so that a wrong file fails at loading and not in use."""

from typing import Any

import numpy as np

from jaxnn.core.network import Network
from jaxnn.encoders.design import Design
from jaxnn.encoders.encoding import Encoding
from jaxnn.results.fitted import Assessment, Fitted

_PART_KINDS = {
    "number": ("value", "log", "sqrt", "gap"),
    "date": ("value", "gap"),
    "category": ("level", "mean", "gap"),
}


def check_model(model: Any) -> None:
    """Raises a `ValueError` unless `model` is a coherent `Fitted` or `neuralnet` result."""
    if isinstance(model, Fitted):
        _check_fitted(model)
    else:
        _require(hasattr(model, "repetitions"), "contents")
        _check_repetitions(model.repetitions)


def _require(holds: Any, what: str) -> None:
    if not holds:
        raise ValueError(f"its {what} do not fit the rest of the model")


def _require_shape(owner: Any, shape: tuple[int, ...], *fields: str) -> None:
    for field in fields:
        _require(getattr(owner, field).shape == shape, f"values of {type(owner).__name__}.{field}")


def _check_fitted(fitted: Fitted) -> None:
    design, outputs = fitted.design, fitted.design.response.outputs
    _check_design(design)
    for members in fitted.ensemble:
        _check_encoding(members.encoding, design)
        _check_network(members.network, design, outputs)
        _require_shape(members, (len(members.points), members.network.weight_count), "points")
        _require_shape(members, (len(members.points),), "shares", "objectives")
        _require(np.isfinite(members.points[members.shares > 0]).all(), "weights")
    _require(fitted.ensemble and fitted.shares.min() >= 0 and np.isclose(fitted.shares.sum(), 1), "members' shares")
    _require(fitted.scorer.response == design.response, "scores")
    _require_shape(fitted.scorer, (outputs,), "center", "scale")
    _require_shape(fitted.training, (len(fitted.training.status),), "objective", "steps", "status")
    _require_shape(fitted.training, (len(design.columns),), "spreads")
    if fitted.assessment is not None:
        _check_assessment(fitted.assessment, design)


def _check_assessment(assessment: Assessment, design: Design) -> None:
    classes, outputs = len(design.response.classes), design.response.outputs
    _require("network" in assessment.scores and assessment.scores.keys() == assessment.standard_errors.keys(), "scores")
    _require_shape(assessment.diagnostics, (classes, classes) if classes else (0,), "confusion")
    for binned in assessment.diagnostics.binned:
        _require_shape(binned, (len(binned.rows),), "predicted", "residual", "spread")
    _require(len(assessment.noise) in (0, outputs), "intervals")
    for noise in assessment.noise:
        _require_shape(noise, (len(noise.logits),), "quantiles")
        for term in noise.scale.terms:
            _require(0 <= term.feature < len(design.columns) + outputs, "intervals")
            _require_shape(term, (len(term.knots) + 1,), "logs")


def _check_repetitions(state: Any) -> None:
    _check_design(state.columns.design)
    _check_encoding(state.columns.encoding, state.columns.design)
    _check_network(state.network, state.columns.design, len(state.columns.output_names))
    _require_shape(state, (len(state), state.network.weight_count), "weights", "starts")
    _require_shape(state, (state.network.weight_count,), "free")
    _require_shape(state, (len(state),), "error", "reached_threshold", "steps", "status")


def _check_network(network: Network, design: Design, outputs: int) -> None:
    _require((network.sizes[0], network.sizes[-1]) == (len(design.inputs), outputs), "layers")
    _require(all(0 <= j < len(design.inputs) for j in getattr(network, "embedded", ())), "embeddings")


def _check_design(design: Design) -> None:
    _require((design.response.task == "classification") == (len(design.response.classes) > 1), "classes")
    _require(design.columns and all(column.kind in _PART_KINDS for column in design.columns), "columns")
    for part in design.parts:
        _require(0 <= part.column < len(design.columns), "columns")
        column = design.columns[part.column]
        count = {"level": len(column.levels), "mean": design.response.outputs}.get(part.kind, 1)
        _require(part.kind in _PART_KINDS[column.kind] and 0 <= part.index < count, f"inputs from {column.name!r}")
    _require(
        all(product and 0 <= min(product) <= max(product) < len(design.parts) for product in design.inputs), "inputs"
    )
    numbers = {column.name for column in design.columns if column.kind == "number"}
    _require(all(offset.name in numbers for offset in design.offsets), "offsets")


def _check_encoding(encoding: Encoding, design: Design) -> None:
    outputs = design.response.outputs
    _require_shape(encoding, (len(design.parts),), "fill", "varies")
    _require_shape(encoding, (len(design.inputs),), "center", "scale", "active", "numeric")
    _require_shape(encoding, (outputs,), "response_center", "response_scale")
    _require(encoding.limits is None or encoding.limits.shape == (2, len(design.inputs)), "limits")
    _require(len(encoding.seen) == len(encoding.means) == len(design.columns), "levels")
    with_means = {part.column for part in design.parts if part.kind == "mean"}
    for j, column in enumerate(design.columns):
        codes = len(column.levels) + 2
        _require(column.kind != "category" or encoding.seen[j].shape == (codes,), f"levels of {column.name!r}")
        _require(j not in with_means or encoding.means[j].shape == (codes, outputs), f"means of {column.name!r}")
