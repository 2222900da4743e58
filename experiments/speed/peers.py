"""What a user would otherwise run for each public call: scikit-learn, statsmodels, CatBoost, joblib or pandas."""

import importlib.util
import io
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import pandas as pd
from matplotlib.figure import Figure
from sklearn import metrics
from sklearn.calibration import CalibrationDisplay
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

Peer = tuple[str, str, Callable[[], Any]]  # the name of jaxnn's call, the peer's name, and the peer's call
TREES = "scikit-learn's boosted trees"


class Tables(NamedTuple):
    """The same predictors with two kinds of response. `texts` has a column of words too."""

    regression: pd.DataFrame
    classes: pd.DataFrame
    texts: pd.DataFrame


def peers(kind: str, tables: Tables, folder: Path) -> Iterator[Peer]:
    """The peers of one kind of model. Each must be called before the next is asked for, since a fit comes first."""
    match kind:
        case "default":
            yield from _regression(tables.regression, folder)
        case "classes":
            yield from _classification(tables.classes)
        case "plain" | "NeuralNetRegressor":
            yield from _networks(MLPRegressor, tables.regression)
        case "NeuralNetClassifier":
            yield from _networks(MLPClassifier, tables.classes)
        case "linear" | "no folds" if importlib.util.find_spec("statsmodels"):
            yield from _linear(tables.regression)
        case "text":
            yield from _text(tables.texts)


def _encoded(table: pd.DataFrame) -> pd.DataFrame:
    """The predictors in the types that the peers take."""
    days = (pd.to_datetime(table.day) - pd.Timestamp("2020-01-01")).dt.days.astype(float)
    return table.drop(columns="y").assign(day=days, kind=table.kind.astype("category"))


def _regression(table: pd.DataFrame, folder: Path) -> Iterator[Peer]:
    x, y = _encoded(table), table.y
    model = HistGradientBoostingRegressor().fit(x, y)
    dependence = partial(partial_dependence, model, x, method="brute")

    def predict_file(write: Callable[[pd.DataFrame], None]) -> None:
        new = pd.read_csv(folder / "table.csv")
        write(new.assign(prediction=joblib.load(folder / "model.joblib").predict(_encoded(new))))

    yield "predict", TREES, partial(model.predict, x)
    yield "importance", "permutation_importance", partial(permutation_importance, model, x, y)
    yield "effects by pd", "partial_dependence", partial(dependence, ["x2"], grid_resolution=20)
    yield "effects of a pair", "partial_dependence", partial(dependence, ["x0", "x1"], grid_resolution=10)
    yield "save", "joblib", partial(joblib.dump, model, folder / "model.joblib")
    yield "load", "joblib", partial(joblib.load, folder / "model.joblib")
    yield "plots.residuals", "PredictionErrorDisplay", partial(_draw, metrics.PredictionErrorDisplay, model, x, y)
    yield "jaxnn predict", "pandas", partial(predict_file, lambda new: new.to_csv(folder / "peer.csv"))
    yield "jaxnn predict to xlsx", "pandas", partial(predict_file, lambda new: new.to_excel(folder / "peer.xlsx"))
    yield "read_table of xlsx", "pandas", partial(pd.read_excel, folder / "out.xlsx")
    if importlib.util.find_spec("catboost"):
        import catboost

        pool = catboost.Pool(x, y, cat_features=["kind"])
        trees = catboost.CatBoostRegressor(verbose=0, allow_writing_files=False).fit(pool)
        rows = pool.slice(list(range(len(x) // 100)))
        yield "contributions", "CatBoost's SHAP", partial(trees.get_feature_importance, rows, "ShapValues")


def _classification(table: pd.DataFrame) -> Iterator[Peer]:
    x, y = _encoded(table), table.y
    model = HistGradientBoostingClassifier().fit(x, y)
    displays = {
        "roc": metrics.RocCurveDisplay,
        "precision_recall": metrics.PrecisionRecallDisplay,
        "reliability": CalibrationDisplay,
        "confusion": metrics.ConfusionMatrixDisplay,
    }
    yield "predict_proba", TREES, partial(model.predict_proba, x)
    yield "confusion", "confusion_matrix", lambda: metrics.confusion_matrix(y, model.predict(x))
    for name, display in displays.items():
        yield f"plots.{name}", display.__name__, partial(_draw, display, model, x, y)


def _networks(estimator: Any, table: pd.DataFrame) -> Iterator[Peer]:
    """Two restarts in each of five folds, and on all rows, as in jaxnn's fit."""
    x, y = _encoded(table), table.y
    columns = make_column_transformer((OneHotEncoder(), ["kind"]), remainder=StandardScaler())
    model = make_pipeline(columns, estimator(hidden_layer_sizes=5, activation="logistic", solver="lbfgs"))
    yield "fit", estimator.__name__, lambda: [(cross_val_predict(model, x, y), model.fit(x, y)) for _ in range(2)]
    yield "predict", estimator.__name__, partial(model.predict, x)


def _linear(table: pd.DataFrame) -> Iterator[Peer]:
    from statsmodels.formula.api import ols

    x = _encoded(table)
    formula, data = "y ~ " + " + ".join(x), x.assign(y=table.y)
    fit = ols(formula, data).fit()
    yield "fit", "statsmodels' OLS", lambda: ols(formula, data).fit()
    yield "coefficients", "statsmodels' summary", fit.summary


def _text(table: pd.DataFrame) -> Iterator[Peer]:
    model = make_pipeline(TfidfVectorizer(ngram_range=(1, 2)), LogisticRegression()).fit(table.note, table.y)
    yield "predict", "TfidfVectorizer", partial(model.predict, table.note)


def _draw(display: Any, *arguments: object) -> None:
    figure = Figure()
    display.from_estimator(*arguments, ax=figure.subplots())
    figure.savefig(io.BytesIO())
