"""The mean of a count that scatters more than a Poisson count does: its variance is μ + μ²/θ."""

from collections.abc import Mapping

import numpy as np

from jaxnn._plumbing.arrays import Array, namespace, unit_sum
from jaxnn.families.log_link import LogLink
from jaxnn.families.scores import NUMBER_SCORES, Score, log_ratio

REWEIGHTINGS = 8
SHIFT = 8  # from which on the series below give log Γ to eleven digits


class NegativeBinomial(LogLink):
    """The negative log likelihood, less a term in y alone. z holds log μ, and then log θ, which all rows share."""

    name = "negative_binomial"
    needs = "counts"
    extras = "theta"
    metric = "log_likelihood"

    @property
    def shared(self) -> int:
        return self.width

    @property
    def predicted(self) -> int:
        return 2 * self.width

    def loss(self, z: Array, y: Array) -> Array:
        log_mean, log_theta = namespace(z).split(z, 2)
        return unit_sum(_cost(log_mean, log_theta, y))[0]

    def gradient(self, z: Array, y: Array) -> Array:
        xp = namespace(z)
        mean, theta = xp.split(xp.exp(z), 2)
        in_mean = theta * (mean - y) / (mean + theta)
        start = theta + SHIFT
        # ψ(y + θ) − ψ(θ)
        digammas = xp.log1p(y / start) + _digamma_rest(start + y) - _digamma_rest(start)
        digammas += sum(y / (theta + i) / (theta + i + y) for i in range(SHIFT))
        return xp.concatenate([in_mean, theta * (xp.log1p(mean / theta) - digammas) - in_mean])

    def intercept(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> np.ndarray:
        """For θ = 1, where training starts: Poisson's, with each row weighted by 1 / (1 + μ)."""
        found = super().intercept(y, weights, offset)
        for _ in range(REWEIGHTINGS):
            damping = 1 / (1 + np.exp(found[:, None] + offset))
            found = super().intercept(y * damping, weights, offset + np.log(damping))
        return found

    def describe(self, shared: np.ndarray) -> Mapping[str, float]:
        names = ["theta"] if self.width == 1 else [f"theta {position + 1}" for position in range(self.width)]
        return dict(zip(names, np.exp(shared).tolist(), strict=True))

    def deviance(self, predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        mean, theta = np.split(predictions, 2, axis=-1)
        return weights @ (2 * (log_ratio(y, mean) - (y + theta) * np.log1p((y - mean) / (mean + theta))))

    def log_likelihood(self, predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        from scipy.special import gammaln  # which is slow to import

        left_out = y * np.log1p(y) - y - gammaln(y + 1)
        log_mean, log_theta = np.split(np.log(predictions), 2, axis=-1)
        return weights @ (left_out - _cost(log_mean, log_theta, y))

    scores = (
        *NUMBER_SCORES,
        Score("deviance", "mean deviance, at the learned dispersion", deviance, is_per_response=True, is_method=True),
        Score(
            "log_likelihood",
            "mean log of the probability given to the observed count",
            log_likelihood,
            is_higher_better=True,
            is_per_response=True,
            is_method=True,
        ),
    )


def _cost(log_mean: Array, log_theta: Array, y: Array) -> Array:
    """log Γ(θ) − log Γ(y + θ) + θ log(1 + μ/θ) − y log(μ / (μ + θ)) + y log(1 + y) − y.

    The gamma functions are written out by Stirling's series, in terms that stay small. Taken one by one, their
    difference would lose every digit of float32 as θ grows.
    """
    xp = namespace(log_mean)
    mean = xp.exp(log_mean)
    theta = xp.exp(log_theta)
    start = theta + SHIFT
    gammas = (start - 0.5) * xp.log1p(y / start) + _log_gamma_rest(start + y) - _log_gamma_rest(start)
    gammas -= sum(xp.log1p(y / (theta + i)) for i in range(SHIFT))
    counted = y * (log_mean + xp.log((start + y) / (theta + mean) / (1 + y)))
    return theta * xp.log1p(mean / theta) - gammas - counted


def _log_gamma_rest(x: Array) -> Array:
    """log Γ(x) − (x − ½) log x + x − ½ log 2π."""
    s = 1 / x**2
    return (1 / 12 - s * (1 / 360 - s * (1 / 1260 - s / 1680))) / x


def _digamma_rest(x: Array) -> Array:
    """ψ(x) − log x."""
    s = 1 / x**2
    return -0.5 / x - s * (1 / 12 - s * (1 / 120 - s * (1 / 252 - s / 240)))
