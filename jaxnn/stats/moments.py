"""Weighted means, standard deviations and quantiles. They lose no digits near 1e9, and do not overflow near 1e200."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

# Values this close, relative to their size, differ only by rounding, as 0.1 + 0.2 and 0.3 do.
ROUNDING = 4 * np.finfo(float).eps
NORMAL_MAD = 0.6745  # the median absolute deviation of a standard normal number
MIN_SKEWNESS = 0.5  # of a long right tail


class Moments(NamedTuple):
    """Summary statistics of the values that are not NaN, with an entry for each unit."""

    weight: np.ndarray
    mean: np.ndarray
    spread: np.ndarray  # the standard deviation
    low: np.ndarray
    high: np.ndarray

    @property
    def scale(self) -> np.ndarray:
        """The divisor that standardises: the standard deviation, or 1 for a constant."""
        return np.where(self.spread > 0, self.spread, 1.0)


@np.errstate(invalid="ignore", over="ignore")  # a unit may have no known value
def moments(chunks: Iterable[tuple[np.ndarray, np.ndarray]]) -> Moments:
    """The pooled moments of chunks of rows, each given as values (units, rows) and positive weights.

    A constant's standard deviation is exactly 0.
    """
    by_chunk = [_chunk_moments(*chunk) for chunk in chunks]
    each = Moments(*(np.stack(field, -1) for field in zip(*by_chunk, strict=True)))
    between = _chunk_moments(each.mean, each.weight)
    shares = each.weight / between.weight[:, None]
    within = np.hypot.reduce(np.sqrt(shares) * np.nan_to_num(each.spread), -1)
    low = np.nan_to_num(np.fmin.reduce(each.low, -1))
    high = np.nan_to_num(np.fmax.reduce(each.high, -1))
    is_constant = high - low <= ROUNDING * np.maximum(-low, high)
    mean = np.where(is_constant, low, between.mean)
    spread = np.where(is_constant, 0, np.hypot(within, between.spread))
    return Moments(between.weight, mean, spread, low, high)


def _chunk_moments(values: np.ndarray, weights: np.ndarray) -> Moments:
    low = np.fmin.reduce(values, -1)
    high = np.fmax.reduce(values, -1)
    # Values are counted from the smallest, in a unit near their range. It is a power of two, which divides exactly.
    unit = np.ldexp(0.5, np.frexp(high - low)[1])
    values = (values - low[:, None]) / unit[:, None]
    weights = np.broadcast_to(weights, values.shape)
    if (unknown := np.isnan(values)).any():
        values[unknown] = 0
        weights = np.where(unknown, 0, weights)
    total = weights.sum(-1)
    mean = np.einsum("ij,ij->i", weights, values) / total
    values -= mean[:, None]
    variance = np.einsum("ij,ij,ij->i", weights, values, values) / total
    return Moments(total, low + unit * mean, unit * np.sqrt(variance), low, high)


def weighted_quantile(values: np.ndarray, level: float, weights: np.ndarray) -> np.ndarray:
    """Each unit's quantile, by the inverse of the weighted distribution function. `values` is (units, rows)."""
    return np.quantile(values.T, level, axis=0, weights=weights, method="inverted_cdf")


def winsorised(values: np.ndarray, weights: np.ndarray, deviations: float) -> np.ndarray:
    """Winsorises `values`, (units, rows), at so many robust standard deviations (scaled MADs) from their median."""
    if np.isinf(deviations):
        return values
    limited = values.copy()
    for unit, median in zip(limited, weighted_quantile(values, 0.5, weights), strict=True):
        differs = unit != median  # more than half of the rows may be equal, as costs of zero are
        if differs.any():
            spread = weighted_quantile(np.abs(unit[differs] - median), 0.5, weights[differs]) / NORMAL_MAD
            np.clip(unit, median - deviations * spread, median + deviations * spread, out=unit)
    return limited


@np.errstate(all="ignore")  # a constant has none
def skewness(values: np.ndarray) -> np.ndarray:
    """The third standardised moment of each column, or NaN for a constant."""
    deviations = (values - values.mean(0)) / np.ptp(values, axis=0)
    return (deviations**2 * deviations).mean(0) / deviations.std(0) ** 3


def suits_logarithm(values: np.ndarray) -> bool:
    """Whether each column of positive values has a long right tail, and is more symmetric as a logarithm."""
    raw = skewness(values)
    return bool((raw > MIN_SKEWNESS).all() and (np.abs(skewness(np.log(values))) < raw).all())


def effective_rows(weights: np.ndarray) -> float:
    """Kish's effective sample size, (Σ w)² / Σ w²."""
    return float(1 / np.sum((weights / weights.sum()) ** 2))
