"""Reading the cells of delimited text."""

import re
from itertools import chain

from jaxnn.files.aligned import with_tabs
from jaxnn.files.bulk import plan_bulk
from jaxnn.files.delimiters import find_delimiter
from jaxnn.files.grid import BlockGrid, Grid
from jaxnn.files.layout import collect, find_layout
from jaxnn.files.missing import QUOTED_NA
from jaxnn.files.options import ReadOptions
from jaxnn.files.remarks import COMMENT_MARKS
from jaxnn.files.sources import Text
from jaxnn.files.splitting import BadQuotes, is_padded, split_rows

_COMMENT = re.compile(rf"^[{COMMENT_MARKS}].*", re.MULTILINE)
_HINT_FOR_EXCEL = re.compile(r'"?sep=(.)"?(?=[\r\n])')


def read_delimited(decoded: Text, options: ReadOptions) -> Grid:
    """The table in a text."""
    text = decoded.text
    delimiter = options.delimiter_character
    if hint := _HINT_FOR_EXCEL.match(text):
        text = text[hint.end() :]
        delimiter = delimiter or hint[1]
    if delimiter is None:
        delimiter = find_delimiter(text)
        if tabbed := with_tabs(text, delimiter):
            text = tabbed
            delimiter = "\t"
    text = _mark_quoted_na(text, delimiter)
    try:
        return _read(decoded if text is decoded.text else Text(text), delimiter, options)
    except BadQuotes:
        return _read(Text(_repair_quotes(text, delimiter)), delimiter, options)


def _repair_quotes(text: str, delimiter: str) -> str:
    """R's write.table escapes a quote with a backslash, people pad quoted cells, and comments follow no rule."""
    text = text.replace('\\"', '""')
    text = re.sub(rf'" +(?=[{re.escape(delimiter)}\r\n]|$)', '"', text)
    return _COMMENT.sub(_without_open_quotes, text)


def _without_open_quotes(line: re.Match[str]) -> str:
    """A line that starts with a mark may be a record, whose quotes come in pairs."""
    is_comment = line[0].count('"') % 2 or line[0].lstrip(COMMENT_MARKS).startswith(" ")
    return line[0].replace('"', "") if is_comment else line[0]


def _read(decoded: Text, delimiter: str, options: ReadOptions) -> Grid:
    text = decoded.text
    from_r = delimiter != "," or text.startswith('"')
    rows = split_rows(text, delimiter, padded=is_padded(text[: 2**16], delimiter))
    layout = find_layout(rows, options.header, from_r=from_r)
    if grid := plan_bulk(decoded, delimiter, layout, options):
        return grid
    rows = split_rows(text, delimiter, padded=is_padded(text, delimiter))
    layout = find_layout(rows, options.header, from_r=from_r)
    blocks, lines = collect(layout, chain(layout.body, rows))
    return BlockGrid(blocks, lines, delimiter)


def _mark_quoted_na(text: str, delimiter: str) -> str:
    """Keep "NA" apart from a bare NA. Where numbers have quotes too, they say nothing about it."""
    if '"' not in text:
        return text
    inner = rf"[^{re.escape(delimiter)}\r\n]"
    if not re.search(rf"{re.escape(delimiter)}(?:NA|[-\d.]+)(?!{inner})", text[:100_000]):
        return text
    return re.sub(rf'NA(?<="NA)(?<!{inner}"NA)(?="(?!{inner}))', QUOTED_NA, text)  # an N is rarer than a quote
