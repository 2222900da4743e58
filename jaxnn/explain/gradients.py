"""Slopes of the prediction: each row's exact gradient, by backpropagation, and Olden's products of weights."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from jaxnn._utils.arrays import unbuffered_broadcasts
from jaxnn._utils.system import check_cancelled, one_blas_thread
from jaxnn.core.embeddings import CategoryEmbedding, PiecewiseLinearEmbedding
from jaxnn.core.layers import Dense, Layer, get_activation
from jaxnn.core.predict import FoldedNetwork, fold_constants
from jaxnn.core.types import Params
from jaxnn.data.frames import Table
from jaxnn.ensemble.member import Member
from jaxnn.errors import DataError
from jaxnn.explain.base import for_each_output, output_labels
from jaxnn.features.design import Predictors
from jaxnn.features.preprocessor import Preprocessor
from jaxnn.fitted.record import Fitted
from jaxnn.ops import Apply, run_backward

MAX_CHUNK_CELLS = 2**21  # derivatives in the inputs that are held at once
MAX_PASS_CELLS = 2**16  # in the widest layer of one pass, so that it stays in the processor's cache
MIN_ROWS = 64  # in a chunk or a pass; fewer would make poor matrix products
EDGE_ROUNDING = 2 * float(np.finfo(np.float32).eps)  # the relative error of a bin's edge, which was set in float32

Pullback: TypeAlias = Callable[[Any], Any]  # from a total's derivative in a layer's output to that in its input


def gradients(fitted: Fitted, data: Table) -> pd.DataFrame:
    """The derivative of each row's prediction in each numeric column, per unit (for a date, per day).

    At a kink of the encoding it is the mean of the slopes on the two sides. It is NaN at a gap, and for a square root
    at zero. With several classes or responses the columns are (output, column).
    """
    design = fitted.design
    numeric = [j for j, encoder in enumerate(design.encoders) if not encoder.has_levels]
    if not numeric:
        raise DataError("The model uses only categories or texts, which have no gradient. Use effects or words.")
    predictors = design.predictors(data)
    slopes = np.zeros((len(output_labels(fitted)), len(design.columns), len(predictors)))
    with one_blas_thread, unbuffered_broadcasts(), np.errstate(over="ignore", invalid="ignore"):
        for members, weights in fitted.ensemble.split_by_inputs():
            for rows in _slices(len(predictors), MAX_CHUNK_CELLS // (len(slopes) * members[0].network.sizes[0])):
                slopes[..., rows] += _column_gradients(members, weights, predictors.take(rows))
    for j in numeric:
        slopes[:, j, np.isnan(predictors.values[j])] = np.nan
    columns = for_each_output(fitted, [design.columns[j] for j in numeric])
    return pd.DataFrame(slopes[:, numeric].reshape(len(columns), len(predictors)).T, predictors.index, columns)


def _slices(rows: int, length: int) -> list[slice]:
    length = max(length, MIN_ROWS)
    return [slice(start, start + length) for start in range(0, rows, length)]


def _column_gradients(members: Sequence[Member], weights: np.ndarray, predictors: Predictors) -> np.ndarray:
    """The gradient of a weighted sum of members that take the same inputs: (outputs, columns, rows)."""
    preprocessor = members[0].preprocessor
    x = preprocessor.inputs(predictors)
    width = members[0].network.family.width
    in_inputs = np.zeros((width, *x.shape))
    in_offset = np.zeros((width, len(predictors)))
    folded = [fold_constants(member.network, member.params) for member in members]
    for rows in _slices(len(predictors), MAX_PASS_CELLS // max(member.network.widest for member in members)):
        linearize = _Linearizer(x[:, rows])
        for one, member, weight in zip(folded, members, weights, strict=True):
            check_cancelled()
            net = member.network
            z, pullback = linearize.layers(net.layers, member.params) if one is None else linearize.folded(one)
            if predictors.offset is not None:
                offset_operation = member.preprocessor.response.offset_operation(net.family)
                z = z + offset_operation(predictors.offset[None, rows])
            for output, picked in enumerate(np.eye(width, net.family.predicted)):
                error = run_backward(member.output_operations, z, np.outer(picked, np.full(z.shape[1], weight)))
                in_inputs[output, :, rows] += pullback(error)
                if predictors.offset is not None:
                    in_offset[output, rows] += offset_operation.factor @ error
    return _through_encoding(preprocessor, predictors, in_inputs) + _through_offsets(predictors, in_offset)


class _Linearizer:
    """Gives a network's z and its pullback, as `jax.vjp` does, for members that all take the inputs `x`.

    Any layer's `forward` and `backward` serve. The costly layers skip the gradients of their weights.
    """

    def __init__(self, x: np.ndarray) -> None:
        self.x = x
        self._bins: dict[bytes, tuple[np.ndarray, np.ndarray]] = {}  # the members of one fold share them

    def folded(self, network: FoldedNetwork) -> tuple[np.ndarray, Pullback]:
        layers = [] if network.embedding is None else [network.embedding]
        units, through_embedding = self.layers(layers, [network.embedding_params])
        slopes: list[np.ndarray] = []
        return network.from_units(units, slopes), lambda error: through_embedding(network.backward(slopes, error))

    def layers(self, layers: Sequence[Layer], params: Params) -> tuple[np.ndarray, Pullback]:
        h = self.x
        pullbacks = []
        for layer, arrays in zip(layers, params, strict=False):
            h, pullback = self(layer, {name: np.asarray(array, float) for name, array in arrays.items()}, h)
            pullbacks.append(pullback)
        return h, lambda error: functools.reduce(lambda error, pullback: pullback(error), pullbacks[::-1], error)

    def __call__(self, layer: Layer, params: Any, below: Any) -> tuple[Any, Pullback]:
        match layer:
            case Dense():
                h, (_, z, _) = layer.forward(params, below, None)
                if layer.activation == "identity":
                    return h, lambda error: np.dot(params["w"].T, error)
                slopes = get_activation(layer.activation).derivative(z, h)
                return h, lambda error: np.dot(params["w"].T, error * slopes)
            case CategoryEmbedding():
                h, _ = layer.forward(params, below, None)
                _, inner = self(layer.beside, params, below[: -layer.categorical])
                looked_up = layer.categorical * layer.width
                return h, lambda error: np.pad(inner(error[looked_up:]), ((0, layer.categorical), (0, 0)))
            case PiecewiseLinearEmbedding():
                return self._piecewise_linear(layer, params, below)
        h, memo = layer.forward(params, below, None)
        return h, lambda error: layer.backward(params, memo, error)[1]

    def _piecewise_linear(
        self, layer: PiecewiseLinearEmbedding, params: dict[str, np.ndarray], x: np.ndarray
    ) -> tuple[np.ndarray, Pullback]:
        embedded = list(layer.embedded)
        key = params["slope"].tobytes() + params["shift"].tobytes()
        if key not in self._bins:
            self._bins[key] = _encode_in_bins(x[embedded], params["slope"][..., None], params["shift"][..., None])
        encoded, in_bins = self._bins[key]
        gain = params["gain"][:, None]
        mix = gain[embedded, None] * params["mix"]
        embeddings = mix @ encoded + (gain[embedded] * params["level"])[..., None]
        slopes = (mix * params["slope"][:, None]) @ in_bins

        def pullback(error: np.ndarray) -> np.ndarray:
            total = gain * error[: len(x)]
            total[embedded] += np.einsum("iwr,iwr->ir", error[len(x) :].reshape(slopes.shape), slopes)
            return total

        return np.concatenate([gain * x, embeddings.reshape(-1, x.shape[1])]), pullback


def _encode_in_bins(x: np.ndarray, slope: np.ndarray, shift: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The piecewise-linear encoding, and 1 for the bin that holds each value. Both are (inputs, bins, rows).

    Edges are quantiles, so most values of a count lie on one. Rounding would put such a value in both bins or in
    neither. It gets ½ in each.
    """
    position = slope * x[:, None] + shift  # from −1 to 1 across the bin
    distance = np.abs(position)
    rounding = EDGE_ROUNDING * (np.abs(shift) + 2)
    return position.clip(-1, 1), 0.5 * np.add(distance < 1 - rounding, distance < 1 + rounding, dtype=np.uint8)


def _through_encoding(preprocessor: Preprocessor, predictors: Predictors, in_inputs: np.ndarray) -> np.ndarray:
    """From derivatives in the network's inputs, (outputs, inputs, rows), to those in the columns."""
    design = predictors.design
    features = preprocessor.layout.features
    blocks = [predictors.compute(feature) for feature in features]
    parts = np.concatenate(blocks)
    ends = np.cumsum([len(block) for block in blocks])
    slopes = np.zeros((len(in_inputs), len(design.columns), len(predictors)))
    for output, error in enumerate(in_inputs[:, : len(preprocessor.layout)]):
        in_parts = run_backward((*preprocessor.to_raw_inputs, *preprocessor.from_raw_inputs), parts, error)
        for feature, in_feature in zip(features, np.split(in_parts, ends[:-1]), strict=True):
            j = design.position(feature.column)
            if not design.encoders[j].has_levels:
                slopes[output, j] += run_backward(feature.operations, predictors.values[j][None], in_feature)[0]
    return slopes


def _through_offsets(predictors: Predictors, in_offset: np.ndarray) -> np.ndarray:
    """From derivatives in the sum of the formula's offsets, (outputs, rows), to those in the columns."""
    design = predictors.design
    slopes = np.zeros((len(in_offset), len(design.columns), len(predictors)))
    for offset in design.offsets:
        j = design.position(offset.name)
        operations = [Apply(offset.function)] if offset.function else []
        slopes[:, j] += run_backward(operations, predictors.values[j][None], in_offset)
    return slopes


def olden(fitted: Fitted, member: int | None = None) -> pd.DataFrame:
    """For each encoded input and output, the products of the weights along every path between them, summed.

    Olden and Jackson (2002). The columns' name says which member this is.
    """
    wiring = fitted.wiring(member)
    *hidden, last = (layer["w"].astype(float) for layer in wiring.params)
    for weights in reversed(hidden):
        inputs = weights.shape[1]
        last = last[:, :inputs] + last[:, inputs:] @ weights if wiring.network.shortcuts else last @ weights
    outputs = output_labels(fitted).rename(wiring.caption)
    return pd.DataFrame(last[: len(outputs)].T, pd.Index(wiring.input_names, name="input"), outputs)
