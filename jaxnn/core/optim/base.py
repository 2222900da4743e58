"""The form of a solver. It is optax's, whose import would add a tenth of a second to every first fit."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

from jax import Array

if TYPE_CHECKING:
    import optax


State = TypeVar("State")


class Transformation(NamedTuple, Generic[State]):
    """`update(gradient, state, point, **more)` gives the move and the next state. It ignores what it does not need."""

    init: Callable[[Array], State]
    update: Callable[..., tuple[Array, State]]

    def for_optax(self) -> "optax.GradientTransformationExtraArgs":
        import optax

        return optax.GradientTransformationExtraArgs(*self)  # type: ignore[arg-type]


def from_optax(method: "str | optax.GradientTransformation", *arguments: Array, **options: object) -> Transformation:
    """A transformation of optax's, or the one that its function of this name makes."""
    import optax

    made = getattr(optax, method)(*arguments, **options) if isinstance(method, str) else method
    return Transformation(*optax.with_extra_args_support(made))  # type: ignore[arg-type]


def is_from_optax(method: object) -> bool:
    import optax

    return isinstance(method, optax.GradientTransformation)
