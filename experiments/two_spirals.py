"""Lang and Witbrock's two spirals: how many steps each solver needs to get all 194 points right."""

import functools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from experiments.common import start, write
from jaxnn import core, datasets
from jaxnn.core.engine.train import Lane, init_lane, loop, make_problem, step
from jaxnn.core.types import Rows
from jaxnn.plots import style

NET = core.Network((2, 5, 5, 5, 1), activation="tanh", loss="cross_entropy", shortcuts=True)
TABLE = datasets.two_spirals()
X = TABLE[["x1", "x2"]].to_numpy(np.float32)
Y = TABLE[["spiral"]].eq("a").to_numpy(np.float32)


class Method(NamedTuple):
    solver: core.Solver
    learning_rate: float = 0.01  # for Rprop, the first step size. L-BFGS has none.
    net: core.Network = NET
    start_scale: float = 1.0
    allowed_error: float = 0.5  # a point is right if its output is closer than this to its target


def rprop(largest_step: float, variant: str = "rprop+") -> core.Solver:
    return core.Solver("rprop", options=(("variant", variant), ("limits", (1e-10, largest_step))))


SHORT_RPROP = Method(rprop(0.01))
SOLVERS = {
    "gd": Method(core.Solver("gd"), 0.1),
    "momentum": Method(core.Solver("gd", options=(("momentum", 0.9),)), 0.1),
    "rprop": Method(core.Solver("rprop")),
    "rprop, steps up to 0.01": SHORT_RPROP,
    "adam": Method(core.Solver("adam")),
    "lbfgs": Method(core.Solver("lbfgs")),
}
RPROP_VARIATIONS = {  # each differs from SHORT_RPROP in one thing
    "steps up to 50": Method(rprop(50.0)),
    "steps up to 0.001": Method(rprop(0.001), 0.001),
    "rprop-": Method(rprop(0.01, "rprop-")),
    "squared error": SHORT_RPROP._replace(net=replace(NET, loss="squared", output_activation="logistic")),
    "starts / 3": SHORT_RPROP._replace(start_scale=1 / 3),
    "starts * 3": SHORT_RPROP._replace(start_scale=3.0),
    "outputs within 0.4": SHORT_RPROP._replace(allowed_error=0.4),
}


def probability(net: core.Network, flat: jax.Array, x: np.ndarray) -> jax.Array:
    return jnp.asarray(core.forward(net, core.unflatten(net, flat), x))


@functools.partial(jax.jit, static_argnums=0)
def solve(method: Method, max_steps: int, flat: jax.Array) -> tuple[Lane, jax.Array]:
    """The engine's training loop with one more reason to stop: every point is right. Also counts those that are."""
    problem = make_problem(method.solver, Rows(X.T, Y.T, np.full_like(Y.T, 1 / len(Y))), len(Y))
    hyperparameters: core.Dials = core.Dials(learning_rate=method.learning_rate, tolerance=0.0, max_steps=max_steps)

    def points_right(lane: Lane) -> jax.Array:
        return jnp.sum(jnp.abs(probability(method.net, lane.result, X) - Y) < method.allowed_error)

    def step_until_solved(lane: Lane) -> Lane:
        lane = step(method.net, method.solver, problem, hyperparameters, lane)
        termination = lane.progress.termination
        status = jnp.where(points_right(lane) == len(Y), core.Status.STOPPED_EARLY, termination.status)
        return lane._replace(progress=lane.progress._replace(termination=termination._replace(status=status)))

    lane = init_lane(problem.layout(method.net), method.solver, hyperparameters, method.start_scale * flat)
    lane = loop(step_until_solved, lane, max_steps)
    return lane, points_right(lane)


def race(methods: dict[str, Method], starts: jax.Array, max_steps: int) -> pd.DataFrame:
    """A row for each method and start."""

    def run(name: str) -> pd.DataFrame:
        rows = []
        for index, flat in enumerate(starts):
            lane, right = jax.device_get(solve(methods[name], max_steps, flat))
            rows.append(
                {
                    "method": name,
                    "start": index,
                    "steps": int(lane.progress.termination.steps),
                    "train_accuracy": right / len(Y),
                    "solved": right == len(Y),
                    "largest_weight": np.abs(lane.result).max(),
                    "flat_params": lane.result,
                }
            )
        return pd.DataFrame(rows)

    with ThreadPoolExecutor() as pool:
        return pd.concat(pool.map(run, methods), ignore_index=True)


def summary(runs: pd.DataFrame) -> pd.DataFrame:
    """In the median of the steps, a start that fails counts as the slowest."""
    steps = runs["steps"].where(runs["solved"])
    by_method = runs.assign(if_solved=steps, needed=steps.fillna(np.inf)).groupby("method", sort=False)
    return by_method.agg(
        share_solved=("solved", "mean"),
        median_steps=("needed", "median"),
        mean_steps_if_solved=("if_solved", "mean"),
        median_accuracy=("train_accuracy", "median"),
        median_largest_weight=("largest_weight", "median"),
    )


def picture(results: pd.DataFrame, max_steps: int) -> Figure:
    figure, (curves, plane) = style.subplots(1, 2, (9, 3.8), width_ratios=(3, 2))
    budgets = np.geomspace(100, max_steps, 400)
    for name, runs in results.groupby("method", sort=False):
        curves.plot(budgets, [np.mean(runs["solved"] & (runs["steps"] <= budget)) for budget in budgets], label=name)
    curves.set(xscale="log", xlabel="Steps", ylabel="Share of starts solved", ylim=(-0.02, 1.02))
    style.legend(curves, *curves.get_legend_handles_labels(), loc="upper left")

    best = results.sort_values(["train_accuracy", "steps"], ascending=[False, True])["flat_params"].iloc[0]
    grid = np.meshgrid(*[np.linspace(-7, 7, 250)] * 2)
    surface = jax.jit(probability, static_argnums=0)(NET, best, np.stack(grid, -1).reshape(-1, 2))
    colors = np.array([style.NEGATIVE, style.POSITIVE])
    plane.contourf(*grid, np.reshape(surface, grid[0].shape), [-1, 0.5, 2], colors=colors, alpha=0.2)
    plane.scatter(*X.T, c=colors[Y[:, 0].astype(int)], s=9, linewidths=0)
    plane.set_aspect("equal")
    style.title(plane, "The best start")
    return figure


def main(argv: Sequence[str] | None = None) -> None:
    options = start("two_spirals", __doc__, argv)
    count, max_steps = (4, 5000) if options.quick else (60, 30_000)
    keys = jax.random.split(jax.random.key(0), count)
    starts = jax.jit(jax.vmap(lambda key: core.flatten(core.init(NET, key))))(keys)
    results = race(SOLVERS, starts, max_steps)
    print(summary(results).round(3).to_string(na_rep="-"))
    print("\nPublished: about 20,000 steps for backpropagation, 7,900 for Quickprop and 4,987 for Rprop.")
    tables = {"results": results.drop(columns="flat_params")}
    if not options.quick:
        tables["rprop"] = race(RPROP_VARIATIONS, starts, max_steps).drop(columns="flat_params")
        print("\nRprop with steps up to 0.01, and one thing changed:")
        print(summary(tables["rprop"]).round(3).to_string(na_rep="-"))
    write(options.out, **tables, solvers=picture(results, max_steps))


if __name__ == "__main__":
    main()
