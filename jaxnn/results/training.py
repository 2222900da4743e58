"""What was done to fit a model, in aggregate."""

import hashlib
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from jaxnn.core.ending import Ending, Status
from jaxnn.encoders.cases import Cases
from jaxnn.errors import SettingError


@dataclass(frozen=True, eq=False)
class Training:
    rows: int
    rows_without_response: int
    given: dict[str, str]  # the caller's settings, as Python source
    chosen: dict[str, str]  # every setting of the networks that were kept, likewise
    candidates: dict[str, tuple[str | float, ...]]  # columns of a table: what was tried, and how it scored
    fits: int  # the lanes trained in all
    ending: Ending[np.ndarray]  # of each restart of the final model
    spreads: np.ndarray  # the standard deviation of each numeric column; 1 for a category or a constant
    fingerprint: str  # of the training table
    curves: np.ndarray | None = None  # (restarts, looks, 3): step, training loss, validation loss; NaN once stopped
    weights_column: str | None = None
    notes: dict[str, str] = field(default_factory=dict)  # on what was done to the table, under short labels

    @property
    def has_random_folds(self) -> bool:
        """Whether the folds were dealt from a count, and neither given nor ordered by time."""
        return "time" not in self.given and self.given.get("folds", "5").isdecimal()

    def restart_table(self) -> pd.DataFrame:
        texts = [Status(status).text for status in self.ending.status]
        columns = {"objective": self.ending.objective, "steps": self.ending.steps, "status": texts}
        return pd.DataFrame(columns).rename_axis("restart")

    def curve_table(self) -> pd.DataFrame:
        if self.curves is None:
            raise SettingError(
                "This model has no curves. Plain networks keep them, with up to 50 restarts or with validation=0.2, "
                "and a file from jaxnn 0.1 has them only with validation. Fit again with hidden=."
            )
        restart, look = np.nonzero(~np.isnan(self.curves[..., 0]))
        step, training, validation = self.curves[restart, look].T
        columns = {"restart": restart, "step": step.astype(int), "training": training, "validation": validation}
        return pd.DataFrame(columns)


@np.errstate(over="ignore")
def fingerprint(cases: Cases) -> str:
    """Recognises a whole table again, in any order of rows and after a trip through a file, but no single row of it."""
    columns = (np.nan_to_num(values.astype(np.float32)) + 0 for values in (*cases.predictors.values, *cases.y.T))
    sums = [int(values.view(np.uint32).sum(dtype=np.uint64)) for values in columns]
    return hashlib.sha256(repr([len(cases), *sums]).encode()).hexdigest()[:16]
