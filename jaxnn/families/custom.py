"""A loss that the user writes as a JAX function, differentiated by `jax.grad`."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from jaxnn._utils.arrays import ROWS_THROUGH_JAX, Array, through_jax
from jaxnn._utils.messages import as_source, warn
from jaxnn.families.base import Family
from jaxnn.stats.moments import moments
from jaxnn.stats.sampling import sample_rows


class AbsentLoss:
    """Stands in for the function of a saved model, if it was not given again. Prediction never calls it."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __call__(self, output: Array, target: Array) -> Array:
        return output * np.nan


@dataclass(frozen=True)
class Custom(Family):
    """A user's loss. `function(output, target)` sees one row, in the response's units, and its values are summed.

    The network still works in units that suit it: the output is `center` + `scale` · z, and the loss is divided by
    `unit`, so that a decay means the same whatever the response is measured in.
    """

    name = "own"
    is_offered = False  # users give the function
    suits_classes = True
    function: Callable[[Array, Array], Array]
    center: tuple[float, ...] = (0.0,)
    scale: tuple[float, ...] = (1.0,)
    unit: float = 1.0
    # A saved model may have been scored on the standardised response.
    is_standardised: bool = field(default=False, kw_only=True)  # type: ignore[misc]

    @property
    def label(self) -> str:
        return as_source(self.function)

    def loss(self, z: Array, y: Array) -> Array:
        if isinstance(z, np.ndarray):
            return through_jax(self.loss, z, np.asarray(y))
        import jax

        return jax.vmap(self._row_loss, 1)(z, y)

    def gradient(self, z: Array, y: Array) -> Array:
        if isinstance(z, np.ndarray):
            return through_jax(self.gradient, z, np.asarray(y))
        import jax

        return jax.vmap(jax.grad(self._row_loss), 1, 1)(z, y)

    def intercept(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> np.ndarray:
        """The best constant on a grid, since nothing is known about the function."""
        constants = [np.full(self.width, value) for value in np.linspace(-3, 3, 13)]
        return min(constants, key=lambda constant: self._mean_loss(constant[:, None] + offset, y, weights))

    def adapted(self, y: np.ndarray, weights: np.ndarray) -> Self:
        """Standardises the output if the function is least where output = target. Otherwise only centres it."""
        rows = sample_rows(len(weights), ROWS_THROUGH_JAX)
        y = y[:, rows]
        weights = weights[rows]
        found = moments([(y, weights)])
        at_best = self._mean_loss(y, y, weights)
        nearby = [self._mean_loss(y + step * found.scale[:, None], y, weights) for step in (-0.1, 0.1)]
        constants = np.linspace(-30, 30, 31)
        best = min(constants, key=lambda constant: self._mean_loss(np.full_like(y, constant), y, weights))
        at_constant = self._mean_loss(np.full_like(y, best), y, weights)
        if not (np.isfinite(at_best) and at_best <= min(*nearby, at_constant)):
            return replace(self, center=(float(best),))  # it has a link of its own, so the output is no response

        def excess(factor: float) -> float:
            """The loss of predicting the mean, less that of a perfect fit, with the response times `factor`."""
            target = factor * y
            mean = np.broadcast_to(factor * found.mean[:, None], y.shape)
            return self._mean_loss(mean, target, weights) - self._mean_loss(target, target, weights)

        with np.errstate(all="ignore"):
            unit = np.float64(excess(1)) / excess(1 / found.scale.mean())
        scaled = replace(self, center=tuple(found.mean.tolist()), scale=tuple(found.scale.tolist()))
        return replace(scaled, unit=float(unit)) if 0 < unit < np.inf else scaled

    def scaling(self, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.resize(self.center, self.width), np.resize(self.scale, self.width)

    def targets(self, y: np.ndarray, center: np.ndarray, scale: np.ndarray) -> np.ndarray:
        return y

    def loss_of_predictions(self, predictions: np.ndarray, y: np.ndarray) -> np.ndarray:
        if isinstance(self.function, AbsentLoss):
            name = self.function.__name__
            warn(f"The score 'loss' is NaN: it needs your function {name}. Give it to jaxnn.load as loss=.")
            return np.full(y.shape[1], np.nan)
        return np.asarray(Custom(self.width, self.function).loss(predictions, y))

    def _row_loss(self, z: Array, y: Array) -> Array:
        import jax.numpy as jnp

        output = jnp.asarray(self.center, z.dtype) + jnp.asarray(self.scale, z.dtype) * z
        return jnp.sum(self.function(output, y)) / self.unit

    def _mean_loss(self, z: np.ndarray, y: np.ndarray, weights: np.ndarray) -> float:
        """The mean loss, and infinity where it is undefined."""
        with np.errstate(all="ignore"):
            mean = np.average(self.loss(z, y), weights=weights)
        return float(mean) if np.isfinite(mean) else np.inf
