"""The values of a column at which its effect is found, and the rows between them.

Rows that take some columns from one row and the others from another, which Shapley values and pairs ask about.

The rows on which a model is questioned, and how many of them a question can afford.

Effects as ratios, for a response whose columns multiply. They are found on the logarithm, and taken back.

What the tables of explanations call a model's outputs and columns.
"""

import re
from collections.abc import Callable
from dataclasses import fields

import numpy as np
import pandas as pd

from jaxnn._utils.messages import listing
from jaxnn._utils.validation import whole_number
from jaxnn.data.columns import RowValues, read_weights
from jaxnn.data.frames import Names, Table, is_bare
from jaxnn.data.levels import UNSEEN
from jaxnn.data.target import Response
from jaxnn.errors import DataError, SettingError
from jaxnn.features.base import Encoder
from jaxnn.features.dataset import Dataset
from jaxnn.features.design import Design, Predictors
from jaxnn.fitted.record import Fitted
from jaxnn.ops import Mix
from jaxnn.stats.sampling import stratified_sample

BUDGET = 2 * 10**10  # multiplications by a weight, which take some seconds
COST_OF_ENCODING = 100  # one input, in such multiplications
FEWEST_ROWS = 200
MOST_ROWS = 10_000
TIME = re.compile(r"(\d{4}-\d\d-\d\d)[ T](\d\d:\d\d)(:\d\d(?:\.\d{1,3})?)?\d*(?:Z|[+-]\d\d:\d\d)?")

CELLS_AT_ONCE = 2**21

MOST_BINS = 1000

SMALLEST = 1e-300


def read_rows(fitted: Fitted, data: Table, weights: RowValues | None = None, with_response: bool = True) -> Dataset:
    """The rows of positive weight. Without `weights`, the column that weighted the fit is used if `data` has it."""
    return rows_of(fitted.design, data, weights, fitted.training.weights_column, with_response)


def rows_of(
    design: Design, data: Table, weights: RowValues | None = None, usual: str | None = None, with_response: bool = True
) -> Dataset:
    """The same by a design alone. `usual` names the column that weighted the fit."""
    if isinstance(data, Dataset):
        return data
    if is_bare(data):
        predictors = design.predictors(data)
        table = pd.DataFrame(index=predictors.index)
    else:
        table = design.frame(data)
        predictors = design.predictors(table)
    if not len(predictors):
        raise DataError("The table has no rows.")

    names = Names(table.columns)
    y = np.full((len(table), design.response.width + design.response.is_pair), np.nan)
    if with_response and all(variable.name in names for variable in design.response.variables):
        targets, known = design.targets(table)
        y[known] = targets[known]
    weighted = np.ones(len(table), bool)
    if weights is None and usual is not None and usual in names:
        weights = usual
        # As in training, a row without a response needs no weight.
        weighted = table[names.find(usual)].notna().to_numpy() | ~np.isnan(y).any(1)
    if not weighted.any():
        return Dataset(predictors, y, np.ones(len(table)))
    values = np.zeros(len(table))
    values[weighted] = read_weights(weights, table, weighted)
    return Dataset(predictors, y, values).counted()


def as_cells(predictors: Predictors, name: str) -> pd.Series:
    """One column as a table would show it."""
    encoder = predictors.design.encoder(name)
    values = predictors.column(name)
    is_known = encoder.is_known(values)
    cells = pd.Series(np.nan, range(len(values)))
    if is_known.any():
        shown = pd.Series(encoder.in_own_units(values[is_known]), np.flatnonzero(is_known))
        cells = (shown.astype(object) if encoder.has_levels else shown).reindex(cells.index)
    if encoder.has_levels:
        cells = cells.astype(object).mask(values == UNSEEN, "a new level")
    return cells.set_axis(predictors.index)


def cell_text(cell: object) -> str:
    """A time is as its own clock shows it, without an offset, zero seconds or midnight."""
    if pd.isna(cell):
        return "missing"
    if isinstance(cell, float):
        return f"{cell:.0f}" if 1e6 <= abs(cell) < 1e15 else f"{cell:g}"
    if time := TIME.fullmatch(str(cell)):
        day, clock, seconds = time.groups("")
        if seconds.strip(":.0"):
            return f"{day} {clock}{seconds}"
        return f"{day} {clock}".removesuffix(" 00:00")
    return str(cell).removesuffix(" 00:00:00")


def affordable_rows(fitted: Fitted, passes: int, max_rows: int | None = None) -> int:
    """How many rows to predict `passes` times over. It depends on sizes alone, so that results repeat."""
    if max_rows is not None:
        return whole_number("max_rows", max_rows, 2)
    return int(np.clip(BUDGET // (cost_of_a_row(fitted) * passes), FEWEST_ROWS, MOST_ROWS))


def cost_of_a_row(fitted: Fitted) -> int:
    """Of one prediction, in the units of `BUDGET`."""
    cost = 0
    for group in fitted.ensemble.groups:
        member = fitted.ensemble.members[group[0]]
        mixes = [operation.matrix for operation in member.network.family.link if isinstance(operation, Mix)]
        of_link = sum(matrix.size + COST_OF_ENCODING * len(matrix) for matrix in mixes)
        cost += len(group) * (member.network.weight_count + of_link) + COST_OF_ENCODING * len(
            member.preprocessor.layout
        )
    return cost


def draw(dataset: Dataset, most: int) -> Dataset:
    """All rows or, if there are too many, `most` of them at random, in their order."""
    return dataset.take(np.sort(stratified_sample(np.zeros(len(dataset), int), most)))


def mean_prediction(fitted: Fitted, dataset: Dataset, most: int) -> np.ndarray:
    """Over at most so many of the rows, (width,)."""
    drawn = draw(dataset, most)
    return np.average(fitted.predict(drawn.predictors), 0, drawn.weights)


def subject(fitted: Fitted) -> str:
    """What an effect is on."""
    response = fitted.design.response
    if response.width > 1:
        return "probability" if response.classes else "prediction"
    if response.classes:
        return f"P({response.classes[1]})"
    return response.names[0]


def output_labels(fitted: Fitted) -> pd.Index:
    return pd.Index(fitted.design.response.output_labels, name="output")


def for_each_output(fitted: Fitted, columns: list[str]) -> pd.Index:
    """The header of a table that has these columns, or with several outputs (output, column)."""
    outputs = output_labels(fitted)
    header = pd.Index(columns, name="column")
    return pd.MultiIndex.from_product([outputs, header]) if len(outputs) > 1 else header


def lead_with_outputs(table: pd.DataFrame, fitted: Fitted) -> None:
    """If there are several, puts `output` first in a table whose rows repeat for each."""
    outputs = output_labels(fitted)
    if len(outputs) > 1:
        table.insert(0, "output", outputs.repeat(len(table) // len(outputs)))


def response_position(response: Response, name: str | None) -> int:
    """Where among the numeric responses the one called `name` is. The default is the first."""
    names = response.names
    if name is not None and name not in names:
        raise SettingError(f"response={name!r} is not a response of this model, which has {listing(names)}.")
    return 0 if name is None else names.index(name)


def lead_with(table: pd.DataFrame, encoder: Encoder, values: np.ndarray) -> None:
    """Puts a column's values first in `table`. If its name is taken, it gets a trailing underscore."""
    name = encoder.name
    while name in table:
        name += "_"
    table.insert(0, name, encoder.in_own_units(values))


def as_grid(predictors: Predictors) -> np.ndarray:
    """The parsed values as one array, (columns, rows)."""
    return np.array(predictors.values, float)


def predict_grid(fitted: Fitted, grid: np.ndarray | list[np.ndarray]) -> np.ndarray:
    """The predictions, (rows, outputs), for such an array, or for a list of its columns."""
    pairs = zip(fitted.design.encoders, grid, strict=True)
    values = tuple(column.astype(np.int32) if encoder.has_levels else column for encoder, column in pairs)
    return fitted.predict(Predictors(fitted.design, values, pd.RangeIndex(len(grid[0]))))


def runs(count: int, cells_each: int) -> list[slice]:
    """Cuts `count` things into runs that fit in memory."""
    length = max(1, CELLS_AT_ONCE // cells_each)
    return [slice(start, min(start + length, count)) for start in range(0, count, length)]


def typical_row(predictors: Predictors) -> np.ndarray:
    """Each column's median or commonest level, (columns,)."""
    row = []
    for encoder, values in zip(predictors.design.encoders, predictors.values, strict=True):
        known = values[encoder.is_known(values)]
        if not len(known):
            row.append(values[0])
        elif encoder.has_levels:
            row.append(np.bincount(known).argmax())
        else:
            row.append(np.median(known))
    return np.array(row, float)


def grid_of(encoder: Encoder, values: np.ndarray, bins: int) -> np.ndarray:
    """The parsed values at which a column's effect is found, rising: its levels, or the edges of quantile bins."""
    bins = whole_number("bins", bins, 1, MOST_BINS)
    known = values[encoder.is_known(values)]
    if not len(known):
        raise DataError(f"No row has a known value of {encoder.name!r}, so it has no effect to show. Give other rows.")
    grid = np.unique(known)
    if encoder.has_levels or len(grid) <= bins + 1:
        return grid
    return np.unique(np.quantile(known, np.linspace(0, 1, bins + 1), method="inverted_cdf"))


def rows_nearest(grid: np.ndarray, values: np.ndarray) -> np.ndarray:
    """How many of `values` lie nearest to each of `grid`."""
    return np.bincount(np.searchsorted(grid[:-1] + np.diff(grid) / 2, values), minlength=len(grid))


def group_means(values: np.ndarray, groups: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted mean of `values`, (rows, ...), in each group."""
    totals = np.bincount(groups, weights)
    sums = np.zeros((len(totals), *values.shape[1:]))
    np.add.at(sums, groups, (values.T * (weights / totals[groups])).T)
    return sums


def safe_log(values: np.ndarray) -> np.ndarray:
    """It is finite at zero."""
    return np.log(np.maximum(values, SMALLEST))


class Logged(Fitted):
    """A model that predicts the logarithm of another's prediction."""

    @classmethod
    def of(cls, fitted: Fitted) -> "Logged":
        if not fitted.scorer.family.multiplies:
            raise SettingError(
                f'ratio=True needs a log link, as with loss="gamma" or "poisson", but this model has the '
                f"{fitted.scorer.family.label} loss. Leave ratio out."
            )
        return cls(**{field.name: getattr(fitted, field.name) for field in fields(fitted)})

    def predict(self, predictors: Predictors) -> np.ndarray:
        return safe_log(super().predict(predictors))

    def predict_by_fold(self, predictors: Predictors) -> np.ndarray:
        return safe_log(super().predict_by_fold(predictors))


def averaged(fitted: Fitted, predictions: np.ndarray, mean: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Their `mean`, which for logarithms is that of the predictions: a row with next to nothing can have any ratio."""
    if isinstance(fitted, Logged):
        return safe_log(mean(np.exp(predictions)))
    return mean(predictions)


def as_ratios(table: pd.DataFrame) -> pd.DataFrame:
    """From centred effects on the logarithm."""
    logs = [name for name in ("effect", "lower", "upper") if name in table]
    table[logs] = np.exp(table[logs])
    table.attrs["ratio"] = True
    return table
