"""How a cell becomes a level, as tables that ONNX and the equation both follow.

The exports cannot call the column's encoder. So each class of spellings that may name a level is put to the encoder
once, and its answer is tabulated. A cell that the tables cannot settle is refused, and never guessed.
"""

import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np
import pandas as pd

from jaxnn.data.levels import UNSEEN, trimmed
from jaxnn.errors import DataError
from jaxnn.features.base import Encoder
from jaxnn.io.conventions import MISSING, fold_case
from jaxnn.io.dates import time_of

Key = TypeVar("Key")

REFUSED = -3  # a code beside `GAP` and `UNSEEN`

# These patterns mean the same to Python's re and to ONNX's RE2.
_DIGITS = r"\d+(?:\.0)?"
_NUMBER = r"[-+]?[\d_]*\.?\d[\d_]*\.?(?:[eE][-+]?\d+)?"
_ISO_TIME = r"\d{4}-\d\d(?:-\d\d(?:[T ]\d\d:\d\d(?::\d\d)?)?)?"


@dataclass(frozen=True)
class LevelTables:
    """The code of a cell, without its outer spaces, is in the first of `texts`, `folded` and `digits` that has it.

    A cell that is in none is refused if it matches `doubtful` and not `covered`. Otherwise it is an unseen level.
    """

    encoder: Encoder

    @cached_property
    def texts(self) -> dict[str, int]:
        """By the exact text: levels, gaps, and the ISO spellings of levels that are dates."""
        isos = [text for time in self._times for text in _iso_spellings(time)]
        return self._ask({text: text for text in (*self._levels, *MISSING, *self.encoder.notation.missing, *isos)})

    @cached_property
    def folded(self) -> dict[str, int]:
        """By `fold_case` of the text. The encoder is asked about a spelling that `texts` does not settle."""
        examples = {}
        for key in map(fold_case, (*self._levels, "true", "false")):
            for text in (key, key.upper(), key.title(), key.title().swapcase(), unicodedata.normalize("NFD", key)):
                if text not in self.texts and fold_case(text) == key:
                    examples[key] = text
        return self._ask(examples)

    @cached_property
    def digits(self) -> dict[int, int]:
        """By the value of a text such as 7, 007 or 7.0, since a code may have lost its leading zeros."""
        zeros = "0" * (1 + max((len(text) for text in self.texts if text.isdecimal()), default=0))
        values = [0, 1, *(int(text) for text in self._levels if text.isdecimal())]
        return self._ask({value: f"{zeros}{value}" for value in values})

    @cached_property
    def numbers(self) -> dict[float, int]:
        """By the value of a cell that is a number, and not text. One that may be either of two levels is refused."""
        values: list[float] = [0, 1, *self.encoder.numbers_for_gaps]
        for text in self._levels:
            with suppress(ValueError):
                values.append(int(text) if text.isdecimal() else float(text))
        return self._ask({value: value for value in values if abs(value) < np.inf})

    @property
    def doubtful(self) -> str:
        """A pattern, perhaps empty, of the texts that may be some level's date or number in another notation."""
        if self._times:
            return r".*\d.*"
        return "" if all(isinstance(level, str) for level in self.encoder.levels) else _NUMBER

    @property
    def covered(self) -> str:
        """The pattern of those notations that the tables hold in full."""
        return _ISO_TIME if self._times else _DIGITS

    @cached_property
    def _levels(self) -> list[str]:
        return list(map(trimmed, self.encoder.levels))

    @cached_property
    def _times(self) -> list[np.datetime64]:
        return [time for time in map(time_of, self._levels) if time is not None and not np.isnat(time)]

    def _ask(self, examples: Mapping[Key, object]) -> dict[Key, int]:
        """The encoder's code for each key's example. Unseen ones are left out."""
        try:
            codes = self.encoder.read(pd.Series(list(examples.values()), dtype=object)).tolist()
        except DataError:
            if len(examples) == 1:
                return dict.fromkeys(examples, REFUSED)
            return {key: code for one in examples for key, code in self._ask({one: examples[one]}).items()}
        return {key: code for key, code in zip(examples, codes, strict=True) if code != UNSEEN}


def _iso_spellings(time: np.datetime64) -> list[str]:
    texts = [str(time.astype(f"datetime64[{unit}]")) for unit in "MDms"]
    return [text.replace("T", separator) for text in texts if np.datetime64(text) == time for separator in "T "]
