"""A tree of dataclasses as JSON and arrays, and back. Reading can build only the classes that are listed here."""

import dataclasses
import functools
import math
import pkgutil
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxnn.storage.functions import OwnFunctions, describe

# The names on the left are part of the format, and stay when code moves. Each home is imported when a file needs it.
KNOWN = {
    "Assessment": "jaxnn.results.fitted:Assessment",
    "Binned": "jaxnn.results.diagnostics:Binned",
    "Column": "jaxnn.encoders.columns:Column",
    "Design": "jaxnn.encoders.design:Design",
    "Diagnostics": "jaxnn.results.diagnostics:Diagnostics",
    "EmbeddedNetwork": "jaxnn.core.embedding:EmbeddedNetwork",
    "Encoding": "jaxnn.encoders.encoding:Encoding",
    "Fitted": "jaxnn.results.fitted:Fitted",
    "Members": "jaxnn.results.fitted:Members",
    "Network": "jaxnn.core.network:Network",
    "Noise": "jaxnn.results.noise:Noise",
    "NoiseScale": "jaxnn.results.noise:NoiseScale",
    "NoiseTerm": "jaxnn.results.noise:NoiseTerm",
    "Notation": "jaxnn.tables.quantities:Notation",
    "Part": "jaxnn.encoders.inputs:Part",
    "Response": "jaxnn.tables.response:Response",
    "Scorer": "jaxnn.results.scores:Scorer",
    "Training": "jaxnn.results.fitted:Training",
    "Variable": "jaxnn.tables.formula:Variable",
    "NeuralNet": "jaxnn.r_interface.result:NeuralNet",
    "Columns": "jaxnn.r_interface.columns:Columns",
    "Repetitions": "jaxnn.r_interface.repetitions:Repetitions",
    "ce": "jaxnn.r_interface.arguments:cross_entropy",
}
_NAMES = {home: name for name, home in KNOWN.items()}


def encode(value: Any, store: Callable[[np.ndarray], str], field: str = "") -> Any:
    """`value` in JSON's types. `store` keeps an array and returns its name; `field` is the one that holds `value`."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, np.ndarray):
        return {"array": store(value)}
    if isinstance(value, tuple):
        return [encode(one, store, field) for one in value]
    if isinstance(value, dict):
        return {"dict": [encode(pair, store, field) for pair in value.items()]}
    if name := _name(type(value)):
        fields = {one.name: getattr(value, one.name) for one in dataclasses.fields(value) if one.init}
        return {"class": name, "fields": {field: encode(one, store, field) for field, one in fields.items()}}
    if callable(value):
        return {"builtin": name} if (name := _name(value)) else describe(value, is_loss=field == "loss")
    raise TypeError(f"The field {field} holds a {type(value).__name__}, which is not listed in storage.codec.KNOWN.")


def decode(node: Any, fetch: Callable[[str], np.ndarray], own: OwnFunctions) -> Any:
    """The inverse of `encode`. Every field is held against its class's type hints."""
    match node:
        case None | str() | int() | float():
            return node
        case list():
            return tuple(decode(one, fetch, own) for one in node)
        case {"float": "nan" | "inf" | "-inf" as text}:
            return float(text)
        case {"array": str(name)}:
            return fetch(name)
        case {"dict": list(pairs)}:
            return dict(decode(pair, fetch, own) for pair in pairs)
        case {"class": str(name), "fields": dict(fields)} if name in KNOWN:
            return _build(_resolve(name), {field: decode(one, fetch, own) for field, one in fields.items()})
        case {"builtin": str(name)} if name in KNOWN:
            return _resolve(name)
        case {"activation": str(name), "probe": list(probe)}:
            return own.activation_like(name, probe)
        case {"loss": str(name)}:
            return own.loss_named(name)
    raise ValueError(f"it holds an unknown value, {str(node)[:60]}")


def _name(thing: Any) -> str | None:
    return _NAMES.get(f"{getattr(thing, '__module__', '')}:{getattr(thing, '__qualname__', '')}")


@functools.cache
def _resolve(name: str) -> Any:
    return pkgutil.resolve_name(KNOWN[name])


@functools.cache
def _hints(cls: Any) -> dict[str, Any]:
    hints = typing.get_type_hints(cls)
    return {field.name: hints[field.name] for field in dataclasses.fields(cls) if field.init}


def _build(cls: Any, fields: dict[str, Any]) -> Any:
    hints = _hints(cls)
    for field, value in fields.items():
        if field not in hints or not _fits(value, hints[field]):
            raise ValueError(f"{cls.__name__}.{field} cannot be {repr(value)[:60]}")
    return cls(**fields)


def _fits(value: Any, hint: Any) -> bool:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return any(_fits(value, one) for one in arguments)
    if origin is typing.Literal:
        return value in arguments
    if origin in (tuple, Sequence) and isinstance(value, tuple):
        each = arguments[:1] * len(value) if origin is Sequence or arguments[-1] is ... else arguments
        return len(each) == len(value) and all(map(_fits, value, each))
    if origin in (dict, Mapping) and isinstance(value, dict):
        return all(_fits(pair, tuple[arguments]) for pair in value.items())  # type: ignore[valid-type]
    if origin is Sequence:  # text is one too, but never what is meant
        return False
    return hint is Any or isinstance(value, int | float if hint is float else origin or hint)
