"""Numeric columns, with outliers clipped and flagged, and `Extent`, the range of any column in training."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from jaxnn.data.columns import BOUND_PATTERN, Notation, Quantities, parse_column, read_quantities, split_bounds
from jaxnn.data.levels import is_gap
from jaxnn.errors import DataError
from jaxnn.features.base import Axis, Encoder, Feature, FeatureOptions, Form, by_number
from jaxnn.ops import Apply, Clip, Fill, Operation, Standardise, run
from jaxnn.stats.moments import suits_logarithm
from jaxnn.stats.outliers import (
    OUTLIER_GAP,
    is_rounding_noise,
    quantiles_of_sorted,
    resolved_range,
    sorted_known,
    usual_range_of_sorted,
)

TYPICAL_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
MAX_TYPICAL_LEVELS = 12
FEW_VALUES = 10
LARGEST = float(np.finfo(float).max)


class Number(Encoder):
    """Numbers, also stored as text, and durations in days."""

    kind = "number"
    may_identify = True

    @classmethod
    def recognise(cls, cells: pd.Series, rows: np.ndarray, parsed: Quantities) -> Self | None:
        return cls(str(cells.name), parsed.notation) if parsed.kind in ("number", "empty") else None

    def read(self, cells: pd.Series) -> np.ndarray:
        return read_quantities(cells, "number", self.notation)

    def axes(self, values: np.ndarray) -> list[Axis]:
        return by_number(self.name, values)

    def features(self, function: str | None, values: np.ndarray, options: FeatureOptions) -> list[Feature]:
        """Outliers would flatten all other values. They are clipped, and flagged so that they still inform."""
        steps: tuple[Operation, ...] = () if function is None else (Apply(function),)
        if options.logs_sizes and function is None and (floor := _floor_of_size(values)):
            function = "log"
            steps = Clip(np.array([floor]), np.array([np.inf])), Apply(function)
        name = self.name if function is None else f"{function}({self.name})"
        (values,) = np.asarray(run(steps, values[None]))
        if is_rounding_noise(values):
            constant = Fill(np.array([np.nanmean(values)]), is_constant=np.array([True]))
            return [Feature(self.name, (name,), Form.NUMBER, (*steps, constant))]
        usual = resolved_range(values)
        if options.is_exact or not usual.has_outliers:
            return [Feature(self.name, (name,), Form.NUMBER, steps)]

        span = usual.high - usual.low
        low = usual.low - span / 2 if usual.has_outliers_below else -np.inf
        high = usual.high + span / 2 if usual.has_outliers_above else np.inf
        features = [Feature(self.name, (name,), Form.NUMBER, (*steps, Clip(np.array([low]), np.array([high]))))]
        for side, start, slope in (("below", low, -1), ("above", high, 1)):
            if np.isfinite(start):  # the flag rises from 0 at the clipping limit to 1 at the outliers
                ramp = Standardise(np.array([start]), np.array([slope * (OUTLIER_GAP - 1) * span]))
                flag = (*steps, ramp, Clip(np.zeros(1), np.ones(1)))
                features.append(Feature(self.name, (f"far_{side}({name})",), Form.BINARY, flag))
            if len(np.unique(values[slope * values > slope * start])) > 1:  # so that their own differences count too
                lowest, highest = sorted([start, slope * np.inf])
                beyond = (*steps, Clip(np.array([lowest]), np.array([highest])))
                features.append(Feature(self.name, (f"size_{side}({name})",), Form.NUMBER, beyond))
        return features


def _floor_of_size(values: np.ndarray) -> float | None:
    """What stands for zero in the logarithm of a size: half the least positive value. None if this is no size."""
    known = values[~np.isnan(values)]
    positive = known[known > 0]
    if not len(positive) or known.min() < 0 or not suits_logarithm(positive):
        return None
    return float(f"{positive.min() / 2:.1g}")  # rounded, to keep its row private


class TopCoded(Number):
    """Numbers of which some are only bounds, such as >20, 20+ or <0.5. A strict bound lies just beyond its number."""

    kind = "top_coded"

    @classmethod
    def recognise(cls, cells: pd.Series, rows: np.ndarray, parsed: Quantities) -> Self | None:
        """A few values, such as 0, 1, 2 and 3+, are left to be categories, each with its own effect."""
        if parsed.kind != "text" or isinstance(cells.dtype, pd.CategoricalDtype):
            return None
        encoder = cls.learn(cells, parsed.notation)
        return encoder if encoder is not None and cells.nunique() > FEW_VALUES else None

    @classmethod
    def learn(cls, cells: pd.Series, notation: Notation) -> Self | None:
        """The encoder, if the column holds numbers and bounds and nothing else."""
        numbers, shifts = split_bounds(cells)
        if np.isnan(shifts).all():
            return None
        try:
            parsed = parse_column(numbers, notation)
        except DataError:
            return None
        return cls(str(cells.name), parsed.notation) if parsed.kind == "number" else None

    def read(self, cells: pd.Series) -> np.ndarray:
        numbers, shifts = split_bounds(cells)
        return super().read(numbers) + np.nan_to_num(shifts)

    @property
    def unit(self) -> str:
        return "A number; for a bound such as >20 or <0.5, half a unit of its last digit further out: 20.5 or 0.45"

    @property
    def source(self) -> str:
        return f"""
            import re

            if bound := re.fullmatch({BOUND_PATTERN!r}, str(cell).strip()):
                sign, number, decimals = bound.groups("")
                return float(number) + {{">": 0.5, "<": -0.5}}.get(sign, 0) / 10 ** len(decimals)
            return float(cell)
        """


@dataclass(frozen=True)
class Extent:
    """A column's range in training, by which extrapolation is noticed. It is rounded, to keep each row private."""

    has_gaps: bool
    typical: tuple[float, ...]  # some quantiles, or the codes of the commonest levels
    ends: tuple[float, float] | None = None  # of the usual values; None for levels, and for a column with no value
    fences: tuple[float, float] | None = None  # ordinary new rows lie between them
    is_logged: bool = False  # then `ends` and `fences` are logarithms, as the network sees them

    def measured(self, values: np.ndarray) -> np.ndarray:
        """Parsed values on the scale of `ends` and `fences`."""
        return np.log(values) if self.is_logged else values

    def parsed(self, measures: np.ndarray) -> np.ndarray:
        """The inverse of `measured`."""
        return np.exp(measures) if self.is_logged else measures

    def is_far(self, values: np.ndarray) -> np.ndarray:
        if self.fences is None:
            return np.zeros(len(values), bool)
        low, high = self.fences
        measures = self.measured(values)
        return (measures < low) | (measures > high)

    def is_new_gap(self, values: np.ndarray) -> np.ndarray:
        return is_gap(values) & (not self.has_gaps)


def learn_extent(encoder: Encoder, values: np.ndarray, is_logged: bool = False) -> Extent:
    """The extent of a column's parsed training values."""
    if is_logged:
        extent = learn_extent(encoder, np.log(values))
        return replace(extent, typical=tuple(np.exp(extent.typical).tolist()), is_logged=True)
    if encoder.has_levels:
        known = values[encoder.is_known(values) & bool(encoder.levels)]  # texts have no typical values
        commonest = np.argsort(-np.bincount(known), kind="stable")[:MAX_TYPICAL_LEVELS]
        return Extent(bool(is_gap(values).any()), tuple(map(float, commonest)))

    ordered = sorted_known(values)
    has_gaps = len(ordered) < len(values)
    if not len(ordered):
        return Extent(has_gaps, ())
    ordered = usual_range_of_sorted(ordered).of_sorted(ordered)
    is_new = np.append(True, ordered[1:] > ordered[:-1])
    distinct = ordered if is_new.all() else ordered[is_new]
    low = float(distinct[0])
    high = float(distinct[-1])
    span = min(high - low, LARGEST)
    fences = (-_fence(-distinct[::-1], span), _fence(distinct, span))
    typical = quantiles_of_sorted(ordered, TYPICAL_QUANTILES)
    return Extent(
        has_gaps,
        typical=tuple(_rounded(value, span) for value in typical),
        ends=(_rounded(low, span), _rounded(high, span)),
        fences=(_rounded(fences[0], span), _rounded(fences[1], span)),
    )


def _fence(distinct: np.ndarray, span: float) -> float:
    """The upper fence: half the range beyond the maximum, less on a short side, more on a long or sparse one."""
    positions = np.ceil(np.multiply([0.25, 0.5, 0.75, 0.9, 1], len(distinct) - 1)).astype(int)
    lower, middle, upper, ninth, last = distinct[positions].tolist()
    margin = 2 * span
    if len(distinct) > FEW_VALUES:
        # Evenly spread values end where they are seen to end. Few rows may not have shown the length of a tail.
        tailedness = min(max(span / (upper - lower) - 2, 0), 1)
        side = last - middle
        margin = span * (0.5 + tailedness * min(30 / len(distinct), 1.5))
        margin = max(margin, side * ((last - ninth) / (ninth - middle)))
        margin = min(margin, side * (3.5 + 100 / len(distinct)))
    return min(last + max(margin, 1e-5 * abs(last) * (span == 0)), LARGEST)


def _rounded(value: float, span: float) -> float:
    """Rounds to about a hundredth of the range, but never to zero, where a logarithm would fail."""
    if span <= 0 or abs(value) >= LARGEST / 2:
        return value
    return round(value, 2 - math.floor(math.log10(span))) or float(f"{value:.2g}")
