"""A network's static description, its parameters as a pytree or flat, and its outputs."""

import itertools
import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from jaxnn._utils.arrays import Array, standard_promotion
from jaxnn._utils.validation import methods_suggest_keywords, suggests_keywords
from jaxnn.core.backprop import PENALTIES, Penalty, propagate
from jaxnn.core.kernels import common_namespace, in_one_namespace
from jaxnn.core.layers import (
    ActivationLike,
    Dense,
    Forked,
    Layer,
    Role,
    Shared,
    Shortcut,
    get_activation,
)
from jaxnn.core.types import LayerParams, Params, rows_last
from jaxnn.errors import SettingError
from jaxnn.families import Family, LossLike, for_classes, get_family

if TYPE_CHECKING:
    import jax


INITS = ("fan_in", "normal")


def get_penalty(penalty: object) -> Penalty:
    if not isinstance(penalty, str) or penalty not in PENALTIES:
        raise SettingError(f"Unknown penalty {penalty!r}. Use {' or '.join(PENALTIES)}.")
    return PENALTIES[penalty]


@methods_suggest_keywords
@dataclass(frozen=True)
class Network:
    """The shape of a feed-forward network and what it minimises. Static and hashable; it holds no weights.

    Args:
        sizes: The number of inputs, the width of each hidden layer, and the number of outputs.
        activation: A name or an elementwise JAX function, or one of them for each hidden layer.
        loss: A name, a quantile's level, or a JAX function of (output, target). It also sets the output function:
            softmax for "cross_entropy" (logistic with one output), exp for "poisson", otherwise none.
        penalty: "l2" is ½ Σ w², and "elimination" is ½ Σ w² / (1 + w²). Biases are not penalized.
        shortcuts: Whether each layer also sees the inputs and every earlier layer, in that order.
        output_activation: Applied to the last layer before the loss sees it. "softmax" turns any loss into one
            on probabilities; cross-entropy has it built in.

    Examples:
        >>> core.Network((4, 5, 3), activation="tanh", loss="cross_entropy").weight_count
        43
    """

    kind: ClassVar[str] = "plain"  # what a model file calls it

    sizes: Sequence[int]
    activation: ActivationLike | Sequence[ActivationLike] = "logistic"
    loss: LossLike = "squared"
    penalty: str = "l2"
    shortcuts: bool = False
    output_activation: ActivationLike = "identity"

    def __post_init__(self) -> None:
        if len(self.sizes) < 2 or not all(isinstance(n, numbers.Integral) and n > 0 for n in self.sizes):
            raise SettingError(f"sizes must be positive whole numbers, from inputs to outputs, not {self.sizes!r}.")
        object.__setattr__(self, "sizes", tuple(map(int, self.sizes)))
        if isinstance(self.activation, list | tuple):
            object.__setattr__(self, "activation", tuple(self.activation))
        else:
            get_activation(self.activation)
        if len(self.activations) != len(self.sizes) - 1:
            raise SettingError(
                f"activation lists {len(self.activations) - 1} functions for {len(self.sizes) - 2} hidden layers. "
                "Give one for all layers, or one for each."
            )
        # Looking these up now reports an unknown name here, and not deep inside a trace.
        for activation in self.activations:
            get_activation(activation)
        get_penalty(self.penalty)
        if self.family.outputs != self.sizes[-1]:
            raise SettingError(
                f"The {self.family.label} loss needs {self.family.outputs} outputs, not {self.sizes[-1]}."
            )

    @property
    def activations(self) -> tuple[ActivationLike, ...]:
        """The activation of each layer, the last included."""
        last = "identity" if self.output_activation == "softmax" else self.output_activation
        if isinstance(self.activation, str) or callable(self.activation):
            return (*[self.activation] * (len(self.sizes) - 2), last)
        return (*self.activation, last)

    @cached_property
    def layers(self) -> tuple[Layer, ...]:
        """The body, then any parameters of the loss that all rows share."""
        if self.family.shared:
            return (*self.body, Shared(self.family.shared))
        return self.body

    @cached_property
    def body(self) -> tuple[Layer, ...]:
        """The layers from the inputs to the outputs."""
        inputs = itertools.accumulate(self.sizes) if self.shortcuts else self.sizes
        *hidden, last = map(Dense, inputs, self.sizes[1:], self.activations)
        if self.shortcuts:
            return (*map(Shortcut, hidden), last)
        return (*hidden, last)

    @cached_property
    def family(self) -> Family:
        family = get_family(self.loss, self.sizes[-1])
        return for_classes(family) if self.output_activation == "softmax" else family

    @cached_property
    def roles(self) -> tuple[tuple[Role, int], ...]:
        """The role and size of each array of parameters, in the order of `flatten`."""
        arrays = (parameter for layer in self.layers for _, parameter in sorted(layer.parameters.items()))
        return tuple((role, math.prod(shape)) for shape, role in arrays)

    @cached_property
    def weight_matrices(self) -> tuple[tuple[int, str], ...]:
        """The layer and the name of each array that the penalty applies to."""
        named = (
            (depth, name, one) for depth, layer in enumerate(self.layers) for name, one in layer.parameters.items()
        )
        return tuple((depth, name) for depth, name, one in named if one.role is Role.WEIGHT)

    @property
    def weight_count(self) -> int:
        """The number of parameters, biases included."""
        return sum(size for _, size in self.roles)

    @property
    def is_linear(self) -> bool:
        """Whether it has no hidden layer."""
        return len(self.sizes) == 2

    @property
    def widest(self) -> int:
        """The size of the largest array that a layer computes for one row."""
        return max(self.sizes)

    @property
    def unconstrained(self) -> "Network":
        """This network without any constraint on its weights, which is what a fitted model keeps."""
        return self

    def to_unconstrained(self, flat: np.ndarray) -> np.ndarray:
        """Converts flat parameters, (..., weights), to those with which `unconstrained` computes the same function."""
        return flat


def flatten(params: Sequence[Mapping[str, Array]] | Array, lane_axes: int = 0) -> Array:
    """The flat parameters: one vector, layer by layer, with each layer's arrays in order of name.

    The first `lane_axes` axes are kept, and NumPy arrays stay NumPy arrays.

    Args:
        params: Its parameters, as `init` lays them out.
        lane_axes: The number of leading axes to keep.

    Examples:
        >>> net = core.Network((2, 3, 1), "tanh")
        >>> params = core.init(net, jax.random.key(0))
        >>> core.flatten(params).shape
        (13,)
    """
    arrays = [layer[name] for layer in params for name in sorted(layer)] if isinstance(params, Sequence) else [params]
    flat = [array.reshape(*array.shape[:lane_axes], math.prod(array.shape[lane_axes:])) for array in arrays]
    return common_namespace(arrays).concatenate(flat, axis=-1)


def unflatten(net: Network, point: Array) -> tuple[LayerParams, ...]:
    """The parameter pytree of flat parameters: the inverse of `flatten`. Leading axes are kept.

    Args:
        net: The network's shape and loss.
        point: The flat parameters, (..., weights).

    Examples:
        >>> net = core.Network((2, 3, 1), "tanh")
        >>> core.unflatten(net, np.arange(13))[1]
        {'b': array([9]), 'w': array([[10, 11, 12]])}
    """
    params = []
    start = 0
    for layer in net.layers:
        arrays = {}
        for name, (shape, _) in sorted(layer.parameters.items()):
            end = start + math.prod(shape)
            arrays[name] = point[..., start:end].reshape(*point.shape[:-1], *shape)
            start = end
        params.append(arrays)
    return tuple(params)


def init_from_noise(net: Network, noise: Array, scheme: str) -> Array:
    """Turns standard normal noise, (..., weights), into initial flat parameters."""
    if scheme not in INITS:
        raise SettingError(f"Unknown init {scheme!r}. Use {' or '.join(INITS)}.")
    starts = []
    for layer, arrays in zip(net.layers, unflatten(net, noise), strict=True):
        start = layer.start(arrays)
        if scheme == "normal":
            start |= {name: arrays[name] for name, (_, role) in layer.parameters.items() if role is not Role.CONSTANT}
        starts.append(start)
    return flatten(starts, noise.ndim - 1).astype(noise.dtype)


@suggests_keywords
@standard_promotion()
def init(net: Network, key: "jax.Array", scheme: str = "fan_in", dtype: "jax.typing.DTypeLike" = float) -> Params:
    """Random initial parameters: a tuple with a dict for each layer, of "w", (units, inputs), and "b", (units,).

    "fan_in" draws near zero, from N(0, 1 / inputs of the layer). "normal" draws from N(0, 1).

    Args:
        net: The network's shape and loss.
        key: A JAX random key.
        scheme: "fan_in" or "normal".
        dtype: The parameters' dtype, in which all arithmetic is then done.

    Examples:
        >>> net = core.Network((2, 3, 1), "tanh")
        >>> params = core.init(net, jax.random.key(0))
        >>> [layer["w"].shape for layer in params]
        [(3, 2), (1, 3)]
    """
    import jax

    noise = jax.random.normal(key, (net.weight_count,), dtype)
    return unflatten(net, init_from_noise(net, noise, scheme))


@standard_promotion()
def forward(net: Network, params: Params, x: ArrayLike) -> Array:
    """The predictions, (rows, outputs), for x, (rows, inputs). Under cross-entropy they are probabilities.

    Args:
        net: The network's shape and loss.
        params: Its parameters, as `init` lays them out.
        x: The inputs, (rows, inputs).

    Examples:
        >>> net = core.Network((2, 3, 1), "tanh")
        >>> params = core.init(net, jax.random.key(0))
        >>> core.forward(net, params, np.zeros((5, 2))).shape
        (5, 1)
    """
    z, _ = propagate(net, params, rows_last(x, net.sizes[0], "x"))
    return net.family.predict(z).T


@standard_promotion()
def neurons(net: Network, params: Params, x: ArrayLike) -> list[Array]:
    """The input of each layer, (rows, its inputs): x, then the output of each hidden layer.

    Args:
        net: The network's shape and loss.
        params: Its parameters, as `init` lays them out.
        x: The inputs, (rows, inputs).

    Examples:
        >>> net = core.Network((2, 3, 1), "tanh")
        >>> params = core.init(net, jax.random.key(0))
        >>> [h.shape for h in core.neurons(net, params, np.zeros((5, 2)))]
        [(5, 2), (5, 3)]
    """
    params, h = in_one_namespace(params, rows_last(x, net.sizes[0], "x"))
    inputs = []
    for layer, arrays in zip(net.layers, params, strict=True):
        inputs.append((h.main if isinstance(h, Forked) else h).T)
        h, _ = layer.forward(arrays, h, None)
    return inputs
