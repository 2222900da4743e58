"""Plots of how plain networks trained: the scores of a grid, the spread of restarts, and learning curves."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from jaxnn._utils.messages import as_source, listing
from jaxnn._utils.validation import suggests_keywords
from jaxnn.core.types import Status
from jaxnn.errors import SettingError
from jaxnn.fitted.evaluation import Sweep
from jaxnn.metrics.scorer import as_cost
from jaxnn.plots import style
from jaxnn.plots.style import (
    MAX_SERIES,
    MAX_TICKS,
    HasRepetitions,
    Subject,
    label,
    name_ticks,
    out_of,
    plain_of,
    side_legend,
)

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes


MAX_CURVES = 30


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
    leading = pd.Series(cost, table.index).groupby(lines).min().nsmallest(MAX_SERIES).index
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


@suggests_keywords
def restarts(
    subject: Subject | Sweep | HasRepetitions, metric: str | None = None, *, ax: "Axes | None" = None
) -> "Axes":
    """How much the random start matters.

    For a model, or a result of `neuralnet`: the objective at which each start ended. For a sweep: a box for each
    candidate (the best 25, at most) of its restarts' `metric`, each averaged over the folds. That may also be
    "objective" or "steps".

    Args:
        subject: A sweep, a plain model, or a result of `neuralnet`.
        metric: The score. By default the one that chose.
        ax: Where to draw. By default, in a new figure.

    Examples:
        >>> model = jaxnn.fit("Species ~ .", iris, hidden=3, decay=0.01, restarts=2, folds=None)
        >>> ax = plots.restarts(model)
    """
    if isinstance(subject, Sweep):
        return _draw_restart_boxes(subject, metric or subject.metric, ax)
    if isinstance(subject, HasRepetitions):
        termination = subject.repetitions.termination
        start = "Repetition"
        measure = "Error"
    else:
        termination = plain_of(subject, "restarts").training.termination
        start = "Restart"
        measure = "Training objective"
    if metric not in (None, "objective"):
        raise SettingError("A model's restarts have no held-out rows, and so no metric. Draw model.sweep instead.")
    has_diverged = (termination.status == Status.DIVERGED) | np.isnan(termination.objective)
    alive = termination.take(~has_diverged)
    alive = alive.take(alive.objective.argsort())
    ranks = np.arange(1, len(alive.objective) + 1)
    ax = style.axes(ax)
    handles = {}
    for k, status in enumerate(status for status in Status if status != Status.RUNNING):
        if (rows := alive.status == status).any():
            handles[status.text] = ax.scatter(
                ranks[rows], alive.objective[rows], s=26, color=style.color(k), marker=style.marker(k)
            )
    style.legend(ax, list(handles.values()), handles, loc="best", frameon=True, edgecolor=style.FAINT)
    ax.locator_params("x", integer=True, min_n_ticks=1)
    ax.yaxis.set_major_formatter("{x:.9g}")  # close values would otherwise be written as an offset
    ax.set(xlabel=f"{start}, best first", ylabel=measure)
    diverged = f" ({has_diverged.sum():,} more diverged)" if has_diverged.any() else ""
    style.title(ax, f"{start}s{diverged}")
    return ax


@suggests_keywords
def curves(model: Subject, *, ax: "Axes | None" = None) -> "Axes":
    """Each restart's training loss by step. With `validation` also that loss, and a dot at the point kept.

    Args:
        model: A fitted model.
        ax: Where to draw. By default, in a new figure.

    Examples:
        >>> model = jaxnn.fit("Species ~ .", iris, hidden=3, decay=0.01, restarts=2, folds=None)
        >>> ax = plots.curves(model)
    """
    from matplotlib.ticker import LogLocator

    table = plain_of(model, "curves").training.curve_table()
    is_watched = table["validation"].notna().any()
    losses = ["training", "validation"] if is_watched else ["training"]
    every = [curve for _, curve in table.groupby("restart")]
    shown = every[:MAX_CURVES]
    alpha = max(0.35, len(shown) ** -0.3)
    ax = style.axes(ax)
    for curve in shown:
        lines = [
            ax.plot(curve["step"], curve[loss], color=style.color(k), linewidth=1.2, alpha=alpha)[0]
            for k, loss in enumerate(losses)
        ]
        if is_watched:
            lines[0].set_linestyle("--")
            kept = curve.nsmallest(1, "validation")
            ax.scatter(kept["step"], kept["validation"], s=22, color=style.color(1), edgecolors="white", zorder=3)
    if all((curve[losses] > 0).all(axis=None) for curve in shown) and ax.dataLim.y1 > 4 * ax.dataLim.y0:
        ax.set_yscale("log")
        if np.log10(ax.dataLim.y1 / ax.dataLim.y0) < 3:
            ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        ax.yaxis.set_major_formatter("{x:g}")
        ax.minorticks_off()
    if is_watched:
        style.legend(ax, lines, losses, loc="best")
    ax.set(xlabel="Step", ylabel="Loss" if is_watched else "Training objective")
    style.title(ax, f"Learning curves{out_of(len(shown), len(every), 'first')}")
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


def _draw_restart_boxes(sweep: Sweep, metric: str, ax: "Axes | None") -> "Axes":
    allowed = ["objective", "steps", *(name for name in sweep.scores if f"{name}_se" in sweep.scores)]
    if metric not in allowed:
        raise SettingError(f"metric={metric!r} is not a figure of this sweep: use {', '.join(allowed)}.")
    means = (
        sweep.fits[metric].groupby([_texts(sweep.fits, list(sweep.varied)), sweep.fits["restart"]], sort=False).mean()
    )
    each = {name: values.dropna().to_numpy() for name, values in means.groupby(level=0, sort=False) if values.count()}
    if not each:
        raise SettingError(f"No fold defines {metric} on its own. Give another metric.")
    leading = sorted(each, key=lambda name: float(as_cost(metric, np.median(each[name]))))[:MAX_TICKS]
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
