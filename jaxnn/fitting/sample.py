"""The user's table, made ready for training: parsed once, weighted, and split into folds."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from jaxnn.core.losses import LossLike
from jaxnn.encoders.design import Design, Predictors, learn_design
from jaxnn.encoders.row_values import read_row_labels, read_weights
from jaxnn.errors import DataError, SettingError
from jaxnn.fitting.settings import Settings, as_source, refuse, values_of
from jaxnn.results.scores import Scorer
from jaxnn.tables.folds import Fold, make_folds
from jaxnn.tables.frames import listing
from jaxnn.tables.levels import read_levels
from jaxnn.tables.response import CLASSIFICATION, REGRESSION, Response

DEFAULT_FOLDS = 5


@dataclass(frozen=True, eq=False)
class Sample:
    """The rows that have a response."""

    predictors: Predictors
    y: np.ndarray
    weights: np.ndarray
    groups: np.ndarray | None
    folds: tuple[Fold, ...]  # empty with folds=None
    class_weight: str | np.ndarray | None  # "balanced", or a weight for each class
    scorer: Scorer
    metric: str
    seed: int
    rows_without_response: int
    weights_column: str | None

    @property
    def design(self) -> Design:
        return self.predictors.design

    @property
    def classes(self) -> np.ndarray | None:
        """Each row's position among the classes."""
        return self.design.response.codes(self.y) if self.design.response.classes else None

    def training_weights(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """What rows weigh in the loss: their own weights times their classes', summing to 1."""
        response = self.design.response
        if self.class_weight is not None:
            weights = weights * _class_weights(self.class_weight, response, y, weights)[response.codes(y)]
        if not weights.any():
            raise DataError("A fold's rows all weigh zero. Give more rows or classes a weight, or use fewer folds.")
        return weights / weights.sum()


def take_sample(formula: str, table: pd.DataFrame, settings: Settings, **design_options: Any) -> Sample:
    losses = values_of(settings, "loss")
    reserved = [settings[name] for name in ("weights", "groups", "folds") if isinstance(settings.get(name), str)]
    task = settings.get("task") or _task_of(losses)
    design = learn_design(
        formula, table, task=task, reserved=reserved, missing=settings.get("missing"), **design_options
    )
    y, known = design.targets(table)
    predictors = design.predictors(table, warn=False)
    if not known.all():
        predictors, y = predictors.take(known), y[known]
    _ = predictors.offset  # a gap in an offset is reported now
    for loss in losses:
        _check_loss(loss, design.response, y, predictors.index)

    response, seed = design.response, settings.get("seed", 0)
    weights = read_weights(settings.get("weights"), table, known)
    groups = read_row_labels("groups", settings["groups"], table, known).to_numpy() if "groups" in settings else None
    class_weight = _read_class_weight(settings.get("class_weight"), response)
    scorer = _scorer(response, losses, y, weights, class_weight, settings.get("scale", True))
    folds = _folds(settings, table, known, response.codes(y) if response.classes else None, groups, seed)
    metric = scorer.metric(settings.get("metric"))
    column = settings["weights"] if isinstance(settings.get("weights"), str) else None
    return Sample(
        predictors, y, weights, groups, folds, class_weight, scorer, metric, seed, len(table) - len(y), column
    )


def default_loss(response: Response) -> str:
    return "cross_entropy" if response.classes else "squared"


def _task_of(losses: list[LossLike]) -> str | None:
    """A user's own function says nothing about the task."""
    if "cross_entropy" in losses:
        return CLASSIFICATION
    return REGRESSION if any(not callable(loss) for loss in losses) else None


def _check_loss(loss: LossLike, response: Response, y: np.ndarray, index: pd.Index) -> None:
    suits_both = callable(loss) or loss == "squared"
    if not suits_both and (loss == "cross_entropy") != bool(response.classes):
        raise SettingError(f"loss={as_source(loss)} cannot apply to a {response.task}. Change the loss or the task.")
    if loss == "poisson" and (y < 0).any():
        row, column = np.argwhere(y < 0)[0]
        raise DataError(
            f"The Poisson loss needs counts, but {response.names[column]!r} is {y[row, column]:g} in the row with "
            f"index {index[row]}. Correct it, or use another loss."
        )


def _read_class_weight(given: Any, response: Response) -> str | np.ndarray | None:
    if given is not None and not response.classes:
        raise SettingError("class_weight cannot apply to a regression. To weight rows, use weights.")
    if given is None or (isinstance(given, str) and given == "balanced"):
        return given
    given = given.to_dict() if isinstance(given, pd.Series) else given
    if not isinstance(given, Mapping) or not all(
        isinstance(w, Real) and 0 <= float(w) < np.inf for w in given.values()
    ):
        raise refuse("class_weight", given, '"balanced", or a mapping from classes to numbers that are zero or more')
    weights = np.ones(len(response.classes))
    for label, weight in given.items():
        # As a cell would be read, because the command line can only name a class as text.
        (position,), _ = read_levels(pd.Series([label], dtype=object, name="class_weight"), response.classes, ())
        if position < 0:
            raise SettingError(f"class_weight names {label!r}, but the classes are {listing(response.classes)}.")
        weights[position] = weight
    return weights


def _class_weights(
    class_weight: str | np.ndarray, response: Response, y: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """A weight for each class, scaled so that the rows weigh as much in all as without them."""
    totals = np.bincount(response.codes(y), weights, len(response.classes))
    each = 1 / np.where(totals > 0, totals, np.inf) if isinstance(class_weight, str) else class_weight
    return each * totals.sum() / (each @ totals or 1)


def _scorer(
    response: Response, losses: list[LossLike], y: np.ndarray, weights: np.ndarray, class_weight: Any, scale: bool
) -> Scorer:
    # Candidates with different losses still have to be compared by one.
    loss = losses[0] if len(set(losses)) == 1 else default_loss(response)
    center, spread = np.zeros(response.outputs), np.ones(response.outputs)
    if scale and not response.classes:
        center = np.average(y, 0, weights)
        spread = np.sqrt(np.average((y - center) ** 2, 0, weights))
    class_weights = None if class_weight is None else _class_weights(class_weight, response, y, weights)
    return Scorer(response, loss, center, np.where(spread > 0, spread, 1), class_weights)


def _folds(
    settings: Settings, table: pd.DataFrame, known: np.ndarray, classes: Any, groups: Any, seed: int
) -> tuple[Fold, ...]:
    rows = int(known.sum())
    folds = settings.get("folds", max(2, min(DEFAULT_FOLDS, rows if groups is None else len(pd.unique(groups)))))
    if folds is None:
        uses_groups = isinstance(settings.get("validation"), Real)
        if idle := [name for name in ("grid", "metric", "groups")[: 3 - uses_groups] if name in settings]:
            raise SettingError(f"{idle[0]} needs folds, but folds=None. Give folds=5, or leave {idle[0]} out.")
        return ()
    if isinstance(folds, str) or (pd.api.types.is_list_like(folds) and not hasattr(folds, "split")):
        folds = read_row_labels("folds", folds, table, known)
    return make_folds(folds, rows=rows, classes=classes, groups=groups, seed=seed)
