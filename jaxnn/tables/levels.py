"""A column of any pandas type as codes of its levels."""

import datetime
import math
import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import cast

import numpy as np
import pandas as pd

from jaxnn.errors import DataError
from jaxnn.files.missing import MISSING
from jaxnn.tables.quantities import distinct, locate

Label = str | int | float | bool

# Negative, so that they index two extra entries at the end of a table per level.
GAP = -1
UNSEEN = -2


def spelling(label: Label) -> str:
    """A level as text. Levels with one spelling, such as 1, 1.0 and "1", are one level."""
    return str(int(label)) if isinstance(label, float) and label.is_integer() else str(label)


def trimmed(label: Label) -> str:
    """Outer spaces make no other level."""
    return spelling(label).strip()


def is_gap(values: np.ndarray) -> np.ndarray:
    """Which of a column's parsed values, numbers or codes, are missing."""
    return np.isnan(values) if values.dtype.kind == "f" else values == GAP


def find_levels(cells: pd.Series, missing: tuple[str, ...]) -> tuple[np.ndarray, tuple[Label, ...]]:
    """Each row's code, and the levels that occur: in a categorical's own order, and otherwise sorted."""
    codes, labels = labels_of(cells)
    if isinstance(cells.dtype, pd.CategoricalDtype):
        declared = cells.cat.remove_unused_categories().cat.categories
        levels = _one_for_each_text(map(_plain, declared))
        gaps = {"", *missing}  # a declared category NA is a name
    else:
        levels = sorted(_one_for_each_text(sorted(labels, key=_order)), key=_order)
        gaps = {*MISSING, *missing}
    if "NA" not in missing and _are_two_letter_codes(labels):
        gaps.discard("NA")  # North America, Namibia or Naples
    levels = [level for level in levels if trimmed(level) not in gaps]

    positions = {trimmed(level): position for position, level in enumerate(levels)}
    of_labels = [positions.get(trimmed(label), GAP) for label in labels]
    return np.array([*of_labels, GAP], np.int32)[codes], tuple(levels)


def _one_for_each_text(labels: Iterable[Label]) -> list[Label]:
    """Of the labels that are one level, the text without outer spaces, or else the first."""
    chosen: dict[str, Label] = {}
    for label in labels:
        text = trimmed(label)
        if text not in chosen or label == text:
            chosen[text] = label
    return list(chosen.values())


def has_order(cells: pd.Series) -> bool:
    """Whether a categorical's order is someone's choice. `astype("category")` only sorts text by the alphabet."""
    if not isinstance(cells.dtype, pd.CategoricalDtype):
        return False
    categories = cells.cat.categories
    return cells.cat.ordered or categories.dtype.kind in "iufb" or not categories.is_monotonic_increasing


def _order(label: Label) -> tuple[bool, Label]:
    """Numbers come before text."""
    if isinstance(label, str):
        return True, label.strip()
    return False, label


def _are_two_letter_codes(labels: Sequence[Label]) -> bool:
    others = set(map(trimmed, labels)) - {"NA", ""}
    return bool(others) and all(re.fullmatch("[A-Z]{2}", text) for text in others)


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
