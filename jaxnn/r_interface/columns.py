"""A table as R's `neuralnet` reads it: nothing is scaled, guessed or filled in."""

from dataclasses import replace

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from jaxnn._plumbing.warn import warn
from jaxnn._plumbing.wording import listing
from jaxnn.encoders.cases import Cases
from jaxnn.encoders.design import Predictors
from jaxnn.encoders.encoder import Form
from jaxnn.encoders.encoding import learn_encoding, unscaled_response
from jaxnn.encoders.identifiers import reason_to_skip
from jaxnn.encoders.layout import Layout, lay_out
from jaxnn.encoders.learn import learn_design
from jaxnn.errors import DataError, FormulaError, LimitError
from jaxnn.results.repetitions import Columns
from jaxnn.tables.formula import Expression, Formula, Variable
from jaxnn.tables.frames import Names, Table, as_frame
from jaxnn.tables.grammar import parse
from jaxnn.tables.levels import Label, is_gap, spelling
from jaxnn.tables.operations import Products
from jaxnn.tables.response import CLASSIFICATION, REGRESSION


def read_inputs(columns: Columns, data: Table) -> tuple[np.ndarray, pd.Index]:
    """New data as (rows, inputs), and its index."""
    predictors = _complete(columns.design.predictors(data))
    return columns.encoding.inputs(predictors).T, predictors.index


def learn_columns(text: str, data: Table) -> tuple[Columns, np.ndarray, np.ndarray]:
    """The columns of a formula, with the table's inputs and targets."""
    formula = parse(text)
    table = as_frame(data)
    if formula.offsets:
        raise FormulaError("neuralnet takes no offset. Use jaxnn.fit, or add the column as a predictor.")
    names = Names(table.columns, FormulaError)
    responses = [table[names.find(variable.name)] for variable in formula.responses]
    if formula.has_dot:
        dot = _dot(table, names, {cells.name for cells in responses})
        formula = replace(formula, right=_expand(formula.right, dot), has_dot=not dot.operands)
    design = learn_design(formula, table, task=_task(formula, responses))
    y, known = design.targets(table)
    for cells in responses:
        _require_values(str(cells.name), cells.isna().to_numpy(), table.index)
    _require_values(" + ".join(design.response.names), ~known, table.index)
    predictors = _complete(design.predictors(table))
    layout = _without_first_levels(lay_out(predictors, most_indicators=len(table) + 1, is_exact=True), predictors)
    cases = Cases(predictors, y, np.ones(len(y)))
    encoding, _ = learn_encoding(layout, cases, unscaled_response(y.shape[1]), scale=False)
    # A column that is constant here still feeds the network, as in R.
    fill = replace(encoding.fill, is_constant=np.zeros(len(layout.part_names), bool))
    encoding = replace(encoding, fill=fill, standardise=replace(encoding.standardise, scale=np.ones(len(layout))))

    if classes := design.response.classes:
        order = sorted(range(len(classes)), key=lambda k: (isinstance(classes[k], str), classes[k]))
        y = np.equal.outer(design.response.codes(y), order).astype(float)
        labels = tuple(classes[k] for k in order)
        columns = Columns(design, encoding, tuple(map(spelling, labels)), labels)
    else:
        is_boolean = bool(formula.responses[0].comparison) or infer_dtype(responses[0]) == "boolean"
        columns = Columns(design, encoding, design.response.names, _indicated(y, design.response.names, is_boolean))
    return columns, encoding.inputs(predictors).T, y


def _task(formula: Formula, responses: list[pd.Series]) -> str:
    """Only text and categories are classes. Numbers, Booleans and comparisons are outputs as they stand."""

    def is_factor(variable: Variable, cells: pd.Series) -> bool:
        if variable.comparison or variable.function:
            return variable.function == "factor" and not variable.comparison
        return infer_dtype(cells) in ("string", "categorical", "mixed", "mixed-integer")

    factors = [v.name for v, cells in zip(formula.responses, responses, strict=True) if is_factor(v, cells)]
    if factors and len(responses) > 1:
        raise FormulaError(f"The response {factors[0]!r} holds classes, so it must stand alone on the left of the ~.")
    return CLASSIFICATION if factors else REGRESSION


def _dot(table: pd.DataFrame, names: Names, responses: set[object]) -> Expression:
    """What `.` stands for: every other column, but for text that only names the rows."""
    others = [name for name in table.columns if name not in responses]
    everywhere = np.ones(len(table), bool)
    kept = []
    for name in others:
        cells = table[names.find(name)]
        if cells.dtype.kind not in "iufb" and len(cells) and (reason := reason_to_skip(cells, everywhere, others, ())):
            warn(f"The . in the formula leaves out {name!r}, which {reason}.")
        else:
            kept.append(("+", Variable(name)))
    return Expression(tuple(kept))


def _expand(node: Expression, dot: Expression) -> Expression:
    if not node.operands:
        return dot
    operands = ((sign, part if isinstance(part, Variable) else _expand(part, dot)) for sign, part in node.operands)
    return Expression(tuple(operands))


def _without_first_levels(layout: Layout, predictors: Predictors) -> Layout:
    """R's treatment contrasts: the intercept stands for a predictor's first level, so each weight is identified."""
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


def _indicated(y: np.ndarray, names: tuple[str, ...], is_boolean: bool) -> tuple[Label, ...]:
    """The classes of numeric responses that are indicators: one of 0 and 1, or several with a single 1 in each row."""
    if not np.isin(y, (0, 1)).all():
        return ()
    if len(names) == 1:
        return (False, True) if is_boolean else (0, 1)
    return names if (y.sum(1) == 1).all() else ()


def _complete(predictors: Predictors) -> Predictors:
    for column, values in zip(predictors.design.columns, predictors.values, strict=True):
        _require_values(column, is_gap(values), predictors.index)
    return predictors


def _require_values(name: str, gaps: np.ndarray, index: pd.Index) -> None:
    if gaps.any():
        raise DataError(
            f"{name!r} is missing in the row{'s' * int(gaps.sum() > 1)} with index {listing(index[gaps].tolist())}. "
            "Drop those rows or fill them in, or use jaxnn.fit, which handles missing values."
        )
