"""Layers, each a (forward, backward) pair. Activations are (units, rows): with rows last, vector registers fill.

Training runs `forward` on JAX arrays. Predicting runs it on NumPy arrays, with a leading axis of members.

Activations, each a (value, derivative) pair.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Generic, NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np

from jaxnn._utils.arrays import Array, namespace, through_jax
from jaxnn.core.kernels import fast_logistic, over_rows, product
from jaxnn.errors import SettingError

ActivationLike: TypeAlias = str | Callable[..., Array]

LayerParams: TypeAlias = dict[str, Array]
Memo: TypeAlias = tuple[Array, ...]
Below = TypeVar("Below")
Above = TypeVar("Above")
Inner = TypeVar("Inner", bound="Layer")


class Activation(NamedTuple):
    """`value(z)` is h = σ(z). `derivative(z, h)` is σ'(z), from whichever of the two is cheaper."""

    value: Callable[[Array], Array]
    derivative: Callable[[Array, Array], Array]


ACTIVATIONS = {
    "identity": Activation(lambda z: z, lambda z, h: namespace(z).ones_like(z)),
    "logistic": Activation(fast_logistic, lambda z, h: h * (1 - h)),
    "tanh": Activation(lambda z: namespace(z).tanh(z), lambda z, h: 1 - h**2),
    "relu": Activation(lambda z: namespace(z).where(z <= 0, 0, z), lambda z, h: (h > 0).astype(h.dtype)),
    "silu": Activation(lambda z: z * fast_logistic(z), lambda z, h: h + fast_logistic(z) * (1 - h)),
    "softplus": Activation(lambda z: namespace(z).logaddexp(z, 0), lambda z, h: fast_logistic(z)),
}


def get_activation(activation: object) -> Activation:
    """The pair for a name, or for an elementwise JAX function, which JAX then differentiates."""
    if callable(activation):
        return _own(activation)
    if not isinstance(activation, str) or activation not in ACTIVATIONS:
        raise SettingError(f"Unknown activation {activation!r}. Use {', '.join(ACTIVATIONS)} or a JAX function.")
    return ACTIVATIONS[activation]


def _own(function: Callable[[Array], Array]) -> Activation:
    def derivative(z: Array, h: Array) -> Array:
        import jax

        return _elementwise(jax.grad(lambda z: function(z).sum()), z)

    return Activation(lambda z: _elementwise(function, z), derivative)


def _elementwise(function: Callable[[Array], Array], z: Array) -> Array:
    """Applies a JAX function. A NumPy array stays one, in float64."""
    if isinstance(z, np.ndarray):
        return through_jax(function, z.reshape(1, -1)).reshape(z.shape)
    return function(z)


class Role(Enum):
    """How training treats a parameter."""

    WEIGHT = auto()  # the penalty and the weight decay apply
    BIAS = auto()  # free
    GAIN = auto()  # switches an input on or off
    NUMERIC_EMBEDDING = auto()  # shapes an input
    CATEGORY_EMBEDDING = auto()  # stands for a level
    CONSTANT = auto()  # set at the start, and never moved


class Parameter(NamedTuple):
    shape: tuple[int, ...]
    role: Role


class Dropout(NamedTuple):
    """One training step's randomness, for the layers that drop units, and the shares that they drop."""

    seed: Array
    hidden: Array
    inputs: Array


class Layer(Protocol[Below, Above]):
    """One step of a network. Static and hashable."""

    @property
    def parameters(self) -> dict[str, Parameter]:
        """The shape and role of each of its arrays."""

    def start(self, noise: LayerParams) -> LayerParams:
        """A random start near zero, from standard normal noise of those shapes."""

    def forward(self, params: LayerParams, below: Below, dropout: Dropout | None) -> tuple[Above, Memo]:
        """The layer's output, and a memo of what `backward` needs."""

    def backward(self, params: LayerParams, memo: Memo, error: Above) -> tuple[LayerParams, Below]:
        """From the loss's derivative in the output, those in the input and in each parameter that is no constant."""


@dataclass(frozen=True)
class Dense:
    """h = σ(W · below + b)."""

    inputs: int
    units: int
    activation: ActivationLike = "identity"

    @property
    def parameters(self) -> dict[str, Parameter]:
        return {"b": Parameter((self.units,), Role.BIAS), "w": Parameter((self.units, self.inputs), Role.WEIGHT)}

    def start(self, noise: LayerParams) -> LayerParams:
        return {name: values / self.inputs**0.5 for name, values in noise.items()}

    def forward(self, params: LayerParams, below: Array, dropout: Dropout | None) -> tuple[Array, Memo]:
        z = product(params["w"], below) + params["b"][..., None]
        h = get_activation(self.activation).value(z)
        return h, (below, z, h)

    def backward(self, params: LayerParams, memo: Memo, error: Array) -> tuple[LayerParams, Array]:
        below, z, h = memo
        delta = error * get_activation(self.activation).derivative(z, h)
        dw, db = over_rows(delta, below)  # δ · belowᵀ, and δ summed over rows
        return {"b": db, "w": dw}, product(params["w"].T, delta)


@dataclass(frozen=True, eq=False)
class Wrapper(Generic[Inner]):
    """A layer whose parameters are those of the one that it holds."""

    layer: Inner

    @property
    def parameters(self) -> dict[str, Parameter]:
        return self.layer.parameters

    def start(self, noise: LayerParams) -> LayerParams:
        return self.layer.start(noise)


class Shortcut(Wrapper[Dense]):
    """Hands a layer's input on above its output, so that every later layer sees it too."""

    def forward(self, params: LayerParams, below: Array, dropout: Dropout | None) -> tuple[Array, Memo]:
        h, memo = self.layer.forward(params, below, dropout)
        return namespace(h).concatenate([below, h], axis=-2), memo

    def backward(self, params: LayerParams, memo: Memo, error: Array) -> tuple[LayerParams, Array]:
        direct, through_layer = namespace(error).split(error, [self.layer.inputs])
        gradient, error = self.layer.backward(params, memo, through_layer)
        return gradient, direct + error


@dataclass(frozen=True)
class Shared:
    """Puts parameters that are the same for all rows, such as a dispersion, after a network's outputs."""

    count: int

    @property
    def parameters(self) -> dict[str, Parameter]:
        return {"shared": Parameter((self.count,), Role.BIAS)}

    def start(self, noise: LayerParams) -> LayerParams:
        return {"shared": 0 * noise["shared"]}

    def forward(self, params: LayerParams, below: Array, dropout: Dropout | None) -> tuple[Array, Memo]:
        xp = namespace(below)
        shared = xp.broadcast_to(params["shared"][..., None], (*below.shape[:-2], self.count, below.shape[-1]))
        return xp.concatenate([below, shared], axis=-2), (below,)

    def backward(self, params: LayerParams, memo: Memo, error: Array) -> tuple[LayerParams, Array]:
        return {"shared": error[-self.count :].sum(1)}, error[: -self.count]


class Forked(NamedTuple):
    """What passes between a `Fork` and its `Join`."""

    main: Array
    path: Array


@dataclass(frozen=True)
class Fork:
    """Starts a linear path from its first `inputs` inputs to the outputs."""

    inputs: int
    outputs: int

    @property
    def parameters(self) -> dict[str, Parameter]:
        return {"w": Parameter((self.outputs, self.inputs), Role.WEIGHT)}

    def start(self, noise: LayerParams) -> LayerParams:
        return {"w": 0 * noise["w"]}

    def forward(self, params: LayerParams, below: Array, dropout: Dropout | None) -> tuple[Forked, Memo]:
        taken = below[..., : self.inputs, :]
        return Forked(below, product(params["w"], taken)), (taken,)

    def backward(self, params: LayerParams, memo: Memo, error: Forked) -> tuple[LayerParams, Array]:
        (taken,) = memo
        dw, _ = over_rows(error.path, taken)
        direct = product(params["w"].T, error.path)
        others = len(error.main) - self.inputs
        return {"w": dw}, error.main + namespace(direct).pad(direct, ((0, others), (0, 0)))


class Beside(Wrapper[Layer[Array, Array]]):
    """A layer beside the path that a `Fork` started."""

    def forward(self, params: LayerParams, below: Forked, dropout: Dropout | None) -> tuple[Forked, Memo]:
        h, memo = self.layer.forward(params, below.main, dropout)
        return Forked(h, below.path), memo

    def backward(self, params: LayerParams, memo: Memo, error: Forked) -> tuple[LayerParams, Forked]:
        gradient, main = self.layer.backward(params, memo, error.main)
        return gradient, Forked(main, error.path)


class Join(Wrapper[Layer[Array, Array]]):
    """A layer to whose output that path is added."""

    def forward(self, params: LayerParams, below: Forked, dropout: Dropout | None) -> tuple[Array, Memo]:
        h, memo = self.layer.forward(params, below.main, dropout)
        return h + below.path, memo

    def backward(self, params: LayerParams, memo: Memo, error: Array) -> tuple[LayerParams, Forked]:
        gradient, main = self.layer.backward(params, memo, error)
        return gradient, Forked(main, error)
