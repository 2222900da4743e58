"""From a formula, a table and settings to a fitted model, or to a sweep."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from jaxnn._plumbing.arguments import is_number
from jaxnn._plumbing.wording import as_source
from jaxnn.errors import SettingError
from jaxnn.fitting.assessment.assess import assess
from jaxnn.fitting.automatic.search import AutomaticSearch
from jaxnn.fitting.held_out import Stack
from jaxnn.fitting.notes import take_notes
from jaxnn.fitting.plain import PlainSearch
from jaxnn.fitting.runner import run_search, run_stage
from jaxnn.fitting.sample import Sample, take_sample
from jaxnn.fitting.search import Conclusion, Search
from jaxnn.fitting.settings import ABOUT, Settings
from jaxnn.results.assessment import HeldOut
from jaxnn.results.fitted import Fitted
from jaxnn.results.sweep import Sweep
from jaxnn.results.training import Training, fingerprint

MOST_CANDIDATES_KEPT = 1000


def choose_search(sample: Sample, settings: Settings) -> Search:
    return PlainSearch(sample, settings) if settings.selects_plain else AutomaticSearch(sample, settings)


def fit_model(formula: str, table: pd.DataFrame, settings: Settings) -> tuple[Fitted, HeldOut | None, Sweep | None]:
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
        ending=conclusion.ending,
        spreads=np.array([_spread(values) for values in sample.cases.predictors.values]),
        fingerprint=fingerprint(sample.cases.counted()),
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
