"""Plots of effects: a curve for a number, points for levels, ICE curves, a heat map for two columns, or a contrast."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from jaxnn._utils.validation import passes_on_to, suggests_keywords
from jaxnn.data.frames import Table
from jaxnn.errors import SettingError
from jaxnn.explain.base import cell_text
from jaxnn.explain.effects import Effect, find_effect
from jaxnn.plots import style
from jaxnn.plots.style import MAX_SERIES, Subject, explanation_of, label, name_ticks, out_of, short, side_legend, window
from jaxnn.stats.sampling import sample_rows

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.colors import Normalize


MAX_EVEN_RATIO = 3  # the ratio of the axis's ends, up to which its ticks are evenly spaced numbers
# The ticks in each power of ten, by the largest ratio of the axis's ends that they serve.
TICKS = {12: (1, 1.5, 2, 3, 5, 7), 500: (1, 2, 5), np.inf: (1,)}

MAX_VALUES_NAMED = 6
MAX_LEVELS_NAMED = 30

MAX_LEVELS = 40
MAX_ICE_CURVES = 100
LONG_TAIL = 0.5  # of the span of the other bins: an outer bin that is wider is cut short
MAX_CUT_SHARE = 0.1  # of the rows: an end that has more is never cut


@suggests_keywords
def contrast(result: pd.DataFrame, *, ax: "Axes | None" = None) -> "Axes":
    """A forest plot: each estimate with its confidence interval.

    Args:
        result: The table from `jaxnn.contrast`, or some of its rows.
        ax: Where to draw. By default, in a new figure.

    Examples:
        >>> ax = plots.contrast(jaxnn.contrast("Sepal.Width ~ Species", iris, "Species"))
    """
    if not isinstance(result, pd.DataFrame) or result.empty or not {"estimate", "lower", "upper"} <= set(result):
        raise SettingError("plots.contrast takes the table from jaxnn.contrast.")
    keys = result.index.to_frame().itertuples(index=False, name=None)
    heads = [f"{short(name, 16)} = " if name else "" for name in result.index.names]
    names = [", ".join(head + short(cell_text(one), 24) for head, one in zip(heads, key, strict=True)) for key in keys]
    ax = style.axes(ax, style.list_size(len(names)))
    positions = np.arange(len(names))
    ax.axvline(0, **style.DOTTED)
    ax.hlines(positions, result["lower"], result["upper"], color=style.color(0))
    ax.plot(result["estimate"], positions, "o", color=style.color(0))
    ax.set_yticks(positions, list(map(style.literal, names)))
    ax.set_ylim(len(names) - 0.4, -0.6)
    style.number_ticks(ax.xaxis)
    about = result.attrs
    if "quantity" in about:
        reference = about["reference"]
        change = "For one more unit" if reference is None else f"Against {heads[-1]}{short(cell_text(reference), 16)}"
        style.title(ax, f"{change}: {100 * about['level']:g}% intervals")
        caveat = "\nCausal only if no confounder is missing" * about["is_predictable"]
        ax.set_xlabel(f"Difference in {label(about['quantity'], 50)}{caveat}")
    return ax


@passes_on_to(find_effect)
def effects(
    subject: Subject | pd.DataFrame,
    data: Table | None = None,
    column: str | Sequence[str] | None = None,
    *,
    output: object = None,
    ax: "Axes | None" = None,
    **options: object,
) -> "Axes":
    """The effect of one column with its band, each row's own curve, or the effect of two columns as a map.

    Args:
        subject: The table from `model.effects`, or a model.
        data, column, **options: With a model, the arguments of `model.effects`.
        output: One of several classes or responses. By default the eight that move most are drawn, or on a map and
            for `method="ice"` the one that does.
        ax: Where to draw. By default, in a new figure.

    Examples:
        >>> model = jaxnn.fit("Species ~ .", iris, hidden=[], decay=0.01)
        >>> ax = plots.effects(model, iris, "Petal.Width")
    """
    if column is None and not isinstance(subject, pd.DataFrame):
        raise SettingError('plots.effects needs a column, as in plots.effects(model, data, "age").')
    if column is not None:
        options["column"] = column
    effect = explanation_of("effects", find_effect, Effect.from_frame, ("effect",), subject, data, **options)
    return draw_effect(effect, output=output, ax=ax)


def draw_effect(effect: Effect, *, output: object = None, ax: "Axes | None") -> "Axes":
    table = effect.table
    is_pair = len(effect.columns) > 1
    curves = _by_output(table, output, 1 if is_pair or effect.method == "ice" else MAX_SERIES)
    measure = _measure(effect, list(curves))
    parts = list(curves.values())
    if is_pair:
        return _draw_map(ax, effect, parts[0], measure)

    (name,) = effect.columns
    (has_levels,) = effect.has_levels
    values = table.iloc[:, 0]
    ax = style.axes(ax, style.list_size(min(values.nunique(), MAX_LEVELS)) if has_levels else style.SIZE)
    if effect.method == "ice":
        handles = _draw_ice(ax, effect, parts[0], measure)
        style.legend(ax, handles, ["a row", "their mean"], loc="best")
    elif has_levels:
        handles = _draw_levels(ax, parts, name, measure)
    elif values.dtype.kind == "f" and values.nunique() == 2:
        handles = _draw_two_numbers(ax, parts, name, measure)
    else:
        handles = _draw_curves(ax, parts, name, measure, effect.days_averaged[0])
    if effect.is_ratio:
        _scale_to_ratios(ax, has_levels)
    elif effect.method == "ale":
        style.reference_line(ax, (0, 0), np.inf if has_levels else 0)
    if len(curves) > 1:
        side_legend(ax, handles, curves)
    outputs = table["output"].nunique() if "output" in table.columns[1:] else 1
    left_out = out_of(len(curves), outputs, "largest") if len(curves) > 1 else ""
    style.title(ax, f"Effect of {short(name, 24)}{left_out}")
    return ax


def _by_output(table: pd.DataFrame, output: object, most: int) -> dict[object, pd.DataFrame]:
    """The parts of the table to draw. The key of a table with one output is None."""
    if "output" not in table.columns[1:]:
        if output is not None:
            raise SettingError("output picks one of several classes or responses, but this has one. Leave it out.")
        return {None: table}
    parts = dict(list(table.groupby("output", sort=False)))
    if output is not None:
        if output not in parts:
            raise SettingError(f"output={output!r} is not one of {', '.join(map(repr, parts))}.")
        return {output: parts[output]}
    leading = sorted(parts, key=lambda name: -np.ptp(parts[name]["effect"].to_numpy()))[:most]
    return {name: part for name, part in parts.items() if name in leading}


def _measure(effect: Effect, outputs: list[object]) -> str:
    """The label of the effect's axis."""
    is_one_of_several = len(outputs) == 1 and outputs[0] is not None
    of = effect.quantity.of_output(outputs[0]) if is_one_of_several else effect.quantity.name
    if effect.is_ratio:
        return f"Ratio of {label(of, 24)}"
    forms = {"pd": "Mean {}", "ice": "Predicted {}"}
    return forms.get(effect.method, "Change in {}").format(label(of, 24))


def _draw_curves(ax: "Axes", curves: list[pd.DataFrame], name: str, measure: str, days_averaged: int) -> list["Artist"]:
    handles: list[Artist] = []
    values = curves[0].iloc[:, 0]
    x, note = _without_long_tails(values, np.asarray(curves[0].get("rows", np.ones(len(values)))))
    for k, curve in enumerate(curves):
        effect, lower, upper = (_at(x, values, curve[part]) for part in ("effect", "lower", "upper"))
        color = style.color(k)
        is_found = (x == values).tolist()
        handles += ax.plot(x, effect, color=color, marker="o", markersize=2.5, markevery=is_found, linewidth=1.5)
        ax.fill_between(x, lower, upper, color=color, alpha=0.18, linewidth=0)
    if days_averaged:
        note = f" (mean over {window(days_averaged)})"
    ax.set(xlabel=label(name, 24) + note, ylabel=measure)
    style.value_ticks(ax.xaxis, x)
    style.number_ticks(ax.yaxis)
    return handles


def _draw_two_numbers(ax: "Axes", curves: list[pd.DataFrame], name: str, measure: str) -> list["Artist"]:
    """Points with bars. A column of 0 and 1 has nothing between them for a line to show."""
    values = curves[0].iloc[:, 0].to_numpy()
    gap = np.ptp(values)
    handles: list[Artist] = []
    for k, curve in enumerate(curves):
        x = values + 0.4 * gap * ((k + 0.5) / len(curves) - 0.5)
        color = style.color(k)
        ax.vlines(x, curve["lower"], curve["upper"], color=color, alpha=0.35, linewidth=2.5)
        handles += ax.plot(x, curve["effect"], color=color, marker=style.marker(k), markersize=4.5, linestyle="")
    ax.set_xticks(values, list(map(cell_text, values)))
    ax.set(xlabel=label(name, 24), ylabel=measure, xlim=(values.min() - gap / 2, values.max() + gap / 2))
    style.number_ticks(ax.yaxis)
    return handles


def _without_long_tails(values: pd.Series, rows: np.ndarray) -> tuple[pd.Series, str]:
    """A few far rows would leave most of the axis to one bin. Gives the values to draw, and a note on what is cut."""
    if values.dtype.kind != "f" or len(values) < 6:
        return values, ""
    x = values.to_numpy().copy()
    inner = x[-2] - x[1]
    cut = []
    for end, edge, word in ((0, 1, "from"), (-1, -2, "up to")):
        if abs(x[end] - x[edge]) > LONG_TAIL * inner and rows[end] < MAX_CUT_SHARE * rows.sum():
            reach = style.compact(x[end], 3) if abs(x[end]) >= 1e4 else f"{x[end]:.4g}".replace("-", "−")
            cut.append(f"{word} {reach}")
            x[end] = x[edge] + np.sign(x[end] - x[edge]) * inner / 5
    return pd.Series(x, values.index), f" (rows go {' '.join(cut)})" if cut else ""


def _at(x: pd.Series, values: pd.Series, heights: pd.Series | np.ndarray) -> np.ndarray:
    return np.interp(x, values, heights) if values.dtype.kind == "f" else np.asarray(heights)


def _draw_levels(ax: "Axes", curves: list[pd.DataFrame], name: str, measure: str) -> list["Artist"]:
    first = curves[0]
    shown = _levels_shown(np.asarray(first.get("rows", np.zeros(len(first)))), first["effect"].to_numpy())
    handles: list[Artist] = []
    for k, curve in enumerate(curve.iloc[shown] for curve in curves):
        y = np.arange(len(shown)) + 0.6 * ((k + 0.5) / len(curves) - 0.5)
        color = style.color(k)
        ax.hlines(y, curve["lower"], curve["upper"], color=color, alpha=0.35, linewidth=2.5)
        handles += ax.plot(curve["effect"], y, color=color, marker=style.marker(k), markersize=4.5, linestyle="")
    _name_levels(ax, first.iloc[shown, 0].tolist(), len(first), name, measure)
    return handles


def _levels_shown(rows: np.ndarray, effects: np.ndarray) -> np.ndarray:
    """The positions of the commonest levels, from the largest effect down."""
    common = np.argsort(-rows, kind="stable")[:MAX_LEVELS]
    return common[np.argsort(-effects[common], kind="stable")]


def _name_levels(ax: "Axes", levels: list[object], total: int, name: str, measure: str) -> None:
    name_ticks(ax, "y", levels, MAX_LEVELS)
    ax.set(xlabel=measure, ylim=(len(levels) - 0.4, -0.6))
    if len(levels) < total:
        ax.set_ylabel(label(name, 24) + out_of(len(levels), total, "showing"))
    style.number_ticks(ax.xaxis)


def _draw_ice(ax: "Axes", effect: Effect, table: pd.DataFrame, measure: str) -> list["Artist"]:
    (name,) = effect.columns
    values = table.iloc[:, 0].drop_duplicates()
    heights = table["effect"].to_numpy().reshape(-1, len(values))
    lines = np.vstack([heights[sample_rows(len(heights), MAX_ICE_CURVES)], heights.mean(0)])
    rows = np.asarray(effect.nearest) if len(effect.nearest) == len(values) else np.ones(len(values))
    if effect.has_levels[0]:
        shown = _levels_shown(rows, lines[-1])
        drawn = ax.plot(lines[:, shown].T, np.arange(len(shown)))
        _name_levels(ax, values.iloc[shown].tolist(), len(values), name, measure)
    else:
        x, note = _without_long_tails(values, rows)
        drawn = ax.plot(x, np.transpose([_at(x, values, line) for line in lines]))
        if effect.days_averaged[0]:
            note = " (rows move by whole cycles)"
        ax.set(xlabel=label(name, 24) + note, ylabel=measure)
        style.value_ticks(ax.xaxis, x)
        style.number_ticks(ax.yaxis)
    for line in drawn[:-1]:
        line.set(color=style.MUTED, alpha=0.25, linewidth=0.7)
    drawn[-1].set(color=style.color(0), linewidth=2.2)
    return [drawn[0], drawn[-1]]


def _draw_map(ax: "Axes | None", effect: Effect, table: pd.DataFrame, measure: str) -> "Axes":
    """A heat map of one output's `table`, with cells of one size. Cells near no row are hatched."""
    names = effect.columns
    sides = [pd.Index(table.iloc[:, k].unique()) for k in (0, 1)]
    has_levels = effect.has_levels
    cells = table[["effect", "rows"]].to_numpy(float).reshape(len(sides[0]), len(sides[1]), 2)
    for k in np.flatnonzero(has_levels).tolist():
        order = cells[..., 0].mean(1 - k).argsort(kind="stable")
        cells = cells.take(order, k)
        sides[k] = sides[k][order]
    # Names read best down the side, so the column with more levels goes there.
    across, up = (1, 0) if len(sides[0]) * has_levels[0] > len(sides[1]) * has_levels[1] else (0, 1)
    heights, rows = cells.transpose(2, up, across)

    ax = style.axes(ax, (style.SIZE[0], max(style.SQUARE[1], style.list_size(len(heights) * has_levels[up])[1])))
    colors, norm = _colors(effect, heights[rows > 0])
    x, y = (np.arange(count + 1) - 0.5 for count in heights.shape[::-1])
    mesh = ax.pcolormesh(x, y, heights, cmap=colors, norm=norm)
    if (rows == 0).any():
        empty = np.ma.masked_where(rows > 0, rows)
        ax.pcolor(x, y, empty, cmap="gray_r", vmin=0, vmax=1, alpha=0.75, hatch="///", edgecolor="0.7", linewidth=0)
    bar = ax.figure.colorbar(mesh, ax=ax, label=measure)
    bar.ax.tick_params(labelsize=style.FONT_SIZE)
    if effect.is_ratio:
        _ratio_ticks(bar.ax.yaxis)
    else:
        style.number_ticks(bar.ax.yaxis)
    for axis, k in (("x", across), ("y", up)):
        if has_levels[k]:
            name_ticks(ax, axis, sides[k].tolist(), MAX_LEVELS_NAMED)
        else:
            name_ticks(ax, axis, _texts(sides[k]), MAX_VALUES_NAMED)
    notes = list(map(_note, sides, has_levels, effect.days_averaged))
    ax.set(xlabel=label(names[across], 24) + notes[across], ylabel=label(names[up], 20) + notes[up])
    style.title(ax, f"{short(names[0], 16)} with {short(names[1], 16)}")
    return ax


def _note(values: pd.Index, has_levels: bool, days_averaged: int) -> str:
    """Says on an axis what its cells stand for."""
    if days_averaged:
        return f" (mean over {window(days_averaged)})"
    return "" if has_levels or len(values) <= 2 else ", by quantile"


def _colors(effect: Effect, seen: np.ndarray) -> tuple[str, "Normalize"]:
    """Changes and ratios are white where there is no effect."""
    from matplotlib.colors import LogNorm, Normalize

    if effect.is_ratio:
        largest = np.exp(np.abs(np.log(seen)).max())
        return style.DIVERGING, LogNorm(1 / largest, largest)
    if effect.method == "pd":
        return style.SEQUENTIAL, Normalize(seen.min(), seen.max())
    largest = np.abs(seen).max()
    return style.DIVERGING, Normalize(-largest, largest)


def _texts(values: pd.Index) -> list[str]:
    """Tick labels, with the fewest digits that tell the values apart."""
    if values.dtype.kind == "M":
        forms = [list(values.strftime(form)) for form in ("%Y", "%Y-%m", "%Y-%m-%d", "%m-%d %H:%M", "%H:%M:%S")]
    elif values.dtype.kind == "f":
        forms = [[_number(value, digits) for value in values] for digits in (2, 3, 4, 6, 9)]
    else:
        return list(map(str, values))
    return next((texts for texts in forms if len(set(texts)) == len(texts)), forms[-1])


def _number(value: float, digits: int) -> str:
    if 100 <= abs(value) < 1e4 and digits <= 4:  # such as a year
        return f"{value:.0f}"
    return style.compact(value, digits)


def _scale_to_ratios(ax: "Axes", has_levels: bool) -> None:
    if has_levels:
        ax.set_xscale("log")
        ax.axvline(1, **style.DOTTED)
        _ratio_ticks(ax.xaxis)
    else:
        ax.set_yscale("log")
        ax.axhline(1, **style.DOTTED)
        _ratio_ticks(ax.yaxis)


def _ratio_ticks(axis: "Axis") -> None:
    """Gives a logarithmic axis a few plain numbers. Call it after drawing."""
    from matplotlib.ticker import LogLocator, NullLocator

    low, high = axis.get_view_interval()
    if high / low < MAX_EVEN_RATIO:
        style.number_ticks(axis)
    else:
        ticks = next(ticks for most, ticks in TICKS.items() if high / low <= most)
        axis.set_major_locator(LogLocator(subs=ticks, numticks=9))
    axis.set_major_formatter(lambda value, _: style.compact(value))
    axis.set_minor_locator(NullLocator())
