"""The response, the left side of a formula: its task, its classes, and its values as numeric targets.

Three forms are special: `ordered(grade)`, `cbind(successes, failures)` and `Surv(time, event)`.
"""

import operator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jaxnn._utils.messages import listing, warn
from jaxnn.data.columns import Notation, locate, parse_column, read_quantities, require_domain, transform
from jaxnn.data.formula import TOTAL, Variable, quote
from jaxnn.data.frames import Names
from jaxnn.data.levels import GAP, UNSEEN, Label, LevelReader, find_levels, has_order, spelling, trimmed
from jaxnn.errors import DataError, FormulaError, LimitError, SettingError
from jaxnn.io.conventions import OPEN, Conventions

CLASSIFICATION = "classification"
REGRESSION = "regression"
MAX_CLASSES = 1_000
MAX_GRADES = 200
_MAX_ONE_HOT_CELLS = 250_000_000  # rows × classes
_MAX_CODES = 10  # different whole numbers, up to which they may be class codes
_MAX_TEXT_CODES = 50  # the same for whole numbers that are stored as text
_YES = {"1", "true", "yes", "y"}
_NO = {"0", "false", "no", "n"}
_COMPARE = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


@dataclass(frozen=True)
class Response:
    """The response of a formula. `classes` is empty for a regression. Two classes have one output, for the second."""

    variables: tuple[Variable, ...]
    task: str
    classes: tuple[Label, ...] = ()
    conventions: tuple[Conventions, ...] = ()  # of each variable, if the training file settled any
    form: str | None = None  # "ordered", "cbind" or "Surv"

    @property
    def names(self) -> tuple[str, ...]:
        """A name for each response, such as `price` or `log(price)`."""
        if not self.is_pair:
            return tuple(variable.label for variable in self.variables)
        first, second = self.variables
        if self.is_censored:
            return (first.name,)
        trials = second.name if second.function == TOTAL else f"({first.name} + {second.name})"
        return (f"{first.name} / {trials}",)

    @property
    def is_censored(self) -> bool:
        """Whether the response is a right-censored time, which has no residuals."""
        return self.form == "Surv"

    @property
    def is_pair(self) -> bool:
        """Whether `read` gives one more column: the trials behind a share, or the event at a time."""
        return self.form in ("cbind", "Surv")

    @property
    def width(self) -> int:
        """The number of columns in a prediction."""
        return len(self.classes) if len(self.classes) > 2 else len(self.names)

    @property
    def output_labels(self) -> tuple[Label, ...]:
        """The class or response that each column of a prediction stands for."""
        return self.classes[-self.width :] or self.names

    @property
    def output_names(self) -> tuple[str, ...]:
        return tuple(map(spelling, self.output_labels))

    def labels(self, codes: ArrayLike) -> np.ndarray:
        """The classes at positions `codes`, in their own type."""
        types = {type(label) for label in self.classes}
        is_plain = len(types) == 1 and str not in types
        return np.array(self.classes, dtype=None if is_plain else object)[np.asarray(codes)]

    def codes(self, y: np.ndarray) -> np.ndarray:
        """The position in `classes` of each one-hot row."""
        return y.argmax(axis=1) if len(self.classes) > 2 else y[:, 0].astype(int)

    def _read_numbers(self, cells: list[pd.Series], notations: list[Notation]) -> np.ndarray:
        first, *others = self.variables
        if self.is_censored and others[0].comparison is None:
            y = np.column_stack([_numbers(first, cells[0], notations[0]), _read_events(cells[1], notations[1].missing)])
        else:
            y = np.column_stack(list(map(_numbers, self.variables, cells, notations)))
        if self.is_censored:
            _require_times(cells[0], y[:, 0])
        if self.form == "cbind":
            return _shares_and_trials(cells, y, second_is_total=others[0].function == TOTAL)
        return y

    def read(self, table: pd.DataFrame, missing: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
        """The targets, (rows, width), and which rows have them. The other rows hold zeros."""
        names = Names(table.columns)
        cells = [table[names.find(variable.name)] for variable in self.variables]
        if self.task == REGRESSION or self.variables[0].comparison:
            notations = [Notation(missing, one) for one in self.conventions or [OPEN] * len(cells)]
            y = self._read_numbers(cells, notations)
            known = ~np.isnan(y).any(axis=1)
            if self.classes and not self.classes[1]:  # the event is that the comparison fails
                y = 1 - y
            y[~known] = 0
            return y, known
        codes = LevelReader(self.classes, missing).read(cells[0])
        if (codes == UNSEEN).any():
            raise DataError(
                f"{locate(cells[0], np.argmax(codes == UNSEEN))}, a class not seen in training. "
                f"The classes are {listing(self.classes)}. Correct the cell, or drop the row."
            )
        output_codes = np.arange(len(self.classes))[-self.width :]
        return (codes[:, None] == output_codes).astype(float), codes != GAP


def learn_response(
    variables: tuple[Variable, ...],
    table: pd.DataFrame,
    task: str | None,
    missing: tuple[str, ...],
    form: str | None = None,
    grades: tuple[str, ...] = (),
) -> Response:
    """Infers the task and the classes. `variables` bear the table's own spelling of their columns."""
    if task not in (None, CLASSIFICATION, REGRESSION):
        raise SettingError(f'task={task!r} cannot be: give "classification" or "regression".')
    if len(set(variables)) < len(variables):
        raise FormulaError("The formula names a response twice. Name each one once.")
    first = variables[0]
    if form is not None:
        needed = CLASSIFICATION if form == "ordered" else REGRESSION
        if task not in (None, needed):
            raise SettingError(f"{form}() asks for a {needed}, but the task or loss is a {task}. Leave that out.")
        if form == "ordered":
            return _ordered(first, table[first.name], missing, grades)
        return Response(variables, needed, form=form)
    has_factor = any(variable.function == "factor" and not variable.comparison for variable in variables)
    if len(variables) > 1 and (has_factor or task == CLASSIFICATION):
        raise SettingError(
            "Several responses can only be regressed. Put the classes in one column, or fit a model for each."
        )
    if has_factor and task == REGRESSION:
        raise SettingError(
            f"factor({quote(first.name)}) asks for classification, but the task or loss is a regression."
        )
    is_transformed = first.function in ("log", "sqrt") and not first.comparison
    if is_transformed and task == CLASSIFICATION:
        raise SettingError(f"{first.label} cannot be classified. Name the column alone, or regress it.")
    if task == REGRESSION or len(variables) > 1 or is_transformed:
        return Response(variables, REGRESSION)
    if first.comparison:
        return Response(variables, CLASSIFICATION, (False, True))
    cells = table[first.name]
    is_declared = has_factor or task == CLASSIFICATION
    if not is_declared and cells.dtype.kind in "iuf" and cells.nunique() > _MAX_CODES + len(missing):
        return Response(variables, REGRESSION)
    codes, levels = find_levels(cells, missing)
    if not is_declared and not _holds_classes(cells, levels, int(np.sum(codes != GAP)), missing):
        return Response(variables, REGRESSION)
    max_classes = min(MAX_CLASSES, _MAX_ONE_HOT_CELLS // len(table))
    if len(levels) > max(max_classes, 2):
        raise LimitError(
            f"The response {first.name!r} has {len(levels):,} different values, and this table can have "
            f'{max_classes:,} classes. If it is a measurement, give task="regression"; otherwise merge its rare '
            "classes."
        )
    return Response(variables, CLASSIFICATION, levels)


def require_variation(response: Response, y: np.ndarray) -> None:
    """Refuses training targets from which nothing can be learned."""
    if not len(y):
        raise DataError(f"No row has a value for {listing(response.names)}, so there is nothing to learn from.")
    if response.is_censored and not y[:, 1].any():
        raise DataError(f"No row has the event {response.variables[1].label}, so there is nothing to learn from.")
    for name, values in zip(response.names, y.T, strict=False):
        if values.min() == values.max():
            value = response.classes[-int(values[0])] if response.classes else float(values[0])
            where = "its one row (one sample)" if len(y) == 1 else "every row"
            raise DataError(
                f"The response {name!r} has a single value, {value!r}, in {where}. "
                f"A model needs more than one {'class' if response.classes else 'value'} to learn from."
            )


def _ordered(variable: Variable, cells: pd.Series, missing: tuple[str, ...], grades: tuple[str, ...]) -> Response:
    """The response of `ordered()`, in the order of the listed `grades`, or else in the column's own."""
    _, levels = find_levels(cells, missing)
    if grades:
        ranks = [LevelReader(grades, ()).code(level) for level in levels]
        if min(ranks, default=0) < 0:
            raise DataError(f"{variable.name!r} holds {levels[np.argmin(ranks)]!r}, which ordered() does not list.")
        if unused := [grade for rank, grade in enumerate(grades) if rank not in ranks]:
            warn(f"No row of {variable.name!r} has {listing(unused, 'or')}, so the model leaves that grade out.")
        levels = tuple(levels[position] for position in np.argsort(ranks))
    elif not has_order(cells) and any(isinstance(level, str) for level in levels):
        parsed = parse_column(pd.Series(levels, name=cells.name), Notation(missing))
        if parsed.kind != "number":
            raise DataError(
                f"{variable.name!r} holds text, which has no order: {listing(levels)}. List the grades from the "
                f'lowest, as in ordered({quote(variable.name)}, "low", "middle", "high").'
            )
        levels = tuple(levels[position] for position in parsed.values.argsort())
    if len(levels) > MAX_GRADES:
        raise LimitError(
            f"{variable.name!r} has {len(levels):,} different values, and ordered() takes {MAX_GRADES}. "
            "Merge them, or regress the column as a number."
        )
    # Two classes have one cut, which is the usual model of two classes.
    return Response((variable,), CLASSIFICATION, levels, form="ordered" if len(levels) > 2 else None)


def _holds_classes(cells: pd.Series, levels: tuple[Label, ...], rows: int, missing: tuple[str, ...]) -> bool:
    """Whether a response holds classes and not numbers. Where it could be either, the user is asked to say."""
    parsed = parse_column(cells, Notation(missing))
    if parsed.kind == "date":
        raise DataError(f"The response {cells.name!r} holds dates. Predict a number, such as the days from a start.")
    if cells.dtype.kind == "m":
        return False
    is_text = any(isinstance(level, str) for level in levels)
    if parsed.kind == "text" or len(levels) <= (_MAX_CODES if is_text else 2):
        return True
    may_be_codes = len(levels) <= (_MAX_TEXT_CODES if is_text else _MAX_CODES) and rows >= 3 * len(levels)
    if may_be_codes and not np.any(parsed.values % 1 > 0):
        raise DataError(
            f"The response {cells.name!r} holds {len(levels)} whole numbers ({listing(levels)}), which may be "
            f'class codes or counts. For classes write factor({quote(str(cells.name))}) or give task="classification"; '
            'for numbers give task="regression".'
        )
    return False


def _numbers(variable: Variable, cells: pd.Series, notation: Notation) -> np.ndarray:
    """One response as numbers, with NaN where it is missing. A comparison gives 0 and 1."""
    if isinstance(variable.value, str):
        codes, levels = find_levels(cells, notation.missing)
        equal = np.array([trimmed(level) == variable.value.strip() for level in levels] + [False])[codes]
        return np.where(codes == GAP, np.nan, equal == (variable.comparison == "=="))
    values = read_quantities(cells, "number", notation)
    require_domain(cells, values, variable.function)
    values = transform(values, variable.function)
    if variable.comparison is None or variable.value is None:
        return values
    return np.where(np.isnan(values), np.nan, _COMPARE[variable.comparison](values, variable.value))


def _shares_and_trials(cells: list[pd.Series], counts: np.ndarray, second_is_total: bool) -> np.ndarray:
    """The share of successes and the trials, from the two counts of `cbind()`. Both are NaN without trials."""
    for column, values in zip(cells, counts.T, strict=True):
        if (is_wrong := (values < 0) | (values % 1 > 0)).any():
            raise DataError(
                f"{locate(column, is_wrong.argmax())}, but cbind() needs counts of successes and failures. "
                "For a share, make those counts; for several numeric responses, write a + b ~ x."
            )
    successes, others = counts.T
    trials = others if second_is_total else successes + others
    if (is_wrong := successes > trials).any():
        raise DataError(f"{locate(cells[0], is_wrong.argmax())}, which is more than {cells[1].name!r}.")
    trials = np.where(trials > 0, trials, np.nan)
    return np.column_stack([successes / trials, trials])


def _require_times(cells: pd.Series, times: np.ndarray) -> None:
    if (is_wrong := times < 0).any():
        raise DataError(
            f"{locate(cells, is_wrong.argmax())}, but Surv() needs times of zero or more. Correct the "
            'cell; a response that may be negative suits loss="squared", without Surv().'
        )


def _read_events(cells: pd.Series, missing: tuple[str, ...]) -> np.ndarray:
    """The event indicator of `Surv()`: 1 for an event, 0 for a censored time, and NaN where it is missing."""
    codes, levels = find_levels(cells, missing)
    texts = [trimmed(level).lower() for level in levels]
    if (is_wrong := np.array([text not in _YES | _NO for text in texts] + [False])[codes]).any():
        raise DataError(
            f"{locate(cells, is_wrong.argmax())}, but the event of Surv() must be yes or no: 1 or 0, or "
            f"True or False. Say which of {listing(levels)} is the event: Surv(time, {quote(str(cells.name))} == ...)."
        )
    return np.array([text in _YES for text in texts] + [np.nan], float)[codes]
