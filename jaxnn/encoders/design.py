"""The structure of a model's inputs and outputs, learned from a formula and a table, and applied to any table."""

import os
import warnings
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxnn.encoders.columns import Column, learn_column
from jaxnn.encoders.identifiers import reason_to_skip
from jaxnn.encoders.inputs import Part, lay_out
from jaxnn.errors import DataError, FormulaError, JaxnnWarning, SettingError
from jaxnn.tables.formula import Formula, Term, Variable, parse, quote
from jaxnn.tables.frames import Names, as_frame, is_bare, listing
from jaxnn.tables.levels import spelling
from jaxnn.tables.quantities import other_gaps, require_domain, transform
from jaxnn.tables.response import Response, learn_response, require_variation


@dataclass(frozen=True)
class Design:
    """What every fold of a model shares: the columns, their levels, and how they make the network's inputs.

    Input j is the product of `parts[i] for i in inputs[j]`. `candidates` names all of the training table's columns but
    the responses, and `missing` the user's own spellings of a gap.
    """

    formula: str
    response: Response
    columns: tuple[Column, ...]
    offsets: tuple[Variable, ...]
    parts: tuple[Part, ...]
    inputs: tuple[tuple[int, ...], ...]
    left_out: tuple[tuple[str, str], ...]
    candidates: tuple[str, ...]
    missing: tuple[str, ...]

    @property
    def input_names(self) -> tuple[str, ...]:
        """A name for each of the network's inputs, such as `log(area)`, `town[Ayr]` or `missing(age)`."""
        outputs = [spelling(c) for c in self.response.classes[-self.response.outputs :]] or self.response.names
        names = [part.name(self.columns[part.column], outputs) for part in self.parts]
        return tuple(":".join(names[i] for i in product) for product in self.inputs)

    def position(self, name: str) -> int:
        """Where in `columns` the column called `name` is."""
        used = [column.name for column in self.columns]
        if name in used:
            return used.index(name)
        if str(name) not in Names(used):
            raise DataError(f"The model does not use a column {name!r}. It uses {listing(used)}.")
        return used.index(Names(used).find(str(name)))

    def predictors(self, data: Any, warn: bool = True) -> "Predictors":
        """Parse the columns that the model uses. Frames are matched by name, and bare arrays by position."""
        table = self._table(data)
        names = Names(table.columns)
        absent = [column.name for column in self.columns if column.name not in names]
        if len(absent) > 1:
            raise DataError(f"The table lacks the columns {listing(absent)}, which the model needs.")
        cells = [table[names.find(column.name)] for column in self.columns]
        read = [column.read(c) for column, c in zip(self.columns, cells, strict=True)]
        functions = [(part.column, part.kind) for part in self.parts if part.is_number]
        for j, function in [*functions, *((self.position(offset.name), offset.function) for offset in self.offsets)]:
            require_domain(cells[j], read[j][0], function)
        unseen = [f"{listing(new)} in {c.name!r}" for c, (_, new) in zip(self.columns, read, strict=True) if new]
        if unseen and warn:
            message = f"Levels not seen in training count as the average level: {'; '.join(unseen)}."
            warnings.warn(message, JaxnnWarning, stacklevel=2)
        # A frame may be stored row by row, and every fold would then read its columns slowly.
        return Predictors(self, tuple(np.ascontiguousarray(values) for values, _ in read), table.index)

    def targets(self, data: Any) -> tuple[np.ndarray, np.ndarray]:
        """The responses as float64 (rows, outputs), with indicators for classes, and which rows have a response."""
        return self.response.read(self.frame(data), self.missing)

    def frame(self, data: Any) -> pd.DataFrame:
        """A table that may hold the response too, with its columns under their own names."""
        return self.read_file(data, with_response=True)[0] if isinstance(data, str | os.PathLike) else as_frame(data)

    def read_file(self, path: Any, with_response: bool = False, **options: Any) -> tuple[pd.DataFrame, pd.DataFrame]:
        """A file's table, and its cells as typed. What was text in training stays text, so level 1.10 is not 1.1."""
        from jaxnn.files.read import read_with_cells  # the readers of files are slow to import

        levels = {column.name: column.levels for column in self.columns}
        if with_response:
            levels |= {variable.name: self.response.classes for variable in self.response.variables}
        texts = [name for name, labels in levels.items() if any(isinstance(label, str) for label in labels)]
        options["missing"] = [*self.missing, *options.get("missing", ())]
        return read_with_cells(path, columns=list(levels), categories=texts, **options)

    def _table(self, data: Any) -> pd.DataFrame:
        if isinstance(data, str | os.PathLike):
            return self.read_file(data)[0]
        used = [column.name for column in self.columns]
        if isinstance(data, pd.Series) and data.index.inferred_type == "string" and used[0] in Names(data.index):
            return as_frame(data.to_frame().T.infer_objects())
        if is_bare(data) and (flat := np.asarray(data, object if isinstance(data, list | tuple) else None)).ndim == 1:
            data = flat[:, None] if len(used) == 1 else flat[None, :]
        table = as_frame(data)
        is_numbered = isinstance(data, pd.DataFrame) and isinstance(data.columns, pd.RangeIndex)
        if not (is_bare(data) or (is_numbered and not any(name.isdigit() for name in used))):
            return table
        for names in (used, self.candidates):
            if len(names) == table.shape[1]:
                return table.set_axis(list(names), axis=1)
        raise DataError(
            f"The array has {table.shape[1]} columns, but the model needs {len(used)}: {listing(used)}. "
            "Give those in that order, or a DataFrame with their names."
        )


@dataclass(frozen=True, eq=False)
class Predictors:
    """A table's parsed columns, in the order of `design.columns`, as `Column.read` gives them."""

    design: Design
    values: tuple[np.ndarray, ...]
    index: pd.Index

    def __len__(self) -> int:
        return len(self.index)

    def take(self, rows: Any) -> "Predictors":
        """The rows at the given positions, in a slice, or under a Boolean mask."""
        return Predictors(self.design, tuple(values[rows] for values in self.values), self.index[rows])

    def column(self, name: str) -> np.ndarray:
        """One column's parsed values."""
        return self.values[self.design.position(name)]

    def replace(self, name: str, values: Any) -> "Predictors":
        """The same rows with other parsed values, or one for all, in a column. The other columns are not copied."""
        j = self.design.position(name)
        values = np.broadcast_to(np.asarray(values, self.values[j].dtype), len(self))
        return replace(self, values=(*self.values[:j], values, *self.values[j + 1 :]))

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


def learn_design(
    formula: str | Formula,
    table: Any,
    *,
    task: str | None = None,
    reserved: Collection[str] = (),
    missing: str | Iterable[str] | None = None,
    max_indicators: int = 200,
) -> Design:
    """Learn the structure from the rows of `table` that have a response.

    `reserved` names the columns of weights and groups, which `.` leaves out. `missing` names further spellings of a
    gap in text. A column with more than `max_indicators` levels has indicators for that many, and its mean response.
    """
    formula = formula if isinstance(formula, Formula) else parse(formula)
    table, gaps = as_frame(table), other_gaps(missing)
    if not len(table):
        raise DataError("The table has no rows.")
    names = Names(table.columns, FormulaError)

    def find(name: str) -> str:
        if name in ("0", "1") and name not in names:
            raise FormulaError(f"A network always has its biases, so the formula takes no {name}. Name only columns.")
        return names.find(name)

    response = learn_response(tuple(replace(v, name=find(v.name)) for v in formula.responses), table, task, gaps)
    y, known = response.read(table, gaps)
    require_variation(response, y[known])
    offsets = tuple(replace(v, name=find(v.name)) for v in formula.offsets)
    if offsets and (len(response.classes) > 2 or any(offset.function == "factor" for offset in offsets)):
        raise FormulaError(
            "An offset is a number that is added to a numeric response, or to the log odds of two classes."
        )

    responses = {variable.name for variable in response.variables}
    candidates = tuple(name for name in table.columns if name not in responses)
    offered = [name for name in candidates if formula.has_dot and all(name != offset.name for offset in offsets)]
    skipped = _skipped(table, [find(name) for name in offered], known, {find(str(name)) for name in reserved}, gaps)
    terms = _merge_factors(formula.terms([name for name in offered if name not in skipped], find))
    variables = [*dict.fromkeys(variable for term in terms for variable in term), *offsets]
    used = dict.fromkeys(variable.name for variable in variables)
    if formula.has_dot:  # so that a bare array has the table's own order
        used = {name: None for name in table.columns if name in used}
    left_out = tuple((name, reason) for name, reason in skipped.items() if name not in used)
    _require_predictors(terms, responses, left_out)

    factors = {variable.name for variable in variables if variable.function == "factor"}
    numbers = {variable.name for variable in variables if variable.function in ("log", "sqrt") or variable in offsets}
    if both := factors & numbers:
        raise FormulaError(f"{min(both)!r} is used both as a factor and as a number. Copy the column to use it twice.")
    kinds = dict.fromkeys(factors, "category") | dict.fromkeys(numbers, "number")
    columns, values = zip(*(learn_column(table[name], known, kinds.get(name), gaps) for name in used), strict=True)
    if not isinstance(max_indicators, int) or max_indicators < 1:
        raise SettingError(f"max_indicators={max_indicators!r} cannot be: give a whole number of at least 1.")
    parts, inputs = lay_out(terms, columns, values, response.outputs, max_indicators)
    return Design(formula.text, response, columns, offsets, parts, inputs, left_out, candidates, gaps)


def _skipped(
    table: pd.DataFrame, offered: list[str], known: np.ndarray, reserved: set[str], missing: tuple[str, ...]
) -> dict[str, str]:
    """The columns that `.` leaves out, each with its reason."""
    rivals = set(offered) - reserved
    reasons = {
        name: "holds the weights or groups" if name in reserved else reason_to_skip(table[name], known, rivals, missing)
        for name in offered
    }
    return {name: reason for name, reason in reasons.items() if reason}


def _merge_factors(terms: tuple[Term, ...]) -> tuple[Term, ...]:
    """A column that is a factor anywhere is one everywhere, so that `. + factor(code)` does not count it twice."""
    factors = {Variable(v.name): v for term in terms for v in term if v.function == "factor"}
    merged = [tuple(dict.fromkeys(factors.get(variable, variable) for variable in term)) for term in terms]
    return tuple({frozenset(term): term for term in merged}.values())


def _require_predictors(terms: tuple[Term, ...], responses: set[str], left_out: tuple[tuple[str, str], ...]) -> None:
    if both := responses & {variable.name for term in terms for variable in term}:
        raise FormulaError(f"{min(both)!r} is both a response and a predictor. Take it off the right side.")
    if not terms:
        hints = "".join(f" {name!r} {reason}: write + {quote(name)} to keep it." for name, reason in left_out[:5])
        raise FormulaError(f"The formula leaves no column to predict from.{hints}")
