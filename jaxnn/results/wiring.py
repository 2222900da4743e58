"""One network with its weights and the names of its ends: what a diagram, or an equation, needs to know."""

from dataclasses import dataclass

from jaxnn.core.network import Network, Params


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
