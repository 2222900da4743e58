"""Statistics of a fold's inputs, by which a deep network's basis functions are placed: quantiles, knots, whitening."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from jaxnn._utils.arrays import round_to_half
from jaxnn.core.types import Rows, subsample
from jaxnn.families import Family
from jaxnn.learners.knots import Knots, boosted_knots

MAX_ROWS = 1024


class InputStatistics:
    """Computed from the training rows when first wanted, and shared by the fold's networks.

    Attributes:
        x: A sample of the inputs, (inputs, rows).
        numbers: The positions of the inputs that get curves.
    """

    def __init__(self, family: Family, rows: Rows[np.ndarray], numbers: Sequence[int]) -> None:
        self.family = family
        self.rows = rows
        self.numbers = numbers
        self.x = subsample(rows, MAX_ROWS).x

    @cached_property
    def knots(self) -> Knots:
        return boosted_knots(self.family, self.rows, self.numbers)

    def mid_quantiles(self, inputs: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """Mid-quantiles (Parzen 2004), which keep rising where values are tied, from the least to the greatest."""
        ranks, values = self._mid_ranks
        first = np.searchsorted(ranks, self.x.shape[1] * inputs)
        last = np.searchsorted(ranks, self.x.shape[1] * (inputs + 1)) - 1
        return np.interp(ranks[first] + levels.clip(0, 1) * (ranks[last] - ranks[first]), ranks, values)

    def around(self, knots: Knots, span: float) -> tuple[np.ndarray, np.ndarray]:
        """The share of the rows below each knot, and the radius within which neither side has over half of `span`."""
        rows = self.x.shape[1]
        ordered = self._ordered[knots.inputs]
        ranks = (ordered < knots.values[:, None]).sum(1, keepdims=True)
        reach = int(span * rows / 2)
        ends = np.take_along_axis(ordered, (ranks + np.array([-1 - reach, reach])).clip(0, rows - 1), 1)
        return ranks[:, 0] / rows, np.abs(ends - knots.values[:, None]).min(1)

    def whitening(self, inputs: Sequence[int], max_stretch: float) -> np.ndarray:
        """ZCA whitening with Tikhonov's filter, which leaves out the directions in which the rows do not vary."""
        x = self.x[inputs].astype(float)
        variances, directions = np.linalg.eigh(x @ x.T / x.shape[1])
        stretches = np.sqrt(variances.clip(0)) / (variances + (2 * max_stretch) ** -2)
        return round_to_half((directions * stretches) @ directions.T)

    @cached_property
    def _ordered(self) -> np.ndarray:
        return np.sort(self.x)

    @cached_property
    def _mid_ranks(self) -> tuple[np.ndarray, np.ndarray]:
        """The mid-rank of each distinct value, with all inputs end to end, and those values."""
        firsts = np.flatnonzero(np.diff(self._ordered, prepend=-np.inf))
        return firsts + np.diff(firsts, append=self.x.size) / 2, self._ordered.flat[firsts]
