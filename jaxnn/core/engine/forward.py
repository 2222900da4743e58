"""The forward pass of stacked networks as a compiled program in float64. XLA fuses what NumPy does in many passes."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np

from jaxnn._utils.arrays import Array
from jaxnn.core.backprop import propagate
from jaxnn.core.engine.program import Program, computing
from jaxnn.core.network import Network
from jaxnn.core.types import Params

BLOCK_ROWS = 256  # in each call, so that one program serves any number of rows and a layer stays in the cache


class Block(NamedTuple):
    params: Params  # with a leading axis of members
    sources: np.ndarray  # which table each member reads
    x: np.ndarray  # (tables, inputs, rows)


@dataclass(frozen=True)
class ForwardPass(Program[Block, Array]):
    """Each member's last layer's z, (members, sums, rows)."""

    net: Network

    @property
    def is_brief(self) -> bool:
        return False

    def compute(self, inputs: Block) -> Array:
        def of_member(member: tuple[Params, Array]) -> Array:
            params, source = member
            return propagate(self.net, params, inputs.x[source])[0]

        return jax.lax.map(of_member, (inputs.params, inputs.sources))

    def in_blocks(self, params: Params, sources: np.ndarray, x: np.ndarray) -> np.ndarray:
        """The same for any number of rows."""
        padded = np.pad(x, [(0, 0), (0, 0), (0, -x.shape[-1] % BLOCK_ROWS)])
        blocks = np.split(padded, padded.shape[-1] // BLOCK_ROWS, axis=-1)
        with computing(float), jax.ensure_compile_time_eval():  # the caller may be inside jit
            on_device = jax.device_put(params)
            run = self.executable(Block(on_device, sources, blocks[0]))
            return np.concatenate([run(on_device, sources, block) for block in blocks], -1)[..., : x.shape[-1]]
