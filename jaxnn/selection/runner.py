"""`Trainer` trains learners on the folds, and `Trials` holds what comes back: members and out-of-fold predictions."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxnn._utils.messages import progress_bar, warn
from jaxnn.core.engine.batch import Cut, run_tiles
from jaxnn.core.network import unflatten
from jaxnn.core.types import Status, Termination
from jaxnn.data.splits import Fold
from jaxnn.ensemble.member import Ensemble, Member
from jaxnn.ensemble.out_of_fold import OutOfFold
from jaxnn.errors import TrainingError
from jaxnn.features.dataset import Dataset
from jaxnn.fitted.evaluation import Sweep
from jaxnn.learners.base import Learner
from jaxnn.metrics.scorer import Scorer
from jaxnn.selection.checkpoint import Checkpoint
from jaxnn.selection.plan import Plan, Result, Stage, Task, work

ADVICE = "Lower learning_rate, raise decay, leave scale=True, or use the default solver."
STALLED_RATIO = 3  # of a restart's objective to the lowest


class Share(NamedTuple):
    """A learner's part in a blend."""

    learner: Learner
    snapshot: int
    weight: float


@dataclass(frozen=True, eq=False)
class Selection:
    """The outcome of model selection, by a grid or by the portfolio."""

    ensemble: Ensemble
    termination: Termination[np.ndarray]  # of the lanes that the members come from
    # Cross-fitted: no row had a say in any choice that predicts it. None without folds.
    out_of_fold: OutOfFold | None = None
    linear_out_of_fold: OutOfFold | None = None  # the baseline's; None if the model is itself linear
    candidates: pd.DataFrame | None = None  # what was tried, and how it scored
    chosen: Mapping[str, object] = field(default_factory=dict)  # the winner's settings
    notes: Mapping[str, str] = field(default_factory=dict)  # for the summary, by label
    curves: np.ndarray | None = None
    sweep: Sweep | None = None
    blend: Sequence[Share] = ()  # the portfolio's
    leader: Learner = field(kw_only=True)  # that has the largest weight


@dataclass
class Trainer:
    """Trains learners on one dataset, a stage at a time, with the user's executor, checkpoint and progress bar."""

    dataset: Dataset
    scorer: Scorer
    executor: Executor | None = None
    checkpoint: str | os.PathLike[str] | None = None
    progress: bool | None = None
    stages: int = 0  # trained so far
    fits: int = 0  # likewise, the networks

    def cross_validate(self, title: str, learners: Sequence[Learner], **options: bool) -> "Trials":
        """Trains the learners in every fold. `options` are those of `Stage`."""
        return self.train(title, learners, self.dataset.folds, **options)

    def refit(self, title: str, learners: Sequence[Learner], **options: bool) -> "Trials":
        """Trains the learners on all rows."""
        every_row = Fold(None, np.arange(len(self.dataset)), np.arange(0))
        return self.train(title, learners, [every_row], **options)

    def train(self, title: str, learners: Sequence[Learner], folds: Sequence[Fold], **options: bool) -> "Trials":
        """Trains the learners in any folds."""
        (trials,) = train_together([self], [Stage(title, learners, folds, **options)])
        return trials


def train_together(trainers: Sequence[Trainer], stages: Sequence[Stage]) -> list["Trials"]:
    """Trains a stage for each trainer's dataset, in one pass of the engine. All must have the same number of folds.

    The first trainer's executor, checkpoint and progress bar serve them all.
    """
    plans = [Plan(trainer.dataset, stage) for trainer, stage in zip(trainers, stages, strict=True)]
    results = [Trials(plan, trainer.scorer) for trainer, plan in zip(trainers, plans, strict=True)]
    for trainer, plan in zip(trainers, plans, strict=True):
        trainer.stages += 1
        trainer.fits += plan.lanes
    owners = [(trials, position) for trials in results for position in range(len(trials.plan.batches))]

    def task(cut: Cut) -> Task:
        trials, position = owners[cut.batch]
        return trials.plan.task(cut._replace(batch=position))

    def collect(cut: Cut, by_fold: list[Result]) -> None:
        trials, position = owners[cut.batch]
        trials.add(cut._replace(batch=position), by_fold)

    first = trainers[0]
    checkpoint = None if first.checkpoint is None else Checkpoint(first.checkpoint, first.stages, *plans)
    with progress_bar(sum(plan.lanes for plan in plans), stages[0].title, first.progress) as bar:
        run_tiles(
            [(batch.tiling, len(batch.learners)) for plan in plans for batch in plan.batches],
            len(stages[0].folds),
            task,
            work,
            collect,
            executor=first.executor,
            progress=bar.update,
            store=checkpoint,
            task_bytes=max(plan.task_bytes for plan in plans),
        )
    for plan in plans:
        plan.release()
    return results


class Trials:
    """The results of a stage. A *candidate* is a learner at one of its snapshots, and a *fit* is one restart of a
    candidate in one fold.

    Attributes:
        learner_of: Each candidate's position among the stage's learners.
        termination, scores: Of each fit, by candidate, then fold, then restart. Scores only if the stage asks.
    """

    def __init__(self, plan: Plan, scorer: Scorer) -> None:
        self.plan = plan
        self.scorer = scorer
        self.learners = plan.stage.learners
        folds = len(plan.stage.folds)
        snapshots = [max(learner.snapshots, 1) for learner in self.learners]
        self.learner_of = np.repeat(np.arange(len(self.learners)), snapshots)
        self.first_candidate = np.cumsum([0, *snapshots])  # of each learner
        self.restarts = np.array([learner.restarts for learner in self.learners])[self.learner_of]
        self.first_fit = folds * np.cumsum([0, *self.restarts])  # of each candidate

        fits = self.first_fit[-1]
        self.termination = Termination(np.zeros(fits), np.zeros(fits, int), np.zeros(fits, int), np.zeros(fits))
        self.scores = {name: np.zeros(fits) for name in scorer.names if plan.stage.scores_restarts}
        self.flat_params: dict[int, np.ndarray] = {}
        self.curves: dict[int, np.ndarray] = {}
        self.null_losses = np.zeros((len(self.learner_of), folds))
        dataset = replace(plan.dataset, folds=tuple(plan.stage.folds))
        shape = len(self.learner_of), sum(len(fold.test) for fold in dataset.folds), dataset.family.predicted
        self.out_of_fold = OutOfFold(dataset, np.full(shape, np.nan))  # each candidate's restarts combined
        self._has_result = np.zeros(self.null_losses.shape, bool)
        self._waiting: dict[tuple[int, int], dict[int, np.ndarray]] = defaultdict(dict)

    def add(self, cut: Cut, results: list[Result]) -> None:
        """Takes a tile's result for each of its folds."""
        for fold, result in zip(cut.folds, results, strict=True):
            self._add_fold(fold, *self.plan.lanes_of(cut), result)

    def _add_fold(self, fold: int, learners: np.ndarray, restarts: np.ndarray, result: Result) -> None:
        snapshots = len(result.flat_params) // len(learners)
        candidates = (self.first_candidate[learners, None] + np.arange(snapshots)).ravel()
        fits = self.first_fit[candidates] + fold * self.restarts[candidates] + restarts.repeat(snapshots)
        for whole, part in zip(self.termination, result.termination, strict=True):
            whole[fits] = part
        oof = self.out_of_fold
        rows = oof.folds[fold]
        for name, column in self.scores.items():
            column[fits] = self.scorer.score(name, result.held_out, oof.y[rows], oof.weights[rows])
        if self.plan.stage.keeps_params:
            self.flat_params.update(zip(fits.tolist(), result.flat_params, strict=True))
            self.curves.update(zip(fits.tolist(), result.curves, strict=True))
        self.null_losses[candidates, fold] = result.null_loss
        for candidate, fit, held_out in zip(candidates.tolist(), fits.tolist(), result.held_out, strict=True):
            self._waiting[candidate, fold][fit] = held_out
            if len(self._waiting[candidate, fold]) == self.restarts[candidate]:
                self._combine_restarts(candidate, fold, self._waiting.pop((candidate, fold)))

    @property
    def is_complete(self) -> np.ndarray:
        """Which candidates have, in every fold, a restart that did not diverge."""
        return np.asarray(self._has_result.all(1))

    def fits_of(self, candidate: int, fold: int) -> np.ndarray:
        return self.first_fit[candidate] + fold * self.restarts[candidate] + np.arange(self.restarts[candidate])

    def ensemble(self, candidate: int, fold: int) -> tuple[Ensemble, Termination[np.ndarray]]:
        """A candidate's restarts in one fold that did not diverge, and how they ended."""
        job = self.plan.jobs[self.learner_of[candidate]]
        fits = self.fits_of(candidate, fold)
        fits = fits[self.termination.status[fits] != Status.DIVERGED]
        network = job.network.unconstrained
        preprocessor = self.plan.preprocessor(fold, job.preprocessing)
        own_fold = fold if len(self.plan.stage.folds[fold].test) else None  # a refit has none
        members = tuple(
            Member(network, preprocessor, unflatten(network, self.flat_params[fit]), objective, own_fold)
            for fit, objective in zip(fits.tolist(), self.termination.objective[fits].tolist(), strict=True)
        )
        is_used = self._is_used(candidate, fits)
        return Ensemble(members, is_used / is_used.sum()), self.termination.take(fits)

    def report_divergence(self, learners: int | None = None, warns: bool = True) -> None:
        """Warns if lanes of the first `learners` diverged, and raises an error if no model is left."""
        candidates = self.first_candidate[-1 if learners is None else learners]
        is_last_snapshot = np.isin(np.arange(candidates) + 1, self.first_candidate)
        is_lane = np.repeat(is_last_snapshot, np.diff(self.first_fit[: candidates + 1]))
        diverged = self.termination.status[: len(is_lane)][is_lane] == Status.DIVERGED
        account = f"{diverged.sum():,} of {len(diverged):,} fits diverged"
        if not self.is_complete[:candidates].any():
            raise TrainingError(f"{account}, which leaves no model. {ADVICE}")
        if warns and diverged.any():
            warn(f"{account} and were left out. {ADVICE}")

    def _combine_restarts(self, candidate: int, fold: int, held_out: dict[int, np.ndarray]) -> None:
        position = int(self.learner_of[candidate])
        stops_early = self.learners[position].snapshots or self.plan.jobs[position].preprocessing.validation is not None
        fits = self.fits_of(candidate, fold)
        if len(fits) > 1 and not stops_early:
            has_stalled = _has_stalled(self.termination.take(fits), self.null_losses[candidate, fold])
            self.termination.status[fits[has_stalled]] = Status.STALLED
        if used := [held_out[fit] for fit in fits[self._is_used(candidate, fits)].tolist()]:
            self.out_of_fold.predictions[candidate, self.out_of_fold.folds[fold]] = sum(used) / len(used)
            self._has_result[candidate, fold] = True

    def _is_used(self, candidate: int, fits: np.ndarray) -> np.ndarray:
        """Which of a candidate's restarts in one fold enter its prediction."""
        status = self.termination.status[fits]
        is_sound = (status != Status.DIVERGED) & (status != Status.STALLED)
        if self.learners[int(self.learner_of[candidate])].combine == "average":
            return is_sound
        best = np.where(is_sound, self.termination.objective[fits], np.inf).argmin()
        return is_sound & (np.arange(len(fits)) == best)


def average(ensembles: Sequence[Ensemble], weights: Sequence[float]) -> Ensemble:
    """One ensemble of all their members."""
    members = tuple(member for ensemble in ensembles for member in ensemble.members)
    return Ensemble(members, np.concatenate([w * one.weights for one, w in zip(ensembles, weights, strict=True)]))


def _has_stalled(termination: Termination[np.ndarray], null_loss: float) -> np.ndarray:
    """Which restarts would spoil the average, because they ended on a plateau of the objective.

    They have several times the best one's objective, or have converged with hardly any of its gain over the null model.
    """
    lowest = np.fmin.reduce(termination.objective)
    gain = null_loss - lowest
    if not gain > 0:
        return np.zeros(len(termination.objective), bool)
    lost = (termination.objective - lowest) / gain
    is_far_above = (lowest > 0) & (termination.objective > STALLED_RATIO * lowest) & (lost > 0.02)
    is_at_rest = (termination.status == Status.CONVERGED) & (lost > 0.9) & (gain > 0.05 * abs(null_loss))
    return is_far_above | is_at_rest
