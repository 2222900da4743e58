"""A plain network's weights in the user's own units: the scaling of inputs and responses is folded into them."""

from dataclasses import replace

import numpy as np
import pandas as pd

from jaxnn.fitted.record import Fitted, Wiring
from jaxnn.ops import Operation, Scale

BIAS = "(bias)"


def folds_response(fitted: Fitted) -> bool:
    """Whether the last layer can give the response itself, because no link stands between them."""
    member = fitted.ensemble.members[0]
    return not member.network.family.link and not member.preprocessor.response.is_logged


def remaining_operations(fitted: Fitted) -> tuple[Operation, ...]:
    """From the last layer of `in_own_units` to the prediction."""
    operations = fitted.ensemble.members[0].output_operations
    is_folded = folds_response(fitted) and operations and isinstance(operations[0], Scale)
    return operations[1:] if is_folded else operations


def in_own_units(fitted: Fitted, member: int | None) -> Wiring:
    """A network that takes the inputs before they are centred and scaled."""
    wiring = fitted.wiring(member)
    preprocessor = fitted.ensemble.members[0].preprocessor
    layers = [{name: np.array(array, float) for name, array in layer.items()} for layer in wiring.params]
    for layer in layers if wiring.network.shortcuts else layers[:1]:
        on_inputs = layer["w"][:, : len(preprocessor.layout)]
        on_inputs /= preprocessor.standardise.scale
        layer["b"] -= on_inputs @ preprocessor.standardise.center
    if folds_response(fitted):
        layers[-1]["w"] *= preprocessor.response.scale[:, None]
        layers[-1]["b"] = layers[-1]["b"] * preprocessor.response.scale + preprocessor.response.center
    return replace(wiring, params=tuple({**layer} for layer in layers))


def unit_names(layer: int, units: int) -> list[str]:
    """The units of a hidden layer, all counted from 1."""
    return [f"h{layer}_{unit + 1}" for unit in range(units)]


def weight_tables(fitted: Fitted, member: int | None = None) -> list[pd.DataFrame]:
    """A table for each layer: a column for each unit, and a row for the bias and for each thing that feeds it."""
    wiring = in_own_units(fitted, member)
    below = list(wiring.input_names)
    tables = []
    for depth, layer in enumerate(wiring.params, 1):
        units = unit_names(depth, len(layer["b"])) if depth < len(wiring.params) else list(wiring.output_names)
        values = np.vstack([layer["b"], layer["w"].T])
        table = pd.DataFrame(values, [BIAS, *below], pd.Index(units, name=wiring.caption))
        table.attrs["member"] = fitted.member(member)
        tables.append(table)
        below = below + units if wiring.network.shortcuts else units
    family = wiring.network.family
    if family.shared:
        shared = np.asarray(fitted.ensemble.members[fitted.member(member)].params[-1]["shared"], float)
        tables.append(pd.Series(family.describe(shared), name=family.name).to_frame())
    return tables
