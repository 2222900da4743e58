"""A network's inputs, described as data: each is one part of a column's features, or a product of such parts."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxnn.data.formula import Term, Variable
from jaxnn.data.levels import is_gap
from jaxnn.errors import LimitError
from jaxnn.features.base import Feature, Form, Room
from jaxnn.features.design import Predictors
from jaxnn.ops import Products

MAX_INPUTS = 100_000
MAX_CELLS = 1_000_000_000
INDICATORS_OF_A_COLUMN = 200
# Shared among all categorical columns, which have fewer indicators each where these would be passed.
INDICATORS = 5_000
INDICATOR_CELLS = 100_000_000
FEWEST_INDICATORS = 5


@dataclass(frozen=True, eq=False)
class Layout:
    """The parts of all `features` stand one after another, and `products` makes the inputs of them."""

    features: tuple[Feature, ...]
    products: Products

    def __len__(self) -> int:
        return len(self.products.factors)

    @cached_property
    def part_names(self) -> tuple[str, ...]:
        return tuple(name for feature in self.features for name in feature.names)

    @property
    def input_names(self) -> tuple[str, ...]:
        """Such as `log(area)`, `town[Ayr]` or `missing(age)`."""
        factors = self.products.factors.tolist()
        return tuple(":".join(self.part_names[part] for part in parts if part >= 0) for parts in factors)

    def inputs_from(self, chosen: Sequence[bool]) -> np.ndarray:
        """Which inputs have a factor from one of the features that are `chosen`."""
        return np.append(self._parts_from(chosen), False)[self.products.factors].any(1)

    def parts_of_form(self, form: Form) -> np.ndarray:
        return self._parts_from([feature.form is form for feature in self.features])

    def _parts_from(self, chosen: Sequence[bool]) -> np.ndarray:
        return np.repeat(np.array(chosen, bool), [len(feature.names) for feature in self.features])

    def inputs_of_form(self, *forms: Form) -> np.ndarray:
        return self.inputs_from([feature.form in forms for feature in self.features])


def make_layout(
    predictors: Predictors,
    most_indicators: int = INDICATORS_OF_A_COLUMN,
    has_cycles: bool = False,
    is_exact: bool = False,
) -> Layout:
    """The inputs that the formula's terms make of the training rows. Flags for gaps come last."""
    design = predictors.design
    levels = [len(encoder.levels) for encoder in design.encoders]
    room = Room(
        _indicators_each(levels, len(predictors), most_indicators), design.response.output_names, has_cycles, is_exact
    )
    features: list[Feature] = []
    ends = [0]

    def add(new: Sequence[Feature]) -> range:
        """The positions of the parts of these features."""
        features.extend(new)
        ends.append(ends[-1] + sum(len(feature.names) for feature in new))
        return range(ends[-2], ends[-1])

    parts: dict[Variable, range] = {}
    for variable in dict.fromkeys(variable for term in design.terms for variable in term):
        encoder = design.encoder(variable.name)
        own = room._replace(has_cycles=False) if encoder.direction else room
        parts[variable] = add(encoder.features(variable.function, predictors.column(variable.name), own))

    def factors_of(term: Term) -> list[range]:
        if len(term) == 1 and design.encoder(term[0].name).is_boolean:
            return [parts[term[0]][-1:]]  # on its own it needs only its indicator of True
        return [parts[variable] for variable in term]

    blocks = list(map(factors_of, design.terms))
    in_terms = {variable.name for variable in parts}
    for encoder, values in zip(design.encoders, predictors.values, strict=True):
        if encoder.name in in_terms and is_gap(values).any():
            blocks.append([add([encoder.gap_feature()])])
    _check_size(sum(math.prod(map(len, block)) for block in blocks), len(predictors))
    products = as_products([product for block in blocks for product in itertools.product(*block)])
    return Layout(tuple(features), products)


def as_products(inputs: Sequence[Sequence[int]]) -> Products:
    """From the positions of the parts that each input multiplies."""
    return Products(np.array(list(itertools.zip_longest(*inputs, fillvalue=-1)), np.int32).T)


def _indicators_each(levels: Sequence[int], rows: int, most: int) -> int:
    budget = min(INDICATORS, INDICATOR_CELLS // rows)
    while most > FEWEST_INDICATORS and np.minimum(levels, most).sum() > budget:
        most = max(FEWEST_INDICATORS, most * 9 // 10)
    return most


def _check_size(inputs: int, rows: int) -> None:
    if inputs > MAX_INPUTS or inputs * rows > MAX_CELLS:
        raise LimitError(
            f"The formula makes {inputs:,} inputs on {rows:,} rows; the limits are {MAX_INPUTS:,} inputs and "
            f"{MAX_CELLS:,} rows × inputs. Use fewer columns, interactions or rows."
        )
