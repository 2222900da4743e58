"""The plain multilayer perceptron, as the lecture has it: dense layers, weight decay, and several restarts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from jaxnn.core.layers import ActivationLike
from jaxnn.core.network import Network, init_from_noise
from jaxnn.core.optim.solver import Dials, Solver
from jaxnn.families import Family
from jaxnn.features.dataset import Dataset
from jaxnn.features.layout import Layout
from jaxnn.features.preprocessor import Clipping
from jaxnn.learners.base import (
    FoldData,
    Job,
    Learner,
    Preprocessing,
    default_layout,
    with_intercept,
    with_monotone_constraints,
)

if TYPE_CHECKING:
    import optax

MANY_ROWS = 50_000  # above which mini-batches reach a good fit sooner than L-BFGS
BATCH_SIZE = 256
LEARNING_RATES = {"rprop": 0.1, "adam": 0.005, "gd": 0.1}


@dataclass(frozen=True, kw_only=True)
class MLP(Learner):
    """A network of dense layers. Down to `validation`, its fields are the settings of `fit` with the same names."""

    name: str = "mlp"
    hidden: tuple[int, ...]
    decay: float
    activation: ActivationLike | Sequence[ActivationLike] = "logistic"
    loss: Family | None = None  # None for the dataset's
    solver: "str | optax.GradientTransformation" = "lbfgs"
    max_steps: int = 200
    tolerance: float = 1e-4
    learning_rate: float | None = None
    batch_size: int | None = None
    init: str = "fan_in"
    dtype: str = "float32"
    penalty: str = "l2"
    shortcuts: bool = False
    validation: float | Dataset | None = None

    is_exact: bool = False  # whether outliers enter as they are, and predictions may fall below the response's floor
    max_one_hot: int = 0  # columns for one category; 0 for the default
    clipping: Clipping | None = None
    logs_response: bool = False
    logs_sizes: bool = False  # whether skewed predictors that are never negative enter by their logarithms
    tested_columns: tuple[str, ...] = ()

    @classmethod
    def from_settings(cls, dataset: Dataset, **given: object) -> Self:
        """The learner with the settings that were given, and defaults for the others that suit the dataset."""
        rows = len(dataset)
        is_linear = not given["hidden"]
        wants_adam = given.get("learning_rate") or given.get("batch_size") or (rows > MANY_ROWS and not is_linear)
        solver = given.get("solver") or ("adam" if wants_adam else "lbfgs")
        takes_batches = solver not in ("lbfgs", "rprop", "gd") and rows > 4 * BATCH_SIZE
        batch_size = given.get("batch_size", BATCH_SIZE if takes_batches else None)
        defaults = cls(
            hidden=(),
            decay=0.0,
            solver=solver,  # type: ignore[arg-type]
            max_steps=_default_steps(dataset, solver, batch_size),  # type: ignore[arg-type]
            learning_rate=LEARNING_RATES.get(solver) if isinstance(solver, str) else None,
            batch_size=batch_size,  # type: ignore[arg-type]
            restarts=5 if rows <= MANY_ROWS else 2,
            is_exact=is_linear or not dataset.is_scaled,
        )
        if is_linear:  # it has one minimum, which is cheap to find exactly
            tolerance = 1e-7 if solver == "lbfgs" else defaults.tolerance
            defaults = replace(defaults, max_steps=max(defaults.max_steps, 1000), tolerance=tolerance, restarts=1)
        return replace(defaults, **given)  # type: ignore[arg-type]

    @property
    def idle_settings(self) -> set[str]:
        """The settings that have no effect on this learner."""
        idle = set() if self.hidden else {"activation", "shortcuts"}
        if not isinstance(self.solver, str) or self.solver not in LEARNING_RATES:
            idle.add("learning_rate")
        return idle

    def layout(self, dataset: Dataset) -> Layout:
        return default_layout(dataset, self.max_one_hot, self.is_exact, self.logs_sizes)

    def job(self, dataset: Dataset) -> Job:
        family = dataset.family if self.loss is None else self.loss
        if not self.hidden:
            family = family.simplest()
        layout = self.layout(dataset)
        preprocessing = Preprocessing(
            layout,
            family,
            self.dtype,
            clipping=self.clipping,
            logs_response=self.logs_response,
            has_floor=not self.is_exact,
            tested_columns=self.tested_columns,
            validation=self.validation,
        )
        network = Network(
            sizes=(len(layout), *self.hidden, family.outputs),
            activation=self.activation,
            loss=family,
            penalty=self.penalty,
            shortcuts=bool(self.shortcuts and self.hidden),
        )
        solver = Solver(self.solver, self.batch_size)  # which refuses a batch size that the method cannot take
        if self.batch_size and self.batch_size >= len(dataset):
            solver = Solver(self.solver)
        hyperparameters = Dials(self.decay, self.learning_rate or 0.0, self.tolerance, self.max_steps)
        return Job(
            preprocessing, with_monotone_constraints(network, layout, dataset.predictors), solver, hyperparameters
        )

    def initialize(self, network: Network, noise: np.ndarray, dataset: Dataset, fold: FoldData) -> np.ndarray:
        return with_intercept(network, np.array(init_from_noise(network, noise, self.init)), fold)


def _default_steps(dataset: Dataset, solver: object, batch_size: int | None) -> int:
    if solver == "lbfgs":  # numbers often have less noise than classes, and then repay a closer fit
        return 200 if dataset.design.response.classes else 400
    if solver == "rprop":
        return 1000
    epochs = 10
    return int(np.clip(epochs * len(dataset) // (batch_size or len(dataset)), 3000, 100_000))
