"""Extrapolation: widens the interval of a row with an unseen level, a new gap, or a value beyond the training range."""

from typing import NamedTuple

import numpy as np

from jaxnn.data.levels import UNSEEN
from jaxnn.ensemble.member import Ensemble
from jaxnn.features.base import Encoder
from jaxnn.features.design import Predictors
from jaxnn.features.numeric import Extent

MARGIN = 0.1  # of a column's range: ordinary rows stray this far beyond its ends
STEEPER = 1.5  # times the slope within the range, at which a trend might go on


class Margins(NamedTuple):
    """For each row and response, how far the truth might lie from the prediction, on top of the noise."""

    below: np.ndarray
    above: np.ndarray
    stretch: np.ndarray  # of the noise itself, (rows, 1)


def extrapolation_margins(ensemble: Ensemble, predictors: Predictors, predictions: np.ndarray) -> Margins:
    """The margins, from the predictions with known values in place of each novel cell. Columns add in squares."""
    below = np.zeros_like(predictions)
    above = np.zeros_like(predictions)
    stretch = np.ones((len(predictions), 1))

    def add(rows: np.ndarray, possible: list[np.ndarray]) -> None:
        moves = np.array(possible) - predictions[rows]
        below[rows] = np.hypot(below[rows], np.minimum(moves.min(0), 0))
        above[rows] = np.hypot(above[rows], np.maximum(moves.max(0), 0))

    design = predictors.design
    offsets = {offset.name for offset in design.offsets}
    for encoder, extent, values in zip(design.encoders, design.extents, predictors.values, strict=False):
        if encoder.name in offsets:  # its effect is known, and not learned
            continue
        is_unknown = extent.is_new_gap(values)
        if encoder.has_levels:
            is_unknown |= values == UNSEEN
        if is_unknown.any() and extent.typical:
            some = predictors.take(is_unknown)
            add(is_unknown, [ensemble.predict(some.replace(encoder.name, value)) for value in extent.typical])

        distance = _distance(extent, values)
        if (is_outside := distance > 0).any():
            add(is_outside, _extrapolated(ensemble, predictors.take(is_outside), encoder, extent, distance[is_outside]))
            stretch[:, 0] += distance
    return Margins(below, above, stretch)


def _distance(extent: Extent, values: np.ndarray) -> np.ndarray:
    """How far each value lies beyond the ends and their margin, in units of the range."""
    if extent.ends is None:
        return np.zeros(len(values))
    low, high = extent.ends
    if low == high:
        return extent.is_far(values).astype(float)
    measures = extent.measured(values)
    return np.fmax(np.fmax(low - measures, measures - high) / (high - low) - MARGIN, 0)


def _extrapolated(
    ensemble: Ensemble, rows: Predictors, encoder: Encoder, extent: Extent, distance: np.ndarray
) -> list[np.ndarray]:
    """The predictions if the trend stopped at the end of the range, and if it went on."""
    assert extent.ends is not None
    low, high = extent.ends
    values = extent.measured(rows.column(encoder.name))
    outwards = np.where(values > high, 1, -1)
    edge = np.where(values > high, high, low)
    run = (high - low) / 2
    if period := encoder.period(high - low):  # like is compared with like: a Monday in June with another
        edge = values - outwards * period * np.ceil(np.abs(values - edge) / period)
        run = period * max(run // period, 1)
    at_edge = ensemble.predict(rows.replace(encoder.name, extent.parsed(edge)))
    if run == 0:
        return [at_edge]
    within = ensemble.predict(rows.replace(encoder.name, extent.parsed(edge - outwards * run)))
    # Just beyond the margin, the widening begins from nothing.
    at_row = ensemble.predict(rows)
    weight = np.minimum(distance / MARGIN, 1)[:, None]
    continued = at_edge + STEEPER * (at_edge - within) * (np.abs(values - edge) / run)[:, None]
    return [at_row + weight * (possible - at_row) for possible in (at_edge, continued)]
