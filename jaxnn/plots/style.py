"""The one style of every plot. It is applied to each Axes, so matplotlib's global settings stay the user's."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.legend import Legend

# Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#F0E442")
MARKERS = ("o", "s", "^", "D", "v", "P", "X")
POSITIVE, NEGATIVE = PALETTE[:2]
INK, MUTED, FAINT = "#222222", "#6B6B6B", "#E6E6E6"
SEQUENTIAL, DIVERGING = "Blues", "RdBu"  # colour maps; the second is blue where positive
FONT_SIZE = 9
SIZE = (6.0, 4.0)  # inches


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


def literal(name: object) -> str:
    """A user's name as matplotlib needs it to draw it as typed: `$` would otherwise start a formula."""
    return str(name).replace("$", r"\$")


def title(ax: "Axes", text: str) -> None:
    """Sets a title, drawn as typed."""
    ax.set_title(literal(text), loc="left", color=INK, fontsize=FONT_SIZE + 2)


def legend(
    ax: "Axes", handles: Sequence[Any], labels: Iterable[object], title: object = "", **options: Any
) -> "Legend":
    """A quiet legend whose title and labels are drawn as typed. `options` go to `Axes.legend`."""
    quiet: dict[str, Any] = {"frameon": False, "fontsize": FONT_SIZE, "title_fontsize": FONT_SIZE, "alignment": "left"}
    # Labels are set afterwards, because matplotlib drops an entry whose label starts with an underscore.
    box = ax.legend(handles, [" "] * len(handles), title=literal(title), **quiet | options)
    for text, label in zip(box.get_texts(), labels, strict=True):
        text.set_text(literal(label))
    return box
