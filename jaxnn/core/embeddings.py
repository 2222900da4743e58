"""Embeddings of categories and of numbers, Swish with dropout, and the network that is made of them."""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jaxnn._utils.arrays import Array, namespace
from jaxnn._utils.validation import methods_suggest_keywords, refuse, whole_number
from jaxnn.core.kernels import add_at, dot, fast_logistic, look_up, random_bits, stacked
from jaxnn.core.layers import Beside, Dense, Dropout, Fork, Join, Layer, Parameter, Role
from jaxnn.core.network import Network, flatten, unflatten
from jaxnn.core.types import LayerParams, Memo
from jaxnn.errors import SettingError

EMBEDDING_INIT_SCALE = 0.03  # the standard deviation of an embedding table at the start
CATEGORY_DROPOUT_STREAM = 17  # added to a step's seed; inputs add 0, and each `Swish` its position
BINS = 24  # the bins of a piecewise-linear embedding


@dataclass(frozen=True)
class CategoryEmbedding:
    """An embedding table for the last `categorical` inputs, which hold ids. The layer `beside` takes the other inputs.

    The output is the embeddings, then that layer's output. Id j stands for an unknown category of the j-th categorical
    input. In training, category dropout replaces an id by it, with the chance that the array "dropout" gives for the
    id. If that is high for rare categories, the network does not lean on them, and "unknown" learns what they are like.
    """

    beside: Layer[Array, Array]
    categorical: int
    vocabulary: int
    width: int

    @property
    def parameters(self) -> dict[str, Parameter]:
        return {
            **self.beside.parameters,
            "dropout": Parameter((self.vocabulary,), Role.CONSTANT),
            "table": Parameter((self.vocabulary, self.width), Role.CATEGORY_EMBEDDING),
        }

    def start(self, noise: LayerParams) -> LayerParams:
        return {
            **self.beside.start(noise),
            "dropout": 0 * noise["dropout"] + 0.1,
            "table": EMBEDDING_INIT_SCALE * noise["table"],
        }

    def forward(self, params: LayerParams, below: Array, dropout: Dropout | None) -> tuple[Array, Memo]:
        xp = namespace(below)
        others, memo = self.beside.forward(params, below[..., : -self.categorical, :], dropout)
        ids = below[..., -self.categorical :, :].clip(0, self.vocabulary - 1).astype(np.int32)
        if dropout is not None:
            counters = xp.arange(ids.size, dtype=np.int32).reshape(ids.shape)
            chance = random_bits(dropout.seed + CATEGORY_DROPOUT_STREAM, counters).astype(below.dtype) / 2.0**31
            unknown = xp.arange(self.categorical, dtype=np.int32)[:, None]
            ids = xp.where(chance < params["dropout"][ids], unknown, ids)
        embeddings = look_up(params["table"], ids).swapaxes(-1, -2)
        embeddings = embeddings.reshape(*below.shape[:-2], self.categorical * self.width, below.shape[-1])
        return stacked(embeddings, others), (ids, *memo)

    def backward(self, params: LayerParams, memo: Memo, error: Array) -> tuple[LayerParams, Array]:
        xp = namespace(error)
        of_embeddings, of_others = xp.split(error, [self.categorical * self.width])
        of_embeddings = of_embeddings.reshape(self.categorical, self.width, -1).swapaxes(1, 2)
        gradient, below = self.beside.backward(params, memo[1:], of_others)
        gradient["table"] = add_at(xp.zeros_like(params["table"]), memo[0], of_embeddings, "promise_in_bounds")
        return gradient, xp.pad(below, ((0, self.categorical), (0, 0)))


def dropout_mask(seed: Array, rate: Array, like: Array, units: Array | None = None) -> Array:
    """An inverted-dropout mask in the shape of `like`: 0 with chance `rate`, and otherwise 1 / (1 − rate).

    Units that have the same label in `units` are dropped together.
    """
    xp = namespace(like)
    counters = xp.arange(like.size, dtype=np.int32).reshape(like.shape)
    if units is not None:
        counters = units[:, None] * like.shape[1] + counters[:1]
    chance = random_bits(seed, counters).astype(like.dtype) / 2.0**31
    return xp.where(chance >= rate, 1 / (1 - rate), 0).astype(like.dtype)


def encode_bins(edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The slope and shift of each bin's encoding, which rises from −1 to 1 across the bin. In an empty bin it is 0."""
    widths = np.diff(edges)
    widths = np.where(widths > 1e-6, widths, np.inf)
    return 2 / widths, -(edges[..., 1:] + edges[..., :-1]) / widths


@dataclass(frozen=True)
class PiecewiseLinearEmbedding:
    """Piecewise-linear embeddings of numbers (Gorishniy et al. 2022), and a learned gain for every input.

    An embedded input x is encoded by clip(slope · x + shift, −1, 1) for each of `bins` fixed bins. A learned affine
    map, "mix" and "level", takes that to `width` numbers. These can follow a sharp step, which a smooth network learns
    only slowly. The output is the inputs, then the embeddings, each times its input's gain, so that one gain can
    switch a column off as a whole.
    """

    inputs: int
    embedded: tuple[int, ...]
    width: int
    bins: int = BINS

    @property
    def parameters(self) -> dict[str, Parameter]:
        count = len(self.embedded)
        return {
            "gain": Parameter((self.inputs,), Role.GAIN),
            "level": Parameter((count, self.width), Role.BIAS),
            "mix": Parameter((count, self.width, self.bins), Role.NUMERIC_EMBEDDING),
            "shift": Parameter((count, self.bins), Role.CONSTANT),
            "slope": Parameter((count, self.bins), Role.CONSTANT),
        }

    def start(self, noise: LayerParams) -> LayerParams:
        """The bins lie evenly over [−3, 3]. A caller that knows the inputs can move them to their quantiles."""
        slope, shift = encode_bins(np.linspace(-3, 3, self.bins + 1)[None])
        return {
            "gain": 0 * noise["gain"] + 1,
            "level": 0 * noise["level"],
            "mix": noise["mix"] / self.bins**0.5,
            "shift": 0 * noise["shift"] + shift,
            "slope": 0 * noise["slope"] + slope,
        }

    def forward(self, params: LayerParams, below: Array, dropout: Dropout | None) -> tuple[Array, Memo]:
        xp = namespace(below)
        embedded = np.array(self.embedded, int)
        encoded = (params["slope"][..., None] * below[..., embedded, None, :] + params["shift"][..., None]).clip(-1, 1)
        embeddings = dot(params["mix"], encoded) + params["level"][..., None]
        mask = xp.ones_like(below) if dropout is None else dropout_mask(dropout.seed, dropout.inputs, below)
        gain = params["gain"][..., None] * mask
        scaled = gain[..., embedded, None, :] * embeddings
        scaled = scaled.reshape(*below.shape[:-2], len(embedded) * self.width, below.shape[-1])
        return xp.concatenate([gain * below, scaled], axis=-2), (below, encoded, embeddings, mask, gain)

    def backward(self, params: LayerParams, memo: Memo, error: Array) -> tuple[LayerParams, Array]:
        below, encoded, embeddings, mask, gain = memo
        embedded = np.array(self.embedded, int)
        direct = error[: self.inputs]
        of_embeddings = error[self.inputs :].reshape(embeddings.shape)
        delta = of_embeddings * gain[embedded, None]
        gain_by_embeddings = (of_embeddings * embeddings * mask[embedded, None]).sum((1, 2))
        gradient = {
            "gain": add_at((direct * below * mask).sum(1), embedded, gain_by_embeddings),
            "level": delta.sum(2),
            "mix": dot(delta, encoded.mT),
        }
        of_encoded = dot(params["mix"].mT, delta) * params["slope"][..., None] * (namespace(encoded).abs(encoded) < 1)
        return gradient, add_at(direct * gain, embedded, of_encoded.sum(1))


@dataclass(frozen=True)
class Swish:
    """Swish, h = z · logistic(β z), then dropout. β is a traced constant: 1 gives SiLU, and a large one ReLU."""

    position: int  # among the network's gates, which each need a mask of their own

    @property
    def parameters(self) -> dict[str, Parameter]:
        return {"sharpness": Parameter((1,), Role.CONSTANT)}

    def start(self, noise: LayerParams) -> LayerParams:
        return {"sharpness": 0 * noise["sharpness"] + 1}

    def forward(self, params: LayerParams, below: Array, dropout: Dropout | None) -> tuple[Array, Memo]:
        sharpened = params["sharpness"][..., None] * below
        sigmoid = fast_logistic(sharpened)
        kept = sigmoid
        if dropout is not None:
            kept = sigmoid * dropout_mask(dropout.seed + self.position, dropout.hidden, below)
        return below * kept, (sharpened, sigmoid, kept)

    def backward(self, params: LayerParams, memo: Memo, error: Array) -> tuple[LayerParams, Array]:
        sharpened, sigmoid, kept = memo
        return {}, error * kept * (1 + sharpened * (1 - sigmoid))


@dataclass(frozen=True, kw_only=True)
class DeepNetwork(Network):
    """The base of networks with a table of embeddings, and with Swish layers beside a linear path."""

    categorical: int = 0
    vocabulary: int = 0
    embedding_width: int = 0
    is_rectified: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("activation", "shortcuts", "output_activation"):
            if getattr(self, name) != getattr(Network, name):
                raise SettingError(f"{name} does not apply to {type(self).__name__}, whose layers are fixed.")
        categorical = whole_number("categorical", self.categorical, 0, self.sizes[0])
        self._check_counts(categorical=0, vocabulary=categorical, embedding_width=min(categorical, 1))

    @property
    def numeric(self) -> int:
        """The number of inputs that are not ids of categories."""
        return self.sizes[0] - self.categorical

    @property
    def looked_up(self) -> int:
        """The number of outputs of the category embeddings, which come first in the first layer's output."""
        return self.categorical * self.embedding_width

    @property
    def _rectifier(self) -> str:
        return "relu" if self.is_rectified else "identity"

    def _check_counts(self, **minima: int) -> None:
        for name, least in minima.items():
            object.__setattr__(self, name, whole_number(name, getattr(self, name), least))

    def _with_categories(self, first: Layer) -> Layer:
        if not self.categorical:
            return first
        return CategoryEmbedding(first, self.categorical, self.vocabulary, self.embedding_width)

    def _hidden_layers(self, inputs: int) -> list[Layer]:
        layers: list[Layer] = []
        for position, (below, units) in enumerate(itertools.pairwise([inputs, *self.sizes[1:-1]]), 1):
            layers += [Dense(below, units, self._rectifier), Swish(position)]
        return layers


@methods_suggest_keywords
@dataclass(frozen=True)
class EmbeddedNetwork(DeepNetwork):
    """Embeddings of the inputs, then SiLU layers with dropout, beside a linear path.

    Each numeric input has a learned gain. Those in `embedded` also get a piecewise-linear embedding (Gorishniy et al.
    2022), whose bins `init` spreads evenly over [−3, 3], so standardise them. Dropout acts only in training by `AdamW`.

    Args:
        sizes: The number of inputs, the width of each hidden layer, and the number of outputs.
        loss, penalty: As for `Network`.
        activation, shortcuts, output_activation: These do not apply, and must keep their defaults.
        embedded: The positions of the inputs that get a piecewise-linear embedding.
        width: The dimension of each such embedding.
        bins: The number of its bins.
        categorical: How many of the last inputs are ids of categories, which pick rows of one embedding table.
        vocabulary: The rows of that table. Row j stands for an unknown category of the j-th categorical input, so
            the ids of known ones start at `categorical`.
        embedding_width: The columns of that table.
        is_rectified: Whether a ReLU comes before each SiLU, which makes the activation monotone.

    Examples:
        >>> net = core.EmbeddedNetwork((3, 16, 1), embedded=[0, 1], categorical=1, vocabulary=6, embedding_width=2)
        >>> params = core.init(net, jax.random.key(0))
        >>> params[0]["mix"].shape, params[0]["table"].shape
        ((2, 4, 24), (6, 2))
        >>> core.forward(net, params, np.array([[0.3, -1.2, 5]])).shape
        (1, 1)
    """

    kind = "embedded"
    embedded: tuple[int, ...] = ()
    width: int = 4
    bins: int = BINS

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_counts(width=1, bins=1)
        numeric = self.numeric
        embedded = tuple(self.embedded) if isinstance(self.embedded, Iterable) else None
        if embedded is None or len(set(embedded) & set(range(numeric))) != len(embedded):
            raise refuse("embedded", self.embedded, f"a list of distinct positions among the {numeric} numeric inputs")
        object.__setattr__(self, "embedded", tuple(map(int, embedded)))

    @cached_property
    def body(self) -> tuple[Layer, ...]:
        first = self._with_categories(PiecewiseLinearEmbedding(self.numeric, self.embedded, self.width, self.bins))
        direct = self.looked_up + self.numeric
        widths = [direct + len(self.embedded) * self.width, *self.sizes[1:]]
        hidden = self._hidden_layers(widths[0])
        return first, Fork(direct, widths[-1]), *map(Beside, hidden), Join(Dense(widths[-2], widths[-1]))

    @property
    def widest(self) -> int:
        return max(super().widest, len(self.embedded) * self.bins)

    def widened(self, size: Callable[[int], int]) -> tuple["EmbeddedNetwork", np.ndarray, np.ndarray]:
        """This network with padded inputs and vocabulary, so that tables of about one shape share a program.

        Args:
            size: Rounds a count up.

        Returns:
            The padded network, whose embedded inputs come first; the position of each true input among its inputs;
            and the position of each true parameter among its flat parameters.
        """
        count = len(self.embedded)
        others = np.setdiff1d(np.arange(self.numeric), self.embedded)
        padded_count = size(count) if count else 0
        numeric = padded_count + (size(len(others)) if len(others) else 0)
        wide = replace(
            self,
            sizes=(numeric + self.categorical, *self.sizes[1:]),
            embedded=tuple(range(padded_count)),
            vocabulary=size(self.vocabulary) if self.vocabulary else 0,
        )
        places = np.empty(count + len(others), int)
        places[list(self.embedded)] = np.arange(count)
        places[others] = padded_count + np.arange(len(others))
        direct = np.append(np.arange(self.looked_up), self.looked_up + places)
        embeddings = self.looked_up + numeric + np.arange(count * self.width)

        positions = unflatten(wide, np.arange(wide.weight_count))
        first, fork, dense, *_ = positions
        for name, (shape, role) in self.layers[0].parameters.items():
            first[name] = first[name][places if role is Role.GAIN else slice(shape[0])]
        fork["w"] = fork["w"][:, direct]
        dense["w"] = dense["w"][:, np.append(direct, embeddings)]
        return wide, np.append(places, numeric + np.arange(self.categorical)), np.asarray(flatten(positions))
