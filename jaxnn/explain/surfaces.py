"""How the prediction moves with two columns together: their separate effects and their interaction, as one surface."""

from collections.abc import Sequence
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
from jaxnn.results.fitted import Fitted

MOST_BINS = 100
MOST_LEVELS = 30


class Side(NamedTuple):
    """One of the two columns."""

    encoder: Encoder
    grid: np.ndarray

    def places(self, cases: Cases) -> np.ndarray:
        """Where on the grid each row lies, counted in steps."""
        return np.interp(cases.predictors.column(self.encoder.name), self.grid, np.arange(len(self.grid)))


def surface(
    fitted: Fitted, cases: Cases, columns: Sequence[str], method: str, bins: int, max_rows: int | None
) -> pd.DataFrame:
    """A row for each pair of values: `effect`, and the `rows` nearest to it. A category has its commonest levels."""
    encoders = [fitted.design.encoder(name) for name in columns]
    if encoders[0] is encoders[1]:
        raise SettingError(f"effects needs two different columns, but was given {encoders[0].name!r} twice.")
    bins = whole_number("bins", bins, 1, MOST_BINS)
    first = _side(encoders[0], cases, bins)
    second = _side(encoders[1], cases, bins)
    inside = cases.take(_is_inside(first, cases) & _is_inside(second, cases))
    if not len(inside):
        raise DataError(f"No row has known values of both {encoders[0].name!r} and {encoders[1].name!r}.")
    shape = len(first.grid), len(second.grid)
    nearest = np.ravel_multi_index([side.places(inside).round().astype(int) for side in (first, second)], shape)
    rows = np.bincount(nearest, minlength=np.prod(shape))

    if method == "pd":
        most = affordable_rows(fitted, len(rows), max_rows)
        heights = _partial_dependence(fitted, cases, first, second, most)
    else:
        most = affordable_rows(fitted, 4, max_rows)
        heights = _accumulated(fitted, inside, first, second, most).reshape(len(rows), -1)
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
    return table


def _side(encoder: Encoder, cases: Cases, bins: int) -> Side:
    values = cases.predictors.column(encoder.name)
    grid = grid_of(encoder, values, bins)
    if encoder.has_levels:
        counts = np.bincount(values[encoder.is_known(values)])[grid]
        grid = np.sort(grid[np.argsort(-counts, kind="stable")[:MOST_LEVELS]])
    return Side(encoder, grid)


def _is_inside(side: Side, cases: Cases) -> np.ndarray:
    values = cases.predictors.column(side.encoder.name)
    return np.isin(values, side.grid) if side.encoder.has_levels else side.encoder.is_known(values)


def _partial_dependence(fitted: Fitted, cases: Cases, first: Side, second: Side, most: int) -> np.ndarray:
    """(pairs of values, outputs)."""
    drawn = draw(cases, most)
    heights = []
    with progress_bar(len(first.grid) * len(second.grid), "Averaging", unit="points") as bar:
        for one in first.grid:
            along = drawn.predictors.replace(first.encoder.name, one)
            for other in second.grid:
                predictions = fitted.predict(along.replace(second.encoder.name, other))
                heights.append(np.average(predictions, 0, drawn.weights))
                bar.update()
    return np.array(heights)


def _accumulated(fitted: Fitted, cases: Cases, first: Side, second: Side, most: int) -> np.ndarray:
    """Each row is moved only to the corners of its own cell (Apley and Zhu, 2020): (first, second, outputs)."""
    steps = [max(len(side.grid) - 1, 1) for side in (first, second)]
    rows, cells, mass = _rows_of_cells(cases, first, second, steps, most)
    drawn = cases.take(rows)
    i, j = np.unravel_index(cells, steps)

    def corner(i: np.ndarray, j: np.ndarray) -> np.ndarray:
        moved = drawn.predictors.replace(first.encoder.name, first.grid.take(i, mode="clip"))
        predictions = fitted.predict(moved.replace(second.encoder.name, second.grid.take(j, mode="clip")))
        return group_means(predictions, cells, drawn.weights).reshape(*steps, -1)

    low_low = corner(i, j)
    high_low = corner(i + 1, j)
    low_high = corner(i, j + 1)
    high_high = corner(i + 1, j + 1)
    twists = high_high - high_low - low_high + low_low
    twisted = np.pad(twists.cumsum(0).cumsum(1), [(1, 0), (1, 0), (0, 0)])

    # Each column's own effect is what the twists leave of its changes, in the cells where the rows lie.
    mass = mass.reshape(*steps, 1) + 1e-9
    along_first = high_low - low_low - np.diff(twisted, axis=0)[:, :-1]
    along_second = low_high - low_low - np.diff(twisted, axis=1)[:-1]
    of_first = ((along_first * mass).sum(1) / mass.sum(1)).cumsum(0)
    of_second = ((along_second * mass).sum(0) / mass.sum(0)).cumsum(0)
    twisted[1:] += of_first[:, None]
    twisted[:, 1:] += of_second
    return twisted[: len(first.grid), : len(second.grid)]


def _rows_of_cells(
    cases: Cases, first: Side, second: Side, steps: list[int], most: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """About `most` rows with their cells, and each cell's own weight. An empty cell borrows the nearest row."""
    places = np.array([first.places(cases), second.places(cases)])
    # A row on an edge, as any level is, lies in the cell on either side of it.
    nudged = places + np.random.default_rng(0).choice([-1e-9, 1e-9], places.shape)
    cells = np.ravel_multi_index(tuple(np.floor(nudged).astype(int)), steps, mode="clip")
    mass = np.bincount(cells, cases.weights, steps[0] * steps[1])
    rows = spread_over(cells, most)
    empty = np.flatnonzero(mass == 0)
    centers = np.array(np.unravel_index(empty, steps)).T + 0.5
    borrowed = np.array([rows[((places[:, rows].T - center) ** 2).sum(1).argmin()] for center in centers], int)
    return np.concatenate([rows, borrowed]), np.concatenate([cells[rows], empty]), mass
