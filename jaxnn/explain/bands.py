"""The confidence band of an effect. The folds' networks give its variance, and the held-out residuals its bias."""

import numpy as np

from jaxnn.encoders.cases import Cases
from jaxnn.encoders.encoder import Encoder
from jaxnn.explain.bias import Bias, find_bias
from jaxnn.explain.cases import FEWEST_ROWS, affordable_rows, mean_prediction
from jaxnn.explain.grids import rows_nearest
from jaxnn.explain.ratios import Logged
from jaxnn.explain.spread import Spread, find_spread
from jaxnn.results.fitted import Fitted
from jaxnn.results.misfit import Misfit

CONFIDENCE = 0.95


def band(
    fitted: Fitted, cases: Cases, encoder: Encoder, method: str, grid: np.ndarray, curves: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Its lower and upper end, (grid, width). `curves` are the model's and its folds', (grid, 1 + folds, width)."""
    effect = curves[:, 0]
    folds = curves.shape[1] - 1
    assessment = fitted.assessment
    if assessment is None or folds < 2:
        return np.full_like(effect, np.nan), np.full_like(effect, np.nan)
    rows = rows_nearest(grid, cases.predictors.column(encoder.name))
    spread = find_spread(fitted, encoder, method, curves, rows / rows.sum())
    above = _margin(spread, 0)
    below = -above
    if assessment.misfit is not None and np.isfinite(effect).all():
        bias = _bias(fitted, assessment.misfit, cases, encoder, method, grid, effect)
        margin = _margin(spread, bias.variance)
        shift = bias.mean
        if method == "ale":  # which is centred on these rows, and they may differ from those of training
            shift = shift - np.average(shift, 0, rows)
        # It stretches the band, and never moves it off the model's own curve.
        above = np.maximum(above, shift + margin)
        below = np.minimum(below, shift - margin)
    lowest, highest = _possible(fitted, cases, encoder, method)
    lower = np.maximum(effect + below, np.where(effect >= lowest, lowest, -np.inf))
    upper = np.minimum(effect + above, np.where(effect <= highest, highest, np.inf))
    return lower, upper


def _margin(spread: Spread, of_bias: np.ndarray | float) -> np.ndarray:
    """By Student's t. Only the folds' variance rests on few values (Satterthwaite 1946)."""
    from scipy.special import stdtrit  # which is slow to import

    total = spread.of_folds + spread.of_rows + of_bias
    share = np.divide(spread.of_folds, total, out=np.ones_like(total), where=total > 0)
    freedom = spread.freedom / np.maximum(share, 0.01) ** 2
    return stdtrit(freedom, (1 + CONFIDENCE) / 2) * np.sqrt(total)


def _possible(fitted: Fitted, cases: Cases, encoder: Encoder, method: str) -> np.ndarray:
    """The least and the largest effect that there can be, (2, width)."""
    width = fitted.design.response.width
    if isinstance(fitted, Logged):
        return np.outer([-np.inf, np.inf], np.ones(width))
    bounds = np.outer(fitted.scorer.family.bounds, np.ones(width))
    for response, noise in enumerate(fitted.assessed("The band").noise):
        if noise.is_never_negative:
            bounds[0, response] = 0
    if method == "pd" or np.isinf(bounds).all():
        return bounds
    if encoder.has_levels:
        return bounds - mean_prediction(fitted, cases, affordable_rows(fitted, 1))
    # Local changes add up over different rows, and so may reach further than the mean prediction could.
    return np.outer([-1, 1], bounds[1] - bounds[0])


def _bias(
    fitted: Fitted, misfit: Misfit, cases: Cases, encoder: Encoder, method: str, grid: np.ndarray, effect: np.ndarray
) -> Bias:
    """In the units of `effect`."""
    misfit = misfit.along(fitted.design.position(encoder.name))
    if isinstance(fitted, Logged):
        return find_bias(misfit.logged(), encoder.has_levels, grid, effect)
    if not fitted.scorer.family.multiplies:
        return find_bias(misfit, encoder.has_levels, grid, effect)
    # The residuals are then relative to the prediction, but the effect is not.
    typical = mean_prediction(fitted, cases, FEWEST_ROWS)
    level = effect if method == "pd" else typical + effect
    level = np.maximum(level, 1e-3 * typical)
    relative = find_bias(misfit, encoder.has_levels, grid, np.log(level))
    return Bias(level * relative.mean, level**2 * relative.variance)
