"""Newton's method in NumPy, for a small linear model. It finds the one minimum sooner than a program compiles."""

from typing import NamedTuple

import jax
import numpy as np

from jaxnn._utils.system import check_cancelled
from jaxnn.core.engine.compilation_cache import is_identified_by_repr
from jaxnn.core.engine.tiles import take
from jaxnn.core.engine.tiling import Tile
from jaxnn.core.layers import Dense
from jaxnn.core.network import Network, flatten
from jaxnn.core.optim.lbfgs import SUFFICIENT_DECREASE
from jaxnn.core.optim.solver import Dials, Solver
from jaxnn.core.types import Rows, Status, Termination, null_model

MAX_WORK = 4e8  # multiply-adds in one step of a tile
MAX_STEPS = 40
DIFFERENCE_STEP = 1e-6  # relative to z, for the loss's curvature as a finite difference of its gradient
RIDGE = 1e-9  # on a Hessian with a unit diagonal, which softmax or collinear inputs make singular


class Solved(NamedTuple):
    """The result of Newton's method. Arrays are (folds, lanes, ...), or (lanes, ...) for one fold."""

    flat_params: np.ndarray
    termination: Termination[np.ndarray]
    path: np.ndarray  # the objective at each of `MAX_STEPS` steps, and NaN after the last


def solve(tile: Tile) -> Solved | None:
    """Solves a tile of small linear models. None for any other tile, or if a lane does not converge."""
    if not _is_small_and_linear(tile):
        return None
    folds = []
    for fold in range(len(tile.starts)):
        folds.append(
            _minimise(tile.net, take(tile.problem.rows, fold).map(np.hstack), take(tile.hyperparameters, fold))
        )
        if folds[-1] is None:
            return None
    solved: Solved = jax.tree.map(lambda *each: np.stack(each), *folds)
    return solved._replace(flat_params=solved.flat_params.astype(tile.starts.dtype))


def _is_small_and_linear(tile: Tile) -> bool:
    net = tile.net
    inputs, *_, outputs = net.sizes
    is_linear = type(net) is Network and net.layers == (Dense(inputs, outputs),) and net.penalty == "l2"
    # By the padded rows and the most lanes, so that all of a job's tiles decide alike.
    rows = tile.problem.rows.weights.size
    work = tile.tiling.lanes * (rows + net.weight_count) * (net.weight_count**2 + 400 * outputs**2)
    return is_linear and tile.solver == Solver("lbfgs") and is_identified_by_repr(net) and work <= MAX_WORK


class _Evaluation(NamedTuple):
    """The objective at each lane's weights, which are (lanes, outputs, 1 + inputs) with the biases first."""

    value: np.ndarray
    gradient: np.ndarray
    z: np.ndarray  # (outputs, lanes, rows)
    error: np.ndarray  # the loss's derivative in z


class _Objective:
    """The penalized loss of the lanes of one fold."""

    def __init__(self, net: Network, rows: Rows[np.ndarray], decay: np.ndarray) -> None:
        self.family = net.family
        self.x = np.vstack([np.ones_like(rows.weights), rows.x])
        self.y = np.tile(rows.y, len(decay))  # a family sees the lanes as more rows
        (self.row_weights,) = rows.weights
        self.offset = 0.0 if rows.offset is None else rows.offset[:, None]
        self.decay = np.zeros((len(decay), net.sizes[-1], len(self.x)))
        self.decay[..., 1:] = decay[:, None, None]

    def at(self, weights: np.ndarray) -> _Evaluation:
        z = (weights @ self.x).swapaxes(0, 1) + self.offset
        losses = np.reshape(self.family.loss(z.reshape(len(z), -1), self.y), z.shape[1:])
        error = self._error(z)
        value = losses @ self.row_weights + (self.decay * weights**2).sum((1, 2)) / 2
        gradient = (error * self.row_weights).swapaxes(0, 1) @ self.x.T + self.decay * weights
        return _Evaluation(value, gradient, z, error)

    def newton_step(self, current: _Evaluation) -> np.ndarray:
        """−H⁻¹ · gradient, where H is the sum over rows of the loss's curvature in z times x xᵀ, plus the decay."""
        lanes, outputs, inputs = current.gradient.shape
        blocks = np.empty((lanes, outputs, inputs, outputs, inputs))
        for output in range(outputs):
            shift = np.zeros_like(current.z)
            shift[output] = DIFFERENCE_STEP * (1 + np.abs(current.z[output]))
            curvature = self.row_weights * (self._error(current.z + shift) - current.error) / shift[output]
            blocks[:, :, :, output] = (curvature.swapaxes(0, 1)[:, :, None] * self.x) @ self.x.T
        identity = np.eye(outputs * inputs)
        hessian = blocks.reshape(lanes, *identity.shape)
        if not hessian[:, 0, 0].all():
            raise np.linalg.LinAlgError("the loss has corners and no curvature")
        hessian += self.decay.reshape(lanes, -1, 1) * identity
        diagonal = hessian.diagonal(axis1=1, axis2=2)[..., None]
        unit = np.sqrt(np.where(diagonal == 0, 1, diagonal))
        scaled = hessian / unit / unit.mT + RIDGE * identity
        step = np.linalg.solve(scaled, -current.gradient.reshape(unit.shape) / unit) / unit
        return step.reshape(current.gradient.shape)

    def _error(self, z: np.ndarray) -> np.ndarray:
        return np.reshape(self.family.gradient(z.reshape(len(z), -1), self.y), z.shape)


@np.errstate(all="ignore")  # a step may overflow, and is then shortened
def _minimise(net: Network, rows: Rows[np.ndarray], hyperparameters: Dials[np.ndarray]) -> Solved | None:
    counted = rows.weights[0] > 0
    rows = rows.map(lambda array: array[:, counted].astype(float))
    objective = _Objective(net, rows, hyperparameters.decay)
    weights = np.zeros_like(objective.decay)
    row_weights = rows.weights / objective.row_weights.sum()
    weights[..., 0] = null_model(net.family, rows._replace(weights=row_weights)).intercept
    current = objective.at(weights)
    steps = np.ones(len(weights), np.int32)
    length = np.ones(len(weights))
    path = np.full((len(weights), MAX_STEPS), np.nan)
    is_flat = np.zeros(len(weights), bool)  # whether a step would gain less than rounding
    while (steps <= np.minimum(hyperparameters.max_steps, MAX_STEPS)).all():
        check_cancelled()
        path[np.arange(len(path)), steps - 1] = current.value
        largest = np.abs(current.gradient).max((1, 2))
        converged = np.isfinite(current.value) & ((largest <= hyperparameters.tolerance) | is_flat)
        if converged.all():
            flat_params = flatten([{"b": weights[..., 0], "w": weights[..., 1:]}], lane_axes=1)
            termination = Termination(current.value, steps, np.full_like(steps, Status.CONVERGED), largest)
            return Solved(np.asarray(flat_params), termination, path)
        try:
            step = objective.newton_step(current)
        except np.linalg.LinAlgError:
            return None
        slope = (step * current.gradient).sum((1, 2))
        is_flat |= np.abs(slope) <= 4 * np.finfo(float).eps * np.abs(current.value)
        stays = converged | is_flat
        if not (stays | (slope < 0)).all():
            return None
        trial = np.where(stays[:, None, None], weights, weights + length[:, None, None] * step)
        tried = objective.at(trial)
        accepts = stays | (tried.value <= current.value + SUFFICIENT_DECREASE * length * slope)
        weights[accepts] = trial[accepts]
        current = tried if accepts.all() else objective.at(weights)
        length = np.where(accepts, 1, length / 4)
        steps += ~stays
    return None
