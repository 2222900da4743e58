"""Reading a table from delimited text, xlsx or Parquet. The content tells which, not the name."""

import re
import warnings
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from jaxnn._utils.validation import suggests_keywords
from jaxnn.errors import FileError, JaxnnWarning, LimitError, SettingError
from jaxnn.io.conventions import Conventions, Parsed, fold_case, note_conventions
from jaxnn.io.csv import read_delimited
from jaxnn.io.infer import Expected, Grid, Kind, Parser, type_columns
from jaxnn.io.parquet import read_parquet
from jaxnn.io.source import Missing, ReadOptions, Source, decode, gunzip, load, name_of

MAX_UNPACKED_BYTES = 2 * 2**30

_TOTAL = re.compile(r"(grand )?totals?|sum|summe|gesamt|totaal|totale|somme|suma|итого|合计|合計", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Reading:
    """A file's typed table. `conventions_of` tells what its columns settled."""

    table: pd.DataFrame
    cells: Callable[[], pd.DataFrame]
    """Gives the same rows and columns as they were typed: strings from text, and the types of xlsx and Parquet."""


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
    columns: Collection[str] | None = None,
) -> pd.DataFrame:
    """Read delimited text (also gzipped), xlsx or Parquet into a DataFrame of numbers, dates, Booleans and text.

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
    options = ReadOptions(sheet, encoding, delimiter, decimal, dayfirst, yearfirst, missing, header)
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
    grid = _open(source, options)
    if isinstance(grid, Reading):
        return grid
    grid.load(options, {name for name, kind in expected.kinds.items() if kind == "text"})
    parser = Parser(options.decimal, options.order, options.missing_spellings)
    parsed = type_columns(grid, parser, expected)
    if len(grid.lines) > 2 and _ends_in_totals(list(parsed.values())):
        message = f"Line {grid.lines[-1]} of {name_of(source)} holds totals, and is left out."
        warnings.warn(message, JaxnnWarning, stacklevel=4)
        grid = grid.without_last_row()
        parsed = type_columns(grid, parser, expected)
    table = pd.DataFrame({name: one.column for name, one in parsed.items()}, copy=False)
    note_conventions(table, {name: one.settled for name, one in parsed.items()})
    return Reading(table, grid.as_typed)


def _open(source: Source, options: ReadOptions) -> Grid | Reading:
    """The file's cells or, since Parquet's need no typing, its whole reading."""
    data = load(source)
    # Real tables shrink to a tenth or so; only a file made to exhaust memory comes near 200 to 1.
    max_bytes = min(MAX_UNPACKED_BYTES, max(2**27, 200 * len(data)))
    if data.startswith(b"\x1f\x8b"):
        data = gunzip(data, max_bytes)
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise FileError("it is an old .xls workbook, or has a password. Save it as xlsx or CSV, without a password.")
    if data.startswith(b"PK\x03\x04"):
        from jaxnn.io.excel import read_workbook  # openpyxl is slow to import

        return read_workbook(data, options.sheet, options.header, max_bytes)
    if options.sheet is not None:
        raise SettingError("sheet applies to xlsx workbooks only, and this file is none. Leave it out.")
    if data.startswith(b"PAR1") and b"\0" in data[:1000]:
        table, cells = read_parquet(data, options.missing_spellings)
        return Reading(table, cells.copy)
    return read_delimited(decode(data, options.encoding), options)


def _ends_in_totals(columns: list[Parsed]) -> bool:
    """Whether the last row is labelled as a total, and is the sum of a column."""
    last_row = (column.values[-1] for column in columns if column.values.dtype.kind == "O")
    labels = [cell for cell in last_row if isinstance(cell, str)]
    if len(labels) != 1 or not _TOTAL.fullmatch(labels[0].rstrip(": ")):
        return False
    numbers = [column.values for column in columns if column.values.dtype.kind in "if"]
    return any(values[-1] != 0 and np.isclose(np.nansum(values[:-1]), values[-1], 1e-3, 0) for values in numbers)
