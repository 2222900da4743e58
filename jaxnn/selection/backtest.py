"""The path of a fit with `horizon`: table → `Panel` → examples → networks → backtests → blend and intervals.

Each fold trains on the responses up to its *cutoff*, and forecasts from rolling origins between that and the next
cutoff. Its blend is chosen on the earlier folds' forecasts of periods up to the cutoff. So no response from after an
origin reaches its forecast, not even through another series.
"""

import itertools
import re
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd

from jaxnn._utils.messages import as_source, count, listing, progress_bar
from jaxnn._utils.system import one_blas_thread
from jaxnn.data.columns import locate
from jaxnn.data.formula import parse, quote
from jaxnn.data.frames import Names
from jaxnn.data.series import Panel, learn_clock, number_series, on_business_days
from jaxnn.data.target import REGRESSION
from jaxnn.errors import DataError, FormulaError, SettingError
from jaxnn.features.base import Form
from jaxnn.features.dataset import Dataset
from jaxnn.features.datetime import Date
from jaxnn.features.design import Design, Predictors
from jaxnn.features.lags import Lags, Origins
from jaxnn.features.layout import make_layout
from jaxnn.features.learn_design import learn_design
from jaxnn.features.numeric import Number, learn_extent
from jaxnn.features.preprocessor import Preprocessor, fit_preprocessor, unscaled_response
from jaxnn.fitted.forecaster import (
    BASELINES,
    FORECAST_COLUMNS,
    Backtests,
    Candidates,
    Forecaster,
    ForecastMember,
    Intervals,
    PanelReader,
    find_candidates,
    known_times,
    per_series,
    terms_within,
)
from jaxnn.learners.forecast import BATCH_SIZE, HIDDEN, LEARNERS, Budget, train
from jaxnn.selection.settings import SETTINGS, Default, Settings
from jaxnn.stats.moments import weighted_quantile
from jaxnn.stats.sampling import sample_rows
from jaxnn.stats.significance import critical_value

FORECAST_SETTINGS = ("time", "series", "horizon", "folds", "hidden", "restarts", "effort", "missing", "seed")
FOLDS = 3
MIN_FOLD_SHARE = 0.1  # of the rows, between two cutoffs
MAX_TESTED_SHARE = 0.6  # of the rows, after the first cutoff
MIN_PERIODS = 3  # before the last cutoff
MAX_ONE_HOT = 30

# The budgets of a table of up to `USUAL_ROWS`. Beyond that, they grow with the square root of the rows.
USUAL_ROWS = 50_000
EXAMPLES = 40_000
WINDOWS = 6000
WINDOW_CELLS = 1_500_000
STEPS = 600
MIN_STEPS = 200
MAX_EPOCHS = 8
BACKTEST_EXAMPLES = 30_000

RECENCY = 1.5  # the oldest example weighs exp(−RECENCY) of the newest
BACKTEST_RECENCY = 2.0  # the same for the backtests that choose the blend and the intervals
MAX_WEIGHT = 5.0  # of a training example
BAGS = 24
ROUNDS = 4  # of greedy selection in each bag
PRIOR_BLOCKS = 8  # the weight of the networks' plain average in the blend, in blocks of backtests
SIGNIFICANT_Z = 2.3  # of `_random_walk_tests`: the 1% level
SHRINKAGE_Z_SCORES = (0.5, 1.6, SIGNIFICANT_Z)  # at which the blend is the naive forecast, Theta, and as selected
POWER_BOUNDS = ((0.02, 1.5), (0, 1), (0, 1))  # of `Intervals.factors`
USUAL_POWERS = np.array([0.4, 0.5, 0.5])
POWER_PRECISION = 20  # of the normal prior around those
INTERVAL_LEVELS = 1 / (1 + np.exp(-np.linspace(-5, 8, 66)))  # from 0.7% to 99.97%, even in their logits


@one_blas_thread
def fit_forecaster(formula: str, table: pd.DataFrame, settings: Settings) -> tuple[Forecaster, pd.Series]:
    """What `jaxnn.fit` does with `horizon`. Also returns each row's backtest forecast from its earliest origin."""
    if others := [name for name in settings.given() if name not in (*FORECAST_SETTINGS, "executor", "progress")]:
        raise SettingError(f"{others[0]} cannot apply to a forecast. Its settings are {', '.join(FORECAST_SETTINGS)}.")
    assert settings.horizon is not None
    reader = _learn_reader(formula, table, settings)
    panel, _ = reader.read(table)
    cutoffs = _cutoffs(panel, settings.horizon, _fold_count(settings))
    lags = Lags.learn(panel, reader.clock, settings.horizon, until=cutoffs[0])
    scales = _mase_scales(panel, lags.season)
    seed = settings.seed or 0
    generator = np.random.default_rng(seed)
    test_origins = _backtest_origins(panel, lags, cutoffs, generator)
    members = _train(panel, lags, cutoffs, scales, settings, generator)

    z_scores = _random_walk_tests(panel, lags, cutoffs)
    folds: list[_Backtest] = []
    blends = []
    for cutoff, origins, trained, z_score in zip(cutoffs, test_origins, members, z_scores, strict=False):
        candidates = find_candidates(lags, trained, panel, origins, _is_never_negative(panel, cutoff))
        series, origin, lead = origins.flat()
        y = panel.response(series, origin + lead)
        scale = np.nan_to_num(scales[panel.rows(series, origin)], nan=np.inf)
        fold = _Backtest(series, origin, lead, y, scale, candidates).take(~np.isnan(y))
        blends.append(fold.candidates.blend(*_choose_blend(trained, folds, cutoff, z_score, seed)))
        folds.append(fold)
    mean, median = np.hstack(blends)
    backtests = _concatenate(folds)
    if not backtests.weights.any():
        raise DataError("The series do not vary before their last periods, so a forecast cannot be tested on them.")
    weights, skew_weight = _choose_blend(members[-1], folds, cutoffs[-1], z_scores[-1], seed)
    forecaster = Forecaster(
        reader=reader,
        lags=lags,
        members=tuple(members[-1]),
        weights=weights,
        skew_weight=skew_weight,
        is_never_negative=_is_never_negative(panel, cutoffs[-1]),
        intervals=_calibrate(backtests, median),
        backtests=_assess(backtests, mean, median, lags, cutoffs, may_be_random_walks=z_scores[-1] < SIGNIFICANT_Z),
        rows=int((~np.isnan(panel.y)).sum()),
        series_count=panel.series_count,
        given={name: as_source(value) for name, value in settings.given().items() if SETTINGS[name].shapes_result},
    )
    by_row = np.full(len(panel), np.nan)
    by_lead = np.argsort(backtests.lead, kind="stable")  # so that the longest lead is written last
    by_row[panel.rows(backtests.series, backtests.period)[by_lead]] = mean[by_lead]
    return forecaster, pd.Series(by_row, table.index, name=reader.design.response.names[0])


def _learn_reader(formula: str, table: pd.DataFrame, settings: Settings) -> PanelReader:
    assert isinstance(settings.time, str)
    names = Names(table.columns)
    time = names.find(settings.time)
    keys = tuple(map(names.find, settings.series_columns))
    output_columns = [time, *keys, *FORECAST_COLUMNS]
    if len(set(output_columns)) < len(output_columns):
        raise SettingError(f"time and series must name different columns, and none of {listing(FORECAST_COLUMNS)}.")
    if isinstance(table[time].dtype, pd.CategoricalDtype):
        table = table.assign(**{time: table[time].astype(object)})
    design = _learn_design(formula, table, time, keys, settings)
    encoder = design.encoder(time)
    if not isinstance(encoder, Date | Number):
        raise SettingError(f"{locate(table[time], 0)}, but time needs dates or numbers, as pd.to_datetime gives.")
    predictors = design.predictors(table, warns=False)
    (series,) = number_series(keys, table)
    times = known_times(table[time], predictors.column(time))
    clock = learn_clock(time, times, series, encoder.is_time, encoder.zone if isinstance(encoder, Date) else None)
    if isinstance(encoder, Date) and clock.unit == "month":
        clock = on_business_days(clock, replace(encoder, period_months=0).read(table[time]))  # not snapped to months

    by_series = per_series(predictors, series)
    columns = [name for name in design.columns if name != time]
    fixed = tuple(name for name in columns if _is_fixed(name, predictors, by_series.take(series)))
    ahead = [name for name in columns if name not in fixed]
    extents = tuple(map(learn_extent, design.encoders, predictors.values))
    preprocessors = _preprocessor(predictors, ahead), _preprocessor(by_series, fixed)
    return PanelReader(replace(design, extents=extents), time, keys, clock, *preprocessors, fixed)


def _learn_design(formula: str, table: pd.DataFrame, time: str, keys: Sequence[str], settings: Settings) -> Design:
    """The formula's design with the time added, so that `y ~ 1` is a forecast from the history alone."""
    parsed = parse(formula)
    if parsed.form or parsed.offsets or len(parsed.responses) > 1 or parsed.responses[0].comparison:
        raise FormulaError("A forecast needs one number as its response, and takes no offset. Write it as y ~ .")
    with_time = re.sub(r"~\s*1\s*$", f"~ {quote(time)}", formula) + f" + {quote(time)}"
    design = learn_design(
        with_time,
        table,
        task=REGRESSION,
        reserved=dict.fromkeys(keys, "names the series"),
        missing=settings.missing,
        wanted=table.columns,  # in a series, a column that follows the response's order is no row number
        keeps_rare_levels=True,
    )
    if (response := design.response.variables[0].name) in keys:
        raise FormulaError(f"{response!r} is both the response and the name of the series. Give another response.")
    if design.texts:
        raise FormulaError(f"A forecast takes no text, so leave out text({design.texts[0].name}).")
    return replace(design, formula=parsed.text)


def _is_fixed(name: str, predictors: Predictors, by_series: Predictors) -> bool:
    """Whether a column is constant within each series, but for its gaps."""
    values = predictors.column(name)
    is_known = predictors.design.encoder(name).is_known(values)
    return bool((values == by_series.column(name))[is_known].all())


def _preprocessor(predictors: Predictors, columns: Sequence[str]) -> Preprocessor | None:
    """The preprocessor of some columns, without target encoding or products. The networks find interactions."""
    design = predictors.design
    variables = dict.fromkeys(variable for term in design.terms for variable in term)
    design = replace(design, terms=tuple((variable,) for variable in variables))
    if not (terms := terms_within(design, columns)):
        return None
    predictors = replace(predictors, design=replace(design, terms=terms))
    layout = make_layout(predictors, MAX_ONE_HOT)
    layout = layout.without_inputs(layout.inputs_of_form(Form.SCORE))  # the target encodings
    dataset = Dataset(predictors, np.zeros((len(predictors), 1)), np.ones(len(predictors)))
    return fit_preprocessor(layout, dataset, unscaled_response(1), limit="soft")[0]


def _fold_count(settings: Settings) -> int:
    if settings.folds is Default.AUTO:
        return FOLDS
    if not isinstance(settings.folds, Integral) or int(settings.folds) < 1:
        raise SettingError("A forecast's blend and intervals come from backtests, so folds must be their count.")
    return int(settings.folds)


def _cutoffs(panel: Panel, horizon: int, folds: int) -> list[int]:
    """The last period that each fold trains on, and then the last of all. Short series get fewer folds."""
    is_known = ~np.isnan(panel.y)
    periods = np.sort(panel.period[is_known])
    share = min(MIN_FOLD_SHARE, MAX_TESTED_SHARE / (folds + 1))

    # A series teaches nothing until its response has changed.
    has_changed = panel.running_sum(np.abs(panel.y - panel.response(panel.series, panel.period - 1)) > 0) > 0

    def longest_history(cutoff: int) -> int:
        return int(np.bincount(panel.series[is_known & has_changed & (panel.period <= cutoff)], minlength=1).max())

    cutoffs = [int(periods[-1])]
    for fold in range(folds):
        rows = int(np.searchsorted(periods, cutoffs[0], "right") - share * len(periods))
        # The last fold must reach every lead. The others' forecasts run on into the next fold's periods.
        min_length = (horizon + 1) // 2 if fold else horizon
        cutoff = min(cutoffs[0] - min_length, int(periods[max(rows, 0)]))
        if longest_history(cutoff) < MIN_PERIODS or (fold and np.mean(periods > cutoff) > MAX_TESTED_SHARE):
            break
        cutoffs.insert(0, cutoff)
    if len(cutoffs) == 1:
        raise DataError(
            f"The series are too short to test a forecast of {count(horizon, 'period')}: before that many last ones, "
            f"a series must have over {MIN_PERIODS} rows in which it varies. Give more history, or a shorter horizon."
        )
    return cutoffs


def _is_never_negative(panel: Panel, cutoff: int) -> bool:
    return not (panel.y[panel.period <= cutoff] < 0).any()


def _mase_scales(panel: Panel, season: int) -> np.ndarray:
    """For each row, its series' mean absolute change over a season up to that row. NaN while it is constant.

    A series that is younger than a season, or repeats itself but for rounding, is scaled by its change over one period.
    """

    def mean_change(lag: int) -> np.ndarray:
        changes = np.abs(panel.y - panel.response(panel.series, panel.period - lag))
        counts = panel.running_sum(~np.isnan(changes))
        return np.asarray(panel.running_sum(np.nan_to_num(changes)) / np.where(counts > 0, counts, np.nan))

    seasonal = mean_change(season)
    stepwise = mean_change(1)
    scales = np.where(np.isnan(seasonal) | (seasonal <= 1e-9 * stepwise), stepwise, seasonal)
    return np.where(scales > 0, scales, np.nan)


def _work_factor(panel: Panel) -> float:
    """The factor by which a long table gets more examples and training steps."""
    return float(max(len(panel) / USUAL_ROWS, 1) ** 0.5)


def _backtest_origins(
    panel: Panel, lags: Lags, cutoffs: Sequence[int], generator: np.random.Generator
) -> list[Origins]:
    """The origins that each fold forecasts from, with every lead: its first period, and a sample of the later ones."""
    max_origins = int(min(BACKTEST_EXAMPLES / lags.horizon, WINDOW_CELLS / lags.window / 2) * _work_factor(panel))
    max_origins = max(max_origins // (len(cutoffs) - 1), 2)
    folds = []
    for cutoff, following in itertools.pairwise(cutoffs):
        rows = panel.in_order((panel.period >= cutoff) & (panel.period < following) & ~np.isnan(panel.y))
        if not len(rows):
            raise DataError("The series have a gap as long as a fold of the backtests. Give other folds, as folds=1.")
        first, later = np.split(rows, [np.sum(panel.period[rows] == panel.period[rows[0]])])
        first = first[sample_rows(len(first), max_origins // 2, generator)]
        rows = np.append(first, later[sample_rows(len(later), max_origins - len(first), generator)])
        folds.append(Origins.at(panel, rows, lags.horizon))
    return folds


def _training_origins(panel: Panel, lags: Lags, size: float, generator: np.random.Generator) -> Origins:
    """A sample of the origins that have some history and some future, each with a sample of the leads."""
    is_known = ~np.isnan(panel.y)
    seen = panel.running_sum(is_known)
    total = np.bincount(panel.series, is_known)[panel.series]
    min_history = np.clip(total // 4, 2, max(2 * lags.season, 4))
    rows = panel.in_order(is_known & (seen >= min_history) & (seen < total))
    max_origins = int(size * min(WINDOWS, WINDOW_CELLS / lags.window)) + 1
    rows = rows[sample_rows(len(rows), max_origins, generator)]
    origins = Origins.at(panel, rows, lags.horizon)
    leads = max(int(size * EXAMPLES) // len(rows), 1)
    return origins._replace(leads=generator.permuted(origins.leads, axis=0)[:leads])


def _train(
    panel: Panel,
    lags: Lags,
    cutoffs: Sequence[int],
    scales: np.ndarray,
    settings: Settings,
    generator: np.random.Generator,
) -> list[list[ForecastMember]]:
    """Trains each cutoff's networks. The examples' weights make the loss a MASE that favours recent periods."""
    effort = settings.effort or 1.0
    origins = _training_origins(panel, lags, _work_factor(panel) * min(effort, 4), generator)
    series, origin, lead = origins.flat()
    y = panel.response(series, origin + lead)
    steps = np.clip(MAX_EPOCHS * len(y) / BATCH_SIZE, MIN_STEPS * effort, STEPS * _work_factor(panel) * effort)
    transforms = [False, True] if _is_never_negative(panel, cutoffs[0]) else [False]
    restarts = settings.restarts or 1
    hidden = HIDDEN if settings.hidden is None else tuple(np.ravel(settings.hidden).astype(int).tolist())
    start = panel.period.min()

    members: list[list[ForecastMember]] = [[] for _ in cutoffs]
    lanes = len(transforms) * len(LEARNERS) * len(cutoffs) * restarts
    with progress_bar(lanes, "Backtests", settings.progress) as bar:
        budget = Budget(hidden, int(steps) + 1, restarts, settings.executor, bar.update)
        for in_logs in transforms:
            examples = lags.encode(panel, origins, in_logs)
            unit = examples.to_response(np.array(0.5)) - examples.to_response(np.array(-0.5))
            importance = np.nan_to_num(unit / scales[panel.rows(series, origin)], nan=1).clip(0, MAX_WEIGHT)
            importance *= ~np.isnan(y) & (examples.scale > 0)
            ages = [(cutoff - origin - lead) / (cutoff - start) for cutoff in cutoffs]
            weights = [importance * (age >= 0) * np.exp(-RECENCY * np.abs(age)) for age in ages]
            if not all(fold.any() for fold in weights):
                raise DataError(
                    "The series are too short or too constant before the first backtest, so there is nothing to learn "
                    "from. Give more history, a shorter horizon, or folds=1."
                )
            for of_fold, trained in zip(members, train(examples, y, weights, in_logs, budget, generator), strict=True):
                of_fold += trained
    return members


class _Backtest(NamedTuple):
    """The examples of a fold's backtest, or of several joined, with their responses and each candidate's forecast."""

    series: np.ndarray
    origin: np.ndarray
    lead: np.ndarray
    y: np.ndarray
    scale: np.ndarray  # of the MASE, at the origin; infinite if there is none
    candidates: Candidates

    @property
    def period(self) -> np.ndarray:
        """The period that each example forecasts."""
        return np.asarray(self.origin + self.lead)

    @property
    def weights(self) -> np.ndarray:
        """The examples' weights in the scores. Each lead counts alike, though the long ones have fewer examples."""
        is_scored = np.isfinite(self.scale)
        return np.asarray(is_scored / np.maximum(np.bincount(self.lead, is_scored), 1)[self.lead])

    @property
    def recent_weights(self) -> np.ndarray:
        """`weights`, with less for old origins, since the series change and the later networks have learned more."""
        age = (self.origin.max() - self.origin) / max(np.ptp(self.origin), 1)
        return np.asarray(self.weights * np.exp(-BACKTEST_RECENCY * age))

    @property
    def blocks(self) -> np.ndarray:
        """Each example's block of time, which is half a horizon long. Forecasts of one block err together."""
        length = (self.lead.max() + 1) // 2
        return np.unique((self.period.max() - self.period) // length, return_inverse=True)[1]

    def take(self, examples: np.ndarray) -> "_Backtest":
        return jax.tree.map(lambda values: values[examples], self)  # type: ignore[no-any-return]


def _concatenate(folds: Sequence[_Backtest]) -> _Backtest:
    return jax.tree.map(lambda *parts: np.concatenate(parts), *folds)  # type: ignore[no-any-return]


def _choose_blend(
    members: Sequence[ForecastMember], folds: Sequence[_Backtest], until: int, z_score: float, seed: int
) -> tuple[dict[str, float], float]:
    """The arguments of `Candidates.blend` for the cutoff `until`, from the backtests of the periods up to it.

    Weights that are estimated from few backtests do worse than equal ones, so they are shrunk to the networks' average
    (Diebold and Pauly 1990). Backtests of a random walk often show skill by chance, so the result is shrunk on to Theta
    and the naive forecast as the `z_score` of `_random_walk_tests` falls.
    """
    networks = dict.fromkeys(member.key for member in members)
    weights = dict.fromkeys(networks, 1 / len(networks))
    skew_weight = 1.0
    known = [fold.take((fold.period <= until) & np.isfinite(fold.scale)) for fold in folds]
    if any(len(fold.y) for fold in known):
        backtests = _concatenate(known)
        selected = _bagged_selection(backtests, np.random.default_rng(seed))
        weights = _mix([selected, weights], [backtests.blocks.max() + 1, PRIOR_BLOCKS])
        skew_weight = _skew_weight(backtests, weights)
    naive, theta, skilled = (float(np.interp(z_score, SHRINKAGE_Z_SCORES, corner)) for corner in np.eye(3))
    return _mix([{"naive": 1}, {"theta": 1}, weights], [naive, theta, skilled]), skilled * skew_weight


def _mix(blends: Sequence[dict[str, float]], amounts: Sequence[float]) -> dict[str, float]:
    """The weighted average of some blends' weights, without those that are 0."""
    table = pd.DataFrame(blends).fillna(0)
    weights = np.average(table, axis=0, weights=amounts)
    return {name: weight for name, weight in zip(table.columns, weights.tolist(), strict=True) if weight > 0}


def _skew_weight(backtests: _Backtest, weights: dict[str, float]) -> float:
    """The least-squares slope of the median's errors on the networks' predicted skew, clipped to [0, 1]."""
    median, _ = backtests.candidates.blend(weights, skew_weight=0)
    skew = backtests.candidates.skew * np.isnan(backtests.candidates.intermittent_mean)
    weighted = backtests.recent_weights * skew
    return float(np.clip(weighted @ (backtests.y - median) / (weighted @ skew), 0, 1)) if weighted.any() else 1.0


def _bagged_selection(backtests: _Backtest, generator: np.random.Generator) -> dict[str, float]:
    """Bagged ensemble selection (Caruana et al. 2004), which minimises the MASE.

    Each bag has a random half of the candidates, and weights the blocks of time by the Bayesian bootstrap.
    """
    medians = backtests.candidates.medians
    importance = backtests.recent_weights / backtests.scale
    errors = np.array([(median - backtests.y) * importance for median in medians.values()], np.float32)
    blocks = backtests.blocks
    counts = np.zeros(len(errors))
    for _ in range(BAGS // 2):
        for bag in np.array_split(generator.permutation(len(errors)), 2):
            weighted = errors[bag] * generator.standard_exponential(blocks.max() + 1, np.float32)[blocks]
            total = np.zeros_like(weighted[0])
            for _ in range(ROUNDS):
                best = np.abs(total + weighted).sum(1).argmin()
                total += weighted[best]
                counts[bag[best]] += 1
    return dict(zip(medians, (counts / counts.sum()).tolist(), strict=True))


def _random_walk_tests(panel: Panel, lags: Lags, cutoffs: Sequence[int]) -> list[float]:
    """For each cutoff, the evidence up to it that the series are not random walks, as a one-sided z-score.

    In a random walk, nothing tells the direction of the next change. These sign tests (Campbell and Dufour 1995) try a
    drift, the last change, the change a season ago, a return to the mean so far, and each predictor's change. Series
    may move together, so the standard errors are clustered by period. Bonferroni's correction joins the tests.
    """
    from scipy.special import ndtr, ndtri  # which is slow to import

    def response(lag: int) -> np.ndarray:
        return panel.response(panel.series, panel.period - lag)

    last = response(1)
    direction = np.sign(np.nan_to_num(panel.y - last))
    mean = panel.running_sum(np.nan_to_num(last)) / np.maximum(panel.running_sum(~np.isnan(last)), 1)
    signals = itertools.chain(
        [np.ones(len(panel)), last - mean],
        (response(lag) - response(lag + 1) for lag in {1, lags.season, lags.short_season or 1}),
        panel.ahead - panel.predictors(panel.series, panel.period - 1),
    )
    periods, period_codes = np.unique(panel.period, return_inverse=True)
    p_values = np.full(len(cutoffs), 1.0)
    tests = 0
    for signal in signals:
        tests += 1
        agreements = direction * np.sign(np.nan_to_num(signal))
        sums = np.bincount(period_codes, agreements)
        counts = np.bincount(period_codes, agreements != 0)
        for k, cutoff in enumerate(cutoffs):
            if (used := (periods <= cutoff) & (counts > 0)).any():
                variance = max(used.sum() * sums[used].var(), counts[used].sum())  # at least that of independent rows
                p_values[k] = min(p_values[k], 2 * ndtr(-abs(sums[used].sum()) / variance**0.5))
    return (-ndtri(np.minimum(tests * p_values, 1))).tolist()  # type: ignore[no-any-return]


def _calibrate(backtests: _Backtest, median: np.ndarray) -> Intervals:
    """Conformal calibration: fits a Laplace scale to the errors, and takes the quantiles of the scaled errors."""
    from scipy.optimize import minimize  # which is slow to import

    candidates = backtests.candidates
    used = (candidates.scale > 0) & (backtests.weights > 0)
    if not used.any():
        return Intervals(np.zeros(len(POWER_BOUNDS)), INTERVAL_LEVELS, np.zeros(len(INTERVAL_LEVELS)), 0.0)
    factors = Intervals.factors(candidates, median, backtests.lead)[:, used]
    errors = np.abs(backtests.y - median)[used] / candidates.scale[used]
    weights = backtests.recent_weights[used] / backtests.recent_weights[used].sum()
    winsorised = np.minimum(errors, np.quantile(errors, 0.99)) + 1e-12
    clusters = backtests.blocks * (backtests.series.max() + 1) + backtests.series
    cluster_count = len(np.unique(clusters[used]))

    def loss(powers: np.ndarray) -> float:
        logs = powers @ factors
        prior = POWER_PRECISION * np.sum((powers - USUAL_POWERS) ** 2) / cluster_count
        return float(np.log(weights @ (winsorised * np.exp(-logs))) + weights @ logs + prior)

    powers = minimize(loss, USUAL_POWERS, bounds=POWER_BOUNDS).x
    quantiles = np.quantile(errors * np.exp(-powers @ factors), INTERVAL_LEVELS, weights=weights, method="inverted_cdf")
    # Few backtests leave the size itself unsure, which widens an interval as Student's t widens the normal one.
    quantiles *= critical_value(0.9, max(cluster_count / 2, 3)) / critical_value(0.9)  # two blocks make a horizon
    (relative_scale,) = weighted_quantile((candidates.scale[used] / candidates.level[used])[None], 0.5, weights)
    return Intervals(powers, INTERVAL_LEVELS, quantiles, float(relative_scale))


def _assess(
    backtests: _Backtest,
    mean: np.ndarray,
    median: np.ndarray,
    lags: Lags,
    cutoffs: Sequence[int],
    may_be_random_walks: bool,
) -> Backtests:
    """Scores the blend and the naive forecasts. `mase` and `mae` are of the median, and `rmse` is of the mean."""
    forecasts = {"network": (mean, median)}
    baselines = tuple(BASELINES) if lags.season > 1 else ("naive",)
    for model in baselines:
        forecasts[model] = (backtests.candidates.medians[model.replace("_", " ")],) * 2
    weights = backtests.weights / backtests.weights.sum()
    # Errors go together within a stretch of time, and also within a series.
    stretches = (cutoffs[-1] - backtests.period) // lags.horizon
    clusterings = [np.unique(labels[weights > 0], return_inverse=True)[1] for labels in (stretches, backtests.series)]
    degrees = max(int(clusters.max()) for clusters in clusterings)

    def estimate(values: np.ndarray) -> tuple[float, float]:
        """The weighted mean, and the larger of its two cluster-robust standard errors."""
        average = float(weights @ values)
        sums = [np.bincount(clusters, (weights * (values - average))[weights > 0]) for clusters in clusterings]
        variances = [one @ one * len(one) / (len(one) - 1) for one in sums if len(one) > 1]
        return average, float(np.sqrt(max(variances, default=np.nan)))

    scaled = {model: np.abs(medians - backtests.y) / backtests.scale for model, (_, medians) in forecasts.items()}
    scores = {}
    errors = {}
    for model, (means, medians) in forecasts.items():
        squared, error = estimate((means - backtests.y) ** 2)
        estimates = {"mase": estimate(scaled[model]), "mae": estimate(np.abs(medians - backtests.y))}
        estimates["rmse"] = squared**0.5, error / 2 / (squared**0.5 or 1)  # by the delta method
        scores[model] = {name: score for name, (score, _) in estimates.items()}
        errors[model] = {name: error for name, (_, error) in estimates.items()}

    def is_beaten(model: str) -> bool:
        if model == "naive" and may_be_random_walks:
            return False
        gain, error = estimate(scaled[model] - scaled["network"])
        return bool(degrees and gain > critical_value(0.95, degrees) * error)

    def by_lead(values: np.ndarray) -> tuple[float, ...]:
        totals = np.bincount(backtests.lead - 1, weights, lags.horizon)
        sums = np.bincount(backtests.lead - 1, weights * values, lags.horizon)
        return tuple((sums / np.where(totals > 0, totals, np.nan)).tolist())

    return Backtests(
        folds=len(cutoffs) - 1,
        origins=len(np.unique(backtests.origin)),
        scores=scores,
        standard_errors=errors,
        by_lead={model: by_lead(values) for model, values in scaled.items()},
        no_better_than=tuple(model for model in baselines if not is_beaten(model)),
    )
