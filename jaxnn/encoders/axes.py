"""The ways in which one column sorts rows into bins. A grouping crosses one or more of them."""

import numpy as np

from jaxnn.encoders.encoder import Axis, Feature, Form
from jaxnn.tables.operations import Lookup, Operation, Steps

FEW_VALUES = 32  # up to which a number's own values are coarse enough to cross with others
QUANTILES = 16
ROWS_PER_VALUE = 5  # on average, from which a number's values count as repeating


def by_level(column: str, codes: int) -> Axis:
    return Axis(Feature(column, (column,), Form.KEY, (Lookup(np.arange(codes)[:, None]),)))


def by_edges(
    column: str, name: str, edges: np.ndarray, before: tuple[Operation, ...] = (), crosses: bool = True
) -> Axis:
    steps = Steps(edges.astype(float), np.arange(len(edges) + 2)[:, None])
    return Axis(Feature(column, (name,), Form.KEY, (*before, steps)), crosses)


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
        axes.append(by_edges(column, name, _halfway(distinct[counts > 1]), before, crosses=not axes))
    return axes


def _halfway(values: np.ndarray) -> np.ndarray:
    """Edges between values, so that a small change of a value keeps its bin."""
    return values[:-1] / 2 + values[1:] / 2
