"""All that a call has learned, as one immutable value without the training rows."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxnn.core import Network, Status
from jaxnn.errors import SettingError
from jaxnn.r_interface.arguments import is_number
from jaxnn.r_interface.columns import Columns
from jaxnn.r_interface.order import to_core, weight_names


@dataclass(frozen=True, eq=False)
class Repetitions:
    """The arrays from `starts` on have the repetitions first. Weights are in R's order, the excluded ones included."""

    columns: Columns
    network: Network
    linear_output: bool
    likelihood: bool
    rows: int  # how many it was trained on
    free: np.ndarray  # Boolean per weight: whether it was trained
    starts: np.ndarray
    weights: np.ndarray
    error: np.ndarray
    reached_threshold: np.ndarray
    steps: np.ndarray
    status: np.ndarray

    def __len__(self) -> int:
        return len(self.weights)

    def position(self, rep: Any) -> int:
        """Where in the arrays a repetition is that users name from 1, or as "best"."""
        if isinstance(rep, str) and rep == "best":
            return int(np.where(self.status == Status.DIVERGED, np.inf, self.error).argmin())
        if not is_number(rep) or rep % 1 or not 1 <= rep <= len(self):
            raise SettingError(f'rep={rep!r} cannot be: repetitions count from 1 to {len(self)}, or give "best".')
        return int(rep) - 1

    def point(self, rep: Any) -> np.ndarray:
        """A repetition's weights in the engine's order."""
        position = self.position(rep)
        if self.status[position] == Status.DIVERGED:
            raise SettingError(f'Repetition {position + 1} diverged, so it has no usable weights. Give rep="best".')
        return to_core(self.network, self.weights[position])

    def table(self) -> pd.DataFrame:
        """R's `result.matrix`."""
        head = {"error": self.error, "reached.threshold": self.reached_threshold, "steps": self.steps}
        if self.likelihood:
            count = np.count_nonzero(self.free | (self.starts[0] != 0))
            head |= {"aic": 2 * self.error + 2 * count, "bic": 2 * self.error + count * math.log(self.rows)}
        names = weight_names(self.network, self.columns.input_names, self.columns.output_names)
        values = np.vstack([*head.values(), self.weights.T])
        return pd.DataFrame(values, [*head, *names], pd.RangeIndex(1, len(self) + 1, name="rep"))
