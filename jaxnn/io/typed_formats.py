"""Reads the formats that store their columns' types: Parquet, Stata, SPSS, SAS and ARFF."""

import io
import re
from collections.abc import Collection
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from jaxnn.errors import FileError, LimitError, SettingError
from jaxnn.io.conventions import fold_case, is_missing_value
from jaxnn.io.source import ReadOptions, decode

if TYPE_CHECKING:
    import pyarrow as pa


MAX_PARQUET_CELLS = 500_000_000

# Each format's name, pyreadstat's function for it, and how its files start.
_STATISTICAL_FORMATS = (
    ("Stata", "read_dta", rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01[\x00\x01]"),
    ("SPSS", "read_sav", rb"\$FL[23]@"),
    ("SPSS", "read_por", rb"(?s).{0,500}ASCII SPSS PORT FILE"),
    ("SAS", "read_sas7bdat", rb"\x00{12}\xc2\xea\x81\x60"),
    ("SAS", "read_xport", rb"HEADER RECORD\*{7}LIB"),
)
_STATA_PERIODS = {"%tm": 1, "%tq": 3, "%th": 6}  # in months; pyreadstat leaves them as counts since 1960
_ARFF = re.compile(rb"(?:\xef\xbb\xbf)?(?:\s*%.*\n)*+\s*@relation\s", re.IGNORECASE)


def read_typed_format(
    data: bytes, options: ReadOptions, numeric: Collection[str]
) -> tuple[pd.DataFrame, pd.DataFrame] | None:
    """The table with `missing` applied, and its cells in the types of the file. None if it is in no such format.

    The columns that a model takes as `numeric`, by their folded names, keep their codes in place of any labels.
    """
    if data.startswith(b"PAR1") and b"\0" in data[:1000]:
        table, cells = _read_parquet(data)
    elif found := [(name, function) for name, function, start in _STATISTICAL_FORMATS if re.match(start, data)]:
        table = cells = _read_statistical(data, *found[0], options, numeric)
    elif _ARFF.match(data):
        table = cells = _read_arff(decode(data, options.encoding).text)
    else:
        return None
    if options.skip:
        raise SettingError("skip applies to delimited text and xlsx workbooks only. Leave it out.")
    table = table.copy(deep=False)
    for position in range(table.shape[1]):
        table.isetitem(position, _without(table.iloc[:, position], options.missing_spellings))
    return table, cells


def _read_statistical(
    data: bytes, program: str, function: str, options: ReadOptions, numeric: Collection[str]
) -> pd.DataFrame:
    """Dates come as dates, user-defined missing values as NaN, and codes that all have labels as categories."""
    try:
        import pyreadstat
    except ImportError:
        raise FileError(f'{program} files need pyreadstat. Install it with: pip install "jaxnn[stats-files]"') from None
    encoding = {"encoding": options.encoding} if options.encoding and function != "read_por" else {}
    try:
        table, about = getattr(pyreadstat, function)(io.BytesIO(data), dates_as_pandas_datetime=True, **encoding)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError, OverflowError) as error:
        raise FileError(f"this {program} file is damaged, or needs encoding= (--encoding): {error}.") from error
    for name, column in table.items():
        if column.dtype.kind == "O":
            column = column.mask(column == "").infer_objects()  # these programs have no other missing text
        column = _without(column, options.missing_spellings)  # which may name a code, before it becomes its label
        if months := _STATA_PERIODS.get(str(about.original_variable_types.get(name))[:3]):
            since_1970 = column.to_numpy(float) * months - 120
            column = pd.Series(since_1970.astype("datetime64[M]").astype("datetime64[us]"))
        labels = {} if fold_case(name) in numeric else about.variable_value_labels.get(name, {})
        codes = column.dropna().unique()
        if labels and all(code in labels for code in codes):  # a scale with labels only at its ends stays numbers
            names = dict.fromkeys(labels[code] for code in sorted(codes))
            is_ordinal = about.variable_measure.get(name) == "ordinal"
            column = column.map(labels).astype(pd.CategoricalDtype(list(names), ordered=is_ordinal))
        table[name] = column
    return table


def _read_arff(text: str) -> pd.DataFrame:
    from scipy.io import arff  # slow to import

    try:
        records, about = arff.loadarff(io.StringIO(text))
    except (arff.ArffError, NotImplementedError, ValueError, IndexError, StopIteration) as error:
        raise FileError(f"this ARFF file is damaged, sparse or holds free text ({error}). Save it as CSV.") from error
    table = pd.DataFrame({name: records[name] for name in about.names()})
    for name in table:
        kind, levels = about[name]
        if kind == "nominal":
            labels = table[name].str.decode("ascii")
            table[name] = pd.Categorical(labels.where(labels.isin(levels)), levels)
    return table


def _read_parquet(data: bytes) -> tuple[pd.DataFrame, pd.DataFrame]:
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
    return table, cells


def _with_named_index(table: pd.DataFrame) -> pd.DataFrame:
    """Make a column of each index with a name, which pandas stored apart."""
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
    if not missing:
        return column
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
