"""Reading Parquet, whose columns come with their types."""

from collections.abc import Collection
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from jaxnn.errors import FileError, LimitError
from jaxnn.io.conventions import is_missing_value

if TYPE_CHECKING:
    import pyarrow as pa


MAX_PARQUET_CELLS = 500_000_000


def read_parquet(data: bytes, missing: Collection[str]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The table with `missing` applied, and its cells in the very types of the file."""
    try:
        import pyarrow as pa
        import pyarrow.parquet as pq
    except ImportError:
        raise FileError("Parquet needs pyarrow. Install it with: pip install pyarrow") from None
    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        if file.metadata.num_rows * file.metadata.num_columns > MAX_PARQUET_CELLS:
            raise LimitError(f"it has more than {MAX_PARQUET_CELLS:,} cells. Use fewer rows or columns.")
        stored = file.read()
        table = _with_named_index(stored.to_pandas(date_as_object=False))
        cells = table.copy(deep=False)
        for name, column in zip(stored.column_names, stored.columns, strict=True):
            if name in table.columns:
                _restore_type(table, cells, name, column)
    except LimitError:
        raise
    except (pa.ArrowException, OSError, ValueError, KeyError) as error:
        raise FileError(f"it is a damaged or incomplete Parquet file ({error}).") from error
    if missing:
        for position in range(table.shape[1]):
            table.isetitem(position, _without(table.iloc[:, position], missing))
    return table, cells


def _with_named_index(table: pd.DataFrame) -> pd.DataFrame:
    """An index with a name is a column that pandas stored apart."""
    named = [name for name in table.index.names if name is not None and name not in table.columns]
    if named:
        table = table.reset_index(named)
    return table.reset_index(drop=True)


def _restore_type(table: pd.DataFrame, cells: pd.DataFrame, name: str, column: "pa.ChunkedArray") -> None:
    """Undo what pandas does by default: whole numbers with gaps become floats, and days become midnights."""
    import pyarrow as pa

    exact = pd.arrays.ArrowExtensionArray(column)
    if pa.types.is_integer(column.type) and column.null_count:
        nullable = str(column.type).replace("uint", "UInt").replace("int", "Int")
        table[name] = pd.api.types.pandas_dtype(nullable).__from_arrow__(column)
        cells[name] = table[name]
    elif pa.types.is_boolean(column.type) and column.null_count:
        table[name] = exact.astype("boolean")
        cells[name] = table[name]
    elif pa.types.is_date(column.type):
        cells[name] = exact


def _without(column: pd.Series, missing: Collection[str]) -> pd.Series:
    """Blank the cells that equal a spelling of `missing`, as text, as a number or as a date."""
    present = column.notna().to_numpy()
    values = column[present]
    if isinstance(values.dtype, pd.CategoricalDtype):
        values = values.astype(values.dtype.categories.dtype)
    if isinstance(values.dtype, pd.DatetimeTZDtype):
        values = values.dt.tz_localize(None)
    is_gap = np.zeros(len(column), bool)
    if values.dtype.kind == "O":
        is_gap[present] = [_is_missing_object(cell, missing) for cell in values]
    else:
        is_gap[present] = is_missing_value(values.to_numpy(), missing)
    if not is_gap.any():
        return column
    if column.dtype.kind in "iu":
        column = column.convert_dtypes()
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.remove_categories(column[is_gap].unique())
    return column.mask(is_gap)


def _is_missing_object(cell: object, missing: Collection[str]) -> bool:
    if isinstance(cell, Decimal):
        for spelling in missing:
            with suppress(InvalidOperation):
                if cell == Decimal(spelling):
                    return True
    return isinstance(cell, str) and cell.strip() in missing
