"""Repetitions as R's users name and list them."""

import math

import numpy as np
import pandas as pd

from jaxnn._plumbing.arguments import is_number
from jaxnn.core.ending import Status
from jaxnn.errors import SettingError
from jaxnn.r_interface.order import to_core, weight_names
from jaxnn.results.repetitions import Repetitions


def position_of(repetitions: Repetitions, rep: int | str) -> int:
    """Where in the arrays a repetition is that users name from 1, or as "best"."""
    if isinstance(rep, str) and rep == "best":
        ending = repetitions.ending
        return int(np.where(ending.status == Status.DIVERGED, np.inf, ending.objective).argmin())
    if not is_number(rep) or rep % 1 or not 1 <= rep <= len(repetitions):
        raise SettingError(f'rep={rep!r} cannot be: repetitions count from 1 to {len(repetitions)}, or give "best".')
    return int(rep) - 1


def point_of(repetitions: Repetitions, rep: int | str) -> np.ndarray:
    """A repetition's weights in the engine's order."""
    position = position_of(repetitions, rep)
    if repetitions.ending.status[position] == Status.DIVERGED:
        raise SettingError(f'Repetition {position + 1} diverged, so it has no usable weights. Give rep="best".')
    return to_core(repetitions.network, repetitions.points[position])


def describe(repetitions: Repetitions) -> str:
    sizes = "-".join(map(str, repetitions.network.sizes))
    converged = np.count_nonzero(repetitions.ending.status == Status.CONVERGED)
    best = position_of(repetitions, "best")
    ending = repetitions.ending.take(best)
    return (
        f"neuralnet: {repetitions.columns.design.formula}\n"
        f"{sizes} network; {converged} of {len(repetitions)} repetitions converged\n"
        f"Best: repetition {best + 1}, error {ending.objective:.6g} after {ending.steps} steps"
    )


def result_matrix(repetitions: Repetitions) -> pd.DataFrame:
    ending = repetitions.ending
    error = ending.objective
    head = {"error": error, "reached.threshold": ending.largest_gradient, "steps": ending.steps}
    if repetitions.likelihood:
        count = np.count_nonzero(repetitions.free | (repetitions.starts[0] != 0))
        head |= {"aic": 2 * error + 2 * count, "bic": 2 * error + count * math.log(repetitions.rows)}
    names = weight_names(repetitions.network, repetitions.columns.input_names, repetitions.columns.output_names)
    values = np.vstack([*head.values(), repetitions.points.T])
    return pd.DataFrame(values, [*head, *names], pd.RangeIndex(1, len(repetitions) + 1, name="rep"))
