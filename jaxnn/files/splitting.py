"""Splitting text into lines, and lines into cells."""

import csv
import io
from collections.abc import Iterator
from itertools import chain

from jaxnn.errors import FileError
from jaxnn.files.remarks import is_marked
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


def split_rows(text: str, delimiter: str, strict: bool = True) -> Iterator[Row]:
    """The cells of each row. A space as the delimiter stands for any run of spaces."""
    lines = split_lines(text)
    if delimiter == " ":
        lines = (line.rstrip(" \r\n") + "\n" for line in lines)
    padded = delimiter == " " or ('"' in text and f'{delimiter} "' in text)

    # A quote in a comment need not be closed, so the comments at the top are split one by one.
    comments = 0
    for line in lines:
        if not _is_prose_comment(line):
            lines = chain([line], lines)
            break
        comments += 1
        yield Row(comments, next(csv.reader([line.rstrip("\r\n")], delimiter=delimiter, skipinitialspace=padded)))

    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=padded, strict=strict)
    start = comments + 1
    try:
        for cells in reader:
            yield Row(start, cells)
            start = comments + reader.line_num + 1
    except csv.Error as error:
        raise BadQuotes(
            f"a quote on line {start} is not closed at the end of its cell, or the cell is too long ({error}). "
            'Write a quote inside a cell twice, as in "5"" disk".'
        ) from None


def _is_prose_comment(line: str) -> bool:
    """A header such as #,"unit price" may go on in the next line, and is left to the reader of the table."""
    return len(line) < csv.field_size_limit() and is_marked([line]) and line[1:2] in " #%\r\n"
