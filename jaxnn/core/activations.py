"""Activations, each a (value, derivative) pair."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from jaxnn._plumbing.arrays import Array, namespace, through_jax
from jaxnn.core.kernels import fast_logistic
from jaxnn.errors import SettingError

ActivationLike: TypeAlias = str | Callable[..., Array]


class Activation(NamedTuple):
    """`value(z)` is h = σ(z). `derivative(z, h)` is σ'(z), from whichever of the two is cheaper."""

    value: Callable[[Array], Array]
    derivative: Callable[[Array, Array], Array]


ACTIVATIONS = {
    "identity": Activation(lambda z: z, lambda z, h: namespace(z).ones_like(z)),
    "logistic": Activation(fast_logistic, lambda z, h: h * (1 - h)),
    "tanh": Activation(lambda z: namespace(z).tanh(z), lambda z, h: 1 - h**2),
    "relu": Activation(lambda z: namespace(z).where(z <= 0, 0, z), lambda z, h: (h > 0).astype(h.dtype)),
    "silu": Activation(lambda z: z * fast_logistic(z), lambda z, h: h + fast_logistic(z) * (1 - h)),
    "softplus": Activation(lambda z: namespace(z).logaddexp(z, 0), lambda z, h: fast_logistic(z)),
}


def get_activation(activation: object) -> Activation:
    """The pair for a name, or for an elementwise JAX function, which JAX then differentiates."""
    if callable(activation):
        return _own(activation)
    if not isinstance(activation, str) or activation not in ACTIVATIONS:
        raise SettingError(f"Unknown activation {activation!r}. Use {', '.join(ACTIVATIONS)} or a JAX function.")
    return ACTIVATIONS[activation]


def _own(function: Callable[[Array], Array]) -> Activation:
    def value(z: Array) -> Array:
        if isinstance(z, np.ndarray):
            return through_jax(function, z.reshape(1, -1)).reshape(z.shape)
        return function(z)

    def derivative(z: Array, h: Array) -> Array:
        import jax

        return jax.grad(lambda z: function(z).sum())(z)

    return Activation(value, derivative)
