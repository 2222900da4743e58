"""Cuts candidates × folds × restarts into tiles, and builds each tile only when it is wanted."""

import itertools
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxnn._plumbing.memory import check_memory
from jaxnn.core.engine.batch import stack_problems
from jaxnn.core.engine.rows import Rows, block_shape
from jaxnn.core.engine.tiles import Shape, Tile, as_dials, tile_shape
from jaxnn.core.engine.train import Problem
from jaxnn.core.engine.workers import core_count
from jaxnn.core.network import start_from
from jaxnn.encoders.encoding import Encoding
from jaxnn.fitting.candidates import Candidate
from jaxnn.fitting.prepare import Prepared, preparation, prepare, training_rows
from jaxnn.fitting.sample import Sample
from jaxnn.fitting.task import LOOKS, Task
from jaxnn.tables.folds import Fold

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
    """Every lane of some candidates in some folds. `keeps_all` says that the caller will hold all their weights."""

    def __init__(
        self, sample: Sample, folds: Sequence[Fold], candidates: Sequence[Candidate], keeps_all: bool = False
    ) -> None:
        self.sample, self.folds, self.candidates = sample, folds, candidates
        self.lanes = len(folds) * sum(candidate.restarts for candidate in candidates)
        self._check_size(keeps_all)
        alike = defaultdict(list)
        for position, candidate in enumerate(candidates):
            alike[candidate.network, candidate.solver, preparation(candidate)].append(position)
        # The largest networks go first, so that the last tiles are short and no core waits long.
        groups = sorted(alike.values(), key=lambda positions: -candidates[positions[0]].network.weight_count)
        self.programs = list(map(self._program, groups))
        self._encodings: dict[Any, Encoding] = {}
        self._prepared: dict[Any, tuple[Prepared, ...]] = {}
        self._problems: dict[Any, Problem] = {}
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

    def encoding(self, fold: int, candidate: Candidate) -> Encoding:
        key = fold, preparation(candidate)
        if key not in self._encodings:  # its tiles came from a checkpoint
            self._encodings[key] = prepare(self.sample, self.folds[fold], candidate).encoding
        return self._encodings[key]

    def task(self, part: Part) -> Task:
        program, candidates = self.programs[part.program], [self.candidates[c] for c in part.candidates]
        first = candidates[0]
        folds, problem = self._rows(part.folds, first, program.length)
        draws = (
            self._draw(f, fold.train, candidates, part.restarts) for f, fold in zip(part.folds, folds, strict=True)
        )
        starts, seeds = map(np.array, zip(*draws, strict=True))
        dials = jax.tree.map(lambda *each: np.array(each), *(candidate.dials for candidate in candidates))
        dials = as_dials(dials._replace(seed=seeds), seeds.shape, first.dtype)
        tile = Tile(first.network, first.solver, program.shape, problem, starts.astype(first.dtype), dials)
        return Task(tile, folds, first.snapshots)

    def _rows(self, folds: range, candidate: Candidate, length: int) -> tuple[tuple[Prepared, ...], Problem]:
        """The folds, encoded and laid out. Only those of the latest folds are kept for the next tile."""
        if folds != self._folds_at_hand:
            self._folds_at_hand, self._prepared, self._problems = folds, {}, {}
        key, takes_batches = preparation(candidate), bool(candidate.solver.batch_size)
        if key not in self._prepared:
            self._prepared[key] = tuple(prepare(self.sample, self.folds[fold], candidate) for fold in folds)
            self._encodings |= {(f, key): fold.encoding for f, fold in zip(folds, self._prepared[key], strict=True)}
        if (key, takes_batches) not in self._problems:
            rows = [fold.train for fold in self._prepared[key]]
            self._problems[key, takes_batches] = stack_problems(candidate.solver, rows, length)
        return self._prepared[key], self._problems[key, takes_batches]

    def _draw(self, fold: int, rows: Rows, candidates: list[Candidate], restarts: np.ndarray) -> tuple[Any, Any]:
        """Starts and seeds. Plain candidates share them, so that a difference in score is not one in luck."""
        net, inits = candidates[0].network, [candidate.init for candidate in candidates]
        starts, seeds = np.empty((len(inits), net.weight_count)), np.empty(len(inits), int)
        for init in dict.fromkeys(inits):
            lanes, own = [one == init for one in inits], [zlib.crc32(init.name.encode())] if callable(init) else []
            distinct, position = np.unique(restarts[lanes], return_inverse=True)
            generators = [np.random.default_rng([self.sample.seed, fold, restart, *own]) for restart in distinct]
            seeds[lanes] = np.array([generator.integers(2**31) for generator in generators])[position]
            noise = np.array([generator.standard_normal(net.weight_count) for generator in generators])
            drawn = (
                np.array([init(net, one, rows) for one in noise]) if callable(init) else start_from(net, noise, init)
            )
            starts[lanes] = drawn[position]
        return starts, seeds

    def _program(self, positions: list[int]) -> Program:
        # The least decayed lanes take longest, so they go first and the quick ones fill the gaps at the end.
        positions = sorted(positions, key=lambda position: self.candidates[position].dials.decay)
        members = [self.candidates[position] for position in positions]
        first, counts = members[0], [candidate.restarts for candidate in members]
        length = max(len(training_rows(self.sample, fold, first)[0]) for fold in self.folds)
        shape = tile_shape(first.network, first.solver, length, len(self.folds), sum(counts), first.dtype)
        if first.validation is not None or first.snapshots:
            # Bursts must end on the steps at which lanes are looked at.
            stride = -(-min(candidate.dials.max_steps for candidate in members) // (first.snapshots or LOOKS))
            shape = shape._replace(burst=-(-stride // -(-stride // shape.burst)))
        return Program(np.repeat(positions, counts), np.concatenate([np.arange(n) for n in counts]), length, shape)

    def _parts_of(self, position: int, fold: int) -> Iterator[Part]:
        candidates, restarts, _, shape = self.programs[position]
        if fold % shape.folds == 0:
            for lane in range(0, len(candidates), shape.lanes):
                lanes = slice(lane, lane + shape.lanes)
                yield Part(position, range(fold, fold + shape.folds), candidates[lanes], restarts[lanes])

    def _check_size(self, keeps_all: bool) -> None:
        rows, outputs = self.sample.y.shape
        for net, solver in {(candidate.network, candidate.solver) for candidate in self.candidates}:
            activations = 4 * sum(net.sizes) * (solver.batch_size or block_shape(rows)[1])
            lane = 4 * (COPIES_IN_TRAINING * net.weight_count + activations)
            what = f"A network of {net.weight_count:,} weights (hidden={list(net.sizes[1:-1])})"
            check_memory(min(core_count(), self.lanes) * lane, what, "Use fewer or narrower layers.")
        results = np.array([max(candidate.snapshots, 1) for candidate in self.candidates], float)
        held_out = 24 * outputs * results.sum() * sum(len(fold.test) for fold in self.folds)
        weights = results @ [c.restarts * c.network.weight_count for c in self.candidates] if keeps_all else 0
        kept = 8 * len(self.folds) * weights
        check_memory(
            held_out + kept + BYTES_PER_FIT * self.lanes,
            f"A sweep of {self.lanes:,} fits",
            "Use fewer candidates, folds or restarts.",
        )
