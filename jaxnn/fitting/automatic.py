"""The search for the automatic model: many unlike networks on the same folds, blended by their held-out predictions."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxnn.core.ending import Ending
from jaxnn.errors import SettingError
from jaxnn.fitting.held_out import Stack
from jaxnn.fitting.recipes import automatic_candidates
from jaxnn.fitting.sample import Sample
from jaxnn.fitting.search import Conclusion, Stage
from jaxnn.fitting.settings import Settings
from jaxnn.fitting.trials import Trials
from jaxnn.results.ensemble import Members

ROUNDS = 16
MOST_ROWS_TO_CHOOSE_ON = 50_000


class Blend(NamedTuple):
    shares: np.ndarray  # of each entry
    shift: np.ndarray  # of the prediction


class AutomaticSearch:
    def __init__(self, sample: Sample, settings: Settings) -> None:
        if not sample.folds:
            raise SettingError(
                "The automatic model needs folds, but folds=None. Give folds=5, or give hidden and decay."
            )
        self.sample = sample
        self.settings = settings

    def next_stage(self, done: Sequence[Trials]) -> Stage | None:
        if done:
            return None
        return Stage("Fitting", automatic_candidates(self.settings, self.sample), self.sample.folds, keeps_points=True)

    def conclude(self, done: Sequence[Trials]) -> Conclusion:
        (trials,) = done
        trials.report_divergence()
        stack = trials.stack
        held_out = trials.held_out()
        (entries,) = np.nonzero(np.isfinite(held_out).all((1, 2)))
        held_out = held_out[entries]
        chosen = blend(stack, held_out, np.arange(len(stack.rows)))

        def choose(among: np.ndarray, scored: np.ndarray) -> np.ndarray:
            shares, shift = blend(stack, held_out, among)
            return np.tensordot(shares, held_out[:, scored], 1) + shift

        tried = pd.DataFrame([trials.candidates[owner].words for owner in trials.owners[entries]])
        tried["steps"] = trials.ending.steps[trials.first_fit[entries]]
        tried["share"] = chosen.shares
        tried[self.sample.metric] = self.sample.scorer.score(self.sample.metric, held_out, stack.y, stack.weights)
        ensemble, ending = _gather(trials, entries, chosen)
        linear = stack.cross_fit_best(held_out[tried["recipe"] == "linear"])
        return Conclusion(ensemble, ending, network=stack.cross_fit(choose), linear=linear, tried=tried)


def blend(stack: Stack, held_out: np.ndarray, among: np.ndarray) -> Blend:
    """The blend of the entries that serves the positions `among` best.

    This is greedy selection with replacement (Caruana et al. 2004): each round adds the entry that most improves the
    average. Taking an early snapshot is how training stops early.
    """
    among = among[:: -(-len(among) // MOST_ROWS_TO_CHOOSE_ON)]
    scorer = stack.sample.scorer
    held_out = held_out[:, among]
    y = stack.y[among]
    weights = stack.weights[among]
    # The loss settles ties, which are common in a score that counts errors.
    metrics = list(dict.fromkeys([scorer.default_metric, stack.sample.metric]))
    counts = np.zeros(len(held_out))
    total = np.zeros_like(held_out[0])
    for size in range(1, ROUNDS + 1):
        with_each = (total + held_out) / size
        best = np.lexsort([scorer.cost(metric, with_each, y, weights) for metric in metrics])[0]
        counts[best] += 1
        total += held_out[best]
    width = scorer.family.width
    shift = np.zeros(total.shape[-1])
    if weights.any():
        shift[:width] = scorer.family.correction((y[:, :width] - total[:, :width] / ROUNDS).T, weights)
    return Blend(counts / ROUNDS, shift)


def _gather(trials: Trials, entries: np.ndarray, chosen: Blend) -> tuple[tuple[Members, ...], Ending[np.ndarray]]:
    """The chosen entries' networks from every fold, grouped by shape and encoding."""
    folds = len(trials.stack.folds)
    alike = defaultdict(list)
    for position in np.flatnonzero(chosen.shares):
        for fold in range(folds):
            members, fits = trials.members(entries[position], fold, chosen.shares[position] / folds)
            alike[members.network, members.encoding].append((members, fits))
    ensemble = []
    for (net, encoding), group in alike.items():
        response = replace(encoding.response, center=encoding.response.center + chosen.shift[: net.family.width])
        joined = Members(
            net,
            replace(encoding, response=response),
            points=np.concatenate([members.points for members, _ in group]),
            shares=np.concatenate([members.shares for members, _ in group]),
            objectives=np.concatenate([members.objectives for members, _ in group]),
            fold=group[0][0].fold,
        )
        ensemble.append(joined)
    kept = np.concatenate([fits for group in alike.values() for _, fits in group])
    return tuple(ensemble), trials.ending.take(kept)
