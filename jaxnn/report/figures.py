"""Plots as pictures that lie inside the page."""

import base64
import io
import threading
import warnings
from collections.abc import Callable
from typing import NamedTuple

from jaxnn.plots import style

SIZE = (4.3, 3.2)  # inches: legible at a phone's width, and two abreast on a desk

# matplotlib reads its settings from one global table, and is not safe in threads, so pictures are drawn in turn.
_DRAWING = threading.Lock()


class Picture(NamedTuple):
    uri: str
    caption: str
    is_tall: bool


def picture(
    plot: Callable[..., object], caption: str, *arguments: object, lines: int = 0, **options: object
) -> Picture:
    """An SVG, the same whatever the user's matplotlib settings. pyplot never learns of its figure.

    `lines` is the number of names down its side, for which it may have to grow.
    """
    import matplotlib.style
    from matplotlib.figure import Figure

    height = max(SIZE[1], 0.8 + 0.17 * lines)
    svg = io.BytesIO()
    # Text stays text, so the browser finds a font for scripts that matplotlib's own lacks.
    settings = {"svg.fonttype": "none", "svg.hashsalt": "jaxnn"}
    with _DRAWING, matplotlib.style.context(["default", settings]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        figure = Figure((SIZE[0], height), layout="constrained")
        ax = style.dress(figure.subplots())
        plot(*arguments, ax=ax, **options)
        # Over the whole picture, since long names down the side would push it beyond the edge.
        figure.suptitle(ax.get_title("left"), x=0.01, ha="left", color=style.INK, fontsize=style.FONT_SIZE + 2)
        ax.set_title("", loc="left")
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    uri = "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
    return Picture(uri, caption, is_tall=height > 1.5 * SIZE[1])
