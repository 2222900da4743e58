"""The summary's notes: what was done to the table, which cells look like mistakes, and what other splits score."""

import math
from collections.abc import Iterator
from itertools import compress

import numpy as np
import pandas as pd

from jaxnn._utils.messages import count, some, warn
from jaxnn.data.copies import differs_among_copies, likely_keys, row_codes
from jaxnn.data.levels import is_gap
from jaxnn.data.splits import Fold, make_folds
from jaxnn.features.dataset import Dataset
from jaxnn.features.design import names_entities
from jaxnn.fitted.record import Assessment
from jaxnn.learners.base import Learner
from jaxnn.metrics.scorer import as_cost
from jaxnn.selection.runner import Trainer
from jaxnn.selection.settings import Settings
from jaxnn.selection.setup import Setup
from jaxnn.stats.binning import bin_sums
from jaxnn.stats.outliers import is_rounding_noise, suspicious_cells

MIN_CLASS_ROWS = 5
MAX_CELLS_NAMED = 3
MAX_COLUMNS_NAMED = 10
FORWARD = "the folds run forward, so the scores are for rows later than those that trained"
LATEST_SHARE = 0.2  # of the rows, on which a dated table is also scored
MIN_ENTITIES = 20  # values of a column that may stand for patients, customers or the like
MIN_NUGGET = 0.1  # of the response's variance
GROUPED_FOLDS = 5
MIN_ROWS_SCORED = 1000  # those folds are trained until they hold out as many

Outliers = dict[str, tuple[np.ndarray, np.ndarray]]  # by column: the positions of gross outliers, and their values


def take_notes(setup: Setup, individuals: Dataset, settings: Settings) -> dict[str, str]:
    """The summary's notes, by label. They are saved with the model, so they hold no cell's value."""
    dataset = setup.dataset
    suspicious = _find_outliers(dataset)
    if suspicious:
        _warn_of_outliers(setup, suspicious)
    notes = {
        "Events": _events(dataset),
        "Monotone": _directions(dataset),
        "Text": _texts(dataset),
        "Gaps": _gaps(dataset),
        "Constant": _constants(dataset),
        "Codes": _codes(dataset),
        "Copies": _copies(setup),
        "Time": FORWARD if settings.time is not None else "",
        "Few rows": _rare_classes(individuals),
        "Suspicious": _outliers(setup, suspicious),
        "Never < 0": _floors(dataset),
    }
    return {label: text for label, text in notes.items() if text}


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
    trainer: Trainer, learner: Learner, assessment: Assessment, candidates: dict[str, np.ndarray]
) -> dict[str, str]:
    """Notes on the leading learner's scores for new entities and for later rows, which random folds overstate."""
    dataset = trainer.dataset
    metric = assessment.metric
    notes = {}
    if columns := _likeliest_entity(dataset, candidates):
        entities = row_codes([candidates[name] for name in columns])
        folds = make_folds(
            GROUPED_FOLDS, rows=len(dataset), classes=dataset.classes, groups=entities, seed=dataset.seed
        )
        needed = math.ceil(len(folds) * MIN_ROWS_SCORED / len(dataset))
        scores = _scores(trainer, learner, folds[:needed])
        loss = as_cost(metric, scores[metric]) - as_cost(metric, np.array(assessment.scores["network"][metric]))
        if loss > 2 * assessment.standard_errors["network"][metric] and loss > 0.05 * abs(scores[metric]):
            notes["Groups"] = _groups(columns, _format_scores(scores, metric))
    if column := next((encoder.name for encoder in dataset.design.encoders if encoder.is_time), None):
        times = dataset.predictors.column(column)
        is_late = times > np.nanquantile(times, 1 - LATEST_SHARE)
        if dataset.weights[is_late].any() and dataset.weights[~is_late].any():
            scores = _scores(trainer, learner, (Fold(None, np.flatnonzero(~is_late), np.flatnonzero(is_late)),))
            notes["Time"] = (
                f"the scores below are for the training period. For its last {is_late.mean():.0%} of rows, predicted "
                f"from the earlier ones, {_format_scores(scores, metric)}; to choose and score by later rows, fit with "
                f"time={column!r}"
            )
    return notes


def _groups(columns: list[str], scores: str) -> str:
    new, remedy = f"a new {columns[0]}", f"fit with groups={columns[0]!r}"
    if len(columns) > 1:
        new, remedy = "a new combination", "give groups a label for each"
    return (
        f"the scores below rest on having seen each row's {some(columns)}. For {new}, {scores}; to choose and score by "
        f"those, {remedy}"
    )


def _scores(trainer: Trainer, learner: Learner, folds: tuple[Fold, ...]) -> dict[str, np.ndarray]:
    """The scores of a learner's best snapshot."""
    oof = trainer.train("Checking", [learner], folds, keeps_params=False).out_of_fold
    scores = trainer.scorer.scores(oof.predictions, oof.y, oof.weights)
    metric = trainer.scorer.selection_metric
    best = as_cost(metric, scores[metric]).argmin()
    return {name: each[best] for name, each in scores.items()}


def _format_scores(scores: dict[str, np.ndarray], metric: str) -> str:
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
    nuggets = {name: _nugget(values, y) for name, values in candidates.items()}
    best = max(nuggets, key=lambda name: nuggets[name])
    if nuggets[best] > MIN_NUGGET:
        return [best]
    is_shared, _ = likely_keys(list(candidates.values()))
    key = list(compress(candidates, is_shared))
    return key if key and _nugget(row_codes([candidates[name] for name in key]), y) > MIN_NUGGET else []


@np.errstate(all="ignore")
def _nugget(values: np.ndarray, y: np.ndarray) -> float:
    """The nugget effect: the share of `y`'s variance that lies between adjacent values of a column (Rice 1984).

    For a category it is the intraclass correlation. A number's smooth effect adds nothing to it.
    """
    levels, _ = pd.factorize(values, use_na_sentinel=False)
    # A value that would overfill a fold is no entity: it is the zero of an amount, or "unknown".
    is_entity = np.bincount(levels)[levels] <= len(values) / GROUPED_FOLDS
    values, y = values[is_entity], y[is_entity]
    if not MIN_ENTITIES <= len(pd.unique(values)) <= 0.75 * len(values):
        return 0.0
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    means = bin_sums(codes, y) / counts[:, None]
    within = ((y - means[codes]) ** 2).sum() / (len(y) - len(counts))
    precisions = 1 / (1 / counts[1:] + 1 / counts[:-1])
    excess = (np.diff(means, axis=0) ** 2).sum(1) - within / precisions
    return float(np.nan_to_num(np.average(excess, weights=precisions) / 2 / y.var(0).sum()))


def _columns(dataset: Dataset) -> Iterator[tuple[str, np.ndarray]]:
    return zip(dataset.design.columns, dataset.predictors.values, strict=True)


def _events(dataset: Dataset) -> str:
    response = dataset.design.response
    if not response.is_censored:
        return ""
    events = int(dataset.y[:, 1].sum())
    return f"{response.variables[1].label} in {count(events, 'row')}; {len(dataset) - events:,} censored"


def _directions(dataset: Dataset) -> str:
    names = {way: [one.name for one in dataset.design.encoders if one.direction == way] for way in (1, -1)}
    return "; ".join(
        f"{verb} {some(names[way])}" for way, verb in ((1, "rises with"), (-1, "falls with")) if names[way]
    )


def _texts(dataset: Dataset) -> str:
    sizes = [f"{text.name} ({count(len(text.vocabulary), 'n-gram')})" for text in dataset.design.texts]
    return f"{some(sizes)}: read as text, by words; factor() takes a column as categories" if sizes else ""


def _gaps(dataset: Dataset) -> str:
    counts = {name: int(is_gap(values).sum()) for name, values in _columns(dataset)}
    gappy = [f"{name} ({gaps:,})" for name, gaps in counts.items() if gaps]
    return f"filled and flagged in {some(gappy)}" if gappy else ""


def _constants(dataset: Dataset) -> str:
    def is_constant(name: str, values: np.ndarray) -> bool:
        known = values[dataset.design.encoder(name).is_known(values)]
        if 0 < len(known) < len(values):  # a constant with gaps is informative
            return False
        return not len(known) or known.min() == known.max() or is_rounding_noise(known.astype(float))

    names = [name for name, values in _columns(dataset) if is_constant(name, values)]
    return f"{some(names)}: one value throughout, so no effect" if names else ""


def _codes(dataset: Dataset) -> str:
    def are_digits(levels: tuple[object, ...]) -> bool:
        return bool(levels) and all(isinstance(level, str) and level.strip().isdecimal() for level in levels)

    factors = {variable.name for term in dataset.design.terms for variable in term if variable.function == "factor"}
    names = [one.name for one in dataset.design.encoders if one.name not in factors and are_digits(one.levels)]
    if not names:
        return ""
    return f"{some(names)}: digits taken as codes and not as numbers, as is right for those with leading zeros"


def _copies(setup: Setup) -> str:
    copies = setup.copies
    if copies is None or not setup.dataset.folds:
        return ""
    repeats = count(len(copies) - int(copies.max()) - 1, "row")
    differing = [name for name, values in _columns(setup.dataset) if differs_among_copies(values, copies)]
    but = f", but for {some(differing)}" if differing else ""
    return f"{repeats} with the same cells as an earlier one{but}; no fold is scored on a copy it learned"


def _rare_classes(dataset: Dataset) -> str:
    if dataset.classes is None:
        return ""
    classes = dataset.design.response.classes
    counts = np.bincount(dataset.classes, minlength=len(classes)).tolist()
    min_rows = min(max(MIN_CLASS_ROWS, len(dataset.folds)), 2 * MIN_CLASS_ROWS)
    rare = [f"{label} ({rows})" for label, rows in zip(classes, counts, strict=True) if rows < min_rows]
    return f"too few to learn and score these classes well: {some(rare)}" if rare else ""


def _floors(dataset: Dataset) -> str:
    names = list(compress(dataset.design.response.names, dataset.is_never_negative))
    return f"{some(names)}: skewed and never negative, so no interval reaches below 0" if names else ""


def _find_outliers(dataset: Dataset) -> Outliers:
    response = dataset.design.response
    numbers = [(name, values) for name, values in _columns(dataset) if not dataset.design.encoder(name).has_levels]
    if not response.classes and not response.is_pair:
        numbers += zip(response.names, dataset.y.T, strict=False)
    found = {}
    for name, values in numbers:
        rows = suspicious_cells(np.where(dataset.weights > 0, values, np.nan))
        if len(rows):
            found[name] = rows, values[rows]
    return found


def _name_rows(setup: Setup, rows: np.ndarray) -> str:
    index = setup.dataset.predictors.index
    named = ", ".join(f"{setup.positions[row] + 1} (index {index[row]})" for row in rows[:MAX_CELLS_NAMED])
    more = f" and {len(rows) - MAX_CELLS_NAMED:,} more" if len(rows) > MAX_CELLS_NAMED else ""
    return f"row {named}{more}"


def _outliers(setup: Setup, suspicious: Outliers) -> str:
    places = [
        f"{name} in row {some(setup.positions[rows[:MAX_CELLS_NAMED]] + 1)}" for name, (rows, _) in suspicious.items()
    ]
    cells = sum(len(rows) for rows, _ in suspicious.values())
    return f"{count(cells, 'cell')} far from all others, such as {some(places)}" if places else ""


def _warn_of_outliers(setup: Setup, suspicious: Outliers) -> None:
    dataset = setup.dataset
    found = []
    for name, (rows, values) in list(suspicious.items())[:MAX_COLUMNS_NAMED]:
        values = np.unique(values)[:MAX_CELLS_NAMED]
        if name in dataset.design.columns:
            values = np.asarray(dataset.design.encoder(name).in_own_units(values))
        shown = some(f"{value:g}" if isinstance(value, float) else str(value)[:10] for value in values)
        found.append(f"{name!r} holds {shown} in {_name_rows(setup, rows)}")
    warn(
        f"Some cells lie far from all others in their column: {'; '.join(found)}. Correct them, or if they mark gaps, "
        'name them in missing=. A response with such cells is best fitted with loss="huber".'
    )
