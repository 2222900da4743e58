"""The fields of the Gregorian calendar, from days since 1970.

They use arithmetic alone, so the same lines run on NumPy arrays, build an ONNX graph, and stand in an equation.

The few operations that turn a cell into a network's inputs, and its outputs into a prediction.

Encoders and families list theirs as data. Prediction runs that list, and ONNX and equations translate it, so the three
cannot disagree. Each takes and gives an array (units, rows), in which NaN stands for "unknown".
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import ClassVar, Protocol, Self, TypeVar

import numpy as np

from jaxnn._utils.arrays import Array, logistic, namespace, softmax
from jaxnn._utils.stored import stored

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


class Arithmetic(Protocol):
    def __add__(self, other: Self | float, /) -> Self: ...
    def __sub__(self, other: Self | float, /) -> Self: ...
    def __mul__(self, other: Self | float, /) -> Self: ...
    def __floordiv__(self, other: float, /) -> Self: ...
    def __mod__(self, other: float, /) -> Self: ...


Days = TypeVar("Days", bound=Arithmetic)


def calendar(days: Days) -> dict[str, Days]:
    """The fields of a whole day. Years are counted from March, which puts the leap day last."""
    since_year_0 = days + 719468
    century = (since_year_0 * 4 + 3) // 146097
    of_century = (since_year_0 * 4 + 3) % 146097 // 4
    year = century * 100 + (of_century * 4 + 3) // 1461
    from_march = (of_century * 4 + 3) % 1461 // 4
    months = (from_march * 5 + 2) // 153
    month = (months + 2) % 12 + 1
    day = from_march - (months * 153 + 2) // 5 + 1
    weekday = (days + 3) % 7
    ahead = months // 10  # 1 in January and February
    coming = year + ahead
    leap_day = coming // 4 - year // 4 - (coming // 100 - year // 100) + (coming // 400 - year // 400)
    days_left = (months * 153 + 155) // 5 - months // 11 * (leap_day * -1 + 2) - from_march - 1

    # Easter, in days from 1 March, by the anonymous Gregorian algorithm.
    golden = coming % 19
    age = coming // 100
    moon = (golden * 19 + age - age // 4 - (age - (age + 8) // 25 + 1) // 3 + 15) % 30
    to_sunday = (age % 4 * 2 + coming % 100 // 4 * 2 - moon - coming % 4 + 32) % 7
    easter = moon + to_sunday - (golden + moon * 11 + to_sunday * 22) // 451 * 7 + 21
    return {
        "weekday": weekday,
        "day": day,
        "month": month,
        "day_of_year": from_march - ahead * 365 + 60,  # as in a year without a leap day
        "month_and_day": (month - 1) * 31 + day - 1,
        "nth_weekday": ((month - 1) * 7 + weekday) * 5 + (day - 1) // 7,
        "last_weekday": ((month - 1) * 7 + weekday) * 5 + days_left // 7,
        "from_easter": from_march - ahead * (leap_day + 365) - easter,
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
    function: str = field(metadata=stored("function"))

    def __call__(self, values: Array) -> Array:
        return FUNCTIONS[self.function](values)


@dataclass(frozen=True)
class Partly(Operation):
    """One of `FUNCTIONS`, on the units from `start` on."""

    name = "partly"
    start: int = field(metadata=stored("start"))
    function: str = field(metadata=stored("function"))

    def __call__(self, values: Array) -> Array:
        xp = namespace(values)
        kept, changed = xp.split(values, [self.start], axis=-2)
        return xp.concatenate([kept, FUNCTIONS[self.function](changed)], axis=-2)


@dataclass(frozen=True, eq=False)
class Scale(Operation):
    """factor · value + shift, with one of each for every unit. From a single unit it makes as many as there are."""

    name = "scale"
    factor: np.ndarray = field(metadata=stored("factor"))
    shift: np.ndarray = field(metadata=stored("shift"))

    def __call__(self, values: Array) -> Array:
        return self.factor[:, None] * values + self.shift[:, None]


@dataclass(frozen=True, eq=False)
class Mix(Operation):
    """matrix @ values, which picks, sums or accumulates units."""

    name = "mix"
    matrix: np.ndarray = field(metadata=stored("matrix"))  # (units given, units taken)

    def __call__(self, values: Array) -> Array:
        if isinstance(values, np.ndarray):
            return self.matrix @ values
        return namespace(values).matmul(self.matrix.astype(values.dtype), values, precision="highest")


@dataclass(frozen=True, eq=False)
class OneHot(Operation):
    """From the code of a level, a unit for each of `codes`: 1 if it is that one, and else 0."""

    name = "indicators"
    codes: np.ndarray = field(metadata=stored("codes"))
    known: np.ndarray = field(metadata=stored("known"))  # for each code, whether it gives 0 and 1 and not NaN

    def __call__(self, values: Array) -> Array:
        return np.where(self.known[values], values == self.codes[:, None], np.nan)


@dataclass(frozen=True, eq=False)
class Lookup(Operation):
    """From the code of a level, its row of `table`."""

    name = "lookup"
    table: np.ndarray = field(metadata=stored("table"))  # (codes, units)

    def __call__(self, values: Array) -> Array:
        return self.table[values[0]].T


@dataclass(frozen=True, eq=False)
class Steps(Operation):
    """From one number, the row of `table` that counts the `edges` at or below it. The last row is for a gap."""

    name = "steps"
    edges: np.ndarray = field(metadata=stored("edges"))  # rising
    table: np.ndarray = field(metadata=stored("table"))  # (edges + 2, units)

    def __call__(self, values: Array) -> Array:
        rows = np.searchsorted(self.edges, values[0], "right")
        return self.table[np.where(np.isnan(values[0]), -1, rows)].T


@dataclass(frozen=True, eq=False)
class Shift(Operation):
    """Adds to one number the entry of `amounts` that counts the `edges` at or below it, as a time zone does."""

    name = "shift"
    edges: np.ndarray = field(metadata=stored("edges"))
    amounts: np.ndarray = field(metadata=stored("amounts"))

    @property
    def steps(self) -> Steps:
        return Steps(self.edges, np.append(self.amounts, 0.0)[:, None])

    def __call__(self, values: Array) -> Array:
        return values + self.steps(values)


@dataclass(frozen=True)
class Calendar(Operation):
    """From days since 1970, one of the fields of `calendar`, or "hour", which keeps its fraction."""

    name = "calendar"
    field: str = field(metadata=stored("field"))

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
    units: int = field(metadata=stored("units"))
    keys: np.ndarray = field(metadata=stored("keys"))  # rising

    def __call__(self, values: Array) -> Array:
        others, given = np.split(np.asarray(values), [-self.units])
        positions = np.searchsorted(self.keys, given)
        is_known = np.append(self.keys, np.nan)[positions] == given
        return np.concatenate([others, np.where(is_known, self.units + positions, np.arange(self.units)[:, None])])


@dataclass(frozen=True, eq=False)
class Fill(Operation):
    """Puts each unit's `value` where it is unknown, and in every row of a unit that `is_constant`."""

    name = "fill"
    value: np.ndarray = field(metadata=stored("value"))
    is_constant: np.ndarray = field(metadata=stored("is_constant"))

    def __call__(self, values: Array) -> Array:
        return np.where(np.isnan(values) | self.is_constant[:, None], self.value[:, None], values)


@dataclass(frozen=True, eq=False)
class Products(Operation):
    """A unit for each row of `factors`: the product of the units at those positions, where −1 stands for none."""

    name = "products"
    factors: np.ndarray = field(metadata=stored("factors"))

    def __call__(self, values: Array) -> Array:
        product = values[self.factors[:, 0]]
        for positions in self.factors.T[1:]:
            product = product * np.where(positions[:, None] >= 0, values[positions], 1)
        return product


@dataclass(frozen=True, eq=False)
class Standardise(Operation):
    """(value − center) / scale. An infinite scale switches a unit off."""

    name = "standardise"
    center: np.ndarray = field(metadata=stored("center"))
    scale: np.ndarray = field(metadata=stored("scale"))

    def __call__(self, values: Array) -> Array:
        return (values - self.center[:, None]) / self.scale[:, None]


@dataclass(frozen=True, eq=False)
class SoftClip(Operation):
    """value / √(1 + (value / limit)²), which bends towards ± limit. An infinite limit leaves a unit as it is."""

    name = "soften"
    limit: np.ndarray = field(metadata=stored("limit"))

    def __call__(self, values: Array) -> Array:
        values = np.minimum(np.maximum(values, -SQUARABLE), SQUARABLE)
        return values / np.sqrt(1 + (values / self.limit[:, None]) ** 2)


@dataclass(frozen=True, eq=False)
class Clip(Operation):
    """Keeps each unit between its `low` and `high`."""

    name = "clip"
    low: np.ndarray = field(metadata=stored("low"))
    high: np.ndarray = field(metadata=stored("high"))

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
        OneHot,
        Lookup,
        Steps,
        Shift,
        Calendar,
        Numbered,
        Fill,
        Products,
        Standardise,
        SoftClip,
        Clip,
    )
}


def run(operations: Iterable[Operation], values: Array) -> Array:
    for operation in operations:
        values = operation(values)
    return values
