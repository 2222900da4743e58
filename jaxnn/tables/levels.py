"""A column of any pandas type as codes of its levels."""

import datetime
import math
from collections.abc import Hashable, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from jaxnn.errors import DataError
from jaxnn.files.cells import MISSING
from jaxnn.tables.frames import fold_case
from jaxnn.tables.quantities import distinct, locate

Label = str | int | float | bool

# Negative, so that they index two extra entries at the end of a table per level.
GAP, UNSEEN = -1, -2


def spelling(label: Label) -> str:
    """A level as text. Levels with one spelling, such as 1, 1.0 and "1", are one level."""
    return str(int(label)) if isinstance(label, float) and label.is_integer() else str(label)


def find_levels(cells: pd.Series, missing: tuple[str, ...]) -> tuple[np.ndarray, tuple[Label, ...]]:
    """Each row's code, and the levels that occur: in a categorical's own order, and otherwise sorted."""
    codes, labels = _labels(cells)
    gaps = {*MISSING, *missing}
    if isinstance(cells.dtype, pd.CategoricalDtype):
        gaps = {"", *missing}  # a declared category NA is a name
        ordered = [_plain(category) for category in cells.cat.remove_unused_categories().cat.categories]
    else:
        ordered = sorted(labels, key=lambda label: (isinstance(label, str), label))
    levels: dict[str, Label] = {}
    for label in ordered:
        if spelling(label).strip() not in gaps:
            levels.setdefault(spelling(label), label)
    position = {text: code for code, text in enumerate(levels)}
    recode = np.array([position.get(spelling(label), GAP) for label in labels] + [GAP], np.int32)
    return recode[codes], tuple(levels.values())


def read_levels(cells: pd.Series, levels: Sequence[Label], missing: tuple[str, ...]) -> tuple[np.ndarray, list[Label]]:
    """Each row's code among known `levels`, and the labels that are none of them.

    A label that is not spelled like a level is still that level if it resembles no other: by case and outer spaces,
    or as the same number in another type.
    """
    codes, labels = _labels(cells)
    gaps = {*MISSING, *missing}
    exact = {spelling(level): code for code, level in enumerate(levels)}
    recode = [exact.get(text, GAP if text.strip() in gaps else UNSEEN) for text in map(spelling, labels)]
    if UNSEEN in recode:
        alike: dict[Hashable, set[int]] = {}
        for code, level in enumerate(levels):
            alike.setdefault(fold_case(spelling(level)), set()).add(code)
            if (number := _number(level)) is not None:
                alike.setdefault(number, set()).add(code)
        for k in np.flatnonzero(np.array(recode) == UNSEEN):
            # Two texts never match as numbers: version 1.10 is not version 1.1.
            is_text = isinstance(labels[k], str)
            matches = {
                code for code in alike.get(_number(labels[k]), ()) if not (is_text and isinstance(levels[code], str))
            }
            matches.update(alike.get(fold_case(spelling(labels[k])), ()))
            recode[k] = matches.pop() if len(matches) == 1 else UNSEEN
    unseen = [label for label, code in zip(labels, recode, strict=True) if code == UNSEEN]
    return np.array([*recode, GAP], np.int32)[codes], unseen


def _number(label: Label) -> float | None:
    text = spelling(label).strip().lower()
    with suppress(ValueError):
        return int(text) if text.isdecimal() else float({"true": "1", "false": "0"}.get(text, text))
    return None


def _labels(cells: pd.Series) -> tuple[np.ndarray, list[Label]]:
    codes, uniques = distinct(cells)
    labels = [_plain(cell) for cell in uniques]
    for code, label in enumerate(labels):
        if isinstance(label, float) and not math.isfinite(label):
            raise DataError(
                f"{locate(cells, np.argmax(codes == code))}, an infinite value. Correct it, or leave it empty."
            )
    return codes, labels


def _plain(cell: Any) -> Label:
    """A cell as one of the types that JSON has."""
    if type(cell) in (str, int, float, bool):
        return cell
    if isinstance(cell, np.generic) and cell.dtype.kind in "biufU":
        return cell.item()
    if isinstance(cell, datetime.datetime):
        return cell.isoformat().removesuffix("T00:00:00")
    return float(cell) if isinstance(cell, Decimal) else str(cell)
