"""Ten hidden units on a two-class mixture (The Elements of Statistical Learning, figure 11.4)."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import jaxnn
from experiments import esl
from experiments.common import start, write
from jaxnn import core
from jaxnn.plots import style

NET = core.Network((2, 10, 1), activation="logistic", loss="cross_entropy")
INPUTS = ["x1", "x2"]
# The book's decay d penalizes the summed cross-entropy by d · Σw², so the decay here is 2d / rows.
BOOK_DECAYS = (0.0, 0.005, 0.01, 0.02, 0.05, 0.1)
BOOK_ERRORS = {0.0: 0.259, 0.02: 0.223}
ELIMINATION_FACTOR = 30  # under weight elimination no weight costs more than ½, so the decays must be larger


def sweep(
    net: core.Network, data: esl.Mixture, decays: np.ndarray, starts: int, steps: int
) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """Trains each decay from each start. Returns the scores, flat parameters and lattice probabilities of each."""
    lanes = pd.MultiIndex.from_product([decays, range(starts)], names=["decay", "start"]).to_frame(index=False)
    noise = np.random.default_rng(0).uniform(-0.7, 0.7, (starts, net.weight_count)).astype(np.float32)
    x = data.train[INPUTS].to_numpy()
    y = data.train[["y"]].to_numpy()
    trained = core.train_batch(
        net, core.unflatten(net, noise[lanes["start"]]), x, y, decay=lanes["decay"], max_steps=steps
    )
    predict = jax.jit(jax.vmap(lambda params, x: core.forward(net, params, x)[:, 0], (0, None)))
    fitted, lattice = (np.asarray(predict(trained.params, rows)) for rows in (x, data.lattice[INPUTS].to_numpy()))
    results = lanes.assign(
        objective=trained.objective, train_error=np.mean((fitted > 0.5) != y.T, 1), test_error=data.test_error(lattice)
    )
    return results, np.asarray(core.flatten(trained.params, lane_axes=1)), lattice


def remedies(data: esl.Mixture, decays: np.ndarray, starts: int, steps: int) -> pd.DataFrame:
    """Compares ways to regularize, each one call of `jaxnn.fit`. None sees the lattice before it is scored."""
    shared: dict[str, Any] = {"hidden": 10, "activation": "logistic", "scale": False, "restarts": starts}
    shared |= {"solver": "lbfgs", "max_steps": steps}
    methods: dict[str, dict[str, Any]] = {
        "no decay": {"decay": 0.0},
        "early stopping": {"decay": 0.0, "validation": 0.25},
    }
    for name, penalty, grid in [
        ("decay", "l2", decays),
        ("weight elimination", "elimination", ELIMINATION_FACTOR * decays),
    ]:
        best = jaxnn.cross_validate("y ~ .", data.train, grid={"decay": list(grid)}, penalty=penalty, **shared).best
        methods[f"{name}, cross-validated"] = {"decay": best["decay"], "penalty": penalty}
    rows = []
    for method, settings in methods.items():
        for combine in ("best", "average"):
            model = jaxnn.fit("y ~ .", data.train, folds=None, combine=combine, **shared, **settings)
            error = data.test_error(model.predict_proba(data.lattice)[1].to_numpy())
            rows.append({"method": method, "decay": settings["decay"], "combine": combine, "test_error": error})
    return pd.DataFrame(rows)


def boundaries(data: esl.Mixture, shown: pd.DataFrame, probabilities: np.ndarray) -> Figure:
    figure, panels = style.subplots(1, len(shown), (8.5, 4), sharex=True, sharey=True)
    colors = np.array([style.POSITIVE, style.NEGATIVE])
    for ax, (lane, row) in zip(panels, shown.iterrows(), strict=True):
        surfaces = data.lattice.assign(network=probabilities[lane]).pivot(index="x2", columns="x1")
        grid = surfaces["prob"].columns, surfaces.index
        ax.contourf(*grid, surfaces["network"], [-1, 0.5, 2], colors=colors, alpha=0.12)
        network = ax.contour(*grid, surfaces["network"], [0.5], colors=style.INK, linewidths=1.2)
        bayes = ax.contour(*grid, surfaces["prob"], [0.5], colors=style.color(3), linestyles="dashed")
        ax.scatter(data.train["x1"], data.train["x2"], c=colors[data.train["y"]], s=10, linewidths=0)
        style.title(ax, f"Decay {row['book_decay']:g}: test error {row['test_error']:.3f}")
    handles = [lines.legend_elements()[0][0] for lines in (network, bayes)]
    style.legend(ax, handles, ["Network", "Bayes"], loc="lower left")
    return figure


def heat_maps(shown: pd.DataFrame, flat_params: np.ndarray) -> Figure:
    """A column for each hidden unit: its bias, its weights from the inputs, and its weight to the output."""
    figure, panels = style.subplots(1, len(shown), (9, 2.4), sharey=True)
    for ax, (lane, row) in zip(panels, shown.iterrows(), strict=True):
        hidden, last = core.unflatten(NET, flat_params[lane])
        weights = np.vstack([hidden["b"], hidden["w"].T, last["w"]])
        limit = np.abs(weights).max()
        figure.colorbar(ax.imshow(weights, cmap=style.DIVERGING, vmin=-limit, vmax=limit, aspect="auto"))
        ax.set_yticks(range(4), ["bias", "from x1", "from x2", "to the output"])
        ax.set_xticks(range(10), range(1, 11))
        ax.set_xlabel("Hidden unit")
        style.title(ax, f"Decay {row['book_decay']:g}")
    return figure


def main(argv: Sequence[str] | None = None) -> None:
    options = start("mixture", __doc__, argv, esl.data_option)
    data = esl.mixture(options.data)
    starts, steps = (4, 200) if options.quick else (30, 1000)
    decays = 2 * np.array(BOOK_DECAYS) / len(data.train)
    results, flat_params, probabilities = sweep(NET, data, decays, starts, steps)
    results.insert(0, "book_decay", np.repeat(BOOK_DECAYS, starts))
    summary = results.groupby(["book_decay", "decay"], as_index=False)["test_error"].agg(["min", "median", "max"])
    print(f"Test errors of {starts} starts. The Bayes error is {data.test_error(data.lattice['prob'].to_numpy()):.4f}.")
    print(summary.assign(book=summary["book_decay"].map(BOOK_ERRORS)).round(5).to_string(index=False, na_rep="-"))
    eliminating = dataclasses.replace(NET, penalty="elimination")
    elimination, _, _ = sweep(eliminating, data, ELIMINATION_FACTOR * decays[1:], starts, steps)
    print("\nWith weight elimination:")
    print(elimination.groupby("decay")["test_error"].agg(["min", "median", "max"]).round(5).to_string())
    other_methods = remedies(data, decays, starts, steps)
    print(f"\n{other_methods.round(5).to_string(index=False)}")

    shown = results.loc[results.groupby("book_decay")["objective"].idxmin()[list(BOOK_ERRORS)]]
    figures = {"boundaries": boundaries(data, shown, probabilities), "weights": heat_maps(shown, flat_params)}
    write(options.out, results=results, elimination=elimination, remedies=other_methods, **figures)


if __name__ == "__main__":
    main()
