"""One network with its weights and the names of its ends: what a diagram, or an equation, needs to know.

All that a call of `neuralnet` has learned, as one immutable value without the training rows.

What was done to fit a model, in aggregate.

A fitted model as an immutable value: its design, its networks and what is known about them. It can predict.
"""

import hashlib
from dataclasses import dataclass, field, fields, replace
from functools import cached_property

import numpy as np
import pandas as pd

from jaxnn._utils.messages import listing
from jaxnn._utils.validation import is_number
from jaxnn.core.network import Network, Params, propagate, unflatten
from jaxnn.core.types import Status, Termination
from jaxnn.data.levels import Label
from jaxnn.ensemble.member import Members, Predictor
from jaxnn.errors import SettingError
from jaxnn.families.scores import class_probabilities
from jaxnn.features.dataset import Dataset
from jaxnn.features.design import Design, Predictors
from jaxnn.features.preprocessor import Preprocessor
from jaxnn.metrics.diagnostics import Diagnostics
from jaxnn.metrics.scorer import Scorer
from jaxnn.uncertainty.bands import BinnedResiduals
from jaxnn.uncertainty.variance import Noise


@dataclass(frozen=True, eq=False)
class Wiring:
    """`params` are laid out as `core.init` gives them, as NumPy arrays. A weight of exactly zero is no link.

    `caption` says which member or repetition this is.
    """

    network: Network
    params: Params
    input_names: tuple[str, ...]
    output_names: tuple[str, ...]
    caption: str = ""

    def outputs(self, x: np.ndarray) -> np.ndarray:
        """From encoded inputs, (inputs, rows), to (rows, outputs)."""
        z, _ = propagate(self.network, self.params, x)
        return np.asarray(self.network.family.predict(z)).T


@dataclass(frozen=True, eq=False)
class Training:
    rows: int
    rows_without_response: int
    given: dict[str, str]  # the caller's settings, as Python source
    chosen: dict[str, str]  # every setting of the networks that were kept, likewise
    candidates: dict[str, tuple[str | float, ...]]  # columns of a table: what was tried, and how it scored
    fits: int  # the lanes trained in all
    termination: Termination[np.ndarray]  # of each restart of the final model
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
        texts = [Status(status).text for status in self.termination.status]
        columns = {"objective": self.termination.objective, "steps": self.termination.steps, "status": texts}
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
def fingerprint(dataset: Dataset) -> str:
    """Recognises a whole table again, in any order of rows and after a trip through a file, but no single row of it."""
    columns = (np.nan_to_num(values.astype(np.float32)) + 0 for values in (*dataset.predictors.values, *dataset.y.T))
    sums = [int(values.view(np.uint32).sum(dtype=np.uint64)) for values in columns]
    return hashlib.sha256(repr([len(dataset), *sums]).encode()).hexdigest()[:16]


@dataclass(frozen=True, eq=False)
class Assessment:
    """In aggregate. Scores are keyed by model: "network", "linear", "constant"."""

    folds: int
    metric: str
    scores: dict[str, dict[str, float]]
    standard_errors: dict[str, dict[str, float]]
    no_better_than: tuple[str, ...]  # the baselines that the network fails to beat by a standard error
    diagnostics: Diagnostics
    noise: tuple[Noise, ...]  # for each numeric response
    trained_share: float  # of the rows, in a fold on average
    folds_cover_rows: bool  # whether every row trains in some fold, so that the folds' networks are not out of date
    calibration: np.ndarray | None = None  # the family's own
    binned_residuals: BinnedResiduals | None = (
        None  # None for a linear model, a survival model, and a file from jaxnn 0.1
    )


@dataclass(frozen=True, eq=False)
class Fitted:
    """Everything that a model file holds."""

    design: Design
    scorer: Scorer
    ensemble: tuple[Members, ...]
    is_plain: bool
    training: Training
    assessment: Assessment | None  # None without folds
    fold_networks: tuple[Members, ...] = ()  # the folds' own, if the ensemble was refitted on all rows

    @cached_property
    def shares(self) -> np.ndarray:
        return np.concatenate([members.shares for members in self.ensemble])

    def predict(self, predictors: Predictors) -> np.ndarray:
        """The members' predictions, weighted by their shares: (rows, width)."""
        return self.predict_distribution(predictors)[:, : self.design.response.width]

    def predict_distribution(self, predictors: Predictors) -> np.ndarray:
        """The same, followed by what else the family predicts, which its scores need: (rows, predicted)."""
        shares = self.shares[self.shares > 0, None, None]
        return np.concatenate([(shares * run).sum(0).T for run in self._sharing.in_runs(predictors)])

    def predict_members(self, predictors: Predictors) -> np.ndarray:
        """(members, rows, width): probabilities, or values in the response's units."""
        width = self.design.response.width
        return np.concatenate([run[:, :width].swapaxes(1, 2) for run in self._everyone.in_runs(predictors)], axis=1)

    def alone(self, member: int) -> "Fitted":
        """The model in which only one network predicts, by its position in `shares`."""
        ends = np.cumsum([len(members.points) for members in self.ensemble])
        group = int(np.searchsorted(ends, member, "right"))
        members = self.ensemble[group]
        is_chosen = np.arange(ends[group] - len(members.points), ends[group]) == member
        return replace(self, ensemble=(replace(members, shares=is_chosen.astype(float)),))

    def predict_by_fold(self, predictors: Predictors) -> np.ndarray:
        """What each fold's networks say on their own: (folds, rows, width). There may be no folds."""
        if self._by_fold is None:
            return np.zeros((0, len(predictors), self.design.response.width))
        predictor, shares = self._by_fold
        width = self.design.response.width
        runs = (np.tensordot(shares, run[:, :width], 1).swapaxes(1, 2) for run in predictor.in_runs(predictors))
        return np.concatenate(list(runs), axis=1)

    @cached_property
    def _by_fold(self) -> tuple[Predictor, np.ndarray] | None:
        """The folds' members, and their shares in each fold: (folds, members)."""
        groups = [members for members in self.fold_networks or self.ensemble if members.fold is not None]
        if not groups:
            return None
        shares = np.concatenate([members.shares for members in groups])
        folds = np.concatenate([np.full(len(members.shares), members.fold) for members in groups])
        in_fold = (shares * (np.unique(folds)[:, None] == folds))[:, shares > 0]
        return Predictor(groups, shares > 0), in_fold / in_fold.sum(1, keepdims=True)

    @cached_property
    def _sharing(self) -> Predictor:
        return Predictor(self.ensemble, self.shares > 0)

    @cached_property
    def _everyone(self) -> Predictor:
        return self._sharing if self.shares.all() else Predictor(self.ensemble, np.ones(len(self.shares), bool))

    def __getstate__(self) -> dict[str, object]:
        """Without what is cached, which would triple the size."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def assessed(self, what: str) -> Assessment:
        if self.assessment is None:
            raise SettingError(f"{what} needs folds, but this model was fitted with folds=None. Fit it with folds=5.")
        return self.assessment

    def member(self, member: object) -> int:
        """Checks the position of one of a plain model's networks. The default has the lowest objective."""
        if not self.is_plain:
            raise SettingError(
                "The automatic model is an ensemble of unlike networks, so it has no one set of weights to show. "
                "Give hidden= to fit a plain network."
            )
        objectives = self.ensemble[0].objectives
        if member is None:
            return int(objectives.argmin())
        if not is_number(member) or member not in range(len(objectives)):
            raise SettingError(f"member={member!r} cannot be: this model has members 0 to {len(objectives) - 1}.")
        return int(member)

    def wiring(self, member: int | None = None) -> Wiring:
        """One plain network, with its weights on the encoded inputs."""
        position = self.member(member)
        members = self.ensemble[0]
        caption = f"Member {position} of {len(members.points)}"
        if member is None:
            caption += ", the lowest objective"
        names = tuple(map(str, self.design.response.output_labels))
        net = members.network
        if net.sizes[-1] < len(names):  # one output stands for all classes
            names = self.design.response.names
        if net.family.first_output:
            names = (net.family.first_output,)
        names += tuple(f"output {unit + 1}" for unit in range(len(names), net.sizes[-1]))
        params = unflatten(net, members.points[position])[: len(net.body)]
        return Wiring(members.network, params, members.preprocessor.layout.input_names, names, caption)


@dataclass(frozen=True, eq=False)
class Columns:
    """How a table becomes the network's inputs, and what its outputs stand for.

    `labels` has a class for each output, or the two classes of a single output. It is empty for other responses.
    """

    design: Design
    preprocessor: Preprocessor
    output_names: tuple[str, ...]
    labels: tuple[Label, ...]

    @property
    def input_names(self) -> tuple[str, ...]:
        """As in R, a Boolean column is one input under its own name."""
        plain = {f"{encoder.name}[True]": encoder.name for encoder in self.design.encoders if encoder.is_boolean}
        return tuple(plain.get(name, name) for name in self.preprocessor.layout.input_names)

    def classes_of(self, outputs: np.ndarray) -> np.ndarray:
        """The position in `labels` of each row's largest output, or for a single one whether it is above ½."""
        if not self.labels:
            raise SettingError(
                f"{listing(self.output_names)} was fitted as a number, so there are no classes. Use predict, "
                "or write factor(...) around the response and fit again."
            )
        return class_probabilities(outputs).argmax(1)

    def observed_classes(self, y: np.ndarray) -> np.ndarray:
        """The same for targets as the design reads them, whose classes may be in another order."""
        response = self.design.response
        if not response.classes:
            return self.classes_of(y)
        return np.array([self.labels.index(label) for label in response.classes])[response.codes(y)]


@dataclass(frozen=True, eq=False)
class Repetitions:
    """The arrays from `starts` on have the repetitions first. Points are in R's order, excluded weights included."""

    columns: Columns
    network: Network
    linear_output: bool
    likelihood: bool
    rows: int  # how many it was trained on
    free: np.ndarray  # Boolean per weight: whether it was trained
    starts: np.ndarray
    points: np.ndarray
    termination: Termination[np.ndarray]

    def __len__(self) -> int:
        return len(self.points)
