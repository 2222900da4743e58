"""Columns that only tell the rows apart. In a sorted table they would give the response away, so `.` skips them."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from jaxnn.encoders import recognise
from jaxnn.errors import DataError

_UNNAMED = re.compile(r"|unnamed: \d+(\.\d+)?|\.\.\.\d+|_duplicated_\d+|__index_level_\d+__|level_0|row.?names?")
_THINGS = (
    "row|obs|observation|case|record|sample|serial|entry|line|seq|sequence|order|item|"
    "subject|patient|participant|respondent|person|student|employee|customer|client|user|member|account|passenger"
)
# These name an identifier, whatever gaps its numbers have.
_IDENTIFIER = re.compile(
    rf"(.* )?(id|uid|uuid|guid)( \d+)?|id .*|p ?id|row|index|idx|({_THINGS}) ?(id|no|nr|num|number|index|idx|key|code)"
)
# These may also name a measurement, so the numbers must look like a count.
_COUNTER = re.compile(rf"no|nr|num|number|key|(s|sl|sr) ?no|{_THINGS}")
_SPARSEST_COUNT = 20
# Names with a few namesakes, and sparse notes, are free text too. As levels they would be copied into the model file.
_NEARLY_ALL = 0.95
_MANY_TEXTS = 20


def reason_to_skip(cells: pd.Series, rows: np.ndarray, rivals: Collection[str], missing: tuple[str, ...]) -> str | None:
    """Say why `.` leaves a column out, or give None. `rivals` names all that `.` might stand for.

    The training `rows` may have been shuffled, subset or in part repeated, so a row number need not be in order, nor
    in an unbroken run.
    """
    name = str(cells.name)
    is_unnamed = bool(_UNNAMED.fullmatch(name.strip().lower()))
    is_identifier = is_unnamed or bool(_IDENTIFIER.fullmatch(_words(name)))
    may_count = is_identifier or _may_be_counter(name, rivals)
    if cells.dtype.kind in "iufM" and not may_count and not missing:  # the usual case, which needs no parsing
        return None if cells.notna().to_numpy(bool)[rows].any() else "is empty"
    try:
        encoder = recognise(cells, rows, missing)
        values = encoder.read(cells)[rows]
    except DataError:  # raised again if the formula keeps the column
        return "names the rows" if is_identifier and 2 * cells.dropna().astype(str).nunique() > len(cells) else None
    gaps = ~encoder.is_known(values)
    if gaps.all():
        return "is empty"
    if not encoder.may_identify or encoder.is_boolean or not (may_count or encoder.levels):
        return None
    values = values[~gaps]
    different = len(pd.unique(values))
    if different <= max(len(values) / 2, 2):
        return None
    if is_unnamed and (encoder.levels or np.all(values % 1 == 0)):
        return "holds the row names"
    if encoder.levels:
        if different == len(values) > len(gaps) / 2:
            return "is different in every row"
        if different >= max(_NEARLY_ALL * len(values), _MANY_TEXTS):
            return "is different in nearly every row that has it"
        return "names the rows" if is_identifier else None
    is_count = different == len(values) and values.min() >= 0 and np.ptp(values) <= _SPARSEST_COUNT * len(values)
    return "numbers the rows" if np.all(values % 1 == 0) and (is_identifier or is_count) else None


def _words(name: str) -> str:
    """In lower case, with one space between them: customerID and customer_id both give "customer id"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return " ".join(re.findall(r"[^\W_]+", spaced.lower()))


def _may_be_counter(name: str, rivals: Collection[str]) -> bool:
    if name in ("X", "X.1"):  # R's read.csv calls the unnamed column X. Alone, or beside a Y, an X is a measurement.
        return len(rivals) > 1 and "Y" not in rivals
    return name.strip() == "#" or bool(_COUNTER.fullmatch(_words(name)))
