"""The rows on which a model is questioned, and how many of them a question can afford."""

import numpy as np
import pandas as pd

from jaxnn._plumbing.arguments import whole_number
from jaxnn.encoders.cases import Cases
from jaxnn.errors import DataError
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
    y = np.full((len(table), design.response.width + design.response.is_pair), np.nan)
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
