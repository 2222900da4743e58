"""Each row's own curve in one column: its individual conditional expectation (Goldstein et al., 2015)."""

import numpy as np
import pandas as pd

from jaxnn.encoders.cases import Cases
from jaxnn.explain.cases import affordable_rows, draw
from jaxnn.explain.grids import grid_of, rows_nearest
from jaxnn.explain.labels import lead_with, lead_with_outputs, subject
from jaxnn.explain.trends import windows_of
from jaxnn.results.fitted import Fitted

MOST_POINTS = 2_000_000  # on all rows' curves together


def own_curves(fitted: Fitted, cases: Cases, column: str, bins: int, max_rows: int | None) -> pd.DataFrame:
    """The prediction, `effect`, for each `row` with the column set to each value."""
    encoder = fitted.design.encoder(column)
    values = cases.predictors.column(encoder.name)
    is_known = encoder.is_known(values)
    grid = grid_of(encoder, values, bins)
    if windows := windows_of(fitted, encoder, values[is_known], bins):
        grid = windows.middles
        cases = cases.take(is_known)
    outputs = fitted.design.response.width
    most = affordable_rows(fitted, len(grid), max_rows)
    if max_rows is None:
        most = min(most, max(MOST_POINTS // (len(grid) * outputs), 1))
    drawn = draw(cases, most).predictors
    moved = [windows.move(drawn.column(encoder.name), window) for window in range(len(grid))] if windows else grid
    curves = np.array([fitted.predict(drawn.replace(encoder.name, value)) for value in moved]).T

    _, row, at = np.indices(curves.shape).reshape(3, -1)
    table = pd.DataFrame({"row": drawn.index.to_flat_index()[row], "effect": curves.ravel()})
    lead_with_outputs(table, fitted)
    lead_with(table, encoder, grid[at])
    table.attrs = {
        "column": encoder.name,
        "has_levels": encoder.has_levels,
        "method": "ice",
        "of": subject(fitted),
        "rows": len(drawn),
        "nearest": tuple(rows_nearest(grid, values[is_known]).tolist()),
    }
    if windows:
        table.attrs["days_averaged"] = int(windows.length)
    return table
