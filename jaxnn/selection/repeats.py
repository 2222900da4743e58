"""Blends for a table whose rows repeat, so that new rows may repeat training rows too.

The folds keep copies together, so they score only rows that are really new. Near the best blend for those, their loss
is flat, while that of rows which the networks have seen falls steeply. So a blend can suit both.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxnn.data.copies import row_codes
from jaxnn.ensemble.out_of_fold import OutOfFold
from jaxnn.features.design import Predictors
from jaxnn.metrics.scorer import Scorer
from jaxnn.selection.greedy import Sample, select_greedily
from jaxnn.selection.runner import Trials, average
from jaxnn.stats.sampling import sample_rows

MIN_SHARE = 0.03  # of the rows that have copies, from which a blend allows for them
MAX_ROWS = 500
MAX_COST = 0.03  # as a share of the held-out score
BISECTIONS = 4  # in the search for the largest weight of the seen rows that costs no more


class Repeats(NamedTuple):
    """Some rows that have copies, as each candidate predicts them with the networks of all folds."""

    share: float  # of the table's rows that have copies, which is the chance that a new row is one (Good 1953)
    rows: np.ndarray  # their positions among the held-out rows
    sample: Sample


def repeated_rows(oof: OutOfFold) -> np.ndarray | None:
    """The positions of the held-out rows that share their group and all predictors with another, if they are common."""
    dataset = oof.dataset
    if dataset.groups is None:
        return None
    codes = row_codes([dataset.groups, *dataset.predictors.values])
    (rows,) = np.nonzero(np.bincount(codes)[codes[oof.rows]] > 1)
    return rows if oof.weights[rows].sum() >= MIN_SHARE * oof.weights.sum() else None


def predict_repeats(oof: OutOfFold, rows: np.ndarray, candidates: Sequence[tuple[Trials, int]]) -> Repeats:
    """A sample of the repeated `rows`, as the candidates predict them."""
    share = oof.weights[rows].sum() / oof.weights.sum()
    rows = rows[sample_rows(len(rows), MAX_ROWS)]
    predictions = _predict(candidates, len(oof.folds), oof.dataset.predictors.take(oof.rows[rows]))
    return Repeats(share, rows, Sample(predictions, oof.y[rows], oof.weights[rows]))


def _predict(candidates: Sequence[tuple[Trials, int]], folds: int, predictors: Predictors) -> np.ndarray:
    """Each candidate's mean over the folds. All members predict in one pass, which encodes the rows once a fold."""
    ensembles = [trials.ensemble(position, fold)[0] for trials, position in candidates for fold in range(folds)]
    whole = average(ensembles, [1 / folds] * len(ensembles))
    weighted = whole.weights[:, None, None] * whole.predict_member_distributions(predictors)
    starts = np.cumsum([0, *(len(one.members) for one in ensembles)])
    return np.add.reduceat(weighted, starts[:-1:folds])


def select_with_repeats(scorer: Scorer, held_out: Sample, seen: Sample, share: float, rounds: int) -> np.ndarray:
    """The weight of each candidate, with up to `share` of the say for the `seen` rows."""

    def cost(weights: np.ndarray) -> np.ndarray:
        return scorer.cost(scorer.selection_metric, held_out.blended(weights), held_out.y, held_out.weights)

    best = select_greedily(scorer, held_out, rounds)
    if not seen.weights.any():
        return best
    limit = cost(best) + MAX_COST * abs(cost(best))
    low, high = 0.0, share
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        weights = select_greedily(scorer, held_out.mixed_with(seen, middle), rounds)
        if cost(weights) <= limit:
            low, best = middle, weights
        else:
            high = middle
    return best
