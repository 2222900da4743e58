"""`Learner`, the interface of a kind of model, and the preprocessing of a fold's rows that it asks for.

A learner is a frozen configuration. Given a dataset, it makes a `Job`: how to preprocess a fold, which network to
train, with which solver and hyperparameters. The engine trains the jobs of all learners, folds and restarts in batches.

| Learner | Network | Solver |
|---|---|---|
| `mlp.MLP` | Dense layers, as the user sets them | L-BFGS, Rprop, Adam or any of optax's |
| `linear.Ridge`, `linear.Lasso` | No hidden layer | Newton's method or L-BFGS; FISTA |
| `additive.Additive` | Splines of each column, no hidden layer, a group lasso | L-BFGS |
| `deep.Deep` | Basis functions and embeddings, then hidden layers with dropout | AdamW |
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from jaxnn.core.constraints import MonotoneNetwork
from jaxnn.core.network import Network, init_from_noise, unflatten
from jaxnn.core.optim.solver import Dials, Solver
from jaxnn.core.types import Rows, null_model, subsample
from jaxnn.data.splits import Fold, hold_out
from jaxnn.families import Family
from jaxnn.features.base import Feature, Form
from jaxnn.features.dataset import Dataset, per_dataset
from jaxnn.features.design import Predictors
from jaxnn.features.layout import MAX_ONE_HOT, Layout, make_layout
from jaxnn.features.preprocessor import (
    Clipping,
    CrossFitted,
    Preprocessor,
    fit_preprocessor,
    learn_response_scale,
    unscaled_response,
    with_cell_means,
)
from jaxnn.learners.screening import drop_insignificant_features
from jaxnn.ops import Numbered

MAX_ROWS_FOR_NULL_LOSS = 4096
MAX_ROBUST_TARGET = 1000  # a robust loss has the same gradient beyond, and float32 would lose the other rows


class FoldData(NamedTuple):
    """One fold's rows, encoded by a preprocessor that was fitted on its training rows alone."""

    preprocessor: Preprocessor
    train: Rows[np.ndarray]
    validation: Rows[np.ndarray] | None  # for early stopping
    held_out: Rows[np.ndarray]
    intercept: np.ndarray  # the outputs of the null model
    null_loss: float  # and its loss on the training rows
    memo: dict[str, Any]  # what several learners derive from the rows, so that they do so once


@dataclass(frozen=True)
class Preprocessing:
    """How a fold's rows are to be encoded. Jobs for which this is equal share the encoded rows."""

    layout: Layout
    family: Family
    dtype: str = "float32"
    clipping: Clipping | None = None  # of inputs far beyond the training rows
    logs_response: bool = False
    has_floor: bool = True  # at 0, for a response that is never negative
    tested_columns: tuple[str, ...] = ()  # whose features are kept only if they are significant
    encoded_cells: Numbered | None = None  # the cells of the layout's crosses, if they are to be target encoded
    validation: float | Dataset | None = None  # a share of the training rows, or other rows

    def split(self, dataset: Dataset, fold: Fold) -> tuple[np.ndarray, np.ndarray | None]:
        """The positions of the rows that train, and of those that a validation share takes from them."""
        if not isinstance(self.validation, float):
            return fold.train, None
        rows = dataset.take(fold.train)
        train, validation = hold_out(
            self.validation, rows=len(rows), classes=rows.classes, groups=rows.groups, seed=dataset.seed
        )
        return fold.train[train], fold.train[validation]

    def fit(self, dataset: Dataset, fold: Fold) -> FoldData:
        train_rows, validation_rows = self.split(dataset, fold)
        train = dataset.take(train_rows)
        preprocessor, cross_fitted = self._fit_preprocessor(train, dataset.is_never_negative)
        encoded = self._for_training(train, preprocessor, cross_fitted)
        if self.encoded_cells:
            preprocessor = with_cell_means(preprocessor, train, encoded.x)
        validation = self.validation if validation_rows is None else dataset.take(validation_rows)
        sample = subsample(encoded, MAX_ROWS_FOR_NULL_LOSS)
        null = null_model(self.family, sample)
        return FoldData(
            preprocessor,
            train=encoded,
            validation=self._for_training(validation, preprocessor) if isinstance(validation, Dataset) else None,
            held_out=self._encode(dataset.take(fold.test), preprocessor),
            intercept=null.intercept,
            null_loss=float(self.family.loss(null.z, sample.y.astype(float)) @ sample.weights[0].astype(float)),
            memo={},
        )

    def _fit_preprocessor(self, train: Dataset, is_never_negative: np.ndarray) -> tuple[Preprocessor, CrossFitted]:
        """The preprocessor, and the cross-fitted features that its own training rows must get."""
        response = unscaled_response(self.family.width)
        if train.is_scaled:
            response = learn_response_scale(self.family, train, self.logs_response)
        if self.has_floor and is_never_negative.any():
            response = replace(response, lowest=np.where(is_never_negative, 0, -np.inf))
        preprocessor, cross_fitted = fit_preprocessor(
            self.layout, train, response, scale=train.is_scaled, limit=self.clipping, cells=self.encoded_cells
        )
        if self.tested_columns:
            rows = self._encode(train, preprocessor, cross_fitted)._replace(weights=train.loss_weights[None])
            preprocessor = drop_insignificant_features(preprocessor, self.family, rows, self.tested_columns)
        return preprocessor, cross_fitted

    def _encode(
        self, dataset: Dataset, preprocessor: Preprocessor, cross_fitted: CrossFitted | None = None
    ) -> Rows[np.ndarray]:
        return Rows(
            x=preprocessor.inputs(dataset.predictors, self.dtype, cross_fitted),
            y=preprocessor.response.targets(self.family, dataset.y),
            weights=dataset.weights[None],
            offset=preprocessor.response.offset(dataset.predictors, self.family),
        )

    def _for_training(
        self, dataset: Dataset, preprocessor: Preprocessor, cross_fitted: CrossFitted | None = None
    ) -> Rows[np.ndarray]:
        """Encoded rows on which the loss is finite, with weights that sum to 1."""
        rows = self._encode(dataset, preprocessor, cross_fitted)
        weights = dataset.loss_weights
        if dataset.is_scaled and np.isfinite(self.family.reach):
            shift = 0 if rows.offset is None else rows.offset
            rows = rows._replace(y=np.clip(rows.y, shift - MAX_ROBUST_TARGET, shift + MAX_ROBUST_TARGET))
        # A row that weighs nothing may hold anything, and 0 · ∞ is not 0. A row that counts takes its place.
        for values in (rows.x, rows.y, rows.offset):
            if values is not None:
                values[:, weights == 0] = values[:, weights.argmax(), None]
        return rows._replace(weights=weights[None]).map(lambda array: array.astype(self.dtype, copy=False))


class Job(NamedTuple):
    """What a learner wants trained. Jobs that differ only in their hyperparameters share one compiled program."""

    preprocessing: Preprocessing
    network: Network
    solver: Solver
    hyperparameters: Dials[float]


@dataclass(frozen=True, kw_only=True)
class Learner(ABC):
    """One way to fit a network, which is trained from `restarts` random starts in every fold.

    A subclass defines `job`. The other methods have defaults that suit a network of dense layers.
    """

    name: str  # in the summary
    restarts: int = 1
    combine: str = "average"  # the restarts, or keep the "best"
    snapshots: int = 0  # evenly spaced stopping points, each of which becomes a candidate; 0 for the end alone

    @abstractmethod
    def job(self, dataset: Dataset) -> Job:
        """The preprocessing, network, solver and hyperparameters for this dataset."""

    @property
    def stream(self) -> tuple[int, ...]:
        """Added to the seed. Learners with the same share their noise, so that their scores do not differ by luck."""
        return ()

    def initialize(self, network: Network, noise: np.ndarray, dataset: Dataset, fold: FoldData) -> np.ndarray:
        """Turns standard normal noise, (restarts, weights), into the flat parameters that training starts from."""
        return with_intercept(network, np.array(init_from_noise(network, noise, "fan_in")), fold)

    def finalize(self, network: Network, flat: np.ndarray, fold: FoldData) -> np.ndarray:
        """The trained flat parameters, (networks, weights), as they are kept."""
        return flat


def with_intercept(network: Network, starts: np.ndarray, fold: FoldData) -> np.ndarray:
    """Moves the output biases to the null model's under a log link, whose response may be in millions."""
    if network.family.multiplies:
        last = unflatten(network, starts)[len(network.body) - 1]
        last["b"] += fold.intercept
    return starts


def default_layout(dataset: Dataset, max_one_hot: int = 0, is_exact: bool = False, logs_sizes: bool = False) -> Layout:
    """The inputs that the formula makes. An exact layout clips no outliers, as a textbook's model must not."""
    return _layout(dataset, max_one_hot or MAX_ONE_HOT, is_exact, logs_sizes)


@per_dataset
def _layout(dataset: Dataset, max_one_hot: int, is_exact: bool, logs_sizes: bool) -> Layout:
    """Cached, since only jobs with the very same layout share their encoded rows."""
    return make_layout(dataset.predictors, max_one_hot, has_cycles=True, is_exact=is_exact, logs_sizes=logs_sizes)


def with_monotone_constraints(
    network: Network, layout: Layout, predictors: Predictors, sources: np.ndarray | slice = slice(None)
) -> Network:
    """The network that trains in place of `network`: the same one, unless a column is monotone.

    For a network that expands its inputs, `sources` has the input behind each of the expanded ones.
    """
    if not predictors.design.is_monotone:
        return network
    directions = network.family.direction * input_directions(layout, predictors)[sources]
    return MonotoneNetwork.of(network, tuple(directions.tolist()))


def input_directions(layout: Layout, predictors: Predictors) -> np.ndarray:
    """The direction in which the prediction must move with each input, or 0."""
    of_parts = np.concatenate([_directions(feature, predictors) for feature in layout.features])
    return of_parts[layout.products.factors[:, 0]]


def _directions(feature: Feature, predictors: Predictors) -> np.ndarray:
    """The direction in which the prediction must move with each part of a feature, or 0, as for the flag of a gap."""
    encoder = predictors.design.encoder(feature.column)
    values = predictors.column(feature.column)
    known = values[encoder.is_known(values)]
    if not encoder.direction or not len(known):
        return np.zeros(len(feature.names), int)
    if feature.form is Form.TREND:  # which each fold scales, always rising
        return np.full(len(feature.names), encoder.direction)
    lowest, highest = feature(np.array([known.min(), known.max()])).T
    return encoder.direction * np.sign(highest - lowest).astype(int)
