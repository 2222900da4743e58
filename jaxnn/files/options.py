"""What a user may say about a file."""

from collections.abc import Iterable
from dataclasses import dataclass

import pandas as pd

from jaxnn.errors import SettingError
from jaxnn.files.missing import other_gaps

Missing = str | float | Iterable[str | float] | None


@dataclass(frozen=True)
class ReadOptions:
    """What to assume about a file where its content does not tell. See `read_table`."""

    sheet: str | int | None = None
    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    dayfirst: bool | None = None
    yearfirst: bool | None = None
    missing: Missing = None
    header: bool | None = None

    def __post_init__(self) -> None:
        for setting in ("decimal", "delimiter", "encoding"):
            value = getattr(self, setting)
            if not isinstance(value, str | None):
                raise SettingError(f"{setting} must be text, not {value!r}.")
        for setting in ("dayfirst", "yearfirst", "header"):
            value = getattr(self, setting)
            if not pd.api.types.is_scalar(value) or value not in (None, True, False):
                raise SettingError(f"{setting} must be True or False, not {value!r}.")
        if self.decimal not in (None, ".", ","):
            raise SettingError(f'decimal must be "." or ",", not {self.decimal!r}.')
        if self.yearfirst and self.dayfirst:
            raise SettingError("yearfirst=True and dayfirst=True contradict each other. Leave one out.")
        delimiter = self.delimiter_character
        if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
            raise SettingError(f'delimiter must be one character, such as ";", or "tab", not {delimiter!r}.')
        object.__setattr__(self, "missing", self.missing_spellings)  # an iterator can be read only once

    @property
    def delimiter_character(self) -> str | None:
        """The delimiter itself, where it was given by name."""
        return "\t" if self.delimiter in ("tab", "\\t") else self.delimiter

    @property
    def order(self) -> str | None:
        """The order of day, month and year that was asked for."""
        if self.yearfirst:
            return "ymd"
        if self.dayfirst is None:
            return None
        return "dmy" if self.dayfirst else "mdy"

    @property
    def missing_spellings(self) -> tuple[str, ...]:
        """`missing` as text."""
        return other_gaps(self.missing)
