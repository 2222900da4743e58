"""The search for the automatic model, in stages on the same folds.

It spends a little on each kind of network, then gives groupings, width and steps to the kind that leads, for as long
as they pay. All that was trained may enter the blend.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from jaxnn.errors import SettingError
from jaxnn.fitting.blend import Blend, Entry, Pool, gather
from jaxnn.fitting.candidates import Candidate
from jaxnn.fitting.discovery import find_groupings
from jaxnn.fitting.recipes import Recipe
from jaxnn.fitting.repertoire import NARROW, Repertoire
from jaxnn.fitting.sample import Sample
from jaxnn.fitting.search import Conclusion, Stage
from jaxnn.fitting.settings import Settings
from jaxnn.fitting.trials import Trials
from jaxnn.results.ensemble import Members
from jaxnn.tables.folds import Fold

WIDE = 128  # units
GROWTH = 2.5  # of the steps, from one stage to the next
MOST_GROWN = 3  # recipes
FEWEST_ROWS_TO_GROW = 400
MOST_STEPS = 4000  # but for very many rows
CLEAN = 0.5  # of the linear models' loss: deep ones that save as much have little noise to fear
WORTH_GROWING = 0.05  # of the linear models' loss, which the deep ones must save
WORTH_GOING_ON = 0.04  # of the loss, which the last stage must have saved
REFIT_STARTS = 4  # of a deep network, in place of the folds' several


class AutomaticSearch:
    def __init__(self, sample: Sample, settings: Settings) -> None:
        if not sample.folds:
            raise SettingError(
                "The automatic model needs folds, but folds=None. Give folds=5, or give hidden and decay."
            )
        self.sample = sample
        self.repertoire = Repertoire(sample, settings)
        self.groupings = self.repertoire.levels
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
        ensemble, ending = gather(shares, chosen.shift)
        fold_networks: tuple[Members, ...] = ()
        if self.refits:
            fold_networks = ensemble
            ensemble, ending = gather(_refitted(shares, done[-1]), chosen.shift)
            ensemble = tuple(replace(members, fold=None) for members in ensemble)
        tried = pool.table(chosen)
        is_looked_up = any(getattr(members.network, "groupings", 0) for members in ensemble)
        names = [" × ".join(axis.name for axis in grouping) for grouping in self.groupings]
        return Conclusion(
            ensemble,
            ending,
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
        return self.repertoire.is_screened or _kind(pool.ranked()[0]) == "lasso"

    def _grow(self) -> Iterator[Stage]:
        """The leading recipes again, with the groupings that the first round missed, and wider if it was cramped."""
        repertoire = self.repertoire
        effort = repertoire.effort
        pool = Pool(self._done)
        deep = [entry for entry in pool.ranked() if isinstance(entry.candidate.init, Recipe)]
        linear = [pool.loss(entry) for entry in pool.ranked() if _kind(entry) in ("linear", "log-linear")]
        if not deep or not linear:
            return
        leader = deep[0]
        found = find_groupings(leader, repertoire.axes, known=repertoire.levels)
        lead = _gain(linear[0], pool.loss(leader))
        wants_more = lead > CLEAN or effort > 1 or (_recipe(leader).is_free and leader.is_last)
        is_cramped = wants_more and lead > WORTH_GROWING / effort**2
        if not found and not is_cramped:
            return
        self.groupings += found + tuple(one for one in repertoire.repeated_numbers if one not in found)
        recipes = list(dict.fromkeys(map(_recipe, deep)))
        units = NARROW
        if is_cramped:
            recipes.sort(key=lambda recipe: not recipe.is_free)
            units = WIDE
        steps = GROWTH * leader.candidate.dials.max_steps / _recipe(leader).length
        grown = recipes[: min(math.ceil(effort), MOST_GROWN)]
        yield self._stage("Growing", [repertoire.deep(recipe, units, steps, self.groupings) for recipe in grown])

        before = pool.losses.min()
        pool = Pool(self._done)
        leader = pool.ranked()[0]
        rows = len(self.sample)
        longer = min(GROWTH * steps, effort * max(min(rows / 4, MOST_STEPS), rows / 40))
        is_gaining = leader.is_last and _gain(before, pool.loss(leader)) > WORTH_GOING_ON / effort**2
        # What new groupings gain says nothing of steps. Those pay where there is little noise, or many rows.
        gains_by_steps = not found or _gain(linear[0], pool.loss(leader)) > CLEAN or steps < rows / 100
        if is_gaining and gains_by_steps and longer > 1.5 * steps:
            yield self._stage("Lengthening", [repertoire.deep(_recipe(leader), units, longer, self.groupings)])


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
