"""What all plots share: their style, their labels, and reading the model or table that they were given.

The style is applied to each Axes, so matplotlib's global settings stay the user's.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias, TypeVar, runtime_checkable

import numpy as np
import pandas as pd

from jaxnn._utils.messages import count
from jaxnn.data.frames import Table
from jaxnn.ensemble.out_of_fold import CvPredictions
from jaxnn.errors import SettingError
from jaxnn.fitted.record import Fitted, Repetitions, Wiring

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure
    from matplotlib.legend import Legend


Explanation = TypeVar("Explanation")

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

MAX_LABEL_LENGTH = 40
MAX_TICKS = 25
MAX_SERIES = len(PALETTE)


def color(index: int) -> str:
    """The colour of the series or class at `index`. The palette repeats."""
    return PALETTE[index % len(PALETTE)]


def marker(index: int) -> str:
    """The marker of the series or class at `index`. With `color`, it tells 56 classes apart."""
    return MARKERS[index % len(MARKERS)]


def apply_style(ax: "Axes") -> "Axes":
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
        apply_style(ax)
    return figure, panels


def axes(ax: "Axes | None" = None, size: tuple[float, float] = SIZE) -> "Axes":
    """The caller's own Axes as it is, or for None a styled one in a new figure."""
    return subplots(size=size)[1] if ax is None else ax


def list_size(rows: int, width: float = SIZE[0]) -> tuple[float, float]:
    """The size in inches of a plot that lists so many named rows down its side."""
    return width, max(2.2, 1.2 + 0.21 * rows)


def reference_line(ax: "Axes", through: tuple[float, float] = (0, 0), slope: float = 0) -> None:
    """A dotted line to compare with. It leaves the limits as they are."""
    # Given a transform, matplotlib does not widen the limits to take in the point.
    ax.axline(through, slope=slope, transform=ax.transData, **DOTTED)


def compact(value: float, digits: int = 6) -> str:
    """A number as short text: 250k for 250,000."""
    for suffix, unit in MAGNITUDES.items():
        if unit <= abs(value) < 1000 * unit:
            return f"{float(f'{value / unit:.{digits}g}'):g}{suffix}".replace("-", "−")
    return f"{float(f'{value:.{digits}g}'):g}".replace("-", "−")


def number_ticks(*axes: "Axis") -> None:
    """Gives numeric axes few and short ticks, which cannot collide. Call it after drawing."""
    from matplotlib.ticker import MaxNLocator

    for axis in axes:
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 2.5, 5, 10]))
        ends = axis.get_view_interval()
        if np.abs(ends).max() >= 1e4 and np.ptp(ends) > 1e-4 * np.abs(ends).max():
            axis.set_major_formatter(lambda value, _: compact(value))


def value_ticks(axis: "Axis", values: "np.ndarray | pd.Index | pd.Series") -> None:
    """Sets the ticks for a column's own values, which may be dates, or texts such as times of day."""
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
        number_ticks(axis)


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


class HasFitted(Protocol):
    """A `Model`, which lies above this layer."""

    fitted: Fitted


class WithHeldOut(NamedTuple):
    """As much of a `Model` as the plots need."""

    fitted: Fitted
    held_out: CvPredictions | None


@runtime_checkable
class HasRepetitions(Protocol):
    """A `NeuralNet`, which also lies above this layer."""

    @property
    def repetitions(self) -> Repetitions: ...

    @property
    def training_rows(self) -> tuple[np.ndarray, np.ndarray] | None: ...

    def wiring(self, member: int | str | None = None) -> Wiring: ...


Subject: TypeAlias = HasFitted | WithHeldOut | Fitted


def fitted_of(subject: object, plot: str) -> Fitted:
    if subject is None:
        raise SettingError(
            f"plots.{plot} was given None. If that was model.sweep, which automatic and loaded models lack, "
            "give the model itself."
        )
    fitted = getattr(subject, "fitted", subject)
    if not isinstance(fitted, Fitted):
        raise SettingError(f"plots.{plot} cannot draw a {type(subject).__name__}. Give it a model from fit or load.")
    return fitted


def plain_of(subject: Subject, plot: str) -> Fitted:
    fitted = fitted_of(subject, plot)
    if not fitted.is_plain:
        raise SettingError(
            f"plots.{plot} is for plain networks. The automatic model blends unlike ones, which its summary lists. "
            "Give hidden= to fit plain networks."
        )
    return fitted


def held_out_of(subject: Subject) -> CvPredictions | None:
    """The held-out predictions, which only a model that was just fitted has."""
    try:
        return getattr(subject, "held_out", None)
    except SettingError:
        return None


def explanation_of(
    plot: str,
    compute: Callable[..., Explanation],
    from_frame: Callable[[pd.DataFrame], Explanation],
    needed: Sequence[str],
    subject: Subject | pd.DataFrame,
    data: Table | None,
    **options: object,
) -> Explanation:
    """The explanation that a plot was given as a table with the `needed` columns, or else computed from a model."""
    if not isinstance(subject, pd.DataFrame):
        if data is None:
            raise SettingError(f"plots.{plot} needs the rows too, as in plots.{plot}(model, data).")
        return compute(fitted_of(subject, plot), data, **options)
    if data is not None or options or not set(needed) <= set(subject.columns):
        raise SettingError(f"plots.{plot} takes the table from model.{plot} on its own, or else a model and data.")
    if subject.empty:
        raise SettingError(f"plots.{plot} has no row to draw.")
    return from_frame(subject)


def source(data: object) -> str:
    """Says in a title which rows are shown."""
    return "held-out rows" if data is None else "the given rows"


def short(name: object, most: int = MAX_LABEL_LENGTH) -> str:
    """A name on one line, cut in the middle if it is long."""
    text = "".join(letter if letter.isprintable() else " " for letter in str(name))
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def label(name: object, most: int = MAX_LABEL_LENGTH) -> str:
    return literal(short(name, most))


def name_ticks(ax: "Axes", axis: str, names: Sequence[object], most: int = MAX_TICKS) -> None:
    """Names the positions 0, 1, … of the axis "x" or "y". Many are thinned, and crowded ones slanted."""
    stride = -(-len(names) // most)
    labels = [label(name, 28) for name in names[::stride]]
    is_crowded = axis == "x" and len(labels) * (max(map(len, labels)) + 1) > 11 * ax.bbox.width / ax.figure.dpi
    slant = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
    getattr(ax, f"set_{axis}ticks")(range(0, len(names), stride), labels, **slant)


def side_legend(ax: "Axes", handles: Sequence["Artist"], names: Iterable[object], title: object = "") -> None:
    """A legend beside the Axes, where it hides nothing."""
    place = {"loc": "upper left", "bbox_to_anchor": (1, 1), "handlelength": 1.2}
    legend(ax, handles, [short(name, 24) for name in names], short(title, 24), **place)


def window(days: int) -> str:
    """A number of days as text, in weeks if they are whole."""
    return count(days // 7, "week") if days % 7 == 0 else count(days, "day")


def out_of(shown: int, total: int, which: str) -> str:
    """Says in a title that not everything is drawn."""
    return f" ({which} {shown} of {total:,})" if shown < total else ""
