"""What was learned about one column of the user's table, and how that column is read from then on."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from jaxnn.tables import quantities
from jaxnn.tables.levels import GAP, Label, find_levels, read_levels
from jaxnn.tables.quantities import Notation


@dataclass(frozen=True)
class Column:
    """A predictor. `kind` is "number", "date" or "category"; only a category has `levels`."""

    name: str
    kind: str
    levels: tuple[Label, ...]
    notation: Notation

    @property
    def is_boolean(self) -> bool:
        """Whether its levels are Booleans."""
        return bool(self.levels) and all(isinstance(level, bool) for level in self.levels)

    def read(self, cells: pd.Series) -> tuple[np.ndarray, list[Label]]:
        """The parsed values, and the labels among the cells that are not levels.

        Numbers, and dates as days since 1970 in UTC, are float64 with NaN for a gap. A category gives positions in
        `levels`, or `GAP` or `UNSEEN`.
        """
        if self.kind == "category":
            return read_levels(cells, self.levels, self.notation.missing)
        return quantities.read(cells, self.kind, self.notation), []


def learn_column(
    cells: pd.Series, rows: np.ndarray, kind: str | None, missing: tuple[str, ...]
) -> tuple[Column, np.ndarray]:
    """The column, and its parsed values in the training `rows`. Its `kind` is recognised unless the formula gave it."""
    name, notation = str(cells.name), Notation(missing)
    if kind != "category":
        parsed = quantities.recognise(cells, notation)
        if kind == "number" or parsed.kind in ("number", "date", "empty"):
            column = Column(name, kind or parsed.kind.replace("empty", "number"), (), parsed.notation)
            values = column.read(cells)[0] if kind else parsed.values
            return column, values if rows.all() else values[rows]
    codes, levels = find_levels(cells, missing)
    occurs = np.bincount(codes[rows & (codes != GAP)], minlength=len(levels)) > 0
    recode = np.append(np.cumsum(occurs) - 1, GAP)
    levels = tuple(level for level, kept in zip(levels, occurs, strict=True) if kept)
    return Column(name, "category", levels, notation), recode[codes[rows]]


def is_gap(values: np.ndarray) -> np.ndarray:
    """Which of a column's parsed values are missing."""
    return np.isnan(values) if values.dtype.kind == "f" else values == GAP
