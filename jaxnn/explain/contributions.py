"""Why each row got its prediction: Shapley values of the table's own columns (Štrumbelj and Kononenko, 2014).

The worth of a set of columns is the mean prediction when they hold the row's values, and the others those of a
background row. A column's value is what it adds to that worth, averaged over all orders in which columns can join.
"""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxnn._plumbing.arguments import refuse, whole_number
from jaxnn._plumbing.progress import progress_bar
from jaxnn.encoders.design import Predictors
from jaxnn.errors import DataError, LimitError
from jaxnn.explain.cases import BUDGET, MOST_ROWS, cost_of_a_row
from jaxnn.explain.hybrids import as_grid, predict_grid, runs
from jaxnn.explain.labels import for_each_output, subject
from jaxnn.explain.walks import Walks
from jaxnn.results.fitted import Fitted
from jaxnn.tables.frames import Table

BASELINE = "baseline"
MOST_EXACT_COLUMNS = 16
FEW_ROWS = 20
PREDICTIONS_FOR_FEW_ROWS = 200_000  # worth waiting for, whatever the model's size
ROWS_AT_ONCE = 128
VALUES_AT_ONCE = 12_800


class Shapley(NamedTuple):
    """Contributions as arrays."""

    values: np.ndarray  # (rows, columns, outputs)
    baseline: np.ndarray  # (outputs,)
    is_exact: bool
    standard_error: float  # the largest of any value
    background_rows: int


def contributions(
    fitted: Fitted, new: Table | Predictors, background: Table, exact: bool | None = None, seed: int = 0
) -> pd.DataFrame:
    """A column for each predictor, and `baseline`. With several classes or responses they are (output, column)."""
    predictors = new if isinstance(new, Predictors) else fitted.design.predictors(new)
    found = shapley_values(fitted, as_grid(predictors), read_background(fitted, background, seed), exact, seed)
    baselines = np.broadcast_to(found.baseline, (len(predictors), 1, len(found.baseline)))
    cells = np.concatenate([found.values, baselines], axis=1).swapaxes(1, 2)
    columns = for_each_output(fitted, [*column_labels(fitted), BASELINE])
    table = pd.DataFrame(cells.reshape(len(predictors), len(columns)), predictors.index, columns)
    table.attrs = {
        "of": subject(fitted),
        "exact": found.is_exact,
        "standard_error": found.standard_error,
        "background_rows": found.background_rows,
    }
    return table


def column_labels(fitted: Fitted) -> list[str]:
    """The predictors' names, but one called "baseline" gets a trailing underscore."""
    names = fitted.design.columns
    spare = BASELINE
    while spare in names:
        spare += "_"
    return [spare if name == BASELINE else name for name in names]


def read_background(fitted: Fitted, background: Table, seed: int = 0) -> np.ndarray:
    """Its parsed values, (columns, rows). Of very many rows, a sample."""
    predictors = fitted.design.predictors(background)
    if not len(predictors):
        raise DataError("The background has no rows. Give the rows to compare with, such as the training table.")
    _ = predictors.offset  # a gap in it is refused here, where the row still has its own index
    generator = np.random.default_rng(whole_number("seed", seed, 0))
    if len(predictors) > MOST_ROWS:
        predictors = predictors.take(generator.choice(len(predictors), MOST_ROWS, replace=False))
    return as_grid(predictors)


def shapley_values(
    fitted: Fitted, rows: np.ndarray, background: np.ndarray, exact: bool | None = None, seed: int = 0
) -> Shapley:
    """`rows` and `background` are parsed values, (columns, rows)."""
    columns, count = rows.shape
    exact = _is_exact(fitted, exact, count, background.shape[1])
    of_background = predict_grid(fitted, background)
    baseline = of_background.mean(0)
    walks = None if exact else Walks(fitted, background, of_background, seed)
    values = np.zeros((count, columns, len(baseline)))
    standard_error = 0.0
    cells = len(baseline) * (columns if walks is None else len(walks.columns))
    at_once = int(np.clip(VALUES_AT_ONCE // cells, 1, ROWS_AT_ONCE))
    with progress_bar(count, "Explaining", unit="rows") as bar:
        for start in range(0, count, at_once):
            some = rows[:, start : start + at_once]
            totals = predict_grid(fitted, some) - baseline
            if walks is None:
                values[start : start + at_once] = _exact(fitted, some, background, baseline, totals)
                bar.update(len(totals))
            else:
                values[start : start + at_once, walks.columns], errors = walks.estimate(some, totals, bar.update)
                standard_error = float(np.fmax(standard_error, np.fmax.reduce(errors, axis=None)))
    return Shapley(values, baseline, exact, standard_error, background.shape[1])


def _is_exact(fitted: Fitted, wanted: bool | None, rows: int, background: int) -> bool:
    """It depends on sizes alone, so that results repeat."""
    columns = len(fitted.design.columns)
    if wanted not in (None, True, False):
        raise refuse("exact", wanted, "True, False or None")
    if columns > MOST_EXACT_COLUMNS:
        if wanted:
            raise LimitError(
                f"Exact contributions take at most {MOST_EXACT_COLUMNS} columns, and this model has {columns:,}. "
                "Leave exact out."
            )
        return False
    if wanted is not None:
        return bool(wanted)
    predictions = (2**columns - 2) * background * rows
    is_affordable = predictions * cost_of_a_row(fitted) <= BUDGET
    return is_affordable or (rows <= FEW_ROWS and predictions <= PREDICTIONS_FOR_FEW_ROWS)


def _exact(
    fitted: Fitted, rows: np.ndarray, background: np.ndarray, baseline: np.ndarray, totals: np.ndarray
) -> np.ndarray:
    """From the worth of every set of columns, above the baseline."""
    columns, count = rows.shape
    sets = np.arange(1, 2**columns - 1)  # neither none nor all, whose worth is known
    is_member = (sets >> np.arange(columns)[:, None]) % 2 == 1
    sizes = is_member.sum(0)
    # The share of orders in which just `size` given columns come before another one.
    chance = np.array([1 / (columns * math.comb(columns - 1, size)) for size in range(columns)])
    factors = np.where(is_member, chance[sizes - 1], -chance[sizes])

    values = np.repeat(totals[:, None] / columns, columns, axis=1)
    for run in runs(count * len(sets), background.shape[1] * max(columns, len(baseline))):
        row, of_set = np.divmod(np.arange(run.start, run.stop), len(sets))
        hybrids = np.where(is_member[:, of_set, None], rows[:, row, None], background[:, None])
        predictions = predict_grid(fitted, hybrids.reshape(columns, -1))
        worth = predictions.reshape(len(row), -1, len(baseline)).mean(1) - baseline
        np.add.at(values, row, factors.T[of_set, :, None] * worth[:, None])
    return values
