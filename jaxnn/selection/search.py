"""A search says what to train next, given the results so far, and how to combine them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np
import pandas as pd

from jaxnn.core.types import Termination
from jaxnn.data.splits import Fold
from jaxnn.ensemble.member import Members
from jaxnn.fitted.sweep import Sweep
from jaxnn.learners.mlp import Candidate

if TYPE_CHECKING:
    from jaxnn.selection.trials import Trials


class Stage(NamedTuple):
    """Lanes that are trained as one batched computation: every restart of every candidate in every fold."""

    title: str  # of the progress bar
    candidates: Sequence[Candidate]
    folds: Sequence[Fold]
    keeps_points: bool = False
    scores_lanes: bool = False  # each by itself, and not only its candidate's restarts together
    records_curves: bool = False  # also of lanes that watch no validation rows


@dataclass(frozen=True, eq=False)
class Conclusion:
    """What a search makes of its stages."""

    ensemble: tuple[Members, ...]
    termination: Termination[np.ndarray]  # of the lanes that the members come from
    # Held-out predictions, (stack, width), in which no row had a say in any choice that predicts it.
    network: np.ndarray | None = None
    linear: np.ndarray | None = None  # None if the network is itself the linear model
    tried: pd.DataFrame | None = None
    chosen: Mapping[str, object] = field(default_factory=dict)
    notes: Mapping[str, str] = field(default_factory=dict)  # for the summary, by label
    curves: np.ndarray | None = None
    sweep: Sweep | None = None
    fold_networks: tuple[Members, ...] = ()  # if the ensemble was refitted on all rows


class Search(Protocol):
    """It decides by losses and step counts, never by the clock, so that the same call gives the same model."""

    def next_stage(self, done: Sequence["Trials"]) -> Stage | None:
        """What to train after the stages that are `done`, or None at the end."""

    def conclude(self, done: Sequence["Trials"]) -> Conclusion:
        """The model."""
