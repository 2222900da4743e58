"""The summary's notes: what was done to the table, and which cells look like mistakes."""

from collections.abc import Iterator
from itertools import compress

import numpy as np
import pandas as pd

from jaxnn._utils.messages import count, some, warn
from jaxnn.data.copies import differs_among_copies
from jaxnn.data.levels import is_gap
from jaxnn.features.dataset import Dataset
from jaxnn.selection.settings import Settings
from jaxnn.selection.setup import Setup
from jaxnn.stats.outliers import is_rounding_noise, suspicious_cells

MIN_CLASS_ROWS = 5
MAX_CELLS_NAMED = 3
MAX_COLUMNS_NAMED = 10
MIN_HELD_BACK = 0.5  # of the rows: those whose text repeats, and yet is new to their fold
FORWARD = "the folds run forward, so the scores are for rows later than those that trained"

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
        "New texts": _new_texts(dataset),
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


def _new_texts(dataset: Dataset) -> str:
    """Folds keep the rows of a text together, so their scores understate a model whose texts will come again."""

    def is_held_back(keys: np.ndarray) -> bool:
        repeats = np.mean(pd.Index(keys).duplicated(keep=False) & ~is_gap(keys))
        seen = np.mean([np.mean(np.isin(keys[one.test], keys[one.train]) & ~is_gap(keys[one.test])) for one in folds])
        return bool(repeats - seen > MIN_HELD_BACK)

    folds = dataset.folds
    names = [one.name for one in dataset.design.texts if folds and is_held_back(dataset.predictors.column(one.name))]
    if not names:
        return ""
    return (
        f"most rows share their {some(names)} with others, but the scores below are for a new one. If the same ones "
        "will come again, expect better, and fit with factor() to choose and score by those"
    )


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
