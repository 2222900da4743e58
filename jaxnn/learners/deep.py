"""Carries a trained network's steady trend on, beyond the end of its training rows.

The candidates that the automatic model can try on one table.

What one table offers the automatic model's networks: numbers to curve, levels to look up, and trends.

The ways to train the automatic model's deep networks. The numbers were tuned as docs/accuracy.md says.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jaxnn.core.embeddings import RAMPS, EmbeddedNetwork, ramps_between
from jaxnn.core.network import Network, flatten, propagate, start_from, unflatten
from jaxnn.core.optim.adamw import Regularization
from jaxnn.core.optim.solver import AdamW, Dials, Lasso
from jaxnn.core.types import Rows, null_model, subsample
from jaxnn.features.base import Axis, Encoder, Feature, Form
from jaxnn.features.crosses import FeatureCross, number_cells, with_crosses
from jaxnn.features.datetime import YEAR
from jaxnn.features.layout import Layout, make_layout
from jaxnn.features.preprocessor import Limit
from jaxnn.features.trend import END, trend_inputs, with_straight_trend, with_trends
from jaxnn.learners.base import Preparation, constrained
from jaxnn.learners.mlp import Candidate, plain_candidate
from jaxnn.ops import Products
from jaxnn.selection.settings import Settings
from jaxnn.selection.setup import Sample

LARGE = 3500  # rows, from which batches are larger, levels are looked up, and fewer kinds are tried
FEW_LEVELS = 12  # up to which a column has indicators even then
VERY_WIDE = 200  # inputs
ROWS_PER_VALUE = 30  # on average, from which a number also acts as a level
MOST_REPEATED = 4  # such numbers
REACH = 0.25  # of the training period, for which a trend goes on without `time`

ROWS_FOR_QUANTILES = 20_000
DOUBT = 0.05  # the chance that even a full cell is taken for unknown in a step
DOUBTFUL_ROWS = 4  # a cell with as many is taken for unknown about half of the time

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

STRETCHES = 8  # into which the later half of the period is cut
ROWS = 128


class Inputs:
    def __init__(self, sample: Sample, settings: Settings) -> None:
        self.sample = sample
        self.rows = len(sample)
        self.is_large = self.rows >= LARGE
        self.dtype = settings.dtype
        self.layout = sample.layout
        if self.is_large:
            self.layout = make_layout(sample.dataset.predictors, FEW_LEVELS, has_cycles=True)
        self._prepared: dict[tuple[FeatureCross, ...], tuple[Preparation, int]] = {}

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
    def is_very_wide(self) -> bool:
        """Curves of all the inputs would then cost much and learn noise. Those that are screened get them."""
        return self.is_screened and len(self.layout) > VERY_WIDE

    @property
    def _free_encoders(self) -> list[Encoder]:
        """A monotone column gets no vectors and no bending trend, which could not keep its direction."""
        return [encoder for encoder in self.sample.design.encoders if not encoder.direction]

    @property
    def doubted(self) -> tuple[str, ...]:
        """A date gives some twenty inputs, which few rows can afford only if they mean something."""
        if self.is_large:
            return ()
        used = {feature.column for feature in self.layout.features}
        return tuple(one.name for one in self.sample.design.encoders if one.is_time and one.name in used)

    @cached_property
    def axes(self) -> list[Axis]:
        """Of the columns that the formula's terms use."""
        used = {feature.column for feature in self.layout.features}
        predictors = self.sample.dataset.counted().predictors
        encoders = [encoder for encoder in self._free_encoders if encoder.name in used]
        return [axis for encoder in encoders for axis in encoder.axes(predictors.column(encoder.name))]

    @cached_property
    def levels(self) -> tuple[FeatureCross, ...]:
        """The columns whose levels are always looked up."""
        if not self.is_large:
            return ()
        many = [encoder for encoder in self._free_encoders if len(encoder.levels) > FEW_LEVELS]
        return tuple(
            (axis,) for encoder in many for axis in encoder.axes(self.sample.dataset.predictors.column(encoder.name))
        )

    @property
    def repeated_numbers(self) -> tuple[FeatureCross, ...]:
        """Those with more values than a curve has ramps, but many rows for each, such as sizes or model years."""
        design = self.sample.design
        numbers = [
            axis for axis in self.axes if axis.name == axis.feature.column and not design.encoder(axis.name).has_levels
        ]
        repeated = [axis for axis in numbers if RAMPS < axis.size <= min(4 * RAMPS, self.rows / ROWS_PER_VALUE)]
        return tuple((axis,) for axis in sorted(repeated, key=lambda axis: axis.size)[:MOST_REPEATED])

    def preparation(self, groupings: tuple[FeatureCross, ...]) -> tuple[Preparation, int]:
        """For deep networks, and the size of their table of vectors."""
        if groupings not in self._prepared:
            layout = with_trends(self._without_many_levels(), self.reaches())
            cells = 0
            if groupings:
                layout = with_crosses(layout, groupings)
                cells = len(groupings) + len(number_cells(layout, self.sample.dataset.predictors).keys)
            self._prepared[groupings] = self.soft(layout), cells
        return self._prepared[groupings]

    def _without_many_levels(self) -> Layout:
        """Vectors take the place of their indicators and means, except in the formula's interactions."""
        layout = self.layout
        columns = {axis.feature.column for (axis,) in self.levels}
        is_replaced = layout.inputs_from([feature.column in columns for feature in layout.features])
        is_replaced &= (layout.products.factors[:, 1:] < 0).all(1)
        return replace(layout, products=Products(layout.products.factors[~is_replaced]))

    def reaches(self) -> dict[str, float]:
        """The columns that have a trend, and for what share of the training period it goes on."""
        return {
            encoder.name: np.inf if encoder.name == self.sample.time_column else REACH
            for encoder in self._free_encoders
            if encoder.is_time or encoder.name == self.sample.time_column
        }

    def coarse(self, trends: dict[str, int]) -> tuple[tuple[int, int], ...]:
        """Over several years a trend bends once a year, which leaves the season to its own inputs."""
        coarse = []
        for column, position in trends.items():
            times = self.sample.dataset.predictors.column(column)
            years = (np.fmax.reduce(times) - np.fmin.reduce(times)) / YEAR
            if self.sample.design.encoder(column).is_time and years >= 1.9:
                coarse.append((position, round(years)))
        return tuple(coarse)

    def curved(self, layout: Layout) -> list[int]:
        """The positions of the inputs that get learned curves."""

        def is_curved(feature: Feature) -> bool:
            """A curve of an indicator, or of a number with two values, would add nothing."""
            if feature.form is Form.NUMBER:
                return _has_three_values(self.sample.dataset.predictors.column(feature.column))
            return feature.form is Form.SCORE and not self.sample.design.encoder(feature.column).is_time

        return np.flatnonzero(layout.inputs_from(list(map(is_curved, layout.features)))).tolist()

    def soft(self, layout: Layout) -> Preparation:
        """With inputs that level out far from the training rows."""
        return Preparation(layout, self.sample.family, str(self.dtype or "float32"), limit="soft")


def _has_three_values(values: np.ndarray) -> bool:
    return bool(((values > np.fmin.reduce(values)) & (values < np.fmax.reduce(values))).any())


@dataclass(frozen=True)
class Recipe:
    """One way to train an `EmbeddedNetwork`. Called with noise, it gives a start that suits the training rows."""

    name: str
    learning_rate: float
    regularization: Regularization
    sharpness: float = 1.0
    mix_spread: float = 0.15
    takes_logarithm: bool = False  # of a skewed response
    length: float = 1.0  # times the usual steps
    is_free: bool = False  # whether it is so little restrained that its lead speaks for a larger network
    coarse: tuple[tuple[int, int], ...] = ()  # inputs that use fewer ramps, each with their count

    def __call__(self, net: Network, noise: np.ndarray, rows: Rows[np.ndarray]) -> np.ndarray:
        assert isinstance(net, EmbeddedNetwork)
        params = unflatten(net, start_from(net, noise, "fan_in"))
        embedding, _, *layers, last = params[: len(net.body)]
        if net.categorical:
            embedding.update(dropout=_doubt(net, rows))
        slope, shift = ramps_between(self._edges(net, rows))
        embedding.update(slope=slope, shift=shift, mix=self.mix_spread * embedding["mix"])
        for dense, gate in zip(layers[::2], layers[1::2], strict=True):
            dense.update(b=0 * dense["b"])
            gate.update(sharpness=self.sharpness * gate["sharpness"])
        last.update(w=0.1 * last["w"], b=null_model(net.family, rows).intercept)
        return np.asarray(flatten(params))

    def _edges(self, net: EmbeddedNetwork, rows: Rows[np.ndarray]) -> np.ndarray:
        """Quantiles of each embedded input."""
        values = np.sort(subsample(rows, ROWS_FOR_QUANTILES).x[list(net.embedded)].astype(float))
        ramps = np.array([min(dict(self.coarse).get(position, net.ramps), net.ramps) for position in net.embedded])
        shares = np.minimum(np.arange(net.ramps + 1) / ramps[:, None], 1)
        return np.take_along_axis(values, (shares * (values.shape[1] - 1)).round().astype(int), 1)


def _doubt(net: EmbeddedNetwork, rows: Rows[np.ndarray]) -> np.ndarray:
    cells = rows.x[-net.categorical :, rows.weights[0] > 0].astype(int)
    counts = np.bincount(cells.ravel(), minlength=net.vocabulary)
    return DOUBT + (1 - DOUBT) * DOUBTFUL_ROWS / (DOUBTFUL_ROWS + counts)


SHARP = Recipe("sharp", 0.02, Regularization(dropout=0.15, sparsity=0.07, mix_decay=1), sharpness=50)
GENTLE = Recipe("gentle", 0.015, Regularization(dropout=0.15, gain_decay=0.1), mix_spread=0.3, takes_logarithm=True)
REDUNDANT = Recipe(
    "redundant", 0.02, Regularization(dropout=0.2, input_dropout=0.1, gain_decay=0.1, sparsity=0.03, mix_decay=1)
)
SMOOTH = Recipe("smooth", 0.02, Regularization(dropout=0.1, gain_decay=0.1, mix_rate=0), mix_spread=0, is_free=True)
FINE = Recipe(
    "fine",
    0.025,
    Regularization(dropout=0.05, weight_decay=0.03, mix_rate=0.7, mix_decay=0.05, gain_rate=1),
    sharpness=2,
    mix_spread=0.3,
    is_free=True,
)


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

    def deep(self, recipe: Recipe, units: int, steps: float, groupings: tuple[FeatureCross, ...]) -> Candidate:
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
            categorical=len(groupings),
            vocabulary=cells,
            embedding_width=_embedding_width(cells),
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
        hyperparameters = Dials[float](
            learning_rate=learning_rate,
            tolerance=0.0,
            max_steps=snapshots * math.ceil(recipe.length * steps / snapshots),
            regularization=self._regularization(recipe, units),
        )
        return Candidate(
            constrained(net, preparation.layout, self.sample.dataset.predictors),
            AdamW(batch_size=batch_size),
            hyperparameters,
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

    def _regularization(self, recipe: Recipe, units: int) -> Regularization:
        regularization = recipe.regularization
        if units > NARROW:
            regularization = regularization._replace(
                dropout=regularization.dropout + 0.08 * min(1, math.sqrt(12_000 / self.rows))
            )
        return _eased(regularization, min(1, math.sqrt(EASED_FROM / self.rows)))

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
                solver=Lasso(),
                hyperparameters=Dials[float](
                    tolerance=0.0, max_steps=160, regularization=Regularization(sparsity=penalty * by_chance)
                ),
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


def _embedding_width(cells: int) -> int:
    """Every step moves the whole table of vectors, so a long one is kept narrow."""
    if not cells:
        return 0
    return 8 if cells <= 12_000 else 4


def _eased(regularization: Regularization, factor: float) -> Regularization:
    """Many rows overfit less, and decay acts at every step, so a long run needs less of both."""
    names = ("dropout", "input_dropout", "weight_decay", "gain_decay", "sparsity", "mix_decay")
    return regularization._replace(**{name: factor * getattr(regularization, name) for name in names})


def _is_skewed(sample: Sample, least: float) -> bool:
    """Whether the response is positive with a long right tail, which its logarithm shortens."""
    y = sample.dataset.counted().y
    if not sample.family.suits_logarithm or sample.design.offsets or y.min() <= 0 or not np.ptp(y, axis=0).all():
        return False
    raw = _skewness(y / y.max(0))
    return bool(((raw > least) & (np.abs(_skewness(np.log(y))) < raw)).all())


def _skewness(values: np.ndarray) -> np.ndarray:
    return ((values - values.mean(0)) ** 3).mean(0) / values.std(0) ** 3


def carry_on(net: Network, points: np.ndarray, rows: Rows[np.ndarray], trends: Sequence[int]) -> np.ndarray:
    """The points, with the linear path's weight on each trend's second input set to that trend's slope.

    The slope is the median over recent stretches of time, with all other inputs held. So a season, a single step and
    a trend that another column explains add nothing to it.
    """
    assert isinstance(net.free, EmbeddedNetwork)
    points = points.copy()
    x = subsample(rows, ROWS).x.astype(float)
    times = np.linspace(0, END, STRETCHES + 1)
    for point in points:
        params = unflatten(net, point)  # views, through which the point is changed
        embedding, fork, first, *_ = params
        for position in trends:
            moved = np.tile(x, len(times))
            moved[position] = times.repeat(x.shape[1])
            with np.errstate(all="ignore"):  # the lane may have diverged
                z, _ = propagate(net, params, moved)
                levels = np.asarray(z).reshape(len(z), len(times), -1).mean(-1)[: net.family.outputs]
                slopes = np.median(np.diff(levels), axis=1) * STRETCHES / END
            np.asarray(embedding["gain"])[position + 1] = 1
            np.asarray(fork["w"])[:, net.free.looked_up + position + 1] = slopes
            np.asarray(first["w"])[:, net.free.looked_up + position + 1] = 0
    return points
