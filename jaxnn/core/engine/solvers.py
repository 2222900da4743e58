"""The solvers. Each is an optax transformation, built from a lane's own traced settings."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import optax
from jax import Array

from jaxnn.core.engine.adamw import Restraints, adamw
from jaxnn.core.engine.lbfgs import lbfgs
from jaxnn.core.engine.rprop import rprop
from jaxnn.errors import SettingError

AVERAGED_STEPS = 33
SOLVERS: dict[str, Any] = {
    "lbfgs": lambda dials, **options: lbfgs(**options),
    "rprop": lambda dials, **options: rprop(dials.learning_rate, **options),
    "adam": lambda dials, **options: optax.adam(dials.learning_rate, **options),
    "gd": lambda dials, **options: optax.sgd(dials.learning_rate, **options),
}


class Dials(NamedTuple):
    """The settings in which lanes may differ. They are traced, so changing one compiles nothing."""

    decay: Any = 0.0
    learning_rate: Any = 0.1  # for Rprop, the first step size
    tolerance: Any = 1e-4
    max_steps: Any = 500
    seed: Any = 0  # of the order of mini-batches, and of dropout
    restraints: Restraints | None = None  # for `AdamW`


@dataclass(frozen=True)
class Solver:
    """How to minimise. Static and hashable.

    Args:
        method: "lbfgs", "rprop", "adam", "gd", or an optax transformation. It sees the weights as one vector.
        batch_size: The rows in a mini-batch. With None, every step uses all rows.
        options: (keyword, value) pairs for a named method's function, such as `("variant", "sag")` for Rprop.
    """

    method: str | optax.GradientTransformation = "lbfgs"
    batch_size: int | None = None
    options: tuple[tuple[str, Any], ...] = ()

    def __post_init__(self) -> None:
        named = isinstance(self.method, str) and self.method in SOLVERS
        if not named and not isinstance(self.method, optax.GradientTransformation):
            raise SettingError(f"Unknown solver {self.method!r}. Use {', '.join(SOLVERS)} or an optax transformation.")
        if self.batch_size is not None and self.method in ("lbfgs", "rprop"):
            raise SettingError(
                f'batch_size cannot apply to solver="{self.method}", which needs all rows at each step. '
                'Use solver="adam", or leave batch_size out.'
            )

    @property
    def searches(self) -> bool:
        """Whether it tries points that it may reject, so that the answer is the lowest point and not the last."""
        return self.method == "lbfgs"

    def answer(self, so_far: Array, trial: Array, steps: Array) -> Array:
        """The lane's answer once `trial` has been accepted."""
        return trial

    def transformation(self, dials: Dials) -> optax.GradientTransformationExtraArgs:
        if isinstance(self.method, str):
            return optax.with_extra_args_support(SOLVERS[self.method](dials, **dict(self.options)))
        return optax.with_extra_args_support(self.method)


@dataclass(frozen=True)
class AdamW(Solver):
    """The automatic model's solver, for a network with this `layout`. Its answer is a moving average of its points."""

    method: str = "adam"
    layout: tuple[tuple[str, int], ...] = ()

    def answer(self, so_far: Array, trial: Array, steps: Array) -> Array:
        return so_far + (trial - so_far) / jnp.minimum(steps, AVERAGED_STEPS).astype(trial.dtype)

    def transformation(self, dials: Dials) -> optax.GradientTransformationExtraArgs:
        restraints = dials.restraints or Restraints()
        return optax.with_extra_args_support(adamw(dials.learning_rate, dials.max_steps, restraints, self.layout))
