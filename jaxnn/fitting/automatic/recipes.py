"""The ways to train the automatic model's deep networks. The numbers were tuned as docs/accuracy.md says."""

from dataclasses import dataclass

import numpy as np

from jaxnn.core.embedding import EmbeddedNetwork, ramps_between
from jaxnn.core.engine.adamw import Restraints
from jaxnn.core.network import Network, flatten, start_from, unflatten
from jaxnn.core.null_model import null_model
from jaxnn.core.rows import Rows, thin

ROWS_FOR_QUANTILES = 20_000
DOUBT = 0.05  # the chance that even a full cell is taken for unknown in a step
DOUBTFUL_ROWS = 4  # a cell with as many is taken for unknown about half of the time


@dataclass(frozen=True)
class Recipe:
    """One way to train an `EmbeddedNetwork`. Called with noise, it gives a start that suits the training rows."""

    name: str
    learning_rate: float
    restraints: Restraints
    sharpness: float = 1.0
    mix_spread: float = 0.15
    takes_logarithm: bool = False  # of a skewed response
    length: float = 1.0  # times the usual steps
    is_free: bool = False  # whether it is so little restrained that its lead speaks for a larger network
    coarse: tuple[tuple[int, int], ...] = ()  # inputs that use fewer ramps, each with their count

    def __call__(self, net: Network, noise: np.ndarray, rows: Rows[np.ndarray]) -> np.ndarray:
        assert isinstance(net, EmbeddedNetwork)
        params = unflatten(net, start_from(net, noise, "fan_in"))
        embedding, _, *layers, last = params[: len(net.body)]
        if net.groupings:
            embedding.update(doubt=_doubt(net, rows))
        slope, shift = ramps_between(self._edges(net, rows))
        embedding.update(slope=slope, shift=shift, mix=self.mix_spread * embedding["mix"])
        for dense, gate in zip(layers[::2], layers[1::2], strict=True):
            dense.update(b=0 * dense["b"])
            gate.update(sharpness=self.sharpness * gate["sharpness"])
        last.update(w=0.1 * last["w"], b=null_model(net.family, rows).intercept)
        return np.asarray(flatten(params))

    def _edges(self, net: EmbeddedNetwork, rows: Rows[np.ndarray]) -> np.ndarray:
        """Quantiles of each embedded input."""
        values = np.sort(thin(rows, ROWS_FOR_QUANTILES).x[list(net.embedded)].astype(float))
        ramps = np.array([min(dict(self.coarse).get(position, net.ramps), net.ramps) for position in net.embedded])
        shares = np.minimum(np.arange(net.ramps + 1) / ramps[:, None], 1)
        return np.take_along_axis(values, (shares * (values.shape[1] - 1)).round().astype(int), 1)


def _doubt(net: EmbeddedNetwork, rows: Rows[np.ndarray]) -> np.ndarray:
    cells = rows.x[-net.groupings :, rows.weights[0] > 0].astype(int)
    counts = np.bincount(cells.ravel(), minlength=net.cells)
    return DOUBT + (1 - DOUBT) * DOUBTFUL_ROWS / (DOUBTFUL_ROWS + counts)


SHARP = Recipe("sharp", 0.02, Restraints(dropout=0.15, sparsity=0.07, mix_decay=1), sharpness=50)
GENTLE = Recipe("gentle", 0.015, Restraints(dropout=0.15, gain_decay=0.1), mix_spread=0.3, takes_logarithm=True)
REDUNDANT = Recipe(
    "redundant", 0.02, Restraints(dropout=0.2, input_dropout=0.1, gain_decay=0.1, sparsity=0.03, mix_decay=1)
)
SMOOTH = Recipe("smooth", 0.02, Restraints(dropout=0.1, gain_decay=0.1, mix_rate=0), mix_spread=0, is_free=True)
FINE = Recipe(
    "fine",
    0.025,
    Restraints(dropout=0.05, weight_decay=0.03, mix_rate=0.7, mix_decay=0.05, gain_rate=1),
    sharpness=2,
    mix_spread=0.3,
    is_free=True,
)
