"""The iris example of Xiongzhi Chen's Stat 437 lecture on neural networks, and how much of its result is luck.

A 4-5-4-3 network is cross-validated in five folds of 120 flowers, and the best fold's network is tested on the other
30. iris_lecture.json holds the split, the folds and the start weights that R draws for the lecture's seeds. Then all
of it is repeated from 200 other starts: 1,000 networks, in one call of `core.train_batch`.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.patches import Patch

import jaxnn
from experiments import common
from jaxnn import core, plots
from jaxnn.core.predict import predict
from jaxnn.plots import style
from jaxnn.r_interface import NeuralNet

RECORDED = json.loads(Path(__file__).with_name("iris_lecture.json").read_text())
FOLDS = range(1, 6)
STEPMAX = 100_000


class Split(NamedTuple):
    training: pd.DataFrame
    test: pd.DataFrame
    folds: np.ndarray  # the fold of each training row


def split() -> Split:
    """The lecture's 120 training and 30 test flowers."""
    iris = jaxnn.datasets.iris()
    training, test = (iris.iloc[np.array(RECORDED[rows]) - 1] for rows in ("train_rows", "test_rows"))
    return Split(training, test, np.array(RECORDED["folds"]))


def lecture(flowers: Split) -> tuple[list[NeuralNet], pd.DataFrame]:
    """Trains the lecture's five networks, and returns them with a table of their errors."""

    def error(nn: NeuralNet, table: pd.DataFrame) -> float:
        return (nn.predict_class(table) != table.Species).mean()

    training, test, folds = flowers
    networks = []
    rows = []
    for fold, start in zip(FOLDS, RECORDED["startweights"], strict=True):
        nn = jaxnn.neuralnet("Species ~ .", training[folds != fold], [5, 4], linear_output=False, startweights=start)
        networks.append(nn)
        steps = int(nn.result_matrix.loc["steps", 1])
        rows.append((fold, steps, error(nn, training[folds == fold]), error(nn, test)))
    return networks, pd.DataFrame(rows, columns=["fold", "steps", "cv_error", "test_error"])


def repeat(flowers: Split, starts: np.ndarray, stepmax: int = STEPMAX) -> pd.DataFrame:
    """Repeats the whole procedure from each of `starts`, (folds, starts, weights), and returns a row per start."""
    training, test, folds = flowers
    net = core.Network((4, 5, 4, 3), output_activation="logistic")

    def arrays(table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        return table.iloc[:, :4].to_numpy(), np.equal.outer(table.Species.to_numpy(), np.unique(training.Species))

    def errors(flat_params: np.ndarray, table: pd.DataFrame) -> np.ndarray:
        x, y = arrays(table)
        return np.not_equal(predict(net, flat_params, x.T).argmax(1), y.argmax(1)).mean(1)

    x, y = zip(*(arrays(training[folds != fold]) for fold in FOLDS), strict=True)
    lanes = core.train_batch(
        net, core.unflatten(net, starts), x, y, solver="rprop", summed=True, tolerance=0.01, max_steps=stepmax
    )
    flat_params = np.asarray(core.flatten(lanes.params, lane_axes=2))
    held_out = np.array([errors(flat_params[fold - 1], training[folds == fold]) for fold in FOLDS])
    best = held_out.argmin(0)
    start = np.arange(starts.shape[1])
    return pd.DataFrame(
        {
            "start": start + 1,
            "cv_error": held_out.mean(0),
            "best_fold": best + 1,
            "test_error": errors(flat_params[best, start], test),
            "steps": lanes.steps.sum(0),
            "converged": (lanes.status == core.Status.CONVERGED).all(0),
        }
    )


def plot_species(test: pd.DataFrame, estimated: pd.Series) -> Any:
    """The test flowers, coloured by their true species and shaped by the estimated one."""
    ax = style.axes(size=(6.4, 4))
    species = sorted(set(test.Species))
    for (true, guess), flowers in test.groupby([test.Species, estimated]):
        looks = {"color": style.color(species.index(true)), "marker": style.marker(species.index(guess))}
        ax.scatter(flowers["Sepal.Width"], flowers["Petal.Length"], s=36, **looks)  # type: ignore[arg-type]
    wrong = test[test.Species != estimated]
    ring = ax.scatter(wrong["Sepal.Width"], wrong["Petal.Length"], s=220, facecolors="none", edgecolors=style.INK)
    handles: list[Any] = [Patch(color=style.color(k)) for k in range(3)]
    handles += [ax.scatter([], [], color=style.MUTED, marker=style.marker(k)) for k in range(3)]
    labels = [f"{kind} {name}" for kind in ("true", "estimated") for name in species]
    style.legend(ax, [*handles, ring], [*labels, "wrong"], loc="upper left", bbox_to_anchor=(1, 1), labelspacing=0.9)
    ax.set(xlabel="Sepal.Width", ylabel="Petal.Length")
    return ax.figure


def plot_other_starts(repeats: pd.DataFrame, cv_error: float, wrong: int, tested: int) -> Any:
    """What other starts give, beside the lecture's own result."""
    figure, (left, right) = style.subplots(1, 2, (7, 2.7))
    left.hist(repeats.cv_error, bins=20, color=style.color(0))
    left.set(xlabel="Mean cross-validated error", ylabel=f"Starts, of {len(repeats)}")
    counts = np.bincount((repeats.test_error * tested).round().astype(int), minlength=wrong + 2)
    right.bar_label(right.bar(range(len(counts)), counts, color=style.color(0)), fontsize=style.FONT_SIZE, padding=2)
    right.set(xlabel=f"Test flowers wrong, of {tested}", xticks=range(len(counts)), ymargin=0.12)
    line = left.axvline(cv_error, color=style.color(1))
    right.patches[wrong].set_color(style.color(1))
    style.legend(left, [line], ["the lecture"], loc="upper right")
    return figure


def main(argv: Sequence[str] | None = None) -> None:
    options = common.start("iris", __doc__, argv)
    flowers = split()
    networks, results = lecture(flowers)
    best = int(results.cv_error.argmin())
    test = flowers.test
    estimated = networks[best].predict_class(test).rename("estimated")
    wrong = int((estimated != test.Species).sum())
    print("Fold errors:", ", ".join(f"{round(error, 8):.7g}" for error in results.cv_error))
    print(f"mean {results.cv_error.mean():.7g}, sd {results.cv_error.std():.5g}")
    print(f"The network of fold {best + 1} has {wrong} wrong of {len(test)} on the test set:\n")
    print(pd.crosstab(estimated, test.Species), flush=True)

    count, stepmax = (8, 2_000) if options.quick else (200, STEPMAX)
    weights = len(RECORDED["startweights"][0])
    repeats = repeat(flowers, np.random.default_rng(0).standard_normal((len(FOLDS), count, weights)), stepmax)
    low, middle, high = repeats.cv_error.quantile([0.05, 0.5, 0.95])
    print(f"\nFrom {count} other starts the mean error has median {middle:.4f}; 90% lie in {low:.4f} to {high:.4f}.")
    for error, starts in repeats.test_error.value_counts().sort_index().items():
        print(f"{starts:>4} starts have {round(error * len(test))} wrong of {len(test)}")
    print(f"{(~repeats.converged).sum()} starts include a network that was stopped at {stepmax:,} steps.")

    wiring = replace(networks[best].wiring(), caption=f"The network of fold {best + 1}")
    common.write(
        options.out,
        results=results,
        starts=repeats,
        network=plots.network(wiring, intercept=False, show_weights=False).figure,  # type: ignore[arg-type]
        species=plot_species(test, estimated),
        luck=plot_other_starts(repeats, results.cv_error.mean(), wrong, len(test)),
    )


if __name__ == "__main__":
    main()
