"""The observed and the predicted response over time."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxnn._plumbing.wording import count
from jaxnn.encoders.cases import Cases
from jaxnn.errors import DataError
from jaxnn.explain.cases import as_cells
from jaxnn.explain.quality import Outcomes
from jaxnn.results.fitted import Fitted
from jaxnn.tables.frames import Table, is_bare

MOST_TIMES = 150
FEWEST_PERIODS = 8
ROWS_IN_PERIOD = 25
# A period is a whole number of the longest of these that fits, so that each holds the same weekdays or hours.
# They count microseconds, since nanoseconds reach only from 1677 to 2262.
UNITS = {name: pd.Timedelta(**{f"{name}s": 1}).as_unit("us") for name in ("week", "day", "hour", "minute", "second")}


class Timeline(NamedTuple):
    column: str
    times: pd.DatetimeIndex
    observed: np.ndarray
    predicted: np.ndarray
    measure: str  # what those two are
    period: str  # over which they are means; empty if each time stands alone
    is_held_out: bool


def dates_of(fitted: Fitted, data: Table, cases: Cases, name: str | None = None) -> pd.Series | None:
    """The column `name`, or else the first with dates that vary, for the rows of `cases`. The model's come first."""
    index = cases.predictors.index
    found = {}
    for encoder, values in zip(fitted.design.encoders, cases.predictors.values, strict=True):
        if not encoder.has_levels and encoder.in_own_units(values[:0]).dtype.kind == "M":
            found[encoder.name] = as_cells(cases.predictors, encoder.name)
    if not is_bare(data) and not isinstance(data, Cases):
        table = fitted.design.frame(data)
        if table.index.is_unique or table.index.equals(index):
            others = {str(name): cells for name, cells in table.items() if cells.dtype.kind == "M"}
            found |= {name: cells.reindex(index) for name, cells in others.items() if name not in found}
    usable = (dates.rename(key) for key, dates in found.items() if name in (None, key) and dates.nunique() > 1)
    return next(usable, None)


def timeline(found: Outcomes, dates: pd.Series, response: int = 0, last: int | None = None) -> Timeline:
    """`dates` are those of all rows that `found` was made from. `last` keeps only so many of the latest."""
    observed, predicted, measure = _compared(found, response)
    weights = found.cases.weights
    times = pd.DatetimeIndex(dates)[found.positions]
    rows = pd.DataFrame({"observed": observed * weights, "predicted": predicted * weights, "weight": weights}, times)
    rows = rows[times.notna()]
    if rows.empty:
        raise DataError(f"No row with a prediction has a value of {dates.name!r}.")
    distinct = rows.index.unique().sort_values()
    if last is not None:
        distinct = distinct[-last:]
        rows = rows[rows.index >= distinct[0]]

    periods = int(np.clip(len(rows) // ROWS_IN_PERIOD, FEWEST_PERIODS, MOST_TIMES))
    period = ""
    if len(distinct) > (periods if found.cases.design.response.classes else MOST_TIMES):
        wanted = (distinct[-1] - distinct[0]) / periods
        name = next((name for name, unit in UNITS.items() if unit <= wanted), "second")
        units = -(-wanted // UNITS[name])
        length = units * UNITS[name]
        rows.index = distinct[0] + ((rows.index - distinct[0]) // length + 0.5) * length
        period = count(units, name)
    sums = rows.groupby(level=0).sum()
    observed, predicted = sums[["observed", "predicted"]].div(sums["weight"], axis=0).to_numpy().T
    return Timeline(str(dates.name), sums.index, observed, predicted, measure, period, found.is_held_out)


def _compared(found: Outcomes, k: int) -> tuple[np.ndarray, np.ndarray, str]:
    """What is observed in each row, what is predicted for it, and their name."""
    response = found.cases.design.response
    y = found.cases.y
    if len(response.classes) > 2:
        chances = found.predictions[:, : response.width]
        return response.codes(y) == chances.argmax(1), chances.max(1), "Share classified rightly"
    measure = f"Share of {response.classes[1]}" if response.classes else response.names[k]
    return y[:, k], found.predictions[:, k], measure
