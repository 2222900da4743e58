"""`Forecaster`, the record of a fit with `horizon`: how it reads a panel, its forecasts, and its summary."""

import math
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np
import pandas as pd

from jaxnn._utils.arrays import softmax
from jaxnn._utils.messages import count, listing, some, warn
from jaxnn._utils.system import one_blas_thread
from jaxnn.core.network import Network, propagate
from jaxnn.core.types import Params
from jaxnn.data.columns import locate
from jaxnn.data.formula import Term
from jaxnn.data.frames import Names, Table, find_column
from jaxnn.data.series import Clock, Panel, number_series
from jaxnn.errors import DataError
from jaxnn.features.design import Design, Predictors
from jaxnn.features.lags import Examples, Lags, Origins
from jaxnn.features.preprocessor import Preprocessor
from jaxnn.fitted.predictions import check_level
from jaxnn.fitted.summary import WIDTH, Text, format_scores, labelled, tabulate_scores

FORECAST_COLUMNS = ("prediction", "median", "lower", "upper")
BASELINES = {"seasonal_naive": "the seasonal naive forecast", "naive": "the naive forecast"}
MAX_LEADS_SHOWN = 7
HORIZONS_SHOWN = 3  # of history, in a plot
SEASONS_SHOWN = 3
MIN_PERIODS_SHOWN = 30
SIZE_SHIFT = 0.1  # of a window's level, so that a forecast of 0 has an interval
MIN_RELATIVE_ERROR = 0.05  # of a window's scale


@dataclass(frozen=True, eq=False)
class PanelReader:
    """Reads tables into a `Panel`. The design's columns are the time and the predictors."""

    design: Design
    time: str
    series: tuple[str, ...]
    clock: Clock
    ahead: Preprocessor | None  # of the predictors that are known ahead
    fixed: Preprocessor | None  # of the predictors that are constant within each series
    fixed_columns: tuple[str, ...]

    @property
    def ahead_columns(self) -> tuple[str, ...]:
        return tuple(name for name in self.design.columns if name not in (self.time, *self.fixed_columns))

    def read(self, past: pd.DataFrame, future: pd.DataFrame | None = None) -> tuple[Panel, pd.DataFrame]:
        """The panel of both tables' rows, and the names of its series. `future` gives no response."""
        if not len(past):
            raise DataError("The table of past rows is empty, so there is no history to forecast from.")
        tables = [past] if future is None else [past, future]
        series = number_series(self.series, *tables)
        _, first_rows = np.unique(series[0], return_index=True)
        names = self.keys(past).iloc[first_rows].reset_index(drop=True)
        predictors = self.design.predictors(past, warns=False)
        fixed = _inputs(self.fixed, per_series(predictors, series[0]))
        panel = Panel(series[0], self.periods(past), self._response(past), _inputs(self.ahead, predictors), fixed)
        self._refuse_duplicates(panel, past)
        if future is None:
            return panel, names

        if (is_new := series[1] < 0).any():
            new = _named(self.keys(future).iloc[is_new.argmax()])
            warn(f"future has rows of a series that past lacks{new}. With no history, it has no forecast.")
        future = future[~is_new]
        if not len(future):
            return panel, names
        unknown = np.full(len(future), np.nan)
        later = Panel(series[1][~is_new], self.periods(future), unknown, self._future_inputs(future), fixed)
        self._refuse_duplicates(later, future)
        # Where both tables have a row, that of `past` stays, with the predictors of `future` if it has no response.
        rows = panel.rows(later.series, later.period)
        is_filled_in = (rows >= 0) & np.isnan(panel.y[rows])
        panel.ahead[:, rows[is_filled_in]] = later.ahead[:, is_filled_in]
        by_row = ("series", "period", "y", "ahead")
        joined = {name: np.hstack([getattr(panel, name), getattr(later, name)[..., rows < 0]]) for name in by_row}
        return replace(panel, **joined), names

    def observed(self, rows: pd.DataFrame, start: int, end: int) -> pd.Series:
        """One series' response by time, in a range of periods. A gap is NaN."""
        y = pd.Series(self._response(rows), self.periods(rows))
        periods = np.arange(max(start, y.index.to_numpy().min(initial=end)), end)
        return pd.Series(y[~y.index.duplicated()].reindex(periods).to_numpy(), self.times(periods))

    def times(self, periods: np.ndarray) -> pd.Index:
        return pd.Index(self.design.encoder(self.time).in_own_units(self.clock.times(periods)))

    def times_like(self, past: pd.DataFrame, periods: np.ndarray) -> pd.Series:
        """The times of some periods, in the type that the table has for them. Text becomes dates."""
        cells = find_column(past, self.time)
        times = pd.Series(self.times(periods))
        if cells.dtype.kind == "m":
            return pd.to_timedelta(times, "D").dt.round("ms").astype(cells.dtype)
        if self.clock.unit == "number":
            return times if (times % 1).any() or cells.dtype.kind == "f" else times.astype(np.int64)
        if isinstance(cells.dtype, pd.PeriodDtype):
            return times.dt.to_period(cells.dtype.freq)
        if cells.dtype.kind == "M" and (cells.dt.tz is None) == (times.dt.tz is None):
            return times.astype(cells.dtype)
        return times.dt.date if pd.api.types.infer_dtype(cells) == "date" else times

    def keys(self, table: pd.DataFrame) -> pd.DataFrame:
        """The columns that name the series."""
        names = Names(table.columns)
        return table[[names.find(name) for name in self.series]].set_axis(list(self.series), axis=1)

    def periods(self, table: pd.DataFrame) -> np.ndarray:
        cells = find_column(table, self.time)
        return self.clock.periods(cells, known_times(cells, self.design.encoder(self.time).read(cells)))

    def _response(self, table: pd.DataFrame) -> np.ndarray:
        y, is_known = self.design.targets(table)
        return np.where(is_known, y[:, 0], np.nan)

    def _future_inputs(self, future: pd.DataFrame) -> np.ndarray:
        """Encodes the predictors that are known ahead. Like `predict`, it warns of values unlike the training rows'."""
        positions = [self.design.position(name) for name in self.ahead_columns]
        design = replace(
            self.design,
            encoders=tuple(self.design.encoders[k] for k in positions),
            extents=tuple(self.design.extents[k] for k in positions),
            terms=terms_within(self.design, self.ahead_columns),
        )
        return _inputs(self.ahead, design.predictors(future))

    def _refuse_duplicates(self, panel: Panel, table: pd.DataFrame) -> None:
        if (rows := panel.repeated_row()) is None:
            return
        first, second = sorted(rows)
        cells = find_column(table, self.time)
        advice = "" if self.series else " If they are of different series, name the column that says which in series=."
        raise DataError(
            f"{locate(cells, second)}, and row {first + 1} is of the same period{_named(self.keys(table).iloc[first])}"
            f". A series has one row for each {self.clock.name}: sum, average or drop the duplicates.{advice}"
        )


def largest_first(panel: Panel) -> np.ndarray:
    """The series' codes, in falling order of the sum of their absolute responses."""
    return np.argsort(-np.bincount(panel.series, np.abs(np.nan_to_num(panel.y))), kind="stable")


def known_times(cells: pd.Series, times: np.ndarray) -> np.ndarray:
    """The parsed times of a column, which must have no gap."""
    if (gaps := np.isnan(times)).any():
        raise DataError(f"{locate(cells, gaps.argmax())}, but each row needs its time. Fill it in, or drop the row.")
    return times


def terms_within(design: Design, columns: Sequence[str]) -> tuple[Term, ...]:
    """The design's terms that use only these columns."""
    return tuple(term for term in design.terms if all(variable.name in columns for variable in term))


def per_series(predictors: Predictors, series: np.ndarray) -> Predictors:
    """One row for each series, with a known value of each column if the series has one."""
    columns = []
    for encoder, values in zip(predictors.design.encoders, predictors.values, strict=True):
        column = np.empty(series.max() + 1, values.dtype)
        column[series] = values
        is_known = encoder.is_known(values)
        column[series[is_known]] = values[is_known]
        columns.append(column)
    return Predictors(predictors.design, tuple(columns), pd.RangeIndex(len(columns[0])))


def _inputs(preprocessor: Preprocessor | None, predictors: Predictors) -> np.ndarray:
    if preprocessor is None:
        return np.zeros((0, len(predictors)), np.float32)
    return preprocessor.inputs(predictors, np.float32)


def _named(keys: pd.Series) -> str:
    """Names a series in a message: " (shop 'Ayr')". Empty if there is only one."""
    return f" ({', '.join(f'{name} {listing([str(key)])}' for name, key in keys.items())})" if len(keys) else ""


@dataclass(frozen=True, eq=False)
class ForecastMember:
    """One trained network. `learners/forecast.py` says what its outputs are."""

    name: str
    in_logs: bool
    corrects: bool
    network: Network
    params: tuple[dict[str, np.ndarray], ...]

    @property
    def key(self) -> str:
        """Its name among the blend's weights, which its restarts share."""
        return f"{self.name} in logs" if self.in_logs else self.name

    def predict(self, examples: Examples) -> tuple[np.ndarray, np.ndarray]:
        """The median, and the distance from it to the mean, in window units."""
        with one_blas_thread:
            z = np.asarray(propagate(self.network, cast(Params, self.params), examples.x)[0])
        return self.corrects * z[0] + (softmax(z[2:]) * examples.simple).sum(0), z[1]


class Candidates(NamedTuple):
    """The forecasts of some examples by each network and simple method, in the response's units."""

    medians: dict[str, np.ndarray]
    skew: np.ndarray  # the networks' distance from the median to the mean
    intermittent_mean: np.ndarray  # the mean of intermittent demand; NaN for other windows
    floor: np.ndarray  # the lowest possible forecast: 0 or −∞
    # The fields of `Examples` with these names:
    min_positive: np.ndarray
    level: np.ndarray
    scale: np.ndarray
    step_error: np.ndarray

    def blend(self, weights: dict[str, float], skew_weight: float) -> tuple[np.ndarray, np.ndarray]:
        """The blended mean and median. The mean is the median plus `skew_weight` times `skew`."""
        median = np.sum([weight * self.medians[name] for name, weight in weights.items()], axis=0)
        mean = median + skew_weight * self.skew
        mean = np.where(np.isnan(self.intermittent_mean), mean, self.intermittent_mean)
        # A median is a value that can occur, and there is none between 0 and the smallest sale.
        is_zero = (median < self.min_positive / 2) & (self.floor == 0)
        return np.maximum(mean, self.floor), np.where(is_zero, 0, median)


def find_candidates(
    lags: Lags, members: Sequence[ForecastMember], panel: Panel, origins: Origins, is_never_negative: bool
) -> Candidates:
    """Forecasts by each learner, whose restarts are averaged, and by each simple method."""
    plain = lags.encode(panel, origins, in_logs=False)
    logged = lags.encode(panel, origins, in_logs=True) if any(member.in_logs for member in members) else plain
    medians = dict(zip(lags.simple_names, plain.to_response(plain.simple), strict=True))
    in_plain_units = []
    for key, in_logs in dict.fromkeys((member.key, member.in_logs) for member in members):
        examples = logged if in_logs else plain
        median, skew = np.mean([member.predict(examples) for member in members if member.key == key], axis=0)
        medians[key] = examples.to_response(median)
        if not in_logs:  # since the mean of logarithms does not give the mean
            in_plain_units.append((median, skew))
    median, skew = np.mean(in_plain_units, axis=0)
    floor = np.where(is_never_negative & plain.is_never_negative, 0, -np.inf)
    medians = {name: np.maximum(one, floor) for name, one in medians.items()}
    # The median of rare sales says little about their mean. The networks' mean carries on whatever trend all series
    # have had, and exponential smoothing carries on none, so their average is the safer total.
    smoothed = medians["regression" if lags.has_predictors else "smoothing"]
    intermittent_mean = np.where(plain.is_intermittent, (plain.to_response(median + skew) + smoothed) / 2, np.nan)
    window_fields = plain.min_positive, plain.level, plain.scale, plain.step_error
    return Candidates(medians, skew * plain.scale, intermittent_mean, floor, *window_fields)


@dataclass(frozen=True, eq=False)
class Intervals:
    """Conformal intervals around the median, from the backtests' absolute errors over their expected size.

    That size is the window's scale times a power of each of `factors`. The lead's power is positive.
    """

    powers: np.ndarray
    levels: np.ndarray  # of `quantiles`
    quantiles: np.ndarray
    relative_scale: float  # a typical window's scale over its level, for a window that is constant

    @staticmethod
    def factors(candidates: Candidates, median: np.ndarray, leads: np.ndarray) -> np.ndarray:
        """The logarithms of the lead, of the forecast over the window's level, and of its error one step ahead."""
        is_relative = (candidates.floor == 0) & (candidates.level > 0)
        size = np.divide(median, candidates.level, out=np.ones(len(median)), where=is_relative) + SIZE_SHIFT
        step_error = np.where(candidates.scale > 0, candidates.step_error, 1) + MIN_RELATIVE_ERROR
        return np.log([leads, size, step_error])

    def half_width(self, candidates: Candidates, median: np.ndarray, leads: np.ndarray, level: float) -> np.ndarray:
        scale = np.where(candidates.scale > 0, candidates.scale, self.relative_scale * candidates.level)
        expected = scale * np.exp(self.powers @ self.factors(candidates, median, leads))
        return np.asarray(expected * np.interp(level, self.levels, self.quantiles))


@dataclass(frozen=True, eq=False)
class Backtests:
    """The backtests' scores, by model: "network", and those of `BASELINES`."""

    folds: int
    origins: int  # different periods from which forecasts were made
    scores: dict[str, dict[str, float]]
    standard_errors: dict[str, dict[str, float]]
    by_lead: dict[str, tuple[float, ...]]  # the MASE at each lead
    no_better_than: tuple[str, ...]  # the baselines that the network does not beat significantly

    def score_table(self) -> pd.DataFrame:
        return tabulate_scores(self.scores, self.standard_errors)

    def lead_table(self) -> pd.DataFrame:
        table = pd.DataFrame(self.by_lead)
        return table.set_axis(pd.RangeIndex(1, len(table) + 1, name="horizon"))


class SeriesForecast(NamedTuple):
    """One series as a plot shows it. Each table is indexed by the time."""

    name: str
    history: pd.Series
    forecasts: pd.DataFrame
    outcomes: pd.Series  # what happened, where that is known


@dataclass(frozen=True, eq=False)
class Forecaster:
    """A fitted forecasting model as an immutable value: everything that its model file holds."""

    reader: PanelReader
    lags: Lags
    members: tuple[ForecastMember, ...]
    weights: dict[str, float]  # of the learners and simple forecasts in the blend, by name
    skew_weight: float  # of the networks' distance from the median to the mean
    is_never_negative: bool
    intervals: Intervals
    backtests: Backtests
    rows: int  # with a response
    series_count: int
    given: dict[str, str]  # the caller's settings, as Python source

    def forecast(self, past: Table, future: Table | None, level: float) -> pd.DataFrame:
        """What `Model.forecast` does."""
        check_level(level)
        reader = self.reader
        past = reader.design.frame(past)
        future = reader.design.frame(future) if future is not None and reader.ahead_columns else None
        panel, names = reader.read(past, future)
        origins = self._origins(panel, past, names, has_future=future is not None)
        parts = [self.predict(panel, chunk, level) for chunk in self.lags.chunks(panel, origins)]
        series, origin, leads = origins.flat()
        table = names.iloc[series].reset_index(drop=True)
        table[reader.time] = reader.times_like(past, origin + leads)
        return table.assign(**dict(zip(FORECAST_COLUMNS, np.hstack(parts), strict=True)))

    def by_series(
        self, past: pd.DataFrame, future: pd.DataFrame | None, level: float, series: Iterable[int]
    ) -> Iterator[SeriesForecast]:
        """The history and the forecasts of the series at some positions, if they have a forecast."""
        reader = self.reader
        forecasts = self.forecast(past, future, level)
        tables = [past, forecasts]
        if future is not None and reader.design.response.variables[0].name in Names(future.columns):
            tables.append(future)
        codes = number_series(reader.series, *tables)
        for position in filter(lambda position: position >= 0, series):
            history, forecast, *later = (table[rows == position] for table, rows in zip(tables, codes, strict=True))
            if len(forecast):
                periods = reader.periods(forecast)
                shown = max(HORIZONS_SHOWN * len(periods), SEASONS_SHOWN * self.lags.season, MIN_PERIODS_SHOWN)
                observed = reader.observed(history, periods[0] - shown, periods[0])
                outcomes = reader.observed(later[0], periods[0], periods[-1] + 1) if later else observed[:0]
                name = ", ".join(map(str, reader.keys(forecast).iloc[0]))
                yield SeriesForecast(name, observed, forecast.set_index(reader.times(periods)), outcomes)

    def predict(self, panel: Panel, origins: Origins, level: float) -> np.ndarray:
        """The `FORECAST_COLUMNS`, (4, examples)."""
        candidates = find_candidates(self.lags, self.members, panel, origins, self.is_never_negative)
        mean, median = candidates.blend(self.weights, self.skew_weight)
        half_width = self.intervals.half_width(candidates, median, origins.flat()[2], level)
        return np.array([mean, median, np.maximum(median - half_width, candidates.floor), median + half_width])

    def _origins(self, panel: Panel, past: pd.DataFrame, names: pd.DataFrame, has_future: bool) -> Origins:
        """Each series' origin, which is its last response, with the leads of the periods after its last row."""
        reader = self.reader
        is_known = ~np.isnan(panel.y)
        if not is_known.any():
            raise DataError(f"No row of past has {reader.design.response.names[0]!r}, so there is no history.")
        series = np.arange(panel.series_count)
        now = panel.period[is_known].max()
        origin = panel.last_periods(is_known)
        is_wanted = np.isin(series, panel.series[is_known])
        if not is_wanted.all():
            warn(f"A series has no response in past{_named(names.iloc[is_wanted.argmin()])}, so it has no forecast.")
        # Rows after the last response of all series are the future's, wherever they were given.
        is_past = (np.arange(len(panel)) < len(past)) & (panel.period <= now)
        end = np.maximum(origin, panel.last_periods(is_past))
        steps = np.arange(1, self.lags.horizon + 1)[:, None]
        if reader.ahead_columns:
            # A series that stopped early goes on with the others, if that is where its future rows are.
            end = np.where((panel.rows(series, end + 1) < 0) & (panel.rows(series, now + 1) >= 0), now, end)
            is_lacking = (panel.rows(series, end + steps) < 0) & is_wanted
            has_stopped = is_lacking.all(0) & (end < now) & has_future
            if (is_needed := is_lacking & ~has_stopped).any():
                position, step = np.argwhere(is_needed.T)[0]
                (time,) = reader.times_like(past, end[[position]] + step + 1).astype(str)
                problem = "future lacks" if has_future else "Give future, which needs"
                raise DataError(
                    f"{problem} a row for {reader.time} {time}{_named(names.iloc[position])}. The model needs "
                    f"{listing(reader.ahead_columns)} for the {count(self.lags.horizon, 'period')} after the last "
                    "row of each series."
                )
            if has_stopped.any():
                first = _named(names.iloc[has_stopped.argmax()])
                warn(f"Series that end early and have no rows in future are left out: {has_stopped.sum():,}{first}.")
            is_wanted &= ~has_stopped
        return Origins(series[is_wanted], origin[is_wanted], (end - origin + steps)[:, is_wanted])

    def facts(self) -> dict[str, str]:
        """The summary's lines on what was fitted and how, by label."""
        reader = self.reader
        lags = self.lags
        seasons = [f"{length:,}" for length in (lags.season, lags.short_season) if length > 1]
        season = f"a season of {' and one of '.join(seasons)}" if seasons else "no season"
        skipped = " (skipping days and hours that never occur)" if reader.clock.slots > 1 else ""
        series = f", in {self.series_count:,} series by {some(reader.series)}" if reader.series else ""
        left_out = [f"{name} {reason}" for name, reason in reader.design.left_out if name not in reader.series]
        lines = {
            "Formula": reader.design.formula,
            "Task": f"forecast of {reader.design.response.names[0]}, {count(lags.horizon, 'period')} ahead",
            "Rows": f"{self.rows:,}{series}",
            "Time": f"{reader.time}, a period for each {reader.clock.name}{skipped}, with {season}",
            "History": f"the last {lags.window:,} periods" + (", and the year before" if lags.year else ""),
            "Known ahead": some(reader.ahead_columns),
            "Per series": some(reader.fixed_columns),
            "Left out": "; ".join(left_out),
            "Kept": self._describe_blend(),
        }
        return {label: text for label, text in lines.items() if text}

    def _describe_blend(self) -> str:
        weights = pd.Series(self.weights).sort_values(ascending=False, kind="stable")
        simple = weights.drop([member.key for member in self.members], errors="ignore")
        sizes = "-".join(map(str, self.members[0].network.sizes))
        text = f"{count(len(self.members), 'network')} of {sizes} units {weights.drop(simple.index).sum():.0%}"
        if len(simple):
            text += f", and simple forecasts {simple.sum():.0%}: {some(simple.index.tolist())}"
        return text

    def readable_scores(self) -> pd.DataFrame:
        """The backtests' scores as text: "0.040 ± 0.012"."""
        return format_scores(self.backtests.score_table())

    def readable_leads(self) -> pd.DataFrame:
        """The MASE by horizon as text. A long horizon is cut into ranges."""
        table = self.backtests.lead_table()
        size = math.ceil(len(table) / MAX_LEADS_SHOWN)
        parts = [table.iloc[start : start + size] for start in range(0, len(table), size)]
        means = {" to ".join(map(str, sorted({part.index[0], part.index[-1]}))): part.mean() for part in parts}
        return pd.DataFrame(means).T.map("{:.3f}".format)

    def scores_title(self) -> str:
        folds = count(self.backtests.folds, "fold")
        origins = count(self.backtests.origins, "origin")
        return f"Backtest scores ({origins} in {folds}, all horizons, ± one standard error)"

    def verdict(self) -> str:
        """Whether the model beats the naive forecasts, in a sentence."""
        backtests = self.backtests
        if backtests.no_better_than:
            rivals = " or ".join(BASELINES[name] for name in backtests.no_better_than)
            mase = {name: scores["mase"] for name, scores in backtests.scores.items()}
            if all(mase["network"] < mase[name] for name in backtests.no_better_than):
                return f"The model may be no better than {rivals}: its lead in mase is not significant."
            return f"The model does no better than {rivals}: it has no significant lead in mase."
        rivals = " and ".join(BASELINES[name] for name in backtests.scores if name in BASELINES)
        return f"By mase, the model beats {rivals}."

    def summary(self) -> Text:
        """The text of `Model.summary`."""
        lines = [labelled(label, text) for label, text in self.facts().items()]
        lines += ["", self.scores_title(), self.readable_scores().to_string(col_space=18)]
        lines += ["", "mase by horizon", self.readable_leads().to_string(col_space=18)]
        return Text("\n".join([*lines, "", textwrap.fill(self.verdict(), WIDTH)]))
