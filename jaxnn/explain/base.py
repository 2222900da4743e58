"""What all explanations share: the rows that they are computed on, their budget, and the labels of their tables."""

import re
from collections.abc import Hashable
from dataclasses import fields, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxnn._utils.messages import listing
from jaxnn._utils.validation import whole_number
from jaxnn.data.columns import RowValues, read_weights
from jaxnn.data.frames import Names, Table, is_bare
from jaxnn.data.levels import UNSEEN
from jaxnn.data.target import Response
from jaxnn.errors import DataError, SettingError
from jaxnn.features.dataset import Dataset
from jaxnn.features.design import Design, Predictors
from jaxnn.fitted.record import Fitted
from jaxnn.ops import Mix
from jaxnn.stats.sampling import sample_rows

BUDGET = 2 * 10**10  # multiplications by a weight that one explanation may take: some seconds
ENCODING_COST = 100  # of one input, in such multiplications
MIN_ROWS = 200
MAX_ROWS = 10_000
MAX_CHUNK_CELLS = 2**21
MIN_POSITIVE = 1e-300
TIME = re.compile(r"(\d{4}-\d\d-\d\d)[ T](\d\d:\d\d)(:\d\d(?:\.\d{1,3})?)?\d*(?:Z|[+-]\d\d:\d\d)?")


def read_rows(fitted: Fitted, data: Table, weights: RowValues | None = None, with_response: bool = True) -> Dataset:
    """The rows of positive weight. Without `weights`, the column that weighted the fit is used if `data` has it."""
    return rows_of(fitted.design, data, weights, fitted.training.weights_column, with_response)


def rows_of(
    design: Design,
    data: Table,
    weights: RowValues | None = None,
    weights_column: str | None = None,
    with_response: bool = True,
) -> Dataset:
    """`read_rows` for a design without a model. `weights_column` names the column that weighted the fit."""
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
    if weights is None and weights_column is not None and weights_column in names:
        weights = weights_column
        # As in training, a row without a response needs no weight.
        weighted = table[names.find(weights_column)].notna().to_numpy() | ~np.isnan(y).any(1)
    if not weighted.any():
        return Dataset(predictors, y, np.ones(len(table)))
    values = np.zeros(len(table))
    values[weighted] = read_weights(weights, table, weighted)
    return Dataset(predictors, y, values).counted()


def affordable_rows(fitted: Fitted, passes: int, max_rows: int | None = None) -> int:
    """How many rows to predict `passes` times over. It depends on sizes alone, so that results repeat."""
    if max_rows is not None:
        return whole_number("max_rows", max_rows, 2)
    return int(np.clip(BUDGET // (prediction_cost(fitted) * passes), MIN_ROWS, MAX_ROWS))


def prediction_cost(fitted: Fitted) -> int:
    """The cost of predicting one row, in the units of `BUDGET`."""
    cost = 0
    for group in fitted.ensemble.groups:
        member = fitted.ensemble.members[group[0]]
        mixes = [operation.matrix for operation in member.network.family.link if isinstance(operation, Mix)]
        of_link = sum(matrix.size + ENCODING_COST * len(matrix) for matrix in mixes)
        cost += len(group) * (member.network.weight_count + of_link) + ENCODING_COST * member.network.sizes[0]
    return cost


def draw(dataset: Dataset, most: int) -> Dataset:
    """All rows or, if there are too many, `most` of them at random, in their order."""
    return dataset.take(sample_rows(len(dataset), most))


def mean_prediction(fitted: Fitted, dataset: Dataset, most: int) -> np.ndarray:
    """The weighted mean prediction of at most `most` rows, (width,)."""
    drawn = draw(dataset, most)
    return np.average(fitted.predict(drawn.predictors), 0, drawn.weights)


def as_grid(predictors: Predictors) -> np.ndarray:
    """The parsed values as one array, a *grid*: (columns, rows)."""
    return np.array(predictors.values, float)


def from_grid(design: Design, grid: np.ndarray | list[np.ndarray]) -> Predictors:
    """The inverse of `as_grid`. It also takes a list of the columns."""
    pairs = zip(design.encoders, grid, strict=True)
    values = tuple(column.astype(np.int64) if encoder.has_levels else column for encoder, column in pairs)
    return Predictors(design, values, pd.RangeIndex(len(grid[0])))


def with_texts(fitted: Fitted, *designs: Design) -> Fitted:
    """The model with the texts of some parsed tables, of which a grid holds only the keys."""
    return replace(fitted, design=fitted.design.with_texts_of(*designs)) if fitted.design.texts else fitted


def chunks(count: int, cells_each: int, max_cells: int = MAX_CHUNK_CELLS) -> list[slice]:
    """Cuts `count` things into chunks that fit in memory."""
    length = max(1, max_cells // cells_each)
    return [slice(start, min(start + length, count)) for start in range(0, count, length)]


def rows_nearest(grid: np.ndarray, values: np.ndarray) -> np.ndarray:
    """How many of `values` lie nearest to each of `grid`."""
    return np.bincount(np.searchsorted(grid[:-1] + np.diff(grid) / 2, values), minlength=len(grid))


def safe_log(values: np.ndarray) -> np.ndarray:
    """The logarithm, but finite at zero."""
    return np.log(np.maximum(values, MIN_POSITIVE))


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


class Quantity(NamedTuple):
    """What an effect or a contribution is measured in."""

    name: str = "prediction"
    is_by_class: bool = False  # whether the outputs are the probabilities of more than two classes

    @classmethod
    def of(cls, fitted: Fitted) -> "Quantity":
        response = fitted.design.response
        if response.width > 1:
            return cls("probability", is_by_class=True) if response.classes else cls()
        return cls(f"P({response.classes[1]})" if response.classes else response.names[0])

    @classmethod
    def from_attrs(cls, table: pd.DataFrame) -> "Quantity":
        return cls(table.attrs.get("of", cls().name), table.attrs.get("by_class", False))

    @property
    def attrs(self) -> dict[Hashable, object]:
        return {"of": self.name, "by_class": self.is_by_class}

    def of_output(self, output: object) -> str:
        """The name of one of several outputs."""
        return f"P({output})" if self.is_by_class else str(output)


def output_labels(fitted: Fitted) -> pd.Index:
    return pd.Index(fitted.design.response.output_labels, name="output")


def for_each_output(fitted: Fitted, columns: list[str]) -> pd.Index:
    """The header of a table that has these columns, or with several outputs (output, column)."""
    outputs = output_labels(fitted)
    header = pd.Index(columns, name="column")
    return pd.MultiIndex.from_product([outputs, header]) if len(outputs) > 1 else header


def response_position(response: Response, name: str | None) -> int:
    """Where among the numeric responses the one called `name` is. The default is the first."""
    names = response.names
    if name is not None and name not in names:
        raise SettingError(f"response={name!r} is not a response of this model, which has {listing(names)}.")
    return 0 if name is None else names.index(name)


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
    """A cell as short text. A time is local, without an offset, zero seconds or midnight."""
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
