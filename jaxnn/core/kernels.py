"""Array operations in the form that XLA runs fastest, which keeps the tricks for speed out of the mathematics.

NumPy arrays take the plain form.
"""

import functools
import math
import operator
from collections.abc import Iterable
from types import ModuleType

import numpy as np

from jaxnn._utils.arrays import FEW, Array, logistic, namespace
from jaxnn.core.types import Params

MAX_UNITS_SUMMED_BY_PRODUCT = 31  # `row_sum` is used up to here, and XLA's own sum beyond


def common_namespace(arrays: Iterable[Array]) -> ModuleType:
    """`numpy` if all of the arrays are NumPy's, and else `jax.numpy`."""
    return next((namespace(array) for array in arrays if not isinstance(array, np.ndarray)), np)


def in_one_namespace(params: Params, x: Array) -> tuple[Params, Array]:
    """Converts the parameters and x to JAX arrays, unless all of them are NumPy's."""
    xp = common_namespace([x, *(array for layer in params for array in layer.values())])
    if xp is np:
        return params, x
    return [{name: xp.asarray(array) for name, array in layer.items()} for layer in params], xp.asarray(x)


def dot(a: Array, b: Array) -> Array:
    """a @ b, in full precision on a GPU too. For vectors it is also faster than a product and a sum."""
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return a @ b
    import jax

    # A CPU is always that precise. If it is asked to be, JAX 0.12 multiplies by a vector ten times as slowly.
    return jax.numpy.matmul(a, b, precision="default" if jax.default_backend() == "cpu" else "highest")


def product(a: Array, b: Array) -> Array:
    """a @ b, written out if the sum is short: XLA fuses that, but runs even a tiny matrix product as its own call."""
    if isinstance(b, np.ndarray) or max(a.ndim, b.ndim) > 2 or len(b) > FEW:
        return dot(a, b)
    return functools.reduce(operator.add, (a[:, i, None] * b[i, None] for i in range(len(b))))


def sums_over_rows(a: Array, b: Array) -> tuple[Array, Array]:
    """a @ b.T and a.sum(1): the two sums over the table's rows that a layer's gradient needs."""
    if isinstance(a, np.ndarray):
        return dot(a, b.T), a.sum(1)
    xp = namespace(a)
    if len(b) > FEW:
        return dot(a, b.T), row_sum(a) if 1 < len(a) <= MAX_UNITS_SUMMED_BY_PRODUCT else a.sum(1)
    if len(a) > FEW or len(b) <= 2:
        both = dot(a, xp.concatenate([b, xp.ones_like(b[:1])]).T)
        return both[:, :-1], both[:, -1]
    # A few matrix-vector products cost less than one tiny matrix product.
    return xp.stack([row_sum(a, factors) for factors in b], axis=1), row_sum(a)


def row_sum(a: Array, factors: Array | float = 1) -> Array:
    """The sum over the rows of `a`, (units, rows), each times its factor."""
    # XLA vectorises this only as a product in which each lane has its own vector. Adding 0 · a gives it one.
    return dot(a, factors + 0 * a[0])


def stacked(above: Array, below: Array) -> Array:
    """The units of `above`, then those of `below`. XLA vectorises what it fuses into an update, but not into a join."""
    xp = common_namespace([above, below])
    if xp is np:
        return np.concatenate([above, below], axis=-2)
    widths = [(0, 0)] * (above.ndim - 2) + [(0, below.shape[-2]), (0, 0)]
    padded = xp.pad(above.astype(xp.result_type(above, below)), widths)
    return padded.at[..., above.shape[-2] :, :].set(below)


def look_up(table: Array, ids: Array) -> Array:
    """The table's rows at `ids`, which must be valid. With a leading axis of members, each reads its own table."""
    if table.ndim > 2:
        return table[np.arange(len(table)).reshape(-1, *[1] * (ids.ndim - 1)), ids]
    if isinstance(table, np.ndarray):
        return table[ids]
    return table.at[ids].get(mode="promise_in_bounds", wrap_negative_indices=False)


def add_at(whole: Array, positions: Array, part: Array, mode: str | None = None) -> Array:
    """A copy of `whole` with `part` added at `positions`, which may repeat. `mode` is that of JAX's scatter."""
    if isinstance(whole, np.ndarray):
        total = whole.astype(np.result_type(whole, part))
        np.add.at(total, positions, part)
        return total
    return whole.at[positions].add(part, mode=mode)


def fast_logistic(z: Array) -> Array:
    """The logistic sigmoid, 1 / (1 + exp(−z)), by a rational approximation."""
    if isinstance(z, np.ndarray):
        return logistic(z)
    if z.dtype == np.float64:
        return 1 / (1 + _exp64(-z))
    # A minimax ratio for tanh(z/2). Its absolute error is below 5e-7, and float32 training can use no more.
    z = z.clip(-15, 15)
    s = z * z
    p = z * (0.499999973 + s * (0.0167577544 + s * (1.10181762e-4 + s * (1.65011941e-7 + s * 2.75374933e-11))))
    q = 1 + s * (0.116848787 + s * (1.62444526e-3 + s * (5.21200913e-6 + s * 3.15374893e-9)))
    return (q + p) / (2 * q)


def _exp64(x: Array) -> Array:
    """exp(x) in float64, to rounding, for |x| ≤ 700: 2ᵏ times a Padé ratio. Faster than XLA's, which covers all x."""
    x = x.clip(-700, 700)
    k = (x / math.log(2)).round()
    r = x - k * 0.693145751953125 - k * 1.4286068203094172e-06  # log 2 in two parts, the first exact when multiplied
    q = r * r
    odd = r * (1 / 2 + q * (1 / 66 + q / 15840))
    even = 1 + q * (5 / 44 + q * (1 / 792 + q / 665280))
    # Adding 2⁵² leaves the biased exponent in the lowest bits, from where it is shifted into place.
    power = ((k + (2.0**52 + 1023)).view(np.int64) << 52).view(np.float64)
    return power * (even + odd) / (even - odd)


def random_bits(seed: Array, counter: Array) -> Array:
    """Counter-based random numbers of 31 bits, by an integer hash. It compiles and runs faster than `jax.random`."""
    bits = seed.astype(np.uint32) * np.uint32(0x9E3779B9) + counter.astype(np.uint32)
    for multiplier in (0x85EBCA6B, 0xC2B2AE35):
        bits = (bits ^ (bits >> 15)) * np.uint32(multiplier)
    return ((bits ^ (bits >> 16)) >> 1).astype(np.int32)
