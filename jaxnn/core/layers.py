"""The layers, each with a forward and a backward pass, and the activation functions.

Activations are (units, rows): with rows last, vector registers fill. Both passes run on JAX arrays, for training, and
on NumPy arrays, for predicting and explaining. `forward` also takes a leading axis of members.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Generic, NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np

from jaxnn._utils.arrays import Array, namespace, through_jax
from jaxnn.core.backprop import dense_backward, dense_forward
from jaxnn.core.kernels import fast_logistic, product, sums_over_rows
from jaxnn.core.types import LayerParams, Memo
from jaxnn.errors import SettingError

ActivationLike: TypeAlias = str | Callable[..., Array]

Below = TypeVar("Below")
Above = TypeVar("Above")
Inner = TypeVar("Inner", bound="Layer")


class Activation(NamedTuple):
    """An activation function. `value(z)` is h = σ(z), and `derivative(z, h)` is σ'(z), from the cheaper of z and h."""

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
    """The activation of this name, or that of an elementwise JAX function, which JAX then differentiates."""
    if callable(activation):
        return _from_function(activation)
    if not isinstance(activation, str) or activation not in ACTIVATIONS:
        raise SettingError(f"Unknown activation {activation!r}. Use {', '.join(ACTIVATIONS)} or a JAX function.")
    return ACTIVATIONS[activation]


def _from_function(function: Callable[[Array], Array]) -> Activation:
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
    BIAS = auto()  # neither applies
    GAIN = auto()  # scales an input, and so can switch it off
    NUMERIC_EMBEDDING = auto()  # a coefficient of a piecewise-linear embedding
    CATEGORY_EMBEDDING = auto()  # an entry of an embedding table
    SPARSE_WEIGHT = auto()  # of a sparse input, such as an n-gram: all share one step size
    CONSTANT = auto()  # set at the start, and never trained


class Parameter(NamedTuple):
    shape: tuple[int, ...]
    role: Role


class Dropout(NamedTuple):
    """The dropout of one training step."""

    seed: Array
    hidden: Array  # the chance that a hidden unit is dropped
    inputs: Array  # the chance that an input is dropped


class Layer(Protocol[Below, Above]):
    """The interface of a layer. A layer is static and hashable: its parameters are passed to it."""

    @property
    def parameters(self) -> dict[str, Parameter]:
        """The shape and role of each of its arrays."""

    def start(self, noise: LayerParams) -> LayerParams:
        """Initial parameters, from standard normal noise in the shapes of `parameters`."""

    def forward(self, params: LayerParams, below: Below, dropout: Dropout | None) -> tuple[Above, Memo]:
        """The layer's output, and a memo of what `backward` needs."""

    def backward(self, params: LayerParams, memo: Memo, error: Above) -> tuple[LayerParams, Below]:
        """The loss's gradients in the trained parameters and in the input, from `error`, its gradient in the output."""


@dataclass(frozen=True)
class Dense:
    """A fully connected layer, h = σ(W · below + b)."""

    inputs: int
    units: int
    activation: ActivationLike = "identity"

    @property
    def parameters(self) -> dict[str, Parameter]:
        return {"b": Parameter((self.units,), Role.BIAS), "w": Parameter((self.units, self.inputs), Role.WEIGHT)}

    def start(self, noise: LayerParams) -> LayerParams:
        return {name: values / self.inputs**0.5 for name, values in noise.items()}

    def forward(self, params: LayerParams, below: Array, dropout: Dropout | None) -> tuple[Array, Memo]:
        return dense_forward(get_activation(self.activation), params, below)

    def backward(self, params: LayerParams, memo: Memo, error: Array) -> tuple[LayerParams, Array]:
        return dense_backward(get_activation(self.activation), params, memo, error)


@dataclass(frozen=True, eq=False)
class Wrapper(Generic[Inner]):
    """The base of layers that wrap another layer, and have its parameters."""

    layer: Inner

    @property
    def parameters(self) -> dict[str, Parameter]:
        return self.layer.parameters

    def start(self, noise: LayerParams) -> LayerParams:
        return self.layer.start(noise)


class Shortcut(Wrapper[Dense]):
    """A skip connection by concatenation: the output is the layer's input, then its units."""

    def forward(self, params: LayerParams, below: Array, dropout: Dropout | None) -> tuple[Array, Memo]:
        h, memo = self.layer.forward(params, below, dropout)
        return namespace(h).concatenate([below, h], axis=-2), memo

    def backward(self, params: LayerParams, memo: Memo, error: Array) -> tuple[LayerParams, Array]:
        direct, through_layer = namespace(error).split(error, [self.layer.inputs])
        gradient, error = self.layer.backward(params, memo, through_layer)
        return gradient, direct + error


@dataclass(frozen=True)
class Shared:
    """Appends parameters that all rows share, such as a dispersion, to the network's outputs."""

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
    """The two branches between a `Fork` and its `Join`."""

    main: Array  # through the hidden layers
    path: Array  # the linear skip path


@dataclass(frozen=True)
class Fork:
    """Starts a linear skip path, from the first `inputs` inputs straight to the network's outputs."""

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
        dw, _ = sums_over_rows(error.path, taken)
        direct = product(params["w"].T, error.path)
        others = len(error.main) - self.inputs
        return {"w": dw}, error.main + namespace(direct).pad(direct, ((0, others), (0, 0)))


class Beside(Wrapper[Layer[Array, Array]]):
    """Applies a layer to the main branch, and hands the skip path on unchanged."""

    def forward(self, params: LayerParams, below: Forked, dropout: Dropout | None) -> tuple[Forked, Memo]:
        h, memo = self.layer.forward(params, below.main, dropout)
        return Forked(h, below.path), memo

    def backward(self, params: LayerParams, memo: Memo, error: Forked) -> tuple[LayerParams, Forked]:
        gradient, main = self.layer.backward(params, memo, error.main)
        return gradient, Forked(main, error.path)


class Join(Wrapper[Layer[Array, Array]]):
    """Applies a layer to the main branch, and adds the skip path to its output."""

    def forward(self, params: LayerParams, below: Forked, dropout: Dropout | None) -> tuple[Array, Memo]:
        h, memo = self.layer.forward(params, below.main, dropout)
        return h + below.path, memo

    def backward(self, params: LayerParams, memo: Memo, error: Array) -> tuple[LayerParams, Forked]:
        gradient, main = self.layer.backward(params, memo, error)
        return gradient, Forked(main, error)
