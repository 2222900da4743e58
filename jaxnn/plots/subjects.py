"""What the plots of results share: finding the model in what users hand over, and labelling its names."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Protocol, TypeAlias

from jaxnn.errors import SettingError
from jaxnn.plots import style
from jaxnn.results.fitted import Fitted

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

LONGEST_LABEL = 40
MOST_TICKS = 25
MOST_SERIES = len(style.PALETTE)


class HasFitted(Protocol):
    """A `Model`, which lies above this layer."""

    fitted: Fitted


Subject: TypeAlias = HasFitted | Fitted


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


def source(data: object) -> str:
    """For a title: which rows are shown."""
    return "held-out rows" if data is None else "the given rows"


def short(name: object, most: int = LONGEST_LABEL) -> str:
    """A name on one line, cut in the middle if it is long."""
    text = "".join(letter if letter.isprintable() else " " for letter in str(name))
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def label(name: object, most: int = LONGEST_LABEL) -> str:
    return style.literal(short(name, most))


def name_ticks(ax: "Axes", axis: str, names: Sequence[object]) -> None:
    """Names the positions 0, 1, … of the axis "x" or "y". Many are thinned, and crowded ones slanted."""
    stride = -(-len(names) // MOST_TICKS)
    labels = [label(name, 28) for name in names[::stride]]
    is_crowded = axis == "x" and len(labels) * (max(map(len, labels)) + 1) > 11 * ax.bbox.width / ax.figure.dpi
    slant = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
    getattr(ax, f"set_{axis}ticks")(range(0, len(names), stride), labels, **slant)


def side_legend(ax: "Axes", handles: Sequence["Artist"], names: Iterable[object], title: object = "") -> None:
    """A legend beside the Axes, where it hides nothing."""
    place = {"loc": "upper left", "bbox_to_anchor": (1, 1), "handlelength": 1.2}
    style.legend(ax, handles, [short(name, 24) for name in names], short(title, 24), **place)


def some(shown: int, total: int, which: str) -> str:
    """For a title: that not everything is drawn."""
    return f" ({which} {shown} of {total:,})" if shown < total else ""
