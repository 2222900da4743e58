"""One fold's rows, encoded by what its own training rows say and by nothing else."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxnn.core.rows import Rows
from jaxnn.encoders.cases import Cases
from jaxnn.encoders.encoding import Encoding, Limit, Replaced, learn_encoding, learn_response_scale, unscaled_response
from jaxnn.encoders.layout import Layout
from jaxnn.families import Family
from jaxnn.fitting.sample import Sample
from jaxnn.tables.folds import Fold, hold_out


@dataclass(frozen=True)
class Preparation:
    """How a candidate wants its rows. Candidates for which this is equal share them."""

    layout: Layout
    family: Family
    dtype: str = "float32"
    is_scaled: bool = True
    limit: Limit | None = None
    logs_response: bool = False
    watched: float | Cases | None = None  # a share of the training rows, or other rows


class Prepared(NamedTuple):
    encoding: Encoding
    train: Rows[np.ndarray]
    watched: Rows[np.ndarray] | None
    held_out: Rows[np.ndarray]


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
    train_rows, watched_rows = split_off_watched(sample, fold, preparation)
    train = sample.cases.take(train_rows)
    family = preparation.family
    if preparation.is_scaled and family.is_standardised:
        response = learn_response_scale(train, preparation.logs_response)
    else:
        response = unscaled_response(family.width)
    encoding, replaced = learn_encoding(
        preparation.layout, train, response, scale=preparation.is_scaled, limit=preparation.limit
    )

    def encode(cases: Cases, replaced: Replaced | None = None) -> Rows[np.ndarray]:
        x = encoding.inputs(cases.predictors, preparation.dtype, replaced)
        return Rows(
            x, response.targets(cases.y), cases.weights[None], response.offset(cases.predictors, family.outputs)
        )

    def for_loss(cases: Cases, replaced: Replaced | None = None) -> Rows[np.ndarray]:
        weights = sample.loss_weights(cases)
        rows = encode(cases, replaced)
        # A row that weighs nothing may hold anything, and 0 · ∞ is not 0. A row that counts takes its place.
        for values in (rows.x, rows.y, rows.offset):
            if values is not None:
                values[:, weights == 0] = values[:, weights.argmax(), None]
        return rows._replace(weights=weights[None]).map(lambda array: array.astype(preparation.dtype, copy=False))

    watched = preparation.watched if watched_rows is None else sample.cases.take(watched_rows)
    return Prepared(
        encoding,
        train=for_loss(train, replaced),
        watched=for_loss(watched) if isinstance(watched, Cases) else None,
        held_out=encode(sample.cases.take(fold.test)),
    )
