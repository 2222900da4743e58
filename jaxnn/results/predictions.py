"""Predictions as users get them: labelled, and on their own index."""

import numpy as np
import pandas as pd

from jaxnn._plumbing.arguments import is_number, refuse
from jaxnn._plumbing.wording import listing
from jaxnn.encoders.cases import labelled_cases
from jaxnn.errors import SettingError
from jaxnn.families.scores import class_probabilities
from jaxnn.results.fitted import Fitted
from jaxnn.tables.frames import Table
from jaxnn.tables.response import Response
from jaxnn.tables.row_values import RowValues


def as_predictions(
    response: Response, predictions: np.ndarray, index: pd.Index, threshold: float | None = None
) -> pd.Series | pd.DataFrame:
    """Labels or numbers. Of two classes, the second is predicted where its probability reaches `threshold`."""
    if threshold is not None:
        check_threshold(response, threshold)
    if len(response.names) > 1:
        return pd.DataFrame(predictions, index, list(response.names), copy=True)
    if not response.classes:
        return pd.Series(predictions[:, 0], index, name=response.names[0], copy=True)
    if threshold is None:
        codes = class_probabilities(predictions).argmax(1)
    else:
        codes = (predictions[:, 0] >= threshold).astype(int)
    labels = pd.Series(response.labels(codes), index, name=response.names[0])
    unknown = np.isnan(predictions).any(1)
    return labels.convert_dtypes().mask(unknown) if unknown.any() else labels


def check_threshold(response: Response, threshold: float) -> None:
    if len(response.classes) != 2:
        raise SettingError("threshold applies only to a response with two classes. Leave it out.")
    if not is_number(threshold) or not 0 <= threshold <= 1:
        raise refuse("threshold", threshold, "a probability between 0 and 1")


def as_probabilities(response: Response, predictions: np.ndarray, index: pd.Index) -> pd.DataFrame:
    if not response.classes:
        raise SettingError(
            f"This model regresses {listing(response.names)}, so it has no probabilities. "
            'Use predict, or fit with task="classification".'
        )
    labels = response.labels(range(len(response.classes)))
    return pd.DataFrame(class_probabilities(predictions), index, labels, copy=True)


def evaluate(
    fitted: Fitted, data: Table, weights: RowValues | None = None, threshold: float | None = None
) -> pd.Series:
    if threshold is not None:
        check_threshold(fitted.design.response, threshold)
    cases = labelled_cases(fitted.design, data, weights, fitted.training.weights_column)
    predictions = fitted.predict_distribution(cases.predictors)
    scores = fitted.scorer.scores(predictions, cases.y, cases.weights)
    if threshold is not None:
        decisions = np.heaviside(predictions - threshold, 1)
        scores |= fitted.scorer.of_decisions(decisions, cases.y, cases.weights)
    return pd.Series(scores, dtype=float)
