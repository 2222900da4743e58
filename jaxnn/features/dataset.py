"""A table's rows with their responses and weights, parsed once."""

from dataclasses import dataclass

import numpy as np

from jaxnn._utils.messages import listing
from jaxnn.data.columns import RowValues, read_weights
from jaxnn.data.frames import Names, Table
from jaxnn.errors import DataError
from jaxnn.features.design import Design, Predictors


@dataclass(frozen=True, eq=False)
class Dataset:
    predictors: Predictors
    y: np.ndarray  # (rows, width); NaN where there is no response
    weights: np.ndarray
    groups: np.ndarray | None = None  # labels of rows that belong together

    def __len__(self) -> int:
        return len(self.y)

    @property
    def design(self) -> Design:
        return self.predictors.design

    @property
    def has_response(self) -> np.ndarray:
        return ~np.isnan(self.y).any(1)

    def take(self, rows: np.ndarray) -> "Dataset":
        """The rows at the given positions, or under a Boolean mask."""
        groups = None if self.groups is None else self.groups[rows]
        return Dataset(self.predictors.take(rows), self.y[rows], self.weights[rows], groups)

    def counted(self) -> "Dataset":
        """The rows that weigh something."""
        if not self.weights.any():
            raise DataError(
                "All training rows of a fold have a weight of zero. Give more rows a weight, or use fewer folds."
            )
        return self if self.weights.all() else self.take(self.weights > 0)

    def labelled(self, purpose: str) -> "Dataset":
        """The rows that have a response."""
        if not self.has_response.any():
            names = [variable.name for variable in self.design.response.variables]
            raise DataError(f"{purpose} needs the response, but no row has {listing(names)}. Give a table that has it.")
        return self.take(self.has_response)


def read_labelled(design: Design, data: Table, weights: RowValues | None, usual_weights: str | None) -> Dataset:
    """The rows of `data` that have a response. Without `weights`, the column `usual_weights` is used if it is there."""
    table = design.frame(data)
    names = Names(table.columns)
    if absent := [variable.name for variable in design.response.variables if variable.name not in names]:
        raise DataError(
            f"The table has no column {absent[0]!r}, the response. Give the predictors and the response in one frame; "
            f"this one has {listing(list(table.columns))}."
        )
    if weights is None and usual_weights is not None and usual_weights in names:
        weights = usual_weights
    y, known = design.targets(table)
    if not known.any():
        raise DataError(f"No row has a value for {listing(design.response.names)}, so none can be scored.")
    return Dataset(design.predictors(table).take(known), y[known], read_weights(weights, table, known))
