"""Finds the table among a file's rows, which may also hold titles, comments, units and notes.

The records come first: they are the run of rows whose cells agree best with their columns' types. The header is the
row above them that names most columns. If that leaves a doubt, the file is refused and the user says `skip=`. Any line
that might have been a record and is left out is listed in `Layout.left_out`, for a warning.
"""

import operator
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from itertools import islice
from typing import NamedTuple

from jaxnn.errors import FileError
from jaxnn.io.conventions import NO_VALUE, QUOTED_NA
from jaxnn.io.dates import is_date
from jaxnn.io.infer import Block, unpack
from jaxnn.io.numbers import is_number
from jaxnn.io.source import ReadOptions

SAMPLE_ROWS = 80  # how many rows are looked at to find the delimiter and the header
COMMENT_MARKS = "#%"
NUMBER, DATE, WORD, GAP = "ndw "  # the types of a cell

_MAX_TYPED_COLUMNS = 50  # a wider table is judged by its first columns
_MAX_SAMPLE_CELLS = 10_000
_MAX_NOTES = 200
_MAX_FOOTER_DETAILS = 12  # rows such as "Year,2020", beyond which they are records after all
_BLOCK_ROWS = 256
_SENTENCE_WORDS = 4

_SPREADSHEET_ERROR = re.compile(r"#(?:N/?A|[A-Z/0]+[!?])", re.IGNORECASE)
_QUALIFIED_NUMBER = re.compile(r"[<>≤≥~]=? ?-?[\d.,]+|-?[$€£]?[\d.,]+ ?[+kKMB]")
_DIGITS = re.compile(r"\s*-?\d[-\d.,:/ ]*")
_SPACED_MARK = re.compile(r"\s*[#%]+(?:\s|$)")
_RULE = re.compile(r"(?=.*(?:[-=_]{3}|:-|-:))(?:[-=_:|\s]|(?<=-)\+)+")  # also psql's and Markdown's
_UNIT = re.compile(r"[(\[].*[)\]]")
_PROSE = re.compile(r"the|of|at|by|from|and|for|is|are|with|.*:|\w{4,}[.,]|(?:\S+ ){4}.*| \S+ .*")
_NOTE_SIGN = re.compile(
    r"\s*(?:(?:(?:data )?sources?|(?:foot)?notes?|n\.?b\.?|key|legend|quellen?|anmerkung(?:en)?|stand|fuentes?|notas?)"
    r" ?:|[*†‡©¹²³]|\(c\) |copyright |\(?[1-9a-z]\) |\[\d\]|\(\d+ rows?\b|[-_=~`]{3,})",
    re.IGNORECASE,
)


class Row(NamedTuple):
    """The cells that start on a line. A workbook's are given as text, and as they are stored in `values`."""

    line: int
    cells: list[str]
    values: Sequence[object] = ()
    follows_blank: bool = False

    def __str__(self) -> str:
        text = ", ".join(filter(None, map(str.strip, self.cells))).replace(QUOTED_NA, "NA")
        return f"line {self.line} ({text[:60] + '…' * (len(text) > 60)!r})"


@lru_cache(2**13)
def cell_type(cell: str) -> str:
    """NUMBER, DATE, WORD or GAP. A cell such as <5 or #DIV/0! shows nothing about its row, and counts as a gap."""
    cell = cell.strip()
    if is_number(cell):
        return GAP if cell.isalpha() else NUMBER  # inf may be a name
    if cell in NO_VALUE or _QUALIFIED_NUMBER.fullmatch(cell) or _SPREADSHEET_ERROR.fullmatch(cell):
        return GAP
    return DATE if is_date(cell) else WORD


def _type_with_gaps(missing: Collection[str], cell: str) -> str:
    return GAP if cell.strip() in missing and is_word(cell) else cell_type(cell)


def is_value(cell: str) -> bool:
    """Whether a cell is a number or a date."""
    return cell_type(cell) in (NUMBER, DATE)


def is_word(cell: str) -> bool:
    """Whether a cell is neither a value nor a gap."""
    return cell_type(cell) == WORD


def is_marked(cells: Sequence[str]) -> bool:
    """Whether a row starts as a comment does."""
    first = cells[0].strip() if cells else ""
    return bool(first) and first[0] in COMMENT_MARKS and not _SPREADSHEET_ERROR.fullmatch(first)


def is_rule(line: str) -> bool:
    """Whether a line is only dashes or the like, as under a header."""
    return _RULE.fullmatch(line) is not None


def opens_note(text: str) -> bool:
    """Whether a text starts as a note does, such as with "Source:" or an asterisk."""
    return _NOTE_SIGN.match(text) is not None


def _count_filled(cells: Iterable[str]) -> int:
    return sum(map(bool, map(str.strip, cells)))


def _count_values(cells: Sequence[str]) -> int:
    return sum(map(is_value, cells[:_MAX_TYPED_COLUMNS]))


def _has_spaced_cells(cells: Sequence[str]) -> bool:
    return any(cells[1:]) and all(cell.startswith(" ") for cell in cells[1:] if cell)


class Schema:
    """The width and the column types that most of a file's first rows share, against which any row can be tested."""

    def __init__(self, sample: list[Row], missing: Collection[str]) -> None:
        self._type = partial(_type_with_gaps, missing) if missing else cell_type
        rows = [row for row in sample if not (is_marked(row.cells) and _SPACED_MARK.match(row.cells[0]))] or sample
        rows = [row for row in rows if len(row.cells) > 1 or not is_marked(row.cells)] or rows
        weights = dict.fromkeys((len(row.cells) for row in rows), 0)
        if len(weights) > 1:
            for row in rows:  # values weigh more than words, so that a short table outweighs a long preamble
                weights[len(row.cells)] += _count_filled(row.cells) + 4 * _count_values(row.cells)
        self.width = max(weights, key=weights.__getitem__)
        table = [row.cells for row in rows if len(row.cells) == self.width][-2 * SAMPLE_ROWS :]
        columns = list(zip(*table, strict=True))

        self.types: dict[int, str] = {}  # the columns that hold mostly numbers, or mostly dates
        self.strictly_typed_columns: list[int] = []  # the typed columns in which a word is a surprise
        for position, column in enumerate(columns[:_MAX_TYPED_COLUMNS]):
            types = "".join(map(self._type, column)).replace(GAP, "")
            usual = max(NUMBER, DATE, key=types.count)
            if types and (2 * types.count(usual) >= len(types) or types.endswith(3 * usual)):
                self.types[position] = usual
                words = [cell for cell in column if self._type(cell) == WORD] if WORD in types else []
                if types.count(usual + WORD) <= 2 and len(set(words)) == len(words):
                    self.strictly_typed_columns.append(position)

        self.used = [p for p, column in enumerate(columns) if p in self.types or 2 * _count_filled(column) > len(table)]
        self.levels = {p: set(columns[p]) - {""} for p in self.used if p > 0 and p not in self.types}
        self.is_padded = 2 * sum(map(_has_spaced_cells, table)) > len(table)
        self.is_double_spaced = 2 * sum(row.follows_blank for row in rows) > len(rows)
        self.first_typed = min(self.types, default=None)
        self.min_cells = max(self.used, default=0) + 1
        self._table = table

    @cached_property
    def _labelled_rows(self) -> list[list[str]]:
        return [cells for cells in self._table if _count_filled(cells) > 1 and not self.is_sentence(cells)]

    @cached_property
    def max_words(self) -> list[int]:
        """The most words that a record has in each column."""
        records = [cells for cells in self._labelled_rows if self.compare(cells)[0] or not self.types]
        return [max(len(cell.split()) for cell in column) for column in zip(*records, strict=True)]

    @cached_property
    def has_signed_labels(self) -> bool:
        """Whether some records start as a note does."""
        return any(opens_note(cells[0]) for cells in self._labelled_rows[: len(self._labelled_rows) // 2 + 1])

    @cached_property
    def has_bare_labels(self) -> bool:
        """Whether some rows in the midst of the table fill just one cell."""
        count = len(self._table)
        return any(_count_filled(cells) == 1 for cells in self._table[count // 4 : count // 2 + 1])

    def fits(self, cells: Sequence[str]) -> bool:
        """Whether a row has a cell for each column, and nothing beyond."""
        return len(cells) == self.width or (len(cells) >= self.min_cells and not _count_filled(cells[self.width :]))

    def is_full(self, cells: Sequence[str]) -> bool:
        """Whether a row fills every column that is in use, but perhaps the first, which may be an unnamed index."""
        return self.fits(cells) and all(cells[position].strip() for position in self.used if position > 0)

    def is_sentence(self, cells: Sequence[str]) -> bool:
        """Whether a row looks like prose that was cut at its commas."""
        return not self.is_padded and _has_spaced_cells(cells)

    def is_set_off(self, row: Row) -> bool:
        """Whether a blank line parts a row from those above."""
        return row.follows_blank and not self.is_double_spaced

    def compare(self, cells: Sequence[str], positions: Collection[int] | None = None) -> tuple[int, int]:
        """How many of a row's cells have their column's type, and how many have another."""
        present = self.types if positions is None else positions
        if len(cells) < self.width:
            present = [position for position in present if position < len(cells)]
        found = list(map(self._type, map(cells.__getitem__, present)))
        matches = sum(map(operator.eq, found, map(self.types.get, present)))
        return matches, len(found) - found.count(GAP) - matches

    def is_record(self, cells: Sequence[str]) -> bool:
        """Whether a row is plainly data. If not, it may still be a record with gaps or stray words."""
        first = self.first_typed
        has_digits = first is not None and len(cells) == self.width and _DIGITS.fullmatch(cells[first])
        if has_digits and not opens_note(cells[0]):
            return True  # nearly every row ends here
        if not self.fits(cells) or self.is_comment(cells):
            return False
        if not self.types:
            return not self.is_sentence(cells) and (
                _count_filled(cells) > 1 or (self.width == 1 and not opens_note(cells[0]))
            )
        matches, clashes = self.compare(cells)
        return matches > 0 and not (self.is_sentence(cells) and (clashes or opens_note(cells[0])))

    def is_comment(self, cells: Sequence[str]) -> bool:
        """Whether a row is a comment. The records "#ff0000,3" and "% change,1.5" start with a mark too."""
        if not is_marked(cells):
            return False
        if not self.fits(cells) or 0 in self.types:
            return True
        if self.compare(cells)[0] or any(cells[position] in known for position, known in self.levels.items()):
            return False
        return _SPACED_MARK.match(cells[0]) is not None or _count_filled(cells) < min(2, self.width)

    def is_note(self, row: Row) -> bool:
        """Whether a row below the last plain record starts the notes, and is neither a record nor a broken one."""
        cells = row.cells
        filled = _count_filled(cells)
        is_sentence = self.is_sentence(cells)
        clashes = self.compare(cells)[1]
        fits = self.fits(cells)
        if not is_sentence and (2 * _count_values(cells) > filled or (fits and filled > 1 and not clashes)):
            return False
        start = next((position for position, cell in enumerate(cells) if cell.strip()), 0)
        if opens_note(cells[start]):
            return self.is_set_off(row) or not (fits and (self.has_signed_labels or self.has_bare_labels))
        if not any(map(is_word, cells)):
            return False
        is_misplaced = is_sentence or (filled == 1 and (clashes > 0 or not fits))
        if self.is_set_off(row) or (0 in self.types and self.width > 1 and is_misplaced):
            return True
        words = len("".join(cells).split()) if is_sentence else max(len(cell.split()) for cell in cells)
        usual_words = self.max_words[start] if start < len(self.max_words) else 1
        if not fits:
            return words >= usual_words + 2
        is_prose = words >= _SENTENCE_WORDS and (words >= usual_words + 3 or cells[0].endswith("."))
        return is_prose and (clashes > 0 or not self.has_bare_labels)


@dataclass(frozen=True)
class Layout:
    """Where a table starts: its `names`, with "" for a column that has none, and the first rows of its `body`."""

    names: list[str]
    header: Row
    body: list[Row]
    schema: Schema
    is_chosen: bool  # whether the user said where the table starts, so that another below it is no error
    left_out: list[Row] = field(default_factory=list)


def find_layout(rows: Iterator[Row], options: ReadOptions, *, from_r: bool = False) -> Layout:
    """Find the header in the first of `rows`. The rest of them, and `Layout.body`, are for `collect`.

    `from_r` says that R may have written the file, so that a header one field short is a sign of row names.
    """
    sample = _sample(rows)
    if not sample:
        raise FileError(f"it is empty below line {options.skip}." if options.skip else "it is empty.")
    schema = Schema(sample, options.missing_spellings)
    table = [row for row in sample if not schema.is_comment(row.cells)] or sample
    is_chosen = options.skip is not None
    if options.header is False:
        names = [f"V{position + 1}" for position in range(len(table[0].cells))]
        return Layout(names, Row(0, []), sample[sample.index(table[0]) :], schema, is_chosen)

    left_out: list[Row] = []
    if is_chosen:
        header = _commented_header(sample[:1], table, schema, is_certain=True) or table[0]
    else:
        find_header = _header_above_records if schema.strictly_typed_columns else _header_of_text
        header = find_header(sample, table, schema, from_r)
        left_out = _data_above(header, table, schema)
    body = [row for row in sample if row.line > header.line]
    if body and is_rule(" ".join(body[0].cells)):  # the header is underlined
        del body[0]
    while len(body) > 1 and _is_subheader(body[0].cells, schema):
        left_out.append(body.pop(0))

    names = [cell.strip() for cell in header.cells]
    if _lacks_row_names(names, body, from_r):
        names = ["", *names]
    if options.header is None and _is_data(names, body, schema):
        raise FileError(
            f"{header} holds values where the columns' names are expected. Say header=False (--no-header) to call them "
            "V1, V2, ..., header=True (--header) if these are the names, or skip= (--skip) if they stand on another "
            "line."
        )
    return Layout(names, header, body, schema, is_chosen, left_out)


def _filled_rows(rows: Iterable[Row]) -> Iterator[Row]:
    """The rows that hold something. pandas writes a gap in a table of one column as two quotes, which count."""
    follows_blank = False
    for row in rows:
        if "".join(row.cells).strip() or row.cells == [""]:
            yield row._replace(follows_blank=True) if follows_blank else row
            follows_blank = False
        else:
            follows_blank = True


def _sample(rows: Iterator[Row]) -> list[Row]:
    """The first rows. Comments do not count, and few rows of a wide table will do."""
    sample = []
    counted = 0
    cells = 0
    for row in _filled_rows(rows):
        sample.append(row)
        if not is_marked(row.cells) or (not _SPACED_MARK.match(row.cells[0]) and _count_values(row.cells)):
            counted += 1
            cells += _count_filled(row.cells)
        if counted >= SAMPLE_ROWS or (counted >= 12 and cells > _MAX_SAMPLE_CELLS):
            break
    return sample


def _first_record(table: list[Row], schema: Schema) -> int:
    """The position at which the records start: that of the maximum-sum run of rows (Kadane's algorithm).

    A row scores one for each cell that has its column's type, and loses one for each that has another.
    """
    best_total, best_start = 0, 0
    total, start = 0, None
    follows_record = False
    for position, row in enumerate(table):
        matches, clashes = (
            schema.compare(row.cells, schema.strictly_typed_columns) if schema.fits(row.cells) else (0, 0)
        )
        is_full = schema.is_full(row.cells)
        total += matches - clashes
        is_heading = is_full and clashes and not matches and (schema.is_set_off(row) or not follows_record)
        if total < 0 or (is_heading and (clashes > 1 or schema.is_set_off(row))):
            total, start = 0, None
        elif start is None and total > 0 and (is_full or _count_filled(row.cells) > 2):  # not a key and its value
            start = position
        if start is not None and total > best_total:
            best_total, best_start = total, start
        follows_record = is_full and matches > 0
    return best_start


def _header_above_records(sample: list[Row], table: list[Row], schema: Schema, from_r: bool) -> Row:
    """The row above the records that names most columns; else a comment, or a first row such as "land,2019,2020"."""
    start = _first_record(table, schema)
    records = table[start:]
    labels = {row.cells[0] for row in records if is_word(row.cells[0])}

    def rank(row: Row) -> tuple[int, bool, bool]:
        """How many columns a row names. Of equals, one without values, and then one that is no prose, comes first."""
        cells = [cell.strip() for cell in row.cells]
        names = {cells[p] for p in schema.used if p < len(cells) and cells[p] and not _UNIT.fullmatch(cells[p])}
        has_values, clashes = schema.compare(cells)
        has_index = len(names) > 1 and not cells[0] and not has_values
        count = len(names) + has_index - _count_filled(cells[schema.width :])
        may_be_record = schema.fits(cells) and (not clashes or (clashes == 1 and row.cells[0] in labels))
        if may_be_record or is_rule(" ".join(cells)):
            count = min(count, 1)
        return count, not has_values, not schema.is_sentence(row.cells)

    def names_all(row: Row) -> bool:
        return schema.is_full(row.cells) or (len(row.cells) == schema.width - 1 and rank(row)[0] > 1)

    above = table[:start]
    last_block = max((position for position, row in enumerate(above) if schema.is_set_off(row)), default=0)
    if any(map(names_all, above[last_block:])):
        above = above[last_block:]
    best = max(map(rank, above), default=None)
    candidates = [row for row in above if rank(row) == best]
    full = [row for row in candidates if schema.is_full(row.cells)]
    if all(schema.compare(row.cells)[0] for row in full) and (commented := _commented_header(sample, records, schema)):
        return commented
    if not full:
        is_short = any(_lacks_row_names(row.cells, records, from_r) for row in candidates)
        has_several_names = any(_count_filled(row.cells) > 1 for row in candidates)
        if not is_short and not (has_several_names and _is_data(records[0].cells, records[1:], schema)):
            return records[0]
    if len({tuple(row.cells) for row in candidates}) > 1:
        raise _unclear_header(candidates)
    return candidates[-1]


def _header_of_text(sample: list[Row], table: list[Row], schema: Schema, from_r: bool) -> Row:
    """The header where no column tells names from records: a comment, or else the first row that is mostly filled."""
    is_only_comment = sum(any(map(str.isalnum, "".join(row.cells))) for row in sample if row < table[0]) == 1
    lacks_header = schema.is_record(table[0].cells) if schema.types else is_only_comment
    if lacks_header and (commented := _commented_header(sample, table, schema)):
        return commented
    for position, row in enumerate(table):
        below = table[position + 1 :]
        if _lacks_row_names(row.cells, below, from_r) and (len(row.cells) > 1 or row.cells[0].isidentifier()):
            return row
        is_mostly_filled = schema.fits(row.cells) and 2 * _count_filled(row.cells) > len(schema.used)
        if is_mostly_filled and not schema.is_sentence(row.cells):
            if below and not schema.is_full(row.cells) and not _count_values(below[0].cells):
                raise _unclear_header([row, below[0]])
            if not schema.types and (unlike := _unlike_the_rest(below, schema)):
                raise _unclear_header([row, *unlike])
            return row
    return table[0]


def _unlike_the_rest(rows: list[Row], schema: Schema) -> list[Row]:
    """The first rows that share no cell with any other, in a table of categories whose later rows all share theirs."""
    counts = Counter(cell for row in rows for cell in enumerate(row.cells) if cell[1].strip())
    repeats = [[counts[cell] > 1 for cell in enumerate(row.cells) if cell in counts] for row in rows]
    start = next((position for position, cells in enumerate(repeats) if any(cells)), 0)
    return rows[:start] if schema.width > 1 and len(rows) > start + 5 and all(map(all, repeats[start:])) else []


def _data_above(header: Row, table: list[Row], schema: Schema) -> list[Row]:
    """The lines above the header that might have been records. If they may be a table, the user must choose."""
    above = [row for row in table if row < header and row.cells[0].strip() and not schema.is_sentence(row.cells)]
    with_values = [row for row in above if _count_values(row.cells) > 1]
    full = [row for row in above if schema.is_full(row.cells)]
    if len(with_values) > 2 or any(schema.compare(row.cells) == (len(schema.types), 0) for row in full):
        raise _unclear_header([above[0], header], "it may hold several tables, and ")
    return [row for row in above if row in full or (_count_filled(row.cells) > 1 and _count_values(row.cells))]


def _unclear_header(rows: list[Row], cause: str = "") -> FileError:
    shown = rows if len(rows) <= 6 else rows[:3] + rows[-3:]
    choices = "".join(f"\n  skip={row.line - 1} for {row}" for row in shown)
    return FileError(
        f"{cause}more than one line may be the header. Say how many lines stand above it with skip= (--skip). "
        f"Any rows of units below it are then left out.{choices}"
    )


def _commented_header(sample: list[Row], records: list[Row], schema: Schema, is_certain: bool = False) -> Row | None:
    """The last comment above the records, if it names each column, as "# x,y" or "#,name" does."""
    comments = [row for row in sample if row.line < records[0].line and schema.is_comment(row.cells)]
    worded = [row for row in comments if any(map(str.isalnum, "".join(row.cells)))]
    if not worded:
        return None
    mark, *names = worded[-1].cells
    first = mark.lstrip(COMMENT_MARKS + " ")
    is_count = all(row.cells[0].isdigit() for row in records)  # above whole numbers, "# rooms" is a name
    if not first and len(names) < schema.width:  # the mark is itself the name of a column of row numbers
        if len(comments) > 1 and records[0].cells[0].strip() not in ("0", "1"):
            return None
        names.insert(0, mark)
    elif first:
        is_numpy_style = mark.startswith("# ") and len(mark.split()) == 2 and not is_count
        names.insert(0, first if len(comments) > 1 or is_numpy_style else mark)
    is_prose = any(map(_PROSE.fullmatch, names)) or (
        not mark.strip(COMMENT_MARKS) and re.fullmatch("[A-Z][a-z]+( [a-z]+){2,}", " ".join(names)) is not None
    )
    if schema.is_sentence(names) or (not schema.types and len(mark.split()) > schema.width):
        is_prose = is_prose or not _is_data(records[0].cells, records[1:], schema)
    return Row(worded[-1].line, names) if schema.is_full(names) and (is_certain or not is_prose) else None


def _is_subheader(cells: list[str], schema: Schema) -> bool:
    """Whether a row holds units or descriptions. With a label and one stray word it may be a record."""
    matches, clashes = schema.compare(cells, schema.strictly_typed_columns)
    return not matches and not schema.is_comment(cells) and clashes >= min(2, sum(map(is_word, cells))) > 0


def _lacks_row_names(names: list[str], body: Sequence[Row], from_r: bool) -> bool:
    """Whether the header lacks a field for the first column, as R's write.table leaves it."""
    if not body or len(body[0].cells) != len(names) + 1 or not any(row.cells[-1].strip() for row in body):
        return False
    first = [row.cells[0].strip() for row in body]
    counts_rows = len(first) > 2 and first == [str(number + 1) for number in range(len(first))]
    mostly_long = 2 * sum(len(row.cells) > len(names) for row in body) > len(body)
    return mostly_long and len(set(first)) == len(first) and (from_r or counts_rows)


def _is_data(cells: list[str], body: Sequence[Row], schema: Schema) -> bool:
    """Whether a supposed header is like the records. Years or wavelengths in order, next to a name, are a header."""
    names = [cell.strip() for cell in cells]
    matches, clashes = schema.compare(names)
    if clashes or not matches:
        return False
    numbers = list(filter(is_number, names))
    if len(numbers) > 1 and numbers == [str(number) for number in range(len(numbers))]:  # pandas' names for an array
        return False
    whole = [int(name) for name in numbers if name.isdigit() and len(name) in (3, 4)]
    are_years = all(1800 <= year <= 2100 for year in whole)
    is_series = sorted(set(whole)) in (whole, whole[::-1]) and (are_years or len(whole) > 2)
    if not numbers or len(whole) < len(numbers) or not is_series:
        return True
    words = {position: name for position, name in enumerate(names) if name and not is_value(name)}
    return all(any(row.cells[position : position + 1] == [name] for row in body) for position, name in words.items())


def collect(layout: Layout, rows: Iterable[Row]) -> tuple[dict[str, list[Block]], list[int]]:
    """The named columns of all `rows` below the header, and the line of each record."""
    blocks: list[list[Block]] = [[] for _ in layout.names]
    lines: list[int] = []
    records = _fit_to_header(records_of(rows, layout), layout)
    while batch := list(islice(records, _BLOCK_ROWS)):
        lines.extend(row.line for row in batch)
        if batch[0].values:
            new_blocks: Iterable[Block] = zip(*(row.values for row in batch), strict=True)
        else:
            new_blocks = map("\0".join, zip(*(row.cells for row in batch), strict=True))
        for column, block in zip(blocks, new_blocks, strict=True):
            column.append(block)
    kept = [position for position, name in enumerate(layout.names) if name or not _is_empty(blocks[position])]
    names = final_names([layout.names[position] for position in kept])
    return {name: blocks[position] for name, position in zip(names, kept, strict=True)}, lines


def final_names(names: Sequence[str]) -> list[str]:
    """A name of its own for each column."""
    names = [name.replace(QUOTED_NA, "NA") or f"Unnamed: {position}" for position, name in enumerate(names)]
    for name, count in Counter(names).items():
        if count > 1:
            raise FileError(f"{count} columns are called {name!r}. Give each its own name.")
    return names


def records_of(rows: Iterable[Row], layout: Layout) -> Iterator[Row]:
    """The rows but for comments, repeated headers and the notes at the end, which go to `layout.left_out`."""
    schema = layout.schema
    header = layout.header.cells if schema.width > 1 and any(map(is_word, layout.header.cells)) else None
    repeated = header if schema.types else None  # in a table of text, a record may spell the names
    held: list[Row] = []  # rows that are records only if a plain record follows
    rows = _filled_rows(rows)
    for row in rows:
        if not (held or row.follows_blank) and row.cells != header and schema.is_record(row.cells):
            yield row
            continue
        if row.cells == [""] and schema.width > 1:
            continue
        if held and _starts_table(held, row, layout):
            if not layout.is_chosen:
                raise _unclear_header([layout.header, held[-1]], "it holds several tables, so ")
            layout.left_out.extend([*held, row, *rows])
            return
        is_odd = 2 * _count_filled(row.cells) <= len(schema.used) or schema.compare(row.cells)[1] > 0
        may_be_note = is_odd and len(held) < _MAX_FOOTER_DETAILS and any(map(schema.is_note, [*held, row]))
        if schema.is_record(row.cells) and not may_be_note and row.cells != header:
            for earlier in held:
                if earlier.cells == repeated:  # as on each page of a report
                    layout.left_out.append(earlier)
                else:
                    yield earlier
            held.clear()
            yield row
        elif schema.is_comment(row.cells):
            layout.left_out.append(row)
        else:
            held.append(row)
    last = range(len(held))[-_MAX_NOTES:]
    end = next((p for p in last if held[p].cells == repeated or schema.is_note(held[p])), len(held))
    layout.left_out.extend(held[end:])
    yield from held[:end]


def _starts_table(held: list[Row], row: Row, layout: Layout) -> bool:
    """Whether the last of the `held` rows is the header of another table, and `row` its first record."""
    schema = layout.schema
    names = held[-1].cells
    is_apart = any(schema.is_set_off(one) or _count_filled(one.cells) == 1 for one in held[-3:])
    if not is_apart or len(row.cells) != len(names) or _count_filled(names) < max(2, len(names) - 1):
        return False
    if names == layout.header.cells:
        return True
    if schema.is_sentence(names) or _count_values(names):
        return False
    if not schema.fits(names):
        return _count_values(row.cells) > 1
    has_title = len(held) > 1  # without one, a single stray word does not make a header
    return schema.compare(names)[1] > 1 - has_title and schema.compare(row.cells)[0] >= min(2, len(schema.types))


def _fit_to_header(rows: Iterable[Row], layout: Layout) -> Iterator[Row]:
    """Make each row as wide as the header, if that loses nothing."""
    width = len(layout.names)
    needed = max((position + 1 for position, name in enumerate(layout.names) if name), default=0)
    for row in rows:
        if len(row.cells) == width:
            yield row
        elif len(row.cells) >= needed and not _count_filled(row.cells[width:]):
            yield Row(row.line, row.cells[:width] + [""] * (width - len(row.cells)))
        else:
            raise FileError(
                f"line {row.line} has {len(row.cells)} fields, but the header has {width}. Correct or delete that "
                "line, put quotes around cells that contain the delimiter, or name another with delimiter= "
                "(--delimiter). If the header was mistaken, say how many lines stand above it with skip= (--skip)."
            )


def _is_empty(column: list[Block]) -> bool:
    return not any(_count_filled(map(str, unpack(block))) for block in column)
