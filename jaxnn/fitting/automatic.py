"""The automatic model: many unlike networks on the same folds, blended by their held-out predictions."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jaxnn.core.engine.train import Status
from jaxnn.errors import SettingError
from jaxnn.fitting.assess import assess
from jaxnn.fitting.candidates import Candidate
from jaxnn.fitting.held_out import Stack
from jaxnn.fitting.plan import Part, Plan
from jaxnn.fitting.recipes import automatic_candidates
from jaxnn.fitting.record import record
from jaxnn.fitting.runner import Runner
from jaxnn.fitting.sample import take_sample
from jaxnn.fitting.settings import Settings
from jaxnn.fitting.sweep import report_divergence
from jaxnn.fitting.task import Result
from jaxnn.results.fitted import Fitted, HeldOut, Members

ROUNDS = 16
MOST_ROWS_TO_CHOOSE_ON = 50_000


class Pool:
    """Collects the *entries* that a blend can take: each candidate at each of its snapshots, over all folds."""

    def __init__(self, stack: Stack, candidates: Sequence[Candidate]) -> None:
        self.stack, self.candidates = stack, candidates
        snapshots = [max(candidate.snapshots, 1) for candidate in candidates]
        self.owners = np.repeat(np.arange(len(candidates)), snapshots)
        self.totals = stack.empty(len(self.owners))
        self.networks: dict[tuple[int, int], list[Result]] = defaultdict(list)  # by entry and fold; none diverged
        self.statuses: list[int] = []

    def __call__(self, fold: int, part: Part, result: Result) -> None:
        entries = np.concatenate([np.flatnonzero(self.owners == candidate) for candidate in part.candidates])
        self.statuses.extend(result.status[:: len(entries) // len(part.candidates)])
        for lane in np.flatnonzero(result.status != Status.DIVERGED):
            self.totals[entries[lane], self.stack.folds[fold]] += result.held_out[lane]
            network = Result(*(a[lane : lane + 1] for a in result._replace(held_out=result.held_out[:, :0].copy())))
            self.networks[entries[lane], fold].append(network)

    def outputs(self) -> np.ndarray:
        """(entries, stack, outputs), each the mean of its starts. NaN in a fold where all of them diverged."""
        counts = [[len(self.networks[e, f]) for f in range(len(self.stack.folds))] for e in range(len(self.owners))]
        return self.stack.means(self.totals, np.array(counts))


def fit_automatic(formula: str, table: pd.DataFrame, settings: Settings) -> tuple[Fitted, HeldOut]:
    if settings.get("folds", 5) is None:
        raise SettingError("The automatic model needs folds, but folds=None. Give folds=5, or give hidden and decay.")
    sample = take_sample(formula, table, settings)
    stack, candidates, runner = Stack(sample), automatic_candidates(settings, sample), Runner(settings)
    plan = Plan(sample, sample.folds, candidates, keeps_all=True)
    runner.run(plan, "Fitting", pool := Pool(stack, candidates))
    outputs = pool.outputs()
    (entries,) = np.nonzero(np.isfinite(outputs).all((1, 2)))
    report_divergence(np.array(pool.statuses), len(entries) > 0)

    outputs, everywhere = outputs[entries], np.arange(len(stack.rows))
    shares, shift = blend(stack, outputs, everywhere)

    def choose(among: np.ndarray, scored: np.ndarray) -> np.ndarray:
        shares, shift = blend(stack, outputs, among)
        return np.tensordot(shares, outputs[:, scored], 1) + shift

    network = stack.cross_fit(choose)
    tried = pd.DataFrame([candidates[owner].settings for owner in pool.owners[entries]])
    tried = tried.assign(steps=[int(pool.networks[entry, 0][0].steps[0]) for entry in entries.tolist()], share=shares)
    tried[sample.metric] = sample.scorer.score(sample.metric, outputs, stack.y, stack.weights)
    assessment = assess(stack, network, stack.cross_fit_best(outputs[tried["recipe"] == "linear"]))
    ensemble, kept = _gather(plan, pool, entries[shares > 0], shares[shares > 0], shift)
    training = record(sample, settings, {}, tried, runner.lanes, kept)
    return Fitted(sample.design, sample.scorer, ensemble, False, training, assessment), stack.by_row(network)


def blend(stack: Stack, outputs: np.ndarray, among: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each entry's share, and a shift of the response, chosen at the positions `among`.

    This is greedy selection with replacement (Caruana et al. 2004): each round adds the entry that most improves the
    average. Taking an early snapshot is how training stops early.
    """
    among, scorer = among[:: -(-len(among) // MOST_ROWS_TO_CHOOSE_ON)], stack.sample.scorer
    outputs, y, weights = outputs[:, among], stack.y[among], stack.weights[among]
    # The loss settles ties, which are common in a score that counts errors.
    metrics = list(dict.fromkeys([scorer.default_metric, stack.sample.metric]))
    counts, total = np.zeros(len(outputs)), np.zeros_like(y)
    for size in range(1, ROUNDS + 1):
        trials = (total + outputs) / size
        best = np.lexsort([scorer.cost(metric, trials, y, weights) for metric in metrics])[0]
        counts[best] += 1
        total += outputs[best]
    shift = np.zeros(y.shape[1])
    if isinstance(scorer.loss, float) and weights.any():
        # A quantile learned from the training rows' own residuals lies too near the middle for new rows.
        shift = np.quantile(y - total / ROUNDS, scorer.loss, axis=0, weights=weights, method="inverted_cdf")
    return counts / ROUNDS, shift


def _gather(
    plan: Plan, pool: Pool, entries: np.ndarray, shares: np.ndarray, shift: np.ndarray
) -> tuple[tuple[Members, ...], Result]:
    """The chosen entries' networks from every fold, grouped by shape and encoding."""
    groups: dict[Any, list[tuple[Result, float]]] = defaultdict(list)
    for entry, share in zip(entries, shares, strict=True):
        candidate = pool.candidates[pool.owners[entry]]
        for fold in range(len(plan.folds)):
            starts = pool.networks[entry, fold]
            key = candidate.network, plan.encoding(fold, candidate)
            groups[key] += [(network, share / len(starts) / len(plan.folds)) for network in starts]
    ensemble, results = [], []
    for (net, encoding), group in groups.items():
        networks, weights = zip(*group, strict=True)
        joined = Result.join(networks)
        results.append(joined._replace(points=joined.points[:, :0]))  # their lengths differ between groups
        shifted = replace(encoding, response_center=encoding.response_center + shift)
        ensemble.append(Members(net, shifted, joined.points, np.array(weights), joined.objective))
    return tuple(ensemble), Result.join(results)
