"""Predictions as users get them: labelled, and on their own index.

What a prediction stands for, where that is not just the response's mean or class.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from jaxnn._utils.messages import listing, warn
from jaxnn._utils.validation import is_number, refuse
from jaxnn.data.columns import RowValues
from jaxnn.data.formula import quote
from jaxnn.data.frames import Table
from jaxnn.data.target import Response
from jaxnn.errors import SettingError
from jaxnn.families.scores import class_probabilities
from jaxnn.families.survival import Survival
from jaxnn.features.dataset import read_labelled
from jaxnn.features.design import Predictors
from jaxnn.fitted.record import Fitted
from jaxnn.uncertainty.conformal import conformal_interval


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
    dataset = read_labelled(fitted.design, data, weights, fitted.training.weights_column)
    predictions = fitted.ensemble.predict_distribution(dataset.predictors)
    scores = fitted.scorer.scores(predictions, dataset.y, dataset.weights)
    if threshold is not None:
        decisions = np.heaviside(predictions - threshold, 1)
        scores |= fitted.scorer.of_decisions(decisions, dataset.y, dataset.weights)
    return pd.Series(scores, dtype=float)


def survival_family(fitted: Fitted, purpose: str) -> Survival:
    family = fitted.scorer.family
    if not isinstance(family, Survival):
        raise SettingError(f'{purpose} needs a model of a censored time. Fit one as "Surv(time, event) ~ .".')
    return family


def predict_survival(fitted: Fitted, new: Table, times: float | Sequence[float] | None) -> pd.DataFrame:
    family = survival_family(fitted, "predict_survival")
    labels = list(family.knots) if times is None else np.ravel(np.array(times, object)).tolist()
    if not labels or not all(is_number(time) and time >= 0 for time in labels):
        raise refuse("times", times, "numbers of zero or more, in the units of the response")
    if max(labels) > family.knots[-1]:
        warn(f"No training row was followed beyond {family.knots[-1]:g}. From there on, the last hazard is assumed.")
    predictors = fitted.design.predictors(new)
    chances = family.survival(fitted.ensemble.predict_distribution(predictors), np.array(labels, float))
    return pd.DataFrame(chances, predictors.index, pd.Index(labels, name=fitted.design.response.variables[0].name))


def other_than_response(fitted: Fitted) -> str:
    """What a prediction is, where its bare number would mislead. Otherwise empty."""
    response = fitted.design.response
    family = fitted.scorer.family
    if isinstance(family, Survival):
        return f"mean of {response.names[0]} up to {family.knots[-1]:g}"
    is_transformed = len(response.variables) == 1 and response.variables[0].function and not response.classes
    return response.names[0] if is_transformed else ""


def meaning(fitted: Fitted) -> str:
    """For the summary. Empty if there is nothing to say."""
    response = fitted.design.response
    family = fitted.scorer.family
    if isinstance(family, Survival):
        return f"the {other_than_response(fitted)}; predict_survival gives the curves"
    logged = [variable for variable in response.variables if variable.function == "log" and not variable.comparison]
    if logged:
        name = quote(logged[0].name)
        return (
            f"{logged[0].label}, a logarithm. Its exponential falls short of the mean {logged[0].name}: "
            f'for that, fit {name} ~ with loss="gamma"'
        )
    if response.form == "ordered":
        return f"the probabilities of ordered classes: {' < '.join(map(str, response.classes))}"
    if not family.shared:
        return ""
    ensemble = fitted.ensemble
    used = [member for member, weight in zip(ensemble.members, ensemble.weights, strict=True) if weight]
    typical = pd.DataFrame([family.describe(np.asarray(member.params[-1]["shared"])) for member in used]).median()
    return "the mean, with " + ", ".join(f"{name} {value:.4g}" for name, value in typical.items())


def predict_interval(fitted: Fitted, new: Table | Predictors, level: float = 0.9) -> pd.DataFrame:
    """`lower` and `upper` for each row. With several responses, each of the two has a column per response."""
    response = fitted.design.response
    family = fitted.scorer.family
    if response.classes:
        raise SettingError("predict_interval needs a numeric response, but this model classifies. Use predict_proba.")
    if family.lacks_intervals:
        raise SettingError(f"predict_interval cannot apply: {family.lacks_intervals}.")
    if not is_number(level) or not 0 < level < 1:
        raise refuse("level", level, "a share between 0 and 1, such as 0.9")
    assessment = fitted.assessed("predict_interval")
    predictors = new if isinstance(new, Predictors) else fitted.design.predictors(new)
    bounds = conformal_interval(
        fitted.ensemble, family, assessment.noise, predictors, float(level), assessment.folds_cover_rows
    )
    sides = pd.Index(["lower", "upper"])
    columns = pd.MultiIndex.from_product([sides, response.names]) if len(response.names) > 1 else sides
    return pd.DataFrame(np.hstack(bounds), predictors.index, columns)
