"""The tables that the command reads, and the one that `jaxnn predict` writes."""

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
from jaxnn.explain.base import as_grid
from jaxnn.explain.shapley import read_background, shapley_values
from jaxnn.features.design import Design, read_training_file
from jaxnn.fitted.predictions import other_than_response
from jaxnn.io.conventions import fold_case
from jaxnn.io.read import Reading
from jaxnn.model import Model
from jaxnn.selection.settings import PER_ROW


def _is_bundled(source: str) -> bool:
    return source in BUNDLED and not os.path.isfile(source)


def training_table(source: str, formula: str, settings: dict[str, Any], options: dict[str, Any]) -> pd.DataFrame:
    if _is_bundled(source):
        return BUNDLED[source]()
    others = [settings.get(name) for name in PER_ROW]
    return read_training_file(source, formula, others, **options)


def read_new(source: str, design: Design, options: Mapping[str, object], with_response: bool = False) -> Reading:
    """The table as the model needs it, and as it was typed."""
    if _is_bundled(source):
        return Reading(BUNDLED[source](), BUNDLED[source])
    return design.read_file(source, with_response, **options)


def answers(
    model: Model, table: pd.DataFrame, threshold: float | None, level: float | None, times: Sequence[float]
) -> pd.DataFrame:
    """The columns that `jaxnn predict` adds."""
    predicted = model.predict(table, threshold)
    if model.classes and all(isinstance(label, float) and label.is_integer() for label in model.classes):
        predicted = predicted.convert_dtypes()  # a gap among the training labels 0 and 1 made them floats
    parts = [predicted.add_prefix("prediction_") if predicted.ndim == 2 else predicted.rename("prediction")]
    if what := other_than_response(model.fitted):
        parts.append(pd.Series(what, predicted.index, name="prediction_of"))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*less sure", JaxnnWarning)  # `predict` has already said so
        if model.classes:
            parts.append(
                model.predict_proba(table).set_axis([f"probability_{spelling(c)}" for c in model.classes], axis=1)
            )
        if times:
            parts.append(model.predict_survival(table, times).set_axis([f"survival_{t:g}" for t in times], axis=1))
        if level is not None:
            bounds = model.predict_interval(table, level)
            names = ["_".join(name) if isinstance(name, tuple) else name for name in bounds.columns]
            parts.append(bounds.set_axis(names, axis=1))
    return pd.concat(parts, axis=1)


def leading_reasons(model: Model, table: pd.DataFrame, background: pd.DataFrame, count: int) -> pd.DataFrame:
    """For each row, the `count` columns with the largest contributions of either sign, and those contributions.

    With more than two classes they are to the probability of the row's likeliest one.
    """
    fitted = model.fitted
    predictors = fitted.design.predictors(table, warns=False)
    shares = shapley_values(fitted, as_grid(predictors), read_background(fitted, background))
    outputs = fitted.design.response.output_names
    if model.classes:
        likeliest = (shares.values.sum(1) + shares.baseline).argmax(1)
        by_suffix = {"": shares.values[np.arange(len(table)), :, likeliest]}
    elif len(outputs) > 1:
        by_suffix = {f"_{name}": shares.values[..., k] for k, name in enumerate(outputs)}
    else:
        by_suffix = {"": shares.values[..., 0]}

    names = np.array(fitted.design.columns, object)
    columns = {}
    for suffix, values in by_suffix.items():
        leading = np.argsort(-np.abs(values), axis=1, kind="stable")[:, :count]
        for rank, positions in enumerate(leading.T, 1):
            columns[f"reason_{rank}{suffix}"] = names[positions]
            columns[f"contribution_{rank}{suffix}"] = values[np.arange(len(table)), positions]
    return pd.DataFrame(columns, table.index)


def beside(cells: pd.DataFrame, parts: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """The user's columns keep their names. If one is in the way, all the added ones get a number."""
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
