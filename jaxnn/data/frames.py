"""Converts any table to a pandas DataFrame, aligns rows by their index, and finds columns by name."""

import difflib
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jaxnn._utils.messages import listing, warn
from jaxnn.data.formula import quote
from jaxnn.errors import DataError, JaxnnError
from jaxnn.io.conventions import fold_case

if TYPE_CHECKING:
    import polars


# A pandas, polars, Arrow, Dask or narwhals table, a path, a mapping of columns, a list of records, or an array.
Table: TypeAlias = Any
Indexed = TypeVar("Indexed", pd.Series, pd.DataFrame)

_FRAME_LIBRARIES = ("polars", "narwhals")  # whose series have names too


def as_frame(data: Table) -> pd.DataFrame:
    """Any table as a DataFrame whose column names are text. `data` is neither copied nor changed.

    The columns of a 2-D array are named x1, x2, …
    """
    if isinstance(data, str | os.PathLike):
        from jaxnn.io.read import read_table  # the readers of files are slow to import

        data = read_table(data)
    try:
        frame = _convert(_in_memory(data))
    except (TypeError, ValueError) as error:
        raise DataError(f"Cannot use this {type(data).__name__} as a table: {error}") from error
    if all(isinstance(name, str) for name in frame.columns):
        return frame
    frame = frame.copy(deep=False)
    frame.columns = [str(name) for name in frame.columns]
    return frame


def is_bare(data: Table) -> bool:
    """Whether `data` is an array or a list of rows, whose columns have positions but no names."""
    if isinstance(data, list | tuple):
        return not _is_record(data) and not (data and _is_record(data[0]))
    if isinstance(data, np.ndarray):
        return data.dtype.names is None
    has_names = isinstance(data, pd.Series) or hasattr(type(data), "columns") or _library(data) in _FRAME_LIBRARIES
    return hasattr(data, "__array__") and not has_names


def join(x: Table, y: Table) -> tuple[str, pd.DataFrame]:
    """The formula and the single table that `fit(X, y)` stands for. The rows keep the order and the index of `x`."""
    x = _in_memory(x)
    y = _in_memory(y)
    predictors = as_frame(x)
    if _has_index(x) and _has_index(y) and _is_reordered(y.index, x.index):
        y = aligned(y, x.index, "y")
        warn("y has the index of X in another order, and is matched by it. To match by position, give y.to_numpy().")
    responses = _responses(y)
    if len(predictors) != len(responses):
        raise DataError(f"X has {len(predictors):,} rows but y has {len(responses):,}. Give one response for each row.")
    taken = set(predictors.columns)
    names = []
    for position, name in enumerate(responses.columns):
        if name in predictors.columns and not is_bare(y):
            _refuse_response_among_predictors(predictors[name], responses.iloc[:, position])
        while name in taken:
            name += "_"
        taken.add(name)
        names.append(name)
    table = predictors.copy(deep=False)
    for position, name in enumerate(names):
        table = pd.concat([table, responses.iloc[:, position].set_axis(table.index).rename(name)], axis=1)
    table.attrs = predictors.attrs
    return " + ".join(map(quote, names)) + " ~ .", table


def _has_index(data: Table) -> bool:
    return isinstance(data, pd.Series | pd.DataFrame)


def _is_reordered(index: pd.Index, other: pd.Index) -> bool:
    """Whether two indexes hold the same labels in different orders."""
    return len(index) == len(other) and not index.equals(other) and Counter(index) == Counter(other)


def aligned(values: Indexed, index: pd.Index, name: str) -> Indexed:
    """`values` in the order of `index`, if it has the same labels. Otherwise its rows can only go by position."""
    if not _is_reordered(values.index, index):
        return values
    if not index.is_unique:
        raise DataError(
            f"{name} has the table's index in another order, and labels repeat, so its rows cannot be matched. "
            f"Make the index unique, or to match by position give {name}.to_numpy()."
        )
    return values.reindex(index)


class Names:
    """Finds a table's columns by name, forgiving letter case and outer spaces where that leaves only one."""

    def __init__(self, columns: Iterable[str], error: type[JaxnnError] = DataError) -> None:
        self.error = error
        self.alike: dict[str, list[str]] = defaultdict(list)
        for column in columns:
            self.alike[fold_case(column)].append(column)

    def __contains__(self, name: str) -> bool:
        return fold_case(name) in self.alike

    def find(self, name: str) -> str:
        """The table's own spelling of `name`."""
        alike = self.alike.get(fold_case(name), [])
        matches = [column for column in alike if column == name] or alike
        if len(matches) == 1:
            return matches[0]
        if len(set(matches)) == 1:
            raise DataError(f"The table has {len(matches)} columns named {matches[0]!r}. Rename or drop all but one.")
        nearest = matches or [self.alike[key][0] for key in difflib.get_close_matches(fold_case(name), self.alike)]
        columns = [column for group in self.alike.values() for column in group]
        advice = f"Did you mean {listing(nearest, 'or')}?" if nearest else f"Its columns are {listing(columns)}."
        raise self.error(f"The table has no column {name!r}. {advice}")


def find_column(table: pd.DataFrame, name: str) -> pd.Series:
    """The table's column of that name, as `Names` finds it."""
    return table[Names(table.columns).find(name)]


def _library(data: Table) -> str:
    return type(data).__module__.partition(".")[0]


def _in_memory(data: Table) -> Table:
    """The table inside a narwhals wrapper, and the result of a Dask computation."""
    if _library(data) == "narwhals":
        data = data.to_native()
    return data.compute() if _library(data) in ("dask", "dask_expr") else data


def _is_record(row: object) -> bool:
    """Whether a row names its cells: a mapping, a named tuple, or a Series with names as its index."""
    if isinstance(row, pd.Series):
        return not isinstance(row.index, pd.RangeIndex)
    return isinstance(row, Mapping) or hasattr(row, "_asdict")


def _convert(data: Table) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, pd.Series):
        return data.to_frame("x1" if data.name is None else data.name)
    if _library(data) == "polars":
        table = data.to_frame() if hasattr(data, "to_frame") else data.lazy().collect()
        return pd.DataFrame({column.name: _from_polars(column) for column in table.get_columns()})
    if hasattr(data, "column_names"):
        return _from_arrow(data)
    if hasattr(data, "_asdict"):
        data = data._asdict()
    if isinstance(data, Mapping):
        is_one_row = all(pd.api.types.is_scalar(value) for value in data.values())
        return pd.DataFrame([dict(data)] if is_one_row else dict(data))
    if is_bare(data):
        array = np.array(data, dtype=object) if isinstance(data, list | tuple) else np.asanyarray(data)
        if array.ndim != 2:
            raise ValueError(f"it has shape {array.shape}. Give it two dimensions, rows by columns.")
        return pd.DataFrame(array, columns=[f"x{j + 1}" for j in range(array.shape[1])], copy=False).infer_objects()
    if isinstance(data, np.ndarray):
        return pd.DataFrame(data)
    if isinstance(data, list | tuple):
        return pd.DataFrame([row._asdict() if hasattr(row, "_asdict") else dict(row) for row in data])
    if hasattr(data, "to_pandas"):
        return data.to_pandas()
    if hasattr(data, "columns") and hasattr(data, "__array__"):
        return pd.DataFrame(np.asarray(data), columns=list(data.columns)).infer_objects()
    if hasattr(data, "toarray"):
        raise TypeError("sparse matrices are not supported. Call its toarray() first.")
    raise TypeError("give a DataFrame, a path, a dict of columns or a 2-D array.")


def _from_arrow(table: Table) -> pd.DataFrame:
    """Converts an Arrow table. Unordered dictionaries are sorted, since their order is only that of appearance."""
    frame = table.to_pandas()
    for position, (_, cells) in enumerate(frame.items()):
        if isinstance(cells.dtype, pd.CategoricalDtype) and not cells.cat.ordered:
            frame.isetitem(position, cells.cat.reorder_categories(cells.cat.categories.sort_values()))
    return frame


def _from_polars(column: "polars.Series") -> ArrayLike:
    """Converts a polars column without `to_pandas`, which needs the optional pyarrow."""
    import polars

    if isinstance(column.dtype, polars.Enum):
        return pd.Categorical(column.to_list(), column.dtype.categories.to_list(), ordered=True)
    if isinstance(column.dtype, polars.Categorical):
        return pd.Categorical(column.to_list())
    if isinstance(column.dtype, polars.Datetime) and column.dtype.time_zone:
        return pd.DatetimeIndex(column.to_numpy(), tz="UTC").tz_convert(column.dtype.time_zone).array
    is_int128 = column.dtype.is_integer() and str(column.dtype).endswith("128")
    if column.dtype.is_nested() or is_int128:  # types that NumPy lacks
        return pd.Series(column.to_list(), dtype=object)
    if column.dtype.is_integer() and column.null_count():
        return pd.array(column.to_list())
    return column.to_numpy()


def _responses(y: Table) -> pd.DataFrame:
    if isinstance(y, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        y = pd.Series(y)
        return as_frame(y.to_frame("y" if y.name is None else y.name))
    if not is_bare(y):
        return as_frame(y).rename(columns={"": "y"})
    array = np.array(y, dtype=object) if isinstance(y, list | tuple) else np.asanyarray(y)
    frame = as_frame(array[:, None] if array.ndim == 1 else array)
    return frame.set_axis(["y"] if frame.shape[1] == 1 else [f"y{j + 1}" for j in range(frame.shape[1])], axis=1)


def _refuse_response_among_predictors(predictor: pd.Series, response: pd.Series) -> None:
    if predictor.reset_index(drop=True).equals(response.reset_index(drop=True)):
        raise DataError(f"X holds the response {response.name!r} itself. Drop that column from X.")
