"""Numbers as a reader wants them."""

import math

import numpy as np


def figure(value: float) -> str:
    """To three digits: 14,200 or 0.0357."""
    return figures(np.array([float(f"{value:.3g}")]), digits=3)[0]


def figure_beside(value: float, largest: float) -> str:
    """The same, but for a size that is as good as none beside the `largest`: that is "under 0.01" and not 3.56e-08."""
    least = 10.0 ** (math.floor(math.log10(largest)) - 3) if 0 < largest < math.inf else 0
    return f"under {figures(np.array([least]), digits=1)[0]}" if 0 < value < least else figure(value)


def figures(values: np.ndarray, digits: int = 4) -> list[str]:
    """All to the same place, which gives the largest at least so many digits."""
    largest = np.abs(values[np.isfinite(values)]).max(initial=0) or 1
    places = digits - 1 - math.floor(math.log10(largest))
    form = f",.{max(places, 0)}f" if -10 < places < 10 else f".{digits}g"
    return [f"{value:{form}}" for value in values]
