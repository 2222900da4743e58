"""The automatic model's solver: AdamW, with a schedule and with a rate and a decay for each kind of weight."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

WARM_UP = 0.04  # of the steps
GAIN_RATE = 3.0  # times the learning rate: the gains choose among columns, and must do so before the rest overfits


class Restraints(NamedTuple):
    """What keeps a lane from overfitting. All are traced. Decays are per unit of learning rate, as in AdamW."""

    dropout: Any = 0.0
    input_dropout: Any = 0.0
    weight_decay: Any = 0.1
    gain_decay: Any = 0.0
    sparsity: Any = 0.0  # an L1 pull on the gains, which takes useless columns to exactly zero
    mix_decay: Any = 0.0
    mix_rate: Any = 0.3  # times the learning rate


def adamw(
    learning_rate: Array, max_steps: Array, restraints: Restraints, layout: tuple[tuple[str, int], ...]
) -> optax.GradientTransformation:
    """Adam with decoupled decay (Loshchilov and Hutter 2019). The rate warms up, then falls linearly to zero.

    `layout` gives the name and size of each array in the vector of parameters.
    """
    adam = optax.scale_by_adam(b2=0.95)
    names = np.repeat([name for name, _ in layout], [size for _, size in layout])

    def by_name(others: float, **values: Array | float) -> Any:
        """A value for each weight. What is known stays in NumPy, since XLA folds constants slowly."""
        return others + sum((names == name).astype(np.float32) * (value - others) for name, value in values.items())

    def update(gradient: Any, state: Any, params: Any = None) -> tuple[Array, Any]:
        done = (state.count.astype(params.dtype) + 0.5) / max_steps
        rate = learning_rate * jnp.minimum(1, done / WARM_UP) * (1 - done)
        rates = rate * by_name(1, gain=GAIN_RATE, mix=restraints.mix_rate)
        decays = by_name(0, w=restraints.weight_decay, gain=restraints.gain_decay, mix=restraints.mix_decay)
        direction, state = adam.update(gradient, state)
        moved, pull = params - rates * (direction + decays * params), rates * by_name(0, gain=restraints.sparsity)
        return moved - jnp.clip(moved, -pull, pull) - params, state

    return optax.GradientTransformation(adam.init, update)
