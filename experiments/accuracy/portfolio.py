"""Orders configurations for the automatic model's second list: python -m experiments.accuracy.portfolio TABLE...

As in TabRepo (Salinas and Erickson 2024), every configuration is cross-validated on every table. The list then grows
greedily, by whichever most lowers the out-of-fold loss of the blend. A table is a Parquet or CSV file with the response
`target`. Rows whose `test` is 1 are not read. Give only tables that are not used to report results.
"""

import argparse
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from experiments.common import start, write
from jaxnn.core import Regularization
from jaxnn.learners.base import Learner
from jaxnn.learners.deep import Deep
from jaxnn.selection.blend import Pool
from jaxnn.selection.portfolio import SECOND, WAVES, Portfolio
from jaxnn.selection.runner import Trainer, Trials
from jaxnn.selection.settings import Settings
from jaxnn.selection.setup import set_up

NETWORK: dict[str, list[Any]] = {
    "learning_rate": [0.008, 0.012, 0.018, 0.027, 0.04],
    "sharpness": [1, 2, 50],
    "embedding_scale": [0.1, 0.3, 1],
    "bin_amplitude": [0, 0.3, 1],
    "wave_amplitude": [0.3, 1],
    "frequency": [0.15, 0.3, 0.5, 0.75, 1.5, 3],
    "uses_ranks": [True, False],
    "one_hot_power": [0, 0.5, 1],
}
REGULARIZATION: dict[str, list[Any]] = {
    "dropout": [0, 0.05, 0.1, 0.2, 0.3],
    "input_dropout": [0, 0, 0.1],
    "weight_decay": [0.03, 0.1, 0.3, 1],
    "gain_decay": [0, 0.1],
    "sparsity": [0, 0.02, 0.07],
    "numeric_embedding_decay": [0.05, 0.3, 1],
    "numeric_embedding_rate": [0.3, 1, 2],
    "gain_rate": [1, 3, 8, 20],
    "cool_down": [0.5, 1],
}


def draw(seed: int) -> Deep:
    rng = np.random.default_rng(seed)
    network, regularization = (
        {name: values[rng.integers(len(values))] for name, values in space.items()}
        for space in (NETWORK, REGULARIZATION)
    )
    return Deep(name=f"random {seed}", regularization=Regularization(**regularization), **network)


def cross_validate(path: Path, configurations: Sequence[Deep]) -> list[Trials]:
    """The first stage, and then each configuration."""
    table = pd.read_parquet(path) if path.suffix == ".parquet" else pd.read_csv(path)
    table = (table[table["test"] != 1] if "test" in table else table).drop(columns=["test", "fold"], errors="ignore")
    settings = Settings(task="regression" if is_numeric_dtype(table["target"]) else "classification")
    with warnings.catch_warnings(action="ignore"):
        setup = set_up("target ~ .", table, settings)
    portfolio = Portfolio(setup.dataset, settings)
    trainer = Trainer(setup.dataset, setup.scorer, progress=False)
    stages: list[Sequence[Learner]] = [
        portfolio.first_stage(),
        *([replace(portfolio.sized(one), waves=WAVES)] for one in configurations),
    ]
    return [trainer.cross_validate(path.stem, learners) for learners in stages]


def blend_cost(trials: Sequence[Trials], added: Sequence[int]) -> float:
    """The logarithm of the out-of-fold loss, when some configurations join the first stage."""
    pool = Pool([trials[0], *(trials[1 + position] for position in added)])
    oof = pool.out_of_fold
    blended = np.tensordot(pool.blend().weights, oof.predictions, 1)
    return float(np.log(pool.scorer.cost(pool.scorer.default_metric, blended, oof.y, oof.weights)))


def order(tables: Sequence[Sequence[Trials]], length: int) -> dict[int, float]:
    """The positions of the chosen configurations, each with the blend's loss so far over the first stage's."""
    chosen: dict[int, float] = {}
    first = np.mean([blend_cost(trials, []) for trials in tables])
    for _ in range(length):
        others = [position for position in range(len(tables[0]) - 1) if position not in chosen]
        losses = np.array([[blend_cost(trials, [*chosen, one]) for one in others] for trials in tables])
        # Ranks give a noisy table, on which all losses are close, as much say as a clean one.
        best = int(pd.DataFrame(losses).rank(axis=1).mean().argmin())
        chosen[others[best]] = float(np.exp(losses[:, best].mean() - first))
    return chosen


def more_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("tables", type=Path, nargs="+", metavar="TABLE")
    parser.add_argument("--random", type=int, default=20, help="configurations, beside those on the list")


def main(argv: Sequence[str] | None = None) -> None:
    options = start("accuracy.portfolio", __doc__, argv, more_options)
    configurations = [*SECOND, *map(draw, range(1 if options.quick else options.random))]
    chosen = order([cross_validate(path, configurations) for path in options.tables], len(SECOND))
    rows = [
        {"name": configurations[position].name, "loss_ratio": ratio, "configuration": repr(configurations[position])}
        for position, ratio in chosen.items()
    ]
    print(pd.DataFrame(rows).drop(columns="configuration").to_string(index=False))
    write(options.out, portfolio=pd.DataFrame(rows))


if __name__ == "__main__":
    main()
