"""Conformal prediction intervals: held-out residuals' quantiles, stretched by the noise's scale at each row."""

import math

import numpy as np
import pandas as pd

from jaxnn._plumbing.arguments import is_number, refuse
from jaxnn.encoders.design import Predictors
from jaxnn.errors import SettingError
from jaxnn.results.beyond import doubt
from jaxnn.results.fitted import Fitted
from jaxnn.results.noise import Noise, noise_features
from jaxnn.tables.frames import Table


def predict_interval(fitted: Fitted, new: Table | Predictors, level: float = 0.9) -> pd.DataFrame:
    """`lower` and `upper` for each row. With several responses, each of the two has a column per response."""
    response = fitted.design.response
    family = fitted.scorer.family
    if response.classes:
        raise SettingError("predict_interval needs a numeric response, but this model classifies. Use predict_proba.")
    if family.lacks_intervals:
        raise SettingError(f"predict_interval cannot apply: {family.lacks_intervals}.")
    if not is_number(level) or not 0 < level < 1:
        raise refuse("level", level, "a share between 0 and 1, such as 0.9")
    assessment = fitted.assessed("predict_interval")
    noises = assessment.noise
    _require_rows(noises[0].rows if noises else 0, float(level))

    predictors = new if isinstance(new, Predictors) else fitted.design.predictors(new)
    predictions = fitted.predict(predictors)
    centers = others = predictions
    # The residuals are those of the folds' networks, and say nothing of one that was refitted. As in CV+ (Barber et
    # al. 2021) they are laid around the networks that made them: what most of their intervals hold, the median's holds.
    if fitted.fold_networks and assessment.folds_cover_rows:
        centers = others = np.median(fitted.predict_by_fold(predictors), 0)
    elif fitted.fold_networks:  # no fold knows all that the model does, so the interval holds both its own and a fold's
        others = fitted.predict_by_fold(predictors)[-1]
    features = noise_features(predictors, centers)
    scales = family.noise_scale(centers) * np.column_stack([noise.scale(features) for noise in noises])
    beyond = doubt(fitted, predictors, predictions)
    multiples = np.array([_multiples(noise, float(level)) for noise in noises]).T
    lower = np.minimum(centers, others) + beyond.stretch * scales * multiples[0]
    upper = np.maximum(centers, others) + beyond.stretch * scales * multiples[1]

    lowest = [0 if noise.is_never_negative else -np.inf for noise in noises]
    bounds = np.hstack([np.maximum(lower - beyond.below, lowest), np.maximum(upper + beyond.above, lowest)])
    sides = pd.Index(["lower", "upper"])
    columns = pd.MultiIndex.from_product([sides, response.names]) if len(noises) > 1 else sides
    return pd.DataFrame(np.clip(bounds, *family.bounds), predictors.index, columns)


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
