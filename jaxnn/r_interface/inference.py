"""What derivatives tell about a trained network. NumPy in and out, with one compiled program in float64 for each."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxnn import core
from jaxnn._plumbing.memory import check_memory
from jaxnn.core import Network

ROWS_AT_ONCE, DIRECTIONS_AT_ONCE = 256, 8  # of derivatives, so that memory follows the result's size


def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    jitted = jax.jit(function, static_argnums=0)

    @functools.wraps(function)
    def run(net: Network, *arrays: np.ndarray) -> Any:
        with jax.enable_x64(), jax.numpy_rank_promotion("allow"):
            return jax.tree.map(np.array, jitted(net, *arrays))

    return run


@_compiled
def neurons(net: Network, point: Array, x: Array) -> list[Array]:
    """The inputs, and the outputs of each hidden layer."""
    return core.neurons(net, core.unflatten(net, point), x)


@_compiled
def generalized_weights(net: Network, point: Array, x: Array) -> Array:
    """∂ log(o / (1 − o)) / ∂x (Intrator and Intrator 2001), as (rows, outputs × inputs).

    As in R, it is NaN where an output is exactly 0 or 1.
    """
    # A logistic output's log odds are the last layer's sum, whose derivative keeps the digits that 1 − o loses.
    is_logistic = net.output_activation == "logistic" or net.loss == "binary_cross_entropy"
    linear = Network(net.sizes, net.activation)

    def output(net: Network, row: Array) -> Array:
        return core.forward(net, core.unflatten(net, point), row[None])[0]

    def of_row(row: Array) -> Array:
        o = output(net, row)[:, None]
        slopes = jax.jacrev(output, 1)(linear if is_logistic else net, row)
        return jnp.where(o * (1 - o) == 0, jnp.nan, slopes if is_logistic else slopes / (o * (1 - o))).ravel()

    return jax.lax.map(of_row, x, batch_size=ROWS_AT_ONCE)


@_compiled
def _curvature_and_scores(net: Network, point: Array, x: Array, y: Array) -> tuple[Array, Array]:
    """The summed error's Hessian, and each row's gradient."""

    def gradient(point: Array, x: Array, y: Array) -> Array:
        return len(x) * core.flatten(core.backprop(net, core.unflatten(net, point), x, y)[1])

    _, along = jax.linearize(lambda point: gradient(point, x, y), point)
    hessian = jax.lax.map(along, jnp.eye(len(point)), batch_size=DIRECTIONS_AT_ONCE)
    return hessian, jax.vmap(gradient, (None, 0, 0))(point, x[:, None], y[:, None])


def sandwich(net: Network, point: np.ndarray, free: np.ndarray, x: np.ndarray, y: np.ndarray) -> tuple[Any, float]:
    """Each weight's standard error √diag(H⁻¹ G H⁻¹), and trace(H⁻¹ G) (Murata et al. 1994).

    H is the error's Hessian in the `free` weights, and G the sum of the outer products of the rows' gradients.
    Other weights have no error. If H is singular, the results are NaN.
    """
    what = f"Confidence intervals for {len(point):,} weights on {len(x):,} rows"
    check_memory(8 * len(point) * (6 * len(point) + 4 * len(x)), what, "Use a smaller network.")
    hessian, scores = _curvature_and_scores(net, point, x, y)
    hessian, scores, errors = hessian[np.ix_(free, free)], scores[:, free], np.zeros(len(point))
    # With a unit diagonal, the rank does not depend on the units of the columns.
    unit = np.sqrt(np.abs(hessian.diagonal()))
    with np.errstate(all="ignore"):
        balanced = hessian / np.outer(unit, unit)
    if not np.isfinite(balanced).all() or np.linalg.matrix_rank(balanced, hermitian=True) < len(unit):
        return np.where(free, np.nan, 0), np.nan
    influence = np.linalg.solve(balanced, (scores / unit).T).T / unit
    errors[free] = np.linalg.norm(influence, axis=0)
    return errors, float((influence * scores).sum())
