"""Reading the cells of delimited text."""

import re
from collections.abc import Collection
from itertools import chain

from jaxnn.files.aligned import with_tabs
from jaxnn.files.bulk import read_in_bulk
from jaxnn.files.delimiters import find_delimiter
from jaxnn.files.grid import BlockGrid, Grid
from jaxnn.files.layout import collect, find_layout
from jaxnn.files.missing import QUOTED_NA
from jaxnn.files.options import ReadOptions
from jaxnn.files.splitting import BadQuotes, split_rows

_HINT_FOR_EXCEL = re.compile(r'"?sep=(.)"?(?=[\r\n])')


def read_delimited(text: str, options: ReadOptions, categories: Collection[str]) -> Grid:
    """The table in a text. `categories` are the folded names of columns that will be wanted as text."""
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
        return _read(text, delimiter, options, categories)
    except BadQuotes:  # R's write.table escapes a quote with a backslash, and people pad quoted cells
        text = re.sub(rf'" +(?=[{re.escape(delimiter)}\r\n]|$)', '"', text.replace('\\"', '""'))
        return _read(text, delimiter, options, categories)


def _read(text: str, delimiter: str, options: ReadOptions, categories: Collection[str]) -> Grid:
    rows = split_rows(text, delimiter)
    layout = find_layout(rows, options.header, from_r=delimiter != "," or text.startswith('"'))
    if grid := read_in_bulk(text, delimiter, layout, options, categories):
        return grid
    blocks, lines = collect(layout, chain(layout.body, rows))
    return BlockGrid(blocks, lines, delimiter)


def _mark_quoted_na(text: str, delimiter: str) -> str:
    """Keep "NA" apart from a bare NA. Where numbers have quotes too, they say nothing about it."""
    if '"' not in text:
        return text
    inner = rf"[^{re.escape(delimiter)}\r\n]"
    if not re.search(rf"{re.escape(delimiter)}(?:NA|[-\d.]+)(?!{inner})", text[:100_000]):
        return text
    return re.sub(rf'"NA"(?<!{inner}"NA")(?!{inner})', f'"{QUOTED_NA}"', text)
