"""Muon (Jordan et al. 2024): a hidden layer's weights move along their orthogonalized momentum.

A gradient matrix is dominated by a few directions. With its singular values evened out, the others are learned as fast.
"""

import math

import jax.numpy as jnp
from jax import Array

from jaxnn.core.kernels import dot
from jaxnn.core.optim.base import FlatLayout

STEP_SIZE = 0.25  # the root mean square of an orthogonal direction's entries, which is about Adam's (Liu et al. 2025)
# The first two quintics, a σ + b σ³ + c σ⁵, of the Polar Express (Amsel et al. 2025), with a margin for rounding.
QUINTICS = ((7.997, -21.18, 14.38), (3.964, -2.647, 0.4529))


def orthogonalize(matrix: Array) -> Array:
    """Moves the singular values roughly to 1, by two steps of the Newton-Schulz iteration."""
    x = matrix / (jnp.linalg.norm(matrix) + 1e-12)
    for a, b, c in QUINTICS:
        gram = dot(x, x.T)
        x = a * x + dot(b * gram + c * dot(gram, gram), x)
    return x


def muon_direction(momentum: Array, elsewhere: Array, layout: FlatLayout) -> Array:
    """The orthogonalized `momentum` for the hidden layers' weights, and `elsewhere` for all other parameters."""
    momenta = layout.to_pytree(momentum)
    directions = layout.to_pytree(elsewhere)
    for depth, layer in enumerate(momenta[: len(layout.net.body) - 1]):
        if "w" in layer:
            matrix = jnp.asarray(layer["w"])
            directions[depth]["w"] = STEP_SIZE * math.sqrt(max(matrix.shape)) * orthogonalize(matrix)
    return layout.to_vector(directions)
