"""How the prediction moves with one column: accumulated local effects (Apley and Zhu, 2020), or partial dependence.

*Curves* are arrays of (grid, 1 + folds, width): the model's own effect, and then that of each fold's networks.
"""

from collections.abc import Iterable
from functools import partial

import numpy as np
import pandas as pd

from jaxnn.encoders.cases import Cases
from jaxnn.encoders.design import Predictors
from jaxnn.explain.bands import band
from jaxnn.explain.cases import affordable_rows, draw, mean_prediction, spread_over
from jaxnn.explain.grids import grid_of, group_means, rows_nearest
from jaxnn.explain.labels import lead_with, lead_with_outputs, subject
from jaxnn.explain.ratios import Logged, averaged
from jaxnn.explain.trends import Windows, windows_of
from jaxnn.results.fitted import Fitted

PASSES_OF_LOCAL_EFFECTS = 3


def curve(fitted: Fitted, cases: Cases, column: str, method: str, bins: int, max_rows: int | None) -> pd.DataFrame:
    """A row per value of `column`: `effect`, its band from `lower` to `upper`, and the `rows` nearest that value.

    With several classes or responses the rows repeat for each, under `output`.
    """
    encoder = fitted.design.encoder(column)
    name = encoder.name
    known = cases.take(encoder.is_known(cases.predictors.column(name)))
    values = known.predictors.column(name)
    windows = windows_of(fitted, encoder, values, bins)
    grid = grid_of(encoder, values, bins) if windows is None else windows.middles
    most = affordable_rows(fitted, len(grid) if method == "pd" else PASSES_OF_LOCAL_EFFECTS, max_rows)
    if windows is not None and method == "pd":
        drawn = draw(known, most)
        moved = (windows.move(drawn.predictors.column(name), window) for window in range(len(grid)))
        curves = _partial_dependence(fitted, drawn, name, moved)
    elif windows is not None:
        curves = _along_windows(fitted, known, name, windows, most)
    elif method == "pd":
        curves = _partial_dependence(fitted, draw(cases, most), name, grid)
    elif not encoder.has_levels:
        curves = _along_numbers(fitted, known, name, grid, most)
    elif fitted.scorer.family.multiplies and not isinstance(fitted, Logged):
        curves = _across_factors(fitted, known, name, grid, most)
    else:
        curves = _across_levels(fitted, known, name, grid, most)

    if method == "pd" and isinstance(fitted, Logged):
        curves = _centred(curves, known, name, grid) if len(grid) > 1 else 0 * curves
    lower, upper = band(fitted, known, encoder, method, grid, curves)
    outputs = fitted.design.response.width
    figures = {"effect": curves[:, 0], "lower": lower, "upper": upper}
    table = pd.DataFrame({figure: heights.T.ravel() for figure, heights in figures.items()})
    table["rows"] = np.tile(rows_nearest(grid, values), outputs)
    lead_with_outputs(table, fitted)
    lead_with(table, encoder, np.tile(grid, outputs))
    table.attrs = {
        "column": name,
        "has_levels": encoder.has_levels,
        "method": method,
        "of": subject(fitted),
        "rows": min(most, len(cases)),
    }
    if windows is not None:
        table.attrs["days_averaged"] = int(windows.length)
    return table


def _partial_dependence(fitted: Fitted, cases: Cases, name: str, values: Iterable[np.ndarray]) -> np.ndarray:
    """The mean prediction with the column set to each of `values` in turn."""
    each = (_with_folds(fitted, cases.predictors.replace(name, value)) for value in values)
    mean = partial(np.average, axis=1, weights=cases.weights)
    return np.array([averaged(fitted, predictions, mean) for predictions in each])


def _along_numbers(fitted: Fitted, cases: Cases, name: str, grid: np.ndarray, most: int) -> np.ndarray:
    """Each row is moved across its own bin only, so that no unlikely combination of columns is asked about."""
    if len(grid) == 1:
        return np.zeros_like(_with_folds(fitted, cases.predictors.take(slice(1)))).swapaxes(0, 1)
    bins = np.maximum(np.searchsorted(grid, cases.predictors.column(name)) - 1, 0)
    rows = spread_over(bins, most)
    bins = bins[rows]
    changes = _mean_changes(fitted, cases.take(rows), name, grid[bins], grid[bins + 1], bins)
    return _centred(_accumulated(changes), cases, name, grid)


def _along_windows(fitted: Fitted, cases: Cases, name: str, windows: Windows, most: int) -> np.ndarray:
    """A row between the starts of two windows is moved from the one to the other, which gives the slope there."""
    inside = cases.take(cases.predictors.column(name) < windows.starts[-1])
    bins = np.searchsorted(windows.starts, inside.predictors.column(name), "right") - 1
    rows = spread_over(bins, most)
    drawn = inside.take(rows)
    bins = bins[rows]
    low = windows.move(drawn.predictors.column(name), bins)
    high = windows.move(drawn.predictors.column(name), bins + 1)
    stretch = np.diff(windows.starts) / group_means(high - low, bins, drawn.weights)
    changes = _mean_changes(fitted, drawn, name, low, high, bins) * stretch[:, None, None]
    return _centred(_accumulated(changes), cases, name, windows.middles)


def _across_levels(fitted: Fitted, cases: Cases, name: str, grid: np.ndarray, most: int) -> np.ndarray:
    """Levels have no order, so neighbours are those whose other columns predict alike. Rows move to both of theirs."""
    levels = np.searchsorted(grid, cases.predictors.column(name))
    mass = np.bincount(levels, cases.weights)
    rows = spread_over(levels, most)
    drawn = cases.take(rows)
    levels = levels[rows]
    others = fitted.predict(drawn.predictors.replace(name, grid[mass.argmax()]))
    means = group_means(others, levels, drawn.weights)
    order = np.argsort(means[:, (means / fitted.scorer.scale).var(0).argmax()], kind="stable")
    rank = order.argsort()[levels]
    up = np.flatnonzero(rank < len(grid) - 1)
    down = np.flatnonzero(rank > 0)
    steps = np.r_[rank[up], rank[down] - 1]
    ordered = grid[order]
    changes = _mean_changes(fitted, drawn.take(np.r_[up, down]), name, ordered[steps], ordered[steps + 1], steps)
    curves = _accumulated(changes)[order.argsort()]
    return curves - np.average(curves, 0, mass)


def _across_factors(fitted: Fitted, cases: Cases, name: str, grid: np.ndarray, most: int) -> np.ndarray:
    """Where levels multiply, their differences would follow the size of each one's rows. Their ratios do not."""
    ratios = np.exp(_across_levels(Logged.of(fitted), cases, name, grid, most))
    mass = np.bincount(np.searchsorted(grid, cases.predictors.column(name)), cases.weights)
    return mean_prediction(fitted, cases, most) * (ratios / np.average(ratios, 0, mass) - 1)


def _mean_changes(
    fitted: Fitted, cases: Cases, name: str, low: np.ndarray, high: np.ndarray, steps: np.ndarray
) -> np.ndarray:
    """Of the rows in each step, as the column goes from each row's `low` to its `high`."""
    before = _with_folds(fitted, cases.predictors.replace(name, low))
    after = _with_folds(fitted, cases.predictors.replace(name, high))

    def means(predictions: np.ndarray) -> np.ndarray:
        return group_means(predictions.swapaxes(0, 1), steps, cases.weights)

    return averaged(fitted, after, means) - averaged(fitted, before, means)


def _accumulated(changes: np.ndarray) -> np.ndarray:
    return np.concatenate([np.zeros((1, *changes.shape[1:])), changes.cumsum(0)])


def _centred(curves: np.ndarray, cases: Cases, name: str, grid: np.ndarray) -> np.ndarray:
    """On the rows, each of which lies part of the way across its bin."""
    values = np.clip(cases.predictors.column(name), grid[0], grid[-1])
    bins = np.maximum(np.searchsorted(grid, values) - 1, 0)
    across = (values - grid[bins]) / np.diff(grid)[bins]
    mass = np.bincount(np.r_[bins, bins + 1], np.r_[1 - across, across] * np.tile(cases.weights, 2), len(grid))
    return curves - np.average(curves, 0, mass)


def _with_folds(fitted: Fitted, predictors: Predictors) -> np.ndarray:
    """The model's predictions, and then those of each fold's networks: (1 + folds, rows, width)."""
    return np.concatenate([fitted.predict(predictors)[None], fitted.predict_by_fold(predictors)])
