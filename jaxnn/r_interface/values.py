"""R's kinds of value that Python lacks: the named list, and a function that is also its name."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxnn._plumbing.arrays import Array
from jaxnn._plumbing.wording import listing
from jaxnn.core.activations import ACTIVATIONS
from jaxnn.core.network import Network
from jaxnn.families.classes import CrossEntropyOfOutputs
from jaxnn.families.own import Own
from jaxnn.families.squared import Squared

_ERRORS = {"sse": Squared(1), "ce": CrossEntropyOfOutputs(1)}


class RList(dict[str, Any]):
    """R's named list: `a$b` is `a.b`, and `a[["b"]]` is `a["b"]`."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"There is no {name!r} here, only {listing(list(self))}.")
        return self[name]


class NamedFunction(str):
    """A built-in `act_fct` or `err_fct`. It is its name, and can be called, as in R."""

    @np.errstate(all="ignore")
    def __call__(self, *arrays: ArrayLike) -> np.ndarray:
        values = np.broadcast_arrays(*(np.asarray(array, float) for array in arrays))
        function: Callable[..., Array] = _ERRORS[self].loss if self in _ERRORS else ACTIVATIONS[self].value
        return np.asarray(function(*(array.reshape(1, -1) for array in values))).reshape(values[0].shape)


def error_function(net: Network) -> Callable[..., Array]:
    if isinstance(net.family, Own):
        return net.family.function
    return NamedFunction("ce" if net.family.classifies else "sse")


def activation_function(net: Network) -> Callable[..., Array]:
    if callable(net.activation):
        return net.activation
    return NamedFunction(net.activation)
