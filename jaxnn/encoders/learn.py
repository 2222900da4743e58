"""Learns a `Design` from a formula and the training table."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from jaxnn.encoders import recognise
from jaxnn.encoders.category import Category
from jaxnn.encoders.design import Design
from jaxnn.encoders.encoder import Encoder
from jaxnn.encoders.identifiers import reason_to_skip
from jaxnn.encoders.number import Number
from jaxnn.errors import DataError, FormulaError
from jaxnn.files.conventions import OPEN, conventions_of
from jaxnn.files.missing import other_gaps
from jaxnn.tables.formula import Formula, Term, Variable, quote
from jaxnn.tables.frames import Names, Table, as_frame
from jaxnn.tables.grammar import parse
from jaxnn.tables.quantities import Notation
from jaxnn.tables.response import learn_response, require_variation


def learn_design(
    formula: str | Formula,
    data: Table,
    *,
    task: str | None = None,
    reserved: Mapping[str, str] | None = None,
    missing: str | Iterable[object] | None = None,
) -> Design:
    """Learns from the rows of `data` that have a response.

    `reserved` has further columns for `.` to leave out, each with its reason. `missing` names further spellings of a
    gap in text.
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
    offsets = as_in_table(formula.offsets)
    is_unordered = len(response.classes) > 2 and response.form is None
    if offsets and (is_unordered or any(offset.function == "factor" for offset in offsets)):
        raise FormulaError(
            "An offset is a number that is added to a numeric response, or to the log odds of two or ordered classes."
        )

    responses = {variable.name for variable in response.variables}
    offered = tuple(name for name in table.columns if name not in responses)
    in_offsets = {offset.name for offset in offsets}
    dot = [find(name) for name in offered if formula.has_dot and name not in in_offsets]
    skipped = _skipped(table, dot, known, {find(name): what for name, what in (reserved or {}).items()}, gaps)
    terms = _merge_factors(formula.terms([name for name in dot if name not in skipped], find))
    variables = [*dict.fromkeys(variable for term in terms for variable in term), *offsets]
    used = dict.fromkeys(variable.name for variable in variables)
    if formula.has_dot:  # so that a bare array has the table's own order
        used = {name: None for name in table.columns if name in used}
    left_out = tuple((name, reason) for name, reason in skipped.items() if name not in used)
    _require_predictors(terms, responses, left_out)

    factors = {variable.name for variable in variables if variable.function == "factor"}
    numbers = {variable.name for variable in variables if variable.function in ("log", "sqrt")} | in_offsets
    if both := factors & numbers:
        raise FormulaError(f"{min(both)!r} is used both as a factor and as a number. Copy the column to use it twice.")

    def encoder(name: str) -> Encoder:
        if name in factors:
            return Category.learn(table[name], known, gaps)
        found = recognise(table[name], known, gaps)
        if name in numbers and not isinstance(found, Number):
            found = Number(name, Notation(gaps))  # which reads codes such as 007, and names a cell that is no number
        conventions = found.notation.conventions.otherwise(settled.get(name, OPEN))
        return replace(found, notation=replace(found.notation, conventions=conventions))

    return Design(formula.text, response, tuple(map(encoder, used)), terms, offsets, left_out, offered, gaps)


def _skipped(
    table: pd.DataFrame, dot: Sequence[str], known: np.ndarray, reserved: dict[str, str], missing: tuple[str, ...]
) -> dict[str, str]:
    """The columns that `.` leaves out, each with its reason."""
    rivals = set(dot) - set(reserved)
    reasons = {name: reserved.get(name) or reason_to_skip(table[name], known, rivals, missing) for name in dot}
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
