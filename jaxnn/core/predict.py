"""The forward pass of many trained networks, in NumPy, by default in float64.

It needs no JAX, and survives a fork. Only a process that has trained hands long tables to a compiled program.
`flat` is always several networks' flat parameters, (networks, weights).
"""

import itertools
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from jaxnn._utils.arrays import Array, unbuffered_broadcasts
from jaxnn._utils.system import check_cancelled
from jaxnn.core.backprop import propagate, total_penalty
from jaxnn.core.basis import Basis, BasisExpansion, ScaledFork
from jaxnn.core.constraints import WeightMap
from jaxnn.core.embeddings import CategoryEmbedding, DeepNetwork, PiecewiseLinearEmbedding, Swish
from jaxnn.core.kernels import look_up
from jaxnn.core.layers import Beside, Dense, Dropout, Fork, Join, Layer, Shared
from jaxnn.core.network import Network, unflatten
from jaxnn.core.types import LayerParams, Memo, Params, Rows

MAX_BYTES = 2**19  # in the widest array of a chunk, so that it stays in the cache
MIN_ROWS = 64  # in a chunk, if there are as many: fewer would make slow matrix products
MIN_COMPILED_WORK = 2**32  # weights × rows, from which a compiled forward pass repays its compiling


class Affine(NamedTuple):
    """The map w · x + b."""

    w: np.ndarray  # (..., outputs, inputs)
    b: np.ndarray  # (..., outputs, 1)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        z = self.w @ x
        z += self.b
        return z


@dataclass(frozen=True, eq=False)
class FoldedNetwork:
    """A linear or a deep network after constant folding: the same function, in far fewer passes over the rows.

    The embedding's *units* are multiplied by two matrices: `path`, which goes straight to z, and the first of `dense`.
    Gains, amplitudes and each Swish's sharpness β are in the weights, since z · logistic(β z) = −u / (1 + exp u) / β
    with u = −β z. All arrays may have a leading axis of members.
    """

    embedding: Layer | None  # without one, the units are the inputs
    embedding_params: LayerParams
    path: Affine
    dense: tuple[Affine, ...] = ()
    is_rectified: bool = False

    def embed(self, x: np.ndarray) -> np.ndarray:
        if self.embedding is None:
            return x
        units, _ = self.embedding.forward(self.embedding_params, x, None)
        return units

    @property
    def first(self) -> tuple[Affine, ...]:
        """The maps that read the units."""
        return self.path, *self.dense[:1]

    def from_units(self, units: np.ndarray, slopes: list[np.ndarray] | None = None) -> np.ndarray:
        return self.from_sums([affine(units) for affine in self.first], slopes)

    @np.errstate(over="ignore")  # of exp, which rightly gives a unit of 0
    def from_sums(self, sums: Sequence[np.ndarray], slopes: list[np.ndarray] | None = None) -> np.ndarray:
        """The last layer's z, from what the maps in `first` give, which it overwrites.

        Each activation's derivative is appended to `slopes`, if that is given.
        """
        z, u = sums[0], sums[-1]
        for affine in self.dense[1:]:
            if self.is_rectified:
                np.minimum(u, 0, out=u)
            divisor = np.exp(u)  # without AVX-512, NumPy's tanh takes up to five times as long
            divisor += 1
            u /= divisor
            if slopes is not None:
                slope = u + 1
                slope /= divisor
                slope -= u
                slopes.append(slope * (u < 0) if self.is_rectified else slope)
            u = affine(u)
        if self.dense:
            z[..., : u.shape[-2], :] += u
        return z

    def backward(self, slopes: Sequence[np.ndarray], error: np.ndarray) -> np.ndarray:
        """From a total's derivative in z to that in the units, for one member."""
        if not self.dense:
            return self.path.w.T @ error
        delta = error[: len(self.dense[-1].w)]
        for affine, slope in zip(self.dense[:0:-1], slopes[::-1], strict=True):
            delta = np.dot(affine.w.T, delta)
            delta *= slope
        return np.vstack([self.path.w, self.dense[0].w]).T @ np.vstack([error, delta])

    def take(self, members: slice, dtype: DTypeLike) -> Self:
        """Some of the members, in another dtype."""

        def of(array: Array) -> np.ndarray:
            return np.ascontiguousarray(array[members], dtype)

        path, *dense = (Affine(of(w), of(b)) for w, b in (self.path, *self.dense))
        embedding_params: LayerParams = {name: of(array) for name, array in self.embedding_params.items()}
        return replace(self, embedding_params=embedding_params, path=path, dense=tuple(dense))


class _Waves(BasisExpansion):
    """A `BasisExpansion` with the parameters that `_fold_basis` gives it, which computes mostly in place.

    A wave is t · (½ − |t|), of period 1 and height 1/16. Its angle is clipped at ±1, and only then scaled by "limit".
    """

    def forward(self, params: LayerParams, below: Array, dropout: Dropout | None) -> tuple[Array, Memo]:
        t = np.asarray(look_up(below, self.sources(params)))
        t *= params["frequency"][..., None]
        t += params["phase"][..., None]
        clipped = t.clip(-1, 1, out=t)
        t = clipped * params["limit"][..., None]
        if params["limit"].max() > 0.5:  # steps stay within one period
            t -= np.rint(t)
        factor = np.abs(t)
        np.subtract(0.5, factor, out=factor)
        t *= factor
        return t, (clipped, factor)

    def backward(self, params: LayerParams, memo: Memo, error: Array) -> tuple[LayerParams, Array]:
        clipped, factor = memo
        slopes = factor - 0.25
        slopes *= error
        if (params["limit"] != 0.25).any():  # a step ends where its slope is 0 anyway
            slopes *= np.abs(clipped) < 1
        slopes *= (2 * params["frequency"] * params["limit"])[:, None]
        # Functions take the inputs in turn, so whole runs are added at once. A 0/1 matrix would be quadratic.
        sources = np.asarray(self.sources(params))
        breaks = 1 + np.flatnonzero(sources[1:] != sources[:-1] + 1)
        total = np.zeros((self.inputs, error.shape[1]), error.dtype)
        for start, end in itertools.pairwise([0, *breaks.tolist(), len(sources)]):
            total[sources[start] : sources[end - 1] + 1] += slopes[start:end]
        return {}, total


def fold_constants(net: Network, params: Params) -> FoldedNetwork | None:
    """The network in float64, or None if it is neither linear, nor a `BasisNetwork` or an `EmbeddedNetwork`."""
    arrays: Params = [{name: np.asarray(array, float) for name, array in layer.items()} for layer in params]
    match net.body:
        case (Dense(activation="identity"),):
            folded = FoldedNetwork(None, {}, _affine(arrays[0]))
        case (BasisExpansion() | PiecewiseLinearEmbedding() | CategoryEmbedding(), Fork() | ScaledFork(), *_):
            folded = _fold_basis(_fold_deep(net.body, arrays))
        case _:
            return None
    if isinstance(net.layers[-1], Shared):
        w, b = folded.path
        shared = np.asarray(arrays[-1]["shared"])[..., None]
        unused = np.zeros((*shared.shape[:-1], w.shape[-1]))
        return replace(folded, path=Affine(np.concatenate([w, unused], -2), np.concatenate([b, shared], -2)))
    return folded


def _affine(params: LayerParams) -> Affine:
    return Affine(np.asarray(params["w"]), np.asarray(params["b"])[..., None])


def _fold_deep(body: Sequence[Layer], params: Params) -> FoldedNetwork:
    """Folds what follows the embedding: a linear path beside dense layers with Swish between them."""
    dense: list[Affine] = []
    factor = np.ones(1)  # −β of the last Swish
    is_rectified = False
    for layer, arrays in zip(body[1:], params[1:], strict=False):
        match layer:
            case Fork():
                path = np.asarray(arrays["w"])
            case ScaledFork(activation=activation):
                scaled, scaled_path = layer.scaled(arrays)
                path = np.asarray(scaled_path)
                dense.append(_affine(scaled))
                is_rectified |= activation == "relu"
            case Beside(layer=Dense(activation=activation)) | Join(layer=Dense(activation=activation)):
                w, b = _affine(arrays)
                dense.append(Affine(w / factor, b))
                is_rectified |= activation == "relu"
            case Beside(layer=Swish()):
                factor = -np.asarray(arrays["sharpness"])[..., None]
                dense[-1] = Affine(*(array * factor for array in dense[-1]))
            case _:
                raise TypeError(f"Cannot fold {layer}.")
    unread = np.zeros((*path.shape[:-1], dense[0].w.shape[-1] - path.shape[-1]))
    whole_path = Affine(np.concatenate([path, unread], -1), np.zeros((*path.shape[:-1], 1)))
    return FoldedNetwork(body[0], params[0], whole_path, tuple(dense), is_rectified)


def _fold_basis(folded: FoldedNetwork) -> FoldedNetwork:
    """Moves the amplitudes and means of any basis functions, which are the last units, into the weights."""
    outer = folded.embedding
    inner = outer.beside if isinstance(outer, CategoryEmbedding) else outer
    if not isinstance(inner, BasisExpansion):
        return folded
    basis = Basis(*(np.asarray(folded.embedding_params[name]) for name in Basis._fields))
    first = []
    for w, b in folded.first:
        others, own = w[..., : -inner.features], w[..., -inner.features :]
        scaled = 16 * basis.amplitude[..., None, :] * own
        first.append(Affine(np.concatenate([others, scaled], -1), b - own @ basis.mean[..., None]))
    waves = _Waves(inner.inputs, inner.features)
    angles = {"frequency": basis.frequency / basis.limit, "phase": basis.phase / basis.limit, "limit": basis.limit / 4}
    return replace(
        folded,
        embedding=replace(outer, beside=waves) if isinstance(outer, CategoryEmbedding) else waves,
        embedding_params=folded.embedding_params | angles,
        path=first[0],
        dense=(first[1], *folded.dense[1:]),
    )


class StackedNetworks:
    """Networks of one shape, made ready to predict in `dtype`.

    `params` have a leading axis of members. `sources` says which table of inputs each member reads.
    """

    def __init__(self, net: Network, params: Params, sources: np.ndarray, dtype: DTypeLike) -> None:
        self.net = net
        self.sources = sources
        self.dtype = np.dtype(dtype)
        folded = fold_constants(net, params)
        self.folded = None if folded is None else folded.take(slice(None), dtype)
        self.params: Params = [{name: np.asarray(array, dtype) for name, array in layer.items()} for layer in params]

    def repays_compiling(self, rows: int) -> bool:
        """Whether these are deep networks with much to do, and JAX is running anyway."""
        engine = sys.modules.get("jaxnn.core.engine.program")
        is_long = rows * len(self.sources) * self.net.weight_count >= MIN_COMPILED_WORK
        return is_long and isinstance(self.net, DeepNetwork) and engine is not None and engine.is_running_on_cpu()

    def compiled_linear_predictor(self, x: np.ndarray) -> np.ndarray:
        """`linear_predictor` in float64 by XLA, which is the same up to rounding."""
        from jaxnn.core.engine.forward import ForwardPass

        return ForwardPass(self.net).in_blocks(self.params, self.sources, x)

    @unbuffered_broadcasts()
    def linear_predictor(self, x: np.ndarray) -> np.ndarray:
        """Each member's last layer's z, (members, sums, rows), for x, (tables, inputs, rows)."""
        count, length = len(self.sources), x.shape[-1]
        cells = MAX_BYTES // self.dtype.itemsize
        rows_at_once = max(1, min(length, max(cells // self.net.widest, MIN_ROWS)))
        members_at_once = max(1, cells // (self.net.widest * rows_at_once))
        groups = [slice(start, start + members_at_once) for start in range(0, count, members_at_once)]
        folded = [self.folded] if self.folded else []
        if self.folded and len(groups) > 1:
            folded = [self.folded.take(members, self.dtype) for members in groups]
        x = x.astype(self.dtype, copy=False)
        z = np.empty((count, self.net.family.sums, length))
        for start in range(0, length, rows_at_once):
            rows = slice(start, start + rows_at_once)
            for k, members in enumerate(groups):
                check_cancelled()
                own = x[self.sources[members], :, rows]
                if folded:
                    z[members, :, rows] = folded[k].from_units(folded[k].embed(own))
                else:
                    params = [{name: array[members] for name, array in layer.items()} for layer in self.params]
                    z[members, :, rows], _ = propagate(self.net, params, own)
        return z


def linear_predictor(net: Network, params: Params, x: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """`StackedNetworks.linear_predictor` for a single call, in the dtype of the parameters."""
    return StackedNetworks(net, params, sources, next(iter(params[0].values())).dtype).linear_predictor(x)


def _sums_of_flat(
    net: Network, flat: np.ndarray, x: np.ndarray, offset: np.ndarray | None, dtype: DTypeLike = float
) -> np.ndarray:
    z = linear_predictor(net, unflatten(net, flat.astype(dtype)), x[None], np.zeros(len(flat), int))
    return z if offset is None else z + offset


@np.errstate(all="ignore")  # here and below: a lane that diverged overflows, and its status already says so
def predict(
    net: Network, flat: np.ndarray, x: np.ndarray, offset: np.ndarray | None = None, dtype: DTypeLike = float
) -> np.ndarray:
    """Each network's predictions, (networks, predicted, rows), for x, (inputs, rows). The layers compute in `dtype`."""
    return np.asarray(net.family.predict(_sums_of_flat(net, flat, x, offset, dtype)))


@np.errstate(all="ignore")
def losses(net: Network, flat: np.ndarray, rows: Rows[np.ndarray]) -> np.ndarray:
    """Each network's loss on `rows`, without the penalty."""
    (weights,) = rows.weights
    counted = weights > 0
    sums = (_sums_of_flat(net, one[None], rows.x, rows.offset)[0] for one in flat)
    return np.array([np.asarray(net.family.loss(z, rows.y))[counted] @ weights[counted] for z in sums])


@np.errstate(all="ignore")
def objectives(
    net: Network,
    flat: np.ndarray,
    rows: Rows[np.ndarray],
    decay: np.ndarray,
    weight_map: WeightMap | None = None,
) -> np.ndarray:
    """Each network's penalized loss on `rows`."""
    counted = flat if weight_map is None else weight_map.once(flat)
    penalties = [total_penalty(net, unflatten(net, one)) for one in counted]
    return losses(net, flat, rows) + decay * np.array(penalties)
