"""The levels of a categorical column: finding them in training, and matching new cells to them across types."""

import datetime
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cached_property
from typing import cast

import numpy as np
import pandas as pd

from jaxnn._utils.messages import listing
from jaxnn.data.columns import distinct, infinite_value, locate
from jaxnn.errors import DataError
from jaxnn.io.conventions import MISSING, are_two_letter_codes, fold_case
from jaxnn.io.dates import time_of

Label = str | int | float | bool

# The codes of cells without a level. They index two extra rows at the end of a table that has one for each level.
GAP = -1
UNSEEN = -2

_DIGITS = re.compile(r"\d+(\.0)?")


def spelling(label: Label) -> str:
    """A level as text. Levels with one spelling, such as 1, 1.0 and "1", are one level."""
    return str(int(label)) if isinstance(label, float) and label.is_integer() else str(label)


def trimmed(label: Label) -> str:
    """A level as text, without outer spaces."""
    return spelling(label).strip()


def is_gap(values: np.ndarray) -> np.ndarray:
    """Which of a column's parsed values, numbers or codes, are missing."""
    return np.isnan(values) if values.dtype.kind == "f" else values == GAP


def find_levels(cells: pd.Series, missing: tuple[str, ...]) -> tuple[np.ndarray, tuple[Label, ...]]:
    """Each row's code, and the levels that occur: in a categorical's own order, and otherwise sorted."""
    codes, labels = labels_of(cells)
    if isinstance(cells.dtype, pd.CategoricalDtype):
        declared = cells.cat.remove_unused_categories().cat.categories
        levels = _deduplicated(map(_as_label, declared))
        gaps = {"", *missing}  # a declared category NA is a name
    else:
        levels = sorted(_deduplicated(sorted(labels, key=_sort_key)), key=_sort_key)
        gaps = {*MISSING, *missing}
    if "NA" not in missing and are_two_letter_codes(map(trimmed, labels)):
        gaps.discard("NA")  # North America, Namibia or Naples
    levels = [level for level in levels if trimmed(level) not in gaps]

    positions = {trimmed(level): position for position, level in enumerate(levels)}
    of_labels = [positions.get(trimmed(label), GAP) for label in labels]
    return np.array([*of_labels, GAP], np.int32)[codes], tuple(levels)


def _deduplicated(labels: Iterable[Label]) -> list[Label]:
    """Merges labels that differ only by outer spaces. It keeps the one without any, or else the first."""
    chosen: dict[str, Label] = {}
    for label in labels:
        text = trimmed(label)
        if text not in chosen or label == text:
            chosen[text] = label
    return list(chosen.values())


def has_order(cells: pd.Series) -> bool:
    """Whether a column is a categorical whose order was chosen. `astype("category")` only sorts by the alphabet."""
    if not isinstance(cells.dtype, pd.CategoricalDtype):
        return False
    categories = cells.cat.categories
    return cells.cat.ordered or categories.dtype.kind in "iufb" or not categories.is_monotonic_increasing


def _sort_key(label: Label) -> tuple[bool, Label]:
    """Puts numbers before text."""
    if isinstance(label, str):
        return True, label.strip()
    return False, label


def labels_of(cells: pd.Series) -> tuple[np.ndarray, list[Label]]:
    """Each row's position among the different labels, or −1 for a gap, and those labels."""
    codes, uniques = distinct(cells)
    labels = [_as_label(cell) for cell in uniques]
    for code, label in enumerate(labels):
        if isinstance(label, float) and not math.isfinite(label):
            raise infinite_value(cells, np.argmax(codes == code))
    return codes, labels


def _as_label(cell: object) -> Label:
    """A cell as a str, int, float or bool, which the model file can store."""
    if type(cell) in (str, int, float, bool):
        return cast(Label, cell)
    if isinstance(cell, np.generic) and cell.dtype.kind in "biufU":
        return cell.item()
    if isinstance(cell, datetime.datetime):
        return cell.isoformat().removesuffix("T00:00:00")
    return float(cell) if isinstance(cell, Decimal) else str(cell)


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
            if len(texts := self._text_levels_of(label)) > 1:
                raise DataError(
                    f"{locate(cells, np.argmax(codes == position))}, a number, which may be the level "
                    f"{listing(texts, 'or')}. Give the column as text, or give the path of its file."
                )
        return np.array([*map(self.code, labels), GAP], np.int32)[codes]

    def code(self, label: Label) -> int:
        """One label's position among the levels, or `GAP` or `UNSEEN`."""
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
        """The codes of the levels that equal a label as numbers. As text, "1.10" is not "1.1", but "7" may be "007"."""
        codes = self._by_number.get(_number(label), [])
        if not isinstance(label, str):
            return codes
        may_have_lost_zeros = bool(_DIGITS.fullmatch(label.strip()))

        def is_same(level: Label) -> bool:
            return not isinstance(level, str) or (may_have_lost_zeros and level.strip().isdecimal())

        return [code for code in codes if is_same(self.levels[code])]

    def _text_levels_of(self, label: Label) -> list[Label]:
        """The text levels that a number may stand for, as 1.1 does for "1.1" and "1.10"."""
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
        """Each level as a time, or NaT if it is no date."""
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
