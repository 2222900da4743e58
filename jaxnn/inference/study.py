"""`Study`: the rows that enter a contrast, with their treatment, subgroups, clusters and folds."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxnn._utils.messages import count, listing, some, warn
from jaxnn._utils.validation import is_number, refuse
from jaxnn.data.columns import transform
from jaxnn.data.formula import Term, Variable, parse, quote
from jaxnn.data.frames import Names, Table, as_frame
from jaxnn.data.levels import Label, find_levels, spelling
from jaxnn.data.splits import Fold, make_folds
from jaxnn.errors import DataError, FormulaError, SettingError
from jaxnn.families.regression import Absolute, Quantile
from jaxnn.families.survival import restricted_mean_pseudo_values
from jaxnn.features.dataset import Dataset
from jaxnn.features.design import Design, Predictors
from jaxnn.features.learn_design import read_training_file
from jaxnn.selection.settings import PER_ROW, Settings
from jaxnn.selection.setup import set_up, split_counts

MIN_UNITS = 2  # rows or groups at each level: one shows no variance
MIN_UNITS_FOR_SLOPE = 5  # an intercept and two calibrations are fitted beside it


class Subgroup(NamedTuple):
    """The rows with one value of `by`, or all rows."""

    label: Label | None
    rows: np.ndarray
    place: str  # for messages: " where sex is 'f'", or empty


@dataclass(frozen=True, eq=False)
class Study:
    """The rows that enter a contrast, with the response reduced to one number whose mean is compared."""

    table: pd.DataFrame
    predictors: Predictors
    column: Variable  # the treatment, as the formula has it
    levels: tuple[Label, ...]  # empty for a number
    treatment: np.ndarray  # each row's position among the levels, or its number
    by: str | None
    subgroups: list[Subgroup]
    y: np.ndarray  # a number, 0 or 1, a rate, a share of trials, or a pseudo-observation
    quantity: str  # the mean of y, in words
    until: float | None
    exposure: np.ndarray | None  # by which the response was divided
    fit_weights: np.ndarray  # the user's weights
    weights: np.ndarray  # `fit_weights` times the exposure or the trials
    clusters: np.ndarray  # a code for each row's group, or for the row itself
    folds: np.ndarray  # the fold that holds out each row

    @property
    def covariates(self) -> list[Term]:
        """The formula's terms without the column. An offset that is no exposure is adjusted for like any other."""
        design = self.predictors.design
        offsets = [(offset,) for offset in design.offsets if self.exposure is None]
        terms = (tuple(one for one in term if one.name != self.column.name) for term in [*design.terms, *offsets])
        return [term for term in dict.fromkeys(terms) if term]

    @property
    def adjusted_for(self) -> list[str]:
        """The covariates' columns, but for `by`, which is constant within a subgroup."""
        return list(dict.fromkeys(one.name for term in self.covariates for one in term if one.name != self.by))


def read_study(formula: str, data: Table, column: str, by: str | None, until: float | None, given: Settings) -> Study:
    """Checks a contrast's arguments and reads its rows. Whatever can be refused without training is refused here."""
    for argument, name in {"column": column, "by": "" if by is None else by}.items():
        if not isinstance(name, str):
            raise refuse(argument, name, "the name of one column")
    if isinstance(data, str | os.PathLike):
        named = [column, by, *(getattr(given, name) for name in PER_ROW)]
        data = read_training_file(data, formula, named, missing=given.missing)
    table = as_frame(data)
    names = Names(table.columns)
    column = names.find(column)
    by = None if by is None else names.find(by)
    if by == column:
        raise SettingError(f"by names {by!r}, the column whose effect is wanted. Name another, or leave by out.")
    needed = [column] if by is None else [column, by]
    in_terms = {one.name for term in parse(formula).terms([], Names(table, FormulaError).find) for one in term}
    formula += "".join(f" + {quote(name)}" for name in needed if name not in in_terms)
    dataset, _, positions, _ = set_up(formula, table, given)
    if not (dataset.weights % 1).any():  # only whole weights can be the counts of a frequency table
        dataset, origins = split_counts(dataset, given)
        positions = positions if origins is None else positions[origins]
    design = dataset.design
    _require_a_mean(dataset, until)
    if any(offset.name == column for offset in design.offsets):
        raise FormulaError(f"{column!r} is an offset, whose effect is fixed. Take it out of offset().")

    is_kept = dataset.weights > 0
    for name in needed:
        is_kept &= _has_value(table[name].iloc[positions], design)
    folds = _given_folds(dataset, given)[is_kept]
    dataset = dataset.take(is_kept)
    table = table.iloc[positions[is_kept]]
    clusters = np.arange(len(table)) if given.groups is None else pd.factorize(dataset.groups)[0]
    variable, levels, treatment = _read_column(column, table, dataset)
    subgroups = _read_subgroups(by, table, design)
    arms = treatment if levels else np.zeros(len(table), int)
    cells = _cells(column, levels, arms, subgroups, clusters, "row" if given.groups is None else "group")
    if given.has_random_folds:
        folds = _stratified_folds(dataset, arms, folds.max() + 1)

    y = dataset.y[:, 0]
    weights = dataset.weights
    exposure = None
    if design.response.is_censored:
        y, until = _pseudo_observations(dataset, cells.values(), until)
    elif design.response.is_pair:
        weights = weights * dataset.y[:, 1]
    elif dataset.family.multiplies and dataset.predictors.offset is not None:
        exposure = np.exp(dataset.predictors.offset)
        y = y / exposure
        weights = weights * exposure
    if constant := [place for place, rows in cells.items() if not np.ptp(y[rows])]:
        warn(f"The response never varies {some(constant)}, so the standard errors are too small there.")
    return Study(
        table=table,
        predictors=dataset.predictors,
        column=variable,
        levels=levels,
        treatment=treatment,
        by=by,
        subgroups=subgroups,
        y=y,
        quantity=_quantity(design, until, exposure is not None),
        until=until,
        exposure=exposure,
        fit_weights=dataset.weights,
        weights=weights,
        clusters=clusters,
        folds=pd.factorize(folds, sort=True)[0],
    )


def _require_a_mean(dataset: Dataset, until: float | None) -> None:
    response = dataset.design.response
    if len(response.classes) > 2:
        raise FormulaError(
            f"A contrast needs one mean to compare, but {response.names[0]!r} has {len(response.classes)} classes. "
            f'Choose one, as in {quote(response.variables[0].name)} == "{spelling(response.classes[-1])}" ~ ...'
        )
    if response.width > 1:
        raise FormulaError("A contrast has one response. Call it once for each.")
    if isinstance(dataset.family, Quantile | Absolute):
        raise SettingError("A contrast compares means, so the loss of a quantile cannot apply. Leave loss out.")
    if until is not None and not response.is_censored:
        raise SettingError("until applies only to a response Surv(time, event). Leave it out.")
    if until is not None and not (is_number(until) and until > 0):
        raise refuse("until", until, "a positive time")


def _has_value(cells: pd.Series, design: Design) -> np.ndarray:
    """Which rows have a value in a column, with a warning if some do not."""
    has_value = find_levels(cells, design.missing)[0] >= 0
    name = str(cells.name)
    if name in design.columns and not (encoder := design.encoder(name)).has_levels:
        has_value &= encoder.is_known(encoder.read(cells))
    if not has_value.any():
        raise DataError(f"No row that has a response has a value for {name!r}.")
    if not has_value.all():
        warn(f"The contrast leaves out {count(int((~has_value).sum()), 'row')} without a value for {name!r}.")
    return has_value


def _read_column(name: str, table: pd.DataFrame, dataset: Dataset) -> tuple[Variable, tuple[Label, ...], np.ndarray]:
    """The column as the formula has it, its levels, and each row's code. A number has no levels, and its own values."""
    design = dataset.design
    codes, levels = find_levels(table[name], design.missing)
    if len(levels) < 2:
        raise DataError(f"{name!r} is {listing(levels)} in every row, so there is nothing to compare.")
    if len(levels) == 2 or name not in design.columns or design.encoder(name).has_levels:
        return Variable(name, "factor"), levels, codes
    if design.encoder(name).is_time:
        raise DataError(f"{name!r} holds dates. Add a column of periods, such as before and after, and name that.")
    forms = {one for term in design.terms for one in term if one.name == name}
    if len(forms) > 1:
        raise FormulaError(f"A contrast gives one slope, but the formula has {name!r} in several forms. Keep one.")
    (variable,) = forms
    return variable, (), transform(dataset.predictors.column(name), variable.function)


def _read_subgroups(by: str | None, table: pd.DataFrame, design: Design) -> list[Subgroup]:
    if by is None:
        return [Subgroup(None, np.arange(len(table)), "")]
    codes, labels = find_levels(table[by], design.missing)
    rows = pd.Series(codes).groupby(codes).indices
    return [Subgroup(label, rows[code], f" where {by} is {label!r}") for code, label in enumerate(labels)]


def _cells(
    column: str, levels: Sequence[Label], arms: np.ndarray, subgroups: list[Subgroup], clusters: np.ndarray, unit: str
) -> dict[str, np.ndarray]:
    """The rows of each level in each subgroup, by a description for messages. Each must have enough of them."""
    needed = MIN_UNITS if levels else MIN_UNITS_FOR_SLOPE
    cells = {}
    for subgroup in subgroups:
        for arm, name in enumerate([f"at {column} = {level!r}" for level in levels] or [f"along {column}"]):
            rows = subgroup.rows[arms[subgroup.rows] == arm]
            units = len(np.unique(clusters[rows]))
            if units < needed:
                raise DataError(
                    f"The table has {count(units, unit)} {name}{subgroup.place}, and a contrast needs {needed} or "
                    "more. Merge or drop rare values; to cut a number into ranges, use pd.qcut."
                )
            cells[name + subgroup.place] = rows
    return cells


def _given_folds(dataset: Dataset, given: Settings) -> np.ndarray:
    """The dataset's folds as a label for each row. They must hold out each row once."""
    held_out = np.concatenate([np.arange(0), *(fold.test for fold in dataset.folds)])
    if not np.array_equal(np.sort(held_out), np.arange(len(dataset))):
        raise SettingError(
            "A contrast needs folds that hold out each row once. "
            + ("Leave folds out." if given.time is None else "Leave time out; groups= allows for rows of one period.")
        )
    return _fold_labels(dataset.folds, len(dataset))


def _stratified_folds(dataset: Dataset, arms: np.ndarray, max_folds: int) -> np.ndarray:
    """Random folds that share out each level evenly, so that every fold trains on a rare one too."""
    strata = arms if dataset.classes is None else 2 * arms + dataset.classes
    units = len(dataset) if dataset.groups is None else len(pd.unique(dataset.groups))
    fold_count = min(max_folds, units)
    folds = make_folds(fold_count, rows=len(dataset), classes=strata, groups=dataset.groups, seed=dataset.seed)
    return _fold_labels(folds, len(dataset))


def _fold_labels(folds: Sequence[Fold], rows: int) -> np.ndarray:
    """The position of the fold that holds out each row."""
    labels = np.zeros(rows, int)
    for position, fold in enumerate(folds):
        labels[fold.test] = position
    return labels


def _pseudo_observations(
    dataset: Dataset, cells: Iterable[np.ndarray], until: float | None
) -> tuple[np.ndarray, float]:
    """Pseudo-observations of min(time, until) (Andersen et al. 2004), and `until`. Censoring may differ by cell."""
    times, events = dataset.y.T
    cells = list(cells)
    # A Kaplan-Meier curve ends at its last time, unless it has fallen to 0 there.
    ends = [times[rows].max() for rows in cells if not events[rows][times[rows] == times[rows].max()].all()]
    if until is not None and until > min(ends, default=np.inf):
        raise refuse("until", until, f"at most {min(ends):.10g}, up to which every level and subgroup was followed")
    until = float(until or min(ends, default=times.max()))
    if not events[times < until].any():
        raise DataError(f"No row has the event before {until:g}, so there is nothing to compare.")
    y = np.zeros(len(times))
    for rows in cells:
        y[rows] = restricted_mean_pseudo_values(times[rows], events[rows], dataset.weights[rows], until)
    return y, until


def _quantity(design: Design, until: float | None, has_exposure: bool) -> str:
    """What is compared, in words, such as "probability of died = yes"."""
    response = design.response
    name = response.names[0]
    if response.classes:
        is_comparison = response.variables[0].comparison and response.classes[1]
        return f"probability of {name}" + ("" if is_comparison else f" = {spelling(response.classes[1])}")
    if has_exposure:
        units = [one.name if one.function == "log" else f"exp({one.label})" for one in design.offsets]
        return f"{name} per unit of {' × '.join(units)}"
    return f"mean {name}" + ("" if until is None else f" up to {until:g}")
