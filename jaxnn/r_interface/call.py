"""The call: R's arguments in, every repetition trained as a lane of one batch."""

import numbers
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from jax import Array

from jaxnn import core
from jaxnn._plumbing.memory import check_memory
from jaxnn.core.engine.rows import BLOCK
from jaxnn.errors import DataError, JaxnnWarning, SettingError, TrainingError
from jaxnn.r_interface import arguments
from jaxnn.r_interface.columns import learn_columns
from jaxnn.r_interface.lifesign import Lifesign
from jaxnn.r_interface.order import from_core, to_core
from jaxnn.r_interface.repetitions import Repetitions
from jaxnn.r_interface.result import NeuralNet

MOST_STEPS = 2**31 - 1  # what the engine can count


def neuralnet(
    formula: str,
    data: Any,
    hidden: int | Sequence[int] = 1,
    threshold: float = 0.01,
    stepmax: float = 100_000,
    rep: int = 1,
    startweights: Any = None,
    learningrate_limit: Mapping[str, float] | None = None,
    learningrate_factor: Mapping[str, float] | None = None,
    learningrate: float | None = None,
    lifesign: str = "none",
    lifesign_step: int = 1000,
    algorithm: str = "rprop+",
    err_fct: str | Callable[[Array, Array], Array] = "sse",
    act_fct: str | Callable[[Array], Array] = "logistic",
    linear_output: bool = True,
    exclude: Any = None,
    constant_weights: Any = None,
    likelihood: bool = False,
    seed: int = 0,
) -> NeuralNet:
    """Trains networks as R's `neuralnet` does: from the same start weights it takes the same steps.

    Nothing is scaled or penalized. For a tuned and cross-validated model, use `jaxnn.fit`.

    >>> nn = neuralnet("Species ~ .", iris, hidden=[5, 4], linear_output=False, rep=10)
    >>> nn.predict_class(iris, rep="best")

    Args:
        formula: The response is a number, several (`a + b ~ x`), a factor, or a comparison (`y == "yes" ~ x`).
        hidden: The units in each hidden layer. 0 is no hidden layer.
        threshold: Training stops when no derivative of the error is larger than this, in absolute value.
        stepmax: It also stops after this many steps. Such a repetition is kept, and marked in `converged`.
        rep: The number of repetitions, each from its own start.
        startweights: A vector in R's order, repetition after repetition and without the excluded weights; or another
            result's `weights` or `startweights`. By default they are drawn from N(0, 1).
        learningrate_limit: `{"min": 1e-10, "max": 0.1}`, the bounds of Rprop's step sizes.
        learningrate_factor: `{"minus": 0.5, "plus": 1.2}`, by which they shrink and grow.
        learningrate: The rate of `algorithm="backprop"`.
        lifesign: "minimal" prints a line as each repetition ends, and "full" also one every `lifesign_step` steps.
        algorithm: "rprop+", "rprop-", "sag", "slr" or "backprop".
        err_fct: "sse", "ce", or a JAX function of one row's (output, target), whose values are summed.
        act_fct: "logistic", "tanh", another of `jaxnn.fit`'s activations, or an elementwise JAX function.
        linear_output: With False, `act_fct` is applied to the outputs too.
        exclude: Weights that are not trained: their positions in R's order, or rows of (layer, from, to). All count
            from 1, and from = 1 is the intercept.
        constant_weights: The values of the excluded weights, in the order of `exclude`. Any others are zero.
        likelihood: Adds AIC and BIC, which hold where the error is a negative log-likelihood.
        seed: Of the random starts.
    """
    layers, rep = arguments.widths(hidden), arguments.whole("rep", rep)
    stepmax = arguments.whole("stepmax", min(stepmax, MOST_STEPS) if isinstance(stepmax, numbers.Real) else stepmax)
    if not arguments.is_number(threshold) or threshold < 0:
        raise SettingError(f"threshold={threshold!r} cannot be: give a number of at least 0, such as 0.01.")
    lifesign = arguments.choice("lifesign", lifesign, ["none", "minimal", "full"])
    lifesign_step, seed = arguments.whole("lifesign_step", lifesign_step), arguments.whole("seed", seed, 0)
    linear_output, likelihood = arguments.flag("linear_output", linear_output), arguments.flag("likelihood", likelihood)
    solver, rate = arguments.solver(algorithm, learningrate, learningrate_limit, learningrate_factor)

    columns, x, y = learn_columns(formula, data)
    net = arguments.network((x.shape[1], *layers, y.shape[1]), err_fct, act_fct, linear_output)
    if err_fct == "ce" and not np.isin(y, (0, 1)).all():
        raise DataError('err_fct="ce" needs a factor, a comparison, or a response of 0 and 1. For numbers use "sse".')
    _check_size(net, rep, len(x))
    free, constants = arguments.exclusions(net, exclude, constant_weights)
    starts = np.tile(constants, (rep, 1))
    starts[:, free] = arguments.starts(net, startweights, rep, free, seed)

    labels = np.where(free, np.arange(len(free)), core.FIXED)
    lanes = core.train_batch(
        net,
        core.unflatten(net, to_core(net, starts)),
        x,
        y,
        solver=solver,
        weight_map=None if free.all() else core.weight_map(to_core(net, labels), to_core(net, constants)),
        summed=True,
        executor=None if lifesign == "none" else Lifesign(rep, lifesign_step if lifesign == "full" else None),
        learning_rate=rate,
        tolerance=threshold,
        max_steps=stepmax,
    )
    _report_failures(lanes.status, lanes.largest_gradient, stepmax, algorithm)
    repetitions = Repetitions(
        columns,
        net,
        linear_output,
        likelihood,
        rows=len(x),
        free=free,
        starts=starts,
        weights=from_core(net, core.flatten(lanes.params, lane_axes=1)),
        error=lanes.objective,
        reached_threshold=lanes.largest_gradient,
        steps=lanes.steps,
        status=lanes.status,
    )
    return NeuralNet(repetitions, (x, y))


def _check_size(net: core.Network, rep: int, rows: int) -> None:
    # Each repetition's weights are held in about eight copies, and a lane in training adds its own and its activations.
    count = net.weight_count * (8 * rep + 16) + 4 * sum(net.sizes) * min(rows, BLOCK)
    what = f"{rep:,} repetition{'s' * (rep > 1)} of {net.weight_count:,} weights"
    check_memory(8 * count, what, "Give a smaller hidden or rep.")


def _report_failures(status: np.ndarray, reached: np.ndarray, stepmax: int, algorithm: str) -> None:
    diverged, late = status == core.Status.DIVERGED, status == core.Status.OUT_OF_STEPS
    remedy = "lower learningrate" if algorithm == "backprop" else "check that err_fct and act_fct stay finite"
    if diverged.all():
        raise TrainingError(f"Every repetition diverged: its error grew without bound. Scale the columns, or {remedy}.")
    notes = []
    if late.any():
        notes.append(
            f"{late.sum()} of {len(status)} repetitions did not converge within stepmax={stepmax}. Scale the columns, "
            f"raise stepmax, or raise threshold (they ended at up to {reached[late].max():.3g})."
        )
    if diverged.any():
        notes.append(f"{diverged.sum()} of {len(status)} repetitions diverged. Scale the columns, or {remedy}.")
    if notes:
        warnings.warn(f"{' '.join(notes)} They are kept, and marked in `converged`.", JaxnnWarning, stacklevel=3)
