"""The automatic model's network: a fixed basis expansion of the inputs, learned gains, and dense layers."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from jaxnn._utils.arrays import Array, namespace
from jaxnn._utils.validation import methods_suggest_keywords, whole_number
from jaxnn.core.embeddings import DeepNetwork, dropout_mask
from jaxnn.core.kernels import dot, look_up, product, sums_over_rows
from jaxnn.core.layers import (
    ActivationLike,
    Beside,
    Dense,
    Dropout,
    Forked,
    Join,
    Layer,
    Parameter,
    Role,
    get_activation,
)
from jaxnn.core.network import flatten, unflatten
from jaxnn.core.types import LayerParams, Memo
from jaxnn.errors import SettingError

FAR = 1e4  # a limit that no angle reaches. An infinite one would turn into NaN in the optimizer.
INPUTS_STEP = 32  # of the padding, since an input that no basis function reads costs next to nothing
MIN_PADDED_VOCABULARY = 512


Values = TypeVar("Values")


class Basis(NamedTuple, Generic[Values]):
    """Basis functions, amplitude · wave(clip(frequency · x[source] + phase, ±limit)) − mean.

    wave(t) is sin(π/2 · t) drawn with parabolas, which costs a tenth as much: t · (2 − |t|) from −2 to 2, repeated.
    With a limit of 1 it is a smooth step, or at a very low frequency a straight line. Without a limit it is a random
    Fourier feature (Rahimi and Recht 2007).
    """

    source: Values  # the position of each function's input
    frequency: Values
    phase: Values
    limit: Values
    amplitude: Values
    mean: Values


@dataclass(frozen=True)
class BasisExpansion:
    """Turns the inputs into `features` basis functions, each of one input.

    Nothing in it is trained, but all of its `Basis` is traced. So networks with unlike bases share a program.
    """

    inputs: int
    features: int

    @property
    def parameters(self) -> dict[str, Parameter]:
        return dict.fromkeys(Basis._fields, Parameter((self.features,), Role.CONSTANT))

    def start(self, noise: LayerParams) -> LayerParams:
        """Waves, of each input in turn."""
        zero = 0 * noise["source"]
        source = zero + np.arange(self.features) % self.inputs
        return Basis(source, noise["frequency"], noise["phase"], zero + FAR, zero + 1, zero)._asdict()

    def sources(self, params: LayerParams) -> Array:
        return params["source"].clip(0, self.inputs - 1).astype(np.int32)

    def forward(self, params: LayerParams, below: Array, dropout: Dropout | None) -> tuple[Array, Memo]:
        xp = namespace(below)
        basis = Basis(*(params[name][..., None] for name in Basis._fields))
        sources = self.sources(params)
        angle = basis.frequency * look_up(below, sources) + basis.phase
        clipped = xp.minimum(xp.maximum(angle, -basis.limit), basis.limit)
        t = clipped - 4 * xp.floor(0.25 * clipped + 0.5)
        features = basis.amplitude * t * (2 - xp.abs(t)) - basis.mean
        if dropout is None:
            return features, (angle, t)
        # An input is dropped together with all its basis functions.
        mask = dropout_mask(dropout.seed, dropout.inputs, features, units=sources)
        return features * mask, (angle, t, mask)

    def backward(self, params: LayerParams, memo: Memo, error: Array) -> tuple[LayerParams, Array]:
        xp = namespace(error)
        basis = Basis(*(params[name][:, None] for name in Basis._fields))
        angle, t, *mask = memo
        is_within = xp.abs(angle) < basis.limit
        slopes = math.prod(mask, start=2 * basis.amplitude * basis.frequency * (1 - xp.abs(t)) * is_within)
        is_source = self.sources(params)[None] == xp.arange(self.inputs)[:, None]
        return {}, dot(is_source.astype(error.dtype), error * slopes)


@dataclass(frozen=True)
class ScaledFork:
    """A learned gain for each input, then a dense layer beside a linear path to the outputs.

    Gains that learn fast, under an L1 penalty, select the inputs, as RealMLP's scaling layer does (Holzmüller et al.
    2024). Before them, a fixed matrix mixes the inputs in `whitened`. If it decorrelates them, a small difference
    between two inputs is learned as fast as their sum. Both multiply the weights and not the rows, so training needs no
    error handed back to the inputs.
    """

    inputs: int
    units: int
    outputs: int
    activation: ActivationLike = "identity"
    whitened: range = range(0)

    @property
    def dense(self) -> Dense:
        return Dense(self.inputs, self.units, self.activation)

    @property
    def scale(self) -> float:
        """Of all gains. With it the weights are as large as a hidden layer's, so one learning rate suits any table."""
        return math.sqrt(self.units / self.inputs)

    @property
    def parameters(self) -> dict[str, Parameter]:
        return self.dense.parameters | {
            "gain": Parameter((self.inputs,), Role.GAIN),
            "path": Parameter((self.outputs, self.inputs), Role.WEIGHT),
            "whitening": Parameter((len(self.whitened), len(self.whitened)), Role.CONSTANT),
        }

    def start(self, noise: LayerParams) -> LayerParams:
        dense = {name: noise[name] / math.sqrt(self.units) for name in self.dense.parameters}
        identity = 0 * noise["whitening"] + np.eye(len(self.whitened))
        return dense | {"gain": 0 * noise["gain"] + 1, "path": 0 * noise["path"], "whitening": identity}

    def scaled(self, params: LayerParams) -> tuple[LayerParams, Array]:
        """The dense layer's parameters and the path's weights, with the gains and the whitening multiplied in."""
        gain = self.scale * params["gain"][..., None, :]
        w, path = (self._mixed(gain * params[name], params["whitening"]) for name in ("w", "path"))
        return {"b": params["b"], "w": w}, path

    def forward(self, params: LayerParams, below: Array, dropout: Dropout | None) -> tuple[Forked, Memo]:
        dense, path = self.scaled(params)
        main, memo = self.dense.forward(dense, below, dropout)
        return Forked(main, product(path, below)), memo

    def backward(self, params: LayerParams, memo: Memo, error: Forked) -> tuple[LayerParams, Array]:
        dense, path = self.scaled(params)
        below, z, h = memo
        delta = error.main * get_activation(self.activation).derivative(z, h)
        of_w, of_b = sums_over_rows(delta, below)
        of_path, _ = sums_over_rows(error.path, below)
        of_w, of_path = (self._mixed(one, params["whitening"].T) for one in (of_w, of_path))
        gain = self.scale * params["gain"][None]
        gradient = {
            "b": of_b,
            "gain": self.scale * ((params["w"] * of_w).sum(0) + (params["path"] * of_path).sum(0)),
            "path": gain * of_path,
            "w": gain * of_w,
        }
        # Training needs the error of the embeddings alone, which come first. In two parts, XLA can drop the other.
        parts = slice(self.whitened.start), slice(self.whitened.start, None)
        errors = [product(dense["w"][:, part].T, delta) + product(path[:, part].T, error.path) for part in parts]
        return gradient, namespace(delta).concatenate(errors)

    def _mixed(self, weights: Array, matrix: Array) -> Array:
        """Multiplies the weights of the whitened inputs by a matrix."""
        xp = namespace(weights)
        before, own, after = xp.split(weights, [self.whitened.start, self.whitened.stop], axis=-1)
        return xp.concatenate([before, dot(own, matrix), after], axis=-1)


@methods_suggest_keywords
@dataclass(frozen=True)
class BasisNetwork(DeepNetwork):
    """The automatic model's network: basis functions and embeddings, then Swish layers beside a linear path.

    `init` makes every basis function a random wave of one input, so standardise the inputs. Dropout acts only in
    training by `AdamW`.

    Args:
        sizes: The number of inputs, the width of each hidden layer, and the number of outputs.
        loss, penalty: As for `Network`.
        activation, shortcuts, output_activation: These do not apply, and must keep their defaults.
        features: The number of basis functions, of all numeric inputs together.
        whitened: How many of the first basis functions are mixed by a fixed matrix, which `init` sets to the identity.
        categorical, vocabulary, embedding_width, is_rectified: As for `EmbeddedNetwork`.

    Examples:
        >>> net = core.BasisNetwork((3, 16, 1), features=32)
        >>> params = core.init(net, jax.random.key(0))
        >>> params[0]["frequency"].shape, params[1]["w"].shape
        ((32,), (16, 32))
    """

    kind = "basis"
    features: int = 128
    whitened: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_counts(features=1)
        object.__setattr__(self, "whitened", whole_number("whitened", self.whitened, 0, self.features))
        if self.is_linear or not self.numeric:
            raise SettingError("A BasisNetwork needs a hidden layer, and an input that is not categorical.")

    @cached_property
    def body(self) -> tuple[Layer, ...]:
        first = self._with_categories(BasisExpansion(self.numeric, self.features))
        inputs = self.looked_up + self.features
        whitened = range(self.looked_up, self.looked_up + self.whitened)
        fork = ScaledFork(inputs, self.sizes[1], self.sizes[-1], self._rectifier, whitened)
        _, *hidden = self._hidden_layers(inputs)  # the fork has the first dense layer
        return first, fork, *map(Beside, hidden), Join(Dense(self.sizes[-2], self.sizes[-1]))

    @property
    def widest(self) -> int:
        return max(super().widest, self.looked_up + self.features)

    def widened(self, size: Callable[[int], int]) -> tuple["BasisNetwork", np.ndarray, np.ndarray]:
        """This network with padded inputs and vocabulary, and where the true inputs and parameters lie in it."""
        numeric = self.numeric
        padded = INPUTS_STEP * math.ceil(numeric / INPUTS_STEP)
        vocabulary = size(max(self.vocabulary, MIN_PADDED_VOCABULARY)) if self.categorical else 0
        wide = replace(self, sizes=(padded + self.categorical, *self.sizes[1:]), vocabulary=vocabulary)
        positions = unflatten(wide, np.arange(wide.weight_count))
        for name, (shape, _) in self.layers[0].parameters.items():
            positions[0][name] = positions[0][name][: shape[0]]
        places = np.append(np.arange(numeric), padded + np.arange(self.categorical))
        return wide, places, np.asarray(flatten(positions))
