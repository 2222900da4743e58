"""How the prediction moves with two columns together: their separate effects and their interaction, as one surface."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxnn._plumbing.arguments import whole_number
from jaxnn._plumbing.progress import progress_bar
from jaxnn.encoders.cases import Cases
from jaxnn.encoders.encoder import Encoder
from jaxnn.errors import DataError, SettingError
from jaxnn.explain.cases import affordable_rows, draw, spread_over
from jaxnn.explain.grids import grid_of, group_means
from jaxnn.explain.labels import lead_with, lead_with_outputs, subject
from jaxnn.explain.ratios import Logged, averaged
from jaxnn.explain.trends import Windows, windows_of
from jaxnn.results.fitted import Fitted

MOST_BINS = 100
MOST_LEVELS = 30


class Side(NamedTuple):
    """One of the two columns."""

    encoder: Encoder
    grid: np.ndarray
    windows: Windows | None = None  # of a date whose cycles are averaged away. The grid has their middles.

    @property
    def edges(self) -> np.ndarray:
        """Of the steps that rows are moved across."""
        return self.grid if self.windows is None else self.windows.starts

    def values(self, cases: Cases) -> np.ndarray:
        return cases.predictors.column(self.encoder.name)

    def at(self, cases: Cases, position: int) -> np.ndarray:
        """The rows' values when they are moved to a position on the grid."""
        return self.grid[position] if self.windows is None else self.windows.move(self.values(cases), position)

    def across(self, cases: Cases, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's values before and after its step, and the factor that makes its change that of the step."""
        if self.windows is None:
            return self.grid[steps], self.grid.take(steps + 1, mode="clip"), np.ones(len(steps))
        low = self.windows.move(self.values(cases), steps)
        # A row that an empty cell has borrowed may lie in both windows.
        high = np.maximum(self.windows.move(self.values(cases), steps + 1), low + self.windows.length)
        return low, high, np.diff(self.edges)[steps] / (high - low)


def surface(
    fitted: Fitted, cases: Cases, columns: Sequence[str], method: str, bins: int, max_rows: int | None
) -> pd.DataFrame:
    """A row for each pair of values: `effect`, and the `rows` nearest to it. A category has its commonest levels."""
    encoders = [fitted.design.encoder(name) for name in columns]
    if encoders[0] is encoders[1]:
        raise SettingError(f"effects needs two different columns, but was given {encoders[0].name!r} twice.")
    bins = whole_number("bins", bins, 1, MOST_BINS)
    first = _side(fitted, encoders[0], cases, bins)
    second = _side(fitted, encoders[1], cases, bins)
    inside = cases.take(_is_inside(first, cases) & _is_inside(second, cases))
    if not len(inside):
        raise DataError(f"No row has known values of both {encoders[0].name!r} and {encoders[1].name!r}.")
    shape = len(first.grid), len(second.grid)
    places = np.array([_places(side.values(inside), side.grid) for side in (first, second)])
    nearest = np.ravel_multi_index(tuple(places.round().astype(int)), shape)
    rows = np.bincount(nearest, minlength=np.prod(shape))

    if method == "pd":
        most = affordable_rows(fitted, len(rows), max_rows)
        heights = _partial_dependence(fitted, cases, first, second, most)
    else:
        most = affordable_rows(fitted, 4, max_rows)
        heights = _accumulated(fitted, inside, first, second, most).reshape(len(rows), -1)
    if method == "ale" or isinstance(fitted, Logged):
        heights -= np.average(heights, 0, np.bincount(nearest, inside.weights, len(rows)))

    outputs = fitted.design.response.width
    _, i, j = np.indices((outputs, *shape)).reshape(3, -1)
    table = pd.DataFrame({"effect": heights.T.ravel(), "rows": np.tile(rows, outputs)})
    lead_with_outputs(table, fitted)
    lead_with(table, second.encoder, second.grid[j])
    lead_with(table, first.encoder, first.grid[i])
    table.attrs = {
        "columns": tuple(encoder.name for encoder in encoders),
        "has_levels": tuple(encoder.has_levels for encoder in encoders),
        "method": method,
        "of": subject(fitted),
        "rows": min(most, len(cases)),
    }
    if first.windows or second.windows:
        table.attrs["days_averaged"] = tuple(
            int(side.windows.length) if side.windows else 0 for side in (first, second)
        )
    return table


def _side(fitted: Fitted, encoder: Encoder, cases: Cases, bins: int) -> Side:
    values = cases.predictors.column(encoder.name)
    grid = grid_of(encoder, values, bins)
    if windows := windows_of(fitted, encoder, values[encoder.is_known(values)], bins):
        return Side(encoder, windows.middles, windows)
    if encoder.has_levels:
        counts = np.bincount(values[encoder.is_known(values)])[grid]
        grid = np.sort(grid[np.argsort(-counts, kind="stable")[:MOST_LEVELS]])
    return Side(encoder, grid)


def _is_inside(side: Side, cases: Cases) -> np.ndarray:
    values = side.values(cases)
    return np.isin(values, side.grid) if side.encoder.has_levels else side.encoder.is_known(values)


def _places(values: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """Where on the grid each value lies, counted in steps."""
    return np.interp(values, grid, np.arange(len(grid)))


def _partial_dependence(fitted: Fitted, cases: Cases, first: Side, second: Side, most: int) -> np.ndarray:
    """(pairs of values, outputs)."""
    for side in (first, second):
        if side.windows:  # a row without a date cannot be moved by cycles
            cases = cases.take(_is_inside(side, cases))
    drawn = draw(cases, most)
    mean = partial(np.average, axis=0, weights=drawn.weights)
    heights = []
    with progress_bar(len(first.grid) * len(second.grid), "Averaging", unit="points") as bar:
        for i in range(len(first.grid)):
            along = drawn.predictors.replace(first.encoder.name, first.at(drawn, i))
            for j in range(len(second.grid)):
                predictions = fitted.predict(along.replace(second.encoder.name, second.at(drawn, j)))
                heights.append(averaged(fitted, predictions, mean))
                bar.update()
    return np.array(heights)


def _accumulated(fitted: Fitted, cases: Cases, first: Side, second: Side, most: int) -> np.ndarray:
    """Each row is moved only to the corners of its own cell (Apley and Zhu, 2020): (first, second, outputs)."""
    steps = [max(len(side.grid) - 1, 1) for side in (first, second)]
    for side in (first, second):
        is_in_a_step = side.values(cases) < side.edges[-1]
        if side.windows and is_in_a_step.any():
            cases = cases.take(is_in_a_step)
    rows, cells, mass = _rows_of_cells(cases, first, second, steps, most)
    drawn = cases.take(rows)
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
        return group_means(changes * stretch[:, None], cells, weights).reshape(*steps, -1)

    twists = by_cell(high_high - high_low - low_high + low_low, first_stretch * second_stretch)
    twisted = np.pad(twists.cumsum(0).cumsum(1), [(1, 0), (1, 0), (0, 0)])

    # Each column's own effect is what the twists leave of its changes, in the cells where the rows lie.
    mass = mass.reshape(*steps, 1) + 1e-9
    along_first = by_cell(high_low - low_low, first_stretch) - np.diff(twisted, axis=0)[:, :-1]
    along_second = by_cell(low_high - low_low, second_stretch) - np.diff(twisted, axis=1)[:-1]
    of_first = ((along_first * mass).sum(1) / mass.sum(1)).cumsum(0)
    of_second = ((along_second * mass).sum(0) / mass.sum(0)).cumsum(0)
    twisted[1:] += of_first[:, None]
    twisted[:, 1:] += of_second
    return twisted[: len(first.grid), : len(second.grid)]


def _rows_of_cells(
    cases: Cases, first: Side, second: Side, steps: list[int], most: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """About `most` rows with their cells, and each cell's own weight. An empty cell borrows the nearest row."""
    places = np.array([_places(side.values(cases), side.edges) for side in (first, second)])
    # A row on an edge, as any level is, lies in the cell on either side of it.
    nudged = places + np.random.default_rng(0).choice([-1e-9, 1e-9], places.shape)
    cells = np.ravel_multi_index(tuple(np.floor(nudged).astype(int)), steps, mode="clip")
    mass = np.bincount(cells, cases.weights, steps[0] * steps[1])
    rows = spread_over(cells, most)
    empty = np.flatnonzero(mass == 0)
    centers = np.array(np.unravel_index(empty, steps)).T + 0.5
    borrowed = np.array([rows[((places[:, rows].T - center) ** 2).sum(1).argmin()] for center in centers], int)
    return np.concatenate([rows, borrowed]), np.concatenate([cells[rows], empty]), mass
