"""Whatever minimises a JAX function of the user's own."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from jaxnn._plumbing.arrays import Array, through_jax
from jaxnn._plumbing.warn import warn
from jaxnn._plumbing.wording import as_source
from jaxnn.families.family import Family


class AbsentLoss:
    """Stands in for the function of a saved model, if it was not given again. Prediction never calls it."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __call__(self, output: Array, target: Array) -> Array:
        return output * np.nan


@dataclass(frozen=True)
class Own(Family):
    """`function(output, target)` sees one row at a time, and whatever it returns is summed."""

    name = "own"
    is_offered = False  # users give the function
    suits_classes = True
    function: Callable[[Array, Array], Array]

    @property
    def label(self) -> str:
        return as_source(self.function)

    def loss(self, z: Array, y: Array) -> Array:
        if isinstance(z, np.ndarray):
            return through_jax(self.loss, z, np.asarray(y))
        import jax

        return jax.vmap(self._of_row, 1)(z, y)

    def gradient(self, z: Array, y: Array) -> Array:
        if isinstance(z, np.ndarray):
            return through_jax(self.gradient, z, np.asarray(y))
        import jax

        return jax.vmap(jax.grad(self._of_row), 1, 1)(z, y)

    def intercept(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> np.ndarray:
        return (y - offset) @ weights

    def loss_of_predictions(self, predictions: np.ndarray, y: np.ndarray) -> np.ndarray:
        if isinstance(self.function, AbsentLoss):
            name = self.function.__name__
            warn(f"The score 'loss' is NaN: it needs your function {name}. Give it to jaxnn.load as loss=.")
            return np.full(y.shape[1], np.nan)
        return super().loss_of_predictions(predictions, y)

    def _of_row(self, z: Array, y: Array) -> Array:
        import jax.numpy as jnp

        return jnp.sum(self.function(z, y))
