"""Networks whose output can only rise, or only fall, with some of the inputs. The signs of their weights see to it.

Every unit has a *direction*: it rises with the wanted output (1), falls with it (−1), or sees none of those inputs (0).
A weight between two directed units has the product of their directions as its sign. With units of both directions, even
a convex activation can bend either way (Runje and Shankaranarayana 2023).
"""

from dataclasses import dataclass, field, fields
from functools import cached_property, singledispatch
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from jaxnn._plumbing.arrays import Array, namespace
from jaxnn.core.embedding import Embedding, Gate
from jaxnn.core.layers import Beside, Dense, Dropout, Fork, Join, Layer, LayerParams, Memo, Shortcut, Wrapper
from jaxnn.core.network import Network, flatten, unflatten
from jaxnn.core.vectors import Vectors
from jaxnn.errors import SettingError

Signs: TypeAlias = dict[str, np.ndarray]  # for some parameters, each number's: 1, −1, 0 or `FREE`

FREE = 2
RISING_ACTIVATIONS = ("identity", "logistic", "tanh", "relu", "softplus")
ROUNDING = 0.01  # of the corner of |v|, so that L-BFGS can come to rest at a weight of 0


@dataclass(frozen=True, eq=False)
class Signed(Wrapper[Layer]):
    """A layer whose weights are sign · |v|, where v is what training moves."""

    signs: Signs

    def weights(self, params: LayerParams) -> LayerParams:
        return params | {name: self._constrained(params[name], signs)[0] for name, signs in self.signs.items()}

    def forward(self, params: LayerParams, below: Any, dropout: Dropout | None) -> tuple[Any, Memo]:
        return self.layer.forward(self.weights(params), below, dropout)

    def backward(self, params: LayerParams, memo: Memo, error: Any) -> tuple[LayerParams, Any]:
        gradient, below = self.layer.backward(self.weights(params), memo, error)
        slopes = {name: self._constrained(params[name], signs)[1] for name, signs in self.signs.items()}
        return gradient | {name: gradient[name] * slope for name, slope in slopes.items()}, below

    @staticmethod
    def _constrained(v: Array, signs: np.ndarray) -> tuple[Array, Array]:
        """The weights, and their derivative. The corner lies just below 0, where a start at 0 would stick."""
        xp = namespace(v)
        is_free = signs == FREE
        sign = xp.broadcast_to(xp.asarray(signs, v.dtype), v.shape)
        size = xp.sqrt((v + ROUNDING) ** 2 + ROUNDING**2)
        weights = sign * xp.maximum(size - ROUNDING, 0)
        is_free = xp.broadcast_to(is_free, v.shape)
        return xp.where(is_free, v, weights), xp.where(is_free, 1, sign * (v + ROUNDING) / size)


@dataclass(frozen=True)
class MonotoneNetwork(Network):
    """How the network `inner` is trained, so that its one output moves with each input in its direction, if not 0."""

    kind = "monotone"
    inner: Network = field(kw_only=True)
    directions: tuple[int, ...] = field(kw_only=True)

    @classmethod
    def of(cls, free: Network, directions: tuple[int, ...]) -> Self:
        shape = {one.name: getattr(free, one.name) for one in fields(Network)}
        net = cls(**shape, inner=free, directions=directions)
        _ = net.body  # an activation that cannot keep the promise is reported now
        return net

    @cached_property
    def body(self) -> tuple[Layer, ...]:
        layers = []
        below = np.array(self.directions)
        for layer in self.free.body:
            signs, below = _direct(layer, _Place(below, is_last=layer is self.free.body[-1]))
            layers.append(Signed(layer, signs))
        return tuple(layers)

    @property
    def widest(self) -> int:
        return self.free.widest

    @property
    def free(self) -> Network:
        return self.inner

    def freed(self, points: np.ndarray) -> np.ndarray:
        pairs = zip(self.layers, unflatten(self, points), strict=True)
        params = [layer.weights(arrays) if isinstance(layer, Signed) else arrays for layer, arrays in pairs]
        return np.asarray(flatten(params, points.ndim - 1))


class _Place(NamedTuple):
    below: np.ndarray  # the direction of each of a layer's inputs
    is_last: bool

    @property
    def kinds_of_unit(self) -> list[int]:
        """The directions that the layer's units take in turn."""
        if self.is_last:
            return [1]
        return [1, -1] if self.below.all() else [1, -1, 0]


def _signs(units: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    return np.where(inputs == 0, FREE, np.outer(units, inputs))


@singledispatch
def _direct(layer: object, place: _Place) -> tuple[Signs, np.ndarray]:
    """The signs of a layer's parameters, and the directions of its outputs."""
    raise NotImplementedError(f"{type(layer).__name__} does not say how it keeps a network monotone.")


@_direct.register
def _dense(layer: Dense, place: _Place) -> tuple[Signs, np.ndarray]:
    if layer.activation not in RISING_ACTIVATIONS:
        name = getattr(layer.activation, "__name__", layer.activation)
        raise SettingError(
            f"monotone needs an activation that is known never to fall, which {name} is not. "
            f"Use {', '.join(RISING_ACTIVATIONS[1:])}."
        )
    units = np.resize(place.kinds_of_unit, layer.units)
    return {"w": _signs(units, place.below)}, units


@_direct.register
def _shortcut(layer: Shortcut, place: _Place) -> tuple[Signs, np.ndarray]:
    signs, units = _direct(layer.layer, place)
    return signs, np.concatenate([place.below, units])


@_direct.register
def _beside(layer: Beside | Join, place: _Place) -> tuple[Signs, np.ndarray]:
    return _direct(layer.layer, place)


@_direct.register
def _fork(layer: Fork, place: _Place) -> tuple[Signs, np.ndarray]:
    return {"w": _signs(np.ones(layer.outputs), place.below[: layer.inputs])}, place.below


@_direct.register
def _gate(layer: Gate, place: _Place) -> tuple[Signs, np.ndarray]:
    """It rises from 0 on, and a rectified network gives it nothing less."""
    return {}, place.below


@_direct.register
def _vectors(layer: Vectors, place: _Place) -> tuple[Signs, np.ndarray]:
    signs, others = _direct(layer.beside, place._replace(below=place.below[: -layer.groupings]))
    return signs, np.pad(others, (layer.groupings * layer.width, 0))


@_direct.register
def _embedding(layer: Embedding, place: _Place) -> tuple[Signs, np.ndarray]:
    """Each curve of a directed input rises with it."""
    at = np.array(layer.embedded, int)
    positive = np.where(place.below == 0, FREE, 1)
    curves = np.repeat(place.below[at], layer.width)
    return {"gain": positive, "mix": positive[at, None, None]}, np.concatenate([place.below, curves])
