"""Carries a trained network's steady trend on, beyond the end of its training rows."""

from collections.abc import Sequence

import numpy as np

from jaxnn.core.embedding import EmbeddedNetwork
from jaxnn.core.network import Network, propagate, unflatten
from jaxnn.core.rows import Rows, thin
from jaxnn.encoders.trend import END

STRETCHES = 8  # into which the later half of the period is cut
ROWS = 128


def carry_on(net: Network, points: np.ndarray, rows: Rows[np.ndarray], trends: Sequence[int]) -> np.ndarray:
    """The points, with the linear path's weight on each trend's second input set to that trend's slope.

    The slope is the median over recent stretches of time, with all other inputs held. So a season, a single step and
    a trend that another column explains add nothing to it.
    """
    assert isinstance(net.free, EmbeddedNetwork)
    points = points.copy()
    x = thin(rows, ROWS).x.astype(float)
    times = np.linspace(0, END, STRETCHES + 1)
    for point in points:
        params = unflatten(net, point)  # views, through which the point is changed
        embedding, fork, first, *_ = params
        for position in trends:
            moved = np.tile(x, len(times))
            moved[position] = times.repeat(x.shape[1])
            with np.errstate(all="ignore"):  # the lane may have diverged
                z, _ = propagate(net, params, moved)
                levels = np.asarray(z).reshape(len(z), len(times), -1).mean(-1)[: net.family.outputs]
                slopes = np.median(np.diff(levels), axis=1) * STRETCHES / END
            np.asarray(embedding["gain"])[position + 1] = 1
            np.asarray(fork["w"])[:, net.free.looked_up + position + 1] = slopes
            np.asarray(first["w"])[:, net.free.looked_up + position + 1] = 0
    return points
