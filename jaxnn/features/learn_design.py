"""Reads a training table for a formula, and learns its `Design`."""

import itertools
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from jaxnn._utils.messages import listing, warn
from jaxnn.data.columns import Notation, RowValues, read_weights
from jaxnn.data.formula import Formula, Term, Variable, parse, quote
from jaxnn.data.frames import Names, Table, as_frame
from jaxnn.data.target import learn_response, require_variation
from jaxnn.errors import DataError, FormulaError
from jaxnn.features import recognise
from jaxnn.features.base import Encoder
from jaxnn.features.categorical import Category
from jaxnn.features.design import Design
from jaxnn.features.identifiers import MANY_TEXTS, NEARLY_ALL, reason_to_skip
from jaxnn.features.numeric import Number
from jaxnn.features.text import Text
from jaxnn.io.conventions import OPEN, conventions_of, fold_case, other_gaps

_KINDS = ("factor", "text")  # the formula's functions that settle a column's kind
_MAX_SMALL_FACTOR = 30  # levels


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
    if has_words and not is_declared and kept.rare_rows >= max(NEARLY_ALL * len(cells), MANY_TEXTS):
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
