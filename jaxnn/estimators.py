"""Estimators that wrap `jaxnn.fit` for scikit-learn's pipelines, searches and meta-estimators."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, make_dataclass
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jaxnn import api
from jaxnn._utils.messages import as_source
from jaxnn._utils.validation import UnknownKeyword, methods_suggest_keywords
from jaxnn.data.frames import Table, as_frame, join
from jaxnn.data.levels import Label, find_levels
from jaxnn.errors import DataError, SettingError
from jaxnn.families import get_family
from jaxnn.selection.settings import SETTINGS, Default, Settings

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils import Tags, check_array, column_or_1d
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError("jaxnn.estimators needs scikit-learn 1.6 or later: pip install -U scikit-learn") from error

# Weights and groups are arguments of `fit`, the class decides the task, `predict(X)` has no history to forecast from,
# and only the classifier has the last two.
_NOT_SHARED = ("weights", "groups", "task", "series", "horizon", "class_weight", "positive")


def _make_parameters_class() -> type:
    """Makes a dataclass with a field for each setting of both estimators. Only `hidden` may be given by position."""
    parameters = []
    for setting in fields(Settings):
        if setting.name not in _NOT_SHARED:
            default = Default.AUTO.value if setting.name == "folds" else setting.default  # scikit-learn refuses an Enum
            parameters.append((setting.name, setting.type, field(default=default, kw_only=setting.name != "hidden")))
    return make_dataclass("_Parameters", parameters, eq=False, repr=False)


_Parameters: Any = _make_parameters_class()


@dataclass(eq=False, repr=False, kw_only=True)
class _BaseNeuralNet(_Parameters, BaseEstimator):
    """What the classifier and the regressor share: the validation of X, and the call of `jaxnn.fit`."""

    random_state: int | np.random.RandomState | np.random.Generator | None = None

    def __new__(cls, *_: object, **settings: object) -> Self:
        if settings.keys() & {"horizon", "series"}:
            raise UnknownKeyword(
                "An estimator cannot forecast, since predict(X) is not given the history of the series. "
                "Use jaxnn.fit(formula, past, time=..., series=..., horizon=...), and then model.forecast(past)."
            )
        return super().__new__(cls)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @property
    def _response_form(self) -> str | None:
        """The function that wraps the response in a formula for this loss, such as "Surv", or None."""
        return get_family(self.loss, 1).form if isinstance(self.loss, str) else None

    def _fit(self, table: pd.DataFrame, y: Table, task: str, **per_row: ArrayLike | None) -> None:
        settings = self.get_params(deep=False) | {"task": task}
        settings |= {name: np.asarray(values) for name, values in per_row.items() if values is not None}
        if isinstance(self.folds, str) and self.folds == Default.AUTO.value:
            del settings["folds"]
        settings["seed"] = _combined_seed(self.seed, settings.pop("random_state"))
        formula, joined = join(table, y)
        if not hasattr(self, "feature_names_in_"):  # name every column, since `.` may skip some
            formula = formula.removesuffix(".") + " + ".join(table.columns)
        if self.checkpoint is not None:  # a search fits clones on other rows and with other settings
            result_settings = {name: value for name, value in settings.items() if SETTINGS[name].shapes_result}
            settings["checkpoint"] = Path(self.checkpoint) / _checkpoint_key(joined, result_settings)
        self.model_ = api.fit(formula, joined, **settings)

    def _validate_table(self, X: Table, reset: bool) -> pd.DataFrame:
        """Checks X, and returns it as a frame with the model's column names. `reset` records the names, in `fit`."""
        is_frame = hasattr(X, "columns")
        is_named = is_frame and all(isinstance(name, str) for name in X.columns)
        if is_named and not reset and hasattr(self, "feature_names_in_"):
            return as_frame(X)  # the model finds its columns by name
        if not is_frame:
            if isinstance(X, list | tuple):
                X = np.array(X, dtype=object)
            X = check_array(
                X,
                dtype=object if _has_text(X) else "numeric",
                ensure_all_finite=False,  # the model takes missing values, and names the row of an infinite value
                ensure_min_samples=2 if reset else 1,
                estimator=self,
            )
        validate_data(self, X, reset=reset, skip_check_array=True)
        names = getattr(self, "feature_names_in_", [f"x{j + 1}" for j in range(self.n_features_in_)])
        return as_frame(X).set_axis(list(names), axis=1)

    def _validate_new_rows(self, X: Table) -> pd.DataFrame:
        check_is_fitted(self, "model_")
        return self._validate_table(X, reset=False)


def _has_text(X: Table) -> bool:
    is_array = isinstance(X, np.ndarray | pd.Series)
    return is_array and X.dtype.kind in "OU" and any(isinstance(cell, str) for cell in np.asarray(X).flat)


def _class_labels(y: Table) -> np.ndarray:
    """Checks y, and returns its labels. Labels that differ only by leading or trailing spaces are merged."""
    if isinstance(y, pd.Series):
        y = y.to_numpy()  # scikit-learn would turn pandas' nullable whole numbers and Booleans into floats
    labels = column_or_1d(y, warn=True)
    unusable = pd.isna(labels) | np.isin(labels.astype(str), ("", "inf", "-inf"))
    if unusable.any():
        raise DataError(f"y is NaN, empty or infinite in row {unusable.argmax() + 1}. Drop the rows without a class.")
    check_classification_targets(labels)
    if labels.dtype.kind not in "OU":
        return labels
    codes, levels = find_levels(pd.Series(pd.Categorical(labels)), ())
    return np.where(codes >= 0, np.array(levels, labels.dtype)[codes], labels)


def _checkpoint_key(table: pd.DataFrame, settings: Mapping[str, object]) -> str:
    """A hash of the table and the settings, which names their folder within the checkpoint."""
    digest = hashlib.sha256(pd.util.hash_pandas_object(table, index=False).to_numpy().data)
    for name, value in settings.items():
        described = value.tolist() if isinstance(value, np.ndarray) else as_source(value)
        digest.update(f"{name}={described}".encode(errors="backslashreplace"))
    return digest.hexdigest()[:16]


def _combined_seed(seed: int | None, random_state: object) -> int | None:
    """Adds `random_state` to `seed`. Meta-estimators set the former, which must not discard the user's seed."""
    if random_state is None:
        return seed
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        random_state = int.from_bytes(random_state.bytes(4))
    if not isinstance(random_state, Integral) or int(random_state) < 0:
        raise SettingError(f"random_state={random_state!r} cannot be: give a whole number or a NumPy generator.")
    return (seed or 0) + int(random_state)


def _time_and_event(y: Table) -> Table:
    """Converts scikit-survival's (event, time) records to the columns (time, event). Any other y is unchanged."""
    if isinstance(y, np.ndarray) and y.dtype.names and y.dtype[0].kind == "b":
        return pd.DataFrame(y).iloc[:, ::-1]
    return y


def _response_name(y: Table) -> str:
    name = getattr(y, "name", None)
    return name if isinstance(name, str) and name else "y"


@methods_suggest_keywords
@dataclass(eq=False, repr=False, kw_only=True)
class NeuralNetClassifier(ClassifierMixin, _BaseNeuralNet):
    """A scikit-learn classifier that calls `jaxnn.fit`. Its `score` is the accuracy.

    Args:
        random_state: A whole number, or a NumPy generator, that is added to `seed`.
        **settings: The settings of `jaxnn.fit`, except `task`, `weights` and `groups`.
            None selects a setting's default; for `folds`, "auto" does. Only `hidden` may be given by position.

    Attributes:
        model_: The `jaxnn.Model`, with its summary, cross-validated scores and the rest.
        classes_: The sorted labels, in the order of `predict_proba`'s columns.

    Examples:
        >>> from jaxnn.estimators import NeuralNetClassifier
        >>> X, y = iris.drop(columns="Species"), iris["Species"]
        >>> classifier = NeuralNetClassifier(hidden=[], decay=0.01).fit(X, y)
        >>> classifier.score(X, y) > 0.9
        True
    """

    class_weight: str | Mapping[Label, float] | None = None
    positive: Label | None = None

    def fit(self, X: Table, y: Table, sample_weight: ArrayLike | None = None, groups: ArrayLike | None = None) -> Self:
        """Trains `model_`, and returns the estimator.

        Args:
            X: A table. It may hold text, categories, dates and missing values, and needs no scaling.
            y: Each row's class, with no missing values.
            sample_weight: How much each row counts.
            groups: Rows with the same value stay together in the model's own folds.

        Examples:
            >>> from jaxnn.estimators import NeuralNetClassifier
            >>> X, y = iris.drop(columns="Species"), iris["Species"]
            >>> classifier = NeuralNetClassifier(hidden=[], decay=0.01).fit(X, y)
            >>> classifier.classes_.tolist()
            ['setosa', 'versicolor', 'virginica']
        """
        table = self._validate_table(X, reset=True)
        labels = _class_labels(y)
        self.classes_, codes = np.unique(labels, return_inverse=True)
        if self._response_form != "ordered":
            values = pd.Categorical.from_codes(codes, self.classes_.tolist())
        elif isinstance(getattr(y, "dtype", None), pd.CategoricalDtype):
            values = y  # keep the order of its categories, which need not be alphabetical
        else:
            values = labels
        response = pd.Series(values, name=_response_name(y))
        self._fit(table, response, task="classification", weights=sample_weight, groups=groups)
        if len(self.model_.classes) != len(self.classes_):
            raise DataError("A label of y is blank, or is named in missing=. Drop the rows without a class.")
        return self

    def predict_proba(self, X: Table) -> np.ndarray:
        """The probabilities, (rows, classes), in the order of `classes_`.

        Args:
            X: New rows.

        Examples:
            >>> from jaxnn.estimators import NeuralNetClassifier
            >>> X, y = iris.drop(columns="Species"), iris["Species"]
            >>> classifier = NeuralNetClassifier(hidden=[], decay=0.01).fit(X, y)
            >>> classifier.predict_proba(X[50:51]).round(1).tolist()
            [[0.0, 0.8, 0.2]]
        """
        rows = self._validate_new_rows(X)
        order = [self.model_.classes.index(label) for label in self.classes_]
        return self.model_.predict_proba(rows).to_numpy()[:, order]

    def predict_log_proba(self, X: Table) -> np.ndarray:
        """The logarithms of the probabilities.

        Args:
            X: New rows.

        Examples:
            >>> from jaxnn.estimators import NeuralNetClassifier
            >>> X, y = iris.drop(columns="Species"), iris["Species"]
            >>> classifier = NeuralNetClassifier(hidden=[], decay=0.01).fit(X, y)
            >>> np.allclose(np.exp(classifier.predict_log_proba(X)).sum(1), 1)
            True
        """
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def predict(self, X: Table) -> np.ndarray:
        """The most probable class of each row.

        Args:
            X: New rows.

        Examples:
            >>> from jaxnn.estimators import NeuralNetClassifier
            >>> X, y = iris.drop(columns="Species"), iris["Species"]
            >>> classifier = NeuralNetClassifier(hidden=[], decay=0.01).fit(X, y)
            >>> classifier.predict(X[::50]).tolist()
            ['setosa', 'versicolor', 'virginica']
        """
        codes = self.predict_proba(X).argmax(1)
        return self.classes_[codes]


@methods_suggest_keywords
@dataclass(eq=False, repr=False)
class NeuralNetRegressor(RegressorMixin, _BaseNeuralNet):
    """A scikit-learn regressor of one or several responses that calls `jaxnn.fit`.

    Args:
        random_state: A whole number, or a NumPy generator, that is added to `seed`.
        **settings: The settings of `jaxnn.fit`, except `task`, `weights`, `groups`, `class_weight` and `positive`.
            None selects a setting's default; for `folds`, "auto" does. Only `hidden` may be given by position.

    Attributes:
        model_: The `jaxnn.Model`, with its summary, cross-validated scores and the rest.

    Examples:
        >>> from jaxnn.estimators import NeuralNetRegressor
        >>> X, y = iris[["Petal.Length"]], iris["Petal.Width"]
        >>> regressor = NeuralNetRegressor(hidden=[], decay=0).fit(X, y)
        >>> regressor.model_.cv_scores.round(1).to_dict()
        {'rmse': 0.2, 'mae': 0.2, 'r2': 0.9}
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Table, y: Table, sample_weight: ArrayLike | None = None, groups: ArrayLike | None = None) -> Self:
        """Trains `model_`, and returns the estimator.

        Args:
            X: A table. It may hold text, categories, dates and missing values, and needs no scaling.
            y: A number for each row, or a column for each response, with no missing values. With `loss="survival"`
                the columns are the time and the event; with "binomial", successes and failures.
            sample_weight: How much each row counts.
            groups: Rows with the same value stay together in the model's own folds.

        Examples:
            >>> from jaxnn.estimators import NeuralNetRegressor
            >>> X, y = iris[["Petal.Length"]], iris["Petal.Width"]
            >>> regressor = NeuralNetRegressor(hidden=[], decay=0).fit(X, y)
            >>> regressor.feature_names_in_.tolist()
            ['Petal.Length']
        """
        table = self._validate_table(X, reset=True)
        if y is None:
            raise DataError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        y = _time_and_event(y)
        values = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y", estimator=self)
        named = y if isinstance(y, pd.DataFrame) else values
        if values.ndim == 1:
            named = pd.Series(values, name=_response_name(y))
        self._fit(table, named, task="regression", weights=sample_weight, groups=groups)
        return self

    def predict(self, X: Table) -> np.ndarray:
        """The predictions: (rows,), or (rows, responses) for several.

        Args:
            X: New rows.

        Examples:
            >>> from jaxnn.estimators import NeuralNetRegressor
            >>> X, y = iris[["Petal.Length"]], iris["Petal.Width"]
            >>> regressor = NeuralNetRegressor(hidden=[], decay=0).fit(X, y)
            >>> regressor.predict(X[::50]).round(1).tolist()
            [0.2, 1.6, 2.1]
        """
        rows = self._validate_new_rows(X)
        return self.model_.predict(rows).to_numpy(copy=True)

    def score(self, X: Table, y: Table, sample_weight: ArrayLike | None = None) -> float:
        """The R² of the predictions: for "binomial", of the proportions. For "survival" it is the concordance index.

        Args:
            X, y, sample_weight: As for `fit`.

        Examples:
            >>> from jaxnn.estimators import NeuralNetRegressor
            >>> X, y = iris[["Petal.Length"]], iris["Petal.Width"]
            >>> regressor = NeuralNetRegressor(hidden=[], decay=0).fit(X, y)
            >>> round(regressor.score(X, y), 2)
            0.93
        """
        if self._response_form is None:
            return float(super().score(X, y, sample_weight))
        rows = self._validate_new_rows(X)
        names = [variable.name for variable in self.model_.fitted.design.response.variables]
        responses = dict(zip(names, np.asarray(_time_and_event(y), float).T, strict=True))
        weights = None if sample_weight is None else np.asarray(sample_weight)
        scores = self.model_.evaluate(rows.assign(**responses), weights)
        return float(scores["concordance" if self._response_form == "Surv" else "r2"])
