"""The automatic model's network: numbers pass through learned curves, and hidden units drop out at random."""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxnn._plumbing.arrays import Array, namespace
from jaxnn.core.kernels import dot, fast_logistic, scramble
from jaxnn.core.layers import Beside, Dense, Dropout, Fork, Join, Layer, LayerParams, Memo, Parameter, Role
from jaxnn.core.network import Network

RAMPS = 24


def survivors(seed: Array, rate: Array, like: Array) -> Array:
    """A mask like `like`: 0 with chance `rate`, and otherwise 1 / (1 − rate), so that its mean is 1."""
    xp = namespace(like)
    counters = xp.arange(like.size, dtype=np.int32).reshape(like.shape)
    chance = scramble(seed, counters).astype(like.dtype) / 2.0**31
    return xp.where(chance >= rate, 1 / (1 - rate), 0).astype(like.dtype)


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
    def parameters(self) -> dict[str, Parameter]:
        count = len(self.embedded)
        return {
            "gain": Parameter((self.inputs,), Role.GAIN),
            "level": Parameter((count, self.width), Role.BIAS),
            "mix": Parameter((count, self.width, RAMPS), Role.CURVE),
            "shift": Parameter((count, RAMPS), Role.CONSTANT),
            "slope": Parameter((count, RAMPS), Role.CONSTANT),
        }

    def start(self, noise: LayerParams) -> LayerParams:
        """With ramps evenly over [−3, 3]. Where the inputs are known, put them between their quantiles."""
        slope, shift = ramps_between(np.linspace(-3, 3, RAMPS + 1)[None])
        return {
            "gain": 0 * noise["gain"] + 1,
            "level": 0 * noise["level"],
            "mix": noise["mix"] / RAMPS**0.5,
            "shift": 0 * noise["shift"] + shift,
            "slope": 0 * noise["slope"] + slope,
        }

    def forward(self, params: LayerParams, below: Array, dropout: Dropout | None) -> tuple[Array, Memo]:
        xp = namespace(below)
        at = np.array(self.embedded, int)
        ramps = (params["slope"][..., None] * below[..., at, None, :] + params["shift"][..., None]).clip(-1, 1)
        curves = dot(params["mix"], ramps) + params["level"][..., None]
        mask = xp.ones_like(below) if dropout is None else survivors(dropout.seed, dropout.inputs, below)
        gain = params["gain"][..., None] * mask
        scaled = gain[..., at, None, :] * curves
        scaled = scaled.reshape(*below.shape[:-2], len(at) * self.width, below.shape[-1])
        return xp.concatenate([gain * below, scaled], axis=-2), (below, ramps, curves, mask, gain)

    def backward(self, params: LayerParams, memo: Memo, error: Array) -> tuple[LayerParams, Array]:
        below, ramps, curves, mask, gain = memo
        at = np.array(self.embedded, int)
        direct = error[: self.inputs]
        through_curves = error[self.inputs :].reshape(curves.shape)
        delta = through_curves * gain[at, None]
        gain_by_curves = (through_curves * curves * mask[at, None]).sum((1, 2))
        gradient = {
            "gain": _added_at((direct * below * mask).sum(1), at, gain_by_curves),
            "level": delta.sum(2),
            "mix": dot(delta, ramps.mT),
        }
        through_ramps = dot(params["mix"].mT, delta) * params["slope"][..., None] * (namespace(ramps).abs(ramps) < 1)
        return gradient, _added_at(direct * gain, at, through_ramps.sum(1))


def _added_at(whole: Array, positions: np.ndarray, part: Array) -> Array:
    assert not isinstance(whole, np.ndarray), "only JAX trains these layers"
    return whole.at[positions].add(part)


@dataclass(frozen=True)
class Gate:
    """h = z · logistic(β z), then dropout. β is fixed but traced, so SiLU (1) and ReLU (large) share one program."""

    position: int  # among the network's gates, which each need a mask of their own

    @property
    def parameters(self) -> dict[str, Parameter]:
        return {"sharpness": Parameter((1,), Role.CONSTANT)}

    def start(self, noise: LayerParams) -> LayerParams:
        return {"sharpness": 0 * noise["sharpness"] + 1}

    def forward(self, params: LayerParams, below: Array, dropout: Dropout | None) -> tuple[Array, Memo]:
        sharpened = params["sharpness"][..., None] * below
        opening = fast_logistic(sharpened)
        kept = opening
        if dropout is not None:
            kept = opening * survivors(dropout.seed + self.position, dropout.hidden, below)
        return below * kept, (sharpened, opening, kept)

    def backward(self, params: LayerParams, memo: Memo, error: Array) -> tuple[LayerParams, Array]:
        sharpened, opening, kept = memo
        return {}, error * kept * (1 + sharpened * (1 - opening))


@dataclass(frozen=True)
class EmbeddedNetwork(Network):
    """An `Embedding` of the inputs at the positions `embedded`, then layers of `Gate` units beside a linear path."""

    kind = "embedded"
    embedded: tuple[int, ...] = ()
    width: int = 4

    @cached_property
    def body(self) -> tuple[Layer, ...]:
        inputs, *hidden, outputs = self.sizes
        widths = [inputs + len(self.embedded) * self.width, *hidden]
        layers: list[Layer] = [Embedding(inputs, self.embedded, self.width), Fork(inputs, outputs)]
        for position, (below, units) in enumerate(itertools.pairwise(widths), 1):
            layers += [Beside(Dense(below, units)), Beside(Gate(position))]
        return (*layers, Join(Dense(widths[-1], outputs)))

    @property
    def widest(self) -> int:
        return max(super().widest, len(self.embedded) * RAMPS)
