"""The search for the automatic model, in stages on the same folds.

It spends a little on each kind of network, then gives groupings, width and steps to the kind that leads, for as long
as they pay. All that was trained may enter the blend.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxnn.data.splits import Fold
from jaxnn.ensemble.member import Members
from jaxnn.errors import SettingError
from jaxnn.learners.deep import NARROW, Recipe, Repertoire
from jaxnn.learners.mlp import Candidate
from jaxnn.selection.blend import Blend, Entry, Pool, gather
from jaxnn.selection.cross_search import find_groupings
from jaxnn.selection.search import Conclusion, Stage
from jaxnn.selection.settings import Settings
from jaxnn.selection.setup import Sample
from jaxnn.selection.trials import Trials

WIDE = 128  # units
GROWTH = 2.5  # of the steps, from one stage to the next
MOST_GROWN = 3  # recipes
FEWEST_ROWS_TO_GROW = 400
MOST_STEPS = 4000  # but for very many rows
CLEAN = 0.5  # of the linear models' loss: deep ones that save as much have little noise to fear
WORTH_GROWING = 0.05  # of the linear models' loss, which the deep ones must save
WORTH_GOING_ON = 0.04  # of the loss, which the last stage must have saved
REFIT_STARTS = 4  # of a deep network, in place of the folds' several


class _Growth(NamedTuple):
    """What the stage that grew the leaders tried, and the lowest losses before it."""

    units: int
    steps: float
    has_new_groupings: bool
    loss_before: float
    linear_loss: float


class AutomaticSearch:
    def __init__(self, sample: Sample, settings: Settings) -> None:
        if not sample.folds:
            raise SettingError(
                "The automatic model needs folds, but folds=None. Give folds=5, or give hidden and decay."
            )
        self.sample = sample
        self.repertoire = Repertoire(sample, settings)
        self.groupings = self.repertoire.inputs.levels
        self.refits = not sample.trains_on_every_row
        self._done: Sequence[Trials] = ()
        self._stages = self._plan()

    def next_stage(self, done: Sequence[Trials]) -> Stage | None:
        self._done = done
        return next(self._stages, None)

    def conclude(self, done: Sequence[Trials]) -> Conclusion:
        pool = Pool(done[:-1] if self.refits else done)
        chosen = _choose(pool)
        shares = _shares(pool, chosen)
        ensemble, termination = gather(shares, chosen.shift)
        fold_networks: tuple[Members, ...] = ()
        if self.refits:
            fold_networks = ensemble
            ensemble, termination = gather(_refitted(shares, done[-1]), chosen.shift)
            ensemble = tuple(replace(members, fold=None) for members in ensemble)
        tried = pool.table(chosen)
        is_looked_up = any(getattr(members.network, "categorical", 0) for members in ensemble)
        names = [" × ".join(axis.name for axis in grouping) for grouping in self.groupings]
        return Conclusion(
            ensemble,
            termination,
            network=pool.cross_fitted(),
            linear=pool.stack.cross_fit_best(pool.held_out[tried["recipe"] == "linear"]),
            tried=tried,
            fold_networks=fold_networks,
            notes={"Vectors": ", ".join(names)} if is_looked_up else {},
        )

    def _plan(self) -> Iterator[Stage]:
        """Goes on after each stage once it is among those done."""
        repertoire = self.repertoire
        yield self._stage("Fitting", repertoire.first_round())
        self._done[0].report_divergence()
        if self._may_be_sparse(Pool(self._done)):
            yield self._stage("Screening", repertoire.screened())
        elif len(self.sample) >= FEWEST_ROWS_TO_GROW and repertoire.effort >= 0.5:
            yield from self._grow()
        if self.refits:
            pool = Pool(self._done)
            candidates = dict.fromkeys(entry.candidate for entry, _ in _shares(pool, _choose(pool)))
            every_row = Fold(None, np.arange(len(self.sample)), np.arange(0))
            yield Stage("Refitting", list(map(_for_refit, candidates)), [every_row], keeps_points=True)

    def _stage(self, title: str, candidates: Sequence[Candidate]) -> Stage:
        return Stage(title, candidates, self.sample.folds, keeps_points=True)

    def _may_be_sparse(self, pool: Pool) -> bool:
        return self.repertoire.inputs.is_screened or _kind(pool.ranked()[0]) == "lasso"

    def _grow(self) -> Iterator[Stage]:
        """The leading recipes again, with the groupings that the first round missed, and wider if it was cramped."""
        inputs = self.repertoire.inputs
        effort = self.repertoire.effort
        pool = Pool(self._done)
        deep = [entry for entry in pool.ranked() if isinstance(entry.candidate.init, Recipe)]
        linear = [pool.loss(entry) for entry in pool.ranked() if _kind(entry) in ("linear", "log-linear")]
        if not deep or not linear:
            return
        leader = deep[0]
        found = find_groupings(leader, inputs.axes, known=inputs.levels)
        is_cramped = self._is_cramped(leader, lead=_gain(linear[0], pool.loss(leader)))
        if not found and not is_cramped:
            return
        self.groupings += found + tuple(one for one in inputs.repeated_numbers if one not in found)
        recipes = list(dict.fromkeys(map(_recipe, deep)))
        units = NARROW
        if is_cramped:
            recipes.sort(key=lambda recipe: not recipe.is_free)
            units = WIDE
        steps = GROWTH * leader.candidate.hyperparameters.max_steps / _recipe(leader).length
        grown = recipes[: min(math.ceil(effort), MOST_GROWN)]
        yield self._stage("Growing", [self.repertoire.deep(recipe, units, steps, self.groupings) for recipe in grown])
        yield from self._lengthen(_Growth(units, steps, bool(found), pool.losses.min(), linear[0]))

    def _is_cramped(self, leader: Entry, lead: float) -> bool:
        """Whether a wider network is likely to pay. `lead` is the share of the linear models' loss that it saved."""
        effort = self.repertoire.effort
        wants_more = lead > CLEAN or effort > 1 or (_recipe(leader).is_free and leader.is_last)
        return wants_more and lead > WORTH_GROWING / effort**2

    def _lengthen(self, growth: _Growth) -> Iterator[Stage]:
        """The leader once more with more steps, if it was still gaining when it stopped."""
        effort = self.repertoire.effort
        pool = Pool(self._done)
        leader = pool.ranked()[0]
        loss = pool.loss(leader)
        rows = len(self.sample)
        longer = min(GROWTH * growth.steps, effort * max(min(rows / 4, MOST_STEPS), rows / 40))
        is_gaining = leader.is_last and _gain(growth.loss_before, loss) > WORTH_GOING_ON / effort**2
        # What new groupings gain says nothing of steps. Those pay where there is little noise, or many rows.
        is_clean = _gain(growth.linear_loss, loss) > CLEAN
        gains_by_steps = not growth.has_new_groupings or is_clean or growth.steps < rows / 100
        if is_gaining and gains_by_steps and longer > 1.5 * growth.steps:
            candidate = self.repertoire.deep(_recipe(leader), growth.units, longer, self.groupings)
            yield self._stage("Lengthening", [candidate])


def _kind(entry: Entry) -> str:
    return str(entry.candidate.words["recipe"])


def _recipe(entry: Entry) -> Recipe:
    assert isinstance(entry.candidate.init, Recipe)
    return entry.candidate.init


def _gain(before: float, after: float) -> float:
    return (before - after) / (abs(before) or 1)


def _choose(pool: Pool) -> Blend:
    return pool.blend(np.arange(len(pool.stack.rows)))


def _shares(pool: Pool, chosen: Blend) -> list[tuple[Entry, float]]:
    return [(entry, share) for entry, share in zip(pool.entries, chosen.shares.tolist(), strict=True) if share]


def _for_refit(candidate: Candidate) -> Candidate:
    return replace(candidate, restarts=REFIT_STARTS * candidate.restarts) if candidate.snapshots else candidate


def _refitted(shares: Sequence[tuple[Entry, float]], refit: Trials) -> list[tuple[Entry, float]]:
    """The same stopping points of the same candidates. One whose refit diverged keeps its folds' networks."""
    candidates = list(dict.fromkeys(entry.candidate for entry, _ in shares))
    refitted = []
    for entry, share in shares:
        position = int(np.searchsorted(refit.owners, candidates.index(entry.candidate))) + entry.snapshot
        refitted.append((Entry(refit, position) if refit.is_complete[position] else entry, share))
    return refitted
