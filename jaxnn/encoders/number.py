"""Numbers, also stored as text, and durations in days."""

from typing import Self

import numpy as np
import pandas as pd

from jaxnn.encoders.encoder import Encoder, Feature, Form, Room
from jaxnn.tables import quantities
from jaxnn.tables.operations import Apply
from jaxnn.tables.quantities import Quantities


class Number(Encoder):
    kind = "number"
    may_identify = True

    @classmethod
    def recognise(cls, cells: pd.Series, rows: np.ndarray, parsed: Quantities) -> Self | None:
        return cls(str(cells.name), parsed.notation) if parsed.kind in ("number", "empty") else None

    def read(self, cells: pd.Series) -> np.ndarray:
        return quantities.read(cells, "number", self.notation)

    def features(self, function: str | None, values: np.ndarray, room: Room) -> list[Feature]:
        if function is None:
            return super().features(function, values, room)
        return [Feature(self.name, (f"{function}({self.name})",), Form.NUMBER, (Apply(function),))]
