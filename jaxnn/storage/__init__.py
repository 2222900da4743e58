"""The model file: a zip of JSON and arrays, which holds data only. docs/model-file.md describes it."""

from jaxnn.storage.archive import load, save

__all__ = ["load", "save"]
