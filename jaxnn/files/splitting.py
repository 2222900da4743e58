"""Splitting text into lines, and lines into cells."""

import csv
import io
from collections.abc import Iterator

from jaxnn.errors import FileError
from jaxnn.files.rows import Row


class BadQuotes(FileError):
    """A quote is not closed where its cell ends."""


def split_lines(text: str) -> Iterator[str]:
    """The lines of a text, with their ends."""
    start = 0
    while start < len(text):  # in blocks, since StringIO takes four bytes a character
        end = text.find("\n", start + 2**14) + 1 or len(text)
        yield from io.StringIO(text[start:end], newline="")
        start = end


def is_padded(text: str, delimiter: str) -> bool:
    """Whether spaces stand before quotes, and must be skipped for those to count."""
    return '"' in text and f'{delimiter} "' in text


def split_rows(text: str, delimiter: str, *, padded: bool = False, strict: bool = True) -> Iterator[Row]:
    """The cells of each row. A space as the delimiter stands for any run of spaces."""
    lines = split_lines(text)
    if delimiter == " ":
        lines = (line.rstrip(" \r\n") + "\n" for line in lines)
        padded = True
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=padded, strict=strict)
    start = 1
    try:
        for cells in reader:
            yield Row(start, cells)
            start = reader.line_num + 1
    except csv.Error as error:
        raise BadQuotes(
            f"a quote on line {start} is not closed at the end of its cell, or the cell is too long ({error}). "
            'Write a quote inside a cell twice, as in "5"" disk".'
        ) from None
