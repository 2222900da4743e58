"""`read_table`: reads a file into a DataFrame. The content tells the format, not the name."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from jaxnn._utils.messages import some, warn
from jaxnn._utils.validation import suggests_keywords
from jaxnn.errors import FileError, LimitError, SettingError
from jaxnn.io.conventions import Conventions, Parsed, fold_case, note_conventions
from jaxnn.io.csv import read_delimited
from jaxnn.io.infer import Expected, Grid, Kind, Parser, type_columns
from jaxnn.io.layout import Row
from jaxnn.io.source import Missing, ReadOptions, Source, decode, gunzip, load, name_of
from jaxnn.io.typed_formats import read_typed_format

MAX_UNPACKED_BYTES = 2 * 2**30

_TOTAL = re.compile(
    r"(?i)\b(?:(?:sub)?totals?|sum|(?:zwischen)?summe|(?:ins)?gesamt|totaal|totale|somme|suma|итого)\b|[合小][计計]"
)
_MEAN = re.compile(r"(?i)(?:average|mean):?")


@dataclass(frozen=True, eq=False)
class Reading:
    """A file's typed `table`, and a function that gives its `cells` as they were typed."""

    table: pd.DataFrame
    cells: Callable[[], pd.DataFrame]


@suggests_keywords
def read_table(
    source: Source,
    *,
    sheet: str | int | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    dayfirst: bool | None = None,
    yearfirst: bool | None = None,
    missing: Missing = None,
    header: bool | None = None,
    skip: int | None = None,
    columns: Collection[str] | None = None,
) -> pd.DataFrame:
    """Read delimited text, xlsx, Parquet, Stata, SPSS, SAS or ARFF into a DataFrame of numbers, dates and text.

    Lines that are no records, such as units, notes and totals, are left out with a warning that names them.

    Args:
        source: A path, "-" for standard input, or a file opened in binary mode.
        sheet: A sheet's name, or its position from 0. Needed if several sheets hold a table.
        encoding: Needed for text other than UTF-8, UTF-16 with a byte-order mark, and Windows-1252.
        delimiter: One character, or "tab". By default a comma, semicolon, tab, bar or space is recognised.
        decimal: "." or ",". Needed if no cell shows whether 1,234 is above a thousand.
        dayfirst: Needed if no cell shows whether 01/02/2024 is in February (True) or January (False).
        yearfirst: True if 24/01/31 is in 2024 and the column does not show it.
        missing: Further spellings of a missing value, such as ["?", "-999"].
        header: False calls the columns V1, V2, ...; True accepts names that look like values.
        skip: The number of lines above the header. Needed if more than one line may be the header.
        columns: The columns that will be used. Any other stays text if it is ambiguous, and is no error.

    Raises:
        FileError: The file cannot be read, or is ambiguous. The message names the line and the setting to give.

    Examples:
        >>> import io
        >>> jaxnn.read_table(io.BytesIO(b"# Greenhouse 2\\nid;height\\n007;12,5\\n008;n/a\\n")).to_dict("list")
        {'id': ['007', '008'], 'height': [12.5, nan]}
    """
    if columns is not None and not pd.api.types.is_list_like(columns):
        raise SettingError(f"columns must be a list of names, not {columns!r}.")
    options = ReadOptions(sheet, encoding, delimiter, decimal, dayfirst, yearfirst, missing, header, skip)
    return read_file(source, options, columns=columns).table


def read_file(
    source: Source,
    options: ReadOptions | None = None,
    *,
    columns: Collection[str] | None = None,
    values: Collection[str] = (),
    categories: Collection[str] = (),
    conventions: Mapping[str, Conventions] | None = None,
) -> Reading:
    """Read a file for a model. Names are matched whatever their letter case.

    Args:
        source: As for `read_table`.
        options: The user's settings, which always hold.
        columns: The columns that will be used, or None for all. Any other stays text if it is ambiguous.
        values: Columns that must hold numbers or dates, so that 07 is a number.
        categories: Columns that stay text as typed, so that 1.10 is not 1.1.
        conventions: Those of the training data. They settle what this file leaves open.
    """
    kinds: dict[str, Kind] = dict.fromkeys(_folded(values), "value")
    kinds |= dict.fromkeys(_folded(categories), "text")
    trained = {fold_case(name): settled for name, settled in (conventions or {}).items()}
    expected = Expected(None if columns is None else _folded(columns), kinds, trained)
    try:
        return _read(source, options or ReadOptions(), expected)
    except (FileError, LimitError) as error:
        raise type(error)(f"Cannot read {name_of(source)}: {error}") from error.__cause__


def _folded(names: Collection[str]) -> set[str]:
    return {fold_case(str(name)) for name in names}


def _read(source: Source, options: ReadOptions, expected: Expected) -> Reading:
    opened = _open(source, options, expected)
    if isinstance(opened, Reading):
        return opened
    grid, left_out = opened
    grid.load(options, {name for name, kind in expected.kinds.items() if kind == "text"})
    parser = Parser(options.decimal, options.order, options.missing_spellings, na_may_be_code=grid.na_may_be_code)
    parsed = type_columns(grid, parser, expected)
    if left_out:
        warn(f"These lines of {name_of(source)} are no records, and are left out: {some(sorted(left_out))}.")
    if totals := _find_totals(list(parsed.values()), len(grid.lines)):
        lines = [Row(grid.lines[row], [label]) for row, label in totals.items()]
        warn(f"These lines of {name_of(source)} hold totals or means, and are left out: {some(lines)}.")
        grid = grid.without_rows(np.isin(np.arange(len(grid.lines)), list(totals)))
        parsed = type_columns(grid, parser, expected)
    table = pd.DataFrame({name: one.column for name, one in parsed.items()}, copy=False)
    note_conventions(table, {name: one.settled for name, one in parsed.items()})
    return Reading(table, grid.as_typed)


def _open(source: Source, options: ReadOptions, expected: Expected) -> tuple[Grid, list[Row]] | Reading:
    """The file's cells and the lines that were left out or, for a format that stores its types, the whole reading."""
    data = load(source)
    # Real tables shrink to a tenth or so; only a file made to exhaust memory comes near 200 to 1.
    max_bytes = min(MAX_UNPACKED_BYTES, max(2**27, 200 * len(data)))
    if data.startswith(b"\x1f\x8b"):
        data = gunzip(data, max_bytes)
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise FileError("it is an old .xls workbook, or has a password. Save it as xlsx or CSV, without a password.")
    if data.startswith(b"PK\x03\x04"):
        from jaxnn.io.excel import read_workbook  # openpyxl is slow to import

        return read_workbook(data, options, max_bytes)
    if options.sheet is not None:
        raise SettingError("sheet applies to xlsx workbooks only, and this file is none. Leave it out.")
    if typed := read_typed_format(data, options, {name for name, kind in expected.kinds.items() if kind == "value"}):
        table, cells = typed
        return Reading(table, cells.copy)
    return read_delimited(decode(data, options.encoding), options)


def _find_totals(columns: list[Parsed], rows: int) -> dict[int, str]:
    """The label of each row that is called a total or a mean, and whose numbers bear that out."""
    texts = [column.values for column in columns if column.values.dtype.kind == "O"]
    measures = [column.values for column in columns if column.values.dtype.kind in "if"]
    if rows < 3 or not measures:
        return {}
    ends = [(row, str(cells[row])) for cells in texts for row in (0, rows - 2, rows - 1)]
    means = {row: cell for row, cell in ends if row and _MEAN.fullmatch(cell)}
    if not means and not any(_TOTAL.search(cell) for _, cell in ends):
        return {}
    labels = dict(means)
    for cells in map(pd.Series, texts):
        is_label = cells.isin([cell for cell in cells.unique() if _TOTAL.search(str(cell))])
        labels |= cells[is_label].to_dict()
    labelled = sorted(labels)
    values = np.column_stack(measures).astype(float)
    records = np.where(np.isin(np.arange(rows), labelled)[:, None], np.nan, values)
    sums = np.pad(np.nancumsum(records, 0), ((1, 0), (0, 0)))
    totals = {}
    for position, row in enumerate(labelled):
        if row in means:
            expected = sums[-1:] / np.isfinite(records).sum(0).clip(1)
        else:  # of the whole table, or of the rows since one of the last totals, since groups may be nested
            expected = np.vstack([sums[-1], sums[row] - sums[[0, *labelled[max(0, position - 100) : position]]]])
        is_stated = np.nan_to_num(values[row]) != 0
        matches = (np.isclose(expected, values[row], 1e-3, 0) & is_stated).sum(1).max()
        if 3 * matches >= max(1, is_stated.sum()):  # other columns may hold years or ratios
            totals[row] = labels[row]
    return totals if 2 * len(totals) >= len(labels) else {}  # among many labels, a few match by chance
