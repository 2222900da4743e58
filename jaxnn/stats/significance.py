"""Standard errors, and tests of whether an estimate is larger than chance explains."""

import numpy as np


@np.errstate(all="ignore")
def mean_and_error(per_fold: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean over the last axis and its standard error, without the folds where a score is undefined."""
    count = (~np.isnan(per_fold)).sum(-1)
    mean = np.nansum(per_fold, -1) / count
    variance = np.nansum((per_fold - mean[..., None]) ** 2, -1) / (count - 1)
    return mean, np.sqrt(variance / count)


def chi_squared_limit(degrees: int) -> float:
    """The 99th percentile of χ² divided by its degrees of freedom (Wilson and Hilferty 1931)."""
    variance = 2 / (9 * degrees)
    return float((1 - variance + 2.33 * variance**0.5) ** 3)
