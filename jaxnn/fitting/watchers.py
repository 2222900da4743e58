"""What looks at a tile's lanes between bursts. Each is a `Watcher`, and its arrays are (folds, lanes, ...)."""

from collections.abc import Sequence

import numpy as np

from jaxnn.core.ending import Ending, Status
from jaxnn.core.engine.batches import BLOCK
from jaxnn.core.engine.tiling import Tile
from jaxnn.core.predict import losses
from jaxnn.core.rows import thin
from jaxnn.fitting.prepare import Prepared

LOOKS = 100  # at a lane's losses, in `max_steps` steps
PATIENCE = 20  # looks without a lower validation loss, after which a lane stops


class Charter:
    """Keeps each lane's curve: at each look its step, its training loss and its validation loss."""

    def __init__(self, tile: Tile) -> None:
        self.stride = -(-tile.dials.max_steps // LOOKS)
        self.looks = np.zeros(self.stride.shape, int)
        self.curves = np.full((*self.stride.shape, LOOKS + 1, 3), np.nan)

    def _due(self, fold: int, lanes: np.ndarray, now: Ending[np.ndarray]) -> np.ndarray:
        next_look = (self.looks[fold, lanes] + 1) * self.stride[fold, lanes]
        return (now.steps >= next_look) | (now.status != Status.RUNNING)


class EarlyStopping(Charter):
    """Keeps each lane's point of lowest validation loss, and stops the lane once that has stood for a while."""

    def __init__(self, tile: Tile, folds: Sequence[Prepared]) -> None:
        super().__init__(tile)
        self.net = tile.net
        self.points = tile.starts.copy()
        self.tables = [(thin(fold.train, BLOCK), fold.watched) for fold in folds if fold.watched is not None]

    def __call__(self, fold: int, lanes: np.ndarray, points: np.ndarray, now: Ending[np.ndarray]) -> np.ndarray:
        due = self._due(fold, lanes, now)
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


class Recorder(Charter):
    """Notes each lane's objective as it trains, which the loop has computed anyway. It stops none."""

    def __call__(self, fold: int, lanes: np.ndarray, points: np.ndarray, now: Ending[np.ndarray]) -> np.ndarray:
        due = self._due(fold, lanes, now)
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

    def __init__(self, tile: Tile, count: int) -> None:
        self.stride = tile.dials.max_steps // count
        self.points = np.repeat(tile.starts[:, :, None], count, axis=2)
        self.steps = np.zeros(self.points.shape[:3], int)
        self.taken = np.zeros(self.stride.shape, int)

    def __call__(self, fold: int, lanes: np.ndarray, points: np.ndarray, now: Ending[np.ndarray]) -> np.ndarray:
        due = now.steps >= (self.taken[fold, lanes] + 1) * self.stride[fold, lanes]
        at = fold, lanes[due], self.taken[fold, lanes[due]]
        self.points[at] = points[due]
        self.steps[at] = now.steps[due]
        self.taken[fold, lanes[due]] += 1
        return np.zeros_like(due)
