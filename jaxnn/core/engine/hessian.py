"""Derivatives of a trained network: generalized weights, the Hessian and sandwich standard errors, in float64."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxnn._utils.system import check_memory
from jaxnn.core.backprop import backprop
from jaxnn.core.engine.program import Program, computing
from jaxnn.core.network import Network, flatten, forward, unflatten
from jaxnn.ops import Apply

# Derivatives are taken in chunks, so that memory follows the result's size.
ROWS_AT_ONCE = 256
DIRECTIONS_AT_ONCE = 8


class AtRows(NamedTuple):
    """The flat parameters and the rows at which derivatives are taken."""

    flat: np.ndarray
    x: np.ndarray  # (rows, inputs)
    y: np.ndarray | None = None


@dataclass(frozen=True)
class GeneralizedWeights(Program[AtRows, Array]):
    """The generalized weights ∂ log(o / (1 − o)) / ∂x of the outputs o (Intrator and Intrator 2001).

    They are (rows, outputs × inputs). As in R, they are NaN where an output is exactly 0 or 1.
    """

    net: Network

    def compute(self, inputs: AtRows) -> Array:
        # A logistic output's log odds are the last layer's sum, whose derivative keeps the digits that 1 − o loses.
        is_logistic = self.net.output_activation == "logistic" or self.net.family.link == (Apply("logistic"),)
        differentiated = Network(self.net.sizes, self.net.activation) if is_logistic else self.net

        def output(net: Network, row: Array) -> Array:
            return jnp.asarray(forward(net, unflatten(net, inputs.flat), row[None])[0])

        def of_row(row: Array) -> Array:
            o = output(self.net, row)[:, None]
            slopes = jax.jacrev(output, 1)(differentiated, row)
            if not is_logistic:
                slopes = slopes / (o * (1 - o))
            return jnp.where(o * (1 - o) == 0, jnp.nan, slopes).ravel()

        return jax.lax.map(of_row, inputs.x, batch_size=ROWS_AT_ONCE)


@dataclass(frozen=True)
class Curvature(Program[AtRows, tuple[Array, Array]]):
    """The summed error's Hessian, and each row's gradient."""

    net: Network

    def compute(self, inputs: AtRows) -> tuple[Array, Array]:
        flat, x, y = inputs
        assert y is not None

        def gradient(flat: Array, x: np.ndarray, y: np.ndarray) -> Array:
            _, of_mean = backprop(self.net, unflatten(self.net, flat), x, y)
            return len(x) * jnp.asarray(flatten(of_mean))

        _, along = jax.linearize(lambda flat: gradient(flat, x, y), flat)
        hessian = jax.lax.map(along, jnp.eye(len(flat)), batch_size=DIRECTIONS_AT_ONCE)
        return hessian, jax.vmap(gradient, (None, 0, 0))(jnp.asarray(flat), x[:, None], y[:, None])


def generalized_weights(net: Network, flat: np.ndarray, x: np.ndarray) -> np.ndarray:
    with computing(float):
        return np.array(GeneralizedWeights(net)(AtRows(flat, x)))


def sandwich(
    net: Network, flat: np.ndarray, free: np.ndarray, x: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, float]:
    """Each weight's standard error √diag(H⁻¹ G H⁻¹), and trace(H⁻¹ G) (Murata et al. 1994).

    H is the error's Hessian in the `free` weights, and G the sum of the outer products of the rows' gradients.
    Other weights have no error. If H is singular, the results are NaN.
    """
    what = f"Confidence intervals for {len(flat):,} weights on {len(x):,} rows"
    check_memory(8 * len(flat) * (6 * len(flat) + 4 * len(x)), what, "Use a smaller network.")
    with computing(float):
        hessian, scores = map(np.array, Curvature(net)(AtRows(flat, x, y)))
    hessian = hessian[np.ix_(free, free)]
    scores = scores[:, free]
    errors = np.zeros(len(flat))
    # With a unit diagonal, the rank does not depend on the units of the columns.
    unit = np.sqrt(np.abs(hessian.diagonal()))
    with np.errstate(all="ignore"):
        scaled = hessian / np.outer(unit, unit)
    if not np.isfinite(scaled).all() or np.linalg.matrix_rank(scaled, hermitian=True) < len(unit):
        return np.where(free, np.nan, 0), np.nan
    influence = np.linalg.solve(scaled, (scores / unit).T).T / unit
    errors[free] = np.linalg.norm(influence, axis=0)
    return errors, float((influence * scores).sum())
