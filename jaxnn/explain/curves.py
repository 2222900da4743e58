"""Each row's own curve in one column (Goldstein et al., 2015), and the choice among the kinds of effect."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from jaxnn._plumbing.arguments import refuse, suggests_keywords
from jaxnn.encoders.design import Predictors
from jaxnn.errors import SettingError
from jaxnn.explain import effects
from jaxnn.explain.cases import affordable_rows, read_cases
from jaxnn.explain.ratios import Logged, as_ratios
from jaxnn.explain.surfaces import surface
from jaxnn.results.fitted import Fitted
from jaxnn.tables.frames import Table
from jaxnn.tables.row_values import RowValues

BINS = 20
BINS_OF_TWO = 10
MOST_POINTS = 2_000_000  # on all rows' curves together


@suggests_keywords
def any_effects(
    fitted: Fitted,
    data: Table,
    column: str | Sequence[str],
    method: str = "ale",
    bins: int | None = None,
    weights: RowValues | None = None,
    max_rows: int | None = None,
    ratio: bool = False,
) -> pd.DataFrame:
    """What `Model.effects` gives."""
    method = effects.known_method(method)
    names: list[str] = np.atleast_1d(np.array(column, object)).tolist()
    if len(names) not in (1, 2):
        raise refuse("column", names, "one column's name, or a list of two")
    if ratio not in (True, False):
        raise refuse("ratio", ratio, "True or False")
    if bins is None:
        bins = BINS if len(names) == 1 else BINS_OF_TWO
    cases = read_cases(fitted, data, weights, with_response=False)
    if method == "ice":
        if len(names) > 1 or ratio:
            raise SettingError('method="ice" takes one column, and gives no ratios. Give "ale" or "pd".')
        return own_curves(fitted, cases.predictors, names[0], bins, max_rows)
    asked = Logged.of(fitted) if ratio else fitted
    if len(names) == 1:
        table = effects.effects(asked, cases, names[0], method, bins, max_rows)
    else:
        table = surface(asked, cases, names, method, bins, max_rows)
    return as_ratios(asked, cases, table) if isinstance(asked, Logged) else table


def own_curves(fitted: Fitted, predictors: Predictors, column: str, bins: int, max_rows: int | None) -> pd.DataFrame:
    """The prediction, `effect`, for each `row` with the column set to each value."""
    encoder = fitted.design.encoder(column)
    values = predictors.column(encoder.name)
    grid = effects.grid_of(encoder, values, bins)
    outputs = effects.output_labels(fitted)
    most = affordable_rows(fitted, len(grid), max_rows)
    if max_rows is None:
        most = min(most, max(MOST_POINTS // (len(grid) * len(outputs)), 1))
    drawn = predictors.take(np.sort(effects.spread_over(np.zeros(len(predictors), int), most)))
    curves = np.array([fitted.predict(drawn.replace(encoder.name, value)) for value in grid]).T

    output, row, at = np.indices(curves.shape).reshape(3, -1)
    table = pd.DataFrame({"row": drawn.index.to_flat_index()[row], "effect": curves.ravel()})
    if len(outputs) > 1:
        table.insert(0, "output", outputs[output])
    effects.lead_with(table, encoder, grid[at])
    table.attrs = {
        "column": encoder.name,
        "has_levels": encoder.has_levels,
        "method": "ice",
        "of": effects.subject(fitted),
        "rows": len(drawn),
        "nearest": tuple(effects.rows_nearest(grid, values[encoder.is_known(values)]).tolist()),
    }
    return table
