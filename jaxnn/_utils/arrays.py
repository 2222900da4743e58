"""Array functions that run on both NumPy and JAX, so that training and prediction share one forward pass.

Arrays are (..., units, rows). Nothing here imports JAX until it is handed a JAX array or a JAX function.
"""

import functools
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

if TYPE_CHECKING:
    import jax

    Array: TypeAlias = np.ndarray | jax.Array
else:
    Array = np.ndarray

FEW = 6  # units, up to which XLA reduces over units fastest when the loop is written out
ROWS_THROUGH_JAX = 4096  # in each block, so that a user's function is compiled for one shape


@contextmanager
def standard_promotion() -> Iterator[None]:
    """Sets JAX's default rank and dtype promotion in this thread, however strict the user's. Also a decorator."""
    import jax

    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


@contextmanager
def unbuffered_broadcasts() -> Iterator[None]:
    """Stops NumPy from copying a broadcast column into its buffer, which doubles the time of scaling long rows."""
    with np.errstate():  # which also restores the buffer's size
        np.setbufsize(256)
        yield


def namespace(array: Array) -> ModuleType:
    """`numpy` or `jax.numpy`, whichever made the array."""
    return np if isinstance(array, np.ndarray) else array.__array_namespace__()


def _has_few_units(a: Array) -> bool:
    return not isinstance(a, np.ndarray) and a.ndim == 2 and len(a) <= FEW


def unit_sum(a: Array) -> Array:
    """The sum over units, as (..., 1, rows)."""
    if _has_few_units(a):
        return functools.reduce(operator.add, namespace(a).split(a, len(a)))
    return a.sum(-2, keepdims=True)


def unit_max(a: Array) -> Array:
    """The maximum over units, as (..., 1, rows)."""
    xp = namespace(a)
    if _has_few_units(a):
        return functools.reduce(xp.maximum, xp.split(a, len(a)))
    return a.max(-2, keepdims=True)


def softmax(z: Array) -> Array:
    """The softmax, exp(zᵢ) / Σₖ exp(zₖ), over the units."""
    e = namespace(z).exp(z - unit_max(z))
    return e / unit_sum(e)


def round_to_half(values: np.ndarray) -> np.ndarray:
    """The nearest finite values that float16 holds, in the same dtype."""
    largest = float(np.finfo(np.float16).max)
    return values.clip(-largest, largest).astype(np.float16).astype(values.dtype)


def logistic(z: Array) -> Array:
    """The logistic sigmoid, 1 / (1 + exp(−z))."""
    if isinstance(z, np.ndarray):
        with np.errstate(over="ignore"):
            return 1 / (1 + np.exp(-z))
    import jax

    return jax.nn.sigmoid(z)  # whose derivative stays finite where exp overflows


def through_jax(function: Callable[..., Array], *arrays: np.ndarray) -> np.ndarray:
    """Runs a user's JAX function on NumPy arrays in float64, in blocks of rows that all have one shape."""
    import jax

    rows = arrays[0].shape[-1]
    widths = [(0, 0), (0, -rows % ROWS_THROUGH_JAX)]
    padded = [np.pad(array.astype(float), widths, "edge") for array in arrays]
    with jax.enable_x64(), standard_promotion():
        blocks = [
            np.asarray(function(*(jax.numpy.asarray(array[:, start : start + ROWS_THROUGH_JAX]) for array in padded)))
            for start in range(0, max(rows, 1), ROWS_THROUGH_JAX)
        ]
    return np.concatenate(blocks, axis=-1)[..., :rows]
