"""The nuisance functions of a contrast: the mean response and the propensity, each given the covariates.

The networks for both are trained as one batch, on the same folds. They are cross-fitted: a row is predicted by networks
that have not seen it, in the blend that the other folds choose.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxnn.data.formula import Term, Tokens, Variable, quote
from jaxnn.errors import DataError
from jaxnn.features.design import Predictors
from jaxnn.inference.study import Study, Subgroup
from jaxnn.learners.text import screen_texts
from jaxnn.selection.blend import Pool
from jaxnn.selection.grid import Grid
from jaxnn.selection.notes import take_notes
from jaxnn.selection.plan import Stage
from jaxnn.selection.portfolio import Portfolio
from jaxnn.selection.runner import Trainer, Trials, average, train_together
from jaxnn.selection.settings import Settings
from jaxnn.selection.setup import set_up
from jaxnn.stats.significance import correlation_z_score

MIN_PROPENSITY = 0.05  # times the level's share, at which a propensity is clipped
MAX_CLIPPED_SHARE = 0.1  # of the rows, beyond which the levels do not overlap
MAX_CALIBRATION_SLOPE = 10
# These describe the response, and so do not apply to the networks that predict the treatment.
RESPONSE_SETTINGS = ("loss", "power", "class_weight", "positive", "monotone", "metric", "task")


class Nuisances(NamedTuple):
    """The cross-fitted predictions for each row."""

    response: np.ndarray  # (rows, levels): E[y | level, covariates]; for a number, at its median alone
    treatment: np.ndarray  # (rows, levels): the propensities; for a number, one column of E[number | covariates]
    z_score: float  # of the test that the covariates predict the treatment


def fit_nuisances(study: Study, given: Settings) -> Nuisances:
    """Trains the networks and predicts each row. Without covariates there is nothing to train."""
    if not study.adjusted_for:
        shape = len(study.y), len(study.levels) or 1
        return Nuisances(np.zeros(shape), np.ones(shape), z_score=0)
    response = _response_model(study, given)
    treatment = _treatment_model(study, given)
    first_stages = train_together([response.trainer, treatment.trainer], [response.first_stage, treatment.first_stage])
    # The treatment comes first, so that a lack of overlap is refused before any further stage.
    expected, z_score = _predict_treatment(study, treatment.pool(first_stages[1]))
    return Nuisances(_predict_response(study, response.pool(first_stages[0])), expected, z_score)


class _Model:
    """The model of one nuisance function, with the learners that `fit` would try."""

    def __init__(self, name: str, study: Study, formula: str, table: pd.DataFrame, given: dict[str, Any]) -> None:
        given = given | {"folds": study.folds}
        if "groups" in given:
            given["groups"] = study.clusters
        self.settings = settings = Settings(**given)
        self.setup = set_up(formula, table, settings)
        dataset = self.setup.dataset if settings.selects_plain else screen_texts(self.setup.dataset)
        self.portfolio = None if settings.selects_plain else Portfolio(dataset, settings)
        learners = self.portfolio.first_stage() if self.portfolio else Grid(dataset, settings).learners
        self.first_stage = Stage("Fitting", learners, dataset.folds)
        checkpoint = settings.checkpoint and Path(settings.checkpoint, name)
        self.trainer = Trainer(dataset, self.setup.scorer, settings.executor, checkpoint, settings.progress)

    def pool(self, first: Trials) -> Pool:
        """The first stage's candidates, and those of any further stages that the automatic model needs."""
        if self.portfolio:
            return self.portfolio.later_stages(self.trainer, first)
        first.report_divergence()
        return Pool([first])


def _response_model(study: Study, given: Settings) -> _Model:
    design = study.predictors.design
    table = study.table
    tilde = next(token for token in Tokens(design.formula).all if token.is_symbol("~"))
    left = design.formula[: tilde.start]
    settings = given.given()
    if design.response.is_censored:
        time = design.response.variables[0].name
        table = table.assign(**{time: study.y})
        left = quote(time)
        settings = _without(given, ("loss", "metric")) | {"task": "regression"}
    right = _as_sum([*design.terms, *study.covariates])
    if study.exposure is not None:
        right += "".join(f" + offset({_as_text(offset)})" for offset in design.offsets)
    model = _Model("response", study, f"{left} ~ {right}", table, settings | {"weights": study.fit_weights})
    take_notes(model.setup, model.setup.dataset, model.settings)  # for its warning of cells that look like mistakes
    return model


def _treatment_model(study: Study, given: Settings) -> _Model:
    settings = _without(given, RESPONSE_SETTINGS) | {"weights": study.weights}
    if not study.levels:
        settings["task"] = "regression"
    if given.additive:
        settings["additive"] = True  # a pair may name the treatment, which is the response here
    return _Model("treatment", study, f"{_as_text(study.column)} ~ {_as_sum(study.covariates)}", study.table, settings)


def _predict_response(study: Study, pool: Pool) -> np.ndarray:
    """Each row's counterfactual mean response at each level, or at the median of a numeric treatment."""
    observed = pool.out_of_fold.dataset.predictors
    name = study.column.name
    _, examples = np.unique(study.treatment, return_index=True)
    if not study.levels:
        examples = study.treatment.argsort()[[len(observed) // 2]]
    predicted = _cross_fitted(pool, [observed.replace(name, value) for value in observed.column(name)[examples]])
    return predicted if study.exposure is None else predicted / study.exposure[:, None]


def _predict_treatment(study: Study, pool: Pool) -> tuple[np.ndarray, float]:
    """The calibrated propensities or the expected number, and the z-score of the test that they predict anything."""
    dataset = pool.out_of_fold.dataset
    predicted = _cross_fitted(pool, [dataset.predictors])
    z_score = correlation_z_score(predicted, dataset.y, study.weights, study.clusters)
    if not study.levels:
        return predicted, z_score
    if len(study.levels) == 2:
        predicted = np.hstack([1 - predicted, predicted])
    propensities = _platt_scaled(predicted, study.treatment, study.weights)
    for subgroup in study.subgroups:
        propensities[subgroup.rows] = _clipped(study, propensities[subgroup.rows], subgroup)
    return propensities, z_score


def _cross_fitted(pool: Pool, versions: Sequence[Predictors]) -> np.ndarray:
    """The cross-fitted predictions for several versions of the training table, side by side."""
    oof = pool.out_of_fold
    predicted = np.empty((len(oof.rows), len(versions) * oof.dataset.family.width))
    for fold, held_out in enumerate(oof.folds):
        other_folds = np.delete(np.arange(len(oof.rows)), held_out)
        candidates, weights = zip(*pool.chosen(pool.blend(other_folds)), strict=True)
        ensemble = average([trials.ensemble(position, fold)[0] for trials, position in candidates], weights)
        rows = oof.rows[held_out]
        predicted[rows] = np.hstack([ensemble.predict(version.take(rows)) for version in versions])
    return predicted


def _platt_scaled(probabilities: np.ndarray, codes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Calibrates probabilities p as softmax(b + s log p), by maximum likelihood (Platt 1999).

    Under confounding s exceeds 1, which undoes the networks' shrinkage. In a randomised trial it is near 0, which
    removes their noise.
    """
    from scipy.optimize import minimize  # which is slow to import
    from scipy.special import log_softmax

    logs = np.log(np.maximum(probabilities, np.finfo(np.float32).eps))
    logs -= logs.mean(0)
    width = logs.shape[1]
    one_hot = np.eye(width)[codes]
    shares = weights[:, None] / weights.sum()

    def calibrated(parameters: np.ndarray) -> np.ndarray:
        return np.asarray(log_softmax(parameters[1:] + parameters[0] * logs, axis=1))

    def loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        log_probabilities = calibrated(parameters)
        errors = shares * (np.exp(log_probabilities) - one_hot)
        return -(shares * one_hot * log_probabilities).sum(), np.append((errors * logs).sum(), errors.sum(0))

    start = np.append(0, np.log((shares * one_hot).sum(0)))
    bounds = [(0, MAX_CALIBRATION_SLOPE), *[(None, None)] * width]
    return np.exp(calibrated(minimize(loss_and_gradient, start, jac=True, bounds=bounds, tol=1e-12).x))


def _clipped(study: Study, propensities: np.ndarray, subgroup: Subgroup) -> np.ndarray:
    """A subgroup's propensities, kept away from 0. If many need that, the levels do not overlap."""
    weights = study.weights[subgroup.rows]
    floors = MIN_PROPENSITY * np.average(propensities, axis=0, weights=weights)
    clipped = np.average(propensities < floors, axis=0, weights=weights)
    if clipped.max() > MAX_CLIPPED_SHARE:
        raise DataError(
            f"The levels of {study.column.name!r} do not overlap: by their other columns, {clipped.max():.0%} of the "
            f"rows{subgroup.place} have next to no chance of {study.levels[clipped.argmax()]!r}, so no similar row "
            f"shows its effect on them. Keep only rows that could have had any level, and leave out of the formula "
            f"any column that is a consequence of {study.column.name!r}."
        )
    return np.maximum(propensities, floors)


def _without(given: Settings, names: Sequence[str]) -> dict[str, Any]:
    """The settings that were given, but for `names`, whether on their own or in the grid."""
    grid = {name: values for name, values in (given.grid or {}).items() if name not in names}
    return replace(given, grid=grid or None, **dict.fromkeys(names)).given()  # type: ignore[arg-type]


def _as_text(variable: Variable) -> str:
    return f"{variable.function}({quote(variable.name)})" if variable.function else quote(variable.name)


def _as_sum(terms: Iterable[Term]) -> str:
    return " + ".join(":".join(map(_as_text, term)) for term in terms)
