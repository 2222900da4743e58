"""The path of a fit: table → `Dataset` → learners → members → `OutOfFold` → `Ensemble`, and its assessment."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from jaxnn._utils.messages import as_source
from jaxnn._utils.system import one_blas_thread
from jaxnn._utils.validation import is_number
from jaxnn.data.levels import Label
from jaxnn.ensemble.out_of_fold import CvPredictions, OutOfFold
from jaxnn.errors import SettingError
from jaxnn.features.dataset import Dataset
from jaxnn.fitted.evaluation import Sweep
from jaxnn.fitted.record import Assessment, Fitted, FoldKind, Training, fingerprint
from jaxnn.learners.mlp import MLP
from jaxnn.learners.text import screen_texts
from jaxnn.metrics.cv import beats, constant_baseline, cv_scores, jackknife_parts
from jaxnn.metrics.diagnostics import diagnose
from jaxnn.metrics.scorer import Scorer
from jaxnn.selection.grid import Grid
from jaxnn.selection.notes import take_notes
from jaxnn.selection.other_splits import entity_candidates, other_splits
from jaxnn.selection.portfolio import Portfolio
from jaxnn.selection.runner import Selection, Trainer
from jaxnn.selection.settings import SETTINGS, Settings
from jaxnn.selection.setup import set_up, split_counts
from jaxnn.uncertainty.bands import bin_residuals
from jaxnn.uncertainty.conformal import calibrate
from jaxnn.uncertainty.covariance import LinearInference, infer_linear

MAX_CANDIDATES_KEPT = 1000


@one_blas_thread
def fit_model(
    formula: str, table: pd.DataFrame, settings: Settings
) -> tuple[Fitted, CvPredictions | None, Sweep | None]:
    """What `jaxnn.fit` does."""
    setup = set_up(formula, table, settings)
    if not settings.selects_plain:
        setup = setup._replace(dataset=screen_texts(setup.dataset))
    dataset = setup.dataset
    individuals, origins = split_counts(dataset, settings)
    search = Grid(individuals, settings) if settings.selects_plain else Portfolio(individuals, settings)
    notes = take_notes(setup, individuals, settings)
    trainer = _trainer(individuals, setup.scorer, settings)
    selection = search.select(trainer)

    oof = selection.out_of_fold
    assessment = None
    if oof is not None:
        assessment = assess(setup.scorer, oof, selection.linear_out_of_fold, settings.has_random_folds)
        if settings.has_random_folds:
            candidates = entity_candidates(setup, table) if settings.groups is None and origins is None else {}
            notes |= other_splits(trainer, selection, assessment, candidates)
    inference = _infer(dataset, selection, settings)
    training = _record(dataset, len(table), settings, selection, notes, trainer.fits)
    design = dataset.design.with_texts_of()  # of no table
    fitted = Fitted(design, setup.scorer, selection.ensemble, settings.selects_plain, training, assessment, *inference)
    fitted = replace(fitted, is_additive=bool(settings.additive))
    held_out = None if oof is None else oof.by_row()
    if held_out is not None and origins is not None:
        held_out = held_out.merged(origins)
    return fitted, held_out, selection.sweep


@one_blas_thread
def sweep_candidates(formula: str, table: pd.DataFrame, settings: Settings) -> Sweep:
    """What `jaxnn.cross_validate` does."""
    if settings.folds is None:
        raise SettingError("cross_validate needs folds, but folds=None. Give folds=5, or use fit.")
    setup = set_up(formula, table, settings)
    individuals, _ = split_counts(setup.dataset, settings)
    grid = Grid(individuals, settings)
    take_notes(setup, individuals, settings)  # for its warning
    return grid.sweep(_trainer(individuals, setup.scorer, settings))


def assess(scorer: Scorer, network: OutOfFold, linear: OutOfFold | None, folds_are_random: bool = True) -> Assessment:
    """The aggregates of cross-fitted predictions that a model keeps. `linear` is None if it is itself linear."""
    dataset = network.dataset
    models = {"network": network, "linear": linear, "constant": constant_baseline(dataset)}
    parts = jackknife_parts(network, folds_are_random)
    scored = {model: cv_scores(scorer, oof, parts) for model, oof in models.items() if oof is not None}
    baselines = list(scored)[1:]
    by_row = network.by_row()
    times_trained = sum(np.bincount(fold.train, minlength=len(dataset)) for fold in dataset.folds)
    return Assessment(
        folds=len(dataset.folds),
        metric=scorer.selection_metric,
        scores={model: one.scores for model, one in scored.items()},
        standard_errors={model: one.standard_errors for model, one in scored.items()},
        no_better_than=tuple(model for model in baselines if not beats(scored["network"], scored[model], dataset)),
        diagnostics=diagnose(dataset.design.response, by_row.outputs, by_row.y, by_row.weights),
        noise=calibrate(dataset, by_row),
        trained_share=float(np.mean(times_trained)) / len(dataset.folds),
        folds_cover_rows=dataset.trains_on_every_row,
        calibration=dataset.family.calibration(network.predictions[0], network.y, network.weights),
        # Whoever asks for a straight line wants that line's band, as from any regression.
        binned_residuals=None if linear is None else bin_residuals(dataset, by_row),
    )


def _infer(dataset: Dataset, selection: Selection, settings: Settings) -> LinearInference:
    """Classical inference, if the model is a linear one at the minimum of its objective."""
    learner = selection.leader
    is_free = settings.selects_plain and not settings.additive and not dataset.design.is_monotone
    if not is_free or not isinstance(learner, MLP) or learner.hidden or learner.validation is not None:
        return LinearInference(None, None)
    return infer_linear(dataset, selection.ensemble, learner.decay, is_clustered=settings.groups is not None)


def _trainer(dataset: Dataset, scorer: Scorer, settings: Settings) -> Trainer:
    return Trainer(dataset, scorer, settings.executor, settings.checkpoint, settings.progress)


def _record(
    dataset: Dataset, table_rows: int, settings: Settings, selection: Selection, notes: dict[str, str], fits: int
) -> Training:
    tried = selection.candidates
    columns = {} if tried is None or len(tried) > MAX_CANDIDATES_KEPT else tried.to_dict("list")
    given = {name: value for name, value in settings.given().items() if SETTINGS[name].shapes_result}
    return Training(
        rows=len(dataset),
        rows_without_response=table_rows - len(dataset),
        given={name: _as_typed(name, value) for name, value in given.items()},
        chosen={name: _as_typed(name, value) for name, value in selection.chosen.items()},
        candidates={name: _cells(column) for name, column in columns.items()},
        fits=fits,
        termination=selection.termination,
        fingerprint=fingerprint(dataset.counted()),
        curves=selection.curves,
        weights_column=settings.weights_column,
        notes={**notes, **selection.notes},
        fold_kind=_fold_kind(settings),
        time_column=dataset.time_column,
        is_balanced=isinstance(dataset.class_weight, str),
    )


def _fold_kind(settings: Settings) -> FoldKind:
    if settings.time is not None:
        return "forward"
    return "random" if settings.has_random_folds else "given"


def _as_typed(name: str, value: object) -> str:
    """A setting as it would be typed. Rows are data, which a model does not keep."""
    if SETTINGS[name].is_per_row and pd.api.types.is_list_like(value):
        return "<a value for each row>"
    if name == "validation" and not is_number(value):
        return "<table>"
    return as_source(value)


def _cells(column: Iterable[object]) -> tuple[Label, ...]:
    return tuple(value if isinstance(value, str | int | float) else as_source(value) for value in column)
