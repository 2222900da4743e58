"""A candidate is one way to train. Plain ones come from settings, with defaults for whatever was left out."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Protocol, TypeVar

import numpy as np

from jaxnn.core.network import Network
from jaxnn.core.optim.solver import Dials, Solver
from jaxnn.core.types import Rows
from jaxnn.families import Family
from jaxnn.features.dataset import Dataset
from jaxnn.features.layout import Layout
from jaxnn.learners.base import Preparation, constrained
from jaxnn.selection.settings import ABOUT, Settings
from jaxnn.selection.setup import Sample

Value = TypeVar("Value")

MANY_ROWS = 50_000  # above which mini-batches reach a good fit sooner than L-BFGS
BATCH_SIZE = 256
LEARNING_RATES = {"rprop": 0.1, "adam": 0.005, "gd": 0.1}
LINEAR_DECAYS = [float(f"{digit}e{power}") for power in range(-5, 1) for digit in (1, 3)] + [10.0]


class Start(Protocol):
    """Turns noise into a start that suits the training rows."""

    @property
    def name(self) -> str: ...

    def __call__(self, net: Network, noise: np.ndarray, rows: Rows[np.ndarray]) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class Candidate:
    """One way to train, which is tried from `restarts` starts in every fold."""

    network: Network
    solver: Solver
    hyperparameters: Dials[float]
    preparation: Preparation
    words: Mapping[str, object]  # the same, as a summary says it
    restarts: int = 1
    combine: str = "average"
    init: str | Start = "fan_in"
    snapshots: int = 0  # of its points, evenly through training, each of which is then an entry of its own


def linear_baseline(settings: Settings, sample: Sample) -> list[Candidate]:
    """The penalized linear model with the same loss, at each of a range of decays."""
    is_long = len(sample) > MANY_ROWS
    decays = LINEAR_DECAYS[:6:2] if is_long else LINEAR_DECAYS
    linear = Settings(
        hidden=(),
        loss=sample.family,
        tolerance=1e-4,
        max_steps=60 if is_long else 300,
        scale=settings.scale,
        dtype=settings.dtype,
    )
    return [plain_candidate(replace(linear, decay=decay), sample) for decay in decays]


def plain_candidate(
    given: Settings,
    sample: Sample,
    watched: float | Dataset | None = None,
    has_full_batches: bool = False,
    is_exact: bool = False,
    layout: Layout | None = None,
) -> Candidate:
    """`given` has `hidden` and `decay`, and `watched` is its `validation`, with a table already read.

    An exact candidate takes wild cells as they are, and may predict below the response's floor.
    """
    settings = _with_defaults(given, sample, has_full_batches)
    loss = _known(settings.loss)
    family = loss if isinstance(loss, Family) else sample.families[loss]
    if not settings.widths:
        family = family.simplest()
    if layout is None:
        layout = sample.exact_layout if is_exact else sample.layout
    network = Network(
        sizes=(len(layout), *settings.widths, family.outputs),
        activation=_known(settings.activation),
        loss=family,
        penalty=_known(settings.penalty),
        shortcuts=bool(settings.shortcuts and settings.widths),
    )
    solver = Solver(_known(settings.solver), settings.batch_size)
    # A batch that holds the whole table is no mini-batch, but must still be one that the solver could take.
    if solver.batch_size and solver.batch_size >= len(sample):
        solver = Solver(solver.method)
    hyperparameters = Dials(
        decay=_known(settings.decay),
        learning_rate=settings.learning_rate or 0.0,
        tolerance=_known(settings.tolerance),
        max_steps=_known(settings.max_steps),
    )
    is_scaled = settings.scale is not False
    preparation = Preparation(
        layout=layout,
        family=family,
        dtype=str(settings.dtype),
        is_scaled=is_scaled,
        has_floor=not is_exact,
        watched=watched,
    )
    return Candidate(
        constrained(network, layout, sample.dataset.predictors),
        solver,
        hyperparameters,
        preparation,
        words=_in_effect(settings),
        restarts=_known(settings.restarts),
        combine=_known(settings.combine),
        init=_known(settings.init),
    )


def _known(value: Value | None) -> Value:
    assert value is not None, "every setting of a candidate has a default"
    return value


def _in_effect(settings: Settings) -> dict[str, object]:
    idle = set() if settings.widths else {"activation", "shortcuts"}
    if settings.solver not in LEARNING_RATES:
        idle.add("learning_rate")
    return {name: value for name, value in settings.given().items() if ABOUT[name].in_grid and name not in idle}


def _with_defaults(given: Settings, sample: Sample, has_full_batches: bool) -> Settings:
    rows = len(sample)
    has_classes = bool(sample.design.response.classes)
    is_linear = not given.widths
    wants_adam = given.learning_rate or given.batch_size or (rows > MANY_ROWS and not is_linear)
    solver = given.solver or ("adam" if wants_adam else "lbfgs")
    batch_size = given.batch_size
    if batch_size is None and not has_full_batches and solver not in ("lbfgs", "rprop", "gd") and rows > 4 * BATCH_SIZE:
        batch_size = BATCH_SIZE

    if solver == "lbfgs":
        steps = 200 if has_classes else 400  # numbers often have less noise, and then repay a closer fit
    elif solver == "rprop":
        steps = 1000
    else:
        steps = int(np.clip(10 * rows // (batch_size or rows), 3000, 100_000))
    defaults = Settings(
        activation="logistic",
        loss=sample.default_loss,
        solver=solver,
        max_steps=steps,
        tolerance=1e-4,
        learning_rate=LEARNING_RATES.get(solver) if isinstance(solver, str) else None,
        batch_size=batch_size,
        init="fan_in",
        dtype="float32",
        penalty="l2",
        shortcuts=False,
        restarts=5 if rows <= MANY_ROWS else 2,
        combine="average",
    )
    if is_linear:  # it has one minimum, which is cheap to find exactly
        tolerance = 1e-7 if solver == "lbfgs" else 1e-4
        defaults = replace(defaults, max_steps=max(steps, 1000), tolerance=tolerance, restarts=1)
    return replace(defaults, **given.given())  # type: ignore[arg-type]
