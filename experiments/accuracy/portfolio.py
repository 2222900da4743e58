"""Chooses the automatic model's networks: python -m experiments.accuracy.portfolio TABLE...

As in TabRepo (Salinas and Erickson 2024), every configuration is cross-validated on every table: those on the list, and
random ones. Each list then grows greedily, by whichever most lowers the blend's out-of-fold loss for its length. The
result, portfolio.csv, can take the place of jaxnn/selection/portfolio.csv.

A table is a Parquet or CSV file with the response `target`. Rows whose `test` is 1 are not read.
"""

import argparse
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from experiments.common import start, write
from jaxnn.learners.base import Learner
from jaxnn.learners.deep import Deep
from jaxnn.selection.blend import Pool
from jaxnn.selection.portfolio import Configuration, Portfolio, read_portfolio
from jaxnn.selection.runner import Trainer, Trials
from jaxnn.selection.settings import Settings
from jaxnn.selection.setup import set_up

OVERHEAD = 2  # in lengths: what a network costs beside its training, in predicting and in the model file
NARROW_BEFORE_WIDE = 9  # networks that the wide ones must add to, which is about what the default trains


class LogUniform(NamedTuple):
    low: float
    high: float


NARROW: dict[str, Any] = {
    "layers": [2],
    "units": [64],
    "optimizer": ["adamw"],
    "length": [0.5, 0.5, 1],
    "learning_rate": LogUniform(0.016, 0.07),
    "weight_decay": LogUniform(0.12, 1),
    "gain_rate": LogUniform(4, 20),
    "gain_decay": [0, 0.05],
    "sparsity": [0, 0.01, 0.04, 0.12],
    "embedding_rate": LogUniform(0.7, 8),
    "embedding_decay": LogUniform(0.02, 0.5),
    "dropout": [0, 0, 0.05, 0.1, 0.2],
    "input_dropout": [0, 0, 0, 0.05, 0.15],
    "sharpness": [1, 2, 20],
    "amplitude": [0, 0.3, 0.5, 0.7, 1, 1.5, 2.5],
    "span": LogUniform(0.04, 0.5),
    "wave_share": [0, 0, 0.5, 1],
    "frequency": LogUniform(0.6, 12),
    "knot_share": [0, 0.3, 0.5, 0.5, 0.75],
    "knot_span": LogUniform(0.02, 0.25),
    "knot_amplitude": LogUniform(0.12, 0.5),
    "one_hot_power": [0, 0.5, 1],
    "whitening": [0, 0, 3, 10, 30],
    "rare_level_rows": [0.3, 1, 4],
}
# For noisy tables, on which the others overfit from their first steps.
REGULARIZED = NARROW | {
    "length": [0.25, 0.25, 0.5],
    "learning_rate": LogUniform(0.008, 0.045),
    "weight_decay": LogUniform(0.5, 5),
    "sparsity": [0, 0.04, 0.12, 0.25],
    "dropout": [0, 0.2, 0.4, 0.6],
    "input_dropout": [0.1, 0.2, 0.3, 0.45],
    "sharpness": [0.5, 1, 2, 20],
    "span": LogUniform(0.12, 0.7),
    "frequency": LogUniform(0.5, 4),
    "whitening": [0],
}
WIDE = NARROW | {
    "layers": [2],
    "units": [96],
    "optimizer": ["muon"],
    "length": [2],
    "learning_rate": LogUniform(0.01, 0.045),
    "weight_decay": LogUniform(0.08, 0.6),
    "sparsity": [0],
    "dropout": [0, 0.05, 0.1, 0.2],
    "input_dropout": [0, 0, 0, 0.03],
    "amplitude": LogUniform(0.3, 2),
    "wave_share": [0, 0.5, 0.75, 1],
    "frequency": LogUniform(1, 25),
    "whitening": [0, 3, 10, 30],
}


def draw(space: dict[str, Any], seed: int) -> Configuration:
    rng = np.random.default_rng(seed)

    def value(values: LogUniform | list[float]) -> float:
        if isinstance(values, LogUniform):
            return float(f"{np.exp(rng.uniform(*np.log(values))):.2g}")
        return values[rng.integers(len(values))]

    drawn = {name: value(values) for name, values in space.items()}
    if drawn["whitening"]:  # which would magnify the gap that a dropped input leaves
        drawn["input_dropout"] = 0
    return {"name": f"random-{seed}"} | drawn


class Results(NamedTuple):
    """One table's cross-validation."""

    others: Trials  # of the learners that are on no list
    networks: list[Trials]  # of each configuration

    def log_loss(self, chosen: Sequence[int]) -> float:
        return float(np.log(Pool([self.others, *(self.networks[position] for position in chosen)]).blended_loss))


def cross_validate(path: Path, configurations: Sequence[Configuration]) -> Results:
    table = pd.read_parquet(path) if path.suffix == ".parquet" else pd.read_csv(path)
    table = (table[table["test"] != 1] if "test" in table else table).drop(columns=["test", "fold"], errors="ignore")
    settings = Settings(task="regression" if is_numeric_dtype(table["target"]) else "classification")
    with warnings.catch_warnings(action="ignore"):
        setup = set_up("target ~ .", table, settings)
    portfolio = Portfolio(setup.dataset, settings)
    trainer = Trainer(setup.dataset, setup.scorer, progress=False)
    others = [learner for learner in portfolio.first_stage() if not isinstance(learner, Deep)]
    stages: list[Sequence[Learner]] = [others, *([portfolio.deep(one)] for one in configurations)]
    first, *networks = (trainer.cross_validate(path.stem, learners, keeps_params=False) for learners in stages)
    return Results(first, networks)


def order(
    tables: Sequence[Results], lengths: dict[int, float], count: int, before: Sequence[int] = (), by_rank: bool = False
) -> list[int]:
    """The `count` configurations, among the keys of `lengths`, that in turn add most to those `before` them."""
    # In units of its own spread, a noisy table on which all losses are close has as much say as a clean one.
    alone = [[Pool([trials]).blended_loss for trials in table.networks] for table in tables]
    spreads = np.ptp(np.quantile(np.log(alone), [0.25, 0.75], axis=1), axis=0)

    def losses(chosen: Sequence[int]) -> np.ndarray:
        return np.array([table.log_loss([*before, *chosen]) for table in tables]) / spreads

    chosen: list[int] = []
    for _ in range(count):
        now = losses(chosen)
        others = [one for one in lengths if one not in chosen]
        gains = pd.DataFrame({one: (now - losses([*chosen, one])) / (lengths[one] + OVERHEAD) for one in others})
        chosen.append(int((gains.rank(axis=1) if by_rank else gains).mean().idxmax()))
    return chosen


def more_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("tables", type=Path, nargs="+", metavar="TABLE")
    parser.add_argument("--random", type=int, default=30, help="narrow configurations; a third as many are wide")


def main(argv: Sequence[str] | None = None) -> None:
    options = start("accuracy.portfolio", __doc__, argv, more_options)
    narrow, wide = ([listed[:1] for listed in read_portfolio()]) if options.quick else read_portfolio()
    random = 1 if options.quick else options.random
    narrow_pool = [*narrow, *(draw(REGULARIZED if seed % 3 == 2 else NARROW, seed) for seed in range(random))]
    configurations = [*narrow_pool, *wide, *(draw(WIDE, random + seed) for seed in range(random // 3))]
    tables = [cross_validate(path, configurations) for path in options.tables]
    lengths = [(position, one["length"]) for position, one in enumerate(configurations)]
    first = order(tables, dict(lengths[: len(narrow_pool)]), len(narrow))
    # Few tables gain from wide networks, and by the mean gain one of them would decide.
    later = order(tables, dict(lengths[len(narrow_pool) :]), len(wide), first[:NARROW_BEFORE_WIDE], by_rank=True)
    portfolio = pd.DataFrame(
        {**configurations[position], "name": f"{kind}-{rank}"}
        for kind, chosen in (("narrow", first), ("wide", later))
        for rank, position in enumerate(chosen, 1)
    )
    print(portfolio.to_string(index=False))
    write(options.out, portfolio=portfolio)


if __name__ == "__main__":
    main()
