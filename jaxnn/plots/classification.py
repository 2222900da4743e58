"""Plots of a classifier: confusion matrix, ROC, precision and recall, gains, reliability and decision boundary.

All but the last show the held-out predictions, also after `load`, or else the rows of `data`.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from jaxnn._utils.validation import suggests_keywords
from jaxnn.data.frames import Table
from jaxnn.data.levels import Label
from jaxnn.errors import DataError, SettingError
from jaxnn.explain import residuals
from jaxnn.explain.base import chunks, draw, output_labels, read_rows, response_position, rows_of, safe_log
from jaxnn.explain.importance import influence
from jaxnn.families.scores import class_probabilities
from jaxnn.features.base import Encoder
from jaxnn.features.dataset import Dataset
from jaxnn.features.design import Design, Predictors
from jaxnn.plots import style
from jaxnn.plots.style import (
    MAX_SERIES,
    HasRepetitions,
    Subject,
    fitted_of,
    held_out_of,
    label,
    name_ticks,
    out_of,
    short,
    side_legend,
    source,
)
from jaxnn.stats.moments import weighted_quantile
from jaxnn.stats.sampling import resample

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.collections import PathCollection


MAX_WRITTEN = 12  # classes whose counts are written in their cells
UNIT_LIMITS = (-0.02, 1.02)
Z = 1.96  # for 95% intervals

GRID = 200
MAX_POINTS = 3000
MAX_CLASSES_NAMED = 16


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
        counts = residuals.confusion(fitted, data, threshold, held_out_of(model)).to_numpy()
        classes = fitted.design.response.classes
        title = f"Confusion{'' if threshold is None else f' at {threshold:g}'}, {source(data)}"

    shares = counts / np.where(counts.any(1), counts.sum(1), 1)[:, None]
    ax = style.axes(ax, style.SQUARE)
    ax.imshow(shares, cmap=style.SEQUENTIAL, vmin=0, vmax=1.1, aspect="auto", interpolation="nearest")
    if len(classes) <= MAX_WRITTEN:
        _write_counts(ax, counts, shares)
    name_ticks(ax, "x", classes)
    name_ticks(ax, "y", classes)
    ax.set(xlabel="Predicted", ylabel="Observed")
    style.title(ax, title)
    return ax


def _neuralnet_counts(nn: HasRepetitions, data: Table | None, member: int | str | None) -> np.ndarray:
    columns = nn.repetitions.columns
    if data is not None:
        dataset = rows_of(columns.design, data).labelled("plots.confusion")
        x = columns.preprocessor.inputs(dataset.predictors)
        observed = columns.observed_classes(dataset.y)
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
    found = residuals.class_diagnostics(fitted, data, "plots.roc")
    names = output_labels(fitted)
    shown = [k for k in np.sort(found.auc.argsort(kind="stable")[:MAX_SERIES]) if not np.isnan(found.auc[k])]
    ax = style.axes(ax, style.SQUARE)
    lines = [ax.plot(*found.roc[k], color=style.color(i), linewidth=1.6)[0] for i, k in enumerate(shown)]
    ax.set(xlabel="False positive rate", ylabel="True positive rate", xlim=UNIT_LIMITS, ylim=UNIT_LIMITS)
    style.reference_line(ax, slope=1)
    if lines:
        areas = [f"{short(names[k], 24)}: {found.auc[k]:.3f}" for k in shown]
        style.legend(ax, lines, areas, "AUC", loc="lower right", frameon=True, edgecolor=style.FAINT)
    style.title(ax, f"ROC, {source(data)}{out_of(len(shown), int(np.isfinite(found.auc).sum()), 'hardest')}")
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
    tally = residuals.event_tally(fitted, data, "plots.precision_recall")
    table = tally.table()
    best = tally.best()
    event = label(fitted.design.response.classes[1], 16)
    ax = style.axes(ax, style.SQUARE)
    (line,) = ax.plot(table["recall"], table["precision"], color=style.color(0), linewidth=1.6)
    (point,) = ax.plot(best["recall"], best["precision"], "o", color=style.color(1), markersize=6)
    ax.set(xlabel=f"Recall of {event}", ylabel="Precision", xlim=UNIT_LIMITS, ylim=UNIT_LIMITS)
    style.reference_line(ax, (0, table["precision"].iloc[0]))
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
    table = residuals.event_tally(fitted, data, "plots.gains").table()
    event = label(fitted.design.response.classes[1], 16)
    ax = style.axes(ax, style.SQUARE)
    (line,) = ax.plot([*table["flagged"], 0], [*table["recall"], 0], color=style.color(0), linewidth=1.6)
    (ideal,) = ax.plot([0, table["precision"].iloc[0], 1], [0, 1, 1], color=style.MUTED, linewidth=0.8, linestyle="--")
    ax.set(xlabel="Rows flagged, likeliest first", ylabel=f"Cases of {event} found", xlim=UNIT_LIMITS, ylim=UNIT_LIMITS)
    style.reference_line(ax, slope=1)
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
    (bins,) = residuals.class_diagnostics(fitted, data, "plots.reliability").binned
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
    limits = np.multiply(UNIT_LIMITS, min(1.1 * highest, 1))
    ax.set(xlabel=f"Probability of {of}", ylabel="Observed share", xlim=limits, ylim=limits)
    style.reference_line(ax, slope=1)
    style.title(ax, f"Reliability, {source(data)}")
    return ax


class BoundaryInputs(NamedTuple):
    """What `boundary` needs of a model, whether it comes from `fit` or from `neuralnet`."""

    dataset: Dataset
    classes: tuple[Label, ...]
    heights: Callable[[Predictors], np.ndarray]  # (rows, responses), or a score for each class, of which the best wins
    codes: Callable[[np.ndarray], np.ndarray]  # of the observed classes
    influence: Callable[[], pd.Series]  # by column
    caption: str


@suggests_keywords
def boundary(
    model: Subject | HasRepetitions,
    data: Table,
    columns: Sequence[str] | None = None,
    *,
    response: str | None = None,
    member: int | str | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """The predicted class, or the predicted number, over the plane of two numeric columns, under the rows of `data`.

    Args:
        model: From `fit` or from `neuralnet`.
        data: The rows to draw. Other columns are held at their median, or their commonest level.
        columns: By default the two that move the prediction most.
        response: One of several numeric responses.
        member: One start alone: a plain model's network, from 0, or a repetition of `neuralnet`, from 1. By default
            the whole model, or the best repetition.
        ax: Where to draw. By default, in a new figure.

    Examples:
        >>> model = jaxnn.fit("Species ~ .", iris, hidden=[], decay=0.01)
        >>> ax = plots.boundary(model, iris, ["Petal.Length", "Petal.Width"])
    """
    inputs = _of_neuralnet(model, data, member) if isinstance(model, HasRepetitions) else _of_model(model, data, member)
    dataset = inputs.dataset
    design = dataset.design
    if inputs.classes and response is not None:
        raise SettingError("response picks one of several numeric responses, but this model classifies. Leave it out.")
    k = response_position(design.response, response)
    pair = _pair(design, inputs, columns)
    sides = [_axis_values(dataset.predictors, column) for column in pair]
    heights = _over_plane(inputs, pair, sides)

    drawn = draw(dataset, MAX_POINTS)
    x, y = (_on_axis(column, side) for column, side in zip(pair, sides, strict=True))
    points = [_on_axis(column, drawn.predictors.column(column.name)) for column in pair]
    ax = style.axes(ax, (6.0, 4.6))
    if inputs.classes:
        _draw_regions(ax, x, y, heights)
        _draw_classes(ax, inputs, points, drawn)
    else:
        filled = ax.contourf(x, y, heights[..., k], 12, cmap=style.SEQUENTIAL)
        bar = ax.figure.colorbar(filled, ax=ax, label=label(design.response.names[k]))
        bar.ax.tick_params(labelsize=style.FONT_SIZE)
        ax.scatter(points[0], points[1], s=12, color=style.INK, edgecolors="white", linewidths=0.4)
    ax.set(xlabel=label(pair[0].name), ylabel=label(pair[1].name))
    style.value_ticks(ax.xaxis, x)
    style.value_ticks(ax.yaxis, y)
    notes = [inputs.caption.lower(), "other columns fixed" if len(design.columns) > 2 else ""]
    title = "Decision boundary" if inputs.classes else "Prediction"
    style.title(ax, f"{title} ({'; '.join(filter(None, notes))})" if any(notes) else title)
    return ax


def _of_model(model: Subject, data: Table, member: int | str | None) -> BoundaryInputs:
    fitted = fitted_of(model, "boundary")
    response = fitted.design.response
    dataset = read_rows(fitted, data)
    shown = fitted
    caption = ""
    if member is not None:
        position = fitted.member(member)
        shown = fitted.alone(position)
        caption = fitted.wiring(position).caption

    def heights(predictors: Predictors) -> np.ndarray:
        predictions = shown.predict(predictors)
        return safe_log(class_probabilities(predictions)) if response.classes else predictions

    # The whole model picks the plane, so that every member is drawn on the same one.
    return BoundaryInputs(
        dataset, response.classes, heights, response.codes, lambda: influence(fitted, dataset), caption
    )


def _of_neuralnet(nn: HasRepetitions, data: Table, member: int | str | None) -> BoundaryInputs:
    columns = nn.repetitions.columns
    wiring = nn.wiring(member)
    dataset = rows_of(columns.design, data)

    def heights(predictors: Predictors) -> np.ndarray:
        outputs = wiring.outputs(columns.preprocessor.inputs(predictors))
        return class_probabilities(outputs) if columns.labels else outputs

    def moves() -> pd.Series:
        best = nn.wiring()
        drawn = draw(dataset, MAX_POINTS)
        rows = drawn.predictors
        donors = rows.take(resample(drawn.weights, len(rows), np.random.default_rng(0)))
        shuffled = (rows.replace(name, donors.column(name)) for name in columns.design.columns)
        intact = best.outputs(columns.preprocessor.inputs(rows))
        sizes = [np.std(best.outputs(columns.preprocessor.inputs(one)) - intact) for one in shuffled]
        return pd.Series(sizes, columns.design.columns)

    return BoundaryInputs(dataset, columns.labels, heights, columns.observed_classes, moves, wiring.caption)


def _pair(design: Design, inputs: BoundaryInputs, names: Sequence[str] | None) -> list[Encoder]:
    if names is None:
        pair = [column for column in map(design.encoder, design.learned_columns) if not column.has_levels]
        if len(pair) > 2:
            leading = inputs.influence()[[column.name for column in pair]].nlargest(2).index
            pair = [column for column in pair if column.name in leading]
    else:
        pair = [design.encoder(name) for name in ([names] if isinstance(names, str) else names)]
    if len(pair) != 2 or pair[0] is pair[1] or any(column.has_levels for column in pair):
        raise SettingError("plots.boundary needs two different numeric columns of the model. For others, use effects.")
    return pair


def _axis_values(predictors: Predictors, column: Encoder) -> np.ndarray:
    """Values across the column's range and a little beyond, though never across zero, where a logarithm would fail."""
    values = predictors.column(column.name)
    if np.isnan(values).all():
        raise DataError(f"No row has a value of {column.name!r}. Give other rows, or other columns.")
    low = np.nanmin(values)
    high = np.nanmax(values)
    margin = (high - low) / 25 or abs(high) / 25 or 1
    start = max(low - margin, low / 2) if low >= 0 else low - margin
    return np.linspace(start, high + margin, GRID)


def _on_axis(column: Encoder, values: np.ndarray) -> np.ndarray:
    """Dates as dates. Whatever else a table shows as text stays the number that it is parsed to."""
    shown = column.in_own_units(values)
    return np.asarray(pd.DatetimeIndex(shown).tz_localize(None)) if shown.dtype.kind == "M" else values


def _over_plane(inputs: BoundaryInputs, pair: list[Encoder], sides: list[np.ndarray]) -> np.ndarray:
    """The predictions over the grid, (y, x, outputs)."""
    predictors = inputs.dataset.predictors
    typical = predictors.take(slice(1))
    for name, value in zip(predictors.design.columns, _typical_row(inputs.dataset), strict=True):
        typical = typical.replace(name, value)
    x, y = (values.ravel() for values in np.meshgrid(*sides))
    found = []
    for chunk in chunks(len(x), len(predictors.values)):
        rows = typical.take(np.zeros(chunk.stop - chunk.start, int))
        found.append(inputs.heights(rows.replace(pair[0].name, x[chunk]).replace(pair[1].name, y[chunk])))
    return np.concatenate(found).reshape(GRID, GRID, -1)


def _typical_row(dataset: Dataset) -> list[float]:
    """Each column's weighted median or commonest level."""
    row = []
    for encoder, values in zip(dataset.design.encoders, dataset.predictors.values, strict=True):
        is_known = encoder.is_known(values)
        known, weights = values[is_known], dataset.weights[is_known]
        if not len(known):
            row.append(values[0])
        elif encoder.has_levels:
            row.append(pd.Series(weights).groupby(known).sum().idxmax())
        else:
            row.append(weighted_quantile(known[None], 0.5, weights)[0])
    return row


def _draw_regions(ax: "Axes", x: np.ndarray, y: np.ndarray, scores: np.ndarray) -> None:
    """Each class's region is where its lead over the best other class is positive, which gives smooth borders."""
    second, first = np.moveaxis(np.sort(scores)[..., -2:], -1, 0)
    for k in np.unique(scores.argmax(-1)):
        lead = scores[..., k] - np.where(scores[..., k] == first, second, first)
        ax.contourf(x, y, lead, [0, lead.max() + 1], colors=[style.color(k)], alpha=0.16)
        if lead.min() < 0 < lead.max():
            ax.contour(x, y, lead, [0], colors=[style.MUTED], linewidths=0.7)


def _draw_classes(ax: "Axes", inputs: BoundaryInputs, points: list[np.ndarray], dataset: Dataset) -> None:
    codes = np.where(dataset.has_response, inputs.codes(np.nan_to_num(dataset.y)), -1)

    def scatter(k: int, color: str) -> "PathCollection":
        x, y = (values[codes == k] for values in points)
        return ax.scatter(x, y, s=18, color=color, marker=style.marker(k), edgecolors="white", linewidths=0.4, zorder=3)

    handles = [scatter(k, style.color(k)) for k in range(len(inputs.classes))]
    if not dataset.has_response.all():
        scatter(-1, style.MUTED)
    if len(handles) <= MAX_CLASSES_NAMED:
        names = dataset.design.response.names
        side_legend(ax, handles, inputs.classes, short(names[0]) if len(names) == 1 else "")
