"""The user's table, made ready for training: parsed once, weighted, and split into folds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
import pandas as pd

from jaxnn._plumbing.arguments import is_number, refuse
from jaxnn._plumbing.wording import as_source, listing
from jaxnn.encoders.cases import Cases
from jaxnn.encoders.design import Design
from jaxnn.encoders.layout import Layout, lay_out
from jaxnn.encoders.learn import learn_design
from jaxnn.errors import DataError, SettingError
from jaxnn.families import Family, LossLike, default_loss, for_classes, get_family
from jaxnn.fitting.settings import Default, Settings
from jaxnn.results.scorer import Scorer
from jaxnn.tables.folds import Fold, make_folds
from jaxnn.tables.levels import LevelReader
from jaxnn.tables.response import CLASSIFICATION, REGRESSION, Response
from jaxnn.tables.row_values import read_row_labels, read_weights

DEFAULT_FOLDS = 5


@dataclass(frozen=True, eq=False)
class Sample:
    """The rows that have a response."""

    cases: Cases
    layout: Layout  # the inputs of a plain network
    groups: np.ndarray | None
    folds: tuple[Fold, ...]  # empty with folds=None
    class_weight: str | np.ndarray | None  # "balanced", or a weight for each class
    scorer: Scorer
    metric: str
    seed: int
    rows_without_response: int
    weights_column: str | None

    def __len__(self) -> int:
        return len(self.cases)

    @property
    def design(self) -> Design:
        return self.cases.design

    @property
    def family(self) -> Family:
        """The one that scores. In a grid of losses, each candidate trains by its own."""
        return self.scorer.family

    @property
    def classes(self) -> np.ndarray | None:
        """Each row's position among the classes."""
        return _classes(self.cases)

    def loss_weights(self, cases: Cases) -> np.ndarray:
        """What rows weigh in the loss: their own weights times their classes', summing to 1."""
        weights = cases.weights
        if self.class_weight is not None:
            weights = weights * _class_weights(self.class_weight, cases)[_classes(cases)]
        if not weights.any():
            raise DataError("A fold's rows all weigh zero. Give more rows or classes a weight, or use fewer folds.")
        return weights / weights.sum()


def take_sample(formula: str, table: pd.DataFrame, settings: Settings) -> Sample:
    losses = cast(Sequence[LossLike], settings.values_of("loss"))
    reserved = [name for name in (settings.weights, settings.groups, settings.folds) if isinstance(name, str)]
    task = settings.task or _task_of(losses)
    design = learn_design(formula, table, task=task, reserved=reserved, missing=settings.missing)
    y, known = design.targets(table)
    predictors = design.predictors(table, warns=False)
    if not known.all():
        predictors = predictors.take(known)
    _ = predictors.offset  # a gap in an offset is reported now
    cases = Cases(predictors, y[known], read_weights(settings.weights, table, known))

    families = {checked_family(loss, cases) for loss in losses}
    # Candidates with different losses still have to be compared by one.
    family = families.pop() if len(families) == 1 else family_of(None, design.response)
    class_weight = _read_class_weight(settings.class_weight, design.response)
    scorer = _scorer(cases, family, class_weight, scale=settings.scale is not False)
    groups = None
    if settings.groups is not None:
        groups = read_row_labels("groups", settings.groups, table, known).to_numpy()
    return Sample(
        cases=cases,
        layout=lay_out(predictors, has_cycles=True),
        groups=groups,
        folds=_folds(settings, table, known, _classes(cases), groups),
        class_weight=class_weight,
        scorer=scorer,
        metric=scorer.metric(settings.metric),
        seed=settings.seed or 0,
        rows_without_response=len(table) - len(cases),
        weights_column=settings.weights if isinstance(settings.weights, str) else None,
    )


def family_of(loss: LossLike | None, response: Response) -> Family:
    if loss is None:
        loss = default_loss(bool(response.classes))
    family = get_family(loss, response.width)
    return for_classes(family) if response.classes else family


def checked_family(loss: LossLike, cases: Cases) -> Family:
    """The family of a loss that the user named, if the response suits it."""
    response = cases.design.response
    family = get_family(loss, response.width)
    if not family.suits_classes and family.classifies != bool(response.classes):
        raise SettingError(f"loss={as_source(loss)} cannot apply to a {response.task}. Change the loss or the task.")
    if not (is_valid := family.is_valid(cases.y)).all():
        row, column = np.argwhere(~is_valid)[0]
        raise DataError(
            f"The {family.label} loss needs {family.needs}, but {response.names[column]!r} is "
            f"{cases.y[row, column]:g} in the row with index {cases.predictors.index[row]}. "
            "Correct it, or use another loss."
        )
    return family_of(loss, response)


def _classes(cases: Cases) -> np.ndarray | None:
    response = cases.design.response
    return response.codes(cases.y) if response.classes else None


def _task_of(losses: Sequence[LossLike]) -> str | None:
    """A user's own function says nothing about the task."""
    named = [get_family(loss, 1) for loss in losses if not callable(loss)]
    if any(family.classifies for family in named):
        return CLASSIFICATION
    return REGRESSION if named else None


def _read_class_weight(given: object, response: Response) -> str | np.ndarray | None:
    if given is None:
        return None
    if not response.classes:
        raise SettingError("class_weight cannot apply to a regression. To weight rows, use weights.")
    if isinstance(given, str) and given == "balanced":
        return given
    if isinstance(given, pd.Series):
        given = given.to_dict()
    if not isinstance(given, Mapping) or not all(is_number(weight) and weight >= 0 for weight in given.values()):
        raise refuse("class_weight", given, '"balanced", or a mapping from classes to numbers that are zero or more')
    # As cells would be read, because the command line can only name a class as text.
    labels = pd.Series(list(given), dtype=object, name="class_weight")
    positions = LevelReader(response.classes, ()).read(labels)
    if (positions < 0).any():
        unknown = labels[positions < 0].iloc[0]
        raise SettingError(f"class_weight names {unknown!r}, but the classes are {listing(response.classes)}.")
    weights = np.ones(len(response.classes))
    weights[positions] = list(given.values())
    return weights


def _class_weights(class_weight: str | np.ndarray, cases: Cases) -> np.ndarray:
    """A weight for each class, scaled so that the rows weigh as much in all as without them."""
    response = cases.design.response
    totals = np.bincount(response.codes(cases.y), cases.weights, len(response.classes))
    each = 1 / np.where(totals > 0, totals, np.inf) if isinstance(class_weight, str) else class_weight
    return each * totals.sum() / (each @ totals or 1)


def _scorer(cases: Cases, family: Family, class_weight: str | np.ndarray | None, scale: bool) -> Scorer:
    response = cases.design.response
    center = np.zeros(response.width)
    spread = np.ones(response.width)
    if scale and not response.classes:
        center = np.average(cases.y, 0, cases.weights)
        spread = np.sqrt(np.average((cases.y - center) ** 2, 0, cases.weights))
    class_weights = None if class_weight is None else _class_weights(class_weight, cases)
    return Scorer(response, family, center, np.where(spread > 0, spread, 1), class_weights)


def _folds(
    settings: Settings, table: pd.DataFrame, known: np.ndarray, classes: np.ndarray | None, groups: np.ndarray | None
) -> tuple[Fold, ...]:
    rows = int(known.sum())
    folds = settings.folds
    if folds is None:
        _refuse_what_needs_folds(settings)
        return ()
    if folds is Default.AUTO:
        units = rows if groups is None else len(pd.unique(groups))
        folds = max(2, min(DEFAULT_FOLDS, units))
    elif isinstance(folds, str) or (pd.api.types.is_list_like(folds) and not hasattr(folds, "split")):
        folds = read_row_labels("folds", folds, table, known)  # type: ignore[arg-type]
    return make_folds(folds, rows=rows, classes=classes, groups=groups, seed=settings.seed or 0)


def _refuse_what_needs_folds(settings: Settings) -> None:
    names = ["grid", "metric"]
    if not is_number(settings.validation):  # a share for validation keeps groups together too
        names.append("groups")
    for name in names:
        if getattr(settings, name) is not None:
            raise SettingError(f"{name} needs folds, but folds=None. Give folds=5, or leave {name} out.")
