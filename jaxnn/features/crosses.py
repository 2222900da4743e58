"""Feature crosses: combinations of binned columns. Each *cell* gets a learned embedding, or a target encoding.

Every bin of every axis is labelled with a prime of its own. The input of a cross is the product of its axes' labels,
like any interaction of the formula, and that product is a key which no other cell has.
"""

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from jaxnn.features.base import Axis, Form
from jaxnn.features.design import Predictors
from jaxnn.features.layout import Layout, as_products
from jaxnn.ops import Numbered

FeatureCross: TypeAlias = tuple[Axis, ...]

# Of all crosses together; the rarest beyond that are unknown.
MAX_EMBEDDED_CELLS = 60_000
MAX_ENCODED_CELLS = 120_000


def with_crosses(layout: Layout, crosses: Sequence[FeatureCross]) -> Layout:
    """Appends the key of each cross to the inputs."""
    axes = sorted(dict.fromkeys(axis for cross in crosses for axis in cross), key=lambda axis: axis.size)
    ends = np.cumsum([axis.size for axis in axes], dtype=int)
    labels = np.split(_primes(ends.max(initial=0)), ends)
    features = tuple(axis.labelled(own) for axis, own in zip(axes, labels, strict=False))
    keys = [[len(layout.part_names) + axes.index(axis) for axis in cross] for cross in crosses]
    return Layout(layout.features + features, as_products([*layout.products.factors.tolist(), *keys]))


def cell_vocabulary(layout: Layout, predictors: Predictors, most: int = MAX_EMBEDDED_CELLS) -> Numbered:
    """The vocabulary of the cells that these rows fill. A cell with one row stays unknown, to keep that row private."""
    is_key = layout.inputs_of_form(Form.KEY)
    features = [feature for feature in layout.features if feature.form is Form.KEY]
    labels = [feature(predictors.column(feature.column))[0] for feature in features]
    first = len(layout.part_names) - len(features)
    counted = [
        np.unique(math.prod(labels[part - first] for part in parts if part >= 0), return_counts=True)
        for parts in layout.products.factors[is_key]
    ]
    keys, counts = map(np.concatenate, zip(*counted, strict=True))
    common = np.argsort(-counts, kind="stable")[: min(most, np.count_nonzero(counts > 1))]
    return Numbered(int(is_key.sum()), np.sort(keys[common]))


def _primes(count: int) -> np.ndarray:
    limit = int(30 + 1.3 * count * math.log(count + 1))  # above the last of them, by the prime number theorem
    is_prime = np.arange(limit) > 1
    for factor in range(2, math.isqrt(limit) + 1):
        is_prime[factor * factor :: factor] = False
    return np.flatnonzero(is_prime)[:count]
