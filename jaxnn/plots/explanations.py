"""What drives a model: importance, effects and the decision boundary."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxnn._plumbing.arguments import passes_on_to, suggests_keywords, whole_number
from jaxnn.encoders.cases import Cases
from jaxnn.encoders.design import Predictors
from jaxnn.encoders.encoder import Encoder
from jaxnn.errors import DataError, SettingError
from jaxnn.explain import effects as explain_effects
from jaxnn.explain import importance as explain_importance
from jaxnn.explain.cases import read_cases
from jaxnn.families.scores import class_probabilities
from jaxnn.plots import style
from jaxnn.plots.subjects import MOST_SERIES, Subject, fitted_of, label, name_ticks, short, side_legend, some
from jaxnn.results.fitted import Fitted
from jaxnn.tables.frames import Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

GRID, MOST_POINTS, MOST_CLASSES_NAMED, MOST_LEVELS = 200, 3000, 16, 12


@passes_on_to(explain_importance.importance)
def importance(
    subject: Subject | pd.DataFrame,
    data: Table | None = None,
    *,
    top: int = 20,
    ax: "Axes | None" = None,
    **options: Any,
) -> "Axes":
    """Bars for the `top` columns, ± one standard deviation over the shuffles.

    Give the table from `model.importance`, or a model with `data` and that method's `options`.
    """
    table = _table("importance", explain_importance.importance, ("importance", "std"), subject, data, **options)
    shown = table.sort_values("importance", ascending=False, kind="stable").head(whole_number("top", top, 1))
    ax, whiskers = style.axes(ax, (style.SIZE[0], 1.2 + 0.26 * len(shown))), {"ecolor": style.INK, "linewidth": 0.9}
    ax.barh(range(len(shown)), shown["importance"], 0.65, xerr=shown["std"], color=style.color(0), error_kw=whiskers)
    ax.set_yticks(range(len(shown)), [label(name, 28) for name in shown.index])
    ax.set(xlabel=f"Worsening of {label(table.attrs.get('metric', 'the score'))}", ylim=(len(shown) - 0.4, -0.6))
    style.title(ax, f"Importance{some(len(shown), len(table), 'top')}")
    return ax


@passes_on_to(explain_effects.effects)
def effects(
    subject: Subject | pd.DataFrame,
    data: Table | None = None,
    column: str | None = None,
    *,
    ax: "Axes | None" = None,
    **options: Any,
) -> "Axes":
    """One column's effect with its band, for each class or response (the eight that move most, at most).

    Give the table from `model.effects`, or a model with `data`, `column` and that method's `options`.
    """
    if column is None and not isinstance(subject, pd.DataFrame):
        raise SettingError('plots.effects needs a column, as in plots.effects(model, data, "age").')
    options |= {} if column is None else {"column": column}
    table = _table("effects", explain_effects.effects, ("effect", "lower", "upper"), subject, data, **options)
    name, notes = table.columns[0], table.attrs
    curves = list(table.groupby("output", sort=False)) if "output" in table.columns[1:] else [("", table)]
    moves = np.array([np.ptp(curve["effect"].to_numpy()) for _, curve in curves])
    shown = [curves[k] for k in np.sort(np.argsort(-moves, kind="stable")[:MOST_SERIES])]
    ax, xlabel = style.axes(ax), label(notes.get("column", name))
    if notes.get("has_levels") or table[name].dtype.kind not in "fM":
        handles, levels = _draw_levels(ax, [curve for _, curve in shown]), len(shown[0][1])
        xlabel += some(min(levels, MOST_LEVELS), levels, "commonest")
    else:
        handles = [_draw_curve(ax, curve, style.color(k)) for k, (_, curve) in enumerate(shown)]
    if len(curves) > 1:
        side_legend(ax, handles, [output for output, _ in shown])
    of, method = label(notes.get("of", "prediction"), 24), notes.get("method", "")
    if method == "ale":
        ax.axhline(0, color=style.MUTED, linewidth=0.8, linestyle=":", zorder=1)
    ax.set(xlabel=xlabel, ylabel=f"Mean {of}" if method == "pd" else f"Effect on {of}")
    title = explain_effects.METHODS.get(method, "effect").capitalize()
    style.title(ax, title + some(len(shown), len(curves), "largest"))
    return ax


def _table(
    plot: str, compute: Any, needed: Sequence[str], subject: Subject | pd.DataFrame, data: Table, **options: Any
) -> pd.DataFrame:
    if not isinstance(subject, pd.DataFrame):
        if data is None:
            raise SettingError(f"plots.{plot} needs the rows too, as in plots.{plot}(model, data).")
        return compute(fitted_of(subject, plot), data, **options)
    if data is not None or options or not set(needed) <= set(subject.columns) or subject.empty:
        raise SettingError(f"plots.{plot} takes the table from model.{plot} on its own, or else a model and data.")
    return subject


def _draw_curve(ax: "Axes", curve: pd.DataFrame, color: str) -> Any:
    x = curve.iloc[:, 0].to_numpy()
    (line,) = ax.plot(x, curve["effect"], color=color, marker="o", markersize=2.5, linewidth=1.5)
    ax.fill_between(x, curve["lower"], curve["upper"], color=color, alpha=0.18, linewidth=0)
    _suit_dates(ax.xaxis, x)
    return line


def _draw_levels(ax: "Axes", curves: list[pd.DataFrame]) -> list[Any]:
    rows = np.asarray(curves[0].get("rows", np.zeros(len(curves[0]))))
    common, handles = np.sort(np.argsort(-rows, kind="stable")[:MOST_LEVELS]), []
    for k, curve in enumerate(curve.iloc[common] for curve in curves):
        x = np.arange(len(curve)) + 0.6 * ((k + 0.5) / len(curves) - 0.5)
        ax.vlines(x, curve["lower"], curve["upper"], color=style.color(k), alpha=0.4, linewidth=2.5)
        handles += ax.plot(x, curve["effect"], color=style.color(k), marker=style.marker(k), markersize=5, linestyle="")
    name_ticks(ax, "x", curves[0].iloc[common, 0].tolist())
    ax.set_xlim(-0.6, len(common) - 0.4)
    return handles


def _suit_dates(axis: Any, values: np.ndarray) -> None:
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

    if values.dtype.kind == "M":
        axis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=8))
        axis.set_major_formatter(ConciseDateFormatter(locator))


@suggests_keywords
def boundary(
    model: Subject,
    data: Table,
    columns: Sequence[str] | None = None,
    *,
    response: str | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """The predicted class, or the predicted number, over the plane of two numeric columns, under the rows of `data`.

    By default these are the two that move the prediction most. Other columns are held at their median, or their
    commonest level. `response` names one of several numeric responses.
    """
    fitted = fitted_of(model, "boundary")
    cases, classes = read_cases(fitted, data), fitted.design.response.classes
    if classes and response is not None:
        raise SettingError("response picks one of several numeric responses, but this model classifies. Leave it out.")
    k, pair = explain_effects.response_position(fitted, response), _plane(fitted, cases, columns)
    sides = [_side(fitted, cases.predictors, column) for column in pair]
    plane = _typical(cases.predictors, GRID**2)
    for column, values in zip(pair, np.meshgrid(*sides), strict=True):
        plane = plane.replace(column.name, values.ravel())
    outputs = fitted.predict(plane).reshape(GRID, GRID, -1)

    drawn = cases.take(np.arange(0, len(cases.y), len(cases.y) // MOST_POINTS + 1))
    xy = [column.in_own_units(side) for column, side in zip(pair, sides, strict=True)]
    points = [column.in_own_units(drawn.predictors.column(column.name)) for column in pair]
    ax = style.axes(ax, (6.0, 4.6))
    if classes:
        _draw_regions(ax, xy, class_probabilities(outputs))
        _draw_classes(ax, fitted, points, drawn)
    else:
        filled = ax.contourf(*xy, outputs[..., k], 12, cmap=style.SEQUENTIAL)
        bar = ax.figure.colorbar(filled, ax=ax, label=label(fitted.design.response.names[k]))
        bar.ax.tick_params(labelsize=style.FONT_SIZE)
        ax.scatter(points[0], points[1], s=12, color=style.INK, edgecolors="white", linewidths=0.4)
    for axis, column, side in zip((ax.xaxis, ax.yaxis), pair, xy, strict=True):
        axis.set_label_text(label(column.name))
        _suit_dates(axis, side)
    held = " (other columns fixed)" * (len(fitted.design.columns) > 2)
    style.title(ax, f"{'Decision boundary' if classes else 'Prediction'}{held}")
    return ax


def _plane(fitted: Fitted, cases: Cases, names: Sequence[str] | None) -> list[Encoder]:
    design = fitted.design
    if names is None:
        pair = [column for column in design.encoders if not column.has_levels]
        if len(pair) > 2:
            influence = explain_importance.influence(fitted, cases)["influence"]
            leading = influence[[column.name for column in pair]].nlargest(2).index
            pair = [column for column in pair if column.name in leading]
    else:
        pair = [design.encoder(name) for name in ([names] if isinstance(names, str) else names)]
    if len(pair) != 2 or pair[0] is pair[1] or any(column.has_levels for column in pair):
        raise SettingError("plots.boundary needs two different numeric columns of the model. For others, use effects.")
    return pair


def _side(fitted: Fitted, predictors: Predictors, column: Encoder) -> np.ndarray:
    """Values across the column's range and a little beyond, though never across zero, where a logarithm would fail."""
    values = predictors.column(column.name)
    if np.isnan(values).all():
        raise DataError(f"No row has a value of {column.name!r}. Give other rows, or other columns.")
    low, high = np.nanmin(values), np.nanmax(values)
    margin = (high - low) / 25 or fitted.training.spreads[fitted.design.position(column.name)]
    return np.linspace(max(low - margin, low / 2) if low >= 0 else low - margin, high + margin, GRID)


def _typical(predictors: Predictors, rows: int) -> Predictors:
    typical = predictors.take(np.zeros(rows, int))
    for column, values in zip(predictors.design.encoders, predictors.values, strict=True):
        if len(known := pd.Series(values).dropna()):
            typical = typical.replace(column.name, known.mode()[0] if column.has_levels else known.median())
    return typical


def _draw_regions(ax: "Axes", xy: list[np.ndarray], chances: np.ndarray) -> None:
    """Each class's region is where its lead over the best other class is positive, which gives smooth borders."""
    logs = np.log(np.maximum(chances, 1e-300))
    second, first = np.moveaxis(np.sort(logs)[..., -2:], -1, 0)
    for k in np.unique(logs.argmax(-1)):
        lead = logs[..., k] - np.where(logs[..., k] == first, second, first)
        ax.contourf(*xy, lead, [0, lead.max() + 1], colors=[style.color(k)], alpha=0.16)
        if lead.min() < 0 < lead.max():
            ax.contour(*xy, lead, [0], colors=[style.MUTED], linewidths=0.7)


def _draw_classes(ax: "Axes", fitted: Fitted, points: list[np.ndarray], cases: Cases) -> None:
    response, look = fitted.design.response, {"s": 18, "edgecolors": "white", "linewidths": 0.4, "zorder": 3}
    codes = np.where(cases.has_response, response.codes(np.nan_to_num(cases.y)), -1)

    def scatter(k: int, color: str) -> Any:
        return ax.scatter(points[0][codes == k], points[1][codes == k], color=color, marker=style.marker(k), **look)  # type: ignore[arg-type]

    handles = [scatter(k, style.color(k)) for k in range(len(response.classes))]
    if not cases.has_response.all():
        scatter(-1, style.MUTED)
    if len(handles) <= MOST_CLASSES_NAMED:
        side_legend(ax, handles, response.classes, short(response.names[0]))
