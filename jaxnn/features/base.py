"""What a kind of column must say about itself.

The ways in which one column sorts rows into bins. A grouping crosses one or more of them.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from jaxnn._utils.stored import stored
from jaxnn.data.columns import Notation, Quantities
from jaxnn.data.levels import Label
from jaxnn.ops import Apply, Lookup, Operation, Steps, run

FEW_VALUES = 32  # up to which a number's own values are coarse enough to cross with others
QUANTILES = 16
ROWS_PER_VALUE = 5  # on average, from which a number's values count as repeating


class Form(StrEnum):
    """What a feature's numbers are like, which decides how they are scaled."""

    NUMBER = "number"  # in the column's own units: centred and scaled
    SCORE = "score"  # continuous, and already of about unit size: centred
    INDICATOR = "indicator"  # 0 or 1: centred
    WAVE = "wave"  # a sine: centred
    TREND = "trend"  # time, which `adapt_trend` scales: left as it is
    KEY = "key"  # names a cell of a grouping: left as it is


@dataclass(frozen=True, eq=False)
class Feature:
    """Some numbers, its *parts*, that `operations` compute from one cell of `column`. Each has a name."""

    column: str
    names: tuple[str, ...]
    form: Form
    operations: tuple[Operation, ...] = ()

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """From the column's parsed values to (parts, rows), with NaN where they are unknown."""
        return np.asarray(run(self.operations, values[None]))


class Axis(NamedTuple):
    """One way in which a column sorts rows into bins. Its feature gives each row's bin, by its last table."""

    feature: Feature
    can_cross: bool = True  # False if it is too fine, or too special, to be tried with others

    @property
    def name(self) -> str:
        return self.feature.names[0]

    @property
    def size(self) -> int:
        return len(self._last.table)

    def labelled(self, labels: np.ndarray) -> Feature:
        """The feature, giving each bin's label."""
        last = replace(self._last, table=labels[:, None].astype(float))
        return replace(self.feature, operations=(*self.feature.operations[:-1], last))

    @property
    def _last(self) -> Lookup | Steps:
        last = self.feature.operations[-1]
        assert isinstance(last, Lookup | Steps)
        return last


class Room(NamedTuple):
    """What the rest of the model leaves for a column's features."""

    indicators: int  # at most
    outputs: tuple[str, ...]  # the names of the targets
    has_cycles: bool = False  # whether a date may give more than its trend
    is_exact: bool = False  # whether numbers must enter as they are, wild or not


class Evidence(NamedTuple):
    """A column in one fold's training rows, all of which weigh something."""

    values: np.ndarray
    y: np.ndarray  # (rows, width)
    weights: np.ndarray
    groups: np.ndarray | None = None  # rows with one code must not learn of each other's responses


class Adapted(NamedTuple):
    feature: Feature
    in_training: np.ndarray | None = None  # (parts, rows), if the rows that taught it must see other values


@dataclass(frozen=True)
class Encoder(ABC):
    """One column of the user's table: what training showed of it, and how it is read and encoded from then on.

    Cells are parsed to float64 with NaN for a gap or, if it `has_levels`, to positions in `levels`, `GAP` or `UNSEEN`.
    A model file stores `kind` and the fields.
    """

    name: str = field(metadata=stored("name"))
    notation: Notation = field(metadata=stored("notation"))
    levels: tuple[Label, ...] = field(default=(), metadata=stored("levels"))
    direction: int = field(
        default=0, kw_only=True, metadata=stored("direction")
    )  # 1 or −1 if the prediction may only rise, or fall, with it

    kind: ClassVar[str]
    has_levels: ClassVar[bool] = False
    may_identify: ClassVar[bool] = False  # whether such a column might only tell the rows apart
    is_time: ClassVar[bool] = False  # whether new rows tend to lie beyond the training rows
    unit: ClassVar[str] = "A number"  # of a column without levels: what the parsed number is, which ONNX takes

    @classmethod
    @abstractmethod
    def recognise(cls, cells: pd.Series, rows: np.ndarray, parsed: Quantities) -> Self | None:
        """The encoder of a training column, or None if it is of another kind. `rows` marks those that train."""

    @abstractmethod
    def read(self, cells: pd.Series) -> np.ndarray:
        """The parsed values. A cell that cannot be read is a `DataError`."""

    def features(self, function: str | None, values: np.ndarray, room: Room) -> list[Feature]:
        """What the column gives the network, inside the formula's `function`. `values` are the whole table's."""
        return [Feature(self.name, (self.name,), Form.NUMBER)]

    def axes(self, values: np.ndarray) -> list[Axis]:
        """By which the automatic model may group rows."""
        return []

    def gap_feature(self) -> Feature:
        """The flag that a column with gaps in training also gets."""
        return Feature(self.name, (f"missing({self.name})",), Form.INDICATOR, (Apply("is_gap"),))

    def adapt(self, feature: Feature, evidence: Evidence) -> Adapted:
        """One of its features, as a fold's own training rows teach it."""
        return Adapted(feature)

    def in_own_units(self, values: np.ndarray) -> np.ndarray | pd.Index:
        """Parsed values as a table would show them."""
        return values

    def period(self, span: float) -> float:
        """After how much the effect of a column with this range may repeat itself, or 0."""
        return 0

    def is_known(self, values: np.ndarray) -> np.ndarray:
        """Which parsed values are neither a gap nor an unseen level."""
        return values >= 0 if self.has_levels else ~np.isnan(values)

    @property
    def source(self) -> str:
        """For a column without levels: the body of a function of `cell` that parses it in an equation."""
        return "return float(cell)"

    @property
    def is_boolean(self) -> bool:
        return bool(self.levels) and all(isinstance(level, bool) for level in self.levels)

    @property
    def numbers_for_gaps(self) -> list[float]:
        """Those of the user's spellings of a gap that a parsed number can equal, such as −999."""
        return self.notation.numbers_for_gaps


def by_level(column: str, codes: int) -> Axis:
    return Axis(Feature(column, (column,), Form.KEY, (Lookup(np.arange(codes)[:, None]),)))


def by_edges(
    column: str, name: str, edges: np.ndarray, before: tuple[Operation, ...] = (), can_cross: bool = True
) -> Axis:
    steps = Steps(edges.astype(float), np.arange(len(edges) + 2)[:, None])
    return Axis(Feature(column, (name,), Form.KEY, (*before, steps)), can_cross)


def by_number(column: str, name: str, values: np.ndarray, before: tuple[Operation, ...] = ()) -> list[Axis]:
    """By value where values repeat, and by quantile where they are many. `values` have been through `before`."""
    values = values[~np.isnan(values)]
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) < 2:
        return []
    axes = []
    if len(distinct) > FEW_VALUES:
        quantiles = np.quantile(values, np.arange(1, QUANTILES) / QUANTILES, method="lower")
        after = np.unique(np.searchsorted(distinct, quantiles).clip(0, len(distinct) - 2))
        axes.append(by_edges(column, f"bins({name})", _halfway(distinct)[after], before))
    if ROWS_PER_VALUE * len(distinct) <= len(values):
        axes.append(by_edges(column, name, _halfway(distinct[counts > 1]), before, can_cross=not axes))
    return axes


def _halfway(values: np.ndarray) -> np.ndarray:
    """Edges between values, so that a small change of a value keeps its bin."""
    return values[:-1] / 2 + values[1:] / 2
