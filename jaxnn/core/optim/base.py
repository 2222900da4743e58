"""The interface of an optimizer, and the adapters between it and optax.

jaxnn's own optimizers have optax's (init, update) form, but work on flat parameters, since each array that a loop
carries costs time. optax is imported only where it is used: it would add a tenth of a second to every first fit.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxnn._utils import arrays
from jaxnn.core.layers import Role
from jaxnn.core.network import Network, flatten, unflatten
from jaxnn.core.types import Params

if TYPE_CHECKING:
    import optax


State = TypeVar("State")


class Transformation(NamedTuple, Generic[State]):
    """An optimizer of flat parameters.

    `update(gradient, state, params, value=, grad=, value_fn=)` returns the update to add, and the next state.
    """

    init: Callable[[Array], State]
    update: Callable[..., tuple[Array, State]]


class FlatLayout(NamedTuple):
    """How the vector that an optimizer moves corresponds to a network's parameters."""

    net: Network
    positions: arrays.Array | None = None  # under a weight map, of the free values among the flat parameters

    def to_pytree(self, vector: Array) -> Params:
        """Under a weight map, each free value stands at the first weight that takes it, and all others are 0."""
        if self.positions is not None:
            vector = jnp.zeros(self.net.weight_count, vector.dtype).at[self.positions].set(vector)
        return unflatten(self.net, vector)

    def to_vector(self, params: Params) -> Array:
        flat = jnp.asarray(flatten(params))
        return flat if self.positions is None else flat[self.positions]

    def has(self, role: Role) -> bool:
        return any(own is role and size for own, size in self.net.roles)

    def mask(self, role: Role) -> arrays.Array:
        """Whether each entry of the vector has this role. In NumPy if it can be, since XLA folds constants slowly."""
        mask = np.repeat([own is role for own, _ in self.net.roles], [size for _, size in self.net.roles])
        return mask if self.positions is None else jnp.asarray(mask)[self.positions]


def is_optax(method: object) -> bool:
    import optax

    return isinstance(method, optax.GradientTransformation)


def named_optax(name: str, learning_rate: Array, **options: object) -> Transformation:
    """The optimizer `optax.<name>`. It must be elementwise, since it gets flat parameters."""
    import optax

    return Transformation(*optax.with_extra_args_support(getattr(optax, name)(learning_rate, **options)))  # type: ignore[arg-type]


def from_optax(optimizer: "optax.GradientTransformation", layout: FlatLayout) -> Transformation:
    """Adapts a user's optax optimizer, which sees the parameter pytree. It cannot move the network's constants."""
    import optax

    wrapped = optax.with_extra_args_support(optimizer)

    def update(
        gradient: Array, state: Any, flat: Array, *, value: Array, value_fn: Callable[[Array], Array], **_: object
    ) -> tuple[Array, Any]:
        params = layout.to_pytree(flat)
        gradients = layout.to_pytree(gradient)
        updates, state = wrapped.update(
            gradients, state, params, value=value, grad=gradients, value_fn=lambda at: value_fn(layout.to_vector(at))
        )
        jax.tree.map(check_same_shape, params, updates)
        flat_update = layout.to_vector(updates)  # type: ignore[arg-type]
        if layout.has(Role.CONSTANT):  # their gradient is 0, but weight decay or noise would move them
            flat_update = jnp.where(layout.mask(Role.CONSTANT), 0, flat_update)
        return flat_update, state

    return Transformation(lambda flat: wrapped.init(layout.to_pytree(flat)), update)


def to_optax(transformation: Transformation) -> "optax.GradientTransformationExtraArgs":
    """Adapts one of jaxnn's optimizers to optax, so that it takes any pytree and can be chained."""
    import optax

    def update(gradients: Any, state: Any, params: Any = None, **extra: object) -> tuple[Any, Any]:
        gradient, unravel = ravel_pytree(gradients)
        flat = None if params is None else ravel_pytree(params)[0]
        flat_update, state = transformation.update(gradient, state, flat, **extra)
        return unravel(flat_update), state

    return optax.GradientTransformationExtraArgs(lambda params: transformation.init(ravel_pytree(params)[0]), update)  # type: ignore[arg-type]


def check_same_shape(expected: Array, given: Array) -> None:
    if jnp.shape(given) != jnp.shape(expected):
        raise ValueError(f"it gives an array of shape {jnp.shape(given)} for one of shape {jnp.shape(expected)}")
