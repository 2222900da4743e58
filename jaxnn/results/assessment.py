"""What the held-out predictions say."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from jaxnn.results.diagnostics import Diagnostics
from jaxnn.results.misfit import Misfit
from jaxnn.results.noise import Noise


@dataclass(frozen=True, eq=False)
class Assessment:
    """In aggregate. Scores are keyed by model: "network", "linear", "constant"."""

    folds: int
    metric: str
    scores: dict[str, dict[str, float]]
    standard_errors: dict[str, dict[str, float]]
    no_better_than: tuple[str, ...]  # the baselines that the network fails to beat by a standard error
    diagnostics: Diagnostics
    noise: tuple[Noise, ...]  # for each numeric response
    trained_share: float  # of the rows, in a fold on average
    folds_cover_rows: bool  # whether every row trains in some fold, so that the folds' networks are not out of date
    calibration: np.ndarray | None = None  # the family's own
    misfit: Misfit | None = None  # None for a linear model, a survival model, and a file from jaxnn 0.1


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Each training row's held-out outputs, NaN if it was never held out. These are rows, so they are never saved."""

    index: pd.Index
    outputs: np.ndarray
    y: np.ndarray
    weights: np.ndarray
