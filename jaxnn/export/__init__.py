"""A model in other forms: a pure JAX function, ONNX, tables of weights, and Python source."""

import importlib.util
import os

from jaxnn.errors import FileError
from jaxnn.export.jax import ApplyFunction, Encoded, EnsembleParams, encode, to_jax
from jaxnn.export.python import equation, refuse_text, weight_tables
from jaxnn.fitted.record import Fitted

__all__ = [
    "ApplyFunction",
    "Encoded",
    "EnsembleParams",
    "encode",
    "equation",
    "require_onnx",
    "to_jax",
    "to_onnx",
    "weight_tables",
]


def require_onnx() -> None:
    """Raises an error that says how to install the package onnx, if it is missing."""
    if importlib.util.find_spec("onnx") is None:
        raise FileError("Writing ONNX needs the package onnx. Install it with: pip install onnx")


def to_onnx(fitted: Fitted, path: str | os.PathLike[str]) -> None:
    """Writes the whole model, from the table's columns to the prediction."""
    refuse_text(fitted, "ONNX")
    require_onnx()
    from jaxnn.export.onnx import write

    write(fitted, path)
