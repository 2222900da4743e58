"""What `cross_validate` returns."""

import html
from dataclasses import dataclass
from typing import Any

import pandas as pd

from jaxnn.metrics.scorer import as_cost

MAX_ROWS_SHOWN = 30


@dataclass(frozen=True, eq=False, repr=False)
class Sweep:
    """What `cross_validate` found.

    Attributes:
        fits: A row per candidate, fold and restart: the grid's settings, `fold`, `restart`, `objective`, `steps`,
            `converged`, `status` and that one network's held-out scores.
        scores: A row per candidate. Its restarts are combined in each fold, as `fit` would combine them. Each score
            is the mean over folds, and `<score>_se` is its standard error.
        best: The settings that refit the candidate with the best `metric`.
        simplest: Likewise by the one-standard-error rule: of the candidates within one standard error of the best,
            the one with the fewest weights, and then the most decay.
        metric: The score that chose.
        varied: The names of the grid's settings.

    Examples:
        >>> sweep = jaxnn.cross_validate("Species ~ .", iris, hidden=[], grid={"decay": [0.001, 0.1, 10]})
        >>> sweep.scores[["decay", "log_loss"]].round({"log_loss": 1})
            decay  log_loss
        0   0.001       0.1
        1   0.100       0.4
        2  10.000       1.0
    """

    fits: pd.DataFrame
    scores: pd.DataFrame
    best: dict[str, Any]
    simplest: dict[str, Any]
    metric: str
    varied: tuple[str, ...]

    @property
    def _title(self) -> str:
        return f"{len(self.fits):,} fits of {len(self.scores):,} candidates, best {self.metric} first"

    @property
    def _ranked(self) -> pd.DataFrame:
        order = as_cost(self.metric, self.scores[self.metric].to_numpy()).argsort(kind="stable")
        shown = [name for name in self.scores if not name.endswith("_se") or name == f"{self.metric}_se"]
        return self.scores.iloc[order][shown]

    def __repr__(self) -> str:
        table = self._ranked.to_string(max_rows=MAX_ROWS_SHOWN, float_format="{:.4g}".format)
        return f"{self._title}\n{table}"

    def _repr_html_(self) -> str:
        table = self._ranked.to_html(max_rows=MAX_ROWS_SHOWN, float_format="{:.4g}".format)
        return f"<p>{html.escape(self._title)}</p>{table}"
