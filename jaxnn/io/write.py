"""Writes a table to CSV, xlsx or Parquet, so that its text never becomes a spreadsheet formula."""

import csv
import datetime
import gzip
import math
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import BinaryIO

import numpy as np
import pandas as pd

from jaxnn._utils.files import replacing
from jaxnn.errors import FileError, LimitError
from jaxnn.io.numbers import is_number

# Signs alone, such as - and +/-, compute nothing, and most negative numbers need no closer look.
_FORMULA = re.compile(r"(?!-\d+(?:[.,]\d+)?$|[-+=@/\s]*$)\s*[=+\-@]")


def write_table(frame: pd.DataFrame, destination: str | os.PathLike[str] | None = None) -> None:
    """Write a table without its index, in the format that the name's ending gives.

    The endings are .xlsx, .parquet, .tsv and .gz (after .csv or .tsv); any other gives CSV, in UTF-8. None or "-" is
    CSV on standard output. A file is replaced only once the new one is complete.
    """
    if destination is None or destination == "-":
        _print(frame)
        return
    name = Path(destination).name.lower()
    unpacked = name.removesuffix(".gz")
    if unpacked.endswith((".xls", ".ods", ".json", ".zip")) or name.endswith((".xlsx.gz", ".parquet.gz")):
        raise FileError(f"Cannot write {destination}: end its name with .csv, .tsv, .csv.gz, .xlsx or .parquet.")
    delimiter = "\t" if unpacked.endswith(".tsv") else ","
    blocks = map(str.encode, _csv_blocks(frame, delimiter))
    with replacing(destination) as file:
        if name.endswith(".xlsx"):
            _write_workbook(frame, file)
        elif name.endswith(".parquet"):
            _write_parquet(frame, file)
        elif name.endswith(".gz"):
            with gzip.GzipFile(filename="", mode="wb", compresslevel=6, fileobj=file, mtime=0) as packed:
                packed.writelines(blocks)
        else:
            file.writelines(blocks)


def stores_types(destination: str | os.PathLike[str] | None) -> bool:
    """Whether the format for this name tells numbers and dates from text."""
    return str(destination).lower().endswith((".xlsx", ".parquet"))


def _print(frame: pd.DataFrame) -> None:
    sys.stdout.flush()
    for block in _csv_blocks(frame, ","):
        if hasattr(sys.stdout, "buffer"):  # UTF-8 whatever the locale
            sys.stdout.buffer.write(block.encode())
        else:
            sys.stdout.write(block)
    sys.stdout.flush()


def _csv_blocks(frame: pd.DataFrame, delimiter: str) -> Iterator[str]:
    # Only the characters of the line end are sure to be quoted inside a cell, so rows end in CR LF until written.
    writer = csv.writer(SimpleNamespace(write=lambda line: line[:-2] + "\n"), delimiter=delimiter)
    yield writer.writerow(_csv_cells(frame.columns.to_series()))
    for start in range(0, len(frame), 10_000):
        columns = [_csv_cells(column) for _, column in frame.iloc[start : start + 10_000].items()]
        yield "".join(map(writer.writerow, zip(*columns, strict=True)))


def _csv_cells(column: pd.Series) -> list[str]:
    if column.dtype == object:  # a workbook stores a day as its midnight
        column = pd.Series([_without_midnight(cell) for cell in column], dtype=object)
    cells = column.astype(str).where(column.notna().to_numpy(), "").tolist()
    if column.dtype.kind in "iuf":
        return cells
    return ["'" + cell if _FORMULA.match(cell) and not is_number(cell) else cell for cell in cells]


def _without_midnight(cell: object) -> object:
    return str(cell).removesuffix(" 00:00:00") if isinstance(cell, datetime.datetime) else cell


def _write_workbook(frame: pd.DataFrame, file: BinaryIO) -> None:
    import openpyxl
    from openpyxl.cell.cell import WriteOnlyCell

    from jaxnn.io.excel import escape

    if len(frame) >= 2**20 or len(frame.columns) > 2**14:
        raise LimitError("A sheet holds 1,048,575 rows and 16,384 columns at most. Write CSV or Parquet instead.")
    for name, column in frame.items():
        if column.dtype.kind == "O" and any(isinstance(cell, str) and len(cell) >= 2**15 for cell in column):
            raise LimitError(
                f"Column {name!r} has more than the 32,767 characters that a cell holds. Write CSV instead."
            )
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("Sheet1")

    def cell(value: object) -> object:
        value = _sheet_value(value)
        if not isinstance(value, str):
            return value
        text = WriteOnlyCell(sheet, escape(value))
        text.data_type = "s"
        return text

    sheet.append([cell(str(name)) for name in frame.columns])
    for row in frame.itertuples(index=False, name=None):
        sheet.append([cell(value) for value in row])
    book.save(file)


def _sheet_value(value: object) -> object:
    """The value itself if a sheet can hold it, None for a gap, and otherwise its text."""
    if pd.api.types.is_scalar(value) and (pd.isna(value) or value == ""):
        return None
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    if isinstance(value, int):
        return value if abs(value) < 10**15 else str(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    is_time = isinstance(value, datetime.date | datetime.time | datetime.timedelta)
    return value if is_time and getattr(value, "tzinfo", None) is None else str(value)


def _write_parquet(frame: pd.DataFrame, file: BinaryIO) -> None:
    try:
        import pyarrow as pa
        import pyarrow.parquet as pq
    except ImportError:
        raise FileError("Writing Parquet needs pyarrow. Install it with: pip install pyarrow") from None

    def array(column: pd.Series) -> pa.Array:
        if column.dtype == object:
            column = column.mask([isinstance(cell, str) and not cell for cell in column], None)
        try:
            return pa.array(column, from_pandas=True)
        except (pa.ArrowException, OverflowError):  # a Parquet column has one type, and a sheet's may have several
            return pa.array(column.map(str, na_action="ignore"), from_pandas=True)

    pq.write_table(pa.table([array(column) for _, column in frame.items()], names=list(map(str, frame.columns))), file)
