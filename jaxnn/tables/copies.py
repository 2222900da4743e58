"""Finds rows that are copies of each other, as oversampling or a join makes them. Folds must not part those."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

FIRST_COLUMNS = 4
ROOM = 20  # possible rows for each real one, above which equal rows are no coincidence
MEASURED = 20  # different values, from which a column with fractions could hold any number
RARE_AGREEMENT = 0.05
SPARSE = 0.5  # the share of the different rows that occur once, from which new rows tend to be unseen anyway
AGREEMENT = 0.7  # beyond chance, of the responses of rows with equal predictors


def find_copies(columns: Sequence[np.ndarray], y: np.ndarray) -> np.ndarray | None:
    """A code for each row, which its copies share. None if there are none.

    Equal rows are natural where they fill the few combinations that the columns allow, as with sex and class, or where
    rows with equal predictors often differ in their response, as visits to one shop do. Keeping those together would
    harm a fit.
    """
    if _are_plainly_different(columns):
        return None
    alike = _codes(columns)
    sizes = np.bincount(alike)
    if len(sizes) == len(alike):
        return None
    if _combinations(columns) < np.log(ROOM * len(sizes)) and (len(sizes) < ROOM or np.mean(sizes == 1) < SPARSE):
        return None
    responses = _codes(list(y.T))
    equal = _codes([alike, responses])
    if equal.max() + 1 == len(equal):
        return None
    shares = np.bincount(responses) / len(responses)
    if shares @ shares < RARE_AGREEMENT:
        return equal

    # Of the other rows with a row's predictors, the share that have its response too.
    repeated = sizes[alike] > 1
    agreement = np.mean((np.bincount(equal)[equal[repeated]] - 1) / (sizes[alike[repeated]] - 1))
    by_chance = shares @ shares
    return alike if agreement - by_chance > AGREEMENT * (1 - by_chance) else None


def find_cells(columns: Sequence[np.ndarray], y: np.ndarray) -> np.ndarray | None:
    """Of a frequency table, which has a weighted row for each response in each cell: the cells' codes. Otherwise None.

    A fold that holds out one of a cell's rows has learned that this very response never occurs there.
    """
    if _are_plainly_different(columns):
        return None
    cells = _codes(columns)
    sizes = np.bincount(cells)
    has_one_of_each = _codes([cells, *y.T]).max() + 1 == len(cells)
    has_few_responses = _codes(list(y.T)).max() < 2 * sizes.max()
    return cells if has_one_of_each and has_few_responses and np.median(sizes) > 1 and len(sizes) > 1 else None


def _are_plainly_different(columns: Sequence[np.ndarray]) -> bool:
    """Whether the first columns of a wide table tell all its rows apart, which spares hashing the others."""
    return len(columns) > 2 * FIRST_COLUMNS and _codes(columns[:FIRST_COLUMNS]).max() + 1 == len(columns[0])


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
