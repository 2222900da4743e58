"""The ways to write a gap."""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress

import numpy as np
import pandas as pd

MISSING = ("", "NA")
"""The cells that are missing in any column."""

QUOTED_NA = "NA\x01"
"""Stands for an NA in quotes, which R writes for the text and not for a gap."""

_WORDS = ("N/A", "n.a.", "NaN", "-nan", "NaT", "null", "None", "nil", "missing", "#N/A", "#NA", "<NA>", "\\N", "n.d.")
_SIGNS = ("?", ".", "..", "...", "…", "-", "--", "–", "—")
NO_VALUE = frozenset(
    spelling
    for word in (*MISSING, QUOTED_NA, *_WORDS, *_SIGNS)
    for spelling in (word, word.lower(), word.upper(), word.title())
)
"""The cells that are missing among numbers, dates and Booleans."""

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d)?)?")


def other_gaps(missing: object) -> tuple[str, ...]:
    """The `missing` setting, one value or several, as spellings."""
    if missing is None:
        return ()
    spellings = missing if isinstance(missing, Iterable) and not isinstance(missing, str) else [missing]
    return tuple(str(spelling).strip() for spelling in spellings)


def is_missing_value(values: np.ndarray, missing: Collection[str]) -> np.ndarray:
    """Which numbers or dates equal one that `missing` spells, so that -999 also covers -999.0."""
    found = np.zeros(len(values), bool)
    for spelling in missing:
        with suppress(ValueError):
            if values.dtype.kind in "iuf":
                found |= values == pd.to_numeric([spelling]).tolist()[0]
            elif values.dtype.kind == "M" and _ISO_DATE.fullmatch(spelling):
                found |= values.astype("datetime64[us]") == np.datetime64(spelling)
    return found
