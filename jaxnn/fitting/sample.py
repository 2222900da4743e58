"""The user's table, made ready for training: parsed once, weighted, and split into folds."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from jaxnn.encoders.cases import Cases
from jaxnn.encoders.design import Design
from jaxnn.encoders.extent import learn_extent
from jaxnn.encoders.layout import Layout, lay_out
from jaxnn.errors import DataError
from jaxnn.families import Family, LossLike, default_loss, get_family
from jaxnn.fitting.class_weights import class_weights, read_class_weight
from jaxnn.fitting.response import (
    checked_family,
    family_of,
    never_negative,
    settle_response,
)
from jaxnn.fitting.settings import Settings
from jaxnn.fitting.splitting import split
from jaxnn.results.scorer import Scorer
from jaxnn.tables.copies import find_cells, find_copies
from jaxnn.tables.folds import Fold
from jaxnn.tables.frames import Names
from jaxnn.tables.row_values import read_row_labels, read_weights


@dataclass(frozen=True, eq=False)
class Sample:
    """The rows that have a response."""

    cases: Cases
    positions: np.ndarray  # of those rows in the table
    layout: Layout  # the inputs of a plain network
    is_scaled: bool
    copies: int  # the rows that repeat an earlier one
    families: dict[LossLike, Family]  # of each loss that was given, or else of the default
    is_never_negative: np.ndarray  # for each numeric response
    folds: tuple[Fold, ...]  # empty with folds=None
    class_weight: str | np.ndarray | None  # "balanced", or a weight for each class
    scorer: Scorer
    metric: str
    seed: int
    rows_without_response: int
    weights_column: str | None
    time_column: str | None  # the predictor by which the folds run forward
    runs_forward: bool

    def __len__(self) -> int:
        return len(self.cases)

    @property
    def design(self) -> Design:
        return self.cases.design

    @property
    def groups(self) -> np.ndarray | None:
        return self.cases.groups

    @cached_property
    def exact_layout(self) -> Layout:
        """The inputs with every number as it is, for a model that must equal the textbook's."""
        return lay_out(self.cases.predictors, has_cycles=True, is_exact=True)

    @cached_property
    def trains_on_every_row(self) -> bool:
        """Whether each row trains in some fold. Folds that run forward leave out the newest."""
        trains = np.zeros(len(self), bool)
        for fold in self.folds:
            trains[fold.train] = True
        return bool(trains.all())

    @property
    def default_loss(self) -> LossLike:
        return next(iter(self.families))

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
            weights = weights * class_weights(self.class_weight, cases)[_classes(cases)]
        if not weights.any():
            raise DataError("A fold's rows all weigh zero. Give more rows or classes a weight, or use fewer folds.")
        return weights / weights.sum()


def take_sample(formula: str, table: pd.DataFrame, settings: Settings) -> Sample:
    design, losses = settle_response(formula, table, settings)
    y, known = design.targets(table)
    predictors = design.predictors(table, warns=False)
    if not known.all():
        predictors = predictors.take(known)
    _ = predictors.offset  # a gap in an offset is reported now
    cases = Cases(predictors, y[known], read_weights(settings.weights, table, known))
    logged = {variable.name for variable in design.transformed if variable.function == "log"}
    counted = cases.counted().predictors
    extents = tuple(learn_extent(one, counted.column(one.name), one.name in logged) for one in design.encoders)
    cases = replace(cases, predictors=replace(predictors, design=replace(design, extents=extents)))

    is_scaled = settings.scale is not False
    families = {loss: checked_family(loss, cases, settings) for loss in losses}
    # Candidates with different losses still have to be compared by one.
    family = families[losses[0]] if len(families) == 1 else family_of(None, design.response)
    class_weight = read_class_weight(settings.class_weight, design.response)
    scorer = _scorer(cases, family, class_weight, is_scaled)

    copies = find_copies(predictors.values, cases.y)
    groups = copies
    if copies is None and settings.weights is not None:
        groups = find_cells(predictors.values, cases.y)
    if settings.groups is not None:
        groups = read_row_labels("groups", settings.groups, table, known).to_numpy()
    return Sample(
        cases=replace(cases, groups=groups),
        positions=np.flatnonzero(known),
        layout=lay_out(cases.predictors, has_cycles=True),
        is_scaled=is_scaled,
        copies=0 if copies is None else len(copies) - int(copies.max()) - 1,
        families=families,
        is_never_negative=never_negative(cases, family),
        folds=split(settings, table, known, _classes(cases), groups, copies),
        class_weight=class_weight,
        scorer=scorer,
        metric=scorer.metric(settings.metric),
        seed=settings.seed or 0,
        rows_without_response=len(table) - len(cases),
        weights_column=settings.weights if isinstance(settings.weights, str) else None,
        time_column=_time_column(settings, table, design),
        runs_forward=settings.time is not None,
    )


def _time_column(settings: Settings, table: pd.DataFrame, design: Design) -> str | None:
    if not isinstance(settings.time, str):
        return None
    name = Names(table.columns).find(settings.time)
    return name if name in design.columns else None


def _classes(cases: Cases) -> np.ndarray | None:
    response = cases.design.response
    return response.codes(cases.y) if response.classes else None


def _scorer(cases: Cases, family: Family, class_weight: str | np.ndarray | None, is_scaled: bool) -> Scorer:
    response = cases.design.response
    center = np.zeros(response.width)
    scale = np.ones(response.width)
    if is_scaled and not response.classes:
        counted = cases.counted()
        measure = family if family.is_standardised else get_family(default_loss(has_classes=False), response.width)
        center, scale = measure.scaling(counted.y.T[: response.width], counted.weights)
    each_class = None if class_weight is None else class_weights(class_weight, cases)
    return Scorer(response, family, center, scale, each_class)
