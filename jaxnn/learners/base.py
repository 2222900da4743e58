"""One fold's rows, encoded by what its own training rows say and by nothing else."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from jaxnn.core.constraints import MonotoneNetwork
from jaxnn.core.network import Network
from jaxnn.core.types import Rows, null_model, subsample
from jaxnn.data.splits import Fold, hold_out
from jaxnn.families import Family
from jaxnn.features.base import Feature
from jaxnn.features.dataset import Dataset
from jaxnn.features.design import Predictors
from jaxnn.features.layout import Layout
from jaxnn.features.preprocessor import (
    Limit,
    Preprocessor,
    Replaced,
    fit_preprocessor,
    learn_response_scale,
    unscaled_response,
)
from jaxnn.learners.screening import narrowed, screen, without_idle_features
from jaxnn.selection.setup import Sample

ROWS_FOR_NULL_LOSS = 4096
FARTHEST_TARGET = 1000  # under a robust loss, whose gradient is the same beyond: float32 would lose the other rows


@dataclass(frozen=True)
class Preparation:
    """How a candidate wants its rows. Candidates for which this is equal share them."""

    layout: Layout
    family: Family
    dtype: str = "float32"
    is_scaled: bool = True
    limit: Limit | None = None
    logs_response: bool = False
    has_floor: bool = True  # at 0, for a response that is never negative
    screens_to: int = 0  # the most inputs that are kept, or 0 for all
    doubted: tuple[str, ...] = ()  # columns whose features must each earn their place
    watched: float | Dataset | None = None  # a share of the training rows, or other rows


class Prepared(NamedTuple):
    preprocessor: Preprocessor
    train: Rows[np.ndarray]
    watched: Rows[np.ndarray] | None
    held_out: Rows[np.ndarray]
    intercept: np.ndarray  # the outputs of a network that has found no signal
    null_loss: float  # and its loss on the training rows


def split_off_watched(sample: Sample, fold: Fold, preparation: Preparation) -> tuple[np.ndarray, np.ndarray | None]:
    """The positions of the rows that train, and of those that a validation share takes from them."""
    if not isinstance(preparation.watched, float):
        return fold.train, None
    classes = None if sample.classes is None else sample.classes[fold.train]
    groups = None if sample.groups is None else sample.groups[fold.train]
    train, watched = hold_out(
        preparation.watched, rows=len(fold.train), classes=classes, groups=groups, seed=sample.seed
    )
    return fold.train[train], fold.train[watched]


def prepare(sample: Sample, fold: Fold, preparation: Preparation) -> Prepared:
    trained, watched_rows = split_off_watched(sample, fold, preparation)
    train = sample.dataset.take(trained)
    preprocessor, replaced = _learn(sample, train, preparation)

    def for_loss(dataset: Dataset, replaced: Replaced | None = None) -> Rows[np.ndarray]:
        return _for_loss(
            _encode(dataset, preprocessor, preparation, replaced), sample.loss_weights(dataset), preparation
        )

    watched = preparation.watched if watched_rows is None else sample.dataset.take(watched_rows)
    train_rows = for_loss(train, replaced)
    some = subsample(train_rows, ROWS_FOR_NULL_LOSS)
    null = null_model(preparation.family, some)
    null_losses = preparation.family.loss(null.z, some.y.astype(float))
    return Prepared(
        preprocessor,
        train=train_rows,
        watched=for_loss(watched) if isinstance(watched, Dataset) else None,
        held_out=_encode(sample.dataset.take(fold.test), preprocessor, preparation),
        intercept=null.intercept,
        null_loss=float(null_losses @ some.weights[0].astype(float)),
    )


def _learn(sample: Sample, train: Dataset, preparation: Preparation) -> tuple[Preprocessor, Replaced]:
    """The encoding of a fold, and the parts in which its own training rows depart from it."""
    family = preparation.family
    response = unscaled_response(family.width)
    if preparation.is_scaled:
        response = learn_response_scale(family, train, preparation.logs_response)
    if preparation.has_floor and sample.is_never_negative.any():
        response = replace(response, lowest=np.where(sample.is_never_negative, 0, -np.inf))
    preprocessor, replaced = fit_preprocessor(
        preparation.layout, train, response, scale=preparation.is_scaled, limit=preparation.limit
    )
    if not preparation.screens_to and not preparation.doubted:
        return preprocessor, replaced
    rows = _encode(train, preprocessor, preparation, replaced)._replace(weights=sample.loss_weights(train)[None])
    if preparation.screens_to:
        return narrowed(preprocessor, screen(family, rows, preparation.screens_to), preparation.screens_to), replaced
    return without_idle_features(preprocessor, family, rows, preparation.doubted), replaced


def _encode(
    dataset: Dataset, preprocessor: Preprocessor, preparation: Preparation, replaced: Replaced | None = None
) -> Rows[np.ndarray]:
    return Rows(
        x=preprocessor.inputs(dataset.predictors, preparation.dtype, replaced),
        y=preprocessor.response.targets(preparation.family, dataset.y),
        weights=dataset.weights[None],
        offset=preprocessor.response.offset(dataset.predictors, preparation.family),
    )


def _for_loss(rows: Rows[np.ndarray], weights: np.ndarray, preparation: Preparation) -> Rows[np.ndarray]:
    if preparation.is_scaled and np.isfinite(preparation.family.reach):
        shift = 0 if rows.offset is None else rows.offset
        rows = rows._replace(y=np.clip(rows.y, shift - FARTHEST_TARGET, shift + FARTHEST_TARGET))
    # A row that weighs nothing may hold anything, and 0 · ∞ is not 0. A row that counts takes its place.
    for values in (rows.x, rows.y, rows.offset):
        if values is not None:
            values[:, weights == 0] = values[:, weights.argmax(), None]
    return rows._replace(weights=weights[None]).map(lambda array: array.astype(preparation.dtype, copy=False))


def constrained(net: Network, layout: Layout, predictors: Predictors) -> Network:
    """The network that trains in place of `net`. The same one if no column is monotone."""
    if not predictors.design.is_monotone:
        return net
    of_parts = np.concatenate([_directions(feature, predictors) for feature in layout.features])
    of_inputs = net.family.direction * of_parts[layout.products.factors[:, 0]]
    return MonotoneNetwork.of(net, tuple(of_inputs.tolist()))


def _directions(feature: Feature, predictors: Predictors) -> np.ndarray:
    """A directed column's features each move one way, or, like the flag of a gap, not at all."""
    encoder = predictors.design.encoder(feature.column)
    values = predictors.column(feature.column)
    known = values[encoder.is_known(values)]
    if not encoder.direction or not len(known):
        return np.zeros(len(feature.names), int)
    lowest, highest = feature(np.array([known.min(), known.max()])).T
    return encoder.direction * np.sign(highest - lowest).astype(int)
