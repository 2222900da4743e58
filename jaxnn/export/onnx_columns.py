"""`Encoder.read` in ONNX: each column is an input, and becomes numbers with NaN for gaps, or codes of levels."""

import re
from collections import defaultdict

import numpy as np
from onnx import numpy_helper

from jaxnn.encoders.encoder import Encoder
from jaxnn.errors import DataError
from jaxnn.export.onnx_graph import Graph
from jaxnn.files.missing import MISSING
from jaxnn.files.names import fold_case
from jaxnn.tables.levels import GAP, UNSEEN, Label, spelling

# What ONNX Runtime's Python binding makes of a missing object in an array of text.
_GAPS_AS_TEXT = ("None", "nan", "<NA>")
# These keep each regular expression within the memory that RE2 allows it.
_BITS = 8
_LONGEST_LEVEL = 100


def read_column(graph: Graph, encoder: Encoder) -> str:
    """Declares the column's input, and returns its parsed values, (rows, 1)."""
    if not encoder.name:
        raise DataError("An ONNX input needs a name, but one of the model's columns has none. Name it, and fit again.")
    if not encoder.has_levels:
        graph.input(encoder.name, float, f"{encoder.unit}; NaN for a gap.")
        values = encoder.name
        for gap in encoder.numbers_for_gaps:
            values = graph("Where", graph("Equal", values, gap), np.nan, values)
    elif all(map(_is_double, encoder.levels)):
        graph.input(encoder.name, float, "A level, with 0 for False and 1 for True; NaN for a gap.")
        codes = dict.fromkeys(encoder.numbers_for_gaps, GAP)
        codes |= {float(level): code for code, level in enumerate(encoder.levels)}
        values = graph("Where", graph("IsNaN", encoder.name), GAP, _look_up(graph, encoder.name, codes, float))
    else:
        graph.input(encoder.name, object, "A level; empty for a gap.")
        values = _read_text(graph, encoder)
    return graph("Unsqueeze", values, [1])


def _is_double(level: Label) -> bool:
    return not isinstance(level, str) and abs(level) <= 2**53


def _look_up(graph: Graph, cells: str, codes: dict[str, int] | dict[float, int], dtype: type) -> str:
    return graph(
        "LabelEncoder",
        cells,
        domain="ai.onnx.ml",
        keys_tensor=numpy_helper.from_array(np.array(list(codes) or [np.nan], dtype)),
        values_tensor=numpy_helper.from_array(np.array(list(codes.values()) or [GAP], np.int64)),
        default_tensor=numpy_helper.from_array(np.array([UNSEEN], np.int64)),
    )


def _read_text(graph: Graph, encoder: Encoder) -> str:
    """A cell is the level that it spells; or else a gap; or else the one level that it resembles."""
    spellings = list(map(spelling, encoder.levels))
    codes = dict.fromkeys(_GAPS_AS_TEXT, GAP) | {text: code for code, text in enumerate(spellings)}
    exact = _look_up(graph, encoder.name, codes, object)
    is_other = graph("Equal", exact, UNSEEN)
    others = graph("Where", is_other, encoder.name, np.array("", object))  # so that most cells cost no matching
    is_gap = _matches(graph, others, [*MISSING, *encoder.notation.missing])
    return graph("Where", is_other, graph("Where", is_gap, GAP, _resembled(graph, others, spellings)), exact)


def _resembled(graph: Graph, cells: str, spellings: list[str]) -> str:
    """The code of the level that a cell equals but for case and outer spaces, or `UNSEEN`.

    ONNX cannot trim text, and lowers its case only with a locale that many machines lack. So levels are numbered in
    runs, and one regular expression for each bit of that number matches the levels that have the bit.
    """
    alike = defaultdict(list)
    for code, text in enumerate(spellings):
        alike[fold_case(text)].append(code)
    codes = [found[0] for key, found in alike.items() if len(found) == 1 and len(key) <= _LONGEST_LEVEL]
    result = graph.constant(UNSEEN)
    for start in range(0, len(codes), 2**_BITS - 1):
        run = codes[start : start + 2**_BITS - 1]
        number = graph.constant(0)
        for bit in (2**power for power in range(len(run).bit_length())):
            texts = [spellings[code] for position, code in enumerate(run, 1) if position & bit]
            forms = [form for text in texts for form in dict.fromkeys((text.strip().lower(), fold_case(text)))]
            number = graph("Add", number, graph("Where", _matches(graph, cells, forms, "(?i)"), bit, 0))
        result = graph("Where", graph("Equal", number, 0), result, graph("Gather", [UNSEEN, *run], number))
    return result


def _matches(graph: Graph, cells: str, texts: list[str], flags: str = "") -> str:
    spaces = r"[\s\p{Z}]*"
    return graph("RegexFullMatch", cells, pattern=f"{flags}{spaces}(?:{'|'.join(map(re.escape, texts))}){spaces}")
