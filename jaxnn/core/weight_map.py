"""A map that says of each weight whether it is free, fixed, or tied to others."""

from typing import NamedTuple

import numpy as np

from jaxnn._plumbing.arguments import suggests_keywords
from jaxnn._plumbing.arrays import Array, namespace
from jaxnn.core.network import Params, flatten

FIXED = -1


class WeightMap(NamedTuple):
    """What `weight_map` and `patch_map` return. Solvers move its free values.

    Attributes:
        links: The positions in the flat network of the weights that are trained.
        source: For each of those, the free value that it takes.
        constants: Every weight of the flat network, with zero at the links.
        first: For each free value, the first weight that takes it.
        is_first: The same, as a mask of the flat network.

    Examples:
        >>> tied = core.weight_map(np.array([0, 0, 1, core.FIXED]))
        >>> tied.links.tolist(), tied.source.tolist()
        ([0, 1, 2], [0, 0, 1])
    """

    links: Array
    source: Array
    constants: Array
    first: Array
    is_first: Array

    def expand(self, free: Array) -> Array:
        """The network's whole point. In NumPy, leading axes are kept."""
        if isinstance(free, np.ndarray):
            point = np.tile(np.asarray(self.constants, free.dtype), (*free.shape[:-1], 1))
            point[..., self.links] = free[..., self.source]
            return point
        constants = namespace(free).asarray(self.constants, free.dtype)
        return constants.at[self.links].set(free[self.source], unique_indices=True)

    def once(self, point: Array) -> Array:
        """The point with zeros for all but one link of each free value: what the penalty counts."""
        return point * self.is_first

    def collect(self, gradient: Array) -> Array:
        """The backward pass of `expand`: a free value's derivative is the sum of its links'."""
        zeros = namespace(gradient).zeros(len(self.first), gradient.dtype)
        return zeros.at[self.source].add(gradient[self.links])


@suggests_keywords
def weight_map(labels: Params | Array, constants: Params | Array | None = None) -> WeightMap:
    """Builds the map from a whole number for each weight, laid out like the parameters or flat.

    Weights with the same label are tied, and a label of its own makes a weight free. A weight labelled `FIXED`
    keeps its value in `constants`, which has the same layout and by default holds zeros.

    Args:
        labels: Weights with one label are tied, and those with `FIXED` do not move.
        constants: The values of the fixed weights.

    Examples:
        >>> tied = core.weight_map(np.array([0, 0, 1, core.FIXED]))
        >>> len(tied.first)
        2
    """
    flat = np.asarray(flatten(labels))
    values = 0.0 if constants is None else np.asarray(flatten(constants))
    (links,) = np.nonzero(flat != FIXED)
    _, first, source = np.unique(flat[links], return_index=True, return_inverse=True)
    return WeightMap(
        links=links.astype(np.int32),
        source=source.astype(np.int32),
        constants=np.where(flat == FIXED, values, 0.0),
        first=links[first].astype(np.int32),
        is_first=np.isin(np.arange(len(flat)), links[first]),
    )
