"""`Design`: the columns, terms and response that a formula makes of a training table, as R's model frame has them.

`learn_design` makes one. It then parses any table in the same way, to `Predictors`.
"""

import itertools
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jaxnn._utils.messages import listing, warn
from jaxnn.data.columns import Notation, RowValues, has_zones, may_have_changed, read_weights, require_domain, transform
from jaxnn.data.formula import Formula, Term, Variable, parse, quote
from jaxnn.data.frames import Names, Table, as_frame, is_bare
from jaxnn.data.levels import UNSEEN, labels_of
from jaxnn.data.target import Response, learn_response, require_variation
from jaxnn.errors import DataError, FormulaError
from jaxnn.features import recognise
from jaxnn.features.base import Encoder, Feature
from jaxnn.features.categorical import Category
from jaxnn.features.datetime import YEAR, Date
from jaxnn.features.numeric import Extent, Number, TopCoded
from jaxnn.features.text import Text
from jaxnn.io.conventions import MISSING, OPEN, conventions_of, fold_case, other_gaps
from jaxnn.io.timezones import as_tzinfo

if TYPE_CHECKING:
    from jaxnn.io.read import Reading


_UNNAMED = re.compile(r"|unnamed: \d+(\.\d+)?|\.\.\.\d+|_duplicated_\d+|__index_level_\d+__|level_0|row.?names?")
_THINGS = (
    "row|obs|observation|case|record|sample|serial|entry|line|seq|sequence|order|item|"
    "subject|patient|participant|respondent|person|student|employee|customer|client|user|member|account|passenger"
)
# These name an identifier, whatever gaps its numbers have.
_IDENTIFIER = re.compile(
    rf"(.* )?(id|uid|uuid|guid)( \d+)?|id .*|p ?id|row|index|idx|({_THINGS}) ?(id|no|nr|num|number|index|idx|key|code)"
)
# These name words that identify a person or a place, however much like text they look.
_PERSONAL = re.compile(
    r"(full|first|last|customer|client|patient|person|employee|user) ?name|(.* )?(address|addr|street)( line)?( ?\d)?"
)
# These may also name a measurement, so the numbers must look like a count.
_COUNTER = re.compile(rf"no|nr|num|number|key|(s|sl|sr) ?no|{_THINGS}")
_SPARSEST_COUNT = 20
# Names with a few namesakes, and sparse notes, are free text too. As levels they would be copied into the model file.
_NEARLY_ALL = 0.95
_MANY_TEXTS = 20
_MIN_ROWS_TO_TEST_ORDER = 20
_MAX_SHARE_OF_RUNS = 0.15  # of those that chance gives
_MIN_IRREGULARITY = 0.38  # of neighbouring steps a and b, the mean |a − b| / (a + b): 0.5 for a sorted sample
_KINDS = ("factor", "text")  # the formula's functions that settle a column's kind
_MAX_SMALL_FACTOR = 30  # levels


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


def reason_to_skip(
    cells: pd.Series,
    rows: np.ndarray,
    rivals: Collection[str],
    missing: tuple[str, ...],
    y: np.ndarray | None = None,
    recognised: Callable[[str], Encoder] | None = None,
) -> str | None:
    """Say why `.` leaves a column out, or give None. `rivals` names all that `.` might stand for.

    The training `rows` may have been shuffled, subset or in part repeated, so a row number need not be in order, nor
    in an unbroken run. `y` has their responses, by which a row number of any name is found in a sorted table.
    `recognised` gives a column's encoder, if the caller needs that too.
    """
    name = str(cells.name)
    is_unnamed = bool(_UNNAMED.fullmatch(name.strip().lower()))
    is_identifier = is_unnamed or bool(_IDENTIFIER.fullmatch(_words(name)))
    may_count = is_identifier or _may_be_counter(name, rivals)
    if cells.dtype.kind in "iuf" and not may_count and not missing:  # the usual case, which needs no parsing
        values = cells.to_numpy(float, na_value=np.nan)[rows]
        if np.isnan(values).all():
            return "is empty"
        return "numbers the rows" if y is not None and _numbers_sorted_rows(values, y) else None
    try:
        encoder = recognised(name) if recognised else recognise(cells, rows, missing)
        values = encoder.read(cells)[rows]
    except DataError:  # raised again if the formula keeps the column
        return "names the rows" if is_identifier and 2 * cells.dropna().astype(str).nunique() > len(cells) else None
    gaps = ~encoder.is_known(values)
    if gaps.all():
        return "is empty"
    if y is not None and isinstance(encoder, Number) and _numbers_sorted_rows(values, y):
        return "numbers the rows"
    if isinstance(encoder, Text) and 2 * len(pd.unique(values[~gaps])) > (~gaps).sum():
        return "names the rows" if is_unnamed or is_identifier or _PERSONAL.fullmatch(_words(name)) else None
    if not encoder.may_identify or encoder.is_boolean or not (may_count or encoder.levels):
        return None
    values = values[~gaps]
    different = len(pd.unique(values))
    if different <= max(len(values) / 2, 2):
        return None
    if is_unnamed and (encoder.levels or np.all(values % 1 == 0)):
        return "holds the row names"
    if encoder.levels:
        if different == len(values) > len(gaps) / 2:
            return "is different in every row"
        if different >= max(_NEARLY_ALL * len(values), _MANY_TEXTS):
            return "is different in nearly every row that has it"
        return "names the rows" if is_identifier else None
    is_count = different == len(values) and values.min() >= 0 and np.ptp(values) <= _SPARSEST_COUNT * len(values)
    return "numbers the rows" if np.all(values % 1 == 0) and (is_identifier or is_count) else None


def names_entities(name: str) -> bool:
    """Whether a column's name, such as patient_id or Subject, suggests that it says whose row each one is."""
    return bool(_IDENTIFIER.fullmatch(_words(name)) or _COUNTER.fullmatch(_words(name)))


def _numbers_sorted_rows(values: np.ndarray, y: np.ndarray) -> bool:
    """Whether a column counts the rows of a table that was sorted by its response.

    By its values alone, such a column cannot be told from a year. What gives it away is a response that comes in a
    few runs, or rises with no exception and yet in steps as irregular as those of a sorted sample.
    """
    is_known = np.isfinite(values)
    values = values[is_known]
    if len(values) < _MIN_ROWS_TO_TEST_ORDER or (values != np.floor(values)).any():
        return False
    distinct, firsts = np.unique(values, return_index=True)
    if len(distinct) < len(values):
        return False
    is_in_row_order = abs(np.sign(np.diff(firsts)).sum()) >= _NEARLY_ALL * (len(values) - 1)
    # So many measurements in so short a range would have a tie, as birthdays do.
    is_too_dense = np.ptp(distinct) <= len(values) * min(len(values) / 10, _SPARSEST_COUNT)
    if not (is_in_row_order or is_too_dense):
        return False
    y = y[is_known][firsts]
    # The Wald-Wolfowitz runs test, against the number of changes that a random order would give.
    shares = np.unique(y, axis=0, return_counts=True)[1] / len(y)
    changes = np.diff(y, axis=0).any(1).sum()
    if 0 < changes <= _MAX_SHARE_OF_RUNS * len(y) * (1 - shares @ shares):
        return True
    slopes = np.diff(y[:, 0]) / np.diff(distinct)
    if not changes or abs(np.sign(slopes).sum()) < _NEARLY_ALL * changes:
        return False
    sums = np.abs(slopes[1:]) + np.abs(slopes[:-1])
    return bool(np.mean(np.abs(np.diff(slopes))[sums > 0] / sums[sums > 0]) > _MIN_IRREGULARITY)


def _words(name: str) -> str:
    """A name in lower case, with one space between words: customerID and customer_id give "customer id"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return " ".join(re.findall(r"[^\W_]+", spaced.lower()))


def _may_be_counter(name: str, rivals: Collection[str]) -> bool:
    if name in ("X", "X.1"):  # R's read.csv calls the unnamed column X. Alone, or beside a Y, an X is a measurement.
        return len(rivals) > 1 and "Y" not in rivals
    return name.strip() == "#" or bool(_COUNTER.fullmatch(_words(name)))


def learn_design(
    formula: str | Formula,
    data: Table,
    *,
    task: str | None = None,
    reserved: Mapping[str, str] | None = None,
    missing: str | Iterable[object] | None = None,
    weights: RowValues | None = None,
    wanted: Collection[str] = (),
    keeps_rare_levels: bool = False,
) -> Design:
    """Learns the design from the rows of `data` that have a response and a positive weight.

    Args:
        formula: The formula, as text or parsed.
        data: The training table.
        task: "classification" or "regression", if it is not to be inferred.
        reserved: Further columns for `.` to leave out, each with its reason.
        missing: Further spellings of a gap.
        weights: The weights of the rows.
        wanted: Columns that settings such as `time` name, which the response's order must not make row numbers.
        keeps_rare_levels: Whether to keep a level that a single row holds. Only `text()` then makes a column text.
    """
    if not isinstance(formula, Formula):
        formula = parse(formula)
    table = as_frame(data)
    gaps = other_gaps(missing)
    if not len(table):
        raise DataError("The table has no rows.")
    names = Names(table.columns, FormulaError)

    def find(name: str) -> str:
        if name in ("0", "1") and name not in names:
            raise FormulaError(f"A network always has its biases, so the formula takes no {name}. Name only columns.")
        return names.find(name)

    def as_in_table(variables: Iterable[Variable]) -> tuple[Variable, ...]:
        return tuple(replace(variable, name=find(variable.name)) for variable in variables)

    response = learn_response(as_in_table(formula.responses), table, task, gaps, formula.form, formula.grades)
    settled = conventions_of(table)
    response = replace(response, conventions=tuple(settled.get(v.name, OPEN) for v in response.variables))
    y, known = response.read(table, gaps)
    require_variation(response, y[known])
    row_weights = np.zeros(len(table))
    row_weights[known] = read_weights(weights, table, known)
    trains = row_weights > 0
    offsets = tuple(dict.fromkeys(as_in_table(formula.offsets)))
    is_unordered = len(response.classes) > 2 and response.form is None
    if offsets and (is_unordered or any(offset.function in _KINDS for offset in offsets)):
        raise FormulaError(
            "An offset is a number that is added to a numeric response, or to the log odds of two or ordered classes."
        )

    responses = {variable.name for variable in response.variables}
    offered = tuple(name for name in table.columns if name not in responses)
    in_offsets = {offset.name for offset in offsets}
    dot = [find(name) for name in offered if formula.has_dot and name not in in_offsets]
    reasons = {find(name): reason for name, reason in (reserved or {}).items()}
    rivals = set(dot) - set(reasons)
    recognised = cache(lambda name: recognise(table[name], trains, gaps))
    for name in dot:
        # The only predictor is kept: there, a response that follows its order is what the user asks about.
        tested_y = y[trains] if len(rivals) > 1 and name not in Names(wanted) else None
        if name not in reasons and (reason := reason_to_skip(table[name], trains, rivals, gaps, tested_y, recognised)):
            reasons[name] = reason
    skipped = {name: reasons[name] for name in dot if name in reasons}
    terms = _merge_factors(formula.terms([name for name in dot if name not in skipped], find))
    if both := responses & {variable.name for term in terms for variable in term}:
        raise FormulaError(f"{min(both)!r} is both a response and a predictor. Take it off the right side.")

    encoders = _learn_encoders(terms, offsets, table, trains, gaps, recognised)
    if keeps_rare_levels:
        declared = {variable.name for term in terms for variable in term if variable.function == "text"}
        found = [name for name, encoder in encoders.items() if isinstance(encoder, Text) and name not in declared]
        encoders |= {name: Category.learn(table[name], trains, gaps) for name in found}
    if texts := [encoder for encoder in encoders.values() if isinstance(encoder, Text)]:
        encoders |= {text.name: text.with_vocabulary(table[text.name], trains, len(texts)) for text in texts}
    skipped = {name: reason for name, reason in skipped.items() if name not in encoders}
    if not keeps_rare_levels:
        declared = {variable.name for term in terms for variable in term if variable.function == "factor"}
        if trains.sum() <= _MAX_SMALL_FACTOR:  # in a textbook's table, a level may well have one row
            declared |= {variable.name for term in formula.terms([], find) for variable in term}
        if response.form == "cbind":
            row_weights *= y[:, 1]
        for name, encoder in encoders.items():
            if isinstance(encoder, Category):
                encoders[name] = _without_rare_levels(encoder, table[name], row_weights, name in declared)
        emptied = [
            name for name, one in encoders.items() if isinstance(one, Category) and one.rare_rows and not one.levels
        ]
        skipped |= dict.fromkeys(emptied, "has no value that repeats")
        terms = tuple(term for term in terms if not any(variable.name in emptied for variable in term))
        if emptied and not terms:
            raise FormulaError(f"No value of {listing(emptied)} is in more than one row, so there is nothing to learn.")
    if not terms:
        _refuse_no_predictors(skipped, table)

    used = dict.fromkeys(variable.name for variable in itertools.chain(*terms, offsets))
    if formula.has_dot:  # so that a bare array has the table's own order
        used = {name: None for name in table.columns if name in used}
    kept = tuple(encoders[name] for name in used)
    return Design(formula.text, response, kept, terms, offsets, tuple(skipped.items()), offered, gaps)


def _learn_encoders(
    terms: Sequence[Term],
    offsets: Sequence[Variable],
    table: pd.DataFrame,
    rows: np.ndarray,
    missing: tuple[str, ...],
    recognised: Callable[[str], Encoder],
) -> dict[str, Encoder]:
    variables = list(itertools.chain(*terms, offsets))
    factors = {variable.name for variable in variables if variable.function == "factor"}
    numbers = {variable.name for variable in variables if variable.function in ("log", "sqrt") or variable in offsets}
    if both := factors & numbers:
        raise FormulaError(f"{min(both)!r} is used both as a factor and as a number. Copy the column to use it twice.")
    texts = {variable.name for variable in variables if variable.function == "text"}
    if both := texts & (factors | numbers):
        raise FormulaError(f"{min(both)!r} is used both as text and otherwise. Copy the column to use it twice.")
    settled = conventions_of(table)

    def learn(name: str) -> Encoder:
        if name in texts:
            return Text(name, Notation(missing))
        if name in factors:
            return Category.learn(table[name], rows, missing)
        found = recognised(name)
        if name in numbers and not isinstance(found, Number):
            found = Number(name, Notation(missing))  # which reads codes such as 007, and names a cell that is no number
        conventions = found.notation.conventions.otherwise(settled.get(name, OPEN))
        return replace(found, notation=replace(found.notation, conventions=conventions))

    return {name: learn(name) for name in dict.fromkeys(variable.name for variable in variables)}


def _without_rare_levels(encoder: Category, cells: pd.Series, weights: np.ndarray, is_declared: bool) -> Category:
    """A small factor that was declared as one keeps all its levels, as in a textbook's fit."""
    is_small = len(encoder.levels) <= _MAX_SMALL_FACTOR
    if is_small and (is_declared or encoder.is_boolean or isinstance(cells.dtype, pd.CategoricalDtype)):
        return encoder
    # A small factor's level may have one row in a frequency table. Among many levels, such a row may be one person.
    are_frequencies = is_small and not (weights % 1).any()
    copies = weights if are_frequencies else weights > 0
    codes = encoder.read(cells)
    kept = encoder.without_rare_levels(np.bincount(codes[codes >= 0], copies[codes >= 0], len(encoder.levels)))
    has_words = any(" " in level for level in map(str, kept.levels))
    if has_words and not is_declared and kept.rare_rows >= max(_NEARLY_ALL * len(cells), _MANY_TEXTS):
        warn(
            f"{encoder.name!r} is different in nearly every row, so as categories it can teach next to nothing. "
            f"To learn from its words, write text({quote(encoder.name)})."
        )
    return kept


def _merge_factors(terms: tuple[Term, ...]) -> tuple[Term, ...]:
    """A column that is a factor or text anywhere is so everywhere: `. + factor(code)` does not count it twice."""
    factors = {Variable(v.name): v for term in terms for v in term if v.function in _KINDS}
    merged = [tuple(dict.fromkeys(factors.get(variable, variable) for variable in term)) for term in terms]
    return tuple({frozenset(term): term for term in merged}.values())


def _refuse_no_predictors(skipped: Mapping[str, str], table: pd.DataFrame) -> NoReturn:
    hints = "".join(
        f" {name!r} {reason}: write + {quote(name)} to keep it." for name, reason in list(skipped.items())[:5]
    )
    if worded := [name for name in skipped if pd.api.types.is_string_dtype(table[name].dtype)]:
        hints += f" To learn from a column's words, write text({quote(worded[0])})."
    raise FormulaError(f"The formula leaves no column to predict from.{hints}")


def read_training_file(
    source: str | os.PathLike[str], formula: str, others: Collection[object] = (), **options: Any
) -> pd.DataFrame:
    """Reads the columns that a formula needs, and those named in `others`. An unused column may be ambiguous."""
    from jaxnn.io.read import read_file  # the readers of files are slow to import
    from jaxnn.io.source import ReadOptions

    parsed = parse(formula)
    variables = list(itertools.chain(parsed.responses, parsed.offsets, *parsed.terms([], str)))
    used = [variable.name for variable in variables] + [name for name in others if isinstance(name, str)]
    reading = read_file(source, ReadOptions(**options), columns=None if parsed.has_dot else used)
    table = reading.table
    factors = {fold_case(variable.name) for variable in variables if variable.function in _KINDS}
    numbered = [name for name in table if fold_case(name) in factors and table[name].dtype.kind == "f"]
    # Dates, and numbers among words, were respelled. New files give a factor's cells as they are typed.
    respelled = [
        name for name in conventions_of(table) if fold_case(name) in factors and table[name].dtype.kind in "MO"
    ]
    cells = reading.cells() if numbered or respelled else table
    for name in respelled:
        table[name] = cells[name].astype(str).str.strip().where(table[name].notna())
    for name in numbered:
        typed = cells[name].astype(str).str.strip().str.replace(r"\.0+$", "", regex=True).where(table[name].notna())
        if typed.nunique() > table[name].nunique():  # as numbers, the codes 1.1 and 1.10 would be one
            table[name] = typed
    return table
