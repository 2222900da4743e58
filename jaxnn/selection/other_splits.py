"""The scores for new entities, such as patients, and for later rows, both of which random folds may overstate."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np
import pandas as pd

from jaxnn._utils.messages import some
from jaxnn.data.copies import likely_keys, row_codes
from jaxnn.data.splits import Fold, make_folds
from jaxnn.ensemble.out_of_fold import OutOfFold
from jaxnn.features.dataset import Dataset
from jaxnn.features.identifiers import names_entities
from jaxnn.fitted.record import Assessment
from jaxnn.learners.base import Learner
from jaxnn.metrics.cv import beats, cv_scores, jackknife_parts
from jaxnn.selection.runner import Selection, Share, Trainer
from jaxnn.selection.setup import Setup
from jaxnn.stats.binning import bin_sums

LATEST_SHARE = 0.2  # of the rows, on which a dated table is also scored
MIN_ENTITIES = 20  # values of a column that may stand for patients, customers or the like, unless its name says so
MIN_NUGGET = 0.1  # of the response's variance
GROUPED_FOLDS = 5
MIN_ROWS_SCORED = 1000  # those folds are trained until they hold out as many
MIN_CHANGE = 0.05  # that is worth a note: a share of the score, or of its lead over a constant if that is less


def entity_candidates(setup: Setup, table: pd.DataFrame) -> dict[str, np.ndarray]:
    """The columns that may identify entities, such as patients: the predictors, and identifiers that are left out."""
    design = setup.dataset.design
    used = {*design.columns, *(variable.name for variable in design.response.variables)}
    unused = [name for name in table if name not in used and names_entities(name)]
    identifiers = {name: pd.factorize(table[name].astype(str))[0][setup.positions] for name in unused}
    encoders = map(design.encoder, design.learned_columns)
    predictors = [one.name for one in encoders if not one.is_time and one not in design.texts]
    return identifiers | {name: setup.dataset.predictors.column(name) for name in predictors}


def other_splits(
    trainer: Trainer, selection: Selection, assessment: Assessment, candidates: dict[str, np.ndarray]
) -> dict[str, str]:
    """The summary's notes on those scores, by label."""
    dataset = trainer.dataset
    metric = assessment.metric
    notes = {}
    if columns := _likeliest_entity(dataset, candidates):
        entities = row_codes([candidates[name] for name in columns])
        if scores := _scores_if_worse(trainer, selection, assessment, entities):
            notes["Groups"] = _groups(columns, _format_scores(scores, metric))
    if column := next((encoder.name for encoder in dataset.design.encoders if encoder.is_time), None):
        times = dataset.predictors.column(column)
        is_late = times > np.nanquantile(times, 1 - LATEST_SHARE)
        if dataset.weights[is_late].any() and dataset.weights[~is_late].any():
            forward = Fold(None, np.flatnonzero(~is_late), np.flatnonzero(is_late))
            predictions = _predict_alone(trainer, selection.leader, [forward])
            late = trainer.scorer.scores(predictions, dataset.y[is_late], dataset.weights[is_late])
            notes["Time"] = (
                f"the scores below are for the training period. For its last {is_late.mean():.0%} of rows, predicted "
                f"from the earlier ones, {_format_scores(late, metric)}; to choose and score by later rows, fit with "
                f"time={column!r}"
            )
    return notes


def _scores_if_worse(
    trainer: Trainer, selection: Selection, assessment: Assessment, entities: np.ndarray
) -> dict[str, float] | None:
    """The model's scores on folds that keep each entity together, if they are clearly worse than on random ones."""
    dataset = trainer.dataset
    metric = assessment.metric
    folds = _grouped_folds(dataset, entities)
    grouped = replace(dataset, folds=folds, groups=entities)
    at_random = selection.out_of_fold
    assert at_random is not None
    places = np.argsort(at_random.rows)[np.concatenate([fold.test for fold in folds])]
    same_rows = OutOfFold(grouped, at_random.predictions[:, places])
    parts = jackknife_parts(same_rows, folds_are_random=True)
    seen = cv_scores(trainer.scorer, same_rows, parts)
    own, constant = (assessment.scores[model][metric] for model in ("network", "constant"))
    least = MIN_CHANGE * min(abs(own), abs(own - constant))

    def if_worse(predictions: np.ndarray) -> dict[str, float] | None:
        new = cv_scores(trainer.scorer, OutOfFold(grouped, predictions[None]), parts)
        is_worse = beats(seen, new, grouped) and abs(new.scores[metric] - seen.scores[metric]) > least
        return new.scores if is_worse else None

    # The leading learner is quicker to try than a blend, and seldom better.
    scores = if_worse(_predict_alone(trainer, selection.leader, folds))
    return if_worse(_predict_blend(trainer, selection.blend, folds)) if scores and selection.blend else scores


def _grouped_folds(dataset: Dataset, entities: np.ndarray) -> tuple[Fold, ...]:
    """The first folds that keep each entity together, as many as hold out enough rows and entities for a score."""
    folds = make_folds(GROUPED_FOLDS, rows=len(dataset), classes=dataset.classes, groups=entities, seed=dataset.seed)
    rows = np.cumsum([len(fold.test) for fold in folds])
    held_out = np.cumsum([len(np.unique(entities[fold.test])) for fold in folds])
    return folds[: 1 + np.count_nonzero((rows < MIN_ROWS_SCORED) | (held_out < MIN_ENTITIES))]


def _predict_alone(trainer: Trainer, learner: Learner, folds: Sequence[Fold]) -> np.ndarray:
    """The held-out predictions of a learner's best snapshot."""
    oof = trainer.train("Checking", [learner], folds, keeps_params=False).out_of_fold
    costs = trainer.scorer.cost(trainer.scorer.selection_metric, oof.predictions, oof.y, oof.weights)
    return np.asarray(oof.predictions[costs.argmin()])


def _predict_blend(trainer: Trainer, blend: Sequence[Share], folds: Sequence[Fold]) -> np.ndarray:
    learners = list(dict.fromkeys(share.learner for share in blend))
    trials = trainer.train("Checking", learners, folds, keeps_params=False)
    positions = [trials.first_candidate[learners.index(share.learner)] + share.snapshot for share in blend]
    return np.tensordot([share.weight for share in blend], trials.out_of_fold.predictions[positions], 1)


def _groups(columns: list[str], scores: str) -> str:
    new, remedy = f"a new {columns[0]}", f"fit with groups={columns[0]!r}"
    if len(columns) > 1:
        new, remedy = "a new combination", "give groups a label for each"
    return (
        f"the scores below rest on having seen each row's {some(columns)}. For {new}, {scores}; to choose and score by "
        f"those, {remedy}"
    )


def _format_scores(scores: Mapping[str, float | np.ndarray], metric: str) -> str:
    names = dict.fromkeys([metric, *(name for name in ("r2", "auc", "concordance") if name in scores)])
    return " and ".join(f"{name} is {float(f'{scores[name]:.3g}'):,g}" for name in names)


def _likeliest_entity(dataset: Dataset, candidates: dict[str, np.ndarray]) -> list[str]:
    """The column most likely to identify an entity: rows with the same value have unusually similar responses.

    If none does, the columns that linked rows share may do so together, as a patient's age, sex and height do.
    """
    if not candidates:
        return []
    y = dataset.y[:, : dataset.design.response.width]
    y = y - y.mean(0)
    nuggets = {
        name: _nugget(values, y, GROUPED_FOLDS if names_entities(name) else MIN_ENTITIES)
        for name, values in candidates.items()
    }
    best = max(nuggets, key=lambda name: nuggets[name])
    if nuggets[best] > MIN_NUGGET:
        return [best]
    is_shared, _ = likely_keys(list(candidates.values()))
    key = list(compress(candidates, is_shared))
    return key if key and _nugget(row_codes([candidates[name] for name in key]), y) > MIN_NUGGET else []


@np.errstate(all="ignore")
def _nugget(values: np.ndarray, y: np.ndarray, min_entities: int = MIN_ENTITIES) -> float:
    """The nugget effect: the share of `y`'s variance that lies between adjacent values of a column (Rice 1984).

    For a category it is the intraclass correlation. A number's smooth effect adds nothing to it.
    """
    levels, _ = pd.factorize(values, use_na_sentinel=False)
    # A value that would overfill a fold is no entity: it is the zero of an amount, or "unknown".
    is_entity = np.bincount(levels)[levels] <= len(values) / GROUPED_FOLDS
    values, y = values[is_entity], y[is_entity]
    if not min_entities <= len(pd.unique(values)) <= 0.75 * len(values):
        return 0.0
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    means = bin_sums(codes, y) / counts[:, None]
    within = ((y - means[codes]) ** 2).sum() / (len(y) - len(counts))
    precisions = 1 / (1 / counts[1:] + 1 / counts[:-1])
    excess = (np.diff(means, axis=0) ** 2).sum(1) - within / precisions
    return float(np.nan_to_num(np.average(excess, weights=precisions) / 2 / y.var(0).sum()))
