import argparse
import importlib.util
import itertools
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import jaxnn
from experiments import esl, speed, spirals
from experiments.common import start, write
from experiments.speed import cold, jobs, reading, serving
from experiments.speed.lifetime import lifetime
from experiments.speed.timing import Row, Timed, r_has, time_fresh, time_in_r, time_once, time_warm
from jaxnn._utils.system import core_count
from jaxnn.plots import style

PARTS = ("mixture", "spam", "neuralnet", "spirals", "serving", "reading", "cold", "scaling", "lifetime")
HAS_SKLEARN = importlib.util.find_spec("sklearn") is not None


def time_jaxnn(job: str, call: Callable[[], Any], quick: bool) -> tuple[Row, Any]:
    """jaxnn's warm time, and that of a new process with an empty cache."""
    seconds, value = time_warm(call, 1 if quick else 3)
    with tempfile.TemporaryDirectory() as cache:
        first = np.nan if quick else time_fresh(call, Path(cache))
    return {"job": job, "tool": "jaxnn", "seconds": seconds, "first_run_seconds": first}, value


def with_nnet(job: jobs.Job) -> tuple[Timed, float]:
    return time_in_r("nnet", job.table, pd.DataFrame(job.fits, columns=["width", "decay", "fold", "restart"]))


def sweep_rows(job: jobs.Job, quick: bool) -> Iterator[Row]:
    """A row per tool. Each candidate's median objective, and its ratio to scikit-learn's, are averaged."""
    row, objectives = time_jaxnn(job.name, partial(jobs.with_jaxnn, job), quick)
    timed = {"jaxnn": Timed(row["seconds"], objectives)}
    if HAS_SKLEARN:
        jobs.with_sklearn(job._replace(decays=job.decays[-1:], restarts=1))  # starts joblib's workers
        timed["scikit-learn"] = time_once(partial(jobs.with_sklearn, job))
    if r_has("nnet"):
        timed["nnet"] = with_nnet(job)[0]
    medians = {tool: np.median(t.value.reshape(-1, jobs.FOLDS * job.restarts), axis=1) for tool, t in timed.items()}
    for tool, median in medians.items():
        ratio = np.mean(median / medians["scikit-learn"]) if HAS_SKLEARN else np.nan
        figures = {"seconds": timed[tool].seconds, "objective": median.mean(), "objective_ratio": ratio}
        yield (row if tool == "jaxnn" else {"job": job.name, "tool": tool}) | figures


def neuralnet_rows(quick: bool) -> Iterator[Row]:
    iris = jaxnn.datasets.iris()
    starts = np.random.default_rng(0).standard_normal((4 if quick else 100, 64))
    options: Row = {"hidden": [5, 4], "linear_output": False, "rep": len(starts), "startweights": starts.ravel()}
    row, nn = time_jaxnn("neuralnet", partial(jaxnn.neuralnet, "Species ~ .", iris, **options), quick)
    yield row | {"objective": nn.result_matrix.loc["error"].median()}
    if r_has("neuralnet"):
        seconds, errors = time_in_r("neuralnet", iris, pd.DataFrame(starts))[0]
        yield {"job": "neuralnet", "tool": "neuralnet", "seconds": seconds, "objective": np.nanmedian(errors)}


def spiral_rows(quick: bool) -> Iterator[Row]:
    """The peer is the time that the sweep's matrix products would take at the rate of one large product."""
    row, lanes = time_jaxnn("spirals", partial(spirals.sweep, *((1, 100) if quick else ())), quick)
    links = [inputs * units for inputs, units in itertools.pairwise(spirals.NET.sizes)]
    # Each layer has one product forward and two backward, but no error is handed back to the inputs.
    operations = 2 * len(spirals.spirals(0)[0]) * (3 * sum(links) - links[0]) * int(lanes.steps.sum())
    square = np.ones((512 if quick else 4096,) * 2, np.float32)
    on_device = jax.device_put(square)
    product = jax.jit(lambda a: a @ a)
    seconds = min(
        time_warm(call, 3).seconds for call in (lambda: square @ square, lambda: product(on_device).block_until_ready())
    )
    yield row | {"objective": float(np.median(lanes.objective))}
    yield {"job": "spirals", "tool": "matrix product", "seconds": seconds * operations / (2 * len(square) ** 3)}


def serving_rows() -> Iterator[Row]:
    if HAS_SKLEARN:
        tables = {"one iris": (jaxnn.datasets.iris(), "Species"), "one mixed row": (serving.mixed_table(), "y")}
        for job, (table, response) in tables.items():
            for tool, seconds in serving.one_row(table, response).items():
                yield {"job": job, "tool": tool, "seconds": seconds}


def fresh_rows(job: jobs.Job) -> Iterator[Row]:
    """The sweep as a whole process, first with an empty cache and then with the one that this leaves."""
    with tempfile.TemporaryDirectory() as cache:
        ours = {state: time_fresh(partial(jobs.with_jaxnn, job), Path(cache)) for state in ("empty", "filled")}
    peer = with_nnet(job)[1] if r_has("nnet") else None
    for state, seconds in ours.items():
        yield {"job": f"{job.name}, {state} cache", "tool": "jaxnn", "seconds": seconds}
        if peer:
            yield {"job": f"{job.name}, {state} cache", "tool": "nnet", "seconds": peer}


def plot_seconds(results: pd.DataFrame) -> Figure:
    figure, ax = style.subplots(size=(6.5, 0.9 + 0.28 * len(results)))
    colors = np.where(results["tool"] == "jaxnn", style.PALETTE[0], "#B5B5B5")
    drawn = ax.barh(results["job"] + ": " + results["tool"], results["seconds"], color=colors)
    ax.bar_label(drawn, fmt="{:.3g}", padding=3, fontsize=style.FONT_SIZE)
    ax.set(xlabel="seconds")
    ax.invert_yaxis()
    return figure


def add_options(parser: argparse.ArgumentParser) -> None:
    esl.data_option(parser)
    parser.add_argument("--only", nargs="+", choices=PARTS, help="the jobs to run; --quick runs only the first four")


def main(argv: Sequence[str] | None = None) -> None:
    options = start("speed", speed.__doc__, argv, add_options)
    mixture, spam = jobs.sweeps(options.data, options.quick)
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
    parts = {
        "mixture": sweep_rows(mixture, options.quick),
        "spam": sweep_rows(spam, options.quick),
        "neuralnet": neuralnet_rows(options.quick),
        "spirals": spiral_rows(options.quick),
        "serving": serving_rows(),
        "reading": reading.reading_rows(options.quick),
        "cold": itertools.chain(cold.cold_rows(options.quick), fresh_rows(mixture)),
    }
    wanted = options.only or (PARTS[:4] if options.quick else PARTS)
    outputs = {}
    if rows := [row for name, part in parts.items() if name in wanted for row in part]:
        results = pd.DataFrame(rows)
        results["ratio"] = results["seconds"] / results.groupby("job")["seconds"].transform("first")
        print("\nratio is a tool's time over jaxnn's; objective_ratio is its objective over scikit-learn's.")
        print(results.to_string(index=False, na_rep="", float_format="{:.4g}".format))
        outputs = {"results": results, "speed": plot_seconds(results)}
    if "scaling" in wanted:
        from experiments.speed.scaling import scaling  # it needs a Unix

        outputs["scaling"] = table = scaling(options.quick)
        print("\n" + table.to_string(index=False, float_format="{:.3g}".format))
    if "lifetime" in wanted:
        outputs["lifetime"] = table = lifetime(options.quick)
        print("\n" + table.to_string(index=False, float_format="{:.3g}".format))
    write(options.out, **outputs)


if __name__ == "__main__":
    main()
