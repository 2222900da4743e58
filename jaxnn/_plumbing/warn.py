"""Warnings that point at the user's own line."""

import inspect
import warnings

from jaxnn.errors import JaxnnWarning


def warn(message: str) -> None:
    level = 1
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] == "jaxnn":
        frame = frame.f_back
        level += 1
    warnings.warn(message, JaxnnWarning, stacklevel=level)
