"""A user's own activation or loss is code, which a model file never holds. It is given again at loading."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxnn._plumbing.arrays import Array
from jaxnn._plumbing.wording import name_of
from jaxnn.core.activations import ActivationLike, get_activation
from jaxnn.errors import FileError
from jaxnn.families.own import AbsentLoss

# Part of the format: an activation is recognised by its values at these points.
PROBE = np.outer([-1, 1], [0.001, 0.1, 0.3, 0.7, 1.1, 1.9, 2.7, 4.3, 7.9, 31.0]).ravel()


def probe(activation: Callable[[Array], Array]) -> np.ndarray:
    return np.asarray(get_activation(activation).value(PROBE), float)


@dataclass
class OwnFunctions:
    """The functions that were given to `load`, handed out as the file asks for them."""

    activation: ActivationLike | Sequence[ActivationLike] | None = None
    loss: Callable[[Array, Array], Array] | None = None
    asked: set[str] = field(default_factory=set)

    def activation_like(self, name: str, recorded: np.ndarray) -> Callable[[Array], Array]:
        """The given activation that has the recorded values."""
        self.asked.add("activation")
        given: Sequence[Any] = self.activation if isinstance(self.activation, list | tuple) else [self.activation]
        for function in given:
            if not callable(function):
                continue
            try:
                values = probe(function)
            except Exception as error:
                raise FileError(f"the activation {name_of(function)} fails on an array ({error}).") from error
            if np.allclose(values, recorded, rtol=1e-6, atol=1e-9, equal_nan=True):
                return function
        problem = "a file holds no code" if self.activation is None else "the one given has other values"
        raise FileError(
            f"it was fitted with your own activation {name}, and {problem}. "
            "In Python, give the same function again: jaxnn.load(path, activation=...)."
        )

    def loss_named(self, name: str) -> Callable[[Array, Array], Array]:
        self.asked.add("loss")
        if self.loss is None:
            self.loss = AbsentLoss(name)
        if not callable(self.loss):
            raise FileError(f"loss= must be the function {name} that it was fitted with, not {self.loss!r}.")
        return self.loss

    def require_all_used(self) -> None:
        for setting in ("activation", "loss"):
            if getattr(self, setting) is not None and setting not in self.asked:
                raise FileError(f"it has no {setting} of your own, so {setting}= cannot apply. Leave it out.")
