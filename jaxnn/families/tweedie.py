"""The mean of an amount that is often zero, such as the yearly cost of a policy."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from jaxnn._plumbing.arrays import Array, namespace, unit_sum
from jaxnn.errors import SettingError
from jaxnn.families.log_link import LogLink
from jaxnn.families.scores import NUMBER_SCORES, Score


@dataclass(frozen=True)
class Tweedie(LogLink):
    """Half the deviance of a response whose variance is proportional to μ^power, where μ = exp(z).

    The response is taken in units of its `typical` size, so that a decay means the same in any currency.
    """

    name = "tweedie"
    settings = ("power",)
    needs = "amounts of zero or more, and above zero for a power above 2"
    metric = "deviance"
    power: float = 1.5
    typical: float = 1.0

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

    def adapted(self, y: np.ndarray, weights: np.ndarray) -> Self:
        return replace(self, typical=float(np.average(y.mean(0), weights=weights)))

    def loss(self, z: Array, y: Array) -> Array:
        return unit_sum(self._half_deviance(z - float(np.log(self.typical)), y / self.typical))[0]

    def gradient(self, z: Array, y: Array) -> Array:
        xp = namespace(z)
        z = z - float(np.log(self.typical))
        return xp.exp((2 - self.power) * z) - y / self.typical * xp.exp((1 - self.power) * z)

    def is_valid(self, y: np.ndarray) -> np.ndarray:
        return y >= 0 if self.power < 2 else y > 0

    def deviance(self, mean: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return weights @ (2 * self._half_deviance(np.log(mean), y))

    def _half_deviance(self, z: Array, y: Array) -> Array:
        xp = namespace(z)
        one = 1 - self.power
        two = 2 - self.power
        return y**two / (one * two) - y * xp.exp(one * z) / one + xp.exp(two * z) / two

    scores = (
        *NUMBER_SCORES,
        Score("deviance", "mean Tweedie deviance", deviance, is_per_response=True, is_method=True),
    )
