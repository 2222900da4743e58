"""How the candidates of a grid scored."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from jaxnn._plumbing.arguments import suggests_keywords
from jaxnn._plumbing.wording import as_source, listing
from jaxnn.errors import SettingError
from jaxnn.plots import style
from jaxnn.plots.subjects import (
    MOST_SERIES,
    MOST_TICKS,
    Subject,
    label,
    name_ticks,
    out_of,
    plain_of,
    side_legend,
)
from jaxnn.results.scorer import as_cost
from jaxnn.results.sweep import Sweep

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes


@suggests_keywords
def sweep(
    subject: Subject | Sweep, metric: str | None = None, *, x: str | None = None, ax: "Axes | None" = None
) -> "Axes":
    """Each candidate's held-out score, ± one standard error, from a sweep or from a model that searched a grid.

    The setting `x` runs along the axis: by default the one with the most values. The other settings give a line each
    (the best eight, at most). A ring marks the best `metric`, which by default is the score that chose.

    Args:
        subject: A sweep, or a plain model.
        metric: The score. By default the one that chose.
        x: The setting along the axis.
        ax: Where to draw. By default, in a new figure.

    Examples:
        >>> sweep = jaxnn.cross_validate("Species ~ .", iris, hidden=[], grid={"decay": [0.001, 0.1, 10]})
        >>> ax = plots.sweep(sweep)
    """
    table, varied, metric = _candidates(subject, metric)
    if x is not None and x not in varied:
        raise SettingError(f"x={x!r} is not a setting of this grid, which varies {listing(varied)}.")
    x = x or max(reversed(varied), key=lambda name: _texts(table, [name]).nunique(), default=None)
    others = [name for name in varied if name != x]
    if x and table[x].dtype.kind in "iuf":
        table = table.sort_values(x, kind="stable")
    places, values = pd.factorize(_texts(table, [x] if x else []))
    lines = _texts(table, others)
    cost = as_cost(metric, table[metric].to_numpy(float))
    leading = pd.Series(cost, table.index).groupby(lines).min().nsmallest(MOST_SERIES).index
    shown = [line for line in lines.sort_index().unique() if line in leading]
    ax = style.axes(ax)
    handles: list[Artist] = []
    for k, line in enumerate(shown):
        rows = (lines == line).to_numpy()
        color = style.color(k)
        at = places[rows] + 0.05 * (k - (len(shown) - 1) / 2)
        score = table[metric].to_numpy(float)[rows]
        error = table[f"{metric}_se"].to_numpy(float)[rows]
        handles += ax.plot(at, score, color=color, marker=style.marker(k), markersize=4, linewidth=1.3)
        ax.vlines(at, score - error, score + error, color=color, alpha=0.4, linewidth=1.3)
        is_best = np.flatnonzero(rows) == cost.argmin()
        ax.scatter(at[is_best], score[is_best], s=130, facecolors="none", edgecolors=style.INK, zorder=3)
    name_ticks(ax, "x", list(values))
    if others:
        side_legend(ax, handles, shown, ", ".join(others))
    ax.set(xlabel=label(x or ""), ylabel=f"Held-out {label(metric)}")
    style.title(ax, f"Candidates{out_of(len(shown), lines.nunique(), 'best lines:')}")
    return ax


def _candidates(subject: Subject | Sweep, metric: str | None) -> tuple[pd.DataFrame, list[str], str]:
    if isinstance(subject, Sweep):
        table = subject.scores
        usual = subject.metric
    else:
        fitted = plain_of(subject, "sweep")
        table = pd.DataFrame(fitted.training.candidates)
        usual = fitted.assessed("plots.sweep").metric
    scores = [name for name in table if f"{name}_se" in table]
    if not scores:
        raise SettingError("This model keeps no scores of a grid. Draw the result of cross_validate instead.")
    if (metric or usual) not in scores:
        raise SettingError(f"metric={metric!r} is not a score of this sweep: use {', '.join(scores)}.")
    varied = [name for name in table if name not in scores and name.removesuffix("_se") not in scores]
    return table, varied, metric or usual


def _texts(table: pd.DataFrame, settings: list[str]) -> pd.Series:
    """Each row's values of some settings, as they would be typed."""

    def text(value: object) -> str:
        if isinstance(value, float):
            return f"{value:g}"
        return value if isinstance(value, str) else as_source(value)

    return pd.Series([", ".join(map(text, row)) for row in table[settings].to_numpy(object)], table.index, dtype=object)


def draw_restart_boxes(sweep: Sweep, metric: str, ax: "Axes | None") -> "Axes":
    allowed = ["objective", "steps", *(name for name in sweep.scores if f"{name}_se" in sweep.scores)]
    if metric not in allowed:
        raise SettingError(f"metric={metric!r} is not a figure of this sweep: use {', '.join(allowed)}.")
    means = (
        sweep.fits[metric].groupby([_texts(sweep.fits, list(sweep.varied)), sweep.fits["restart"]], sort=False).mean()
    )
    each = {name: values.dropna().to_numpy() for name, values in means.groupby(level=0, sort=False) if values.count()}
    if not each:
        raise SettingError(f"No fold defines {metric} on its own. Give another metric.")
    leading = sorted(each, key=lambda name: float(as_cost(metric, np.median(each[name]))))[:MOST_TICKS]
    shown = [name for name in each if name in leading]
    color = style.color(0)
    ax = style.axes(ax, (style.SIZE[0], 1.4 + 0.3 * len(shown)))
    for k, name in enumerate(shown):
        least, low, median, high, most = np.quantile(each[name], [0, 0.25, 0.5, 0.75, 1])
        ax.hlines(k, least, most, color=color, linewidth=0.8)
        ax.fill_between([low, high], k - 0.3, k + 0.3, color=color, alpha=0.2, linewidth=0)
        ax.vlines(median, k - 0.3, k + 0.3, color=color, linewidth=1.6)
        ax.scatter(each[name], np.full(len(each[name]), k), s=10, color=color, alpha=0.6, linewidths=0)
    name_ticks(ax, "y", shown)
    of = label(metric) if metric in allowed[:2] else f"Held-out {label(metric)}"
    ax.set(xlabel=f"{of}, mean over folds", ylabel=label(", ".join(sweep.varied)), ylim=(len(shown) - 0.4, -0.6))
    style.title(ax, f"Restarts{out_of(len(shown), len(each), 'best')}")
    return ax
