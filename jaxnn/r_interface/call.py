"""The function `neuralnet`, which trains each repetition as a lane of the engine, and its progress lines."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor, Future
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from jaxnn._utils.arrays import Array
from jaxnn._utils.messages import count, warn
from jaxnn._utils.system import check_memory
from jaxnn._utils.validation import is_number, refuse, suggests_keywords, whole_number
from jaxnn.core.constraints import FIXED, weight_map
from jaxnn.core.network import Network
from jaxnn.core.types import Status, Termination
from jaxnn.data.frames import Table
from jaxnn.errors import DataError, TrainingError
from jaxnn.fitted.record import Repetitions
from jaxnn.r_interface import arguments
from jaxnn.r_interface.arguments import from_core, learn_columns, to_core
from jaxnn.r_interface.result import NeuralNet

Result = TypeVar("Result")

STATUS_LABELS: dict[int, str] = {
    Status.CONVERGED: "converged",
    Status.OUT_OF_STEPS: "reached stepmax",
    Status.DIVERGED: "diverged",
}


@suggests_keywords
def neuralnet(
    formula: str,
    data: Table,
    hidden: int | Sequence[int] = 1,
    threshold: float = 0.01,
    stepmax: float = 100_000,
    rep: int = 1,
    startweights: ArrayLike | Sequence[Sequence[np.ndarray]] | None = None,
    learningrate_limit: Mapping[str, float] | None = None,
    learningrate_factor: Mapping[str, float] | None = None,
    learningrate: float | None = None,
    lifesign: str = "none",
    lifesign_step: int = 1000,
    algorithm: str = "rprop+",
    err_fct: str | Callable[[Array, Array], Array] = "sse",
    act_fct: str | Callable[[Array], Array] = "logistic",
    linear_output: bool = True,
    exclude: ArrayLike | None = None,
    constant_weights: ArrayLike | None = None,
    likelihood: bool = False,
    seed: int = 0,
) -> NeuralNet:
    """Trains networks as R's `neuralnet` does: from the same start weights it takes the same steps.

    Nothing is scaled or penalized. For a tuned and cross-validated model, use `jaxnn.fit`.

    Args:
        formula: The response is a number, several (`a + b ~ x`), a factor, or a comparison (`y == "yes" ~ x`).
        data: The table.
        hidden: The units in each hidden layer. 0 is no hidden layer.
        threshold: Training stops when no derivative of the error is larger than this, in absolute value.
        stepmax: It also stops after this many steps. Such a repetition is kept, and marked in `converged`.
        rep: The number of repetitions, each from its own start.
        startweights: A vector in R's order, repetition after repetition and without the excluded weights; or another
            result's `weights` or `startweights`. By default they are drawn from N(0, 1).
        learningrate_limit: `{"min": 1e-10, "max": 0.1}`, the bounds of Rprop's step sizes.
        learningrate_factor: `{"minus": 0.5, "plus": 1.2}`, by which they shrink and grow.
        learningrate: The rate of `algorithm="backprop"`.
        lifesign: "minimal" prints a line as each repetition ends, and "full" also while it trains.
        lifesign_step: The steps between the lines of "full".
        algorithm: "rprop+", "rprop-", "sag", "slr" or "backprop".
        err_fct: "sse", "ce", or a JAX function of one row's (output, target), whose values are summed.
        act_fct: "logistic", "tanh", another of `jaxnn.fit`'s activations, or an elementwise JAX function.
        linear_output: With False, `act_fct` is applied to the outputs too.
        exclude: Weights that are not trained: their positions in R's order, or rows of (layer, from, to). All count
            from 1, and from = 1 is the intercept.
        constant_weights: The values of the excluded weights, in the order of `exclude`. Any others are zero.
        likelihood: Adds AIC and BIC, which hold where the error is a negative log-likelihood.
        seed: The seed of the random start weights.

    Returns:
        A `NeuralNet`.

    Examples:
        >>> nn = jaxnn.neuralnet("Species ~ .", iris, hidden=2, rep=3, threshold=0.1, linear_output=False)
        >>> nn.predict_class(iris[:1], rep="best").tolist()
        ['setosa']
    """
    # The engine imports JAX, which a saved result does not need.
    from jaxnn.core.engine.batch import as_table, train_flat
    from jaxnn.core.engine.tiling import broadcast_hyperparameters
    from jaxnn.core.optim.solver import Dials

    layers = arguments.hidden_widths(hidden)
    rep = whole_number("rep", rep)
    stepmax = arguments.step_limit(stepmax)
    if not is_number(threshold) or threshold < 0:
        raise refuse("threshold", threshold, "a number of at least 0, such as 0.01")
    lifesign_step = whole_number("lifesign_step", lifesign_step)
    executors = {"none": None, "minimal": _Lifesign(rep, interval=None), "full": _Lifesign(rep, interval=lifesign_step)}
    lifesign = arguments.check_choice("lifesign", lifesign, list(executors))
    seed = whole_number("seed", seed, 0)
    linear_output = arguments.check_flag("linear_output", linear_output)
    likelihood = arguments.check_flag("likelihood", likelihood)
    solver, learning_rate = arguments.make_solver(algorithm, learningrate, learningrate_limit, learningrate_factor)

    columns, x, y = learn_columns(formula, data)
    net = arguments.make_network((x.shape[1], *layers, y.shape[1]), err_fct, act_fct, linear_output)
    if err_fct == "ce" and not np.isin(y, (0, 1)).all():
        raise DataError('err_fct="ce" needs a factor, a comparison, or a response of 0 and 1. For numbers use "sse".')
    _check_size(net, rep, len(x))
    free, constants = arguments.excluded_weights(net, exclude, constant_weights)
    starts = np.tile(constants, (rep, 1))
    starts[:, free] = arguments.start_weights(net, startweights, rep, free, seed)

    weight_ids = np.where(free, np.arange(len(free)), FIXED)
    flat_params, terminations = train_flat(
        net,
        solver,
        [as_table(net, x, y, summed=True, dtype=starts.dtype)],
        to_core(net, starts)[None],
        broadcast_hyperparameters(
            Dials(learning_rate=learning_rate, tolerance=threshold, max_steps=stepmax), (1, rep), starts.dtype
        ),
        weight_map=None if free.all() else weight_map(to_core(net, weight_ids), to_core(net, constants)),
        executor=executors[lifesign],
    )
    termination = terminations.take(0)
    _report_failures(termination, stepmax, algorithm)
    trained = from_core(net, flat_params[0])
    repetitions = Repetitions(columns, net, linear_output, likelihood, len(x), free, starts, trained, termination)
    return NeuralNet(repetitions, (x, y))


class _Lifesign(Executor):
    """An executor that prints R's `lifesign`: a line when a repetition ends, and one after each `interval` steps.

    It runs the engine's tiles one at a time, in the calling thread.
    """

    def __init__(self, repetitions: int, interval: int | None) -> None:
        self.repetitions = repetitions
        self.interval = interval
        self.finished = 0

    def submit(self, run_tile: Callable[..., Result], /, *tiles: Any, **options: Any) -> Future[Result]:
        (tile,) = tiles
        if self.interval:  # a burst must end on each step that is to be shown
            burst = max(steps for steps in range(1, tile.tiling.burst + 1) if self.interval % steps == 0)
            tile = tile._replace(tiling=tile.tiling._replace(burst=burst))
        future: Future[Result] = Future()
        future.set_result(run_tile(tile, self._print_progress))
        self.finished += tile.starts.shape[1]
        return future

    def _print_progress(
        self, fold: int, lanes: np.ndarray, params: np.ndarray, state: Termination[np.ndarray]
    ) -> np.ndarray:
        """The callback after each burst of steps. It returns the lanes to stop, which are none."""
        for lane, error, steps, status, gradient in zip(lanes, *state, strict=True):
            if status != Status.RUNNING or (self.interval and steps % self.interval == 0):
                line = (
                    f"rep: {self.finished + lane + 1}/{self.repetitions}  steps: {steps:>7}  error: {error:<11.6g}  "
                    f"reached threshold: {gradient:<11.6g}  {STATUS_LABELS.get(status, '')}"
                )
                print(line.rstrip(), flush=True)
        return np.zeros(len(lanes), bool)


def _check_size(net: Network, rep: int, rows: int) -> None:
    from jaxnn.core.engine.train import BLOCK

    # Each repetition's weights are held in about eight copies, and a lane in training adds its own and its activations.
    numbers = net.weight_count * (8 * rep + 16) + 4 * sum(net.sizes) * min(rows, BLOCK)
    what = f"{count(rep, 'repetition')} of {net.weight_count:,} weights"
    check_memory(8 * numbers, what, "Give a smaller hidden or rep.")


def _report_failures(termination: Termination[np.ndarray], stepmax: int, algorithm: str) -> None:
    status = termination.status
    diverged = status == Status.DIVERGED
    unconverged = status == Status.OUT_OF_STEPS
    remedy = "lower learningrate" if algorithm == "backprop" else "check that err_fct and act_fct stay finite"
    if diverged.all():
        raise TrainingError(f"Every repetition diverged: its error grew without bound. Scale the columns, or {remedy}.")
    notes = []
    if unconverged.any():
        gradient = termination.largest_gradient[unconverged].max()
        notes.append(
            f"{unconverged.sum()} of {len(status)} repetitions did not converge within stepmax={stepmax}. "
            f"Scale the columns, raise stepmax, or raise threshold (they ended at up to {gradient:.3g})."
        )
    if diverged.any():
        notes.append(f"{diverged.sum()} of {len(status)} repetitions diverged. Scale the columns, or {remedy}.")
    if notes:
        warn(f"{' '.join(notes)} They are kept, and marked in `converged`.")
