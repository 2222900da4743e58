"""The effect of a date without its cycles. At single dates it would zigzag with the weekday or the season.

Rows are moved into a window of time by whole cycles, so each keeps its own hour, weekday and season.
"""

from typing import NamedTuple

import numpy as np

from jaxnn.encoders.encoder import Encoder, Form
from jaxnn.explain.grids import grid_of
from jaxnn.results.fitted import Fitted

BINS_TO_FOLLOW_A_CYCLE = 6


class Windows(NamedTuple):
    """Stretches of time, in days. They may overlap."""

    starts: np.ndarray
    length: float  # a whole number of cycles

    @property
    def middles(self) -> np.ndarray:
        """In whole days, if a window has several."""
        return self.starts + (self.length // 2 or self.length / 2)

    def move(self, values: np.ndarray, window: int | np.ndarray) -> np.ndarray:
        """Into the window at a position, or each into its own."""
        return values - self.length * np.floor((values - self.starts[window]) / self.length)


def windows_of(fitted: Fitted, encoder: Encoder, values: np.ndarray, bins: int) -> Windows | None:
    """One for each edge of a bin. None unless the model has a cycle in the column that is too short for the bins."""
    if not encoder.is_time or not _has_cycles(fitted, encoder.name):
        return None
    if len(grid_of(encoder, values, bins)) == len(np.unique(values)):  # every date is shown
        return None
    span = np.ptp(values)
    step = span / bins
    cycle = encoder.period(min(span, 2 * BINS_TO_FOLLOW_A_CYCLE * step))
    if not cycle:
        return None
    length = cycle * max(min(step, span / 2) // cycle, 1)
    starts = grid_of(encoder, values[values <= values.max() - length], bins)
    return Windows(starts, length) if len(starts) > 1 else None


def _has_cycles(fitted: Fitted, name: str) -> bool:
    features = (feature for members in fitted.ensemble for feature in members.encoding.layout.features)
    return any(feature.column == name and feature.form in (Form.WAVE, Form.INDICATOR) for feature in features)
