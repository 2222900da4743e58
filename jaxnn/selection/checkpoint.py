"""Checkpoints: a folder of finished tiles, from which a fit that was killed resumes."""

import hashlib
import io
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from jaxnn import __version__
from jaxnn._utils.files import replacing
from jaxnn.core.engine.compilation_cache import is_identified_by_repr
from jaxnn.core.engine.program import Program, computing
from jaxnn.core.engine.train import Trained, train
from jaxnn.core.network import Network, unflatten
from jaxnn.core.optim.solver import Solver
from jaxnn.core.types import Termination
from jaxnn.errors import FileError, SettingError
from jaxnn.features.dataset import Dataset
from jaxnn.selection.plan import Plan, Result

DIGEST_BYTES = hashlib.sha256().digest_size


class Checkpoint:
    """Stores the finished tiles of one stage. Each file ends in a checksum of its name, content and fit."""

    def __init__(self, folder: str | os.PathLike[str], stage: int, *plans: Plan) -> None:
        self.folder = Path(folder).expanduser() / f"stage-{stage}"
        self.fingerprint = b"".join(map(_fingerprint, plans))
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise FileError(f"Cannot use {folder} as a checkpoint folder: {error.strerror}.") from error
        found = self._read("fingerprint", b"")
        if found is None:
            self._write("fingerprint", b"", self.fingerprint)
        elif found != self.fingerprint:
            raise SettingError(
                f"The checkpoint {folder} holds work on other data or settings, or from another version of jaxnn "
                "or JAX. Give a new folder, or delete that one."
            )

    def read(self, tile: int) -> list[Result] | None:
        """None if the tile is not there, or is damaged: it is then trained again."""
        content = self._read(f"tile-{tile}", self.fingerprint)
        if content is None:
            return None
        with np.load(io.BytesIO(content)) as archive:
            arrays = list(archive.values())
        one = Result(
            np.zeros(0), Termination(*np.zeros((len(Termination._fields), 0))), np.zeros(0), np.zeros(0), np.zeros(0)
        )
        folds = len(arrays) // len(jax.tree.leaves(one))
        return jax.tree.unflatten(jax.tree.structure([one] * folds), arrays)

    def write(self, tile: int, results: list[Result]) -> None:
        content = io.BytesIO()
        np.savez(content, *jax.tree.leaves(results))
        self._write(f"tile-{tile}", self.fingerprint, content.getvalue())

    def _read(self, name: str, fingerprint: bytes) -> bytes | None:
        try:
            stored = (self.folder / name).read_bytes()
        except OSError:
            return None
        content = stored[:-DIGEST_BYTES]
        return content if stored[-DIGEST_BYTES:] == _checksum(name, fingerprint, content) else None

    def _write(self, name: str, fingerprint: bytes, content: bytes) -> None:
        with replacing(self.folder / name) as file:
            file.write(content)
            file.write(_checksum(name, fingerprint, content))


def _checksum(name: str, fingerprint: bytes, content: bytes) -> bytes:
    return hashlib.sha256(name.encode() + fingerprint + content).digest()


def _fingerprint(plan: Plan) -> bytes:
    digest = hashlib.sha256()
    for value in _inputs(plan):
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            digest.update(np.ascontiguousarray(value).data)
        else:
            digest.update(repr(value).encode(errors="backslashreplace"))
    return digest.hexdigest().encode()


def _inputs(plan: Plan) -> Iterator[object]:
    """Everything that the tiles' results depend on."""
    dataset = plan.dataset
    yield from (__version__, jax.__version__, dataset.design, dataset.seed, dataset.class_weight, dataset.is_scaled)
    yield from _arrays(dataset)
    yield None if dataset.groups is None else dataset.groups.tolist()
    for fold in plan.stage.folds:
        yield from (fold.train, fold.test)
    for batch in plan.batches:
        preprocessing, network, solver, _ = plan.jobs[batch.learners[0]]
        validation = preprocessing.validation
        yield from (batch.tiling, batch.learners, _source(network, solver), preprocessing.layout.input_names)
        yield from _arrays(validation) if isinstance(validation, Dataset) else [validation]
    for learner in plan.stage.learners:  # what is no plain value, such as a function, shows in the above
        yield [value for value in vars(learner).values() if is_identified_by_repr(value)]


def _arrays(dataset: Dataset) -> list[np.ndarray]:
    return [*dataset.predictors.values, dataset.y, dataset.weights]


class Example(NamedTuple):
    flat_params: np.ndarray
    x: np.ndarray
    y: np.ndarray


@dataclass(frozen=True)
class OneFit(Program[Example, Trained]):
    net: Network
    solver: Solver

    def compute(self, inputs: Example) -> Trained:
        return train(self.net, unflatten(self.net, inputs.flat_params), inputs.x, inputs.y, solver=self.solver)


def _source(net: Network, solver: Solver) -> str:
    """The StableHLO of training, which tells users' own functions apart whatever they are called."""
    shapes = [(net.weight_count,), (1, net.sizes[0]), (1, net.family.target_width)]
    with computing(np.float32):
        return OneFit(net, solver).source(Example(*(np.ones(shape, np.float32) for shape in shapes)))
