"""How a delimited file is written, so that one that is made from it opens in the same program."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Dialect:
    delimiter: str = ","
    decimal: str = "."
    has_byte_order_mark: bool = False  # without which a spreadsheet takes UTF-8 for its own encoding


PLAIN = Dialect()


def usual_delimiter(decimal: str) -> str:
    """That of CSV with this decimal mark."""
    return ";" if decimal == "," else ","


def dialect_like(delimiter: str, marks: Sequence[str | None], is_plain_utf8: bool) -> Dialect:
    """That of a file whose columns showed these decimal `marks`, one each."""
    usual_first = ",." if delimiter == ";" else ".,"
    decimal = max(usual_first, key=marks.count)
    if len(marks) == 1 or delimiter == " ":  # one column has no delimiter, and spaces cannot hold an empty cell
        delimiter = usual_delimiter(decimal)
    return Dialect(delimiter, decimal, has_byte_order_mark=not is_plain_utf8)
