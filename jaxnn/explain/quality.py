"""How the predictions miss: on the held-out rows, which a model keeps in aggregate, or on a given table."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxnn.encoders.cases import Cases
from jaxnn.errors import SettingError
from jaxnn.explain.cases import read_cases
from jaxnn.results.assessment import HeldOut
from jaxnn.results.diagnostics import Diagnostics, diagnose
from jaxnn.results.fitted import Fitted
from jaxnn.results.predictions import check_threshold
from jaxnn.results.thresholds import Tally
from jaxnn.results.training import fingerprint
from jaxnn.tables.frames import Table


def diagnostics(fitted: Fitted, data: Table | None, purpose: str) -> Diagnostics:
    """Those of the rows of `data`, or for None those of the held-out predictions."""
    if data is None:
        return fitted.assessed(f"Without data, {purpose}").diagnostics
    cases = read_cases(fitted, data).labelled(purpose)
    return diagnose(fitted.design.response, fitted.predict(cases.predictors), cases.y, cases.weights)


def class_diagnostics(fitted: Fitted, data: Table | None, purpose: str) -> Diagnostics:
    if not fitted.design.response.classes:
        raise SettingError(
            f"{purpose} needs classes, but this model is a regression. Use plots.residuals, or plots.survival."
        )
    return diagnostics(fitted, data, purpose)


def event_tally(fitted: Fitted, data: Table | None, purpose: str) -> Tally:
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
    fitted: Fitted, data: Table | None = None, threshold: float | None = None, held_out: HeldOut | None = None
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


def _counts_at(fitted: Fitted, data: Table | None, threshold: float, held_out: HeldOut | None) -> np.ndarray:
    response = fitted.design.response
    check_threshold(response, threshold)
    if data is not None:
        cases = read_cases(fitted, data).labelled("confusion")
        decisions = np.heaviside(fitted.predict(cases.predictors) - threshold, 1)
        return diagnose(response, decisions, cases.y, cases.weights).confusion
    if held_out is not None:
        decisions = np.heaviside(held_out.outputs - threshold, 1)
        return diagnose(response, decisions, held_out.y, held_out.weights).confusion
    return event_tally(fitted, None, "confusion at a threshold").confusion(threshold)


class Outcomes(NamedTuple):
    """Rows that have a response, beside their predictions."""

    cases: Cases
    predictions: np.ndarray  # unless held out, with all that the family's scores need
    is_held_out: bool
    positions: np.ndarray  # among the rows that were given, of which some may never have been held out


def outcomes(fitted: Fitted, cases: Cases) -> Outcomes:
    return Outcomes(cases, fitted.predict_distribution(cases.predictors), False, np.arange(len(cases)))


def held_out_outcomes(fitted: Fitted, cases: Cases, held_out: HeldOut | None) -> Outcomes | None:
    """None unless `cases` are the training table, in its order."""
    if held_out is None or fingerprint(cases) != fitted.training.fingerprint:
        return None
    counted = held_out.weights > 0
    y = cases.y[:, : fitted.design.response.width]
    if not held_out.index[counted].equals(cases.predictors.index) or not np.array_equal(held_out.y[counted], y):
        return None
    predictions = held_out.outputs[counted]
    positions = np.flatnonzero(~np.isnan(predictions).any(1))
    return Outcomes(cases.take(positions), predictions[positions], True, positions)
