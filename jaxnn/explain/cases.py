"""The rows on which a model is questioned, and how many of them a question can afford."""

import numpy as np
import pandas as pd

from jaxnn._plumbing.arguments import whole_number
from jaxnn.encoders.cases import Cases
from jaxnn.errors import DataError, SettingError
from jaxnn.results.diagnostics import Diagnostics, diagnose
from jaxnn.results.fitted import Fitted
from jaxnn.tables.frames import Names, Table, is_bare
from jaxnn.tables.row_values import RowValues, read_weights

BUDGET = 2 * 10**10  # multiplications by a weight, which take some seconds
COST_OF_ENCODING = 30  # one input, in such multiplications
FEWEST_ROWS = 200
MOST_ROWS = 10_000


def read_cases(fitted: Fitted, data: Table, weights: RowValues | None = None, with_response: bool = True) -> Cases:
    """The rows of positive weight. Without `weights`, the column that weighted the fit is used if `data` has it."""
    if isinstance(data, Cases):
        return data
    design = fitted.design
    if is_bare(data):
        predictors = design.predictors(data)
        table = pd.DataFrame(index=predictors.index)
    else:
        table = design.frame(data)
        predictors = design.predictors(table)
    if not len(predictors):
        raise DataError("The table has no rows.")

    names = Names(table.columns)
    y = np.full((len(table), design.response.width), np.nan)
    if with_response and all(variable.name in names for variable in design.response.variables):
        targets, known = design.targets(table)
        y[known] = targets[known]
    weighted = np.ones(len(table), bool)
    usual = fitted.training.weights_column
    if weights is None and usual is not None and usual in names:
        weights = usual
        # As in training, a row without a response needs no weight.
        weighted = table[names.find(usual)].notna().to_numpy() | ~np.isnan(y).any(1)
    if not weighted.any():
        return Cases(predictors, y, np.ones(len(table)))
    values = np.zeros(len(table))
    values[weighted] = read_weights(weights, table, weighted)
    return Cases(predictors, y, values).counted()


def affordable_rows(fitted: Fitted, passes: int, max_rows: int | None = None) -> int:
    """How many rows to predict `passes` times over. It depends on sizes alone, so that results repeat."""
    if max_rows is not None:
        return whole_number("max_rows", max_rows, 2)
    cost = sum(members.points.size + COST_OF_ENCODING * len(members.encoding.layout) for members in fitted.ensemble)
    return int(np.clip(BUDGET // (cost * passes), FEWEST_ROWS, MOST_ROWS))


def diagnostics(fitted: Fitted, data: Table | None, purpose: str) -> Diagnostics:
    """Those of the rows of `data`, or for None those of the held-out predictions."""
    if data is None:
        return fitted.assessed(f"Without data, {purpose}").diagnostics
    cases = read_cases(fitted, data).labelled(purpose)
    return diagnose(fitted.design.response, fitted.predict(cases.predictors), cases.y, cases.weights)


def class_diagnostics(fitted: Fitted, data: Table | None, purpose: str) -> Diagnostics:
    if not fitted.design.response.classes:
        raise SettingError(f"{purpose} needs classes, but this model is a regression. Use plots.residuals.")
    return diagnostics(fitted, data, purpose)


def confusion(fitted: Fitted, data: Table | None = None) -> pd.DataFrame:
    """The rows counted by observed and predicted class, or with weights their total weight."""
    counts = class_diagnostics(fitted, data, "confusion").confusion
    if not np.any(counts % 1):
        counts = counts.astype(int)
    labels = pd.Index(fitted.design.response.labels(range(len(counts))))
    return pd.DataFrame(counts, labels.rename("observed"), labels.rename("predicted"))
