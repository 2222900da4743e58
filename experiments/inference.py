"""The coverage, test size, standard error and cost of `jaxnn.contrast`, on simulated tables whose effect is known.

The oracle is the same kind of estimator, given the true response surface and the true propensities.
"""

import argparse
import multiprocessing
import os
import time
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

import jaxnn
from experiments.common import start, write
from jaxnn.stats.significance import critical_value

ROWS = 1500
CLUSTERS = 50
UNTIL = 2.0
COVARIATES = "x0 + x1 + x2 + x3 + x4 + x5"
Row = dict[str, Any]


class Case(NamedTuple):
    table: pd.DataFrame
    truth: float  # of the last level against the first, or of one more unit
    oracle: np.ndarray | None  # a score for each row, whose mean is the oracle's estimate
    formula: str = "y ~ {}"
    settings: Row | None = None


def covariates(rng: np.random.Generator, rows: int) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """Six normal columns, and two correlated, nonlinear functions of them: for the response and for the treatment."""
    x = rng.normal(size=(6, rows))
    shared = np.sin(2 * x[0]) + np.abs(x[1]) - 0.8 + np.tanh(x[2] * x[3])
    return pd.DataFrame(x.T).add_prefix("x"), shared + 0.5 * x[4], shared - 0.3 * x[5]


def draw(rng: np.random.Generator, *logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's level, and the propensities, (rows, levels). The first level's logit is 0."""
    propensities = softmax(np.column_stack([0 * logits[0], *logits]), axis=1)
    return (rng.random((len(propensities), 1)) > propensities.cumsum(1)).sum(1), propensities


def aipw_scores(y: np.ndarray, arm: np.ndarray, means: np.ndarray, propensities: np.ndarray) -> np.ndarray:
    scores = means + np.eye(means.shape[1])[arm] * (y[:, None] - means) / propensities
    return scores[:, -1] - scores[:, 0]


def number(rng: np.random.Generator, rows: int, confounding: float, effect: float = 1, rare: bool = False) -> Case:
    table, surface, leaning = covariates(rng, rows)
    arm, propensities = draw(rng, confounding * leaning, *[confounding * leaning - 2.8] * rare)
    effects = effect * (1 + 0.5 * table.x0.to_numpy())
    means = np.column_stack([surface, *[surface + effects] * (1 + rare)])
    y = means[np.arange(rows), arm] + rng.normal(size=rows)
    return Case(table.assign(arm=pd.Categorical(arm), y=y), effect, aipw_scores(y, arm, means, propensities))


def two_classes(rng: np.random.Generator, rows: int) -> Case:
    table, surface, leaning = covariates(rng, rows)
    arm, propensities = draw(rng, 0.8 * leaning)
    means = expit(surface[:, None] + [-1, -0.3])
    y = 1 * (rng.random(rows) < means[np.arange(rows), arm])
    truth = np.diff(expit(population()[:, None] + [-1, -0.3])).mean()
    return Case(table.assign(arm=arm, y=y), truth, aipw_scores(y, arm, means, propensities))


def counts(rng: np.random.Generator, rows: int) -> Case:
    table, surface, leaning = covariates(rng, rows)
    arm, propensities = draw(rng, 0.8 * leaning)
    years = rng.uniform(0.2, 1.8, rows)
    rates = np.exp(0.4 * surface[:, None] + [0, 0.3])
    y = rng.poisson(years * rates[np.arange(rows), arm])
    truth = np.diff(np.exp(0.4 * population()[:, None] + [0, 0.3])).mean()
    oracle = truth + years * (aipw_scores(y / years, arm, rates, propensities) - truth)
    return Case(table.assign(arm=arm, y=y, years=years), truth, oracle, "y ~ {} + offset(log(years))")


def survival(rng: np.random.Generator, rows: int) -> Case:
    table, surface, leaning = covariates(rng, rows)
    arm, _ = draw(rng, 0.8 * leaning)
    times = rng.exponential(np.exp(0.5 * surface + 0.4 * arm))
    censoring = rng.uniform(0, 4 + 2 * arm)
    scales = np.exp(0.5 * population()[:, None] + [0, 0.4])
    truth = np.diff(scales * -np.expm1(-UNTIL / scales)).mean()
    table = table.assign(arm=arm, time=np.minimum(times, censoring), died=times < censoring)
    return Case(table, truth, None, "Surv(time, died) ~ {}", {"until": UNTIL})


def dose(rng: np.random.Generator, rows: int) -> Case:
    table, surface, leaning = covariates(rng, rows)
    own, noise = rng.normal(size=(2, rows))
    arm = 0.8 * leaning + own
    return Case(table.assign(arm=arm, y=0.5 * arm + surface + noise), 0.5, 0.5 + own * noise / np.mean(own**2))


def distorted_dose(rng: np.random.Generator, rows: int) -> Case:
    """A dose and a response that are linear in four hidden variables, which the table shows only as distorted mixtures.

    The mixtures are those of Kang and Schafer (2007).
    """
    a, b, c, d, own, noise = rng.normal(size=(6, rows))
    shown = [np.exp(a / 2), b / (1 + np.exp(a)) + 10, (a * c / 25 + 0.6) ** 3, (b + d + 20) ** 2]
    table = pd.DataFrame(np.column_stack([*shown, rng.normal(size=(rows, 2))])).add_prefix("x")
    arm = -a + 0.5 * b - 0.25 * c - 0.1 * d + own
    y = 0.5 * arm + a + 0.5 * (b + c + d) + noise
    return Case(table.assign(arm=arm, y=y), 0.5, 0.5 + own * noise / np.mean(own**2))


def clusters(rng: np.random.Generator, rows: int) -> Case:
    """A cluster-randomised trial."""
    table, surface, _ = covariates(rng, rows)
    site = rng.integers(CLUSTERS, size=rows)
    arm = rng.permutation(np.arange(CLUSTERS) % 2)[site]
    y = 0.5 * arm + surface + 0.5 * rng.normal(size=CLUSTERS)[site] + rng.normal(size=rows)
    return Case(table.assign(arm=arm, site=site, y=y), 0.5, None, settings={"groups": "site"})


def population() -> np.ndarray:
    """The response's surface in a sample so large that its means are the true ones."""
    return covariates(np.random.default_rng(0), 500_000)[1]


STUDIES: dict[str, Callable[[np.random.Generator, int], Case]] = {
    "confounded": lambda rng, rows: number(rng, rows, 0.8),
    "strongly confounded": lambda rng, rows: number(rng, rows, 1.4),
    "no effect": lambda rng, rows: number(rng, rows, 0.8, effect=0),
    "rare level": lambda rng, rows: number(rng, rows, 0.8, rare=True),
    "randomised": lambda rng, rows: number(rng, rows, 0),
    "two classes": two_classes,
    "counts": counts,
    "survival": survival,
    "dose": dose,
    "clusters": clusters,
    "distorted dose": distorted_dose,
    "small, confounded": lambda rng, rows: number(rng, rows // 5, 0.8),
    "small, randomised": lambda rng, rows: number(rng, rows // 15, 0),
}


def one_table(study: str, seed: int, rows: int, settings: Row) -> Row:
    case = STUDIES[study](np.random.default_rng([seed, list(STUDIES).index(study)]), rows)
    own = case.settings or {}
    formula = case.formula.format(f"arm + {COVARIATES}")
    row: Row = {"study": study, "seed": seed, "truth": case.truth}
    if case.oracle is not None:
        row |= {"oracle": case.oracle.mean(), "oracle_error": case.oracle.std() / np.sqrt(len(case.table))}
    with warnings.catch_warnings(action="ignore", category=jaxnn.JaxnnWarning):
        unadjusted = jaxnn.contrast(case.formula.format("arm"), case.table, "arm", **own)
        row["unadjusted_error"] = unadjusted.std_error.iloc[-1]
        began = time.process_time()
        try:
            result = jaxnn.contrast(formula, case.table, "arm", **own, **settings)
        except jaxnn.errors.DataError:
            return row | {"refused": 1}
        row["seconds"] = time.process_time() - began
        if seed % 25 == 9:  # by when a process has compiled most of its programs
            seconds = []
            for _ in range(2):
                began = time.process_time()
                jaxnn.fit(formula, case.table, groups=own.get("groups"), **settings)
                seconds.append(time.process_time() - began)
            row["fit_seconds"] = min(seconds)
    return row | result.iloc[-1].to_dict() | {"refused": 0, "predictable": 1 * result.attrs["is_predictable"]}


def summarise(tables: pd.DataFrame) -> Row:
    """One study's figures. Coverage, bias and the ratios are of the tables that were not refused."""
    done = tables[tables.refused == 0]
    oracle_misses = (done.oracle - done.truth).abs() / done.oracle_error
    return {
        "tables": len(tables),
        "refused": tables.refused.mean(),
        "coverage": done.truth.between(done.lower, done.upper).mean(),
        "oracle's coverage": (oracle_misses.dropna() < critical_value(0.95)).mean(),
        "p < 0.05": (done.p_value < 0.05).mean(),
        # Against the oracle's estimate where there is one, since that shares most of the table's luck.
        "bias / error": (done.estimate - done.oracle.fillna(done.truth)).mean() / done.std_error.mean(),
        "spread / error": done.estimate.std() / done.std_error.mean(),
        "error / oracle's": (done.std_error / done.oracle_error).mean(),
        "error / unadjusted": (done.std_error / done.unadjusted_error).mean(),
        "predictable": done.predictable.mean(),
        "seconds": done.seconds.median(),
        "cost in fits": done.seconds.median() / done.fit_seconds.median(),
    }


def use_one_core(cores: "multiprocessing.Queue[int]") -> None:
    """Pins a worker, so that the workers' threads do not compete."""
    if hasattr(os, "sched_setaffinity"):
        allowed = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, {allowed[cores.get() % len(allowed)]})


def run(jobs: list[tuple[str, int, int, Row]], processes: int) -> list[Row]:
    if processes == 1:
        return [one_table(*job) for job in jobs]
    context = multiprocessing.get_context("spawn")
    cores = context.Queue()
    for core in range(processes):
        cores.put(core)
    with ProcessPoolExecutor(processes, context, use_one_core, (cores,)) as pool:
        return list(pool.map(one_table, *zip(*jobs, strict=True)))


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--tables", type=int, metavar="N", help="for each study; default: 200")
    parser.add_argument("--processes", type=int, default=1, metavar="N", help="default: %(default)s")
    parser.add_argument("--only", nargs="+", choices=STUDIES, metavar="STUDY", help="; ".join(STUDIES))


def main(argv: Sequence[str] | None = None) -> None:
    options = start("inference", __doc__, argv, add_options)
    count, rows, settings = (2, 400, {"hidden": [], "decay": 0.001}) if options.quick else (200, ROWS, {})
    seeds = range(options.tables or count)
    jobs = [(study, seed, rows, settings) for study in options.only or STUDIES for seed in seeds]
    tables = pd.DataFrame(run(jobs, options.processes))
    sometimes_absent = ["oracle", "oracle_error", "fit_seconds"]
    tables = tables.reindex(columns=tables.columns.union(sometimes_absent, sort=False))
    studies = tables.groupby("study", sort=False)
    summary = pd.DataFrame([{"study": study} | summarise(one) for study, one in studies])
    print(summary.to_string(index=False, na_rep="", float_format="{:.3f}".format))
    write(options.out, contrasts=summary, tables=tables)


if __name__ == "__main__":
    main()
