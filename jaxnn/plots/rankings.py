"""Which columns, and which pairs of them, drive a model most."""

from typing import TYPE_CHECKING

import pandas as pd

from jaxnn._plumbing.arguments import passes_on_to, whole_number
from jaxnn.errors import SettingError
from jaxnn.explain.importance import importance as find_importance
from jaxnn.explain.interactions import interactions as find_interactions
from jaxnn.plots import style
from jaxnn.plots.subjects import Subject, label, out_of, table_of
from jaxnn.tables.frames import Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@passes_on_to(find_importance)
def importance(
    subject: Subject | pd.DataFrame,
    data: Table | None = None,
    *,
    top: int = 20,
    ax: "Axes | None" = None,
    **options: object,
) -> "Axes":
    """Bars for the `top` columns, ± one standard deviation over the shuffles.

    Args:
        subject: A model, or the table from its `importance`.
        data: With a model, the rows to shuffle.
        **options: With a model, the other arguments of `model.importance`.
        top: The most bars.
        ax: Where to draw. By default, in a new figure.

    Examples:
        >>> model = jaxnn.fit("Species ~ .", iris, hidden=[], decay=0.01)
        >>> ax = plots.importance(model, iris)
    """
    table = table_of("importance", find_importance, ("importance", "std"), subject, data, **options)
    shown = table.nlargest(whole_number("top", top, 1), "importance")
    ax = _bars(ax, [label(name, 28) for name in shown.index], shown["importance"], shown["std"])
    ax.set_xlabel(f"Worsening of {label(table.attrs.get('metric', 'the score'))}")
    style.title(ax, f"Importance{out_of(len(shown), len(table), 'top')}")
    return ax


@passes_on_to(find_interactions)
def interactions(
    subject: Subject | pd.DataFrame,
    data: Table | None = None,
    *,
    top: int = 10,
    ax: "Axes | None" = None,
    **options: object,
) -> "Axes":
    """Bars for the strength of the `top` pairs of columns.

    Args:
        subject: A model, or the table from its `interactions`.
        data: With a model, the rows to average over.
        **options: With a model, the other arguments of `model.interactions`.
        top: The most bars.
        ax: Where to draw. By default, in a new figure.

    Examples:
        >>> model = jaxnn.fit("Species ~ .", iris, hidden=3, decay=0.01, restarts=2, folds=None)
        >>> ax = plots.interactions(model, iris)
    """
    table = table_of("interactions", find_interactions, ("strength",), subject, data, **options)
    if table.empty:
        raise SettingError("The model has only one column, so there is no pair to draw.")
    shown = table.nlargest(whole_number("top", top, 1), "strength")
    ax = _bars(ax, [" × ".join(label(name, 16) for name in pair) for pair in shown.index], shown["strength"])
    scale = table.attrs.get("scale", "prediction")
    ax.set_xlabel("Strength" if scale == "prediction" else f"Strength ({scale})")
    style.title(ax, f"Pairs{out_of(len(shown), len(table), 'top')}")
    return ax


def _bars(ax: "Axes | None", names: list[str], lengths: pd.Series, errors: pd.Series | None = None) -> "Axes":
    ax = style.axes(ax, style.listed(len(names)))
    whiskers = {"ecolor": style.INK, "linewidth": 0.9}
    ax.barh(range(len(names)), lengths, 0.65, xerr=errors, color=style.color(0), error_kw=whiskers)
    ax.set_yticks(range(len(names)), names)
    ax.set_ylim(len(names) - 0.4, -0.6)
    style.suit_numbers(ax.xaxis)
    return ax
