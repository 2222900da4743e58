import argparse
import importlib.util
import itertools
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import jaxnn
from experiments import esl, speed, spirals
from experiments.accuracy.__main__ import read_tables
from experiments.common import start, write
from experiments.speed import cold, fits, jobs, questions, reading, serving
from experiments.speed.lifetime import lifetime
from experiments.speed.timing import (
    PROJECT,
    Row,
    Timed,
    in_new_process,
    r_has,
    rows_of_script,
    time_fresh,
    time_in_r,
    time_once,
    time_warm,
)
from jaxnn._utils.system import core_count
from jaxnn.plots import style

SWEEPS = ("mixture", "spam", "neuralnet", "spirals")
FITS = ("default", "effort", "long", "size", "training", "jax")
PARTS = (*SWEEPS, *FITS, "questions", "serving", "reading", "cold", "calls", "scaling", "lifetime")
HAS_SKLEARN = importlib.util.find_spec("sklearn") is not None


def time_jaxnn(job: str, call: Callable[[], Any], quick: bool) -> tuple[Row, Any]:
    """jaxnn's warm time, and that of a new process with an empty cache."""
    timed = time_warm(call, 1 if quick else 3)
    with tempfile.TemporaryDirectory() as cache:
        first = np.nan if quick else time_fresh(call, Path(cache))
    return timed.row(job, "jaxnn") | {"first_run_seconds": first}, timed.value


def with_nnet(job: jobs.Job) -> tuple[Timed, float]:
    return time_in_r("nnet", job.table, pd.DataFrame(job.fits, columns=["width", "decay", "fold", "restart"]))


def sweep_rows(job: jobs.Job, quick: bool) -> Iterator[Row]:
    """A row per tool. Each candidate's median objective, and its ratio to scikit-learn's, are averaged."""
    row, objectives = time_jaxnn(job.name, partial(jobs.with_jaxnn, job), quick)
    timed = {"jaxnn": Timed(row["seconds"], row["cpu_seconds"], objectives)}
    if HAS_SKLEARN:
        jobs.with_sklearn(job._replace(decays=job.decays[-1:], restarts=1))  # starts joblib's workers
        timed["scikit-learn"] = time_once(partial(jobs.with_sklearn, job), has_workers=True)
    if r_has("nnet"):
        timed["nnet"] = with_nnet(job)[0]
    medians = {tool: np.median(t.value.reshape(-1, jobs.FOLDS * job.restarts), axis=1) for tool, t in timed.items()}
    for tool, median in medians.items():
        ratio = np.mean(median / medians["scikit-learn"]) if HAS_SKLEARN else np.nan
        figures = {"objective": median.mean(), "objective_ratio": ratio}
        yield (row if tool == "jaxnn" else timed[tool].row(job.name, tool)) | figures


def neuralnet_rows(quick: bool) -> Iterator[Row]:
    iris = jaxnn.datasets.iris()
    starts = np.random.default_rng(0).standard_normal((4 if quick else 100, 64))
    options: Row = {"hidden": [5, 4], "linear_output": False, "rep": len(starts), "startweights": starts.ravel()}
    row, nn = time_jaxnn("neuralnet", partial(jaxnn.neuralnet, "Species ~ .", iris, **options), quick)
    yield row | {"objective": nn.result_matrix.loc["error"].median()}
    if r_has("neuralnet"):
        timed = time_in_r("neuralnet", iris, pd.DataFrame(starts))[0]
        yield timed.row("neuralnet", "neuralnet") | {"objective": np.nanmedian(timed.value)}


def spiral_rows(quick: bool) -> Iterator[Row]:
    """The peer is the time that the sweep's matrix products would take at the rate of one large product."""
    row, lanes = time_jaxnn("spirals", partial(spirals.sweep, *((1, 100) if quick else ())), quick)
    links = [inputs * units for inputs, units in itertools.pairwise(spirals.NET.sizes)]
    # Each layer has one product forward and two backward, but no error is handed back to the inputs.
    operations = 2 * len(spirals.spirals(0)[0]) * (3 * sum(links) - links[0]) * int(lanes.steps.sum())
    square = np.ones((512 if quick else 4096,) * 2, np.float32)
    on_device = jax.device_put(square)
    product = jax.jit(lambda a: a @ a)
    calls = (lambda: square @ square, lambda: product(on_device).block_until_ready())
    seconds, cpu_seconds = np.min([time_warm(call, 3)[:2] for call in calls], 0) * operations / (2 * len(square) ** 3)
    yield row | {"objective": float(np.median(lanes.objective))}
    yield Timed(seconds, cpu_seconds, None).row("spirals", "matrix product")


def serving_rows() -> Iterator[Row]:
    if HAS_SKLEARN:
        tables = {"one iris": (jaxnn.datasets.iris(), "Species"), "one mixed row": (serving.mixed_table(), "y")}
        for job, (table, response) in tables.items():
            for tool, seconds in serving.one_row(table, response).items():
                yield {"job": job, "tool": tool, "cpu_seconds": seconds}


def question_rows(earlier: Path | None, quick: bool) -> Iterator[Row]:
    """Each release fits its own default model."""
    script = [questions.__file__, *["--quick"] * quick]
    yield from rows_of_script("jaxnn", sys.executable, PROJECT, *script)
    if earlier:
        yield from rows_of_script("earlier release", sys.executable, earlier, *script)


def jax_rows(other: str | None, quick: bool) -> Iterator[Row]:
    """A default fit from an empty cache, by this Python and by another, which has another JAX."""
    for tool, python in {"jaxnn": sys.executable, "other Python": other}.items():
        if python:
            (row,) = rows_of_script(tool, python, PROJECT, questions.__file__, "--fit", *["--quick"] * quick)
            yield row | {"job": "fit by its JAX"}


def fresh_rows(job: jobs.Job) -> Iterator[Row]:
    """The sweep as a whole process, first with an empty cache and then with the one that this leaves."""
    with tempfile.TemporaryDirectory() as cache:
        ours = {state: time_fresh(partial(jobs.with_jaxnn, job), Path(cache)) for state in ("empty", "filled")}
    peer = with_nnet(job)[1] if r_has("nnet") else None
    for state, seconds in ours.items():
        yield {"job": f"{job.name}, {state} cache", "tool": "jaxnn", "seconds": seconds}
        if peer:
            yield {"job": f"{job.name}, {state} cache", "tool": "nnet", "seconds": peer}


def compared_seconds(results: pd.DataFrame) -> pd.Series:
    """CPU time, except for whole processes."""
    return results["cpu_seconds"].fillna(results["seconds"])


def plot_seconds(results: pd.DataFrame) -> Figure:
    figure, ax = style.subplots(size=(6.5, 0.9 + 0.28 * len(results)))
    colors = np.where(results["tool"] == "jaxnn", style.PALETTE[0], "#B5B5B5")
    drawn = ax.barh(results["job"] + ": " + results["tool"], compared_seconds(results), color=colors)
    ax.bar_label(drawn, fmt="{:.3g}", padding=3, fontsize=style.FONT_SIZE)
    ax.set(xlabel="CPU seconds, or seconds of a whole process", xscale="log")
    ax.invert_yaxis()
    return figure


def add_options(parser: argparse.ArgumentParser) -> None:
    esl.data_option(parser)
    parser.add_argument("--only", nargs="+", choices=PARTS, help="the jobs to run; --quick runs only the first four")
    parser.add_argument("--tables", type=Path, metavar="DIR", help="a suite of experiments.accuracy: default, effort")
    parser.add_argument("--earlier", type=Path, metavar="DIR", help="a folder with an earlier jaxnn in it: questions")
    parser.add_argument("--python", metavar="PATH", help="a Python that has another JAX: jax")


def main(argv: Sequence[str] | None = None) -> None:
    options = start("speed", speed.__doc__, argv, add_options)
    quick = options.quick
    mixture, spam = jobs.sweeps(options.data, quick)
    print(f"{core_count()} cores, JAX {jax.__version__} on {jax.default_backend()}.")
    if options.data is None:
        print("Without --data, the mixture and spam tables are simulated, with the shapes of the book's.")
    for peer, installed in {
        "scikit-learn": HAS_SKLEARN,
        "CatBoost": cold.HAS_CATBOOST,
        "nnet": r_has("nnet"),
        "neuralnet": r_has("neuralnet"),
    }.items():
        if not installed:
            print(f"Skipping {peer}, which is not installed.")

    def tables() -> fits.Tables:
        return (
            read_tables(options.tables) if options.tables else {"simulated": fits.simulated(200 if quick else 30_000)}
        )

    parts: dict[str, Callable[[], Iterable[Row]]] = {
        "mixture": lambda: sweep_rows(mixture, quick),
        "spam": lambda: sweep_rows(spam, quick),
        "neuralnet": lambda: neuralnet_rows(quick),
        "spirals": lambda: spiral_rows(quick),
        "default": lambda: in_new_process(fits.default_rows, tables()),
        "effort": lambda: fits.effort_rows(tables()),
        "long": lambda: fits.long_rows(quick),
        "size": lambda: fits.size_rows(quick),
        "training": lambda: fits.training_rows(quick),
        "jax": lambda: jax_rows(options.python, quick),
        "questions": lambda: question_rows(options.earlier, quick),
        "serving": serving_rows,
        "reading": lambda: reading.reading_rows(quick),
        "cold": lambda: itertools.chain(cold.cold_rows(quick), fresh_rows(mixture)),
    }
    wanted = options.only or (SWEEPS if quick else PARTS)
    outputs = {}
    if rows := [row for name, part in parts.items() if name in wanted for row in part()]:
        results = pd.DataFrame([dict.fromkeys(["job", "tool", "seconds", "cpu_seconds"], np.nan) | row for row in rows])
        results = results.iloc[np.argsort(pd.factorize(results["job"])[0], kind="stable")]
        seconds = compared_seconds(results)
        results["ratio"] = seconds / seconds.groupby(results["job"]).transform("first")
        results["inverse"] = 1 / results["ratio"]
        print("\nratio is a row's time over that of its job's first row, in CPU time where there is one.")
        if "objective_ratio" in results:
            print("objective_ratio is a tool's objective over scikit-learn's.")
        print(results.to_string(index=False, na_rep="", float_format="{:.4g}".format))
        outputs = {"results": results, "speed": plot_seconds(results)}
    if "calls" in wanted:
        from experiments.speed.calls import calls  # it needs scikit-learn and onnx

        outputs["calls"] = table = calls(quick)
        print("\n" + table.to_string(index=False, float_format="{:.3f}".format))
    if "scaling" in wanted:
        from experiments.speed.scaling import scaling  # it needs a Unix

        outputs["scaling"] = table = scaling(quick)
        print("\n" + table.to_string(index=False, float_format="{:.3g}".format))
    if "lifetime" in wanted:
        outputs["lifetime"] = table = lifetime(quick)
        print("\n" + table.to_string(index=False, float_format="{:.3g}".format))
    write(options.out, **outputs)


if __name__ == "__main__":
    main()
