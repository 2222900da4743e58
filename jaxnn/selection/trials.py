"""The one collector of results: all that a stage's lanes have shown."""

from collections import defaultdict

import numpy as np

from jaxnn._utils.messages import warn
from jaxnn.core.types import Status, Termination
from jaxnn.ensemble.member import Members
from jaxnn.ensemble.out_of_fold import Stack
from jaxnn.errors import TrainingError
from jaxnn.selection.plan import Cut, Plan, Result

ADVICE = "Lower learning_rate, raise decay, leave scale=True, or use the default solver."

FAR_ABOVE = 3  # times the lowest objective


class Trials:
    """An *entry* is a candidate at one of its snapshots, and a *fit* is one restart of an entry in one fold.

    Attributes:
        owners: Each entry's position among the stage's candidates.
        ending, scores: Of each fit, by entry, then fold, then restart. Scores are there if the stage asks for them.
    """

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.candidates = plan.stage.candidates
        self.stack = Stack(plan.sample, plan.stage.folds)
        folds = len(plan.stage.folds)
        snapshots = [max(candidate.snapshots, 1) for candidate in self.candidates]
        self.owners = np.repeat(np.arange(len(self.candidates)), snapshots)
        self._first_entry = np.cumsum([0, *snapshots])
        self.restarts = np.array([candidate.restarts for candidate in self.candidates])[self.owners]
        self.first_fit = folds * np.cumsum([0, *self.restarts])

        fits = self.first_fit[-1]
        self.termination = Termination(np.zeros(fits), np.zeros(fits, int), np.zeros(fits, int), np.zeros(fits))
        self.scores = {name: np.zeros(fits) for name in plan.sample.scorer.names if plan.stage.scores_lanes}
        self.points: dict[int, np.ndarray] = {}
        self.curves: dict[int, np.ndarray] = {}
        self._totals = self.stack.empty(len(self.owners))
        self._counts = np.zeros((len(self.owners), folds))
        self.null_losses = np.zeros(self._counts.shape)
        self._waiting: dict[tuple[int, int], dict[int, np.ndarray]] = defaultdict(dict)

    def add(self, fold: int, cut: Cut, result: Result) -> None:
        snapshots = len(result.points) // len(cut.candidates)
        entries = (self._first_entry[cut.candidates, None] + np.arange(snapshots)).ravel()
        fits = self.first_fit[entries] + fold * self.restarts[entries] + cut.restarts.repeat(snapshots)
        for whole, part in zip(self.termination, result.termination, strict=True):
            whole[fits] = part
        rows = self.stack.folds[fold]
        for name, column in self.scores.items():
            column[fits] = self.plan.sample.scorer.score(
                name, result.held_out, self.stack.y[rows], self.stack.weights[rows]
            )
        if self.plan.stage.keeps_points:
            self.points.update(zip(fits.tolist(), result.points, strict=True))
            self.curves.update(zip(fits.tolist(), result.curves, strict=True))
        self.null_losses[entries, fold] = result.null_loss
        for entry, fit, held_out in zip(entries.tolist(), fits.tolist(), result.held_out, strict=True):
            self._waiting[entry, fold][fit] = held_out
            if len(self._waiting[entry, fold]) == self.restarts[entry]:
                self._combine(entry, fold, self._waiting.pop((entry, fold)))

    def _combine(self, entry: int, fold: int, held_out: dict[int, np.ndarray]) -> None:
        """Once all of an entry's restarts in a fold are there."""
        candidate = self.candidates[self.owners[entry]]
        fits = self.fits_of(entry, fold)
        if len(fits) > 1 and not candidate.snapshots and candidate.preparation.watched is None:
            has_stalled = _has_stalled(self.termination.take(fits), self.null_losses[entry, fold])
            self.termination.status[fits[has_stalled]] = Status.STALLED
        for fit in fits[self._votes(entry, fits)].tolist():
            self._totals[entry, self.stack.folds[fold]] += held_out[fit]
            self._counts[entry, fold] += 1

    def _votes(self, entry: int, fits: np.ndarray) -> np.ndarray:
        """Which of an entry's restarts in one fold predict."""
        status = self.termination.status[fits]
        is_sound = (status != Status.DIVERGED) & (status != Status.STALLED)
        if self.candidates[self.owners[entry]].combine == "average":
            return is_sound
        return is_sound & (
            np.arange(len(fits)) == np.where(is_sound, self.termination.objective[fits], np.inf).argmin()
        )

    @property
    def is_complete(self) -> np.ndarray:
        """Which entries have a start that did not diverge in every fold."""
        return self._counts.min(1) > 0

    def held_out(self) -> np.ndarray:
        """(entries, stack, width), each with its restarts combined. NaN in a fold where all of them diverged."""
        counts = np.repeat(self._counts, [rows.stop - rows.start for rows in self.stack.folds], axis=1)
        return self._totals / np.where(counts, counts, np.nan)[..., None]

    def fits_of(self, entry: int, fold: int) -> np.ndarray:
        return self.first_fit[entry] + fold * self.restarts[entry] + np.arange(self.restarts[entry])

    def members(self, entry: int, fold: int, share: float = 1.0) -> tuple[Members, np.ndarray]:
        """The networks of an entry in a fold that did not diverge, dividing `share` among them; and their fits."""
        candidate = self.candidates[self.owners[entry]]
        fits = self.fits_of(entry, fold)
        fits = fits[self.termination.status[fits] != Status.DIVERGED]
        votes = self._votes(entry, fits)
        points = candidate.network.freed(np.array([self.points[fit] for fit in fits.tolist()]))
        preprocessor = self.plan.preprocessor(fold, candidate.preparation)
        shares = share * votes / votes.sum()
        return Members(
            candidate.network.free, preprocessor, points, shares, self.termination.objective[fits], fold
        ), fits

    def report_divergence(self, candidates: int | None = None) -> None:
        """Warns if lanes of the first `candidates` diverged, and raises if those left are of no use."""
        entries = self._first_entry[-1 if candidates is None else candidates]
        is_last_snapshot = np.isin(np.arange(entries) + 1, self._first_entry)
        is_lane = np.repeat(is_last_snapshot, np.diff(self.first_fit[: entries + 1]))
        diverged = self.termination.status[: len(is_lane)][is_lane] == Status.DIVERGED
        account = f"{diverged.sum():,} of {len(diverged):,} fits diverged"
        if not self.is_complete[:entries].any():
            raise TrainingError(f"{account}, which leaves no model. {ADVICE}")
        if diverged.any():
            warn(f"{account} and were left out. {ADVICE}")


def _has_stalled(termination: Termination[np.ndarray], null_loss: float) -> np.ndarray:
    """Which starts ended where they would spoil the average: with several times the best one's objective, or at rest
    with hardly any of its gain over no signal at all. A flat stretch of the objective passes for a minimum.
    """
    lowest = np.fmin.reduce(termination.objective)
    gain = null_loss - lowest
    if not gain > 0:
        return np.zeros(len(termination.objective), bool)
    lost = (termination.objective - lowest) / gain
    is_far_above = (lowest > 0) & (termination.objective > FAR_ABOVE * lowest) & (lost > 0.02)
    is_at_rest = (termination.status == Status.CONVERGED) & (lost > 0.9) & (gain > 0.05 * abs(null_loss))
    return is_far_above | is_at_rest
