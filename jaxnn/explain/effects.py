"""How the prediction moves with one column or two.

- Accumulated local effects, ALE (Apley and Zhu 2020), move each row only across its own quantile bin.
- Partial dependence (Friedman 2001) is the mean prediction with the column set to one value in every row.
- Individual conditional expectation, ICE (Goldstein et al. 2015), is each row's own such curve.

A date's effect would zigzag with the weekday or the season. So rows are moved into windows of time by whole cycles,
and each keeps its own hour, weekday and season.

*Curves* are arrays of (grid, 1 + folds, width): the model's own effect, and then that of each fold's networks.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxnn._utils.messages import progress_bar
from jaxnn._utils.validation import refuse, suggests_keywords, whole_number
from jaxnn.data.columns import RowValues
from jaxnn.data.frames import Table
from jaxnn.errors import DataError, SettingError
from jaxnn.explain.bands import band
from jaxnn.explain.base import (
    Logged,
    Quantity,
    affordable_rows,
    draw,
    mean_prediction,
    output_labels,
    read_rows,
    rows_nearest,
    safe_log,
)
from jaxnn.explain.coalitions import mean_predictions_at
from jaxnn.features.base import Encoder, Form
from jaxnn.features.dataset import Dataset
from jaxnn.features.design import Predictors
from jaxnn.fitted.record import Fitted
from jaxnn.stats.binning import commonest, quantile_edges
from jaxnn.stats.sampling import stratified_sample

METHODS = ("ale", "pd", "ice")
BINS = 20
PAIR_BINS = 10
MAX_BINS = 1000
MAX_PAIR_BINS = 100
MAX_PAIR_LEVELS = 30
MAX_ICE_POINTS = 2_000_000  # on all rows' curves together
ALE_PASSES = 3  # over the rows, for the budget
MIN_BINS_PER_CYCLE = 6  # fewer cannot show its shape


@dataclass(frozen=True, eq=False)
class Effect:
    """The effect of one column or two. The tuples have an entry for each."""

    table: pd.DataFrame  # as `Model.effects` describes it
    columns: tuple[str, ...]
    has_levels: tuple[bool, ...]
    days_averaged: tuple[int, ...]  # the length of a date's windows, or 0
    method: str
    quantity: Quantity
    rows: int  # how many were drawn
    nearest: tuple[int, ...] = ()  # for ICE, the number of rows nearest each value
    is_ratio: bool = False

    def to_frame(self) -> pd.DataFrame:
        """The table that users get. Its `attrs` let `from_frame` restore the rest."""

        def each(values: tuple[object, ...]) -> object:
            return values if len(values) > 1 else values[0]

        table = self.table.copy()
        table.attrs = {
            "columns" if len(self.columns) > 1 else "column": each(self.columns),
            "has_levels": each(self.has_levels),
            "method": self.method,
            "rows": self.rows,
            **self.quantity.attrs,
        }
        if any(self.days_averaged):
            table.attrs["days_averaged"] = each(self.days_averaged)
        if self.nearest:
            table.attrs["nearest"] = self.nearest
        if self.is_ratio:
            table.attrs["ratio"] = True
        return table

    @classmethod
    def from_frame(cls, table: pd.DataFrame) -> "Effect":
        """Restores an effect from a user's table. Where that has lost its `attrs`, its columns tell."""
        attrs = table.attrs
        method = attrs.get("method", "ice" if "row" in table.columns[1:] else "")
        values = table.iloc[:, : 1 if "lower" in table or method == "ice" else 2]

        def each(key: str, default: list[object]) -> tuple[Any, ...]:
            return tuple(np.atleast_1d(np.array(attrs.get(key, default), object)))

        return cls(
            table,
            each("columns" if values.shape[1] > 1 else "column", list(values)),
            each("has_levels", [dtype.kind not in "fM" for dtype in values.dtypes]),
            each("days_averaged", [0] * values.shape[1]),
            method,
            Quantity.from_attrs(table),
            attrs.get("rows", 0),
            attrs.get("nearest", ()),
            attrs.get("ratio", False),
        )


@suggests_keywords
def find_effect(
    fitted: Fitted,
    data: Table,
    column: str | Sequence[str],
    method: str = "ale",
    bins: int | None = None,
    weights: RowValues | None = None,
    max_rows: int | None = None,
    ratio: bool = False,
) -> Effect:
    """The effect of a column or of a pair. `Model.effects` describes the arguments."""
    method = _known_method(method)
    names: list[str] = np.atleast_1d(np.array(column, object)).tolist()
    if len(names) not in (1, 2):
        raise refuse("column", names, "one column's name, or a list of two")
    if texts := [text.name for text in fitted.design.texts if text in map(fitted.design.encoder, names)]:
        raise SettingError(f"{texts[0]!r} is text, which has no curve or levels. Use words(data, {texts[0]!r}).")
    if ratio not in (True, False):
        raise refuse("ratio", ratio, "True or False")
    if bins is None:
        bins = BINS if len(names) == 1 else PAIR_BINS
    bins = whole_number("bins", bins, 1, MAX_BINS if len(names) == 1 else MAX_PAIR_BINS)
    dataset = read_rows(fitted, data, weights, with_response=False)
    if method == "ice":
        if len(names) > 1 or ratio:
            raise SettingError('method="ice" takes one column, and gives no ratios. Give "ale" or "pd".')
        return _ice(fitted, dataset, names[0], bins, max_rows)
    asked = Logged.of(fitted) if ratio else fitted
    if len(names) == 1:
        effect = _main_effect(asked, dataset, names[0], method, bins, max_rows)
    else:
        effect = _joint_effect(asked, dataset, names, method, bins, max_rows)
    if not ratio:
        return effect
    ratios = {name: np.exp(effect.table[name]) for name in ("effect", "lower", "upper") if name in effect.table}
    return replace(effect, table=effect.table.assign(**ratios), is_ratio=True)


def _known_method(method: str) -> str:
    if method in ("pdp", "partial", "partial_dependence"):
        return "pd"
    if method not in METHODS:
        raise SettingError(
            f'method={method!r} cannot be: give "ale", "pd" for the partial dependence, or "ice" for each row\'s own.'
        )
    return method


def _grid_of(encoder: Encoder, dataset: Dataset, bins: int) -> np.ndarray:
    """The parsed values at which a column's effect is found, rising: its levels, or the edges of quantile bins."""
    values = dataset.predictors.column(encoder.name)
    is_known = encoder.is_known(values)
    if not is_known.any():
        raise DataError(f"No row has a known value of {encoder.name!r}, so it has no effect to show. Give other rows.")
    if encoder.has_levels:
        return np.unique(values[is_known])
    return quantile_edges(values[is_known], bins)


class Windows(NamedTuple):
    """Stretches of time, in days. They may overlap."""

    starts: np.ndarray
    length: float  # a whole number of cycles

    @property
    def middles(self) -> np.ndarray:
        """The middle of each window, in whole days if it has several."""
        return self.starts + (self.length // 2 or self.length / 2)

    def move(self, values: np.ndarray, window: int | np.ndarray) -> np.ndarray:
        """Shifts dates by whole cycles into the window at a position, or each into its own."""
        return values - self.length * np.floor((values - self.starts[window]) / self.length)


def _windows_of(fitted: Fitted, encoder: Encoder, dataset: Dataset, bins: int) -> Windows | None:
    """A window for each edge of a bin, or None unless the model has a cycle in the column that the bins would miss."""
    if not encoder.is_time or not _has_cycles(fitted, encoder.name):
        return None
    known = _known_rows(encoder, dataset)
    values = known.predictors.column(encoder.name)
    if len(_grid_of(encoder, known, bins)) == len(np.unique(values)):  # every date is shown
        return None
    span = np.ptp(values)
    step = span / bins
    cycle = encoder.period(min(span, 2 * MIN_BINS_PER_CYCLE * step))
    if not cycle:
        return None
    length = cycle * max(min(step, span / 2) // cycle, 1)
    starts = _grid_of(encoder, known.take(values <= values.max() - length), bins)
    return Windows(starts, length) if len(starts) > 1 else None


def _days(windows: Windows | None) -> int:
    return int(windows.length) if windows else 0


def _known_rows(encoder: Encoder, dataset: Dataset) -> Dataset:
    return dataset.take(encoder.is_known(dataset.predictors.column(encoder.name)))


def _has_cycles(fitted: Fitted, name: str) -> bool:
    features = (feature for member in fitted.ensemble.members for feature in member.preprocessor.layout.features)
    return any(feature.column == name and feature.form in (Form.FOURIER, Form.BINARY) for feature in features)


def _main_effect(fitted: Fitted, dataset: Dataset, column: str, method: str, bins: int, max_rows: int | None) -> Effect:
    """A row per value of `column`: `effect`, its band from `lower` to `upper`, and the `rows` nearest that value.

    With several classes or responses the rows repeat for each, under `output`.
    """
    encoder = fitted.design.encoder(column)
    name = encoder.name
    known = _known_rows(encoder, dataset)
    values = known.predictors.column(name)
    windows = _windows_of(fitted, encoder, dataset, bins)
    grid = _grid_of(encoder, dataset, bins) if windows is None else windows.middles
    max_drawn = affordable_rows(fitted, len(grid) if method == "pd" else ALE_PASSES, max_rows)
    if windows is not None and method == "pd":
        drawn = draw(known, max_drawn)
        moved = (windows.move(drawn.predictors.column(name), window) for window in range(len(grid)))
        curves = _partial_dependence(fitted, drawn, name, moved)
    elif windows is not None:
        curves = _ale_of_windows(fitted, known, name, windows, max_drawn)
    elif method == "pd" and fitted.contour is None and fitted.ensemble.fold_shares:
        curves = _partial_dependence_by_fold(fitted, draw(dataset, max_drawn), name, grid)
    elif method == "pd":
        curves = _partial_dependence(fitted, draw(dataset, max_drawn), name, grid)
    elif not encoder.has_levels:
        curves = _ale_of_numbers(fitted, known, name, grid, max_drawn)
    elif fitted.scorer.family.multiplies and not isinstance(fitted, Logged):
        curves = _ale_of_multiplying_levels(fitted, known, name, grid, max_drawn)
    else:
        curves = _ale_of_levels(fitted, known, name, grid, max_drawn)

    if method == "pd" and isinstance(fitted, Logged):
        curves = _centred(curves, known, name, grid) if len(grid) > 1 else 0 * curves
    lower, upper = band(fitted, known, encoder, method, grid, curves)
    outputs = fitted.design.response.width
    figures = {"effect": curves[:, 0], "lower": lower, "upper": upper}
    table = pd.DataFrame({figure: heights.T.ravel() for figure, heights in figures.items()})
    table["rows"] = np.tile(rows_nearest(grid, values), outputs)
    _lead_with_outputs(table, fitted)
    _lead_with(table, encoder, np.tile(grid, outputs))
    about = (name,), (encoder.has_levels,), (_days(windows),)
    return Effect(table, *about, method, Quantity.of(fitted), min(max_drawn, len(dataset)))


def _partial_dependence(fitted: Fitted, dataset: Dataset, name: str, values: Iterable[np.ndarray]) -> np.ndarray:
    """The mean prediction with the column set to each of `values` in turn."""
    each = (_with_folds(fitted, dataset.predictors.replace(name, value)) for value in values)
    mean = partial(np.average, axis=1, weights=dataset.weights)
    return np.array([_averaged(fitted, predictions, mean) for predictions in each])


def _partial_dependence_by_fold(fitted: Fitted, dataset: Dataset, name: str, grid: np.ndarray) -> np.ndarray:
    """The same for a blend of folds. Its networks' first layers, which cost most, see the other columns only once."""
    shares = fitted.ensemble.fold_shares
    by_fold = np.stack([mean_predictions_at(fitted.ensemble.of_fold(fold), dataset, name, grid) for fold in shares], 1)
    curves = np.concatenate([[list(shares.values())] @ by_fold, by_fold], 1)
    return safe_log(curves) if isinstance(fitted, Logged) else curves


def _ale_of_numbers(fitted: Fitted, dataset: Dataset, name: str, grid: np.ndarray, max_drawn: int) -> np.ndarray:
    """Each row is moved across its own bin only, so that no unlikely combination of columns is asked about."""
    if len(grid) == 1:
        return np.zeros_like(_with_folds(fitted, dataset.predictors.take(slice(1)))).swapaxes(0, 1)
    bins = np.maximum(np.searchsorted(grid, dataset.predictors.column(name)) - 1, 0)
    rows = stratified_sample(bins, max_drawn)
    bins = bins[rows]
    changes = _mean_changes(fitted, dataset.take(rows), name, grid[bins], grid[bins + 1], bins)
    return _centred(_accumulated(changes), dataset, name, grid)


def _ale_of_windows(fitted: Fitted, dataset: Dataset, name: str, windows: Windows, max_drawn: int) -> np.ndarray:
    """A row between the starts of two windows is moved from the one to the other, which gives the slope there."""
    inside = dataset.take(dataset.predictors.column(name) < windows.starts[-1])
    bins = np.searchsorted(windows.starts, inside.predictors.column(name), "right") - 1
    rows = stratified_sample(bins, max_drawn)
    drawn = inside.take(rows)
    bins = bins[rows]
    low = windows.move(drawn.predictors.column(name), bins)
    high = windows.move(drawn.predictors.column(name), bins + 1)
    stretch = np.diff(windows.starts) / _group_means(high - low, bins, drawn.weights)
    changes = _mean_changes(fitted, drawn, name, low, high, bins) * stretch[:, None, None]
    return _centred(_accumulated(changes), dataset, name, windows.middles)


def _ale_of_levels(fitted: Fitted, dataset: Dataset, name: str, grid: np.ndarray, max_drawn: int) -> np.ndarray:
    """Levels have no order, so neighbours are those whose other columns predict alike. Rows move to both of theirs."""
    levels = np.searchsorted(grid, dataset.predictors.column(name))
    mass = np.bincount(levels, dataset.weights)
    rows = stratified_sample(levels, max_drawn)
    drawn = dataset.take(rows)
    levels = levels[rows]
    others = fitted.predict(drawn.predictors.replace(name, grid[mass.argmax()]))
    means = _group_means(others, levels, drawn.weights)
    order = np.argsort(means[:, (means / fitted.scorer.scale).var(0).argmax()], kind="stable")
    rank = order.argsort()[levels]
    up = np.flatnonzero(rank < len(grid) - 1)
    down = np.flatnonzero(rank > 0)
    steps = np.r_[rank[up], rank[down] - 1]
    ordered = grid[order]
    changes = _mean_changes(fitted, drawn.take(np.r_[up, down]), name, ordered[steps], ordered[steps + 1], steps)
    curves = _accumulated(changes)[order.argsort()]
    return curves - np.average(curves, 0, mass)


def _ale_of_multiplying_levels(
    fitted: Fitted, dataset: Dataset, name: str, grid: np.ndarray, max_drawn: int
) -> np.ndarray:
    """Where levels multiply, their differences would follow the size of each one's rows. Their ratios do not."""
    ratios = np.exp(_ale_of_levels(Logged.of(fitted), dataset, name, grid, max_drawn))
    mass = np.bincount(np.searchsorted(grid, dataset.predictors.column(name)), dataset.weights)
    return mean_prediction(fitted, dataset, max_drawn) * (ratios / np.average(ratios, 0, mass) - 1)


def _mean_changes(
    fitted: Fitted, dataset: Dataset, name: str, low: np.ndarray, high: np.ndarray, steps: np.ndarray
) -> np.ndarray:
    """The mean change in each step's predictions, as the column goes from each row's `low` to its `high`."""
    before = _with_folds(fitted, dataset.predictors.replace(name, low))
    after = _with_folds(fitted, dataset.predictors.replace(name, high))

    def means(predictions: np.ndarray) -> np.ndarray:
        return _group_means(predictions.swapaxes(0, 1), steps, dataset.weights)

    return _averaged(fitted, after, means) - _averaged(fitted, before, means)


def _accumulated(changes: np.ndarray) -> np.ndarray:
    return np.concatenate([np.zeros((1, *changes.shape[1:])), changes.cumsum(0)])


def _centred(curves: np.ndarray, dataset: Dataset, name: str, grid: np.ndarray) -> np.ndarray:
    """Centres curves on their mean over the rows, each of which lies part of the way across its bin."""
    values = np.clip(dataset.predictors.column(name), grid[0], grid[-1])
    bins = np.maximum(np.searchsorted(grid, values) - 1, 0)
    across = (values - grid[bins]) / np.diff(grid)[bins]
    mass = np.bincount(np.r_[bins, bins + 1], np.r_[1 - across, across] * np.tile(dataset.weights, 2), len(grid))
    return curves - np.average(curves, 0, mass)


def _with_folds(fitted: Fitted, predictors: Predictors) -> np.ndarray:
    """The model's predictions, and then those of its replicates: (1 + replicates, rows, width)."""
    ensemble = fitted.ensemble
    by_fold = fitted.predict_replicates(predictors)
    if shares := ensemble.fold_shares:
        whole = np.tensordot(list(shares.values()), by_fold, 1)
    else:
        whole = ensemble.predict(predictors)
    predictions = np.concatenate([whole[None], by_fold])
    return safe_log(predictions) if isinstance(fitted, Logged) else predictions


def _ice(fitted: Fitted, dataset: Dataset, column: str, bins: int, max_rows: int | None) -> Effect:
    """The prediction, `effect`, for each `row` with the column set to each value."""
    encoder = fitted.design.encoder(column)
    values = dataset.predictors.column(encoder.name)
    is_known = encoder.is_known(values)
    grid = _grid_of(encoder, dataset, bins)
    if windows := _windows_of(fitted, encoder, dataset, bins):
        grid = windows.middles
        dataset = dataset.take(is_known)
    outputs = fitted.design.response.width
    max_drawn = affordable_rows(fitted, len(grid), max_rows)
    if max_rows is None:
        max_drawn = min(max_drawn, max(MAX_ICE_POINTS // (len(grid) * outputs), 1))
    drawn = draw(dataset, max_drawn).predictors
    moved = [windows.move(drawn.column(encoder.name), window) for window in range(len(grid))] if windows else grid
    curves = np.array([fitted.predict(drawn.replace(encoder.name, value)) for value in moved]).T

    _, row, at = np.indices(curves.shape).reshape(3, -1)
    table = pd.DataFrame({"row": drawn.index.to_flat_index()[row], "effect": curves.ravel()})
    _lead_with_outputs(table, fitted)
    _lead_with(table, encoder, grid[at])
    nearest = tuple(rows_nearest(grid, values[is_known]).tolist())
    about = (encoder.name,), (encoder.has_levels,), (_days(windows),)
    return Effect(table, *about, "ice", Quantity.of(fitted), len(drawn), nearest)


class Axis(NamedTuple):
    """One of the two columns of a joint effect."""

    encoder: Encoder
    grid: np.ndarray
    windows: Windows | None = None  # of a date whose cycles are averaged away. The grid has their middles.

    @property
    def edges(self) -> np.ndarray:
        """The edges of the steps that rows are moved across."""
        return self.grid if self.windows is None else self.windows.starts

    def values(self, dataset: Dataset) -> np.ndarray:
        return dataset.predictors.column(self.encoder.name)

    def at(self, dataset: Dataset, position: int) -> np.ndarray:
        """The rows' values when they are moved to a position on the grid."""
        return self.grid[position] if self.windows is None else self.windows.move(self.values(dataset), position)

    def across(self, dataset: Dataset, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's values before and after its step, and the factor that makes its change that of the step."""
        if self.windows is None:
            return self.grid[steps], self.grid.take(steps + 1, mode="clip"), np.ones(len(steps))
        low = self.windows.move(self.values(dataset), steps)
        # A row that an empty cell has borrowed may lie in both windows.
        high = np.maximum(self.windows.move(self.values(dataset), steps + 1), low + self.windows.length)
        return low, high, np.diff(self.edges)[steps] / (high - low)


def _joint_effect(
    fitted: Fitted, dataset: Dataset, columns: Sequence[str], method: str, bins: int, max_rows: int | None
) -> Effect:
    """A row for each pair of values: `effect`, and the `rows` nearest to it. A category has its commonest levels."""
    encoders = [fitted.design.encoder(name) for name in columns]
    if encoders[0] is encoders[1]:
        raise SettingError(f"effects needs two different columns, but was given {encoders[0].name!r} twice.")
    first = _axis(fitted, encoders[0], dataset, bins)
    second = _axis(fitted, encoders[1], dataset, bins)
    inside = dataset.take(_is_inside(first, dataset) & _is_inside(second, dataset))
    if not len(inside):
        raise DataError(f"No row has known values of both {encoders[0].name!r} and {encoders[1].name!r}.")
    shape = len(first.grid), len(second.grid)
    places = np.array([_places(axis.values(inside), axis.grid) for axis in (first, second)])
    nearest = np.ravel_multi_index(tuple(places.round().astype(int)), shape)
    rows = np.bincount(nearest, minlength=np.prod(shape))

    if method == "pd":
        max_drawn = affordable_rows(fitted, len(rows), max_rows)
        heights = _joint_partial_dependence(fitted, dataset, first, second, max_drawn)
    else:
        max_drawn = affordable_rows(fitted, 4, max_rows)
        heights = _joint_ale(fitted, inside, first, second, max_drawn).reshape(len(rows), -1)
    if method == "ale" or isinstance(fitted, Logged):
        heights -= np.average(heights, 0, np.bincount(nearest, inside.weights, len(rows)))

    outputs = fitted.design.response.width
    _, i, j = np.indices((outputs, *shape)).reshape(3, -1)
    table = pd.DataFrame({"effect": heights.T.ravel(), "rows": np.tile(rows, outputs)})
    _lead_with_outputs(table, fitted)
    _lead_with(table, second.encoder, second.grid[j])
    _lead_with(table, first.encoder, first.grid[i])
    return Effect(
        table,
        (first.encoder.name, second.encoder.name),
        (first.encoder.has_levels, second.encoder.has_levels),
        (_days(first.windows), _days(second.windows)),
        method,
        Quantity.of(fitted),
        min(max_drawn, len(dataset)),
    )


def _axis(fitted: Fitted, encoder: Encoder, dataset: Dataset, bins: int) -> Axis:
    values = dataset.predictors.column(encoder.name)
    grid = _grid_of(encoder, dataset, bins)
    if windows := _windows_of(fitted, encoder, dataset, bins):
        return Axis(encoder, windows.middles, windows)
    if encoder.has_levels:
        grid = commonest(values[encoder.is_known(values)], MAX_PAIR_LEVELS)
    return Axis(encoder, grid)


def _is_inside(axis: Axis, dataset: Dataset) -> np.ndarray:
    values = axis.values(dataset)
    return np.isin(values, axis.grid) if axis.encoder.has_levels else axis.encoder.is_known(values)


def _places(values: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """Where on the grid each value lies, counted in steps."""
    return np.interp(values, grid, np.arange(len(grid)))


def _joint_partial_dependence(
    fitted: Fitted, dataset: Dataset, first: Axis, second: Axis, max_drawn: int
) -> np.ndarray:
    """The mean prediction at each pair of values, (pairs, outputs)."""
    for axis in (first, second):
        if axis.windows:  # a row without a date cannot be moved by cycles
            dataset = dataset.take(_is_inside(axis, dataset))
    drawn = draw(dataset, max_drawn)
    mean = partial(np.average, axis=0, weights=drawn.weights)
    heights = []
    with progress_bar(len(first.grid) * len(second.grid), "Averaging", unit="points") as bar:
        for i in range(len(first.grid)):
            along = drawn.predictors.replace(first.encoder.name, first.at(drawn, i))
            for j in range(len(second.grid)):
                predictions = fitted.predict(along.replace(second.encoder.name, second.at(drawn, j)))
                heights.append(_averaged(fitted, predictions, mean))
                bar.update()
    return np.array(heights)


def _joint_ale(fitted: Fitted, dataset: Dataset, first: Axis, second: Axis, max_drawn: int) -> np.ndarray:
    """Each row is moved only to the corners of its own cell (Apley and Zhu, 2020): (first, second, outputs)."""
    steps = [max(len(axis.grid) - 1, 1) for axis in (first, second)]
    for axis in (first, second):
        is_in_a_step = axis.values(dataset) < axis.edges[-1]
        if axis.windows and is_in_a_step.any():
            dataset = dataset.take(is_in_a_step)
    rows, cells, mass = _rows_of_cells(dataset, first, second, steps, max_drawn)
    drawn = dataset.take(rows)
    i, j = np.unravel_index(cells, steps)
    first_low, first_high, first_stretch = first.across(drawn, i)
    second_low, second_high, second_stretch = second.across(drawn, j)

    def corner(one: np.ndarray, other: np.ndarray) -> np.ndarray:
        return fitted.predict(drawn.predictors.replace(first.encoder.name, one).replace(second.encoder.name, other))

    low_low = corner(first_low, second_low)
    high_low = corner(first_high, second_low)
    low_high = corner(first_low, second_high)
    high_high = corner(first_high, second_high)
    weights = drawn.weights
    if isinstance(fitted, Logged):  # a row's ratios count as much as its prediction
        weights = weights * np.exp(low_low).mean(1)

    def by_cell(changes: np.ndarray, stretch: np.ndarray) -> np.ndarray:
        return _group_means(changes * stretch[:, None], cells, weights).reshape(*steps, -1)

    differences = by_cell(high_high - high_low - low_high + low_low, first_stretch * second_stretch)
    surface = np.pad(differences.cumsum(0).cumsum(1), [(1, 0), (1, 0), (0, 0)])

    # Each column's own effect is what the second differences leave of its changes, in the cells where the rows lie.
    mass = mass.reshape(*steps, 1) + 1e-9
    along_first = by_cell(high_low - low_low, first_stretch) - np.diff(surface, axis=0)[:, :-1]
    along_second = by_cell(low_high - low_low, second_stretch) - np.diff(surface, axis=1)[:-1]
    of_first = ((along_first * mass).sum(1) / mass.sum(1)).cumsum(0)
    of_second = ((along_second * mass).sum(0) / mass.sum(0)).cumsum(0)
    surface[1:] += of_first[:, None]
    surface[:, 1:] += of_second
    return surface[: len(first.grid), : len(second.grid)]


def _rows_of_cells(
    dataset: Dataset, first: Axis, second: Axis, steps: list[int], max_drawn: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """About `max_drawn` rows with their cells, and each cell's own weight. An empty cell borrows the nearest row."""
    places = np.array([_places(axis.values(dataset), axis.edges) for axis in (first, second)])
    # A row on an edge, as any level is, lies in the cell on either side of it.
    nudged = places + np.random.default_rng(0).choice([-1e-9, 1e-9], places.shape)
    cells = np.ravel_multi_index(tuple(np.floor(nudged).astype(int)), steps, mode="clip")
    mass = np.bincount(cells, dataset.weights, steps[0] * steps[1])
    rows = stratified_sample(cells, max_drawn)
    empty = np.flatnonzero(mass == 0)
    centers = np.array(np.unravel_index(empty, steps)).T + 0.5
    borrowed = np.array([rows[((places[:, rows].T - center) ** 2).sum(1).argmin()] for center in centers], int)
    return np.concatenate([rows, borrowed]), np.concatenate([cells[rows], empty]), mass


def _group_means(values: np.ndarray, groups: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted mean of `values`, (rows, ...), in each group."""
    totals = np.bincount(groups, weights)
    sums = np.zeros((len(totals), *values.shape[1:]))
    np.add.at(sums, groups, (values.T * (weights / totals[groups])).T)
    return sums


def _averaged(fitted: Fitted, predictions: np.ndarray, mean: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """The `mean` of predictions. Logged ones are averaged before the logarithm, or tiny ones would sway it."""
    if isinstance(fitted, Logged):
        return safe_log(mean(np.exp(predictions)))
    return mean(predictions)


def _lead_with_outputs(table: pd.DataFrame, fitted: Fitted) -> None:
    """With several outputs, puts the column `output` first in a table whose rows repeat for each."""
    outputs = output_labels(fitted)
    if len(outputs) > 1:
        table.insert(0, "output", outputs.repeat(len(table) // len(outputs)))


def _lead_with(table: pd.DataFrame, encoder: Encoder, values: np.ndarray) -> None:
    """Puts a column's values first in `table`. If its name is taken, it gets a trailing underscore."""
    name = encoder.name
    while name in table:
        name += "_"
    table.insert(0, name, encoder.in_own_units(values))
