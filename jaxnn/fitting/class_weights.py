"""`class_weight=`: how much each class counts in the loss."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from jaxnn._plumbing.arguments import is_number, refuse
from jaxnn.encoders.cases import Cases
from jaxnn.errors import SettingError
from jaxnn.fitting.response import class_positions
from jaxnn.tables.response import Response


def read_class_weight(given: object, response: Response) -> str | np.ndarray | None:
    if given is None:
        return None
    if not response.classes:
        raise SettingError("class_weight cannot apply to a regression. To weight rows, use weights.")
    if isinstance(given, str) and given == "balanced":
        return given
    if isinstance(given, pd.Series):
        given = given.to_dict()
    if not isinstance(given, Mapping) or not all(is_number(weight) and weight >= 0 for weight in given.values()):
        raise refuse("class_weight", given, '"balanced", or a mapping from classes to numbers that are zero or more')
    weights = np.ones(len(response.classes))
    weights[class_positions("class_weight", list(given), response)] = list(given.values())
    return weights


def class_weights(class_weight: str | np.ndarray, cases: Cases) -> np.ndarray:
    """A weight for each class, scaled so that the rows weigh as much in all as without them."""
    response = cases.design.response
    totals = np.bincount(response.codes(cases.y), cases.weights, len(response.classes))
    each = 1 / np.where(totals > 0, totals, np.inf) if isinstance(class_weight, str) else class_weight
    return each * totals.sum() / (each @ totals or 1)
