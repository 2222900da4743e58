"""How predictions miss. Each plot shows the held-out predictions, also after `load`, or else the rows of `data`."""

from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from jaxnn._plumbing.arguments import suggests_keywords
from jaxnn.errors import SettingError
from jaxnn.explain.cases import read_cases
from jaxnn.explain.effects import output_labels, response_position
from jaxnn.explain.quality import class_diagnostics, diagnostics
from jaxnn.plots import style
from jaxnn.plots.subjects import MOST_SERIES, Subject, fitted_of, label, name_ticks, short, some, source
from jaxnn.results.diagnostics import diagnose
from jaxnn.tables.frames import Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SQUARE = (4.6, 4.4)
MOST_WRITTEN, MOST_POINTS = 12, 3000


@suggests_keywords
def confusion(model: Subject, data: Table | None = None, *, ax: "Axes | None" = None) -> "Axes":
    """The rows by observed and predicted class. The shade is a cell's share of its observed class."""
    fitted = fitted_of(model, "confusion")
    counts, classes = class_diagnostics(fitted, data, "plots.confusion").confusion, fitted.design.response.classes
    shares = counts / np.where(counts.any(1), counts.sum(1), 1)[:, None]
    ax = style.axes(ax, SQUARE)
    ax.imshow(shares, cmap=style.SEQUENTIAL, vmin=0, vmax=1.1, aspect="auto", interpolation="nearest")
    for (row, column), count in np.ndenumerate(counts if len(classes) <= MOST_WRITTEN else counts[:0]):
        color = "white" if shares[row, column] > 0.6 else style.INK if count else style.MUTED
        text = f"{count:,.0f}" if count >= 100 else f"{count:.3g}"
        ax.text(column, row, text, ha="center", va="center", color=color, size=min(10, 72 / len(classes)))
    name_ticks(ax, "x", classes)
    name_ticks(ax, "y", classes)
    ax.set(xlabel="Predicted", ylabel="Observed")
    style.title(ax, f"Confusion, {source(data)}")
    return ax


@suggests_keywords
def roc(model: Subject, data: Table | None = None, *, ax: "Axes | None" = None) -> "Axes":
    """The ROC curve: of the second of two classes, or of each class against the rest (the eight hardest, at most)."""
    fitted = fitted_of(model, "roc")
    found, names = class_diagnostics(fitted, data, "plots.roc"), output_labels(fitted)
    shown = [k for k in np.sort(found.auc.argsort(kind="stable")[:MOST_SERIES]) if not np.isnan(found.auc[k])]
    ax = style.axes(ax, SQUARE)
    lines = [ax.plot(*found.roc[k], color=style.color(i), linewidth=1.6)[0] for i, k in enumerate(shown)]
    ax.plot([0, 1], [0, 1], color=style.MUTED, linewidth=0.8, linestyle=":", zorder=1)
    ax.set(xlabel="False positive rate", ylabel="True positive rate", xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    if lines:
        areas = [f"{short(names[k], 24)}: {found.auc[k]:.3f}" for k in shown]
        style.legend(ax, lines, areas, "AUC", loc="lower right", frameon=True, edgecolor=style.FAINT)
    style.title(ax, f"ROC, {source(data)}{some(len(shown), np.sum(~np.isnan(found.auc)), 'hardest')}")
    return ax


@suggests_keywords
def reliability(model: Subject, data: Table | None = None, *, ax: "Axes | None" = None) -> "Axes":
    """How often what was given a probability came true, with 95% Wilson intervals. On the diagonal it can be trusted.

    The probability is that of the second of two classes, or else that of the predicted class.
    """
    fitted = fitted_of(model, "reliability")
    (bins,), classes = class_diagnostics(fitted, data, "plots.reliability").binned, fitted.design.response.classes
    share, z2 = np.clip(bins.predicted + bins.residual, 0, 1), 1.96**2 / bins.rows
    middle, margin = (share + z2 / 2) / (1 + z2), np.sqrt(z2 * share * (1 - share) + z2**2 / 4) / (1 + z2)
    ax = style.axes(ax, SQUARE)
    ax.plot(bins.predicted, share, color=style.color(0), marker="o", markersize=4, linewidth=1.4)
    ax.vlines(bins.predicted, middle - margin, middle + margin, color=style.color(0), alpha=0.4, linewidth=1.4)
    ax.plot([0, 1], [0, 1], color=style.MUTED, linewidth=0.8, linestyle=":", zorder=1)
    of = label(classes[1], 24) if len(classes) == 2 else "the predicted class"
    ax.set(xlabel=f"Probability of {of}", ylabel="Observed share", xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    style.title(ax, f"Reliability, {source(data)}")
    return ax


@suggests_keywords
def residuals(
    model: Subject, data: Table | None = None, *, response: str | None = None, ax: "Axes | None" = None
) -> "Axes":
    """Observed minus predicted, against predicted: its mean and standard deviation in bins, over the rows themselves.

    A loaded model has no training rows, so without `data` it shows the bins alone. `response` names one of several.
    """
    fitted = fitted_of(model, "residuals")
    if fitted.design.response.classes:
        raise SettingError(
            "plots.residuals needs a numeric response, but this model classifies. Use plots.reliability."
        )
    if fitted.design.response.form == "Surv":
        raise SettingError("A censored time has no residuals. Use plots.survival.")
    k = response_position(fitted, response)
    outputs = y = np.zeros((0, k + 1))
    if data is None:
        bins = diagnostics(fitted, None, "plots.residuals").binned[k]
        with suppress(SettingError):
            if held_out := getattr(model, "held_out", None):
                outputs = held_out.outputs[held_out.weights > 0]
                y = held_out.y[held_out.weights > 0]
    else:
        cases = read_cases(fitted, data).labelled("plots.residuals")
        outputs = fitted.predict(cases.predictors)
        y = cases.y
        bins = diagnose(fitted.design.response, outputs, y, cases.weights).binned[k]
    ax, color, drawn = style.axes(ax), style.color(0), np.s_[:: len(y) // MOST_POINTS + 1, k]
    if len(y):
        ax.scatter(outputs[drawn], y[drawn] - outputs[drawn], s=9, color=style.MUTED, alpha=0.3, linewidths=0)
    low, high = bins.residual - bins.spread, bins.residual + bins.spread
    band = ax.fill_between(bins.predicted, low, high, color=color, alpha=0.18, linewidth=0)
    (line,) = ax.plot(bins.predicted, bins.residual, color=color, marker="o", markersize=4, linewidth=1.4)
    ax.axhline(0, color=style.MUTED, linewidth=0.8, linestyle=":", zorder=1)
    ax.margins(y=0.15)
    ax.set(xlabel=f"Predicted {label(fitted.design.response.names[k])}", ylabel="Observed − predicted")
    style.legend(ax, [line, band], ["mean", "± standard deviation"], loc="upper left", ncols=2)
    style.title(ax, f"Residuals, {source(data)}")
    return ax
