"""How much an effect would vary from one training table to the next, as far as the folds' networks show it.

The confidence band of an effect. The folds' networks give its variance, and the held-out residuals its bias.
"""

from typing import NamedTuple

import numpy as np

from jaxnn.explain.base import FEWEST_ROWS, Logged, affordable_rows, mean_prediction, rows_nearest
from jaxnn.features.base import Encoder
from jaxnn.features.dataset import Dataset
from jaxnn.fitted.record import Fitted
from jaxnn.uncertainty.bands import Bias, BinnedResiduals, find_bias

CONFIDENCE = 0.95


class Spread(NamedTuple):
    """Two variances that add up, each (grid, width)."""

    of_folds: np.ndarray
    freedom: int  # the degrees of freedom of that one
    of_rows: np.ndarray  # which rests on so many values that it is as good as known


def find_spread(fitted: Fitted, encoder: Encoder, method: str, curves: np.ndarray, shares: np.ndarray) -> Spread:
    """`curves` are the model's and its folds', (grid, 1 + folds, width). `shares` of the rows lie at each value."""
    assessment = fitted.assessed("The band")
    effect = curves[:, 0]
    folds = curves.shape[1] - 1
    nothing = np.zeros_like(effect)
    if not assessment.folds_cover_rows:  # they run forward
        is_straight = fitted.is_plain and fitted.ensemble.members[0].network.is_linear
        is_clock = encoder.is_time or fitted.training.time_column == encoder.name
        if is_clock and not is_straight:  # the folds differ only where some of them must guess
            return Spread(nothing, folds, _of_local_means(fitted, shares))
        # The automatic model's folds have one start each, whose luck this would magnify.
        if fitted.is_plain:
            return Spread(_of_nested_folds(curves, assessment.trained_share), folds, nothing)
    # The jackknife: folds share most of their rows, so their curves differ much less than those of new tables would.
    jackknife = assessment.trained_share / (1 - assessment.trained_share) * curves[:, 1:].var(1)
    of_rows = _of_class_shares(fitted, effect) if method == "pd" and _is_stratified(fitted) else nothing
    return Spread(jackknife, folds - 1, of_rows)


def _of_nested_folds(curves: np.ndarray, mean_share: float) -> np.ndarray:
    """From a share s of the rows to a share t, an estimate moves by 1/s − 1/t times the variance of the whole table's.

    The moves are independent. The shares rise evenly, and the last is that of the model itself.
    """
    folds = curves.shape[1] - 1
    step = 2 * (1 - mean_share) / (folds + 1)
    shares = np.linspace(max(1 - folds * step, 1 / (folds + 1)), 1, folds + 1)
    moves = np.diff(np.roll(curves, -1, axis=1), axis=1)
    return (moves**2 / -np.diff(1 / shares)[:, None]).mean(1)


def _of_local_means(fitted: Fitted, shares: np.ndarray) -> np.ndarray:
    """The variance of the mean response of the rows at each value."""
    binned = fitted.assessed("The band").diagnostics.binned
    noise = np.array([(bins.spread**2 + bins.residual**2) @ bins.rows / bins.rows.sum() for bins in binned])
    if isinstance(fitted, Logged):
        noise /= np.array([bins.predicted @ bins.rows / bins.rows.sum() for bins in binned]) ** 2
    rows = np.maximum(fitted.training.rows * shares, 1)
    return np.broadcast_to(noise / rows[:, None], (len(rows), fitted.design.response.width))


def _is_stratified(fitted: Fitted) -> bool:
    """Whether the model follows the classes' shares, which are the same in every fold."""
    training = fitted.training
    return bool(fitted.design.response.classes) and training.fold_kind == "random" and not training.is_balanced


def _of_class_shares(fitted: Fitted, chances: np.ndarray) -> np.ndarray:
    """What the uncertain share of each class adds to the variance of its `chances`, by moving their log odds."""
    assessment = fitted.assessed("The band")
    totals = assessment.diagnostics.confusion.sum(1)
    shares = (totals / totals.sum())[-chances.shape[1] :]
    rows = max(assessment.diagnostics.binned[0].rows.sum(), 1)
    unexplained = np.fmin(np.divide(assessment.scores["network"]["brier"], assessment.scores["constant"]["brier"]), 1)
    return unexplained * (chances * (1 - chances)) ** 2 / np.maximum(rows * shares * (1 - shares), 1)


def band(
    fitted: Fitted, dataset: Dataset, encoder: Encoder, method: str, grid: np.ndarray, curves: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Its lower and upper end, (grid, width). `curves` are the model's and its folds', (grid, 1 + folds, width)."""
    effect = curves[:, 0]
    folds = curves.shape[1] - 1
    assessment = fitted.assessment
    if assessment is None or folds < 2:
        return np.full_like(effect, np.nan), np.full_like(effect, np.nan)
    rows = rows_nearest(grid, dataset.predictors.column(encoder.name))
    spread = find_spread(fitted, encoder, method, curves, rows / rows.sum())
    above = _margin(spread, 0)
    below = -above
    if assessment.binned_residuals is not None and np.isfinite(effect).all():
        bias = _bias(fitted, assessment.binned_residuals, dataset, encoder, method, grid, effect)
        margin = _margin(spread, bias.variance)
        shift = bias.mean
        if method == "ale":  # which is centred on these rows, and they may differ from those of training
            shift = shift - np.average(shift, 0, rows)
        # It stretches the band, and never moves it off the model's own curve.
        above = np.maximum(above, shift + margin)
        below = np.minimum(below, shift - margin)
    lowest, highest = _possible(fitted, dataset, encoder, method)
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


def _possible(fitted: Fitted, dataset: Dataset, encoder: Encoder, method: str) -> np.ndarray:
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
        return bounds - mean_prediction(fitted, dataset, affordable_rows(fitted, 1))
    # Local changes add up over different rows, and so may reach further than the mean prediction could.
    return np.outer([-1, 1], bounds[1] - bounds[0])


def _bias(
    fitted: Fitted,
    binned_residuals: BinnedResiduals,
    dataset: Dataset,
    encoder: Encoder,
    method: str,
    grid: np.ndarray,
    effect: np.ndarray,
) -> Bias:
    """In the units of `effect`."""
    binned_residuals = binned_residuals.along(fitted.design.position(encoder.name))
    if isinstance(fitted, Logged):
        return find_bias(binned_residuals.logged(), encoder.has_levels, grid, effect)
    if not fitted.scorer.family.multiplies:
        return find_bias(binned_residuals, encoder.has_levels, grid, effect)
    # The residuals are then relative to the prediction, but the effect is not.
    typical = mean_prediction(fitted, dataset, FEWEST_ROWS)
    level = effect if method == "pd" else typical + effect
    level = np.maximum(level, 1e-3 * typical)
    relative = find_bias(binned_residuals, encoder.has_levels, grid, np.log(level))
    return Bias(level * relative.mean, level**2 * relative.variance)
