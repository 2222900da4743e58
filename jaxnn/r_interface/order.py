"""R's order of weights: by layer, then by receiving unit, each unit's intercept first."""

import itertools
from collections.abc import Sequence

import numpy as np

from jaxnn.core.network import Network, flatten


def matrices(net: Network, vector: np.ndarray) -> list[np.ndarray]:
    """A copy of R's vector as R's matrices: for each layer (1 + inputs, units), with the intercepts on top."""
    shapes = [(units, 1 + inputs) for inputs, units in itertools.pairwise(net.sizes)]
    pieces = np.split(vector, np.cumsum([units * links for units, links in shapes])[:-1])
    return [piece.reshape(shape).T.copy() for piece, shape in zip(pieces, shapes, strict=True)]


def to_core(net: Network, vectors: np.ndarray) -> np.ndarray:
    """R's vectors, (..., weights), as the engine's points."""
    return vectors[..., _positions(net)]


def from_core(net: Network, points: np.ndarray) -> np.ndarray:
    """The inverse of `to_core`."""
    return points[..., np.argsort(_positions(net))]


def _positions(net: Network) -> np.ndarray:
    layers = matrices(net, np.arange(net.weight_count))
    return np.asarray(flatten([{"b": layer[0], "w": layer[1:].T} for layer in layers]))


def weight_names(net: Network, inputs: Sequence[str], outputs: Sequence[str]) -> list[str]:
    """R's name for each weight, such as `wt.to.1layhid2`."""
    hidden = [[f"{layer}layhid{unit + 1}" for unit in range(size)] for layer, size in enumerate(net.sizes[1:-1], 1)]
    return [
        f"{source}.to.{unit}"
        for below, above in itertools.pairwise([inputs, *hidden, outputs])
        for unit in above
        for source in ("Intercept", *below)
    ]
