"""The rows on which a model is questioned, and how many of them a question can afford."""

import re

import numpy as np
import pandas as pd

from jaxnn._plumbing.arguments import whole_number
from jaxnn.encoders.cases import Cases
from jaxnn.encoders.design import Design, Predictors
from jaxnn.errors import DataError
from jaxnn.results.fitted import Fitted
from jaxnn.tables.frames import Names, Table, is_bare
from jaxnn.tables.levels import UNSEEN
from jaxnn.tables.operations import Mix
from jaxnn.tables.row_values import RowValues, read_weights

BUDGET = 2 * 10**10  # multiplications by a weight, which take some seconds
COST_OF_ENCODING = 100  # one input, in such multiplications
FEWEST_ROWS = 200
MOST_ROWS = 10_000
TIME = re.compile(r"(\d{4}-\d\d-\d\d)[ T](\d\d:\d\d)(:\d\d(?:\.\d{1,3})?)?\d*(?:Z|[+-]\d\d:\d\d)?")


def read_cases(fitted: Fitted, data: Table, weights: RowValues | None = None, with_response: bool = True) -> Cases:
    """The rows of positive weight. Without `weights`, the column that weighted the fit is used if `data` has it."""
    return cases_of(fitted.design, data, weights, fitted.training.weights_column, with_response)


def cases_of(
    design: Design, data: Table, weights: RowValues | None = None, usual: str | None = None, with_response: bool = True
) -> Cases:
    """The same by a design alone. `usual` names the column that weighted the fit."""
    if isinstance(data, Cases):
        return data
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
    if weights is None and usual is not None and usual in names:
        weights = usual
        # As in training, a row without a response needs no weight.
        weighted = table[names.find(usual)].notna().to_numpy() | ~np.isnan(y).any(1)
    if not weighted.any():
        return Cases(predictors, y, np.ones(len(table)))
    values = np.zeros(len(table))
    values[weighted] = read_weights(weights, table, weighted)
    return Cases(predictors, y, values).counted()


def as_cells(predictors: Predictors, name: str) -> pd.Series:
    """One column as a table would show it."""
    encoder = predictors.design.encoder(name)
    values = predictors.column(name)
    is_known = encoder.is_known(values)
    cells = pd.Series(np.nan, range(len(values)))
    if is_known.any():
        shown = pd.Series(encoder.in_own_units(values[is_known]), np.flatnonzero(is_known))
        cells = (shown.astype(object) if encoder.has_levels else shown).reindex(cells.index)
    if encoder.has_levels:
        cells = cells.astype(object).mask(values == UNSEEN, "a new level")
    return cells.set_axis(predictors.index)


def cell_text(cell: object) -> str:
    """A time is as its own clock shows it, without an offset, zero seconds or midnight."""
    if pd.isna(cell):
        return "missing"
    if isinstance(cell, float):
        return f"{cell:.0f}" if 1e6 <= abs(cell) < 1e15 else f"{cell:g}"
    if time := TIME.fullmatch(str(cell)):
        day, clock, seconds = time.groups("")
        if seconds.strip(":.0"):
            return f"{day} {clock}{seconds}"
        return f"{day} {clock}".removesuffix(" 00:00")
    return str(cell).removesuffix(" 00:00:00")


def affordable_rows(fitted: Fitted, passes: int, max_rows: int | None = None) -> int:
    """How many rows to predict `passes` times over. It depends on sizes alone, so that results repeat."""
    if max_rows is not None:
        return whole_number("max_rows", max_rows, 2)
    return int(np.clip(BUDGET // (cost_of_a_row(fitted) * passes), FEWEST_ROWS, MOST_ROWS))


def cost_of_a_row(fitted: Fitted) -> int:
    """Of one prediction, in the units of `BUDGET`."""
    cost = 0
    for members in fitted.ensemble:
        mixes = [operation.matrix for operation in members.network.family.link if isinstance(operation, Mix)]
        of_link = sum(matrix.size + COST_OF_ENCODING * len(matrix) for matrix in mixes)
        cost += members.points.size + len(members.points) * of_link + COST_OF_ENCODING * len(members.encoding.layout)
    return cost


def spread_over(groups: np.ndarray, most: int) -> np.ndarray:
    """The positions of all rows or, if there are too many, of about `most` at random, as many from each group."""
    if len(groups) <= most:
        return np.arange(len(groups))
    shuffled = pd.Series(groups).sample(frac=1, random_state=0)
    return shuffled.groupby(shuffled).head(-(-most // shuffled.nunique())).index.to_numpy()


def draw(cases: Cases, most: int) -> Cases:
    """All rows or, if there are too many, `most` of them at random, in their order."""
    return cases.take(np.sort(spread_over(np.zeros(len(cases), int), most)))


def mean_prediction(fitted: Fitted, cases: Cases, most: int) -> np.ndarray:
    """Over at most so many of the rows, (width,)."""
    drawn = draw(cases, most)
    return np.average(fitted.predict(drawn.predictors), 0, drawn.weights)
