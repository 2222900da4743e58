"""Translates between a model and the tree of JSON values and arrays that the schema describes.

Reading builds only the classes of the schema, holds every value against its type, and runs nothing from the file.
A number that is not finite is written as null.
"""

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from types import NoneType, UnionType
from typing import Any, TypeAlias, TypeVar, Union, get_args, get_origin, get_type_hints

import msgspec
import numpy as np

from jaxnn._utils.arrays import Array, round_to_half
from jaxnn._utils.messages import name_of
from jaxnn.core.layers import ActivationLike, get_activation
from jaxnn.core.network import Network
from jaxnn.ensemble.member import Ensemble, Member, stack_params
from jaxnn.errors import FileError
from jaxnn.families import FAMILIES, Family, for_classes
from jaxnn.families.classification import OnProbabilities
from jaxnn.families.custom import AbsentLoss, Custom
from jaxnn.features import ENCODERS
from jaxnn.features.base import Encoder
from jaxnn.features.preprocessor import Preprocessor
from jaxnn.features.tfidf import TEXT_OPERATIONS
from jaxnn.ops import OPERATIONS, Operation
from jaxnn.storage.schema import CHOICES, MODELS, NETWORKS, Saved, keys_of

Tree: TypeAlias = Any  # JSON's values, in which an array is itself or the name of its entry in the zip
Value = TypeVar("Value")

# Part of the format: a user's activation is recognised by its values at these points.
PROBE = np.outer([-1, 1], [0.001, 0.1, 0.3, 0.7, 1.1, 1.9, 2.7, 4.3, 7.9, 31.0]).ravel()


def encode(model: Saved) -> Tree:
    (tag,) = (tag for tag, cls in MODELS.items() if isinstance(model, cls))
    return {"type": tag, **_fields(model)}


def _fields(value: object) -> Tree:
    return {key: _encode(getattr(value, name)) for key, name in keys_of(type(value)).items()}


def _encode(value: object) -> Tree:
    match value:
        case Enum():
            return value.value
        case np.generic():
            return _encode(value.item())
        case float():
            return value if math.isfinite(value) else None
        case None | str() | int() | np.ndarray():
            return value
        case Encoder():
            return {"kind": value.kind, "fields": _fields(value)}
        case Operation():
            return {"kind": value.name, "fields": _fields(value)}
        case Family():
            return _encode_family(value)
        case Network():
            return _encode_network(value)
        case Ensemble():
            return _encode_ensemble(value)
        case dict():
            return {key: _encode(one) for key, one in value.items()}
        case _ if keys_of(type(value)):
            return _fields(value)
        case tuple() | list():
            return list(map(_encode, value))
    raise TypeError(f"{type(value).__name__} is not in the schema of the model file.")


def _encode_family(family: Family) -> Tree:
    if isinstance(family, OnProbabilities):
        return _encode_family(family.inner) | {"on_probabilities": True}
    own = {"own_function": name_of(family.function)} if isinstance(family, Custom) else {}
    return {"name": family.name, "fields": _fields(family), **own}


def _encode_activation(activation: ActivationLike | Sequence[ActivationLike]) -> Tree:
    if callable(activation):
        return {"name": name_of(activation), "values": probe(activation)}
    return activation if isinstance(activation, str) else list(map(_encode_activation, activation))


def _encode_network(network: Network) -> Tree:
    return {
        "kind": network.kind,
        "sizes": list(network.sizes),
        "activation": _encode_activation(network.activation),
        "output_activation": _encode_activation(network.output_activation),
        "family": _encode_family(network.family),
        "penalty": network.penalty,
        "shortcuts": network.shortcuts,
        "fields": _fields(network),
    }


def _encode_ensemble(ensemble: Ensemble) -> Tree:
    """Neighbouring members with one network, preprocessor and fold are stored together, their arrays stacked."""
    groups = []
    pairs = zip(ensemble.members, ensemble.weights, strict=True)
    for (network, preprocessor, fold), group in itertools.groupby(pairs, lambda pair: _shared_by_group(pair[0])):
        members, weights = zip(*group, strict=True)
        groups.append(
            {
                "network": _encode_network(network),
                "preprocessor": _encode(preprocessor),
                "fold": fold,
                "params": _encode_params(members),
                "weights": np.array(weights),
                "objectives": np.array([member.objective for member in members]),
            }
        )
    return {"groups": groups, "before_refit": _encode(ensemble.before_refit)}


def _encode_params(members: Sequence[Member]) -> Tree:
    """Learners round their large arrays to float16, which then take half the room."""

    def compact(array: np.ndarray) -> np.ndarray:
        is_rounded = array.dtype == np.float32 and np.array_equal(array, round_to_half(array))
        return array.astype(np.float16) if is_rounded else array

    return [{name: compact(np.asarray(array)) for name, array in layer.items()} for layer in stack_params(members)]


def _at_least_single(array: np.ndarray) -> np.ndarray:
    return array.astype(np.float32) if array.dtype == np.float16 else array


def _shared_by_group(member: Member) -> tuple[Network, Preprocessor, int | None]:
    return member.network, member.preprocessor, member.fold


def probe(activation: Callable[[Array], Array]) -> np.ndarray:
    return np.asarray(get_activation(activation).value(PROBE), float)


@dataclass
class OwnFunctions:
    """A user's own activation and loss, as given to `load`. They are code, which a model file never holds."""

    activation: ActivationLike | Sequence[ActivationLike] | None = None
    loss: Callable[[Array, Array], Array] | None = None
    asked: set[str] = field(default_factory=set)

    def activation_like(self, name: str, recorded: np.ndarray) -> Callable[[Array], Array]:
        """The given activation that has the recorded values."""
        self.asked.add("activation")
        given: Sequence[Any] = self.activation if isinstance(self.activation, list | tuple) else [self.activation]
        for function in given:
            if not callable(function):
                continue
            try:
                values = probe(function)
            except Exception as error:
                raise FileError(f"the activation {name_of(function)} fails on an array ({error}).") from error
            if np.allclose(values, recorded, rtol=1e-6, atol=1e-9, equal_nan=True):
                return function
        problem = "a file holds no code" if self.activation is None else "the one given has other values"
        raise FileError(
            f"it was fitted with your own activation {name}, and {problem}. "
            "In Python, give the same function again: jaxnn.load(path, activation=...)."
        )

    def loss_named(self, name: str) -> Callable[[Array, Array], Array]:
        self.asked.add("loss")
        if self.loss is None:
            self.loss = AbsentLoss(name)
        if not callable(self.loss):
            raise FileError(f"loss= must be the function {name} that it was fitted with, not {self.loss!r}.")
        return self.loss

    def require_all_used(self) -> None:
        for setting in ("activation", "loss"):
            if getattr(self, setting) is not None and setting not in self.asked:
                raise FileError(f"it has no {setting} of your own, so {setting}= cannot apply. Leave it out.")


class _Group(msgspec.Struct, forbid_unknown_fields=True):
    network: Tree
    preprocessor: Tree
    fold: int | None
    params: list[dict[str, Tree]]
    weights: Tree
    objectives: Tree


class _Family(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    fields: dict[str, Tree]
    on_probabilities: bool = False
    own_function: str | None = None  # the name of a user's loss


class _Network(msgspec.Struct, forbid_unknown_fields=True):
    kind: str
    sizes: tuple[int, ...]
    activation: Tree
    output_activation: Tree
    family: Tree
    penalty: str
    shortcuts: bool
    fields: dict[str, Tree]  # those that its kind adds


class Decoder:
    """Reads a tree. `fetch` gives the array of an entry in the zip."""

    def __init__(self, fetch: Callable[[str], np.ndarray], own: OwnFunctions) -> None:
        self.fetch = fetch
        self.own = own

    def model(self, tree: Tree) -> Saved:
        return self._build(_known(MODELS, tree["type"]), {key: one for key, one in tree.items() if key != "type"})

    def _decode(self, tree: Tree, kind: Any) -> Any:
        """The value of a type."""
        if _is_json(kind):
            return msgspec.convert(tree if NoneType in _parts(kind) else _nulls_as_nan(tree), kind)
        origin = get_origin(kind) or kind
        if origin in (Union, UnionType):  # always of one type and None
            return None if tree is None else self._decode(tree, get_args(kind)[0])
        if origin is tuple:
            return tuple(self._decode(one, get_args(kind)[0]) for one in msgspec.convert(tree, list))
        if origin is dict:
            return {key: self._decode(one, get_args(kind)[1]) for key, one in msgspec.convert(tree, dict).items()}
        if origin is np.ndarray or isinstance(kind, TypeVar):
            return tree if isinstance(tree, np.ndarray) else self.fetch(msgspec.convert(tree, str))
        if origin is Family:
            return self._family(msgspec.convert(tree, _Family))
        if origin is Network:
            return self._network(msgspec.convert(tree, _Network))
        if origin is Ensemble:
            return self._ensemble(tree)
        if issubclass(origin, Encoder | Operation):
            registry: Mapping[str, type] = ENCODERS if issubclass(origin, Encoder) else OPERATIONS | TEXT_OPERATIONS
            allowed = {name: cls for name, cls in registry.items() if issubclass(cls, origin)}
            return self._build(_known(allowed, tree["kind"]), tree["fields"])
        return self._build(origin, tree)

    def _build(self, cls: type[Value], tree: Tree, **ready: object) -> Value:
        """An instance from the keys in `tree`, and from attributes that are `ready`. An absent key has its default."""
        names = keys_of(cls)
        values = {}
        for key, value in msgspec.convert(tree, dict[str, Tree]).items():
            if key not in names:
                raise ValueError(f"{cls.__name__} has an unknown field `{key}`")
            if (cls, key) in CHOICES and value not in CHOICES[cls, key]:
                raise ValueError(f"`{key}` cannot be {value!r}")
            try:
                values[names[key]] = self._decode(value, _type_hints(cls)[names[key]])
            except msgspec.ValidationError as error:
                raise ValueError(f"{error} in `{key}`") from error
        return cls(**values, **ready)

    def _family(self, saved: _Family) -> Family:
        own = {} if saved.own_function is None else {"function": self.own.loss_named(saved.own_function)}
        family = self._build(_known(FAMILIES, saved.name), saved.fields, **own)
        return for_classes(family) if saved.on_probabilities else family

    def _activation(self, tree: Tree) -> Any:
        if isinstance(tree, list | tuple):
            return tuple(map(self._activation, tree))
        if isinstance(tree, str):
            return tree
        return self.own.activation_like(self._decode(tree["name"], str), self._decode(tree["values"], np.ndarray))

    def _network(self, saved: _Network) -> Network:
        return self._build(
            _known(NETWORKS, saved.kind),
            saved.fields,
            sizes=saved.sizes,
            activation=self._activation(saved.activation),
            loss=self._decode(saved.family, Family),
            penalty=saved.penalty,
            shortcuts=saved.shortcuts,
            output_activation=self._activation(saved.output_activation),
        )

    def _ensemble(self, tree: Tree) -> Ensemble:
        members = []
        weights = []
        for group in msgspec.convert(tree["groups"], list[_Group]):
            network = self._decode(group.network, Network)
            preprocessor = self._decode(group.preprocessor, Preprocessor)
            stacked = [
                {name: _at_least_single(self._decode(one, np.ndarray)) for name, one in layer.items()}
                for layer in group.params
            ]
            weights.append(self._decode(group.weights, np.ndarray))
            for position, objective in enumerate(self._decode(group.objectives, np.ndarray).tolist()):
                params = tuple({name: array[position] for name, array in layer.items()} for layer in stacked)
                members.append(Member(network, preprocessor, params, objective, group.fold))
        return Ensemble(tuple(members), np.concatenate(weights), self._decode(tree["before_refit"], Ensemble | None))


_type_hints: Callable[[type], dict[str, Any]] = functools.cache(get_type_hints)


@functools.cache
def _parts(kind: Any) -> frozenset[Any]:
    """A type and all the types within it."""
    return frozenset({get_origin(kind) or kind}).union(*map(_parts, get_args(kind)))


@functools.cache
def _is_json(kind: Any) -> bool:
    """Whether a type holds only JSON's own values, which msgspec can check."""
    classes = [part for part in _parts(kind) if isinstance(part, type | TypeVar)]
    return all(
        isinstance(cls, type) and (cls.__module__ in ("builtins", "types") or issubclass(cls, Enum)) for cls in classes
    )


def _nulls_as_nan(tree: Tree) -> Tree:
    if isinstance(tree, dict):
        return {key: _nulls_as_nan(one) for key, one in tree.items()}
    if isinstance(tree, list):
        return list(map(_nulls_as_nan, tree))
    return math.nan if tree is None else tree


def _known(registry: Mapping[str, type[Value]], name: str) -> type[Value]:
    if name not in registry:
        raise ValueError(f"it holds an unknown kind, {name[:60]!r}")
    return registry[name]
