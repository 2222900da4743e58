"""The group lasso (Yuan and Lin 2006) as a layer, so that any smooth solver can fit it.

The weights of a group of inputs are w = v · √(‖v‖² + floor), where v is what is trained, and the norm runs over the
group and all outputs. With no floor, ‖w‖ = ‖v‖², so the usual weight decay on v is the penalty decay/2 · Σ ‖w‖ over the
groups. The floor makes that a ridge penalty where ‖w‖ is below it, which rounds the corner at 0.
"""

from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Self

import numpy as np

from jaxnn._utils.arrays import Array, namespace
from jaxnn.core.constraints import Signed
from jaxnn.core.kernels import add_at
from jaxnn.core.layers import Dense, Dropout, Layer, Wrapper
from jaxnn.core.network import Network, flatten, unflatten
from jaxnn.core.types import LayerParams, Memo


@dataclass(frozen=True, eq=False)
class GroupScaled(Wrapper[Dense]):
    """A dense layer whose weights are w = gain · v, where gain = √(‖v‖² + floor) in each group of inputs."""

    groups: np.ndarray  # of each input
    floor: float

    def weights(self, params: LayerParams) -> LayerParams:
        return params | {"w": self._gain(params["w"]) * params["w"]}

    def forward(self, params: LayerParams, below: Array, dropout: Dropout | None) -> tuple[Array, Memo]:
        return self.layer.forward(self.weights(params), below, dropout)

    def backward(self, params: LayerParams, memo: Memo, error: Array) -> tuple[LayerParams, Array]:
        gradient, below = self.layer.backward(self.weights(params), memo, error)
        v = params["w"]
        gain = self._gain(v)
        of_gain = self._group_sums(gradient["w"] * v)  # ∂L/∂gain = Σ ∂L/∂w ⊙ v
        return gradient | {"w": gain * gradient["w"] + of_gain * v / gain}, below  # since ∂gain/∂v = v / gain

    def _gain(self, v: Array) -> Array:
        return namespace(v).sqrt(self._group_sums(v**2) + self.floor)

    def _group_sums(self, values: Array) -> Array:
        """For each input, the sum of `values`, (..., outputs, inputs), over the outputs and over its group."""
        by_input = values.sum(-2, keepdims=True).T
        sums = add_at(namespace(values).zeros_like(by_input), self.groups, by_input)
        return sums[self.groups].T


@dataclass(frozen=True)
class GroupLassoNetwork(Network):
    """The linear network `inner`, which may be monotone, with a group lasso on runs of inputs of the given sizes."""

    inner: Network = field(kw_only=True)
    group_sizes: tuple[int, ...] = field(kw_only=True)
    floor: float = field(kw_only=True)

    @classmethod
    def of(cls, inner: Network, group_sizes: tuple[int, ...], floor: float) -> Self:
        shape = {one.name: getattr(inner, one.name) for one in fields(Network)}
        return cls(**shape, inner=inner, group_sizes=group_sizes, floor=floor)

    @cached_property
    def body(self) -> tuple[Layer, ...]:
        (layer,) = self.inner.body
        return (Signed(self._scaled, layer.signs) if isinstance(layer, Signed) else self._scaled,)

    @property
    def unconstrained(self) -> Network:
        return self.inner.unconstrained

    def to_unconstrained(self, flat: np.ndarray) -> np.ndarray:
        first, *shared = unflatten(self, self.inner.to_unconstrained(flat))
        return np.asarray(flatten([self._scaled.weights(first), *shared], flat.ndim - 1))

    @cached_property
    def _scaled(self) -> GroupScaled:
        groups = np.arange(len(self.group_sizes), dtype=np.int32).repeat(self.group_sizes)
        return GroupScaled(Dense(self.sizes[0], self.sizes[1]), groups, self.floor)
