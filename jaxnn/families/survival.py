"""Survival analysis of right-censored times: the proportional hazards family, Kaplan-Meier, and the scores.

The model is Kalbfleisch and Prentice's (1973), S(t | x) = S₀(t)ʳ for a hazard ratio r, which is exact for tied times
and tends to Cox's for continuous ones. The baseline S₀ is the Kaplan-Meier curve of the training rows.

The functions take each row's `times`, `events` (1, or 0 if it is censored) and `weights`.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from decimal import ROUND_CEILING, Context
from functools import cached_property
from typing import Self

import numpy as np

from jaxnn._utils.arrays import Array, namespace, unit_sum
from jaxnn.families.base import Family
from jaxnn.families.scores import Score
from jaxnn.ops import Apply, Clip, Mix, Operation

MAX_VERTICES = 256  # of the baseline curve
MAX_INTERVALS = 20  # in each of which a row has one hazard ratio
SPLINE_SIZES = (4, 10)  # the bounds on the number of nodes of the spline that corrects the baseline
TIMES_PER_SPLINE_NODE = 3  # distinct event times
DRIFT = 0.5  # the size of the outputs that change the hazard over time, beside the one that is proportional
GAUSS_NODES = 4  # of the Gauss rule for the area under one interval's curve
INFINITE_JUMP = 40.0  # stands for the jump in cumulative hazard where a curve falls to 0
MAX_LOG_RATIO = 100.0  # beyond which an infinite hazard would meet a time of 0
MIN_JUMP = 1e-12
TINY = 1e-300
NEWTON_STEPS = 12
RISK_GROUPS = 3
QUANTILE_GRID = 500  # times at which a curve is searched for its quantiles
BRIER_SPAN = 0.95  # the share of the baseline's fall that the Brier score covers: too few rows remain for the rest


def discrete_hazards(times: np.ndarray, events: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct times, and at each the share of the rows at risk that have the event."""
    distinct, position = np.unique(times, return_inverse=True)
    at_risk = np.bincount(position, weights)[::-1].cumsum()[::-1]
    return distinct, np.bincount(position, weights * events) / np.where(at_risk > 0, at_risk, 1)


def kaplan_meier(times: np.ndarray, events: np.ndarray, weights: np.ndarray, at: np.ndarray) -> np.ndarray:
    """The Kaplan-Meier estimate of the share that survives beyond each of `at`."""
    distinct, hazards = discrete_hazards(times, events, weights)
    return np.append(1, np.cumprod(1 - hazards))[np.searchsorted(distinct, at, "right")]


def restricted_mean_pseudo_values(
    times: np.ndarray, events: np.ndarray, weights: np.ndarray, until: float
) -> np.ndarray:
    """The area under the Kaplan-Meier curve up to `until`, plus each row's influence on it.

    These are the pseudo-observations of Andersen, Hansen and Klein (2004), by the infinitesimal jackknife as in R's
    `survival::pseudo`. Their weighted mean is that area, and without censoring they are min(time, until).
    """
    distinct, hazards = discrete_hazards(times, events, weights)
    position = np.searchsorted(distinct, times)
    share_at_risk = np.bincount(position, weights)[::-1].cumsum()[::-1] / weights.sum()
    edges = np.minimum(np.append(distinct, until), until)
    area_after = (np.cumprod(1 - hazards) * np.diff(edges))[::-1].cumsum()[::-1]
    cost_of_event = area_after / (share_at_risk * np.where(hazards < 1, 1 - hazards, 1))
    influence = (cost_of_event * hazards).cumsum()[position] - events * cost_of_event[position]
    return np.asarray(edges[0] + area_after[0] + influence)


def _ranks(predicted: np.ndarray) -> np.ndarray:
    """Dense ranks in single precision, so that equal rows tie though a matrix product rounds them differently."""
    return np.unique(predicted.astype(np.float32), return_inverse=True)[1]


def concordance(predicted: np.ndarray, times: np.ndarray, events: np.ndarray, weights: np.ndarray) -> float:
    """Harrell's C: of the pairs in which one row is known to have failed first, the share that was predicted so.

    Rows are ranked from the latest time down. A row outlived another if its rank is lower, and then there is one bit at
    which the two ranks first differ. So the pairs are counted bit by bit, in n log² n steps.
    """
    _, order = np.unique(np.column_stack([-times, events]), axis=0, return_inverse=True)
    predicted_rank = _ranks(predicted)
    rows = len(predicted)
    concordant = pairs = 0.0
    for bit in range(int(order.max()).bit_length()):
        block = (order >> (bit + 1)) * rows
        has_bit = (order >> bit) % 2 == 1
        keys = (block + predicted_rank)[~has_bit]
        sorting = keys.argsort()
        totals = np.append(0, weights[~has_bit][sorting].cumsum())
        failed = has_bit & (events > 0)
        bounds = [block, block + predicted_rank, block + predicted_rank + 1, block + rows]
        start, tie, above, end = (totals[np.searchsorted(keys[sorting], key[failed])] for key in bounds)
        concordant += weights[failed] @ (end - (tie + above) / 2)
        pairs += weights[failed] @ (end - start)
    return concordant / pairs if pairs else np.nan


def integrated_brier(
    survival: np.ndarray, at: np.ndarray, times: np.ndarray, events: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """The Brier score of `survival`, (..., rows, at), averaged over time (Graf et al. 1999). The weights sum to 1.

    Each row whose state is known is weighted by the inverse of its probability of not having been censored.
    """
    is_within = at < times[weights > 0].max()
    if not is_within.any():
        return np.full(survival.shape[:-2], np.nan)
    at = at[is_within]
    survival = survival[..., is_within]
    # An event precedes a censoring at the same time, so its row is no longer at risk of that censoring.
    exits = np.where(events > 0, np.nextafter(times, -np.inf), times)
    uncensored = kaplan_meier(exits, 1 - events, weights, at)
    uncensored_at_exit = kaplan_meier(exits, 1 - events, weights, exits)
    is_alive = times[:, None] > at
    of_failed = (events / np.where(uncensored_at_exit > 0, uncensored_at_exit, np.inf))[:, None]
    brier = weights @ (np.where(is_alive, 1 / uncensored, of_failed) * (is_alive - survival) ** 2)
    from_start = np.concatenate([np.zeros_like(brier[..., :1]), brier], axis=-1)
    return np.trapezoid(from_start, np.append(0, at)) / at[-1]


@dataclass(frozen=True)
class Survival(Family):
    """The time to an event. A prediction is the restricted mean time, and then the chance of surviving each knot.

    Between two knots, a row's cumulative hazard is the baseline's times a ratio r = exp(η + drift + correction).
    z holds η; then `drifts` outputs for polynomials in time, with which hazards need not be proportional; and then the
    correction, a linear spline in time that all rows share. It turns the baseline, which is the curve of all rows
    together, into that of one row. At z = 0 the curve is the baseline, which maximises the null model's likelihood.

    The loss is the negative log likelihood, r H − log(1 − exp(−r J)), where H is the baseline hazard that the row
    survived and J the jump at its event. A censored row has only the first term. The targets hold each interval's
    part of H, then a one-hot code of the event's interval, and then J.
    """

    name = "survival"
    covariance = "likelihood"
    form = "Surv"
    is_standardised = False
    direction = -1  # a higher hazard is a shorter time
    bounds = (0, math.inf)
    extras = "survival"
    first_output = "log hazard"
    metric = "log_likelihood"
    lacks_intervals = "a censored time has no residuals. Use predict_survival, which gives its whole distribution"
    knots: tuple[float, ...] = (1.0,)  # the ends of the intervals
    hazards: tuple[float, ...] = (1.0,)  # each one's mean baseline hazard
    drifts: int = 2
    # The baseline's cumulative hazard jumps at each vertex, and rises linearly from one to the next.
    # Without vertices it has the constant `hazards`, which is the piecewise exponential model.
    vertices: tuple[float, ...] = ()
    rises: tuple[float, ...] = ()  # on the way to each vertex
    jumps: tuple[float, ...] = ()
    spline_size: int = 0  # 0 for a free correction in each interval

    @property
    def outputs(self) -> int:
        return 1 + self.drifts

    @property
    def shared(self) -> int:
        return self.spline_size - 1 if self.spline_size else len(self.knots)

    @property
    def target_width(self) -> int:
        return 2 * self._intervals + 1

    @property
    def predicted(self) -> int:
        return 1 + len(self.knots)

    @cached_property
    def link(self) -> tuple[Operation, ...]:
        count = len(self.knots)
        to_log_ratios = Mix(np.pad(self._to_log_ratios.matrix, [(0, count - self._intervals), (0, 0)]))
        finite = Clip(np.full(count, -np.inf), np.full(count, MAX_LOG_RATIO))
        nodes, weights = self._area_rule()
        cumulative = Mix(-self._by_interval(np.append(nodes, self._at_knots)))
        area_and_knots = np.vstack([np.pad(weights, (0, count)), np.eye(count, len(nodes) + count, len(nodes))])
        return to_log_ratios, finite, Apply("exp"), cumulative, Apply("exp"), Mix(area_and_knots)

    def intercepts(self, bias: float, shared: np.ndarray) -> Mapping[str, float]:
        """There are none, as in Cox's model: the baseline takes their place."""
        return {}

    def simplest(self) -> Self:
        return replace(self, drifts=0)

    def adapted(self, y: np.ndarray, weights: np.ndarray) -> Self:
        """Sets the baseline and the knots. They depend only on the weighted distribution, so a weight equals copies."""
        times, events = y
        distinct, hazards = discrete_hazards(times, events, weights)
        event_times = distinct[hazards > 0]
        with np.errstate(divide="ignore"):
            jumps = np.minimum(-np.log1p(-hazards[hazards > 0]), INFINITE_JUMP)
        vertices, rises, kept_jumps = (tuple(array.tolist()) for array in _thinned(event_times, jumps))
        knots = _knots(event_times, jumps, times.max())
        family = replace(self, knots=knots, vertices=vertices, rises=rises, jumps=kept_jumps)
        lengths = np.diff(knots, prepend=0)
        mean_hazards = np.diff(family._at_knots, prepend=0) / np.where(lengths > 0, lengths, 1)
        size = min(family._intervals, int(np.clip(len(event_times) // TIMES_PER_SPLINE_NODE, *SPLINE_SIZES)))
        return replace(family, hazards=tuple(mean_hazards.tolist()), spline_size=size)

    def targets(self, y: np.ndarray, center: np.ndarray, scale: np.ndarray) -> np.ndarray:
        return np.vstack(self._targets(*y))

    def loss(self, z: Array, y: Array) -> Array:
        survived, event, jump = self._split(y)
        log_ratios = self._to_log_ratios(z)
        cumulative = unit_sum(survived * namespace(z).exp(log_ratios))
        return _negative_log_likelihood(cumulative, unit_sum(event * log_ratios), jump)[..., 0, :]

    def gradient(self, z: Array, y: Array) -> Array:
        xp = namespace(z)
        survived, event, jump = self._split(y)
        log_ratios = self._to_log_ratios(z)
        slope = _event_slope(jump * xp.exp(unit_sum(event * log_ratios)))
        return Mix(self._to_log_ratios.matrix.T)(survived * xp.exp(log_ratios) - event * slope)

    def intercept(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> np.ndarray:
        """The null model by Newton's method, which starts from the closed form for continuous times."""
        survived, event, jump = (part.sum(0) for part in self._split(y))
        ratios = np.exp(offset[0])
        observed = event @ weights or 0.5 / len(weights)
        exposure = ((survived + jump / 2) * ratios) @ weights + MIN_JUMP
        eta = np.log(observed / exposure)
        for _ in range(NEWTON_STEPS if jump @ weights else 0):
            expected = (survived * ratios * np.exp(eta)) @ weights
            own_jump = jump * ratios * np.exp(eta)
            slope = event * _event_slope(own_jump)
            curvature = expected + (slope * (own_jump + slope - 1)) @ weights
            eta -= np.clip((expected - slope @ weights) / max(curvature, MIN_JUMP), -1, 1)
        return np.array([eta, *[0] * self.drifts])

    def survival(self, predictions: np.ndarray, times: np.ndarray) -> np.ndarray:
        """The chance of surviving each of `times`, (rows, times). Beyond the last knot, its mean hazard goes on."""
        baseline = self._by_interval(np.add(*self._baseline(np.minimum(times, self.knots[-1]))))
        baseline[:, -1] += self.hazards[-1] * np.maximum(times - self.knots[-1], 0)
        return np.exp(-self._ratios(predictions) @ baseline.T)

    def quantiles(self, predictions: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """The first times by which the event has those chances, (rows, probabilities). NaN if beyond the last knot."""
        times = np.union1d(np.linspace(0, self.knots[-1], QUANTILE_GRID), [*self.knots, *self.vertices])
        failed = 1 - self.survival(predictions, times)
        firsts = np.column_stack([(failed < probability - 1e-12).sum(1) for probability in probabilities])
        return np.append(times, np.nan)[firsts]

    def calibration(self, predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The mean predicted curve and Kaplan-Meier's, at the knots: (risk groups from the highest, 2, knots)."""
        usable = np.flatnonzero(np.isfinite(predictions[:, 0]) & (weights > 0))
        rank = _ranks(predictions[usable, 0])
        shares = np.bincount(rank, weights[usable]) / weights[usable].sum()
        groups = np.digitize(shares.cumsum() - shares / 2, np.arange(1, RISK_GROUPS) / RISK_GROUPS)[rank]
        knots = np.array(self.knots)
        curves = []
        for rows in (usable[groups == group] for group in np.unique(groups)):
            times, events = y[rows].T
            observed = kaplan_meier(times, events, weights[rows], knots)
            is_known = (knots <= _rounded_up(times.max())) | (observed == 0)
            curves.append([np.average(predictions[rows, 1:], 0, weights[rows]), np.where(is_known, observed, np.nan)])
        return np.array(curves)

    @property
    def _intervals(self) -> int:
        """The number of intervals with a hazard ratio. A last one in which the curve just falls to 0 has none."""
        return len(self.knots) - (len(self.knots) > 1 and self.jumps[-1:] == (INFINITE_JUMP,))

    @cached_property
    def _to_log_ratios(self) -> Mix:
        place = np.linspace(-1, 1, self._intervals)
        polynomials = np.polynomial.legendre.legvander(place, self.drifts) * [1, *[DRIFT] * self.drifts]
        size = self.spline_size or self._intervals
        hats = np.column_stack([np.interp(place, np.linspace(-1, 1, size), node) for node in np.eye(size)])
        return Mix(np.column_stack([polynomials, hats[:, size - self.shared :]]))  # the bias stands for the first hat

    def _baseline(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The baseline's cumulative hazard just before each of `times`, and its jump there."""
        if not self.vertices:
            cumulative = np.cumsum([0, *(self.hazards * np.diff(self.knots, prepend=0))])
            return np.interp(times, [0, *self.knots], cumulative), np.zeros(len(times))
        jumped = np.cumsum([0, *self.jumps])
        before = jumped[np.searchsorted(self.vertices, times)]
        after = jumped[np.searchsorted(self.vertices, times, "right")]
        return np.interp(times, self.vertices, np.cumsum(self.rises)) + before, after - before

    @cached_property
    def _at_knots(self) -> np.ndarray:
        return np.add(*self._baseline(np.array(self.knots)))

    def _by_interval(self, cumulative: np.ndarray) -> np.ndarray:
        """Splits each cumulative baseline hazard into its parts in the intervals, (values, knots)."""
        edges = np.append(0, self._at_knots)
        return np.clip(cumulative[:, None] - edges[:-1], 0, np.diff(edges))

    def _area_rule(self) -> tuple[np.ndarray, np.ndarray]:
        """A quadrature for the area under a curve: its nodes as cumulative baseline hazards, and its weights."""
        corners = np.unique([0, *self.vertices, *self.knots])
        nodes, weights = np.polynomial.legendre.leggauss(GAUSS_NODES)
        lengths = np.diff(corners)[:, None]
        times = (corners[:-1, None] + lengths * (nodes + 1) / 2).ravel()
        durations = (lengths * weights / 2).ravel()
        cumulative, _ = self._baseline(times)
        # The time before the first event is a part of its own, so that it counts in full at any hazard ratio.
        parts = np.where(cumulative > 0, np.searchsorted(self.knots, times), -1)
        rules = [_gauss_rule(cumulative[parts == part], durations[parts == part]) for part in np.unique(parts)]
        return np.concatenate([nodes for nodes, _ in rules]), np.concatenate([weights for _, weights in rules])

    def _targets(self, times: np.ndarray, events: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The targets' three parts, with the rows last. A row that outlasts the intervals is censored at their end."""
        event = events * (np.searchsorted(self.knots, times) == np.arange(self._intervals)[:, None])
        before, jump = self._baseline(times)
        event_jump = jump * event.sum(0)
        survived = self._by_interval(before + jump - event_jump).T[: self._intervals]
        return survived, event, event_jump[None]

    def _split(self, y: Array) -> list[Array]:
        return list(namespace(y).split(y, [self._intervals, 2 * self._intervals]))

    def _ratios(self, predictions: np.ndarray) -> np.ndarray:
        """Each interval's hazard ratio, from the chances of surviving the knots."""
        ratios = np.log(np.maximum(predictions[..., 1:], TINY))
        ratios[..., 1:] -= ratios[..., :-1]
        ratios /= -np.diff(self._at_knots, prepend=0)
        return np.maximum(ratios, TINY, out=ratios)

    def concordance(self, predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.apply_along_axis(concordance, -1, predictions[..., 0], y[:, 0], y[:, 1], weights)

    def integrated_brier(self, predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        times, events = y.T
        fallen = -np.expm1(-self._at_knots)
        count = 1 + np.searchsorted(fallen, BRIER_SPAN * fallen[-1])
        return integrated_brier(predictions[..., 1 : 1 + count], np.array(self.knots[:count]), times, events, weights)

    def log_likelihood(self, predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The mean log likelihood. An event takes its interval's mean hazard, as a new time may miss every jump."""
        survived, event, jump = self._targets(*y.T)
        ratios = self._ratios(predictions)[..., : self._intervals]
        cumulative = np.einsum("...ri,ri->...r", ratios, survived.T)
        at_event = event.sum(0) * np.log(ratios[..., np.arange(len(y)), event.argmax(0)])
        log_hazard = np.log(self.hazards[: self._intervals]) @ event
        return (log_hazard - _negative_log_likelihood(cumulative, at_event, jump[0])) @ weights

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


def _negative_log_likelihood(cumulative: Array, at_event: Array, jump: Array) -> Array:
    """r H − log((1 − exp(−r J)) / J) for each row, from r H, log r at its event or else 0, and J.

    At J = 0, the second term is log r, as in Cox's model.
    """
    xp = namespace(cumulative)
    own_jump = jump * xp.exp(at_event) + MIN_JUMP
    return cumulative - at_event - xp.log(-xp.expm1(-own_jump) / own_jump)


def _event_slope(own_jump: Array) -> Array:
    """The derivative of log(1 − exp(−r J)) in log r, which is r J / (exp(r J) − 1)."""
    xp = namespace(own_jump)
    own_jump = own_jump + MIN_JUMP
    return own_jump * xp.exp(-own_jump) / -xp.expm1(-own_jump)


def _progress(jumps: np.ndarray) -> np.ndarray:
    """A curve's progress after each jump, up to 1: the mean of its shares of the total fall and the total hazard.

    By the fall alone, the long tail of the last survivors would get too few vertices and knots.
    """
    cumulative = np.where(jumps < INFINITE_JUMP, jumps, 0).cumsum() + TINY
    fallen = -np.expm1(-cumulative)
    return np.asarray((fallen / fallen[-1] + cumulative / cumulative[-1]) / 2)


def _thinned(times: np.ndarray, jumps: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The vertices, rises and jumps of a step function's cumulative hazard, thinned to about `MAX_VERTICES`.

    The first, the last and the large steps are kept. Runs of small ones become straight lines, whose vertices lie
    halfway between two events and so are no row's own time.
    """
    if len(times) <= MAX_VERTICES:
        return times, np.zeros(len(times)), jumps
    falls = np.diff(-np.expm1(-jumps.cumsum()), prepend=0)
    is_kept = falls >= falls.sum() / MAX_VERTICES
    is_kept[[0, -1]] = True
    ends_a_run = (np.diff(np.floor(MAX_VERTICES * _progress(jumps)), prepend=0) > 0) | np.roll(is_kept, -1)
    halfway = (times[:-1] + times[1:]) / 2
    vertices = np.union1d(times[is_kept], halfway[(ends_a_run & ~is_kept)[:-1]])
    vertex = np.searchsorted(vertices, times)
    return vertices, np.bincount(vertex, jumps * ~is_kept), np.bincount(vertex, jumps * is_kept)


def _knots(times: np.ndarray, jumps: np.ndarray, last_time: float) -> tuple[float, ...]:
    """Quantiles of the event times, and then `last_time`. They are rounded up, but never past the next event's knot."""
    ends = np.searchsorted(_progress(jumps), (np.arange(1, MAX_INTERVALS) + 1e-9) / MAX_INTERVALS)
    if jumps[-1] == INFINITE_JUMP:  # the fall to 0 is an interval of its own
        ends = np.append(ends, max(len(times) - 2, 0))
    exact = times[np.union1d(ends, [len(times) - 1])]
    for digits in range(3, 18):
        knots = tuple(_rounded_up(time, digits) for time in (*exact[:-1], last_time))
        if (exact[1:] > knots[:-1]).all():
            break
    return knots


def _rounded_up(time: float, digits: int = 3) -> float:
    return float(Context(digits, ROUND_CEILING).create_decimal(str(float(time))))


def _gauss_rule(points: np.ndarray, masses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The nodes and weights of Gaussian quadrature for a discrete measure (Golub and Welsch 1969)."""
    count = min(GAUSS_NODES, len(np.unique(points)))
    powers = np.vander(points - points.mean(), count, increasing=True)
    polynomials, _ = np.linalg.qr(np.sqrt(masses)[:, None] * powers)
    nodes, vectors = np.linalg.eigh(polynomials.T * points @ polynomials)
    return nodes, masses.sum() * vectors[0] ** 2
