"""Prints how the repetitions are doing while they train."""

from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any, TypeVar

import numpy as np

from jaxnn.core.ending import Ending, Status

Result = TypeVar("Result")

ENDINGS: dict[int, str] = {
    Status.CONVERGED: "converged",
    Status.OUT_OF_STEPS: "reached stepmax",
    Status.DIVERGED: "diverged",
}


class Lifesign(Executor):
    """Runs the engine's tiles in turn and watches them: a line as a repetition ends, and one `every` so many steps."""

    def __init__(self, repetitions: int, every: int | None) -> None:
        self.repetitions = repetitions
        self.every = every
        self.finished = 0

    def submit(self, run_tile: Callable[..., Result], /, *tiles: Any, **options: Any) -> Future[Result]:
        (tile,) = tiles
        if self.every:  # a burst must end on each step that is to be shown
            burst = max(steps for steps in range(1, tile.tiling.burst + 1) if self.every % steps == 0)
            tile = tile._replace(tiling=tile.tiling._replace(burst=burst))
        future: Future[Result] = Future()
        future.set_result(run_tile(tile, self._watch))
        self.finished += tile.starts.shape[1]
        return future

    def _watch(self, fold: int, lanes: np.ndarray, points: np.ndarray, now: Ending[np.ndarray]) -> np.ndarray:
        for lane, error, steps, status, gradient in zip(lanes, *now, strict=True):
            if status != Status.RUNNING or (self.every and steps % self.every == 0):
                line = (
                    f"rep: {self.finished + lane + 1}/{self.repetitions}  steps: {steps:>7}  error: {error:<11.6g}  "
                    f"reached threshold: {gradient:<11.6g}  {ENDINGS.get(status, '')}"
                )
                print(line.rstrip(), flush=True)
        return np.zeros(len(lanes), bool)
