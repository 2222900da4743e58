"""Outputs as users get them: labelled, and on their own index."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from jaxnn.encoders.row_values import labelled_rows
from jaxnn.errors import SettingError
from jaxnn.results.fitted import Fitted
from jaxnn.results.scores import class_probabilities
from jaxnn.tables.frames import listing
from jaxnn.tables.response import Response


def as_predictions(
    response: Response, outputs: np.ndarray, index: pd.Index, threshold: float | None = None
) -> pd.Series | pd.DataFrame:
    """Labels or numbers. Of two classes, the second is predicted where its probability reaches `threshold`."""
    if threshold is not None:
        if len(response.classes) != 2:
            raise SettingError("threshold applies only to a response with two classes. Leave it out.")
        if not isinstance(threshold, Real) or not 0 <= float(threshold) <= 1:
            raise SettingError(f"threshold={threshold!r} cannot be: give a probability between 0 and 1.")
    if not response.classes:
        frame = pd.DataFrame(outputs, index, list(response.names))
        return frame if len(response.names) > 1 else frame.iloc[:, 0]
    codes = class_probabilities(outputs).argmax(1) if threshold is None else (outputs[:, 0] >= threshold).astype(int)
    labels, unknown = pd.Series(response.labels(codes), index, name=response.names[0]), np.isnan(outputs).any(1)
    return labels.convert_dtypes().mask(unknown) if unknown.any() else labels


def as_probabilities(response: Response, outputs: np.ndarray, index: pd.Index) -> pd.DataFrame:
    if not response.classes:
        raise SettingError(
            f"This model regresses {listing(response.names)}, so it has no probabilities. "
            'Use predict, or fit with task="classification".'
        )
    return pd.DataFrame(class_probabilities(outputs), index, response.labels(range(len(response.classes))))


def evaluate(fitted: Fitted, data: Any, weights: Any = None) -> pd.Series:
    predictors, y, weights = labelled_rows(fitted.design, data, weights, fitted.training.weights_column)
    return pd.Series(fitted.scorer.scores(fitted.outputs(predictors), y, weights), dtype=float)
