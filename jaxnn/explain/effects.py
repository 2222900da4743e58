"""How the prediction moves with one column: accumulated local effects (Apley and Zhu, 2020), or partial dependence."""

import numpy as np
import pandas as pd

from jaxnn._plumbing.arguments import whole_number
from jaxnn._plumbing.wording import listing
from jaxnn.encoders.cases import Cases
from jaxnn.encoders.design import Predictors
from jaxnn.encoders.encoder import Encoder
from jaxnn.errors import DataError, SettingError
from jaxnn.explain.cases import affordable_rows
from jaxnn.explain.ratios import Logged
from jaxnn.results.fitted import Fitted
from jaxnn.tables.response import Response

METHODS = {"ale": "accumulated local effect", "pd": "partial dependence", "ice": "individual conditional expectation"}
MOST_BINS = 1000
CONFIDENCE = 0.95
POINTS_OF_TREND = 30
ROWS_OF_TREND = 364  # whole weeks


def effects(fitted: Fitted, cases: Cases, column: str, method: str, bins: int, max_rows: int | None) -> pd.DataFrame:
    """A row per value of `column`: `effect`, its band from `lower` to `upper`, and the `rows` nearest that value.

    With several classes or responses the rows repeat for each, under `output`.
    """
    encoder = fitted.design.encoder(column)
    values = cases.predictors.column(encoder.name)
    known = encoder.is_known(values)
    grid = grid_of(encoder, values, bins)
    if method == "pd":
        most = affordable_rows(fitted, len(grid), max_rows)
        curves = _partial_dependence(fitted, cases, encoder.name, grid, most)
    else:
        most = affordable_rows(fitted, 3, max_rows)
        accumulate = _across_levels if encoder.has_levels else _along_numbers
        if encoder.has_levels and fitted.scorer.family.multiplies and not isinstance(fitted, Logged):
            accumulate = _across_factors
        curves = accumulate(fitted, cases.take(known), encoder.name, grid, most)
    table = _table(fitted, encoder, method, grid, curves, rows_nearest(grid, values[known]))
    table.attrs["rows"] = min(most, len(cases))
    return table


def known_method(method: str) -> str:
    if method in ("pdp", "partial", "partial_dependence"):
        return "pd"
    if method not in tuple(METHODS):
        raise SettingError(
            f'method={method!r} cannot be: give "ale", "pd" for the partial dependence, or "ice" for each row\'s own.'
        )
    return method


def grid_of(encoder: Encoder, values: np.ndarray, bins: int) -> np.ndarray:
    """The parsed values at which a column's effect is found, rising: its levels, or the edges of quantile bins."""
    bins = whole_number("bins", bins, 1, MOST_BINS)
    known = values[encoder.is_known(values)]
    if not len(known):
        raise DataError(f"No row has a known value of {encoder.name!r}, so it has no effect to show. Give other rows.")
    grid = np.unique(known)
    if encoder.has_levels or len(grid) <= bins + 1:
        return grid
    return np.unique(np.quantile(known, np.linspace(0, 1, bins + 1), method="inverted_cdf"))


def rows_nearest(grid: np.ndarray, values: np.ndarray) -> np.ndarray:
    """How many of `values` lie nearest to each of `grid`."""
    return np.bincount(np.searchsorted(grid[:-1] + np.diff(grid) / 2, values), minlength=len(grid))


def trend(fitted: Fitted, cases: Cases, name: str) -> pd.DataFrame | None:
    """For a column with cycles, the partial dependence averaged over whole cycles. None for any other.

    At single dates it would zigzag with the weekday or the season that each happens to fall on.
    """
    encoder = fitted.design.encoder(name)
    values = cases.predictors.column(name)
    values = values[encoder.is_known(values)]
    distinct = np.unique(values)
    cycle = encoder.period(np.ptp(distinct) / 2)
    if not cycle or len(distinct) <= POINTS_OF_TREND:
        return None
    starts = np.linspace(distinct[0], distinct[-1] - cycle, POINTS_OF_TREND)
    ends = np.searchsorted(distinct, [starts, starts + cycle]).T
    windows = [distinct[low:high] for low, high in np.unique(ends, axis=0) if high > low]
    drawn = cases.take(np.random.default_rng(0).choice(len(cases), ROWS_OF_TREND))
    evenly = np.arange(ROWS_OF_TREND) / ROWS_OF_TREND
    moved = (drawn.predictors.replace(name, window[(evenly * len(window)).astype(int)]) for window in windows)
    curves = np.array([np.average(_with_folds(fitted, predictors), 1, drawn.weights) for predictors in moved])
    grid = np.array([window.mean() for window in windows])
    return _table(fitted, encoder, "pd", grid, curves, rows_nearest(grid, values))


def _partial_dependence(fitted: Fitted, cases: Cases, name: str, grid: np.ndarray, most: int) -> np.ndarray:
    """The mean prediction with the column set to each value: (grid, the model and its folds, width)."""
    drawn = cases.take(spread_over(np.zeros(len(cases), int), most))
    each = (_with_folds(fitted, drawn.predictors.replace(name, at)) for at in grid)
    return np.array([np.average(predictions, 1, drawn.weights) for predictions in each])


def _along_numbers(fitted: Fitted, cases: Cases, name: str, grid: np.ndarray, most: int) -> np.ndarray:
    """Each row is moved across its own bin only, so that no unlikely combination of columns is asked about."""
    if len(grid) == 1:
        return np.zeros_like(_with_folds(fitted, cases.predictors.take(slice(1)))).swapaxes(0, 1)
    values = cases.predictors.column(name)
    bins = np.maximum(np.searchsorted(grid, values) - 1, 0)
    rows = spread_over(bins, most)
    curves = _accumulate(fitted, cases.take(rows), name, grid, bins[rows])
    # Centred on the rows, each of which lies part of the way across its bin.
    across = (values - grid[bins]) / np.diff(grid)[bins]
    mass = np.bincount(np.r_[bins, bins + 1], np.r_[1 - across, across] * np.tile(cases.weights, 2), len(grid))
    return curves - np.average(curves, 0, mass)


def _across_levels(fitted: Fitted, cases: Cases, name: str, grid: np.ndarray, most: int) -> np.ndarray:
    """Levels have no order, so neighbours are those whose other columns predict alike. Rows move to both of theirs."""
    levels = np.searchsorted(grid, cases.predictors.column(name))
    mass = np.bincount(levels, cases.weights)
    rows = spread_over(levels, most)
    cases = cases.take(rows)
    levels = levels[rows]
    others = fitted.predict(cases.predictors.replace(name, grid[mass.argmax()]))
    means = group_means(others, levels, cases.weights)
    order = np.argsort(means[:, (means / fitted.scorer.scale).var(0).argmax()], kind="stable")
    rank = order.argsort()[levels]
    up = np.flatnonzero(rank < len(grid) - 1)
    down = np.flatnonzero(rank > 0)
    curves = _accumulate(fitted, cases.take(np.r_[up, down]), name, grid[order], np.r_[rank[up], rank[down] - 1])
    curves = curves[order.argsort()]
    return curves - np.average(curves, 0, mass)


def _across_factors(fitted: Fitted, cases: Cases, name: str, grid: np.ndarray, most: int) -> np.ndarray:
    """Where levels multiply, their differences would follow the size of each one's rows. Their ratios do not."""
    ratios = np.exp(_across_levels(Logged.of(fitted), cases, name, grid, most))
    mass = np.bincount(np.searchsorted(grid, cases.predictors.column(name)), cases.weights)
    drawn = cases.take(spread_over(np.zeros(len(cases), int), most))
    typical = np.average(fitted.predict(drawn.predictors), 0, drawn.weights)
    return typical * (ratios / np.average(ratios, 0, mass) - 1)


def _accumulate(fitted: Fitted, cases: Cases, name: str, grid: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Sums the mean changes in output, as each row goes from `grid[step]` to `grid[step + 1]`."""
    low, high = (_with_folds(fitted, cases.predictors.replace(name, grid[at])) for at in (steps, steps + 1))
    changes = group_means((high - low).swapaxes(0, 1), steps, cases.weights)
    return np.concatenate([np.zeros((1, *changes.shape[1:])), changes.cumsum(0)])


def group_means(values: np.ndarray, groups: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted mean of `values`, (rows, ...), in each group."""
    totals = np.bincount(groups, weights)
    sums = np.zeros((len(totals), *values.shape[1:]))
    np.add.at(sums, groups, (values.T * (weights / totals[groups])).T)
    return sums


def spread_over(groups: np.ndarray, most: int) -> np.ndarray:
    """The positions of all rows or, if there are too many, of about `most` at random, as many from each group."""
    if len(groups) <= most:
        return np.arange(len(groups))
    shuffled = pd.Series(groups).sample(frac=1, random_state=0)
    return shuffled.groupby(shuffled).head(-(-most // shuffled.nunique())).index.to_numpy()


def _with_folds(fitted: Fitted, predictors: Predictors) -> np.ndarray:
    """The model's predictions, and then those of each fold's networks: (1 + folds, rows, width)."""
    return np.concatenate([fitted.predict(predictors)[None], fitted.predict_by_fold(predictors)])


def _margin(fitted: Fitted, curves: np.ndarray) -> np.ndarray:
    """Half the width of the confidence band, by the jackknife over `curves`, (grid, folds, width).

    Folds share most of their rows, so their curves differ much less than those of new tables would.
    """
    from scipy.special import stdtrit  # which is slow to import

    folds = curves.shape[1]
    if fitted.assessment is None or folds < 2:
        return np.full((len(curves), curves.shape[2]), np.nan)
    share = fitted.assessment.trained_share
    variance = share / (1 - share) * curves.var(1)
    return stdtrit(folds - 1, (1 + CONFIDENCE) / 2) * np.sqrt(variance)


def _table(
    fitted: Fitted, encoder: Encoder, method: str, grid: np.ndarray, curves: np.ndarray, rows: np.ndarray
) -> pd.DataFrame:
    effect = curves[:, 0]
    margin = _margin(fitted, curves[:, 1:])
    is_bounded = method == "pd" and not isinstance(fitted, Logged)
    limits = fitted.scorer.family.bounds if is_bounded else (-np.inf, np.inf)
    figures = {"effect": effect, "lower": np.clip(effect - margin, *limits), "upper": np.clip(effect + margin, *limits)}
    table = pd.DataFrame({name: values.T.ravel() for name, values in figures.items()})
    outputs = output_labels(fitted)
    table["rows"] = np.tile(rows, len(outputs))
    if len(outputs) > 1:
        table.insert(0, "output", outputs.repeat(len(grid)))
    lead_with(table, encoder, np.tile(grid, len(outputs)))
    table.attrs = {"column": encoder.name, "has_levels": encoder.has_levels, "method": method, "of": subject(fitted)}
    return table


def lead_with(table: pd.DataFrame, encoder: Encoder, values: np.ndarray) -> None:
    """Puts a column's values first in `table`. If its name is taken, it gets a trailing underscore."""
    name = encoder.name
    while name in table:
        name += "_"
    table.insert(0, name, encoder.in_own_units(values))


def subject(fitted: Fitted) -> str:
    """What an effect is on."""
    response = fitted.design.response
    if response.width > 1:
        return "probability" if response.classes else "prediction"
    if response.classes:
        return f"P({response.classes[1]})"
    return response.names[0]


def output_labels(fitted: Fitted) -> pd.Index:
    return pd.Index(fitted.design.response.output_labels, name="output")


def response_position(response: Response, name: str | None) -> int:
    """Where among the numeric responses the one called `name` is. The default is the first."""
    names = response.names
    if name is not None and name not in names:
        raise SettingError(f"response={name!r} is not a response of this model, which has {listing(names)}.")
    return 0 if name is None else names.index(name)
