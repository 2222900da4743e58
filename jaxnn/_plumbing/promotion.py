"""JAX's usual rules for mixing types and ranks, which jaxnn's arithmetic is written for."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def standard_promotion() -> Iterator[None]:
    """They hold in this thread alone, however strict the user's own are. It also serves as a decorator."""
    import jax

    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield
