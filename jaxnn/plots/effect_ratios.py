"""The axis of effects that are ratios. It is logarithmic, so that a half and a double lie equally far from 1."""

from typing import TYPE_CHECKING

import numpy as np

from jaxnn.plots import style

if TYPE_CHECKING:
    from matplotlib.axis import Axis

EVEN = 3  # the ratio of the axis's ends, up to which its ticks are evenly spaced numbers
# The ticks in each power of ten, by the largest ratio of the axis's ends that they serve.
TICKS = {12: (1, 1.5, 2, 3, 5, 7), 500: (1, 2, 5), np.inf: (1,)}


def suit_ratios(axis: "Axis") -> None:
    """Gives a logarithmic axis a few plain numbers. Call it after drawing."""
    from matplotlib.ticker import LogLocator, NullLocator

    low, high = axis.get_view_interval()
    if high / low < EVEN:
        style.suit_numbers(axis)
    else:
        ticks = next(ticks for most, ticks in TICKS.items() if high / low <= most)
        axis.set_major_locator(LogLocator(subs=ticks, numticks=9))
    axis.set_major_formatter(lambda value, _: style.compact(value))
    axis.set_minor_locator(NullLocator())
