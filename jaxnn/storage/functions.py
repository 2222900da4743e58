"""A user's own activation or loss is code, which a model file never holds. It is given again at loading."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxnn.errors import FileError, JaxnnWarning

# Part of the format: an activation is recognised by its values at these points.
PROBE = np.outer([-1, 1], [0.001, 0.1, 0.3, 0.7, 1.1, 1.9, 2.7, 4.3, 7.9, 31.0])


def name_of(function: Any) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def describe(function: Any, is_loss: bool) -> dict[str, Any]:
    """What the file keeps of a function."""
    if is_loss:
        return {"loss": name_of(function)}
    return {"activation": name_of(function), "probe": list(map(str, _probe(function).tolist()))}


def _probe(activation: Callable[..., Any]) -> np.ndarray:
    with jax.enable_x64():
        return np.asarray(activation(jnp.asarray(PROBE)), float).ravel()


class AbsentLoss:
    """Stands in for a loss that was not given again. Prediction never calls it."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __call__(self, output: Any, target: Any) -> Any:
        message = f"The score 'loss' is NaN: it needs your function {self.__name__}. Give it to jaxnn.load as loss=."
        warnings.warn(message, JaxnnWarning, stacklevel=2)
        return output * jnp.nan


@dataclass
class OwnFunctions:
    """The functions that were given to `load`, handed out as the file asks for them."""

    activation: Any = None
    loss: Any = None
    asked: set[str] = field(default_factory=set)

    def activation_like(self, name: str, probe: list[str]) -> Callable[..., Any]:
        """The given activation that has the recorded values."""
        self.asked.add("activation")
        recorded = np.array(probe, float).reshape(PROBE.size)
        given = self.activation if isinstance(self.activation, list | tuple) else [self.activation]
        for function in filter(callable, given):
            try:
                values = _probe(function).reshape(PROBE.size)
            except Exception as error:
                raise FileError(f"the activation {name_of(function)} fails on an array ({error}).") from error
            if np.allclose(values, recorded, rtol=1e-6, atol=1e-9, equal_nan=True):
                return function
        problem = "a file holds no code" if self.activation is None else "the one given has other values"
        raise FileError(
            f"it was fitted with your own activation {name}, and {problem}. "
            "In Python, give the same function again: jaxnn.load(path, activation=...)."
        )

    def loss_named(self, name: str) -> Callable[..., Any]:
        self.asked.add("loss")
        self.loss = AbsentLoss(name) if self.loss is None else self.loss
        if not callable(self.loss):
            raise FileError(f"loss= must be the function {name} that it was fitted with, not {self.loss!r}.")
        return self.loss

    def require_all_used(self) -> None:
        for setting in ("activation", "loss"):
            if getattr(self, setting) is not None and setting not in self.asked:
                raise FileError(f"it has no {setting} of your own, so {setting}= cannot apply. Leave it out.")
