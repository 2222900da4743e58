"""The operations that turn a column into a network's inputs, and its last layer into a prediction.

Encoders and families list their operations as data. Prediction runs that list, `gradients` runs it backward, and the
exports translate it. An operation takes and gives an array (units, rows), in which NaN stands for an unknown value.
"""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol, Self, TypeVar

import numpy as np

from jaxnn._utils.arrays import Array, logistic, namespace, softmax

SQUARABLE = 1e100  # values are cut off here before they are squared, so that nothing overflows
PAGE_DAYS = 512  # the calendar is tabulated in pages of so many days
MAX_PAGES = 64
FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "log": lambda values: namespace(values).log(values),
    "sqrt": lambda values: namespace(values).sqrt(values),
    "exp": lambda values: namespace(values).exp(values),
    "sin": lambda values: namespace(values).sin(values),
    "logistic": logistic,
    "softmax": softmax,
    "is_gap": lambda values: namespace(values).isnan(values).astype(float),
}
# For y = f(x): from x, y and the derivative of some total in y, the derivative of that total in x.
_BACKWARD: dict[str, Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]] = {
    "log": lambda x, y, error: error / x,
    "sqrt": lambda x, y, error: error / np.where(y > 0, 2 * y, np.nan),
    "exp": lambda x, y, error: error * y,
    "sin": lambda x, y, error: error * np.cos(x),
    "logistic": lambda x, y, error: error * y * logistic(-x),
    "softmax": lambda x, y, error: y * (error - (error * y).sum(0)),
    "is_gap": lambda x, y, error: np.zeros(x.shape),
}


class Arithmetic(Protocol):
    """All that `calendar` asks of its days, so that it runs on numbers, on arrays and on ONNX tensors."""

    def __add__(self, other: Self | float, /) -> Self: ...
    def __sub__(self, other: Self | float, /) -> Self: ...
    def __mul__(self, other: Self | float, /) -> Self: ...
    def __floordiv__(self, other: float, /) -> Self: ...
    def __mod__(self, other: float, /) -> Self: ...


Days = TypeVar("Days", bound=Arithmetic)


def calendar(days: Days) -> dict[str, Days]:
    """The Gregorian calendar's fields, from whole days since 1970. Years start in March, so the leap day is last."""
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


@functools.lru_cache(16)
def _calendar_pages(first: float, last: float) -> dict[str, np.ndarray]:
    """The calendar of each day of some pages, and then of a gap. Every fold's features ask for the same days."""
    return calendar(np.append(np.arange(first * PAGE_DAYS, (last + 1) * PAGE_DAYS), np.nan))


@dataclass(frozen=True, eq=False)
class Operation(ABC):
    """A fixed function of an array, with its derivative. A model file stores its `name` and its fields."""

    name: ClassVar[str]

    @abstractmethod
    def __call__(self, values: Array) -> Array: ...

    @abstractmethod
    def backward(self, values: np.ndarray, error: np.ndarray) -> np.ndarray:
        """The vector-Jacobian product: from the derivative of some total in the result, its derivative in `values`."""


class PiecewiseConstant(Operation):
    """An operation whose derivative is zero wherever it has one."""

    def backward(self, values: np.ndarray, error: np.ndarray) -> np.ndarray:
        return np.zeros(values.shape)


@dataclass(frozen=True)
class Apply(Operation):
    """Applies one of `FUNCTIONS` to all units."""

    name = "apply"
    function: str

    def __call__(self, values: Array) -> Array:
        return FUNCTIONS[self.function](values)

    def backward(self, values: np.ndarray, error: np.ndarray) -> np.ndarray:
        return _BACKWARD[self.function](values, np.asarray(self(values)), error)


@dataclass(frozen=True)
class Partly(Operation):
    """Applies one of `FUNCTIONS` to the units from `start` on, and keeps the others."""

    name = "partly"
    start: int
    function: str

    def __call__(self, values: Array) -> Array:
        xp = namespace(values)
        kept, changed = xp.split(values, [self.start], axis=-2)
        return xp.concatenate([kept, FUNCTIONS[self.function](changed)], axis=-2)

    def backward(self, values: np.ndarray, error: np.ndarray) -> np.ndarray:
        changed = Apply(self.function).backward(values[self.start :], error[self.start :])
        return np.concatenate([error[: self.start], changed])


@dataclass(frozen=True, eq=False)
class Scale(Operation):
    """An affine map of each unit, factor · value + shift. A single unit is broadcast to all the factors."""

    name = "scale"
    factor: np.ndarray
    shift: np.ndarray

    def __call__(self, values: Array) -> Array:
        return self.factor[:, None] * values + self.shift[:, None]

    def backward(self, values: np.ndarray, error: np.ndarray) -> np.ndarray:
        scaled = self.factor[:, None] * error
        return scaled.sum(0, keepdims=True) if len(values) == 1 else scaled


@dataclass(frozen=True, eq=False)
class Mix(Operation):
    """A linear map, matrix @ values, which picks, sums or accumulates units."""

    name = "mix"
    matrix: np.ndarray  # (output units, input units)

    def __call__(self, values: Array) -> Array:
        if isinstance(values, np.ndarray):
            return self.matrix @ values
        return namespace(values).matmul(self.matrix.astype(values.dtype), values, precision="highest")

    def backward(self, values: np.ndarray, error: np.ndarray) -> np.ndarray:
        return self.matrix.T @ error


@dataclass(frozen=True, eq=False)
class OneHot(PiecewiseConstant):
    """One-hot encoding: from the code of a level, a unit for each of `codes`, which is 1 for that level and else 0."""

    name = "indicators"
    codes: np.ndarray
    known: np.ndarray  # by code; a level that is not known gives NaN in all units

    def __call__(self, values: Array) -> Array:
        indicators = np.asarray(values == self.codes[:, None], float)
        indicators[:, ~self.known[values[0]]] = np.nan
        return indicators


@dataclass(frozen=True, eq=False)
class Lookup(PiecewiseConstant):
    """A table lookup: the code of a level picks a row of `table`."""

    name = "lookup"
    table: np.ndarray  # (codes, units)

    def __call__(self, values: Array) -> Array:
        return self.table[values[0]].T


@dataclass(frozen=True, eq=False)
class Steps(PiecewiseConstant):
    """A step function: a number with k `edges` at or below it picks row k of `table`. A gap picks the last row."""

    name = "steps"
    edges: np.ndarray  # rising
    table: np.ndarray  # (edges + 2, units)

    def __call__(self, values: Array) -> Array:
        numbers = np.asarray(values[0])
        rows = np.searchsorted(self.edges, numbers, "right")
        return self.table[np.where(np.isnan(numbers), -1, rows)].T


@dataclass(frozen=True, eq=False)
class Shift(Operation):
    """Adds a step function, such as a time zone's offset: `amounts[k]`, if k `edges` lie at or below the number."""

    name = "shift"
    edges: np.ndarray
    amounts: np.ndarray

    @property
    def steps(self) -> Steps:
        return Steps(self.edges, np.append(self.amounts, 0.0)[:, None])

    def __call__(self, values: Array) -> Array:
        return values + self.steps(values)

    def backward(self, values: np.ndarray, error: np.ndarray) -> np.ndarray:
        return error


@dataclass(frozen=True)
class Calendar(Operation):
    """Extracts from days since 1970 one of the fields of `calendar`, or "hour", which keeps its fraction."""

    name = "calendar"
    field: str

    def __call__(self, values: Array) -> Array:
        days = np.floor(values)
        if self.field == "hour":
            return 24 * (values - days)
        first, last = (float(end.reduce(days, None, initial=np.nan)) // PAGE_DAYS for end in (np.fmin, np.fmax))
        if not (last - first < MAX_PAGES and abs(first) < 2**32):  # also without a known day
            distinct, positions = np.unique(days, return_inverse=True)
            return calendar(distinct)[self.field][positions].reshape(days.shape)
        table = _calendar_pages(first, last)[self.field]
        return table[np.fmax(days - first * PAGE_DAYS, -1).astype(int)]

    def backward(self, values: np.ndarray, error: np.ndarray) -> np.ndarray:
        return 24 * error if self.field == "hour" else np.zeros(values.shape)


@dataclass(frozen=True, eq=False)
class Numbered(Operation):
    """Turns the keys in the last `units` units into ids of embeddings, or into those ids' entries in `table`.

    `keys[k]` gets the id `units + k`. Any other key in the j-th of those units gets the id j, which means "unknown".
    """

    name = "numbered"
    units: int
    keys: np.ndarray  # rising
    table: np.ndarray | None = None  # (ids,)

    def __call__(self, values: Array) -> Array:
        others, given = np.split(np.asarray(values), [-self.units])
        positions = np.searchsorted(self.keys, given)
        is_known = np.append(self.keys, np.nan)[positions] == given
        ids = np.where(is_known, self.units + positions, np.arange(self.units)[:, None])
        return np.concatenate([others, ids if self.table is None else self.table[ids]])

    def backward(self, values: np.ndarray, error: np.ndarray) -> np.ndarray:
        return np.pad(error[: -self.units], ((0, self.units), (0, 0)))


@dataclass(frozen=True, eq=False)
class Fill(Operation):
    """Imputation: puts each unit's `value` in its gaps, and in every row of a unit that `is_constant`."""

    name = "fill"
    value: np.ndarray
    is_constant: np.ndarray

    def __call__(self, values: Array) -> Array:
        return np.where(np.isnan(np.asarray(values)) | self.is_constant[:, None], self.value[:, None], values)

    def backward(self, values: np.ndarray, error: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(values) | self.is_constant[:, None], 0.0, error)


@dataclass(frozen=True, eq=False)
class Products(Operation):
    """Interactions: each row of `factors` gives the product of the units at those positions. −1 stands for none."""

    name = "products"
    factors: np.ndarray

    def __call__(self, values: Array) -> Array:
        product = np.asarray(values[self.factors[:, 0]])
        for positions in self.factors.T[1:]:
            has_factor = positions >= 0
            product[has_factor] *= values[positions[has_factor]]
        return product

    def backward(self, values: np.ndarray, error: np.ndarray) -> np.ndarray:
        total = np.zeros(values.shape)
        for factors, in_product in zip(self.factors.tolist(), error, strict=True):
            positions = [position for position in factors if position >= 0]
            for k, position in enumerate(positions):  # the product rule
                others = positions[:k] + positions[k + 1 :]
                total[position] += math.prod((values[other] for other in others), start=in_product)
        return total


@dataclass(frozen=True, eq=False)
class Standardise(Operation):
    """Standardisation, (value − center) / scale. An infinite scale switches a unit off."""

    name = "standardise"
    center: np.ndarray
    scale: np.ndarray

    def __call__(self, values: Array) -> Array:
        return (values - self.center[:, None]) / self.scale[:, None]

    def backward(self, values: np.ndarray, error: np.ndarray) -> np.ndarray:
        return error / self.scale[:, None]


@dataclass(frozen=True, eq=False)
class SoftClip(Operation):
    """Smooth clipping towards ± limit, value / √(1 + (value / limit)²). An infinite limit leaves a unit as it is."""

    name = "soften"
    limit: np.ndarray

    def __call__(self, values: Array) -> Array:
        clipped = np.clip(np.asarray(values, float), -SQUARABLE, SQUARABLE)
        clipped[self._limited] /= self._divisors(clipped)
        return clipped

    def backward(self, values: np.ndarray, error: np.ndarray) -> np.ndarray:
        scaled = np.array(error, float)
        divisors = self._divisors(values.clip(-SQUARABLE, SQUARABLE))
        scaled[self._limited] /= divisors * divisors * divisors
        return scaled

    @property
    def _limited(self) -> np.ndarray:
        return self.limit < np.inf

    def _divisors(self, values: np.ndarray) -> np.ndarray:
        ratios = values[self._limited]
        ratios /= self.limit[self._limited, None]
        ratios *= ratios
        ratios += 1
        return np.sqrt(ratios, out=ratios)


@dataclass(frozen=True, eq=False)
class Clip(Operation):
    """Clipping: keeps each unit between its `low` and `high`."""

    name = "clip"
    low: np.ndarray
    high: np.ndarray

    def __call__(self, values: Array) -> Array:
        xp = namespace(values)
        return xp.minimum(xp.maximum(values, self.low[:, None]), self.high[:, None])

    def backward(self, values: np.ndarray, error: np.ndarray) -> np.ndarray:
        """At a limit itself, up to rounding, the slope is the mean of those on its two sides, as in JAX."""
        limits = np.stack([self.low, self.high])[..., None]
        from_low, from_high = np.where(np.isclose(values, limits, rtol=1e-11, atol=0), 0, np.sign(values - limits))
        return error * (from_low - from_high) / 2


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
    """Applies the operations in order."""
    for operation in operations:
        values = operation(values)
    return values


def run_backward(operations: Sequence[Operation], values: np.ndarray, error: np.ndarray) -> np.ndarray:
    """The vector-Jacobian product of `run` at `values`, by the chain rule."""
    if not operations:
        return error
    first, *rest = operations
    if rest:
        error = run_backward(rest, np.asarray(first(values)), error)
    return first.backward(values, error)
