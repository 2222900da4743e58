"""The statistics of times that may be censored. Each takes the rows' `times`, `events` (1 or 0) and `weights`."""

import numpy as np


def kaplan_meier(times: np.ndarray, events: np.ndarray, weights: np.ndarray, at: np.ndarray) -> np.ndarray:
    """The share that survives beyond each of `at`."""
    distinct, position = np.unique(times, return_inverse=True)
    at_risk = np.bincount(position, weights)[::-1].cumsum()[::-1]
    hazards = np.bincount(position, weights * events) / np.where(at_risk > 0, at_risk, 1)
    return np.append(1, np.cumprod(1 - hazards))[np.searchsorted(distinct, at, "right")]


def concordance(predicted: np.ndarray, times: np.ndarray, events: np.ndarray, weights: np.ndarray) -> float:
    """Harrell's C: of the pairs in which one row is known to have failed first, the share that was predicted so.

    Rows are ranked from the latest time down. A row outlived another if its rank is lower, and then there is one bit at
    which the two ranks first differ. So the pairs are counted bit by bit, in n log² n steps.
    """
    _, order = np.unique(np.column_stack([-times, events]), axis=0, return_inverse=True)
    _, guess = np.unique(predicted, return_inverse=True)
    guesses = len(guess)
    right = pairs = 0.0
    for bit in range(int(order.max()).bit_length()):
        block = (order >> (bit + 1)) * guesses
        has_bit = (order >> bit) % 2 == 1
        keys = (block + guess)[~has_bit]
        sorting = keys.argsort()
        totals = np.append(0, weights[~has_bit][sorting].cumsum())
        failed = has_bit & (events > 0)
        asked = [block, block + guess, block + guess + 1, block + guesses]
        start, tie, above, end = (totals[np.searchsorted(keys[sorting], key[failed])] for key in asked)
        right += weights[failed] @ (end - (tie + above) / 2)
        pairs += weights[failed] @ (end - start)
    return right / pairs if pairs else np.nan


def integrated_brier(
    survival: np.ndarray, at: np.ndarray, times: np.ndarray, events: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """The Brier score of `survival`, (..., rows, at), averaged over time (Graf et al. 1999). The weights sum to 1.

    A row whose state is known counts for those that were censored: by 1 over the chance of not having been.
    """
    is_within = at < times.max()
    if not is_within.any():
        return np.full(survival.shape[:-2], np.nan)
    at = at[is_within]
    survival = survival[..., is_within]
    watched = kaplan_meier(times, 1 - events, weights, at)
    watched_until_event = kaplan_meier(times, 1 - events, weights, np.nextafter(times, -np.inf))
    is_alive = times[:, None] > at
    of_failed = (events / np.where(watched_until_event > 0, watched_until_event, np.inf))[:, None]
    brier = weights @ (np.where(is_alive, 1 / watched, of_failed) * (is_alive - survival) ** 2)
    from_start = np.concatenate([np.zeros_like(brier[..., :1]), brier], axis=-1)
    return np.trapezoid(from_start, np.append(0, at)) / at[-1]
