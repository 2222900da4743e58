"""`Encoder`, the interface of a kind of column, and the `Feature`s and `Axis`es that an encoder makes.

| Encoder | Parses a cell to | Features |
|---|---|---|
| `numeric.Number` | The number | The number, with outliers clipped and flagged |
| `numeric.TopCoded` | The number, also from `>20` | As for `Number` |
| `categorical.Category` | The code of its level | One-hot encoding, and target encoding for many levels |
| `categorical.Grade` | The code of its level | Thermometer encoding |
| `text.Text` | A hash of the text | SVD components of its n-grams' TF-IDF, and those n-grams as a sparse feature |
| `datetime.Date` | Days since 1970 | The trend, calendar fields, Fourier terms and special days |
| `datetime.Clock` | Hours since midnight | The hour and its Fourier terms |
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from jaxnn.data.columns import Notation, Quantities
from jaxnn.data.levels import Label
from jaxnn.ops import Apply, Lookup, Operation, Steps, run
from jaxnn.stats.binning import quantile_starts
from jaxnn.stats.outliers import sorted_known

MAX_CROSSED_VALUES = 32  # up to which a number's own values are coarse enough to cross with others
QUANTILES = 16
MAX_GRID_STEPS = 64  # smallest gaps in the range, up to which fractions count as discrete
MIN_ROWS_PER_VALUE = 5  # on average, from which a number's values count as repeating


class Form(StrEnum):
    """The type of a feature's values, which decides how they are scaled."""

    NUMBER = "number"  # in the column's own units: centred and scaled
    SCORE = "score"  # continuous, and already of about unit size: centred
    COMPONENT = "component"  # one of a text's SVD components, which keep their relative sizes: centred
    BINARY = "indicator"  # 0 or 1: centred
    FOURIER = "wave"  # a Fourier term: centred
    BASIS = "basis"  # a basis function of an additive model's curve: centred
    TREND = "trend"  # time, which `fit_trend` scales: left as it is
    KEY = "key"  # identifies a cell of a feature cross: left as it is


@dataclass(frozen=True, eq=False)
class Feature:
    """One or more numbers, called *parts*, that `operations` compute from a cell of `column`."""

    column: str
    names: tuple[str, ...]  # of the parts, for display
    form: Form
    operations: tuple[Operation, ...] = ()

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """From the column's parsed values to (parts, rows), with NaN where they are unknown."""
        return np.asarray(run(self.operations, values[None]))


class Axis(NamedTuple):
    """A binning of one column, for use in feature crosses. The last operation of its feature gives a row's bin."""

    feature: Feature
    can_cross: bool = True  # False if it is too fine, or too special, to be crossed with others
    is_by_value: bool = False  # whether each value of a number has a bin of its own

    @property
    def name(self) -> str:
        return self.feature.names[0]

    @property
    def size(self) -> int:
        """The number of bins."""
        return len(self._last.table)

    def labelled(self, labels: np.ndarray) -> Feature:
        """The feature that gives each bin's label in place of its position."""
        last = replace(self._last, table=labels[:, None].astype(float))
        return replace(self.feature, operations=(*self.feature.operations[:-1], last))

    @property
    def _last(self) -> Lookup | Steps:
        last = self.feature.operations[-1]
        assert isinstance(last, Lookup | Steps)
        return last


class FeatureOptions(NamedTuple):
    """What the rest of the model allows a column's features."""

    max_one_hot: int  # levels
    outputs: tuple[str, ...]  # the names of the targets
    has_cycles: bool = False  # whether a date may give more than its trend
    is_exact: bool = False  # whether numbers must enter as they are, without clipping of outliers
    logs_sizes: bool = False  # whether a number that is never negative, with a long tail, enters by its logarithm


class TrainingColumn(NamedTuple):
    """A column in the training rows of one fold, with their responses and positive weights."""

    values: np.ndarray
    y: np.ndarray  # (rows, width), without what an offset explains
    weights: np.ndarray
    groups: np.ndarray | None = None  # rows with one code must not learn of each other's responses
    others: Sequence[tuple["Encoder", np.ndarray]] = ()  # the model's columns but for texts, with their values


class FittedFeature(NamedTuple):
    """A feature after it has learned from the training rows of one fold."""

    feature: Feature
    cross_fitted: np.ndarray | None = None  # (parts, rows): its values for those rows, if it read their responses


@dataclass(frozen=True)
class Encoder(ABC):
    """One column of the user's table: what training showed of it, and how it is read and encoded from then on.

    Cells are parsed to float64 with NaN for a gap or, if it `has_levels`, to positions in `levels`, `GAP` or `UNSEEN`.
    A model file stores `kind` and the fields.
    """

    name: str
    notation: Notation
    levels: tuple[Label, ...] = ()
    # 1 or −1 if the prediction may only rise, or fall, with the column
    direction: int = field(default=0, kw_only=True)

    kind: ClassVar[str]
    has_levels: ClassVar[bool] = False
    may_identify: ClassVar[bool] = False  # whether such a column might be an identifier
    is_time: ClassVar[bool] = False  # whether new rows tend to lie beyond the training rows

    @classmethod
    @abstractmethod
    def recognise(cls, cells: pd.Series, rows: np.ndarray, parsed: Quantities) -> Self | None:
        """The encoder of a training column, or None if it is of another kind. `rows` marks those that train."""

    @abstractmethod
    def read(self, cells: pd.Series) -> np.ndarray:
        """The parsed values. A cell that cannot be read is a `DataError`."""

    def parse(self, cells: pd.Series) -> tuple[Self, np.ndarray]:
        """The encoder that can compute features of these cells, and their parsed values."""
        return self, self.read(cells)

    def features(self, function: str | None, values: np.ndarray, options: FeatureOptions) -> list[Feature]:
        """What the column gives the network, inside the formula's `function`. `values` are the whole table's."""
        return [Feature(self.name, (self.name,), Form.NUMBER)]

    def axes(self, values: np.ndarray) -> list[Axis]:
        """The binnings of this column that the automatic model may embed and cross."""
        return []

    def gap_feature(self) -> Feature:
        """The missing-value flag, for a column that has gaps in training."""
        return Feature(self.name, (f"missing({self.name})",), Form.BINARY, (Apply("is_gap"),))

    def fit_feature(self, feature: Feature, training: TrainingColumn) -> FittedFeature:
        """Fits one of its features to the training rows of a fold."""
        return FittedFeature(feature)

    def compute(self, feature: Feature, values: np.ndarray) -> np.ndarray:
        """One of its features, (parts, rows), for parsed values."""
        return feature(values)

    def in_own_units(self, values: np.ndarray) -> np.ndarray | pd.Index:
        """Parsed values as a table would show them."""
        return values

    def period(self, span: float) -> float:
        """The length of the longest cycle that a column with this range may have, or 0."""
        return 0

    def is_known(self, values: np.ndarray) -> np.ndarray:
        """Which parsed values are neither a gap nor an unseen level."""
        return values >= 0 if self.has_levels else ~np.isnan(values)

    @property
    def unit(self) -> str:
        """For a column without levels: what the parsed number is, which ONNX takes."""
        return "A number"

    @property
    def source(self) -> str:
        """For a column without levels: the body of a function of `cell` that parses it in an equation."""
        return "return float(cell)"

    @property
    def is_boolean(self) -> bool:
        return bool(self.levels) and all(isinstance(level, bool) for level in self.levels)

    @property
    def numbers_for_gaps(self) -> list[float]:
        """The user's spellings of a gap that a parsed number can equal, such as −999."""
        return self.notation.numbers_for_gaps


def by_level(column: str, codes: int) -> Axis:
    """An axis with a bin for each level code."""
    return Axis(Feature(column, (column,), Form.KEY, (Lookup(np.arange(codes)[:, None]),)))


def by_edges(
    column: str, name: str, edges: np.ndarray, before: tuple[Operation, ...] = (), can_cross: bool = True
) -> Axis:
    """An axis with bins between `edges`, of what the operations `before` make of the column."""
    steps = Steps(edges.astype(float), np.arange(len(edges) + 2)[:, None])
    return Axis(Feature(column, (name,), Form.KEY, (*before, steps)), can_cross)


def by_number(column: str, values: np.ndarray) -> list[Axis]:
    """The axes of a discrete number: by value, and by quantile where the values are many.

    A measurement has none, since a prediction would jump at the edge of each bin.
    """
    ordered = sorted_known(values)
    distinct, counts = np.unique(ordered, return_counts=True)
    if len(distinct) < 2 or MIN_ROWS_PER_VALUE * len(distinct) > len(ordered) or not _is_discrete(distinct):
        return []
    are_few = len(distinct) <= MAX_CROSSED_VALUES
    by_value = by_edges(column, column, _halfway(distinct[counts > 1]), can_cross=are_few)._replace(is_by_value=True)
    if are_few:
        return [by_value]
    starts = np.array(quantile_starts(ordered, QUANTILES)[1:], int)
    return [by_edges(column, f"bins({column})", ordered[starts - 1] / 2 + ordered[starts] / 2), by_value]


def _is_discrete(distinct: np.ndarray) -> bool:
    """Whether sorted values are whole numbers, or lie on a coarse grid."""
    return not (distinct % 1).any() or MAX_GRID_STEPS * np.diff(distinct).min() >= np.ptp(distinct)


def _halfway(values: np.ndarray) -> np.ndarray:
    """Edges between values, so that a small change of a value keeps its bin."""
    return values[:-1] / 2 + values[1:] / 2
