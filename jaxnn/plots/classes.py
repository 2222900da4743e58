"""How a classifier errs. Each plot shows the held-out predictions, also after `load`, or else the rows of `data`."""

from typing import TYPE_CHECKING

import numpy as np

from jaxnn._plumbing.arguments import suggests_keywords
from jaxnn.errors import SettingError
from jaxnn.explain import quality
from jaxnn.explain.cases import cases_of
from jaxnn.explain.labels import output_labels
from jaxnn.plots import style
from jaxnn.plots.subjects import (
    MOST_SERIES,
    HasRepetitions,
    Subject,
    fitted_of,
    held_out_of,
    label,
    name_ticks,
    out_of,
    short,
    source,
)
from jaxnn.tables.frames import Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_WRITTEN = 12  # classes whose counts are written in their cells
SHARES = (-0.02, 1.02)
Z = 1.96  # for 95% intervals


@suggests_keywords
def confusion(
    model: Subject | HasRepetitions,
    data: Table | None = None,
    *,
    threshold: float | None = None,
    member: int | str | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """The rows by observed and predicted class. The shade is a cell's share of its observed class.

    Args:
        model: From `fit` or from `neuralnet`.
        data: A table with the response. By default the held-out rows, or for `neuralnet` the training rows.
        threshold: For a model from `fit` with two classes, the probability from which a row is flagged as the event.
        member: For `neuralnet`, the repetition. By default the best.
        ax: Where to draw. By default, in a new figure.

    Examples:
        >>> model = jaxnn.fit("Species ~ .", iris, hidden=[], decay=0.01)
        >>> ax = plots.confusion(model)
    """
    if isinstance(model, HasRepetitions):
        if threshold is not None:
            raise SettingError("threshold applies to a model from fit, and not to neuralnet. Leave it out.")
        counts = _neuralnet_counts(model, data, member)
        classes = model.repetitions.columns.labels
        title = f"Confusion, {'training rows' if data is None else source(data)}"
    else:
        if member is not None:
            raise SettingError("member picks a repetition of neuralnet. A model from fit is counted as a whole.")
        fitted = fitted_of(model, "confusion")
        counts = quality.confusion(fitted, data, threshold, held_out_of(model)).to_numpy()
        classes = fitted.design.response.classes
        title = f"Confusion{'' if threshold is None else f' at {threshold:g}'}, {source(data)}"

    shares = counts / np.where(counts.any(1), counts.sum(1), 1)[:, None]
    ax = style.axes(ax, style.SQUARE)
    ax.imshow(shares, cmap=style.SEQUENTIAL, vmin=0, vmax=1.1, aspect="auto", interpolation="nearest")
    if len(classes) <= MOST_WRITTEN:
        _write_counts(ax, counts, shares)
    name_ticks(ax, "x", classes)
    name_ticks(ax, "y", classes)
    ax.set(xlabel="Predicted", ylabel="Observed")
    style.title(ax, title)
    return ax


def _neuralnet_counts(nn: HasRepetitions, data: Table | None, member: int | str | None) -> np.ndarray:
    columns = nn.repetitions.columns
    if data is not None:
        cases = cases_of(columns.design, data).labelled("plots.confusion")
        x = columns.encoding.inputs(cases.predictors)
        observed = columns.observed_classes(cases.y)
    elif nn.training_rows is not None:
        x = nn.training_rows[0].T
        observed = columns.classes_of(nn.training_rows[1])
    else:
        raise SettingError("A saved result holds no training rows. Give a table, as in plots.confusion(nn, data).")
    predicted = columns.classes_of(nn.wiring(member).outputs(x))
    size = len(columns.labels)
    return np.bincount(observed * size + predicted, minlength=size**2).reshape(size, size)


def _write_counts(ax: "Axes", counts: np.ndarray, shares: np.ndarray) -> None:
    for (row, column), count in np.ndenumerate(counts):
        color = style.INK if count else style.MUTED
        if shares[row, column] > 0.6:
            color = "white"
        text = f"{count:,.0f}" if count >= 100 else f"{count:.3g}"
        ax.text(column, row, text, ha="center", va="center", color=color, size=min(10, 72 / len(counts)))


@suggests_keywords
def roc(model: Subject, data: Table | None = None, *, ax: "Axes | None" = None) -> "Axes":
    """The ROC curve: of the event, or of each of many classes against the rest (the eight hardest, at most).

    Args:
        model: A fitted model.
        data: The rows to show. By default the held-out ones.
        ax: Where to draw. By default, in a new figure.

    Examples:
        >>> model = jaxnn.fit("Sepal.Width > 3 ~ .", iris, hidden=[], decay=0.01)
        >>> ax = plots.roc(model)
    """
    fitted = fitted_of(model, "roc")
    found = quality.class_diagnostics(fitted, data, "plots.roc")
    names = output_labels(fitted)
    shown = [k for k in np.sort(found.auc.argsort(kind="stable")[:MOST_SERIES]) if not np.isnan(found.auc[k])]
    ax = style.axes(ax, style.SQUARE)
    lines = [ax.plot(*found.roc[k], color=style.color(i), linewidth=1.6)[0] for i, k in enumerate(shown)]
    ax.set(xlabel="False positive rate", ylabel="True positive rate", xlim=SHARES, ylim=SHARES)
    style.guide(ax, slope=1)
    if lines:
        areas = [f"{short(names[k], 24)}: {found.auc[k]:.3f}" for k in shown]
        style.legend(ax, lines, areas, "AUC", loc="lower right", frameon=True, edgecolor=style.FAINT)
    style.title(ax, f"ROC, {source(data)}{out_of(len(shown), np.sum(~np.isnan(found.auc)), 'hardest')}")
    return ax


@suggests_keywords
def precision_recall(model: Subject, data: Table | None = None, *, ax: "Axes | None" = None) -> "Axes":
    """How many flags are right against how many events are found, as the threshold falls. Guessing is the dotted line.

    Args:
        model: One with two classes.
        data: A table with the response. By default the held-out rows.
        ax: Where to draw. By default, in a new figure.

    Examples:
        >>> model = jaxnn.fit("Sepal.Width > 3 ~ .", iris, hidden=[], decay=0.01)
        >>> ax = plots.precision_recall(model)
    """
    fitted = fitted_of(model, "precision_recall")
    tally = quality.event_tally(fitted, data, "plots.precision_recall")
    table = tally.table()
    best = tally.best()
    event = label(fitted.design.response.classes[1], 16)
    ax = style.axes(ax, style.SQUARE)
    (line,) = ax.plot(table["recall"], table["precision"], color=style.color(0), linewidth=1.6)
    (point,) = ax.plot(best["recall"], best["precision"], "o", color=style.color(1), markersize=6)
    ax.set(xlabel=f"Recall of {event}", ylabel="Precision", xlim=SHARES, ylim=SHARES)
    style.guide(ax, (0, table["precision"].iloc[0]))
    texts = [f"average precision {tally.average_precision[0]:.3f}", f"threshold {best['threshold']:g}, the best F1"]
    style.legend(ax, [line, point], texts, loc="best")
    style.title(ax, f"Precision and recall, {source(data)}")
    return ax


@suggests_keywords
def gains(model: Subject, data: Table | None = None, *, ax: "Axes | None" = None) -> "Axes":
    """The share of events found against the share of rows flagged, likeliest first. Guessing is the dotted line.

    Args:
        model: One with two classes.
        data: A table with the response. By default the held-out rows.
        ax: Where to draw. By default, in a new figure.

    Examples:
        >>> model = jaxnn.fit("Sepal.Width > 3 ~ .", iris, hidden=[], decay=0.01)
        >>> ax = plots.gains(model)
    """
    fitted = fitted_of(model, "gains")
    table = quality.event_tally(fitted, data, "plots.gains").table()
    event = label(fitted.design.response.classes[1], 16)
    ax = style.axes(ax, style.SQUARE)
    (line,) = ax.plot([*table["flagged"], 0], [*table["recall"], 0], color=style.color(0), linewidth=1.6)
    (ideal,) = ax.plot([0, table["precision"].iloc[0], 1], [0, 1, 1], color=style.MUTED, linewidth=0.8, linestyle="--")
    ax.set(xlabel="Rows flagged, likeliest first", ylabel=f"Cases of {event} found", xlim=SHARES, ylim=SHARES)
    style.guide(ax, slope=1)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter("{x:.0%}")
    style.legend(ax, [line, ideal], ["the model", "a perfect one"], loc="lower right")
    style.title(ax, f"Gains, {source(data)}")
    return ax


@suggests_keywords
def reliability(model: Subject, data: Table | None = None, *, ax: "Axes | None" = None) -> "Axes":
    """How often what was given a probability came true, with 95% Wilson intervals. On the diagonal it can be trusted.

    The probability is that of the event, or with more than two classes that of the predicted one.

    Args:
        model: A fitted model.
        data: The rows to show. By default the held-out ones.
        ax: Where to draw. By default, in a new figure.

    Examples:
        >>> model = jaxnn.fit("Sepal.Width > 3 ~ .", iris, hidden=[], decay=0.01)
        >>> ax = plots.reliability(model)
    """
    fitted = fitted_of(model, "reliability")
    (bins,) = quality.class_diagnostics(fitted, data, "plots.reliability").binned
    classes = fitted.design.response.classes
    share = np.clip(bins.predicted + bins.residual, 0, 1)
    pull = Z**2 / bins.rows
    middle = (share + pull / 2) / (1 + pull)
    margin = np.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    ax = style.axes(ax, style.SQUARE)
    ax.plot(bins.predicted, share, color=style.color(0), marker="o", markersize=4, linewidth=1.4)
    ax.vlines(bins.predicted, middle - margin, middle + margin, color=style.color(0), alpha=0.4, linewidth=1.4)
    of = label(classes[1], 24) if len(classes) == 2 else "the predicted class"
    highest = np.max([*bins.predicted, *(middle + margin)], initial=0) or 1  # a rare event's are all small
    limits = np.multiply(SHARES, min(1.1 * highest, 1))
    ax.set(xlabel=f"Probability of {of}", ylabel="Observed share", xlim=limits, ylim=limits)
    style.guide(ax, slope=1)
    style.title(ax, f"Reliability, {source(data)}")
    return ax
