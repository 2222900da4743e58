"""From a formula, a table and settings to a fitted model, or to a sweep.

Turns cross-fitted held-out predictions into the aggregates that a model keeps.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxnn._utils.messages import as_source
from jaxnn._utils.validation import is_number
from jaxnn.ensemble.out_of_fold import CvPredictions, Stack
from jaxnn.errors import SettingError
from jaxnn.fitted.record import Assessment, Fitted, Training, fingerprint
from jaxnn.fitted.sweep import Sweep
from jaxnn.metrics.cv import auc_error, predict_constant
from jaxnn.metrics.diagnostics import diagnose
from jaxnn.metrics.scorer import as_cost
from jaxnn.selection.grid import PlainSearch
from jaxnn.selection.notes import take_notes
from jaxnn.selection.portfolio import AutomaticSearch
from jaxnn.selection.runner import run_search, run_stage
from jaxnn.selection.search import Conclusion, Search
from jaxnn.selection.settings import ABOUT, Settings
from jaxnn.selection.setup import Sample, take_sample
from jaxnn.stats.significance import mean_and_error
from jaxnn.uncertainty.bands import bin_residuals
from jaxnn.uncertainty.conformal import calibrate

MOST_CANDIDATES_KEPT = 1000


class _Scored(NamedTuple):
    scores: dict[str, float]
    standard_errors: dict[str, float]
    costs: np.ndarray  # the metric in each fold, as a number to minimise


def assess(stack: Stack, network: np.ndarray, linear: np.ndarray | None) -> Assessment:
    """`network` and `linear` are (stack, width). `linear` is None if the network is itself the linear model."""
    sample = stack.sample
    constant = np.concatenate([predict_constant(sample, fold) for fold in sample.folds])
    models = {"network": network, "linear": linear, "constant": constant}
    scored = {model: _score(stack, predictions) for model, predictions in models.items() if predictions is not None}
    baselines = list(scored)[1:]
    held_out = stack.by_row(network)
    times_trained = sum(np.bincount(fold.train, minlength=len(sample)) for fold in sample.folds)
    return Assessment(
        folds=len(sample.folds),
        metric=sample.metric,
        scores={model: one.scores for model, one in scored.items()},
        standard_errors={model: one.standard_errors for model, one in scored.items()},
        no_better_than=tuple(model for model in baselines if _keeps_up(scored[model], scored["network"])),
        diagnostics=diagnose(sample.design.response, held_out.outputs, held_out.y, held_out.weights),
        noise=calibrate(sample, held_out),
        trained_share=float(np.mean(times_trained)) / len(sample.folds),
        folds_cover_rows=bool(np.all(times_trained)),
        calibration=sample.family.calibration(network, stack.y, stack.weights),
        # Whoever asks for a straight line wants that line's band, as from any regression.
        binned_residuals=None if linear is None else bin_residuals(sample, held_out),
    )


def _score(stack: Stack, predictions: np.ndarray) -> _Scored:
    sample = stack.sample
    pooled = sample.scorer.scores(predictions, stack.y, stack.weights)
    by_fold = stack.scores_by_fold(predictions)
    scores = {name: float(score) for name, score in pooled.items()}
    for name in (score.name for score in sample.family.scores if score.is_within_folds):
        mean, _ = mean_and_error(by_fold[name])
        if not np.isnan(mean):
            scores[name] = float(mean)
    errors = {name: float(mean_and_error(each)[1]) for name, each in by_fold.items()}
    if "auc" in errors:
        errors["auc"] = auc_error(stack, predictions)
    chosen_by = by_fold[sample.metric]
    return _Scored(scores, errors, np.where(np.isnan(chosen_by), np.nan, as_cost(sample.metric, chosen_by)))


def _keeps_up(baseline: _Scored, network: _Scored) -> bool:
    """Whether it is within a standard error. Paired by fold, since the two meet the same easy and hard rows."""
    gain, error = mean_and_error(baseline.costs - network.costs)
    return bool(gain <= np.nan_to_num(error))


def choose_search(sample: Sample, settings: Settings) -> Search:
    return PlainSearch(sample, settings) if settings.selects_plain else AutomaticSearch(sample, settings)


def fit_model(
    formula: str, table: pd.DataFrame, settings: Settings
) -> tuple[Fitted, CvPredictions | None, Sweep | None]:
    sample = take_sample(formula, table, settings)
    search = choose_search(sample, settings)
    notes = take_notes(sample)
    done = run_search(search, sample, settings)
    conclusion = search.conclude(done)
    training = _record(sample, settings, conclusion, notes, fits=sum(trials.plan.lanes for trials in done))
    assessment = None
    held_out = None
    if conclusion.network is not None:
        stack = Stack(sample, sample.folds)
        assessment = assess(stack, conclusion.network, conclusion.linear)
        held_out = stack.by_row(conclusion.network)
    fitted = Fitted(
        sample.design,
        sample.scorer,
        conclusion.ensemble,
        settings.selects_plain,
        training,
        assessment,
        conclusion.fold_networks,
    )
    return fitted, held_out, conclusion.sweep


def sweep_candidates(formula: str, table: pd.DataFrame, settings: Settings) -> Sweep:
    if settings.folds is None:
        raise SettingError("cross_validate needs folds, but folds=None. Give folds=5, or use fit.")
    sample = take_sample(formula, table, settings)
    search = PlainSearch(sample, settings)
    take_notes(sample)  # for its warning
    sweep, _ = search.choose(run_stage(search.sweep_stage(), sample, settings))
    return sweep


def _record(sample: Sample, settings: Settings, conclusion: Conclusion, notes: dict[str, str], fits: int) -> Training:
    tried = conclusion.tried
    columns = {} if tried is None or len(tried) > MOST_CANDIDATES_KEPT else tried.to_dict("list")
    given = {name: value for name, value in settings.given().items() if ABOUT[name].shapes_result}
    return Training(
        rows=len(sample),
        rows_without_response=sample.rows_without_response,
        given={name: _source(name, value) for name, value in given.items()},
        chosen={name: _source(name, value) for name, value in conclusion.chosen.items()},
        candidates={name: _cells(column) for name, column in columns.items()},
        fits=fits,
        termination=conclusion.termination,
        spreads=np.array([_spread(values) for values in sample.dataset.predictors.values]),
        fingerprint=fingerprint(sample.dataset.counted()),
        curves=conclusion.curves,
        weights_column=sample.weights_column,
        notes={**notes, **conclusion.notes},
    )


def _source(name: str, value: object) -> str:
    """A setting as it would be typed. Rows are data, which a model does not keep."""
    if ABOUT[name].is_per_row and pd.api.types.is_list_like(value):
        return "<a value for each row>"
    if name == "validation" and not is_number(value):
        return "<table>"
    return as_source(value)


def _cells(column: Iterable[object]) -> tuple[str | float, ...]:
    return tuple(value if isinstance(value, str | int | float) else as_source(value) for value in column)


def _spread(values: np.ndarray) -> float:
    if values.dtype.kind != "f":
        return 1.0
    known = values[~np.isnan(values)]
    size = np.abs(known).max(initial=0)
    return float(size and size * (known / size).std()) or 1.0  # in units of `size`, so that no square overflows
