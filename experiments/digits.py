"""Le Cun's five networks for handwritten digits (The Elements of Statistical Learning, section 11.7)."""

from collections.abc import Sequence

import jax
import numpy as np
import optax
import pandas as pd
from matplotlib.figure import Figure

from experiments import esl
from experiments.common import start, write
from jaxnn import core
from jaxnn.plots import style

IMAGE, BOOK_ROWS = (1, 16, 16), 320
BOOK_ACCURACY = {"Net-1": 0.800, "Net-2": 0.870, "Net-3": 0.885, "Net-4": 0.940, "Net-5": 0.984}


def build(hidden: Sequence[int], *layers: np.ndarray) -> tuple[core.Network, core.WeightMap]:
    net = core.Network((256, *hidden, 10), activation="tanh", loss="cross_entropy")
    return net, core.patch_map(net, *layers)


def networks() -> dict[str, tuple[core.Network, core.WeightMap]]:
    two_shared_maps = core.patches(IMAGE, size=3, stride=2, maps=2, shared=True)
    return {
        "Net-1": build([]),
        "Net-2": build([12]),
        "Net-3": build([64, 16], core.patches(IMAGE, size=3, stride=2), core.patches((1, 8, 8), size=5)),
        "Net-4": build([128, 16], two_shared_maps, core.patches((2, 8, 8), size=5)),
        "Net-5": build([128, 64], two_shared_maps, core.patches((2, 8, 8), size=5, maps=4, shared=True)),
    }


def ink(digits: esl.Digits) -> np.ndarray:
    """The pixels, moved to [0, 1] so that blank paper is zero."""
    return (digits.pixels + 1) / 2


def random_starts(net: core.Network, layout: core.WeightMap, count: int) -> np.ndarray:
    """(count, 1, weights), scaled by the number of links that a unit really has, and not by its layer's inputs."""
    linked = core.unflatten(net, np.isin(np.arange(net.weight_count), layout.links))
    spread = [{name: np.full(a.shape, layer["w"][0].sum() ** -0.5) for name, a in layer.items()} for layer in linked]
    return np.random.default_rng(0).normal(0, core.flatten(spread), (count, 1, net.weight_count)).astype(np.float32)


def accuracies(
    net: core.Network, layout: core.WeightMap, tables: Sequence[esl.Digits], steps: int, test: esl.Digits
) -> np.ndarray:
    """Trains one network on each table, and scores it on the test digits."""
    x, y = [ink(table) for table in tables], [np.eye(10)[table.digit] for table in tables]
    starts = core.unflatten(net, random_starts(net, layout, len(tables)))
    solver = core.Solver(optax.adam(optax.cosine_decay_schedule(0.01, steps)), batch_size=32)
    decay, seed = [[1 / len(rows)] for rows in x], np.arange(len(x))[:, None]
    lanes = core.train_batch(
        net, starts, x, y, solver=solver, weight_map=layout, decay=decay, seed=seed, max_steps=steps, tolerance=0
    )
    predict = jax.jit(jax.vmap(lambda params, x: core.forward(net, params, x).argmax(1), (0, None)))
    predicted = predict(jax.tree.map(lambda a: a[:, 0], lanes.params), ink(test))
    return np.mean(np.asarray(predicted) == test.digit, axis=1)


def picture(runs: pd.DataFrame) -> Figure:
    figure, ax = style.subplots(size=(7, 3.8))
    for index, (rows, group) in enumerate(runs.groupby("train_rows")):
        means = group.groupby("network")["test_accuracy"].mean()
        ax.plot(means, color=style.color(index), label=f"{rows:,} training digits")
        ax.scatter(group["network"], group["test_accuracy"], color=style.color(index), s=12, alpha=0.6, linewidths=0)
    ax.plot(pd.Series(BOOK_ACCURACY), "x--", color=style.MUTED, label="The book: 320 other digits")
    counts = runs.groupby("network")["weights"].first()
    ax.set_xticks(counts.index, [f"{name}\n{count:,} weights" for name, count in counts.items()])
    ax.set_ylabel("Test accuracy")
    style.legend(ax, *ax.get_legend_handles_labels(), loc="lower right")
    return figure


def main(argv: Sequence[str] | None = None) -> None:
    options = start("digits", __doc__, argv, esl.data_option)
    train, test = esl.digits(options.data)
    draws, steps = (1, 1000) if options.quick else (5, 4000)
    rng = np.random.default_rng(0)
    samples = [rng.permutation(len(train.digit))[:BOOK_ROWS] for _ in range(draws)]
    tables = [esl.Digits(train.pixels[rows], train.digit[rows]) for rows in samples] + [train] * draws
    runs = pd.concat(
        pd.DataFrame(
            {
                "network": name,
                "links": len(layout.links),
                "weights": len(layout.first),
                "train_rows": [len(table.digit) for table in tables],
                "test_accuracy": accuracies(net, layout, tables, steps, test),
            }
        )
        for name, (net, layout) in networks().items()
    )
    scores = runs.groupby(["train_rows", "network", "links", "weights"])["test_accuracy"]
    results = scores.agg(test_accuracy="mean", test_accuracy_sd="std").reset_index()
    results["book_accuracy"] = results["network"].map(BOOK_ACCURACY)
    print(results.round(3).to_string(index=False, na_rep="-"))
    write(options.out, results=results, runs=runs, accuracy=picture(runs))


if __name__ == "__main__":
    main()
