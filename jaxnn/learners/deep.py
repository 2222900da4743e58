"""The automatic model's deep network: embeddings of numbers and of categories, two hidden layers, dropout and AdamW."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from jaxnn.core.constraints import MonotoneNetwork
from jaxnn.core.embeddings import EmbeddedNetwork, encode_bins
from jaxnn.core.network import Network, flatten, init_from_noise, propagate, unflatten
from jaxnn.core.optim.adamw import Regularization
from jaxnn.core.optim.solver import AdamW, Dials
from jaxnn.core.types import Rows, null_model, subsample
from jaxnn.features.base import Feature, Form
from jaxnn.features.crosses import FeatureCross, cell_vocabulary, with_crosses
from jaxnn.features.dataset import Dataset, per_dataset
from jaxnn.features.datetime import YEAR
from jaxnn.features.layout import Layout
from jaxnn.features.trend import END, trend_inputs, with_trends
from jaxnn.learners.base import FoldData, Job, Learner, Preprocessing, default_layout, with_monotone_constraints
from jaxnn.ops import Products

MAX_EMBEDDED_NUMBERS = 1000
MAX_ROWS_FOR_QUANTILES = 20_000
CATEGORY_DROPOUT = 0.05  # the chance that even a common level is taken for unknown in a step
RARE_LEVEL_ROWS = 4  # a level with this many rows is taken for unknown about half of the time
TREND_REACH = 0.25  # of the training period, for which a trend goes on in a column that is not `time`
TREND_SEGMENTS = 8  # into which the later half of the period is cut, to measure a trend's slope
TREND_ROWS = 128


@dataclass(frozen=True, kw_only=True)
class Deep(Learner):
    """An `EmbeddedNetwork`. Numbers get piecewise-linear embeddings, and each of `crosses` a table of embeddings."""

    learning_rate: float
    regularization: Regularization
    units: int = 64  # in each of the two hidden layers
    batch_size: int = 64
    max_steps: int = 600
    sharpness: float = 1.0  # of the activation: 1 is SiLU, and a large value is ReLU
    embedding_scale: float = 0.15  # of the numbers' embeddings at the start
    embeds_numbers: bool = True
    crosses: tuple[FeatureCross, ...] = ()
    max_one_hot: int = 0  # a category with more levels is left to its embedding; 0 for no such limit
    max_inputs: int = 0  # that forward selection keeps in each fold; 0 for all
    tested_columns: tuple[str, ...] = ()
    logs_response: bool = False
    dtype: str = "float32"

    @property
    def stream(self) -> tuple[int, ...]:
        """Each configuration has starts of its own, since a blend gains from variety."""
        return (zlib.crc32(self.name.encode()),)

    def job(self, dataset: Dataset) -> Job:
        if self.max_inputs:
            layout = default_layout(dataset, self.max_one_hot)
            sizes = (self.max_inputs, self.units, self.units, dataset.family.outputs)
            network = EmbeddedNetwork(sizes, loss=dataset.family, embedded=tuple(range(self.max_inputs)))
        else:
            layout, vocabulary = _layout(dataset, self.max_one_hot, self.crosses)
            network = self._network(dataset, layout, vocabulary)
        preprocessing = Preprocessing(
            layout,
            dataset.family,
            self.dtype,
            clipping="soft",
            logs_response=self.logs_response,
            max_inputs=self.max_inputs,
            tested_columns=self.tested_columns,
        )
        hyperparameters = Dials[float](
            learning_rate=self.learning_rate,
            tolerance=0.0,
            max_steps=self.max_steps,
            regularization=self.regularization,
        )
        solver = AdamW(batch_size=self.batch_size)
        return Job(
            preprocessing, with_monotone_constraints(network, layout, dataset.predictors), solver, hyperparameters
        )

    def _network(self, dataset: Dataset, layout: Layout, vocabulary: int) -> EmbeddedNetwork:
        embedded = tuple(sorted({*_numeric_inputs(dataset, layout), *trend_inputs(layout).values()}))
        has_room_for_detail = self.units > Deep.units and len(dataset) >= 10_000 and len(embedded) <= 12
        return EmbeddedNetwork(
            (len(layout), self.units, self.units, dataset.family.outputs),
            loss=dataset.family,
            embedded=embedded if self.embeds_numbers and len(embedded) <= MAX_EMBEDDED_NUMBERS else (),
            width=4 if len(embedded) <= 100 else 2,
            bins=48 if has_room_for_detail else 24,
            categorical=len(self.crosses),
            vocabulary=vocabulary,
            embedding_width=_embedding_width(vocabulary),
            is_rectified=dataset.design.is_monotone,
        )

    def initialize(self, network: Network, noise: np.ndarray, dataset: Dataset, fold: FoldData) -> np.ndarray:
        """Starts near the null model, with the embeddings' bins between the quantiles of the training rows."""
        assert isinstance(network, EmbeddedNetwork)
        starts = np.array(init_from_noise(network, noise, "fan_in"))
        views = [{name: np.asarray(array) for name, array in layer.items()} for layer in unflatten(network, starts)]
        embedding, _, *hidden, last = views[: len(network.body)]
        if network.categorical:
            embedding["dropout"][:] = _category_dropout(network, fold.train)
        embedding["slope"][:], embedding["shift"][:] = encode_bins(_bin_edges(network, dataset, fold))
        embedding["mix"] *= self.embedding_scale
        for dense, gate in zip(hidden[::2], hidden[1::2], strict=True):
            dense["b"][:] = 0
            gate["sharpness"] *= self.sharpness
        last["w"] *= 0.1
        last["b"][:] = null_model(network.family, fold.train).intercept
        return np.asarray(flatten(views, lane_axes=1))

    def finalize(self, network: Network, flat: np.ndarray, fold: FoldData) -> np.ndarray:
        trends = trend_inputs(fold.preprocessor.layout)
        return _extrapolate_trends(network, flat, fold.train, list(trends.values())) if trends else flat


def trend_reaches(dataset: Dataset) -> dict[str, float]:
    """The columns that have a trend, and for what share of the training period it goes on beyond the end."""
    return {
        encoder.name: np.inf if encoder.name == dataset.time_column else TREND_REACH
        for encoder in dataset.design.encoders
        if encoder.name == dataset.time_column or (encoder.is_time and not encoder.direction)
    }


@per_dataset
def _layout(dataset: Dataset, max_one_hot: int, crosses: tuple[FeatureCross, ...]) -> tuple[Layout, int]:
    """The network's inputs, and the number of rows in its table of embeddings."""
    layout = default_layout(dataset, max_one_hot)
    # Embeddings take the place of one-hot and target encoding, except in the formula's interactions.
    replaced = {
        encoder.name
        for encoder in dataset.design.encoders
        if max_one_hot and len(encoder.levels) > max_one_hot and not encoder.direction
    }
    is_replaced = layout.inputs_from([feature.column in replaced for feature in layout.features])
    is_replaced &= (layout.products.factors[:, 1:] < 0).all(1)
    layout = replace(layout, products=Products(layout.products.factors[~is_replaced]))
    layout = with_trends(layout, trend_reaches(dataset))
    if not crosses:
        return layout, 0
    layout = with_crosses(layout, crosses)
    return layout, len(crosses) + len(cell_vocabulary(layout, dataset.predictors).keys)


def _numeric_inputs(dataset: Dataset, layout: Layout) -> list[int]:
    """The positions of the inputs that are worth embedding. One that takes only two values is not."""

    def is_numeric(feature: Feature) -> bool:
        if feature.form is Form.NUMBER:
            values = dataset.predictors.column(feature.column)
            return bool(((values > np.fmin.reduce(values)) & (values < np.fmax.reduce(values))).any())
        return feature.form is Form.SCORE and not dataset.design.encoder(feature.column).is_time

    return np.flatnonzero(layout.inputs_from(list(map(is_numeric, layout.features)))).tolist()


def _embedding_width(vocabulary: int) -> int:
    """Every step updates the whole table of embeddings, so a long one is kept narrow."""
    if not vocabulary:
        return 0
    return 8 if vocabulary <= 12_000 else 4


def _bin_edges(network: EmbeddedNetwork, dataset: Dataset, fold: FoldData) -> np.ndarray:
    """Quantiles of each embedded input. A trend over several years bends once a year, and leaves the season alone."""
    values = np.sort(subsample(fold.train, MAX_ROWS_FOR_QUANTILES).x[list(network.embedded)].astype(float))
    bins = np.full(len(values), network.bins)
    for column, position in trend_inputs(fold.preprocessor.layout).items():
        times = dataset.predictors.column(column)
        years = (np.fmax.reduce(times) - np.fmin.reduce(times)) / YEAR
        if dataset.design.encoder(column).is_time and years >= 1.9 and position in network.embedded:
            bins[network.embedded.index(position)] = min(round(years), network.bins)
    levels = np.minimum(np.arange(network.bins + 1) / bins[:, None], 1)
    return np.take_along_axis(values, (levels * (values.shape[1] - 1)).round().astype(int), 1)


def _category_dropout(network: EmbeddedNetwork, rows: Rows[np.ndarray]) -> np.ndarray:
    """Each level's chance of being taken for unknown in a step, which is high for a rare one."""
    ids = rows.x[-network.categorical :, rows.weights[0] > 0].astype(int)
    counts = np.bincount(ids.ravel(), minlength=network.vocabulary)
    return CATEGORY_DROPOUT + (1 - CATEGORY_DROPOUT) * RARE_LEVEL_ROWS / (RARE_LEVEL_ROWS + counts)


def _extrapolate_trends(
    network: Network, flat: np.ndarray, rows: Rows[np.ndarray], trends: Sequence[int]
) -> np.ndarray:
    """Carries each trend on beyond the training rows, by setting the linear path's weight on its second input.

    The slope is the median over recent segments of time, with all other inputs held. So a season, a single step and
    a trend that another column explains add nothing to it.
    """
    assert isinstance(network.unconstrained, EmbeddedNetwork)
    flat = flat.copy()
    x = subsample(rows, TREND_ROWS).x.astype(float)
    times = np.linspace(0, END, TREND_SEGMENTS + 1)
    for one in flat:
        params = unflatten(network, one)  # views, through which `flat` is changed
        embedding, linear_path, first, *_ = params
        for position in trends:
            moved = np.tile(x, len(times))
            moved[position] = times.repeat(x.shape[1])
            with np.errstate(all="ignore"):  # the network may have diverged
                z, _ = propagate(network, params, moved)
                levels = np.asarray(z).reshape(len(z), len(times), -1).mean(-1)[: network.family.outputs]
                slopes = np.median(np.diff(levels), axis=1) * TREND_SEGMENTS / END
            beyond = position + 1
            if isinstance(network, MonotoneNetwork) and network.directions[beyond]:
                slopes = np.abs(slopes)  # the constraint gives the sign
            np.asarray(embedding["gain"])[beyond] = 1
            np.asarray(linear_path["w"])[:, network.unconstrained.looked_up + beyond] = slopes
            np.asarray(first["w"])[:, network.unconstrained.looked_up + beyond] = 0
    return flat
