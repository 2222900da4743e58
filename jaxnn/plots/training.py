"""How the training went: the spread of restarts, and learning curves."""

from typing import TYPE_CHECKING

import numpy as np

from jaxnn._plumbing.arguments import suggests_keywords
from jaxnn.core.ending import Status
from jaxnn.errors import SettingError
from jaxnn.plots import style
from jaxnn.plots.candidates import draw_restart_boxes
from jaxnn.plots.subjects import (
    HasRepetitions,
    Subject,
    out_of,
    plain_of,
)
from jaxnn.results.sweep import Sweep

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_CURVES = 30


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
        return draw_restart_boxes(subject, metric or subject.metric, ax)
    if isinstance(subject, HasRepetitions):
        ending = subject.repetitions.ending
        start = "Repetition"
        measure = "Error"
    else:
        ending = plain_of(subject, "restarts").training.ending
        start = "Restart"
        measure = "Training objective"
    if metric not in (None, "objective"):
        raise SettingError("A model's restarts have no held-out rows, and so no metric. Draw model.sweep instead.")
    has_diverged = (ending.status == Status.DIVERGED) | np.isnan(ending.objective)
    alive = ending.take(~has_diverged)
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
    shown = every[:MOST_CURVES]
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
