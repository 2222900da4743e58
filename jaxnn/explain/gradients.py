"""Slopes of the prediction: each row's gradient, and Olden's products of weights."""

import numpy as np
import pandas as pd

from jaxnn.data.frames import Table
from jaxnn.errors import DataError
from jaxnn.explain.base import for_each_output, output_labels
from jaxnn.features.design import Predictors
from jaxnn.fitted.record import Fitted

STEP = 1e-6  # of a column's spread in training


def gradients(fitted: Fitted, data: Table) -> pd.DataFrame:
    """The derivative of each row's prediction in each numeric column, per unit (for a date, per day).

    Central differences in float64 see through any encoding, and agree with the exact derivative to about six digits.
    With several classes or responses the columns are (output, column).
    """
    numeric = [j for j, column in enumerate(fitted.design.encoders) if not column.has_levels]
    if not numeric:
        raise DataError("The model uses only categories, which have no gradient. Use effects.")
    predictors = fitted.design.predictors(data)
    slopes = np.stack([_slopes(fitted, predictors, j) for j in numeric], -1)
    columns = for_each_output(fitted, [fitted.design.columns[j] for j in numeric])
    return pd.DataFrame(slopes.reshape(len(slopes), len(columns)), predictors.index, columns)


def _slopes(fitted: Fitted, predictors: Predictors, j: int) -> np.ndarray:
    """(rows, outputs). NaN at a gap, and for a square root at zero."""
    name = fitted.design.columns[j]
    values = predictors.values[j]
    step = np.maximum(STEP * fitted.training.spreads[j], 4 * np.abs(np.spacing(values)))
    if any(variable.name == name for variable in fitted.design.transformed):
        step = np.minimum(step, 100 * STEP * values)
    low = fitted.predict(predictors.replace(name, values - step))
    high = fitted.predict(predictors.replace(name, values + step))
    run = (values + step) - (values - step)
    return (high - low) / np.where(run > 0, run, np.nan)[:, None]


def olden(fitted: Fitted, member: int | None = None) -> pd.DataFrame:
    """For each encoded input and output, the products of the weights along every path between them, summed.

    Olden and Jackson (2002). The columns' name says which member this is.
    """
    wiring = fitted.wiring(member)
    *hidden, last = (layer["w"].astype(float) for layer in wiring.params)
    for weights in reversed(hidden):
        inputs = weights.shape[1]
        last = last[:, :inputs] + last[:, inputs:] @ weights if wiring.network.shortcuts else last @ weights
    outputs = output_labels(fitted).rename(wiring.caption)
    return pd.DataFrame(last[: len(outputs)].T, pd.Index(wiring.input_names, name="input"), outputs)
