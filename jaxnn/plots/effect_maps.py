"""The effect of two columns, as a map with a cell for each pair of values."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from jaxnn.plots import style
from jaxnn.plots.effect_ratios import suit_ratios
from jaxnn.plots.subjects import label, name_ticks, short, window

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.colors import Normalize

MOST_VALUES_NAMED = 6
MOST_LEVELS_NAMED = 30


def draw_map(ax: "Axes | None", table: pd.DataFrame, measure: str) -> "Axes":
    """Cells are of one size, so that each bin has the same room. Those near no row are hatched."""
    names = list(table.attrs.get("columns", table.columns[:2]))
    sides = [pd.Index(table.iloc[:, k].unique()) for k in (0, 1)]
    has_levels = list(table.attrs.get("has_levels", [side.dtype.kind not in "fM" for side in sides]))
    cells = table[["effect", "rows"]].to_numpy(float).reshape(len(sides[0]), len(sides[1]), 2)
    for k in np.flatnonzero(has_levels).tolist():
        order = cells[..., 0].mean(1 - k).argsort(kind="stable")
        cells = cells.take(order, k)
        sides[k] = sides[k][order]
    # Names read best down the side, so the column with more levels goes there.
    across, up = (1, 0) if len(sides[0]) * has_levels[0] > len(sides[1]) * has_levels[1] else (0, 1)
    heights, rows = cells.transpose(2, up, across)

    ax = style.axes(ax, (style.SIZE[0], max(style.SQUARE[1], style.listed(len(heights) * has_levels[up])[1])))
    colors, norm = _colors(table, heights[rows > 0])
    x, y = (np.arange(count + 1) - 0.5 for count in heights.shape[::-1])
    mesh = ax.pcolormesh(x, y, heights, cmap=colors, norm=norm)
    if (rows == 0).any():
        empty = np.ma.masked_where(rows > 0, rows)
        ax.pcolor(x, y, empty, cmap="gray_r", vmin=0, vmax=1, alpha=0.75, hatch="///", edgecolor="0.7", linewidth=0)
    bar = ax.figure.colorbar(mesh, ax=ax, label=measure)
    bar.ax.tick_params(labelsize=style.FONT_SIZE)
    if table.attrs.get("ratio"):
        suit_ratios(bar.ax.yaxis)
    else:
        style.suit_numbers(bar.ax.yaxis)
    for axis, k in (("x", across), ("y", up)):
        if has_levels[k]:
            name_ticks(ax, axis, sides[k].tolist(), MOST_LEVELS_NAMED)
        else:
            name_ticks(ax, axis, _texts(sides[k]), MOST_VALUES_NAMED)
    notes = list(map(_note, sides, has_levels, table.attrs.get("days_averaged", (0, 0))))
    ax.set(xlabel=label(names[across], 24) + notes[across], ylabel=label(names[up], 20) + notes[up])
    style.title(ax, f"{short(names[0], 16)} with {short(names[1], 16)}")
    return ax


def _note(values: pd.Index, has_levels: bool, days_averaged: int) -> str:
    """For an axis: what its cells stand for."""
    if days_averaged:
        return f" (mean over {window(days_averaged)})"
    return "" if has_levels or len(values) <= 2 else ", by quantile"


def _colors(table: pd.DataFrame, seen: np.ndarray) -> tuple[str, "Normalize"]:
    """Changes and ratios are white where there is no effect."""
    from matplotlib.colors import LogNorm, Normalize

    if table.attrs.get("ratio"):
        largest = np.exp(np.abs(np.log(seen)).max())
        return style.DIVERGING, LogNorm(1 / largest, largest)
    if table.attrs.get("method") == "pd":
        return style.SEQUENTIAL, Normalize(seen.min(), seen.max())
    largest = np.abs(seen).max()
    return style.DIVERGING, Normalize(-largest, largest)


def _texts(values: pd.Index) -> list[str]:
    """With the fewest digits that tell them apart."""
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
