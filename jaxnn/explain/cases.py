"""The rows on which a model is questioned, and how many of them a question can afford."""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxnn.encoders.design import Predictors
from jaxnn.encoders.row_values import read_weights
from jaxnn.errors import DataError, SettingError
from jaxnn.results.diagnostics import Diagnostics, diagnose
from jaxnn.results.fitted import Fitted
from jaxnn.tables.frames import Names, is_bare, listing

BUDGET = 2 * 10**10  # multiplications by a weight, which take some seconds
COST_OF_ENCODING = 30  # one input, in such multiplications
FEWEST_ROWS, MOST_ROWS = 200, 10_000


class Cases(NamedTuple):
    """A table's rows of positive weight, parsed once. `y` holds NaN where there is no response."""

    predictors: Predictors
    y: np.ndarray
    weights: np.ndarray

    @property
    def has_response(self) -> np.ndarray:
        return ~np.isnan(self.y).any(1)

    def take(self, rows: np.ndarray) -> "Cases":
        return Cases(self.predictors.take(rows), self.y[rows], self.weights[rows])

    def labelled(self, purpose: str) -> "Cases":
        """The rows that have a response."""
        if not self.has_response.any():
            names = [variable.name for variable in self.predictors.design.response.variables]
            raise DataError(f"{purpose} needs the response, but no row has {listing(names)}. Give a table that has it.")
        return self.take(self.has_response)


def read_cases(fitted: Fitted, data: Any, weights: Any = None, with_response: bool = True) -> Cases:
    """Without `weights`, the column that weighted the fit is used if `data` has it."""
    if isinstance(data, Cases):
        return data
    design, usual, is_named = fitted.design, fitted.training.weights_column, not is_bare(data)
    predictors = design.predictors(data := design.frame(data) if is_named else data)
    if not len(predictors):
        raise DataError("The table has no rows.")
    table = data if is_named else pd.DataFrame(index=predictors.index)
    names, y = Names(table.columns), np.full((len(table), design.response.outputs), np.nan)
    if with_response and all(variable.name in names for variable in design.response.variables):
        targets, known = design.targets(table)
        y[known] = targets[known]
    if weights is None and usual is not None and usual in names:
        # As in training, a row without a response needs no weight.
        weights, rows = usual, table[names.find(usual)].notna().to_numpy() | ~np.isnan(y).any(1)
    else:
        rows = np.ones(len(table), bool)
    values = np.zeros(len(table))
    values[rows] = read_weights(weights, table, rows) if rows.any() else 0
    cases = Cases(predictors, y, values if rows.any() else np.ones(len(table)))
    return cases if cases.weights.all() else cases.take(cases.weights > 0)


def affordable_rows(fitted: Fitted, passes: int, max_rows: int | None = None) -> int:
    """How many rows to predict `passes` times over. It depends on sizes alone, so that results repeat."""
    if max_rows is not None:
        return whole_number("max_rows", max_rows, 2)
    cost = sum(members.points.size + COST_OF_ENCODING * len(fitted.design.inputs) for members in fitted.ensemble)
    return int(np.clip(BUDGET // (cost * passes), FEWEST_ROWS, MOST_ROWS))


def whole_number(name: str, value: Any, least: int, most: int = 2**63 - 1) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or not least <= int(value) <= most:
        limits = f"from {least} to {most:,}" if most < 2**63 - 1 else f"of at least {least}"
        raise SettingError(f"{name}={value!r} cannot be: give a whole number {limits}.")
    return int(value)


def diagnostics(fitted: Fitted, data: Any, purpose: str) -> Diagnostics:
    """Those of the rows of `data`, or for None those of the held-out predictions."""
    if data is None:
        return fitted.assessed(f"Without data, {purpose}").diagnostics
    predictors, y, weights = read_cases(fitted, data).labelled(purpose)
    return diagnose(fitted.design.response, fitted.outputs(predictors), y, weights)


def class_diagnostics(fitted: Fitted, data: Any, purpose: str) -> Diagnostics:
    if not fitted.design.response.classes:
        raise SettingError(f"{purpose} needs classes, but this model is a regression. Use plots.residuals.")
    return diagnostics(fitted, data, purpose)


def confusion(fitted: Fitted, data: Any = None) -> pd.DataFrame:
    """The rows counted by observed and predicted class, or with weights their total weight."""
    counts, response = class_diagnostics(fitted, data, "confusion").confusion, fitted.design.response
    labels = pd.Index(response.labels(range(len(counts))))
    counts = counts if np.any(counts % 1) else counts.astype(int)
    return pd.DataFrame(counts, labels.rename("observed"), labels.rename("predicted"))
