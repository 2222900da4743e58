"""The tables that the command reads, and those that `jaxnn predict` and `jaxnn forecast` write."""

import itertools
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxnn.data.levels import spelling
from jaxnn.datasets import BUNDLED
from jaxnn.errors import JaxnnWarning
from jaxnn.explain.shapley import read_background, shapley_values
from jaxnn.features.design import Design
from jaxnn.features.learn_design import read_training_file
from jaxnn.fitted.predictions import as_predictions, as_probabilities, other_than_response, predict_interval
from jaxnn.forecasting import ForecastModel
from jaxnn.io.conventions import OPEN, conventions_of, fold_case
from jaxnn.io.numbers import readings
from jaxnn.io.read import Reading
from jaxnn.model import Model
from jaxnn.selection.settings import PER_ROW


def _is_bundled(source: str) -> bool:
    return source in BUNDLED and not os.path.isfile(source)


def training_table(
    source: str, formula: str, settings: dict[str, Any], options: dict[str, Any], *columns: str | None
) -> pd.DataFrame:
    """The table to fit, from a file or by a bundled table's name. `columns` are needed beside the formula's."""
    if _is_bundled(source):
        return BUNDLED[source]()
    series = settings.get("series", [])
    others = [*columns, *(settings.get(name) for name in PER_ROW), *([series] if isinstance(series, str) else series)]
    return read_training_file(source, formula, others, **options)


def read_new(source: str, design: Design, options: Mapping[str, object], with_response: bool = False) -> Reading:
    """Read new rows as the model's training rows were read."""
    if _is_bundled(source):
        return Reading(BUNDLED[source](), BUNDLED[source])
    return design.read_file(source, with_response, **options)


def design_of(model: Model) -> Design:
    return model.forecaster.reader.design if isinstance(model, ForecastModel) else model.fitted.design


def forecast_table(
    model: Model, past: str, future: str | None, level: float, options: Mapping[str, object]
) -> pd.DataFrame:
    """What `jaxnn forecast` writes."""
    design = design_of(model)
    history = read_new(past, design, options, with_response=True).table
    table = model.forecast(history, None if future is None else read_new(future, design, options).table, level)
    return table.assign(**{name: _narrowest(table[name]) for name in table.select_dtypes("datetime")})


def passed_through(reading: Reading, is_typed: bool) -> pd.DataFrame:
    """The input's own columns, in a form that keeps their meaning in the output.

    A format that `is_typed` gets numbers, dates and Booleans. CSV gets the cells as they were typed, but with the
    decimal point that the predictions beside them have.
    """
    cells = reading.cells()
    conventions = conventions_of(reading.table)
    for name in cells.columns.unique():
        column, values = cells[name], reading.table[name]
        is_parsed = pd.api.types.is_string_dtype(column) and values.dtype.kind in "biufM"
        if is_typed and is_parsed and not _may_be_misread(column, values):
            cells[name] = _narrowest(values)
        elif not is_typed and conventions.get(name, OPEN).decimal == ",":
            codes, spellings = pd.factorize(column, use_na_sentinel=False)
            cells[name] = np.array([_with_decimal_point(cell) for cell in spellings], object)[codes]
    return cells


def _may_be_misread(cells: pd.Series, values: pd.Series) -> bool:
    """Whether dates leave their century open, or numbers are telephone numbers."""
    if values.dtype.kind == "M":
        return not cells[values.notna()].str.match(r"[^:]*\d{4}").all()
    return bool(cells.str.match(r"\s*\+\d{7}").any())


def _narrowest(values: pd.Series) -> pd.Series:
    """Whole numbers as integers and midnights as days, also beside missing values."""
    if values.dtype.kind == "M":
        is_days = values.dt.tz is None and values.dt.normalize().equals(values)
        return values.dt.date if is_days else values
    filled = values.dropna()
    is_whole = values.dtype.kind == "f" and values.hasnans and ((filled % 1 == 0) & (filled.abs() < 2**53)).all()
    return values.astype("Int64") if is_whole else values


def _with_decimal_point(cell: object) -> object:
    is_number = isinstance(cell, str) and "," in readings(cell.strip())
    return str(cell).replace(".", "").replace(",", ".") if is_number else cell


def prediction_columns(
    model: Model, table: pd.DataFrame, threshold: float | None, level: float | None, times: Sequence[float]
) -> pd.DataFrame:
    """The columns that `jaxnn predict` adds."""
    rows = model.fitted.design.predictors(table)
    response, outputs = rows.design.response, model.fitted.predict(rows)
    predicted = as_predictions(response, outputs, rows.index, threshold)
    if model.classes and all(isinstance(label, float) and label.is_integer() for label in model.classes):
        predicted = predicted.convert_dtypes()  # a gap among the training labels 0 and 1 made them floats
    parts = [predicted.add_prefix("prediction_") if predicted.ndim == 2 else predicted.rename("prediction")]
    if what := other_than_response(model.fitted):
        parts.append(pd.Series(what, predicted.index, name="prediction_of"))
    if model.classes:
        names = [f"probability_{spelling(label)}" for label in model.classes]
        parts.append(as_probabilities(response, outputs, rows.index).set_axis(names, axis=1))
    if times:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*less sure", JaxnnWarning)  # that has been said
            parts.append(model.predict_survival(table, times).set_axis([f"survival_{t:g}" for t in times], axis=1))
    if level is not None:
        bounds = predict_interval(model.fitted, rows, level)
        names = ["_".join(name) if isinstance(name, tuple) else name for name in bounds.columns]
        parts.append(bounds.set_axis(names, axis=1))
    return pd.concat(parts, axis=1)


def leading_reasons(
    model: Model, table: pd.DataFrame, background: pd.DataFrame, count: int, threshold: float | None
) -> pd.DataFrame:
    """For each row, the `count` columns with the largest Shapley values, and those values.

    A predicted class gets only reasons that speak for it. For a number, either sign counts.
    """
    fitted = model.fitted
    predictors = fitted.design.predictors(table, warns=False)
    shapley = shapley_values(fitted, predictors, read_background(fitted, background))
    outputs = fitted.design.response.output_names
    rows = np.arange(len(table))
    direction: np.ndarray | None = None
    if model.classes:
        with warnings.catch_warnings(action="ignore", category=JaxnnWarning):  # they were given with the predictions
            predicted = pd.Index(model.classes).get_indexer(model.predict(table, threshold))
        if shapley.values.shape[-1] == 1:  # the values explain the event, which is the second class
            by_suffix = {"": shapley.values[..., 0]}
            direction = np.where(predicted == 1, 1, -1)[:, None]
        else:
            by_suffix = {"": shapley.values[rows, :, predicted]}
            direction = np.ones((len(table), 1))
    elif len(outputs) > 1:
        by_suffix = {f"_{name}": shapley.values[..., k] for k, name in enumerate(outputs)}
    else:
        by_suffix = {"": shapley.values[..., 0]}

    names = np.array(fitted.design.columns, object)
    columns = {}
    for suffix, values in by_suffix.items():
        strengths = np.abs(values) if direction is None else direction * values
        for rank, positions in enumerate(np.argsort(-strengths, axis=1, kind="stable")[:, :count].T, 1):
            is_reason = (strengths[rows, positions] > 0) | (direction is None)
            columns[f"reason_{rank}{suffix}"] = pd.Series(names[positions], table.index).where(is_reason)
            columns[f"contribution_{rank}{suffix}"] = np.where(is_reason, values[rows, positions], np.nan)
    return pd.DataFrame(columns, table.index)


def join_columns(cells: pd.DataFrame, parts: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """The user's columns, then the added ones. If a name is taken, all the added ones get a number."""
    added = pd.concat(parts, axis=1)
    taken = {fold_case(str(name)) for name in cells.columns}
    suffixes = itertools.chain([""], (f"_{number}" for number in itertools.count(2)))
    suffix = next(s for s in suffixes if not any(fold_case(name + s) in taken for name in added.columns))
    if suffix:
        clash = next(name for name in added.columns if fold_case(name) in taken)
        warnings.warn(
            f"The table has a column {clash!r}, so the new columns end in {suffix}.", JaxnnWarning, stacklevel=2
        )
    return pd.concat([cells, added.add_suffix(suffix).set_axis(cells.index)], axis=1)
