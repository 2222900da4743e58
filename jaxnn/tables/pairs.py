"""Responses that take two columns: successes with failures, and a time with whether it ended in the event."""

import numpy as np
import pandas as pd

from jaxnn.errors import DataError
from jaxnn.tables import quantities
from jaxnn.tables.formula import quote
from jaxnn.tables.levels import find_levels, spelling, trimmed

YES = {"1", "true", "yes", "y"}
NO = {"0", "false", "no", "n"}


def shares_and_trials(cells: list[pd.Series], counts: np.ndarray, second_is_total: bool) -> np.ndarray:
    """From (rows, 2) counts. A row without trials has no response."""
    for column, values in zip(cells, counts.T, strict=True):
        if (is_wrong := (values < 0) | (values % 1 > 0)).any():
            raise DataError(
                f"{quantities.locate(column, is_wrong.argmax())}, but cbind() needs counts of successes and failures. "
                "For a share, make those counts; for several numeric responses, write a + b ~ x."
            )
    successes, others = counts.T
    trials = others if second_is_total else successes + others
    if (is_wrong := successes > trials).any():
        raise DataError(f"{quantities.locate(cells[0], is_wrong.argmax())}, which is more than {cells[1].name!r}.")
    trials = np.where(trials > 0, trials, np.nan)
    return np.column_stack([successes / trials, trials])


def require_times(cells: pd.Series, times: np.ndarray) -> None:
    if (is_wrong := times < 0).any():
        raise DataError(
            f"{quantities.locate(cells, is_wrong.argmax())}, but Surv() needs times of zero or more. Correct the "
            'cell; a response that may be negative suits loss="squared", without Surv().'
        )


def read_events(cells: pd.Series, missing: tuple[str, ...]) -> np.ndarray:
    """1 for an event, 0 for a censored time, and NaN for a gap."""
    codes, levels = find_levels(cells, missing)
    texts = [trimmed(level).lower() for level in levels]
    if (is_wrong := np.array([text not in YES | NO for text in texts] + [False])[codes]).any():
        level = levels[codes[is_wrong.argmax()]]
        value = f'"{level}"' if isinstance(level, str) else spelling(level)
        raise DataError(
            f"{quantities.locate(cells, is_wrong.argmax())}, but the event of Surv() must be yes or no: 1 or 0, or "
            f"True or False. Say which value is the event, as in Surv(time, {quote(str(cells.name))} == {value})."
        )
    return np.array([text in YES for text in texts] + [np.nan], float)[codes]
