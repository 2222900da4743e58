"""The network's inputs, described as data: each is one part of a column, or a product of such parts."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from jaxnn.encoders.columns import Column, is_gap
from jaxnn.errors import LimitError
from jaxnn.tables.formula import Term, Variable
from jaxnn.tables.levels import spelling

MAX_INPUTS = 100_000
MAX_CELLS = 1_000_000_000
# Shared among all categorical columns, which have fewer indicators each where these would be passed.
_INDICATORS, _INDICATOR_CELLS = 5_000, 100_000_000
_FEWEST = 5


@dataclass(frozen=True)
class Part:
    """One number that is computed from a cell of `design.columns[column]`.

    | kind | value |
    |---|---|
    | "value", "log", "sqrt" | the number or date, or that function of it |
    | "level" | 1 if the cell is `levels[index]`, else 0 |
    | "gap" | 1 if the cell is missing, else 0 |
    | "mean" | the smoothed mean of output `index` among the training rows of the cell's level |
    """

    column: int
    kind: str
    index: int = 0

    @property
    def is_number(self) -> bool:
        """Whether it is in the column's own units, and so needs scaling."""
        return self.kind in ("value", "log", "sqrt")

    def name(self, column: Column, outputs: Sequence[str]) -> str:
        """What a diagram or an equation calls it."""
        if self.kind == "level":
            return f"{column.name}[{spelling(column.levels[self.index])}]"
        if self.kind == "mean":
            return f"mean({outputs[self.index]} | {column.name})"
        return column.name if self.kind == "value" else f"{self.kind.replace('gap', 'missing')}({column.name})"


def lay_out(
    terms: Sequence[Term], columns: Sequence[Column], values: Sequence[np.ndarray], outputs: int, max_indicators: int
) -> tuple[tuple[Part, ...], tuple[tuple[int, ...], ...]]:
    """The parts that the terms need, and for each input the positions of the parts that it multiplies.

    `values` holds each column's training rows, as `Column.read` gives them. Gap flags follow the terms' inputs.
    """
    rows = len(values[0])
    position = {column.name: j for j, column in enumerate(columns)}
    cap = _most_indicators([len(column.levels) for column in columns], rows, max_indicators)
    variables = dict.fromkeys(variable for term in terms for variable in term)
    blocks = {v: _block(v, position[v.name], columns, values, outputs, cap) for v in variables}
    factors = [_factors(term, blocks, columns) for term in terms]
    gaps = [[[Part(j, "gap")]] for j in sorted({position[v.name] for v in variables}) if is_gap(values[j]).any()]
    width = sum(math.prod(map(len, term)) for term in factors + gaps)
    if width > MAX_INPUTS or width * rows > MAX_CELLS:
        raise LimitError(
            f"The formula makes {width:,} inputs on {rows:,} rows; the limits are {MAX_INPUTS:,} inputs and "
            f"{MAX_CELLS:,} rows × inputs. Use fewer columns, interactions or rows."
        )
    parts: dict[Part, int] = {}
    products = (product for term in factors + gaps for product in itertools.product(*term))
    inputs = tuple(tuple(parts.setdefault(part, len(parts)) for part in product) for product in products)
    return tuple(parts), inputs


def _most_indicators(levels: Sequence[int], rows: int, cap: int) -> int:
    counts, budget = np.array(levels), min(_INDICATORS, _INDICATOR_CELLS // rows)
    while cap > _FEWEST and np.minimum(counts, cap).sum() > budget:
        cap = max(_FEWEST, cap * 9 // 10)
    return cap


def _block(
    variable: Variable, j: int, columns: Sequence[Column], values: Sequence[np.ndarray], outputs: int, cap: int
) -> list[Part]:
    if columns[j].kind != "category":
        return [Part(j, variable.function or "value")]
    counts = np.bincount(values[j][values[j] >= 0], minlength=len(columns[j].levels))
    frequent = np.sort(np.argsort(-counts, kind="stable")[:cap])
    means = [Part(j, "mean", output) for output in range(outputs)] if len(counts) > cap else []
    return [Part(j, "level", int(level)) for level in frequent] + means


def _factors(term: Term, blocks: Mapping[Variable, list[Part]], columns: Sequence[Column]) -> list[list[Part]]:
    """The blocks whose product is the term. A Boolean on its own needs only its indicator of True."""
    first = blocks[term[0]]
    if len(term) == 1 and len(first) == 2 and columns[first[0].column].is_boolean:
        return [first[1:]]
    return [blocks[variable] for variable in term]
