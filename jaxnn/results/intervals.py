"""Conformal prediction intervals: held-out residuals' quantiles, stretched by the noise's scale at each row."""

import math
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from jaxnn.errors import SettingError
from jaxnn.results.fitted import Fitted
from jaxnn.results.noise import Noise, natural_scale, noise_features


def predict_interval(fitted: Fitted, new: Any, level: float = 0.9) -> pd.DataFrame:
    """`lower` and `upper` for each row. With several responses, each of the two has a column per response."""
    response = fitted.design.response
    if response.classes:
        raise SettingError("predict_interval needs a numeric response, but this model classifies. Use predict_proba.")
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise SettingError(f"level={level!r} cannot be: give a share between 0 and 1, such as 0.9.")
    noises = fitted.assessed("predict_interval").noise
    _require_rows(noises[0].rows if noises else 0, float(level))
    predictors = fitted.design.predictors(new)
    outputs, loss = fitted.outputs(predictors), fitted.scorer.loss
    features = noise_features(predictors, outputs)
    scales = natural_scale(outputs, loss) * np.column_stack([noise.scale(features) for noise in noises])
    multiples = np.array([_multiples(noise, float(level)) for noise in noises]).T
    bounds = np.hstack([outputs + scales * multiple for multiple in multiples])
    sides = pd.Index(["lower", "upper"])
    columns = pd.MultiIndex.from_product([sides, response.names]) if len(noises) > 1 else sides
    return pd.DataFrame(np.maximum(bounds, 0) if loss == "poisson" else bounds, predictors.index, columns)


def _rows_needed(chance: float) -> int:
    """The fewest rows whose largest is passed by a new one with at most this chance."""
    return math.ceil(1 / chance - 1 - 1e-6)


def _require_rows(rows: int, level: float) -> None:
    if rows < (needed := max(_rows_needed(1 - level), 1)):
        raise SettingError(
            f"level={level} needs {needed:,} held-out rows, but this model's intervals rest on {rows:,}. "
            f"Give a level of at most {math.floor(1e4 * rows / (rows + 1)) / 1e4}, or fit on more rows."
        )


def _multiples(noise: Noise, level: float) -> np.ndarray:
    """The ends of the interval in units of the scale. Each tail gets half of the misses, so skew is followed."""
    tail = (1 - level) / 2
    if noise.rows < _rows_needed(tail):  # too few rows to bound each tail, but enough to bound both together
        return np.abs(noise.quantiles).max() * np.array([-1, 1])
    return np.interp(math.log(tail / (1 - tail)) * np.array([1, -1]), noise.logits, noise.quantiles)
