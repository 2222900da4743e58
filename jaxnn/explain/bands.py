"""The confidence band of an effect. The folds' networks give its variance, and the held-out residuals its bias."""

import numpy as np

from jaxnn.encoders.cases import Cases
from jaxnn.encoders.encoder import Encoder
from jaxnn.explain.bias import Bias, find_bias
from jaxnn.explain.cases import FEWEST_ROWS, mean_prediction
from jaxnn.explain.grids import rows_nearest
from jaxnn.explain.ratios import Logged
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
    # The jackknife: folds share most of their rows, so their curves differ much less than those of new tables would.
    variance = assessment.trained_share / (1 - assessment.trained_share) * curves[:, 1:].var(1)
    above = _margin(variance, 0, folds)
    below = -above
    if assessment.misfit is not None and np.isfinite(effect).all():
        bias = _bias(fitted, assessment.misfit, cases, encoder, method, grid, effect)
        margin = _margin(variance, bias.variance, folds)
        shift = bias.mean
        if method == "ale":  # which is centred on these rows, and they may differ from those of training
            shift = shift - np.average(shift, 0, rows_nearest(grid, cases.predictors.column(encoder.name)))
        # It stretches the band, and never moves it off the model's own curve.
        above = np.maximum(above, shift + margin)
        below = np.minimum(below, shift - margin)
    if method == "pd" and not isinstance(fitted, Logged):
        bounds = fitted.scorer.family.bounds
        return np.clip(effect + below, *bounds), np.clip(effect + above, *bounds)
    return effect + below, effect + above


def _margin(of_folds: np.ndarray, of_bias: np.ndarray | float, folds: int) -> np.ndarray:
    """From two variances, by Student's t. Only the first rests on few values (Satterthwaite 1946)."""
    from scipy.special import stdtrit  # which is slow to import

    total = of_folds + of_bias
    share = np.divide(of_folds, total, out=np.ones_like(total), where=total > 0)
    freedom = (folds - 1) / np.maximum(share, 0.01) ** 2
    return stdtrit(freedom, (1 + CONFIDENCE) / 2) * np.sqrt(total)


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
