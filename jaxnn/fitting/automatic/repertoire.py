"""The candidates that the automatic model can try on one table."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jaxnn.core.embedding import EmbeddedNetwork
from jaxnn.core.engine.adamw import Restraints
from jaxnn.core.engine.solvers import AdamW, Dials, Lasso
from jaxnn.encoders.encoding import Limit
from jaxnn.encoders.groupings import Grouping
from jaxnn.encoders.trend import trend_inputs, with_straight_trend
from jaxnn.fitting.automatic.inputs import LARGE, Inputs
from jaxnn.fitting.automatic.recipes import FINE, GENTLE, REDUNDANT, SHARP, SMOOTH, Recipe
from jaxnn.fitting.candidates import Candidate, plain_candidate
from jaxnn.fitting.monotone import constrained
from jaxnn.fitting.prepare import Preparation
from jaxnn.fitting.sample import Sample
from jaxnn.fitting.settings import Settings

NARROW = 64  # units in each of the two hidden layers
LARGE_BATCH = 256  # rows
EASED_FROM = 20_000  # rows, from which less is done against overfitting
LONG_SHARP = 900  # rows, from which that recipe gains from more steps

# The penalty on the summed loss, rows · λ, which suits a table of any length.
LINEAR_PENALTIES: tuple[float, ...] = (1000, 200, 40, 8, 1.6, 0.3, 0.03, 0.003)
SMALL_PENALTIES = (10, 2, 0.4, 0.08)
LASSO_PENALTIES = (1, 0.55, 0.3, 0.16, 0.08, 0.04, 0.015, 0.005)  # times the largest gradient that chance gives
MOST_CELLS_FOR_SMALL = 3_000_000  # rows × inputs, beyond which full-batch steps cost more than they bring
SCREENED_INPUTS = 24


class Repertoire:
    """`effort` below 1 shortens training. Above, it lengthens it a little, and from 4 it buys further starts."""

    def __init__(self, sample: Sample, settings: Settings) -> None:
        self.sample = sample
        self.rows = len(sample)
        self.inputs = Inputs(sample, settings)
        self.is_large = self.inputs.is_large
        self.effort = settings.effort or 1.0
        starts = max(1, math.floor(self.effort / 2))
        self.restarts = settings.restarts or starts
        self.length = min(self.effort, math.sqrt(self.effort / starts))
        self.dtype = settings.dtype
        self.is_skewed = _is_skewed(sample, least=3 if self.is_large else 0.5)

    def first_round(self) -> list[Candidate]:
        """A little of each kind."""
        is_lean = self.effort < 0.5
        recipes = [SHARP, GENTLE] if is_lean else self._recipes()
        steps = math.sqrt(600 * self.rows)
        if self.is_large:
            steps = max(min(200 + 2.5 * math.sqrt(self.rows), 640), self.rows / 300)
        candidates = [self.deep(recipe, NARROW, self.length * steps, self.inputs.levels) for recipe in recipes]
        cells = self.rows * len(self.inputs.layout)
        is_cheap = not self.is_large and not self.inputs.is_very_wide and cells <= MOST_CELLS_FOR_SMALL
        if is_cheap and not is_lean:
            small = Settings(hidden=(12,), activation="tanh", max_steps=math.ceil(150 * self.length))
            candidates += self._plain("small", replace(small, restarts=self.restarts), SMALL_PENALTIES, "soft")
        return candidates + self._linear()

    def _recipes(self) -> list[Recipe]:
        if self.inputs.is_very_wide:
            return [SHARP, REDUNDANT]
        if not self.is_large:
            sharp = replace(SHARP, length=2) if self.rows >= LONG_SHARP else SHARP
            return [sharp, GENTLE, REDUNDANT, SMOOTH, FINE]
        recipes = [FINE, SHARP]
        if self.is_skewed:
            recipes.append(GENTLE)
        if self.effort > 1:
            recipes.append(SMOOTH)
        return recipes

    def deep(self, recipe: Recipe, units: int, steps: float, groupings: tuple[Grouping, ...]) -> Candidate:
        preparation, cells = self.inputs.preparation(groupings)
        layout = preparation.layout
        trends = trend_inputs(layout)
        embedded = tuple(sorted({*self.inputs.curved(layout), *trends.values()}))
        net = EmbeddedNetwork(
            (len(layout), units, units, self.sample.family.outputs),
            loss=self.sample.family,
            embedded=embedded if len(embedded) <= 1000 and not self.inputs.is_very_wide else (),
            width=4 if len(embedded) <= 100 else 2,
            ramps=48 if units > NARROW and self.rows >= 10_000 and len(embedded) <= 12 else 24,
            groupings=len(groupings),
            cells=cells,
            vector_width=_vector_width(cells),
            is_rectified=self.sample.design.is_monotone,
        )
        if recipe.name != SHARP.name:  # which can drop inputs itself, and finds those that act only with others
            preparation = replace(preparation, doubted=self.inputs.doubted)
        recipe = replace(recipe, coarse=self.inputs.coarse(trends))
        return self._trained_by(recipe, net, preparation, steps)

    def screened(self) -> list[Candidate]:
        """Networks of the few inputs that each fold picks."""
        net = EmbeddedNetwork(
            (SCREENED_INPUTS, NARROW, NARROW, self.sample.family.outputs),
            loss=self.sample.family,
            embedded=tuple(range(SCREENED_INPUTS)),
        )
        preparation = replace(self.inputs.soft(self.inputs.layout), screens_to=SCREENED_INPUTS)
        steps = self.length * math.sqrt(600 * min(self.rows, LARGE))
        recipes = [replace(recipe, name=f"screened {recipe.name}") for recipe in (SMOOTH, GENTLE)]
        return [self._trained_by(recipe, net, preparation, steps) for recipe in recipes]

    def _trained_by(self, recipe: Recipe, net: EmbeddedNetwork, preparation: Preparation, steps: float) -> Candidate:
        units = net.sizes[1]
        snapshots = self._snapshots(units)
        learning_rate = recipe.learning_rate * math.sqrt(NARROW / units)
        if self.is_large:
            batch_size = LARGE_BATCH
            learning_rate *= 1.2
        else:  # a wider network's steps are dearer, so it takes fewer and larger ones
            batch_size = units
            steps *= NARROW / batch_size
        dials = Dials[float](
            learning_rate=learning_rate,
            tolerance=0.0,
            max_steps=snapshots * math.ceil(recipe.length * steps / snapshots),
            restraints=self._restraints(recipe, units),
        )
        return Candidate(
            constrained(net, preparation.layout, self.sample.cases.predictors),
            AdamW(batch_size=batch_size, roles=net.roles),
            dials,
            replace(preparation, logs_response=recipe.takes_logarithm and self.is_skewed),
            {"recipe": recipe.name, "units": units},
            self.restarts,
            init=recipe,
            snapshots=snapshots,
        )

    def _snapshots(self, units: int) -> int:
        """Each predicts the held-out rows, which takes longer the more there are."""
        if self.rows > EASED_FROM and units == NARROW:
            return 1
        return 2 if self.is_large else 6

    def _restraints(self, recipe: Recipe, units: int) -> Restraints:
        restraints = recipe.restraints
        if units > NARROW:
            restraints = restraints._replace(dropout=restraints.dropout + 0.08 * min(1, math.sqrt(12_000 / self.rows)))
        return _eased(restraints, min(1, math.sqrt(EASED_FROM / self.rows)))

    def _linear(self) -> list[Candidate]:
        penalties = LINEAR_PENALTIES
        if self.is_large:
            penalties = (40, 0.3) if self.rows < 100 * len(self.inputs.layout) else (2,)
        elif self.sample.design.response.classes:
            # Cross-entropy curves at most a quarter as much as squared error, so a penalty weighs more against it.
            penalties = LINEAR_PENALTIES[2:]
        straight = Settings(hidden=(), max_steps=40 if self.rows > EASED_FROM else 80)
        linear = self._plain("linear", straight, penalties, "range")
        candidates = []
        if self.is_skewed:
            candidates += self._plain("log-linear", straight, penalties, "soft", logs=True)
        if self.inputs.is_wide:
            candidates += self._lasso(linear[0])
        return candidates + linear

    def _lasso(self, ridge: Candidate) -> list[Candidate]:
        by_chance = math.sqrt(2 * math.log(len(self.inputs.layout)) / self.rows)
        if self.sample.design.response.classes:
            by_chance /= 2
        return [
            replace(
                ridge,
                solver=Lasso(roles=ridge.network.roles),
                dials=Dials[float](tolerance=0.0, max_steps=160, restraints=Restraints(sparsity=penalty * by_chance)),
                words={"recipe": "lasso", "decay": penalty * by_chance},
            )
            for penalty in LASSO_PENALTIES
        ]

    def _plain(
        self, name: str, given: Settings, penalties: Sequence[float], limit: Limit, logs: bool = False
    ) -> list[Candidate]:
        layout = self.inputs.layout
        if self.sample.time_column in self.inputs.reaches() and not given.hidden:
            layout = with_straight_trend(layout, self.sample.time_column)
        given = replace(given, loss=self.sample.family, dtype=self.dtype, solver="lbfgs", tolerance=1e-4)
        doubted = self.inputs.doubted if given.hidden else ()
        candidates = []
        for penalty in penalties:
            decay = penalty / self.rows
            candidate = plain_candidate(replace(given, decay=decay), self.sample, layout=layout)
            preparation = replace(candidate.preparation, limit=limit, logs_response=logs, doubted=doubted)
            candidates.append(replace(candidate, preparation=preparation, words={"recipe": name, "decay": decay}))
        return candidates


def _vector_width(cells: int) -> int:
    """Every step moves the whole table of vectors, so a long one is kept narrow."""
    if not cells:
        return 0
    return 8 if cells <= 12_000 else 4


def _eased(restraints: Restraints, factor: float) -> Restraints:
    """Many rows overfit less, and decay acts at every step, so a long run needs less of both."""
    names = ("dropout", "input_dropout", "weight_decay", "gain_decay", "sparsity", "mix_decay")
    return restraints._replace(**{name: factor * getattr(restraints, name) for name in names})


def _is_skewed(sample: Sample, least: float) -> bool:
    """Whether the response is positive with a long right tail, which its logarithm shortens."""
    y = sample.cases.counted().y
    if not sample.family.suits_logarithm or sample.design.offsets or y.min() <= 0 or not np.ptp(y, axis=0).all():
        return False
    raw = _skewness(y / y.max(0))
    return bool(((raw > least) & (np.abs(_skewness(np.log(y))) < raw)).all())


def _skewness(values: np.ndarray) -> np.ndarray:
    return ((values - values.mean(0)) ** 3).mean(0) / values.std(0) ** 3
