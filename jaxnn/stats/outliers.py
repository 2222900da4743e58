"""Finds what would distort the scale of a numeric column: gross outliers, or variation that is only rounding."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

MIN_ROWS = 12  # below which nothing is called an outlier
OUTLIER_GAP = 10  # times the range of the usual values
MAX_OUTLIER_SHARE = 0.01  # the share of the rows that may be outliers with distinct values
MAX_CODED_SHARE = 0.45  # the same for a few repeated codes, such as -9999, and for any values beyond a vast gap
MAX_CODES = 3
BLOCK = 256  # sorted values that a first pass checks for a gap at once
VAST_GAP = 100  # times the range of the usual values
TAIL = 0.05  # the share of the rows at either end of the bulk
LONG_TAIL = 3  # the standard deviation, in ranges of the bulk, from which a tail is clipped


class UsualRange(NamedTuple):
    """The range of a column's values, without its outliers."""

    low: float
    high: float
    has_outliers_below: bool = False
    has_outliers_above: bool = False

    def is_outlier(self, values: np.ndarray) -> np.ndarray:
        return (values < self.low) | (values > self.high)

    def of_sorted(self, ordered: np.ndarray) -> np.ndarray:
        """The sorted values that lie within the range."""
        return ordered[np.searchsorted(ordered, self.low) : np.searchsorted(ordered, self.high, "right")]

    @property
    def has_outliers(self) -> bool:
        return self.has_outliers_below or self.has_outliers_above


def usual_range(values: np.ndarray) -> UsualRange:
    """The range without outliers, which are few and lie beyond a gap far wider than the range of the other values."""
    return usual_range_of_sorted(sorted_known(values))


def sorted_known(values: np.ndarray) -> np.ndarray:
    """The values in ascending order, without NaN."""
    ordered = np.sort(values)
    return ordered[: np.searchsorted(ordered, np.nan)]


def usual_range_of_sorted(ordered: np.ndarray) -> UsualRange:
    """`usual_range` for values that are sorted and hold no NaN."""
    if not len(ordered):
        return UsualRange(np.nan, np.nan)
    first = 0
    last = len(ordered) - 1
    if len(ordered) >= MIN_ROWS:
        # Each end is judged without the other's outliers, which would make any gap look small.
        first = int(MAX_CODED_SHARE * len(ordered))
        falling = -ordered[::-1]
        for _ in range(2):
            last = first + _last_usual(ordered[first:], len(ordered))
            first = last - _last_usual(falling[len(ordered) - 1 - last :], len(ordered))
    return UsualRange(float(ordered[first]), float(ordered[last]), first > 0, last < len(ordered) - 1)


@np.errstate(over="ignore")
def _last_usual(ordered: np.ndarray, rows: int) -> int:
    """The position of the last of the sorted values that is no outlier."""
    start = max(len(ordered) - 1 - int(MAX_CODED_SHARE * rows), 1)
    marks = np.append(ordered[start::BLOCK], ordered[-1])
    if (np.diff(marks) <= OUTLIER_GAP * (marks[:-1] - ordered[0])).all():
        return len(ordered) - 1  # no stretch between two marks has room for such a gap
    ranges = ordered[start:-1] - ordered[0]
    is_gap = (np.diff(ordered[start:]) > OUTLIER_GAP * ranges) & (ranges > 0)
    for last in (start + np.flatnonzero(is_gap)).tolist():
        usual, outliers = np.split(ordered, [last + 1])
        codes = len(np.unique(outliers))
        are_few = len(outliers) <= max(2, MAX_OUTLIER_SHARE * rows) or codes <= MAX_CODES
        values = len(np.unique(usual))
        is_vast = outliers[0] - usual[-1] > VAST_GAP * (usual[-1] - usual[0]) and values >= MIN_ROWS
        if is_vast or (are_few and values >= 2 * codes):
            return last
    return len(ordered) - 1


@np.errstate(over="ignore", invalid="ignore")
def resolved_range(values: np.ndarray) -> UsualRange:
    """The usual range, narrowed where a long tail without a gap would squeeze the bulk of the values into a point."""
    ordered = sorted_known(values)
    usual = usual_range_of_sorted(ordered)
    within = usual.of_sorted(ordered)
    if len(within) < MIN_ROWS:
        return usual
    low, high = quantiles_of_sorted(within, (TAIL, 1 - TAIL))
    margin = LONG_TAIL * (high - low)
    if not 0 < margin < within.std():
        return usual
    bulk = UsualRange(low - margin, high + margin).of_sorted(within)
    return UsualRange(float(bulk[0]), float(bulk[-1]), bool(bulk[0] > ordered[0]), bool(bulk[-1] < ordered[-1]))


def quantiles_of_sorted(ordered: np.ndarray, levels: Sequence[float]) -> list[float]:
    """The nearest-rank quantiles of sorted values."""
    return ordered[np.round(np.multiply(levels, len(ordered) - 1)).astype(int)].tolist()


def suspicious_cells(values: np.ndarray) -> np.ndarray:
    """The positions of the outliers that are not just the end of a long tail, as incomes have."""
    usual = usual_range(values)
    is_suspicious = usual.is_outlier(values)
    if usual.has_outliers_above and usual.low >= 0:
        typical = np.median(values[(values > 0) & (values <= usual.high)])
        # On a logarithmic scale, a long tail goes on in steps that are smaller than its length so far.
        is_suspicious &= (values < usual.low) | (values / usual.high > usual.high / typical)
    return np.flatnonzero(is_suspicious)


@np.errstate(over="ignore")
def is_rounding_noise(values: np.ndarray) -> bool:
    """Whether the values differ only by floating-point rounding, as one sum does when added up in several orders."""
    low = np.fmin.reduce(values, initial=np.inf)
    high = np.fmax.reduce(values, initial=-np.inf)
    size = max(-low, high)
    if not high > low or (high - low > 1e-5 * size and size > 1e-6):
        return False
    if high - low <= 1e-12 * size:
        return True
    distinct = np.unique(values[~np.isnan(values)])
    if len(distinct) > 64:
        return False
    if high - low > 1e-5 * size:  # around zero, a cancellation error has only a few bits
        mantissas, _ = np.frexp(distinct)
        return bool((mantissas * 2**8 % 1 == 0).all())
    is_repetitive = 4 * len(distinct) <= len(values)
    if is_repetitive and high - low <= 1e-8 * size and any(float(f"{one:.15g}") != one for one in distinct):
        return True  # the cancellation error of much larger terms
    if is_repetitive and (distinct % 1).any() and low < float(f"{low:.2g}") < high:
        return True  # a round total, from parts that were rounded
    # The rounding of float32, stored as such or printed. Nobody types a number that needs all its digits.
    singles = distinct.astype(np.float32)
    written = np.array([float(str(single)) for single in singles])
    needs_all_digits = any(float(f"{number:.7g}") != number for number in written)
    return needs_all_digits and bool(((distinct == singles) | (distinct == written)).all())
