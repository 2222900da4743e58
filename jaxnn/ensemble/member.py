"""The trained networks that a model averages, and their predictions in NumPy."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from jaxnn._utils.system import one_blas_thread
from jaxnn.core.network import Network, unflatten
from jaxnn.core.predict import last_sums
from jaxnn.features.design import Predictors
from jaxnn.features.preprocessor import Preprocessor
from jaxnn.ops import Operation, run

CELLS_AT_ONCE = 2**21  # of inputs or outputs, over all members
FEWEST_ROWS_AT_ONCE = 64


@dataclass(frozen=True, eq=False)
class Members:
    """Networks of one shape behind one encoding."""

    network: Network
    preprocessor: Preprocessor
    points: np.ndarray  # (members, weights)
    shares: np.ndarray  # of each in the prediction; over the whole model they sum to 1
    objectives: np.ndarray
    fold: int | None = None  # whose training rows they learned from

    @property
    def to_predictions(self) -> tuple[Operation, ...]:
        """From the last layer's sums to the response's units."""
        return *self.network.family.link, *self.preprocessor.response.operations


class Predictor:
    """Runs some of an ensemble's members. Those of one shape go through the layers together, whatever their fold."""

    def __init__(self, ensemble: Sequence[Members], chosen: np.ndarray) -> None:
        """`chosen` marks the members to run, among those of all groups end to end."""
        ends = list(itertools.accumulate(len(members.points) for members in ensemble))
        places = np.where(chosen, chosen.cumsum() - 1, -1)
        alike = defaultdict(list)
        for members, own in zip(ensemble, np.split(places, ends[:-1]), strict=True):
            if (own >= 0).any():
                alike[members.network].append((members, own))
        self.teams = [_Team(net, groups) for net, groups in alike.items()]
        self.count = int(chosen.sum())
        self.width = ensemble[0].network.family.predicted
        cells = max(self.count * self.width, *(len(team.groups) * team.net.sizes[0] for team in self.teams))
        self.rows_at_once = max(FEWEST_ROWS_AT_ONCE, CELLS_AT_ONCE // cells)

    def in_runs(self, predictors: Predictors) -> Iterator[np.ndarray]:
        """The predictions, (members, predicted, rows), of runs of rows that are short enough to fit in memory."""
        is_short = len(predictors) <= self.rows_at_once
        for start in range(0, max(len(predictors), 1), self.rows_at_once):
            some = predictors if is_short else predictors.take(slice(start, start + self.rows_at_once))
            predictions = np.empty((self.count, self.width, len(some)))
            with one_blas_thread:
                for team in self.teams:
                    team.predict(some, predictions)
            yield predictions


class _Team:
    """Groups of members that share a network, each with its members' places in the result, or −1."""

    def __init__(self, net: Network, groups: Sequence[tuple[Members, np.ndarray]]) -> None:
        self.net = net
        self.groups = [members for members, _ in groups]
        self.places = [places[places >= 0] for _, places in groups]
        points = np.concatenate([members.points[places >= 0] for members, places in groups], dtype=float)
        self.params = unflatten(net, points)
        self.sources = np.repeat(np.arange(len(groups)), list(map(len, self.places)))

    @np.errstate(over="ignore", invalid="ignore")  # far outside the training rows, a prediction may be infinite
    def predict(self, predictors: Predictors, out: np.ndarray) -> None:
        x = np.array([members.preprocessor.inputs(predictors) for members in self.groups])
        sums = last_sums(self.net, self.params, x, self.sources)
        for members, places in zip(self.groups, self.places, strict=True):
            z, sums = np.split(sums, [len(places)])
            offset = members.preprocessor.response.offset(predictors, self.net.family)
            out[places] = run(members.to_predictions, z if offset is None else z + offset)
