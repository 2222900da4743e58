"""Repetitions as R's users name and list them."""

import math

import numpy as np
import pandas as pd

from jaxnn._plumbing.arguments import is_number
from jaxnn.core.ending import Status
from jaxnn.errors import SettingError
from jaxnn.r_interface.order import to_core, weight_names
from jaxnn.results.repetitions import Repetitions


def position_of(state: Repetitions, rep: int | str) -> int:
    """Where in the arrays a repetition is that users name from 1, or as "best"."""
    if isinstance(rep, str) and rep == "best":
        return int(np.where(state.ending.status == Status.DIVERGED, np.inf, state.ending.objective).argmin())
    if not is_number(rep) or rep % 1 or not 1 <= rep <= len(state):
        raise SettingError(f'rep={rep!r} cannot be: repetitions count from 1 to {len(state)}, or give "best".')
    return int(rep) - 1


def point_of(state: Repetitions, rep: int | str) -> np.ndarray:
    """A repetition's weights in the engine's order."""
    position = position_of(state, rep)
    if state.ending.status[position] == Status.DIVERGED:
        raise SettingError(f'Repetition {position + 1} diverged, so it has no usable weights. Give rep="best".')
    return to_core(state.network, state.points[position])


def result_matrix(state: Repetitions) -> pd.DataFrame:
    error = state.ending.objective
    head = {"error": error, "reached.threshold": state.ending.largest_gradient, "steps": state.ending.steps}
    if state.likelihood:
        count = np.count_nonzero(state.free | (state.starts[0] != 0))
        head |= {"aic": 2 * error + 2 * count, "bic": 2 * error + count * math.log(state.rows)}
    names = weight_names(state.network, state.columns.input_names, state.columns.output_names)
    values = np.vstack([*head.values(), state.points.T])
    return pd.DataFrame(values, [*head, *names], pd.RangeIndex(1, len(state) + 1, name="rep"))
