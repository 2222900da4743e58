"""Lang and Witbrock's two spirals: how many steps each solver needs to get all 194 points right."""

import functools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from experiments.common import start, write
from jaxnn import core, datasets
from jaxnn.core.engine.train import Lane, begin, loop, pose, step
from jaxnn.core.rows import Rows
from jaxnn.plots import style

NET = core.Network((2, 5, 5, 5, 1), activation="tanh", loss="cross_entropy", shortcuts=True)
SOLVERS = {  # each with its learning rate, which L-BFGS does not use
    "gd": (core.Solver("gd"), 0.1),
    "momentum": (core.Solver("gd", options=(("momentum", 0.9),)), 0.1),
    "rprop": (core.Solver("rprop"), 0.01),
    "adam": (core.Solver("adam"), 0.01),
    "lbfgs": (core.Solver("lbfgs"), 1.0),
}
TABLE = datasets.two_spirals()
X, Y = TABLE[["x1", "x2"]].to_numpy(np.float32), TABLE[["spiral"]].eq("a").to_numpy(np.float32)


def probability(point: jax.Array, x: np.ndarray) -> jax.Array:
    return jnp.asarray(core.forward(NET, core.unflatten(NET, point), x))


def points_right(point: jax.Array) -> jax.Array:
    return jnp.sum((probability(point, X) > 0.5) == Y)


@functools.partial(jax.jit, static_argnums=0)
def race(solver: core.Solver, dials: core.Dials, starts: jax.Array) -> tuple[Lane, jax.Array]:
    """The engine's training loop with one more reason to stop: every point is on its own side."""
    problem = pose(solver, Rows(X.T, Y.T, np.full_like(Y.T, 1 / len(Y))), len(Y))

    def step_until_solved(lane: Lane) -> Lane:
        lane = step(NET, solver, problem, dials, lane)
        solved = points_right(lane.point) == len(Y)
        ending = lane.progress.ending
        ending = ending._replace(status=jnp.where(solved, core.Status.STOPPED_EARLY, ending.status))
        return lane._replace(progress=lane.progress._replace(ending=ending))

    lanes = loop(
        jax.vmap(step_until_solved), jax.vmap(functools.partial(begin, solver, dials))(starts), dials.max_steps
    )
    return lanes, jax.vmap(points_right)(lanes.point)


def picture(results: pd.DataFrame, max_steps: int, best: jax.Array) -> Figure:
    figure, (curves, plane) = style.subplots(1, 2, (9, 3.8), width_ratios=(3, 2))
    budgets = np.geomspace(100, max_steps, 400)
    for name, runs in results.groupby("solver", sort=False):
        curves.plot(budgets, [np.mean(runs["solved"] & (runs["steps"] <= budget)) for budget in budgets], label=name)
    curves.set(xscale="log", xlabel="Steps", ylabel="Share of starts solved", ylim=(-0.02, 1.02))
    style.legend(curves, *curves.get_legend_handles_labels(), loc="upper left")

    grid = np.meshgrid(*[np.linspace(-7, 7, 250)] * 2)
    surface = jax.jit(probability)(best, np.stack(grid, -1).reshape(-1, 2))
    colors = np.array([style.NEGATIVE, style.POSITIVE])
    plane.contourf(*grid, np.reshape(surface, grid[0].shape), [-1, 0.5, 2], colors=colors, alpha=0.2)
    plane.scatter(*X.T, c=colors[Y[:, 0].astype(int)], s=9, linewidths=0)
    plane.set_aspect("equal")
    style.title(plane, "The best start")
    return figure


def main(argv: Sequence[str] | None = None) -> None:
    options = start("two_spirals", __doc__, argv)
    count, max_steps = (4, 5000) if options.quick else (20, 30_000)
    keys = jax.random.split(jax.random.key(0), count)
    starts = jax.jit(jax.vmap(lambda key: core.flatten(core.init(NET, key))))(keys)

    def run(name: str) -> pd.DataFrame:
        solver, rate = SOLVERS[name]
        dials = core.Dials(learning_rate=rate, tolerance=0.0, max_steps=max_steps)
        lanes, right = jax.device_get(race(solver, dials, starts))
        outcome = {"steps": lanes.progress.ending.steps, "train_accuracy": right / len(Y), "solved": right == len(Y)}
        return pd.DataFrame({"solver": name, "start": range(count), **outcome, "point": list(lanes.point)})

    with ThreadPoolExecutor() as pool:
        results = pd.concat(pool.map(run, SOLVERS))
    best = results.sort_values(["train_accuracy", "steps"], ascending=[False, True])["point"].iloc[0]
    results = results.drop(columns="point")
    summary = results.groupby("solver", sort=False).agg(
        share_solved=("solved", "mean"), median_accuracy=("train_accuracy", "median")
    )
    summary["median_steps_when_solved"] = results[results["solved"]].groupby("solver")["steps"].median()
    print(summary.round(3).to_string(na_rep="-"))
    print("\nPublished: about 20,000 steps for backpropagation, 7,900 for Quickprop and 4,987 for Rprop.")
    write(options.out, results=results, solvers=picture(results, max_steps, best))


if __name__ == "__main__":
    main()
