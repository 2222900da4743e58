"""How often intervals, confidence bands, standard errors and tests hold what they claim, on simulated tables."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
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
LEVELS = {"a": -0.6, "b": -0.3, "c": 0, "d": 0, "e": 0.2, "f": 0.7}
TRUTHS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "sine": np.sin,
    "step": lambda x: 1.0 * (x > 0.3),
    "bump": lambda x: np.exp(-2 * (x + 0.5) ** 2),
    "logarithm": lambda x: 0.6 * np.log(x),
    "line": lambda x: 0.5 * x,
    "weak": lambda x: 0.1 * x,
    "placebo": np.zeros_like,
    "levels": lambda x: np.array([LEVELS[level] for level in x]),
    "cause": lambda x: 0.5 * x,
    "bystander": np.zeros_like,  # it correlates with the cause
}
BAND_STUDIES = [  # the model, the response, the rows, and how many tables
    ("automatic", "number", 300, 20),
    ("automatic", "number", 1000, 12),
    ("automatic", "number", 3000, 8),
    ("automatic", "binary", 300, 12),
    ("automatic", "binary", 3000, 6),
    ("automatic", "count", 1000, 8),
    ("plain", "number", 1000, 12),
]
SLOPE = 0.5
Z = 1.96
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


def simulate(response: str, rows: int, seed: int) -> pd.DataFrame:
    """A column for each of `TRUTHS`, whose effects add up on the scale of the response's link."""
    rng = np.random.default_rng([seed, rows])
    table = pd.DataFrame({name: rng.uniform(-2, 2, rows) for name in TRUTHS})
    table["weak"] = rng.normal(size=rows)
    table["cause"] = rng.normal(size=rows)
    table["bystander"] = 0.8 * table.cause + 0.6 * rng.normal(size=rows)
    table["logarithm"] = rng.lognormal(0, 0.7, rows)
    table["levels"] = rng.choice(list(LEVELS), rows, p=[0.3, 0.25, 0.2, 0.1, 0.1, 0.05])
    mean = true_mean(response, table)
    if response == "binary":
        return table.assign(y=rng.random(rows) < mean)
    if response == "count":
        return table.assign(y=rng.poisson(np.exp(mean)))
    return table.assign(y=rng.normal(mean))


def true_mean(response: str, table: pd.DataFrame) -> np.ndarray:
    """Of a count, its logarithm, since those effects are asked for as ratios."""
    sums = np.sum([truth(table[name].to_numpy()) for name, truth in TRUTHS.items()], 0)
    if response == "binary":
        return 1 / (1 + np.exp(0.5 - sums))
    return sums / 2 if response == "count" else sums


def true_effect(response: str, table: pd.DataFrame, name: str, grid: np.ndarray) -> np.ndarray:
    """The accumulated local effect of the true mean, over the table's rows."""
    if name == "levels":
        heights = np.array([true_mean(response, table.assign(levels=level)).mean() for level in grid])
        return heights - heights[pd.Index(grid).get_indexer(table.levels)].mean()
    bins = np.maximum(np.searchsorted(grid, table[name]) - 1, 0)
    low = true_mean(response, table.assign(**{name: grid[bins]}))
    high = true_mean(response, table.assign(**{name: grid[bins + 1]}))
    heights = np.append(0, np.cumsum(np.bincount(bins, high - low) / np.bincount(bins)))
    return heights - np.interp(table[name], grid, heights).mean()


def regression_margin(table: pd.DataFrame, name: str, grid: np.ndarray) -> np.ndarray:
    """Half the band of least squares, if it is told each true shape and the noise, and learns only their sizes."""

    def terms(column: str, values: np.ndarray) -> np.ndarray:
        if column == "levels":
            return values[:, None] == np.array(list(LEVELS)[1:])
        shape = TRUTHS[column](values)
        return (shape if TRUTHS[column](table[column].to_numpy()).any() else values)[:, None]

    others = [column for column in TRUTHS if column != name]
    x = np.hstack([terms(column, table[column].to_numpy()) for column in [name, *others]])
    at = terms(name, grid)
    own = slice(at.shape[1])
    covariance = np.linalg.inv(len(x) * np.cov(x.T, ddof=0))[own, own]
    at = at - x.mean(0)[own]
    return Z * np.sqrt(((at @ covariance) * at).sum(1))


def effect_of(model: jaxnn.Model, table: pd.DataFrame, name: str, is_count: bool) -> pd.DataFrame:
    """On the scale of `true_mean`."""
    found = model.effects(table, name, ratio=is_count, max_rows=1000).set_index(name).drop(columns="rows")
    return found.apply(np.log) if is_count else found


def band_points(response: str, rows: int, seed: int, settings: dict[str, Any]) -> Iterator[pd.DataFrame]:
    """Each point of each column's band on one table, with and without the part for bias."""
    table = simulate(response, rows, seed)
    is_count = response == "count"
    if is_count:
        settings = settings | {"loss": "poisson"}
    model = jaxnn.fit("y ~ .", table, **settings)
    jackknife = jaxnn.Model(
        replace(model.fitted, assessment=replace(model.fitted.assessed("A band"), binned_residuals=None))
    )
    for name in TRUTHS:
        whole = effect_of(model, table, name, is_count)
        narrow = effect_of(jackknife, table, name, is_count)
        grid = whole.index.to_numpy()
        truth = true_effect(response, table, name, grid)
        points = {
            "truth": name,
            "covered": (whole.lower <= truth) & (truth <= whole.upper),
            "by the jackknife alone": (narrow.lower <= truth) & (truth <= narrow.upper),
            "margin": (whole.upper - whole.lower) / 2,
            "squared error": (whole.effect - truth) ** 2,
            "regression": regression_margin(table, name, grid) if response == "number" else np.nan,
        }
        yield pd.DataFrame(points)


def bands(model: str, response: str, rows: int, tables: int) -> pd.DataFrame:
    """A row for each truth. Widths are multiples of what the actual error calls for, and of the regression's."""
    settings = PLAIN if model == "plain" else {}
    points = pd.concat(each for seed in range(tables) for each in band_points(response, rows, seed, settings))
    means = points.groupby("truth", sort=False).mean()
    margin = means.pop("margin")
    means["width / error"] = margin / (Z * np.sqrt(means.pop("squared error")))
    means["width / regression"] = margin / means.pop("regression")
    return pd.concat({(model, response, rows): means}, names=["model", "response", "rows"]).reset_index()


def auc_error(tables: int) -> Row:
    found = []
    for rng in map(np.random.default_rng, range(tables)):
        x = rng.normal(size=(300, 3))
        model = jaxnn.fit(x, x[:, 0] + rng.logistic(size=300) > 2, hidden=[], decay=0.01)
        found.append(model.cv_table.loc["auc", ["network", "network_se"]])
    scores, errors = np.array(found).T
    ratios = errors / scores.std(ddof=1)
    return {"standard error over the spread": ratios.mean(), "lowest": ratios.min(), "highest": ratios.max()}


def linear_tables(seed: int, rows: int = 200) -> dict[str, tuple[str, pd.DataFrame, dict[str, Any]]]:
    """By name, a formula, a table and settings for which the true coefficient of x is `SLOPE`."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"x": rng.normal(size=rows), "other": rng.normal(size=rows)})
    z = SLOPE * table.x + 0.3 * table.other
    times = rng.exponential(np.exp(-z))
    clinic = np.arange(rows) // 5
    clustered = table.assign(x=table.x.to_numpy()[clinic], clinic=clinic)
    clustered["y"] = SLOPE * clustered.x + rng.normal(size=rows)[clinic] + rng.normal(size=rows)
    formula = "y ~ x + other"
    return {
        "least squares": (formula, table.assign(y=rng.normal(z)), {}),
        "logistic": (formula, table.assign(y=z + rng.logistic(size=rows) > 0), {}),
        "poisson": (formula, table.assign(y=rng.poisson(np.exp(z))), {"loss": "poisson"}),
        "gamma": (formula, table.assign(y=rng.gamma(2, np.exp(z))), {"loss": "gamma"}),
        "median": (formula, table.assign(y=z + rng.laplace(size=rows)), {"loss": 0.5}),
        "survival": ("Surv(t, event) ~ x + other", table.assign(t=np.minimum(times, 2), event=times < 2), {}),
        "clustered": (formula, clustered, {"groups": "clinic"}),
    }


def all_coefficients(is_quick: bool) -> pd.DataFrame:
    """The share of 95% intervals that hold the true coefficient."""
    found = []
    for seed in range(2 if is_quick else 400):
        for name, (formula, table, settings) in linear_tables(seed).items():
            row = jaxnn.fit(formula, table, hidden=[], decay=0, folds=None, **settings).coefficients().loc["x"]
            found.append({"model": name, "covered": row.lower <= SLOPE <= row.upper})
    return pd.DataFrame(found).groupby("model", sort=False).mean().reset_index()


def rejections(seed: int, rows: int = 300) -> dict[str, bool]:
    """Whether each test rejects on one table. The first of each pair has nothing to find."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(2 * rows, 3)), columns=["a", "b", "c"])
    noise = rng.normal(size=2 * rows)

    def beats(baseline: str, mean: pd.Series) -> bool:
        model = jaxnn.fit("y ~ .", table.assign(y=mean + noise)[:rows], **PLAIN)
        return baseline not in model.fitted.assessed("The verdict").no_better_than

    def differ(slope_of_b: float) -> bool:
        data = table.assign(y=0.5 * table.a + slope_of_b * table.b + noise)
        # With the same rows in both orders of a and b, the two models are equally good if the slopes are equal.
        train = pd.concat([data[:rows], data[:rows].assign(a=data.b, b=data.a)], ignore_index=True)
        models = {name: jaxnn.fit(f"y ~ {name}", train, hidden=[], decay=0, folds=None) for name in "ab"}
        return bool(jaxnn.compare(models, data[rows:]).loc["b", "p_value"] < 0.05)

    return {
        "beats a constant, on noise": beats("constant", 0 * table.a),
        "beats a constant, on a line": beats("constant", 0.5 * table.a),
        "beats a linear model, on a line": beats("linear", 0.5 * table.a),
        "beats a linear model, on a parabola": beats("linear", 0.5 * table.a**2),
        "compare, equal models": differ(0.5),
        "compare, one on a useless column": differ(0),
    }


def all_tests(is_quick: bool) -> pd.DataFrame:
    rates = pd.DataFrame(map(rejections, range(1 if is_quick else 200))).mean()
    return rates.rename_axis("test").reset_index(name="rejected")


def all_intervals(is_quick: bool) -> pd.DataFrame:
    tables = 2 if is_quick else 10
    rows = [{"model": "plain"} | row for row in intervals(tables, PLAIN)]
    if not is_quick:
        rows += [{"model": "automatic"} | row for row in intervals(2, {})]
    return pd.DataFrame([*rows, {"model": "linear"} | as_many_columns_as_rows(tables)])


def all_bands(is_quick: bool) -> pd.DataFrame:
    studies = [("plain", "number", 300, 2)] if is_quick else BAND_STUDIES
    return pd.concat(bands(*study) for study in studies)


def all_auc(is_quick: bool) -> pd.DataFrame:
    return pd.DataFrame([auc_error(10 if is_quick else 50)])


def main(argv: Sequence[str] | None = None) -> None:
    parts = {
        "intervals": all_intervals,
        "bands": all_bands,
        "auc": all_auc,
        "coefficients": all_coefficients,
        "tests": all_tests,
    }
    options = start("coverage", __doc__, argv, lambda parser: parser.add_argument("--only", choices=parts))
    with warnings.catch_warnings(action="ignore", category=jaxnn.JaxnnWarning):
        results = {name: part(options.quick) for name, part in parts.items() if options.only in (None, name)}
    for table in results.values():
        print(table.to_string(index=False, na_rep="", float_format="{:.3f}".format), end="\n\n")
    write(options.out, **results)


if __name__ == "__main__":
    main()
