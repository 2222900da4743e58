"""`contrast`: the average effect of one column on the response, adjusted for the others, with its standard error.

This is double machine learning (Chernozhukov et al. 2018). The column is the *treatment*, and the others are the
*covariates*. Cross-fitted networks predict both the response and the treatment. The estimator's bias is then the
product of their two errors, so neither's shrinkage carries over to it.

| Treatment | Estimator |
|---|---|
| Levels, or two values | Augmented inverse probability weighting, AIPW (Robins, Rotnitzky and Zhao 1994) |
| A number | The partially linear model (Robinson 1988) |

To remove most of that product too, each estimator's weights are adjusted so that random functions of the covariates
no longer correlate with the treatment. That is residual balancing (Athey, Imbens and Wager 2018).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxnn._utils.messages import count, some
from jaxnn._utils.system import one_blas_thread
from jaxnn.data.frames import Table
from jaxnn.data.levels import spelling
from jaxnn.errors import DataError
from jaxnn.fitted.predictions import check_level
from jaxnn.inference.nuisance import Nuisances, fit_nuisances
from jaxnn.inference.study import Study, Subgroup, read_study
from jaxnn.selection.settings import check_settings
from jaxnn.stats.significance import satterthwaite, wald_table

MIN_UNEXPLAINED = 0.02  # of a numeric treatment's variance
MIN_Z_TO_REPORT = 2.33  # the one-sided 1% level of the test that the covariates predict the treatment
FEATURES_PER_CHI_SQUARED = 5  # random features for each unit of that test's z²
MIN_CLUSTERS_PER_FEATURE = 3  # without groups, each row is a cluster
MAX_FEATURES = 500
MAX_FEATURE_CELLS = 2**24
FREQUENCY = 1.5  # of the random features, in radians per standard deviation
BALANCING_PENALTY = 0.03  # light, since it is there to remove bias and not to predict


@one_blas_thread
def contrast(
    formula: str,
    data: Table,
    column: str,
    by: str | None = None,
    level: float = 0.95,
    *,
    until: float | None = None,
    **settings: object,
) -> pd.DataFrame:
    """The average effect of one column on the response, adjusted for the formula's other columns.

    It is a difference in the mean: of a number, of the probability of an event, of a rate if the formula has an
    exposure, or of the time survived up to `until`. The estimator is cross-fitted and doubly robust, so the networks'
    shrinkage does not bias it. See [Inference](inference.md#contrasts).

    Args:
        formula: The response, and the columns to adjust for. None of them should be a consequence of `column`.
        data: A pandas or polars frame, or a file's path.
        column: Such as a treatment. Each level is set against the first; a number gives the effect of one more unit.
        by: A column of subgroups, in each of which the effect is estimated.
        level: Of the confidence intervals.
        until: For `Surv()`, the time at which the mean is restricted. By default, as far as all levels were followed.
        **settings: The settings of `fit`. `groups` also makes the standard errors cluster-robust.

    Returns:
        A row for each level but the first, or for each pair of subgroup and level: its `estimate`, `std_error`,
        `lower`, `upper` and `p_value`. `attrs["note"]` says what was estimated, and what a causal reading needs.

    Raises:
        DataError: The other columns all but determine `column`, so there are no similar rows to compare.

    Examples:
        >>> jaxnn.contrast("Petal.Width ~ Sepal.Width", iris[50:], "Species", hidden=[]).round(1)
                   estimate  std_error  lower  upper  p_value
        Species
        virginica       0.6        0.0    0.5    0.7      0.0
    """
    check_level(level)
    checked = check_settings(settings)
    study = read_study(formula, data, column, by, until, checked)
    nuisances = fit_nuisances(study, checked)
    estimator = _aipw if study.levels else _partially_linear
    estimates = [one for subgroup in study.subgroups for one in estimator(study, nuisances, subgroup)]

    index = pd.Index(study.levels[1:] or [study.column.label], name=study.column.name if study.levels else None)
    if study.by is not None:
        index = pd.MultiIndex.from_product([pd.Index([one.label for one in study.subgroups], name=study.by), index])
    estimate, std_error, degrees = np.array(estimates).T
    result = wald_table(estimate, std_error, index, level, degrees)
    is_predictable = nuisances.z_score > MIN_Z_TO_REPORT
    result.attrs = {
        "quantity": study.quantity,
        "reference": study.levels[0] if study.levels else None,
        "until": study.until,
        "level": level,
        "rows": len(study.y),
        "is_predictable": is_predictable,
        "note": _note(study, is_predictable),
    }
    return result


class _Estimate(NamedTuple):
    value: float
    std_error: float
    degrees: float  # of freedom


def _aipw(study: Study, nuisances: Nuisances, subgroup: Subgroup) -> list[_Estimate]:
    """Each level's adjusted mean less the first's, with the standard error of its influence function.

    A level's mean is that of all rows' predictions at the level, plus that of its own rows' residuals, weighted by
    their inverse propensities. Those weights sum to 1 (Hájek), so an error common to a level's predictions cancels.
    """
    rows = subgroup.rows
    arms = study.treatment[rows]
    y = study.y[rows]
    clusters = study.clusters[rows]
    shares = study.weights[rows] / study.weights[rows].sum()
    predicted = nuisances.response[rows]
    at_own_level = np.arange(len(rows)), arms
    # With the least-squares slope, predictions that are mere noise cannot widen the interval.
    centred = _centred(predicted[at_own_level][:, None], shares, arms)
    predicted = predicted * max(_least_squares([centred[:, 0]], y, shares)[0], 0)
    residuals = y - predicted[at_own_level]
    inverse = shares / nuisances.treatment[rows][at_own_level]
    inverse /= np.bincount(arms, inverse)[arms]
    plug_in = shares @ predicted
    corrections = np.bincount(arms, inverse * residuals)
    means = plug_in + corrections
    residuals -= corrections[arms]

    errors = [_cluster_errors(inverse * (arms == arm), residuals, clusters) for arm in range(len(study.levels))]
    features = _random_features(study, nuisances, rows)
    centred_features = _centred(features, shares, arms)
    estimates = []
    for arm in range(1, len(study.levels)):
        own, own_degrees = errors[arm]
        first, first_degrees = errors[0]
        effects = predicted[:, arm] - predicted[:, 0] - (plug_in[arm] - plug_in[0])
        # The smallest change in the rows' weights that gives both levels nearly the same mean of every feature
        imbalance = (inverse * (arms == arm) - inverse * (arms == 0)) @ features
        reweighting = -shares * _ridge_fit(centred_features, shares, imbalance)
        influence = own - first + np.bincount(clusters, shares * effects + reweighting * residuals)
        degrees = satterthwaite(np.array([own @ own, first @ first]), np.array([own_degrees, first_degrees]))
        estimate = means[arm] - means[0] + reweighting @ residuals
        estimates.append(_Estimate(estimate, np.sqrt(influence @ influence), degrees))
    return estimates


def _partially_linear(study: Study, nuisances: Nuisances, subgroup: Subgroup) -> list[_Estimate]:
    """θ in y = θ · number + g(covariates) + noise, with the number's unexplained part as its instrument."""
    rows = subgroup.rows
    shares = study.weights[rows] / study.weights[rows].sum()
    predictors = nuisances.treatment[rows], nuisances.response[rows], _random_features(study, nuisances, rows)
    columns = np.column_stack([study.treatment[rows], study.y[rows], *predictors])
    columns = _centred(columns, shares, np.zeros_like(rows))
    number, y, expected_number, expected_y = columns[:, :4].T
    features = columns[:, 4:]
    # Least-squares slopes undo the networks' shrinkage.
    unexplained = number - expected_number * _least_squares([expected_number], number, shares)[0]
    y = y - expected_y * _least_squares([number, expected_y], y, shares)[1]
    if shares @ unexplained**2 <= MIN_UNEXPLAINED * (shares @ number**2):
        raise DataError(
            f"There is no overlap in {study.column.name!r}{subgroup.place}: it hardly varies among rows whose other "
            "columns are alike, so its effect cannot be told from theirs. Leave out of the formula any column that "
            "restates it, or is a consequence of it."
        )
    # Balancing: whatever the features still predict of the number is taken out too.
    instrument = unexplained - _ridge_fit(features, shares, shares * unexplained @ features)
    coefficients = shares * instrument / (shares * instrument @ number)
    slope = coefficients @ y
    leverages = shares * instrument**2 / (shares @ instrument**2)
    errors, degrees = _cluster_errors(leverages, y - slope * number, study.clusters[rows], coefficients)
    return [_Estimate(slope, np.sqrt(errors @ errors), degrees)]


def _random_features(study: Study, nuisances: Nuisances, rows: np.ndarray) -> np.ndarray:
    """Random Fourier features (Rahimi and Recht 2007), each a function of two covariates.

    Balancing a feature adds variance, so their number follows the evidence of confounding. A trial gets next to none.
    """
    from scipy.special import ndtri  # which is slow to import

    warranted = int(FEATURES_PER_CHI_SQUARED * nuisances.z_score**2 * len(rows) / len(study.y))
    clusters = len(np.unique(study.clusters[rows]))
    size = min(warranted, clusters // MIN_CLUSTERS_PER_FEATURE, MAX_FEATURES, MAX_FEATURE_CELLS // len(rows))
    rng = np.random.default_rng(0)
    angles = np.tile(rng.uniform(0, 2 * np.pi, size), (len(rows), 1))
    for _ in range(2):
        names = rng.choice(study.adjusted_for, size)
        for name in np.unique(names).tolist():
            values = pd.Series(study.predictors.column(name)[rows])
            features = np.flatnonzero(names == name)
            if values.dtype.kind == "f":  # normal scores, which no outlier can stretch
                scores = np.nan_to_num(ndtri(values.rank().to_numpy() / (values.count() + 1)))
                angles[:, features] += np.outer(scores, FREQUENCY * rng.normal(size=len(features)))
            else:
                codes, levels = pd.factorize(values)
                angles[:, features] += FREQUENCY * rng.normal(size=(len(levels), len(features)))[codes]
    return np.cos(angles) * np.sqrt(2 / max(size, 1))


def _ridge_fit(features: np.ndarray, shares: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """The fitted values of a weighted ridge regression, X (XᵀWX + λI)⁻¹ m, where m = XᵀWy is given as `moments`."""
    penalty = BALANCING_PENALTY / len(features) * np.eye(len(moments))
    return features @ np.linalg.solve(features.T * shares @ features + penalty, moments)


def _centred(values: np.ndarray, weights: np.ndarray, arms: np.ndarray) -> np.ndarray:
    """Each column less its weighted mean in each arm."""
    values = values - values[np.unique(arms, return_index=True)[1]][arms]  # so that a constant leaves exactly 0
    in_arm = weights * (np.unique(arms)[:, None] == arms)
    return values - (in_arm @ values / in_arm.sum(1, keepdims=True))[arms]


def _least_squares(columns: Sequence[np.ndarray], y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The coefficients of a regression through the origin. The columns may be 0, or in any units."""
    x = np.sqrt(weights) * np.array(columns)
    norms = np.where(x.any(1), np.linalg.norm(x, axis=1), 1)
    return np.asarray(np.linalg.lstsq(x.T / norms, np.sqrt(weights) * y, rcond=None)[0] / norms)


def _cluster_errors(
    leverages: np.ndarray, residuals: np.ndarray, clusters: np.ndarray, coefficients: np.ndarray | None = None
) -> tuple[np.ndarray, float]:
    """Each cluster's influence on Σ coefficient · y, and the degrees of freedom of their sum of squares.

    A weighted mean's coefficients are its leverages. As in HC2, a residual is scaled up by what its leverage took from
    it, and few influential clusters give few degrees of freedom (after Bell and McCaffrey 2002).
    """
    coefficients = leverages if coefficients is None else coefficients
    leverage = np.bincount(clusters, leverages)
    errors = np.bincount(clusters, coefficients * residuals) / np.sqrt(np.maximum(1 - leverage, 1e-12))
    variances = np.bincount(clusters, np.abs(coefficients)) ** 2
    return errors, max(variances.sum() ** 2 / (variances @ variances) - 1, 1)


def _note(study: Study, is_predictable: bool) -> str:
    name = study.column.name
    change = f"from {name} = {spelling(study.levels[0])}" if study.levels else f"for one more {study.column.label}"
    adjusted = some(study.adjusted_for) or "nothing"
    what = f"Differences in the {study.quantity}, {change}, in {count(len(study.y), 'row')}, adjusted for {adjusted}."
    if is_predictable:
        return (
            f"{what} The other columns predict {name}, so it was not simply randomised. These are its effects "
            "only if those columns include every common cause of it and the response, which no table can show."
        )
    finding = f" The other columns were not found to predict {name}." if study.adjusted_for else ""
    return f"{what}{finding} These are effects of {name} if it was assigned at random."
