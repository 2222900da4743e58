"""How a column writes its numbers and dates, where that cannot be told from one cell."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace

import pandas as pd

from jaxnn.errors import DataError


@dataclass(frozen=True)
class Conventions:
    """What the cells of a column settled. None means that they left it open."""

    decimal: str | None = None
    """The decimal mark: "." or ","."""

    grouped: bool | None = None
    """Whether the other of those two marks was seen to separate thousands."""

    order: str | None = None
    """The order of day, month and year in a date such as 01/02/03: "dmy", "mdy" or "ymd"."""

    first_year: int | None = None
    """The first of the hundred years that two digits stand for."""

    utc_offset: int | None = None
    """The minutes by which the latest time was ahead of UTC, and so is a new time that does not say."""

    def otherwise(self, fallback: "Conventions") -> "Conventions":
        """These conventions, and those of `fallback` where these are open."""
        known = {name: value for name, value in asdict(self).items() if value is not None}
        return replace(fallback, **known)


OPEN = Conventions()
"""Nothing is settled."""


def note_conventions(table: pd.DataFrame, conventions: Mapping[str, Conventions]) -> None:
    """Lets a table carry what its file settled, so that a model fitted on it reads later files alike."""
    settled = {name: asdict(one) for name, one in conventions.items() if one != OPEN}
    if settled:  # as one text, since pandas copies a table's attributes to each column that is taken from it
        table.attrs["jaxnn"] = json.dumps(settled)


def conventions_of(table: pd.DataFrame) -> dict[str, Conventions]:
    return {name: Conventions(**fields) for name, fields in json.loads(table.attrs.get("jaxnn", "{}")).items()}


class AmbiguousCell(DataError):
    """A cell has two readings, and the rest of its column does not decide."""

    def __init__(self, message: str, cell: str = "") -> None:
        super().__init__(message)
        self.cell = cell
