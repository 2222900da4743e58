"""How often intervals, confidence bands and standard errors hold what they claim, on simulated tables."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

import jaxnn
from experiments.common import start, write

PLAIN: dict[str, Any] = {"hidden": 5, "decay": 1e-3, "restarts": 2}
SCALES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "constant": np.ones_like,
    "rising": lambda x: 0.2 + x,
    "U-shaped": lambda x: 0.2 + 2 * np.abs(x - 0.5),
    "tenfold step": lambda x: np.where(x > 0.5, 1.0, 0.1),
}
Row = dict[str, object]


def noisy(kind: str, rows: int, seed: int) -> tuple[pd.DataFrame, np.ndarray]:
    """A table, and which of its rows are in the quiet half."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.uniform(size=(rows, 3)), columns=["a", "b", "c"])
    scale = SCALES[kind](table.b.to_numpy())
    table["y"] = 2 * np.sin(3 * table.a) + scale * rng.normal(size=rows)
    return table, pd.Series(scale).rank(method="first").to_numpy() <= rows / 2


def is_covered(model: jaxnn.Model, new: pd.DataFrame) -> np.ndarray:
    bounds = model.predict_interval(new, 0.9)
    return new.y.between(bounds.lower, bounds.upper).to_numpy()


def intervals(tables: int, settings: dict[str, Any]) -> Iterator[Row]:
    for kind in SCALES:
        new, is_quiet = noisy(kind, 4000, seed=999)
        covered = np.array(
            [is_covered(jaxnn.fit("y ~ .", noisy(kind, 1000, s)[0], **settings), new) for s in range(tables)]
        )
        each = covered.mean(1)
        halves = {"quiet": covered[:, is_quiet].mean(), "noisy": covered[:, ~is_quiet].mean()}
        yield {"noise": kind, "all": each.mean(), "lowest": each.min(), "highest": each.max(), **halves}


def as_many_columns_as_rows(tables: int) -> Row:
    each = []
    for rng in map(np.random.default_rng, range(tables)):
        table = pd.DataFrame(rng.normal(size=(2100, 100))).add_prefix("x")
        table["y"] = table.to_numpy() @ rng.normal(0, 0.3, 100) + rng.normal(size=2100)
        each.append(is_covered(jaxnn.fit("y ~ .", table[:100], hidden=[], decay=1e-5), table[100:]).mean())
    return {"noise": "100 columns on 100 rows", "all": np.mean(each), "lowest": min(each), "highest": max(each)}


def bands(tables: int, settings: dict[str, Any]) -> Row:
    """On 300 rows with noise of 1: a placebo, a treatment that adds 1, and a sine."""
    found = []
    for rng in map(np.random.default_rng, range(tables)):
        table = pd.DataFrame(rng.choice(["a", "b"], (300, 2)), columns=["placebo", "treatment"])
        table["x"] = rng.uniform(-2, 2, 300)
        table["y"] = np.sin(table.x) + (table.treatment == "a") + rng.normal(size=300)
        model = jaxnn.fit("y ~ .", table, **settings)
        placebo, treatment, curve = (model.effects(table, name) for name in ("placebo", "treatment", "x"))
        truth = np.sin(curve.x) - np.sin(table.x).mean()
        holds_zero = placebo.lower[0] <= 0 <= placebo.upper[0]
        found.append([holds_zero, truth.between(curve.lower, curve.upper).mean(), treatment.lower[0] > 0])
    return dict(zip(["placebo holds 0", "curve holds the truth", "treatment shows"], np.mean(found, 0), strict=True))


def auc_error(tables: int) -> Row:
    found = []
    for rng in map(np.random.default_rng, range(tables)):
        x = rng.normal(size=(300, 3))
        model = jaxnn.fit(x, x[:, 0] + rng.logistic(size=300) > 2, hidden=[], decay=0.01)
        found.append(model.cv_table.loc["auc", ["network", "network_se"]])
    scores, errors = np.array(found).T
    ratios = errors / scores.std(ddof=1)
    return {"standard error over the spread": ratios.mean(), "lowest": ratios.min(), "highest": ratios.max()}


def main(argv: Sequence[str] | None = None) -> None:
    options = start("coverage", __doc__, argv)
    tables = 2 if options.quick else 10
    models: dict[str, tuple[int, dict[str, Any]]] = {"plain": (tables, PLAIN)}
    if not options.quick:
        models["automatic"] = 2, {}
    with warnings.catch_warnings(action="ignore", category=jaxnn.JaxnnWarning):
        rows = [{"model": name} | row for name, model in models.items() for row in intervals(*model)]
        results = {
            "intervals": pd.DataFrame([*rows, {"model": "linear"} | as_many_columns_as_rows(tables)]),
            "bands": pd.DataFrame({"model": name} | bands(5 * n, settings) for name, (n, settings) in models.items()),
            "auc": pd.DataFrame([auc_error(5 * tables)]),
        }
    for table in results.values():
        print(table.to_string(index=False, na_rep="", float_format="{:.3f}".format), end="\n\n")
    write(options.out, **results)


if __name__ == "__main__":
    main()
