"""`read_table`: reads a file into a DataFrame. The content tells the format, not the name."""

import math
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from jaxnn._utils.messages import some, warn
from jaxnn._utils.validation import suggests_keywords
from jaxnn.errors import FileError, LimitError, SettingError
from jaxnn.io.conventions import Array, Conventions, fold_case, note_conventions
from jaxnn.io.csv import read_delimited
from jaxnn.io.infer import Expected, Grid, Kind, Parser, type_columns
from jaxnn.io.layout import Row
from jaxnn.io.source import Missing, ReadOptions, Source, decode, gunzip, load, name_of
from jaxnn.io.typed_formats import read_typed_format

MAX_UNPACKED_BYTES = 2 * 2**30

_TOTAL = re.compile(
    r"(?i)\b(?:(?:sub)?totals?|sum|(?:zwischen)?summe|(?:ins)?gesamt|totaal|totale|somme|suma|итого)\b|[合小][计計]"
)
_TOTAL_OR_MEAN = re.compile(r"(?i)(?:(?:grand )?totals?|sum|all|overall|average|avg\.?|mean):?")
_STATISTIC = re.compile(
    r"(?i)(?:n|count|min(?:imum)?|max(?:imum)?|median|\d\d%|var(?:iance)?|s\.?[de]|std|st\w*\.? ?(?:dev|err)\w*)[.:]?"
)
_MAX_FOOTER_ROWS = 8  # as many as pandas' describe gives
_MAX_FOOTER_COLUMNS = 10  # a wider footer is judged by its first numbers
_CHANCE_SAMPLE = 1000  # the last records, by which the chance of a match is estimated
# How unlikely a match must be. A record is often near the mean, and its columns are not independent.
_MAX_CHANCE_OF_SUM = 1e-4
_MAX_CHANCE_OF_MEAN = 1e-7
_MAX_CHANCE_OF_HINT = 0.02  # enough to bear out a label or, for a sum without one, to warn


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
    parser = Parser(
        options.decimal, options.order, options.missing_spellings, na_may_be_code=grid.na_may_be_code, warns=False
    )
    parsed = type_columns(grid, parser, expected)
    if left_out:
        warn(f"These lines of {name_of(source)} are no records, and are left out: {some(sorted(left_out))}.")
    columns = [one.values for one in parsed.values()]
    summaries, suspects = _find_summaries(columns, len(grid.lines))

    def quoted(rows: list[int]) -> str:
        return some([Row(grid.lines[row], _texts_of(columns, row)) for row in rows])

    if suspects:
        warn(f"In {name_of(source)}, {quoted(suspects)} may be a total or mean, but is kept. If it is one, delete it.")
    if summaries:
        warn(f"These lines of {name_of(source)} hold totals or statistics, and are left out: {quoted(summaries)}.")
        grid = grid.without_rows(np.isin(np.arange(len(grid.lines)), summaries))
        parsed = type_columns(grid, parser, expected)
    for name, one in parsed.items():
        if one.doubt:
            warn(f"Column {name!r}: {one.doubt}")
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


def _texts_of(columns: list[Array], row: int) -> list[str]:
    return [str(column[row]) for column in columns if not pd.isna(column[row])]


def _find_summaries(columns: list[Array], rows: int) -> tuple[list[int], list[int]]:
    """The rows that summarise the others, and the last row if it only may."""
    texts = [column for column in columns if column.dtype.kind == "O"]
    measures = [np.asarray(column) for column in columns if column.dtype.kind in "if"]
    if rows < 3 or not measures:
        return [], []
    last_rows = range(max(2, rows - _MAX_FOOTER_ROWS), rows)
    ends = [(row, str(cells[row]), cells) for cells in texts for row in (0, *last_rows)]
    totals = _labelled_totals(texts, measures) if any(_TOTAL.search(cell) for _, cell, _ in ends) else []
    gaps = (np.flatnonzero(pd.isna(column)) for column in columns if pd.isna(column[last_rows.start :]).any())
    labels = {int(found[0]): "" for found in gaps if len(found) == 1}
    for row, cell, cells in ends:
        if (_TOTAL_OR_MEAN.fullmatch(cell) or _STATISTIC.fullmatch(cell)) and (pd.Series(cells) == cell).sum() == 1:
            labels[row] = cell
    is_record = np.ones(rows, bool)
    is_record[totals] = False
    footer, suspects = _find_footer(measures[:_MAX_FOOTER_COLUMNS], is_record, last_rows.start, labels)
    if not footer and is_record[-1] and _TOTAL_OR_MEAN.fullmatch(labels.get(rows - 1, "")):
        suspects = [rows - 1]
    return sorted({*totals, *footer}), suspects


def _labelled_totals(texts: list[Array], measures: list[np.ndarray]) -> list[int]:
    """The rows that are called a total or subtotal, and whose numbers bear that out."""
    values = np.column_stack(measures).astype(float)
    is_labelled = np.zeros(len(values), bool)
    for cells in map(pd.Series, texts):
        is_labelled |= cells.isin([cell for cell in cells.unique() if _TOTAL.search(str(cell))]).to_numpy()
    labelled = np.flatnonzero(is_labelled).tolist()
    sums = np.pad(np.nancumsum(np.where(is_labelled[:, None], np.nan, values), 0), ((1, 0), (0, 0)))
    totals = []
    for position, row in enumerate(labelled):
        # Of the whole table, or of the rows since one of the last totals, since groups may be nested.
        expected = np.vstack([sums[-1], sums[row] - sums[[0, *labelled[max(0, position - 100) : position]]]])
        if _agree(np.isclose(expected, values[row], 1e-3, 0), values[row], 1 / 3).any():
            totals.append(row)
    return totals if 2 * len(totals) >= len(labelled) else []  # among many labels, a few match by chance


def _agree(is_match: np.ndarray, values: np.ndarray, share: float) -> np.ndarray:
    """Whether this share of a row's numbers match. The others may be years or ratios, and zeros show nothing."""
    is_stated = np.nan_to_num(values) != 0
    return (is_match & is_stated).sum(-1) >= np.maximum(1, share * is_stated.sum(-1))


def _find_footer(
    measures: list[np.ndarray], is_record: np.ndarray, first: int, labels: dict[int, str]
) -> tuple[list[int], list[int]]:
    """The last rows, from `first` at the earliest, that are statistics of those above; or else one that may be.

    The lead row must be the sum or mean, and be called so or match too well for chance. Those before it need a label
    and must match a statistic, and those after it need either. A label is "" where a row has its column's only gap.
    """
    rows = len(is_record)
    tail = np.column_stack([column[-_CHANCE_SAMPLE:] for column in measures]).astype(float)
    tail[~(np.isfinite(tail) & is_record[-_CHANCE_SAMPLE:, None])] = np.nan
    masks = [is_record & np.isfinite(column) for column in measures]
    counted = (column if mask.all() else column[mask] for column, mask in zip(measures, masks, strict=True))
    all_sums, all_counts = np.array([(column.sum(dtype=float), len(column)) for column in counted]).T

    footers = np.nan_to_num(tail[first - rows :])
    sums = all_sums - footers[::-1].cumsum(0)[::-1]  # above each row at which a footer may start
    means = sums / (all_counts - np.isfinite(tail[first - rows :])[::-1].cumsum(0)[::-1]).clip(1)
    if not labels and not _agree(_rounds_to(np.stack([sums, means]), footers), footers, 2 / 3).any():
        return [], []  # as nearly every table

    suspects = []
    for start, own_sums, own_means in zip(range(first, rows), sums, means, strict=True):
        lead = next((row for row in range(start, rows) if not _STATISTIC.fullmatch(labels.get(row, ""))), start)
        is_certain, is_possible = _is_sum_or_mean(
            tail[lead - rows], labels.get(lead), own_sums, own_means, tail[: start - rows]
        )
        if is_certain or (is_possible and start == rows - 1):
            suspects = [lead]
        if is_certain:
            statistics = _statistics(np.column_stack([column[:start][is_record[:start]] for column in measures]))
            unproven = [row for row in range(start, rows) if row < lead or (row > lead and not labels.get(row))]
            others = (tail[row - rows] for row in unproven if is_record[row])
            if all(_agree(_rounds_to(statistics, values), values, 1 / 2).any() for values in others):
                return list(range(start, rows)), []
    return [], suspects


def _statistics(values: np.ndarray) -> np.ndarray:
    """A row for each statistic that a footer may give."""
    table = pd.DataFrame(values)
    return np.vstack([table.describe(), table.agg(["sum", "var", "sem"]), table.std(ddof=0)])


def _is_sum_or_mean(
    values: np.ndarray, label: str | None, sums: np.ndarray, means: np.ndarray, records: np.ndarray
) -> tuple[bool, bool]:
    """Whether a row is certainly the sum or mean of the `records` above it, and whether it may be their sum."""
    if _TOTAL_OR_MEAN.fullmatch(label or ""):
        is_exact = _agree(np.isclose([sums, means], values, 1e-3, 0), values, 1 / 3).any()
        chance = min(_chance(sums, values, records, 1 / 3), _chance(means, values, records, 1 / 3))
        return bool(is_exact) or chance < _MAX_CHANCE_OF_HINT, False
    if not _agree(_rounds_to(np.stack([sums, means]), values), values, 2 / 3).any():
        return False, False
    if np.allclose(2 * records[-2:], [records[-1], values]):  # in a series that doubles, each row is the sum
        return False, False
    chance = _chance(sums, values, records, 2 / 3)
    certain, possible = (_MAX_CHANCE_OF_HINT, 1) if label == "" else (_MAX_CHANCE_OF_SUM, _MAX_CHANCE_OF_HINT)
    return chance < certain or _chance(means, values, records, 2 / 3) < _MAX_CHANCE_OF_MEAN, chance < possible


def _last_digit(values: np.ndarray) -> np.ndarray:
    """The worth of each number's last digit, such as 0.01 for 5.08, and 1 for a whole number."""
    units = 10.0 ** -np.arange(10)
    scaled = values[..., None] / units
    return np.where(np.abs(scaled - scaled.round()) < 1e-5, units, units[-1]).max(-1)


def _rounds_to(statistics: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.abs(statistics - values) <= _last_digit(values) / 2 + 1e-12 * np.abs(values)


def _chance(statistics: np.ndarray, values: np.ndarray, records: np.ndarray, share: float) -> float:
    """The probability that a record matches the `statistics` as well as these `values` do. 1 if too few do.

    In each column it is the nearest-neighbour density of the `records` there, times the step between possible values.
    """
    is_match = _rounds_to(statistics, values) & (values != 0)
    if not _agree(is_match, values, share):
        return 1
    chance = float(math.comb(np.count_nonzero(np.nan_to_num(values)), is_match.sum()))
    for value, column in zip(values[is_match], records.T[is_match], strict=True):
        distances = np.sort(np.abs(column[~np.isnan(column)] - value))
        if len(distances) > 2:
            digit = float(_last_digit(value))
            step = digit * max(1, math.gcd(*map(round, distances / digit)))
            radius = distances[math.isqrt(len(distances))]
            chance *= np.mean(distances <= radius) * step / max(2 * radius, step)
    return chance
