"""Fast predictions for rows that take a coalition of columns from one row, and the other columns from another.

Permutation importance, partial dependence, interactions and Shapley values spend nearly all their time on such rows.
A linear or a deep member begins with sums of units that each depend on one column. So both rows are encoded once, and
a coalition only adds its units' change to those sums. For any other member, the parsed values are mixed, then encoded.

A mixer *encodes* a `Grid` as (rows, units), and has the column behind each unit in `sources`.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np

from jaxnn._utils.system import check_cancelled, one_blas_thread
from jaxnn.core.basis import BasisExpansion
from jaxnn.core.embeddings import CategoryEmbedding, PiecewiseLinearEmbedding
from jaxnn.core.layers import Layer
from jaxnn.core.predict import MAX_BYTES, MIN_ROWS, FoldedNetwork, fold_constants
from jaxnn.core.types import LayerParams
from jaxnn.ensemble.member import Ensemble, Member
from jaxnn.explain.base import MAX_CHUNK_CELLS, as_grid, chunks, from_grid
from jaxnn.features.dataset import Dataset
from jaxnn.features.design import Design
from jaxnn.features.layout import Layout
from jaxnn.features.preprocessor import Preprocessor
from jaxnn.fitted.record import Fitted
from jaxnn.ops import run


class Grid:
    """Parsed values, (columns, rows). It keeps the inputs that were last asked for, since members share them."""

    def __init__(self, design: Design, values: np.ndarray) -> None:
        self.values = values
        self.inputs = functools.lru_cache(1)(lambda preprocessor: preprocessor.inputs(from_grid(design, values)))


class ParsedMixer:
    """Mixes the parsed values of the columns that some members read. The other columns stay as in `row`."""

    def __init__(self, design: Design, members: Sequence[Member], weights: np.ndarray, row: np.ndarray) -> None:
        self.ensemble = Ensemble(tuple(members), weights)
        self.design = design
        self.row = row
        is_read = np.any([_reads(design, member) for member in members], 0)
        self.sources = np.flatnonzero(is_read) if is_read.any() else np.arange(1)
        self.pass_rows = max(MAX_CHUNK_CELLS // max(len(self.sources), members[0].network.family.predicted), 1)

    def encode(self, grid: Grid) -> np.ndarray:
        return np.ascontiguousarray(grid.values[self.sources].T)

    def predict(self, encoded: np.ndarray) -> np.ndarray:
        columns = list(np.broadcast_to(self.row[:, None], (len(self.row), len(encoded))))
        for position, values in zip(self.sources, np.ascontiguousarray(encoded.T), strict=True):
            columns[position] = values
        return self.ensemble.predict_distribution(from_grid(self.design, columns))

    def predict_exchanged(self, first: np.ndarray, second: np.ndarray, is_exchanged: np.ndarray) -> np.ndarray:
        """The predictions for both tables, (2, rows, outputs), after each row has exchanged some of its units."""
        return self.predict(np.concatenate(_exchange(first, second, is_exchanged))).reshape(2, len(first), -1)

    def predict_donated(self, own: np.ndarray, donors: np.ndarray, masks: np.ndarray) -> np.ndarray:
        """The predictions, (masks, rows, outputs), with the units in each mask taken from `donors`."""
        mixed = (_exchange(own, donors, masks[some, None])[0] for some in chunks(len(masks), len(own), self.pass_rows))
        found = [self.predict(some.reshape(-1, own.shape[1])) for some in mixed]
        return np.concatenate(found).reshape(len(masks), len(own), -1)

    def predict_with_each(self, own: np.ndarray, donors: np.ndarray, mask: np.ndarray) -> Iterator[np.ndarray]:
        """The predictions, (rows, outputs), with the units in `mask` taken from each row of `donors` in turn."""
        return (self.predict(np.where(mask, donor, own)) for donor in donors)


class SumMixer:
    """Mixes one member's first sums, in `dtype`.

    An encoded row holds the units that have a weight, and then their sums by each map of `FoldedNetwork.first`.
    """

    def __init__(
        self, design: Design, member: Member, folded: FoldedNetwork, preprocessor: Preprocessor, dtype: type
    ) -> None:
        self.member = member
        self.preprocessor = preprocessor  # the member's own, or one that gives the same inputs
        self.dtype: np.dtype = np.dtype(dtype)
        self.folded = folded.take(slice(None), self.dtype)
        is_used = np.any([affine.w.any(0) for affine in self.folded.first], 0)  # the lasso sets most weights to zero
        self.used = np.flatnonzero(is_used) if is_used.any() else np.arange(1)
        self.matrices = [np.ascontiguousarray(affine.w[:, self.used]) for affine in self.folded.first]
        layout = member.preprocessor.layout
        inputs = _inputs_of_units(folded.embedding, folded.embedding_params, len(layout))[self.used]
        self.sources = _columns_of_parts(design, layout)[layout.products.factors[inputs, 0]]
        widest = max(len(self.used), *member.network.sizes[1:], member.network.family.predicted)
        self.pass_rows = max(MAX_BYTES // (self.dtype.itemsize * widest), MIN_ROWS)
        ends = np.cumsum([len(self.used), *map(len, self.matrices)]).tolist()
        self.units, *self.sums = map(slice, [0, *ends], ends)

    @np.errstate(over="ignore", invalid="ignore")  # far outside the training rows, a prediction may be infinite
    def encode(self, grid: Grid) -> np.ndarray:
        x = grid.inputs(self.preprocessor)
        units = self.folded.embed(x.astype(self.dtype, copy=False))
        return np.concatenate([units[self.used], *(affine(units) for affine in self.folded.first)]).T.copy()

    def predict(self, encoded: np.ndarray) -> np.ndarray:
        return self._from_sums([encoded[:, part].T.copy() for part in self.sums]).T

    @np.errstate(over="ignore", invalid="ignore")
    def predict_exchanged(self, first: np.ndarray, second: np.ndarray, is_exchanged: np.ndarray) -> np.ndarray:
        """As `ParsedMixer.predict_exchanged`. What one row's sums gain, the other's lose."""
        change = second[:, self.units] - first[:, self.units]
        change *= is_exchanged
        sums = []
        for matrix, part in zip(self.matrices, self.sums, strict=True):
            gain = change @ matrix.T
            both = np.empty((2, *gain.shape), self.dtype)
            np.add(first[:, part], gain, out=both[0])
            np.subtract(second[:, part], gain, out=both[1])
            sums.append(both.mT)
        return self._from_sums(sums).mT

    @np.errstate(over="ignore", invalid="ignore")
    def predict_donated(self, own: np.ndarray, donors: np.ndarray, masks: np.ndarray) -> np.ndarray:
        """As `ParsedMixer.predict_donated`. Only the units in a mask are multiplied."""
        own = own.T.copy()
        change = np.subtract(donors[:, self.units].T, own[self.units], order="C")
        stacked = np.concatenate(self.matrices)
        ends = np.cumsum([len(matrix) for matrix in self.matrices])[:-1]
        found = []
        for some in chunks(len(masks), own.shape[1], self.pass_rows):
            sums = np.empty((len(masks[some]), len(stacked), own.shape[1]), self.dtype)
            for mask, out in zip(masks[some], sums, strict=True):
                np.dot(stacked.compress(mask, 1), change.compress(mask, 0), out=out)
            sums += own[self.units.stop :]
            found.append(self._from_sums(np.split(sums, ends, axis=1)))
        return np.concatenate(found).mT

    def predict_with_each(self, own: np.ndarray, donors: np.ndarray, mask: np.ndarray) -> Iterator[np.ndarray]:
        """As `ParsedMixer.predict_with_each`. A donor adds the same to every row's sums."""
        with np.errstate(over="ignore", invalid="ignore"):
            matrices = [matrix * mask for matrix in self.matrices]
            pairs = zip(matrices, self.sums, strict=True)
            rests = [own[:, part].T - matrix @ own[:, self.units].T for matrix, part in pairs]
            gains = [donors[:, self.units] @ matrix.T for matrix in matrices]
        for added in zip(*gains, strict=True):
            yield self._from_sums([rest + gain[:, None] for rest, gain in zip(rests, added, strict=True)]).T

    @np.errstate(over="ignore", invalid="ignore")
    def _from_sums(self, sums: Sequence[np.ndarray]) -> np.ndarray:
        check_cancelled()
        return np.asarray(run(self.member.output_operations, self.folded.from_sums(sums).astype(float)))


Mixer: TypeAlias = ParsedMixer | SumMixer


def weighted_mixers(
    design: Design, members: Sequence[Member], weights: np.ndarray, row: np.ndarray, deep_dtype: type = np.float32
) -> list[tuple[float, Mixer]]:
    """The fastest mixers for members that have the same inputs. `row` is any valid row of parsed values.

    Deep members compute in `deep_dtype`: by default in float32, as training did.
    """
    preprocessor = members[0].preprocessor
    layout = preprocessor.layout
    is_separable = not (layout.sparse or design.offsets or (layout.products.factors[:, 1:] >= 0).any())
    mixers: list[tuple[float, Mixer]] = []
    others = []
    for position, member in enumerate(members):
        folded = fold_constants(member.network, member.params) if is_separable else None
        if folded is not None:
            dtype = deep_dtype if folded.dense else float
            mixers.append((weights[position], SumMixer(design, member, folded, preprocessor, dtype)))
        else:
            others.append(position)
    if others:  # they encode the mixed rows once between them
        total = weights[others].sum()
        mixers.append((total, ParsedMixer(design, [members[k] for k in others], weights[others] / total, row)))
    return mixers


def member_mixer(design: Design, member: Member, row: np.ndarray) -> Mixer:
    ((_, mixer),) = weighted_mixers(design, [member], np.ones(1), row)
    return mixer


class Coalitions:
    """Predicts for the rows of the grid `own`, with some columns taken from the same rows of the grid `donors`."""

    def __init__(self, fitted: Fitted, own: np.ndarray, donors: np.ndarray) -> None:
        ensemble = fitted.ensemble
        self.own = own
        self.donors = donors
        self.outputs = ensemble.members[0].network.family.predicted
        self.design = fitted.design
        self.groups = [weighted_mixers(self.design, *group, own[:, 0]) for group in ensemble.split_by_inputs()]

    def batches(self, count: int) -> list[slice]:
        """Cuts `count` coalitions into batches whose predictions fit in memory."""
        return chunks(count, max(self.own.shape[1] * self.outputs, len(self.own)))

    def predict(self, coalitions: Sequence[Sequence[int]]) -> np.ndarray:
        """What `predict_distribution` gives, (coalitions, rows, outputs). A coalition lists columns by position."""
        is_donated = np.zeros((len(coalitions), len(self.own)), bool)
        for mask, coalition in zip(is_donated, coalitions, strict=True):
            mask[list(coalition)] = True
        predictions = np.zeros((len(coalitions), self.own.shape[1], self.outputs))
        with one_blas_thread:
            for group in self.groups:
                # Coalitions that differ only in columns that a mixer ignores are predicted once.
                distinct = [_distinct_rows(is_donated[:, mixer.sources]) for _, mixer in group]
                for rows in chunks(self.own.shape[1], 1, min(mixer.pass_rows for _, mixer in group)):
                    own, donors = Grid(self.design, self.own[:, rows]), Grid(self.design, self.donors[:, rows])
                    for (weight, mixer), (masks, inverse) in zip(group, distinct, strict=True):
                        found = mixer.predict_donated(mixer.encode(own), mixer.encode(donors), masks)
                        predictions[:, rows] += weight * found[inverse]
        return predictions


def mean_predictions_at(ensemble: Ensemble, dataset: Dataset, column: str, values: np.ndarray) -> np.ndarray:
    """The rows' mean prediction with a column set to each of the parsed `values` in turn: (values, width)."""
    design = dataset.predictors.design
    position = design.position(column)
    own = as_grid(dataset.predictors)
    donors = Grid(design, np.where(np.arange(len(own))[:, None] == position, values, own[:, :1]))
    shares = dataset.weights / dataset.weights.sum()
    means = np.zeros((len(values), ensemble.members[0].network.family.predicted))
    with one_blas_thread:
        for group in ensemble.split_by_inputs():
            mixers = weighted_mixers(design, *group, own[:, 0], float)
            for rows in chunks(len(dataset), 1, min(mixer.pass_rows for _, mixer in mixers)):
                grid = Grid(design, own[:, rows])
                for weight, mixer in mixers:
                    found = mixer.predict_with_each(mixer.encode(grid), mixer.encode(donors), mixer.sources == position)
                    means += weight * np.array([shares[rows] @ predictions for predictions in found])
    return means[:, : design.response.width]


def _distinct_rows(masks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows, and the position of each row among them."""
    packed = np.ascontiguousarray(np.packbits(masks, axis=1))
    _, firsts, inverse = np.unique(packed.view(f"V{packed.shape[1]}")[:, 0], return_index=True, return_inverse=True)
    return masks[firsts], inverse


def _exchange(first: np.ndarray, second: np.ndarray, is_exchanged: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both arrays with some entries exchanged. An XOR swap has no branches, so it is much faster than `np.where`."""
    bits = np.dtype(f"u{first.itemsize}")
    difference = (first.view(bits) ^ second.view(bits)) * is_exchanged
    return (first.view(bits) ^ difference).view(first.dtype), (second.view(bits) ^ difference).view(first.dtype)


def _inputs_of_units(embedding: Layer | None, params: LayerParams, inputs: int) -> np.ndarray:
    """The position of the one input behind each of an embedding's units."""
    match embedding:
        case CategoryEmbedding():
            numeric = inputs - embedding.categorical
            looked_up = np.arange(numeric, inputs).repeat(embedding.width)
            return np.append(looked_up, _inputs_of_units(embedding.beside, params, numeric))
        case BasisExpansion():
            return np.asarray(embedding.sources(params))
        case PiecewiseLinearEmbedding():
            return np.append(np.arange(inputs), np.array(embedding.embedded, int).repeat(embedding.width))
    return np.arange(inputs)


def _columns_of_parts(design: Design, layout: Layout) -> np.ndarray:
    """The position of the table's column behind each of the features' parts."""
    columns = np.array([design.position(feature.column) for feature in layout.features], int)
    return columns.repeat([len(feature.names) for feature in layout.features])


def _reads(design: Design, member: Member) -> np.ndarray:
    """For each of the design's columns, whether it is an offset, a text, or behind an input that has a weight."""
    layout = member.preprocessor.layout
    factors = layout.products.factors
    if member.network.is_linear:  # the lasso sets most weights to zero
        factors = factors[np.asarray(member.params[0]["w"]).any(0)]
    names = [variable.name for variable in design.offsets] + [feature.column for feature in layout.sparse]
    read = [*_columns_of_parts(design, layout)[factors[factors >= 0]], *map(design.position, names)]
    return np.isin(np.arange(len(design.columns)), read)
