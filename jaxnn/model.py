"""`Model`, the object that users hold. Its methods only delegate."""

from typing import Any

import numpy as np
import pandas as pd

from jaxnn import predictions, summary
from jaxnn.errors import SettingError
from jaxnn.fitted import Fitted, HeldOut
from jaxnn.fitting.sweep import Sweep
from jaxnn.wiring import Wiring


class Model:
    """A fitted model, from `jaxnn.fit` or `jaxnn.load`.

    New data is a table of any kind that `fit` takes. Frames are matched by column name, and bare arrays by position.

    Attributes:
        fitted: Everything that is saved, as an immutable value.
        sweep: The cross-validation of a plain model's candidates. None for other models, and after `load`.
    """

    def __init__(self, fitted: Fitted, held_out: HeldOut | None = None, sweep: Sweep | None = None) -> None:
        self.fitted, self._held_out, self.sweep = fitted, held_out, sweep

    @property
    def task(self) -> str:
        """ "classification" or "regression"."""
        return self.fitted.design.response.task

    @property
    def classes(self) -> tuple[Any, ...]:
        """The classes in the order of `predict_proba`'s columns. Empty for a regression."""
        return self.fitted.design.response.classes

    def predict(self, new: Any, threshold: float | None = None) -> pd.Series | pd.DataFrame:
        """A label or number for each row, on `new`'s index; a DataFrame for several responses.

        With two classes, the second is predicted where its probability is at least `threshold`.
        """
        rows = self.fitted.design.predictors(new)
        return predictions.as_predictions(rows.design.response, self.fitted.outputs(rows), rows.index, threshold)

    def predict_proba(self, new: Any) -> pd.DataFrame:
        """A column of probabilities for each class, labelled with the class itself."""
        rows = self.fitted.design.predictors(new)
        return predictions.as_probabilities(rows.design.response, self.fitted.outputs(rows), rows.index)

    def predict_members(self, new: Any) -> np.ndarray:
        """Each network's own outputs, (members, rows, outputs). Of two classes, the one output is the second's."""
        return self.fitted.member_outputs(self.fitted.design.predictors(new))

    def evaluate(self, new: Any, weights: Any = None) -> pd.Series:
        """The scores on the rows of `new` that have a response. The column that weighted the fit weights them too."""
        return predictions.evaluate(self.fitted, new, weights)

    @property
    def cv_scores(self) -> pd.Series:
        """The scores of `evaluate`, estimated from held-out folds that had no say in any choice."""
        return pd.Series(self.fitted.assessed("cv_scores").scores["network"])

    @property
    def cv_table(self) -> pd.DataFrame:
        """`cv_scores` beside those of a linear model and a constant, each with its standard error."""
        return summary.score_table(self.fitted)

    @property
    def held_out(self) -> HeldOut:
        """The training rows' held-out outputs, responses and weights, as arrays."""
        self.fitted.assessed("cv_predictions")
        if self._held_out is None:
            raise SettingError("cv_predictions are training rows, which a saved model does not hold. Fit it again.")
        return self._held_out

    @property
    def cv_predictions(self) -> pd.Series | pd.DataFrame:
        """Each training row's held-out prediction. Missing for a row that no fold held out. Not saved."""
        return predictions.as_predictions(self.fitted.design.response, self.held_out.outputs, self.held_out.index)

    @property
    def cv_probabilities(self) -> pd.DataFrame:
        """Each training row's held-out class probabilities. Not saved."""
        return predictions.as_probabilities(self.fitted.design.response, self.held_out.outputs, self.held_out.index)

    @property
    def restarts(self) -> pd.DataFrame:
        """How each of the final model's lanes ended: `objective`, `steps` and `status`."""
        return self.fitted.training.restart_table()

    @property
    def curves(self) -> pd.DataFrame:
        """The `training` and `validation` loss of each `restart` by `step`, for a fit with `validation`."""
        return self.fitted.training.curve_table()

    def wiring(self, member: int | None = None) -> Wiring:
        """One plain network with its weights, for `plots.network`. By default the one with the lowest objective."""
        return self.fitted.wiring(member)

    def summary(self) -> str:
        """What was fitted, and how good it is."""
        return summary.summarise(self.fitted)

    def __repr__(self) -> str:
        return str(self.summary())
