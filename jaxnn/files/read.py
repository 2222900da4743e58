"""Reading a table from delimited text, xlsx or Parquet. The content tells which, not the name."""

import gzip
import io
import os
import re
import sys
import unicodedata
import warnings
import zlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from jaxnn.errors import FileError, JaxnnWarning, LimitError, SettingError
from jaxnn.files.cells import QUOTED_NA, AmbiguousCell, Kind, Parser
from jaxnn.files.layout import Grid

Source = str | os.PathLike[str] | BinaryIO

MAX_UNPACKED_BYTES = 2 * 2**30
MAX_PARQUET_CELLS = 500_000_000

_TOTAL = re.compile(r"(grand )?totals?|sum|summe|gesamt|totaal|totale|somme|suma|итого|合计|合計", re.IGNORECASE)


@dataclass(frozen=True)
class ReadOptions:
    """What to assume about a file where its content does not tell. See `read_table`."""

    sheet: str | int | None = None
    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    dayfirst: bool | None = None
    missing: str | Sequence[Any] | None = None
    header: bool | None = None


def read_table(
    source: Source,
    *,
    sheet: str | int | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    dayfirst: bool | None = None,
    missing: str | Sequence[Any] | None = None,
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
        missing: Further spellings of a missing value, such as ["?", "-999"].
        header: False calls the columns V1, V2, ...; True accepts names that look like values.
        columns: The columns that will be used. Any other stays text if it is ambiguous, and is no error.

    Raises:
        FileError: The file cannot be read, or is ambiguous. The message names the line and the setting to give.
    """
    if columns is not None and not pd.api.types.is_list_like(columns):
        raise SettingError(f"columns must be a list of names, not {columns!r}.")
    options = ReadOptions(sheet, encoding, delimiter, decimal, dayfirst, missing, header)
    return _read(source, options, columns, kinds={})[0]


def read_with_cells(
    source: Source, *, columns: Collection[str], categories: Collection[str] = (), **options: Any
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Read new data for a model: the typed table and, with the same rows and columns, the cells as they were typed.

    `columns` are those the model uses. Its `categories` among them stay text even if they look like numbers, and in
    the others 07 is a number. The cells of delimited text are strings; those of xlsx and Parquet keep their types.
    `options` are those of `read_table`.
    """
    kinds: dict[str, Kind] = {_key(name): "value" for name in columns}
    kinds |= {_key(name): "text" for name in categories}
    table, grid = _read(source, ReadOptions(**options), columns, kinds)
    if grid is None:
        return table, table.copy()
    cells = {}
    for name in table.columns:
        typed = ["NA" if cell == QUOTED_NA else cell for cell in grid.cells(name)[: len(table)]]
        cells[name] = pd.Series(typed, dtype=None if set(map(type, typed)) == {str} else object)
    return table, pd.DataFrame(cells, copy=False)


def _key(name: object) -> str:
    return unicodedata.normalize("NFC", str(name)).strip().casefold()


def _read(
    source: Source, options: ReadOptions, columns: Collection[str] | None, kinds: dict[str, Kind]
) -> tuple[pd.DataFrame, Grid | None]:
    parser = _parser(options)
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else getattr(source, "name", "the file")
    name = "standard input" if name == "-" else name
    try:
        grid, delimiter = _split(source, options)
        if isinstance(grid, pd.DataFrame):
            return grid.mask(grid.isin(parser.missing)) if parser.missing else grid, None
        needed = {_key(column) for column in (grid.columns if columns is None else columns)}
        table = _type_columns(grid, parser, delimiter, needed, kinds)
    except (FileError, LimitError) as error:
        raise type(error)(f"Cannot read {name}: {error}") from error.__cause__
    if _ends_in_totals(table):
        warnings.warn(f"Line {grid.lines[-1]} of {name} holds totals, and is left out.", JaxnnWarning, stacklevel=3)
        shorter = Grid({column: [grid.cells(column)[:-1]] for column in grid.columns}, grid.lines[:-1])
        table = _type_columns(shorter, parser, delimiter, needed, kinds)
    return table, grid


def _parser(options: ReadOptions) -> Parser:
    for setting in ("decimal", "delimiter", "encoding"):
        if not isinstance(getattr(options, setting), str | None):
            raise SettingError(f"{setting} must be text, not {getattr(options, setting)!r}.")
    if options.decimal not in (None, ".", ","):
        raise SettingError(f'decimal must be "." or ",", not {options.decimal!r}.')
    for setting in ("dayfirst", "header"):
        if not pd.api.types.is_scalar(value := getattr(options, setting)) or value not in (None, True, False):
            raise SettingError(f"{setting} must be True or False, not {value!r}.")
    missing: Any = () if options.missing is None else options.missing
    spellings = missing if pd.api.types.is_list_like(missing) else [missing]
    return Parser(options.decimal, options.dayfirst, [str(spelling).strip() for spelling in spellings])


def _split(source: Source, options: ReadOptions) -> tuple[Grid | pd.DataFrame, str | None]:
    """The file's cells and its delimiter, if it has one. Each reader is imported only when it is needed."""
    data = _load(source)
    # Real tables shrink to a tenth or so; only a file made to exhaust memory comes near 200 to 1.
    max_bytes = min(MAX_UNPACKED_BYTES, max(2**27, 200 * len(data)))
    if data.startswith(b"\x1f\x8b"):
        data = _gunzip(data, max_bytes)
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise FileError("it is an old .xls workbook, or has a password. Save it as xlsx or CSV, without a password.")
    if data.startswith(b"PK\x03\x04"):
        from jaxnn.files.workbook import read_workbook

        return read_workbook(data, options.sheet, options.header, max_bytes), None
    if options.sheet is not None:
        raise SettingError("sheet applies to xlsx workbooks only, and this file is none. Leave it out.")
    if data.startswith(b"PAR1") and b"\0" in data[:1000]:
        return _read_parquet(data), None

    from jaxnn.files.delimited import decode, read_delimited

    delimiter = "\t" if options.delimiter in ("tab", "\\t") else options.delimiter
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
        raise SettingError(f'delimiter must be one character, such as ";", or "tab", not {delimiter!r}.')
    text = decode(data, options.encoding)
    del data  # as large as the table
    return read_delimited(text, delimiter, options.header)


def _load(source: Source) -> bytes:
    try:
        if isinstance(source, str | os.PathLike):
            return sys.stdin.buffer.read() if source == "-" else Path(source).expanduser().read_bytes()
        data = source.read() if hasattr(source, "read") else None
    except FileNotFoundError:
        raise FileError("there is no such file.") from None
    except IsADirectoryError:
        raise FileError("it is a folder. Name a file in it.") from None
    except (OSError, ValueError) as error:
        raise FileError(f"{getattr(error, 'strerror', None) or error}.") from error
    if not isinstance(data, bytes):
        raise SettingError(f'Give a path, "-", or a file opened in binary mode, not a {type(source).__name__}.')
    return data


def _gunzip(data: bytes, max_bytes: int) -> bytes:
    unpacked = io.BytesIO()
    try:
        with gzip.open(io.BytesIO(data)) as file:
            while block := file.read(2**20):
                if unpacked.tell() + len(block) > max_bytes:
                    raise LimitError(
                        f"it unpacks to more than {max_bytes >> 20} MiB. If it is a table, unpack it first."
                    )
                unpacked.write(block)
    except (OSError, EOFError, zlib.error) as error:
        raise FileError(f"it is a damaged or incomplete gzip file ({error}).") from error
    return unpacked.getvalue()


def _read_parquet(data: bytes) -> pd.DataFrame:
    try:
        import pyarrow as pa
        import pyarrow.parquet as pq
    except ImportError:
        raise FileError("Parquet needs pyarrow. Install it with: pip install pyarrow") from None
    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        too_large = file.metadata.num_rows * file.metadata.num_columns > MAX_PARQUET_CELLS
        table = None if too_large else file.read().to_pandas(date_as_object=False)
    except (pa.ArrowException, OSError, ValueError, KeyError) as error:
        raise FileError(f"it is a damaged or incomplete Parquet file ({error}).") from error
    if table is None:
        raise LimitError(f"it has more than {MAX_PARQUET_CELLS:,} cells. Use fewer rows or columns.")
    # An index with a name is a column that pandas stored apart.
    named = [name for name in table.index.names if name is not None and name not in table.columns]
    return (table.reset_index(named) if named else table).reset_index(drop=True)


def _type_columns(
    grid: Grid, parser: Parser, delimiter: str | None, needed: set[str], kinds: dict[str, Kind]
) -> pd.DataFrame:
    """Parse every column, and then the ambiguous ones again, with the conventions that the others prove."""

    def parse(name: str, parser: Parser, kind: Kind) -> pd.Series:
        joined = None if kind == "text" or parser.missing else grid.joined(name)
        if joined is not None and (values := parser.parse_digits(joined)) is not None:
            return pd.Series(values, copy=False)
        texts, exact = _as_text(grid.cells(name)) if delimiter is None else (grid.cells(name), set())
        try:
            return parser.parse(texts, kind, exact)
        except AmbiguousCell as error:
            line = grid.lines[[text.strip() for text in texts].index(error.cell)]
            error.args = (f"column {name!r}, line {line}: {error}",)
            raise

    table, doubts = {}, {}
    for name in grid.columns:
        try:
            table[name] = parse(name, parser, kinds.get(_key(name)))
        except AmbiguousCell as error:
            doubts[name] = error.with_traceback(None)
    settled = {name: _settle(doubt, parser.seen.get(doubt.setting, set()), delimiter) for name, doubt in doubts.items()}
    for name, doubt in doubts.items():
        if settled[name] is not None:
            table[name] = parse(name, replace(parser, **{doubt.setting: settled[name]}), kinds.get(_key(name)))
        elif _key(name) in needed:
            raise FileError(str(doubt))
        else:
            table[name] = parse(name, parser, "text")
    return pd.DataFrame({name: table[name] for name in grid.columns}, copy=False)


def _settle(doubt: AmbiguousCell, seen: set[Any], delimiter: str | None) -> Any:
    """The convention that the rest of the file gives an ambiguous column, or None."""
    is_point = doubt.setting == "decimal" and doubt.usual == "."
    if is_point and delimiter == "," and seen == {","}:  # "1,2" in quotes may be a list rather than a number
        return None
    if len(seen) == 1:
        return next(iter(seen))
    # Where semicolons part the cells, or a workbook holds 1.234 as text, it is as often a thousand.
    return None if is_point and delimiter in (";", None) else doubt.usual


def _as_text(values: list[Any]) -> tuple[list[str], set[str]]:
    """A workbook's cells as text, and those among them that are stored as numbers."""
    texts = list(map(str, values))
    return texts, {text for text, value in zip(texts, values, strict=True) if type(value) in (int, float)}


def _ends_in_totals(table: pd.DataFrame) -> bool:
    """Whether the last row is labelled as a total, and is the sum of a column."""
    if len(table) < 3:
        return False
    labels = [cell for cell in table.iloc[-1] if isinstance(cell, str)]
    if len(labels) != 1 or not _TOTAL.fullmatch(labels[0].rstrip(": ")):
        return False
    numbers = table.select_dtypes("number")
    last = numbers.iloc[-1].to_numpy(float)
    return bool((np.isclose(numbers.iloc[:-1].sum().to_numpy(float), last, rtol=1e-3, atol=0) & (last != 0)).any())
