"""The families of generalized linear models: Poisson, gamma, Tweedie, negative binomial and binomial."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from jaxnn._utils.arrays import Array, namespace, unit_sum
from jaxnn.errors import SettingError
from jaxnn.families.base import Family
from jaxnn.families.classification import BinaryCrossEntropy
from jaxnn.families.scores import MIN_PROBABILITY, NUMBER_SCORES, Score, log_ratio
from jaxnn.ops import Apply

MIN_MEAN = 1e-12  # in a family's unit
MAX_MEAN_COUNT = 10.0  # in the Poisson loss's unit
WHOLE = 1e-6  # the rounding error within which a number counts as whole
REWEIGHTINGS = 8  # steps of iteratively reweighted least squares, for the negative binomial's intercept
SHIFT = 8  # added to the argument of log Γ, so that Stirling's series gives eleven digits

ONE_TRIAL = BinaryCrossEntropy(1)


@dataclass(frozen=True)
class LogLink(Family):
    """A family with the log link, μ = exp(z). Effects multiply the mean, and so does `offset(log(exposure))`.

    The loss measures y and μ in a unit that is learned from the response. So a decay, a step size and a tolerance
    mean the same whether the table holds cents or millions, and only the bias depends on that.
    """

    is_standardised = False
    multiplies = True
    bounds = (0, math.inf)
    link = (Apply("exp"),)
    # The unit of each response, or one for all.
    typical: tuple[float, ...] | float = field(default=1.0, kw_only=True)

    @property
    def variance_power(self) -> float:
        """The variance grows as this power of the mean."""
        return 1

    def adapted(self, y: np.ndarray, weights: np.ndarray) -> Self:
        return replace(self, typical=tuple((self._learn_unit(one, weights) or 1.0) for one in y))

    def intercept(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> np.ndarray:
        observed = (y * np.exp((1 - self.variance_power) * offset)) @ weights
        expected = np.exp((2 - self.variance_power) * offset) @ weights
        return np.log(np.where(observed > 0, observed / expected, MIN_MEAN * self._units))

    def is_valid(self, y: np.ndarray) -> np.ndarray:
        return y >= 0

    def noise_scale(self, predictions: np.ndarray) -> np.ndarray:
        return np.maximum(predictions, MIN_MEAN * self._units.min()) ** (self.variance_power / 2)

    def _learn_unit(self, y: np.ndarray, weights: np.ndarray) -> float:
        """One response's unit, which must be proportional to the response."""
        return float(np.average(y, weights=weights))

    @property
    def _units(self) -> np.ndarray:
        return np.resize(self.typical, self.width)

    def _in_units(self, log_mean: Array, y: Array) -> tuple[Array, Array]:
        units = self._units[:, None]
        return log_mean - np.log(units).astype(log_mean.dtype), y / units.astype(log_mean.dtype)


def _count_step(y: np.ndarray) -> float:
    """The step in which `y` counts: 1 for ordinary counts, and 0.001 for the same counts given in thousands.

    Values that are not multiples of one step count in the smallest of them.
    """
    distinct = np.unique(np.append(y, 0))
    if len(distinct) == 1:
        return 1.0
    gaps = np.diff(distinct)
    step = gaps[gaps > WHOLE * distinct[1]].min()
    for unit in (step, 1.0):
        counts = distinct[1:] / unit
        if (np.abs(counts - counts.round()) <= WHOLE * np.minimum(counts, 1)).all():
            return float(unit)
    return float(distinct[1])


def poisson_deviance(mean: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return weights @ (2 * (log_ratio(y, mean) - y + mean))


class Poisson(LogLink):
    """Poisson regression, for counts. The loss is the negative log likelihood, exp(z) − y z, up to a term in y."""

    name = "poisson"
    covariance = "likelihood"
    needs = "counts"
    scores = (*NUMBER_SCORES, Score("deviance", "mean Poisson deviance", poisson_deviance, is_per_response=True))
    metric = "deviance"

    def loss(self, z: Array, y: Array) -> Array:
        z, y = self._in_units(z, y)
        return unit_sum(namespace(z).exp(z) - y * z)[0]

    def gradient(self, z: Array, y: Array) -> Array:
        z, y = self._in_units(z, y)
        return namespace(z).exp(z) - y

    @property
    def dispersions(self) -> np.ndarray:
        """The ratio of each response's loss to its negative log likelihood."""
        return 1 / self._units

    def _learn_unit(self, y: np.ndarray, weights: np.ndarray) -> float:
        # The loss's curvature is the mean count, which would otherwise swamp any decay.
        return max(_count_step(y), float(np.average(y, weights=weights)) / MAX_MEAN_COUNT)


def gamma_deviance(mean: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return weights @ (2 * (y / mean - 1 - np.log(y / mean)))


class Gamma(LogLink):
    """Gamma regression, for positive amounts. The loss is half the deviance, y/μ − 1 − log(y/μ)."""

    name = "gamma"
    covariance = "quasi"
    needs = "amounts above zero"
    scores = (*NUMBER_SCORES, Score("deviance", "mean gamma deviance", gamma_deviance, is_per_response=True))
    metric = "deviance"
    variance_power = 2

    def loss(self, z: Array, y: Array) -> Array:
        xp = namespace(z)
        excess = xp.log(y) - z
        return unit_sum(xp.exp(excess) - 1 - excess)[0]

    def gradient(self, z: Array, y: Array) -> Array:
        xp = namespace(z)
        return 1 - xp.exp(xp.log(y) - z)

    def is_valid(self, y: np.ndarray) -> np.ndarray:
        return y > 0


@dataclass(frozen=True)
class Tweedie(LogLink):
    """Tweedie regression, for amounts that are often zero. The variance is proportional to μᵖ, where p is `power`.

    The loss is half the deviance, y²⁻ᵖ / ((1 − p) (2 − p)) − y μ¹⁻ᵖ / (1 − p) + μ²⁻ᵖ / (2 − p).
    """

    name = "tweedie"
    covariance = "quasi"
    settings = ("power",)
    needs = "amounts of zero or more, and above zero for a power above 2"
    metric = "deviance"
    power: float = 1.5

    def __post_init__(self) -> None:
        if self.power <= 1 or self.power == 2:
            raise SettingError(
                f"power={self.power:g} cannot be: give a number between 1 and 2, or above 2. "
                'For 1 use loss="poisson", and for 2 loss="gamma".'
            )

    @property
    def label(self) -> str:
        return f"{self.name} (power {self.power:g})"

    @property
    def variance_power(self) -> float:
        return self.power

    def loss(self, z: Array, y: Array) -> Array:
        return unit_sum(self._half_deviance(*self._in_units(z, y)))[0]

    def gradient(self, z: Array, y: Array) -> Array:
        xp = namespace(z)
        z, y = self._in_units(z, y)
        return xp.exp((2 - self.power) * z) - y * xp.exp((1 - self.power) * z)

    def is_valid(self, y: np.ndarray) -> np.ndarray:
        return y >= 0 if self.power < 2 else y > 0

    def deviance(self, mean: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return weights @ (2 * self._half_deviance(np.log(mean), y))

    def _half_deviance(self, z: Array, y: Array) -> Array:
        xp = namespace(z)
        a = 1 - self.power
        b = 2 - self.power
        return y**b / (a * b) - y * xp.exp(a * z) / a + xp.exp(b * z) / b

    scores = (
        *NUMBER_SCORES,
        Score("deviance", "mean Tweedie deviance", deviance, is_per_response=True, is_method=True),
    )


class NegativeBinomial(LogLink):
    """Negative binomial regression (NB2), for overdispersed counts, whose variance is μ + μ²/θ.

    The loss is the negative log likelihood, up to a term in y. z holds log μ, and then log θ, which all rows share.
    The likelihood is one of counts, so its unit is the step in which the response counts: usually 1.
    """

    name = "negative_binomial"
    covariance = "likelihood"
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
        log_mean, y = self._in_units(log_mean, y)
        return unit_sum(_negative_binomial_loss(log_mean, log_theta, y))[0]

    def gradient(self, z: Array, y: Array) -> Array:
        xp = namespace(z)
        log_mean, log_theta = xp.split(z, 2)
        log_mean, y = self._in_units(log_mean, y)
        mean = xp.exp(log_mean)
        theta = xp.exp(log_theta)
        in_mean = theta * (mean - y) / (mean + theta)
        start = theta + SHIFT
        # ψ(y + θ) − ψ(θ)
        digammas = xp.log1p(y / start) + _digamma_rest(start + y) - _digamma_rest(start)
        digammas += sum(y / (theta + i) / (theta + i + y) for i in range(SHIFT))
        return xp.concatenate([in_mean, theta * (xp.log1p(mean / theta) - digammas) - in_mean])

    def intercept(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> np.ndarray:
        """The intercept at θ = 1, where training starts. It is Poisson's, with each row weighted by 1 / (1 + μ)."""
        found = super().intercept(y, weights, offset)
        for _ in range(REWEIGHTINGS):
            damping = 1 / (1 + np.exp(found[:, None] + offset) / self._units[:, None])
            found = super().intercept(y * damping, weights, offset + np.log(damping))
        return found

    def describe(self, shared: np.ndarray) -> Mapping[str, float]:
        names = ["theta"] if self.width == 1 else [f"theta {position + 1}" for position in range(self.width)]
        return dict(zip(names, np.exp(shared).tolist(), strict=True))

    def deviance(self, predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        mean, theta = np.split(predictions, 2, axis=-1)
        mean = mean / self._units
        y = y / self._units
        return weights @ (2 * (log_ratio(y, mean) - (y + theta) * np.log1p((y - mean) / (mean + theta))))

    def log_likelihood(self, predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        from scipy.special import gammaln  # which is slow to import

        y = y / self._units
        constant = y * np.log1p(y) - y - gammaln(y + 1)  # the term in y that the loss leaves out
        log_mean, log_theta = np.split(np.log(predictions), 2, axis=-1)
        return weights @ (constant - _negative_binomial_loss(log_mean - np.log(self._units), log_theta, y))

    def _learn_unit(self, y: np.ndarray, weights: np.ndarray) -> float:
        return _count_step(y)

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


def _negative_binomial_loss(log_mean: Array, log_theta: Array, y: Array) -> Array:
    """The loss log Γ(θ) − log Γ(y + θ) + θ log(1 + μ/θ) − y log(μ / (μ + θ)) + y log(1 + y) − y.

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
    """The remainder of Stirling's series: log Γ(x) − (x − ½) log x + x − ½ log 2π."""
    s = 1 / x**2
    return (1 / 12 - s * (1 / 360 - s * (1 / 1260 - s / 1680))) / x


def _digamma_rest(x: Array) -> Array:
    """The remainder of the digamma function's asymptotic series: ψ(x) − log x."""
    s = 1 / x**2
    return -0.5 / x - s * (1 / 12 - s * (1 / 120 - s * (1 / 252 - s / 240)))


class Binomial(Family):
    """Binomial regression with the logit link. `y` holds the share of successes, and then the number of trials.

    The loss is the trials times the binary cross-entropy of the share.
    """

    name = "binomial"
    covariance = "likelihood"
    form = "cbind"
    is_standardised = False
    bounds = (0, 1)
    metric = "deviance"
    lacks_intervals = "the scatter of a share depends on its number of trials. Use a binomial quantile of predict"
    target_width = 2
    link = (Apply("logistic"),)

    def loss(self, z: Array, y: Array) -> Array:
        return y[1] * ONE_TRIAL.loss(z, y[:1])

    def gradient(self, z: Array, y: Array) -> Array:
        return y[1:] * ONE_TRIAL.gradient(z, y[:1])

    def intercept(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> np.ndarray:
        return ONE_TRIAL.intercept(y[:1], weights * y[1] / (weights @ y[1]), offset)

    def targets(self, y: np.ndarray, center: np.ndarray, scale: np.ndarray) -> np.ndarray:
        return y

    def deviance(self, predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        share, trials = y.T
        chance = predictions[..., 0].clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY)
        return 2 * (log_ratio(share, chance) + log_ratio(1 - share, 1 - chance)) @ (weights * trials)

    scores = (*NUMBER_SCORES, Score("deviance", "mean binomial deviance", deviance, is_method=True))
