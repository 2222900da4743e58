"""The automatic model's deep network: basis functions of numbers, embeddings of categories, dropout and AdamW."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jaxnn._utils.arrays import round_to_half
from jaxnn.core.basis import FAR, Basis, BasisExpansion, BasisNetwork, ScaledFork
from jaxnn.core.layers import Role
from jaxnn.core.network import Network, init_from_noise, unflatten
from jaxnn.core.optim.adamw import Regularization
from jaxnn.core.optim.solver import DeepSolver, Dials, Muon
from jaxnn.core.predict import linear_predictor
from jaxnn.core.types import Rows, subsample
from jaxnn.features.base import Feature, Form
from jaxnn.features.crosses import MAX_EMBEDDED_CELLS, MAX_ENCODED_CELLS, FeatureCross, cell_vocabulary, with_crosses
from jaxnn.features.dataset import Dataset, per_dataset
from jaxnn.features.datetime import YEAR
from jaxnn.features.layout import Layout
from jaxnn.features.trend import END, trend_inputs, with_trends
from jaxnn.learners.base import (
    FoldData,
    Job,
    Learner,
    Preprocessing,
    default_layout,
    input_directions,
    with_monotone_constraints,
)
from jaxnn.learners.inputs import InputStatistics
from jaxnn.learners.knots import Knots
from jaxnn.learners.screening import select_forward
from jaxnn.ops import Numbered

# Most tables have the same number of basis functions, and so share a program.
MIN_FEATURES = 128
FEATURES_STEP = 64
MIN_CURVES = 64  # basis functions beside the inputs' straight lines
CURVES_PER_NUMBER = 2  # at least
MIN_WHITENED = 32
MAX_WHITENED = 128
LINE_FREQUENCY = 2**-10  # at which a wave is straight as far as an input goes
MIN_VARIANCE = 0.01  # added to that of a 0/1 input, so that a rare level is not blown up
MIN_STEP_WIDTH = 1e-3  # in standard deviations
CATEGORY_DROPOUT = 0.05  # the chance that even a common level is taken for unknown in a step
TREND_REACH = 0.25  # of the training period, for which a trend goes on in a column that is not `time`
TREND_SEGMENTS = 8  # into which the later half of the period is cut, to measure a trend's slope
TREND_ROWS = 128


@dataclass(frozen=True, kw_only=True)
class Deep(Learner):
    """A `BasisNetwork`. Each input enters as it is, each number also by curves, and each of `crosses` by embeddings.

    A *curve* is a wave, or a smooth step between two quantiles or at a supervised knot. The fields down to
    `max_steps` are traced or set the start, so learners that differ only in those share a program.
    """

    learning_rate: float
    regularization: Regularization
    sharpness: float = 20.0  # of the activation: 1 is SiLU, and a large value is ReLU
    amplitude: float = 1.0  # of all of a number's curves together, beside its line's 1
    span: float = 0.1  # the share of the rows across which a step rises
    wave_share: float = 0.0  # of the curves, of which the others are steps
    frequency: float = 2.0  # the standard deviation of the waves' frequencies
    knot_share: float = 0.0  # of the curves, which give way to steps at supervised knots
    knot_span: float = 0.05  # the share of the rows across which such a step rises
    knot_amplitude: float = 0.25  # its standard deviation
    one_hot_power: float = 0.0  # a 0/1 input is divided by this power of its standard deviation
    whitening: float = 0.0  # the most by which whitening stretches a direction among the numbers; 0 for no whitening
    rare_level_rows: float = 2.0  # a level with this many rows is taken for unknown about half of the time
    max_inputs: int = 0  # that forward selection keeps in each fold; 0 for all
    max_steps: int = 600

    hidden: tuple[int, ...] = (64, 64)
    batch_size: int = 128
    with_muon: bool = False
    crosses: tuple[FeatureCross, ...] = ()
    encodes_cells: bool = False  # whether the crosses are target encoded, and so enter as numbers without embeddings
    max_one_hot: int = 0  # a category with more levels is left to its embedding; 0 for no such limit
    tested_columns: tuple[str, ...] = ()
    logs_response: bool = False
    dtype: str = "float32"

    @property
    def stream(self) -> tuple[int, ...]:
        """Each configuration has starts of its own, since a blend gains from variety."""
        return (zlib.crc32(self.name.encode()),)

    def job(self, dataset: Dataset) -> Job:
        layout = _layout(dataset, self.max_one_hot, self.crosses)
        embedded = 0 if self.encodes_cells else len(self.crosses)
        vocabulary = embedded + len(_cells(dataset, layout, MAX_EMBEDDED_CELLS).keys) if embedded else 0
        lines = len(layout) - embedded
        numbers = self._numbers(dataset, layout)
        whitened = _whitened_inputs(dataset, layout)
        features = max(MIN_FEATURES, lines + max(MIN_CURVES * bool(numbers), CURVES_PER_NUMBER * len(numbers)))
        network = BasisNetwork(
            (len(layout), *self.hidden, dataset.family.outputs),
            loss=dataset.family,
            features=FEATURES_STEP * math.ceil(features / FEATURES_STEP),
            whitened=max(MIN_WHITENED, 2 ** (len(whitened) - 1).bit_length()),
            categorical=embedded,
            vocabulary=vocabulary,
            embedding_width=_embedding_width(vocabulary),
            is_rectified=dataset.design.is_monotone,
        )
        sources = np.append(
            _sources(_whitened_first(range(lines), whitened), numbers, network.features), np.arange(lines, len(layout))
        )
        preprocessing = Preprocessing(
            layout,
            dataset.family,
            self.dtype,
            clipping="soft",
            logs_response=self.logs_response,
            tested_columns=self.tested_columns,
            # All folds number the cells alike, so the model file holds their keys once.
            encoded_cells=_cells(dataset, layout, MAX_ENCODED_CELLS) if self.encodes_cells else None,
        )
        hyperparameters = Dials[float](
            decay=0.0,
            learning_rate=self.learning_rate,
            tolerance=0.0,
            max_steps=self.max_steps,
            regularization=self.regularization,
        )
        constrained = with_monotone_constraints(network, layout, dataset.predictors, sources)
        return Job(
            preprocessing,
            constrained,
            (Muon if self.with_muon else DeepSolver)(batch_size=self.batch_size),
            hyperparameters,
        )

    def initialize(self, network: Network, noise: np.ndarray, dataset: Dataset, fold: FoldData) -> np.ndarray:
        """Starts near the null model, with basis functions that suit the training rows."""
        assert isinstance(network, BasisNetwork)
        starts = np.array(init_from_noise(network, noise, "fan_in"))
        layout = _layout(dataset, self.max_one_hot, self.crosses)
        if "statistics" not in fold.memo:
            fold.memo["statistics"] = InputStatistics(dataset.family, fold.train, self._numbers(dataset, layout))
        statistics = fold.memo["statistics"]
        lines: Sequence[int] = range(len(layout) - network.categorical)
        if self.max_inputs:
            candidates = fold.train._replace(x=fold.train.x[: len(lines)])
            lines = select_forward(network.family, candidates, self.max_inputs)
        may_whiten = _whitened_inputs(dataset, layout)
        lines = _whitened_first(lines, may_whiten)
        whitened = [line for line in lines if line in may_whiten] if self.whitening else []
        whitening = statistics.whitening(whitened, self.whitening) if whitened else np.empty((0, 0))
        for start in starts:
            views = [{name: np.asarray(array) for name, array in layer.items()} for layer in unflatten(network, start)]
            first, fork, *hidden, last = views[: len(network.body)]
            for name, values in self._basis(dataset, layout, lines, statistics, first)._asdict().items():
                first[name][:] = values
            fork["whitening"][: len(whitened), : len(whitened)] = whitening
            if network.categorical:
                first["dropout"][:] = _category_dropout(network, fold.train, self.rare_level_rows)
            for swish in hidden[::2]:
                swish["sharpness"] *= self.sharpness
            last["w"] *= 0.1
            last["b"][:] = fold.intercept
        return starts

    def _numbers(self, dataset: Dataset, layout: Layout) -> list[int]:
        """The positions of the inputs that get curves."""
        cell_means = range(len(layout) - len(self.crosses), len(layout)) if self.encodes_cells else []
        return [*_numeric_inputs(dataset, layout), *cell_means]

    def _basis(
        self,
        dataset: Dataset,
        layout: Layout,
        lines: Sequence[int],
        statistics: InputStatistics,
        noise: dict[str, np.ndarray],
    ) -> Basis[np.ndarray]:
        """A straight line of each input in `lines`, then curves of the numbers among them, all centred."""
        x = statistics.x
        features = len(noise["source"])
        numbers = sorted(set(lines) & set(statistics.numbers))
        is_one_hot = layout.inputs_of_form(Form.BINARY)[lines]
        scale = np.where(is_one_hot, x[lines].var(1) + MIN_VARIANCE, 1) ** (-self.one_hot_power / 2)
        ones = np.ones(features)
        basis = Basis(_sources(lines, numbers, features), LINE_FREQUENCY * ones, 0 * ones, ones, 0 * ones, 0 * ones)
        basis.amplitude[: len(lines)] = scale / (2 * LINE_FREQUENCY)
        if not numbers:
            return basis

        # The lines are centred already, as their inputs are.
        curves = Basis(*(values[len(lines) :] for values in basis))
        frequencies, phases = (noise[name][len(lines) :] for name in ("frequency", "phase"))
        self._place_at_random(curves, statistics, _min_spans(dataset, layout), frequencies, phases)
        if self.knot_share:
            shuffled = np.argsort(phases)
            is_trend = np.isin(curves.source[shuffled], list(trend_inputs(layout).values()))  # which must stay smooth
            self._place_at_knots(curves, statistics, _directions(dataset, layout), shuffled[~is_trend])
        params = {name: values.astype(x.dtype) for name, values in curves._asdict().items()}
        values, _ = BasisExpansion(len(x), features).forward(params, x, None)
        curves.mean[:] = values.mean(1)
        return basis

    def _place_at_random(
        self,
        curves: Basis[np.ndarray],
        statistics: InputStatistics,
        min_spans: dict[int, float],
        frequencies: np.ndarray,
        phases: np.ndarray,
    ) -> None:
        """Makes the curves, which take the numbers in turn, from noise. A number's waves come before its steps."""
        numbers, number, counts = np.unique(curves.source, return_inverse=True, return_counts=True)
        turn = np.arange(len(number)) // len(numbers)
        count = counts[number]
        min_span = np.array([min_spans.get(position, np.nan) for position in numbers])[number]
        waves = np.where(np.isnan(min_span), np.round(self.wave_share * count), 0)
        steps = np.maximum(count - waves, 1)
        uniform = phases % 1
        middles = (turn - waves + uniform) / steps  # stratified sampling, among the ranks of the values
        half_span = np.fmax(np.maximum(self.span, 1 / steps), min_span) / 2
        start, end = statistics.mid_quantiles(curves.source, np.stack([middles - half_span, middles + half_span]))
        steepness = 2 / np.maximum(end - start, MIN_STEP_WIDTH)
        is_wave = turn < waves
        curves.frequency[:] = np.where(is_wave, self.frequency * frequencies, steepness)
        curves.phase[:] = np.where(is_wave, 4 * uniform, -1 - steepness * start)
        curves.limit[:] = np.where(is_wave, FAR, 1)
        curves.amplitude[:] = self.amplitude / np.sqrt(count)

    def _place_at_knots(
        self, curves: Basis[np.ndarray], statistics: InputStatistics, directions: np.ndarray, movable: np.ndarray
    ) -> None:
        """Replaces the first of the `movable` curves by steps at the best knots."""
        # A monotone network's constraints go by each curve's direction, so a knot replaces a curve of its own.
        of_curves = directions[curves.source[movable]]
        for direction in np.unique(of_curves):
            places = movable[of_curves == direction]
            (best,) = np.nonzero(np.isin(statistics.knots.inputs, curves.source[places]))
            best = best[: round(self.knot_share * len(places))]
            places = places[: len(best)]
            knots = Knots(*(field[best] for field in statistics.knots))
            below, radii = statistics.around(knots, self.knot_span)
            steepness = 2 / np.maximum(2 * radii, MIN_STEP_WIDTH)
            curves.source[places] = knots.inputs
            curves.frequency[places] = steepness
            curves.phase[places] = -steepness * knots.values
            curves.limit[places] = 1
            curves.amplitude[places] = self.knot_amplitude / (2 * np.sqrt(below * (1 - below) + MIN_VARIANCE / 2))

    def finalize(self, network: Network, flat: np.ndarray, fold: FoldData) -> np.ndarray:
        """Rounds the weights and embeddings, which halves the model file and costs no accuracy."""
        is_large = [role in (Role.WEIGHT, Role.CATEGORY_EMBEDDING) for role, _ in network.roles]
        flat = np.where(np.repeat(is_large, [size for _, size in network.roles]), round_to_half(flat), flat)
        trends = trend_inputs(fold.preprocessor.layout)
        if not trends or self.max_inputs:
            return flat
        return _extrapolate_trends(network, flat, fold.train, list(trends.values()))


def _sources(lines: Sequence[int], numbers: Sequence[int], features: int) -> np.ndarray:
    """The input of each basis function: first each line's, then the numbers in turn."""
    return np.append(lines, np.resize(numbers, features - len(lines))).astype(int)


def _whitened_first(lines: Sequence[int], whitened: Sequence[int]) -> list[int]:
    return sorted(lines, key=lambda line: line not in whitened)


@per_dataset
def _directions(dataset: Dataset, layout: Layout) -> np.ndarray:
    return input_directions(layout, dataset.predictors)


@per_dataset
def _min_spans(dataset: Dataset, layout: Layout) -> dict[int, float]:
    """The inputs whose curves must all be steps, which rise, and the least span of each one's.

    A trend over several years bends once a year, and leaves the season alone.
    """
    spans = dict.fromkeys(np.flatnonzero(_directions(dataset, layout)).tolist(), 0.0)
    for column, position in trend_inputs(layout).items():
        times = dataset.predictors.column(column)
        years = (np.fmax.reduce(times) - np.fmin.reduce(times)) / YEAR
        spans[position] = 1 / round(years) if dataset.design.encoder(column).is_time and years >= 1.9 else 0.0
    return spans


def trend_reaches(dataset: Dataset) -> dict[str, float]:
    """The columns that have a trend, and for what share of the training period it goes on beyond the end."""
    return {
        encoder.name: np.inf if encoder.name == dataset.time_column else TREND_REACH
        for encoder in dataset.design.encoders
        if encoder.name == dataset.time_column or (encoder.is_time and not encoder.direction)
    }


@per_dataset
def _layout(dataset: Dataset, max_one_hot: int, crosses: tuple[FeatureCross, ...]) -> Layout:
    """The network's inputs, which end in the keys of the crosses."""
    layout = default_layout(dataset, max_one_hot)
    # Embeddings take the place of one-hot and target encoding, except in the formula's interactions.
    replaced = {
        encoder.name
        for encoder in dataset.design.encoders
        if max_one_hot and len(encoder.levels) > max_one_hot and not encoder.direction
    }
    is_replaced = layout.inputs_from([feature.column in replaced for feature in layout.features])
    is_replaced &= (layout.products.factors[:, 1:] < 0).all(1)
    is_replaced[0] &= not is_replaced.all()  # the basis functions need some input
    layout = with_trends(layout.without_inputs(is_replaced), trend_reaches(dataset))
    return with_crosses(layout, crosses) if crosses else layout


@per_dataset
def _cells(dataset: Dataset, layout: Layout, most: int) -> Numbered:
    return cell_vocabulary(layout, dataset.counted().predictors, most)


@per_dataset
def _numeric_inputs(dataset: Dataset, layout: Layout) -> list[int]:
    """The positions of the numbers among the inputs, but for those that take only two values."""

    def is_numeric(feature: Feature) -> bool:
        if feature.form is Form.NUMBER:
            values = dataset.predictors.column(feature.column)
            return bool(((values > np.fmin.reduce(values)) & (values < np.fmax.reduce(values))).any())
        return feature.form is Form.SCORE and not dataset.design.encoder(feature.column).is_time

    numbers = np.flatnonzero(layout.inputs_from(list(map(is_numeric, layout.features))))
    return sorted({*numbers.tolist(), *trend_inputs(layout).values()})


@per_dataset
def _whitened_inputs(dataset: Dataset, layout: Layout) -> list[int]:
    """The numbers that may be mixed. A trend or a monotone one must keep a weight of its own."""
    return [one for one in _numeric_inputs(dataset, layout) if one not in _min_spans(dataset, layout)][:MAX_WHITENED]


def _embedding_width(vocabulary: int) -> int:
    """Every step updates the whole table of embeddings, so a long one is kept narrow."""
    if not vocabulary:
        return 0
    return 8 if vocabulary <= 2000 else 4


def _category_dropout(network: BasisNetwork, rows: Rows[np.ndarray], rare_rows: float) -> np.ndarray:
    """Each level's chance of being taken for unknown in a step, which is high for a rare one."""
    ids = rows.x[-network.categorical :, rows.weights[0] > 0].astype(int)
    counts = np.bincount(ids.ravel(), minlength=network.vocabulary)
    return CATEGORY_DROPOUT + (1 - CATEGORY_DROPOUT) * rare_rows / (rare_rows + counts)


def _extrapolate_trends(
    network: Network, flat: np.ndarray, rows: Rows[np.ndarray], trends: Sequence[int]
) -> np.ndarray:
    """Carries each trend on beyond the training rows, by setting the linear path's weight on its second input.

    The slope is the median over recent segments of time, with all other inputs held. So a season, a single step and
    a trend that another column explains add nothing to it.
    """
    assert isinstance(network, BasisNetwork)
    scaled_fork = network.body[1]
    assert isinstance(scaled_fork, ScaledFork)
    flat = flat.copy()
    x = subsample(rows, TREND_ROWS).x
    times = np.linspace(0, END, TREND_SEGMENTS + 1)
    for position in trends:
        moved = np.tile(x, len(times))
        moved[position] = times.repeat(x.shape[1])
        with np.errstate(all="ignore"):  # a network may have diverged
            z = linear_predictor(network, unflatten(network, flat), moved[None], np.zeros(len(flat), int))
            levels = z.reshape(*z.shape[:2], len(times), -1).mean(-1)[:, : network.family.outputs]
            each_slopes = np.median(np.diff(levels), axis=-1) * TREND_SEGMENTS / END
        for one, slopes in zip(flat, each_slopes, strict=True):
            params = unflatten(network, one)  # views, through which `flat` is changed
            fork = {name: np.asarray(array) for name, array in params[1].items()}
            beyond = int(np.argmax(params[0]["source"] == position + 1))  # the line of the trend's second input
            line = network.looked_up + beyond
            fork["gain"][line] = 1 / scaled_fork.scale
            fork["path"][:, line] = slopes
            fork["w"][:, line] = 0
    return flat
