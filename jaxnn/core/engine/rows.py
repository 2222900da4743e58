"""How training rows are laid out, and which of them a step sees."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxnn.core.backprop import Batch
from jaxnn.core.kernels import scramble

BLOCK = 4096  # rows: more are taken a block at a time, so that a step's memory does not grow with the table


class Rows(NamedTuple):
    """A table as arrays. Row weights are used as they are: make them sum to 1 for a mean loss."""

    x: Any  # (rows, inputs)
    y: Any  # (rows, outputs)
    weights: Any  # (rows, 1)
    offset: Any = None  # (rows, 1)


def pad(rows: Rows, length: int) -> Rows:
    """Adds rows that weigh nothing. Their targets repeat the last row's, since a user's loss may be infinite at 0."""

    def padded(a: Any, mode: Any = "constant") -> Any:
        xp: Any = np if isinstance(a, np.ndarray) else jnp
        return a if a is None or len(a) == length else xp.pad(a, ((0, length - len(a)), (0, 0)), mode)

    return Rows(padded(rows.x), padded(rows.y, "edge"), padded(rows.weights), padded(rows.offset))


def thin(rows: Rows, most: int) -> Rows:
    """At most `most` of the rows that weigh something, evenly spaced, with weights that sum to 1."""
    counted = np.flatnonzero(rows.weights)
    rows = jax.tree.map(lambda a: a[counted[:: -(-len(counted) // most)]], rows)
    return rows._replace(weights=rows.weights / rows.weights.sum())


def block_shape(length: int) -> tuple[int, int]:
    """The number of blocks and the rows in each: equal blocks that fill whole vector registers."""
    blocks = -(-length // BLOCK)
    return blocks, -(-length // (8 * blocks)) * 8


def in_blocks(rows: Rows, length: int) -> Batch:
    """Pads to at least `length`, and lays each array out as (blocks, columns, rows)."""
    blocks, size = block_shape(length)
    return Batch(*jax.tree.map(lambda a: a.reshape(blocks, size, -1).swapaxes(1, 2), pad(rows, blocks * size)))


def mini_batch(rows: Rows, count: Array, size: int, seed: Array, step: Array) -> Batch:
    """The mini-batch of a step, from the first `count` rows, weighted to estimate the loss on all of them.

    The rows are dealt into `size` piles. In each epoch every pile is read round from a new random place, and a
    batch takes the next row of each. So an epoch sees every row, with no permutation to compute or carry.
    """
    depth = -(-count // size)
    epoch, pile = scramble(seed, step // depth), jnp.arange(size, dtype=jnp.int32)
    chosen = (epoch % count + pile + size * ((scramble(epoch, pile) % depth + step) % depth)) % count
    batch = Batch(*jax.tree.map(lambda a: a.at[chosen].get(mode="promise_in_bounds").T, rows))
    return batch._replace(weights=batch.weights * (count.astype(batch.weights.dtype) / size))
