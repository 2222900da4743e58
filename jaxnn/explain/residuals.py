"""Observed against predicted responses: confusion, thresholds and the fit over time, on held-out or given rows."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxnn._utils.messages import count
from jaxnn.data.frames import Table, is_bare
from jaxnn.ensemble.out_of_fold import CvPredictions
from jaxnn.errors import DataError, SettingError
from jaxnn.explain.base import as_cells, read_rows
from jaxnn.features.dataset import Dataset
from jaxnn.fitted.predictions import check_threshold
from jaxnn.fitted.record import Fitted, fingerprint
from jaxnn.metrics.diagnostics import Diagnostics, ThresholdCounts, diagnose

MAX_TIMES = 150
MIN_PERIODS = 8
ROWS_PER_PERIOD = 25
# A period is a whole number of the longest of these that fits, so that each holds the same weekdays or hours.
# They count microseconds, since nanoseconds reach only from 1677 to 2262.
UNITS = {name: pd.Timedelta(**{f"{name}s": 1}).as_unit("us") for name in ("week", "day", "hour", "minute", "second")}


def diagnostics(fitted: Fitted, data: Table | None, purpose: str) -> Diagnostics:
    """The diagnostics of the rows of `data`, or for None of the held-out rows. Errors name the `purpose`."""
    if data is None:
        return fitted.assessed(f"Without data, {purpose}").diagnostics
    dataset = read_rows(fitted, data).labelled(purpose)
    return diagnose(fitted.design.response, fitted.predict(dataset.predictors), dataset.y, dataset.weights)


def class_diagnostics(fitted: Fitted, data: Table | None, purpose: str) -> Diagnostics:
    if not fitted.design.response.classes:
        raise SettingError(
            f"{purpose} needs classes, but this model is a regression. Use plots.residuals, or plots.survival."
        )
    return diagnostics(fitted, data, purpose)


def event_tally(fitted: Fitted, data: Table | None, purpose: str) -> ThresholdCounts:
    """The events and non-events that each threshold flags."""
    classes = fitted.design.response.classes
    if len(classes) != 2:
        has = f"has {len(classes)}" if classes else "is a regression"
        raise SettingError(
            f"{purpose} needs two classes, but this model {has}. "
            "To study one event, fit a comparison such as 'grade == \"bad\" ~ .'."
        )
    tally = diagnostics(fitted, data, purpose).tally
    if tally is None:
        raise SettingError(
            f"{purpose} needs the held-out rows counted by threshold, which a model saved by jaxnn 0.1 does not hold. "
            "Give a table that has the response, or fit the model again."
        )
    return tally


def thresholds(fitted: Fitted, data: Table | None = None) -> pd.DataFrame:
    table = event_tally(fitted, data, "thresholds").table()
    table.attrs = {"event": fitted.design.response.classes[1]}
    return table


def confusion(
    fitted: Fitted, data: Table | None = None, threshold: float | None = None, held_out: CvPredictions | None = None
) -> pd.DataFrame:
    """The rows counted by observed and predicted class, or with weights their total weight."""
    if threshold is None:
        counts = class_diagnostics(fitted, data, "confusion").confusion
    else:
        counts = _counts_at(fitted, data, threshold, held_out)
    if not np.any(counts % 1):
        counts = counts.astype(int)
    labels = pd.Index(fitted.design.response.labels(range(len(counts))))
    return pd.DataFrame(counts, labels.rename("observed"), labels.rename("predicted"))


def _counts_at(fitted: Fitted, data: Table | None, threshold: float, held_out: CvPredictions | None) -> np.ndarray:
    response = fitted.design.response
    check_threshold(response, threshold)
    if data is not None:
        dataset = read_rows(fitted, data).labelled("confusion")
        decisions = np.heaviside(fitted.predict(dataset.predictors) - threshold, 1)
        return diagnose(response, decisions, dataset.y, dataset.weights).confusion
    if held_out is not None:
        decisions = np.heaviside(held_out.outputs - threshold, 1)
        return diagnose(response, decisions, held_out.y, held_out.weights).confusion
    return event_tally(fitted, None, "confusion at a threshold").confusion(threshold)


class Outcomes(NamedTuple):
    """Rows that have a response, beside their predictions."""

    dataset: Dataset
    predictions: np.ndarray  # the whole distribution, but only the prediction itself if held out
    is_held_out: bool
    positions: np.ndarray  # among the rows that were given, of which some may never have been held out


def outcomes(fitted: Fitted, dataset: Dataset) -> Outcomes:
    return Outcomes(dataset, fitted.ensemble.predict_distribution(dataset.predictors), False, np.arange(len(dataset)))


def held_out_outcomes(fitted: Fitted, dataset: Dataset, held_out: CvPredictions | None) -> Outcomes | None:
    """The rows with their out-of-fold predictions, or None unless `dataset` is the training table, in its order."""
    if held_out is None or fingerprint(dataset) != fitted.training.fingerprint:
        return None
    counted = held_out.weights > 0
    y = dataset.y[:, : fitted.design.response.width]
    if not held_out.index[counted].equals(dataset.predictors.index) or not np.array_equal(held_out.y[counted], y):
        return None
    predictions = held_out.outputs[counted]
    positions = np.flatnonzero(~np.isnan(predictions).any(1))
    return Outcomes(dataset.take(positions), predictions[positions], True, positions)


class Timeline(NamedTuple):
    """The mean observed and predicted response at each time."""

    column: str
    times: pd.DatetimeIndex
    observed: np.ndarray
    predicted: np.ndarray
    measure: str  # what those two are
    period: str  # over which they are means; empty if each time stands alone
    is_held_out: bool


def dates_of(fitted: Fitted, data: Table, dataset: Dataset, name: str | None = None) -> pd.Series | None:
    """The column `name`, or else the first with dates that vary, for the rows of `dataset`. The model's come first."""
    index = dataset.predictors.index
    found = {}
    for encoder, values in zip(fitted.design.encoders, dataset.predictors.values, strict=True):
        if not encoder.has_levels and encoder.in_own_units(values[:0]).dtype.kind == "M":
            found[encoder.name] = as_cells(dataset.predictors, encoder.name)
    if not is_bare(data) and not isinstance(data, Dataset):
        table = fitted.design.frame(data)
        if table.index.is_unique or table.index.equals(index):
            others = {str(name): cells for name, cells in table.items() if cells.dtype.kind == "M"}
            found |= {name: cells.reindex(index) for name, cells in others.items() if name not in found}
    usable = (dates.rename(key) for key, dates in found.items() if name in (None, key) and dates.nunique() > 1)
    return next(usable, None)


def timeline(found: Outcomes, dates: pd.Series, response: int = 0, last: int | None = None) -> Timeline:
    """Averages outcomes by date. `dates` has all rows that `found` was made from; `last` keeps the latest few."""
    observed, predicted, measure = _compared(found, response)
    weights = found.dataset.weights
    times = pd.DatetimeIndex(dates)[found.positions]
    rows = pd.DataFrame({"observed": observed * weights, "predicted": predicted * weights, "weight": weights}, times)
    rows = rows[times.notna()]
    if rows.empty:
        raise DataError(f"No row with a prediction has a value of {dates.name!r}.")
    distinct = rows.index.unique().sort_values()
    if last is not None:
        distinct = distinct[-last:]
        rows = rows[rows.index >= distinct[0]]

    periods = int(np.clip(len(rows) // ROWS_PER_PERIOD, MIN_PERIODS, MAX_TIMES))
    period = ""
    if len(distinct) > (periods if found.dataset.design.response.classes else MAX_TIMES):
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
    response = found.dataset.design.response
    y = found.dataset.y
    if len(response.classes) > 2:
        probabilities = found.predictions[:, : response.width]
        return response.codes(y) == probabilities.argmax(1), probabilities.max(1), "Share classified rightly"
    measure = f"Share of {response.classes[1]}" if response.classes else response.names[k]
    return y[:, k], found.predictions[:, k], measure
