"""Refuses a job that cannot fit in memory, before anything large is allocated."""

from jaxnn._plumbing.machine import memory_bytes
from jaxnn.errors import LimitError


def check_memory(bytes_needed: float, what: str, advice: str) -> None:
    """Raises a `LimitError` if `what` needs more than half of the memory of this machine or container."""
    total = memory_bytes()
    if bytes_needed > total / 2:
        raise LimitError(
            f"{what} would need about {bytes_needed / 2**30:,.1f} GiB of memory, and the limit is half of this "
            f"machine's {total / 2**30:,.1f} GiB. {advice}"
        )
