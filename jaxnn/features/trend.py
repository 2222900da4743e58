"""Time as two inputs: where a row lies within the training period, and how far it lies beyond its end.

The second is zero in training. A network follows any shape within the period, and its weight on the second input is
set afterwards, to extrapolate a steady trend.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from jaxnn.features.base import Feature, Form
from jaxnn.features.layout import Layout, as_products
from jaxnn.ops import Clip, Fill, Scale

END = 1.7  # the period runs from −END to END, which gives even times a deviation near 1


def with_trends(layout: Layout, reaches: Mapping[str, float]) -> Layout:
    """Replaces each column's input by the pair. `reaches` says for how many training periods its trend goes on."""
    for column, reach in reaches.items():
        limits = Clip(np.array([-END, 0]), np.array([END, 2 * END * reach]))
        layout = _in_place_of_column(
            layout, Feature(column, (column, f"beyond({column})"), Form.TREND, (_unfitted(2), limits))
        )
    return layout


def with_straight_trend(layout: Layout, column: str) -> Layout:
    """For a linear model: the column stays one input, which is never clipped."""
    return _in_place_of_column(layout, Feature(column, (column,), Form.TREND, (_unfitted(1),)))


def trend_inputs(layout: Layout) -> dict[str, int]:
    """For each column that has a pair, the position of the first input."""
    trends = (feature for feature in layout.features if feature.form is Form.TREND)
    positions = {feature.column: layout.input_of(feature) for feature in trends}
    return {column: position for column, position in positions.items() if position is not None}


def fit_trend(feature: Feature, times: np.ndarray) -> Feature:
    """Scales a trend to the period of a fold's training rows."""
    first = np.fmin.reduce(times)
    last = np.fmax.reduce(times)
    if not last > first:
        return feature
    parts = len(feature.names)
    factor = 2 * END / (last - first)
    scale = Scale(np.full(parts, factor), np.array([END, 0])[:parts] - factor * last)
    return replace(feature, operations=(scale, *feature.operations[1:]))


def _unfitted(parts: int) -> Scale:
    return Scale(np.zeros(parts), np.zeros(parts))


def _in_place_of_column(layout: Layout, feature: Feature) -> Layout:
    """Puts the feature's parts where the column itself was an input. Its interactions stay as they are."""
    plain = next((one for one in layout.features if one.column == feature.column and _is_untransformed(one)), None)
    position = None if plain is None else layout.input_of(plain)
    if position is None:
        return layout
    inputs = layout.products.factors.tolist()
    inputs[position : position + 1] = [[len(layout.part_names) + part] for part in range(len(feature.names))]
    return Layout((*layout.features, feature), as_products(inputs))


def _is_untransformed(feature: Feature) -> bool:
    return feature.form is Form.NUMBER and all(isinstance(step, Clip | Fill) for step in feature.operations)
