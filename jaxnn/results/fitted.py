"""A fitted model as an immutable value: its encoding, its networks and what is known about them. It can predict."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral

import numpy as np
import pandas as pd

from jaxnn.core.engine.batch import outputs
from jaxnn.core.engine.train import Status
from jaxnn.core.network import Network, unflatten
from jaxnn.encoders.design import Design, Predictors
from jaxnn.encoders.encoding import Encoding
from jaxnn.errors import SettingError
from jaxnn.results.diagnostics import Diagnostics
from jaxnn.results.noise import Noise
from jaxnn.results.scores import Scorer
from jaxnn.results.wiring import Wiring

PREDICTED_AT_ONCE = 2**15  # rows


@dataclass(frozen=True, eq=False)
class Members:
    """Networks of one shape behind one encoding."""

    network: Network
    encoding: Encoding
    points: np.ndarray  # (members, weights)
    shares: np.ndarray  # of each in the prediction; over the whole model they sum to 1
    objectives: np.ndarray

    def outputs(self, predictors: Predictors) -> np.ndarray:
        """(members, rows, outputs), in the response's units."""
        x, offset = self.encoding.inputs(predictors), self.encoding.offset(predictors)
        return self.encoding.outputs(outputs(self.network, self.points, x, offset))


@dataclass(frozen=True, eq=False)
class Training:
    """What was done to fit the model, in aggregate."""

    rows: int
    rows_without_response: int
    given: dict[str, str]  # the caller's settings, as Python source
    chosen: dict[str, str]  # every setting of the networks that were kept, likewise
    candidates: dict[str, tuple[str | float, ...]]  # columns of a table: what was tried, and how it scored
    fits: int  # the lanes trained in all
    objective: np.ndarray  # with `steps` and `status`, how each restart of the final model ended
    steps: np.ndarray
    status: np.ndarray
    spreads: np.ndarray  # the standard deviation of each numeric column; 1 for a category or a constant
    fingerprint: str  # of the training table
    curves: np.ndarray | None = None  # (restarts, looks, 3): step, training loss, validation loss; NaN once stopped
    weights_column: str | None = None

    def restart_table(self) -> pd.DataFrame:
        columns = {"objective": self.objective, "steps": self.steps, "status": [Status(s).text for s in self.status]}
        return pd.DataFrame(columns).rename_axis("restart")

    def curve_table(self) -> pd.DataFrame:
        if self.curves is None:
            raise SettingError("Curves need rows to watch. Fit with validation=0.2, or with a validation table.")
        restart, look = np.nonzero(~np.isnan(self.curves[..., 0]))
        step, training, validation = self.curves[restart, look].T
        return pd.DataFrame(
            {"restart": restart, "step": step.astype(int), "training": training, "validation": validation}
        )


@dataclass(frozen=True, eq=False)
class Assessment:
    """What the held-out predictions say, in aggregate. Scores are keyed by model: "network", "linear", "constant"."""

    folds: int
    metric: str
    scores: dict[str, dict[str, float]]
    standard_errors: dict[str, dict[str, float]]
    no_better_than: tuple[str, ...]  # the baselines that the network fails to beat by a standard error
    diagnostics: Diagnostics
    noise: tuple[Noise, ...]  # for each numeric response


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Each training row's held-out outputs, NaN if it was never held out. These are rows, so they are never saved."""

    index: pd.Index
    outputs: np.ndarray
    y: np.ndarray
    weights: np.ndarray


@dataclass(frozen=True, eq=False)
class Fitted:
    """Everything that a model file holds."""

    design: Design
    scorer: Scorer
    ensemble: tuple[Members, ...]
    is_plain: bool
    training: Training
    assessment: Assessment | None  # None without folds

    @property
    def shares(self) -> np.ndarray:
        return np.concatenate([members.shares for members in self.ensemble])

    def member_outputs(self, predictors: Predictors) -> np.ndarray:
        """(members, rows, outputs): probabilities, or values in the response's units."""
        return np.concatenate([members.outputs(predictors) for members in self.ensemble])

    def outputs(self, predictors: Predictors) -> np.ndarray:
        """The members' outputs, weighted by their shares: (rows, outputs)."""
        shares = self.shares
        return np.concatenate(
            [(shares[:, None, None] * self.member_outputs(part))[shares > 0].sum(0) for part in in_parts(predictors)]
        )

    def assessed(self, what: str) -> Assessment:
        if self.assessment is None:
            raise SettingError(f"{what} needs folds, but this model was fitted with folds=None. Fit it with folds=5.")
        return self.assessment

    def member(self, member: int | None) -> int:
        """Checks the position of one of a plain model's networks. The default has the lowest objective."""
        if not self.is_plain:
            raise SettingError(
                "The automatic model is an ensemble of unlike networks, so it has no one set of weights to show. "
                "Give hidden= to fit a plain network."
            )
        objectives = self.ensemble[0].objectives
        if member is not None and not (isinstance(member, Integral) and 0 <= member < len(objectives)):
            raise SettingError(f"member={member!r} cannot be: this model has members 0 to {len(objectives) - 1}.")
        return int(objectives.argmin() if member is None else member)

    def wiring(self, member: int | None = None) -> Wiring:
        """One plain network, with its weights on the encoded inputs."""
        position, members, response = self.member(member), self.ensemble[0], self.design.response
        caption = f"Member {position} of {len(members.points)}" + (", the lowest objective" if member is None else "")
        names = tuple(map(str, response.classes[-response.outputs :])) or response.names
        params = unflatten(members.network, members.points[position])
        return Wiring(members.network, params, self.design.input_names, names, caption)


def fingerprint(predictors: Predictors, y: np.ndarray) -> str:
    """Recognises a whole table again, in any order of rows and after a trip through a file, but no single row of it."""
    with np.errstate(over="ignore"):
        columns = (np.nan_to_num(values.astype(np.float32)) + 0 for values in (*predictors.values, *y.T))
        sums = [int(values.view(np.uint32).sum(dtype=np.uint64)) for values in columns]
    return hashlib.sha256(repr([len(y), *sums]).encode()).hexdigest()[:16]


def in_parts(predictors: Predictors) -> Iterator[Predictors]:
    """The rows in runs that are short enough for every member's outputs to fit in memory."""
    for start in range(0, max(len(predictors), 1), PREDICTED_AT_ONCE):
        yield predictors.take(slice(start, start + PREDICTED_AT_ONCE))
