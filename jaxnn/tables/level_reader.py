"""New cells as the levels that training found, however they were typed or stored."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
import pandas as pd

from jaxnn._plumbing.wording import listing
from jaxnn.errors import DataError
from jaxnn.files.dates import time_of
from jaxnn.files.missing import MISSING
from jaxnn.files.names import fold_case
from jaxnn.tables.levels import GAP, UNSEEN, Label, labels_of, spelling, trimmed
from jaxnn.tables.quantities import locate

_DIGITS = re.compile(r"\d+(\.0)?")


class LevelReader:
    """Reads cells as known `levels`.

    A label that is not spelled like a level is still that level if it resembles no other: by case and outer spaces,
    or as the same number or date in another type.
    """

    def __init__(self, levels: Sequence[Label], missing: tuple[str, ...]) -> None:
        self.levels = levels
        self.gaps = {*MISSING, *missing}
        self.by_spelling = {spelling(level): code for code, level in enumerate(levels)}
        self.by_trimmed = {text.strip(): code for text, code in self.by_spelling.items()}

    def read(self, cells: pd.Series) -> np.ndarray:
        """Each row's position among the levels, or `GAP` or `UNSEEN`."""
        codes, labels = labels_of(cells)
        for position, label in enumerate(labels):
            if len(texts := self._texts_that_become(label)) > 1:
                raise DataError(
                    f"{locate(cells, np.argmax(codes == position))}, a number, which may be the level "
                    f"{listing(texts, 'or')}. Give the column as text, or give the path of its file."
                )
        return np.array([*map(self.code, labels), GAP], np.int32)[codes]

    def code(self, label: Label) -> int:
        """The same for one label."""
        if (text := spelling(label)) in self.by_spelling:
            return self.by_spelling[text]
        if (text := trimmed(label)) in self.by_trimmed:
            return self.by_trimmed[text]
        if text in self.gaps:
            return GAP
        matches = {*self._same_numbers(label), *self._by_folded.get(fold_case(text), ())}
        if not matches and (time := time_of(text)) is not None:  # a file of few rows makes a month of the range 2001-05
            matches = set(np.flatnonzero(self._times == time).tolist())
        return matches.pop() if len(matches) == 1 else UNSEEN

    def _same_numbers(self, label: Label) -> list[int]:
        """The codes of the levels that are the same number. Of two texts, 1.10 is not 1.1, but 7 may have been 007."""
        codes = self._by_number.get(_number(label), [])
        if not isinstance(label, str):
            return codes
        may_have_lost_zeros = bool(_DIGITS.fullmatch(label.strip()))

        def is_same(level: Label) -> bool:
            return not isinstance(level, str) or (may_have_lost_zeros and level.strip().isdecimal())

        return [code for code in codes if is_same(self.levels[code])]

    def _texts_that_become(self, label: Label) -> list[Label]:
        """The levels that become this number if their text is read as one."""
        if isinstance(label, str | bool):
            return []
        levels = [self.levels[code] for code in self._by_number.get(label, ())]
        return levels if all(isinstance(level, str) for level in levels) else []

    @cached_property
    def _by_folded(self) -> dict[str, list[int]]:
        codes = defaultdict(list)
        for code, level in enumerate(self.levels):
            codes[fold_case(spelling(level))].append(code)
        return codes

    @cached_property
    def _times(self) -> np.ndarray:
        """NaT for a level that is no date."""
        return np.array([time_of(spelling(level)) for level in self.levels], "datetime64[us]")

    @cached_property
    def _by_number(self) -> dict[float | None, list[int]]:
        codes: dict[float | None, list[int]] = defaultdict(list)
        for code, level in enumerate(self.levels):
            if (number := _number(level)) is not None:
                codes[number].append(code)
        return codes


def _number(label: Label) -> float | None:
    text = trimmed(label).lower()
    if text in ("true", "false"):
        return float(text == "true")
    with suppress(ValueError):
        return int(text) if text.isdecimal() else float(text)  # a float would merge long codes
    return None
