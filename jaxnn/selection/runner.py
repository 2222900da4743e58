"""Runs a search: each stage's tiles on the executor, with the checkpoint and the progress bar."""

from collections.abc import Iterator

from jaxnn._utils.messages import progress_bar
from jaxnn.core.engine.batch import run_all
from jaxnn.selection.checkpoint import Checkpoint
from jaxnn.selection.plan import Cut, Plan, Result, Task, work
from jaxnn.selection.search import Search, Stage
from jaxnn.selection.settings import Settings
from jaxnn.selection.setup import Sample
from jaxnn.selection.trials import Trials


def run_search(search: Search, sample: Sample, settings: Settings) -> list[Trials]:
    done: list[Trials] = []
    while stage := search.next_stage(done):
        done.append(run_stage(stage, sample, settings, number=len(done) + 1))
    return done


def run_stage(stage: Stage, sample: Sample, settings: Settings, number: int = 1) -> Trials:
    """Results are collected in the plan's order, whichever tile finishes first, so that sums always round alike."""
    plan = Plan(sample, stage)
    trials = Trials(plan)
    checkpoint = None if settings.checkpoint is None else Checkpoint(settings.checkpoint, number, plan)
    early: dict[int, tuple[Cut, list[Result]]] = {}
    collected = 0

    def arrive(tile: int, cut: Cut, results: list[Result]) -> None:
        nonlocal collected
        bar.update(len(cut.folds) * len(cut.candidates))
        early[tile] = cut, results
        while collected in early:
            cut, results = early.pop(collected)
            for fold, result in zip(cut.folds, results, strict=True):
                trials.add(fold, cut, result)
            collected += 1

    def done(key: tuple[int, Cut], results: list[Result]) -> None:
        tile, cut = key
        if checkpoint:
            checkpoint.write(tile, results)
        arrive(tile, cut, results)

    def tasks() -> Iterator[tuple[tuple[int, Cut], Task]]:
        for tile, cut in enumerate(plan.cuts()):
            if checkpoint and (results := checkpoint.read(tile)):
                arrive(tile, cut, results)
            else:
                yield (tile, cut), plan.task(cut)

    with progress_bar(plan.lanes, stage.title, settings.progress) as bar:
        run_all(work, tasks(), done, settings.executor, plan.task_bytes)
    plan.release()
    return trials
