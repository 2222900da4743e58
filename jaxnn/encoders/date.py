"""Dates and times, as days since 1970."""

from typing import Self

import numpy as np
import pandas as pd

from jaxnn.encoders.encoder import Encoder
from jaxnn.tables import quantities
from jaxnn.tables.quantities import Quantities

MILLISECONDS_IN_A_DAY = 86_400_000


class Date(Encoder):
    kind = "date"
    unit = "Days since 1970-01-01 in UTC"
    source = """
        from datetime import datetime, timezone

        time = datetime.fromisoformat(str(cell))
        return time.replace(tzinfo=time.tzinfo or timezone.utc).timestamp() / 86400
    """

    @classmethod
    def recognise(cls, cells: pd.Series, rows: np.ndarray, parsed: Quantities) -> Self | None:
        return cls(str(cells.name), parsed.notation) if parsed.kind == "date" else None

    def read(self, cells: pd.Series) -> np.ndarray:
        return quantities.read(cells, "date", self.notation)

    def in_own_units(self, values: np.ndarray) -> np.ndarray:
        return np.round(values * MILLISECONDS_IN_A_DAY).astype("datetime64[ms]")

    @property
    def numbers_for_gaps(self) -> list[float]:
        return []
