"""What a prediction stands for, where that is not just the response's mean or class."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from jaxnn._plumbing.arguments import is_number, refuse
from jaxnn._plumbing.warn import warn
from jaxnn.errors import SettingError
from jaxnn.families.survival import Survival
from jaxnn.results.fitted import Fitted
from jaxnn.tables.formula import quote
from jaxnn.tables.frames import Table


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
    chances = family.survival(fitted.predict_distribution(predictors), np.array(labels, float))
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
    learned = pd.concat(
        pd.DataFrame([family.describe(point[-family.shared :]) for point in members.points])
        for members in fitted.ensemble
    )
    typical = learned[fitted.shares > 0].median()
    return "the mean, with " + ", ".join(f"{name} {value:.4g}" for name, value in typical.items())
