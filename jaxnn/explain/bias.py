"""How far the true effect of a column may lie from the model's, because the model smooths and shrinks it.

The mean held-out residuals in bins of the column are that bias, plus noise. The bias gets a Gaussian prior, whose size
the residuals choose, and the posterior gives its mean and variance. As in a smoothing spline's Bayesian band (Wahba
1983; Nychka 1988), the variance stands for the bias that so many rows cannot show.
"""

from typing import NamedTuple

import numpy as np

from jaxnn.results.misfit import Misfit

# The prior's sizes, as its variance over the noise's for each degree of freedom. Shrinking an estimate by a factor s
# leaves a squared bias of s (1 − s) times its noise, which residuals do not show. That is at most 1/4, the least size.
SIZES = 0.25 * 10 ** np.arange(0, 5, 0.25)
REACH = 0.1  # of the rows: the distance along a column over which a bias lasts


class Bias(NamedTuple):
    """The true effect less the model's. Both are (grid, width)."""

    mean: np.ndarray
    variance: np.ndarray


class Prior(NamedTuple):
    """Covariances of the bias, up to a factor."""

    of_bins: np.ndarray  # (bins, bins)
    across: np.ndarray  # (grid, bins)
    of_grid: np.ndarray  # (grid,): the variances
    freedom: float  # the degrees of freedom of the effect


def find_bias(misfit: Misfit, has_levels: bool, grid: np.ndarray, effect: np.ndarray) -> Bias:
    """`misfit` has the bins of one column, and `effect` is the model's at the values `grid`, (grid, width)."""
    bias = Bias(np.zeros_like(effect), np.zeros_like(effect))
    for output, (means, errors) in enumerate(zip(misfit.means.T, misfit.errors.T, strict=True)):
        if not errors.any():  # nothing is left to miss, or there are no bins
            continue
        unit = errors.max()  # in which no square overflows
        errors = np.maximum(errors / unit, 1e-3)
        heights = effect[:, output] / unit
        prior = _of_levels(misfit, errors, grid) if has_levels else _of_curve(misfit, errors, grid, heights)
        mean, variance = _posterior(_centred(prior, misfit.shares), (means - means @ misfit.shares) / unit, errors)
        if not has_levels:
            variance += _in_tails(misfit, errors, grid, heights)
        bias.mean[:, output] = unit * mean
        bias.variance[:, output] = unit**2 * variance
    return bias


def _in_tails(misfit: Misfit, errors: np.ndarray, grid: np.ndarray, effect: np.ndarray) -> np.ndarray:
    """A variance for beyond the outer bins' means, where networks level off and the bins say nothing.

    The band then allows for no further rise and for double, but for no more than one row's noise, which would show.
    """
    inside = np.interp(np.clip(grid, misfit.knots[0], misfit.knots[-1]), grid, effect)
    noise = np.interp(grid, misfit.knots, errors * np.sqrt(misfit.rows))
    return (np.minimum(np.abs(effect - inside), noise) / 2) ** 2


def _of_levels(misfit: Misfit, errors: np.ndarray, grid: np.ndarray) -> Prior:
    """Levels are unrelated, and the rarer one is, the more it is shrunk. One without a bin is like the rarest."""
    across = (grid[:, None] == misfit.knots) * errors**2
    of_grid = np.where(across.any(1), across.sum(1), errors.max() ** 2)
    return Prior(np.diag(errors**2), across, of_grid, len(errors) - 1)


def _of_curve(misfit: Misfit, errors: np.ndarray, grid: np.ndarray, effect: np.ndarray) -> Prior:
    """Values are alike if few rows lie between them. Half of the variance goes where the curve is steep."""
    shares = misfit.shares
    bins = shares.cumsum() - shares / 2
    values = np.r_[min(grid[0], misfit.knots[0]), misfit.knots, max(grid[-1], misfit.knots[-1])]
    places = np.interp(grid, values, np.r_[0, bins, 1])

    def rise(at: np.ndarray) -> np.ndarray:
        """Of the effect, over the bins on either side."""
        return np.interp(at + 1 / len(bins), places, effect) - np.interp(at - 1 / len(bins), places, effect)

    typical = np.sqrt(rise(bins) ** 2 @ shares) or np.inf
    at_bins = np.hypot(1, rise(bins) / typical)
    at_grid = np.hypot(1, rise(places) / typical)
    heights = np.interp(bins, places, effect)
    signal = np.sum(((heights - heights @ shares) / errors) ** 2)
    return Prior(
        of_bins=np.outer(at_bins, at_bins) * _likeness(bins, bins),
        across=np.outer(at_grid, at_bins) * _likeness(places, bins),
        of_grid=at_grid**2,
        freedom=min(np.cbrt(1 + signal), len(bins) - 1),  # as the best smoother of a rough curve spends them
    )


def _likeness(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.exp(-np.abs(first[:, None] - second) / REACH)


def _centred(prior: Prior, shares: np.ndarray) -> Prior:
    """Of the bias less its mean over the rows."""
    bins_with_mean = prior.of_bins @ shares
    grid_with_mean = prior.across @ shares
    of_mean = bins_with_mean @ shares
    return prior._replace(
        of_bins=prior.of_bins - bins_with_mean[:, None] - bins_with_mean + of_mean,
        across=prior.across - grid_with_mean[:, None] - bins_with_mean + of_mean,
        of_grid=prior.of_grid - 2 * grid_with_mean + of_mean,
    )


def _posterior(prior: Prior, means: np.ndarray, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and variance on the grid, averaged over the prior's sizes by how well each explains the `means`."""
    strengths, directions = np.linalg.eigh(prior.of_bins / np.outer(errors, errors))
    observed = (means / errors) @ directions
    loadings = (prior.across / errors) @ directions
    sizes = SIZES[:, None] * prior.freedom / strengths.sum()
    spreads = 1 + sizes * np.maximum(strengths, 0)  # the variance of `observed`, (sizes, directions)
    log_likelihoods = -(observed**2 / spreads + np.log(spreads)).sum(1) / 2
    chances = np.exp(log_likelihoods - log_likelihoods.max())
    chances /= chances.sum()

    each_mean = (sizes / spreads * observed) @ loadings.T
    each_variance = sizes * prior.of_grid - (sizes**2 / spreads) @ loadings.T**2
    mean = chances @ each_mean
    return mean, np.maximum(chances @ (each_variance + (each_mean - mean) ** 2), 0)
