"""Permutation importance: how much is lost when one of the table's columns is shuffled."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from jaxnn._utils.messages import progress_bar
from jaxnn._utils.validation import suggests_keywords, whole_number
from jaxnn.data.columns import RowValues
from jaxnn.data.frames import Table
from jaxnn.errors import DataError
from jaxnn.explain.base import affordable_rows, read_rows
from jaxnn.features.dataset import Dataset
from jaxnn.fitted.record import Fitted

MOST_REPEATS = 1000


@suggests_keywords
def importance(
    fitted: Fitted,
    data: Table,
    metric: str | None = None,
    repeats: int = 5,
    seed: int = 0,
    weights: RowValues | None = None,
    max_rows: int | None = None,
) -> pd.DataFrame:
    """How much `metric` worsens, as the mean (`importance`) and the deviation (`std`) over shuffles. Largest first."""
    metric = fitted.scorer.metric(metric)
    repeats = whole_number("repeats", repeats, 1, MOST_REPEATS)
    dataset = read_rows(fitted, data, weights).labelled("importance")
    if len(dataset) < 2:
        raise DataError("importance shuffles rows, so it needs at least two that have a response.")
    drawn, shuffled = _shuffles(fitted, dataset, repeats, whole_number("seed", seed, 0), max_rows)

    def costs(predictions: np.ndarray) -> np.ndarray:
        each = zip(*(np.split(array, repeats) for array in (predictions, drawn.y, drawn.weights)), strict=True)
        return np.array([fitted.scorer.cost(metric, *repeat) for repeat in each])

    intact = costs(fitted.ensemble.predict_distribution(drawn.predictors))
    if not (defined := np.isfinite(intact)).any():
        raise DataError(f"{metric} is undefined on these rows. Give more rows or a larger max_rows, or another metric.")
    losses = np.array([costs(predictions)[defined] - intact[defined] for predictions in shuffled])
    with np.errstate(invalid="ignore"):
        spread = losses.std(1, ddof=int(defined.sum() > 1))
    table = _ranked(fitted, importance=losses.mean(1), std=spread)
    table.attrs = {"metric": metric, "rows": len(drawn.y) // repeats}
    return table


def influence(fitted: Fitted, dataset: Dataset) -> pd.DataFrame:
    """How far a shuffle moves the predictions (root mean square). It ranks the columns where there is no response."""
    drawn, shuffled = _shuffles(fitted, dataset, 1, 0, None)
    intact = fitted.predict(drawn.predictors)
    scale = fitted.scorer.scale
    changes = ((predictions[:, : len(scale)] - intact) / scale for predictions in shuffled)
    moves = [np.average((change**2).mean(1), weights=drawn.weights) for change in changes]
    return _ranked(fitted, influence=np.sqrt(moves))


def _shuffles(
    fitted: Fitted, dataset: Dataset, repeats: int, seed: int, max_rows: int | None
) -> tuple[Dataset, Iterator[np.ndarray]]:
    """The rows of each repeat, end to end, and for each column their predictions with that column shuffled."""
    columns = fitted.design.learned_columns
    generator = np.random.default_rng(seed)
    rows = min(len(dataset), affordable_rows(fitted, repeats * len(columns), max_rows))
    positions = np.array([generator.choice(len(dataset), rows, replace=False) for _ in range(repeats)])
    # The rows are in random order, so each takes its neighbour's value, and none keeps its own.
    drawn = dataset.take(positions.ravel())
    donors = np.roll(positions, 1, axis=1).ravel()

    def shuffled() -> Iterator[np.ndarray]:
        with progress_bar(len(columns), "Shuffling", unit="columns") as bar:
            for column in columns:
                values = dataset.predictors.column(column)
                yield fitted.ensemble.predict_distribution(drawn.predictors.replace(column, values[donors]))
                bar.update()

    return drawn, shuffled()


def _ranked(fitted: Fitted, **figures: np.ndarray) -> pd.DataFrame:
    table = pd.DataFrame(figures, pd.Index(fitted.design.learned_columns, name="column"))
    return table.sort_values(table.columns[0], ascending=False, kind="stable")
