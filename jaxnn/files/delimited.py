"""Splitting delimited text into rows."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from bs4 import UnicodeDammit

from jaxnn.errors import FileError, SettingError
from jaxnn.files.cells import QUOTED_NA, is_date, is_number
from jaxnn.files.layout import SAMPLE_ROWS, Grid, Row, arrange

_DELIMITERS = "\t;|, "  # the rarer inside a cell, the earlier: the first wins a tie


class _BadQuotes(FileError):
    pass


def decode(data: bytes, encoding: str | None) -> str:
    """The text of a file in UTF-8, UTF-16 or Windows-1252, or in the given encoding."""
    try:
        if encoding:
            text = data.decode(encoding)
        else:
            text = (data and UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup) or ""
    except LookupError:
        raise SettingError(f"encoding={encoding!r} is unknown. Examples are 'utf-8' and 'windows-1250'.") from None
    except UnicodeError as error:
        raise FileError(f"it is not in {encoding} ({error}). Name another with encoding= (--encoding).") from None
    head = text[:10_000]
    if len(re.findall(r"[\x00-\x08\x0e-\x19]", head)) > 2 + len(head) // 50:
        raise FileError(
            "it is not delimited text, xlsx or Parquet. If it is text, name its encoding with encoding= (--encoding)."
        )
    return text.removeprefix("\ufeff").replace("\0", "")


def read_delimited(text: str, delimiter: str | None, header: bool | None) -> tuple[Grid, str]:
    """The cells of delimited text, and the delimiter."""
    if hint := re.match(r'"?sep=(.)"?(?=[\r\n])', text):  # a line for Excel
        text, delimiter = text[hint.end() :], delimiter or hint[1]
    delimiter = delimiter or _find_delimiter(text)
    from_r = delimiter != "," or text.startswith('"')
    try:
        return arrange(_rows(text, delimiter), header, from_r=from_r), delimiter
    except _BadQuotes:  # R's write.table escapes a quote with a backslash, and people pad quoted cells
        text = re.sub(rf'" +(?=[{re.escape(delimiter)}\r\n]|$)', '"', text.replace('\\"', '""'))
        return arrange(_rows(text, delimiter), header, from_r=from_r), delimiter


def _lines(text: str) -> Iterator[str]:
    start = 0
    while start < len(text):  # in blocks, since StringIO takes four bytes a character
        end = text.find("\n", start + 2**16) + 1 or len(text)
        yield from io.StringIO(text[start:end], newline="")
        start = end


def _rows(text: str, delimiter: str, strict: bool = True) -> Iterator[Row]:
    lines, edge, head = _lines(text), rf"[^{re.escape(delimiter)}\r\n]", text[:100_000]
    # Where every field has quotes, they say nothing about an NA.
    if strict and re.search(rf"{re.escape(delimiter)}(?:NA|[-\d.]+)(?!{edge})", head) and '"NA"' in text:
        quoted_na = re.compile(rf'(?<!{edge})"NA"(?!{edge})')
        lines = (quoted_na.sub(f'"{QUOTED_NA}"', line) if '"NA"' in line else line for line in lines)
    if delimiter == " ":
        lines = (line.rstrip(" \r\n") + "\n" for line in lines)
    padded = delimiter == " " or f'{delimiter} "' in text
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=padded, strict=strict)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise _BadQuotes(
            f"a quote on line {line} is not closed at the end of its cell, or the cell is too long ({error}). "
            'Write a quote inside a cell twice, as in "5"" disk".'
        ) from None


def _find_delimiter(text: str) -> str:
    """The delimiter that gives the most rows of one width."""
    head = text[: text.find("\n", 2**18) + 1 or len(text)]
    lines = [line.strip() for line in islice(filter(str.strip, _lines(head)), SAMPLE_ROWS)]
    scores = {delimiter: _regularity(head, delimiter) for delimiter in _DELIMITERS}
    best = max(scores, key=scores.__getitem__)
    if not scores[best]:
        return "\t"
    all_values = len(lines) > 1 and all(is_number(line) or is_date(line) or line == "NA" for line in lines[1:])
    return "\t" if all_values and best not in lines[0] else best  # one column, such as of numbers with decimal commas


def _regularity(text: str, delimiter: str, strict: bool = True) -> float:
    try:
        rows = list(islice((cells for _, cells in _rows(text, delimiter, strict) if any(cells)), SAMPLE_ROWS))
    except _BadQuotes:
        return 0.9 * _regularity(text, delimiter, strict=False) if strict else 0
    widths = Counter(len(cells) for cells in rows if len(cells) > 1)
    if not widths:
        return 0
    width = max(widths, key=lambda width: (widths[width], width))
    lacks_row_names = len(rows[0]) == width - 1 and (width > 2 or text.startswith('"'))
    share = (widths[width] + lacks_row_names) / len(rows)
    if delimiter != " ":
        return share if len(rows[0]) > 1 or len(rows[-1]) > 1 or share > 0.5 else 0
    # Spaces also separate the words of a single column, so they need more evidence.
    has_values = text.startswith('"') or any(map(is_number, rows[-1]))
    return share - 0.01 if has_values and share > 0.6 and not re.search(r"[\t;]|, ", text[:1000].split('"')[0]) else 0
