"""A file's cells before they are typed."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from itertools import chain

import numpy as np
import pandas as pd

from jaxnn.files.cells import Parser
from jaxnn.files.missing import QUOTED_NA
from jaxnn.files.numbers import has_codes, is_number, read_plain
from jaxnn.files.options import ReadOptions
from jaxnn.files.parsed import Array, Parsed


class Grid(ABC):
    """The named columns of a table in a file, and the line on which each row starts."""

    names: list[str]
    lines: Sequence[int] | np.ndarray
    delimiter: str | None = None
    """None for a workbook."""

    @abstractmethod
    def cells(self, names: Collection[str]) -> Mapping[str, Sequence[object] | Array]:
        """These columns as they were typed: text, or a workbook's values. An empty cell is ""."""

    def load(self, options: ReadOptions, categories: Collection[str]) -> None:  # noqa: B027
        """Do the work that needs most memory, once the file's text is gone. `categories` are folded names."""

    def typed(self, name: str, parser: Parser) -> Parsed | None:
        """A column whose values are known without parsing its text."""
        return None

    def texts(self, name: str) -> tuple[Sequence[str] | Array, Collection[str]]:
        """One column as text, and those of its cells that are stored as numbers."""
        return list(map(str, self.cells([name])[name])), ()

    def as_typed(self) -> pd.DataFrame:
        """All cells, to be handed back to the user."""
        columns = {}
        for name, cells in self.cells(self.names).items():
            is_text = self.delimiter is not None or set(map(type, cells)) == {str}
            column = pd.Series(cells, dtype=str if is_text else object)
            is_quoted_na = column == QUOTED_NA
            columns[name] = column.mask(is_quoted_na, "NA") if is_quoted_na.any() else column
        return pd.DataFrame(columns, copy=False)

    def without_last_row(self) -> "Grid":
        """The same table, one row shorter."""
        return BlockGrid(self._blocks_but_last(), self.lines[:-1], self.delimiter)

    def _blocks_but_last(self) -> dict[str, list["Block"]]:
        return {name: [list(cells)[:-1]] for name, cells in self.cells(self.names).items()}


Block = str | Sequence[object]
"""Some cells of a column. Text is joined by NULs, which takes far less memory than a string for each cell."""


class BlockGrid(Grid):
    """Cells that were collected row by row."""

    def __init__(
        self, blocks: dict[str, list[Block]], lines: Sequence[int] | np.ndarray, delimiter: str | None
    ) -> None:
        self.blocks = blocks
        self.names = list(blocks)
        self.lines = lines
        self.delimiter = delimiter

    def cells(self, names: Collection[str]) -> dict[str, Sequence[object]]:
        return {name: list(chain.from_iterable(map(unpack, self.blocks[name]))) for name in names}

    def typed(self, name: str, parser: Parser) -> Parsed | None:
        """Bare numbers, whose different spellings it would not pay to look for."""
        blocks = [block for block in self.blocks[name] if isinstance(block, str)]
        if not blocks or parser.missing or not is_number(blocks[0].partition("\0")[0]):
            return None
        joined = re.sub(r"\0NA(?![^\0])", "\0", "\0".join(blocks))
        plain = None if has_codes(joined) else read_plain(joined, parser.decimal)
        if plain is None or (np.abs(plain[0].astype(float)) >= 2**53).any():  # that may be an identifier
            return None
        return Parsed(*plain)


def unpack(block: Block) -> Sequence[object]:
    """The cells of a block."""
    return block.split("\0") if isinstance(block, str) else block
