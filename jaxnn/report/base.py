"""What the supplied table gives the report, computed once.

Numbers as a reader wants them.

Plots as pictures that lie inside the page.
"""

import base64
import io
import math
import threading
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxnn.data.frames import Table, is_bare
from jaxnn.ensemble.out_of_fold import CvPredictions
from jaxnn.explain.base import read_rows
from jaxnn.explain.residuals import Outcomes, dates_of, held_out_outcomes, outcomes
from jaxnn.features.dataset import Dataset
from jaxnn.fitted.record import Fitted, fingerprint
from jaxnn.plots import style

SIZE = (4.3, 3.2)  # inches: legible at a phone's width, and two abreast on a desk

# matplotlib reads its settings from one global table, and is not safe in threads, so pictures are drawn in turn.
_DRAWING = threading.Lock()

MOST_ROWS = 50_000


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


@dataclass(frozen=True, eq=False)
class Evidence:
    rows: int  # of the whole table
    dataset: Dataset  # all of them, or a sample
    is_training: bool
    scored: Outcomes | None  # the rows with a response, as the model predicts them
    fairest: Outcomes | None  # the same with their held-out predictions, where those are at hand
    dates: pd.Series | None  # of the rows that `fairest` was made from


def gather(fitted: Fitted, data: Table, held_out: CvPredictions | None) -> Evidence:
    table = data if is_bare(data) else fitted.design.frame(data)
    whole = read_rows(fitted, table)
    dataset = whole
    if len(whole) > MOST_ROWS:
        dataset = whole.take(np.sort(np.random.default_rng(0).choice(len(whole), MOST_ROWS, replace=False)))
    if not dataset.has_response.any():
        return Evidence(len(whole), dataset, False, None, None, None)

    labelled = whole.take(whole.has_response)
    is_training = fingerprint(labelled) == fitted.training.fingerprint
    scored = outcomes(fitted, dataset.take(dataset.has_response))
    fairest = held_out_outcomes(fitted, labelled, held_out)
    dated = labelled if fairest else scored.dataset
    dates = None if fitted.design.response.is_censored else dates_of(fitted, table, dated)
    return Evidence(len(whole), dataset, is_training, scored, fairest or scored, dates)
