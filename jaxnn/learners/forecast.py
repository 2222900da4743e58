"""The forecasting networks: their configurations, their loss, and their training on encoded examples.

A network's outputs are a correction, the distance from the median to the mean, and a logit for each simple forecast.
Its median is the softmax-weighted average of the simple forecasts, as in FFORMA (Montero-Manso et al. 2020), plus the
correction. Unlike FFORMA's, the weights depend on the lead and on the predictors too.
"""

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxnn._utils.arrays import Array, namespace, softmax
from jaxnn.core.embeddings import EmbeddedNetwork
from jaxnn.core.engine.batch import Cut, run_tiles
from jaxnn.core.engine.tiles import run_tile
from jaxnn.core.engine.tiling import Tile, broadcast_hyperparameters, choose_tiling, stack_problems
from jaxnn.core.engine.train import Problem
from jaxnn.core.network import init_from_noise, unflatten
from jaxnn.core.optim.adamw import Regularization
from jaxnn.core.optim.solver import AdamW, Dials
from jaxnn.core.types import Rows, Status, Termination
from jaxnn.errors import TrainingError
from jaxnn.families.base import Family
from jaxnn.features.lags import MAX_DEVIATION, Examples
from jaxnn.fitted.forecaster import ForecastMember

HIDDEN = (48, 48)
BATCH_SIZE = 128
LEARNING_RATE = 4e-3
DROPOUT = 0.1
HUBER_DELTA = 0.05  # window scales, within which the absolute error is rounded off
MAX_SCALE_RATIO = 3  # of a window's scale to the median one, in the weights of the mean's error
MEAN_WEIGHT = 0.1  # of the mean's squared error in the loss


class ForecastLearner(NamedTuple):
    """One way to train a forecasting network."""

    name: str
    corrects: bool  # False if it only weights the simple forecasts, and so cannot stray beyond them
    weight_decay: float
    input_dropout: float


LEARNERS = (
    ForecastLearner("weights only", corrects=False, weight_decay=1.0, input_dropout=0.1),
    ForecastLearner("weakly regularized", corrects=True, weight_decay=0.3, input_dropout=0.0),
    ForecastLearner("strongly regularized", corrects=True, weight_decay=2.5, input_dropout=0.2),
)


@dataclass(frozen=True)
class MedianAndMean(Family):
    """The Huber loss of the median, plus the squared error of the mean, whose gradient stops at the median.

    The targets' rows are the response, 1 or 0 for whether the correction applies, the weight of the mean's error, and
    the simple forecasts.
    """

    name = "median_and_mean"

    def loss(self, z: Array, y: Array) -> Array:
        error = self._median(z, y) - y[0]
        slope = namespace(z).clip(error / HUBER_DELTA, -1, 1)
        return slope * (error - slope * HUBER_DELTA / 2) + MEAN_WEIGHT * y[2] * (error + z[1]) ** 2 / 2

    def gradient(self, z: Array, y: Array) -> Array:
        xp = namespace(z)
        error = self._median(z, y) - y[0]
        slope = xp.clip(error / HUBER_DELTA, -1, 1)
        weights = softmax(z[2:])
        of_logits = slope[None] * weights * (y[3:] - (weights * y[3:]).sum(0, keepdims=True))
        return xp.concatenate([xp.stack([slope * y[1], MEAN_WEIGHT * y[2] * (error + z[1])]), of_logits])

    def intercept(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> np.ndarray:
        return np.zeros(self.width)

    @staticmethod
    def _median(z: Array, y: Array) -> Array:
        return y[1] * z[0] + (softmax(z[2:]) * y[3:]).sum(0)


class Budget(NamedTuple):
    """The networks' size, the length of their training, and where it runs."""

    hidden: tuple[int, ...]
    steps: int
    restarts: int
    executor: Executor | None
    progress: Callable[[int], object]


def train(
    examples: Examples,
    y: np.ndarray,
    weights: Sequence[np.ndarray],
    in_logs: bool,
    budget: Budget,
    generator: np.random.Generator,
) -> list[list[ForecastMember]]:
    """Trains every learner and restart in every fold. `weights` has each fold's weight for each example, or 0."""
    outputs = 2 + len(examples.simple)
    sizes = (len(examples.x), *budget.hidden, outputs)
    network = EmbeddedNetwork(sizes, loss=MedianAndMean(outputs))
    solver = AdamW(batch_size=BATCH_SIZE)
    simple = examples.simple.clip(-MAX_DEVIATION, MAX_DEVIATION)
    targets = np.vstack([examples.from_response(y), np.ones((2, len(y))), simple], dtype=np.float32)
    length = len(y)  # to which each fold is padded, so that all share one program
    tiling = choose_tiling(network, solver, length, 1, budget.restarts, np.float32)
    starts = _starts(network, (len(LEARNERS), len(weights), budget.restarts), generator)
    seeds = generator.integers(2**31, size=starts.shape[:-1])

    @functools.lru_cache(1)
    def problem(fold: int, corrects: bool) -> Problem:
        is_used = weights[fold] > 0
        rows = Rows(examples.x, targets, (weights[fold][None] / weights[fold].sum()).astype(np.float32))
        rows = rows.map(lambda values: values.compress(is_used, 1))
        rows.y[1] = corrects
        # Totals add up in the response's units, so the mean's error is weighted by its window's scale.
        scale = examples.scale[is_used]
        rows.y[2] = np.clip(scale / np.median(scale), 1 / MAX_SCALE_RATIO, MAX_SCALE_RATIO)
        return stack_problems(solver, [rows], length)

    def make_tile(cut: Cut) -> Tile:
        learner = LEARNERS[cut.batch]
        regularization = Regularization(DROPOUT, learner.input_dropout, learner.weight_decay, gain_rate=1.0)
        own_starts = starts[cut.batch][cut.region]
        own_seeds = seeds[cut.batch][cut.region]
        dials: Dials = Dials(0.0, LEARNING_RATE, 0.0, budget.steps, own_seeds, regularization)
        dials = broadcast_hyperparameters(dials, own_seeds.shape, np.float32)
        return Tile(network, solver, tiling, problem(cut.folds.start, learner.corrects), own_starts, dials)

    members: list[list[ForecastMember]] = [[] for _ in weights]

    def collect(cut: Cut, result: tuple[np.ndarray, Termination[np.ndarray]]) -> None:
        (restarts,), termination = result
        if (termination.status == Status.DIVERGED).any():
            raise TrainingError("A forecasting network diverged. Look for extreme values, or give another seed.")
        learner = LEARNERS[cut.batch]
        for flat in restarts:
            params = tuple({name: np.array(one) for name, one in layer.items()} for layer in unflatten(network, flat))
            member = ForecastMember(learner.name, in_logs, learner.corrects, EmbeddedNetwork(sizes), params)
            members[cut.folds.start].append(member)

    run_tiles(
        [(tiling, budget.restarts)] * len(LEARNERS),
        len(weights),
        make_tile,
        run_tile,
        collect,
        executor=budget.executor,
        progress=budget.progress,
        task_bytes=examples.x.nbytes + targets.nbytes,
    )
    return members


def _starts(network: EmbeddedNetwork, lanes: tuple[int, ...], generator: np.random.Generator) -> np.ndarray:
    """Flat parameters with a small last layer, so that each network starts near the simple forecasts' average."""
    noise = generator.standard_normal((*lanes, network.weight_count), np.float32)
    starts = np.array(init_from_noise(network, noise, "fan_in"))
    for values in unflatten(network, starts)[-1].values():  # views, through which `starts` is changed
        np.asarray(values)[:] *= 0.1
    return starts
