"""Weight decay on five spiral arms: a 2-100-100-5 ReLU network, trained by gradient descent at four decays."""

from collections.abc import Sequence

import jax
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from experiments.common import start, write
from jaxnn import core, datasets
from jaxnn.core.engine.train import Trained
from jaxnn.core.network import Params
from jaxnn.plots import style

ARMS = 5
NET = core.Network((2, 100, 100, ARMS), activation="relu", loss="cross_entropy")
DECAYS = (0.0, 0.005, 0.01, 0.1)
REPORTED = (0.924, 0.900, 0.880, 0.744)  # training accuracies of the report's one draw
TEST_SEED = 1000
TEST_POINTS = 1000  # fresh points on each arm


def spirals(seed: int, points: int = 100) -> tuple[np.ndarray, np.ndarray]:
    """The points, and their arms as one-hot rows."""
    table = datasets.spirals(ARMS, points, seed=seed)
    return table[["x1", "x2"]].to_numpy(), pd.get_dummies(table["arm"]).to_numpy(float)


def sweep(draws: int = 5, updates: int = 1500) -> Trained:
    """Trains (draws, decays) lanes. A draw has its own spirals, `spirals(draw)`, and one start for all decays."""
    x, y = zip(*map(spirals, range(draws)), strict=True)
    noise = np.random.default_rng(0).standard_normal((draws, 1, NET.weight_count), np.float32)
    starts = core.unflatten(NET, noise.repeat(len(DECAYS), axis=1))
    # A step is an evaluation, and the point after the last update needs one more.
    return core.train_batch(
        NET, starts, x, y, solver="gd", decay=DECAYS, learning_rate=0.1, max_steps=updates + 1, tolerance=0
    )


@jax.jit
def predicted_arms(params: Params, x: np.ndarray) -> jax.Array:
    """The arm that each of one draw's networks predicts: (decays, points)."""
    return jax.lax.map(lambda params: core.forward(NET, params, x).argmax(1), params)


def accuracy(params: Params, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.mean(np.asarray(predicted_arms(params, x)) == y.argmax(1), axis=1)


def boundaries(params: Params, x: np.ndarray, y: np.ndarray) -> Figure:
    grid = np.meshgrid(*[np.linspace(-1.1, 1.1, 250)] * 2)
    regions = np.reshape(predicted_arms(params, np.stack(grid, -1).reshape(-1, 2)), (-1, *grid[0].shape))
    colors = np.array(style.PALETTE[:ARMS])
    figure, panels = style.subplots(1, len(DECAYS), (10, 2.9), sharex=True, sharey=True)
    for ax, decay, region in zip(panels, DECAYS, regions, strict=True):
        for arm, color in enumerate(colors):
            ax.contourf(*grid, region == arm, [0.5, 1.5], colors=color, alpha=0.2)
        ax.scatter(*x.T, c=colors[y.argmax(1)], s=5, linewidths=0)
        ax.set(aspect="equal", xticks=[-1, 0, 1], yticks=[-1, 0, 1])
        style.title(ax, f"λ = {decay:g}")
    return figure


def main(argv: Sequence[str] | None = None) -> None:
    options = start("spirals", __doc__, argv)
    draws = 1 if options.quick else 5
    lanes = sweep(draws)
    networks = [core.unflatten(NET, draw) for draw in core.flatten(lanes.params, lane_axes=2)]
    results = pd.concat(
        pd.DataFrame(
            {
                "draw": draw,
                "decay": DECAYS,
                "objective": lanes.objective[draw],
                "train_accuracy": accuracy(params, *spirals(draw)),
                "test_accuracy": accuracy(params, *spirals(TEST_SEED + draw, TEST_POINTS)),
            }
        )
        for draw, params in enumerate(networks)
    )
    means = results.groupby("decay")[["train_accuracy", "test_accuracy"]].mean()
    gap = means["train_accuracy"] - means["test_accuracy"]
    print(means.assign(gap=gap, reported_train_accuracy=REPORTED).round(3).to_string())
    print(f"\nFresh spirals are classified best at decay {means['test_accuracy'].idxmax():g}.")
    print(f"Without decay, overfitting makes the training accuracy {100 * gap.iloc[0]:.1f} points too high.")
    write(options.out, results=results, boundaries=boundaries(networks[0], *spirals(0)))


if __name__ == "__main__":
    main()
