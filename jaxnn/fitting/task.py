"""What a worker does with one tile: train it, watch its validation rows, and predict its held-out rows."""

from typing import NamedTuple

import jax
import numpy as np

from jaxnn.core.batch import losses, objectives, outputs
from jaxnn.core.rows import BLOCK, Rows
from jaxnn.core.tiles import Outcome, Tile, run_tile
from jaxnn.core.train import Status
from jaxnn.fitting.prepare import Prepared

LOOKS = 100  # at the validation rows, in `max_steps` steps
PATIENCE = 20  # looks without a lower validation loss, after which a lane stops


class Task(NamedTuple):
    tile: Tile
    folds: tuple[Prepared, ...]


class Result(NamedTuple):
    """One fold's lanes of a tile. Each array has the lanes first."""

    points: np.ndarray
    objective: np.ndarray
    steps: np.ndarray
    status: np.ndarray
    held_out: np.ndarray  # (lanes, rows, outputs), in the response's units; NaN for a lane that diverged
    curves: np.ndarray  # (lanes, looks, 3): step, training loss, validation loss


def steps_between_looks(max_steps: np.ndarray) -> np.ndarray:
    return -(-max_steps // LOOKS)


class EarlyStopping:
    """Keeps each lane's point of lowest validation loss, and stops the lane once that has stood for a while."""

    def __init__(self, task: Task) -> None:
        self.net, self.folds = task.tile.net, task.folds
        self.stride = steps_between_looks(task.tile.dials.max_steps)
        self.points, self.looks = task.tile.starts.copy(), np.zeros(self.stride.shape, int)
        self.curves = np.full((*self.stride.shape, LOOKS + 1, 3), np.nan)
        self.drawn = [_thin(fold.train) for fold in task.folds]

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


def _thin(rows: Rows) -> Rows:
    """Evenly spaced rows, enough to draw the training curve."""
    rows = jax.tree.map(lambda a: a[:: -(-len(rows.x) // BLOCK)], rows)
    return rows._replace(weights=rows.weights / (rows.weights.sum() or 1))


def work(task: Task) -> list[Result]:
    """A result for each of the tile's folds."""
    tile, results = task.tile, []
    stopping = EarlyStopping(task) if task.folds[0].watched else None
    outcome = run_tile(tile, stopping)
    for f, fold in enumerate(task.folds):
        points, objective, _, steps, status = (a[f] for a in outcome)
        curves = np.empty((len(points), 0, 3))
        if stopping:
            points, curves = stopping.points[f], stopping.curves[f]
        if stopping or tile.solver.batch_size:
            objective = objectives(tile.net, points, fold.train, tile.dials.decay[f])
        status = np.where(np.isfinite(objective), status, Status.DIVERGED)
        held_out = np.empty((len(points), 0, tile.net.sizes[-1]))
        if len(fold.held_out.x):
            with np.errstate(all="ignore"):
                held_out = fold.encoding.outputs(outputs(tile.net, points, fold.held_out.x, fold.held_out.offset))
        failed = status == Status.DIVERGED
        held_out[failed] = np.nan
        results.append(
            Result(points, np.where(failed, np.nan, objective.astype(float)), steps, status, held_out, curves)
        )
    return results
