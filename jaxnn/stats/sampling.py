"""Random subsets of rows. Every draw is seeded, and none takes every k-th row, which would alias a periodic table."""

import numpy as np

Seed = int | np.random.Generator


def sample_rows(rows: int, size: int, seed: Seed = 0) -> np.ndarray:
    """The sorted positions of up to `size` rows, drawn without replacement."""
    if rows <= size:
        return np.arange(rows)
    return np.sort(np.random.default_rng(seed).choice(rows, size, replace=False))


def stratified_sample(strata: np.ndarray, size: int, seed: Seed = 0) -> np.ndarray:
    """The sorted positions of up to about `size` rows, with equally many from each stratum."""
    if len(strata) <= size:
        return np.arange(len(strata))
    shuffled = np.random.default_rng(seed).permutation(len(strata))
    by_stratum = shuffled[np.argsort(strata[shuffled], kind="stable")]
    _, starts, counts = np.unique(strata[by_stratum], return_index=True, return_counts=True)
    rank = np.arange(len(strata)) - starts.repeat(counts)
    return np.sort(by_stratum[rank < size / len(counts)])


def resample(weights: np.ndarray, count: int, generator: np.random.Generator) -> np.ndarray:
    """`count` positions in proportion to `weights`, in random order, by systematic resampling (Kitagawa 1996).

    With equal weights, `len(weights)` of them are a permutation.
    """
    order = generator.permutation(len(weights))  # or else the even steps would alias a periodic table
    ends = weights[order].cumsum()
    places = (generator.random() + np.arange(count)) / count * ends[-1]
    return generator.permutation(order[np.searchsorted(ends[:-1], places, "right")])
