"""Which pairs of columns act together: the total interaction index of Liu and Owen (2006).

A row takes another's value in one column, in the other, and in both. If the two effects only add up, the change from
both is the sum of the changes from each. A quarter of the mean square of what is left is the interaction's variance.
"""

import itertools
from collections.abc import Sequence

import numpy as np
import pandas as pd

from jaxnn._utils.messages import progress_bar
from jaxnn._utils.validation import refuse, whole_number
from jaxnn.data.frames import Table
from jaxnn.errors import DataError
from jaxnn.explain.base import affordable_rows, read_rows, safe_log
from jaxnn.explain.importance import influence
from jaxnn.features.dataset import Dataset
from jaxnn.features.design import Predictors
from jaxnn.fitted.record import Fitted

LEADING_COLUMNS = 20  # no pair can interact by more than either of its columns moves the prediction
MOST_COLUMNS = 100
MOST_PASSES = 10  # over a short table, each with other donors


def interactions(
    fitted: Fitted, data: Table, columns: Sequence[str] | None = None, seed: int = 0, max_rows: int | None = None
) -> pd.DataFrame:
    """`strength` and `share`, indexed by the `first` and `second` column of each pair. The strongest is first."""
    dataset = read_rows(fitted, data, with_response=False)
    if len(dataset) < 2:
        raise DataError("interactions exchanges values between rows, so it needs at least two.")
    names = _names(fitted, dataset, columns)
    pairs = list(itertools.combinations(names, 2))
    generator = np.random.default_rng(whole_number("seed", seed, 0))
    rows = min(affordable_rows(fitted, len(pairs) + len(names) + 1, max_rows), MOST_PASSES * len(dataset))

    def draw() -> np.ndarray:
        return generator.choice(len(dataset), rows, p=dataset.weights / dataset.weights.sum())

    def predict(predictors: Predictors) -> np.ndarray:
        return _additive(fitted, fitted.predict(predictors))

    drawn = dataset.predictors.take(draw())
    given = {name: dataset.predictors.column(name)[draw()] for name in names}
    intact = predict(drawn)
    alone = {name: predict(drawn.replace(name, given[name])) for name in names}
    variances = np.zeros(len(pairs))
    with progress_bar(len(pairs), "Pairing", unit="pairs") as bar:
        for position, (first, second) in enumerate(pairs):
            both = predict(drawn.replace(first, given[first]).replace(second, given[second]))
            variances[position] = np.mean((both - alone[first] - alone[second] + intact) ** 2) / 4
            bar.update()

    index = pd.MultiIndex.from_tuples(pairs, names=["first", "second"])
    total = intact.var(0).mean() or np.inf
    table = pd.DataFrame({"strength": np.sqrt(variances), "share": variances / total}, index)
    table.attrs = {"scale": _scale(fitted), "rows": rows, "columns": len(names)}
    return table.sort_values("strength", ascending=False, kind="stable")


def _names(fitted: Fitted, dataset: Dataset, columns: Sequence[str] | None) -> list[str]:
    """Those to pair, in the table's order."""
    design = fitted.design
    if columns is None:
        chosen = set(design.learned_columns)
        if len(chosen) > LEADING_COLUMNS:
            chosen = set(influence(fitted, dataset).index[:LEADING_COLUMNS])
    else:
        chosen = {design.encoder(name).name for name in ([columns] if isinstance(columns, str) else columns)}
        if not 2 <= len(chosen) <= MOST_COLUMNS:
            raise refuse("columns", columns, f"a list of 2 to {MOST_COLUMNS} different columns")
    return [name for name in design.columns if name in chosen]


def _scale(fitted: Fitted) -> str:
    """That on which a model without hidden units adds up its columns, so that a link alone is no interaction."""
    lowest, highest = fitted.scorer.family.bounds
    if lowest != 0:
        return "prediction"
    return "log odds" if highest == 1 else "log"


def _additive(fitted: Fitted, predictions: np.ndarray) -> np.ndarray:
    scale = _scale(fitted)
    width = predictions.shape[1]
    if scale == "prediction":
        return predictions / fitted.scorer.scale if width > 1 else predictions
    if fitted.design.response.form == "ordered":  # the odds of lying above each cut
        above = predictions[:, ::-1].cumsum(1)[:, -2::-1]
        return safe_log(above) - safe_log(predictions.cumsum(1)[:, :-1])
    logs = safe_log(predictions)
    if scale == "log":
        return logs
    if width > 1:
        return logs - logs.mean(1, keepdims=True)
    return logs - np.log(np.maximum(1 - predictions, np.finfo(float).epsneg))
