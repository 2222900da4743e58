"""Permutation importance (Breiman 2001): how much a score worsens when one of the table's columns is shuffled."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxnn._utils.messages import progress_bar
from jaxnn._utils.validation import suggests_keywords, whole_number
from jaxnn.data.columns import RowValues
from jaxnn.data.frames import Table
from jaxnn.errors import DataError
from jaxnn.explain.base import affordable_rows, as_grid, read_rows, with_texts
from jaxnn.explain.coalitions import Coalitions
from jaxnn.features.dataset import Dataset
from jaxnn.fitted.record import Fitted
from jaxnn.stats.sampling import resample, sample_rows

MAX_REPEATS = 1000


class Importance(NamedTuple):
    table: pd.DataFrame  # `importance` and `std` by column, largest first
    metric: str
    rows: int  # in each shuffle

    def to_frame(self) -> pd.DataFrame:
        table = self.table.copy()
        table.attrs = {"metric": self.metric, "rows": self.rows}
        return table

    @classmethod
    def from_frame(cls, table: pd.DataFrame) -> "Importance":
        return cls(table, table.attrs.get("metric", "the score"), table.attrs.get("rows", 0))


@suggests_keywords
def find_importance(
    fitted: Fitted,
    data: Table,
    metric: str | None = None,
    repeats: int = 5,
    seed: int = 0,
    weights: RowValues | None = None,
    max_rows: int | None = None,
) -> Importance:
    """How much `metric` worsens, as the mean and the standard deviation over the shuffles."""
    metric = fitted.scorer.metric(metric)
    repeats = whole_number("repeats", repeats, 1, MAX_REPEATS)
    dataset = read_rows(fitted, data, weights).labelled("importance")
    if len(dataset) < 2:
        raise DataError("importance shuffles rows, so it needs at least two that have a response.")
    drawn, shuffled = _shuffles(fitted, dataset, repeats, whole_number("seed", seed, 0), max_rows)

    def costs(predictions: np.ndarray) -> np.ndarray:
        each = zip(*(np.split(array, repeats) for array in (predictions, drawn.y, drawn.weights)), strict=True)
        return np.array([fitted.scorer.cost(metric, *repeat) for repeat in each])

    intact = costs(next(shuffled))
    if not (defined := np.isfinite(intact)).any():
        raise DataError(f"{metric} is undefined on these rows. Give more rows or a larger max_rows, or another metric.")
    losses = np.array([costs(predictions)[defined] - intact[defined] for predictions in shuffled])
    with np.errstate(invalid="ignore"):
        spread = losses.std(1, ddof=int(defined.sum() > 1))
    table = _ranked(fitted, importance=losses.mean(1), std=spread)
    return Importance(table, metric, len(drawn) // repeats)


def influence(fitted: Fitted, dataset: Dataset) -> pd.Series:
    """How far a shuffle moves the predictions (root mean square). It ranks the columns where there is no response."""
    drawn, shuffled = _shuffles(fitted, dataset, 1, 0, None)
    scale = fitted.scorer.scale
    intact = next(shuffled)[:, : len(scale)]
    changes = ((predictions[:, : len(scale)] - intact) / scale for predictions in shuffled)
    moves = [np.average((change**2).mean(1), weights=drawn.weights) for change in changes]
    return _ranked(fitted, influence=np.sqrt(moves))["influence"]


def _shuffles(
    fitted: Fitted, dataset: Dataset, repeats: int, seed: int, max_rows: int | None
) -> tuple[Dataset, Iterator[np.ndarray]]:
    """The rows of all repeats, end to end, and their predictions: first intact, then with each column shuffled."""
    columns = fitted.design.learned_columns
    generator = np.random.default_rng(seed)
    rows = min(len(dataset), affordable_rows(fitted, repeats * len(columns), max_rows))
    samples = [sample_rows(len(dataset), rows, generator) for _ in range(repeats)]
    # A row gives its value in proportion to its weight, as its copies would.
    donors = np.concatenate([sample[resample(dataset.weights[sample], rows, generator)] for sample in samples])
    drawn = dataset.take(np.concatenate(samples))
    mixed = Coalitions(
        with_texts(fitted, dataset.design), as_grid(drawn.predictors), as_grid(dataset.predictors.take(donors))
    )
    coalitions = [[], *([fitted.design.position(name)] for name in columns)]

    def shuffled() -> Iterator[np.ndarray]:
        with progress_bar(len(coalitions), "Shuffling", unit="columns") as bar:
            for batch in mixed.batches(len(coalitions)):
                yield from mixed.predict(coalitions[batch])
                bar.update(batch.stop - batch.start)

    return drawn, shuffled()


def _ranked(fitted: Fitted, **figures: np.ndarray) -> pd.DataFrame:
    table = pd.DataFrame(figures, pd.Index(fitted.design.learned_columns, name="column"))
    return table.sort_values(table.columns[0], ascending=False, kind="stable")
