"""What comes round again, as features: waves, and the days of the year that stand out."""

from dataclasses import replace

import numpy as np
import pandas as pd

from jaxnn.encoders.encoder import Adapted, Evidence, Feature, Form
from jaxnn.tables.moments import moments
from jaxnn.tables.operations import Apply, Calendar, Operation, Scale, Steps, run

# The fields by which a special day comes back, and the values that each can take.
SPECIAL_DAYS = {
    "month_and_day": range(12 * 31),
    "nth_weekday": range(12 * 7 * 5),
    "last_weekday": range(12 * 7 * 5),
    "from_easter": range(-120, 290),
}
ORDINARY = 7.0  # a day's squared departure, in units of its variance, up to which it is put down to chance
NEIGHBOURS = 15  # days, whose median is the level that a day departs from


def waves(column: str, cycle: str, period: float, harmonics: int, before: tuple[Operation, ...] = ()) -> Feature:
    """A sine and a cosine for each harmonic. They join the end of the cycle to its start."""
    multiples = np.repeat(np.arange(1, harmonics + 1), 2)
    names = tuple(f"{cycle}_{wave}{k}({column})" for k in range(1, harmonics + 1) for wave in ("sin", "cos"))
    phases = Scale(2 * np.pi * multiples / period, np.tile([0, np.pi / 2], harmonics))
    return Feature(column, names, Form.WAVE, (*before, phases, Apply("sin")))


def by_value(values: range, table: np.ndarray, gap: float = np.nan) -> Steps:
    """Gives each of some whole numbers its row of `table`."""
    return Steps(np.array(values[1:]) - 0.5, np.vstack([table, np.full(table.shape[1], gap)]))


def special_days(column: str, field: str, outputs: tuple[str, ...], to_local: Operation) -> Feature:
    """How far the response usually departs from that of the days around. `adapt_special_days` learns it."""
    names = tuple(f"special({output} | {field}({column}))" for output in outputs)
    nothing = np.zeros((len(SPECIAL_DAYS[field]), len(outputs)))
    return Feature(column, names, Form.SCORE, (to_local, Calendar(field), by_value(SPECIAL_DAYS[field], nothing)))


def adapt_special_days(feature: Feature, evidence: Evidence) -> Adapted:
    """A training row sees only what the same day did in other years."""
    to_local, field, _ = feature.operations
    assert isinstance(field, Calendar)
    values = SPECIAL_DAYS[field.field]
    is_known = ~np.isnan(evidence.values)
    if not is_known.any():
        return Adapted(feature)
    local = np.floor(run([to_local], evidence.values[None, is_known])[0])
    days, day_of_row = np.unique(local, return_inverse=True)
    departures = _departures(days, day_of_row, evidence.y[is_known], evidence.weights[is_known])
    variance = departures.var(0)

    keys = np.asarray(field(days[None])[0], int) - values.start
    counts = np.bincount(keys, minlength=len(values))[:, None]
    sums = np.column_stack([np.bincount(keys, one, len(values)) for one in departures.T])
    # A day that was seen once gets 0, or the model file could hold one row's response.
    table = _beyond_chance(sums, counts, variance) * (counts > 1)
    in_training = np.full((len(feature.names), len(is_known)), np.nan)
    in_training[:, is_known] = _beyond_chance(sums[keys] - departures, counts[keys] - 1, variance)[day_of_row].T
    return Adapted(replace(feature, operations=(to_local, field, by_value(values, table))), in_training)


def _departures(days: np.ndarray, day_of_row: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each day's mean response, less what its weekday and its neighbours explain, in the response's deviations."""
    response = moments([(y.T, weights)])
    y = (y - response.mean) / np.where(response.spread > 0, response.spread, 1.0)
    totals = np.column_stack([np.bincount(day_of_row, weights * one) for one in y.T])
    means = pd.DataFrame(totals / np.bincount(day_of_row, weights)[:, None])
    means -= means.groupby(days % 7).transform("mean")
    return (means - means.rolling(NEIGHBOURS, min_periods=1, center=True).median()).to_numpy()


def _beyond_chance(sums: np.ndarray, counts: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Means by the non-negative garrote: 0 where chance explains them, and nearly whole where it cannot."""
    chance = ORDINARY * variance * counts
    is_beyond = (sums**2 > chance) & (counts > 0)
    return np.where(is_beyond, sums - chance / np.where(is_beyond, sums, 1), 0) / np.maximum(counts, 1)
