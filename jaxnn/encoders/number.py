"""Numbers, also stored as text, and durations in days."""

from typing import Self

import numpy as np
import pandas as pd

from jaxnn.encoders.axes import by_number
from jaxnn.encoders.encoder import Axis, Encoder, Feature, Form, Room
from jaxnn.tables import quantities
from jaxnn.tables.operations import Apply, Clip, Fill, Operation, Standardise, run
from jaxnn.tables.quantities import Quantities
from jaxnn.tables.screening import WILD_GAP, is_rounding_noise, resolved_range


class Number(Encoder):
    kind = "number"
    may_identify = True

    @classmethod
    def recognise(cls, cells: pd.Series, rows: np.ndarray, parsed: Quantities) -> Self | None:
        return cls(str(cells.name), parsed.notation) if parsed.kind in ("number", "empty") else None

    def read(self, cells: pd.Series) -> np.ndarray:
        return quantities.read(cells, "number", self.notation)

    def axes(self, values: np.ndarray) -> list[Axis]:
        return by_number(self.name, self.name, values)

    def features(self, function: str | None, values: np.ndarray, room: Room) -> list[Feature]:
        """Wild values would flatten all the others. They are cut off, and flagged so that they can still tell."""
        name = self.name if function is None else f"{function}({self.name})"
        steps: tuple[Operation, ...] = () if function is None else (Apply(function),)
        (values,) = np.asarray(run(steps, values[None]))
        if is_rounding_noise(values):
            constant = Fill(np.array([np.nanmean(values)]), is_constant=np.array([True]))
            return [Feature(self.name, (name,), Form.NUMBER, (*steps, constant))]
        usual = resolved_range(values)
        if room.is_exact or not usual.has_wild:
            return [Feature(self.name, (name,), Form.NUMBER, steps)]

        span = usual.high - usual.low
        low = usual.low - span / 2 if usual.has_wild_below else -np.inf
        high = usual.high + span / 2 if usual.has_wild_above else np.inf
        features = [Feature(self.name, (name,), Form.NUMBER, (*steps, Clip(np.array([low]), np.array([high]))))]
        for side, start, slope in (("below", low, -1), ("above", high, 1)):
            if np.isfinite(start):  # the flag rises from 0 at the cut to 1 at the wild values
                ramp = Standardise(np.array([start]), np.array([slope * (WILD_GAP - 1) * span]))
                flag = (*steps, ramp, Clip(np.zeros(1), np.ones(1)))
                features.append(Feature(self.name, (f"far_{side}({name})",), Form.INDICATOR, flag))
            if len(np.unique(values[slope * values > slope * start])) > 1:  # so that their own differences count too
                lowest, highest = sorted([start, slope * np.inf])
                beyond = (*steps, Clip(np.array([lowest]), np.array([highest])))
                features.append(Feature(self.name, (f"size_{side}({name})",), Form.NUMBER, beyond))
        return features
