"""Plain networks from settings: the grid, and the defaults for whatever was left out."""

import math
from dataclasses import dataclass
from typing import Any

from jaxnn.core.engine.solvers import Dials, Solver
from jaxnn.core.network import Network
from jaxnn.errors import LimitError, SettingError
from jaxnn.fitting.sample import Sample, default_loss
from jaxnn.fitting.settings import IN_GRID, Settings, values_of

MOST_CANDIDATES = 100_000
LARGE = 50_000  # rows, above which mini-batches reach a good fit sooner than L-BFGS
BATCH_SIZE = 256
LEARNING_RATES = {"rprop": 0.1, "adam": 0.005, "gd": 0.1}
LINEAR_DECAYS = [float(f"{digit}e{power}") for power in range(-5, 1) for digit in (1, 3)] + [10.0]


@dataclass(frozen=True, eq=False)
class Candidate:
    """One way to train, which is tried from `restarts` starts in every fold."""

    network: Network
    solver: Solver
    dials: Dials
    settings: Settings  # the same, in the user's words
    restarts: int = 1
    combine: str = "average"
    init: Any = "fan_in"  # or a function of (network, noise, training rows)
    dtype: str = "float32"
    scale: bool = True
    validation: Any = None
    limit: str | None = None  # with `log_response`, as `learn_encoding` takes them
    log_response: bool = False
    snapshots: int = 0  # of the weights, evenly through training, each of which is then a result of its own


def full_grid(settings: Settings, sample: Sample) -> dict[str, list[Any]]:
    """The user's grid, with a small search added for `hidden` and `decay` if they were left out."""
    grid, rows = dict(settings.get("grid", {})), len(sample.y)
    if not values_of(settings, "hidden"):
        depths = {len(one) for one in values_of(settings, "activation") if isinstance(one, tuple)}
        widths = (3, 10) if rows < 500 else (3, 10, 25) if rows < 5000 else (10, 30)
        grid["hidden"] = [(width,) * max(depths, default=1) for width in widths]
    if not values_of(settings, "decay"):
        decays = [1e-5, 1e-4, 1e-3, 1e-2, 1e-1] if rows < 5000 else [1e-6, 1e-5, 1e-4, 1e-3]
        grid["decay"] = LINEAR_DECAYS if values_of(settings, "hidden") == [()] else decays
    if (count := math.prod(map(len, grid.values()))) > MOST_CANDIDATES:
        raise LimitError(f"The grid has {count:,} candidates, and the limit is {MOST_CANDIDATES:,}. Use a coarser one.")
    return grid


def plain_candidates(settings: Settings, combinations: list[Settings], sample: Sample) -> list[Candidate]:
    """A candidate for each combination of the grid's settings."""
    candidates = [plain_candidate(settings | combination, sample) for combination in combinations]
    for name, reason in (
        ("learning_rate", 'L-BFGS and optax transformations set their own. Use solver="adam", "gd" or "rprop"'),
        ("activation", "a linear model has no hidden layer"),
        ("shortcuts", "a linear model has no layer to skip"),
    ):
        if any(values_of(settings, name)) and not any(name in candidate.settings for candidate in candidates):
            raise SettingError(f"{name} cannot apply: {reason}. Or leave {name} out.")
    return candidates


def linear_baseline(settings: Settings, sample: Sample) -> list[Candidate]:
    """The penalized linear model with the same loss, at each of a range of decays."""
    shared = {name: settings[name] for name in ("scale", "dtype") if name in settings}
    decays = LINEAR_DECAYS if len(sample.y) <= LARGE else LINEAR_DECAYS[:6:2]
    fixed = {
        "hidden": (),
        "loss": sample.scorer.loss,
        "tolerance": 1e-4,
        "max_steps": 300 if len(sample.y) <= LARGE else 60,
    }
    return [plain_candidate(shared | fixed | {"decay": decay}, sample) for decay in decays]


def plain_candidate(given: Settings, sample: Sample) -> Candidate:
    response = sample.design.response
    s = _defaults(given, sample) | {name: given[name] for name in IN_GRID if given.get(name) is not None}
    network = Network(
        (len(sample.design.inputs), *s["hidden"], response.outputs),
        s["activation"],
        s["loss"],
        s["penalty"],
        s["shortcuts"] and bool(s["hidden"]),
        "softmax" if response.classes and s["loss"] != "cross_entropy" else "identity",
    )
    # A batch that holds the whole table is no mini-batch, but must still be one that the solver could take.
    solver = Solver(s["solver"], s["batch_size"])
    solver = solver if (solver.batch_size or math.inf) < len(sample.y) else Solver(s["solver"])
    dials = Dials(s["decay"], s["learning_rate"] or 0.0, s["tolerance"], s["max_steps"])
    idle = {"activation", "shortcuts"} if not s["hidden"] else set()
    idle |= set() if s["solver"] in LEARNING_RATES else {"learning_rate"}
    used = {name: s[name] for name in IN_GRID if s.get(name) is not None and name not in idle}
    options: Settings = {name: s.get(name) for name in ("restarts", "combine", "init", "dtype", "validation")}
    return Candidate(network, solver, dials, used, scale=given.get("scale", True), **options)


def _defaults(given: Settings, sample: Sample) -> Settings:
    rows, is_linear = len(sample.y), not given["hidden"]
    wants_adam = given.get("learning_rate") or given.get("batch_size") or (rows > LARGE and not is_linear)
    solver = given.get("solver", "adam" if wants_adam else "lbfgs")
    takes_batches = solver not in ("lbfgs", "rprop", "gd") and rows > 4 * BATCH_SIZE and "batch_size" not in given
    batch_size = BATCH_SIZE if takes_batches else given.get("batch_size")
    # Numbers often have less noise than classes, and then repay a closer fit.
    full_batch_steps = {"lbfgs": 200 if sample.design.response.classes else 400, "rprop": 1000}
    steps = full_batch_steps.get(solver, max(3000, min(10 * rows // (batch_size or rows), 100_000)))
    return {
        "activation": "logistic",
        "loss": default_loss(sample.design.response),
        "solver": solver,
        # A linear model has one minimum, which is cheap to find exactly.
        "max_steps": max(steps, 1000) if is_linear else steps,
        "tolerance": 1e-7 if is_linear and solver == "lbfgs" else 1e-4,
        "learning_rate": LEARNING_RATES.get(solver),
        "batch_size": batch_size,
        "init": "fan_in",
        "dtype": "float32",
        "penalty": "l2",
        "shortcuts": False,
        "restarts": 1 if is_linear else 5 if rows <= LARGE else 2,
        "combine": "average",
    }
