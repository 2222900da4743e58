"""Times every public call and its peer, on a usual table, on one ten times as long and on one ten times as wide."""

import contextlib
import io
import tempfile
import warnings
from collections.abc import Callable, Collection, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from threadpoolctl import threadpool_limits

import jaxnn
from experiments.speed.peers import Tables, peers
from experiments.speed.questions import numeric_table
from experiments.speed.timing import Row, time_once
from jaxnn import plots
from jaxnn.cli import main
from jaxnn.estimators import NeuralNetClassifier, NeuralNetRegressor

Call = tuple[str, Callable[[], Any]]
PLAIN: dict[str, Any] = {"hidden": 5, "decay": 1e-3, "restarts": 2}


def _tables(rows: int, columns: int) -> Tables:
    rng = np.random.default_rng(0)
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(1000, size=rows), unit="D")
    table = numeric_table(rows, columns - 2).assign(kind=rng.choice(list("abcde"), rows), day=days)
    classes = table.assign(y=np.where(table.y > 1, "yes", "no"))
    notes = [" ".join(f"w{word}" for word in words) for words in rng.zipf(1.3, (rows, 20))]
    return Tables(table, classes, classes.assign(note=notes))


def _fits(tables: Tables, folder: Path) -> Iterator[tuple[str, Callable[[], Any], Callable[[Any], Any]]]:
    """For each kind of result: its name, the call that makes it, and a function that lists the calls on it."""
    table, classes, texts = tables
    rows = len(table)
    numbers = table.drop(columns=["kind", "day"])
    lives = table.assign(y=np.exp(table.y / 2), event=np.random.default_rng(0).random(rows) < 0.7)
    panel = numbers.assign(shop=np.arange(rows) // 100, week=np.arange(rows) % 100)
    past, future = panel[panel.week < 96], panel[panel.week >= 96].drop(columns="y")
    x = table.drop(columns="y")
    file, saved, page = (str(folder / name) for name in ("table.csv", "model.jaxnn", "report.html"))
    table.to_csv(file, index=False)
    fit = partial(jaxnn.fit, progress=False)

    def regression(model: Any) -> Iterator[Call]:
        yield from _methods(model, "predict predict_interval evaluate gradients encode importance interactions", table)
        yield from _methods(model, "predict_quantiles predict_cdf", table, [0.1, 0.5])
        yield from _methods(model, "effects", table, "x2")
        yield from _methods(model, "contributions", table.head(rows // 100), table)
        yield from _methods(model, "report", table, page)
        yield from _methods(model, "summary to_jax")
        yield from _methods(model, "save", saved)
        yield from _methods(model, "to_onnx", folder / "model.onnx")
        yield "effects of a pair", partial(model.effects, table, ["x0", "x1"])
        yield "effects by pd", partial(model.effects, table, "x2", method="pd")
        yield "evaluate by group", partial(model.evaluate, table, by="kind")
        yield "compare", partial(jaxnn.compare, {"old": model, "new": model}, table)
        yield "load", partial(jaxnn.load, saved)
        yield from _plots("observed residuals over_time boundary", model, table)
        yield "jaxnn predict", partial(_command, "predict", saved, file, "-o", str(folder / "out.csv"))
        yield "jaxnn predict to xlsx", partial(_command, "predict", saved, file, "-o", str(folder / "out.xlsx"))
        yield "read_table of xlsx", partial(jaxnn.read_table, folder / "out.xlsx")
        yield "jaxnn report", partial(_command, "report", saved, file, "-o", page)
        yield "jaxnn fit", partial(_command, "fit", file, "y ~ .", "--hidden", "5", "--decay", "0.001")

    def classification(model: Any) -> Iterator[Call]:
        yield from _methods(model, "predict_proba predict_members confusion thresholds", classes)
        yield from _plots("roc precision_recall gains reliability confusion", model, classes)

    def plain(model: Any) -> Iterator[Call]:
        yield from _methods(model, "olden weights equation")
        yield from _plots("network curves restarts", model)

    def neuralnet(nn: Any) -> Iterator[Call]:
        yield from _methods(nn, "predict compute", numbers)
        yield from _methods(nn, "confidence_interval prediction")

    yield "default", partial(fit, "y ~ .", table), regression
    yield "classes", partial(fit, "y ~ .", classes, effort=0.2), classification
    yield "plain", partial(fit, "y ~ .", table, **PLAIN), plain
    yield "linear", partial(fit, "y ~ .", table, hidden=[], decay=0), lambda model: _methods(model, "coefficients")
    yield "no folds", partial(fit, "y ~ .", table, hidden=[], decay=0, folds=None), lambda _: []
    yield (
        "additive",
        partial(fit, "y ~ .", table, additive=True),
        lambda model: [*_methods(model, "terms", table), *_methods(model, "rating_table")],
    )
    yield (
        "survival",
        partial(fit, "Surv(y, event) ~ .", lives, **PLAIN),
        lambda model: [*_methods(model, "predict_survival evaluate", lives), *_plots("survival", model, lives)],
    )
    yield "text", partial(fit, "y ~ .", texts, effort=0.2), lambda model: _methods(model, "predict words", texts)
    yield (
        "series",
        partial(fit, "y ~ .", past, time="week", series="shop", horizon=4),
        lambda model: _methods(model, "forecast", past, future),
    )
    yield "cross_validate", partial(jaxnn.cross_validate, "y ~ .", table, progress=False, **PLAIN), lambda _: []
    yield "contrast", partial(jaxnn.contrast, "y ~ .", table, "x4", effort=0.2, progress=False), lambda _: []
    yield "neuralnet", partial(jaxnn.neuralnet, "y ~ .", numbers, hidden=2, threshold=rows / 50), neuralnet
    for estimator, y in ((NeuralNetRegressor(**PLAIN), table.y), (NeuralNetClassifier(**PLAIN), classes.y)):
        yield type(estimator).__name__, partial(estimator.fit, x, y), lambda fitted: _methods(fitted, "predict", x)


def _methods(subject: object, names: str, *arguments: object) -> Iterator[Call]:
    return ((name, partial(getattr(subject, name), *arguments)) for name in names.split())


def _plots(names: str, *arguments: object) -> Iterator[Call]:
    def draw(name: str) -> None:
        figure = Figure()
        options = {"columns": ["x0", "x1"]} if name == "boundary" else {}
        getattr(plots, name)(*arguments, ax=figure.subplots(), **options)
        figure.savefig(io.BytesIO())

    return ((f"plots.{name}", partial(draw, name)) for name in names.split())


def _command(*arguments: str) -> None:
    """Runs the command in this process. The cold starts time what a new process adds."""
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        main(arguments, standalone_mode=False)


def _timings(size: tuple[int, int], only: Collection[str] | None, with_peers: bool) -> Iterator[Row]:
    tables = _tables(*size)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        for kind, fit, calls in _fits(tables, Path(folder)):
            if only is not None and kind not in only:
                continue
            timed = time_once(fit)
            ours = {"fit": timed} | {name: time_once(call) for name, call in calls(timed.value)}
            for name, one in ours.items():
                yield {"model": kind, "call": name, "tool": "jaxnn", "seconds": one.cpu_seconds}
            for name, peer, call in peers(kind, tables, Path(folder)) if with_peers else ():
                if name in ours:
                    with threadpool_limits(1):  # or idle threads would add to the peer's CPU time
                        timed = time_once(call)
                    yield {"model": kind, "call": name, "tool": peer, "seconds": timed.cpu_seconds}


def calls(quick: bool, only: Collection[str] | None = None) -> pd.DataFrame:
    """CPU seconds. The usual table is timed after a first pass, which imports and compiles; the others may compile."""
    rows, only = (200, ["plain", "linear"]) if quick else (2000, only)
    sizes = {"first": (rows, 10), "usual": (rows, 10), "longer": (10 * rows, 10), "wider": (rows, 100)}
    timings = {name: pd.DataFrame(_timings(size, only, with_peers=name != "wider")) for name, size in sizes.items()}
    table = pd.DataFrame({name: one.set_index(["model", "call", "tool"]).seconds for name, one in timings.items()})
    return table.reset_index()
