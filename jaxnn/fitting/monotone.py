"""`monotone=`: from the columns that the user names to the directions of a network's inputs."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from jaxnn.core.monotone import MonotoneNetwork
from jaxnn.core.network import Network
from jaxnn.encoders.design import Design, Predictors
from jaxnn.encoders.encoder import Encoder, Feature
from jaxnn.encoders.grade import Grade
from jaxnn.encoders.layout import Layout
from jaxnn.errors import SettingError
from jaxnn.tables.levels import find_levels, has_order


def with_directions(design: Design, table: pd.DataFrame, monotone: Mapping[str, int]) -> Design:
    response = design.response
    if response.width > 1 and response.form is None:
        raise SettingError(
            "monotone needs a prediction that can rise: one number, two classes, ordered(grade) or Surv(time, event). "
            f"This model has {response.width} {'classes' if response.classes else 'responses'}."
        )
    directions = {design.encoder(name).name: direction for name, direction in monotone.items()}
    encoders = [
        _directed(encoder, directions[encoder.name], design, table) if directions.get(encoder.name) else encoder
        for encoder in design.encoders
    ]
    return replace(design, encoders=tuple(encoders))


def _directed(encoder: Encoder, direction: int, design: Design, table: pd.DataFrame) -> Encoder:
    name = encoder.name
    if any(offset.name == name for offset in design.offsets):
        raise SettingError(f"monotone names {name!r}, which is an offset. Its effect is fixed, so leave it out.")
    if any(len(term) > 1 and name in [variable.name for variable in term] for term in design.terms):
        raise SettingError(
            f"monotone names {name!r}, but the formula multiplies it by another column, which can turn it round. "
            "Write + for * or :, since hidden layers find interactions themselves."
        )
    if not encoder.has_levels:
        return replace(encoder, direction=direction)
    cells = table[name]
    levels: tuple = (False, True)
    if not encoder.is_boolean:
        if not has_order(cells):
            raise SettingError(
                f"monotone names {name!r}, whose levels have no order. Use it as a number, or make the column "
                "pd.Categorical(values, categories=[lowest, ..., highest], ordered=True)."
            )
        # A level that no row has keeps its place in the order.
        declared = pd.Series(pd.Categorical(cells.cat.categories, dtype=cells.dtype), name=name)
        _, levels = find_levels(declared, encoder.notation.missing)
    return Grade(name, encoder.notation, levels, direction=direction)


def constrained(net: Network, layout: Layout, predictors: Predictors) -> Network:
    """The network that trains in place of `net`. The same one if no column is monotone."""
    if not predictors.design.is_monotone:
        return net
    of_parts = np.concatenate([_directions(feature, predictors) for feature in layout.features])
    of_inputs = net.family.direction * of_parts[layout.products.factors[:, 0]]
    return MonotoneNetwork.of(net, tuple(of_inputs.tolist()))


def _directions(feature: Feature, predictors: Predictors) -> np.ndarray:
    """A directed column's features each move one way, or, like the flag of a gap, not at all."""
    encoder = predictors.design.encoder(feature.column)
    values = predictors.column(feature.column)
    known = values[encoder.is_known(values)]
    if not encoder.direction or not len(known):
        return np.zeros(len(feature.names), int)
    lowest, highest = feature(np.array([known.min(), known.max()])).T
    return encoder.direction * np.sign(highest - lowest).astype(int)
