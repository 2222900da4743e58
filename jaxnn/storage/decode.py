"""A result from the terms of the schema. It can build only what is registered, and runs nothing from the file."""

import math
from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any, TypeVar, get_type_hints

import msgspec
import numpy as np

from jaxnn.core.activations import ActivationLike
from jaxnn.core.embedding import EmbeddedNetwork
from jaxnn.core.ending import Ending
from jaxnn.core.network import Network
from jaxnn.encoders import ENCODERS
from jaxnn.encoders.design import Design
from jaxnn.encoders.encoder import Feature, Form
from jaxnn.encoders.encoding import Encoding, ResponseScale
from jaxnn.encoders.layout import Layout
from jaxnn.families import FAMILIES, Family, for_classes
from jaxnn.results.assessment import Assessment
from jaxnn.results.ensemble import Members
from jaxnn.results.fitted import Fitted
from jaxnn.results.repetitions import Columns, Repetitions
from jaxnn.results.scorer import Scorer
from jaxnn.results.training import Training
from jaxnn.storage import schema
from jaxnn.storage.functions import OwnFunctions
from jaxnn.tables.operations import OPERATIONS, Fill, Operation, Products, Standardise

Value = TypeVar("Value")
NETWORKS: dict[str, type[Network]] = {network.kind: network for network in (Network, EmbeddedNetwork)}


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
        return self.same(Members, saved, network=self.network(saved.network), encoding=self.encoding(saved.encoding))

    def neuralnet(self, saved: schema.NeuralNet) -> Repetitions:
        return Repetitions(
            Columns(self.design(saved.design), self.encoding(saved.encoding), saved.output_names, saved.labels),
            self.network(saved.network),
            saved.linear_output,
            saved.likelihood,
            saved.rows,
            saved.free,
            saved.starts,
            saved.points,
            Ending(*msgspec.structs.astuple(saved.ending)),
        )

    def design(self, saved: schema.Design) -> Design:
        encoders = tuple(self.build(_known(ENCODERS, one.kind), one.fields) for one in saved.encoders)
        return self.same(Design, saved, encoders=encoders)

    def operations(self, saved: tuple[schema.Registered, ...]) -> tuple[Operation, ...]:
        return tuple(self.build(_known(OPERATIONS, one.kind), one.fields) for one in saved)

    def encoding(self, saved: schema.Encoding) -> Encoding:
        features = tuple(
            Feature(one.column, one.names, Form(one.form), self.operations(one.operations)) for one in saved.features
        )
        return Encoding(
            Layout(features, Products(saved.factors)),
            Fill(saved.fill, saved.is_constant),
            Standardise(saved.center, saved.scale),
            self.operations(saved.taming),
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
            saved.fields,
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
        return self.same(Training, saved, candidates=candidates, ending=Ending(*msgspec.structs.astuple(saved.ending)))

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
