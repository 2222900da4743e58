"""What a worker does with one tile: train it, watch its validation rows, and predict its held-out rows."""

from typing import NamedTuple

import numpy as np

from jaxnn.core.embedding import EmbeddedNetwork
from jaxnn.core.ending import Ending, Status
from jaxnn.core.engine import newton
from jaxnn.core.engine.batches import BLOCK
from jaxnn.core.engine.tiles import run_tile
from jaxnn.core.engine.tiling import Tile
from jaxnn.core.predict import losses, objectives, predict
from jaxnn.core.rows import thin
from jaxnn.encoders.trend import trend_inputs
from jaxnn.fitting.onward import carry_on
from jaxnn.fitting.prepare import Prepared
from jaxnn.tables.operations import run

LOOKS = 100  # at a lane's losses, in `max_steps` steps
PATIENCE = 20  # looks without a lower validation loss, after which a lane stops


class Task(NamedTuple):
    tile: Tile
    folds: tuple[Prepared, ...]
    snapshots: int
    records_curves: bool


class Result(NamedTuple):
    """One fold's lanes of a tile. Each array has the lanes first; with snapshots, each lane comes that often."""

    points: np.ndarray
    ending: Ending[np.ndarray]
    held_out: np.ndarray  # (lanes, rows, width), in the response's units; NaN for a lane that diverged
    curves: np.ndarray  # (lanes, looks, 3): step, training loss, validation loss
    null_loss: np.ndarray  # of the fold, with no axis


class EarlyStopping:
    """Keeps each lane's point of lowest validation loss, and stops the lane once that has stood for a while."""

    def __init__(self, task: Task) -> None:
        self.net = task.tile.net
        self.stride = -(-task.tile.dials.max_steps // LOOKS)
        self.points = task.tile.starts.copy()
        self.looks = np.zeros(self.stride.shape, int)
        self.curves = np.full((*self.stride.shape, LOOKS + 1, 3), np.nan)
        self.tables = [(thin(fold.train, BLOCK), fold.watched) for fold in task.folds if fold.watched is not None]

    def __call__(self, fold: int, lanes: np.ndarray, points: np.ndarray, now: Ending[np.ndarray]) -> np.ndarray:
        due = (now.steps >= (self.looks[fold, lanes] + 1) * self.stride[fold, lanes]) | (now.status != Status.RUNNING)
        if not due.any():
            return due
        lanes = lanes[due]
        points = points[due]
        looks = self.looks[fold, lanes]
        both = [losses(self.net, points, rows) for rows in self.tables[fold]]
        self.curves[fold, lanes, looks] = np.column_stack([now.steps[due], *both])
        self.looks[fold, lanes] += 1
        best = np.nan_to_num(self.curves[fold, lanes, :, 2], nan=np.inf).argmin(1)
        self.points[fold, lanes[best == looks]] = points[best == looks]
        due[due] = looks - best >= PATIENCE
        return due


class Recorder:
    """Notes each lane's objective as it trains, which the loop has computed anyway. It stops none."""

    def __init__(self, task: Task) -> None:
        self.stride = -(-task.tile.dials.max_steps // LOOKS)
        self.looks = np.zeros(self.stride.shape, int)
        self.curves = np.full((*self.stride.shape, LOOKS + 1, 3), np.nan)

    def __call__(self, fold: int, lanes: np.ndarray, points: np.ndarray, now: Ending[np.ndarray]) -> np.ndarray:
        due = (now.steps >= (self.looks[fold, lanes] + 1) * self.stride[fold, lanes]) | (now.status != Status.RUNNING)
        lanes = lanes[due]
        self.curves[fold, lanes, self.looks[fold, lanes], :2] = np.column_stack([now.steps, now.objective])[due]
        self.looks[fold, lanes] += 1
        return np.zeros_like(due)

    def copy(self, path: np.ndarray) -> None:
        """Takes the objective at every step from a solver that noted it itself."""
        steps = path.shape[-1]
        self.curves[..., :steps, 0] = np.where(np.isnan(path), np.nan, np.arange(1, steps + 1))
        self.curves[..., :steps, 1] = path


class Snapshots:
    """Keeps each lane's point at evenly spaced steps, of which the last is its end."""

    def __init__(self, task: Task) -> None:
        self.stride = task.tile.dials.max_steps // task.snapshots
        self.points = np.repeat(task.tile.starts[:, :, None], task.snapshots, axis=2)
        self.steps = np.zeros(self.points.shape[:3], int)
        self.taken = np.zeros(self.stride.shape, int)

    def __call__(self, fold: int, lanes: np.ndarray, points: np.ndarray, now: Ending[np.ndarray]) -> np.ndarray:
        due = now.steps >= (self.taken[fold, lanes] + 1) * self.stride[fold, lanes]
        at = fold, lanes[due], self.taken[fold, lanes[due]]
        self.points[at] = points[due]
        self.steps[at] = now.steps[due]
        self.taken[fold, lanes[due]] += 1
        return np.zeros_like(due)


def work(task: Task) -> list[Result]:
    """A result for each of the tile's folds."""
    tile = task.tile
    watcher: EarlyStopping | Snapshots | None = None
    if task.folds[0].watched is not None:
        watcher = EarlyStopping(task)
    elif task.snapshots:
        watcher = Snapshots(task)
    recorder = Recorder(task) if task.records_curves and watcher is None else None
    solved = None if watcher else newton.solve(tile)
    all_points, all_endings = solved[:2] if solved else run_tile(tile, watcher or recorder)
    if solved and recorder:
        recorder.copy(solved.path)
    charter = watcher if isinstance(watcher, EarlyStopping) else recorder

    results = []
    for position, fold in enumerate(task.folds):
        points = all_points[position] if watcher is None else watcher.points[position]
        points = points.reshape(-1, points.shape[-1])
        if isinstance(tile.net.free, EmbeddedNetwork) and (trends := trend_inputs(fold.encoding.layout)):
            points = carry_on(tile.net, points, fold.train, list(trends.values()))
        ending = all_endings.take(position)
        curves = charter.curves[position] if charter else np.empty((len(points), 0, 3))
        if isinstance(watcher, Snapshots):
            ending = Ending(*(figures.repeat(task.snapshots) for figures in ending))
            ending = ending._replace(steps=watcher.steps[position].ravel())
        elif watcher or tile.solver.batch_size:  # the loop's own objective is of another point, or of a few rows
            ending = ending._replace(objective=objectives(tile.net, points, fold.train, tile.dials.decay[position]))

        failed = (ending.status == Status.DIVERGED) | ~np.isfinite(ending.objective)
        ending = ending._replace(
            objective=np.where(failed, np.nan, ending.objective.astype(float)),
            status=np.where(failed, Status.DIVERGED, ending.status),
        )
        predictions = predict(tile.net, points, fold.held_out.x, fold.held_out.offset)
        with np.errstate(all="ignore"):  # a lane may have diverged
            held_out = np.array(run(fold.encoding.response.operations, predictions).swapaxes(1, 2))
        held_out[failed] = np.nan
        results.append(Result(points, ending, held_out, curves, np.array(fold.null_loss)))
    return results
