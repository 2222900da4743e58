"""The candidates that the automatic model can try on one table."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from jaxnn.core.embedding import RAMPS, EmbeddedNetwork
from jaxnn.core.engine.adamw import Restraints
from jaxnn.core.engine.solvers import AdamW, Dials, Lasso
from jaxnn.encoders.date import YEAR
from jaxnn.encoders.encoder import Axis, Encoder, Feature, Form
from jaxnn.encoders.encoding import Limit
from jaxnn.encoders.groupings import Grouping, number_cells, with_groupings
from jaxnn.encoders.layout import Layout, lay_out
from jaxnn.encoders.trend import trend_inputs, with_straight_trend, with_trends
from jaxnn.fitting.candidates import Candidate, plain_candidate
from jaxnn.fitting.monotone import constrained
from jaxnn.fitting.prepare import Preparation
from jaxnn.fitting.recipes import FINE, GENTLE, REDUNDANT, SHARP, SMOOTH, Recipe
from jaxnn.fitting.sample import Sample
from jaxnn.fitting.settings import Settings
from jaxnn.tables.operations import Products

NARROW = 64  # units in each of the two hidden layers
LARGE = 3500  # rows, from which batches are larger, levels are looked up, and fewer kinds are tried
MANY_ROWS = 20_000  # from which the restraints are eased
LONG_SHARP = 900  # rows, from which that recipe gains from more steps
FEW_LEVELS = 12  # up to which a column has indicators even then
# The penalty on the summed loss, rows · λ, which suits a table of any length.
LINEAR_PENALTIES: tuple[float, ...] = (1000, 200, 40, 8, 1.6, 0.3, 0.03, 0.003)
SMALL_PENALTIES = (10, 2, 0.4, 0.08)
LASSO_PENALTIES = (1, 0.55, 0.3, 0.16, 0.08, 0.04, 0.015, 0.005)  # times the largest gradient that chance gives
MOST_CELLS_FOR_SMALL = 3_000_000  # rows × inputs, beyond which full-batch steps cost more than they bring
VERY_WIDE = 200  # inputs
SCREENED_INPUTS = 24
ROWS_PER_VALUE = 30  # on average, from which a number also acts as a level
MOST_REPEATED = 4  # such numbers
REACH = 0.25  # of the training period, for which a trend goes on without `time`


class Repertoire:
    """`effort` below 1 shortens training. Above, it lengthens it a little, and from 4 it buys further starts."""

    def __init__(self, sample: Sample, settings: Settings) -> None:
        self.sample = sample
        self.rows = len(sample)
        self.is_large = self.rows >= LARGE
        self.effort = settings.effort or 1.0
        starts = max(1, math.floor(self.effort / 2))
        self.restarts = settings.restarts or starts
        self.length = min(self.effort, math.sqrt(self.effort / starts))
        self.dtype = settings.dtype
        self.is_skewed = _is_skewed(sample, least=3 if self.is_large else 0.5)
        self.layout = sample.layout
        if self.is_large:
            self.layout = lay_out(sample.cases.predictors, FEW_LEVELS, has_cycles=True)
        self._prepared: dict[tuple[Grouping, ...], tuple[Preparation, int]] = {}

    @property
    def is_wide(self) -> bool:
        """Whether there are so many inputs for the rows that most may be useless."""
        if self.sample.design.is_monotone:  # the lasso and the screen keep no signs
            return False
        return len(self.layout) >= 20 and 12 * len(self.layout) >= self.rows

    @property
    def is_screened(self) -> bool:
        """Whether there are so many that screening is tried whatever the first round shows."""
        return self.is_wide and 2 * len(self.layout) >= self.rows

    @property
    def _is_very_wide(self) -> bool:
        """Curves of all the inputs would then cost much and learn noise. Those that are screened get them."""
        return self.is_screened and len(self.layout) > VERY_WIDE

    @property
    def _free_encoders(self) -> list[Encoder]:
        """A monotone column gets no vectors and no bending trend, which could not keep its direction."""
        return [encoder for encoder in self.sample.design.encoders if not encoder.direction]

    @property
    def _doubted(self) -> tuple[str, ...]:
        """A date gives some twenty inputs, which few rows can afford only if they mean something."""
        if self.is_large:
            return ()
        used = {feature.column for feature in self.layout.features}
        return tuple(one.name for one in self.sample.design.encoders if one.is_time and one.name in used)

    @cached_property
    def axes(self) -> list[Axis]:
        """Of the columns that the formula's terms use."""
        used = {feature.column for feature in self.layout.features}
        predictors = self.sample.cases.counted().predictors
        encoders = [encoder for encoder in self._free_encoders if encoder.name in used]
        return [axis for encoder in encoders for axis in encoder.axes(predictors.column(encoder.name))]

    @cached_property
    def levels(self) -> tuple[Grouping, ...]:
        """The columns whose levels are always looked up."""
        if not self.is_large:
            return ()
        many = [encoder for encoder in self._free_encoders if len(encoder.levels) > FEW_LEVELS]
        return tuple(
            (axis,) for encoder in many for axis in encoder.axes(self.sample.cases.predictors.column(encoder.name))
        )

    @property
    def repeated_numbers(self) -> tuple[Grouping, ...]:
        """Those with more values than a curve has ramps, but many rows for each, such as sizes or model years."""
        design = self.sample.design
        numbers = [
            axis for axis in self.axes if axis.name == axis.feature.column and not design.encoder(axis.name).has_levels
        ]
        repeated = [axis for axis in numbers if RAMPS < axis.size <= min(4 * RAMPS, self.rows / ROWS_PER_VALUE)]
        return tuple((axis,) for axis in sorted(repeated, key=lambda axis: axis.size)[:MOST_REPEATED])

    def first_round(self) -> list[Candidate]:
        """A little of each kind."""
        is_lean = self.effort < 0.5
        recipes = [SHARP, GENTLE] if is_lean else self._recipes()
        steps = math.sqrt(600 * self.rows)
        if self.is_large:
            steps = max(min(200 + 2.5 * math.sqrt(self.rows), 640), self.rows / 300)
        candidates = [self.deep(recipe, NARROW, self.length * steps, self.levels) for recipe in recipes]
        is_cheap = not self.is_large and not self._is_very_wide and self.rows * len(self.layout) <= MOST_CELLS_FOR_SMALL
        if is_cheap and not is_lean:
            small = Settings(hidden=(12,), activation="tanh", max_steps=math.ceil(150 * self.length))
            candidates += self._plain("small", replace(small, restarts=self.restarts), SMALL_PENALTIES, "soft")
        return candidates + self._linear()

    def _recipes(self) -> list[Recipe]:
        if self._is_very_wide:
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
        preparation, cells = self._preparation(groupings)
        layout = preparation.layout
        trends = trend_inputs(layout)
        embedded = tuple(sorted({*self._curved(layout), *trends.values()}))
        net = EmbeddedNetwork(
            (len(layout), units, units, self.sample.family.outputs),
            loss=self.sample.family,
            embedded=embedded if len(embedded) <= 1000 and not self._is_very_wide else (),
            width=4 if len(embedded) <= 100 else 2,
            ramps=48 if units > NARROW and self.rows >= 10_000 and len(embedded) <= 12 else 24,
            groupings=len(groupings),
            cells=cells,
            vector_width=(8 if cells <= 12_000 else 4) if groupings else 0,
            is_rectified=self.sample.design.is_monotone,
        )
        if recipe.name != SHARP.name:  # which can drop inputs itself, and finds those that act only with others
            preparation = replace(preparation, doubted=self._doubted)
        recipe = replace(recipe, coarse=self._coarse(trends))
        return self._trained_by(recipe, net, preparation, steps)

    def screened(self) -> list[Candidate]:
        """Networks of the few inputs that each fold picks."""
        net = EmbeddedNetwork(
            (SCREENED_INPUTS, NARROW, NARROW, self.sample.family.outputs),
            loss=self.sample.family,
            embedded=tuple(range(SCREENED_INPUTS)),
        )
        preparation = replace(self._soft(self.layout), screens_to=SCREENED_INPUTS)
        steps = self.length * math.sqrt(600 * min(self.rows, LARGE))
        recipes = [replace(recipe, name=f"screened {recipe.name}") for recipe in (SMOOTH, GENTLE)]
        return [self._trained_by(recipe, net, preparation, steps) for recipe in recipes]

    def _trained_by(self, recipe: Recipe, net: EmbeddedNetwork, preparation: Preparation, steps: float) -> Candidate:
        snapshots = 2 if self.is_large else 6
        if self.rows > MANY_ROWS and net.sizes[1] == NARROW:
            snapshots = 1
        restraints = recipe.restraints
        if net.sizes[1] > NARROW:
            restraints = restraints._replace(dropout=restraints.dropout + 0.08 * min(1, math.sqrt(12_000 / self.rows)))
        restraints = _eased(restraints, min(1, math.sqrt(MANY_ROWS / self.rows)))
        batch_size = 256 if self.is_large else net.sizes[1]
        if not self.is_large:  # a wider network's steps are dearer, so it takes fewer and larger ones
            steps *= NARROW / batch_size
        dials = Dials[float](
            learning_rate=recipe.learning_rate * math.sqrt(NARROW / net.sizes[1]) * (1.2 if self.is_large else 1),
            tolerance=0.0,
            max_steps=snapshots * math.ceil(recipe.length * steps / snapshots),
            restraints=restraints,
        )
        return Candidate(
            constrained(net, preparation.layout, self.sample.cases.predictors),
            AdamW(batch_size=batch_size, roles=net.roles),
            dials,
            replace(preparation, logs_response=recipe.takes_logarithm and self.is_skewed),
            {"recipe": recipe.name, "units": net.sizes[1]},
            self.restarts,
            init=recipe,
            snapshots=snapshots,
        )

    def _preparation(self, groupings: tuple[Grouping, ...]) -> tuple[Preparation, int]:
        """For deep networks, and the size of their table of vectors."""
        if groupings not in self._prepared:
            layout = with_trends(self._without_many_levels(), self._reaches())
            cells = 0
            if groupings:
                layout = with_groupings(layout, groupings)
                cells = len(groupings) + len(number_cells(layout, self.sample.cases.predictors).keys)
            self._prepared[groupings] = self._soft(layout), cells
        return self._prepared[groupings]

    def _without_many_levels(self) -> Layout:
        """Vectors take the place of their indicators and means, except in the formula's interactions."""
        layout = self.layout
        columns = {axis.feature.column for (axis,) in self.levels}
        is_replaced = layout.inputs_from([feature.column in columns for feature in layout.features])
        is_replaced &= (layout.products.factors[:, 1:] < 0).all(1)
        return replace(layout, products=Products(layout.products.factors[~is_replaced]))

    def _reaches(self) -> dict[str, float]:
        return {
            encoder.name: np.inf if encoder.name == self.sample.time_column else REACH
            for encoder in self._free_encoders
            if encoder.is_time or encoder.name == self.sample.time_column
        }

    def _coarse(self, trends: dict[str, int]) -> tuple[tuple[int, int], ...]:
        """Over several years a trend bends once a year, which leaves the season to its own inputs."""
        coarse = []
        for column, position in trends.items():
            times = self.sample.cases.predictors.column(column)
            years = (np.fmax.reduce(times) - np.fmin.reduce(times)) / YEAR
            if self.sample.design.encoder(column).is_time and years >= 1.9:
                coarse.append((position, round(years)))
        return tuple(coarse)

    def _curved(self, layout: Layout) -> list[int]:
        def is_curved(feature: Feature) -> bool:
            """A curve of an indicator, or of a number with two values, would add nothing."""
            if feature.form is Form.NUMBER:
                return _has_three_values(self.sample.cases.predictors.column(feature.column))
            return feature.form is Form.SCORE and not self.sample.design.encoder(feature.column).is_time

        return np.flatnonzero(layout.inputs_from(list(map(is_curved, layout.features)))).tolist()

    def _soft(self, layout: Layout) -> Preparation:
        return Preparation(layout, self.sample.family, str(self.dtype or "float32"), limit="soft")

    def _linear(self) -> list[Candidate]:
        penalties = LINEAR_PENALTIES
        if self.is_large:
            penalties = (40, 0.3) if self.rows < 100 * len(self.layout) else (2,)
        elif self.sample.design.response.classes:
            # Cross-entropy curves at most a quarter as much as squared error, so a penalty weighs more against it.
            penalties = LINEAR_PENALTIES[2:]
        straight = Settings(hidden=(), max_steps=40 if self.rows > MANY_ROWS else 80)
        linear = self._plain("linear", straight, penalties, "range")
        candidates = []
        if self.is_skewed:
            candidates += self._plain("log-linear", straight, penalties, "soft", logs=True)
        if self.is_wide:
            candidates += self._lasso(linear[0])
        return candidates + linear

    def _lasso(self, ridge: Candidate) -> list[Candidate]:
        by_chance = math.sqrt(2 * math.log(len(self.layout)) / self.rows)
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
        layout = self.layout
        if self.sample.time_column in self._reaches() and not given.hidden:
            layout = with_straight_trend(layout, self.sample.time_column)
        given = replace(given, loss=self.sample.family, dtype=self.dtype, solver="lbfgs", tolerance=1e-4)
        doubted = self._doubted if given.hidden else ()
        candidates = []
        for penalty in penalties:
            candidate = plain_candidate(replace(given, decay=penalty / self.rows), self.sample, layout=layout)
            candidates.append(
                replace(
                    candidate,
                    preparation=replace(candidate.preparation, limit=limit, logs_response=logs, doubted=doubted),
                    words={"recipe": name, "decay": penalty / self.rows},
                )
            )
        return candidates


def _eased(restraints: Restraints, factor: float) -> Restraints:
    """Many rows overfit less, and decay acts at every step, so a long run needs less of both."""
    names = ("dropout", "input_dropout", "weight_decay", "gain_decay", "sparsity", "mix_decay")
    return restraints._replace(**{name: factor * getattr(restraints, name) for name in names})


def _has_three_values(values: np.ndarray) -> bool:
    return bool(((values > np.fmin.reduce(values)) & (values < np.fmax.reduce(values))).any())


def _is_skewed(sample: Sample, least: float) -> bool:
    """Whether the response is positive with a long right tail, which its logarithm shortens."""
    y = sample.cases.counted().y
    if not sample.family.suits_logarithm or sample.design.offsets or y.min() <= 0 or not np.ptp(y, axis=0).all():
        return False
    raw = _skewness(y / y.max(0))
    return bool(((raw > least) & (np.abs(_skewness(np.log(y))) < raw)).all())


def _skewness(values: np.ndarray) -> np.ndarray:
    return ((values - values.mean(0)) ** 3).mean(0) / values.std(0) ** 3
