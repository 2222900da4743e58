"""Finds the groupings in whose cells a network's held-out errors agree: what it missed, and a vector could hold."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxnn.encoders.encoder import Axis
from jaxnn.encoders.groupings import Grouping

MOST_FOUND = 8
MOST_CROSSED = 20  # axes, all of whose pairs are tried
SHORTLIST = 16
MOST_DIRECTIONS = 3  # of the errors of many outputs
PRIORS = np.array([1.0, 3, 10, 30, 100])  # rows at zero, by which a cell's mean error may be shrunk
# What a grouping must save of the squared error, and more for each cell, since each costs time in every step.
LEAST_GAIN = 0.003
GAIN_PER_CELL = 6e-7
# The standard errors by which it must do so. There are many more crosses, so chance favours the best of them more.
SURE = {1: 2.0, 2: 3.0, 3: 3.0}


class Errors(NamedTuple):
    """Of held-out rows."""

    values: np.ndarray  # (outputs, rows)
    folds: np.ndarray  # each row's, from 0


class _Gain(NamedTuple):
    share: float  # of the squared error
    is_sure: bool
    explained: np.ndarray  # (outputs, rows)


def discover(axes: Sequence[Axis], bins: Sequence[np.ndarray], errors: Errors, known: Sequence[Axis]) -> list[Grouping]:
    """Greedily, each on the errors that those before it leave. `bins` has the rows' on each axis.

    A row's error is predicted from the other folds' rows in its cell, so cells that never span folds gain nothing.
    """
    residuals = _condensed(errors.values)

    def gain(positions: tuple[int, ...]) -> _Gain:
        cells = np.zeros(len(errors.folds), np.int64)
        for position in positions:
            cells = pd.factorize(cells * axes[position].size + bins[position])[0]
        return _gain(cells, Errors(residuals, errors.folds), SURE[len(positions)])

    singles = {(position,): gain((position,)) for position in range(len(axes))}
    by_promise = sorted(range(len(axes)), key=lambda position: -singles[position,].share)
    crossed = sorted([position for position in by_promise if axes[position].crosses][:MOST_CROSSED])
    trying: list[tuple[int, ...]] = [one for one in singles if axes[one[0]] not in known]
    trying += itertools.combinations(crossed, 2)
    found: list[tuple[int, ...]] = []
    while trying and len(found) < MOST_FOUND:
        shares = {one: tried.share for one in trying if (tried := gain(one)).is_sure}
        if not shares:
            break
        best, *trying = sorted(shares, key=lambda one: -shares[one])[:SHORTLIST]
        found.append(best)
        residuals = residuals - gain(best).explained
        if len(best) == 2:
            triples = (tuple(sorted((*best, third))) for third in crossed if third not in best)
            trying += [triple for triple in triples if triple not in found]
    return [tuple(axes[position] for position in positions) for positions in found]


def _condensed(errors: np.ndarray) -> np.ndarray:
    """Centred, in their main directions, and with no single row large enough to decide."""
    if len(errors) > MOST_DIRECTIONS:
        errors = np.linalg.eigh(errors @ errors.T).eigenvectors[:, -MOST_DIRECTIONS:].T @ errors
    errors = errors.clip(-4 * errors.std(), 4 * errors.std())
    return errors - errors.mean(1, keepdims=True)


def _gain(cells: np.ndarray, errors: Errors, sure: float) -> _Gain:
    residuals, folds = errors
    own = cells * (folds.max() + 1) + folds
    others = np.bincount(cells)[cells] - np.bincount(own)[own]
    sums = np.array([np.bincount(cells, one)[cells] - np.bincount(own, one)[own] for one in residuals])
    agreement = (sums * residuals).sum(0)
    size = (sums * sums).sum(0)
    # The rows with as many others are shrunk alike, so the best prior is found from their totals.
    shrinks = 1 / (np.arange(others.max() + 1) + PRIORS[:, None])
    totals = 2 * shrinks @ np.bincount(others, agreement) - shrinks**2 @ np.bincount(others, size)
    shrink = shrinks[totals.argmax()][others]
    saved = 2 * shrink * agreement - shrink**2 * size
    share = saved.sum() / ((residuals**2).sum() or 1)
    is_worth_it = share > LEAST_GAIN + GAIN_PER_CELL * cells.max()
    return _Gain(share, is_worth_it and saved.sum() > sure * np.linalg.norm(saved), shrink * sums)
