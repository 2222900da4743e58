"""Reads the file that a model is to learn from, with what its formula says about the columns."""

import itertools
import os
from collections.abc import Collection
from typing import Any

import pandas as pd

from jaxnn.files.conventions import conventions_of
from jaxnn.files.names import fold_case
from jaxnn.files.options import ReadOptions
from jaxnn.files.read import read_file
from jaxnn.tables.grammar import parse


def read_training_file(
    source: str | os.PathLike[str], formula: str, others: Collection[object] = (), **options: Any
) -> pd.DataFrame:
    """`others` may name further columns that are used. One that is not is no error, however ambiguous its cells."""
    parsed = parse(formula)
    variables = list(itertools.chain(parsed.responses, parsed.offsets, *parsed.terms([], str)))
    used = [variable.name for variable in variables] + [name for name in others if isinstance(name, str)]
    reading = read_file(source, ReadOptions(**options), columns=None if parsed.has_dot else used)
    table = reading.table
    factors = {fold_case(variable.name) for variable in variables if variable.function == "factor"}
    numbered = [name for name in table if fold_case(name) in factors and table[name].dtype.kind == "f"]
    # Dates, and numbers among words, were respelled. New files give a factor's cells as they are typed.
    respelled = [
        name for name in conventions_of(table) if fold_case(name) in factors and table[name].dtype.kind in "MO"
    ]
    cells = reading.cells() if numbered or respelled else table
    for name in respelled:
        table[name] = cells[name].astype(str).str.strip().where(table[name].notna())
    for name in numbered:
        typed = cells[name].astype(str).str.strip().str.replace(r"\.0+$", "", regex=True).where(table[name].notna())
        if typed.nunique() > table[name].nunique():  # as numbers, the codes 1.1 and 1.10 would be one
            table[name] = typed
    return table
