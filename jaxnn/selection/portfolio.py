"""The automatic model: which learners are tried on a table, in which order, and their blend.

The first stage spends a little on each kind of network. Later ones give feature crosses, width and steps to the kind
that leads, for as long as they pay. Every decision goes by losses and step counts, never by the clock, so the same
call gives the same model. The numbers were tuned as docs/accuracy.md says.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from jaxnn.core.embeddings import BINS
from jaxnn.core.optim.adamw import Regularization
from jaxnn.errors import SettingError
from jaxnn.features.base import Axis
from jaxnn.features.crosses import FeatureCross
from jaxnn.features.dataset import Dataset
from jaxnn.learners.additive import Additive, additive_for_blend
from jaxnn.learners.base import Learner, default_layout
from jaxnn.learners.deep import Deep, trend_reaches
from jaxnn.learners.linear import Lasso, Ridge
from jaxnn.learners.mlp import MLP
from jaxnn.learners.text import text_leads, text_learners
from jaxnn.metrics.cv import cross_fit_best
from jaxnn.selection.blend import Candidate, Pool, build_ensemble
from jaxnn.selection.cross_search import find_crosses
from jaxnn.selection.runner import Selection, Trainer, Trials
from jaxnn.selection.settings import Settings

SHARP = Deep(
    name="sharp",
    learning_rate=0.02,
    regularization=Regularization(dropout=0.15, sparsity=0.07, numeric_embedding_decay=1),
    sharpness=50,
)
GENTLE = Deep(
    name="gentle",
    learning_rate=0.015,
    regularization=Regularization(dropout=0.15, gain_decay=0.1),
    embedding_scale=0.3,
    logs_response=True,  # if it is skewed
)
REDUNDANT = Deep(
    name="redundant",
    learning_rate=0.02,
    regularization=Regularization(
        dropout=0.2, input_dropout=0.1, gain_decay=0.1, sparsity=0.03, numeric_embedding_decay=1
    ),
)
SMOOTH = Deep(
    name="smooth",
    learning_rate=0.02,
    regularization=Regularization(dropout=0.1, gain_decay=0.1, numeric_embedding_rate=0),
    embedding_scale=0,
)
FINE = Deep(
    name="fine",
    learning_rate=0.025,
    regularization=Regularization(
        dropout=0.05, weight_decay=0.03, numeric_embedding_rate=0.7, numeric_embedding_decay=0.05, gain_rate=1
    ),
    sharpness=2,
    embedding_scale=0.3,
)
LIGHTLY_REGULARIZED = (SMOOTH, FINE)  # whose lead speaks for a larger network

# The penalty on the summed loss, rows · λ, which suits a table of any length.
RIDGE_PENALTIES: tuple[float, ...] = (1000, 200, 40, 8, 1.6, 0.3, 0.03, 0.003)
SMALL_PENALTIES = (10, 2, 0.4, 0.08)
LASSO_PENALTIES = (1, 0.55, 0.3, 0.16, 0.08, 0.04, 0.015, 0.005)  # times the largest gradient that chance gives

NARROW = 64  # units in each of the two hidden layers
WIDE = 128
LARGE = 3500  # rows, from which batches are larger, levels are embedded, and fewer kinds are tried
LARGE_BATCH = 256
EASED_FROM = 20_000  # rows, from which there is less regularization
LONG_SHARP = 900  # rows, from which `SHARP` gains from more steps
FEW_LEVELS = 12  # up to which a large table's column is still one-hot encoded
VERY_WIDE = 200  # inputs
SCREENED_INPUTS = 24
MAX_CELLS_FOR_SMALL = 3_000_000  # rows × inputs, beyond which full-batch steps cost more than they bring
ROWS_PER_VALUE = 30  # on average, from which a number also acts as a level
MAX_REPEATED_NUMBERS = 4

GROWTH = 2.5  # of the steps, from one stage to the next
MAX_GROWN = 3  # configurations
MIN_ROWS_TO_GROW = 400
MAX_STEPS = 4000  # but for very many rows
LOW_NOISE_GAIN = 0.5  # of the linear models' loss: deep ones that save as much have little noise to fear
WORTH_GROWING = 0.05  # of the linear models' loss, which the deep ones must save
WORTH_GOING_ON = 0.04  # of the loss, which the last stage must have saved
REFIT_STARTS = 4  # of a deep network, in place of the folds' several


class Portfolio:
    """The learners for one table. `effort` below 1 shortens training; above, it lengthens it and adds restarts."""

    def __init__(self, dataset: Dataset, settings: Settings) -> None:
        if not dataset.folds:
            raise SettingError(
                "The automatic model needs folds, but folds=None. Give folds=5, or give hidden and decay."
            )
        self.dataset = dataset
        self.rows = len(dataset)
        self.is_large = self.rows >= LARGE
        self.effort = settings.effort or 1.0
        starts = max(1, math.floor(self.effort / 2))
        self.restarts = settings.restarts or starts
        self.length = min(self.effort, math.sqrt(self.effort / starts))
        self.dtype = str(settings.dtype or "float32")
        self.max_one_hot = FEW_LEVELS if self.is_large else 0
        self.layout = default_layout(dataset, self.max_one_hot)
        self.is_skewed = _is_skewed(dataset, least=3 if self.is_large else 0.5)
        inputs = len(self.layout)
        # The lasso and forward selection keep no signs, so a monotone model has neither.
        self.is_wide = not dataset.design.is_monotone and inputs >= 20 and 12 * inputs >= self.rows
        self.is_screened = self.is_wide and 2 * inputs >= self.rows
        self.is_very_wide = self.is_screened and inputs > VERY_WIDE
        self._configurations: dict[Learner, Deep] = {}  # from which each deep learner was made

    def first_stage(self) -> list[Learner]:
        """A little of each kind. A new learner joins the automatic model here."""
        options = {"crosses": self._many_levels, "max_one_hot": self.max_one_hot, "dtype": self.dtype}
        texts = text_learners(self.dataset, self.length, self.restarts, **options)
        if text_leads(self.dataset):
            return [*texts, *self._linear_models()]
        networks = [*self._deep_learners(), *self._small_networks()]
        return [*texts, *networks, *self._additive_models(), *self._linear_models()]

    def select(self, trainer: Trainer) -> Selection:
        """The blend of all that was trained."""
        stages = [trainer.cross_validate("Fitting", self.first_stage())]
        stages[0].report_divergence()
        if self.is_screened or isinstance(Pool(stages).ranked()[0].learner, Lasso):
            stages.append(trainer.cross_validate("Screening", self._screened()))
        elif self.rows >= MIN_ROWS_TO_GROW and self.effort >= 0.5:
            stages += self._grow(trainer, stages[0])

        pool = Pool(stages)
        blend = pool.blend()
        chosen = pool.chosen(blend)
        ensemble, termination = build_ensemble(chosen, blend.shift)
        if not self.dataset.trains_on_every_row:
            refitted, termination = build_ensemble(_refit(trainer, chosen), blend.shift)
            ensemble = replace(refitted, before_refit=ensemble)
        learners = [candidate.learner for candidate in pool.candidates]
        is_baseline = np.array([type(one) is Ridge and not one.logs_response for one in learners])
        baseline = pool.out_of_fold.take(is_baseline)
        crosses = {cross: None for one, _ in chosen if isinstance(one.learner, Deep) for cross in one.learner.crosses}
        names = ", ".join(" × ".join(axis.name for axis in cross) for cross in crosses)
        return Selection(
            ensemble,
            termination,
            out_of_fold=pool.cross_fitted(),
            linear_out_of_fold=cross_fit_best(trainer.scorer, baseline) if is_baseline.any() else None,
            candidates=pool.table(blend),
            leader=max(chosen, key=lambda pair: pair[1])[0].learner,
            notes={"Embeddings": names} if names else {},
        )

    def _deep_learners(self) -> list[Deep]:
        if self.effort < 0.5:
            configurations = [SHARP, GENTLE]
        elif self.is_very_wide:
            configurations = [SHARP, REDUNDANT]
        elif self.is_large:
            configurations = [FINE, SHARP, *[GENTLE] * self.is_skewed, *[SMOOTH] * (self.effort > 1)]
        else:
            configurations = [SHARP, GENTLE, REDUNDANT, SMOOTH, FINE]
        steps = math.sqrt(600 * self.rows)
        if self.is_large:
            steps = max(min(200 + 2.5 * math.sqrt(self.rows), 640), self.rows / 300)
        return [self._deep(one, NARROW, self.length * steps, self._many_levels) for one in configurations]

    def _deep(self, configuration: Deep, units: int, steps: float, crosses: tuple[FeatureCross, ...]) -> Deep:
        """A configuration, sized for this table."""
        learning_rate = configuration.learning_rate * math.sqrt(NARROW / units)
        if self.is_large:
            batch_size = LARGE_BATCH
            learning_rate *= 1.2
        else:  # a wider network's steps are dearer, so it takes fewer and larger ones
            batch_size = units
            steps *= NARROW / batch_size
        # Each snapshot predicts the held-out rows, which takes longer the more there are.
        snapshots = 1 if self.rows > EASED_FROM and units == NARROW else 2 if self.is_large else 6
        learner = replace(
            configuration,
            restarts=self.restarts,
            snapshots=snapshots,
            learning_rate=learning_rate,
            regularization=self._regularization(configuration.regularization, units),
            units=units,
            batch_size=batch_size,
            max_steps=snapshots * math.ceil(self._step_factor(configuration) * steps / snapshots),
            embeds_numbers=not self.is_very_wide,
            crosses=crosses,
            max_one_hot=self.max_one_hot,
            # `SHARP` can drop inputs itself, and finds those that act only with others.
            tested_columns=() if configuration is SHARP else self._dates_to_test,
            logs_response=configuration.logs_response and self.is_skewed,
            dtype=self.dtype,
        )
        self._configurations[learner] = configuration
        return learner

    def _step_factor(self, configuration: Deep) -> int:
        is_usual = self.effort >= 0.5 and not self.is_very_wide
        return 2 if configuration is SHARP and is_usual and LONG_SHARP <= self.rows < LARGE else 1

    def _regularization(self, base: Regularization, units: int) -> Regularization:
        """Many rows overfit less, and decay acts at every step, so a long run needs less of both."""
        if units > NARROW:
            base = base._replace(dropout=base.dropout + 0.08 * min(1, math.sqrt(12_000 / self.rows)))
        factor = min(1, math.sqrt(EASED_FROM / self.rows))
        names = ("dropout", "input_dropout", "weight_decay", "gain_decay", "sparsity", "numeric_embedding_decay")
        return base._replace(**{name: factor * getattr(base, name) for name in names})

    def _screened(self) -> list[Deep]:
        """Networks of the few inputs that forward selection keeps in each fold."""
        steps = self.length * math.sqrt(600 * min(self.rows, LARGE))
        sized = [self._deep(configuration, NARROW, steps, ()) for configuration in (SMOOTH, GENTLE)]
        return [
            replace(one, name=f"screened {one.name}", max_inputs=SCREENED_INPUTS, tested_columns=()) for one in sized
        ]

    def _additive_models(self) -> list[Additive]:
        """They gain about 0.25% for a fifth more time, which only a higher effort pays for."""
        design = self.dataset.design
        has_products = any(len(term) > 1 for term in design.terms)
        if self.effort <= 1 or self.is_large or self.is_wide or has_products or design.texts:
            return []
        return additive_for_blend(self.dataset, self.dtype)

    def _small_networks(self) -> list[MLP]:
        is_cheap = not self.is_large and not self.is_very_wide and self.rows * len(self.layout) <= MAX_CELLS_FOR_SMALL
        if not is_cheap or self.effort < 0.5:
            return []
        small = MLP(
            name="small",
            hidden=(12,),
            decay=0.0,
            activation="tanh",
            max_steps=math.ceil(150 * self.length),
            restarts=self.restarts,
            dtype=self.dtype,
            clipping="soft",
            tested_columns=self._dates_to_test,
        )
        return [replace(small, decay=penalty / self.rows) for penalty in SMALL_PENALTIES]

    def _linear_models(self) -> list[Ridge]:
        dataset = self.dataset
        penalties = RIDGE_PENALTIES
        if self.is_large:
            penalties = (40, 0.3) if self.rows < 100 * len(self.layout) else (2,)
        elif dataset.design.response.classes:
            # Cross-entropy curves at most a quarter as much as squared error, so a penalty weighs more against it.
            penalties = RIDGE_PENALTIES[2:]
        shared: dict[str, Any] = {
            "dtype": self.dtype,
            "max_one_hot": self.max_one_hot,
            "trend_column": dataset.time_column if dataset.time_column in trend_reaches(dataset) else None,
            "clipping": "range",
        }
        steps = 40 if self.rows > EASED_FROM else 80
        ridges = [Ridge(decay=penalty / self.rows, max_steps=steps, **shared) for penalty in penalties]
        others: list[Ridge] = []
        if self.is_skewed:
            others += [replace(ridge, name="log-linear", clipping="soft", logs_response=True) for ridge in ridges]
        if self.is_wide:
            by_chance = math.sqrt(2 * math.log(len(self.layout)) / self.rows)
            if dataset.design.response.classes:
                by_chance /= 2
            others += [Lasso(decay=penalty * by_chance, **shared) for penalty in LASSO_PENALTIES]
        return others + ridges

    def _grow(self, trainer: Trainer, first: Trials) -> list[Trials]:
        """The leaders again: with the crosses that they missed, wider if they underfit, and longer if that pays."""
        pool = Pool([first])
        deep = [candidate for candidate in pool.ranked() if candidate.learner in self._configurations]
        linear_losses = [pool.loss(candidate) for candidate in pool.ranked() if type(candidate.learner) is Ridge]
        if not deep or not linear_losses:
            return []
        leader = deep[0]
        configurations = list(dict.fromkeys(self._configurations[candidate.learner] for candidate in deep))
        found = find_crosses(leader, self._axes, known=self._many_levels)
        lead = _gain(linear_losses[0], pool.loss(leader))
        wants_more = (
            lead > LOW_NOISE_GAIN or self.effort > 1 or (configurations[0] in LIGHTLY_REGULARIZED and leader.is_last)
        )
        underfits = wants_more and lead > WORTH_GROWING / self.effort**2
        if not found and not underfits:
            return []
        crosses = self._many_levels + found + tuple(one for one in self._repeated_numbers if one not in found)
        steps = GROWTH * leader.job.hyperparameters.max_steps / self._step_factor(configurations[0])
        units = WIDE if underfits else NARROW
        if underfits:
            configurations.sort(key=lambda configuration: configuration not in LIGHTLY_REGULARIZED)
        grown = configurations[: min(math.ceil(self.effort), MAX_GROWN)]
        stages = [trainer.cross_validate("Growing", [self._deep(one, units, steps, crosses) for one in grown])]

        loss_before = pool.losses.min()
        pool = Pool([first, *stages])
        leader = pool.ranked()[0]
        loss = pool.loss(leader)
        longer = min(GROWTH * steps, self.effort * max(min(self.rows / 4, MAX_STEPS), self.rows / 40))
        is_gaining = leader.is_last and _gain(loss_before, loss) > WORTH_GOING_ON / self.effort**2
        # What new crosses gain says nothing of steps. Those pay where there is little noise, or many rows.
        gains_by_steps = not found or _gain(linear_losses[0], loss) > LOW_NOISE_GAIN or steps < self.rows / 100
        if is_gaining and gains_by_steps and longer > 1.5 * steps:
            learner = self._deep(self._configurations[leader.learner], units, longer, crosses)
            stages.append(trainer.cross_validate("Lengthening", [learner]))
        return stages

    @cached_property
    def _dates_to_test(self) -> tuple[str, ...]:
        """A date gives some twenty inputs, which few rows can afford only if they are significant."""
        design = self.dataset.design
        if self.is_large:
            return ()
        return tuple(name for name in design.learned_columns if design.encoder(name).is_time)

    @cached_property
    def _axes(self) -> list[Axis]:
        """The ways to bin each column for a cross. A monotone column has none: embeddings keep no direction."""
        predictors = self.dataset.counted().predictors
        encoders = map(self.dataset.design.encoder, self.dataset.design.learned_columns)
        return [axis for one in encoders if not one.direction for axis in one.axes(predictors.column(one.name))]

    @cached_property
    def _many_levels(self) -> tuple[FeatureCross, ...]:
        """The columns whose levels are always embedded."""
        if not self.is_large:
            return ()
        many = [one for one in self.dataset.design.encoders if len(one.levels) > FEW_LEVELS and not one.direction]
        return tuple((axis,) for one in many for axis in one.axes(self.dataset.predictors.column(one.name)))

    @property
    def _repeated_numbers(self) -> tuple[FeatureCross, ...]:
        """Numbers with more values than their embedding has bins, but many rows for each, such as model years."""
        by_value = [axis for axis in self._axes if axis.is_by_value]
        repeated = [axis for axis in by_value if BINS < axis.size <= min(4 * BINS, self.rows / ROWS_PER_VALUE)]
        return tuple((axis,) for axis in sorted(repeated, key=lambda axis: axis.size)[:MAX_REPEATED_NUMBERS])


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


def _gain(before: float, after: float) -> float:
    return (before - after) / (abs(before) or 1)


def _is_skewed(dataset: Dataset, least: float) -> bool:
    """Whether the response is positive with a long right tail, which its logarithm shortens."""
    y = dataset.counted().y
    if not dataset.family.suits_logarithm or dataset.design.offsets or y.min() <= 0 or not np.ptp(y, axis=0).all():
        return False
    raw = _skewness(y / y.max(0))
    return bool(((raw > least) & (np.abs(_skewness(np.log(y))) < raw)).all())


def _skewness(values: np.ndarray) -> np.ndarray:
    return ((values - values.mean(0)) ** 3).mean(0) / values.std(0) ** 3
