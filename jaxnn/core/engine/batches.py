"""How training rows are laid out, and which of them a step sees."""

import jax.numpy as jnp
from jax import Array

from jaxnn._plumbing import arrays
from jaxnn.core.kernels import scramble
from jaxnn.core.rows import Rows

# More rows are taken a block at a time, so that a step's memory does not grow with the table. With a power of two,
# the columns of a block would compete for the same lines of the cache.
BLOCK = 4080
FEWEST_STORED = 512  # rows from which mini-batches are drawn


def round_up(count: int, sizes: int) -> int:
    """The next of `sizes` evenly spaced sizes from one power of two to the next."""
    step = max(1, 2 ** (count - 1).bit_length() // (2 * sizes))
    return -(-count // step) * step


def pad(rows: Rows, length: int) -> Rows:
    """Adds rows that weigh nothing. Their targets repeat the last row's, since a user's loss may be infinite at 0."""

    def padded(array: arrays.Array, mode: str = "constant") -> arrays.Array:
        missing = length - array.shape[-1]
        widths = [(0, 0)] * (array.ndim - 1) + [(0, missing)]
        return arrays.namespace(array).pad(array, widths, mode) if missing else array

    return rows.map(padded)._replace(y=padded(rows.y, "edge"))


def block_shape(length: int) -> tuple[int, int]:
    """The number of blocks and the rows in each: equal blocks that fill whole vector registers."""
    blocks = -(-length // BLOCK)
    size = -(-length // (8 * blocks)) * 8
    return blocks, min(round_up(size, 32), BLOCK)


def in_blocks(rows: Rows, length: int) -> Rows:
    """Pads to at least `length`, and lays each array out as (blocks, columns, rows)."""
    blocks, size = block_shape(length)
    return pad(rows, blocks * size).map(lambda array: array.reshape(-1, blocks, size).swapaxes(0, 1))


def row_by_row(rows: Rows, length: int) -> Rows:
    """Pads to at least `length`, and lays each array out as (rows, columns), from which mini-batches are gathered."""
    # Mini-batches never see the padding, so more of it lets tables of about one length share a program.
    padded = min(round_up(max(length, FEWEST_STORED), 2), length - length % -BLOCK)
    return pad(rows, padded).map(lambda array: array.T)


def mini_batch(stored: Rows[Array], count: Array, size: int, seed: Array, step: Array) -> Rows[Array]:
    """The mini-batch of a step, from the first `count` rows, weighted to estimate the loss on all of them.

    The rows are dealt into `size` piles. In each epoch every pile is read round from a new random place, and a
    batch takes the next row of each. So an epoch sees every row, with no permutation to compute or carry.
    """
    depth = -(-count // size)
    epoch = scramble(seed, step // depth)
    pile = jnp.arange(size, dtype=jnp.int32)
    chosen = (epoch % count + pile + size * ((scramble(epoch, pile) % depth + step) % depth)) % count
    batch = stored.map(lambda array: array.at[chosen].get(mode="promise_in_bounds").T)
    return batch._replace(weights=batch.weights * (count.astype(batch.weights.dtype) / size))
