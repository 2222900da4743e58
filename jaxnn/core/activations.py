"""Activations, each a (value, derivative) pair."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxnn.core.kernels import logistic
from jaxnn.errors import SettingError

ActivationLike = str | Callable[[Array], Array]


class Activation(NamedTuple):
    """`value(z)` is h = σ(z). `derivative(z, h)` is σ'(z), from whichever of the two is cheaper."""

    value: Callable[[Array], Array]
    derivative: Callable[[Array, Array], Array]


ACTIVATIONS = {
    "identity": Activation(lambda z: z, lambda z, h: jnp.ones_like(z)),
    "logistic": Activation(logistic, lambda z, h: h * (1 - h)),
    "tanh": Activation(jnp.tanh, lambda z, h: 1 - h**2),
    "relu": Activation(jax.nn.relu, lambda z, h: (h > 0).astype(h.dtype)),
    "silu": Activation(lambda z: z * logistic(z), lambda z, h: h + logistic(z) * (1 - h)),
    "softplus": Activation(jax.nn.softplus, lambda z, h: logistic(z)),
}


def get_activation(activation: ActivationLike) -> Activation:
    """The pair for a name, or for an elementwise JAX function, which JAX then differentiates."""
    if callable(activation):
        return Activation(activation, lambda z, h: jax.grad(lambda z: activation(z).sum())(z))
    if not isinstance(activation, str) or activation not in ACTIVATIONS:
        raise SettingError(f"Unknown activation {activation!r}. Use {', '.join(ACTIVATIONS)} or a JAX function.")
    return ACTIVATIONS[activation]
