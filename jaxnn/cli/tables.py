"""The tables that the command reads, and the one that `jaxnn predict` writes."""

import itertools
import os
import warnings
from typing import Any

import pandas as pd

from jaxnn.datasets import BUNDLED
from jaxnn.encoders.design import Design
from jaxnn.errors import JaxnnWarning
from jaxnn.files.names import fold_case
from jaxnn.fitting.settings import PER_ROW
from jaxnn.model import Model
from jaxnn.tables.levels import spelling
from jaxnn.tables.training_file import read_training_file


def _is_bundled(source: str) -> bool:
    return source in BUNDLED and not os.path.isfile(source)


def training_table(source: str, formula: str, settings: dict[str, Any], options: dict[str, Any]) -> pd.DataFrame:
    if _is_bundled(source):
        return BUNDLED[source]()
    others = [settings.get(name) for name in PER_ROW]
    return read_training_file(source, formula, others, **options)


def new_table(
    source: str, design: Design, options: dict[str, Any], with_response: bool = False
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The table as the model needs it, and its cells as they were typed."""
    if _is_bundled(source):
        return BUNDLED[source](), BUNDLED[source]()
    return design.read_file(source, with_response, **options)


def answers(model: Model, table: pd.DataFrame, threshold: float | None, level: float | None) -> pd.DataFrame:
    """The columns that `jaxnn predict` adds."""
    predicted = model.predict(table, threshold)
    if model.classes and all(isinstance(label, float) and label.is_integer() for label in model.classes):
        predicted = predicted.convert_dtypes()  # a gap among the training labels 0 and 1 made them floats
    parts = [predicted.add_prefix("prediction_") if predicted.ndim == 2 else predicted.rename("prediction")]
    (first, *others) = model.fitted.design.response.variables
    if first.function and not model.classes and not others:  # so that nobody takes a logarithm for a price
        parts.append(pd.Series(first.label, predicted.index, name="prediction_of"))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", JaxnnWarning)  # `predict` has already named any unseen levels
        if model.classes:
            parts.append(
                model.predict_proba(table).set_axis([f"probability_{spelling(c)}" for c in model.classes], axis=1)
            )
        if level is not None:
            bounds = model.predict_interval(table, level)
            names = ["_".join(name) if isinstance(name, tuple) else name for name in bounds.columns]
            parts.append(bounds.set_axis(names, axis=1))
    return pd.concat(parts, axis=1)


def beside(cells: pd.DataFrame, added: pd.DataFrame) -> pd.DataFrame:
    """The user's columns keep their names. If one is in the way, all the added ones get a number."""
    taken = {fold_case(str(name)) for name in cells.columns}
    suffixes = itertools.chain([""], (f"_{number}" for number in itertools.count(2)))
    suffix = next(s for s in suffixes if not any(fold_case(name + s) in taken for name in added.columns))
    if suffix:
        clash = next(name for name in added.columns if fold_case(name) in taken)
        warnings.warn(
            f"The table has a column {clash!r}, so the new columns end in {suffix}.", JaxnnWarning, stacklevel=2
        )
    return pd.concat([cells, added.add_suffix(suffix).set_axis(cells.index)], axis=1)
