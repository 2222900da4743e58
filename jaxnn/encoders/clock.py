"""Times of day, such as 18:45 or 6:45 pm, as hours since midnight."""

import datetime
import re
from typing import Self

import numpy as np
import pandas as pd

from jaxnn.encoders.axes import by_number
from jaxnn.encoders.cycles import waves
from jaxnn.encoders.encoder import Axis, Encoder, Feature, Room
from jaxnn.errors import DataError
from jaxnn.files.missing import NO_VALUE
from jaxnn.tables import quantities
from jaxnn.tables.quantities import Quantities

PATTERN = r"(\d\d?):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?\s*(?:([ap])\.?m\.?)?"
HARMONICS = 2


class Clock(Encoder):
    kind = "clock"
    unit = "Hours since midnight"

    @classmethod
    def recognise(cls, cells: pd.Series, rows: np.ndarray, parsed: Quantities) -> Self | None:
        if parsed.kind != "text" or isinstance(cells.dtype, pd.CategoricalDtype):
            return None
        encoder = cls(str(cells.name), parsed.notation)
        _, spellings = quantities.distinct(cells)
        if any(encoder._hours(cell) is None for cell in spellings):
            return None
        return encoder if encoder.is_known(encoder.read(cells)).any() else None

    def read(self, cells: pd.Series) -> np.ndarray:
        codes, spellings = quantities.distinct(cells)
        hours = [self._hours(cell) for cell in spellings]
        if None in hours:
            where = quantities.locate(cells, np.argmax(codes == hours.index(None)))
            raise DataError(f"{where}, which is not a time of day, such as 18:45. Correct the cell, or leave it empty.")
        return np.array([*hours, np.nan])[codes]

    def features(self, function: str | None, values: np.ndarray, room: Room) -> list[Feature]:
        features = super().features(function, values, room)
        if len(np.unique(values[~np.isnan(values)])) > 2:
            features.append(waves(self.name, "hour", 24, HARMONICS))
        return features

    def axes(self, values: np.ndarray) -> list[Axis]:
        return by_number(self.name, self.name, values)

    def in_own_units(self, values: np.ndarray) -> pd.Index:
        times = pd.to_datetime(np.round(values * 3600), unit="s")
        return pd.Index(times.strftime("%H:%M:%S" if (times.second > 0).any() else "%H:%M"))

    @property
    def numbers_for_gaps(self) -> list[float]:
        return []

    @property
    def source(self) -> str:
        return f"""
            import re

            hours, minutes, seconds, half = re.fullmatch({PATTERN!r}, str(cell).strip().lower()).groups()
            hours = int(hours) % 12 + 12 * (half == "p") if half else int(hours) % 24
            return hours + int(minutes) / 60 + float(seconds or 0) / 3600
        """

    def _hours(self, cell: object) -> float | None:
        """NaN for a gap, and None for a cell that is no time of day."""
        if isinstance(cell, datetime.time):
            cell = cell.replace(tzinfo=None)
        text = str(cell).strip()
        if text in NO_VALUE or text in self.notation.missing:
            return np.nan
        match = re.fullmatch(PATTERN, text.lower())
        if match is None:
            return None
        hours, minutes, seconds, half = match.groups()
        within_hour = int(minutes) / 60 + float(seconds or 0) / 3600
        if int(hours) + within_hour > 24 or (half and int(hours) > 12):
            return None
        if half:
            return int(hours) % 12 + 12 * (half == "p") + within_hour
        return int(hours) % 24 + within_hour
