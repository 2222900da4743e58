"""One network with its weights and the names of its ends: what a diagram, or an equation, needs to know."""

from dataclasses import dataclass

import numpy as np

from jaxnn.core.network import Network, Params, propagate


@dataclass(frozen=True, eq=False)
class Wiring:
    """`params` are laid out as `core.init` gives them, as NumPy arrays. A weight of exactly zero is no link.

    `caption` says which member or repetition this is.
    """

    network: Network
    params: Params
    input_names: tuple[str, ...]
    output_names: tuple[str, ...]
    caption: str = ""

    def outputs(self, x: np.ndarray) -> np.ndarray:
        """From encoded inputs, (inputs, rows), to (rows, outputs)."""
        z, _ = propagate(self.network, self.params, x)
        return np.asarray(self.network.family.predict(z)).T
