"""Ordered categories, as a step for each level after the first. `monotone` gives all steps one sign."""

from typing import Self

import numpy as np
import pandas as pd

from jaxnn.encoders.category import Category
from jaxnn.encoders.encoder import Adapted, Encoder, Evidence, Feature, Form, Room
from jaxnn.tables.levels import spelling
from jaxnn.tables.operations import Lookup
from jaxnn.tables.quantities import Quantities


class Grade(Category):
    kind = "grade"

    @classmethod
    def recognise(cls, cells: pd.Series, rows: np.ndarray, parsed: Quantities) -> Self | None:  # type: ignore[override]
        """Only `monotone` asks for one. Left to themselves, levels are free to have any effect."""
        return None

    def features(self, function: str | None, values: np.ndarray, room: Room) -> list[Feature]:
        names = tuple(f"{self.name}[>={spelling(level)}]" for level in self.levels[1:])
        steps = np.tri(self._codes, len(names), -1)
        steps[len(self.levels) :] = np.nan
        return [Feature(self.name, names, Form.INDICATOR, (Lookup(steps),))]

    def adapt(self, feature: Feature, evidence: Evidence) -> Adapted:
        """A level that the fold lacks still lies between its neighbours."""
        return Encoder.adapt(self, feature, evidence)
