"""Finds rows that are copies of each other, as oversampling or a join makes them. Folds must not part those."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

ROOM = 20  # possible rows for each real one, above which equal rows are no coincidence
MEASURED = 20  # different values, from which a column with fractions could hold any number
RARE_AGREEMENT = 0.05
AGREEMENT = 0.8  # beyond chance, of the responses of rows with equal predictors


def find_copies(columns: Sequence[np.ndarray], y: np.ndarray) -> np.ndarray | None:
    """A code for each row, which its copies share. None if there are none.

    Equal rows are natural where the columns allow few combinations, as sex and class do, or where rows with equal
    predictors often differ in their response, as the visits to one shop do. Keeping those together would harm a fit.
    """
    alike = _codes(columns)
    if alike.max() + 1 == len(alike) or _combinations(columns) < np.log(ROOM * len(alike)):
        return None
    responses = _codes(list(y.T))
    equal = _codes([alike, responses])
    if equal.max() + 1 == len(equal):
        return None
    shares = np.bincount(responses) / len(responses)
    if shares @ shares < RARE_AGREEMENT:
        return equal

    sizes = np.bincount(alike)
    repeated = sizes > 1
    _, first = np.unique(equal, return_index=True)
    agreeing = (np.bincount(alike[first])[repeated] == 1).sum()
    different_sizes, counts = np.unique(sizes[repeated], return_counts=True)
    by_chance = counts @ [np.sum(shares**size) for size in different_sizes]
    return alike if agreeing - by_chance > AGREEMENT * (repeated.sum() - by_chance) else None


def _codes(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Equal for equal rows, and counted from 0."""
    hashes = pd.util.hash_pandas_object(pd.DataFrame(dict(enumerate(columns)), copy=False), index=False)
    codes, _ = pd.factorize(hashes)
    return codes


def _combinations(columns: Sequence[np.ndarray]) -> float:
    """The logarithm of the number of different rows that the columns allow."""
    total = 0.0
    for values in columns:
        distinct = pd.unique(values)
        if len(distinct) >= MEASURED and (distinct % 1 > 0).any():
            return np.inf
        total += np.log(len(distinct))
    return total
