"""Plots as pictures that lie inside the page."""

import base64
import io
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from jaxnn.plots import style

SIZE = (4.3, 3.2)  # inches: legible at a phone's width, and two abreast on a desk


class Picture(NamedTuple):
    uri: str
    caption: str


def picture(
    plot: Callable[..., Any], caption: str, *args: Any, size: tuple[float, float] = SIZE, **options: Any
) -> Picture:
    """An SVG, the same whatever the user's matplotlib settings. pyplot never learns of its figure."""
    import matplotlib.style
    from matplotlib.figure import Figure

    # Text stays text, so the browser finds a font for scripts that matplotlib's own lacks.
    settings = {"svg.fonttype": "none", "svg.hashsalt": "jaxnn"}
    with matplotlib.style.context(["default", settings]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        figure, svg = Figure(size, layout="constrained"), io.BytesIO()
        plot(*args, ax=style.dress(figure.subplots()), **options)
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return Picture("data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode(), caption)
