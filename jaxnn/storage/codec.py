"""A user's own activation or loss is code, which a model file never holds. It is given again at loading.

A result in the terms of the schema.

A result from the terms of the schema. It can build only what is registered, and runs nothing from the file.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, TypeVar, get_type_hints

import msgspec
import numpy as np

from jaxnn._utils.arrays import Array
from jaxnn._utils.messages import name_of
from jaxnn.core.embeddings import EmbeddedNetwork
from jaxnn.core.layers import ActivationLike, get_activation
from jaxnn.core.network import Network
from jaxnn.core.types import Termination
from jaxnn.ensemble.member import Members
from jaxnn.errors import FileError
from jaxnn.families import FAMILIES, Family, for_classes
from jaxnn.families.classification import OnProbabilities
from jaxnn.families.custom import AbsentLoss, Custom
from jaxnn.features import ENCODERS
from jaxnn.features.base import Feature, Form
from jaxnn.features.design import Design
from jaxnn.features.layout import Layout
from jaxnn.features.preprocessor import Preprocessor, ResponseScale
from jaxnn.fitted.record import Assessment, Columns, Fitted, Repetitions, Training
from jaxnn.metrics.scorer import Scorer
from jaxnn.ops import OPERATIONS, Fill, Operation, Products, Standardise
from jaxnn.storage import schema

if TYPE_CHECKING:
    from _typeshed import DataclassInstance


# Part of the format: an activation is recognised by its values at these points.
PROBE = np.outer([-1, 1], [0.001, 0.1, 0.3, 0.7, 1.1, 1.9, 2.7, 4.3, 7.9, 31.0]).ravel()

Node = TypeVar("Node", bound=schema.Node)
Cell = TypeVar("Cell")

Value = TypeVar("Value")
_STORED_AS = {"categorical": "groupings", "vocabulary": "cells", "embedding_width": "vector_width"}
_NAMED = {stored: name for name, stored in _STORED_AS.items()}
NETWORKS: dict[str, type[Network]] = {network.kind: network for network in (Network, EmbeddedNetwork)}


def probe(activation: Callable[[Array], Array]) -> np.ndarray:
    return np.asarray(get_activation(activation).value(PROBE), float)


@dataclass
class OwnFunctions:
    """The functions that were given to `load`, handed out as the file asks for them."""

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


def encode(result: Fitted | Repetitions) -> schema.Model | schema.NeuralNet:
    return _model(result) if isinstance(result, Fitted) else _neuralnet(result)


def _same(node: type[Node], value: object, **others: object) -> Node:
    """The node whose fields, but for `others`, are the attributes of `value` that have their names."""
    same = {name: getattr(value, name) for name in node.__struct_fields__ if name not in others}
    return msgspec.convert(
        {schema.STORED_AS.get(k, k): v for k, v in (same | others).items()}, node, from_attributes=True
    )


def _fields(value: "DataclassInstance", without: Collection[str] = ()) -> dict[str, object]:
    return {field.name: getattr(value, field.name) for field in fields(value) if field.name not in without}


def _finite(cell: Cell) -> Cell | None:
    return None if isinstance(cell, float) and not math.isfinite(cell) else cell


def _model(fitted: Fitted) -> schema.Model:
    return schema.Model(
        design=_design(fitted.design),
        scoring=_same(schema.Scoring, fitted.scorer, family=_family(fitted.scorer.family)),
        ensemble=tuple(map(_members, fitted.ensemble)),
        is_plain=fitted.is_plain,
        training=_training(fitted.training),
        assessment=None if fitted.assessment is None else _assessment(fitted.assessment),
        fold_networks=tuple(map(_members, fitted.fold_networks)),
    )


def _neuralnet(repetitions: Repetitions) -> schema.NeuralNet:
    columns = repetitions.columns
    return _same(
        schema.NeuralNet,
        repetitions,
        design=_design(columns.design),
        preprocessor=_preprocessor(columns.preprocessor),
        output_names=columns.output_names,
        labels=columns.labels,
        network=_network(repetitions.network),
        termination=schema.Ending(*repetitions.termination),
    )


def _design(design: Design) -> schema.Design:
    encoders = tuple(schema.Registered(encoder.kind, _fields(encoder)) for encoder in design.encoders)
    return _same(schema.Design, design, encoders=encoders)


def _operations(operations: tuple[Operation, ...]) -> tuple[schema.Registered, ...]:
    return tuple(schema.Registered(operation.name, _fields(operation)) for operation in operations)


def _preprocessor(preprocessor: Preprocessor) -> schema.Preprocessor:
    features = (
        schema.Feature(feature.column, feature.names, feature.form.value, _operations(feature.operations))
        for feature in preprocessor.layout.features
    )
    return schema.Preprocessor(
        features=tuple(features),
        fill=preprocessor.fill.value,
        is_constant=preprocessor.fill.is_constant,
        factors=preprocessor.layout.products.factors,
        center=preprocessor.standardise.center,
        scale=preprocessor.standardise.scale,
        clipping=_operations(preprocessor.clipping),
        response=_same(schema.ResponseScale, preprocessor.response),
    )


def _family(family: Family) -> schema.Family:
    if isinstance(family, OnProbabilities):
        return msgspec.structs.replace(_family(family.inner), on_probabilities=True)
    if isinstance(family, Custom):
        return schema.Family(family.name, _fields(family, without=["function"]), own_function=name_of(family.function))
    return schema.Family(family.name, _fields(family))


def _activation(activation: ActivationLike) -> str | schema.OwnActivation:
    return activation if isinstance(activation, str) else schema.OwnActivation(name_of(activation), probe(activation))


def _network(net: Network) -> schema.Network:
    activation = net.activation
    is_one = isinstance(activation, str) or callable(activation)
    return schema.Network(
        kind=net.kind,
        sizes=tuple(net.sizes),
        activation=_activation(activation) if is_one else tuple(map(_activation, activation)),  # type: ignore[arg-type]
        output_activation=_activation(net.output_activation),
        family=_family(net.family),
        penalty=net.penalty,
        shortcuts=net.shortcuts,
        fields={
            _STORED_AS.get(name, name): value
            for name, value in _fields(net, without=[field.name for field in fields(Network)]).items()
        },
    )


def _members(members: Members) -> schema.Members:
    return _same(
        schema.Members, members, network=_network(members.network), preprocessor=_preprocessor(members.preprocessor)
    )


def _training(training: Training) -> schema.Training:
    candidates = {name: tuple(map(_finite, column)) for name, column in training.candidates.items()}
    return _same(schema.Training, training, candidates=candidates, termination=schema.Ending(*training.termination))


def _assessment(assessment: Assessment) -> schema.Assessment:
    def figures(table: dict[str, dict[str, float]]) -> dict[str, dict[str, float | None]]:
        return {model: {name: _finite(score) for name, score in scores.items()} for model, scores in table.items()}

    scores = figures(assessment.scores)
    return _same(schema.Assessment, assessment, scores=scores, standard_errors=figures(assessment.standard_errors))


class Decoder:
    """`fetch` gives the array of an entry in the zip."""

    def __init__(self, fetch: Callable[[str], np.ndarray], own: OwnFunctions) -> None:
        self.fetch = fetch
        self.own = own
        self.hints: dict[type, dict[str, Any]] = {}

    def decode(self, document: object) -> Fitted | Repetitions:
        saved = self.convert(document, schema.Model | schema.NeuralNet)
        return self.model(saved) if isinstance(saved, schema.Model) else self.neuralnet(saved)

    def convert(self, value: object, kind: Any) -> Any:
        """Holds a value against a type."""

        def array(kind: type, entry: object) -> object:
            return self.fetch(entry) if kind is np.ndarray and isinstance(entry, str) else entry

        return msgspec.convert(value, kind, from_attributes=True, dec_hook=array)

    def build(self, cls: type[Value], values: Mapping[str, object], **ready: object) -> Value:
        """A dataclass from `values`, which are held against the types of its fields, and from fields that are ready."""
        if cls not in self.hints:
            hints = get_type_hints(cls)
            self.hints[cls] = {field.name: hints[field.name] for field in fields(cls)}  # type: ignore[arg-type]
        types = self.hints[cls]
        if unknown := values.keys() - types.keys():
            raise ValueError(f"{cls.__name__} has no field {min(unknown)!r}")
        checked = {name: self.convert(value, types[name]) for name, value in values.items() if name not in ready}
        return cls(**checked, **ready)

    def same(self, cls: type[Value], node: schema.Node, **ready: object) -> Value:
        """The dataclass whose fields, but for those that are ready, are the node's."""
        return self.build(cls, msgspec.structs.asdict(node), **ready)

    def model(self, saved: schema.Model) -> Fitted:
        design = self.design(saved.design)
        scorer = self.same(Scorer, saved.scoring, response=design.response, family=self.family(saved.scoring.family))
        return Fitted(
            design,
            scorer,
            tuple(map(self.members, saved.ensemble)),
            saved.is_plain,
            self.training(saved.training),
            None if saved.assessment is None else self.assessment(saved.assessment),
            tuple(map(self.members, saved.fold_networks)),
        )

    def members(self, saved: schema.Members) -> Members:
        return self.same(
            Members, saved, network=self.network(saved.network), preprocessor=self.preprocessor(saved.preprocessor)
        )

    def neuralnet(self, saved: schema.NeuralNet) -> Repetitions:
        return Repetitions(
            Columns(self.design(saved.design), self.preprocessor(saved.preprocessor), saved.output_names, saved.labels),
            self.network(saved.network),
            saved.linear_output,
            saved.likelihood,
            saved.rows,
            saved.free,
            saved.starts,
            saved.points,
            Termination(*msgspec.structs.astuple(saved.termination)),
        )

    def design(self, saved: schema.Design) -> Design:
        encoders = tuple(self.build(_known(ENCODERS, one.kind), one.fields) for one in saved.encoders)
        return self.same(Design, saved, encoders=encoders)

    def operations(self, saved: tuple[schema.Registered, ...]) -> tuple[Operation, ...]:
        return tuple(self.build(_known(OPERATIONS, one.kind), one.fields) for one in saved)

    def preprocessor(self, saved: schema.Preprocessor) -> Preprocessor:
        features = tuple(
            Feature(one.column, one.names, Form(one.form), self.operations(one.operations)) for one in saved.features
        )
        return Preprocessor(
            Layout(features, Products(saved.factors)),
            Fill(saved.fill, saved.is_constant),
            Standardise(saved.center, saved.scale),
            self.operations(saved.clipping),
            self.same(ResponseScale, saved.response),
        )

    def family(self, saved: schema.Family) -> Family:
        own = {} if saved.own_function is None else {"function": self.own.loss_named(saved.own_function)}
        family = self.build(_known(FAMILIES, saved.name), saved.fields, **own)
        return for_classes(family) if saved.on_probabilities else family

    def activation(self, saved: str | schema.OwnActivation) -> ActivationLike:
        return saved if isinstance(saved, str) else self.own.activation_like(saved.name, saved.values)

    def network(self, saved: schema.Network) -> Network:
        activation = saved.activation
        return self.build(
            _known(NETWORKS, saved.kind),
            {_NAMED.get(name, name): value for name, value in saved.fields.items()},
            sizes=saved.sizes,
            activation=tuple(map(self.activation, activation))
            if isinstance(activation, tuple)
            else self.activation(activation),
            loss=self.family(saved.family),
            penalty=saved.penalty,
            shortcuts=saved.shortcuts,
            output_activation=self.activation(saved.output_activation),
        )

    def training(self, saved: schema.Training) -> Training:
        candidates = {name: tuple(map(_or_nan, column)) for name, column in saved.candidates.items()}
        return self.same(
            Training, saved, candidates=candidates, termination=Termination(*msgspec.structs.astuple(saved.termination))
        )

    def assessment(self, saved: schema.Assessment) -> Assessment:
        def figures(table: dict[str, dict[str, float | None]]) -> dict[str, dict[str, float]]:
            return {model: {name: _or_nan(score) for name, score in scores.items()} for model, scores in table.items()}

        return self.same(
            Assessment, saved, scores=figures(saved.scores), standard_errors=figures(saved.standard_errors)
        )


def _known(registry: Mapping[str, type[Value]], name: str) -> type[Value]:
    if name not in registry:
        raise ValueError(f"it holds an unknown kind, {name[:60]!r}")
    return registry[name]


def _or_nan(cell: Value | None) -> Value | float:
    return math.nan if cell is None else cell
