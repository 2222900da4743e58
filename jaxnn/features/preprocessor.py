"""`Preprocessor`: imputation, standardisation and clipping of inputs, fitted on one fold's training rows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from jaxnn.errors import DataError
from jaxnn.families import Family
from jaxnn.features.base import Encoder, Feature, FittedFeature, Form, TrainingColumn
from jaxnn.features.crosses import cell_vocabulary
from jaxnn.features.dataset import Dataset
from jaxnn.features.design import Predictors
from jaxnn.features.layout import Layout
from jaxnn.features.target_encoding import target_encode_cells
from jaxnn.features.text import Text
from jaxnn.features.trend import fit_trend
from jaxnn.ops import Apply, Clip, Fill, Numbered, Operation, Scale, SoftClip, Standardise, run
from jaxnn.stats.moments import Moments, moments

Clipping: TypeAlias = Literal["soft", "range"]
CrossFitted: TypeAlias = Mapping[int, np.ndarray]  # cross-fitted values, by the position of their feature

CELLS_AT_ONCE = 2**18
MIN_ROWS_AT_ONCE = 512  # which repay the cost of each feature's calls
MAX_PRODUCT = 1e300
MAX_LOG_RATIO = 50  # of an offset under a link, against overflow
SOFT_LIMIT = 4.0  # standard deviations


@dataclass(frozen=True, eq=False)
class ResponseScale:
    """The standardisation of the response: a network learns (y − center) / scale, or the same of log(y)."""

    center: np.ndarray
    scale: np.ndarray
    is_logged: bool = False
    lowest: np.ndarray | None = None  # the floor of a prediction

    @cached_property
    def operations(self) -> tuple[Operation, ...]:
        """The steps from a network's output back to the response's units."""
        is_unscaled = not self.center.any() and (self.scale == 1).all()
        operations: list[Operation] = [] if is_unscaled else [Scale(self.scale, self.center)]
        if self.is_logged:
            operations.append(Apply("exp"))
        if self.lowest is not None:
            operations.append(Clip(self.lowest, np.full(len(self.lowest), np.inf)))
        return tuple(operations)

    @np.errstate(all="ignore")  # a row that weighs nothing may have no logarithm
    def targets(self, family: Family, y: np.ndarray) -> np.ndarray:
        """From the response, with its rows first, to what the family's loss takes."""
        return family.targets(np.log(y.T) if self.is_logged else y.T, self.center, self.scale)

    def offset_operation(self, family: Family) -> Scale:
        """From the formula's offset to what is added to each unit of z."""
        factors = 1 / self.scale[: family.simplest().outputs]
        return Scale(np.pad(factors, (0, family.sums - len(factors))), np.zeros(family.sums))

    def offset(self, predictors: Predictors, family: Family) -> np.ndarray | None:
        if predictors.offset is None:
            return None
        return np.asarray(self.offset_operation(family)(predictors.offset[None]))


@dataclass(frozen=True, eq=False)
class Preprocessor:
    """Makes a network's inputs: the features' parts are imputed, multiplied, standardised and perhaps clipped."""

    layout: Layout
    fill: Fill
    standardise: Standardise
    clipping: tuple[Operation, ...]
    response: ResponseScale

    @property
    def to_raw_inputs(self) -> tuple[Operation, ...]:
        """From the parts to the inputs in the table's own units."""
        return self.fill, self.layout.products

    @property
    def from_raw_inputs(self) -> tuple[Operation, ...]:
        return self.standardise, *self.clipping

    @np.errstate(over="ignore")
    def inputs(
        self, predictors: Predictors, dtype: DTypeLike = float, replaced: CrossFitted | None = None
    ) -> np.ndarray:
        """The network's inputs, (inputs, rows)."""
        sparse = [predictors.compute(feature, slice(0)) for feature in self.layout.sparse]
        ends = np.cumsum([len(self.layout), *map(len, sparse)])
        inputs = np.empty((ends[-1], len(predictors)), dtype)
        largest = np.finfo(inputs.dtype).max
        for rows, raw in _raw_inputs(self.layout, self.fill, predictors, replaced or {}):
            values = run(self.from_raw_inputs, raw)
            np.minimum(np.maximum(values, -largest), largest, out=inputs[: ends[0], rows])
            for feature, start, end in zip(self.layout.sparse, ends, ends[1:], strict=False):
                inputs[start:end, rows] = predictors.compute(feature, rows)
        return inputs


def _parts(layout: Layout, predictors: Predictors, replaced: CrossFitted) -> Iterator[tuple[slice, np.ndarray]]:
    """The features' parts, in chunks of rows that are short enough to stay in the CPU's cache."""
    length = max(MIN_ROWS_AT_ONCE, CELLS_AT_ONCE // max(len(layout), len(layout.part_names)))
    for start in range(0, len(predictors), length):
        rows = slice(start, start + length)
        blocks = [
            replaced[position][:, rows] if position in replaced else predictors.compute(feature, rows)
            for position, feature in enumerate(layout.features)
        ]
        yield rows, np.concatenate(blocks)


def _raw_inputs(
    layout: Layout, fill: Fill, predictors: Predictors, replaced: CrossFitted
) -> Iterator[tuple[slice, np.ndarray]]:
    (products,) = np.nonzero((layout.products.factors[:, 1:] >= 0).any(1))
    for rows, parts in _parts(layout, predictors, replaced):
        with np.errstate(over="ignore", invalid="ignore"):
            raw = np.asarray(layout.products(fill(parts)))
        if (outside := ~(np.abs(raw[products]) < MAX_PRODUCT)).any():
            product, row = np.argwhere(outside)[0]
            raise DataError(
                f"The product {layout.input_names[products[product]]} is too large to compute with, in the row with "
                f"index {predictors.index[rows][row]}. Correct the cells, or give the columns in larger units."
            )
        yield rows, raw


def fit_preprocessor(
    layout: Layout,
    dataset: Dataset,
    response: ResponseScale,
    *,
    scale: bool = True,
    limit: Clipping | None = None,
    cells: Numbered | None = None,
) -> tuple[Preprocessor, CrossFitted]:
    """Learns from training rows alone. A weight of 2 counts as the row twice, and a weight of 0 as no row.

    Numbers are standardised, and one-hot inputs centred, unless `scale` is False. `limit` clips extreme inputs: "soft"
    bends them towards ±4, and "range" cuts them off well beyond the training rows. `cells` is the vocabulary of
    the layout's crosses, by default the one that these rows fill.

    Returns:
        The preprocessor, and the cross-fitted values that `Preprocessor.inputs` must use for these same rows.
    """
    is_counted = dataset.weights > 0
    counted = dataset.counted()
    layout, replaced = _fit_features(layout, counted)
    parts = moments((values, counted.weights[rows]) for rows, values in _parts(layout, counted.predictors, replaced))
    fill = Fill(parts.mean, is_constant=(parts.spread == 0) & ~layout.parts_of_form(Form.TREND))
    inputs = _input_moments(layout, fill, parts, counted, replaced)

    center = inputs.mean if scale else np.zeros(len(layout))
    unit = np.where(scale & layout.inputs_of_form(Form.NUMBER), inputs.spread, 1.0)
    is_as_given = layout.inputs_of_form(Form.TREND, Form.KEY)
    standardise = Standardise(
        np.where(is_as_given, 0, center), np.where(is_as_given | (inputs.spread > 0), unit, np.inf)
    )
    clipping: tuple[Operation, ...] = ()
    if limit == "soft":
        clipping = (SoftClip(np.where(layout.inputs_of_form(Form.NUMBER, Form.SCORE), SOFT_LIMIT, np.inf)),)
    elif limit == "range":
        low, high = np.asarray(standardise(np.column_stack([inputs.low, inputs.high]))).T
        margin = np.where(is_as_given, np.inf, (high - low) / 2)
        clipping = (Clip(low - margin, high + margin),)
    if layout.inputs_of_form(Form.KEY).any():
        clipping += (cells or cell_vocabulary(layout, counted.predictors),)
    # A row that weighs nothing taught nothing, so any other row's values serve it.
    nearest = np.maximum(is_counted.cumsum() - 1, 0)
    for_all_rows = {position: values[:, nearest] for position, values in replaced.items()}
    return Preprocessor(layout, fill, standardise, clipping, response), for_all_rows


def with_cell_means(preprocessor: Preprocessor, dataset: Dataset, x: np.ndarray) -> Preprocessor:
    """Target encodes the cells of the crosses. In the training inputs `x`, cross-fitted values replace their ids."""
    *clipping, cells = preprocessor.clipping
    assert isinstance(cells, Numbered)
    counted = dataset.counted()
    place = slice(-cells.units, None), dataset.weights > 0
    training = TrainingColumn(x[place], *_working_response(counted), counted.groups)
    means, x[place] = target_encode_cells(cells, training)
    return replace(preprocessor, clipping=(*clipping, means))


def _fit_features(layout: Layout, dataset: Dataset) -> tuple[Layout, CrossFitted]:
    features = []
    replaced = {}
    y, weights = _working_response(dataset)
    for position, feature in enumerate(layout.features):
        fitted = _fit_feature(feature, dataset, y, weights)
        features.append(fitted.feature)
        if fitted.cross_fitted is not None:
            replaced[position] = fitted.cross_fitted
    sparse = [_fit_feature(feature, dataset, y, weights).feature for feature in layout.sparse]
    return replace(layout, features=tuple(features), sparse=tuple(sparse)), replaced


def _fit_feature(feature: Feature, dataset: Dataset, y: np.ndarray, weights: np.ndarray) -> FittedFeature:
    values = dataset.predictors.column(feature.column)
    if feature.form is Form.KEY:
        return FittedFeature(feature)
    if feature.form is Form.TREND:
        return FittedFeature(fit_trend(feature, values))
    encoder = dataset.design.encoder(feature.column)
    others = _beside_texts(dataset.predictors) if isinstance(encoder, Text) else ()
    return encoder.fit_feature(feature, TrainingColumn(values, y, weights, dataset.groups, others))


def _beside_texts(predictors: Predictors) -> list[tuple[Encoder, np.ndarray]]:
    encoders = map(predictors.design.encoder, predictors.design.learned_columns)
    return [(encoder, predictors.column(encoder.name)) for encoder in encoders if not isinstance(encoder, Text)]


def _working_response(dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """The responses and weights that target encodings average: net of the offset, and weighted by exposure."""
    response = dataset.design.response
    y = dataset.y[:, : response.width]
    is_share = response.form == "cbind"
    weights = dataset.weights * dataset.y[:, 1] if is_share else dataset.weights  # by its trials
    if dataset.predictors.offset is None:
        return y, weights
    offset = dataset.predictors.offset[:, None] - np.average(dataset.predictors.offset, weights=weights)
    if response.classes or is_share:
        odds = np.average(y, 0, weights) * np.exp(offset.clip(-MAX_LOG_RATIO, MAX_LOG_RATIO))
        return y - odds / (odds + 1 - np.average(y, 0, weights)), weights
    if dataset.family.multiplies:
        exposure = np.exp(offset.clip(-MAX_LOG_RATIO, MAX_LOG_RATIO))
        return y / exposure, weights * exposure[:, 0]
    return y - offset, weights


def _input_moments(layout: Layout, fill: Fill, parts: Moments, dataset: Dataset, replaced: CrossFitted) -> Moments:
    """The moments of each input: of its known values for a single part, and after imputation for a product."""
    first, *others = layout.products.factors.T
    single = Moments(*(field[first] for field in parts))
    if not others or (others[0][~layout.inputs_of_form(Form.KEY)] < 0).all():  # the keys of crosses are not scaled
        return single
    runs = _raw_inputs(layout, fill, dataset.predictors, replaced)
    multiplied = moments((values, dataset.weights[rows]) for rows, values in runs)
    return Moments(*(np.where(others[0] >= 0, *pair) for pair in zip(multiplied, single, strict=True)))


def unscaled_response(width: int) -> ResponseScale:
    return ResponseScale(np.zeros(width), np.ones(width))


def learn_response_scale(family: Family, dataset: Dataset, is_logged: bool = False) -> ResponseScale:
    """Standardises what the offset leaves of the response."""
    dataset = dataset.counted()
    y = np.log(dataset.y.T) if is_logged else dataset.y.T
    if dataset.predictors.offset is not None and family.is_standardised:
        y = y - dataset.predictors.offset
    return ResponseScale(*family.scaling(y, dataset.weights), is_logged)
