"""Learned vectors for levels. They are looked up and not multiplied, so their cost follows the rows."""

from dataclasses import dataclass

import numpy as np

from jaxnn._plumbing.arrays import Array, namespace
from jaxnn.core.kernels import scramble
from jaxnn.core.layers import Dropout, Layer, LayerParams, Memo, Parameter, Role

SPREAD = 0.03  # of the vectors at the start
MASK = 17  # added to a step's seed, apart from what the other layers add


@dataclass(frozen=True)
class Vectors:
    """Gives the vectors of the cells that the last `groupings` inputs number, then what `beside` makes of the others.

    Cell g is grouping g's "unknown". In training it stands in for a row's own cell with that cell's chance `doubt`.
    Where that chance is high for cells of few rows, the network does not lean on them, and "unknown" learns what a
    rare cell is like.
    """

    beside: Layer[Array, Array]
    groupings: int
    cells: int
    width: int

    @property
    def parameters(self) -> dict[str, Parameter]:
        return {
            **self.beside.parameters,
            "doubt": Parameter((self.cells,), Role.CONSTANT),
            "vectors": Parameter((self.cells, self.width), Role.VECTOR),
        }

    def start(self, noise: LayerParams) -> LayerParams:
        return {**self.beside.start(noise), "doubt": 0 * noise["doubt"] + 0.1, "vectors": SPREAD * noise["vectors"]}

    def forward(self, params: LayerParams, below: Array, dropout: Dropout | None) -> tuple[Array, Memo]:
        xp = namespace(below)
        others, memo = self.beside.forward(params, below[..., : -self.groupings, :], dropout)
        cells = below[..., -self.groupings :, :].clip(0, self.cells - 1).astype(np.int32)
        if dropout is not None:
            counters = xp.arange(cells.size, dtype=np.int32).reshape(cells.shape)
            chance = scramble(dropout.seed + MASK, counters).astype(below.dtype) / 2.0**31
            unknown = xp.arange(self.groupings, dtype=np.int32)[:, None]
            cells = xp.where(chance < params["doubt"][cells], unknown, cells)
        vectors = _look_up(params["vectors"], cells).swapaxes(-1, -2)
        vectors = vectors.reshape(*below.shape[:-2], self.groupings * self.width, below.shape[-1])
        return xp.concatenate([vectors, others], axis=-2), (cells, *memo)

    def backward(self, params: LayerParams, memo: Memo, error: Array) -> tuple[LayerParams, Array]:
        xp = namespace(error)
        of_vectors, of_others = xp.split(error, [self.groupings * self.width])
        of_vectors = of_vectors.reshape(self.groupings, self.width, -1).swapaxes(1, 2)
        gradient, below = self.beside.backward(params, memo[1:], of_others)
        gradient["vectors"] = xp.zeros_like(params["vectors"]).at[memo[0]].add(of_vectors, mode="promise_in_bounds")
        return gradient, xp.pad(below, ((0, self.groupings), (0, 0)))


def _look_up(table: Array, cells: Array) -> Array:
    """(..., groupings, rows, width). With a leading axis of members, each reads its own table."""
    if table.ndim == 2:
        return table[cells]
    return table[np.arange(len(table))[:, None, None], cells]
