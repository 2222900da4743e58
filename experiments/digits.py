"""Le Cun's five networks for handwritten digits (The Elements of Statistical Learning, section 11.7)."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import jax
import numpy as np
import optax
import pandas as pd
from matplotlib.figure import Figure

from experiments import esl
from experiments.common import start, write
from experiments.esl import Digits
from jaxnn import core
from jaxnn.core.network import Params
from jaxnn.plots import style

IMAGE = (1, 16, 16)
BOOK_ROWS = 320
BOOK_ACCURACY = {"Net-1": 0.800, "Net-2": 0.870, "Net-3": 0.885, "Net-4": 0.940, "Net-5": 0.984}
ORIGINALS_PER_DIGIT = 12  # in four positions, these make the book's 480 images
POSITIONS = 4
TWO_SHARED_MAPS = core.patches(IMAGE, size=3, stride=2, maps=2, shared=True)

Classifier: TypeAlias = Callable[[np.ndarray], np.ndarray | jax.Array]  # from pixels to a score for each digit


class Design(NamedTuple):
    """A dense network, and the weight map that makes its layers local or shared."""

    net: core.Network
    layout: core.WeightMap


class Split(NamedTuple):
    train: Digits
    test: Digits


@dataclass(frozen=True)
class Settings:
    """The hyperparameters of training. `digits_checks` varies them on held-out training digits."""

    steps: int
    decay: float  # applies to the summed loss, so it is divided by the rows
    learning_rate: float = 0.01
    batch_size: int = 32
    start_scale: float = 0.1  # times 1 / √(a unit's links)
    background: float = 0.0  # the value of a blank pixel. Full ink is 1.
    slows_tied_weights: bool = False  # whether a weight's rate is divided by √(its links)


FOR_MANY = Settings(steps=16_000, decay=5.0)  # for all 7,291 digits
FOR_FEW = Settings(steps=2000, decay=1.0)  # for 320


def make_design(hidden: Sequence[int], *layers: np.ndarray) -> Design:
    net = core.Network((256, *hidden, 10), activation="tanh", loss="cross_entropy")
    return Design(net, core.patch_map(net, *layers))


def designs() -> dict[str, Design]:
    return {
        "Net-1": make_design([]),
        "Net-2": make_design([12]),
        "Net-3": make_design([64, 16], core.patches(IMAGE, size=3, stride=2), core.patches((1, 8, 8), size=5)),
        "Net-4": make_design([128, 16], TWO_SHARED_MAPS, core.patches((2, 8, 8), size=5)),
        "Net-5": make_design([128, 64], TWO_SHARED_MAPS, core.patches((2, 8, 8), size=5, maps=4, shared=True)),
    }


def shifted_copies(digits: Digits) -> Digits:
    """Each digit, narrowed to make room, in every horizontal position from left to right."""
    images = digits.pixels.reshape(-1, 16, 16)
    room = POSITIONS - 1
    narrow = np.asarray(jax.image.resize(images, (len(images), 16, 16 - room), "linear"))
    copies = [np.pad(narrow, [(0, 0), (0, 0), (left, room - left)], constant_values=-1) for left in range(POSITIONS)]
    return Digits(np.stack(copies, axis=1).reshape(-1, 256), digits.digit.repeat(POSITIONS))


def like_the_books(digits: Digits, rng: np.random.Generator) -> Split:
    """Shifted copies of a few digits, dealt at random into 320 for training and 160 for testing."""
    originals = [
        rng.choice(np.flatnonzero(digits.digit == digit), ORIGINALS_PER_DIGIT, replace=False) for digit in range(10)
    ]
    copies = shifted_copies(digits.take(np.concatenate(originals)))
    by_digit = np.arange(len(copies.digit)).reshape(10, -1)
    train, test = np.split(rng.permuted(by_digit, axis=1), [BOOK_ROWS // 10], axis=1)
    return Split(copies.take(train.ravel()), copies.take(test.ravel()))


def inputs(pixels: np.ndarray, settings: Settings) -> np.ndarray:
    ink = (pixels + 1) / 2
    return (ink + settings.background * (1 - ink)).astype(np.float32)


def random_starts(design: Design, scale: float, count: int) -> Params:
    """Initial weights for `count` networks, scaled by a unit's fan-in under the weight map."""
    net, layout = design
    scales = []
    for linked in core.unflatten(net, np.isin(np.arange(net.weight_count), layout.links)):
        std = scale / np.sqrt(linked["w"].sum(axis=1).max())
        scales.append({name: np.full(array.shape, std) for name, array in linked.items()})
    flat_params = np.random.default_rng(0).normal(0, core.flatten(scales), (count, 1, net.weight_count))
    return core.unflatten(net, flat_params.astype(np.float32))


def fit(design: Design, tables: Sequence[Digits], settings: Settings) -> list[Classifier]:
    """Trains one network on each table."""
    method = optax.adam(optax.cosine_decay_schedule(settings.learning_rate, settings.steps))
    if settings.slows_tied_weights:
        method = optax.chain(method, optax.scale(np.bincount(design.layout.source) ** -0.5))
    trained = core.train_batch(
        design.net,
        random_starts(design, settings.start_scale, len(tables)),
        [inputs(table.pixels, settings) for table in tables],
        [np.eye(10)[table.digit] for table in tables],
        solver=core.Solver(method, settings.batch_size),
        weight_map=design.layout,
        decay=[[settings.decay / len(table.digit)] for table in tables],
        seed=np.arange(len(tables))[:, None],
        max_steps=settings.steps,
        tolerance=0,
    )
    forward = jax.jit(core.forward, static_argnums=0)

    def classify(flat_params: np.ndarray | jax.Array, pixels: np.ndarray) -> jax.Array:
        return forward(design.net, core.unflatten(design.net, flat_params), inputs(pixels, settings))

    return [functools.partial(classify, lane) for lane in core.flatten(trained.params, lane_axes=2)[:, 0]]


def accuracy(classify: Classifier, digits: Digits) -> float:
    return float(np.mean(np.asarray(classify(digits.pixels)).argmax(axis=1) == digits.digit))


def plot_accuracy(results: pd.DataFrame) -> Figure:
    figure, ax = style.subplots(size=(8.5, 3.8))
    for index, (task, rows) in enumerate(results.groupby("task", sort=False)):
        margin = 2 * rows["standard_error"]
        ax.errorbar(rows["network"], rows["accuracy"], margin, marker=style.marker(index), markersize=4, label=task)
    ax.plot(pd.Series(BOOK_ACCURACY), "x--", color=style.MUTED, label="The book")
    counts = results.groupby("network")["weights"].first()
    ax.set_xticks(counts.index, [f"{name}\n{count:,} weights" for name, count in counts.items()])
    ax.set_ylabel("Test accuracy")
    style.legend(ax, *ax.get_legend_handles_labels(), loc="center left", bbox_to_anchor=(1, 0.5))
    return figure


def main(argv: Sequence[str] | None = None) -> None:
    options = start("digits", __doc__, argv, esl.data_option)
    train, test = esl.digits(options.data)
    repeats, draws = (1, 1) if options.quick else (5, 20)
    for_many = replace(FOR_MANY, steps=500) if options.quick else FOR_MANY
    for_few = replace(FOR_FEW, steps=500) if options.quick else FOR_FEW
    rng = np.random.default_rng(0)
    samples = [train.take(rng.choice(len(train.digit), BOOK_ROWS, replace=False)) for _ in range(draws)]
    splits = [like_the_books(train, rng) for _ in range(draws)]
    shifted_test = shifted_copies(test)

    rows = []
    for name, design in designs().items():
        on_all = fit(design, [train] * repeats, for_many)
        on_samples = fit(design, samples, for_few)
        on_copies = fit(design, [split.train for split in splits], for_few)
        tasks = {
            "All digits": [accuracy(run, test) for run in on_all],
            "320 digits": [accuracy(run, test) for run in on_samples],
            "320 copies, tested on new digits": [accuracy(run, shifted_test) for run in on_copies],
            "320 copies, tested on the other 160": [
                accuracy(run, split.test) for run, split in zip(on_copies, splits, strict=True)
            ],
        }
        size = {"network": name, "links": len(design.layout.links), "weights": len(design.layout.first)}
        for task, scores in tasks.items():
            rows += [{**size, "task": task, "run": run, "accuracy": score} for run, score in enumerate(scores)]
    runs = pd.DataFrame(rows)
    accuracies = runs.groupby(["network", "links", "weights", "task"], sort=False)["accuracy"]
    results = accuracies.agg(accuracy="mean", standard_error="sem").reset_index()
    print(results.round(3).to_string(index=False, na_rep="-"))
    write(options.out, results=results, runs=runs, accuracy=plot_accuracy(results))


if __name__ == "__main__":
    main()
