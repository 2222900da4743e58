"""Compares the default fit with its peers on public tables with text, in error and CPU time.

The error is the root mean squared error, or for classes the log loss. The peers take a column of strings as text if it
has over 100 values, and are tuned on the training rows alone. Their results are kept in the output folder, and are not
measured again, since CatBoost takes minutes a table. jaxnn is timed in a new process with no compiled programs, and
then once more (`warm`).
"""

import argparse
import importlib
import itertools
import json
import os
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import compose, impute, linear_model, metrics, model_selection, pipeline, preprocessing
from sklearn.feature_extraction.text import TfidfVectorizer
from threadpoolctl import threadpool_limits

import jaxnn
from experiments.accuracy.text_tables import SUITES, Tables, with_test_rows
from experiments.additive import has_classes
from experiments.common import start, write
from experiments.speed.timing import in_new_process

ROWS = 4500
QUICK_ROWS = 600
MAX_LEVELS = 100
PENALTIES = (10, 3, 1, 0.3, 0.1, 0.03)


def network(x: pd.DataFrame, y: pd.Series, test: pd.DataFrame) -> np.ndarray:
    model = jaxnn.fit("target ~ .", x.assign(target=y), task="classification" if has_classes(y) else "regression")
    if not has_classes(y):
        return np.asarray(model.predict(test))
    return np.asarray(model.predict_proba(test).rename(columns=str)[sorted(y.unique())])


def tfidf_linear(x: pd.DataFrame, y: pd.Series, test: pd.DataFrame) -> np.ndarray:
    """Word 1-2-grams and character 3-5-grams, under a ridge penalty that five folds choose."""
    texts, levels = _strings(x)
    kinds = {"ngram_range": (1, 2)}, {"analyzer": "char_wb", "ngram_range": (3, 5)}
    inputs = compose.make_column_transformer(
        *[(TfidfVectorizer(sublinear_tf=True, **kind), name) for name in texts for kind in kinds],
        (preprocessing.OneHotEncoder(handle_unknown="ignore"), levels),
        remainder=pipeline.make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler()),
    )
    model, grid, scoring = linear_model.Ridge(), {"alpha": list(map(float, PENALTIES))}, "neg_mean_squared_error"
    if has_classes(y):
        model = linear_model.LogisticRegression(solver="newton-cg")
        grid, scoring = {"C": [1 / penalty for penalty in PENALTIES]}, "neg_log_loss"
    search = model_selection.GridSearchCV(model, grid, scoring=scoring, cv=model_selection.GroupKFold(5))
    search.fit(inputs.fit_transform(_filled(x)), y.to_numpy(), groups=pd.factorize(x[texts[0]])[0])
    return _predict(search, y, inputs.transform(_filled(test)))


def skrub(x: pd.DataFrame, y: pd.Series, test: pd.DataFrame) -> np.ndarray:
    from skrub import tabular_pipeline

    return _predict(tabular_pipeline("classifier" if has_classes(y) else "regressor").fit(x, y.to_numpy()), y, test)


def catboost(x: pd.DataFrame, y: pd.Series, test: pd.DataFrame) -> np.ndarray:
    from catboost import CatBoostClassifier, CatBoostRegressor

    kind = CatBoostClassifier if has_classes(y) else CatBoostRegressor
    model = kind(thread_count=1, verbose=0, allow_writing_files=False)
    texts, levels = _strings(x)
    model.fit(_filled(x), y.to_numpy(), cat_features=levels, text_features=texts)
    return _predict(model, y, _filled(test))


METHODS: dict[str, Callable[..., np.ndarray]] = {
    "jaxnn": network,
    "tfidf-linear": tfidf_linear,
    "skrub": skrub,
    "catboost": catboost,
}


def _strings(x: pd.DataFrame) -> tuple[list[str], list[str]]:
    """The text columns, and the categories."""
    values = x.select_dtypes(exclude="number").nunique()
    return list(values.index[values > MAX_LEVELS]), list(values.index[values <= MAX_LEVELS])


def _filled(x: pd.DataFrame) -> pd.DataFrame:
    return x.assign(**{name: x[name].astype(object).fillna("") for name in x.select_dtypes(exclude="number")})


def _predict(peer: pipeline.Pipeline, y: pd.Series, test: pd.DataFrame) -> np.ndarray:
    return (peer.predict_proba if has_classes(y) else peer.predict)(test)


def measure(table: pd.DataFrame, method: str) -> dict[str, float]:
    """The error on the test rows, and the CPU seconds of the fit and its predictions."""
    is_test = table["test"] == 1
    x = table.drop(columns=["target", "test"])
    y = table["target"]
    started = time.process_time()
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        predicted = METHODS[method](x[~is_test], y[~is_test], x[is_test])
    seconds = time.process_time() - started
    if not has_classes(y):
        return {"error": metrics.root_mean_squared_error(y[is_test], predicted), "seconds": seconds}
    return {"error": metrics.log_loss(y[is_test], predicted, labels=sorted(y[~is_test].unique())), "seconds": seconds}


def measure_once(table: pd.DataFrame, method: str, folder: Path) -> dict[str, float]:
    """As `measure`, but from a file in `folder` if the method was measured on these very cells before."""
    path = folder / f"{method}-{pd.util.hash_pandas_object(table, index=False).sum():016x}.json"
    if not path.exists():
        folder.mkdir(exist_ok=True)
        path.write_text(json.dumps(measure(table, method)))
    return dict(json.loads(path.read_text()))


def measure_cold(table: pd.DataFrame) -> dict[str, float]:
    """As `measure`, for jaxnn in a process that has compiled nothing. Imports are not timed."""
    os.environ["JAXNN_CACHE"] = "off"
    importlib.import_module("jax")
    return measure(table, "jaxnn") | {"warm": measure(table, "jaxnn")["seconds"]}


def read_tables(options: argparse.Namespace) -> Tables:
    if not options.data:
        rows = QUICK_ROWS if options.quick else ROWS
        return ((name, with_test_rows(table, rows)) for name, table in SUITES[options.suite]())
    paths = sorted(options.data.glob("*.parquet"))
    if not paths:
        raise SystemExit(f"{options.data} holds no Parquet files.")
    return ((path.stem, pd.read_parquet(path)) for path in paths)


def report(results: pd.DataFrame) -> None:
    errors = results.pivot(index="table", columns="method", values="error")
    seconds = results.pivot(index="table", columns="method", values="seconds")
    shown = errors.join(seconds.filter(["jaxnn", "catboost"]).add_suffix(" seconds"))
    if "warm" in results:
        shown["warm"] = results.groupby("table")["warm"].max()
    if "jaxnn" in errors and len(errors.columns) > 1:
        shown["ratio"] = errors["jaxnn"] / errors.drop(columns="jaxnn").min(axis=1)
        print(f"\nError over the best peer's, by the geometric mean: {np.exp(np.log(shown.ratio).mean()):.3f}")
    print(shown.to_string(float_format="{:.4g}".format))


def _add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--suite", choices=SUITES, default="aside", help="default: %(default)s")
    parser.add_argument("--data", type=Path, metavar="DIR", help="Parquet files with `target` and a 0/1 `test` instead")


def main(argv: Sequence[str] | None = None) -> None:
    options = start("accuracy.text", __doc__, argv, _add_options)
    for package in {"catboost", "skrub"} & set(options.methods):
        importlib.import_module(package)  # now, so that no table is charged for it
    rows = []
    for name, table in itertools.islice(read_tables(options), 1 if options.quick else None):
        for method in options.methods:
            if method == "jaxnn":
                measured = in_new_process(measure_cold, table)
            else:
                measured = measure_once(table, method, options.out / "peers")
            rows.append({"table": name, "method": method, **measured})
    results = pd.DataFrame(rows)
    report(results)
    write(options.out, text=results)


if __name__ == "__main__":
    main()
