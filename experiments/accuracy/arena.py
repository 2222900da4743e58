"""Ranks the automatic model among the methods of TabArena: python -m experiments.accuracy.arena DIR.

TabArena (Erickson et al. 2025) has published the errors of its methods on fixed splits. DIR holds:

    tables/TASK.parquet    the response `target`, a flag `test` for the rows to predict, and the predictors
    tasks.csv              task, half ("tuning" or "aside")
    published.csv          method, task, error, train_seconds
"""

import argparse
import time
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from pandas.api.types import is_numeric_dtype
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error

from experiments.accuracy.tools import with_jaxnn
from experiments.common import start, write

OURS = "jaxnn"
ANCHOR = "RF (default)"  # whose Elo is 1,000
YARDSTICK = "CAT (default)"
ALSO_NAMED = ("CAT (tuned + ensemble)", "REALMLP_GPU (tuned + ensemble)")  # in the plot
ITERATIONS = 1000


def error(y: pd.Series, predicted: pd.DataFrame) -> float:
    """TabArena's error: the root mean squared error, 1 − AUC for two classes, and the log loss for more."""
    if is_numeric_dtype(y):
        return float(root_mean_squared_error(y, predicted))
    predicted = predicted.reindex(columns=sorted({*y, *predicted}), fill_value=0)
    if predicted.shape[1] == 2:
        return float(1 - roc_auc_score(y == predicted.columns[1], predicted.iloc[:, 1]))
    return float(log_loss(y, predicted, labels=predicted.columns))


def measure(table: pd.DataFrame, effort: float) -> dict[str, float]:
    """The error on the test rows, and the processor time to fit and predict."""
    x = table.drop(columns=["target", "test"])
    y = table["target"]
    held = table["test"] == 1
    began = time.process_time()
    with warnings.catch_warnings(action="ignore"):
        predicted = with_jaxnn(x[~held], y[~held], x[held], effort)
    return {"seconds": time.process_time() - began, "error": error(y[held], predicted)}


def elo(errors: pd.DataFrame) -> pd.Series:
    """The Bradley-Terry rating of each column, from every pair of them in every row, by Zermelo's iteration."""
    table = errors.to_numpy()
    wins = (np.sign(table[:, None] - table[:, :, None]) + 1).sum(0) / 2  # a tie is half a win
    np.fill_diagonal(wins, 0)
    games = wins + wins.T
    strengths = np.ones(len(wins))
    for _ in range(ITERATIONS):
        strengths = np.maximum(wins.sum(1) / (games / np.add.outer(strengths, strengths)).sum(1), 1e-12)
        strengths /= strengths.mean()
    ratings = pd.Series(400 * np.log10(strengths), errors.columns)
    return ratings - ratings[ANCHOR] + 1000


def standings(results: pd.DataFrame, halves: pd.Series) -> pd.DataFrame:
    """Each method's Elo on each half and on all tasks, its error over CatBoost's, and its median seconds."""
    errors = results.pivot(index="task", columns="method", values="error")
    ratings = {half: elo(own) for half, own in errors.groupby(halves)} | {"all": elo(errors)}
    ratios = errors.div(errors[YARDSTICK], axis=0)
    table = pd.DataFrame(ratings).assign(
        over_catboost=np.exp(np.log(ratios).mean()),
        at_worst=ratios.max(),
        seconds=results.groupby("method")["seconds"].median(),
    )
    return table.sort_values("all", ascending=False).reset_index()


def plot(table: pd.DataFrame) -> Figure:
    """Elo against time, from what `standings` gives."""
    figure = Figure(figsize=(8, 5))
    axes = figure.subplots()
    is_named = table["method"].isin([OURS, ANCHOR, YARDSTICK, table["method"][0], *ALSO_NAMED])
    colours = np.select([table["method"] == OURS, is_named], ["tab:red", "black"], "lightgray")
    axes.scatter(table["seconds"], table["all"], c=colours, s=18)
    for method, seconds, rating in table.loc[is_named, ["method", "seconds", "all"]].to_numpy():
        side = "right" if seconds > table["seconds"].median() else "left"  # so that it stays inside the frame
        axes.annotate(method, (seconds, rating), (0, 4), textcoords="offset points", fontsize=7, ha=side)
    axes.set(xscale="log", xlabel="Median seconds to train, each on its own machine", ylabel="Elo")
    return figure


def more_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("--half", choices=["tuning", "aside"], help="default: both; --quick takes the smallest task")
    parser.add_argument("--effort", type=float, default=1.0)


def main(argv: Sequence[str] | None = None) -> None:
    options = start("accuracy.arena", __doc__, argv, more_options)
    halves = pd.read_csv(options.folder / "tasks.csv", index_col="task")["half"]
    paths = [
        options.folder / "tables" / f"{task}.parquet" for task in halves.index if options.half in (None, halves[task])
    ]
    if options.quick:
        paths = [min(paths, key=lambda path: path.stat().st_size)]
    rows = []
    for path in paths:
        measured = measure(pd.read_parquet(path), options.effort)
        rows.append({"method": OURS, "task": path.stem, **measured})
        print(f"{path.stem:<44}error {measured['error']:<12.6g}{measured['seconds']:.1f} s", flush=True)
    ours = pd.DataFrame(rows)
    published = pd.read_csv(options.folder / "published.csv").rename(columns={"train_seconds": "seconds"})
    table = standings(pd.concat([published[published["task"].isin(ours["task"])], ours]), halves)
    print(f"\n{table.set_axis(table.index + 1).to_string(float_format='{:.5g}'.format)}")
    print(f"Processor seconds in all: {ours['seconds'].sum():.0f}")
    write(options.out, results=ours, standings=table, elo_against_time=plot(table))


if __name__ == "__main__":
    main()
