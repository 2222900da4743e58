"""Each tool as a function of (training predictors, response, test predictors).

It returns a DataFrame: the probability of each class under its label, or one column of predictions. Peers run on one
thread.
"""

import importlib.util
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

import jaxnn

Tool = Callable[[pd.DataFrame, pd.Series, pd.DataFrame], pd.DataFrame]
CALENDAR = ("year", "month", "day", "day_of_week", "day_of_year", "hour")


def with_jaxnn(x: pd.DataFrame, y: pd.Series, test: pd.DataFrame, effort: float = 1) -> pd.DataFrame:
    """Also gives the model's own estimate of its error, as `attrs["cv_error"]`."""
    task = "regression" if is_numeric_dtype(y) else "classification"
    model = jaxnn.fit(x, y, task=task, effort=effort, progress=False)
    if model.classes:
        predicted = model.predict_proba(test)
        residuals = model.cv_probabilities - pd.get_dummies(y)
    else:
        predicted = pd.DataFrame(model.predict(test))
        residuals = pd.DataFrame(model.cv_predictions - y)
    predicted.attrs["cv_error"] = (residuals**2).sum(axis=1).mean() ** 0.5
    return predicted


def _answer(model: Any, y: pd.Series, test: pd.DataFrame) -> pd.DataFrame:
    if is_numeric_dtype(y):
        return pd.DataFrame({y.name: model.predict(test)}, test.index)
    return pd.DataFrame(model.predict_proba(test), test.index, model.classes_)


def _texts(x: pd.DataFrame) -> list[str]:
    return [name for name in x if not is_numeric_dtype(x[name])]


def with_sklearn(kind: str, x: pd.DataFrame, y: pd.Series, test: pd.DataFrame) -> pd.DataFrame:
    from sklearn import compose, ensemble, impute, linear_model, neural_network, pipeline, preprocessing
    from threadpoolctl import threadpool_limits

    classifier, regressor = {
        "linear": (linear_model.LogisticRegression(max_iter=1000), linear_model.Ridge()),
        "sklearn_mlp": (neural_network.MLPClassifier(random_state=0), neural_network.MLPRegressor(random_state=0)),
        "forest": (
            ensemble.RandomForestClassifier(200, random_state=0),
            ensemble.RandomForestRegressor(200, random_state=0),
        ),
    }[kind]
    encode = compose.make_column_transformer(
        (preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False), _texts(x)),
        remainder=pipeline.make_pipeline(impute.SimpleImputer(strategy="median"), preprocessing.StandardScaler()),
    )
    regressor = compose.TransformedTargetRegressor(regressor, transformer=preprocessing.StandardScaler())
    with threadpool_limits(1):
        return _answer(
            pipeline.make_pipeline(encode, regressor if is_numeric_dtype(y) else classifier).fit(x, y), y, test
        )


def with_catboost(x: pd.DataFrame, y: pd.Series, test: pd.DataFrame) -> pd.DataFrame:
    import catboost

    kind = catboost.CatBoostRegressor if is_numeric_dtype(y) else catboost.CatBoostClassifier
    model = kind(thread_count=1, verbose=False, allow_writing_files=False)
    gaps = dict.fromkeys(_texts(x), "")
    return _answer(model.fit(x.fillna(gaps), y, cat_features=_texts(x)), y, test.fillna(gaps))


def with_lightgbm(x: pd.DataFrame, y: pd.Series, test: pd.DataFrame) -> pd.DataFrame:
    """Up to 3,000 trees of 50 leaves, stopped on every tenth row. Its defaults stop at 100 trees, and do worse."""
    import lightgbm

    kind = lightgbm.LGBMRegressor if is_numeric_dtype(y) else lightgbm.LGBMClassifier
    model = kind(n_estimators=3000, num_leaves=50, learning_rate=0.04, colsample_bytree=0.7, n_jobs=1, verbose=-1)
    kinds = {name: pd.CategoricalDtype(x[name].dropna().unique()) for name in _texts(x)}
    # LightGBM refuses some characters in names.
    x, test = (_with_levels(rows, kinds).set_axis(range(x.shape[1]), axis=1) for rows in (x, test))
    is_watched = np.arange(len(x)) % 10 == 0
    if not is_numeric_dtype(y):
        is_watched &= y.duplicated().to_numpy()  # every class must be among the training rows
    watched = [(x[is_watched], y[is_watched])]
    model.fit(x[~is_watched], y[~is_watched], eval_set=watched, callbacks=[lightgbm.early_stopping(100, verbose=False)])
    return _answer(model, y, test)


def _with_levels(rows: pd.DataFrame, kinds: dict[str, pd.CategoricalDtype]) -> pd.DataFrame:
    known = {name: rows[name].where(rows[name].isin(kind.categories)) for name, kind in kinds.items()}
    return rows.assign(**known).astype(kinds)


def with_calendar(tool: Tool, x: pd.DataFrame, y: pd.Series, test: pd.DataFrame) -> pd.DataFrame:
    """Gives a peer each date as an analyst would: as elapsed days and the fields of the calendar."""
    dates = [name for name in _texts(x) if x[name].dropna().head(100).str.match(r"\d{4}-\d\d-\d\d").all()]
    return tool(_with_fields(x, dates), y, _with_fields(test, dates))


def _with_fields(rows: pd.DataFrame, dates: list[str]) -> pd.DataFrame:
    for name in dates:
        when = pd.to_datetime(rows[name], format="ISO8601", utc=True)
        fields = {f"{name}_{field}": getattr(when.dt, field) for field in CALENDAR}
        rows = rows.assign(**fields, **{name: (when - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)})
    return rows


def with_realmlp(x: pd.DataFrame, y: pd.Series, test: pd.DataFrame) -> pd.DataFrame:
    import pytabkit

    options = {"n_threads": 1, "device": "cpu", "random_state": 0}
    if is_numeric_dtype(y):
        model = pytabkit.RealMLP_TD_Regressor(**options)
    else:  # its defaults aim at the error rate, and would spoil its probabilities
        model = pytabkit.RealMLP_TD_Classifier(val_metric_name="cross_entropy", use_ls=False, **options)
    gaps = x.median(numeric_only=True).to_dict() | dict.fromkeys(_texts(x), "")
    kinds = dict.fromkeys(_texts(x), "category")
    model.fit(x.fillna(gaps).astype(kinds), y.to_numpy())
    return _answer(model, y, test.fillna(gaps).astype(kinds))


PEERS: dict[str, tuple[str, Tool]] = {
    **{kind: ("sklearn", partial(with_sklearn, kind)) for kind in ("linear", "sklearn_mlp", "forest")},
    "catboost": ("catboost", with_catboost),
    "lightgbm": ("lightgbm", with_lightgbm),
    "realmlp": ("pytabkit", with_realmlp),
}


def installed_peers(names: list[str]) -> dict[str, Tool]:
    """Imports each one's package now, so that its first fit is not charged for that."""
    found = {name: PEERS[name] for name in names if importlib.util.find_spec(PEERS[name][0])}
    for package, _ in found.values():
        importlib.import_module(package)
    return {name: partial(with_calendar, tool) for name, (_, tool) in found.items()}
