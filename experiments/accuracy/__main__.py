import argparse
import time
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from pandas.api.types import is_numeric_dtype

import jaxnn
from experiments import accuracy
from experiments.accuracy.tools import PEERS, Tool, installed_peers, with_jaxnn
from experiments.common import start, write
from jaxnn.plots import style

LAYOUT = "Each NAME.csv or NAME.csv.gz has the response `target`, the label `fold`, and predictors."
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
    if tables := {name: table for name, table in tables.items() if {"target", "fold"} <= set(table)}:
        return tables
    raise SystemExit(f"{folder} holds no tables. {LAYOUT}")


def measure(tool: Tool, table: pd.DataFrame) -> dict[str, float]:
    """The root mean squared error, or root Brier score, pooled over the folds; and a fit's mean wall time."""
    x, y = table.drop(columns=["target", "fold"]), table["target"]
    truth, squares, seconds, estimates = y.to_frame() if is_numeric_dtype(y) else pd.get_dummies(y), 0.0, [], []
    for fold in table["fold"].unique():
        held, began = table["fold"] == fold, time.perf_counter()
        with warnings.catch_warnings(action="ignore"):
            predicted = tool(x[~held], y[~held], x[held])
        seconds.append(time.perf_counter() - began)
        squares += ((predicted.reindex(columns=truth.columns, fill_value=0) - truth[held]) ** 2).to_numpy().sum()
        estimates.append(predicted.attrs.get("cv_error", np.nan))
    cv_error = np.sqrt(np.mean(np.square(estimates)))
    return {"error": np.sqrt(squares / len(table)), "cv_error": cv_error, "seconds": float(np.mean(seconds))}


def with_recorded(results: pd.DataFrame, folder: Path | None) -> pd.DataFrame:
    """Adds the errors in the folder's peers.csv (table, peer, error) for peers that were not run."""
    if folder is None or not (folder / "peers.csv").is_file():
        return results
    recorded = pd.read_csv(folder / "peers.csv").rename(columns={"peer": "tool"})[["table", "tool", "error"]]
    recorded = recorded[recorded["table"].isin(results["table"]) & recorded["tool"].isin({*PEERS} - {*results["tool"]})]
    if len(recorded):
        print(f"The errors of {', '.join(recorded['tool'].unique())} are those recorded in peers.csv.")
    return pd.concat([results, recorded], ignore_index=True)


def error_ratios(results: pd.DataFrame) -> pd.DataFrame:
    """jaxnn's error over each peer's, over the best peer's, and its own estimate over its error."""
    errors = results.pivot(index="table", columns="tool", values="error")
    ours, estimate = errors.pop("jaxnn"), results[results["tool"] == "jaxnn"].set_index("table")["cv_error"]
    return errors.assign(best_peer=errors.min(axis=1)).rdiv(ours, axis=0).assign(cv_over_error=estimate / ours)


def dots(ratios: pd.DataFrame) -> Figure:
    figure, ax = style.subplots(size=(6.5, 1.2 + 0.26 * len(ratios)))
    peers, rows = [name for name in PEERS if name in ratios], list(map(style.literal, ratios.index))
    handles = [
        ax.scatter(ratios[p], rows, s=22, color=style.color(i), marker=style.marker(i)) for i, p in enumerate(peers)
    ]
    ax.axvline(1, color=style.MUTED, linewidth=0.8)
    ax.set(xlabel="jaxnn's error over the peer's (left of 1, jaxnn is better)")
    ax.invert_yaxis()
    style.legend(ax, handles, peers, loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def more_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", type=Path, metavar="DIR", help=f"a folder of tables. {LAYOUT}")
    parser.add_argument("--tables", nargs="+", metavar="NAME", help="only these; --quick takes the smallest")
    parser.add_argument(
        "--peers", nargs="*", choices=PEERS, default=list(PEERS), help="default: all that are installed"
    )
    parser.add_argument("--effort", type=float, default=1.0)


def main(argv: Sequence[str] | None = None) -> None:
    options = start("accuracy", accuracy.__doc__, argv, more_options, cache=False)
    tables = read_tables(options.data)
    names = options.tables or ([min(tables, key=lambda name: tables[name].size)] if options.quick else list(tables))
    if unknown := set(names) - set(tables):
        raise SystemExit(f"There is no table {min(unknown)}. The tables are {', '.join(tables)}.")
    tools: dict[str, Tool] = {"jaxnn": partial(with_jaxnn, effort=options.effort), **installed_peers(options.peers)}
    print(f"JAX {jax.__version__} on {jax.default_backend()}. Running {', '.join(tools)}.")
    rows = []
    for name in names:
        for tool, function in tools.items():
            rows.append(row := {"table": name, "tool": tool, **measure(function, tables[name])})
            print(f"{name:<14}{tool:<14}error {row['error']:<12.5g}{row['seconds']:.1f} s a fit", flush=True)
    results = with_recorded(pd.DataFrame(rows), options.data)
    ratios = error_ratios(results)
    means = np.exp(np.log(ratios.drop(SET_APART, errors="ignore")).mean())
    if "realmlp" in tools:
        seconds = results.pivot(index="table", columns="tool", values="seconds")
        ratios["time_over_realmlp"] = times = seconds["jaxnn"] / seconds["realmlp"]
        means["time_over_realmlp"] = np.exp(np.log(times).mean())
    print(f"\njaxnn's error over each peer's. The means of errors leave out {', '.join(SET_APART)}.")
    print(pd.concat([ratios, means.to_frame("geometric mean").T]).to_string(float_format="{:.3f}".format, na_rep=""))
    write(options.out, results=results, ratios=ratios.reset_index(), accuracy=dots(ratios))


if __name__ == "__main__":
    main()
