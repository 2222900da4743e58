"""`Member`, one trained network with its preprocessor, and `Ensemble`, a weighted average of members."""

import pickle
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from jaxnn._utils.arrays import Array
from jaxnn._utils.system import one_blas_thread
from jaxnn.core.network import Network, Params, propagate
from jaxnn.core.predict import StackedNetworks
from jaxnn.features.design import Predictors
from jaxnn.features.preprocessor import Preprocessor
from jaxnn.ops import Operation, run

MAX_CHUNK_CELLS = 2**21  # inputs or outputs held at once, over all members
CHUNK_ROWS = 2048  # which repay the cost of each feature's calls; beyond that, small arrays are faster
MIN_CHUNK_ROWS = 256  # which fill a block of the compiled forward pass


@dataclass(frozen=True, eq=False)
class Member:
    """One trained network, with the preprocessor that makes its inputs."""

    network: Network
    preprocessor: Preprocessor
    params: Params
    objective: float = np.nan  # the penalized training loss
    fold: int | None = None  # whose training rows it learned from; None for all rows

    @property
    def output_operations(self) -> tuple[Operation, ...]:
        """The inverse link and the response's scaling, which turn the last layer's z into a prediction."""
        return *self.network.family.link, *self.preprocessor.response.operations

    def encode(self, predictors: Predictors) -> tuple[np.ndarray, np.ndarray | None]:
        """The network's inputs, (inputs, rows), and what the formula's offset adds to z."""
        return self.preprocessor.inputs(predictors), self.preprocessor.response.offset(predictors, self.network.family)

    def apply(self, params: Params, x: Array, offset: Array | None = None) -> Array:
        """The predictions, (outputs, rows), for what `encode` gives. A pure function, in NumPy or JAX."""
        z, _ = propagate(self.network, params, x, offset)
        return run(self.output_operations, z)


@dataclass(frozen=True, eq=False)
class Ensemble:
    """A weighted average of members' predictions. A plain model's members are the restarts of one network."""

    members: tuple[Member, ...]
    weights: np.ndarray  # one for each member; they sum to 1
    before_refit: "Ensemble | None" = None  # the folds' own networks, if the members were refitted on all rows

    def predict(self, predictors: Predictors) -> np.ndarray:
        """Probabilities, or values in the response's units: (rows, width)."""
        return self.predict_distribution(predictors)[:, : self._width]

    def predict_distribution(self, predictors: Predictors) -> np.ndarray:
        """The prediction, followed by what else the family predicts, such as a dispersion: (rows, outputs)."""
        weights = self.weights[self.weights > 0, None, None]
        return np.concatenate([(weights * chunk).sum(0).T for chunk in self._weighted.in_chunks(predictors)])

    def predict_members(self, predictors: Predictors) -> np.ndarray:
        """Each member's own prediction, also of those without weight: (members, rows, width)."""
        return self.predict_member_distributions(predictors)[..., : self._width]

    def predict_member_distributions(self, predictors: Predictors) -> np.ndarray:
        """The same, followed by what else the family predicts: (members, rows, outputs)."""
        return np.concatenate([chunk.swapaxes(1, 2) for chunk in self._all.in_chunks(predictors)], axis=1)

    def predict_by_fold(self, predictors: Predictors) -> np.ndarray:
        """The prediction of each fold's own networks: (folds, rows, width). There may be no folds."""
        if self.before_refit is not None:
            return self.before_refit.predict_by_fold(predictors)
        weights = self._weights_by_fold
        if not len(weights):
            return np.zeros((0, len(predictors), self._width))
        chunks = (np.tensordot(weights, chunk[:, : self._width], 1) for chunk in self._weighted.in_chunks(predictors))
        return np.concatenate([chunk.swapaxes(1, 2) for chunk in chunks], axis=1)

    @property
    def fold_shares(self) -> dict[int, float]:
        """Each fold's total weight, if the ensemble is made of just its folds' networks. Otherwise it is empty."""
        folds = [member.fold for member in self.members if member.fold is not None]
        if self.before_refit is not None or len(folds) < len(self.members):
            return {}
        return {fold: share for fold, share in enumerate(np.bincount(folds, self.weights).tolist()) if share}

    def of_fold(self, fold: int) -> "Ensemble":
        """The ensemble of one fold's own networks."""
        weights = self.weights * [member.fold == fold for member in self.members]
        return Ensemble(self.members, weights / weights.sum())

    def alone(self, position: int) -> "Ensemble":
        """The ensemble of just one of the members."""
        return Ensemble((self.members[position],), np.ones(1))

    @property
    def groups(self) -> list[list[int]]:
        """The positions of the members, grouped so that each group shares one network and one preprocessor."""
        groups = defaultdict(list)
        for position, member in enumerate(self.members):
            groups[member.network, member.preprocessor].append(position)
        return list(groups.values())

    def split_by_inputs(self) -> list[tuple[list[Member], np.ndarray]]:
        """The members that have a weight, with their weights, in groups that take the same inputs."""
        used = np.flatnonzero(self.weights)
        _, sources = _distinct_inputs([self.members[position] for position in used])
        groups = (used[sources == source] for source in np.unique(sources))
        return [([self.members[position] for position in group], self.weights[group]) for group in groups]

    @property
    def _width(self) -> int:
        return self.members[0].network.family.width

    @cached_property
    def _weights_by_fold(self) -> np.ndarray:
        """(folds, members with a weight). Each fold's sum to 1."""
        folds = np.array([-1 if member.fold is None else member.fold for member in self.members])[self.weights > 0]
        weights = self.weights[self.weights > 0] * (np.unique(folds[folds >= 0])[:, None] == folds)
        return weights / weights.sum(1, keepdims=True)

    @cached_property
    def _weighted(self) -> "_BatchedMembers":
        return _BatchedMembers([member for member, weight in zip(self.members, self.weights, strict=True) if weight])

    @cached_property
    def _all(self) -> "_BatchedMembers":
        return self._weighted if self.weights.all() else _BatchedMembers(self.members)

    def __getstate__(self) -> dict[str, object]:
        """Leaves out what is cached, which would triple the size of a pickle."""
        return {field.name: getattr(self, field.name) for field in fields(self)}


def stack_params(members: Sequence[Member], dtype: type | None = None) -> Params:
    """The parameters of members of one shape, with a leading axis of members."""
    layers = zip(*(member.params for member in members), strict=True)
    return tuple({name: np.array([one[name] for one in layer], dtype) for name in layer[0]} for layer in layers)


def _distinct_inputs(members: Sequence[Member]) -> tuple[list[Preprocessor], np.ndarray]:
    """The preprocessors that give unlike inputs, and the position of each member's among them.

    Unlike networks of one fold often have equal preprocessors, though not the same object.
    """
    preprocessors = list(dict.fromkeys(member.preprocessor for member in members))
    if len(preprocessors) == 1:
        return preprocessors, np.zeros(len(members), int)
    keys = {
        one: pickle.dumps((one.layout.features, one.layout.sparse, one.to_raw_inputs, one.from_raw_inputs))
        for one in preprocessors
    }
    by_key = {key: one for one, key in keys.items()}
    positions = {key: position for position, key in enumerate(by_key)}
    return list(by_key.values()), np.array([positions[keys[member.preprocessor]] for member in members])


class _BatchedMembers:
    """Predicts with many members in NumPy. Rows are encoded once for all members that have the same inputs."""

    def __init__(self, members: Sequence[Member]) -> None:
        self.preprocessors, sources = _distinct_inputs(members)
        by_network = defaultdict(list)
        for position, member in enumerate(members):
            by_network[member.network].append(position)
        self.batches = [_Batch([members[k] for k in group], group, sources[group]) for group in by_network.values()]
        self.shape = len(members), members[0].network.family.predicted
        inputs = {source: member.network.sizes[0] for source, member in zip(sources, members, strict=True)}
        cells = max(sum(inputs.values()), self.shape[0] * self.shape[1])  # for one row
        affordable = max(MAX_CHUNK_CELLS // cells, MIN_CHUNK_ROWS)
        rows = max(min(CHUNK_ROWS, affordable), affordable // 4)
        self.chunk_rows = 2 ** (rows.bit_length() - 1)  # so that it fills a compiled program's blocks

    def in_chunks(self, predictors: Predictors) -> Iterator[np.ndarray]:
        """The predictions, (members, outputs, rows), for chunks of rows that fit in memory."""
        is_short = len(predictors) <= self.chunk_rows
        is_compiled = [batch.networks.repays_compiling(len(predictors)) for batch in self.batches]
        for start in range(0, max(len(predictors), 1), self.chunk_rows):
            chunk = predictors if is_short else predictors.take(slice(start, start + self.chunk_rows))
            predictions = np.empty((*self.shape, len(chunk)))
            with one_blas_thread:
                inputs = [preprocessor.inputs(chunk) for preprocessor in self.preprocessors]
                for batch, compiled in zip(self.batches, is_compiled, strict=True):
                    batch.predict(chunk, inputs, compiled, out=predictions)
            yield predictions


class _Batch:
    """Members of one shape, which go through the layers together. `sources` says which inputs each one takes."""

    def __init__(self, members: Sequence[Member], positions: Sequence[int], sources: np.ndarray) -> None:
        self.network = members[0].network
        self.positions = np.array(positions)
        self.tables, sources = np.unique(sources, return_inverse=True)
        self.networks = StackedNetworks(self.network, stack_params(members), sources, float)
        # Members with the same scale of the response share what follows the last layer.
        leaders = {member.preprocessor.response: member for member in members}
        self.outputs = [
            (leader, np.flatnonzero([member.preprocessor.response is response for member in members]))
            for response, leader in leaders.items()
        ]

    @np.errstate(over="ignore", invalid="ignore")  # far outside the training rows, a prediction may be infinite
    def predict(self, predictors: Predictors, inputs: Sequence[np.ndarray], is_compiled: bool, out: np.ndarray) -> None:
        forward = self.networks.compiled_linear_predictor if is_compiled else self.networks.linear_predictor
        z = forward(np.array([inputs[table] for table in self.tables]))
        for leader, own in self.outputs:
            offset = leader.preprocessor.response.offset(predictors, self.network.family)
            out[self.positions[own]] = run(leader.output_operations, z[own] if offset is None else z[own] + offset)
