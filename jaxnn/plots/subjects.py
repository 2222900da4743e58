"""What the plots of results share: finding the model in what users hand over, and labelling its names."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeAlias, runtime_checkable

import numpy as np
import pandas as pd

from jaxnn._plumbing.wording import count
from jaxnn.errors import SettingError
from jaxnn.plots import style
from jaxnn.results.assessment import HeldOut
from jaxnn.results.fitted import Fitted
from jaxnn.results.repetitions import Repetitions
from jaxnn.results.wiring import Wiring
from jaxnn.tables.frames import Table

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

LONGEST_LABEL = 40
MOST_TICKS = 25
MOST_SERIES = len(style.PALETTE)


class HasFitted(Protocol):
    """A `Model`, which lies above this layer."""

    fitted: Fitted


class WithHeldOut(NamedTuple):
    """As much of a `Model` as the plots need."""

    fitted: Fitted
    held_out: HeldOut | None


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


def held_out_of(subject: Subject) -> HeldOut | None:
    """The held-out predictions, which only a model that was just fitted has."""
    try:
        return getattr(subject, "held_out", None)
    except SettingError:
        return None


def table_of(
    plot: str,
    compute: Callable[..., pd.DataFrame],
    needed: Sequence[str],
    subject: Subject | pd.DataFrame,
    data: Table | None,
    **options: object,
) -> pd.DataFrame:
    """The result that a plot was given, which has the `needed` columns, or else the one that `compute` makes."""
    if not isinstance(subject, pd.DataFrame):
        if data is None:
            raise SettingError(f"plots.{plot} needs the rows too, as in plots.{plot}(model, data).")
        return compute(fitted_of(subject, plot), data, **options)
    if data is not None or options or not set(needed) <= set(subject.columns) or subject.empty:
        raise SettingError(f"plots.{plot} takes the table from model.{plot} on its own, or else a model and data.")
    return subject


def source(data: object) -> str:
    """For a title: which rows are shown."""
    return "held-out rows" if data is None else "the given rows"


def short(name: object, most: int = LONGEST_LABEL) -> str:
    """A name on one line, cut in the middle if it is long."""
    text = "".join(letter if letter.isprintable() else " " for letter in str(name))
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def label(name: object, most: int = LONGEST_LABEL) -> str:
    return style.literal(short(name, most))


def name_ticks(ax: "Axes", axis: str, names: Sequence[object], most: int = MOST_TICKS) -> None:
    """Names the positions 0, 1, … of the axis "x" or "y". Many are thinned, and crowded ones slanted."""
    stride = -(-len(names) // most)
    labels = [label(name, 28) for name in names[::stride]]
    is_crowded = axis == "x" and len(labels) * (max(map(len, labels)) + 1) > 11 * ax.bbox.width / ax.figure.dpi
    slant = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
    getattr(ax, f"set_{axis}ticks")(range(0, len(names), stride), labels, **slant)


def side_legend(ax: "Axes", handles: Sequence["Artist"], names: Iterable[object], title: object = "") -> None:
    """A legend beside the Axes, where it hides nothing."""
    place = {"loc": "upper left", "bbox_to_anchor": (1, 1), "handlelength": 1.2}
    style.legend(ax, handles, [short(name, 24) for name in names], short(title, 24), **place)


def window(days: int) -> str:
    """For an axis: the stretch of time that each of its dates stands for."""
    return count(days // 7, "week") if days % 7 == 0 else count(days, "day")


def out_of(shown: int, total: int, which: str) -> str:
    """For a title: that not everything is drawn."""
    return f" ({which} {shown} of {total:,})" if shown < total else ""
