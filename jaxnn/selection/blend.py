"""The pool of candidates, and their blend, which is chosen on out-of-fold predictions."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxnn.core.types import Termination
from jaxnn.ensemble.member import Ensemble
from jaxnn.ensemble.out_of_fold import OutOfFold
from jaxnn.features.preprocessor import Preprocessor
from jaxnn.learners.base import Job, Learner
from jaxnn.selection.greedy import Sample, select_greedily
from jaxnn.selection.repeats import Repeats, predict_repeats, select_with_repeats
from jaxnn.selection.runner import Trials, average
from jaxnn.stats.sampling import sample_rows

ROUNDS = 8
WIDE_RANGE = 200  # the ratio of the response's ninth decile to its first
MAX_LOG_ERROR = 0.25  # of the standard deviation of the response's logarithm
MAX_ROWS = 50_000
MAX_CELLS = 60_000  # rows × outputs


class Candidate(NamedTuple):
    """A learner at one of its snapshots."""

    trials: Trials
    position: int  # among the stage's candidates

    @property
    def learner(self) -> Learner:
        return self.trials.learners[int(self.trials.learner_of[self.position])]

    @property
    def job(self) -> Job:
        return self.trials.plan.jobs[self.trials.learner_of[self.position]]

    @property
    def snapshot(self) -> int:
        return self.position - int(self.trials.first_candidate[self.trials.learner_of[self.position]])

    @property
    def steps(self) -> int:
        return int(self.trials.termination.steps[self.trials.first_fit[self.position]])


class Blend(NamedTuple):
    weights: np.ndarray  # of each candidate
    shift: np.ndarray  # added to the prediction


class Pool:
    """The candidates of some stages that have a prediction for every held-out row."""

    def __init__(self, stages: Sequence[Trials], rounds: int = ROUNDS, repeats: Repeats | None = None) -> None:
        self.stages = stages
        self.rounds = rounds
        self.repeats = repeats
        self.scorer = stages[0].scorer
        usable = [np.flatnonzero(np.isfinite(trials.out_of_fold.predictions).all((1, 2))) for trials in stages]
        pairs = list(zip(stages, usable, strict=True))
        self.candidates = [Candidate(trials, position) for trials, own in pairs for position in own.tolist()]
        predictions = np.concatenate([trials.out_of_fold.predictions[own] for trials, own in pairs])
        self.out_of_fold = replace(stages[0].out_of_fold, predictions=predictions)

    def extended(self, stage: Trials) -> "Pool":
        return Pool([*self.stages, stage], self.rounds)

    def expecting_repeats(self, rows: np.ndarray) -> "Pool":
        """The pool whose blends allow for new rows that repeat training rows, as these held-out `rows` do."""
        return Pool(self.stages, self.rounds, predict_repeats(self.out_of_fold, rows, self.candidates))

    @cached_property
    def ranked(self) -> list[Candidate]:
        """From the lowest loss up."""
        losses = list(map(self._loss, self.out_of_fold.predictions))
        return [self.candidates[position] for position in np.argsort(losses, kind="stable").tolist()]

    def blend(self, rows: np.ndarray | None = None, may_enter: np.ndarray | bool = True) -> Blend:
        """The blend that predicts some held-out rows best; by default all, and from all candidates.

        Taking an early snapshot is how training stops early.
        """
        oof = self.out_of_fold
        if rows is None:
            rows = np.arange(len(oof.rows))
        rows = rows[sample_rows(len(rows), min(MAX_ROWS, MAX_CELLS // oof.predictions.shape[-1] + 1000))]
        held_out = Sample(oof.predictions, oof.y, oof.weights).of_rows(rows)
        is_allowed = self._may_enter(held_out, may_enter)
        allowed = held_out.of_candidates(is_allowed)
        weights = np.zeros(len(self.candidates))
        if self.repeats:
            seen = self.repeats.sample.of_rows(np.isin(self.repeats.rows, rows)).of_candidates(is_allowed)
            weights[is_allowed] = select_with_repeats(self.scorer, allowed, seen, self.repeats.share, self.rounds)
        else:
            weights[is_allowed] = select_greedily(self.scorer, allowed, self.rounds)
        width = self.scorer.family.width
        shift = np.zeros(oof.predictions.shape[-1])
        if held_out.weights.any():
            residuals = held_out.y[:, :width] - held_out.blended(weights)[:, :width]
            shift[:width] = self.scorer.family.correction(residuals.T, held_out.weights)
        return Blend(weights, shift)

    def loss_of(self, blend: Blend) -> float:
        return self._loss(np.tensordot(blend.weights, self.out_of_fold.predictions, 1))

    @cached_property
    def best_blend(self) -> Blend:
        return self.blend()

    @property
    def blended_loss(self) -> float:
        return self.loss_of(self.best_blend)

    def cross_fitted(self) -> OutOfFold:
        """Each fold as predicted by the blend that the other folds choose."""

        def choose(train: np.ndarray, test: np.ndarray) -> np.ndarray:
            weights, shift = self.blend(train)
            return np.tensordot(weights, self.out_of_fold.predictions[:, test], 1) + shift

        return self.out_of_fold.cross_fit(choose)

    def chosen(self, blend: Blend) -> list[tuple[Candidate, float]]:
        """The candidates that have a weight, each with it."""
        return [pair for pair in zip(self.candidates, blend.weights.tolist(), strict=True) if pair[1]]

    def table(self, blend: Blend) -> pd.DataFrame:
        """A row for each candidate."""
        oof = self.out_of_fold
        metric = self.scorer.selection_metric
        columns = {
            "learner": [candidate.learner.name for candidate in self.candidates],
            "steps": [candidate.steps for candidate in self.candidates],
            "weight": blend.weights,
            metric: self.scorer.score(metric, oof.predictions, oof.y, oof.weights),
        }
        return pd.DataFrame(columns)

    def _loss(self, predictions: np.ndarray) -> float:
        """Decisions go by the loss, which is steadier than a metric that counts errors."""
        oof = self.out_of_fold
        return float(self.scorer.cost(self.scorer.default_metric, predictions, oof.y, oof.weights))

    def _may_enter(self, sample: Sample, among: np.ndarray | bool) -> np.ndarray:
        is_logged = among & np.array([candidate.job.preprocessing.logs_response for candidate in self.candidates])
        if is_logged.any() and (is_close := _have_small_relative_errors(*sample) & is_logged).any():
            return is_close
        return np.broadcast_to(among, len(self.candidates))


@np.errstate(all="ignore")  # a candidate may predict zero or less
def _have_small_relative_errors(predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Which candidates get the ratios right, if the response spans many orders of magnitude.

    The loss then sees only the largest rows, and the least weight on any other candidate would swamp the small ones.
    """
    counted = weights > 0
    logs = np.log(y[counted])
    if not counted.any() or np.ptp(np.quantile(logs, [0.1, 0.9], axis=0), axis=0).min() < np.log(WIDE_RANGE):
        return np.zeros(len(predictions), bool)
    errors = np.sqrt(((np.log(predictions[:, counted]) - logs) ** 2).mean((1, 2)))
    return errors <= min(MAX_LOG_ERROR * logs.std(0).min(), 1.5 * np.fmin.reduce(errors))


def build_ensemble(
    chosen: Iterable[tuple[Candidate, float]], shift: np.ndarray
) -> tuple[Ensemble, Termination[np.ndarray]]:
    """The chosen candidates' networks from every fold of their stages, and how they ended."""
    ensembles = []
    weights = []
    terminations = []
    for (trials, position), weight in chosen:
        folds = len(trials.out_of_fold.folds)
        for fold in range(folds):
            ensemble, termination = trials.ensemble(position, fold)
            ensembles.append(ensemble)
            weights.append(weight / folds)
            terminations.append(termination)
    whole = average(ensembles, weights)
    termination = Termination(*map(np.concatenate, zip(*terminations, strict=True)))
    members = []
    for group in whole.groups:  # those that share a preprocessor stand together, as in the model file
        preprocessor = _shifted(whole.members[group[0]].preprocessor, shift)
        members += [replace(whole.members[position], preprocessor=preprocessor) for position in group]
    order = np.concatenate(whole.groups)
    return Ensemble(tuple(members), whole.weights[order]), termination.take(order)


def _shifted(preprocessor: Preprocessor, shift: np.ndarray) -> Preprocessor:
    response = preprocessor.response
    return replace(preprocessor, response=replace(response, center=response.center + shift[: len(response.center)]))
