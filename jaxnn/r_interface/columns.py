"""A table as R's `neuralnet` reads it: nothing is scaled, guessed or filled in."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from jaxnn.encoders.columns import is_gap
from jaxnn.encoders.design import Design, Predictors, learn_design
from jaxnn.encoders.encoding import Encoding, learn_encoding
from jaxnn.encoders.identifiers import reason_to_skip
from jaxnn.errors import DataError, FormulaError, JaxnnWarning, LimitError
from jaxnn.tables.formula import Formula, Operation, Variable, parse
from jaxnn.tables.frames import Names, as_frame, listing
from jaxnn.tables.levels import Label, spelling
from jaxnn.tables.response import CLASSIFICATION, REGRESSION


@dataclass(frozen=True, eq=False)
class Columns:
    """How a table becomes the network's inputs, and what its outputs stand for.

    `labels` has a class for each output, or the two classes of a single output. It is empty for other responses.
    """

    design: Design
    encoding: Encoding
    output_names: tuple[str, ...]
    labels: tuple[Label, ...]

    @property
    def input_names(self) -> tuple[str, ...]:
        """As in R, a Boolean column is one input under its own name."""
        plain = {f"{column.name}[True]": column.name for column in self.design.columns if column.is_boolean}
        return tuple(plain.get(name, name) for name in self.design.input_names)

    def inputs(self, data: Any) -> tuple[np.ndarray, pd.Index]:
        """New data as (rows, inputs), and its index."""
        predictors = _complete(self.design.predictors(data))
        return self.encoding.inputs(predictors), predictors.index


def learn_columns(text: str, data: Any) -> tuple[Columns, np.ndarray, np.ndarray]:
    """The columns of a formula, with the table's inputs and targets."""
    formula, table = parse(text), as_frame(data)
    if formula.offsets:
        raise FormulaError("neuralnet takes no offset. Use jaxnn.fit, or add the column as a predictor.")
    names = Names(table.columns, FormulaError)
    responses = [table[names.find(variable.name)] for variable in formula.responses]
    if formula.has_dot:
        dot = _dot(table, names, {cells.name for cells in responses})
        formula = replace(formula, right=_expand(formula.right, dot), has_dot=not dot.operands)
    design = learn_design(formula, table, task=_task(formula, responses), max_indicators=len(table) + 1)
    y, known = design.targets(table)
    for cells in responses:
        _require_values(str(cells.name), cells.isna().to_numpy(), table.index)
    _require_values(" + ".join(design.response.names), ~known, table.index)
    design = _without_first_levels(design)
    predictors = _complete(design.predictors(table))
    encoding = learn_encoding(design, predictors, y, np.ones(len(y)), scale=False)
    # A column that is constant here still feeds the network, as in R.
    encoding = replace(encoding, varies=np.ones_like(encoding.varies), active=np.ones_like(encoding.active))

    if classes := design.response.classes:
        order = sorted(range(len(classes)), key=lambda k: (isinstance(classes[k], str), classes[k]))
        y, labels = np.equal.outer(design.response.codes(y), order).astype(float), tuple(classes[k] for k in order)
        columns = Columns(design, encoding, tuple(map(spelling, labels)), labels)
    else:
        is_boolean = bool(formula.responses[0].comparison) or infer_dtype(responses[0]) == "boolean"
        columns = Columns(design, encoding, design.response.names, _indicated(y, design.response.names, is_boolean))
    return columns, encoding.inputs(predictors), y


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


def _dot(table: pd.DataFrame, names: Names, responses: set[Any]) -> Operation:
    """What `.` stands for: every other column, but for text that only names the rows."""
    others, everywhere, kept = [name for name in table.columns if name not in responses], np.ones(len(table), bool), []
    for name in others:
        cells = table[names.find(name)]
        if cells.dtype.kind not in "iufb" and len(cells) and (reason := reason_to_skip(cells, everywhere, others, ())):
            warnings.warn(f"The . in the formula leaves out {name!r}, which {reason}.", JaxnnWarning, stacklevel=4)
        else:
            kept.append(("+", Variable(name)))
    return Operation(tuple(kept))


def _expand(node: Any, dot: Operation) -> Any:
    if isinstance(node, Variable):
        return node
    return Operation(tuple((sign, _expand(part, dot)) for sign, part in node.operands)) if node.operands else dot


def _without_first_levels(design: Design) -> Design:
    """R's treatment contrasts: the intercept stands for a predictor's first level, so each weight is identified."""
    if crowded := [design.columns[part.column] for part in design.parts if part.kind == "mean"]:
        raise LimitError(
            f"{crowded[0].name!r} has {len(crowded[0].levels):,} levels, too many to give each an input. "
            "Merge its rare levels, or use jaxnn.fit."
        )
    first = {
        (i,)
        for i, part in enumerate(design.parts)
        if part.kind == "level" and part.index == 0 and len(design.columns[part.column].levels) > 1
    }
    return replace(design, inputs=tuple(product for product in design.inputs if product not in first))


def _indicated(y: np.ndarray, names: tuple[str, ...], is_boolean: bool) -> tuple[Label, ...]:
    """The classes of numeric responses that are indicators: one of 0 and 1, or several with a single 1 in each row."""
    if not np.isin(y, (0, 1)).all():
        return ()
    if len(names) == 1:
        return (False, True) if is_boolean else (0, 1)
    return names if (y.sum(1) == 1).all() else ()


def _complete(predictors: Predictors) -> Predictors:
    for column, values in zip(predictors.design.columns, predictors.values, strict=True):
        _require_values(column.name, is_gap(values), predictors.index)
    return predictors


def _require_values(name: str, gaps: np.ndarray, index: pd.Index) -> None:
    if gaps.any():
        raise DataError(
            f"{name!r} is missing in the row{'s' * int(gaps.sum() > 1)} with index {listing(index[gaps].tolist())}. "
            "Drop those rows or fill them in, or use jaxnn.fit, which handles missing values."
        )
