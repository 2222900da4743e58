"""The columns of the design matrix, as data: each input is one part of a feature, or a product of such parts."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxnn.data.formula import Term, Variable
from jaxnn.data.levels import is_gap
from jaxnn.errors import LimitError
from jaxnn.features.base import Feature, FeatureOptions, Form
from jaxnn.features.design import Predictors
from jaxnn.ops import Products

MAX_INPUTS = 100_000
MAX_CELLS = 1_000_000_000
MAX_ONE_HOT = 200
# All categorical columns share these budgets. Beyond them, each has fewer of its levels one-hot encoded.
MAX_ONE_HOT_IN_ALL = 5_000
MAX_ONE_HOT_CELLS = 100_000_000
MIN_ONE_HOT = 5


@dataclass(frozen=True, eq=False)
class Layout:
    """A network's inputs. The parts of all `features` are concatenated, and `products` picks and multiplies them."""

    features: tuple[Feature, ...]
    products: Products
    sparse: tuple[Feature, ...] = ()  # texts' n-grams. Their units follow the inputs as they are, and are not counted.

    def __len__(self) -> int:
        return len(self.products.factors)

    @cached_property
    def part_names(self) -> tuple[str, ...]:
        return tuple(name for feature in self.features for name in feature.names)

    @property
    def input_names(self) -> tuple[str, ...]:
        """The names for display, such as `log(area)`, `town[Ayr]` or `missing(age)`."""
        factors = self.products.factors.tolist()
        return tuple(":".join(self.part_names[part] for part in parts if part >= 0) for parts in factors)

    @cached_property
    def input_features(self) -> tuple[tuple[Feature, ...], ...]:
        """For each input, the features whose parts it multiplies."""
        owners = [feature for feature in self.features for _ in feature.names]
        return tuple(tuple(owners[part] for part in parts if part >= 0) for parts in self.products.factors.tolist())

    def input_of(self, feature: Feature) -> int | None:
        """The position of the input that is the feature's first part alone, if there is one."""
        part = sum(len(one.names) for one in self.features[: self.features.index(feature)])
        factors = self.products.factors
        is_it = (factors[:, 0] == part) & (factors[:, 1:] < 0).all(1)
        return int(is_it.argmax()) if is_it.any() else None

    def inputs_from(self, chosen: Sequence[bool]) -> np.ndarray:
        """Which inputs have a factor from one of the features that are `chosen`."""
        return np.append(self._parts_from(chosen), False)[self.products.factors].any(1)

    def parts_of_form(self, form: Form) -> np.ndarray:
        return self._parts_from([feature.form is form for feature in self.features])

    def _parts_from(self, chosen: Sequence[bool]) -> np.ndarray:
        return np.repeat(np.array(chosen, bool), [len(feature.names) for feature in self.features])

    def inputs_of_form(self, *forms: Form) -> np.ndarray:
        return self.inputs_from([feature.form in forms for feature in self.features])

    def without_inputs(self, is_dropped: np.ndarray) -> "Layout":
        """The layout of the other inputs. Features that none of them needs go too, and so are not computed or saved."""
        factors = self.products.factors[~is_dropped]
        owners = np.repeat(np.arange(len(self.features)), [len(feature.names) for feature in self.features])
        is_needed = np.isin(np.arange(len(self.features)), owners[factors[factors >= 0]])
        moved_to = np.append(is_needed[owners].cumsum() - 1, -1).astype(factors.dtype)
        return Layout(tuple(itertools.compress(self.features, is_needed)), Products(moved_to[factors]), self.sparse)


def make_layout(
    predictors: Predictors,
    max_one_hot: int = MAX_ONE_HOT,
    has_cycles: bool = False,
    is_exact: bool = False,
    logs_sizes: bool = False,
) -> Layout:
    """The inputs that the formula's terms make of the training rows. Flags for gaps come last."""
    design = predictors.design
    levels = [len(encoder.levels) for encoder in design.encoders]
    options = FeatureOptions(
        _one_hot_per_column(levels, len(predictors), max_one_hot),
        design.response.output_names,
        has_cycles,
        is_exact,
        logs_sizes,
    )
    features: list[Feature] = []
    ends = [0]

    def add(new: Sequence[Feature]) -> range:
        """Appends features, and returns the positions of their parts."""
        features.extend(new)
        ends.append(ends[-1] + sum(len(feature.names) for feature in new))
        return range(ends[-2], ends[-1])

    parts: dict[Variable, range] = {}
    for variable in dict.fromkeys(variable for term in design.terms for variable in term):
        encoder = design.encoder(variable.name)
        own = options._replace(has_cycles=False) if encoder.direction else options
        parts[variable] = add(encoder.features(variable.function, predictors.column(variable.name), own))

    def factors_of(term: Term) -> list[range]:
        if len(term) == 1 and design.encoder(term[0].name).is_boolean:
            return [parts[term[0]][-1:]]  # on its own it needs only the input for True
        return [parts[variable] for variable in term]

    blocks = list(map(factors_of, design.terms))
    in_terms = {variable.name for variable in parts}
    for encoder, values in zip(design.encoders, predictors.values, strict=True):
        if encoder.name in in_terms and is_gap(values).any():
            blocks.append([add([encoder.gap_feature()])])
    check_size(sum(math.prod(map(len, block)) for block in blocks), len(predictors))
    products = as_products([product for block in blocks for product in itertools.product(*block)])
    return Layout(tuple(features), products)


def as_products(inputs: Sequence[Sequence[int]]) -> Products:
    """The operation that makes each input from the positions of the parts that it multiplies."""
    return Products(np.array(list(itertools.zip_longest(*inputs, fillvalue=-1)), np.int32).T)


def _one_hot_per_column(levels: Sequence[int], rows: int, most: int) -> int:
    budget = min(MAX_ONE_HOT_IN_ALL, MAX_ONE_HOT_CELLS // rows)
    while most > MIN_ONE_HOT and np.minimum(levels, most).sum() > budget:
        most = max(MIN_ONE_HOT, most * 9 // 10)
    return most


def check_size(inputs: int, rows: int) -> None:
    if inputs > MAX_INPUTS or inputs * rows > MAX_CELLS:
        raise LimitError(
            f"The formula makes {inputs:,} inputs on {rows:,} rows; the limits are {MAX_INPUTS:,} inputs and "
            f"{MAX_CELLS:,} rows × inputs. Use fewer columns, interactions or rows."
        )
