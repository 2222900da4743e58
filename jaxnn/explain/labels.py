"""What the tables of explanations call a model's outputs and columns."""

import numpy as np
import pandas as pd

from jaxnn._plumbing.wording import listing
from jaxnn.encoders.encoder import Encoder
from jaxnn.errors import SettingError
from jaxnn.results.fitted import Fitted
from jaxnn.tables.response import Response


def subject(fitted: Fitted) -> str:
    """What an effect is on."""
    response = fitted.design.response
    if response.width > 1:
        return "probability" if response.classes else "prediction"
    if response.classes:
        return f"P({response.classes[1]})"
    return response.names[0]


def output_labels(fitted: Fitted) -> pd.Index:
    return pd.Index(fitted.design.response.output_labels, name="output")


def for_each_output(fitted: Fitted, columns: list[str]) -> pd.Index:
    """The header of a table that has these columns, or with several outputs (output, column)."""
    outputs = output_labels(fitted)
    header = pd.Index(columns, name="column")
    return pd.MultiIndex.from_product([outputs, header]) if len(outputs) > 1 else header


def lead_with_outputs(table: pd.DataFrame, fitted: Fitted) -> None:
    """If there are several, puts `output` first in a table whose rows repeat for each."""
    outputs = output_labels(fitted)
    if len(outputs) > 1:
        table.insert(0, "output", outputs.repeat(len(table) // len(outputs)))


def response_position(response: Response, name: str | None) -> int:
    """Where among the numeric responses the one called `name` is. The default is the first."""
    names = response.names
    if name is not None and name not in names:
        raise SettingError(f"response={name!r} is not a response of this model, which has {listing(names)}.")
    return 0 if name is None else names.index(name)


def lead_with(table: pd.DataFrame, encoder: Encoder, values: np.ndarray) -> None:
    """Puts a column's values first in `table`. If its name is taken, it gets a trailing underscore."""
    name = encoder.name
    while name in table:
        name += "_"
    table.insert(0, name, encoder.in_own_units(values))
