"""The baseline that uses no predictors."""

import numpy as np

from jaxnn.core.null_model import null_model
from jaxnn.core.rows import Rows, thin
from jaxnn.encoders.encoding import learn_response_scale, unscaled_response
from jaxnn.families import Family
from jaxnn.fitting.sample import Sample
from jaxnn.tables.folds import Fold
from jaxnn.tables.operations import run

ROWS_FOR_SHARED = 20_000
FARTHEST_MOVE = 8  # of a logarithm, which a class or an interval without rows would take to −∞


def predict_constant(sample: Sample, fold: Fold) -> np.ndarray:
    """What the family's model without predictors, learned from a fold's training rows, says of its held-out rows."""
    family = sample.family.simplest()
    train = sample.cases.take(fold.train)
    response = learn_response_scale(family, train) if sample.is_scaled else unscaled_response(family.width)
    offset = response.offset(sample.cases.predictors, family)
    if offset is None:
        offset = np.zeros((family.sums, len(sample)))
    rows = Rows(
        x=np.empty((0, len(train))),
        y=response.targets(family, train.y),
        weights=sample.loss_weights(train)[None],
        offset=offset[:, fold.train],
    )
    z = _best_sums(family, rows)[:, None] + offset[:, fold.test]
    return np.asarray(run((*family.link, *response.operations), z)).T


def _best_sums(family: Family, rows: Rows[np.ndarray]) -> np.ndarray:
    """The one z that serves all rows best. Shared parameters start from the whole table, so they are learned anew."""
    start = null_model(family, rows).sums
    if not family.shared:
        return start
    from scipy.optimize import minimize  # which is slow to import

    _, y, (weights,), offset = thin(rows, ROWS_FOR_SHARED)

    def loss_and_gradient(sums: np.ndarray) -> tuple[float, np.ndarray]:
        z = sums[:, None] + offset
        return float(family.loss(z, y) @ weights), np.asarray(family.gradient(z, y) @ weights)

    bounds = np.column_stack([start - FARTHEST_MOVE, start + FARTHEST_MOVE])
    return np.asarray(minimize(loss_and_gradient, start, jac=True, bounds=bounds).x)
