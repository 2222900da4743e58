"""Generalized weights: how an input moves the log odds of an output, row by row."""

from typing import TYPE_CHECKING

import numpy as np

from jaxnn._plumbing.arguments import suggests_keywords
from jaxnn.plots import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@suggests_keywords
def generalized_weights(
    x: np.ndarray,
    weights: np.ndarray,
    covariate: str,
    response: str,
    caption: str = "",
    *,
    limits: tuple[float | None, float | None] = (None, None),
    ax: "Axes | None" = None,
) -> "Axes":
    """Each row's generalized weight against its input `x`. A level band is a linear effect, and one at zero is none."""
    ax = style.axes(ax)
    finite = np.isfinite(weights)
    ax.scatter(x[finite], weights[finite], s=16, color=style.color(0), alpha=0.6, linewidths=0)
    ax.axhline(0, color=style.MUTED, linewidth=0.8, zorder=0)
    ax.set(xlabel=style.literal(covariate), ylabel="Generalized weight", ylim=limits)
    notes = [caption, "" if finite.all() else f"not finite in {np.sum(~finite)} of {len(x)} rows"]
    style.title(ax, f"Response: {response}" + (f" ({'; '.join(filter(None, notes))})" if any(notes) else ""))
    return ax
