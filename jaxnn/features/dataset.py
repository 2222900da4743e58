"""`Dataset`: a table's rows, parsed once, with their responses, weights, family and folds."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Concatenate, Literal, ParamSpec, TypeVar

import numpy as np

from jaxnn._utils.messages import listing
from jaxnn.data.columns import RowValues, read_weights
from jaxnn.data.frames import Names, Table
from jaxnn.data.splits import Fold
from jaxnn.data.target import Response
from jaxnn.errors import DataError
from jaxnn.families import Family, default_loss, for_classes, get_family
from jaxnn.features.design import Design, Predictors
from jaxnn.stats.moments import MIN_SKEWNESS, skewness

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

MIN_ROWS_FOR_SKEW = 20
MIN_ZERO_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class Dataset:
    """Parsed rows. A table that is only scored or explained needs just the first three fields."""

    predictors: Predictors
    y: np.ndarray  # (rows, width); NaN where there is no response
    weights: np.ndarray
    groups: np.ndarray | None = None  # a label for each row; rows with the same one stay in the same fold
    loss: Family | None = None  # None for the response's default
    folds: tuple[Fold, ...] = ()
    class_weight: Literal["balanced"] | np.ndarray | None = None
    time_column: str | None = None  # the predictor by which the folds run forward
    is_scaled: bool = True  # False with scale=False
    seed: int = 0

    def __len__(self) -> int:
        return len(self.y)

    @property
    def design(self) -> Design:
        return self.predictors.design

    @cached_property
    def family(self) -> Family:
        """The family that scores the predictions. In a grid of losses, each candidate trains by its own."""
        return default_family(self.design.response) if self.loss is None else self.loss

    @property
    def has_response(self) -> np.ndarray:
        return ~np.isnan(self.y).any(1)

    @property
    def classes(self) -> np.ndarray | None:
        """Each row's position among the classes, or None for a regression."""
        response = self.design.response
        return response.codes(self.y) if response.classes else None

    @cached_property
    def trains_on_every_row(self) -> bool:
        """Whether each row trains in some fold. Folds that run forward in time never train on the newest rows."""
        trains = np.zeros(len(self), bool)
        for fold in self.folds:
            trains[fold.train] = True
        return bool(trains.all())

    @cached_property
    def is_never_negative(self) -> np.ndarray:
        """Which responses are like costs: piled up near zero, with a long tail or many zeros, and none below."""
        y = self.counted().y
        is_unbounded = self.family.is_standardised and np.isinf(self.family.bounds[0])
        if not is_unbounded or len(y) < MIN_ROWS_FOR_SKEW:
            return np.zeros(self.family.width, bool)
        is_piled_up = (skewness(y) > MIN_SKEWNESS) | ((y == 0).mean(0) >= MIN_ZERO_SHARE)
        is_logarithm = np.array([variable.function == "log" for variable in self.design.response.variables])
        return (y.min(0) >= 0) & is_piled_up & ~is_logarithm

    @property
    def class_weights(self) -> np.ndarray | None:
        """The weight of each class in the loss, scaled so that the rows weigh as much in all as without them."""
        if self.class_weight is None:
            return None
        response = self.design.response
        totals = np.bincount(response.codes(self.y), self.weights, len(response.classes))
        each = 1 / np.where(totals > 0, totals, np.inf) if isinstance(self.class_weight, str) else self.class_weight
        return each * totals.sum() / (each @ totals or 1)

    @property
    def loss_weights(self) -> np.ndarray:
        """What each row weighs in the loss: its own weight times its class's. They sum to 1."""
        weights = self.weights
        if (class_weights := self.class_weights) is not None:
            weights = weights * class_weights[self.classes]
        if not weights.any():
            raise DataError("A fold's rows all weigh zero. Give more rows or classes a weight, or use fewer folds.")
        return weights / weights.sum()

    def take(self, rows: np.ndarray) -> "Dataset":
        """The rows at the given positions, or under a Boolean mask. They have no folds."""
        return replace(
            self,
            predictors=self.predictors.take(rows),
            y=self.y[rows],
            weights=self.weights[rows],
            groups=None if self.groups is None else self.groups[rows],
            folds=(),
        )

    def counted(self) -> "Dataset":
        """The rows with a positive weight."""
        if not self.weights.any():
            raise DataError(
                "All training rows of a fold have a weight of zero. Give more rows a weight, or use fewer folds."
            )
        return self if self.weights.all() else self.take(self.weights > 0)

    def labelled(self, purpose: str) -> "Dataset":
        """The rows that have a response. If none has, the error says that `purpose` needs one."""
        if not self.has_response.any():
            names = [variable.name for variable in self.design.response.variables]
            raise DataError(f"{purpose} needs the response, but no row has {listing(names)}. Give a table that has it.")
        return self.take(self.has_response)

    @cached_property
    def _memo(self) -> dict:
        return {}


def per_dataset(
    function: Callable[Concatenate[Dataset, Arguments], Result],
) -> Callable[Concatenate[Dataset, Arguments], Result]:
    """Like `functools.cache`, but the results live only as long as the dataset that is the first argument."""

    @functools.wraps(function)
    def cached(dataset: Dataset, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        key = function, args, tuple(kwargs.items())
        if key not in dataset._memo:
            dataset._memo[key] = function(dataset, *args, **kwargs)
        return dataset._memo[key]

    return cached


def default_family(response: Response) -> Family:
    """The family of a response when no loss is given."""
    family = get_family(default_loss(bool(response.classes), response.form), response.width)
    return for_classes(family) if response.classes else family


def read_labelled(design: Design, data: Table, weights: RowValues | None, usual_weights: str | None) -> Dataset:
    """The rows of `data` that have a response. Without `weights`, the column `usual_weights` is used if it is there."""
    table = design.frame(data)
    names = Names(table.columns)
    if absent := [variable.name for variable in design.response.variables if variable.name not in names]:
        raise DataError(
            f"The table has no column {absent[0]!r}, the response. Give the predictors and the response in one frame; "
            f"this one has {listing(list(table.columns))}."
        )
    if weights is None and usual_weights is not None and usual_weights in names:
        weights = usual_weights
    y, known = design.targets(table)
    if not known.any():
        raise DataError(f"No row has a value for {listing(design.response.names)}, so none can be scored.")
    return Dataset(design.predictors(table).take(known), y[known], read_weights(weights, table, known))
