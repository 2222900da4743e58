"""`ForecastModel`, the `Model` that `fit` gives with `horizon`."""

import os

import pandas as pd

from jaxnn import report, storage
from jaxnn._utils.validation import methods_suggest_keywords
from jaxnn.data.frames import Table
from jaxnn.data.target import REGRESSION
from jaxnn.errors import SettingError
from jaxnn.fitted.forecaster import Forecaster
from jaxnn.fitted.record import Fitted
from jaxnn.model import Model


@methods_suggest_keywords
class ForecastModel(Model):
    """A model of time series. The inherited methods are for independent rows, and fail on reading `fitted`."""

    task = REGRESSION
    classes = ()

    def __init__(self, forecaster: Forecaster, cv_predictions: pd.Series | None = None) -> None:
        self.forecaster = forecaster
        self.sweep = None
        self._cv_predictions = cv_predictions

    @property
    def fitted(self) -> Fitted:  # type: ignore[override]
        raise SettingError(
            "This model was fitted with horizon=, so it needs the history of each series, and not rows on their own. "
            "Call model.forecast(past, future), plots.forecast or the command jaxnn forecast."
        )

    def forecast(self, past: Table, future: Table | None = None, level: float = 0.9) -> pd.DataFrame:
        return self.forecaster.forecast(past, future, level)

    @property
    def cv_scores(self) -> pd.Series:
        return pd.Series(self.forecaster.backtests.scores["network"])

    @property
    def cv_table(self) -> pd.DataFrame:
        return self.forecaster.backtests.score_table()

    @property
    def cv_predictions(self) -> pd.Series:
        if self._cv_predictions is None:
            raise SettingError("cv_predictions are training rows, which a saved model does not hold. Fit it again.")
        return self._cv_predictions.copy()

    def report(self, data: Table, path: str | os.PathLike[str]) -> None:
        report.write_forecast_report(self.forecaster, data, path)

    def save(self, path: str | os.PathLike[str]) -> None:
        storage.save(self.forecaster, path)

    def summary(self) -> str:
        return self.forecaster.summary()

    def _repr_html_(self) -> str:
        return report.forecast_html(self.forecaster)
