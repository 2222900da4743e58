"""Checks of the digits study: other settings on held-out training digits, and Net-5 as a plain convolution."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from experiments import digits, digits_convolution, esl
from experiments.common import start, write
from experiments.digits import Design, Settings, Split, accuracy
from experiments.esl import Digits
from jaxnn import core

FOLDS = 5


def strided_net5() -> Design:
    """Net-5 with its second layer's patches two units apart, as the book has them. They reach over the edge."""
    padded = core.patches((2, 11, 11), size=5, stride=2, maps=4, shared=True).reshape(64, 2, 11, 11)
    return digits.make_design([128, 64], digits.TWO_SHARED_MAPS, padded[:, :, 1:9, 1:9].reshape(64, -1))


def variations(settings: Settings) -> dict[str, tuple[Design, Settings]]:
    """Net-5 as the study trains it, and with one thing changed."""
    net5 = digits.designs()["Net-5"]
    return {
        "as in the study": (net5, settings),
        "pixels in [-1, 1]": (net5, replace(settings, background=-1.0)),
        "relu": (net5._replace(net=replace(net5.net, activation="relu")), settings),
        "slower tied weights": (net5, replace(settings, slows_tied_weights=True)),
        "starts * 10": (net5, replace(settings, start_scale=settings.start_scale * 10)),
        "decay / 5": (net5, replace(settings, decay=settings.decay / 5)),
        "decay * 5": (net5, replace(settings, decay=settings.decay * 5)),
        "steps / 4": (net5, replace(settings, steps=settings.steps // 4)),
        "steps * 2": (net5, replace(settings, steps=settings.steps * 2)),
        "patches two apart": (strided_net5(), settings),
    }


def folds(table: Digits, rng: np.random.Generator) -> list[Split]:
    fold = rng.permutation(len(table.digit)) % FOLDS
    return [Split(table.take(fold != held_out), table.take(fold == held_out)) for held_out in range(FOLDS)]


def try_variations(task: str, splits: Sequence[Split], settings: Settings, count: int | None) -> pd.DataFrame:
    """The mean held-out accuracy of the first `count` variations, and its paired difference from the study's."""
    scores = pd.DataFrame()
    for name, (design, varied) in list(variations(settings).items())[:count]:
        runs = digits.fit(design, [split.train for split in splits], varied)
        scores[name] = [accuracy(run, split.test) for run, split in zip(runs, splits, strict=True)]
    gains = scores.sub(scores["as in the study"], axis=0)
    summary = {"task": task, "accuracy": scores.mean(), "gain": gains.mean(), "standard_error": gains.sem()}
    return pd.DataFrame(summary).reset_index(names="variation")


def try_convolution(maps: tuple[int, int], split: Split, settings: Settings, repeats: int) -> dict[str, object]:
    runs = digits_convolution.fit(maps, [split.train] * repeats, settings)
    scores = pd.Series([accuracy(run, split.test) for run in runs])
    return {"maps": maps, "accuracy": scores.mean(), "standard_error": scores.sem()}


def main(argv: Sequence[str] | None = None) -> None:
    options = start("digits_checks", __doc__, argv, esl.data_option)
    train, test = esl.digits(options.data)
    repeats, draws, count = (1, 2, 2) if options.quick else (5, 20, None)
    for_many = replace(digits.FOR_MANY, steps=200) if options.quick else digits.FOR_MANY
    for_few = replace(digits.FOR_FEW, steps=200) if options.quick else digits.FOR_FEW
    rng = np.random.default_rng(1)  # other draws than the study's
    on_all = try_variations("All digits", folds(train, rng), for_many, count)
    on_copies = try_variations("320 copies", [digits.like_the_books(train, rng) for _ in range(draws)], for_few, count)
    results = pd.concat([on_all, on_copies])
    print(results.round(4).to_string(index=False))

    convolutions = pd.DataFrame(
        try_convolution(maps, Split(train, test), for_many, repeats) for maps in [(2, 4), (12, 12)]
    )
    print(f"\nPlain convolutions, on the test digits:\n{convolutions.round(4).to_string(index=False, na_rep='-')}")
    write(options.out, results=results, convolutions=convolutions)


if __name__ == "__main__":
    main()
