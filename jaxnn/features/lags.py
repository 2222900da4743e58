"""`Lags`, the encoder of a series' history: simple forecasts and a network's inputs, from a window of past values.

An *origin* is the last period that a forecast knows, and its *lead* is how many periods ahead it looks. Each pair of
an origin and a lead is one example. Only responses in the window that ends at the origin are read, and all are taken
in units of that window's own variation, so one network serves series of any scale.

Arrays have time on their first axis and the origins on their last. NaN is a gap. Saved networks rely on every
number that this module computes, so a change to any needs a new field of `Lags`, whose default keeps the old one.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from jaxnn._utils.arrays import softmax
from jaxnn.data.series import Clock, Panel

SEASONS_IN_WINDOW = 8
MIN_WINDOW = 48
MIN_WINDOW_WITH_PREDICTORS = 96
MIN_SEASONS = 1.3  # that the longer series must cover, for the season to be used
AMPLE_SEASONS = 2.25  # with fewer, the season is tested, and its phase is no input: it would memorise noise
MIN_AGREEMENT = 0.15  # the mean product of the signs of two changes that are a season apart
MIN_CHANGES = 6  # seasonal differences; with fewer, a window's scale is shrunk to that of its first differences
MAX_SEASON = 700  # periods, which admits a week of quarter hours
MAX_CHUNK_CELLS = 2**20
LOG_SHIFT = 0.05  # of the window's level, so that a zero has a logarithm
MIN_ZERO_SHARE = 0.24  # of an intermittent window: 1.32 periods between demands (Syntetos, Boylan and Croston 2005)
MAX_OUTLIER_RATIO = 10  # of a window's largest value to its second largest
MAX_DEVIATION = 50  # window scales, at which targets and simple forecasts are clipped

SEASON_DECAY = 0.85  # the weight of each season against the next one's
RECENT_SEASONS = 4  # for a second profile, which follows a season that changes
RECENT_SEASON_DECAY = 0.4
RIDGE = 0.05  # of a predictor's own sum of squares
# Exponential smoothing: the rates of the level and of the trend. The first `WITHOUT_TREND` have no trend.
LEVEL_RATES = np.array([0.03, 0.1, 0.2, 0.35, 0.55, 0.8, 1, 0.2, 0.5, 0.5, 0.9, 0.9, 1], np.float32)[:, None]
TREND_RATES = np.array([0, 0, 0, 0, 0, 0, 0, 0.02, 0.05, 0.2, 0.1, 0.35, 0.7], np.float32)[:, None]
WITHOUT_TREND = 7
DAMPING = 0.93  # of the trend, in each period
ERROR_DECAY = 0.98  # the weight of each period's error against the next one's, in the choice of the rates
MAX_SMOOTHED = 100  # periods

# The search for a season, where the times are plain numbers
CANDIDATE_SEASONS = (*range(2, 61), 96, 144, 168, 288, 336, 365)
MIN_SEASON_Z = 4.0
USUAL_SEASONS = (4, 7, 12, 24, 52, 168)
USUAL_SEASON_BONUS = 1.3  # added to their z, since they are likelier from the start
MAX_CELLS_FOR_SEASON = 50_000


class Examples(NamedTuple):
    """Encoded pairs of an origin and a lead, which are on the last axis of every array.

    Forecasts are in *window units*: the response, or its logarithm, less `center` and over `scale`.
    """

    x: np.ndarray  # (inputs, examples)
    simple: np.ndarray  # (simple forecasts, examples), in the order of `Lags.simple_names`
    center: np.ndarray  # a forecast by exponential smoothing
    scale: np.ndarray  # the window's mean absolute change over a season; 0 if it is constant
    step_error: np.ndarray  # the smoothing's mean absolute error one period ahead, over `scale`
    level: np.ndarray  # the window's mean absolute value
    is_logged: np.ndarray
    min_positive: np.ndarray  # the window's smallest positive value, if it has zeros and nothing negative; else 0
    is_intermittent: np.ndarray
    is_never_negative: np.ndarray

    def to_response(self, z: np.ndarray) -> np.ndarray:
        values = self.center + self.scale * z
        with np.errstate(over="ignore"):
            return np.where(self.is_logged, (np.exp(values) - LOG_SHIFT) * self.level, values)

    def from_response(self, y: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            z = (_transformed(y, self.level, self.is_logged) - self.center) / self.scale
        return np.nan_to_num(z).clip(-MAX_DEVIATION, MAX_DEVIATION)


class Origins(NamedTuple):
    """Where forecasts start, and how far ahead they look. The response at an origin is known."""

    series: np.ndarray
    period: np.ndarray
    leads: np.ndarray  # (leads, origins)

    @classmethod
    def at(cls, panel: Panel, rows: np.ndarray, horizon: int) -> Self:
        """An origin at each of some rows, with every lead."""
        return cls(panel.series[rows], panel.period[rows], np.tile(np.arange(1, horizon + 1)[:, None], len(rows)))

    def flat(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The series, origin and lead of each example. The examples of one origin are adjacent."""
        return self.series.repeat(len(self.leads)), self.period.repeat(len(self.leads)), self.leads.T.ravel()


@dataclass(frozen=True)
class Lags:
    """Encodes the history before an origin. It learns no values, so a model file holds no history."""

    horizon: int
    season: int  # in periods; 1 for none
    short_season: int = 0  # a day within the season of a week, or 0
    year: int = 0  # the periods in 52 weeks of daily rows, if last year is looked up; else 0
    has_predictors: bool = False  # that are known ahead
    has_phase: bool = True  # whether the place in the season is an input

    @classmethod
    def learn(cls, panel: Panel, clock: Clock, horizon: int, until: int) -> Self:
        """Takes the seasons from the calendar, or for plain numbers from the responses up to the period `until`."""
        length = np.quantile(np.bincount(panel.series[~np.isnan(panel.y)]), 0.75)
        cycles = clock.cycles or (_find_season(panel, until) if clock.unit == "number" else ())
        cycles = tuple(one for one in cycles if one <= min(length / MIN_SEASONS, MAX_SEASON))
        usable = [one for one in cycles if length >= AMPLE_SEASONS * one or _may_recur(panel, one, until)]
        season, short, *_ = [*usable, 0, 0]
        year = 52 * season if clock.unit == "day" and clock.step == 1 and length > 60 * season else 0
        has_phase = bool(length >= AMPLE_SEASONS * season)
        return cls(horizon, season or 1, short, year, has_predictors=len(panel.ahead) > 0, has_phase=has_phase)

    @property
    def window(self) -> int:
        """The periods that are read, up to and including the origin: whole seasons."""
        min_window = MIN_WINDOW_WITH_PREDICTORS if self.has_predictors else MIN_WINDOW
        return self.season * max(SEASONS_IN_WINDOW, math.ceil(min_window / self.season))

    @property
    def simple_names(self) -> tuple[str, ...]:
        """The simple forecasts. The model file keeps their weights under these names."""
        names = ["naive", "seasonal naive", "seasonal median", "smoothing", "theta", "damped trend", "drift"]
        names += ["recent mean", "recent median", "mean"]
        if self.season > 1:
            names += ["seasonal drift", "recent season"]
        if self.short_season:
            names += ["daily naive", "daily median", "daily smoothing"]
        if self.has_predictors:
            names += ["regression", "robust regression"]
        return tuple(names)

    def chunks(self, panel: Panel, origins: Origins) -> Iterator[Origins]:
        """The origins in parts whose windows and inputs take little memory."""
        cells = self.window * (1 + len(panel.ahead)) + len(origins.leads) * (16 + len(panel.ahead) + len(panel.fixed))
        size = max(MAX_CHUNK_CELLS // cells, 1)
        for start in range(0, len(origins.series), size):
            yield Origins(*(values[..., start : start + size] for values in origins))

    def encode(self, panel: Panel, origins: Origins, in_logs: bool) -> Examples:
        """The examples of some origins. With `in_logs`, windows that have no negative value are taken in logs."""
        with np.errstate(all="ignore"):  # the mean of no values is NaN, and its input 0
            parts = [_Windows(self, panel, chunk, in_logs).examples() for chunk in self.chunks(panel, origins)]
        return Examples(*(np.concatenate(arrays, -1) for arrays in zip(*parts, strict=True)))


class _Smoothed(NamedTuple):
    """The last state of exponential smoothing, averaged over its rates."""

    level: np.ndarray  # of simple smoothing
    rate: np.ndarray
    trend_level: np.ndarray  # of the damped trend
    trend: np.ndarray
    trend_weight: np.ndarray  # how much likelier the errors are with a trend, from 0 to 1
    error: np.ndarray


class _Windows:
    """The windows of some origins, decomposed into a season, a level and the effects of predictors."""

    def __init__(self, lags: Lags, panel: Panel, origins: Origins, in_logs: bool) -> None:
        self.lags = lags
        self.panel = panel
        self.series, self.origin, self.lead = origins
        self.periods = self.origin + np.arange(1 - lags.window, 1)[:, None]
        self.raw = _clip_outlier(panel.response(self.series, self.periods))
        self.level = _mean(np.abs(self.raw))
        self.is_never_negative = ~(self.raw < 0).any(0)
        self.is_zero = np.where(np.isnan(self.raw), np.nan, self.raw == 0).astype(np.float32)
        self.is_logged = in_logs & self.is_never_negative & (self.level > 0)
        transformed = _transformed(self.raw, self.level, self.is_logged)
        self.last = transformed[-1]
        changes = np.abs(transformed[lags.season :] - transformed[: -lags.season])
        stepwise = _mean(np.abs(np.diff(transformed, axis=0)))
        seasonal = _fill_gaps(_mean(changes), stepwise)
        trust = np.minimum((~np.isnan(changes)).sum(0) / MIN_CHANGES, 1)
        # Small enough not to matter, but a series that repeats itself exactly still has a scale.
        smallest = 1e-3 * _mean(np.abs(transformed - self.last))
        self.scale = np.fmax(_fill_gaps(trust * seasonal + (1 - trust) * stepwise, seasonal), smallest)
        self.unit = np.where(self.scale > 0, self.scale, 1)
        self.changes = (changes / self.unit).astype(np.float32)
        self.values = ((transformed - self.last) / self.unit).astype(np.float32)

        self.recent_periods = max(lags.season, 6)
        self.profile, self.seasonal_strength = self._profile(self.values)
        self.seasonal = self._at_lead(self.profile)
        self.adjusted = _deseasonalize(self.profile, self.values)
        self.smoothed = _smooth(self.adjusted)
        time = np.arange(lags.window, dtype=np.float32)[:, None] + 0 * self.adjusted  # with its gaps
        time -= _mean(time)
        self.slope = np.nan_to_num(_mean(time * (self.adjusted - _mean(self.adjusted))) / _mean(time**2))

    def examples(self) -> Examples:
        simple = self._simple_forecasts()
        center = (simple["theta"] + simple["damped trend"] + simple["recent mean"]) / 3
        predictors: list[np.ndarray] = []
        if self.lags.has_predictors:
            simple["regression"], simple["robust regression"], predictors = self._regression()
            center = (center + simple["regression"]) / 2
        forecasts = [simple[name] - center for name in self.lags.simple_names]
        zero = self._in_window_units(np.zeros(len(self.last))) - center
        deviations = [*forecasts, zero, *self._lag_inputs(), *self._last_year_inputs()]
        inputs = [*map(_asinh_scaled, deviations), *self._summary_inputs(), *predictors]
        inputs += list(self.panel.fixed[:, self.series])
        zero_share = _mean(self.is_zero) * (self.is_never_negative & (self.level > 0))
        window_fields = {
            "scale": self.scale,
            "step_error": self.smoothed.error,
            "level": self.level,
            "is_logged": self.is_logged,
            "min_positive": np.where(zero_share > 0, np.where(self.raw > 0, self.raw, np.inf).min(0), 0),
            "is_intermittent": zero_share > MIN_ZERO_SHARE,
            "is_never_negative": self.is_never_negative,
        }
        return Examples(
            x=np.nan_to_num(self._by_example(inputs, np.float32), copy=False, posinf=0, neginf=0),
            simple=self._by_example(forecasts, np.float32),
            center=self._by_example([self.last + self.scale * center], float)[0],
            **{name: values.repeat(len(self.lead)) for name, values in window_fields.items()},
        )

    def _simple_forecasts(self) -> dict[str, np.ndarray]:
        """Classical forecasts. Those that follow the level add the seasonal profile to it."""
        season = self.lags.season
        smoothed = self.smoothed
        smoothing = smoothed.level + self.seasonal
        drift = self.slope * (self.lead - 1 + 1 / smoothed.rate)  # the smoothed level lags behind a trend
        damping = DAMPING * (1 - DAMPING**self.lead) / (1 - DAMPING)
        forecasts = {
            "naive": np.zeros(self.lead.shape),
            "seasonal naive": np.nan_to_num(self._at_lead(_latest(self._seasons(season)))),
            "seasonal median": self._seasonal_median(season, 5 if season > 1 else 12, smoothing),
            "smoothing": smoothing,
            "theta": smoothing + drift / 2,  # as Hyndman and Billah (2003) write it
            "damped trend": smoothed.trend_level + smoothed.trend * damping + self.seasonal,
            "drift": smoothing + drift,
            "recent mean": _mean(self.adjusted[-self.recent_periods :]) + self.seasonal,
            "recent median": _median(self.adjusted[-max(2 * season, 24) :]) + self.seasonal,
            "mean": _mean(self.adjusted) + self.seasonal,
        }
        if season > 1:
            changes = self.values[season:] - self.values[:-season]
            change = np.nan_to_num(_latest(changes) + _mean(changes[-max(season // 4, 2) :])) / 2
            forecasts["seasonal drift"] = forecasts["seasonal naive"] + change * ((self.lead - 1) // season + 1)
            values = self.values[-RECENT_SEASONS * season :]
            profile, _ = self._profile(values, RECENT_SEASON_DECAY)
            recent = _smooth(_deseasonalize(profile, values))
            level = (recent.level + recent.trend_level + recent.trend * damping) / 2
            forecasts["recent season"] = level + self._at_lead(profile)
        if day := self.lags.short_season:
            forecasts["daily naive"] = self._seasonal_median(day, 1, smoothing)
            forecasts["daily median"] = self._seasonal_median(day, 7, smoothing)
            values = self.values[-2 * season :]
            profile, _ = _seasonal_profile(values, day, SEASON_DECAY)
            forecasts["daily smoothing"] = _smooth(_deseasonalize(profile, values)).level + self._at_lead(profile)
        return forecasts

    def _regression(self) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
        """Two forecasts by a ridge regression on the predictors within each window, and the predictors' inputs."""
        history = self.panel.predictors(self.series, self.periods)
        ahead = self.panel.predictors(self.series, self.origin + self.lead)
        before = self.panel.predictors(self.series, self.origin + self.lead - 1)
        means = np.array([_mean(one) for one in history])[:, None]
        recent = np.array([_mean(one[-self.recent_periods :]) for one in history])[:, None]
        # The response has lost its season, so the predictors must lose theirs (Frisch and Waugh 1933).
        profiles = [self._profile(one)[0] for one in history]
        x = np.array([_deseasonalize(profile, one) for profile, one in zip(profiles, history - means, strict=True)])
        x = np.nan_to_num(x * ~np.isnan(self.adjusted)).transpose(2, 0, 1).astype(float)
        gram = x @ x.mT
        gram += np.eye(len(history)) * (RIDGE * gram + 1)
        slopes = np.linalg.solve(gram, x @ np.nan_to_num(self.adjusted - _mean(self.adjusted)).T[..., None])
        x_ahead = np.nan_to_num(ahead - means - np.array(list(map(self._at_lead, profiles))))
        effect = (slopes.transpose(1, 2, 0) * x_ahead).sum(0)
        rest = (self.adjusted - (slopes * x).sum(1).T).astype(np.float32)
        inputs = [_asinh_scaled(effect), *ahead, *(ahead - means), *(ahead - recent), *(history[:, -1:] - means)]
        inputs += list(ahead - before)
        level = _smooth(rest).level
        robust_level = _median(rest[-2 * self.recent_periods :])
        return level + self.seasonal + effect, robust_level + self.seasonal + effect, inputs

    def _lag_inputs(self) -> list[np.ndarray]:
        """The means of ever longer spans of lags less the smoothed level, the seasonal terms, and the trends."""
        spans = np.split(self.adjusted[::-1][:32], [1, 2, 3, 4, 8, 16])
        trends = [self.lags.horizon * self.smoothed.trend, self.lags.horizon * self.slope]
        return [*(_mean(span) - self.smoothed.level for span in spans), self.seasonal, self.profile[-1], *trends]

    def _last_year_inputs(self) -> list[np.ndarray]:
        """Last year's inputs: how the target's weekday and date departed from their weeks, and the level's change."""
        year, week = self.lags.year, self.lags.season
        if not year:
            return []

        def at(periods: np.ndarray) -> np.ndarray:
            known = np.where(periods <= self.origin, self.panel.response(self.series, periods), np.nan)
            return self._in_window_units(known)

        def around(periods: np.ndarray, weeks: Sequence[int]) -> np.ndarray:
            return _median(np.array([at(periods + week * count) for count in weeks]))

        weekday = self.origin + self.lead - year
        level = _mean(at(self.origin - year - np.arange(2 * week)[:, None]))
        departures = [at(day) - around(day, (-2, -1, 1, 2)) for day in (weekday, weekday - 1)]
        return [*departures, around(weekday, (-1, 0, 1)) - self.seasonal - level]

    def _summary_inputs(self) -> list[np.ndarray]:
        """The lead, the calendar, and what kind of series the window shows. Each is of about unit size."""
        lags = self.lags
        smoothed = self.smoothed
        lead = np.minimum(self.lead, lags.horizon)
        relative_scale = np.where(self.is_logged, self.scale, self.scale / self.level)
        recent = self.recent_periods
        inputs = [2 * lead / lags.horizon - 1, 2 / lead]
        inputs += [self.seasonal_strength, 2 * smoothed.rate - 1, smoothed.trend_weight]
        inputs += [np.log(smoothed.error + 0.05), np.log(relative_scale + 0.01) / 2 + 1]
        inputs += [2 * _mean(self.is_zero), 2 * _mean(self.is_zero[-recent:]), (~np.isnan(self.raw)).mean(0)]
        inputs += [2 * _median(self.changes[-4 * recent :]) - 1, np.log(_mean(self.changes[-recent:]) + 0.1)]
        for cycle in (lags.season * lags.has_phase, lags.short_season, lags.year * 365.2425 / 364):
            harmonics = (cycle > 1) + (cycle > 4)
            for harmonic in range(1, harmonics + 1):
                angle = 2 * np.pi * harmonic * (self.origin + self.lead) / cycle
                inputs += [np.sin(angle), np.cos(angle)]
        return inputs

    def _profile(self, values: np.ndarray, decay: float = SEASON_DECAY) -> tuple[np.ndarray, np.ndarray]:
        """The seasonal component and its shrinkage. A week of hours is shrunk to the daily cycle, and not to zero."""
        season, day = self.lags.season, self.lags.short_season
        if not day:
            return _seasonal_profile(values, season, decay)
        daily, _ = _seasonal_profile(values, day, decay ** (day / season))
        weekly, shrinkage = _seasonal_profile(_deseasonalize(daily, values), season, decay)
        return weekly + np.tile(daily, (season // day, 1)), shrinkage

    def _in_window_units(self, y: np.ndarray) -> np.ndarray:
        return np.asarray((_transformed(y, self.level, self.is_logged) - self.last) / self.unit)

    def _seasons(self, length: int) -> np.ndarray:
        """The window as (seasons, length, origins)."""
        return self.values.reshape(-1, length, self.values.shape[1])

    def _seasonal_median(self, length: int, seasons: int, otherwise: np.ndarray) -> np.ndarray:
        return _fill_gaps(self._at_lead(_median(self._seasons(length)[-seasons:])), otherwise)

    def _at_lead(self, season: np.ndarray) -> np.ndarray:
        """The value for each lead, from one season that starts right after the origin."""
        return np.take_along_axis(season, (self.lead - 1) % len(season), 0)

    def _by_example(self, arrays: Sequence[np.ndarray], dtype: type) -> np.ndarray:
        """Stacks arrays that broadcast to (leads, origins), in the order of `Origins.flat`."""
        stacked: np.ndarray = np.empty((len(arrays), *self.lead.T.shape), dtype)
        for row, values in zip(stacked, arrays, strict=True):
            row.T[:] = values
        return stacked.reshape(len(arrays), -1)


def _clip_outlier(values: np.ndarray) -> np.ndarray:
    """Clips a value that dwarfs all others in its window, as a typing error does. The last may be a new level."""
    sizes = np.abs(np.nan_to_num(values))
    limit = MAX_OUTLIER_RATIO * np.partition(sizes, -2, axis=0)[-2]
    limit[limit == 0] = np.inf
    return np.vstack([values[:-1].clip(-limit, limit), values[-1:]])


def _seasonal_profile(values: np.ndarray, season: int, decay: float) -> tuple[np.ndarray, np.ndarray]:
    """The seasonal component of a classical decomposition, (season, origins), and its James-Stein shrinkage factor.

    It is Huber's robust mean of each phase's departures from the moving average. Recent seasons weigh more.
    """
    if season == 1:
        return np.zeros_like(values[:1]), np.zeros_like(values[0])
    departures = (values - _moving_average(values, season)).reshape(-1, season, values.shape[1])
    is_known = ~np.isnan(departures)
    weights = is_known * (decay ** np.arange(len(departures), dtype=np.float32))[::-1, None, None]
    departures = np.where(is_known, departures, 0)
    totals = weights.sum(0)
    profile = np.nan_to_num((weights * departures).sum(0) / totals)
    limit = 2 * (np.abs(departures - profile) * is_known).sum((0, 1)) / is_known.sum((0, 1), np.float32) + 1e-6
    for _ in range(2):
        robust = weights * np.minimum(1, limit / np.abs(departures - profile))
        profile = np.nan_to_num((robust * departures).sum(0) / robust.sum(0))
    profile -= profile.mean(0)

    leverage = np.nan_to_num((weights**2).sum(0) / totals**2)
    degrees = (totals * (1 - leverage)).sum(0)
    noise = (weights * (departures - profile) ** 2).sum((0, 1)) / degrees * leverage.mean(0) * season / (season - 1)
    shrinkage = np.nan_to_num(np.clip(1 - noise / (profile**2).mean(0), 0, 1)) * (degrees > 1e-3)
    return profile * shrinkage, shrinkage


def _moving_average(values: np.ndarray, season: int) -> np.ndarray:
    """The centred moving average over a season. It is extended as a constant at the start, and linearly at the end."""
    length, origins = values.shape
    is_known = ~np.isnan(values)
    sums = np.pad(np.nan_to_num(values).cumsum(0, np.float32), ((1, 0), (0, 0)))
    counts = np.pad(is_known.cumsum(0, np.float32), ((1, 0), (0, 0)))
    means = (sums[season:] - sums[:-season]) / (counts[season:] - counts[:-season])
    last = length - season
    first = np.minimum(is_known.argmax(0), last)
    time = np.arange(length)[:, None]
    early, late = (np.take_along_axis(means, np.clip(time - k // 2, first, last), 0) for k in (season, season - 1))
    earlier = np.maximum(first, last - season)
    slope = np.nan_to_num((means[-1] - means[earlier, np.arange(origins)]) / (last - earlier))
    beyond = np.maximum(time - last - (season - 1) / 2, 0)
    return np.asarray((early + late) / 2 + beyond.astype(np.float32) * slope.astype(np.float32))


def _deseasonalize(profile: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.asarray(values - np.tile(profile, (len(values) // len(profile), 1)))


def _smooth(values: np.ndarray) -> _Smoothed:
    """Simple and damped-trend exponential smoothing at several rates, each weighted by its Laplace likelihood."""
    values = values[-MAX_SMOOTHED:]
    is_known = ~np.isnan(values)
    level = np.tile(_mean(np.where(is_known.cumsum(0) <= 3, values, np.nan)), (len(LEVEL_RATES), 1))
    trend = np.zeros_like(level)
    errors = np.zeros_like(level)
    for value, known in zip(np.nan_to_num(values), is_known, strict=True):
        trend *= DAMPING
        level += trend
        error = (value - level) * known
        level += LEVEL_RATES * error
        trend += TREND_RATES * error
        errors *= ERROR_DECAY
        errors += np.abs(error)
    count = (is_known * ERROR_DECAY ** np.arange(len(values))[::-1, None]).sum(0)
    likelihood = -count * np.log(errors + 1e-6)
    flat, sloped = (np.asarray(softmax(part)) for part in np.split(likelihood, [WITHOUT_TREND]))
    return _Smoothed(
        level=(flat * level[:WITHOUT_TREND]).sum(0),
        rate=(flat * LEVEL_RATES[:WITHOUT_TREND]).sum(0),
        trend_level=(sloped * level[WITHOUT_TREND:]).sum(0),
        trend=(sloped * trend[WITHOUT_TREND:]).sum(0),
        trend_weight=np.asarray(softmax(likelihood))[WITHOUT_TREND:].sum(0),
        error=errors.min(0) / count,
    )


def _may_recur(panel: Panel, season: int, until: int) -> bool:
    """A sign test of a season: False if the changes up to `until` clearly disagree with those a season before."""
    now, last, then, before = (panel.response(panel.series, panel.period - lag) for lag in (0, 1, season, season + 1))
    signs = np.sign(np.nan_to_num((now - last) * (then - before)))[panel.period <= until]
    return bool(signs.sum() + 2 * np.sqrt(signs @ signs) >= MIN_AGREEMENT * (signs @ signs))


def _find_season(panel: Panel, until: int) -> tuple[int, ...]:
    """The lag at which the series' changes have the most significant peak of autocorrelation, if any has one."""
    (rows,) = np.nonzero((panel.period <= until) & ~np.isnan(panel.y))
    rows = rows[np.lexsort([-panel.period[rows], panel.series[rows]])[:MAX_CELLS_FOR_SEASON]]
    series, period = panel.series[rows], panel.period[rows]

    @functools.lru_cache(4)
    def moments(span: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's change over `span` periods less its series' mean change, that mean, and their variance."""
        now = panel.y[rows] - panel.response(series, period - span)
        counts = np.bincount(series, ~np.isnan(now))[series]
        mean = np.bincount(series, np.nan_to_num(now))[series] / counts
        return now - mean, mean, np.bincount(series, np.nan_to_num(now - mean) ** 2)[series] / counts

    def correlation(lag: int, span: int) -> tuple[float, int]:
        """The autocorrelation of those changes, and its number of pairs. In a random walk it is 0 from `span` on."""
        now, mean, variance = moments(span)
        then = panel.response(series, period - lag) - panel.response(series, period - lag - span) - mean
        products = now * then / variance
        return float(np.nan_to_num(_mean(products))), int((~np.isnan(products)).sum())

    def z_score(season: int, span: int) -> float:
        peak, pairs = correlation(season, span)
        before, _ = correlation(season - span, span)
        after, _ = correlation(season + span, span)
        height = peak - max((before + after) / 2, 0)  # a smooth series is correlated at every lag
        return float(height * np.sqrt(pairs / span)) + USUAL_SEASON_BONUS * (season in USUAL_SEASONS)

    longest = np.bincount(series, minlength=1).max()
    seasons = [season for season in CANDIDATE_SEASONS if 2 * season <= longest]
    with np.errstate(all="ignore"):
        scores = {(season, span): z_score(season, span) for season in seasons for span in (1, season // 2)}
        if max(scores.values(), default=0) < MIN_SEASON_Z:
            return ()
        best, span = max(scores, key=scores.__getitem__)
        # A smooth season has a broad peak, which is sharper at its multiples.
        near = [season for season in seasons if abs(season - best) <= best / 8]
        best = max(near, key=lambda season: sum(correlation(k * season, span)[0] for k in (1, 2, 3)))
    top = max(scores[best, 1], scores[best, best // 2])
    threshold = min(top, 0.8 * top)  # a multiple of the season scores nearly as well as the season itself
    return (min(season for (season, _), score in scores.items() if best % season == 0 and score >= threshold),)


def _transformed(y: np.ndarray, level: np.ndarray, is_logged: np.ndarray) -> np.ndarray:
    return np.where(is_logged, np.log(np.maximum(y, 0) / level + LOG_SHIFT), y) if is_logged.any() else y


def _asinh_scaled(values: np.ndarray) -> np.ndarray:
    """A soft clip: linear up to about two window scales, and logarithmic beyond."""
    return np.asarray(2 * np.arcsinh(values.astype(np.float32) / 2))


def _mean(values: np.ndarray) -> np.ndarray:
    """The mean of the known values along the first axis. Quicker than `np.nanmean`, and it gives no warning."""
    is_known = ~np.isnan(values)
    return np.asarray(np.where(is_known, values, 0).sum(0) / is_known.sum(0, values.dtype))


def _median(values: np.ndarray) -> np.ndarray:
    """The median of the known values along the first axis."""
    ordered = np.sort(values, 0)
    count = (~np.isnan(values)).sum(0, keepdims=True)
    low, high = (np.take_along_axis(ordered, middle, 0)[0] for middle in (np.maximum(count - 1, 0) // 2, count // 2))
    return np.asarray((low + high) / 2)


def _latest(values: np.ndarray) -> np.ndarray:
    """The last known value along the first axis."""
    return np.take_along_axis(values[::-1], (~np.isnan(values[::-1])).argmax(0)[None], 0)[0]


def _fill_gaps(values: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(values), otherwise, values)
