"""A column whose text has been read."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from pandas.api.extensions import ExtensionArray

from jaxnn.files.conventions import OPEN, Conventions
from jaxnn.files.zones import in_zone

Array: TypeAlias = np.ndarray | ExtensionArray


@dataclass(frozen=True, eq=False)
class Parsed:
    """A typed column and what it `settled`. It is `assumed` if its decimal mark or order of dates had no proof."""

    values: Array
    settled: Conventions = OPEN
    assumed: bool = False
    zone: str | None = None  # of times that were written with offsets; their `values` are in UTC

    @property
    def column(self) -> Array:
        """The values as a table holds them."""
        return self.values if self.zone is None else in_zone(self.values, self.zone).array
