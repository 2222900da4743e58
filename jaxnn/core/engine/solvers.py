"""The solvers. Each is an optax transformation, built from a lane's own traced settings."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeAlias, TypeVar

import jax.numpy as jnp
from jax import Array

from jaxnn._plumbing.arguments import methods_suggest_keywords
from jaxnn.core.engine import stopping
from jaxnn.core.engine.adamw import Restraints, adamw
from jaxnn.core.engine.lasso import lasso
from jaxnn.core.engine.lbfgs import lbfgs_steps
from jaxnn.core.engine.rprop import rprop_steps
from jaxnn.core.engine.transformation import Transformation, from_optax, is_from_optax
from jaxnn.core.layers import Role
from jaxnn.errors import SettingError

if TYPE_CHECKING:
    import optax

Dial = TypeVar("Dial")
AVERAGED_STEPS = 33
SOLVERS: dict[str, Callable[..., Transformation]] = {
    "lbfgs": lambda learning_rate, **options: lbfgs_steps(**options),
    "rprop": rprop_steps,
    "adam": partial(from_optax, "adam"),
    "gd": partial(from_optax, "sgd"),
}


class Dials(NamedTuple, Generic[Dial]):
    """The settings in which networks that train together may differ. They are traced, so they compile nothing.

    `train` and `train_batch` take them as keywords.

    Args:
        decay: The weight of the penalty.
        learning_rate: For "adam" and "gd"; for "rprop", the first step size.
        tolerance: The largest absolute gradient at which a network has converged.
        max_steps: Evaluations of the objective and its gradient.
        seed: Of the order of mini-batches, and of dropout.
        restraints: For the automatic model's own solver. Leave it out.

    Examples:
        >>> core.Dials(decay=0.01).max_steps
        500
    """

    decay: Dial = 0.0  # type: ignore[assignment]
    learning_rate: Dial = 0.1  # type: ignore[assignment]
    tolerance: Dial = 1e-4  # type: ignore[assignment]
    max_steps: Dial = 500  # type: ignore[assignment]
    seed: Dial = 0  # type: ignore[assignment]
    restraints: Restraints | None = None  # for `AdamW`


@methods_suggest_keywords
@dataclass(frozen=True)
class Solver:
    """How to minimise. Static and hashable.

    Args:
        method: "lbfgs", "rprop", "adam", "gd", or an optax transformation. It sees the weights as one vector.
        batch_size: The rows in a mini-batch. With None, every step uses all rows.
        options: (keyword, value) pairs for a named method's function, such as `("variant", "sag")` for Rprop.

    Examples:
        >>> solver = core.Solver("gd", batch_size=32, options=(("momentum", 0.9),))
    """

    method: "str | optax.GradientTransformation" = "lbfgs"
    batch_size: int | None = None
    options: tuple[tuple[str, object], ...] = ()

    def __post_init__(self) -> None:
        named = isinstance(self.method, str) and self.method in SOLVERS
        if not named and not is_from_optax(self.method):
            raise SettingError(f"Unknown solver {self.method!r}. Use {', '.join(SOLVERS)} or an optax transformation.")
        if self.batch_size is not None and self.method in ("lbfgs", "rprop"):
            raise SettingError(
                f'batch_size cannot apply to solver="{self.method}", which needs all rows at each step. '
                'Use solver="adam", or leave batch_size out.'
            )

    @property
    def stopping_rule(self) -> stopping.Rule:
        if self.batch_size:
            return stopping.level_mean
        if self.method == "lbfgs":
            return stopping.lowest_point
        return stopping.small_gradient

    def answer(self, so_far: Array, trial: Array, steps: Array) -> Array:
        """The lane's answer once `trial` has been accepted."""
        return trial

    def transformation(self, dials: Dials[Array]) -> Transformation:
        if isinstance(self.method, str):
            return SOLVERS[self.method](dials.learning_rate, **dict(self.options))
        return from_optax(self.method)


SolverLike: TypeAlias = "str | optax.GradientTransformation | Solver"


def as_solver(solver: SolverLike) -> Solver:
    return solver if isinstance(solver, Solver) else Solver(solver)


@dataclass(frozen=True)
class AdamW(Solver):
    """The automatic model's solver, for a network with these `roles`. Its answer is a moving average of its points."""

    method: str = "adam"
    roles: tuple[tuple[Role, int], ...] = ()

    def answer(self, so_far: Array, trial: Array, steps: Array) -> Array:
        return so_far + (trial - so_far) / jnp.minimum(steps, AVERAGED_STEPS).astype(trial.dtype)

    def transformation(self, dials: Dials[Array]) -> Transformation:
        restraints = dials.restraints or Restraints()
        return adamw(dials.learning_rate, dials.max_steps, restraints, self.roles)


@dataclass(frozen=True)
class Lasso(Solver):
    """For a linear network with these `roles`, on all rows. The restraint `sparsity` is its penalty on Σ|w|."""

    method: str = "gd"
    roles: tuple[tuple[Role, int], ...] = ()

    def transformation(self, dials: Dials[Array]) -> Transformation:
        restraints = dials.restraints or Restraints()
        return lasso(jnp.asarray(restraints.sparsity), self.roles)
