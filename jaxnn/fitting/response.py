"""What the settings and the table together say of the response: its task and its family."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np
import pandas as pd

from jaxnn._plumbing.wording import as_source, count, listing
from jaxnn.encoders.cases import Cases
from jaxnn.encoders.design import Design
from jaxnn.encoders.learn import learn_design
from jaxnn.errors import DataError, SettingError
from jaxnn.families import (
    FAMILIES,
    LOSS_OF_EXPOSED_COUNTS,
    Family,
    LossLike,
    default_loss,
    for_classes,
    get_family,
    loss_names,
)
from jaxnn.files.missing import other_gaps
from jaxnn.fitting.monotone import with_directions
from jaxnn.fitting.settings import Settings
from jaxnn.tables.formula import FORMS, Formula, quote
from jaxnn.tables.frames import Names
from jaxnn.tables.grammar import parse
from jaxnn.tables.level_reader import LevelReader
from jaxnn.tables.quantities import Notation, recognise
from jaxnn.tables.response import CLASSIFICATION, REGRESSION, Response

FEWEST_ROWS_FOR_SKEW = 20
SKEWED = 0.5
MANY_ZEROS = 0.1


def settle_response(text: str, table: pd.DataFrame, settings: Settings) -> tuple[Design, Sequence[LossLike]]:
    """The design, and the losses to train by: those that were given, or else the default."""
    formula = parse(text)
    losses = cast(Sequence[LossLike], settings.values_of("loss"))
    formula = _with_form(formula, losses)
    if not losses and formula.form is None and settings.task != CLASSIFICATION:
        losses = _loss_for_exposure(formula, table, settings)
    columns = {setting: getattr(settings, setting) for setting in ("weights", "groups", "folds")}
    reserved = {name: f"holds the {setting}" for setting, name in columns.items() if isinstance(name, str)}
    task = settings.task or _task_of(losses)
    if task is None and settings.positive is not None:
        task = CLASSIFICATION
    design = learn_design(formula, table, task=task, reserved=reserved, missing=settings.missing)
    if settings.positive is not None:
        design = replace(design, response=_with_event(design.response, settings.positive))
    if settings.monotone:
        design = with_directions(design, table, settings.monotone)
    response = design.response
    if not losses or formula.form:
        losses = [default_loss(bool(response.classes), response.form)]
    for name in {name for family in FAMILIES.values() for name in family.settings}:
        if getattr(settings, name) is not None and not any(name in get_family(loss, 1).settings for loss in losses):
            takers = [family.name for family in FAMILIES.values() if name in family.settings]
            raise SettingError(
                f"{name} applies only to the loss {listing(takers, 'or')}. Give that, or leave {name} out."
            )
    return design, losses


def _with_form(formula: Formula, losses: Sequence[LossLike]) -> Formula:
    """`Surv(t, e) ~` names its loss; and `t + e ~`, as `fit(X, y)` writes it, is that with loss="survival"."""
    forms = {get_family(loss, 1).form for loss in losses}
    if not forms or forms == {formula.form}:
        return formula
    if formula.form is not None or len(forms) > 1:
        own = formula.form or next(filter(None, forms))
        raise SettingError(f"{own}() has its own loss, so loss={as_source(losses[0])} cannot apply. Leave it out.")
    (form,) = forms
    assert form is not None
    if len(formula.responses) != FORMS[form]:
        raise SettingError(
            f"loss={as_source(losses[0])} needs a response of {count(FORMS[form], 'column')}. Write ordered(grade), "
            "Surv(time, event) or cbind(successes, failures) on the left of the ~."
        )
    return replace(formula, form=form)


def _loss_for_exposure(formula: Formula, table: pd.DataFrame, settings: Settings) -> list[LossLike]:
    """Whoever writes `offset(log(n))` beside a count means that n multiplies it, and not that log n is added."""
    is_plain = all(variable.function is None and variable.comparison is None for variable in formula.responses)
    names = Names(table.columns)
    has_columns = all(variable.name in names for variable in formula.responses)
    if not (is_plain and has_columns and any(offset.function == "log" for offset in formula.offsets)):
        return []
    notation = Notation(other_gaps(settings.missing))
    parsed = [recognise(table[names.find(variable.name)], notation) for variable in formula.responses]
    if any(column.kind != "number" for column in parsed):
        return []
    y = np.concatenate([column.values for column in parsed])
    y = y[~np.isnan(y)]
    if y.min() < 0:
        return []
    name = formula.responses[0].name
    if (y % 1).any():
        raise SettingError(
            f"{name!r} is no count, so the offset may multiply its mean or be added to it. For an exposure give "
            'loss="poisson", "gamma" or "tweedie"; to add the logarithm, give loss="squared".'
        )
    if y.max() <= 1 and settings.task is None:
        raise SettingError(
            f"{name!r} is 0 or 1, so the offset may be an exposure or part of the log odds. For counts give "
            f'loss="poisson"; for two classes write factor({quote(name)}).'
        )
    return [LOSS_OF_EXPOSED_COUNTS]


def _task_of(losses: Sequence[LossLike]) -> str | None:
    """A user's own function says nothing about the task."""
    named = [get_family(loss, 1) for loss in losses if not callable(loss)]
    if any(family.classifies for family in named):
        return CLASSIFICATION
    return REGRESSION if named else None


def class_positions(setting: str, labels: Sequence[object], response: Response) -> np.ndarray:
    """Where the classes are that a setting names. They are read as cells, since the command can only give text."""
    cells = pd.Series(labels, dtype=object, name=setting)
    positions = LevelReader(response.classes, ()).read(cells)
    if (positions < 0).any():
        unknown = cells[positions < 0].iloc[0]
        raise SettingError(f"{setting} names {unknown!r}, but the classes are {listing(response.classes)}.")
    return positions


def _with_event(response: Response, positive: object) -> Response:
    """Everything takes the second of two classes for the event, so the one that was named goes there."""
    if len(response.classes) != 2:
        raise SettingError(
            f"positive names the event among two classes, but this is a {response.task} with "
            f'{len(response.classes) or "no"} classes. Leave it out, or write a comparison: y == "bad" ~ .'
        )
    (position,) = class_positions("positive", [positive], response)
    return response if position == 1 else replace(response, classes=response.classes[::-1])


def family_of(loss: LossLike | None, response: Response) -> Family:
    if loss is None:
        loss = default_loss(bool(response.classes), response.form)
    family = get_family(loss, response.width)
    return for_classes(family) if response.classes else family


def checked_family(loss: LossLike, cases: Cases, settings: Settings) -> Family:
    """The family of a loss, if the response suits it, adapted to that response."""
    response = cases.design.response
    family = get_family(loss, response.width)
    if not family.suits_classes and family.classifies != bool(response.classes):
        raise SettingError(f"loss={as_source(loss)} cannot apply to a {response.task}. Change the loss or the task.")
    given = {name: value for name, value in settings.given().items() if name in family.settings}
    family = replace(family, **given)  # type: ignore[arg-type]
    if not (is_valid := family.is_valid(cases.y)).all():
        row, column = np.argwhere(~is_valid)[0]
        suiting = [name for name in loss_names() if _suits(get_family(name, response.width), cases.y)]
        alike = [name for name in suiting if FAMILIES[name].multiplies == family.multiplies]
        raise DataError(
            f"The {family.label} loss needs {family.needs}, but {response.names[column]!r} is "
            f"{cases.y[row, column]:g} in the row with index {cases.predictors.index[row]}. "
            f"Correct it, or use a loss that suits it: {listing(alike or suiting, 'or')}."
        )
    if response.classes:
        family = for_classes(family)
    if cases.design.is_monotone:
        family = family.simplest()
    if settings.scale is False and callable(loss):
        return family
    counted = cases.counted()
    return family.adapted(counted.y.T, counted.weights)


def _suits(family: Family, y: np.ndarray) -> bool:
    return family.form is None and not family.classifies and bool(family.is_valid(y).all())


def never_negative(cases: Cases, family: Family) -> np.ndarray:
    """Which responses are like costs: piled up near zero, with a long tail or many zeros, and none below."""
    y = cases.counted().y
    is_unbounded = family.is_standardised and np.isinf(family.bounds[0])
    if not is_unbounded or len(y) < FEWEST_ROWS_FOR_SKEW:
        return np.zeros(family.width, bool)
    with np.errstate(all="ignore"):
        deviations = (y - y.mean(0)) / np.ptp(y, axis=0)
        skewness = (deviations**3).mean(0) / deviations.std(0) ** 3
    is_logarithm = [variable.function == "log" for variable in cases.design.response.variables]
    return (y.min(0) >= 0) & ((skewness > SKEWED) | ((y == 0).mean(0) >= MANY_ZEROS)) & ~np.array(is_logarithm)
