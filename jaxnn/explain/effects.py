"""The choice among the kinds of effect: of one column or of two, for all rows or for each, as changes or ratios."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from jaxnn._plumbing.arguments import refuse, suggests_keywords
from jaxnn.errors import SettingError
from jaxnn.explain.cases import read_cases
from jaxnn.explain.curves import curve
from jaxnn.explain.own_curves import own_curves
from jaxnn.explain.ratios import Logged, as_ratios
from jaxnn.explain.surfaces import surface
from jaxnn.results.fitted import Fitted
from jaxnn.tables.frames import Table
from jaxnn.tables.row_values import RowValues

METHODS = ("ale", "pd", "ice")
BINS = 20
BINS_OF_TWO = 10


@suggests_keywords
def effects(
    fitted: Fitted,
    data: Table,
    column: str | Sequence[str],
    method: str = "ale",
    bins: int | None = None,
    weights: RowValues | None = None,
    max_rows: int | None = None,
    ratio: bool = False,
) -> pd.DataFrame:
    """What `Model.effects` gives."""
    method = _known_method(method)
    names: list[str] = np.atleast_1d(np.array(column, object)).tolist()
    if len(names) not in (1, 2):
        raise refuse("column", names, "one column's name, or a list of two")
    if ratio not in (True, False):
        raise refuse("ratio", ratio, "True or False")
    if bins is None:
        bins = BINS if len(names) == 1 else BINS_OF_TWO
    cases = read_cases(fitted, data, weights, with_response=False)
    if method == "ice":
        if len(names) > 1 or ratio:
            raise SettingError('method="ice" takes one column, and gives no ratios. Give "ale" or "pd".')
        return own_curves(fitted, cases, names[0], bins, max_rows)
    asked = Logged.of(fitted) if ratio else fitted
    if len(names) == 1:
        table = curve(asked, cases, names[0], method, bins, max_rows)
    else:
        table = surface(asked, cases, names, method, bins, max_rows)
    return as_ratios(table) if ratio else table


def _known_method(method: str) -> str:
    if method in ("pdp", "partial", "partial_dependence"):
        return "pd"
    if method not in METHODS:
        raise SettingError(
            f'method={method!r} cannot be: give "ale", "pd" for the partial dependence, or "ice" for each row\'s own.'
        )
    return method
