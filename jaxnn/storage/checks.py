"""Whether the pieces of a model agree with each other, so that a wrong file fails at loading and not in use."""

import numpy as np
import pandas as pd

from jaxnn.core.ending import Status
from jaxnn.core.network import Network
from jaxnn.core.predict import predict
from jaxnn.encoders.design import Design, Predictors
from jaxnn.encoders.encoder import Encoder
from jaxnn.encoders.encoding import Encoding
from jaxnn.results.assessment import Assessment
from jaxnn.results.fitted import Fitted
from jaxnn.results.repetitions import Repetitions
from jaxnn.tables.levels import GAP, UNSEEN
from jaxnn.tables.response import CLASSIFICATION


def check_model(model: Fitted | Repetitions) -> None:
    """Raises an error unless `model` is coherent."""
    with np.errstate(all="ignore"):
        if isinstance(model, Fitted):
            _check_fitted(model)
        else:
            _check_repetitions(model)


def _require(holds: object, what: str) -> None:
    if not holds:
        raise ValueError(f"its {what} do not fit the rest of the model")


def _require_shape(owner: object, shape: tuple[int, ...], *fields: str) -> None:
    for field in fields:
        _require(getattr(owner, field).shape == shape, f"values of {type(owner).__name__}.{field}")


def _check_fitted(fitted: Fitted) -> None:
    design = fitted.design
    width = design.response.width
    _check_design(design)
    for members in (*fitted.ensemble, *fitted.fold_networks):
        _require_shape(members, (len(members.points), members.network.weight_count), "points")
        _require_shape(members, (len(members.points),), "shares", "objectives")
        _require(np.isfinite(members.points[members.shares > 0]).all(), "weights")
        _check_network(members.network, members.encoding, design, width)
    _require(fitted.ensemble and fitted.shares.min() >= 0 and np.isclose(fitted.shares.sum(), 1), "members' shares")
    _require(fitted.scorer.family.classifies == bool(design.response.classes), "scores")
    _require_shape(fitted.scorer, (width,), "center", "scale")
    ending = fitted.training.ending
    _require_shape(ending, (len(ending.status),), *ending._fields)
    _require(np.isin(ending.status, list(Status)).all(), "endings")
    _require_shape(fitted.training, (len(design.columns),), "spreads")
    if fitted.assessment is not None:
        _check_assessment(fitted.assessment, design)


def _check_assessment(assessment: Assessment, design: Design) -> None:
    classes = len(design.response.classes)
    width = design.response.width
    _require("network" in assessment.scores and assessment.scores.keys() == assessment.standard_errors.keys(), "scores")
    _require_shape(assessment.diagnostics, (classes, classes) if classes else (0,), "confusion")
    if (tally := assessment.diagnostics.tally) is not None:
        _require(classes == 2 and len(tally.thresholds), "thresholds")
        _require_shape(tally, (len(tally.thresholds),), "thresholds", "events", "others")
        _require_shape(tally, (1,), "average_precision")
    for binned in assessment.diagnostics.binned:
        _require_shape(binned, (len(binned.rows),), "predicted", "residual", "spread")
    _require(len(assessment.noise) in (0, width), "intervals")
    for noise in assessment.noise:
        _require_shape(noise, (len(noise.logits),), "quantiles")
        for term in noise.scale.terms:
            _require(0 <= term.feature < len(design.columns) + width, "intervals")
            _require_shape(term, (len(term.knots) + 1,), "logs")
    if (misfit := assessment.misfit) is not None:
        _require_shape(misfit, (len(misfit.knots),), "columns", "knots", "rows")
        _require_shape(misfit, (len(misfit.knots), width), "means", "errors")
        is_finite = all(np.isfinite(values).all() for values in (misfit.knots, misfit.means, misfit.errors))
        _require(is_finite and (misfit.rows > 0).all(), "bands")


def _check_repetitions(state: Repetitions) -> None:
    columns = state.columns
    _check_design(columns.design)
    _require_shape(state, (len(state), state.network.weight_count), "points", "starts")
    _require_shape(state, (state.network.weight_count,), "free")
    _require_shape(state.ending, (len(state),), *state.ending._fields)
    _check_network(state.network, columns.encoding, columns.design, len(columns.output_names))


def _check_design(design: Design) -> None:
    _require((design.response.task == CLASSIFICATION) == (len(design.response.classes) > 1), "classes")
    _require(design.encoders and len(design.extents) in (0, len(design.encoders)), "columns")
    numbers = {encoder.name for encoder in design.encoders if not encoder.has_levels}
    _require(all(variable.name in numbers for variable in (*design.offsets, *design.transformed)), "terms")


def _extremes(encoder: Encoder) -> np.ndarray:
    """Parsed values that reach both ends of any table by level."""
    if encoder.has_levels:
        return np.array([UNSEEN, GAP, len(encoder.levels) - 1], np.int32)
    return np.array([np.nan, 1.0, 2.0])


def _check_network(net: Network, encoding: Encoding, design: Design, width: int) -> None:
    """By running it on a few rows, since each kind of operation and layer has its own rules."""
    layout = encoding.layout
    rows = Predictors(design, tuple(map(_extremes, design.encoders)), pd.RangeIndex(3))
    for feature in layout.features:
        shape = feature(rows.column(feature.column)).shape
        _require(shape == (len(feature.names), len(rows)), f"inputs from {feature.column!r}")
    _require_shape(encoding.fill, (len(layout.part_names),), "value", "is_constant")
    _require_shape(encoding.standardise, (len(layout),), "center", "scale")
    _require_shape(encoding.response, (design.response.width,), "center", "scale")
    _require((net.sizes[0], net.family.width) == (len(layout), width), "layers")
    predict(net, np.zeros((1, net.weight_count)), encoding.inputs(rows))
