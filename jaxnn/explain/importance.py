"""Permutation importance: how much is lost when one of the table's columns is shuffled."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from jaxnn.errors import DataError
from jaxnn.explain.cases import Cases, affordable_rows, read_cases, whole_number
from jaxnn.results.fitted import Fitted

MOST_REPEATS = 1000


def importance(
    fitted: Fitted,
    data: Any,
    metric: str | None = None,
    repeats: int = 5,
    seed: int = 0,
    weights: Any = None,
    max_rows: int | None = None,
) -> pd.DataFrame:
    """How much `metric` worsens, as the mean (`importance`) and the deviation (`std`) over shuffles. Largest first."""
    metric, repeats = fitted.scorer.metric(metric), whole_number("repeats", repeats, 1, MOST_REPEATS)
    cases = read_cases(fitted, data, weights).labelled("importance")
    if len(cases.y) < 2:
        raise DataError("importance shuffles rows, so it needs at least two that have a response.")
    drawn, shuffled = _shuffles(fitted, cases, repeats, whole_number("seed", seed, 0), max_rows)

    def costs(outputs: np.ndarray) -> np.ndarray:
        each = zip(*(np.split(array, repeats) for array in (outputs, drawn.y, drawn.weights)), strict=True)
        return np.array([fitted.scorer.cost(metric, *repeat) for repeat in each])

    intact = costs(fitted.outputs(drawn.predictors))
    if not (defined := np.isfinite(intact)).any():
        raise DataError(f"{metric} is undefined on these rows. Give more rows or a larger max_rows, or another metric.")
    losses = np.array([costs(outputs)[defined] - intact[defined] for outputs in shuffled])
    with np.errstate(invalid="ignore"):
        spread = losses.std(1, ddof=int(defined.sum() > 1))
    table = _ranked(fitted, importance=losses.mean(1), std=spread)
    table.attrs = {"metric": metric, "rows": len(drawn.y) // repeats}
    return table


def influence(fitted: Fitted, cases: Cases) -> pd.DataFrame:
    """How far a shuffle moves the predictions (root mean square). It ranks the columns where there is no response."""
    drawn, shuffled = _shuffles(fitted, cases, 1, 0, None)
    intact, scale = fitted.outputs(drawn.predictors), fitted.scorer.scale
    moves = [np.average((((outputs - intact) / scale) ** 2).mean(1), weights=drawn.weights) for outputs in shuffled]
    return _ranked(fitted, influence=np.sqrt(moves))


def _shuffles(
    fitted: Fitted, cases: Cases, repeats: int, seed: int, max_rows: int | None
) -> tuple[Cases, Iterator[np.ndarray]]:
    """The rows of each repeat, end to end, and for each column their outputs with that column shuffled."""
    columns, generator = fitted.design.columns, np.random.default_rng(seed)
    rows = min(len(cases.y), affordable_rows(fitted, repeats * len(columns), max_rows))
    positions = np.array([generator.choice(len(cases.y), rows, replace=False) for _ in range(repeats)])
    # The rows are in random order, so each takes its neighbour's value, and none keeps its own.
    drawn, donors = cases.take(positions.ravel()), np.roll(positions, 1, axis=1).ravel()
    return drawn, (
        fitted.outputs(drawn.predictors.replace(column.name, values[donors]))
        for column, values in zip(columns, cases.predictors.values, strict=True)
    )


def _ranked(fitted: Fitted, **figures: np.ndarray) -> pd.DataFrame:
    table = pd.DataFrame(figures, pd.Index([column.name for column in fitted.design.columns], name="column"))
    return table.sort_values(table.columns[0], ascending=False, kind="stable")
