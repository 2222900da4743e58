"""A map that says of each weight whether it is free, fixed, or tied to others."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxnn.core.network import flatten

FIXED = -1


class WeightMap(NamedTuple):
    """Solvers move the free values. Weight `links[i]` of the flat network takes free value `source[i]`."""

    links: Any
    source: Any
    constants: Any  # every weight of the flat network; zero at the links
    first: Any  # for each free value, the first weight that takes it
    is_first: Any  # the same, as a mask of the flat network

    def expand(self, free: Array) -> Array:
        """Every weight of the network, flat."""
        return jnp.asarray(self.constants, free.dtype).at[self.links].set(free[self.source], unique_indices=True)

    def once(self, weights: Any) -> Any:
        """Flat `weights` with zeros for all but one link of each free value: what the penalty counts."""
        return weights * self.is_first

    def collect(self, gradient: Array) -> Array:
        """The backward pass of `expand`: a free value's derivative is the sum of its links'."""
        return jax.ops.segment_sum(gradient[self.links], self.source, len(self.first))


def weight_map(labels: Any, constants: Any = None) -> WeightMap:
    """Builds the map from a whole number for each weight, laid out like the parameters or flat.

    Weights with the same label are tied, and a label of its own makes a weight free. A weight labelled `FIXED`
    keeps its value in `constants`, which has the same layout and by default holds zeros.
    """
    labels = np.asarray(flatten(labels))
    (links,) = np.nonzero(labels != FIXED)
    _, first, source = np.unique(labels[links], return_index=True, return_inverse=True)
    fixed = np.where(labels == FIXED, 0.0 if constants is None else np.asarray(flatten(constants)), 0.0)
    is_first = np.isin(np.arange(len(labels)), links[first])
    return WeightMap(links.astype(np.int32), source.astype(np.int32), fixed, links[first].astype(np.int32), is_first)
