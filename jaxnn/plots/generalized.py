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
    """Each row's generalized weight against its input `x`. A level band is a linear effect, and one at zero is none.

    Args:
        x: Each row's value of the input.
        weights: Each row's generalized weight.
        covariate: The input's name.
        response: The output's name.
        caption: Added to the title.
        limits: Of the vertical axis.
        ax: Where to draw. By default, in a new figure.

    Examples:
        >>> ax = plots.generalized_weights(np.arange(5), np.ones(5), "dose", "cured")
    """
    ax = style.axes(ax)
    finite = np.isfinite(weights)
    ax.scatter(x[finite], weights[finite], s=16, color=style.color(0), alpha=0.6, linewidths=0)
    ax.axhline(0, color=style.MUTED, linewidth=0.8, zorder=0)
    ax.set(xlabel=style.literal(covariate), ylabel="Generalized weight", ylim=limits)
    notes = [caption, "" if finite.all() else f"not finite in {np.sum(~finite)} of {len(x)} rows"]
    style.title(ax, f"Response: {response}" + (f" ({'; '.join(filter(None, notes))})" if any(notes) else ""))
    return ax
