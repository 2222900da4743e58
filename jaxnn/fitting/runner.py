"""Runs a plan's tiles on the executor, with the checkpoint and the progress bar."""

from collections.abc import Callable, Iterator
from typing import Any

from jaxnn._plumbing.progress import progress_bar
from jaxnn.core.engine.workers import run_all
from jaxnn.fitting.checkpoint import Checkpoint
from jaxnn.fitting.plan import Part, Plan
from jaxnn.fitting.settings import Settings
from jaxnn.fitting.task import Result, Task, work


class Runner:
    """Runs the stages of one job."""

    def __init__(self, settings: Settings) -> None:
        self.executor, self.folder, self.progress = map(settings.get, ("executor", "checkpoint", "progress"))
        self.stages = self.lanes = 0

    def run(self, plan: Plan, title: str, collect: Callable[[int, Part, Result], None]) -> None:
        """Calls `collect(fold, part, result)` for each fold of each tile.

        The calls come in the plan's order, whichever tile finishes first, so that sums round the same way every time.
        """
        self.stages, self.lanes = self.stages + 1, self.lanes + plan.lanes
        checkpoint = None if self.folder is None else Checkpoint(self.folder, self.stages, plan)
        early: dict[int, tuple[Part, list[Result]]] = {}
        collected = 0

        def arrive(tile: int, part: Part, results: list[Result]) -> None:
            nonlocal collected
            bar.update(len(part.folds) * len(part.candidates))
            early[tile] = part, results
            while collected in early:
                part, results = early.pop(collected)
                for fold, result in zip(part.folds, results, strict=True):
                    collect(fold, part, result)
                collected += 1

        def done(key: tuple[int, Part], results: list[Result]) -> None:
            if checkpoint:
                checkpoint.write(key[0], results)
            arrive(*key, results)

        def tasks() -> Iterator[tuple[Any, Task]]:
            for tile, part in enumerate(plan.parts()):
                if checkpoint and (results := checkpoint.read(tile)):
                    arrive(tile, part, results)
                else:
                    yield (tile, part), plan.task(part)

        with progress_bar(plan.lanes, title, self.progress) as bar:
            run_all(work, tasks(), done, self.executor, plan.task_bytes)
