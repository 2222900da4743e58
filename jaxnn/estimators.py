"""`jaxnn.fit` under scikit-learn's protocol, for pipelines, searches and meta-estimators."""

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
from jaxnn._plumbing.arguments import methods_suggest_keywords
from jaxnn._plumbing.wording import as_source
from jaxnn.errors import DataError, SettingError
from jaxnn.families import get_family
from jaxnn.fitting.settings import ABOUT, Default, Settings
from jaxnn.tables.frames import Table, as_frame, join
from jaxnn.tables.levels import Label, find_levels

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils import Tags, check_array, column_or_1d
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError("jaxnn.estimators needs scikit-learn 1.6 or later: pip install -U scikit-learn") from error


# scikit-learn has its own ways to give these.
_ELSEWHERE = ("weights", "groups", "task", "class_weight", "positive")


def _parameters() -> type:
    """A parameter for each setting. Only `hidden` may be given by position."""
    shared = [setting for setting in fields(Settings) if setting.name not in _ELSEWHERE]
    defaults = {setting.name: setting.default for setting in shared} | {"folds": Default.AUTO.value}
    parameters = [
        (one.name, one.type, field(default=defaults[one.name], kw_only=one.name != "hidden")) for one in shared
    ]
    return make_dataclass("_Parameters", parameters, eq=False, repr=False)


_Parameters: Any = _parameters()


@dataclass(eq=False, repr=False, kw_only=True)
class _NeuralNet(_Parameters, BaseEstimator):
    random_state: int | np.random.RandomState | np.random.Generator | None = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @property
    def _form(self) -> str | None:
        return get_family(self.loss, 1).form if isinstance(self.loss, str) else None

    def _fit(self, table: pd.DataFrame, y: Table, task: str, **per_row: ArrayLike | None) -> None:
        settings = self.get_params(deep=False) | {"task": task}
        settings |= {name: np.asarray(values) for name, values in per_row.items() if values is not None}
        if isinstance(self.folds, str) and self.folds == Default.AUTO.value:
            del settings["folds"]
        settings["seed"] = _seed(self.seed, settings.pop("random_state"))
        formula, joined = join(table, y)
        if not hasattr(self, "feature_names_in_"):  # nameless columns are all meant as features, so `.` skips none
            formula = formula.removesuffix(".") + " + ".join(table.columns)
        if self.checkpoint is not None:  # a search fits clones on other rows and with other settings
            shaping = {name: value for name, value in settings.items() if ABOUT[name].shapes_result}
            settings["checkpoint"] = Path(self.checkpoint) / _digest(joined, shaping)
        self.model_ = api.fit(formula, joined, **settings)

    def _table(self, X: Table, reset: bool) -> pd.DataFrame:
        """X under the names that the model knows. `reset` is for training, and records them."""
        is_frame = hasattr(X, "columns")
        is_named = is_frame and all(isinstance(name, str) for name in X.columns)
        if is_named and not reset and hasattr(self, "feature_names_in_"):
            return as_frame(X)  # the model finds its columns by name
        if not is_frame:
            X = np.array(X, dtype=object) if isinstance(X, list | tuple) else X
            has_text = isinstance(X, np.ndarray) and X.dtype.kind in "OU" and any(isinstance(c, str) for c in X.flat)
            X = check_array(
                X,
                dtype=object if has_text else "numeric",
                ensure_all_finite=False,  # the model takes gaps, and names the row of an infinite value
                ensure_min_samples=2 if reset else 1,
                estimator=self,
            )
        validate_data(self, X, reset=reset, skip_check_array=True)
        names = getattr(self, "feature_names_in_", [f"x{j + 1}" for j in range(self.n_features_in_)])
        return as_frame(X).set_axis(list(names), axis=1)

    def _new_rows(self, X: Table) -> pd.DataFrame:
        check_is_fitted(self, "model_")
        return self._table(X, reset=False)


def _digest(table: pd.DataFrame, settings: Mapping[str, object]) -> str:
    digest = hashlib.sha256(pd.util.hash_pandas_object(table, index=False).to_numpy().data)
    for name, value in settings.items():
        described = value.tolist() if isinstance(value, np.ndarray) else as_source(value)
        digest.update(f"{name}={described}".encode(errors="backslashreplace"))
    return digest.hexdigest()[:16]


def _seed(seed: int | None, random_state: object) -> int | None:
    """Meta-estimators set `random_state` on their own, so it shifts a given `seed` and does not replace it."""
    if random_state is None:
        return seed
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        random_state = int.from_bytes(random_state.bytes(4))
    if not isinstance(random_state, Integral) or int(random_state) < 0:
        raise SettingError(f"random_state={random_state!r} cannot be: give a whole number or a NumPy generator.")
    return (seed or 0) + int(random_state)


def _time_and_event(y: Table) -> Table:
    """From scikit-survival's records, which have the event first. Any other y stays as it is."""
    if isinstance(y, np.ndarray) and y.dtype.names and y.dtype[0].kind == "b":
        return pd.DataFrame(y).iloc[:, ::-1]
    return y


def _response_name(y: Table) -> str:
    return y.name if isinstance(getattr(y, "name", None), str) and y.name else "y"


@methods_suggest_keywords
@dataclass(eq=False, repr=False, kw_only=True)
class NeuralNetClassifier(ClassifierMixin, _NeuralNet):
    """Classifies with `jaxnn.fit`, whose settings are its parameters. By default it is the automatic model.

    X may hold text, categories, dates and gaps, and needs no scaling. A parameter that is None is left out, but for
    `folds`, where that is "auto". `random_state` is added to `seed`.

    Attributes:
        model_: The `jaxnn.Model`, with its summary, cross-validated scores and the rest.
        classes_: The sorted labels, in the order of `predict_proba`'s columns.
    """

    class_weight: str | Mapping[Label, float] | None = None
    positive: Label | None = None

    def fit(self, X: Table, y: Table, sample_weight: ArrayLike | None = None, groups: ArrayLike | None = None) -> Self:
        """Rows of one of the `groups` stay together in the model's own folds."""
        table = self._table(X, reset=True)
        name = _response_name(y)
        given = y
        # scikit-learn would turn pandas' nullable whole numbers and Booleans into floats.
        y = column_or_1d(y.to_numpy() if isinstance(y, pd.Series) else y, warn=True)
        if (unusable := pd.isna(y) | np.isin(y.astype(str), ("", "inf", "-inf"))).any():
            raise DataError(
                f"y is NaN, empty or infinite in row {unusable.argmax() + 1}. Drop the rows without a class."
            )
        check_classification_targets(y)
        if y.dtype.kind in "OU":  # labels that differ by outer spaces are one class
            codes, levels = find_levels(pd.Series(pd.Categorical(y)), ())
            y = np.where(codes >= 0, np.array(levels, y.dtype)[codes], y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        labels = pd.Series(pd.Categorical.from_codes(codes, self.classes_.tolist()), name=name)
        if self._form == "ordered":  # the order is y's own, and the alphabet must not stand in for it
            labels = pd.Series(
                given if isinstance(getattr(given, "dtype", None), pd.CategoricalDtype) else y, name=name
            )
        self._fit(table, labels, task="classification", weights=sample_weight, groups=groups)
        if len(self.model_.classes) != len(self.classes_):
            raise DataError("A label of y is blank, or is named in missing=. Drop the rows without a class.")
        return self

    def predict_proba(self, X: Table) -> np.ndarray:
        """The probabilities, (rows, classes)."""
        rows = self._new_rows(X)
        order = [self.model_.classes.index(label) for label in self.classes_]
        return self.model_.predict_proba(rows).to_numpy()[:, order]

    def predict_log_proba(self, X: Table) -> np.ndarray:
        """Their logarithms."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def predict(self, X: Table) -> np.ndarray:
        """The most probable class of each row."""
        codes = self.predict_proba(X).argmax(1)
        return self.classes_[codes]


@methods_suggest_keywords
@dataclass(eq=False, repr=False)
class NeuralNetRegressor(RegressorMixin, _NeuralNet):
    """Regresses one or several responses with `jaxnn.fit`, whose settings are its parameters.

    By default it is the automatic model. X may hold text, categories, dates and gaps, and neither X nor y needs
    scaling. A parameter that is None is left out, but for `folds`, where that is "auto". `random_state` is added to
    `seed`. With `loss="survival"` y has two columns, the time and the event; with "binomial", successes and failures.

    Attributes:
        model_: The `jaxnn.Model`, with its summary, cross-validated scores and the rest.
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Table, y: Table, sample_weight: ArrayLike | None = None, groups: ArrayLike | None = None) -> Self:
        """Rows of one of the `groups` stay together in the model's own folds."""
        table = self._table(X, reset=True)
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
        """The predictions: (rows,), or (rows, responses) for several."""
        rows = self._new_rows(X)
        return self.model_.predict(rows).to_numpy(copy=True)

    def score(self, X: Table, y: Table, sample_weight: ArrayLike | None = None) -> float:
        """R², which for "binomial" is that of the shares. For "survival", the concordance."""
        if self._form is None:
            return float(super().score(X, y, sample_weight))
        rows = self._new_rows(X)
        names = [variable.name for variable in self.model_.fitted.design.response.variables]
        responses = dict(zip(names, np.asarray(_time_and_event(y), float).T, strict=True))
        weights = None if sample_weight is None else np.asarray(sample_weight)
        scores = self.model_.evaluate(rows.assign(**responses), weights)
        return float(scores["concordance" if self._form == "Surv" else "r2"])
