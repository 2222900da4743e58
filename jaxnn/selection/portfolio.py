"""The automatic model: an ordered list of unlike learners, and their blend (as in TabRepo, Salinas and Erickson 2024).

`portfolio.csv` lists the networks, as `experiments/accuracy/portfolio.py` chose them. The first stage trains the narrow
ones, as far down the list as `effort` allows. If they underfit, wide ones follow for as long as they pay. Every
decision goes by losses and step counts, never by the clock, so the same call gives the same model.
"""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import resources
from typing import Any

import numpy as np
import pandas as pd

from jaxnn.core.optim.adamw import Regularization
from jaxnn.errors import SettingError
from jaxnn.features.base import Axis
from jaxnn.features.crosses import FeatureCross
from jaxnn.features.dataset import Dataset
from jaxnn.features.layout import MAX_ONE_HOT
from jaxnn.learners import screening
from jaxnn.learners.additive import Additive, additive_for_blend
from jaxnn.learners.base import Learner, default_layout
from jaxnn.learners.deep import Deep, trend_reaches
from jaxnn.learners.linear import Lasso, Ridge
from jaxnn.learners.mlp import MLP
from jaxnn.learners.text import OwnEffects, own_effects_layout, text_leads, text_learners
from jaxnn.metrics.cv import cross_fit_best
from jaxnn.selection.blend import ROUNDS, Candidate, Pool, build_ensemble
from jaxnn.selection.cross_search import find_crosses
from jaxnn.selection.repeats import repeated_rows
from jaxnn.selection.runner import Selection, Share, Trainer, Trials
from jaxnn.selection.settings import Settings
from jaxnn.stats.moments import suits_logarithm

Configuration = Mapping[str, Any]  # a row of portfolio.csv

NARROW = 64  # units in each hidden layer of the first stage
PLAINEST = "narrow-15"  # has only steps, and no whitening or input dropout. The special networks are made from it.
SNAPSHOTS = 4
# A network of length 1 trains on 800 · √rows rows: 25 epochs of 1,000 rows, and 2.5 of 100,000.
ROWS_SEEN = 800
MIN_ROWS = 200  # a shorter table takes as many steps as one of this length
# What the lengths of each kind of network add up to. Beyond 1,000 rows or 200 inputs it is gradually less.
NARROW_BUDGET = 7
EXTRA_BUDGET = 2  # of each of the networks "screened", "log" and "paired"
CROSSED_BUDGET = 3.5
WIDE_BUDGET = 12
REPEATS_BUDGET = 4.5  # of wide networks, where rows repeat
# Training must save a share of the loss for more to follow: this over √rows, as a standard error falls.
MIN_GAIN = 0.2
CLEAR_GAIN = 16  # times that: a gain for which the wide networks get their whole budget
MAX_LEVELS = 32  # up to which a category is one-hot encoded for a deep network, and not embedded
MAX_PAIRED = 9  # categories, all of whose pairs are target encoded
SCREENED_INPUTS = 24  # that forward selection keeps of a wide table

# The penalty on the summed loss, rows · λ, which suits a table of any length.
RIDGE_PENALTIES = (1000, 200, 40, 8, 1.6, 0.3, 0.03, 0.003)
SMALL_PENALTIES = (10, 2, 0.4, 0.08)
LASSO_PENALTIES = (1, 0.55, 0.3, 0.16, 0.08, 0.04, 0.015, 0.005)  # times the largest gradient that chance gives
CONSTANT_DECAY = 1000.0  # at which a ridge regression has only its intercept
ROWS_PER_INPUT = 250  # from which one ridge penalty will do. With fewer there are more.
MAX_ONE_HOT_CELLS = 500_000  # rows × levels of one category, in a linear model
MAX_SMALL_CELLS = 50_000  # rows × inputs, beyond which the small networks' steps on all rows cost too much
REFIT_STARTS = 4  # of a deep network, in place of the folds' several


class Portfolio:
    """The learners for one table. `effort` multiplies the training that they get."""

    def __init__(self, dataset: Dataset, settings: Settings) -> None:
        if not dataset.folds:
            raise SettingError(
                "The automatic model needs folds, but folds=None. Give folds=5, or give hidden and decay."
            )
        self.dataset = dataset
        self.rows = len(dataset)
        self.effort = settings.effort or 1.0
        self.restarts = settings.restarts or 1
        self.dtype = str(settings.dtype or "float32")
        self.max_one_hot = int(np.clip(MAX_ONE_HOT_CELLS / self.rows, 12, MAX_ONE_HOT))  # for the linear models
        self.inputs = len(default_layout(dataset, self.max_one_hot))
        # Groups, folds or a time that the user gives say that new rows are really new.
        self.rows_may_repeat = settings.groups is None and settings.has_random_folds
        self.is_skewed = _is_skewed(dataset)
        # The lasso and forward selection keep no signs, so a monotone model has neither.
        self.is_wide = not dataset.design.is_monotone and self.inputs >= max(20, self.rows / 12)

    def first_stage(self) -> list[Learner]:
        """A little of each kind. A new learner joins the automatic model here."""
        options = {"crosses": self._many_levels, "max_one_hot": MAX_LEVELS, "dtype": self.dtype}
        texts = text_learners(self.dataset, min(self.effort, math.sqrt(self.effort)), self.restarts, **options)
        if text_leads(self.dataset):
            return [*texts, *(one for one in self._linear_models() if not isinstance(one, Lasso))]
        return [
            *texts,
            *self._narrow_networks(),
            *self._small_networks(),
            *self._additive_models(),
            *self._linear_models(),
        ]

    def select(self, trainer: Trainer) -> Selection:
        """The blend of all that was trained."""
        pool = self.later_stages(trainer, trainer.cross_validate("Fitting", self.first_stage()))
        if self.rows_may_repeat and (rows := repeated_rows(pool.out_of_fold)) is not None:
            pool = self._with_memorisers(trainer, pool).expecting_repeats(rows)
        blend = pool.best_blend
        chosen = pool.chosen(blend)
        ensemble, termination = build_ensemble(chosen, blend.shift)
        if not self.dataset.trains_on_every_row:
            refitted, termination = build_ensemble(_refit(trainer, chosen), blend.shift)
            ensemble = replace(refitted, before_refit=ensemble)
        learners = [candidate.learner for candidate in pool.candidates]
        is_baseline = np.array([one.name == Ridge.name for one in learners])
        baseline = pool.out_of_fold.take(is_baseline)
        networks = [one.learner for one, _ in chosen if isinstance(one.learner, Deep)]
        crosses = {cross: None for one in networks if not one.encodes_cells for cross in one.crosses}
        names = ", ".join(" × ".join(axis.name for axis in cross) for cross in crosses)
        return Selection(
            ensemble,
            termination,
            out_of_fold=pool.cross_fitted(),
            linear_out_of_fold=cross_fit_best(trainer.scorer, baseline) if is_baseline.any() else None,
            candidates=pool.table(blend),
            blend=[Share(one.learner, one.snapshot, weight) for one, weight in chosen],
            leader=max(chosen, key=lambda pair: pair[1])[0].learner,
            notes={"Embeddings": names} if names else {},
        )

    def deep(self, configuration: Configuration, crosses: tuple[FeatureCross, ...] = ()) -> Deep:
        """A configuration, sized for this table. It embeds `crosses`, beside the columns of many levels."""
        fields = dict(configuration)
        regularization = Regularization(**{name: fields.pop(name) for name in Regularization._fields if name in fields})
        with_muon = fields.pop("optimizer") == "muon"
        batch_size = max(128, 2 ** round(math.log2(35 * self.rows**0.2)))
        if with_muon:  # whose steps cost more, and which loses little by taking fewer
            batch_size *= 2
        steps = fields.pop("length") * ROWS_SEEN * math.sqrt(max(self.rows, MIN_ROWS)) / batch_size
        return Deep(
            hidden=(fields.pop("units"),) * fields.pop("layers"),
            regularization=regularization,
            batch_size=batch_size,
            with_muon=with_muon,
            max_steps=SNAPSHOTS * math.ceil(steps / SNAPSHOTS),
            snapshots=SNAPSHOTS,
            restarts=self.restarts,
            crosses=self._many_levels + crosses,
            max_one_hot=MAX_LEVELS,
            dtype=self.dtype,
            **fields,
        )

    def _affordable(self, configurations: Sequence[Configuration], budget: float) -> list[Configuration]:
        """The start of a list, with lengths that are stretched to add up to this table's share of the budget."""
        budget *= self.effort * max(self.rows / 1000, 1) ** -0.2 * max(self.inputs / 200, 1) ** -0.5
        totals = np.cumsum([configuration["length"] for configuration in configurations])
        last = np.abs(totals - budget).argmin()
        return [{**one, "length": one["length"] * budget / totals[last]} for one in configurations[: last + 1]]

    def later_stages(self, trainer: Trainer, first: Trials) -> Pool:
        """Adds to the first stage any feature crosses that it missed, and wide networks if narrow ones underfit."""
        narrow, wide = read_portfolio()
        first.report_divergence(warns=False)  # the blend does without them, and the user has set none of them
        pool = Pool([first], rounds=round(ROUNDS * math.sqrt(max(self.effort, 1))))
        deep = [candidate for candidate in pool.ranked if isinstance(candidate.learner, Deep)]
        if not deep:
            return pool
        found = find_crosses(deep[0], self._axes, known=self._many_levels)
        underfitting = self._underfitting(pool)
        if found and underfitting <= 1:
            crossed = [self.deep(one, found) for one in self._affordable(narrow, CROSSED_BUDGET)]
            pool = pool.extended(trainer.cross_validate("Crossing", crossed))
            underfitting = self._underfitting(pool)
        if underfitting <= 1:
            return pool
        budget = WIDE_BUDGET * math.sqrt(min(underfitting / CLEAR_GAIN, 1))
        configurations = self._affordable([*_widened_leader(pool), *wide], budget)
        leader = pool.ranked[0].learner
        is_paired = isinstance(leader, Deep) and leader.encodes_cells
        growing = [self._paired(one) if is_paired else self.deep(one, found) for one in configurations]
        for start in range(0, len(growing), 2):  # in pairs, since one alone may just not suit the table
            before = pool.blended_loss
            pool = pool.extended(trainer.cross_validate("Growing", growing[start : start + 2]))
            if self._gain(before, pool.blended_loss) <= 1:
                break
        return pool

    def _with_memorisers(self, trainer: Trainer, pool: Pool) -> Pool:
        """Adds those of the first wide networks that it lacks. They learn repeated rows at least cost to new ones."""
        tried = {one.learner.name for one in pool.candidates if isinstance(one.learner, Deep)}
        _, wide = read_portfolio()
        lacking = [self.deep(one) for one in self._affordable(wide, REPEATS_BUDGET) if one["name"] not in tried]
        return pool.extended(trainer.cross_validate("Growing", lacking)) if tried and lacking else pool

    def _underfitting(self, pool: Pool) -> float:
        """How far the learning curves still fall: the blend's gain in the second half of training."""
        is_early = np.array([2 * one.snapshot < max(one.learner.snapshots, 1) for one in pool.candidates])
        halfway = pool.loss_of(pool.blend(may_enter=is_early))
        return self._gain(halfway, pool.blended_loss)

    def _gain(self, before: float, after: float) -> float:
        """The fall of the loss, over the least for which training goes on. A higher effort asks for less."""
        least = abs(before) * MIN_GAIN / math.sqrt(self.rows) / self.effort**2
        return (before - after) / least if least else 0.0

    def _narrow_networks(self) -> list[Deep]:
        narrow, _ = read_portfolio()
        networks = [self.deep(one) for one in self._affordable(narrow, NARROW_BUDGET)]
        if self.rows <= screening.MAX_ROWS:
            # A date gives some twenty inputs, which few rows can afford only if they are significant. Every fourth
            # network keeps them all, and so finds those that act only with others.
            design = self.dataset.design
            dates = tuple(name for name in design.learned_columns if design.encoder(name).is_time)
            networks = [one if k % 4 == 1 else replace(one, tested_columns=dates) for k, one in enumerate(networks)]
        plainest = next(one for one in narrow if one["name"] == PLAINEST)
        (steps_only,) = self._affordable([plainest], EXTRA_BUDGET)
        if self.is_wide:
            networks.append(replace(self.deep(steps_only), name="screened", max_inputs=SCREENED_INPUTS))
        if self.is_skewed:
            networks.append(replace(self.deep(steps_only), name="log", logs_response=True))
        if self._many_levels and len(self._paired_axes) > 1:
            networks.append(replace(self._paired(steps_only), name="paired"))
        return networks

    def _paired(self, configuration: Configuration) -> Deep:
        """A network of the target encodings of all pairs of categories, which may each be too weak to be found."""
        pairs = tuple(itertools.combinations(self._paired_axes, 2))
        return replace(self.deep(configuration, pairs), encodes_cells=True)

    def _small_networks(self) -> list[MLP]:
        """The lecture's kind, which fits smooth functions of few rows best."""
        if self.rows * self.inputs > self.effort * MAX_SMALL_CELLS:
            return []
        small = MLP(
            name="small",
            hidden=(12,),
            decay=0.0,
            activation="tanh",
            max_steps=math.ceil(150 * math.sqrt(self.effort)),
            restarts=self.restarts,
            dtype=self.dtype,
            clipping="soft",
            logs_sizes=True,
        )
        return [replace(small, decay=penalty / self.rows) for penalty in SMALL_PENALTIES]

    def _additive_models(self) -> list[Additive]:
        """They gain too little for their time, but for a higher effort."""
        design = self.dataset.design
        has_products = any(len(term) > 1 for term in design.terms)
        if self.effort <= 1 or self.rows * self.inputs > self.effort * MAX_SMALL_CELLS or has_products or design.texts:
            return []
        return additive_for_blend(self.dataset, self.dtype)

    def _linear_models(self) -> list[Ridge]:
        dataset = self.dataset
        # Cross-entropy curves at most a quarter as much as squared error, so a penalty weighs more against it.
        grid = RIDGE_PENALTIES[2:] if dataset.design.response.classes else RIDGE_PENALTIES
        count = math.ceil(ROWS_PER_INPUT * self.inputs / self.rows)
        penalties = [part[len(part) // 2] for part in np.array_split(grid, min(count, len(grid)))]
        shared: dict[str, Any] = {
            "dtype": self.dtype,
            "max_one_hot": self.max_one_hot,
            "trend_column": dataset.time_column if dataset.time_column in trend_reaches(dataset) else None,
            "clipping": "range",
        }
        ridges = [Ridge(decay=float(penalty) / self.rows, max_steps=80, **shared) for penalty in penalties]
        others: list[Ridge] = []
        power_laws = [replace(ridge, name="log-linear", logs_sizes=True) for ridge in ridges]
        if self.is_skewed:
            others += [replace(one, clipping="soft", logs_response=True) for one in power_laws]
        elif dataset.family.multiplies and _inputs_differ(dataset, power_laws[0], ridges[0]):
            others += power_laws
        if self.is_wide:
            by_chance = math.sqrt(2 * math.log(self.inputs) / self.rows)
            if dataset.design.response.classes:
                by_chance /= 2
            others += [Lasso(decay=penalty * by_chance, **shared) for penalty in LASSO_PENALTIES]
        # Where nothing predicts, or many inputs each add noise, a constant is the best model or shrinks the others.
        constant = Ridge(name="constant", decay=CONSTANT_DECAY, max_steps=80, **shared)
        if own_effects_layout(dataset):  # which held-out texts cannot value, since they are new
            constant = OwnEffects(decay=1 / self.rows, max_steps=80, dtype=self.dtype)
        return [*others, *ridges, constant]

    @functools.cached_property
    def _axes(self) -> list[Axis]:
        """The ways to bin each column for a cross. A monotone column has none: embeddings keep no direction."""
        predictors = self.dataset.counted().predictors
        encoders = map(self.dataset.design.encoder, self.dataset.design.learned_columns)
        return [axis for one in encoders if not one.direction for axis in one.axes(predictors.column(one.name))]

    @functools.cached_property
    def _paired_axes(self) -> list[Axis]:
        """The categories with most levels."""
        categories = [axis for axis in self._axes if self.dataset.design.encoder(axis.feature.column).has_levels]
        return sorted(categories, key=lambda axis: -axis.size)[:MAX_PAIRED]

    @functools.cached_property
    def _many_levels(self) -> tuple[FeatureCross, ...]:
        """The columns whose levels are always embedded."""
        many = [one for one in self.dataset.design.encoders if len(one.levels) > MAX_LEVELS and not one.direction]
        return tuple((axis,) for one in many for axis in one.axes(self.dataset.predictors.column(one.name)))


@functools.cache
def read_portfolio() -> tuple[list[Configuration], list[Configuration]]:
    """The narrow and the wide configurations, each in order."""
    with resources.files(__package__).joinpath("portfolio.csv").open() as file:
        configurations: list[Any] = pd.read_csv(file).to_dict("records")
    narrow = [one for one in configurations if one["units"] == NARROW]
    return narrow, [one for one in configurations if one not in narrow]


def _widened_leader(pool: Pool) -> list[Configuration]:
    """The best narrow configuration, if there is one, at the size of a wide one. It suits this very table."""
    narrow, (wide, *_) = read_portfolio()
    by_name = {one["name"]: one for one in narrow}
    leaders = [by_name[one.learner.name] for one in pool.ranked if one.learner.name in by_name]
    size = {name: wide[name] for name in ("layers", "units", "optimizer", "length")}
    return [{**leader, **size, "name": "widened"} for leader in leaders[:1]]


def _refit(trainer: Trainer, chosen: Sequence[tuple[Candidate, float]]) -> list[tuple[Candidate, float]]:
    """The same snapshots of the same learners, on all rows. One whose refit diverged keeps its folds' networks."""
    learners = list(dict.fromkeys(candidate.learner for candidate, _ in chosen))
    more_starts = [replace(one, restarts=REFIT_STARTS * one.restarts) if one.snapshots else one for one in learners]
    trials = trainer.refit("Refitting", more_starts)
    refitted = []
    for candidate, weight in chosen:
        position = int(trials.first_candidate[learners.index(candidate.learner)]) + candidate.snapshot
        refitted.append((Candidate(trials, position) if trials.is_complete[position] else candidate, weight))
    return refitted


def _inputs_differ(dataset: Dataset, one: MLP, other: MLP) -> bool:
    return one.layout(dataset).input_names != other.layout(dataset).input_names


def _is_skewed(dataset: Dataset) -> bool:
    """Whether the response is positive with a long right tail, which its logarithm shortens."""
    y = dataset.counted().y
    return bool(dataset.family.suits_logarithm and not dataset.design.offsets and y.min() > 0 and suits_logarithm(y))
