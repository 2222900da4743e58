"""Tables of scores: of a model, overall or by group, of models compared in pairs, and of the candidates of a sweep."""

import html
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxnn._utils.messages import listing, warn
from jaxnn.data.columns import RowValues, read_row_labels, read_row_values
from jaxnn.data.frames import Names, Table
from jaxnn.errors import SettingError
from jaxnn.features.dataset import read_labelled
from jaxnn.fitted.predictions import check_threshold
from jaxnn.fitted.record import Fitted, fingerprint
from jaxnn.metrics.scorer import as_cost
from jaxnn.stats.significance import jackknife, jackknife_error, p_value, random_parts

MIN_PARTS = 50  # of the jackknife
MAX_PARTS = 1000
MAX_JACKKNIFE_ROWS = 10_000_000  # parts × rows

MAX_ROWS_SHOWN = 30


def evaluate(
    fitted: Fitted,
    data: Table,
    weights: RowValues | None = None,
    threshold: float | None = None,
    by: RowValues | Sequence[str] | None = None,
) -> pd.Series | pd.DataFrame:
    """A model's scores on a table: overall, or a row of them for each group of `by`."""
    if threshold is not None:
        check_threshold(fitted.design.response, threshold)
    table = fitted.design.frame(data)
    dataset = read_labelled(fitted.design, table, weights, fitted.training.weights_column)
    predictions = fitted.ensemble.predict_distribution(dataset.predictors)

    def scores(rows: np.ndarray | slice) -> pd.Series:
        observed = dataset.y[rows], dataset.weights[rows]
        found = fitted.scorer.scores(predictions[rows], *observed)
        if threshold is not None:
            found |= fitted.scorer.of_decisions(np.heaviside(predictions[rows] - threshold, 1), *observed)
        return pd.Series(found, dtype=float)

    if by is None:
        return scores(slice(None))
    _, known = fitted.design.targets(table)
    keys = [read_row_values("by", one, table, known).reset_index(drop=True) for one in _group_keys(by, table)]
    groups = pd.Series(np.arange(len(dataset))).groupby(keys, dropna=False, observed=True)
    return pd.DataFrame([scores(rows.to_numpy()) for _, rows in groups], groups.size().index)


def _group_keys(by: RowValues | Sequence[str], table: pd.DataFrame) -> Sequence[RowValues]:
    """`by` as a list of keys. A list of texts names columns, unless it is a label for each row."""
    if isinstance(by, list | tuple) and by and all(isinstance(name, str) for name in by):
        names = Names(table.columns)
        if len(by) != len(table) or all(name in names for name in by):
            return by
    return [by]


def compare(
    models: Mapping[str, Fitted],
    data: Table,
    metric: str | None = None,
    weights: RowValues | None = None,
    groups: RowValues | None = None,
) -> pd.DataFrame:
    """Each model's score, and its difference from the first's with a standard error by the paired jackknife."""
    first, *_ = models.values()
    metric = _common_metric(models, metric)
    table = first.design.frame(data)
    _, known = first.design.targets(table)
    clusters = np.flatnonzero(known) if groups is None else read_row_labels("groups", groups, table, known).to_numpy()
    part_count = int(np.clip(MAX_JACKKNIFE_ROWS // max(len(clusters), 1), MIN_PARTS, MAX_PARTS))
    parts = random_parts(clusters, part_count)

    def score_and_replicates(name: str, fitted: Fitted) -> np.ndarray:
        dataset = read_labelled(fitted.design, data, weights, first.training.weights_column)
        if fingerprint(dataset.counted()) == fitted.training.fingerprint:
            warn(f"{name!r} was fitted on this very table, so the test rewards overfitting. Give new rows.")
        predictions = fitted.ensemble.predict_distribution(dataset.predictors)

        def score(rows: np.ndarray | slice) -> np.ndarray:
            return fitted.scorer.score(metric, predictions[rows], dataset.y[rows], dataset.weights[rows])

        return np.append(score(slice(None)), jackknife(score, parts))

    scores = np.array([score_and_replicates(name, fitted) for name, fitted in models.items()])
    differences = scores - scores[0]
    errors = jackknife_error(differences[:, 1:])
    p_values = np.where(differences.any(1), p_value(differences[:, 0], errors, max(parts.max(), 1)), 1)
    p_values[0] = np.nan
    columns = {"score": scores[:, 0], "difference": differences[:, 0], "std_error": errors, "p_value": p_values}
    return pd.DataFrame(columns, pd.Index(list(models), name="model")).rename_axis(columns=metric)


def _common_metric(models: Mapping[str, Fitted], metric: str | None) -> str:
    """The score to compare by: the one that was asked for, or else the first model's own if all have it."""
    (first_name, first), *others = models.items()
    for name, other in others:
        ours, theirs = first.design.response, other.design.response
        if ours.names != theirs.names or set(ours.classes) != set(theirs.classes):
            raise SettingError(
                f"{first_name!r} predicts {listing(ours.classes or ours.names)}, but {name!r} predicts "
                f"{listing(theirs.classes or theirs.names)}. Only models of one response can be compared."
            )
    common = [name for name in first.scorer.names if all(first.scorer.shares(name, one.scorer) for _, one in others)]
    if metric is None and common:
        return first.scorer.default_metric if first.scorer.default_metric in common else common[0]
    if metric not in common:
        raise SettingError(f"metric={metric!r} is not a score that these models share: use {listing(common, 'or')}.")
    return metric


@dataclass(frozen=True, eq=False, repr=False)
class Sweep:
    """What `cross_validate` found.

    Attributes:
        fits: A row per candidate, fold and restart: the grid's settings, `fold`, `restart`, `objective`, `steps`,
            `converged`, `status` and that one network's held-out scores.
        scores: A row per candidate. Its restarts are combined in each fold, as `fit` would combine them. Each score
            is the mean over folds, and `<score>_se` is its standard error.
        best: The settings that refit the candidate with the best `metric`.
        simplest: The settings that the one-standard-error rule chooses: of the candidates within one standard error
            of the best, the one with the fewest weights, and then the most decay.
        metric: The score that chose.
        varied: The names of the grid's settings.

    Examples:
        >>> sweep = jaxnn.cross_validate("Species ~ .", iris, hidden=[], grid={"decay": [0.001, 0.1, 10]})
        >>> sweep.scores[["decay", "log_loss"]].round({"log_loss": 1})
            decay  log_loss
        0   0.001       0.1
        1   0.100       0.4
        2  10.000       1.0
    """

    fits: pd.DataFrame
    scores: pd.DataFrame
    best: dict[str, Any]
    simplest: dict[str, Any]
    metric: str
    varied: tuple[str, ...]

    @property
    def _title(self) -> str:
        return f"{len(self.fits):,} fits of {len(self.scores):,} candidates, best {self.metric} first"

    @property
    def _ranked(self) -> pd.DataFrame:
        order = as_cost(self.metric, self.scores[self.metric].to_numpy()).argsort(kind="stable")
        shown = [name for name in self.scores if not name.endswith("_se") or name == f"{self.metric}_se"]
        return self.scores.iloc[order][shown]

    def __repr__(self) -> str:
        table = self._ranked.to_string(max_rows=MAX_ROWS_SHOWN, float_format="{:.4g}".format)
        return f"{self._title}\n{table}"

    def _repr_html_(self) -> str:
        table = self._ranked.to_html(max_rows=MAX_ROWS_SHOWN, float_format="{:.4g}".format)
        return f"<p>{html.escape(self._title)}</p>{table}"


def if_picklable(sweep: Sweep | None) -> Sweep | None:
    """The sweep, or None if it holds an optax transformation, which is made of closures."""
    try:
        pickle.dumps(sweep)
    except (AttributeError, pickle.PicklingError):
        return None
    return sweep
