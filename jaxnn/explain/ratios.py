"""Effects as ratios, for a response whose columns multiply. They are found on the logarithm, and taken back."""

from dataclasses import fields

import numpy as np
import pandas as pd

from jaxnn.encoders.cases import Cases
from jaxnn.encoders.design import Predictors
from jaxnn.errors import SettingError
from jaxnn.explain.cases import MOST_ROWS
from jaxnn.results.fitted import Fitted

SMALLEST = 1e-300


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
        return np.log(np.maximum(super().predict(predictors), SMALLEST))

    def predict_by_fold(self, predictors: Predictors) -> np.ndarray:
        return np.log(np.maximum(super().predict_by_fold(predictors), SMALLEST))


def as_ratios(logged: Logged, cases: Cases, table: pd.DataFrame) -> pd.DataFrame:
    """From effects on the logarithm. A partial dependence is divided by the rows' geometric mean prediction."""
    center = np.zeros(logged.design.response.width)
    if table.attrs["method"] == "pd":
        drawn = cases.take(np.random.default_rng(0).permutation(len(cases))[:MOST_ROWS])
        center = np.average(logged.predict(drawn.predictors), 0, drawn.weights)
    logs = [name for name in ("effect", "lower", "upper") if name in table]
    table[logs] = np.exp(table[logs].sub(center.repeat(len(table) // len(center)), axis=0))
    table.attrs["ratio"] = True
    return table
