"""Writes and reads the model file's zip, and checks that what was read is coherent.

Whatever is wrong with a file, the result is a `FileError` that names it, at loading and not in use.
"""

import functools
import io
import json
import math
import os
import zipfile
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pandas as pd

import jaxnn
from jaxnn._utils.files import replacing
from jaxnn.core.network import Network, flatten
from jaxnn.core.predict import predict
from jaxnn.core.types import Status
from jaxnn.data.levels import GAP, UNSEEN
from jaxnn.data.series import Panel
from jaxnn.data.target import CLASSIFICATION
from jaxnn.ensemble.member import Ensemble
from jaxnn.errors import FileError, LimitError, SettingError
from jaxnn.features.base import Encoder
from jaxnn.features.design import Design, Predictors
from jaxnn.features.lags import MAX_SEASON, Origins
from jaxnn.features.preprocessor import Preprocessor
from jaxnn.fitted.forecaster import BASELINES, Forecaster
from jaxnn.fitted.record import Assessment, Fitted, Repetitions
from jaxnn.storage.codec import Decoder, OwnFunctions, encode
from jaxnn.storage.migrations import MIGRATIONS
from jaxnn.storage.schema import VERSION, Saved

FORMAT = "jaxnn"
MANIFEST = "model.json"
MAX_BYTES = 2 * 2**30
MAX_MANIFEST_BYTES = 256 * 2**20
_FOREIGN = "it is not a jaxnn model, or it is incomplete. Model files come from model.save or jaxnn fit -o."


def check_model(model: Saved) -> None:
    """Raises an error unless `model` is coherent."""
    with np.errstate(all="ignore"):
        if isinstance(model, Fitted):
            _check_fitted(model)
        elif isinstance(model, Forecaster):
            _check_forecaster(model)
        else:
            _check_repetitions(model)


def _require(holds: object, what: str) -> None:
    if not holds:
        raise ValueError(f"its {what} do not fit the rest of the model")


def _require_shape(owner: object, shape: tuple[int, ...], *fields: str) -> None:
    for field in fields:
        _require(getattr(owner, field).shape == shape, f"values of {type(owner).__name__}.{field}")


def _check_fitted(fitted: Fitted) -> None:
    design = fitted.design
    width = design.response.width
    _check_design(design)
    _check_ensemble(fitted.ensemble, design)
    _require(np.isclose(fitted.ensemble.weights.sum(), 1), "members' weights")
    _require(
        fitted.scorer.response == design.response and fitted.scorer.family.classifies == bool(design.response.classes),
        "scores",
    )
    _require_shape(fitted.scorer, (width,), "center", "scale")
    termination = fitted.training.termination
    _require_shape(termination, (len(termination.status),), *termination._fields)
    _require(np.isin(termination.status, list(Status)).all(), "endings")
    first = fitted.ensemble.members[0].network
    if fitted.contour is not None:
        _require_shape(fitted, (len(fitted.contour) | 1, first.family.sums, 1 + first.sizes[0]), "contour")
    if (table := fitted.coefficients) is not None:
        _require_shape(table, (len(table.estimates), len(table.terms)), "estimates", "std_errors")
    if fitted.assessment is not None:
        _check_assessment(fitted.assessment, design)


def _check_ensemble(ensemble: Ensemble, design: Design) -> None:
    _require_shape(ensemble, (len(ensemble.members),), "weights")
    _require(ensemble.weights.min() >= 0 and ensemble.weights.any(), "members' weights")
    for member, weight in zip(ensemble.members, ensemble.weights, strict=True):
        wanted = [{name: one.shape for name, one in layer.parameters.items()} for layer in member.network.layers]
        shapes = [{name: array.shape for name, array in layer.items()} for layer in member.params]
        _require(
            shapes == wanted and (not weight or np.isfinite(np.asarray(flatten(member.params))).all()), "parameters"
        )
    for first, *_ in ensemble.groups:
        member = ensemble.members[first]
        _check_network(member.network, member.preprocessor, design, design.response.width)
    if ensemble.before_refit is not None:
        _check_ensemble(ensemble.before_refit, design)


def _check_assessment(assessment: Assessment, design: Design) -> None:
    classes = len(design.response.classes)
    width = design.response.width
    _require("network" in assessment.scores and assessment.scores.keys() == assessment.standard_errors.keys(), "scores")
    _require_shape(assessment.diagnostics, (classes, classes) if classes else (0,), "confusion")
    if (tally := assessment.diagnostics.tally) is not None:
        _require(classes == 2 and len(tally.thresholds), "thresholds")
        _require_shape(tally, (len(tally.thresholds),), "thresholds", "events", "others")
        _require_shape(tally, (1,), "average_precision")
    for binned in assessment.diagnostics.binned:
        _require_shape(binned, (len(binned.rows),), "predicted", "residual", "spread")
    _require(len(assessment.noise) in (0, width), "intervals")
    for noise in assessment.noise:
        _require_shape(noise, (len(noise.logits),), "quantiles")
        for term in noise.scale.terms:
            _require(0 <= term.feature < len(design.columns) + width, "intervals")
            _require_shape(term, (len(term.knots) + 1,), "logs")
    if (binned_residuals := assessment.binned_residuals) is not None:
        _require_shape(binned_residuals, (len(binned_residuals.knots),), "columns", "knots", "rows")
        _require_shape(binned_residuals, (len(binned_residuals.knots), width), "means", "errors")
        is_finite = all(
            np.isfinite(values).all()
            for values in (binned_residuals.knots, binned_residuals.means, binned_residuals.errors)
        )
        _require(is_finite and (binned_residuals.rows > 0).all(), "bands")


def _check_forecaster(forecaster: Forecaster) -> None:
    """By forecasting a short series."""
    reader = forecaster.reader
    design = reader.design
    clock = reader.clock
    lags = forecaster.lags
    backtests = forecaster.backtests
    _check_design(design)
    _require(design.extents and {reader.time, *reader.fixed_columns} <= set(design.columns), "columns")
    _require(clock.step > 0 and 0 <= min(clock.open_slots) <= max(clock.open_slots) < clock.slots, "periods")
    _require(1 <= lags.season <= MAX_SEASON and bool(reader.ahead_columns) == lags.has_predictors, "lags")
    _require(backtests.scores.keys() == backtests.standard_errors.keys() == backtests.by_lead.keys(), "scores")
    _require(
        len(backtests.by_lead["network"]) == lags.horizon and {*backtests.no_better_than} <= {*BASELINES}, "scores"
    )
    _require(np.isclose(sum(forecaster.weights.values()), 1), "members' weights")
    rows = Predictors(design, tuple(map(_extremes, design.encoders)), pd.RangeIndex(3))
    ahead, fixed = (np.zeros((0, 3)) if one is None else one.inputs(rows) for one in (reader.ahead, reader.fixed))
    panel = Panel(np.zeros(3, int), np.arange(3), np.array([1, 2, np.nan]), ahead, fixed[:, :1])
    origins = Origins(np.zeros(1, int), np.ones(1, int), np.ones((1, 1), int))
    _require(np.isfinite(forecaster.predict(panel, origins, 0.9)).all(), "parameters")


def _check_repetitions(state: Repetitions) -> None:
    columns = state.columns
    _check_design(columns.design)
    _require_shape(state, (len(state), state.network.weight_count), "weights", "starts")
    _require_shape(state, (state.network.weight_count,), "free")
    _require_shape(state.termination, (len(state),), *state.termination._fields)
    _check_network(state.network, columns.preprocessor, columns.design, len(columns.output_names))


def _check_design(design: Design) -> None:
    _require((design.response.task == CLASSIFICATION) == (len(design.response.classes) > 1), "classes")
    _require(design.encoders and len(design.extents) in (0, len(design.encoders)), "columns")
    numbers = {encoder.name for encoder in design.encoders if not encoder.has_levels}
    _require(all(variable.name in numbers for variable in (*design.offsets, *design.transformed)), "terms")


def _extremes(encoder: Encoder) -> np.ndarray:
    """Parsed values that reach both ends of any table by level."""
    if encoder.has_levels:
        return np.array([UNSEEN, GAP, len(encoder.levels) - 1], np.int32)
    return np.array([np.nan, 1.0, 2.0])


def _check_network(net: Network, preprocessor: Preprocessor, design: Design, width: int) -> None:
    """By running it on a few rows, since each kind of operation and layer has its own rules."""
    layout = preprocessor.layout
    rows = Predictors(design, tuple(map(_extremes, design.encoders)), pd.RangeIndex(3))
    for feature in layout.features:
        shape = rows.compute(feature).shape
        _require(shape == (len(feature.names), len(rows)), f"inputs from {feature.column!r}")
    _require_shape(preprocessor.fill, (len(layout.part_names),), "value", "is_constant")
    _require_shape(preprocessor.standardise, (len(layout),), "center", "scale")
    _require_shape(preprocessor.response, (design.response.width,), "center", "scale")
    inputs = preprocessor.inputs(rows)
    _require((net.sizes[0], net.family.width) == (len(inputs), width), "layers")
    predict(net, np.zeros((1, net.weight_count)), inputs)


def save(model: Saved, path: str | os.PathLike[str]) -> None:
    """Writes a model. The same model gives the same bytes."""
    _require_path(path)
    names: dict[bytes, str] = {}

    def store(array: np.ndarray) -> str:
        """Equal arrays share an entry."""
        buffer = io.BytesIO()
        np.lib.format.write_array(buffer, np.asarray(array, order="C"), version=(1, 0), allow_pickle=False)
        return names.setdefault(buffer.getvalue(), f"arrays/{len(names)}.npy")

    document = {"format": FORMAT, "version": VERSION, "written_by": jaxnn.__version__, "model": encode(model)}
    manifest = json.dumps(document, allow_nan=False, default=store, separators=(",", ":")).encode()
    if len(manifest) > MAX_MANIFEST_BYTES or len(manifest) + sum(map(len, names)) > MAX_BYTES:
        raise LimitError(f"Cannot write {path}: the model is too large. {_limits()} Use fewer restarts or levels.")
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for data, name in [(manifest, MANIFEST), *names.items()]:
            archive.writestr(zipfile.ZipInfo(name), data)


def load(path: str | os.PathLike[str], own: OwnFunctions) -> Saved:
    """Reads what `save` wrote, in this release or an earlier one."""
    _require_path(path)
    try:
        with Path(path).expanduser().open("rb") as file:
            return _read(file, own)
    except FileError as error:
        raise FileError(f"Cannot load {path}: {error}") from error.__cause__
    except OSError as error:
        raise FileError(f"Cannot load {path}: {str(error.strerror or error).lower()}.") from error
    except Exception as error:  # zipfile, json, NumPy and the classes each have their own ways to object
        cause = str(error).rstrip(".")[:200]
        raise FileError(f"Cannot load {path}: it is damaged ({cause}). Copy or save it again.") from error


def _require_path(path: object) -> None:
    if not isinstance(path, str | os.PathLike):
        raise SettingError(f"Give the path of a model file, not a {type(path).__name__}.")


def _limits() -> str:
    return f"A model file holds at most {MAX_BYTES >> 30} GiB, with {MAX_MANIFEST_BYTES >> 20} MiB of JSON."


def _read(file: BinaryIO, own: OwnFunctions) -> Saved:
    if not zipfile.is_zipfile(file):
        raise FileError(_FOREIGN)
    with zipfile.ZipFile(file) as archive:
        if MANIFEST not in archive.namelist():
            raise FileError(_FOREIGN)
        _check_size(archive, os.fstat(file.fileno()).st_size)
        document = json.loads(_entry(archive, MANIFEST))
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise FileError(_FOREIGN)
        version = document["version"]
        if version > VERSION:
            raise FileError(
                f"it has format version {version}, from a newer jaxnn. This one, {jaxnn.__version__}, reads up to "
                f"version {VERSION}. Upgrade jaxnn."
            )
        if version != VERSION and version not in MIGRATIONS:
            raise ValueError(f"there is no format version {version}")
        fetch = functools.cache(lambda name: _array(_entry(archive, name)))
        tree = document["model"]
        for older in range(version, VERSION):
            tree = MIGRATIONS[older](tree, fetch)
        model = Decoder(fetch, own).model(tree)
    check_model(model)
    own.require_all_used()
    return model


def _check_size(archive: zipfile.ZipFile, packed: int) -> None:
    """`save` compresses nothing, but a file may have been unpacked and zipped again."""
    size = sum(entry.file_size for entry in archive.infolist())
    if size > MAX_BYTES or archive.getinfo(MANIFEST).file_size > MAX_MANIFEST_BYTES:
        raise FileError(f"it is too large, at {size >> 20:,} MiB. {_limits()}")
    if size > max(16 * 2**20, 10 * packed):
        raise FileError(
            f"its {packed:,} bytes would unpack to {size >> 20:,} MiB, which is too large for a real model."
        )


def _entry(archive: zipfile.ZipFile, name: str) -> bytes:
    entry = archive.getinfo(name)
    # Only with these methods, and only when asked for a number of bytes, does zipfile unpack no more than that.
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{name} is compressed in an unknown way")
    with archive.open(entry) as file:
        return file.read(entry.file_size)


def _array(data: bytes) -> np.ndarray:
    """Unlike `np.load`, this allocates nothing on the word of the header."""
    file = io.BytesIO(data)
    np.lib.format.read_magic(file)
    shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(file)
    if dtype.kind not in "biuf" or math.prod(shape) * dtype.itemsize != len(data) - file.tell():
        raise ValueError(f"an array claims to be {dtype} of shape {shape}, but has {len(data):,} bytes")
    array = np.frombuffer(data, dtype, offset=file.tell()).reshape(shape, order="F" if is_fortran else "C")
    return array.astype(dtype.newbyteorder("="))
