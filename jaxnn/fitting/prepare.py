"""One fold's rows, encoded by what its own training rows say and by nothing else."""

from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from jaxnn.core.engine.rows import Rows
from jaxnn.encoders.design import Predictors
from jaxnn.encoders.encoding import Encoding, learn_encoding
from jaxnn.encoders.row_values import labelled_rows
from jaxnn.fitting.candidates import Candidate
from jaxnn.fitting.sample import Sample
from jaxnn.tables.folds import Fold, hold_out


class Prepared(NamedTuple):
    encoding: Encoding
    train: Rows
    watched: Rows | None
    held_out: Rows  # only `x` and `offset`


def preparation(candidate: Candidate) -> tuple[Any, ...]:
    """Candidates for which this is equal can share a fold's prepared rows."""
    validation = candidate.validation if isinstance(candidate.validation, Real | None) else id(candidate.validation)
    return candidate.dtype, validation, *_encoding_options(candidate).values()


def _encoding_options(candidate: Candidate) -> dict[str, Any]:
    options = {name: getattr(candidate, name) for name in ("scale", "limit", "log_response")}
    return options | {"scale_response": candidate.network.loss != "poisson"}


def training_rows(sample: Sample, fold: Fold, candidate: Candidate) -> tuple[np.ndarray, np.ndarray | None]:
    """The positions of the rows that train, and of those that a validation share takes from them."""
    if not isinstance(candidate.validation, Real):
        return fold.train, None
    classes, groups = (None if values is None else values[fold.train] for values in (sample.classes, sample.groups))
    share = float(candidate.validation)
    train, watched = hold_out(share, rows=len(fold.train), classes=classes, groups=groups, seed=sample.seed)
    return fold.train[train], fold.train[watched]


def prepare(sample: Sample, fold: Fold, candidate: Candidate) -> Prepared:
    dtype, (train, watched) = candidate.dtype, training_rows(sample, fold, candidate)
    predictors, y, weights = _take(sample, train)
    encoding = learn_encoding(sample.design, predictors, y, weights, **_encoding_options(candidate))

    def offset(predictors: Predictors) -> np.ndarray | None:
        values = encoding.offset(predictors)
        return None if values is None else values.astype(dtype)

    def as_rows(x: np.ndarray, predictors: Predictors, y: np.ndarray, weights: np.ndarray) -> Rows:
        weights = sample.training_weights(y, weights)[:, None]
        y, shift = encoding.targets(y), offset(predictors)
        # A row that weighs nothing may hold anything, and 0 · ∞ is not 0. A row that counts takes its place.
        for values in (x, y, shift):
            if values is not None:
                values[weights[:, 0] == 0] = values[weights.argmax()]
        return Rows(x, y.astype(dtype), weights.astype(dtype), shift)

    rows = as_rows(encoding.training_inputs(predictors, y, weights, dtype), predictors, y, weights)
    validation = None
    if candidate.validation is not None:
        if watched is None:
            table = labelled_rows(sample.design, candidate.validation, usual_weights=sample.weights_column)
        else:
            table = _take(sample, watched)
        validation = as_rows(encoding.inputs(table[0], dtype), *table)
    test = sample.predictors.take(fold.test)
    return Prepared(encoding, rows, validation, Rows(encoding.inputs(test, dtype), None, None, offset(test)))


def _take(sample: Sample, rows: np.ndarray) -> tuple[Predictors, np.ndarray, np.ndarray]:
    return sample.predictors.take(rows), sample.y[rows], sample.weights[rows]
