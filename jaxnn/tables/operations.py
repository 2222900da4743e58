"""The few operations that turn a cell into a network's inputs, and its outputs into a prediction.

Encoders and families list theirs as data. Prediction runs that list, and ONNX and equations translate it, so the three
cannot disagree. Each takes and gives an array (units, rows), in which NaN stands for "unknown".
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from jaxnn._plumbing.arrays import Array, logistic, namespace, softmax
from jaxnn.tables.calendar import calendar

SQUARABLE = 1e100
FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "log": lambda values: namespace(values).log(values),
    "sqrt": lambda values: namespace(values).sqrt(values),
    "exp": lambda values: namespace(values).exp(values),
    "sin": lambda values: namespace(values).sin(values),
    "logistic": logistic,
    "softmax": softmax,
    "is_gap": lambda values: np.isnan(values).astype(float),
}


@dataclass(frozen=True, eq=False)
class Operation(ABC):
    """One step. A model file stores its `name` and its fields."""

    name: ClassVar[str]

    @abstractmethod
    def __call__(self, values: Array) -> Array: ...


@dataclass(frozen=True)
class Apply(Operation):
    """One of `FUNCTIONS`."""

    name = "apply"
    function: str

    def __call__(self, values: Array) -> Array:
        return FUNCTIONS[self.function](values)


@dataclass(frozen=True)
class Partly(Operation):
    """One of `FUNCTIONS`, on the units from `start` on."""

    name = "partly"
    start: int
    function: str

    def __call__(self, values: Array) -> Array:
        xp = namespace(values)
        kept, changed = xp.split(values, [self.start], axis=-2)
        return xp.concatenate([kept, FUNCTIONS[self.function](changed)], axis=-2)


@dataclass(frozen=True, eq=False)
class Scale(Operation):
    """factor · value + shift, with one of each for every unit. From a single unit it makes as many as there are."""

    name = "scale"
    factor: np.ndarray
    shift: np.ndarray

    def __call__(self, values: Array) -> Array:
        return self.factor[:, None] * values + self.shift[:, None]


@dataclass(frozen=True, eq=False)
class Mix(Operation):
    """matrix @ values, which picks, sums or accumulates units."""

    name = "mix"
    matrix: np.ndarray  # (units given, units taken)

    def __call__(self, values: Array) -> Array:
        if isinstance(values, np.ndarray):
            return self.matrix @ values
        return namespace(values).matmul(self.matrix.astype(values.dtype), values, precision="highest")


@dataclass(frozen=True, eq=False)
class Indicators(Operation):
    """From the code of a level, a unit for each of `codes`: 1 if it is that one, and else 0."""

    name = "indicators"
    codes: np.ndarray
    known: np.ndarray  # for each code, whether it gives 0 and 1 and not NaN

    def __call__(self, values: Array) -> Array:
        return np.where(self.known[values], values == self.codes[:, None], np.nan)


@dataclass(frozen=True, eq=False)
class Lookup(Operation):
    """From the code of a level, its row of `table`."""

    name = "lookup"
    table: np.ndarray  # (codes, units)

    def __call__(self, values: Array) -> Array:
        return self.table[values[0]].T


@dataclass(frozen=True, eq=False)
class Steps(Operation):
    """From one number, the row of `table` that counts the `edges` at or below it. The last row is for a gap."""

    name = "steps"
    edges: np.ndarray  # rising
    table: np.ndarray  # (edges + 2, units)

    def __call__(self, values: Array) -> Array:
        rows = np.searchsorted(self.edges, values[0], "right")
        return self.table[np.where(np.isnan(values[0]), -1, rows)].T


@dataclass(frozen=True, eq=False)
class Shift(Operation):
    """Adds to one number the entry of `amounts` that counts the `edges` at or below it, as a time zone does."""

    name = "shift"
    edges: np.ndarray
    amounts: np.ndarray

    @property
    def steps(self) -> Steps:
        return Steps(self.edges, np.append(self.amounts, 0.0)[:, None])

    def __call__(self, values: Array) -> Array:
        return values + self.steps(values)


@dataclass(frozen=True)
class Calendar(Operation):
    """From days since 1970, one of the fields of `calendar`, or "hour", which keeps its fraction."""

    name = "calendar"
    field: str

    def __call__(self, values: Array) -> Array:
        days = np.floor(values)
        if self.field == "hour":
            return 24 * (values - days)
        if days.size == 1:  # Python's own arithmetic is far quicker on one number
            return np.full((1, 1), calendar(days.item())[self.field])
        distinct, positions = np.unique(days, return_inverse=True)
        return calendar(distinct)[self.field][positions].reshape(days.shape)


@dataclass(frozen=True, eq=False)
class Numbered(Operation):
    """Replaces each of the last `units` by a row of a table: first a row for each one's unknown, then one per key."""

    name = "numbered"
    units: int
    keys: np.ndarray  # rising

    def __call__(self, values: Array) -> Array:
        others, given = np.split(np.asarray(values), [-self.units])
        positions = np.searchsorted(self.keys, given)
        is_known = np.append(self.keys, np.nan)[positions] == given
        return np.concatenate([others, np.where(is_known, self.units + positions, np.arange(self.units)[:, None])])


@dataclass(frozen=True, eq=False)
class Fill(Operation):
    """Puts each unit's `value` where it is unknown, and in every row of a unit that `is_constant`."""

    name = "fill"
    value: np.ndarray
    is_constant: np.ndarray

    def __call__(self, values: Array) -> Array:
        return np.where(np.isnan(values) | self.is_constant[:, None], self.value[:, None], values)


@dataclass(frozen=True, eq=False)
class Products(Operation):
    """A unit for each row of `factors`: the product of the units at those positions, where −1 stands for none."""

    name = "products"
    factors: np.ndarray

    def __call__(self, values: Array) -> Array:
        product = values[self.factors[:, 0]]
        for positions in self.factors.T[1:]:
            product = product * np.where(positions[:, None] >= 0, values[positions], 1)
        return product


@dataclass(frozen=True, eq=False)
class Standardise(Operation):
    """(value − center) / scale. An infinite scale switches a unit off."""

    name = "standardise"
    center: np.ndarray
    scale: np.ndarray

    def __call__(self, values: Array) -> Array:
        return (values - self.center[:, None]) / self.scale[:, None]


@dataclass(frozen=True, eq=False)
class Soften(Operation):
    """value / √(1 + (value / limit)²), which bends towards ± limit. An infinite limit leaves a unit as it is."""

    name = "soften"
    limit: np.ndarray

    def __call__(self, values: Array) -> Array:
        values = np.minimum(np.maximum(values, -SQUARABLE), SQUARABLE)
        return values / np.sqrt(1 + (values / self.limit[:, None]) ** 2)


@dataclass(frozen=True, eq=False)
class Clip(Operation):
    """Keeps each unit between its `low` and `high`."""

    name = "clip"
    low: np.ndarray
    high: np.ndarray

    def __call__(self, values: Array) -> Array:
        xp = namespace(values)
        return xp.minimum(xp.maximum(values, self.low[:, None]), self.high[:, None])


OPERATIONS: dict[str, type[Operation]] = {
    kind.name: kind
    for kind in (
        Apply,
        Partly,
        Scale,
        Mix,
        Indicators,
        Lookup,
        Steps,
        Shift,
        Calendar,
        Numbered,
        Fill,
        Products,
        Standardise,
        Soften,
        Clip,
    )
}


def run(operations: Iterable[Operation], values: Array) -> Array:
    for operation in operations:
        values = operation(values)
    return values
