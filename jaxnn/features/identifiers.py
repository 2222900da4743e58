"""Finds the columns that `.` leaves out: row numbers, identifiers, names and empty columns."""

import re
from collections.abc import Callable, Collection

import numpy as np
import pandas as pd

from jaxnn.errors import DataError
from jaxnn.features import recognise
from jaxnn.features.base import Encoder
from jaxnn.features.numeric import Number
from jaxnn.features.text import Text

_UNNAMED = re.compile(r"|unnamed: \d+(\.\d+)?|\.\.\.\d+|_duplicated_\d+|__index_level_\d+__|level_0|row.?names?")
_THINGS = (
    "row|obs|observation|case|record|sample|serial|entry|line|seq|sequence|order|item|"
    "subject|patient|participant|respondent|person|student|employee|customer|client|user|member|account|passenger"
)
# These name an identifier, whatever gaps its numbers have.
_IDENTIFIER = re.compile(
    rf"(.* )?(id|uid|uuid|guid)( \d+)?|id .*|p ?id|row|index|idx|({_THINGS}) ?(id|no|nr|num|number|index|idx|key|code)"
)
# These name words that identify a person or a place, however much like text they look.
_PERSONAL = re.compile(
    r"(full|first|last|customer|client|patient|person|employee|user) ?name|(.* )?(address|addr|street)( line)?( ?\d)?"
)
# These may also name a measurement, so the numbers must look like a count.
_COUNTER = re.compile(rf"no|nr|num|number|key|(s|sl|sr) ?no|{_THINGS}")
_SPARSEST_COUNT = 20
# Names with a few namesakes, and sparse notes, are free text too. As levels they would be copied into the model file.
NEARLY_ALL = 0.95
MANY_TEXTS = 20
_MIN_ROWS_TO_TEST_ORDER = 20
_MAX_SHARE_OF_RUNS = 0.15  # of those that chance gives
_MIN_IRREGULARITY = 0.38  # of neighbouring steps a and b, the mean |a − b| / (a + b): 0.5 for a sorted sample


def reason_to_skip(
    cells: pd.Series,
    rows: np.ndarray,
    rivals: Collection[str],
    missing: tuple[str, ...],
    y: np.ndarray | None = None,
    recognised: Callable[[str], Encoder] | None = None,
) -> str | None:
    """Say why `.` leaves a column out, or give None. `rivals` names all that `.` might stand for.

    The training `rows` may have been shuffled, subset or in part repeated, so a row number need not be in order, nor
    in an unbroken run. `y` has their responses, by which a row number of any name is found in a sorted table.
    `recognised` gives a column's encoder, if the caller needs that too.
    """
    name = str(cells.name)
    is_unnamed = bool(_UNNAMED.fullmatch(name.strip().lower()))
    is_identifier = is_unnamed or bool(_IDENTIFIER.fullmatch(_words(name)))
    may_count = is_identifier or _may_be_counter(name, rivals)
    if cells.dtype.kind in "iuf" and not may_count and not missing:  # the usual case, which needs no parsing
        values = cells.to_numpy(float, na_value=np.nan)[rows]
        if np.isnan(values).all():
            return "is empty"
        return "numbers the rows" if y is not None and _numbers_sorted_rows(values, y) else None
    try:
        encoder = recognised(name) if recognised else recognise(cells, rows, missing)
        values = encoder.read(cells)[rows]
    except DataError:  # raised again if the formula keeps the column
        return "names the rows" if is_identifier and 2 * cells.dropna().astype(str).nunique() > len(cells) else None
    gaps = ~encoder.is_known(values)
    if gaps.all():
        return "is empty"
    if y is not None and isinstance(encoder, Number) and _numbers_sorted_rows(values, y):
        return "numbers the rows"
    if isinstance(encoder, Text) and 2 * len(pd.unique(values[~gaps])) > (~gaps).sum():
        return "names the rows" if is_unnamed or is_identifier or _PERSONAL.fullmatch(_words(name)) else None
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
        if different >= max(NEARLY_ALL * len(values), MANY_TEXTS):
            return "is different in nearly every row that has it"
        return "names the rows" if is_identifier else None
    is_count = different == len(values) and values.min() >= 0 and np.ptp(values) <= _SPARSEST_COUNT * len(values)
    return "numbers the rows" if np.all(values % 1 == 0) and (is_identifier or is_count) else None


def names_entities(name: str) -> bool:
    """Whether a column's name, such as patient_id or Subject, suggests that it says whose row each one is."""
    return bool(_IDENTIFIER.fullmatch(_words(name)) or _COUNTER.fullmatch(_words(name)))


def _numbers_sorted_rows(values: np.ndarray, y: np.ndarray) -> bool:
    """Whether a column counts the rows of a table that was sorted by its response.

    By its values alone, such a column cannot be told from a year. What gives it away is a response that comes in a
    few runs, or rises with no exception and yet in steps as irregular as those of a sorted sample.
    """
    is_known = np.isfinite(values)
    values = values[is_known]
    if len(values) < _MIN_ROWS_TO_TEST_ORDER or (values != np.floor(values)).any():
        return False
    distinct, firsts = np.unique(values, return_index=True)
    if len(distinct) < len(values):
        return False
    is_in_row_order = abs(np.sign(np.diff(firsts)).sum()) >= NEARLY_ALL * (len(values) - 1)
    # So many measurements in so short a range would have a tie, as birthdays do.
    is_too_dense = np.ptp(distinct) <= len(values) * min(len(values) / 10, _SPARSEST_COUNT)
    if not (is_in_row_order or is_too_dense):
        return False
    y = y[is_known][firsts]
    # The Wald-Wolfowitz runs test, against the number of changes that a random order would give.
    shares = np.unique(y, axis=0, return_counts=True)[1] / len(y)
    changes = np.diff(y, axis=0).any(1).sum()
    if 0 < changes <= _MAX_SHARE_OF_RUNS * len(y) * (1 - shares @ shares):
        return True
    slopes = np.diff(y[:, 0]) / np.diff(distinct)
    if not changes or abs(np.sign(slopes).sum()) < NEARLY_ALL * changes:
        return False
    sums = np.abs(slopes[1:]) + np.abs(slopes[:-1])
    return bool(np.mean(np.abs(np.diff(slopes))[sums > 0] / sums[sums > 0]) > _MIN_IRREGULARITY)


def _words(name: str) -> str:
    """A name in lower case, with one space between words: customerID and customer_id give "customer id"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return " ".join(re.findall(r"[^\W_]+", spaced.lower()))


def _may_be_counter(name: str, rivals: Collection[str]) -> bool:
    if name in ("X", "X.1"):  # R's read.csv calls the unnamed column X. Alone, or beside a Y, an X is a measurement.
        return len(rivals) > 1 and "Y" not in rivals
    return name.strip() == "#" or bool(_COUNTER.fullmatch(_words(name)))
