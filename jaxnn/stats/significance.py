"""Jackknife standard errors, Wald intervals, and significance tests."""

from collections.abc import Callable

import numpy as np
import pandas as pd


@np.errstate(all="ignore")
def mean_and_error(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean over the last axis and its standard error, without the values that are NaN."""
    count = (~np.isnan(values)).sum(-1)
    mean = np.nansum(values, -1) / count
    variance = np.nansum((values - mean[..., None]) ** 2, -1) / (count - 1)
    return mean, np.sqrt(variance / count)


def random_parts(clusters: np.ndarray, count: int) -> np.ndarray:
    """Deals rows into at most `count` parts at random, and keeps those with the same label in `clusters` together."""
    codes, labels = pd.factorize(clusters)
    return np.asarray((np.random.default_rng(0).permutation(len(labels)) % count)[codes])


def jackknife(statistic: Callable[[np.ndarray], np.ndarray], parts: np.ndarray) -> np.ndarray:
    """The replicates of the delete-a-group jackknife, on the last axis: `statistic(mask)` without each part in turn."""
    return np.stack([statistic(parts != part) for part in np.unique(parts)], -1)


def jackknife_error(replicates: np.ndarray) -> np.ndarray:
    """The standard error of the statistic. Differences of replicates give that of a paired difference."""
    return np.asarray(((~np.isnan(replicates)).sum(-1) - 1) * mean_and_error(replicates)[1])


def critical_value(level: float, degrees: float | np.ndarray | None = None) -> np.ndarray:
    """The half-width of a two-sided confidence interval in standard errors: by Student's t, or the normal if None."""
    from scipy.special import stdtrit  # which is slow to import

    return np.asarray(stdtrit(np.inf if degrees is None else degrees, (1 + level) / 2))


@np.errstate(all="ignore")
def p_value(estimate: np.ndarray, std_error: np.ndarray, degrees: float | np.ndarray | None = None) -> np.ndarray:
    """The two-sided p-value of the Wald test that the true value is 0."""
    from scipy.special import stdtr  # which is slow to import

    return np.asarray(2 * stdtr(np.inf if degrees is None else degrees, -np.abs(estimate / std_error)))


def wald_table(
    estimate: np.ndarray,
    std_error: np.ndarray,
    index: pd.Index,
    level: float,
    degrees: float | np.ndarray | None = None,
) -> pd.DataFrame:
    """Estimates with their standard errors, confidence intervals and p-values."""
    margin = critical_value(level, degrees) * std_error
    columns = {
        "estimate": estimate,
        "std_error": std_error,
        "lower": estimate - margin,
        "upper": estimate + margin,
        "p_value": p_value(estimate, std_error, degrees),
    }
    return pd.DataFrame(columns, index)


def satterthwaite(variances: np.ndarray, degrees: np.ndarray) -> float:
    """The degrees of freedom of a sum of estimated variances, as in Welch's test."""
    if not variances.any():
        return float(degrees.min())
    return float(1 / ((variances / variances.sum()) ** 2 / degrees).sum())


def correlation_z_score(
    predicted: np.ndarray, observed: np.ndarray, weights: np.ndarray, clusters: np.ndarray
) -> float:
    """The cluster-robust score test of whether out-of-fold predictions, (rows, columns), rise with the observed values.

    Each of two rows helps to predict the other, so their product is in the sum of the scores twice, which doubles its
    variance. The test is one-sided: a negative correlation gives 0.
    """
    first, second = (values - np.average(values, 0, weights) for values in (predicted, observed))
    scores = np.bincount(clusters, weights * (first * second).sum(1))
    return float(scores.sum() / np.sqrt(2 * scores @ scores)) if scores.sum() > 0 else 0.0


# These two are closed forms, because importing SciPy would add a tenth to a small fit's time.


def student_limit(degrees: int) -> float:
    """The 95th percentile of Student's t (Wallace 1959). From 4 degrees of freedom it is at most 0.2% too high."""
    z = 1.6449 * (8 * degrees + 3) / (8 * degrees + 1)
    return float(np.sqrt(degrees * np.expm1(z**2 / degrees)))


def chi_squared_limit(degrees: int) -> float:
    """The 99th percentile of χ² over its degrees of freedom (Wilson and Hilferty 1931)."""
    variance = 2 / (9 * degrees)
    return float((1 - variance + 2.33 * variance**0.5) ** 3)
