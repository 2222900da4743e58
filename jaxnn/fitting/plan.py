"""Cuts candidates × folds × restarts into tiles, and builds each tile only when it is wanted."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxnn.core.batch import stack_problems
from jaxnn.core.network import start_from
from jaxnn.core.optimizers import Dials
from jaxnn.core.rows import block_shape
from jaxnn.core.tiles import Shape, Tile, as_dials, tile_shape
from jaxnn.core.workers import core_count
from jaxnn.data.splits import Fold
from jaxnn.fitting.candidates import Candidate
from jaxnn.fitting.prepare import Prepared, preparation, prepare, training_rows
from jaxnn.fitting.sample import Sample
from jaxnn.fitting.task import Task, steps_between_looks
from jaxnn.limits import check_memory

COPIES_IN_TRAINING = 64  # of a lane's weights: L-BFGS's history twice over, gradients and working space
BYTES_PER_FIT = 300  # in the table of results


class Part(NamedTuple):
    """Which lanes a tile holds: the same ones in each of some folds."""

    program: int
    folds: range
    candidates: np.ndarray  # for each lane, its position among the candidates
    restarts: np.ndarray


class Program(NamedTuple):
    """Candidates that differ only in traced values, and so run as one compiled program."""

    candidates: np.ndarray  # for each lane of a fold
    restarts: np.ndarray
    length: int  # to which every fold's rows are padded
    shape: Shape


class Plan:
    """Every lane of some candidates in some folds."""

    def __init__(self, sample: Sample, folds: Sequence[Fold], candidates: Sequence[Candidate]) -> None:
        self.sample, self.folds, self.candidates = sample, folds, candidates
        self.lanes = len(folds) * sum(candidate.restarts for candidate in candidates)
        self._check_size()
        alike = defaultdict(list)
        for position, candidate in enumerate(candidates):
            alike[candidate.network, candidate.solver, preparation(candidate)].append(position)
        self.programs = [self._program(positions) for positions in alike.values()]
        self._prepared: dict[Any, Any] = {}
        self._folds_at_hand = range(0)

    @property
    def task_bytes(self) -> int:
        """About how much one task holds."""
        return 8 * len(self.sample.y) * len(self.sample.design.inputs)

    def parts(self) -> Iterator[Part]:
        """Fold by fold, so that one is encoded at a time, and the programs in turn, so that they compile together."""
        for fold in range(len(self.folds)):
            turns = itertools.zip_longest(*(self._parts_of(position, fold) for position in range(len(self.programs))))
            yield from (part for turn in turns for part in turn if part)

    def prepared(self, fold: int, candidate: Candidate) -> Prepared:
        key = fold, preparation(candidate)
        if key not in self._prepared:
            self._prepared = {k: v for k, v in self._prepared.items() if k[0] in (fold, *self._folds_at_hand)}
            self._prepared[key] = prepare(self.sample, self.folds[fold], candidate)
        return self._prepared[key]

    def task(self, part: Part) -> Task:
        program, candidates = self.programs[part.program], [self.candidates[c] for c in part.candidates]
        first, self._folds_at_hand = candidates[0], part.folds
        folds = tuple(self.prepared(fold, first) for fold in part.folds)
        key = part.folds[0], preparation(first), part.folds, bool(first.solver.batch_size)
        if key not in self._prepared:
            self._prepared[key] = stack_problems(first.solver, [fold.train for fold in folds], program.length)
        starts, seeds = map(
            np.array, zip(*(self._draw(fold, candidates, part.restarts) for fold in part.folds), strict=True)
        )
        dials = Dials(*zip(*(candidate.dials for candidate in candidates), strict=True))._replace(seed=seeds)
        dials = as_dials(dials, seeds.shape, first.dtype)
        tile = Tile(first.network, first.solver, program.shape, self._prepared[key], starts.astype(first.dtype), dials)
        return Task(tile, folds)

    def _draw(self, fold: int, candidates: list[Candidate], restarts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Starts and seeds. Candidates share them, so that a difference in score is not a difference in luck."""
        net = candidates[0].network
        distinct, position = np.unique(restarts, return_inverse=True)
        generators = [np.random.default_rng([self.sample.seed, fold, restart]) for restart in distinct]
        seeds = np.array([generator.integers(2**31) for generator in generators])
        noise = np.array([generator.standard_normal(net.weight_count) for generator in generators])
        starts = {scheme: start_from(net, noise, scheme) for scheme in {candidate.init for candidate in candidates}}
        return np.array([starts[c.init][i] for c, i in zip(candidates, position, strict=True)]), seeds[position]

    def _program(self, positions: list[int]) -> Program:
        # The least decayed lanes take longest, so they go first and the quick ones fill the gaps at the end.
        positions = sorted(positions, key=lambda position: self.candidates[position].dials.decay)
        members = [self.candidates[position] for position in positions]
        first, counts = members[0], [candidate.restarts for candidate in members]
        length = max(len(training_rows(self.sample, fold, first)[0]) for fold in self.folds)
        shape = tile_shape(first.network, first.solver, length, len(self.folds), sum(counts), first.dtype)
        if first.validation is not None:
            strides = steps_between_looks(np.array([candidate.dials.max_steps for candidate in members]))
            shape = shape._replace(burst=min(shape.burst, int(strides.min())))
        return Program(np.repeat(positions, counts), np.concatenate([np.arange(n) for n in counts]), length, shape)

    def _parts_of(self, position: int, fold: int) -> Iterator[Part]:
        candidates, restarts, _, shape = self.programs[position]
        if fold % shape.folds == 0:
            for lane in range(0, len(candidates), shape.lanes):
                lanes = slice(lane, lane + shape.lanes)
                yield Part(position, range(fold, fold + shape.folds), candidates[lanes], restarts[lanes])

    def _check_size(self) -> None:
        rows, outputs = self.sample.y.shape
        for net, solver in {(candidate.network, candidate.solver) for candidate in self.candidates}:
            activations = 4 * sum(net.sizes) * (solver.batch_size or block_shape(rows)[1])
            lane = 4 * (COPIES_IN_TRAINING * net.weight_count + activations)
            what = f"A network of {net.weight_count:,} weights (hidden={list(net.sizes[1:-1])})"
            check_memory(min(core_count(), self.lanes) * lane, what, "Use fewer or narrower layers.")
        held_out = 24 * len(self.candidates) * outputs * sum(len(fold.test) for fold in self.folds)
        kept = 8 * max(candidate.restarts * candidate.network.weight_count for candidate in self.candidates)
        check_memory(
            held_out + kept + BYTES_PER_FIT * self.lanes,
            f"A sweep of {self.lanes:,} fits",
            "Use fewer candidates, folds or restarts.",
        )
