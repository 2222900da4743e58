"""What each threshold on the event's probability would flag and find. The event is the second of two classes."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from jaxnn.errors import SettingError
from jaxnn.families.scores import average_precision

_TINY = np.outer([1e-5, 1e-4, 1e-3, 1e-2], [1, 1.5, 2, 2.5, 3, 4, 5, 6, 7, 8, 9]).ravel()
_HUNDREDTHS = np.arange(101) / 100
# Round numbers, and never a row's own probability, which a model file must not hold.
THRESHOLDS = np.unique(np.concatenate([_HUNDREDTHS, _TINY, 1 - _TINY]).round(6))


@dataclass(frozen=True, eq=False)
class Tally:
    """The total weight of the rows whose probability reaches each threshold. The first is 0, which flags them all."""

    thresholds: np.ndarray
    events: np.ndarray
    others: np.ndarray
    average_precision: np.ndarray  # one number, from the rows themselves

    @np.errstate(invalid="ignore", divide="ignore")  # the rows may all be of one class
    def table(self) -> pd.DataFrame:
        """Without the thresholds that flag no row, and of the tiny ones without those that flag every row."""
        flagged = self.events + self.others
        precision = self.events / flagged
        columns = {
            "threshold": self.thresholds,
            "flagged": flagged / flagged[0],
            "precision": precision,
            "recall": self.events / self.events[0],
            "specificity": 1 - self.others / self.others[0],
            "lift": precision / precision[0],
        }
        is_idle = (flagged == flagged[0]) & ~np.isin(self.thresholds, _HUNDREDTHS)
        return pd.DataFrame(columns)[(flagged > 0) & ~is_idle].reset_index(drop=True)

    def best(self) -> pd.Series:
        """The row of `table` that balances precision and recall best: that with the largest F1."""
        table = self.table()
        f1 = table["precision"] * table["recall"] / (table["precision"] + table["recall"])
        return table.loc[f1.fillna(0)[::-1].idxmax()]

    def confusion(self, threshold: float) -> np.ndarray:
        """(observed, predicted), at one of the thresholds."""
        at = np.abs(self.thresholds - threshold).argmin()
        if abs(self.thresholds[at] - threshold) > 1e-12:
            raise SettingError(
                f"A saved model counts its held-out rows only at round thresholds, such as {self.thresholds[at]:g}. "
                f"Give one of those, or give a table to count at {threshold:g}."
            )
        return np.array([[side[0] - side[at], side[at]] for side in (self.others, self.events)])


def tally(chance: np.ndarray, is_event: np.ndarray, weights: np.ndarray) -> Tally:
    """Each argument has an entry per row."""
    highest_reached = np.searchsorted(THRESHOLDS, chance, "right") - 1

    def flagged(side: np.ndarray) -> np.ndarray:
        return np.bincount(highest_reached, weights * side, len(THRESHOLDS))[::-1].cumsum()[::-1]

    area = average_precision(chance[:, None], is_event[:, None], weights)
    return Tally(THRESHOLDS, flagged(is_event), flagged(1 - is_event), np.atleast_1d(area))
