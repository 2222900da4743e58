"""A column of any pandas type as codes of its levels."""

import datetime
import math
import re
from collections.abc import Hashable, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cached_property
from typing import cast

import numpy as np
import pandas as pd

from jaxnn._plumbing.wording import listing
from jaxnn.errors import DataError
from jaxnn.files.missing import MISSING
from jaxnn.files.names import fold_case
from jaxnn.tables.quantities import distinct, locate

Label = str | int | float | bool

# Negative, so that they index two extra entries at the end of a table per level.
GAP = -1
UNSEEN = -2

_CODE = re.compile(r"\d+(\.0)?")


def spelling(label: Label) -> str:
    """A level as text. Levels with one spelling, such as 1, 1.0 and "1", are one level."""
    return str(int(label)) if isinstance(label, float) and label.is_integer() else str(label)


def is_gap(values: np.ndarray) -> np.ndarray:
    """Which of a column's parsed values, numbers or codes, are missing."""
    return np.isnan(values) if values.dtype.kind == "f" else values == GAP


def find_levels(cells: pd.Series, missing: tuple[str, ...]) -> tuple[np.ndarray, tuple[Label, ...]]:
    """Each row's code, and the levels that occur: in a categorical's own order, and otherwise sorted."""
    codes, labels = labels_of(cells)
    gaps = {*MISSING, *missing}
    if isinstance(cells.dtype, pd.CategoricalDtype):
        gaps = {"", *missing}  # a declared category NA is a name
        ordered = [_plain(category) for category in cells.cat.remove_unused_categories().cat.categories]
    else:
        ordered = sorted(labels, key=_order)
    if _are_two_letter_codes(labels):
        gaps -= {"NA"} - set(missing)  # North America, Namibia or Naples
    levels: dict[str, Label] = {}
    for label in ordered:
        text = spelling(label).strip()
        if text not in gaps and (text not in levels or label == text):  # outer spaces make no other level
            levels[text] = label
    if not isinstance(cells.dtype, pd.CategoricalDtype):
        levels = dict(sorted(levels.items(), key=lambda item: _order(item[1])))
    position = {text: code for code, text in enumerate(levels)}
    recode = np.array([position.get(spelling(label).strip(), GAP) for label in labels] + [GAP], np.int32)
    return recode[codes], tuple(levels.values())


def has_order(cells: pd.Series) -> bool:
    """Whether a categorical's order is someone's choice. `astype("category")` only sorts text by the alphabet."""
    if not isinstance(cells.dtype, pd.CategoricalDtype):
        return False
    categories = cells.cat.categories
    return cells.cat.ordered or categories.dtype.kind in "iufb" or not categories.is_monotonic_increasing


def _order(label: Label) -> tuple[bool, Label]:
    return isinstance(label, str), label.strip() if isinstance(label, str) else label


def _are_two_letter_codes(labels: Sequence[Label]) -> bool:
    others = {spelling(label).strip() for label in labels} - {"NA", ""}
    return bool(others) and all(re.fullmatch("[A-Z]{2}", text) for text in others)


class LevelReader:
    """Reads cells as known `levels`.

    A label that is not spelled like a level is still that level if it resembles no other: by case and outer spaces,
    or as the same number in another type.
    """

    def __init__(self, levels: Sequence[Label], missing: tuple[str, ...]) -> None:
        self.levels = levels
        self.gaps = {*MISSING, *missing}
        self.exact = {spelling(level): code for code, level in enumerate(levels)}
        self.trimmed = {text.strip(): code for text, code in self.exact.items()}

    def read(self, cells: pd.Series) -> np.ndarray:
        """Each row's position among the levels, or `GAP` or `UNSEEN`."""
        codes, labels = labels_of(cells)
        for position, label in enumerate(labels):
            if len(spelled := self._spelled_as_text(label)) > 1:
                raise DataError(
                    f"{locate(cells, np.argmax(codes == position))}, a number, which may be the level "
                    f"{listing(spelled, 'or')}. Give the column as text, or give the path of its file."
                )
        return np.array([*map(self.code, labels), GAP], np.int32)[codes]

    def _spelled_as_text(self, label: Label) -> list[Label]:
        """The levels that become this number if their text is read as one."""
        if isinstance(label, str | bool):
            return []
        levels = [self.levels[code] for code in sorted(self._alike.get(label, ()))]
        return levels if all(isinstance(level, str) for level in levels) else []

    def code(self, label: Label) -> int:
        text = spelling(label)
        if text in self.exact:
            return self.exact[text]
        if text.strip() in self.trimmed:
            return self.trimmed[text.strip()]
        if text.strip() in self.gaps:
            return GAP
        matches = set(self._alike.get(_number(label), ()))
        if isinstance(label, str):  # version 1.10 is not version 1.1, but code 7 is code 007 with its zeros lost
            is_code = bool(_CODE.fullmatch(text.strip()))
            matches = {code for code in matches if self._is_number(code, is_code)}
        matches.update(self._alike.get(fold_case(text), ()))
        return matches.pop() if len(matches) == 1 else UNSEEN

    def _is_number(self, code: int, takes_digits: bool) -> bool:
        level = self.levels[code]
        return not isinstance(level, str) or (takes_digits and level.strip().isdecimal())

    @cached_property
    def _alike(self) -> dict[Hashable, set[int]]:
        alike: dict[Hashable, set[int]] = {}
        for code, level in enumerate(self.levels):
            alike.setdefault(fold_case(spelling(level)), set()).add(code)
            if (number := _number(level)) is not None:
                alike.setdefault(number, set()).add(code)
        return alike


def _number(label: Label) -> float | None:
    text = spelling(label).strip().lower()
    with suppress(ValueError):
        return int(text) if text.isdecimal() else float({"true": "1", "false": "0"}.get(text, text))
    return None


def labels_of(cells: pd.Series) -> tuple[np.ndarray, list[Label]]:
    """Each row's position among the different labels, or −1 for a gap, and those labels."""
    codes, uniques = distinct(cells)
    labels = [_plain(cell) for cell in uniques]
    for code, label in enumerate(labels):
        if isinstance(label, float) and not math.isfinite(label):
            raise DataError(
                f"{locate(cells, np.argmax(codes == code))}, an infinite value. Correct it, or leave it empty."
            )
    return codes, labels


def _plain(cell: object) -> Label:
    """A cell as one of the types that JSON has."""
    if type(cell) in (str, int, float, bool):
        return cast(Label, cell)
    if isinstance(cell, np.generic) and cell.dtype.kind in "biufU":
        return cell.item()
    if isinstance(cell, datetime.datetime):
        return cell.isoformat().removesuffix("T00:00:00")
    return float(cell) if isinstance(cell, Decimal) else str(cell)
