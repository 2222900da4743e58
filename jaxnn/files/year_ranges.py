"""Ranges of years, such as 1960-64 or the season 2009-10, which have the form of a month."""

import re
from collections.abc import Iterable

_RANGE = re.compile(r"(\d{4})-(\d\d)", re.ASCII)
_MOST_YEARS = 30


def are_year_ranges(cells: Iterable[str]) -> bool:
    """Whether a column's cells are ranges of years, and not months. The first that is none ends the search."""
    endings: dict[int, int] = {}
    lengths = set()
    for cell in cells:
        match = _RANGE.fullmatch(cell)
        if match is None:
            return False
        year = int(match[1])
        ending = int(match[2])
        length = (ending - year) % 100
        if not 1 <= length <= _MOST_YEARS or endings.setdefault(year, ending) != ending:
            return False
        lengths.add(length)
    are_seasons = lengths == {1}
    are_equally_long = len(lengths) == 1 and len(endings) > 1
    return are_seasons or are_equally_long or not all(1 <= ending <= 12 for ending in endings.values())
