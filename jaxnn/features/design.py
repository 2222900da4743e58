"""`Design`: the columns, terms and response that a formula makes of a training table, as R's model frame has them.

`learn_design` makes one. It then parses any table in the same way, to `Predictors`.
"""

import os
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jaxnn._utils.messages import listing, warn
from jaxnn.data.columns import has_zones, may_have_changed, require_domain, transform
from jaxnn.data.formula import Term, Variable
from jaxnn.data.frames import Names, Table, as_frame, is_bare
from jaxnn.data.levels import UNSEEN, labels_of
from jaxnn.data.target import Response
from jaxnn.errors import DataError
from jaxnn.features.base import Encoder, Feature
from jaxnn.features.categorical import Category
from jaxnn.features.datetime import YEAR, Date
from jaxnn.features.numeric import Extent, TopCoded
from jaxnn.features.text import Text
from jaxnn.io.conventions import MISSING
from jaxnn.io.timezones import as_tzinfo

if TYPE_CHECKING:
    from jaxnn.io.read import Reading


@dataclass(frozen=True)
class Design:
    """What every fold of a model shares: the response, an encoder for each column that is used, and the terms."""

    formula: str
    response: Response
    encoders: tuple[Encoder, ...]
    terms: tuple[Term, ...]
    offsets: tuple[Variable, ...]
    left_out: tuple[tuple[str, str], ...]  # the columns that `.` skipped, each with its reason
    offered: tuple[str, ...]  # all of the training table's columns but the responses
    missing: tuple[str, ...]  # the user's own spellings of a gap
    extents: tuple[Extent, ...] = ()  # of each column, if they are known

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The names of the columns that the model uses."""
        return tuple(encoder.name for encoder in self.encoders)

    @cached_property
    def learned_columns(self) -> tuple[str, ...]:
        """The columns that are in a term. One that is only an offset has a known effect."""
        in_terms = {variable.name for term in self.terms for variable in term}
        return tuple(name for name in self.columns if name in in_terms)

    @cached_property
    def texts(self) -> tuple[Text, ...]:
        """The encoders of the text columns."""
        return tuple(encoder for encoder in self.encoders if isinstance(encoder, Text))

    def with_texts_of(self, *designs: "Design") -> "Design":
        """This design, knowing just the texts of the tables that `designs` were parsed with. A model's knows none."""
        if not self.texts:
            return self
        encoders = list(self.encoders)
        for k, text in enumerate(self.texts):
            encoders[self.position(text.name)] = text.holding(*(design.texts[k].corpus.texts for design in designs))
        return replace(self, encoders=tuple(encoders))

    @property
    def is_monotone(self) -> bool:
        """Whether any column has a monotone constraint."""
        return any(encoder.direction for encoder in self.encoders)

    @cached_property
    def transformed(self) -> tuple[Variable, ...]:
        """The columns inside `log` or `sqrt`."""
        variables = dict.fromkeys([*(variable for term in self.terms for variable in term), *self.offsets])
        return tuple(variable for variable in variables if variable.function in ("log", "sqrt"))

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.columns)}

    def position(self, name: str) -> int:
        """The position of a column in `columns`."""
        if isinstance(name, str) and name in self._positions:
            return self._positions[name]
        names = Names(self.columns)
        if str(name) not in names:
            raise DataError(f"The model does not use a column {name!r}. It uses {listing(self.columns)}.")
        return self._positions[names.find(str(name))]

    def encoder(self, name: str) -> Encoder:
        return self.encoders[self.position(name)]

    def predictors(self, data: Table, warns: bool = True) -> "Predictors":
        """Parses the columns that the model uses. Frames are matched by name, and bare arrays by position."""
        table = self._table(data)
        names = Names(table.columns.tolist())
        absent = [name for name in self.columns if name not in names]
        if len(absent) > 1:
            raise DataError(f"The table lacks the columns {listing(absent)}, which the model needs.")
        cells = [table[names.find(name)] for name in self.columns]
        parsed = [encoder.parse(column) for encoder, column in zip(self.encoders, cells, strict=True)]
        encoders, values = zip(*parsed, strict=True)
        for variable in self.transformed:
            position = self.position(variable.name)
            require_domain(cells[position], values[position], variable.function)
        if warns:
            self._warn_of_novelties(cells, values)
        return Predictors(replace(self, encoders=encoders) if self.texts else self, values, table.index)

    def targets(self, data: Table) -> tuple[np.ndarray, np.ndarray]:
        """The responses as float64 (rows, width), one-hot for classes, and which rows have a response."""
        return self.response.read(self.frame(data), self.missing)

    def frame(self, data: Table) -> pd.DataFrame:
        """A table that may hold the response too, with its columns under their own names."""
        if isinstance(data, str | os.PathLike):
            return self.read_file(data, with_response=True).table
        return as_frame(data)

    def read_file(self, path: str | os.PathLike[str], with_response: bool = False, **options: Any) -> "Reading":
        """Reads a file as in training: text stays text, so level 1.10 is not 1.1. `options` are `read_table`'s."""
        from jaxnn.io.read import read_file  # the readers of files are slow to import
        from jaxnn.io.source import ReadOptions

        levels = {encoder.name: encoder.levels for encoder in self.encoders}
        if with_response:
            levels |= {variable.name: self.response.classes for variable in self.response.variables}
        texts = [name for name, labels in levels.items() if any(isinstance(label, str) for label in labels)]
        # The reader does not know the training clock, on which a time without an offset is.
        texts += [encoder.name for encoder in self.encoders if isinstance(encoder, Date) and encoder.zone]
        texts += [encoder.name for encoder in self.encoders if isinstance(encoder, TopCoded | Text)]
        options["missing"] = [*self.missing, *options.get("missing", ())]
        conventions = {encoder.name: encoder.notation.conventions for encoder in self.encoders}
        conventions |= {v.name: one for v, one in zip(self.response.variables, self.response.conventions, strict=False)}
        reading = read_file(
            path, ReadOptions(**options), columns=levels, values=levels, categories=texts, conventions=conventions
        )
        names = Names(reading.table.columns)
        # The reader took the level NA for a gap.
        with_na = [names.find(name) for name in levels if name in names and not set(MISSING).isdisjoint(levels[name])]
        if with_na:
            cells = reading.cells()
            for name in with_na:
                reading.table[name] = cells[name].to_numpy()
        return reading

    def _warn_of_novelties(self, cells: list[pd.Series], values: tuple[np.ndarray, ...]) -> None:
        """Issues one warning about all cells that are unlike those of training."""
        unseen: list[str] = []
        rare: list[str] = []
        unsupported = []
        zoned = []
        shifted = []
        for encoder, column, parsed in zip(self.encoders, cells, values, strict=True):
            if isinstance(encoder, Category) and (is_unseen := parsed == UNSEEN).any():
                _, labels = labels_of(column[is_unseen])
                (rare if encoder.rare_rows else unseen).append(f"{listing(labels)} in {encoder.name!r}")
            if not isinstance(encoder, Date):
                continue
            if names := encoder.unseen_in(parsed):
                unsupported.append(f"{listing(names)} in {encoder.name!r}")
            if encoder.zone is None:
                if has_zones(column):
                    zoned.append(encoder.name)
            elif may_have_changed(column, encoder.notation, encoder.zone, self._covers(encoder, parsed)):
                shifted.append(f"{encoder.name!r} ({as_tzinfo(encoder.zone)})")
        far = []
        gappy = []
        offsets = {offset.name for offset in self.offsets}  # whose effect is known, and not learned
        for name, extent, parsed in zip(self.columns, self.extents, values, strict=False):
            if name not in offsets and extent.is_far(parsed).any():
                far.append(name)
            if name not in offsets and extent.is_new_gap(parsed).any():
                gappy.append(name)
        sentences = {
            f"Levels not seen in training count as the average level: {'; '.join(unseen)}.": unseen,
            f"Levels that training had in one row or none have no effect of their own: {'; '.join(rare)}.": rare,
            f"Hours, weekdays or months that training lacked count as average: {'; '.join(unsupported)}.": unsupported,
            f"Some values of {listing(far)} lie far outside the training range.": far,
            f"Gaps in {listing(gappy)}, which had none in training, count as the average.": gappy,
            f"Times in {listing(zoned)}, which had no zone in training, count as written, whatever their zone.": zoned,
            f"Times with another offset are moved to the only one that training had in {', '.join(shifted)}, so their "
            "hour is wrong if the clocks have changed. Then leave their offsets out, or fit on a column that has its "
            'zone, as from .dt.tz_convert("America/Chicago").': shifted,
        }
        if found := [sentence for sentence, applies in sentences.items() if applies]:
            warn(f"{' '.join(found)} Those rows' predictions are less sure.")

    def _covers(self, date: Date, days: np.ndarray) -> np.ndarray:
        """Which days lie in a part of the year that the training period includes."""
        ends = self.extents[self.position(date.name)].ends if self.extents else None
        if ends is None:
            return np.ones(len(days), bool)
        first, last = ends[0] - 1, ends[1] + 1  # they are rounded
        return (days - first) % YEAR <= last - first

    def _table(self, data: Table) -> pd.DataFrame:
        if isinstance(data, str | os.PathLike):
            return self.read_file(data).table
        if self._is_one_record(data):
            return as_frame(data.to_frame().T.infer_objects())
        if is_bare(data):
            return self._by_position(as_frame(self._two_dimensional(data)))
        is_numbered = isinstance(data, pd.DataFrame) and isinstance(data.columns, pd.RangeIndex)
        if is_numbered and not any(name.isdigit() for name in self.columns):
            return self._by_position(as_frame(data))
        return as_frame(data)

    def _is_one_record(self, data: Table) -> bool:
        if not isinstance(data, pd.Series) or data.index.inferred_type != "string":
            return False
        return self.columns[0] in Names(data.index)

    def _two_dimensional(self, data: Table) -> Table:
        """A flat array is the one column of a model that has one, and otherwise one row."""
        array = np.asarray(data, object if isinstance(data, list | tuple) else None)
        if array.ndim != 1:
            return data
        return array[:, None] if len(self.columns) == 1 else array[None, :]

    def _by_position(self, table: pd.DataFrame) -> pd.DataFrame:
        for names in (self.columns, self.offered):
            if len(names) == table.shape[1]:
                return table.set_axis(list(names), axis=1)
        raise DataError(
            f"The array has {table.shape[1]} columns, but the model needs {len(self.columns)}: "
            f"{listing(self.columns)}. Give those in that order, or a DataFrame with their names."
        )


@dataclass(frozen=True, eq=False)
class Predictors:
    """A table's parsed columns, in the order of `design.columns`, as `Encoder.read` gives them.

    If it has text columns, `design` is a copy of the model's that also holds the table's texts.
    """

    design: Design
    values: tuple[np.ndarray, ...]
    index: pd.Index

    def __len__(self) -> int:
        return len(self.values[0])

    def take(self, rows: np.ndarray | slice) -> "Predictors":
        """The rows at the given positions, in a slice, or under a Boolean mask."""
        return Predictors(self.design, tuple(values[rows] for values in self.values), self.index[rows])

    def column(self, name: str) -> np.ndarray:
        """One column's parsed values."""
        return self.values[self.design.position(name)]

    def compute(self, feature: Feature, rows: slice = slice(None)) -> np.ndarray:
        """A feature's parts, (parts, rows)."""
        position = self.design.position(feature.column)
        return self.design.encoders[position].compute(feature, self.values[position][rows])

    def replace(self, name: str, values: ArrayLike) -> "Predictors":
        """The same rows with other parsed values, or one for all, in a column. The other columns are not copied."""
        columns = list(self.values)
        position = self.design.position(name)
        columns[position] = np.broadcast_to(np.asarray(values, columns[position].dtype), len(self))
        return replace(self, values=tuple(columns))

    @cached_property
    def offset(self) -> np.ndarray | None:
        """The sum of the formula's offsets in each row, or None if it has none."""
        if not self.design.offsets:
            return None
        total = np.zeros(len(self))
        for variable in self.design.offsets:
            total += transform(self.column(variable.name), variable.function)
            if np.isnan(total).any():
                raise DataError(
                    f"The offset {variable.name!r} is missing in the row with index "
                    f"{self.index[np.isnan(total).argmax()]}. An offset cannot be guessed: fill it in, or drop the row."
                )
        return total
