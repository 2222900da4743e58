"""Finds the copies of a row, as oversampling or a join makes them, which a split must keep together."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
import pandas as pd

from jaxnn.stats.sampling import sample_rows

MIN_COMBINATIONS_PER_ROW = 20  # possible rows for each real one, above which equal rows are no coincidence
MIN_CONTINUOUS_VALUES = 20  # different values, from which a column with fractions could hold any number
MIN_SINGLETON_SHARE = 0.5  # of the different rows, from which new rows tend to be unseen anyway
RARE_AGREEMENT = 0.05  # the chance of two equal responses, below which equal rows must be copies
MIN_AGREEMENT = 0.7  # beyond chance, of the responses of rows with equal predictors
MIN_KEY_AGREEMENT = 0.98  # the same, of rows that are equal only in some columns
MIN_COPIED_SHARE = 0.03  # of the rows, from which such rows count as copies
MAX_GROUP_SHARE = 0.15  # of the rows; more would overfill a fold

MATCH_AGREEMENT = 0.8  # the chance that a row and its copy agree in a column, which record linkage calls m
LINKED_ROWS = (16, 128)  # the fewest and the most rows for which a match is sought
LINKED_CELLS = 2**23  # that may be compared


def find_copies(columns: Sequence[np.ndarray], y: np.ndarray) -> np.ndarray | None:
    """A code for each row, which its copies share. None if there are none.

    Copies may differ in some columns, such as a serial number or those that a join added. The others are their *key*.
    """
    responses = row_codes(list(y.T))
    for is_key in likely_keys(columns):
        if is_key.all() or not is_key.any():
            continue
        key = list(compress(columns, is_key))
        alike = row_codes(key)
        sizes = np.bincount(alike)
        is_common = len(sizes) <= (1 - MIN_COPIED_SHARE) * len(y) and sizes.max() <= MAX_GROUP_SHARE * len(y)
        if is_common and _agreement(alike, responses) > MIN_KEY_AGREEMENT and not _may_repeat_by_chance(key, sizes):
            return alike

    alike = row_codes(columns)
    equal = row_codes([alike, responses])
    if equal.max() + 1 == len(y) or _may_repeat_by_chance(columns, np.bincount(alike)):
        return None
    if _chance_of_agreeing(responses) < RARE_AGREEMENT:
        return equal
    # Equal rows that often differ in their response are natural, as visits to one shop are.
    return alike if _agreement(alike, responses) > MIN_AGREEMENT else None


def differs_among_copies(values: np.ndarray, copies: np.ndarray) -> bool:
    """Whether a column is no part of the key. `copies` is what `find_copies` gives."""
    return bool(row_codes([copies, values]).max() > copies.max())


def likely_keys(columns: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the columns in which matched rows agree, and of those that repeat a value at all.

    Some rows are each matched with the likeliest other, by probabilistic record linkage (Fellegi and Sunter 1969):
    a pair gains weight by agreeing on a rare value, and loses some by disagreeing.
    """
    rows = len(columns[0])
    sample = sample_rows(rows, int(np.clip(LINKED_CELLS // (rows * len(columns)), *LINKED_ROWS)))
    # A pair's weight is the logarithm of a likelihood ratio: what it would be with no agreement, plus the gains.
    with_none = np.zeros(len(sample))
    gains = np.zeros((len(sample), rows), np.float32)
    repeats = []
    for values in columns:
        agrees = _bits(values) == _bits(values[sample, None])
        counts = np.array([np.count_nonzero(row) for row in agrees])
        by_chance = (counts - 0.5) / rows
        if_equal = np.log(MATCH_AGREEMENT / by_chance)
        if_unequal = np.log((1 - MATCH_AGREEMENT) / (1 - by_chance))
        with_none += if_unequal
        repeats.append(counts.max() > 1)
        if repeats[-1]:
            gains += agrees * (if_equal - if_unequal).astype(np.float32)[:, None]
    gains[np.arange(len(sample)), sample] = -np.inf
    is_matched = with_none + gains.max(1) > np.log(MIN_COMBINATIONS_PER_ROW * rows)
    pairs = np.array([sample, gains.argmax(1)])[:, is_matched]
    is_shared = [np.equal(*_bits(values[pairs])).sum() > MATCH_AGREEMENT * is_matched.sum() for values in columns]
    return np.array(is_shared), np.array(repeats)


def _bits(values: np.ndarray) -> np.ndarray:
    """Integers that are equal where the values are, or where both are gaps."""
    return values.astype(float, copy=False).view(np.int64)


def _may_repeat_by_chance(columns: Sequence[np.ndarray], sizes: np.ndarray) -> bool:
    """Whether rows fill the few combinations that the columns allow, as with sex and class. `sizes` counts each's."""
    is_crowded = len(sizes) < MIN_COMBINATIONS_PER_ROW or np.mean(sizes == 1) < MIN_SINGLETON_SHARE
    return bool(is_crowded and _log_combinations(columns) < np.log(MIN_COMBINATIONS_PER_ROW * len(sizes)))


def _chance_of_agreeing(codes: np.ndarray) -> float:
    shares = np.bincount(codes) / len(codes)
    return float(shares @ shares)


def _agreement(alike: np.ndarray, responses: np.ndarray) -> float:
    """Of the other rows with a row's code in `alike`, the share beyond chance that have its response too: a kappa."""
    equal = row_codes([alike, responses])
    others = np.bincount(alike)[alike] - 1
    share = np.mean((np.bincount(equal)[equal] - 1)[others > 0] / others[others > 0])
    by_chance = _chance_of_agreeing(responses)
    return float((share - by_chance) / (1 - by_chance)) if by_chance < 1 else 0.0


def keep_texts_together(
    groups: np.ndarray | None, texts: Sequence[np.ndarray]
) -> tuple[np.ndarray | None, list[np.ndarray]]:
    """Joins `groups` so that rows with the same text share one. `texts` has each column's keys, negative for a gap.

    A stock phrase that very many rows have is an ordinary level, and joins none. Nor does a further column whose
    texts mostly repeat, such as the author beside a title: new rows will have the same ones.

    Returns:
        The groups, and codes for the texts of each column that would have chained too many rows into one.
    """
    from scipy.sparse import coo_array  # which is slow to import
    from scipy.sparse.csgraph import connected_components

    rows = np.arange(len(texts[0]))
    largest = max(MAX_GROUP_SHARE * len(rows), 2)
    parted = []
    most_varied, *others = sorted(texts, key=lambda keys: -len(pd.unique(keys)))
    for keys in [most_varied, *(keys for keys in others if 2 * len(pd.unique(keys)) > np.sum(keys >= 0))]:
        _, firsts, codes, counts = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
        same_text = np.where((keys >= 0) & (counts[codes] <= largest), firsts[codes], rows)
        if (same_text == rows).all():
            continue
        same_group = rows if groups is None else np.unique(groups, return_index=True)[1][groups]
        links = coo_array((np.ones(2 * len(rows)), (np.tile(rows, 2), np.r_[same_text, same_group])), (len(rows),) * 2)
        _, joined = connected_components(links, directed=False)
        if np.bincount(joined).max() <= max(largest, int(np.bincount(same_group).max())):  # or no fold holds it
            groups = joined
        else:
            parted.append(same_text)
    return groups, parted


def is_frequency_table(columns: Sequence[np.ndarray], y: np.ndarray) -> bool:
    """Whether weighted rows are counts: each cell of the predictors has one row for each of a few responses."""
    cells = row_codes(columns)
    sizes = np.bincount(cells)
    has_one_of_each = row_codes([cells, *y.T]).max() + 1 == len(cells)
    has_few_responses = row_codes(list(y.T)).max() < min(2 * sizes.max(), len(cells) - 1)
    return bool(has_one_of_each and has_few_responses and np.median(sizes) > 1)


def row_codes(columns: Sequence[np.ndarray]) -> np.ndarray:
    """A code for each row, counted from 0 and equal for equal rows."""
    hashes = pd.util.hash_pandas_object(pd.DataFrame(dict(enumerate(columns)), copy=False), index=False)
    codes, _ = pd.factorize(hashes)
    return codes


def _log_combinations(columns: Sequence[np.ndarray]) -> float:
    """The logarithm of the number of different rows that the columns allow."""
    total = 0.0
    for values in columns:
        distinct = pd.unique(values)
        if len(distinct) >= MIN_CONTINUOUS_VALUES and (distinct % 1 > 0).any():
            return np.inf
        total += np.log(len(distinct))
    return total
