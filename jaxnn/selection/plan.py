"""Turns learners into the engine's tiles: a lane for each learner, fold and restart, batched by compiled program."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxnn._utils.system import check_memory, core_count
from jaxnn.core.engine import newton
from jaxnn.core.engine.batch import Cut
from jaxnn.core.engine.tiles import (
    CURVE_POINTS,
    CurveRecorder,
    EarlyStopping,
    ObjectiveRecorder,
    Snapshots,
    run_tile,
    take,
)
from jaxnn.core.engine.tiling import Tile, Tiling, broadcast_hyperparameters, choose_tiling, stack_problems
from jaxnn.core.engine.train import Problem, block_shape
from jaxnn.core.predict import objectives, predict
from jaxnn.core.types import Status, Termination
from jaxnn.data.splits import Fold
from jaxnn.features.dataset import Dataset, per_dataset
from jaxnn.features.preprocessor import Preprocessor
from jaxnn.learners.base import FoldData, Job, Learner, Preprocessing
from jaxnn.ops import run

COPIES_IN_TRAINING = 64  # of a lane's parameters: L-BFGS's history twice over, gradients and working space
BYTES_PER_FIT = 300  # in the table of results
MAX_KEPT_CELLS = 2**23  # folds × rows × inputs, up to which encoded folds are kept for later stages


class Stage(NamedTuple):
    """What is trained at one time: every restart of every learner in every fold."""

    title: str  # of the progress bar
    learners: Sequence[Learner]
    folds: Sequence[Fold]
    keeps_params: bool = True
    scores_restarts: bool = False  # each by itself, and not only their average
    records_curves: bool = False  # also of lanes without validation rows


class Batch(NamedTuple):
    """The lanes of a fold whose jobs differ only in traced hyperparameters, and so share a program."""

    learners: np.ndarray  # for each lane, its learner's position in the stage
    restarts: np.ndarray
    length: int  # to which every fold's rows are padded
    tiling: Tiling


class Task(NamedTuple):
    """All that a worker needs to train one tile."""

    tile: Tile
    folds: tuple[FoldData, ...]
    learner: Learner  # of the first lane; the others are of its class, with as many snapshots
    records_curves: bool


class Result(NamedTuple):
    """One fold's lanes of a tile. Each array has the lanes first; with snapshots, each lane comes that often."""

    flat_params: np.ndarray  # of the network without its constraints
    termination: Termination[np.ndarray]
    held_out: np.ndarray  # (lanes, rows, outputs), in the response's units; NaN for a lane that diverged
    curves: np.ndarray  # (lanes, points, 3): step, training loss, validation loss
    null_loss: np.ndarray  # of the fold, with no axis


class Plan:
    """The tiles of a stage. Each is built only when it is wanted, so that memory follows the tile."""

    def __init__(self, dataset: Dataset, stage: Stage) -> None:
        self.dataset = dataset
        self.stage = stage
        self.jobs = [learner.job(dataset) for learner in stage.learners]
        self.lanes = len(stage.folds) * sum(learner.restarts for learner in stage.learners)
        self._check_memory()
        by_program = defaultdict(list)
        for position, (learner, job) in enumerate(zip(stage.learners, self.jobs, strict=True)):
            by_program[job.network, job.solver, job.preprocessing, learner.snapshots, type(learner)].append(position)
        # The largest networks go first, so that the last tiles are short and no core waits long.
        groups = sorted(by_program.values(), key=lambda positions: -self.jobs[positions[0]].network.weight_count)
        self.batches = list(map(self._batch, groups))
        self._preprocessors: dict[tuple[int, Preprocessing], Preprocessor] = {}
        self.release()

    def release(self) -> None:
        """Drops the encoded rows."""
        self._folds_at_hand = range(0)
        self._encoded: dict[Preprocessing, tuple[FoldData, ...]] = {}
        self._problems: dict[tuple[Preprocessing, bool], Problem] = {}

    @property
    def task_bytes(self) -> int:
        """About how much one task holds."""
        return 8 * len(self.dataset) * max(job.network.sizes[0] for job in self.jobs)

    def lanes_of(self, cut: Cut) -> tuple[np.ndarray, np.ndarray]:
        """The learner and the restart of each of a tile's lanes."""
        batch = self.batches[cut.batch]
        return batch.learners[cut.lanes], batch.restarts[cut.lanes]

    def preprocessor(self, fold: int, preprocessing: Preprocessing) -> Preprocessor:
        if (fold, preprocessing) not in self._preprocessors:  # its tiles came from a checkpoint
            self._preprocessors[fold, preprocessing] = self._fold_data(fold, preprocessing).preprocessor
        return self._preprocessors[fold, preprocessing]

    def task(self, cut: Cut) -> Task:
        batch = self.batches[cut.batch]
        learners, _ = self.lanes_of(cut)
        job = self.jobs[learners[0]]
        dtype = job.preprocessing.dtype
        folds, problem = self._encode(cut.folds, job, batch.length)
        draws = [self._draw_starts(cut, fold, data) for fold, data in zip(cut.folds, folds, strict=True)]
        starts, seeds = map(np.array, zip(*draws, strict=True))
        each = (self.jobs[position].hyperparameters for position in learners)
        hyperparameters = jax.tree.map(lambda *values: np.array(values), *each)
        hyperparameters = broadcast_hyperparameters(hyperparameters._replace(seed=seeds), seeds.shape, dtype)
        tile = Tile(job.network, job.solver, batch.tiling, problem, starts.astype(dtype), hyperparameters)
        return Task(tile, folds, self.stage.learners[learners[0]], self.stage.records_curves)

    def _encode(self, folds: range, job: Job, length: int) -> tuple[tuple[FoldData, ...], Problem]:
        """The folds' rows, encoded and laid out for the solver. Only the latest folds are kept for the next tile."""
        if folds != self._folds_at_hand:
            self.release()
            self._folds_at_hand = folds
        preprocessing = job.preprocessing
        if preprocessing not in self._encoded:
            self._encoded[preprocessing] = tuple(self._fold_data(fold, preprocessing) for fold in folds)
            for fold, data in zip(folds, self._encoded[preprocessing], strict=True):
                self._preprocessors[fold, preprocessing] = data.preprocessor
        key = preprocessing, bool(job.solver.batch_size)
        if key not in self._problems:
            rows = [data.train for data in self._encoded[preprocessing]]
            self._problems[key] = stack_problems(job.solver, rows, length)
        return self._encoded[preprocessing], self._problems[key]

    def _fold_data(self, fold: int, preprocessing: Preprocessing) -> FoldData:
        layout = preprocessing.layout
        cells = len(self.stage.folds) * len(self.dataset) * len(layout)
        if self.stage.folds is self.dataset.folds and cells <= MAX_KEPT_CELLS and not layout.sparse:
            return _kept_fold_data(self.dataset, fold, preprocessing)
        return preprocessing.fit(self.dataset, self.stage.folds[fold])

    def _draw_starts(self, cut: Cut, fold: int, data: FoldData) -> tuple[np.ndarray, np.ndarray]:
        """Each lane's initial parameters, and its seed for mini-batches and dropout."""
        learners, restarts = self.lanes_of(cut)
        network = self.jobs[learners[0]].network.unconstrained
        starts = np.empty((len(learners), network.weight_count))
        seeds = np.empty(len(learners), int)
        for position in np.unique(learners):
            learner = self.stage.learners[position]
            own = learners == position
            keys = ([self.dataset.seed, fold, restart, *learner.stream] for restart in restarts[own])
            generators = list(map(np.random.default_rng, keys))
            seeds[own] = [generator.integers(2**31) for generator in generators]
            noise = np.array([generator.standard_normal(network.weight_count) for generator in generators])
            starts[own] = learner.initialize(network, noise, self.dataset, data)
        return starts, seeds

    def _batch(self, positions: list[int]) -> Batch:
        # The least decayed lanes take longest, so they go first and the quick ones fill the gaps at the end.
        positions = sorted(positions, key=lambda position: self.jobs[position].hyperparameters.decay)
        job = self.jobs[positions[0]]
        counts = [self.stage.learners[position].restarts for position in positions]
        folds = self.stage.folds
        length = max(len(job.preprocessing.split(self.dataset, fold)[0]) for fold in folds)
        tiling = choose_tiling(job.network, job.solver, length, len(folds), sum(counts), job.preprocessing.dtype)
        if job.preprocessing.validation is not None or self.stage.records_curves:
            shortest = int(min(self.jobs[position].hyperparameters.max_steps for position in positions))
            tiling = tiling.pausing_every(-(-shortest // CURVE_POINTS))
        restarts = np.concatenate([np.arange(count) for count in counts])
        return Batch(np.repeat(positions, counts), restarts, length, tiling)

    def _check_memory(self) -> None:
        for network, solver in {(job.network, job.solver) for job in self.jobs}:
            activations = 4 * sum(network.sizes) * (solver.batch_size or block_shape(len(self.dataset))[1])
            lane = 4 * (COPIES_IN_TRAINING * network.weight_count + activations)
            what = f"A network of {network.weight_count:,} weights (hidden={list(network.sizes[1:-1])})"
            check_memory(min(core_count(), self.lanes) * lane, what, "Use fewer or narrower layers.")
        learners = self.stage.learners
        candidates = np.array([max(learner.snapshots, 1) for learner in learners], float)
        held_out = sum(len(fold.test) for fold in self.stage.folds)
        needed = 24 * self.dataset.family.predicted * candidates.sum() * held_out + BYTES_PER_FIT * self.lanes
        if self.stage.keeps_params:
            sizes = [one.restarts * job.network.weight_count for one, job in zip(learners, self.jobs, strict=True)]
            needed += 8 * len(self.stage.folds) * (candidates @ sizes)
        check_memory(needed, f"A sweep of {self.lanes:,} fits", "Use fewer candidates, folds or restarts.")


@per_dataset
def _kept_fold_data(dataset: Dataset, fold: int, preprocessing: Preprocessing) -> FoldData:
    return preprocessing.fit(dataset, dataset.folds[fold])


def work(task: Task) -> list[Result]:
    """What a worker does: trains a tile and predicts its held-out rows. Gives a result for each of its folds."""
    callback = _callback(task)
    keeps_own_params = isinstance(callback, EarlyStopping | Snapshots)
    # Newton's method cannot stop on the way, but it does note its objective.
    solved = None if keeps_own_params else newton.solve(task.tile)
    tile = task.tile
    if isinstance(callback, Snapshots):
        tile = tile._replace(tiling=tile.tiling.pausing_every(int(callback.stride.min())))
    flat, termination = solved[:2] if solved else run_tile(tile, callback)
    if solved and isinstance(callback, ObjectiveRecorder):
        callback.fill(solved.path)
    if isinstance(callback, EarlyStopping | Snapshots):
        flat = callback.flat_params
    return [_result(task, fold, flat[fold], termination.take(fold), callback) for fold in range(len(task.folds))]


def _callback(task: Task) -> EarlyStopping | Snapshots | ObjectiveRecorder | None:
    if tables := [(fold.train, fold.validation) for fold in task.folds if fold.validation is not None]:
        return EarlyStopping(task.tile, tables)
    if task.learner.snapshots:
        return Snapshots(task.tile, task.learner.snapshots)
    return ObjectiveRecorder(task.tile) if task.records_curves else None


def _result(
    task: Task,
    position: int,
    flat: np.ndarray,
    termination: Termination[np.ndarray],
    callback: Snapshots | CurveRecorder | None,
) -> Result:
    tile = task.tile
    fold = task.folds[position]
    flat = flat.reshape(-1, flat.shape[-1])
    if isinstance(callback, Snapshots):
        termination = Termination(*(figures.repeat(task.learner.snapshots) for figures in termination))
        termination = termination._replace(steps=callback.steps[position].ravel())
    elif isinstance(callback, EarlyStopping) or tile.solver.batch_size:
        # The loop's own objective is of other parameters, or of a few rows.
        decays = take(tile.hyperparameters.decay, position)
        termination = termination._replace(objective=objectives(tile.net, flat, fold.train, decays))

    failed = (termination.status == Status.DIVERGED) | ~np.isfinite(termination.objective)
    termination = termination._replace(
        objective=np.where(failed, np.nan, termination.objective.astype(float)),
        status=np.where(failed, Status.DIVERGED, termination.status),
    )
    network = tile.net.unconstrained
    flat = task.learner.finalize(network, tile.net.to_unconstrained(flat), fold)
    predictions = predict(
        network, flat, fold.held_out.x, fold.held_out.offset, flat.dtype if task.learner.snapshots else float
    )
    with np.errstate(all="ignore"):  # a lane may have diverged
        held_out = np.array(run(fold.preprocessor.response.operations, predictions).swapaxes(1, 2))
    held_out[failed] = np.nan
    curves = callback.curves[position] if isinstance(callback, CurveRecorder) else np.empty((len(flat), 0, 3))
    return Result(flat, termination, held_out, curves, np.array(fold.null_loss))
