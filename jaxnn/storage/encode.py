"""A result in the terms of the schema."""

import math
from collections.abc import Collection
from dataclasses import fields
from typing import TYPE_CHECKING, TypeVar

import msgspec

from jaxnn._plumbing.wording import name_of
from jaxnn.core.activations import ActivationLike
from jaxnn.core.network import Network
from jaxnn.encoders.design import Design
from jaxnn.encoders.encoding import Encoding
from jaxnn.families import Family
from jaxnn.families.classes import OnProbabilities
from jaxnn.families.own import Own
from jaxnn.results.assessment import Assessment
from jaxnn.results.ensemble import Members
from jaxnn.results.fitted import Fitted
from jaxnn.results.repetitions import Repetitions
from jaxnn.results.training import Training
from jaxnn.storage import schema
from jaxnn.storage.functions import probe
from jaxnn.tables.operations import Operation

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Node = TypeVar("Node", bound=schema.Node)
Cell = TypeVar("Cell")


def encode(result: Fitted | Repetitions) -> schema.Model | schema.NeuralNet:
    return _model(result) if isinstance(result, Fitted) else _neuralnet(result)


def _same(node: type[Node], value: object, **others: object) -> Node:
    """The node whose fields, but for `others`, are the attributes of `value` that have their names."""
    same = {name: getattr(value, name) for name in node.__struct_fields__ if name not in others}
    return msgspec.convert(same | others, node, from_attributes=True)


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
        encoding=_encoding(columns.encoding),
        output_names=columns.output_names,
        labels=columns.labels,
        network=_network(repetitions.network),
        ending=schema.Ending(*repetitions.ending),
    )


def _design(design: Design) -> schema.Design:
    encoders = tuple(schema.Registered(encoder.kind, _fields(encoder)) for encoder in design.encoders)
    return _same(schema.Design, design, encoders=encoders)


def _operations(operations: tuple[Operation, ...]) -> tuple[schema.Registered, ...]:
    return tuple(schema.Registered(operation.name, _fields(operation)) for operation in operations)


def _encoding(encoding: Encoding) -> schema.Encoding:
    features = (
        schema.Feature(feature.column, feature.names, feature.form.value, _operations(feature.operations))
        for feature in encoding.layout.features
    )
    return schema.Encoding(
        features=tuple(features),
        fill=encoding.fill.value,
        is_constant=encoding.fill.is_constant,
        factors=encoding.layout.products.factors,
        center=encoding.standardise.center,
        scale=encoding.standardise.scale,
        taming=_operations(encoding.taming),
        response=_same(schema.ResponseScale, encoding.response),
    )


def _family(family: Family) -> schema.Family:
    if isinstance(family, OnProbabilities):
        return msgspec.structs.replace(_family(family.inner), on_probabilities=True)
    if isinstance(family, Own):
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
        fields=_fields(net, without=[field.name for field in fields(Network)]),
    )


def _members(members: Members) -> schema.Members:
    return _same(schema.Members, members, network=_network(members.network), encoding=_encoding(members.encoding))


def _training(training: Training) -> schema.Training:
    candidates = {name: tuple(map(_finite, column)) for name, column in training.candidates.items()}
    return _same(schema.Training, training, candidates=candidates, ending=schema.Ending(*training.ending))


def _assessment(assessment: Assessment) -> schema.Assessment:
    def figures(table: dict[str, dict[str, float]]) -> dict[str, dict[str, float | None]]:
        return {model: {name: _finite(score) for name, score in scores.items()} for model, scores in table.items()}

    scores = figures(assessment.scores)
    return _same(schema.Assessment, assessment, scores=scores, standard_errors=figures(assessment.standard_errors))
