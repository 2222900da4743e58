"""The one style of every plot. It is applied to each Axes, so matplotlib's global settings stay the user's."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure
    from matplotlib.legend import Legend

# Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#F0E442")
MARKERS = ("o", "s", "^", "D", "v", "P", "X")
POSITIVE = PALETTE[0]
NEGATIVE = PALETTE[1]
INK = "#222222"
MUTED = "#6B6B6B"
FAINT = "#E6E6E6"
DOTTED: dict[str, Any] = {"color": MUTED, "linewidth": 0.8, "linestyle": ":", "zorder": 1}  # a line to compare with
SEQUENTIAL = "Blues"
DIVERGING = "RdBu"  # blue where positive
FONT_SIZE = 9
SIZE = (6.0, 4.0)  # inches
SQUARE = (4.6, 4.4)
MAGNITUDES = {"T": 1e12, "B": 1e9, "M": 1e6, "k": 1e3}


def color(index: int) -> str:
    """The colour of the series or class at `index`. The palette repeats."""
    return PALETTE[index % len(PALETTE)]


def marker(index: int) -> str:
    """The marker of the series or class at `index`. With `color`, it tells 56 classes apart."""
    return MARKERS[index % len(MARKERS)]


def dress(ax: "Axes") -> "Axes":
    """Gives `ax` the style: two quiet spines, small type and the palette."""
    ax.set_prop_cycle(color=PALETTE)
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(MUTED)
    ax.tick_params(color=MUTED, labelcolor=INK, labelsize=FONT_SIZE, length=3)
    ax.set_axisbelow(True)
    for label in (ax.xaxis.label, ax.yaxis.label):
        label.set(color=INK, fontsize=FONT_SIZE + 1)
    return ax


def subplots(rows: int = 1, columns: int = 1, size: tuple[float, float] = SIZE, **options: Any) -> tuple["Figure", Any]:
    """`pyplot.subplots` in the style, `size` inches in all. The figure shows in notebooks and with `pyplot.show()`."""
    from matplotlib import pyplot

    figure, panels = pyplot.subplots(rows, columns, figsize=size, layout="constrained", **options)
    for ax in figure.axes:
        dress(ax)
    return figure, panels


def axes(ax: "Axes | None" = None, size: tuple[float, float] = SIZE) -> "Axes":
    """The caller's own Axes as it is, or for None a styled one in a new figure."""
    return subplots(size=size)[1] if ax is None else ax


def listed(rows: int, width: float = SIZE[0]) -> tuple[float, float]:
    """The size of a plot that has a named line for each of some things."""
    return width, max(2.2, 1.2 + 0.21 * rows)


def guide(ax: "Axes", through: tuple[float, float] = (0, 0), slope: float = 0) -> None:
    """A dotted line to compare with. It leaves the limits as they are."""
    # Given a transform, matplotlib does not widen the limits to take in the point.
    ax.axline(through, slope=slope, transform=ax.transData, **DOTTED)


def compact(value: float, digits: int = 6) -> str:
    """250k for 250,000."""
    for suffix, unit in MAGNITUDES.items():
        if unit <= abs(value) < 1000 * unit:
            return f"{float(f'{value / unit:.{digits}g}'):g}{suffix}".replace("-", "−")
    return f"{float(f'{value:.{digits}g}'):g}".replace("-", "−")


def suit_numbers(*axes: "Axis") -> None:
    """Few ticks, and short ones, so that they cannot collide. Call it after drawing."""
    from matplotlib.ticker import MaxNLocator

    for axis in axes:
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 2.5, 5, 10]))
        ends = axis.get_view_interval()
        if np.abs(ends).max() >= 1e4 and np.ptp(ends) > 1e-4 * np.abs(ends).max():
            axis.set_major_formatter(lambda value, _: compact(value))


def suit_values(axis: "Axis", values: "np.ndarray | pd.Index | pd.Series") -> None:
    """The same for a column's own values, which may be dates, or texts such as times of day."""
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
    from matplotlib.ticker import MaxNLocator

    if values.dtype.kind == "M":
        zone = getattr(values.dtype, "tz", None)
        locator = AutoDateLocator(zone, minticks=3, maxticks=7)
        axis.set_major_locator(locator)
        axis.set_major_formatter(ConciseDateFormatter(locator, zone))
    elif values.dtype.kind == "O":
        axis.set_major_locator(MaxNLocator(5, integer=True))
    else:
        suit_numbers(axis)


def literal(name: object) -> str:
    """A user's name as matplotlib needs it to draw it as typed: `$` would otherwise start a formula."""
    return str(name).replace("$", r"\$")


def title(ax: "Axes", text: str) -> None:
    """Sets a title, drawn as typed."""
    ax.set_title(literal(text), loc="left", color=INK, fontsize=FONT_SIZE + 2)


def legend(
    ax: "Axes", handles: Sequence["Artist"], labels: Iterable[object], title: object = "", **options: Any
) -> "Legend":
    """A quiet legend whose title and labels are drawn as typed. `options` go to `Axes.legend`."""
    quiet: dict[str, Any] = {"frameon": False, "fontsize": FONT_SIZE, "title_fontsize": FONT_SIZE, "alignment": "left"}
    # Labels are set afterwards, because matplotlib drops an entry whose label starts with an underscore.
    box = ax.legend(handles, [" "] * len(handles), title=literal(title), **quiet | options)
    for text, label in zip(box.get_texts(), labels, strict=True):
        text.set_text(literal(label))
    return box
