"""Turns a table into inputs and targets as R's `model.matrix` does: nothing is scaled or imputed."""

from dataclasses import replace

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from jaxnn._utils.messages import listing, warn
from jaxnn.data.formula import Expression, Formula, Variable, parse
from jaxnn.data.frames import Names, Table, as_frame
from jaxnn.data.levels import Label, is_gap, spelling
from jaxnn.data.target import CLASSIFICATION, REGRESSION
from jaxnn.errors import DataError, FormulaError, LimitError
from jaxnn.features.base import Form
from jaxnn.features.dataset import Dataset
from jaxnn.features.design import Predictors, learn_design, reason_to_skip
from jaxnn.features.layout import Layout, make_layout
from jaxnn.features.preprocessor import fit_preprocessor, unscaled_response
from jaxnn.fitted.record import Columns
from jaxnn.ops import Products


def read_inputs(columns: Columns, data: Table) -> tuple[np.ndarray, pd.Index]:
    """Encodes new data, and returns the inputs, (rows, inputs), with the table's index."""
    predictors = _require_complete(columns.design.predictors(data))
    return columns.preprocessor.inputs(predictors).T, predictors.index


def learn_columns(text: str, data: Table) -> tuple[Columns, np.ndarray, np.ndarray]:
    """Learns the encoding of a formula's columns, and returns it with the table's inputs and targets."""
    formula = parse(text)
    table = as_frame(data)
    if formula.offsets:
        raise FormulaError("neuralnet takes no offset. Use jaxnn.fit, or add the column as a predictor.")
    names = Names(table.columns, FormulaError)
    responses = [table[names.find(variable.name)] for variable in formula.responses]
    if formula.has_dot:
        dot = _dot_terms(table, names, {cells.name for cells in responses})
        formula = replace(formula, right=_replace_dot(formula.right, dot), has_dot=not dot.operands)
    design = learn_design(formula, table, task=_task(formula, responses), keeps_rare_levels=True)
    y, known = design.targets(table)
    for cells in responses:
        _require_values(str(cells.name), cells.isna().to_numpy(), table.index)
    _require_values(" + ".join(design.response.names), ~known, table.index)
    predictors = _require_complete(design.predictors(table))
    layout = _without_first_levels(make_layout(predictors, most_indicators=len(table) + 1, is_exact=True), predictors)
    dataset = Dataset(predictors, y, np.ones(len(y)))
    preprocessor, _ = fit_preprocessor(layout, dataset, unscaled_response(y.shape[1]), scale=False)
    # A column that is constant here still feeds the network, as in R.
    fill = replace(preprocessor.fill, is_constant=np.zeros(len(layout.part_names), bool))
    preprocessor = replace(
        preprocessor, fill=fill, standardise=replace(preprocessor.standardise, scale=np.ones(len(layout)))
    )

    if classes := design.response.classes:
        order = sorted(range(len(classes)), key=lambda k: (isinstance(classes[k], str), classes[k]))
        y = np.equal.outer(design.response.codes(y), order).astype(float)
        labels = tuple(classes[k] for k in order)
        columns = Columns(design, preprocessor, tuple(map(spelling, labels)), labels)
    else:
        is_boolean = bool(formula.responses[0].comparison) or infer_dtype(responses[0]) == "boolean"
        columns = Columns(
            design, preprocessor, design.response.names, _indicator_labels(y, design.response.names, is_boolean)
        )
    return columns, preprocessor.inputs(predictors).T, y


def _task(formula: Formula, responses: list[pd.Series]) -> str:
    """Classification for a factor: text or categories. Numbers, Booleans and comparisons are numeric outputs."""

    def is_factor(variable: Variable, cells: pd.Series) -> bool:
        if variable.comparison or variable.function:
            return variable.function == "factor" and not variable.comparison
        return infer_dtype(cells) in ("string", "categorical", "mixed", "mixed-integer")

    factors = [v.name for v, cells in zip(formula.responses, responses, strict=True) if is_factor(v, cells)]
    if factors and len(responses) > 1:
        raise FormulaError(f"The response {factors[0]!r} holds classes, so it must stand alone on the left of the ~.")
    return CLASSIFICATION if factors else REGRESSION


def _dot_terms(table: pd.DataFrame, names: Names, responses: set[object]) -> Expression:
    """The terms that `.` stands for: every other column, except identifiers and free text."""
    others = [name for name in table.columns if name not in responses]
    all_rows = np.ones(len(table), bool)
    kept = []
    for name in others:
        cells = table[names.find(name)]
        if cells.dtype.kind not in "iufb" and len(cells) and (reason := reason_to_skip(cells, all_rows, others, ())):
            warn(f"The . in the formula leaves out {name!r}, which {reason}.")
        else:
            kept.append(("+", Variable(name)))
    return Expression(tuple(kept))


def _replace_dot(node: Expression, dot: Expression) -> Expression:
    if not node.operands:
        return dot
    operands = ((sign, part if isinstance(part, Variable) else _replace_dot(part, dot)) for sign, part in node.operands)
    return Expression(tuple(operands))


def _without_first_levels(layout: Layout, predictors: Predictors) -> Layout:
    """Applies R's treatment contrasts: drops each predictor's first level, for which the intercept stands."""
    is_first = []
    for feature in layout.features:
        levels = len(predictors.design.encoder(feature.column).levels)
        if levels and feature.form is not Form.INDICATOR:
            raise LimitError(
                f"{feature.column!r} has {levels:,} levels, too many to give each an input. "
                "Merge its rare levels, or use jaxnn.fit."
            )
        is_first += [levels > 1 and part == 0 for part in range(len(feature.names))]
    factors = layout.products.factors
    is_dropped = np.array(is_first)[factors[:, 0]] & (factors[:, 1:] < 0).all(1)
    return replace(layout, products=Products(factors[~is_dropped]))


def _indicator_labels(y: np.ndarray, names: tuple[str, ...], is_boolean: bool) -> tuple[Label, ...]:
    """The class labels of a numeric response that is binary or one-hot. Any other response has none."""
    if not np.isin(y, (0, 1)).all():
        return ()
    if len(names) == 1:
        return (False, True) if is_boolean else (0, 1)
    return names if (y.sum(1) == 1).all() else ()


def _require_complete(predictors: Predictors) -> Predictors:
    for column, values in zip(predictors.design.columns, predictors.values, strict=True):
        _require_values(column, is_gap(values), predictors.index)
    return predictors


def _require_values(name: str, gaps: np.ndarray, index: pd.Index) -> None:
    if gaps.any():
        raise DataError(
            f"{name!r} is missing in the row{'s' * int(gaps.sum() > 1)} with index {listing(index[gaps].tolist())}. "
            "Drop those rows or fill them in, or use jaxnn.fit, which handles missing values."
        )
