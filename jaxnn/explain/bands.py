"""The pointwise confidence band of an effect.

A linear model's comes from its confidence region (`uncertainty/covariance.py`). A network's has the jackknife over the
folds for its variance, and the smoothed out-of-fold residuals for its bias (`uncertainty/bands.py`).
"""

import numpy as np

from jaxnn.explain.base import MIN_ROWS, Logged, affordable_rows, mean_prediction, rows_nearest
from jaxnn.features.base import Encoder
from jaxnn.features.dataset import Dataset
from jaxnn.fitted.record import Fitted
from jaxnn.stats.significance import critical_value
from jaxnn.uncertainty.bands import BinnedResiduals
from jaxnn.uncertainty.covariance import BAND_LEVEL


def band(
    fitted: Fitted, dataset: Dataset, encoder: Encoder, method: str, grid: np.ndarray, curves: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The lower and the upper end, (grid, width). It always holds the model's own curve.

    `curves` are the model's and those of its replicates, (grid, 1 + replicates, width).
    """
    effect = curves[:, 0]
    if fitted.contour is not None:
        lower, upper = _from_contour(curves[:, 1:])
    elif fitted.assessment is not None and curves.shape[1] > 2:
        lower, upper = _from_folds(fitted, dataset, encoder, method, grid, curves)
    else:
        return np.full_like(effect, np.nan), np.full_like(effect, np.nan)
    lowest, highest = _possible_range(fitted, dataset, encoder, method)
    return np.minimum(effect, np.maximum(lower, lowest)), np.maximum(effect, np.minimum(upper, highest))


def _from_contour(curves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A linear model's band. The moves along the region's axes are independent, so they add in squares."""
    center = curves[:, 0]
    moves = (curves[:, 1:] - center[:, None]).reshape(len(curves), -1, 2, center.shape[-1])
    below = np.linalg.norm(moves.min(2).clip(max=0), axis=1)
    above = np.linalg.norm(moves.max(2).clip(min=0), axis=1)
    return center - below, center + above


def _from_folds(
    fitted: Fitted, dataset: Dataset, encoder: Encoder, method: str, grid: np.ndarray, curves: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A network's band, around its effect corrected for bias."""
    assessment = fitted.assessed("The band")
    effect = curves[:, 0]
    folds = curves.shape[1] - 1
    # Folds share most of their rows, so their curves differ much less than those of new tables would.
    fold_variance = assessment.trained_share / (1 - assessment.trained_share) * curves[:, 1:].var(1)
    bias = bias_variance = np.zeros_like(effect)
    residuals = assessment.binned_residuals and assessment.binned_residuals.along(fitted.design.position(encoder.name))
    if residuals and len(residuals.knots):
        bias, bias_variance = _bias(fitted, residuals, dataset, encoder, method, grid, effect)
        if not assessment.folds_cover_rows and (encoder.is_time or encoder.name == fitted.training.time_column):
            fold_variance = (
                0 * fold_variance
            )  # forward folds differ in this column only where some of them must extrapolate
    # Only the folds' variance rests on few values (Satterthwaite 1946).
    total = fold_variance + bias_variance
    share = np.divide(fold_variance, total, out=np.ones_like(total), where=total > 0)
    margin = critical_value(BAND_LEVEL, (folds - 1) / np.maximum(share, 0.01) ** 2) * np.sqrt(total)
    # However large the bias, the model's own curve keeps one standard error on each side.
    own = np.sqrt(fold_variance)
    return effect + np.minimum(bias - margin, -own), effect + np.maximum(bias + margin, own)


def _bias(
    fitted: Fitted,
    residuals: BinnedResiduals,
    dataset: Dataset,
    encoder: Encoder,
    method: str,
    grid: np.ndarray,
    effect: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The true effect less the model's, and the variance of that estimate, in the units of `effect`."""
    rows = rows_nearest(grid, dataset.predictors.column(encoder.name))
    centring = rows / rows.sum() * (method == "ale")
    factors = np.ones_like(effect)
    if isinstance(fitted, Logged):
        residuals = residuals.logged()
    elif fitted.scorer.family.multiplies:  # the residuals are then relative to the prediction, but the effect is not
        typical = mean_prediction(fitted, dataset, MIN_ROWS)
        factors = np.maximum(effect if method == "pd" else typical + effect, 1e-3 * typical)
    return residuals.smoothed(grid, encoder.has_levels, factors, centring)


def _possible_range(fitted: Fitted, dataset: Dataset, encoder: Encoder, method: str) -> np.ndarray:
    """The least and the largest effect that the response's bounds allow, (2, width)."""
    width = fitted.design.response.width
    if isinstance(fitted, Logged):
        return np.outer([-np.inf, np.inf], np.ones(width))
    bounds = np.outer(fitted.scorer.family.bounds, np.ones(width))
    for response, noise in enumerate(fitted.assessment.noise if fitted.assessment else ()):
        if noise.is_never_negative:
            bounds[0, response] = 0
    if method == "pd" or np.isinf(bounds).all():
        return bounds
    if encoder.has_levels:
        return bounds - mean_prediction(fitted, dataset, affordable_rows(fitted, 1))
    # Local changes add up over different rows, and so may reach further than the mean prediction could.
    return np.outer([-1, 1], bounds[1] - bounds[0])
