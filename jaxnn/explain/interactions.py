"""Pairwise interactions: their strength in the model, and a test of whether the data show them too.

The strength is the total interaction index of Liu and Owen (2006). Like Friedman's H it measures what a pair does
beyond its separate effects, but it needs no partial dependence. A row takes another's value in one column, in the
other, and in both. If the two effects only add up, the change from both is the sum of the changes from each. A quarter
of the mean square of what is left is the interaction's variance.
"""

import itertools
import math
from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxnn._utils.messages import progress_bar
from jaxnn._utils.system import one_blas_thread
from jaxnn._utils.validation import refuse, whole_number
from jaxnn.data.frames import Table
from jaxnn.errors import DataError
from jaxnn.explain.base import affordable_rows, as_grid, draw, read_rows, safe_log, with_texts
from jaxnn.explain.coalitions import Coalitions
from jaxnn.explain.importance import influence
from jaxnn.features.dataset import Dataset
from jaxnn.fitted.record import Fitted
from jaxnn.stats.binning import commonest, quantile_bins
from jaxnn.stats.sampling import resample

LEADING_COLUMNS = 20  # no pair can interact by more than either of its columns moves the prediction
MAX_COLUMNS = 100
MAX_PASSES = 10  # over a short table, each with other donors

MAX_TEST_ROWS = 5000
MAX_TEST_OUTPUTS = 6
MAX_KNOTS = 20
MIN_ROWS_PER_TERM = 5
MAX_CROSSED_LEVELS = 6
MAX_IRLS_STEPS = 25


class Link(StrEnum):
    """The scale on which a model without hidden units adds up its columns, so that a link alone is no interaction."""

    IDENTITY = "prediction"
    LOG = "log"
    LOGIT = "log odds"


class Interactions(NamedTuple):
    table: pd.DataFrame  # `strength` and `share` by pair, strongest first
    link: Link
    rows: int  # how many were drawn

    def to_frame(self) -> pd.DataFrame:
        table = self.table.copy()
        table.attrs = {"scale": self.link.value, "rows": self.rows}
        return table

    @classmethod
    def from_frame(cls, table: pd.DataFrame) -> "Interactions":
        return cls(table, Link(table.attrs.get("scale", Link.IDENTITY)), table.attrs.get("rows", 0))


def interactions(
    fitted: Fitted, data: Table, columns: Sequence[str] | None = None, seed: int = 0, max_rows: int | None = None
) -> pd.DataFrame:
    """What `Model.interactions` gives."""
    return find_interactions(fitted, data, columns, seed, max_rows).to_frame()


def find_interactions(
    fitted: Fitted, data: Table, columns: Sequence[str] | None = None, seed: int = 0, max_rows: int | None = None
) -> Interactions:
    """`strength` and `share`, indexed by the `first` and `second` column of each pair. The strongest is first."""
    dataset = read_rows(fitted, data, with_response=False)
    if len(dataset) < 2:
        raise DataError("interactions exchanges values between rows, so it needs at least two.")
    names = _names(fitted, dataset, columns)
    pairs = list(itertools.combinations(names, 2))
    generator = np.random.default_rng(whole_number("seed", seed, 0))
    rows = min(affordable_rows(fitted, len(pairs) + len(names) + 1, max_rows), MAX_PASSES * len(dataset))

    grid = as_grid(dataset.predictors)
    own = grid[:, resample(dataset.weights, rows, generator)]
    donors = own.copy()
    positions = [fitted.design.position(name) for name in names]
    for position in positions:
        donors[position] = grid[position, resample(dataset.weights, rows, generator)]
    mixed = Coalitions(with_texts(fitted, dataset.design), own, donors)

    def predict(coalitions: Sequence[Sequence[int]]) -> list[np.ndarray]:
        return [_on_link_scale(fitted, one[:, : fitted.design.response.width]) for one in mixed.predict(coalitions)]

    intact, *singles = predict([[], *([position] for position in positions)])
    alone = dict(zip(positions, singles, strict=True))
    coalitions = list(itertools.combinations(positions, 2))
    variances = np.zeros(len(pairs))
    with progress_bar(len(pairs), "Pairing", unit="pairs") as bar:
        for batch in mixed.batches(len(pairs)):
            each = zip(coalitions[batch], predict(coalitions[batch]), strict=True)
            variances[batch] = [np.mean((both - alone[j] - alone[k] + intact) ** 2) / 4 for (j, k), both in each]
            bar.update(batch.stop - batch.start)

    index = pd.MultiIndex.from_tuples(pairs, names=["first", "second"])
    total = intact.var(0).mean() or np.inf
    table = pd.DataFrame({"strength": np.sqrt(variances), "share": variances / total}, index)
    return Interactions(table.sort_values("strength", ascending=False, kind="stable"), _link(fitted), rows)


def _names(fitted: Fitted, dataset: Dataset, columns: Sequence[str] | None) -> list[str]:
    """The columns to pair, in the table's order."""
    design = fitted.design
    if columns is None:
        chosen = set(design.learned_columns)
        if len(chosen) > LEADING_COLUMNS:
            chosen = set(influence(fitted, dataset).index[:LEADING_COLUMNS])
    else:
        chosen = {design.encoder(name).name for name in ([columns] if isinstance(columns, str) else columns)}
        if not 2 <= len(chosen) <= MAX_COLUMNS:
            raise refuse("columns", columns, f"a list of 2 to {MAX_COLUMNS} different columns")
    return [name for name in design.columns if name in chosen]


def _link(fitted: Fitted) -> Link:
    lowest, highest = fitted.scorer.family.bounds
    if lowest != 0:
        return Link.IDENTITY
    return Link.LOGIT if highest == 1 else Link.LOG


def _on_link_scale(fitted: Fitted, predictions: np.ndarray) -> np.ndarray:
    link = _link(fitted)
    width = predictions.shape[1]
    if link is Link.IDENTITY:
        return predictions / fitted.scorer.scale if width > 1 else predictions
    if fitted.design.response.form == "ordered":  # the odds of lying above each cut
        above = predictions[:, ::-1].cumsum(1)[:, -2::-1]
        return safe_log(above) - safe_log(predictions.cumsum(1)[:, :-1])
    logs = safe_log(predictions)
    if link is Link.LOG:
        return logs
    if width > 1:
        return logs - logs.mean(1, keepdims=True)
    return logs - np.log(np.maximum(1 - predictions, np.finfo(float).epsneg))


def interaction_p_value(fitted: Fitted, dataset: Dataset, pair: Sequence[str], others: Sequence[str]) -> float | None:
    """Tests on the data whether two columns interact, given additive effects of them and of the `others`.

    It is Wooldridge's (1991) robust score test of product terms, against an additive spline model on the link's scale.
    The networks take no part, so it also holds on their training rows. They may have picked the pair, though, so the
    p-value is Bonferroni-adjusted for all pairs of the model's columns. Rows are taken as independent.

    Returns:
        None if there is no test: for censored times, or with too few rows.
    """
    if fitted.design.response.is_censored:
        return None
    dataset = draw(dataset.take(dataset.has_response), MAX_TEST_ROWS)
    names = list(dict.fromkeys([*pair, *others]))
    p_values = []
    for rows, y in _test_responses(dataset)[:MAX_TEST_OUTPUTS]:
        terms = len(rows) // (MIN_ROWS_PER_TERM * len(names))
        if terms < 2:
            continue
        additive = [np.ones((len(rows), 1)), *(_main_terms(rows, name, terms) for name in names)]
        first, second = (_crossed_terms(rows, name) for name in pair)
        products = (first[:, :, None] * second[:, None]).reshape(len(rows), -1)
        if (offset := rows.predictors.offset) is not None:
            additive.append(_standardised(offset[:, None]))
        with one_blas_thread:
            null = np.hstack([*additive, first, second])
            p_values.append(_robust_score_test(y, rows.weights, null, products, _link(fitted)))
    if np.isnan(p_values).all():
        return None
    tests = len(p_values) * math.comb(len(fitted.design.columns), 2)
    return min(float(np.nanmin(p_values)) * tests, 1.0)


def _test_responses(dataset: Dataset) -> list[tuple[Dataset, np.ndarray]]:
    """Single responses, each with its rows, that are additive on the link's scale if the whole response is."""
    response = dataset.design.response
    if not response.classes:
        return [(dataset, y) for y in dataset.y.T[: response.width]]
    codes = response.codes(dataset.y)
    if response.form == "ordered":
        return [(dataset, 1.0 * (codes > cut)) for cut in np.unique(codes)[:-1]]
    # Under a softmax, each class against the commonest is a logistic regression (Begg and Gray 1984).
    reference, *classes = np.argsort(-np.bincount(codes), kind="stable")
    subsets = [np.isin(codes, [reference, code]) for code in classes]
    return [(dataset.take(rows), 1.0 * (codes[rows] != reference)) for rows in subsets]


def _main_terms(dataset: Dataset, name: str, most: int) -> np.ndarray:
    """A column's additive effect, (rows, terms): one-hot levels, or a linear spline. Both are 0 at a gap."""
    values = dataset.predictors.column(name)
    if dataset.design.encoder(name).has_levels:
        return 1.0 * (values[:, None] == commonest(values, min(most, 5 * MAX_KNOTS)))
    known = values[~np.isnan(values)]
    if not len(known):
        return np.zeros((len(values), 0))
    knots = np.union1d(quantile_bins(values, min(most, MAX_KNOTS)).knots, [known.min(), known.max()])
    hats = np.column_stack([np.interp(values, knots, heights) for heights in np.eye(len(knots))])
    return np.where(np.isnan(values)[:, None], 0, hats)


def _crossed_terms(dataset: Dataset, name: str) -> np.ndarray:
    """A column's factors in the products, (rows, terms): its commonest levels, or a quadratic in its rank."""
    values = dataset.predictors.column(name)
    if dataset.design.encoder(name).has_levels:
        return 1.0 * (values[:, None] == commonest(values, MAX_CROSSED_LEVELS))
    ranks = pd.Series(values).rank(pct=True).fillna(0.5).to_numpy() - 0.5
    return _standardised(np.column_stack([ranks, ranks**2]))


def _standardised(columns: np.ndarray) -> np.ndarray:
    return (columns - columns.mean(0)) / np.maximum(columns.std(0), 1e-9)


def _robust_score_test(y: np.ndarray, weights: np.ndarray, null: np.ndarray, added: np.ndarray, link: Link) -> float:
    """The p-value of the `added` terms in a quasi-likelihood GLM with the canonical `link`. NaN if there is none."""
    from scipy.special import chdtrc, expit  # which is slow to import

    if not np.ptp(y):
        return np.nan
    weights = weights / weights.mean()
    if link is Link.IDENTITY:
        y = (y - y.mean()) / np.ptp(y)
        z = np.zeros(len(y))
    elif link is Link.LOG:
        y = y / y.mean()
        z = np.log(y + 0.1)
    else:
        z = 2 * y - 1

    # Iteratively reweighted least squares. The ridge only settles terms that are collinear or separate the classes.
    ridge = 1e-6 * np.eye(null.shape[1])
    for _ in range(MAX_IRLS_STEPS):
        if link is Link.IDENTITY:
            mean, variance = z, np.ones(len(y))
        elif link is Link.LOG:
            mean = variance = np.exp(z)
        else:
            mean = expit(z)
            variance = mean * (1 - mean)
        weighted = null.T * (weights * variance)
        inverse = np.linalg.inv(weighted @ null + ridge)
        step = null @ (inverse @ (null.T @ (weights * (variance * z + y - mean)))) - z
        if np.average(step**2, weights=weights * variance + 1e-300) < 1e-10:
            break
        z = z + step.clip(-5, 5)

    # Only the part of the added terms that the null model cannot express is tested.
    left, sizes, _ = np.linalg.svd(added - null @ (inverse @ (weighted @ added)), full_matrices=False)
    directions = left[:, sizes > 1e-3]
    if not directions.size:
        return np.nan
    residuals = weights * (y - mean)
    leverage = np.einsum("ij,ji->i", null @ inverse, weighted)
    scores = directions * (residuals / np.maximum(1 - leverage, 0.01))[:, None]  # HC3 (MacKinnon and White 1985)
    total = residuals @ directions
    return float(chdtrc(len(total), total @ np.linalg.pinv(scores.T @ scores, hermitian=True) @ total))
