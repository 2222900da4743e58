"""Effects as ratios, for a response whose columns multiply. They are found on the logarithm, and taken back."""

from collections.abc import Callable
from dataclasses import fields

import numpy as np
import pandas as pd

from jaxnn.encoders.design import Predictors
from jaxnn.errors import SettingError
from jaxnn.results.fitted import Fitted

SMALLEST = 1e-300


def safe_log(values: np.ndarray) -> np.ndarray:
    """It is finite at zero."""
    return np.log(np.maximum(values, SMALLEST))


class Logged(Fitted):
    """A model that predicts the logarithm of another's prediction."""

    @classmethod
    def of(cls, fitted: Fitted) -> "Logged":
        if not fitted.scorer.family.multiplies:
            raise SettingError(
                f'ratio=True needs a log link, as with loss="gamma" or "poisson", but this model has the '
                f"{fitted.scorer.family.label} loss. Leave ratio out."
            )
        return cls(**{field.name: getattr(fitted, field.name) for field in fields(fitted)})

    def predict(self, predictors: Predictors) -> np.ndarray:
        return safe_log(super().predict(predictors))

    def predict_by_fold(self, predictors: Predictors) -> np.ndarray:
        return safe_log(super().predict_by_fold(predictors))


def averaged(fitted: Fitted, predictions: np.ndarray, mean: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Their `mean`, which for logarithms is that of the predictions: a row with next to nothing can have any ratio."""
    if isinstance(fitted, Logged):
        return safe_log(mean(np.exp(predictions)))
    return mean(predictions)


def as_ratios(table: pd.DataFrame) -> pd.DataFrame:
    """From centred effects on the logarithm."""
    logs = [name for name in ("effect", "lower", "upper") if name in table]
    table[logs] = np.exp(table[logs])
    table.attrs["ratio"] = True
    return table
