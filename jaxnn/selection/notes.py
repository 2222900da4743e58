"""What was done to the table, in words, for the summary; and a warning about cells that look wrong."""

from collections.abc import Iterator

import numpy as np

from jaxnn._utils.messages import count, some, warn
from jaxnn.data.levels import is_gap
from jaxnn.selection.setup import Sample
from jaxnn.stats.outliers import is_rounding_noise, suspicious_cells

FEWEST_IN_CLASS = 5
MOST_CELLS_NAMED = 3
MOST_COLUMNS_NAMED = 10


def take_notes(sample: Sample) -> dict[str, str]:
    """Under the summary's labels. They are saved with the model, so they hold no cell's value."""
    suspicious = dict(_suspicious(sample))
    if suspicious:
        _warn_of(sample, suspicious)
    notes = {
        "Events": _events(sample),
        "Monotone": _directions(sample),
        "Gaps": _gaps(sample),
        "Constant": _constants(sample),
        "Codes": _codes(sample),
        "Copies": _copies(sample),
        "Time": _time(sample),
        "Few rows": _rare_classes(sample),
        "Suspicious": _wild(sample, suspicious),
        "Never < 0": _floors(sample),
    }
    return {label: text for label, text in notes.items() if text}


def _columns(sample: Sample) -> Iterator[tuple[str, np.ndarray]]:
    return zip(sample.design.columns, sample.dataset.predictors.values, strict=True)


def _events(sample: Sample) -> str:
    response = sample.design.response
    if not response.is_censored:
        return ""
    events = int(sample.dataset.y[:, 1].sum())
    return f"{response.variables[1].label} in {count(events, 'row')}; {len(sample) - events:,} censored"


def _directions(sample: Sample) -> str:
    names = {way: [one.name for one in sample.design.encoders if one.direction == way] for way in (1, -1)}
    return "; ".join(
        f"{verb} {some(names[way])}" for way, verb in ((1, "rises with"), (-1, "falls with")) if names[way]
    )


def _gaps(sample: Sample) -> str:
    counts = {name: int(is_gap(values).sum()) for name, values in _columns(sample)}
    gappy = [f"{name} ({gaps:,})" for name, gaps in counts.items() if gaps]
    return f"filled and flagged in {some(gappy)}" if gappy else ""


def _constants(sample: Sample) -> str:
    def is_constant(name: str, values: np.ndarray) -> bool:
        known = values[sample.design.encoder(name).is_known(values)]
        if 0 < len(known) < len(values):  # a tick box: its gaps tell
            return False
        return not len(known) or known.min() == known.max() or is_rounding_noise(known.astype(float))

    names = [name for name, values in _columns(sample) if is_constant(name, values)]
    return f"{some(names)}: one value throughout, so no effect" if names else ""


def _codes(sample: Sample) -> str:
    def are_digits(levels: tuple[object, ...]) -> bool:
        return bool(levels) and all(isinstance(level, str) and level.strip().isdecimal() for level in levels)

    factors = {variable.name for term in sample.design.terms for variable in term if variable.function == "factor"}
    names = [one.name for one in sample.design.encoders if one.name not in factors and are_digits(one.levels)]
    if not names:
        return ""
    return f"{some(names)}: digits taken as codes and not as numbers, as is right for those with leading zeros"


def _copies(sample: Sample) -> str:
    if not sample.copies or not sample.folds:
        return ""
    return (
        f"{count(sample.copies, 'row')} with the same cells as an earlier one; no fold is scored on a copy it learned"
    )


def _time(sample: Sample) -> str:
    if sample.runs_forward:
        return "the folds run forward, so the scores are for rows later than those that trained"
    dates = [encoder.name for encoder in sample.design.encoders if encoder.is_time]
    if not dates or not sample.folds or not sample.trains_on_every_row:
        return ""
    return f"the scores are for the training period; to choose and score by later rows, fit with time={dates[0]!r}"


def _rare_classes(sample: Sample) -> str:
    if sample.classes is None:
        return ""
    classes = sample.design.response.classes
    counts = np.bincount(sample.classes, minlength=len(classes)).tolist()
    fewest = min(max(FEWEST_IN_CLASS, len(sample.folds)), 2 * FEWEST_IN_CLASS)
    rare = [f"{label} ({rows})" for label, rows in zip(classes, counts, strict=True) if rows < fewest]
    return f"too few to learn and score these classes well: {some(rare)}" if rare else ""


def _floors(sample: Sample) -> str:
    names = [name for name, never in zip(sample.design.response.names, sample.is_never_negative, strict=False) if never]
    return f"{some(names)}: skewed and never negative, so no interval reaches below 0" if names else ""


def _suspicious(sample: Sample) -> Iterator[tuple[str, tuple[np.ndarray, np.ndarray]]]:
    """Each column that has such cells, with their positions and values."""
    response = sample.design.response
    numbers = [(name, values) for name, values in _columns(sample) if not sample.design.encoder(name).has_levels]
    if not response.classes and not response.is_pair:
        numbers += zip(response.names, sample.dataset.y.T, strict=False)
    for name, values in numbers:
        rows = suspicious_cells(np.where(sample.dataset.weights > 0, values, np.nan))
        if len(rows):
            yield name, (rows, values[rows])


def _place(sample: Sample, rows: np.ndarray) -> str:
    index = sample.dataset.predictors.index
    named = ", ".join(f"{sample.positions[row] + 1} (index {index[row]})" for row in rows[:MOST_CELLS_NAMED])
    more = f" and {len(rows) - MOST_CELLS_NAMED:,} more" if len(rows) > MOST_CELLS_NAMED else ""
    return f"row {named}{more}"


def _wild(sample: Sample, suspicious: dict[str, tuple[np.ndarray, np.ndarray]]) -> str:
    places = [
        f"{name} in row {some(sample.positions[rows[:MOST_CELLS_NAMED]] + 1)}" for name, (rows, _) in suspicious.items()
    ]
    cells = sum(len(rows) for rows, _ in suspicious.values())
    return f"{count(cells, 'cell')} far from all others, such as {some(places)}" if places else ""


def _warn_of(sample: Sample, suspicious: dict[str, tuple[np.ndarray, np.ndarray]]) -> None:
    found = []
    for name, (rows, values) in list(suspicious.items())[:MOST_COLUMNS_NAMED]:
        values = np.unique(values)[:MOST_CELLS_NAMED]
        if name in sample.design.columns:
            values = np.asarray(sample.design.encoder(name).in_own_units(values))
        shown = some(f"{value:g}" if isinstance(value, float) else str(value)[:10] for value in values)
        found.append(f"{name!r} holds {shown} in {_place(sample, rows)}")
    warn(
        f"Some cells lie far from all others in their column: {'; '.join(found)}. Correct them, or if they mark gaps, "
        'name them in missing=. A response with such cells is best fitted with loss="huber".'
    )
