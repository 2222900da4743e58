"""What a worker does with one tile: train it, watch its validation rows, and predict its held-out rows."""

from typing import NamedTuple

import numpy as np

from jaxnn.core.embedding import EmbeddedNetwork
from jaxnn.core.ending import Ending, Status
from jaxnn.core.engine import newton
from jaxnn.core.engine.tiles import Watcher, run_tile
from jaxnn.core.engine.tiling import Tile
from jaxnn.core.predict import objectives, predict
from jaxnn.encoders.trend import trend_inputs
from jaxnn.fitting.onward import carry_on
from jaxnn.fitting.prepare import Prepared
from jaxnn.fitting.watchers import Charter, EarlyStopping, Recorder, Snapshots
from jaxnn.tables.operations import run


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


def work(task: Task) -> list[Result]:
    """A result for each of the tile's folds."""
    watcher = _watcher(task)
    # Newton's method keeps no points on the way, but does note its objective.
    solved = None if isinstance(watcher, EarlyStopping | Snapshots) else newton.solve(task.tile)
    points, ending = solved[:2] if solved else run_tile(task.tile, watcher)
    if solved and isinstance(watcher, Recorder):
        watcher.copy(solved.path)
    if isinstance(watcher, EarlyStopping | Snapshots):
        points = watcher.points
    return [_result(task, fold, points[fold], ending.take(fold), watcher) for fold in range(len(task.folds))]


def _watcher(task: Task) -> EarlyStopping | Snapshots | Recorder | None:
    if task.folds[0].watched is not None:
        return EarlyStopping(task.tile, task.folds)
    if task.snapshots:
        return Snapshots(task.tile, task.snapshots)
    return Recorder(task.tile) if task.records_curves else None


def _result(
    task: Task, position: int, points: np.ndarray, ending: Ending[np.ndarray], watcher: Watcher | None
) -> Result:
    tile = task.tile
    fold = task.folds[position]
    points = points.reshape(-1, points.shape[-1])
    if isinstance(tile.net.free, EmbeddedNetwork) and (trends := trend_inputs(fold.encoding.layout)):
        points = carry_on(tile.net, points, fold.train, list(trends.values()))
    if isinstance(watcher, Snapshots):
        ending = Ending(*(figures.repeat(task.snapshots) for figures in ending))
        ending = ending._replace(steps=watcher.steps[position].ravel())
    elif isinstance(watcher, EarlyStopping) or tile.solver.batch_size:
        # The loop's own objective is of another point, or of a few rows.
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
    curves = watcher.curves[position] if isinstance(watcher, Charter) else np.empty((len(points), 0, 3))
    return Result(points, ending, held_out, curves, np.array(fold.null_loss))
