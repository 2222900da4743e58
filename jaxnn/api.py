"""The public functions: `fit`, `cross_validate`, `compare` and `load`."""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from typing import ParamSpec, Protocol, TypeVar, cast

import pandas as pd

from jaxnn import storage
from jaxnn._utils.arrays import Array
from jaxnn._utils.system import import_without_gc
from jaxnn._utils.validation import suggests_keywords
from jaxnn.core.layers import ActivationLike
from jaxnn.data.columns import RowValues
from jaxnn.data.frames import Table, as_frame, join
from jaxnn.errors import FormulaError, SettingError
from jaxnn.fitted import evaluation
from jaxnn.fitted.evaluation import Sweep
from jaxnn.fitted.forecaster import Forecaster
from jaxnn.fitted.record import Fitted
from jaxnn.forecasting import ForecastModel
from jaxnn.model import Model
from jaxnn.r_interface.result import NeuralNet
from jaxnn.selection.settings import PER_ROW, SETTINGS, Settings, check_settings
from jaxnn.storage.codec import OwnFunctions

Keywords = ParamSpec("Keywords")
Result = TypeVar("Result", covariant=True)


class _Fitter(Protocol[Keywords, Result]):
    def __call__(
        self, formula: str | Table, data: Table, *args: Keywords.args, **kwargs: Keywords.kwargs
    ) -> Result: ...


def _takes(settings: Callable[Keywords, Settings]) -> Callable[[Callable[..., Result]], _Fitter[Keywords, Result]]:
    """Shows the fields of `Settings` as a function's keywords: to type checkers, to `help` and to editors."""

    def decorate(function: Callable[..., Result]) -> _Fitter[Keywords, Result]:
        signature = inspect.signature(function)
        formula, data, _ = signature.parameters.values()
        keywords = [
            inspect.Parameter(field.name, inspect.Parameter.KEYWORD_ONLY, default=field.default)
            for field in fields(Settings)
        ]
        function.__signature__ = signature.replace(parameters=[formula, data, *keywords])  # type: ignore[attr-defined]
        arguments = "".join(f"\n    {name}: {about.help}" for name, about in SETTINGS.items())
        function.__doc__ = str(inspect.getdoc(function)).replace("\n    settings: Any of `Settings`.", arguments)
        return cast(_Fitter[Keywords, Result], function)

    return decorate


@_takes(Settings)
def fit(formula: str | Table, data: Table, **settings: object) -> Model:
    """Encodes a table, then tunes, restarts, cross-validates and averages networks on it.

    Call it as `fit("y ~ .", table)` or `fit(X, y)`.

    With no settings this is the automatic model. Any setting of the network or its solver, or a `grid`, selects
    plain networks instead; `hidden` and `decay`, if left out, are then chosen by cross-validation. With `horizon`
    it is a model of time series, which has `forecast` in place of `predict`.

    Args:
        formula: Such as "y ~ .", or else the table of predictors.
        data: A pandas or polars frame, an array or a file's path; or, after a table, the response.
        settings: Any of `Settings`.

    Raises:
        JaxnnError: A `ValueError` that names the column, row or setting at fault.

    Examples:
        >>> model = jaxnn.fit("Petal.Width ~ Petal.Length", iris, hidden=[], decay=0)
        >>> model.predict({"Petal.Length": [1.5, 5.0]}).round(2).tolist()
        [0.26, 1.72]
    """
    checked = check_settings(settings)
    import_without_gc("jax")
    if checked.horizon is not None:
        from jaxnn.selection.backtest import fit_forecaster  # which imports JAX

        return ForecastModel(*fit_forecaster(*_formula_and_table(formula, data, checked), checked))
    from jaxnn.selection.fit import fit_model  # which imports JAX

    return Model(*fit_model(*_formula_and_table(formula, data, checked), checked))


@_takes(Settings)
def cross_validate(formula: str | Table, data: Table, **settings: object) -> Sweep:
    """Cross-validates plain networks: trains every candidate, fold and restart, and scores them.

    `fit(formula, data, **sweep.best)` then fits the winner on all rows.

    Args:
        formula: Such as "y ~ .", or else the table of predictors.
        data: A pandas or polars frame, an array or a file's path; or, after a table, the response.
        settings: Any of `Settings`.

    Examples:
        >>> sweep = jaxnn.cross_validate("Species ~ .", iris, hidden=[], grid={"decay": [0.001, 0.1, 10]})
        >>> sweep.best["decay"]
        0.001
    """
    checked = check_settings(settings)
    import_without_gc("jax")
    from jaxnn.selection.fit import sweep_candidates  # which imports JAX

    return sweep_candidates(*_formula_and_table(formula, data, checked), checked)


@suggests_keywords
def compare(
    models: Mapping[str, Model],
    new: Table,
    metric: str | None = None,
    *,
    weights: RowValues | None = None,
    groups: RowValues | None = None,
) -> pd.DataFrame:
    """Scores several models on the same rows, and tests each one's difference from the first.

    Args:
        models: By name. They must predict the same response.
        new: A table with the response, which none of them was fitted on.
        metric: The score. By default the first model's own, if all have it.
        weights: As for `Model.evaluate`.
        groups: A column's name, or a label for each row. Rows with the same one may err together.

    Returns:
        A row for each model: its `score`, the `difference` from the first's, and that difference's paired `std_error`
        and two-sided `p_value`.

    Examples:
        >>> one = jaxnn.fit("Petal.Width ~ Sepal.Length", iris[::2], hidden=[], decay=0)
        >>> two = jaxnn.fit("Petal.Width ~ Sepal.Length + Species", iris[::2], hidden=[], decay=0)
        >>> jaxnn.compare({"one": one, "two": two}, iris[1::2])["p_value"].round(3).tolist()
        [nan, 0.0]
    """
    if not isinstance(models, Mapping) or not models or not all(isinstance(one, Model) for one in models.values()):
        raise SettingError('compare needs fitted models by name, such as {"old": a, "new": b}.')
    return evaluation.compare({name: model.fitted for name, model in models.items()}, new, metric, weights, groups)


@suggests_keywords
def load(
    path: str | os.PathLike[str],
    *,
    activation: ActivationLike | Sequence[ActivationLike] | None = None,
    loss: Callable[[Array, Array], Array] | None = None,
) -> Model | NeuralNet:
    """Opens a saved `Model`, or a saved result of `neuralnet`. The file holds data only, and nothing in it is run.

    Args:
        path: The file.
        activation: Your own activation, or the list of them, if the model was fitted with one.
        loss: Your own loss, likewise. Only the score "loss" needs it.

    Raises:
        FileError: The file is damaged, foreign, too new or too large, or needs `activation`.

    Examples:
        >>> model = jaxnn.fit("Species ~ .", iris, hidden=[], decay=0.01)
        >>> model.save("iris.jaxnn")
        >>> jaxnn.load("iris.jaxnn").classes
        ('setosa', 'versicolor', 'virginica')
    """
    saved = storage.load(path, OwnFunctions(activation, loss))
    if isinstance(saved, Forecaster):
        return ForecastModel(saved)
    return Model(saved) if isinstance(saved, Fitted) else NeuralNet(saved, training_rows=None)


def _formula_and_table(first: str | Table, second: Table, settings: Settings) -> tuple[str, pd.DataFrame]:
    if isinstance(first, str) and isinstance(second, str | os.PathLike):
        from jaxnn.features.learn_design import read_training_file  # only a fit needs it

        others = [getattr(settings, name) for name in PER_ROW] + list(settings.series_columns)
        return first, read_training_file(second, first, others, missing=settings.missing)
    if isinstance(first, str):
        return first, as_frame(second)
    if isinstance(second, str):
        raise FormulaError('The formula comes first, as in fit("y ~ .", table).')
    return join(first, second)
