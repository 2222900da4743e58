"""A model in forms that need no jaxnn: ONNX, tables of weights, and an equation."""

import importlib.util
import os

from jaxnn.errors import FileError
from jaxnn.export.python import equation
from jaxnn.export.weights import weight_tables
from jaxnn.fitted.record import Fitted

__all__ = ["equation", "require_onnx", "to_onnx", "weight_tables"]


def require_onnx() -> None:
    if importlib.util.find_spec("onnx") is None:
        raise FileError("Writing ONNX needs the package onnx. Install it with: pip install onnx")


def to_onnx(fitted: Fitted, path: str | os.PathLike[str]) -> None:
    """Writes the whole model, from the table's columns to the prediction."""
    require_onnx()
    from jaxnn.export.onnx import write

    write(fitted, path)
