"""A folder of finished tiles, from which a job that was killed carries on."""

import hashlib
import os
import re
import zipfile
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxnn import __version__
from jaxnn._plumbing.atomic import replacing
from jaxnn.core.engine.solvers import Solver
from jaxnn.core.engine.train import train
from jaxnn.core.network import Network, unflatten
from jaxnn.encoders.row_values import labelled_rows
from jaxnn.errors import FileError, SettingError
from jaxnn.fitting.plan import Plan
from jaxnn.fitting.task import Result


class Checkpoint:
    """The tiles of one stage of a job, such as its sweep or its final fit."""

    def __init__(self, folder: str | os.PathLike[str], stage: int, plan: Plan) -> None:
        self.folder = Path(folder).expanduser() / f"stage-{stage}"
        mark, fingerprint = self.folder / "fingerprint", _fingerprint(plan)
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            if mark.exists() and mark.read_bytes() != fingerprint:
                raise SettingError(
                    f"The checkpoint {folder} holds work on other data or settings, or from another version of jaxnn "
                    "or JAX. Give a new folder, or delete that one."
                )
        except OSError as error:
            raise FileError(f"Cannot use {folder} as a checkpoint folder: {error.strerror}.") from error
        if not mark.exists():
            for stale in self.folder.glob("tile-*.npz"):
                stale.unlink()
            with replacing(mark) as file:
                file.write(fingerprint)

    def read(self, tile: int) -> list[Result] | None:
        """None if the tile is not there, or is damaged: it is then trained again."""
        try:
            with (self.folder / f"tile-{tile}.npz").open("rb") as file, np.load(file) as arrays:
                folds = range(len(arrays) // len(Result._fields))
                return [Result(*(arrays[f"{name}-{fold}"] for name in Result._fields)) for fold in folds]
        except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile):
            return None

    def write(self, tile: int, results: list[Result]) -> None:
        arrays = {f"{name}-{fold}": a for fold, result in enumerate(results) for name, a in result._asdict().items()}
        with replacing(self.folder / f"tile-{tile}.npz") as file:
            np.savez(file, **arrays)


def _fingerprint(plan: Plan) -> bytes:
    """A hash of everything that the tiles' results depend on."""
    sample, digest = plan.sample, hashlib.sha256()

    def add(*values: Any) -> None:
        for value in values:
            is_numbers = isinstance(value, np.ndarray) and value.dtype != object
            digest.update(
                np.ascontiguousarray(value).data if is_numbers and value.dtype.kind in "biuf" else repr(value).encode()
            )

    add(__version__, jax.__version__, sample.design, sample.seed, sample.class_weight, sample.y, sample.weights)
    add(*sample.predictors.values, None if sample.groups is None else sample.groups.tolist())
    add(*(rows for fold in plan.folds for rows in (fold.train, fold.test)))
    for program in plan.programs:
        first = plan.candidates[program.candidates[0]]
        add(
            program.shape,
            program.candidates,
            _computation(first.network, first.solver),
            first.dtype,
            first.scale,
            first.limit,
        )
        if first.validation is None or isinstance(first.validation, float):
            add(first.validation)
        else:
            predictors, y, weights = labelled_rows(sample.design, first.validation, usual_weights=sample.weights_column)
            add(*predictors.values, y, weights)
    add([(candidate.dials, candidate.init) for candidate in plan.candidates])
    return digest.hexdigest().encode()


def _computation(net: Network, solver: Solver) -> str:
    """The traced training program, which tells users' own functions apart by what they compute."""
    x, y = (np.ones((1, size), np.float32) for size in (net.sizes[0], net.sizes[-1]))
    trace = jax.make_jaxpr(lambda point, x, y: train(net, unflatten(net, point), x, y, solver=solver))
    program = trace(np.ones(net.weight_count, np.float32), x, y)
    return re.sub(r"0x[0-9a-f]+", "", f"{program} {[np.asarray(c).tolist() for c in program.consts]}")
