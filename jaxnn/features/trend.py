"""Time as two inputs: where a row lies within the training period, and how far it lies beyond its end.

The second is zero in training. A network follows any shape within the period, and its weight on the second input is
set afterwards, to carry a steady trend on.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from jaxnn.features.base import Feature, Form
from jaxnn.features.layout import Layout, as_products
from jaxnn.ops import Clip, Scale

END = 1.7  # the period runs from −END to END, which gives even times a deviation near 1


def with_trends(layout: Layout, reaches: Mapping[str, float]) -> Layout:
    """Replaces the input of each of these columns by a pair. `reaches` has the periods for which each trend goes on."""
    for column, reach in reaches.items():
        limits = Clip(np.array([-END, 0]), np.array([END, 2 * END * reach]))
        layout = _replaced(layout, Feature(column, (column, f"beyond({column})"), Form.TREND, (_unset(2), limits)))
    return layout


def with_straight_trend(layout: Layout, column: str) -> Layout:
    """For a linear model: the column stays one input, which nothing cuts off."""
    return _replaced(layout, Feature(column, (column,), Form.TREND, (_unset(1),)))


def trend_inputs(layout: Layout) -> dict[str, int]:
    """For each column that has a pair, the position of the first input."""
    names = layout.input_names
    return {names[position]: position for position in np.flatnonzero(layout.inputs_of_form(Form.TREND))[::2].tolist()}


def adapt_trend(feature: Feature, times: np.ndarray) -> Feature:
    """To the period of a fold's training rows."""
    first = np.fmin.reduce(times)
    last = np.fmax.reduce(times)
    if not last > first:
        return feature
    parts = len(feature.names)
    factor = 2 * END / (last - first)
    scale = Scale(np.full(parts, factor), np.array([END, 0])[:parts] - factor * last)
    return replace(feature, operations=(scale, *feature.operations[1:]))


def _unset(parts: int) -> Scale:
    return Scale(np.zeros(parts), np.zeros(parts))


def _replaced(layout: Layout, feature: Feature) -> Layout:
    """With the feature's parts where the column itself was an input. Its interactions stay as they are."""
    if feature.column not in layout.input_names:
        return layout
    position = layout.input_names.index(feature.column)
    inputs = layout.products.factors.tolist()
    inputs[position : position + 1] = [[len(layout.part_names) + part] for part in range(len(feature.names))]
    return Layout((*layout.features, feature), as_products(inputs))
