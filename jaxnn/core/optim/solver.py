"""Solvers, their traced hyperparameters, and their stopping rules.

A `Solver` is static. For each lane it builds an optimizer from that lane's `Dials`, and names the rule that stops it.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, TypeAlias, TypeVar

import jax.numpy as jnp
from jax import Array

from jaxnn._utils.validation import methods_suggest_keywords, refuse, whole_number
from jaxnn.core.layers import Role
from jaxnn.core.optim.adamw import Regularization, adamw
from jaxnn.core.optim.base import FlatLayout, Transformation, from_optax, is_optax, named_optax
from jaxnn.core.optim.fista import fista
from jaxnn.core.optim.lbfgs import flat_lbfgs, rounding_error
from jaxnn.core.optim.rprop import flat_rprop
from jaxnn.core.types import Status, Termination
from jaxnn.errors import SettingError

if TYPE_CHECKING:
    import optax


LINE_SEARCH_PATIENCE = 20  # steps without progress after which a line search has reached the limit of its precision
EPOCH_PATIENCE = 10  # epochs without progress after which mini-batches stop
MIN_EPOCH_STEPS = 25  # fewer would leave the running mean of the objective too noisy
DIVERGENCE_FACTOR = 100  # a lane that ends this many times above its start has diverged, even if it is still finite
RECENCY = 15  # `AdamW` averages the parameters of about the last 1/15 of its steps

Value = TypeVar("Value")
SOLVERS: dict[str, Callable[..., Transformation]] = {
    "lbfgs": lambda learning_rate, **options: flat_lbfgs(**options),
    "rprop": flat_rprop,
    "adam": partial(named_optax, "adam"),
    "gd": partial(named_optax, "sgd"),
}


class Dials(NamedTuple, Generic[Value]):
    """The traced hyperparameters, in which networks that train together may differ. A new value compiles nothing.

    `train` and `train_batch` take them as keywords.

    Args:
        decay: The weight of the penalty.
        learning_rate: For "adam" and "gd"; for "rprop", the first step size.
        tolerance: The largest absolute gradient at which a network has converged.
        max_steps: The most evaluations of the objective and its gradient.
        seed: The seed of the order of mini-batches, and of dropout.
        regularization: A `Regularization`, for the solver `AdamW`.

    Examples:
        >>> core.Dials(decay=0.01).max_steps
        500
    """

    decay: Value = 0.0  # type: ignore[assignment]
    learning_rate: Value = 0.1  # type: ignore[assignment]
    tolerance: Value = 1e-4  # type: ignore[assignment]
    max_steps: Value = 500  # type: ignore[assignment]
    seed: Value = 0  # type: ignore[assignment]
    regularization: Regularization | None = None


@methods_suggest_keywords
@dataclass(frozen=True)
class Solver:
    """An optimization method, with its batch size and options. Static and hashable.

    Args:
        method: "lbfgs", "rprop", "adam", "gd", or an optax transformation. The latter sees the parameter pytree.
        batch_size: The rows in a mini-batch. With None, every step uses all rows.
        options: (keyword, value) pairs for a named method's function, such as `("variant", "sag")` for Rprop.

    Examples:
        >>> solver = core.Solver("gd", batch_size=32, options=(("momentum", 0.9),))
    """

    takes_regularization: ClassVar[bool] = False
    adds_penalty: ClassVar[bool] = True  # `decay` times the network's penalty

    method: "str | optax.GradientTransformation" = "lbfgs"
    batch_size: int | None = None
    options: tuple[tuple[str, object], ...] = ()

    def __post_init__(self) -> None:
        named = isinstance(self.method, str) and self.method in SOLVERS
        if not named and not is_optax(self.method):
            raise SettingError(f"Unknown solver {self.method!r}. Use {', '.join(SOLVERS)} or an optax transformation.")
        if self.batch_size is not None and self.method in ("lbfgs", "rprop"):
            raise SettingError(
                f'batch_size cannot apply to solver="{self.method}", which needs all rows at each step. '
                'Use solver="adam", or leave batch_size out.'
            )

    @property
    def stopping_rule(self) -> "StoppingRule":
        if self.batch_size:
            return mean_plateaus
        if self.method == "lbfgs":
            return line_search_stalls
        return small_gradient

    def hyperparameters(self, settings: dict[str, Any]) -> Dials:
        """A user's settings, checked against this solver and with its defaults."""
        regularization = settings.get("regularization")
        if regularization is None:
            regularization = Regularization() if self.takes_regularization else None
        elif not isinstance(regularization, Regularization):
            raise refuse("regularization", regularization, "a core.Regularization")
        elif not self.takes_regularization:
            raise SettingError("regularization applies only to solver=core.AdamW(). For other solvers, use decay.")
        return Dials(**settings | {"regularization": regularization})

    def running_result(self, so_far: Array, trial: Array, steps: Array) -> Array:
        """The parameters that the lane would end with, once `trial` has been accepted."""
        return trial

    def transformation(self, hyperparameters: Dials[Array], layout: FlatLayout) -> Transformation:
        """The optimizer of one lane."""
        if isinstance(self.method, str):
            return SOLVERS[self.method](hyperparameters.learning_rate, **dict(self.options))
        return from_optax(self.method, layout)


SolverLike: TypeAlias = "str | optax.GradientTransformation | Solver"


def as_solver(solver: SolverLike) -> Solver:
    return solver if isinstance(solver, Solver) else Solver(solver)


@methods_suggest_keywords
@dataclass(frozen=True)
class AdamW(Solver):
    """The automatic model's solver: AdamW on mini-batches (Loshchilov and Hutter 2019), for any network.

    The learning rate rises to `learning_rate` in the first 4% of `max_steps`, and then falls linearly to zero. Decays
    and dropout come from `regularization=`. The result is a polynomial-decay average of the parameters (Shamir and
    Zhang 2013).

    Args:
        batch_size: The rows in a mini-batch.

    Examples:
        >>> net = core.EmbeddedNetwork((1, 16, 1), embedded=[0])
        >>> x = np.linspace(-2, 2, 100)[:, None]
        >>> params = core.init(net, jax.random.key(0))
        >>> trained = core.train(net, params, x, np.sign(x), solver=core.AdamW(batch_size=32), learning_rate=0.02)
        >>> bool(trained.objective < 0.02)
        True
    """

    takes_regularization = True
    with_muon: ClassVar[bool] = False
    method: str = field(default="adam", init=False)
    batch_size: int = 64
    options: tuple[tuple[str, object], ...] = field(default=(), init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "batch_size", whole_number("batch_size", self.batch_size))

    def running_result(self, so_far: Array, trial: Array, steps: Array) -> Array:
        return so_far + (trial - so_far) * (RECENCY + 1) / (RECENCY + steps.astype(trial.dtype))

    def transformation(self, hyperparameters: Dials[Array], layout: FlatLayout) -> Transformation:
        regularization = hyperparameters.regularization or Regularization()
        return adamw(hyperparameters.learning_rate, hyperparameters.max_steps, regularization, layout, self.with_muon)


@dataclass(frozen=True)
class DeepSolver(AdamW):
    """`AdamW` with only its decoupled decays, which saves two passes in each step."""

    adds_penalty = False


@dataclass(frozen=True)
class Muon(DeepSolver):
    """The same, but the hidden layers' weights take Muon's direction."""

    with_muon = True


@dataclass(frozen=True)
class Lasso(Solver):
    """FISTA on all rows, for a linear network. `Regularization.sparsity` is the weight of its penalty on Σ|w|."""

    takes_regularization = True
    method: str = "gd"

    def transformation(self, hyperparameters: Dials[Array], layout: FlatLayout) -> Transformation:
        regularization = hyperparameters.regularization or Regularization()
        return fista(jnp.asarray(regularization.sparsity), layout.mask(Role.WEIGHT))


class Progress(NamedTuple):
    """What the stopping rules remember of a lane."""

    termination: Termination[Array]
    first: Array  # the objective at the start
    best: Array  # the lowest objective so far
    since_best: Array  # steps since then


class Evaluation(NamedTuple):
    """The objective and its gradient at a step's trial parameters, and the settings to judge them by."""

    value: Array
    gradient: Array
    tolerance: Array
    epoch: Array | int  # the steps in which all rows are seen


class Verdict(NamedTuple):
    """A stopping rule's judgement of one step."""

    accepts: Array  # whether the trial parameters enter the lane's result
    converged: Array
    objective: Array
    largest_gradient: Array
    best: Array
    since_best: Array


StoppingRule: TypeAlias = Callable[[Progress, Evaluation], Verdict]


def small_gradient(progress: Progress, evaluation: Evaluation) -> Verdict:
    """The rule for full batches: stop once no derivative is larger than the tolerance."""
    largest = jnp.abs(evaluation.gradient).max()
    return Verdict(
        jnp.bool(True), largest <= evaluation.tolerance, evaluation.value, largest, progress.best, progress.since_best
    )


def line_search_stalls(progress: Progress, evaluation: Evaluation) -> Verdict:
    """The rule for L-BFGS: keep the best parameters, and stop once their gradient is small or no better are found."""
    margin = rounding_error(evaluation.value)
    accepts = jnp.isfinite(evaluation.value) & (evaluation.value <= progress.best + margin)
    largest = jnp.abs(evaluation.gradient).max()
    best, since_best = _track_best(progress, evaluation.value, margin)
    converged = (accepts & (largest <= evaluation.tolerance)) | (since_best >= LINE_SEARCH_PATIENCE)
    return Verdict(accepts, converged, evaluation.value, largest, best, since_best)


def mean_plateaus(progress: Progress, evaluation: Evaluation) -> Verdict:
    """The rule for mini-batches, whose gradient is noisy: stop once the objective's running mean stops falling."""
    termination = progress.termination
    epoch = jnp.maximum(evaluation.epoch, MIN_EPOCH_STEPS)
    span = jnp.minimum(termination.steps + 1, epoch).astype(evaluation.value.dtype)
    mean = jnp.where(
        termination.steps == 0,
        evaluation.value,
        termination.objective + (evaluation.value - termination.objective) / span,
    )
    best, since_best = _track_best(progress, mean, evaluation.tolerance)
    converged = (evaluation.tolerance > 0) & (since_best >= EPOCH_PATIENCE * epoch)
    return Verdict(jnp.bool(True), converged, mean, termination.largest_gradient, best, since_best)


def _track_best(progress: Progress, value: Array, margin: Array) -> tuple[Array, Array]:
    improves = value < progress.best - margin
    return jnp.where(improves, value, progress.best), jnp.where(improves, 0, progress.since_best + 1)


def update_progress(
    rule: StoppingRule, progress: Progress, evaluation: Evaluation, max_steps: Array
) -> tuple[Progress, Array]:
    """The lane's progress after one more step, and whether it accepts the trial. A finished lane is unchanged."""
    termination = progress.termination
    verdict = rule(progress, evaluation)
    running = termination.status == Status.RUNNING
    accepts = running & verdict.accepts
    steps = termination.steps + 1
    first = jnp.where(steps == 1, evaluation.value, progress.first)
    objective = jnp.where(accepts, verdict.objective, termination.objective)

    ends = verdict.converged | (steps >= max_steps)
    blew_up = objective - first > DIVERGENCE_FACTOR * (jnp.abs(first) + 1)
    status = jnp.where(verdict.converged, Status.CONVERGED, Status.OUT_OF_STEPS)
    status = jnp.where(ends, status, Status.RUNNING)
    status = jnp.where(~jnp.isfinite(objective) | (ends & blew_up), Status.DIVERGED, status)
    termination = Termination(
        objective=objective,
        steps=jnp.where(running, steps, termination.steps),
        status=jnp.where(running, status, termination.status).astype(jnp.int32),
        largest_gradient=jnp.where(accepts, verdict.largest_gradient, termination.largest_gradient),
    )
    return Progress(termination, first, verdict.best, verdict.since_best), accepts
