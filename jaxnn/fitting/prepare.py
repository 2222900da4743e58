"""One fold's rows, encoded by what its own training rows say and by nothing else."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from jaxnn.core.null_model import null_model
from jaxnn.core.rows import Rows, thin
from jaxnn.encoders.cases import Cases
from jaxnn.encoders.encoding import Encoding, Limit, Replaced, learn_encoding, learn_response_scale, unscaled_response
from jaxnn.encoders.layout import Layout
from jaxnn.families import Family
from jaxnn.fitting.sample import Sample
from jaxnn.fitting.screening import narrowed, screen, without_idle_features
from jaxnn.tables.folds import Fold, hold_out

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
    watched: float | Cases | None = None  # a share of the training rows, or other rows


class Prepared(NamedTuple):
    encoding: Encoding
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
    train = sample.cases.take(trained)
    encoding, replaced = _learn(sample, train, preparation)

    def for_loss(cases: Cases, replaced: Replaced | None = None) -> Rows[np.ndarray]:
        return _for_loss(_encode(cases, encoding, preparation, replaced), sample.loss_weights(cases), preparation)

    watched = preparation.watched if watched_rows is None else sample.cases.take(watched_rows)
    train_rows = for_loss(train, replaced)
    some = thin(train_rows, ROWS_FOR_NULL_LOSS)
    null = null_model(preparation.family, some)
    null_losses = preparation.family.loss(null.z, some.y.astype(float))
    return Prepared(
        encoding,
        train=train_rows,
        watched=for_loss(watched) if isinstance(watched, Cases) else None,
        held_out=_encode(sample.cases.take(fold.test), encoding, preparation),
        intercept=null.intercept,
        null_loss=float(null_losses @ some.weights[0].astype(float)),
    )


def _learn(sample: Sample, train: Cases, preparation: Preparation) -> tuple[Encoding, Replaced]:
    """The encoding of a fold, and the parts in which its own training rows depart from it."""
    family = preparation.family
    response = unscaled_response(family.width)
    if preparation.is_scaled:
        response = learn_response_scale(family, train, preparation.logs_response)
    if preparation.has_floor and sample.is_never_negative.any():
        response = replace(response, lowest=np.where(sample.is_never_negative, 0, -np.inf))
    encoding, replaced = learn_encoding(
        preparation.layout, train, response, scale=preparation.is_scaled, limit=preparation.limit
    )
    if not preparation.screens_to and not preparation.doubted:
        return encoding, replaced
    rows = _encode(train, encoding, preparation, replaced)._replace(weights=sample.loss_weights(train)[None])
    if preparation.screens_to:
        return narrowed(encoding, screen(family, rows, preparation.screens_to), preparation.screens_to), replaced
    return without_idle_features(encoding, family, rows, preparation.doubted), replaced


def _encode(
    cases: Cases, encoding: Encoding, preparation: Preparation, replaced: Replaced | None = None
) -> Rows[np.ndarray]:
    return Rows(
        x=encoding.inputs(cases.predictors, preparation.dtype, replaced),
        y=encoding.response.targets(preparation.family, cases.y),
        weights=cases.weights[None],
        offset=encoding.response.offset(cases.predictors, preparation.family),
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
