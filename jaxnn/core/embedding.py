"""The automatic model's network: numbers pass through learned curves, and hidden units drop out at random."""

import itertools
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxnn.core.activations import ACTIVATIONS
from jaxnn.core.kernels import dot, logistic, scramble
from jaxnn.core.layers import Beside, Dense, Dropout, Fork, Layer, Weights
from jaxnn.core.network import Network

RAMPS = 24


def survivors(seed: Array, rate: Array, like: Array) -> Array:
    """A mask like `like`: 0 with chance `rate`, and otherwise 1 / (1 − rate), so that its mean is 1."""
    chance = scramble(seed, jnp.arange(like.size, dtype=jnp.int32).reshape(like.shape)).astype(like.dtype) / 2.0**31
    return jnp.where(chance >= rate, 1 / (1 - rate), 0).astype(like.dtype)


def ramps_between(edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The slopes and shifts of ramps that rise from −1 to 1 between neighbouring edges. Between equal edges, 0."""
    widths = np.diff(edges)
    widths = np.where(widths > 1e-6, widths, np.inf)
    return 2 / widths, -(edges[..., 1:] + edges[..., :-1]) / widths


@dataclass(frozen=True)
class Embedding:
    """Gives each input a learned gain, and adds `width` learned piecewise-linear curves of each embedded input.

    A curve is a mix of fixed ramps (Gorishniy et al. 2022). It can follow a sharp step, which a smooth network learns
    only slowly. An input and its curves share one gain, so the network can switch a column off as a whole.
    """

    inputs: int
    embedded: tuple[int, ...]
    width: int

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        count = len(self.embedded)
        fixed = {"slope": (count, RAMPS), "shift": (count, RAMPS)}
        return {"gain": (self.inputs,), "mix": (count, self.width, RAMPS), "level": (count, self.width), **fixed}

    def start(self, noise: Weights) -> Weights:
        """With ramps evenly over [−3, 3]. Where the inputs are known, put them between their quantiles."""
        slope, shift = ramps_between(np.linspace(-3, 3, RAMPS + 1)[None])
        constants = {"gain": 1, "level": 0, "slope": slope, "shift": shift}
        return {name: 0 * noise[name] + value for name, value in constants.items()} | {"mix": noise["mix"] / RAMPS**0.5}

    def forward(self, weights: Weights, below: Array, dropout: Dropout | None) -> tuple[Array, Any]:
        at = np.array(self.embedded, int)
        slope, shift = jax.lax.stop_gradient((weights["slope"][..., None], weights["shift"][..., None]))
        ramps = jnp.clip(slope * below[at, None] + shift, -1, 1)
        curves = dot(weights["mix"], ramps) + weights["level"][..., None]
        mask = jnp.ones_like(below) if dropout is None else survivors(dropout.seed, dropout.inputs, below)
        gain = weights["gain"][:, None] * mask
        scaled = (gain[at, None] * curves).reshape(len(at) * self.width, below.shape[1])
        return jnp.concatenate([gain * below, scaled]), (below, ramps, curves, mask, gain)

    def backward(self, weights: Weights, memo: Any, error: Array) -> tuple[Weights, Array]:
        at, (below, ramps, curves, mask, gain) = np.array(self.embedded, int), memo
        direct, through_curves = error[: self.inputs], error[self.inputs :].reshape(curves.shape)
        delta = through_curves * gain[at, None]
        gradient = {
            "gain": (direct * below * mask).sum(1).at[at].add((through_curves * curves * mask[at, None]).sum((1, 2))),
            "mix": dot(delta, ramps.mT),
            "level": delta.sum(2),
            **{name: jnp.zeros_like(weights[name]) for name in ("slope", "shift")},
        }
        through_ramps = dot(weights["mix"].mT, delta) * weights["slope"][..., None] * (jnp.abs(ramps) < 1)
        return gradient, (direct * gain).at[at].add(through_ramps.sum(1))


@dataclass(frozen=True)
class Gate:
    """h = z · logistic(β z), then dropout. β is fixed but traced, so SiLU (1) and ReLU (large) share one program."""

    position: int  # among the network's gates, which each need a mask of their own

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {"sharpness": (1,)}

    def start(self, noise: Weights) -> Weights:
        return {"sharpness": 0 * noise["sharpness"] + 1}

    def forward(self, weights: Weights, below: Array, dropout: Dropout | None) -> tuple[Array, Any]:
        sharpened = jax.lax.stop_gradient(weights["sharpness"][0]) * below
        opening = logistic(sharpened)
        kept = opening if dropout is None else opening * survivors(dropout.seed + self.position, dropout.hidden, below)
        return below * kept, (sharpened, opening, kept)

    def backward(self, weights: Weights, memo: Any, error: Array) -> tuple[Weights, Array]:
        sharpened, opening, kept = memo
        return {"sharpness": jnp.zeros_like(weights["sharpness"])}, error * kept * (1 + sharpened * (1 - opening))


@dataclass(frozen=True)
class EmbeddedNetwork(Network):
    """An `Embedding` of the inputs at the positions `embedded`, then layers of `Gate` units beside a linear path."""

    embedded: tuple[int, ...] = ()
    width: int = 4

    @property
    def layers(self) -> tuple[Layer, ...]:
        sizes, stack = (self.sizes[0] + len(self.embedded) * self.width, *self.sizes[1:]), list[Layer]()
        for position, (inputs, units) in enumerate(itertools.pairwise(sizes), 1):
            stack += [Dense(inputs, units, ACTIVATIONS["identity"]), Gate(position)]
        *hidden, last, _ = stack
        embedding, fork = Embedding(self.sizes[0], self.embedded, self.width), Fork(self.sizes[0], self.sizes[-1])
        return embedding, fork, *map(Beside, hidden), Beside(last, joins=True)
