"""What a worker does with one tile: train it, watch its validation rows, and predict its held-out rows."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from jaxnn.core.engine.batch import losses, objectives, outputs
from jaxnn.core.engine.rows import BLOCK, thin
from jaxnn.core.engine.tiles import Outcome, Tile, run_tile, take
from jaxnn.core.engine.train import Status
from jaxnn.core.network import Network
from jaxnn.fitting.prepare import Prepared

LOOKS = 100  # at the validation rows, in `max_steps` steps
PATIENCE = 20  # looks without a lower validation loss, after which a lane stops


class Task(NamedTuple):
    tile: Tile
    folds: tuple[Prepared, ...]
    snapshots: int


class Result(NamedTuple):
    """One fold's lanes of a tile. Each array has the lanes first; with snapshots, each lane comes that often."""

    points: np.ndarray
    objective: np.ndarray
    steps: np.ndarray
    status: np.ndarray
    held_out: np.ndarray  # (lanes, rows, outputs), in the response's units; NaN for a lane that diverged
    curves: np.ndarray  # (lanes, looks, 3): step, training loss, validation loss

    @staticmethod
    def join(results: Iterable["Result"]) -> "Result":
        return Result(*map(np.concatenate, zip(*results, strict=True)))


class EarlyStopping:
    """Keeps each lane's point of lowest validation loss, and stops the lane once that has stood for a while."""

    def __init__(self, task: Task) -> None:
        self.net, self.folds = task.tile.net, task.folds
        self.stride = -(-task.tile.dials.max_steps // LOOKS)
        self.points, self.looks = task.tile.starts.copy(), np.zeros(self.stride.shape, int)
        self.curves = np.full((*self.stride.shape, LOOKS + 1, 3), np.nan)
        self.drawn = [thin(fold.train, BLOCK) for fold in task.folds]

    def __call__(self, fold: int, lanes: np.ndarray, now: Outcome) -> np.ndarray:
        due = (now.steps >= (self.looks[fold, lanes] + 1) * self.stride[fold, lanes]) | (now.status != Status.RUNNING)
        if not due.any():
            return due
        lanes, points, looks = lanes[due], now.point[due], self.looks[fold, lanes[due]]
        both = [losses(self.net, points, rows) for rows in (self.drawn[fold], self.folds[fold].watched) if rows]
        self.curves[fold, lanes, looks] = np.column_stack([now.steps[due], *both])
        self.looks[fold, lanes] += 1
        best = np.nan_to_num(self.curves[fold, lanes, :, 2], nan=np.inf).argmin(1)
        self.points[fold, lanes[best == looks]] = points[best == looks]
        due[due] = looks - best >= PATIENCE
        return due


class Snapshots:
    """Keeps each lane's point at evenly spaced steps, of which the last is its end."""

    def __init__(self, task: Task) -> None:
        self.stride, starts = task.tile.dials.max_steps // task.snapshots, task.tile.starts
        self.points = np.repeat(starts[:, :, None], task.snapshots, axis=2)
        self.steps, self.taken = np.zeros(self.points.shape[:3], int), np.zeros(self.stride.shape, int)

    def __call__(self, fold: int, lanes: np.ndarray, now: Outcome) -> np.ndarray:
        due = now.steps >= (self.taken[fold, lanes] + 1) * self.stride[fold, lanes]
        at = fold, lanes[due], self.taken[fold, lanes[due]]
        self.points[at], self.steps[at] = now.point[due], now.steps[due]
        self.taken[fold, lanes[due]] += 1
        return np.zeros_like(due)


def work(task: Task) -> list[Result]:
    """A result for each of the tile's folds."""
    tile, results = task.tile, []
    watcher = EarlyStopping(task) if task.folds[0].watched else Snapshots(task) if task.snapshots else None
    outcome = run_tile(tile, watcher)
    for f, fold in enumerate(task.folds):
        points, objective, _, steps, status = take(outcome, f)
        curves = None
        if isinstance(watcher, Snapshots):
            points, steps = watcher.points[f].reshape(-1, points.shape[1]), watcher.steps[f].ravel()
            objective, status = objective.repeat(task.snapshots), status.repeat(task.snapshots)
        elif watcher or tile.solver.batch_size:  # the loop's own objective is of another point, or of a few rows
            points, curves = (watcher.points[f], watcher.curves[f]) if watcher else (points, None)
            objective = objectives(tile.net, points, fold.train, tile.dials.decay[f])
        failed = (status == Status.DIVERGED) | ~np.isfinite(objective)
        held_out = _predict(tile.net, points, fold)
        held_out[failed] = np.nan
        objective, status = np.where(failed, np.nan, objective.astype(float)), np.where(failed, Status.DIVERGED, status)
        curves = np.empty((len(points), 0, 3)) if curves is None else curves
        results.append(Result(points, objective, steps, status, held_out, curves))
    return results


def _predict(net: Network, points: np.ndarray, fold: Prepared) -> np.ndarray:
    if not len(fold.held_out.x):
        return np.empty((len(points), 0, net.sizes[-1]))
    with np.errstate(all="ignore"):  # a lane may have diverged
        return fold.encoding.outputs(outputs(net, points, fold.held_out.x, fold.held_out.offset))
