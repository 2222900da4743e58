"""Compares the automatic model with other tools, in error and processor time, on tables with fixed test rows."""

import argparse
import time
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

import jaxnn
from experiments import accuracy
from experiments.accuracy.tools import PEERS, Tool, installed_peers, with_jaxnn
from experiments.common import start, write

LAYOUT = "Each NAME.csv or NAME.csv.gz has the response `target`, a label `fold` or a flag `test`, and predictors."
TREES = ["catboost", "lightgbm"]
SET_APART = ["meats"]  # spectra, which suit smooth models so well that they would swamp a mean


def read_tables(folder: Path | None) -> dict[str, pd.DataFrame]:
    if folder is None:
        print("Without --data, this runs on the bundled iris and spirals.")
        tables = {"iris": jaxnn.datasets.iris(), "spirals": jaxnn.datasets.spirals()}
        return {
            name: table.iloc[:, :-1].assign(target=table.iloc[:, -1].astype(str), fold=np.arange(len(table)) % 3)
            for name, table in tables.items()
        }
    paths = sorted([*folder.glob("*.csv"), *folder.glob("*.csv.gz")])
    tables = {path.name.split(".")[0]: pd.read_csv(path, keep_default_na=False, na_values=[""]) for path in paths}
    tables |= {path.stem: pd.read_parquet(path) for path in sorted(folder.glob("*.parquet"))}
    tables = {name: table for name, table in tables.items() if "target" in table and {"fold", "test"} & set(table)}
    if not tables:
        raise SystemExit(f"{folder} holds no tables. {LAYOUT}")
    return tables


def splits(table: pd.DataFrame) -> list[pd.Series]:
    """The rows that each fit predicts."""
    if "test" in table:
        return [table["test"] == 1]
    return [table["fold"] == fold for fold in table["fold"].unique()]


def measure(tool: Tool, table: pd.DataFrame, log_loss: bool = False) -> dict[str, float]:
    """The root mean squared error, or root Brier score, pooled over the splits; and a fit's mean processor time."""
    x = table.drop(columns=["target", "fold", "test"], errors="ignore")
    y = table["target"]
    truth = y.to_frame() if is_numeric_dtype(y) else pd.get_dummies(y)
    squares = []
    losses = []
    seconds = []
    estimates = []
    for held in splits(table):
        began = time.process_time()
        with warnings.catch_warnings(action="ignore"):
            predicted = tool(x[~held], y[~held], x[held])
        seconds.append(time.process_time() - began)
        squares.append(((predicted.reindex(columns=truth.columns, fill_value=0) - truth[held]) ** 2).sum(axis=1))
        losses.append((predicted.reindex(columns=truth.columns, fill_value=0) * truth[held]).sum(axis=1))
        estimates.append(predicted.attrs.get("cv_error", np.nan))
    if log_loss and not is_numeric_dtype(y):
        error = -np.log(pd.concat(losses).clip(1e-15)).mean()
        return {"error": error, "cv_error": np.nan, "cpu_s": float(np.mean(seconds))}
    return {
        "error": np.sqrt(pd.concat(squares).mean()),
        "cv_error": np.sqrt(np.mean(np.square(estimates))),
        "cpu_s": float(np.mean(seconds)),
    }


def with_recorded(results: pd.DataFrame, folder: Path | None) -> pd.DataFrame:
    """Adds the errors in the folder's peers.csv (table, peer, error) for peers that were not run. Not their times."""
    if folder is None or not (folder / "peers.csv").is_file():
        return results
    recorded = pd.read_csv(folder / "peers.csv").rename(columns={"method": "peer"})[["table", "peer", "error"]]
    absent = {*PEERS, "tfidf-linear", "skrub"} - set(results["peer"])
    recorded = recorded[recorded["table"].isin(results["table"]) & recorded["peer"].isin(absent)]
    if len(recorded):
        print(f"The errors of {', '.join(recorded['peer'].unique())} are those recorded in peers.csv.")
    return pd.concat([results, recorded], ignore_index=True)


def error_ratios(results: pd.DataFrame) -> pd.DataFrame:
    """jaxnn's error over each peer's and over the better trees', and its own estimate over its error."""
    errors = results.pivot(index="table", columns="peer", values="error")
    ours = errors.pop("jaxnn")
    if set(TREES) <= set(errors):
        errors["better_trees"] = errors[TREES].min(axis=1)
    estimate = results[results["peer"] == "jaxnn"].set_index("table")["cv_error"]
    return errors.rdiv(ours, axis=0).assign(cv_over_error=estimate / ours)


def more_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", type=Path, nargs="+", metavar="DIR", help=f"folders, each a suite. {LAYOUT}")
    parser.add_argument("--tables", nargs="+", metavar="NAME", help="only these; --quick takes each suite's smallest")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=TREES, help="default: %(default)s, if installed")
    parser.add_argument("--log-loss", action="store_true", help="score classes so, and not by root Brier score")
    parser.add_argument("--effort", type=float, default=1.0)


def run_suite(tables: dict[str, pd.DataFrame], tools: dict[str, Tool], log_loss: bool) -> pd.DataFrame:
    rows = []
    for name, table in tables.items():
        for peer, tool in tools.items():
            measured = measure(tool, table, log_loss)
            rows.append({"table": name, "peer": peer, **measured})
            print(f"{name:<14}{peer:<14}error {measured['error']:<12.5g}{measured['cpu_s']:.1f} s a fit", flush=True)
    return pd.DataFrame(rows)


def report(results: pd.DataFrame, ratios: pd.DataFrame) -> None:
    means = np.exp(np.log(ratios.drop(SET_APART, errors="ignore")).mean())
    print(f"\njaxnn's error over each peer's. The means leave out {', '.join(SET_APART)}.")
    print(pd.concat([ratios, means.to_frame("geometric mean").T]).to_string(float_format="{:.3f}".format, na_rep=""))
    totals = results.dropna(subset="cpu_s").groupby("peer", sort=False)["cpu_s"].sum()
    print("Processor seconds in all:", ", ".join(f"{peer} {seconds:.0f}" for peer, seconds in totals.items()), "\n")


def main(argv: Sequence[str] | None = None) -> None:
    options = start("accuracy", accuracy.__doc__, argv, more_options)
    suites = {folder: read_tables(folder) for folder in options.data or [None]}
    names = [name for tables in suites.values() for name in tables]
    if unknown := set(options.tables or ()) - set(names):
        raise SystemExit(f"There is no table {min(unknown)}. The tables are {', '.join(names)}.")
    tools: dict[str, Tool] = {"jaxnn": partial(with_jaxnn, effort=options.effort), **installed_peers(options.peers)}
    all_results = []
    all_ratios = []
    for folder, tables in suites.items():
        wanted = options.tables or list(tables)
        if options.quick and not options.tables:
            wanted = sorted(tables, key=lambda name: tables[name].size)[:1]
        if chosen := {name: table for name, table in tables.items() if name in wanted}:
            all_results.append(with_recorded(run_suite(chosen, tools, options.log_loss), folder))
            all_ratios.append(error_ratios(all_results[-1]))
            report(all_results[-1], all_ratios[-1])
    write(options.out, results=pd.concat(all_results), ratios=pd.concat(all_ratios).reset_index())


if __name__ == "__main__":
    main()
