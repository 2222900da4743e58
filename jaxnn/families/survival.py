"""The time to an event, which may be censored. The hazard is constant between knots (Holford 1980).

A prediction is the restricted mean time, up to the last knot, and then the chance of surviving each knot.

The statistics of times that may be censored. Each takes the rows' `times`, `events` (1 or 0) and `weights`.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from jaxnn._utils.arrays import Array, namespace, unit_sum
from jaxnn._utils.stored import stored
from jaxnn.families.base import Family
from jaxnn.families.scores import Score
from jaxnn.ops import Apply, Clip, Mix, Operation

EVENTS_BETWEEN_KNOTS = 15
FEWEST_KNOTS = 3
MOST_KNOTS = 20
DRIFT = 0.5  # the size of the outputs that change the hazard over time, beside the one that is proportional
NODES = 4  # of Gauss's rule for the area under one interval's curve
LARGEST_LOG_RATIO = 100.0  # beyond which an infinite hazard would meet a time of 0
SMALLEST = 1e-300
RISK_GROUPS = 3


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


@dataclass(frozen=True)
class Survival(Family):
    """In interval j the hazard is `hazards`[j] · exp(η + drift + baselineⱼ).

    z holds η; then `drifts` outputs for polynomials in j, with which hazards need not be proportional; and then the
    baseline, which all rows share. The targets hold each interval's expected events at `hazards`, then the observed.
    """

    name = "survival"
    form = "Surv"
    is_standardised = False
    direction = -1  # a higher hazard is a shorter time
    bounds = (0, math.inf)
    extras = "survival"
    first_output = "log hazard"
    metric = "log_likelihood"
    lacks_intervals = "a censored time has no residuals. Use predict_survival, which gives its whole distribution"
    knots: tuple[float, ...] = field(default=(1.0,), metadata=stored("knots"))
    hazards: tuple[float, ...] = field(default=(1.0,), metadata=stored("hazards"))  # of a model without predictors
    drifts: int = field(default=2, metadata=stored("drifts"))

    @property
    def outputs(self) -> int:
        return 1 + self.drifts

    @property
    def shared(self) -> int:
        return len(self.knots)

    @property
    def target_width(self) -> int:
        return 2 * len(self.knots)

    @property
    def predicted(self) -> int:
        return 1 + len(self.knots)

    @cached_property
    def _edges(self) -> np.ndarray:
        return np.array([0, *self.knots])

    @cached_property
    def _to_log_ratios(self) -> Mix:
        place = np.linspace(-1, 1, len(self.knots))
        polynomials = np.polynomial.legendre.legvander(place, self.drifts) * [1, *[DRIFT] * self.drifts]
        return Mix(np.column_stack([polynomials, np.eye(len(self.knots))]))

    @cached_property
    def link(self) -> tuple[Operation, ...]:
        count = len(self.knots)
        lengths = np.diff(self._edges)[:, None]
        nodes, weights = np.polynomial.legendre.leggauss(NODES)
        times = np.append(self._edges[:-1, None] + lengths * (nodes + 1) / 2, self.knots)
        cumulative = Mix(-self._exposures(times) * np.array(self.hazards))
        area = np.pad((lengths * weights / 2).ravel(), (0, count))
        at_knots = np.eye(len(times))[-count:]
        finite = Clip(np.full(count, -np.inf), np.full(count, LARGEST_LOG_RATIO))
        return self._to_log_ratios, finite, Apply("exp"), cumulative, Apply("exp"), Mix(np.vstack([area, at_knots]))

    def simplest(self) -> Self:
        return replace(self, drifts=0)

    def adapted(self, y: np.ndarray, weights: np.ndarray) -> Self:
        times, events = y
        count = int(np.clip(events.sum() // EVENTS_BETWEEN_KNOTS, FEWEST_KNOTS, MOST_KNOTS))
        inner = np.quantile(times[events > 0], np.arange(1, count) / count)
        last_event = times[events > 0].max()
        knots = [knot for knot in np.unique(list(map(_rounded_up, inner))).tolist() if 0 < knot < last_event]
        family = replace(self, knots=(*knots, _rounded_up(times.max())))
        weights = weights / weights.mean()
        observed = (weights * events) @ family._interval(times)
        hazards = np.maximum(observed, 0.5) / (weights @ family._exposures(times))
        return replace(family, hazards=tuple(hazards.tolist()))

    def targets(self, y: np.ndarray, center: np.ndarray, scale: np.ndarray) -> np.ndarray:
        times, events = y
        observed = events * (times <= self.knots[-1]) * self._interval(times).T
        return np.vstack([(self._exposures(times) * self.hazards).T, observed])

    def loss(self, z: Array, y: Array) -> Array:
        xp = namespace(z)
        expected, observed = xp.split(y, 2)
        log_ratios = self._to_log_ratios(z)
        return unit_sum(expected * xp.exp(log_ratios) - observed * log_ratios)[0]

    def gradient(self, z: Array, y: Array) -> Array:
        xp = namespace(z)
        expected, observed = xp.split(y, 2)
        return Mix(self._to_log_ratios.matrix.T)(expected * xp.exp(self._to_log_ratios(z)) - observed)

    def intercept(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> np.ndarray:
        expected, observed = (half.sum(0) for half in np.split(y, 2))
        ratio = max(observed @ weights, 0.5 / len(weights)) / ((expected * np.exp(offset[0])) @ weights)
        return np.array([np.log(ratio), *[0] * self.drifts])

    def survival(self, predictions: np.ndarray, times: np.ndarray) -> np.ndarray:
        """The chance of surviving each of `times`: (rows, times). Beyond the last knot its hazard goes on."""
        exposures = self._exposures(times)
        exposures[:, -1] += np.maximum(times - self.knots[-1], 0)
        return np.exp(-self._hazards(predictions) @ exposures.T)

    def calibration(self, predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The mean predicted curve and Kaplan-Meier's, at the knots: (risk groups from the highest, 2, knots)."""
        usable = np.flatnonzero(np.isfinite(predictions[:, 0]) & (weights > 0))
        curves = []
        for rows in np.array_split(usable[predictions[usable, 0].argsort()], min(RISK_GROUPS, len(usable))):
            times, events = y[rows].T
            observed = kaplan_meier(times, events, weights[rows], self._edges[1:])
            is_known = (self._edges[1:] <= _rounded_up(times.max())) | (observed == 0)
            curves.append([np.average(predictions[rows, 1:], 0, weights[rows]), np.where(is_known, observed, np.nan)])
        return np.array(curves)

    def _exposures(self, times: np.ndarray) -> np.ndarray:
        """The time that each spends in each interval: (times, knots)."""
        return np.clip(times[:, None] - self._edges[:-1], 0, np.diff(self._edges))

    def _interval(self, times: np.ndarray) -> np.ndarray:
        """Indicators of the one in which each ends: (times, knots)."""
        return np.eye(len(self.knots))[np.searchsorted(self.knots[:-1], times)]

    def _hazards(self, predictions: np.ndarray) -> np.ndarray:
        cumulative = -np.log(np.maximum(predictions[..., 1:], SMALLEST))
        return np.maximum(np.diff(cumulative, prepend=0) / np.diff(self._edges), SMALLEST)

    def concordance(self, predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.apply_along_axis(concordance, -1, predictions[..., 0], y[:, 0], y[:, 1], weights)

    def integrated_brier(self, predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return integrated_brier(predictions[..., 1:], self._edges[1:], y[:, 0], y[:, 1], weights)

    def log_likelihood(self, predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        times, events = y.T
        hazards = self._hazards(predictions)
        observed = (events * (times <= self.knots[-1]))[:, None] * self._interval(times)
        return (observed * np.log(hazards) - self._exposures(times) * hazards).sum(-1) @ weights

    scores = (
        Score(
            "concordance",
            "share of comparable pairs whose order of failure was predicted",
            concordance,
            is_higher_better=True,
            is_within_folds=True,
            is_method=True,
        ),
        Score(
            "integrated_brier",
            "mean squared error of the survival curves, averaged over time",
            integrated_brier,
            is_method=True,
        ),
        Score(
            "log_likelihood",
            "mean log of the density at an event, or of the survival at a censoring",
            log_likelihood,
            is_higher_better=True,
            is_method=True,
        ),
    )


def _rounded_up(time: float) -> float:
    """To three digits, so that a knot is no row's own time."""
    if time <= 0:
        return 0.0
    places = 2 - math.floor(math.log10(time))
    nearest = round(float(time), places)
    return nearest if nearest >= time else round(nearest + 10.0**-places, places)
