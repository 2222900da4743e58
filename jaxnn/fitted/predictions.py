"""Predictions and their distributions, as users get them: labelled, and on their own index."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from jaxnn._utils.messages import listing, warn
from jaxnn._utils.validation import is_number, refuse
from jaxnn.data.formula import quote
from jaxnn.data.frames import Table
from jaxnn.data.target import Response
from jaxnn.errors import SettingError
from jaxnn.families.scores import class_probabilities
from jaxnn.families.survival import Survival
from jaxnn.features.design import Predictors
from jaxnn.fitted.record import Fitted
from jaxnn.uncertainty.conformal import PredictiveDistribution, supported_level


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


def survival_family(fitted: Fitted, purpose: str) -> Survival:
    family = fitted.scorer.family
    if not isinstance(family, Survival):
        raise SettingError(f'{purpose} needs a model of a censored time. Fit one as "Surv(time, event) ~ .".')
    return family


def predict_survival(fitted: Fitted, new: Table, times: float | Sequence[float] | None) -> pd.DataFrame:
    family = survival_family(fitted, "predict_survival")
    wanted = "numbers of zero or more, in the units of the response"
    labels = _numbers("times", family.knots if times is None else times, wanted, lambda time: time >= 0)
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
    """What a prediction stands for, in words for the summary. Empty if it is just the mean or the class."""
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
    """`lower` and `upper` for each row. Each tail gets half of the misses, so skewed noise gives a skewed interval."""
    check_level(level)
    rows, distribution = _distribution(fitted, new, "predict_interval", f"level={level}", level)
    bounds = distribution.quantiles(np.array([1 - level, 1 + level]) / 2)
    return _by_response(fitted, bounds, rows.index, pd.Index(["lower", "upper"]))


def predict_quantiles(fitted: Fitted, new: Table, probabilities: float | Sequence[float]) -> pd.DataFrame:
    wanted = _numbers(
        "probabilities", probabilities, "numbers between 0 and 1, such as [0.1, 0.5]", lambda p: 0 < p < 1
    )
    family = fitted.scorer.family
    if isinstance(family, Survival):
        rows = fitted.design.predictors(new)
        times = family.quantiles(fitted.ensemble.predict_distribution(rows), wanted.to_numpy(float))
        return pd.DataFrame(times, rows.index, wanted)
    farthest = max(wanted, key=lambda probability: abs(probability - 0.5))
    rows, distribution = _distribution(
        fitted, new, "predict_quantiles", f"The quantile {farthest}", abs(2 * farthest - 1)
    )
    return _by_response(fitted, distribution.quantiles(wanted.to_numpy(float)), rows.index, wanted)


def predict_cdf(fitted: Fitted, new: Table, limits: float | Sequence[float]) -> pd.DataFrame:
    wanted = _numbers("limits", limits, "numbers in the units of the response")
    if isinstance(fitted.scorer.family, Survival):
        return 1 - predict_survival(fitted, new, wanted.tolist())
    rows, distribution = _distribution(fitted, new, "predict_cdf", "predict_cdf", 0.5)
    return _by_response(fitted, distribution.cdf(wanted.to_numpy(float)), rows.index, wanted)


def check_level(level: float) -> None:
    if not is_number(level) or not 0 < level < 1:
        raise refuse("level", level, "a share between 0 and 1, such as 0.9")


def _numbers(name: str, given: object, wanted: str, is_valid: Callable[[float], bool] = lambda _: True) -> pd.Index:
    values = np.ravel(np.array(given, object)).tolist()
    if not values or not all(is_number(value) and is_valid(value) for value in values):
        raise refuse(name, given, wanted)
    return pd.Index(values)


def _distribution(
    fitted: Fitted, new: Table | Predictors, method: str, request: str, level: float
) -> tuple[Predictors, PredictiveDistribution]:
    """The rows and their distribution, if the model has one that reaches as far as an interval of `level`."""
    family = fitted.scorer.family
    if fitted.design.response.classes:
        raise SettingError(f"{method} needs a numeric response, but this model classifies. Use predict_proba.")
    if family.lacks_intervals:
        raise SettingError(f"{method} cannot apply: {family.lacks_intervals}.")
    assessment = fitted.assessed(method)
    noises = assessment.noise
    if not noises or level > supported_level(noises) + 1e-9:
        raise SettingError(
            f"{request} needs {max(math.ceil(level / (1 - level) - 1e-6), 1):,} held-out rows, but this model's "
            f"intervals rest on {noises[0].rows if noises else 0:,}. "
            f"Give a level of at most {math.floor(1e4 * supported_level(noises)) / 1e4}, or fit on more rows."
        )
    rows = new if isinstance(new, Predictors) else fitted.design.predictors(new)
    return rows, PredictiveDistribution(fitted.ensemble, family, noises, rows, assessment.folds_cover_rows)


def _by_response(fitted: Fitted, values: np.ndarray, index: pd.Index, labels: pd.Index) -> pd.DataFrame:
    """From (rows, responses, labels). With several responses, each label has a column per response."""
    names = fitted.design.response.names
    columns = pd.MultiIndex.from_product([labels, names]) if len(names) > 1 else labels
    return pd.DataFrame(values.swapaxes(1, 2).reshape(len(index), len(columns)), index, columns)
