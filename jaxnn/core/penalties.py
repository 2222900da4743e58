"""Penalties on the weights, each a (value, derivative) pair."""

from collections.abc import Callable
from typing import NamedTuple

from jaxnn._plumbing.arrays import Array
from jaxnn.errors import SettingError


class Penalty(NamedTuple):
    """`value(w)` and `derivative(w)`, elementwise. The objective adds decay · Σ value(w)."""

    value: Callable[[Array], Array]
    derivative: Callable[[Array], Array]


PENALTIES = {
    "l2": Penalty(lambda w: w**2 / 2, lambda w: w),
    "elimination": Penalty(lambda w: w**2 / (1 + w**2) / 2, lambda w: w / (1 + w**2) ** 2),
}


def get_penalty(penalty: object) -> Penalty:
    if not isinstance(penalty, str) or penalty not in PENALTIES:
        raise SettingError(f"Unknown penalty {penalty!r}. Use {' or '.join(PENALTIES)}.")
    return PENALTIES[penalty]
