"""The entries of all stages in one pool, and the blend of them that predicts the held-out rows best."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxnn.core.types import Termination
from jaxnn.ensemble.member import Members
from jaxnn.learners.mlp import Candidate
from jaxnn.selection.trials import Trials

ROUNDS = 16
MANY_MAGNITUDES = 200  # the ratio of the ninth decile to the first
CLOSE = 0.25  # of the deviation of the response's logarithm
OUTGROWN = 0.025  # of the loss, by which a later stage must lead to shut an entry out
MOST_ROWS_TO_CHOOSE_ON = 50_000
MOST_CELLS_TO_CHOOSE_ON = 150_000  # rows × width


class Entry(NamedTuple):
    """A candidate at one of its stopping points."""

    trials: Trials
    position: int  # among the stage's entries

    @property
    def candidate(self) -> Candidate:
        return self.trials.candidates[self.trials.owners[self.position]]

    @property
    def snapshot(self) -> int:
        return self.position - int(np.searchsorted(self.trials.owners, self.trials.owners[self.position]))

    @property
    def is_last(self) -> bool:
        return self.snapshot + 1 >= self.candidate.snapshots

    @property
    def steps(self) -> int:
        return int(self.trials.termination.steps[self.trials.first_fit[self.position]])


class Blend(NamedTuple):
    shares: np.ndarray  # of each entry
    shift: np.ndarray  # of the prediction


class Pool:
    """The entries, of stages with the same folds, that predict every held-out row."""

    def __init__(self, stages: Sequence[Trials]) -> None:
        self.stack = stages[0].stack
        self.entries: list[Entry] = []
        held_out = []
        for trials in stages:
            own = trials.held_out()
            (usable,) = np.nonzero(np.isfinite(own).all((1, 2)))
            self.entries += [Entry(trials, position) for position in usable.tolist()]
            held_out.append(own[usable])
        self.held_out = np.concatenate(held_out)
        self._stages = np.repeat(np.arange(len(stages)), list(map(len, held_out)))
        sample = self.stack.sample
        # Decisions go by the loss, which is steadier than a metric that counts errors.
        self.losses = sample.scorer.cost(sample.scorer.default_metric, self.held_out, self.stack.y, self.stack.weights)

    def ranked(self) -> list[Entry]:
        """From the lowest loss up."""
        return [self.entries[position] for position in np.argsort(self.losses, kind="stable")]

    def loss(self, entry: Entry) -> float:
        return float(self.losses[self.entries.index(entry)])

    def blend(self, among: np.ndarray) -> Blend:
        """The blend that serves the positions `among` best.

        This is greedy selection with replacement (Caruana et al. 2004): each round adds the entry that most improves
        the average. Taking an early snapshot is how training stops early.
        """
        most = min(MOST_ROWS_TO_CHOOSE_ON, MOST_CELLS_TO_CHOOSE_ON // self.held_out.shape[-1] + 1000)
        among = among[:: -(-len(among) // most)]
        sample = self.stack.sample
        scorer = sample.scorer
        held_out = self.held_out[:, among]
        y = self.stack.y[among]
        weights = self.stack.weights[among]
        (allowed,) = np.nonzero(self._may_enter(held_out, y, weights))
        held_out = held_out[allowed]
        # The loss settles ties, which are common in a score that counts errors.
        metrics = list(dict.fromkeys([scorer.default_metric, sample.metric]))
        counts = np.zeros(len(self.entries))
        total = np.zeros_like(held_out[0])
        for size in range(1, ROUNDS + 1):
            with_each = (total + held_out) / size
            best = np.lexsort([scorer.cost(metric, with_each, y, weights) for metric in metrics])[0]
            counts[allowed[best]] += 1
            total += held_out[best]
        width = scorer.family.width
        shift = np.zeros(total.shape[-1])
        if weights.any():
            shift[:width] = scorer.family.correction((y[:, :width] - total[:, :width] / ROUNDS).T, weights)
        return Blend(counts / ROUNDS, shift)

    def _may_enter(self, held_out: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        is_logged = np.array([entry.candidate.preparation.logs_response for entry in self.entries])
        if is_logged.any() and (is_close := _are_close_at_every_size(held_out, y, weights) & is_logged).any():
            return is_close
        scorer = self.stack.sample.scorer
        losses = scorer.cost(scorer.default_metric, held_out, y, weights)
        best = losses.argmin()
        # A weak entry steadies one fold's network, but the model has the other folds' networks for that.
        is_earlier = self._stages < self._stages[best]
        return ~(is_earlier & (losses > losses[best] + OUTGROWN * abs(losses[best])))

    def cross_fitted(self) -> np.ndarray:
        """Each fold, as the blend that the other folds choose predicts it."""

        def choose(among: np.ndarray, scored: np.ndarray) -> np.ndarray:
            shares, shift = self.blend(among)
            return np.tensordot(shares, self.held_out[:, scored], 1) + shift

        return self.stack.cross_fit(choose)

    def table(self, chosen: Blend) -> pd.DataFrame:
        """A row for each entry."""
        stack = self.stack
        metric = stack.sample.metric
        tried = pd.DataFrame([entry.candidate.words for entry in self.entries])
        tried["steps"] = [entry.steps for entry in self.entries]
        tried["share"] = chosen.shares
        tried[metric] = stack.sample.scorer.score(metric, self.held_out, stack.y, stack.weights)
        return tried


@np.errstate(all="ignore")  # an entry may predict zero or less
def _are_close_at_every_size(held_out: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Which entries get the ratios right, if the response spans many magnitudes.

    The loss then sees only the largest rows, and the least share of any other entry would swamp the small ones.
    """
    counted = weights > 0
    logs = np.log(y[counted])
    if not counted.any() or np.ptp(np.quantile(logs, [0.1, 0.9], axis=0), axis=0).min() < np.log(MANY_MAGNITUDES):
        return np.zeros(len(held_out), bool)
    errors = np.sqrt(((np.log(held_out[:, counted]) - logs) ** 2).mean((1, 2)))
    return errors <= min(CLOSE * logs.std(0).min(), 1.5 * np.fmin.reduce(errors))


def gather(
    shares: Iterable[tuple[Entry, float]], shift: np.ndarray
) -> tuple[tuple[Members, ...], Termination[np.ndarray]]:
    """The entries' networks from every fold of their stages, grouped by shape and encoding, and how they ended."""
    alike = defaultdict(list)
    for (trials, position), share in shares:
        folds = len(trials.stack.folds)
        for fold in range(folds):
            members, fits = trials.members(position, fold, share / folds)
            alike[members.network, members.preprocessor].append((members, trials.termination.take(fits)))
    ensemble = []
    for group in alike.values():
        first, _ = group[0]
        center = first.preprocessor.response.center + shift[: first.network.family.width]
        response = replace(first.preprocessor.response, center=center)
        joined = replace(
            first,
            preprocessor=replace(first.preprocessor, response=response),
            points=np.concatenate([members.points for members, _ in group]),
            shares=np.concatenate([members.shares for members, _ in group]),
            objectives=np.concatenate([members.objectives for members, _ in group]),
        )
        ensemble.append(joined)
    terminations = [termination for group in alike.values() for _, termination in group]
    return tuple(ensemble), Termination(*map(np.concatenate, zip(*terminations, strict=True)))
