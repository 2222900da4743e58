"""What held-out residuals say of a response's noise: how large it is at each row, and how it is distributed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jaxnn.encoders.design import Predictors


@dataclass(frozen=True, eq=False)
class NoiseTerm:
    """How one of the `noise_features` moves the logarithm of the noise's scale."""

    feature: int
    knots: np.ndarray  # rising: the means of a number's bins, or the codes of a category's common levels
    logs: np.ndarray  # at each knot, and last for a gap or any other level

    def __call__(self, values: np.ndarray) -> np.ndarray:
        if not len(self.knots):
            return np.full(len(values), self.logs[-1])
        at_knots = np.interp(values, self.knots, self.logs[:-1])
        is_known = ~np.isnan(values) if values.dtype.kind == "f" else np.isin(values, self.knots)
        return np.where(is_known, at_knots, self.logs[-1])


@dataclass(frozen=True, eq=False)
class NoiseScale:
    """The typical size of a residual: exp(level + Σ terms). Without terms it is the same everywhere."""

    level: float
    terms: tuple[NoiseTerm, ...]

    def __call__(self, features: Sequence[np.ndarray]) -> np.ndarray:
        logs = np.full(len(features[0]), self.level)
        return np.exp(sum((term(features[term.feature]) for term in self.terms), logs))


@dataclass(frozen=True, eq=False)
class Noise:
    """One response's scale, and quantiles of its held-out residuals in units of that scale.

    A new row's residual falls below `quantiles[k]` with the chance whose logit is `logits[k]`.
    """

    scale: NoiseScale
    rows: int  # the effective number behind the quantiles
    logits: np.ndarray
    quantiles: np.ndarray
    is_never_negative: bool = False  # of the response itself


def noise_features(predictors: Predictors, predictions: np.ndarray) -> list[np.ndarray]:
    """What the scale may depend on: each of the table's columns, then each prediction."""
    return [*predictors.values, *predictions.T]
