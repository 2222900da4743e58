"""What a worker does with one tile: train it, watch its validation rows, and predict its held-out rows.

Sorts a stage's lanes by the program that trains them, and builds each tile only when it is wanted.
"""

import itertools
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxnn._utils.system import check_memory, core_count
from jaxnn.core.embeddings import EmbeddedNetwork
from jaxnn.core.engine import newton
from jaxnn.core.engine.tiles import (
    CURVE_POINTS,
    Callback,
    CurveRecorder,
    EarlyStopping,
    ObjectiveRecorder,
    Snapshots,
    run_tile,
)
from jaxnn.core.engine.tiling import Tile, Tiling, broadcast_hyperparameters, choose_tiling, stack_problems
from jaxnn.core.engine.train import Problem, block_shape
from jaxnn.core.network import Network, start_from, unflatten
from jaxnn.core.predict import objectives, predict
from jaxnn.core.types import Status, Termination
from jaxnn.features.preprocessor import Preprocessor
from jaxnn.features.trend import trend_inputs
from jaxnn.learners.base import Preparation, Prepared, prepare, split_off_watched
from jaxnn.learners.deep import carry_on
from jaxnn.learners.mlp import Candidate, Start
from jaxnn.ops import run
from jaxnn.selection.search import Stage
from jaxnn.selection.setup import Sample

COPIES_IN_TRAINING = 64  # of a lane's point: L-BFGS's history twice over, gradients and working space
BYTES_PER_FIT = 300  # in the table of results


class Task(NamedTuple):
    tile: Tile
    folds: tuple[Prepared, ...]
    snapshots: int
    records_curves: bool


class Result(NamedTuple):
    """One fold's lanes of a tile. Each array has the lanes first; with snapshots, each lane comes that often."""

    points: np.ndarray
    termination: Termination[np.ndarray]
    held_out: np.ndarray  # (lanes, rows, width), in the response's units; NaN for a lane that diverged
    curves: np.ndarray  # (lanes, looks, 3): step, training loss, validation loss
    null_loss: np.ndarray  # of the fold, with no axis


def work(task: Task) -> list[Result]:
    """A result for each of the tile's folds."""
    callback = _callback(task)
    # Newton's method keeps no points on the way, but does note its objective.
    solved = None if isinstance(callback, EarlyStopping | Snapshots) else newton.solve(task.tile)
    points, termination = solved[:2] if solved else run_tile(task.tile, callback)
    if solved and isinstance(callback, ObjectiveRecorder):
        callback.copy(solved.path)
    if isinstance(callback, EarlyStopping | Snapshots):
        points = callback.points
    return [_result(task, fold, points[fold], termination.take(fold), callback) for fold in range(len(task.folds))]


def _callback(task: Task) -> EarlyStopping | Snapshots | ObjectiveRecorder | None:
    if task.folds[0].watched is not None:
        return EarlyStopping(task.tile, [(fold.train, fold.watched) for fold in task.folds if fold.watched is not None])
    if task.snapshots:
        return Snapshots(task.tile, task.snapshots)
    return ObjectiveRecorder(task.tile) if task.records_curves else None


def _result(
    task: Task, position: int, points: np.ndarray, termination: Termination[np.ndarray], callback: Callback | None
) -> Result:
    tile = task.tile
    fold = task.folds[position]
    points = points.reshape(-1, points.shape[-1])
    if isinstance(tile.net.free, EmbeddedNetwork) and (trends := trend_inputs(fold.preprocessor.layout)):
        points = carry_on(tile.net, points, fold.train, list(trends.values()))
    if isinstance(callback, Snapshots):
        termination = Termination(*(figures.repeat(task.snapshots) for figures in termination))
        termination = termination._replace(steps=callback.steps[position].ravel())
    elif isinstance(callback, EarlyStopping) or tile.solver.batch_size:
        # The loop's own objective is of another point, or of a few rows.
        termination = termination._replace(
            objective=objectives(tile.net, points, fold.train, tile.hyperparameters.decay[position])
        )

    failed = (termination.status == Status.DIVERGED) | ~np.isfinite(termination.objective)
    termination = termination._replace(
        objective=np.where(failed, np.nan, termination.objective.astype(float)),
        status=np.where(failed, Status.DIVERGED, termination.status),
    )
    predictions = predict(tile.net, points, fold.held_out.x, fold.held_out.offset)
    with np.errstate(all="ignore"):  # a lane may have diverged
        held_out = np.array(run(fold.preprocessor.response.operations, predictions).swapaxes(1, 2))
    held_out[failed] = np.nan
    curves = callback.curves[position] if isinstance(callback, CurveRecorder) else np.empty((len(points), 0, 3))
    return Result(points, termination, held_out, curves, np.array(fold.null_loss))


class Job(NamedTuple):
    """The lanes of a fold whose candidates differ only in traced values, and so share a program."""

    candidates: np.ndarray  # for each lane, its position among the stage's
    restarts: np.ndarray
    length: int  # to which every fold's rows are padded
    tiling: Tiling


class Cut(NamedTuple):
    """Which lanes a tile holds: the same ones in each of some folds."""

    job: Job
    folds: range
    candidates: np.ndarray
    restarts: np.ndarray


class Plan:
    """Every lane of a stage."""

    def __init__(self, sample: Sample, stage: Stage) -> None:
        self.sample = sample
        self.stage = stage
        self.lanes = len(stage.folds) * sum(candidate.restarts for candidate in stage.candidates)
        self._check_size()
        alike = defaultdict(list)
        for position, candidate in enumerate(stage.candidates):
            alike[candidate.network, candidate.solver, candidate.preparation, candidate.snapshots].append(position)
        # The largest networks go first, so that the last tiles are short and no core waits long.
        groups = sorted(alike.values(), key=lambda positions: -stage.candidates[positions[0]].network.weight_count)
        self.jobs = list(map(self._job, groups))
        self._preprocessors: dict[tuple[int, Preparation], Preprocessor] = {}
        self.release()

    def release(self) -> None:
        """Drops the encoded rows."""
        self._folds_at_hand = range(0)
        self._prepared: dict[Preparation, tuple[Prepared, ...]] = {}
        self._problems: dict[tuple[Preparation, bool], Problem] = {}

    @property
    def task_bytes(self) -> int:
        """About how much one task holds."""
        return 8 * len(self.sample) * max(candidate.network.sizes[0] for candidate in self.stage.candidates)

    def cuts(self) -> Iterator[Cut]:
        """Fold by fold, so that one is encoded at a time, and the jobs in turn, so that they compile together."""
        for fold in range(len(self.stage.folds)):
            turns = itertools.zip_longest(*(_cuts(job, fold) for job in self.jobs))
            yield from (cut for turn in turns for cut in turn if cut)

    def preprocessor(self, fold: int, preparation: Preparation) -> Preprocessor:
        if (fold, preparation) not in self._preprocessors:  # its tiles came from a checkpoint
            self._preprocessors[fold, preparation] = prepare(
                self.sample, self.stage.folds[fold], preparation
            ).preprocessor
        return self._preprocessors[fold, preparation]

    def task(self, cut: Cut) -> Task:
        candidates = [self.stage.candidates[position] for position in cut.candidates]
        first = candidates[0]
        dtype = first.preparation.dtype
        folds, problem = self._rows(cut.folds, first, cut.job.length)
        draws = [
            self._draw(position, fold, candidates, cut.restarts)
            for position, fold in zip(cut.folds, folds, strict=True)
        ]
        starts, seeds = map(np.array, zip(*draws, strict=True))
        hyperparameters = jax.tree.map(
            lambda *each: np.array(each), *(candidate.hyperparameters for candidate in candidates)
        )
        hyperparameters = broadcast_hyperparameters(hyperparameters._replace(seed=seeds), seeds.shape, dtype)
        tile = Tile(first.network, first.solver, cut.job.tiling, problem, starts.astype(dtype), hyperparameters)
        return Task(tile, folds, first.snapshots, self.stage.records_curves)

    def _rows(self, folds: range, candidate: Candidate, length: int) -> tuple[tuple[Prepared, ...], Problem]:
        """The folds, encoded and laid out. Only those of the latest folds are kept for the next tile."""
        if folds != self._folds_at_hand:
            self.release()
            self._folds_at_hand = folds
        preparation = candidate.preparation
        if preparation not in self._prepared:
            self._prepared[preparation] = tuple(prepare(self.sample, self.stage.folds[f], preparation) for f in folds)
            for fold, prepared in zip(folds, self._prepared[preparation], strict=True):
                self._preprocessors[fold, preparation] = prepared.preprocessor
        layout = preparation, bool(candidate.solver.batch_size)
        if layout not in self._problems:
            rows = [prepared.train for prepared in self._prepared[preparation]]
            self._problems[layout] = stack_problems(candidate.solver, rows, length)
        return self._prepared[preparation], self._problems[layout]

    def _draw(
        self, fold: int, prepared: Prepared, candidates: Sequence[Candidate], restarts: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Starts and seeds. Plain candidates share them, so that a difference in score is not one in luck."""
        net = candidates[0].network.free
        starts = np.empty((len(candidates), net.weight_count))
        seeds = np.empty(len(candidates), int)
        for init in dict.fromkeys(candidate.init for candidate in candidates):
            lanes = [candidate.init == init for candidate in candidates]
            own = [] if isinstance(init, str) else [zlib.crc32(init.name.encode())]
            distinct, position = np.unique(restarts[lanes], return_inverse=True)
            generators = [np.random.default_rng([self.sample.seed, fold, restart, *own]) for restart in distinct]
            seeds[lanes] = np.array([generator.integers(2**31) for generator in generators])[position]
            noise = np.array([generator.standard_normal(net.weight_count) for generator in generators])
            starts[lanes] = _starts(net, init, noise, prepared)[position]
        return starts, seeds

    def _job(self, positions: list[int]) -> Job:
        # The least decayed lanes take longest, so they go first and the quick ones fill the gaps at the end.
        positions = sorted(positions, key=lambda position: self.stage.candidates[position].hyperparameters.decay)
        candidates = [self.stage.candidates[position] for position in positions]
        first = candidates[0]
        counts = [candidate.restarts for candidate in candidates]
        folds = self.stage.folds
        length = max(len(split_off_watched(self.sample, fold, first.preparation)[0]) for fold in folds)
        tiling = choose_tiling(first.network, first.solver, length, len(folds), sum(counts), first.preparation.dtype)
        if first.preparation.watched is not None or first.snapshots or self.stage.records_curves:
            shortest = int(min(candidate.hyperparameters.max_steps for candidate in candidates))
            tiling = tiling.pausing_every(-(-shortest // (first.snapshots or CURVE_POINTS)))
        restarts = np.concatenate([np.arange(count) for count in counts])
        return Job(np.repeat(positions, counts), restarts, length, tiling)

    def _check_size(self) -> None:
        candidates = self.stage.candidates
        rows = len(self.sample)
        width = self.sample.family.predicted
        for net, solver in {(candidate.network, candidate.solver) for candidate in candidates}:
            activations = 4 * sum(net.sizes) * (solver.batch_size or block_shape(rows)[1])
            lane = 4 * (COPIES_IN_TRAINING * net.weight_count + activations)
            what = f"A network of {net.weight_count:,} weights (hidden={list(net.sizes[1:-1])})"
            check_memory(min(core_count(), self.lanes) * lane, what, "Use fewer or narrower layers.")
        entries = np.array([max(candidate.snapshots, 1) for candidate in candidates], float)
        needed = 24 * width * entries.sum() * sum(len(fold.test) for fold in self.stage.folds)
        needed += BYTES_PER_FIT * self.lanes
        if self.stage.keeps_points:
            sizes = [candidate.restarts * candidate.network.weight_count for candidate in candidates]
            needed += 8 * len(self.stage.folds) * (entries @ sizes)
        check_memory(needed, f"A sweep of {self.lanes:,} fits", "Use fewer candidates, folds or restarts.")


def _cuts(job: Job, fold: int) -> Iterator[Cut]:
    for folds, lanes in job.tiling.cuts(fold, len(job.candidates)):
        yield Cut(job, range(folds.start, folds.stop), job.candidates[lanes], job.restarts[lanes])


def _starts(net: Network, init: str | Start, noise: np.ndarray, prepared: Prepared) -> np.ndarray:
    if not isinstance(init, str):
        return np.array([init(net, one, prepared.train) for one in noise])
    starts = np.array(start_from(net, noise, init))
    if net.family.multiplies:  # such a response is not standardised, and may be in millions
        last = unflatten(net, starts)[len(net.body) - 1]
        last["b"] += prepared.intercept
    return starts
