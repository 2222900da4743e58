"""The statistics that turn parsed columns into a network's inputs, learned from one fold's training rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
from numpy.typing import DTypeLike

from jaxnn.encoders.columns import is_gap
from jaxnn.encoders.design import Design, Predictors
from jaxnn.encoders.inputs import Part
from jaxnn.errors import DataError
from jaxnn.tables.levels import GAP
from jaxnn.tables.quantities import transform

# A level's mean response is shrunk towards the overall mean as if it had this many more rows at that mean.
_SMOOTHING = 10.0
_CROSS_FITS = 10
_LARGEST_PRODUCT = 1e300
_SOFT_LIMIT = 4.0  # standard deviations
# Values this close, relative to their size, differ only by rounding, as 0.1 + 0.2 and 0.3 do.
_ROUNDING = 4 * np.finfo(float).eps


@dataclass(frozen=True, eq=False)
class Encoding:
    """One fold's statistics, to be read beside `design.parts` and `design.inputs`.

    Part i is what its kind says (see `Part`), but `fill[i]` where that is unknown: a missing number, a level that is
    not `seen`, and every row unless `varies[i]`. Input j is `(product of its parts - center[j]) / scale[j]`, and zero
    unless `active[j]`. Tables per level end in two more entries, for the codes `UNSEEN` and `GAP`.
    """

    seen: tuple[np.ndarray, ...]  # per column, Boolean per level; empty unless the column is a category
    means: tuple[np.ndarray, ...]  # per column, (levels + 2, outputs); empty unless the column has "mean" parts
    fill: np.ndarray
    varies: np.ndarray
    center: np.ndarray
    scale: np.ndarray
    active: np.ndarray
    numeric: np.ndarray  # Boolean per input: whether it is continuous, and not an indicator
    response_center: np.ndarray
    response_scale: np.ndarray
    limits: np.ndarray | None = None  # (2, inputs): the lowest and highest value that each input may take
    soft_limit: float | None = None  # c, where a numeric input z becomes z / √(1 + (z / c)²)
    log_response: bool = False  # whether the response's centre and scale are those of its logarithm

    def inputs(self, predictors: Predictors, dtype: DTypeLike = np.float64) -> np.ndarray:
        """The network's inputs, (rows, inputs). Each input is contiguous, so the transpose costs nothing."""
        return self._assemble(predictors, {}, dtype)

    def training_inputs(
        self, predictors: Predictors, y: np.ndarray, weights: np.ndarray, dtype: DTypeLike = np.float64
    ) -> np.ndarray:
        """As `inputs`, for the rows that this was learned from: a row's own response is not in its level's mean."""
        return self._assemble(predictors, _cross_fitted(predictors, y, weights), dtype)

    def targets(self, y: np.ndarray) -> np.ndarray:
        """What the network, with its offset added, is trained to give."""
        with np.errstate(all="ignore"):  # a row that weighs nothing may have no logarithm
            return ((np.log(y) if self.log_response else y) - self.response_center) / self.response_scale

    def offset(self, predictors: Predictors) -> np.ndarray | None:
        """What to add to the network's raw outputs, (rows, outputs), or None if the formula has no offset."""
        return None if predictors.offset is None else predictors.offset[:, None] / self.response_scale

    def outputs(self, outputs: np.ndarray) -> np.ndarray:
        """Bring a network's outputs, (..., rows, outputs), back to the response's units, in float64."""
        outputs = np.asarray(outputs, float) * self.response_scale + self.response_center
        return np.exp(outputs) if self.log_response else outputs

    def _assemble(self, predictors: Predictors, given: dict[Part, np.ndarray], dtype: DTypeLike) -> np.ndarray:
        inputs = np.zeros((len(self.active), len(predictors)), dtype)
        raw, largest = self._raw(predictors, given), np.finfo(inputs.dtype).max
        with np.errstate(over="ignore"):
            for j in np.flatnonzero(self.active).tolist():
                values = raw(j) - self.center[j]
                values /= self.scale[j]
                if self.soft_limit and self.numeric[j]:
                    values = np.clip(values, -1e100, 1e100)
                    values /= np.sqrt(1 + (values / self.soft_limit) ** 2)
                np.clip(values, *((-largest, largest) if self.limits is None else self.limits[:, j]), out=inputs[j])
        return inputs.T

    def _raw(self, predictors: Predictors, given: dict[Part, np.ndarray]) -> Callable[[int], np.ndarray]:
        """A function that gives input j before it is centred and scaled."""
        design = predictors.design

        def filled(i: int) -> np.ndarray:
            if not self.varies[i]:
                return np.full(len(predictors), self.fill[i])
            values = _part(design.parts[i], predictors, self.seen, self.means, given)
            unknown = np.isnan(values)
            return np.where(unknown, self.fill[i], values) if unknown.any() else values

        def product(j: int) -> np.ndarray:
            with np.errstate(over="ignore", invalid="ignore"):
                values = reduce(np.multiply, map(filled, design.inputs[j]))
            if len(design.inputs[j]) > 1 and (outside := ~(np.abs(values) < _LARGEST_PRODUCT)).any():
                raise DataError(
                    f"The product {design.input_names[j]} is too large to compute with, in the row with index "
                    f"{predictors.index[outside.argmax()]}. Correct the cells, or give the columns in larger units."
                )
            return values

        return product


def learn_encoding(
    design: Design,
    predictors: Predictors,
    y: np.ndarray,
    weights: np.ndarray,
    *,
    scale: bool = True,
    scale_response: bool = True,
    limit: str | None = None,
    log_response: bool = False,
) -> Encoding:
    """Learn from training rows alone. A weight of 2 counts as the row twice, and a weight of 0 as no row.

    Numbers are standardised, and indicators centred. With `scale=False` inputs and response are left as they are.
    `limit` tames far-out inputs: "soft" bends them towards ±4, and "range" cuts them off well beyond the training rows.
    """
    if not np.any(weights > 0):
        raise DataError(
            "All training rows of a fold have a weight of zero. Give more rows a weight, or use fewer folds."
        )
    given = _cross_fitted(predictors, y, weights)
    if not np.all(keep := weights > 0):
        predictors, y, weights = predictors.take(keep), y[keep], weights[keep]
        given = {part: values[keep] for part, values in given.items()}
    seen, means = _level_tables(predictors, y, weights, {part.column for part in given})
    parts = [_moments(_part(part, predictors, seen, means, given), weights) for part in design.parts]
    fill, spread = np.array(parts).T
    width = len(design.inputs)
    numbers = np.array([any(design.parts[i].is_number for i in product) for product in design.inputs])
    numeric = numbers | [any(design.parts[i].kind == "mean" for i in product) for product in design.inputs]
    unscaled = Encoding(
        seen,
        means,
        fill,
        varies=spread > 0,
        center=np.zeros(width),
        scale=np.ones(width),
        active=np.ones(width, bool),
        numeric=numeric,
        response_center=np.zeros(y.shape[1]),
        response_scale=np.ones(y.shape[1]),
    )
    raw = unscaled._raw(predictors, given)
    moments = [parts[of[0]] if len(of) == 1 else _moments(raw(j), weights) for j, of in enumerate(design.inputs)]
    center, spread = np.array(moments).T
    encoding = replace(unscaled, active=spread > 0)
    if scale:
        encoding = replace(encoding, center=center, scale=np.where(numbers & (spread > 0), spread, 1.0))
    if limit == "soft":
        encoding = replace(encoding, soft_limit=_SOFT_LIMIT)
    elif limit == "range":
        low, high = (
            np.array([(values.min(), values.max()) for values in map(raw, range(width))]).T - encoding.center
        ) / encoding.scale
        encoding = replace(encoding, limits=np.array([low - (high - low) / 2, high + (high - low) / 2]))
    if scale and scale_response and not design.response.classes:
        y, encoding = np.log(y) if log_response else y, replace(encoding, log_response=log_response)
        remainder = y if predictors.offset is None else y - predictors.offset[:, None]
        center, spread = np.array([_moments(values, weights) for values in remainder.T]).T
        encoding = replace(encoding, response_center=center, response_scale=np.where(spread > 0, spread, 1.0))
    return encoding


def _part(
    part: Part,
    predictors: Predictors,
    seen: tuple[np.ndarray, ...],
    means: tuple[np.ndarray, ...],
    given: dict[Part, np.ndarray],
) -> np.ndarray:
    """A part's value in each row, and NaN where it is unknown."""
    values = predictors.values[part.column]
    if part in given:
        return given[part]
    if part.is_number:
        return transform(values, part.kind)
    if values.dtype.kind == "f":
        return is_gap(values).astype(float)
    if part.kind == "mean":
        table = means[part.column][:, part.index]
    else:
        table = np.zeros(len(seen[part.column]))
        table[GAP if part.kind == "gap" else part.index] = 1
    return np.where(seen[part.column], table, np.nan)[values]


def _moments(values: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """The weighted mean and standard deviation of the values that are not NaN. A constant's deviation is exactly 0."""
    if (unknown := np.isnan(values)).any():
        values, weights = values[~unknown], weights[~unknown]
    if not len(values):
        return 0.0, 0.0
    low, high = float(values.min()), float(values.max())
    if high - low <= _ROUNDING * max(-low, high):
        return low, 0.0
    # Counting from the smallest value in units of the range keeps the digits near 1e9, and squares in bounds. The
    # unit is a power of two, which divides exactly.
    unit, total = math.ldexp(0.5, math.frexp(high - low)[1]), weights.sum()
    values = (values - low) / unit
    mean = np.einsum("i,i", weights, values) / total
    values -= mean
    return low + unit * mean, unit * math.sqrt(np.einsum("i,i,i", weights, values, values) / total)


def _level_tables(
    predictors: Predictors, y: np.ndarray, weights: np.ndarray, with_means: set[int]
) -> tuple[tuple[np.ndarray, ...], tuple[np.ndarray, ...]]:
    seen, means = [], []
    for j, (column, codes) in enumerate(zip(predictors.design.columns, predictors.values, strict=True)):
        size = len(column.levels) + 2
        seen.append(np.bincount(codes % size, minlength=size) > 0 if column.kind == "category" else np.zeros(0, bool))
        means.append(_level_means(codes, size, _standardise(y, weights), weights) if j in with_means else np.zeros(0))
    return tuple(seen), tuple(means)


def _standardise(y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    center, spread = np.array([_moments(values[weights > 0], weights[weights > 0]) for values in y.T]).T
    return (y - center) / np.where(spread > 0, spread, 1.0)


def _level_means(codes: np.ndarray, size: int, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """How far each level's mean response is from the mean of these rows, shrunk towards 0: (size, outputs).

    A level with one row gets 0, or the model file would hold that row's response.
    """
    codes = codes % size
    residuals = y - (weights @ y / weights.sum() if weights.any() else 0)
    sums = np.column_stack([np.bincount(codes, weights * values, size) for values in residuals.T])
    sums[np.bincount(codes, weights > 0, size) < 2] = 0
    return sums / (np.bincount(codes, weights, size) + _SMOOTHING)[:, None]


def _cross_fitted(predictors: Predictors, y: np.ndarray, weights: np.ndarray) -> dict[Part, np.ndarray]:
    """Each "mean" part for the training rows: a tenth of the rows at a time gets the means of the others."""
    design = predictors.design
    with_means = sorted({part.column for part in design.parts if part.kind == "mean"})
    if not with_means:
        return {}
    tenth = np.zeros(len(y), int)
    tenth[weights > 0] = np.random.default_rng(0).permutation(np.count_nonzero(weights > 0)) % _CROSS_FITS
    y = _standardise(y, weights)
    fitted: dict[Part, np.ndarray] = {}
    for j in with_means:
        codes, size, values = predictors.values[j], len(design.columns[j].levels) + 2, np.empty(y.shape)
        for held in (tenth == k for k in range(_CROSS_FITS)):
            values[held] = _level_means(codes, size, y, weights * ~held)[codes[held]]
        fitted |= {Part(j, "mean", output): values[:, output] for output in range(y.shape[1])}
    return fitted
