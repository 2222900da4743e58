"""Test error against hidden units and weight decay (The Elements of Statistical Learning, section 11.6)."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from experiments.common import start, write
from jaxnn import core
from jaxnn.plots import style

TRAIN_ROWS = 100
TEST_ROWS = 10_000
SIGNAL_TO_NOISE = 4
MAX_UNITS = 10
# The book's decay d penalizes the summed squared error, so the decay here is d / rows.
DECAYS_FOR_EACH_WIDTH = (0.0, 0.0005, 0.1)
DECAYS_FOR_MAX_UNITS = (0.0, 0.02, 0.04, 0.06, 0.08, 0.1, 0.12, 0.14)


def sum_of_sigmoids(x: np.ndarray) -> np.ndarray:
    return (1 / (1 + np.exp(-x @ [[3, 3], [3, -3]]))).sum(1)


def radial(x: np.ndarray) -> np.ndarray:
    """The product of the inputs' normal densities. Its values are tiny, so it is rescaled to unit variance."""
    density = np.exp(-(x**2).sum(1) / 2)
    return density / density.std()


FUNCTIONS = {"sum of sigmoids": (sum_of_sigmoids, 2), "radial": (radial, 10)}  # each with its number of inputs


def centred_logistic(z: jax.Array) -> jax.Array:
    """The logistic function minus ½, which the next bias absorbs. It makes the same networks, at the same penalty.

    A unit whose weights start at zero now has no gradient, and stays off. So every width is a lane of one sweep.
    """
    return jnp.tanh(z / 2) / 2


def study(function: Callable[[np.ndarray], np.ndarray], inputs: int, lanes: pd.DataFrame, steps: int) -> pd.DataFrame:
    """Adds each lane's test error, also relative to the Bayes error, and a row with `hidden=0` for least squares."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(TRAIN_ROWS + TEST_ROWS, inputs))
    bayes_error = function(x).var() / SIGNAL_TO_NOISE
    y = (function(x) + rng.normal(0, np.sqrt(bayes_error), len(x)))[:, None]
    x, test_x = np.split(x, [TRAIN_ROWS])
    y, test_y = np.split(y, [TRAIN_ROWS])

    net = core.Network((inputs, MAX_UNITS, 1), centred_logistic, "squared")
    hidden, last = core.unflatten(net, rng.uniform(-0.7, 0.7, (len(lanes), net.weight_count)).astype(np.float32))
    present = np.arange(MAX_UNITS) < lanes[["hidden"]].to_numpy()
    starts = (
        {"w": hidden["w"] * present[..., None], "b": hidden["b"] * present},
        {**last, "w": last["w"] * present[:, None]},
    )
    trained = core.train_batch(net, starts, x, y, decay=lanes["decay"], max_steps=steps, tolerance=1e-6)
    errors = jax.lax.map(lambda params: 2 * core.objective(net, params, test_x, test_y), trained.params)

    coefficients = np.linalg.lstsq(np.insert(x, 0, 1, axis=1), y)[0]
    linear_error = np.mean((np.insert(test_x, 0, 1, axis=1) @ coefficients - test_y) ** 2)
    linear = pd.DataFrame({"hidden": [0], "book_decay": 0.0, "start": 0, "decay": 0.0, "test_error": linear_error})
    results = pd.concat([linear, lanes.assign(test_error=np.asarray(errors))])
    return results.assign(relative_error=results["test_error"] / bayes_error)


def box_plots(results: pd.DataFrame, along: str, label: str, panels: dict[str, str]) -> Figure:
    """A row of box plots for each function. `panels` holds each column's title, and the query for its lanes."""
    size = (max(3.3 * len(panels), 5), 5.2)
    figure, grid = style.subplots(len(FUNCTIONS), len(panels), size, squeeze=False, sharex=True, sharey="row")
    for row, function in zip(grid, FUNCTIONS, strict=True):
        own = results[results["function"] == function]
        for ax, (title, query) in zip(row, panels.items(), strict=True):
            groups = own.query(query).groupby(along)["relative_error"]
            lines = {"color": style.POSITIVE, "linewidth": 2}
            ax.boxplot([errors for _, errors in groups], medianprops=lines, flierprops={"markersize": 3})
            ax.set_xticks(range(1, len(groups) + 1), [f"{value:g}" for value, _ in groups])
            ax.axhline(1, color=style.MUTED, linestyle=":")
            style.title(ax, f"{function.capitalize()}, {title}")
        # Without decay a start can be wrong by any amount, which would flatten every box.
        top = own["relative_error"].quantile(0.98)
        row[0].set(yscale="log", ylim=(0.9, top), ylabel="Test error / Bayes error")
        row[0].set_yticks(ticks := [t for t in (1, 1.5, 2, 3, 5, 10, 20, 50) if t <= top], [f"{t:g}" for t in ticks])
        row[0].minorticks_off()
    for ax in grid[-1]:
        ax.set_xlabel(label)
    return figure


def main(argv: Sequence[str] | None = None) -> None:
    options = start("sigmoids", __doc__, argv)
    starts, steps = (2, 200) if options.quick else (10, 1000)
    designs = {(units, decay) for units in range(1, MAX_UNITS + 1) for decay in DECAYS_FOR_EACH_WIDTH}
    designs |= {(MAX_UNITS, decay) for decay in DECAYS_FOR_MAX_UNITS}
    lanes = pd.DataFrame(
        [(units, decay, index, decay / TRAIN_ROWS) for units, decay in sorted(designs) for index in range(starts)],
        columns=["hidden", "book_decay", "start", "decay"],
    )
    studies = {name: study(*problem, lanes, steps) for name, problem in FUNCTIONS.items()}
    results = pd.concat(studies, names=["function"]).reset_index("function")

    print("Median test error relative to the Bayes error")
    medians = results.pivot_table("relative_error", ["function", "book_decay"], "hidden", "median")
    print(medians.round(2).to_string(na_rep=""))
    widths = {f"decay {decay:g}": f"book_decay == {decay} or hidden == 0" for decay in DECAYS_FOR_EACH_WIDTH}
    decays = {f"{MAX_UNITS} units": f"hidden == {MAX_UNITS}"}
    write(
        options.out,
        results=results,
        hidden_units=box_plots(results, "hidden", "Hidden units", widths),
        decay=box_plots(results, "book_decay", "The book's decay", decays),
    )


if __name__ == "__main__":
    main()
