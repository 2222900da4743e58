"""The record of a fit: `Fitted` for `jaxnn.fit`, and `Repetitions` for `neuralnet`. Neither holds training rows."""

import hashlib
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd

from jaxnn._utils.messages import listing
from jaxnn._utils.validation import is_number
from jaxnn.core.network import Network, Params, propagate
from jaxnn.core.types import Status, Termination
from jaxnn.data.levels import Label
from jaxnn.ensemble.member import Ensemble
from jaxnn.errors import SettingError
from jaxnn.families.scores import class_probabilities
from jaxnn.features.dataset import Dataset
from jaxnn.features.design import Design, Predictors
from jaxnn.features.preprocessor import Preprocessor
from jaxnn.metrics.diagnostics import Diagnostics
from jaxnn.metrics.scorer import Scorer
from jaxnn.uncertainty.bands import BinnedResiduals
from jaxnn.uncertainty.covariance import Coefficients, contour_ensemble
from jaxnn.uncertainty.variance import Noise

FoldKind: TypeAlias = Literal["random", "forward", "given"]


@dataclass(frozen=True, eq=False)
class Training:
    """How a model was fitted: its settings, its candidates, and how their training ended."""

    rows: int
    rows_without_response: int
    given: dict[str, str]  # the caller's settings, as Python source
    chosen: dict[str, str]  # every setting of the networks that were kept, as Python source
    candidates: dict[str, tuple[Label, ...]]  # columns of a table: what was tried, and how it scored
    fits: int  # the number of networks that were trained
    termination: Termination[np.ndarray]  # of each restart of the final model
    fingerprint: str  # of the training table
    curves: np.ndarray | None = None  # (restarts, points, 3): step, training loss, validation loss; NaN once stopped
    weights_column: str | None = None
    notes: dict[str, str] = field(default_factory=dict)  # on what was done to the table, under short labels
    fold_kind: FoldKind = "random"
    time_column: str | None = None  # the predictor by which the folds ran forward
    is_balanced: bool = False  # whether the classes were weighted to count alike

    def restart_table(self) -> pd.DataFrame:
        texts = [Status(status).text for status in self.termination.status]
        columns = {"objective": self.termination.objective, "steps": self.termination.steps, "status": texts}
        return pd.DataFrame(columns).rename_axis("restart")

    def curve_table(self) -> pd.DataFrame:
        if self.curves is None:
            raise SettingError(
                "This model has no curves. Plain networks keep them, with up to 50 restarts or with validation=0.2. "
                "Fit again with hidden=."
            )
        restart, point = np.nonzero(~np.isnan(self.curves[..., 0]))
        step, training, validation = self.curves[restart, point].T
        columns = {"restart": restart, "step": step.astype(int), "training": training, "validation": validation}
        return pd.DataFrame(columns)


@dataclass(frozen=True, eq=False)
class Assessment:
    """The cross-validated scores, by model ("network", "linear", "constant"), and other out-of-fold aggregates."""

    folds: int
    metric: str
    scores: dict[str, dict[str, float]]
    standard_errors: dict[str, dict[str, float]]
    no_better_than: tuple[str, ...]  # the baselines that the network does not beat significantly
    diagnostics: Diagnostics
    noise: tuple[Noise, ...]  # for each numeric response
    trained_share: float  # of the rows, in a fold on average
    folds_cover_rows: bool  # whether every row trains in some fold, so that the folds' networks are not out of date
    calibration: np.ndarray | None = None  # what `Family.calibration` gives
    binned_residuals: BinnedResiduals | None = None  # None for a linear or a survival model


@dataclass(frozen=True, eq=False)
class Wiring:
    """One network with its weights and the names of its inputs and outputs, for a diagram or an equation.

    `params` are laid out as `core.init` gives them, as NumPy arrays. A weight of exactly zero is no link.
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
class Fitted:
    """A fitted model as an immutable value: everything that a model file holds."""

    design: Design
    scorer: Scorer
    ensemble: Ensemble
    is_plain: bool  # whether it is the restarts of one network, and not the automatic model
    training: Training
    assessment: Assessment | None  # None without folds
    coefficients: Coefficients | None = None  # of a linear model without a penalty
    contour: np.ndarray | None = None  # of a linear model's confidence region; see `LinearInference`
    is_additive: bool = False  # whether it is one linear network on the bases of `learners.additive`

    def predict(self, predictors: Predictors) -> np.ndarray:
        """The ensemble's predictions, (rows, width). Explanations on another scale override this."""
        return self.ensemble.predict(predictors)

    def predict_replicates(self, predictors: Predictors) -> np.ndarray:
        """Replicate predictions for confidence bands: by the points of `contour`, or else by each fold's networks."""
        if self.contour is None:
            return self.ensemble.predict_by_fold(predictors)
        return contour_ensemble(self.ensemble.members[0], self.contour).predict_members(predictors)

    def alone(self, member: int) -> "Fitted":
        """The model in which only one member predicts."""
        return replace(self, ensemble=self.ensemble.alone(member))

    def assessed(self, what: str) -> Assessment:
        """The assessment, or an error that says that `what` needs folds."""
        if self.assessment is None:
            raise SettingError(f"{what} needs folds, but this model was fitted with folds=None. Fit it with folds=5.")
        return self.assessment

    def member(self, member: object) -> int:
        """The checked position of one of a plain model's networks; by default that with the lowest objective."""
        if not self.is_plain:
            raise SettingError(
                "The automatic model is an ensemble of unlike networks, so it has no one set of weights to show. "
                "Give hidden= to fit a plain network."
            )
        objectives = np.array([one.objective for one in self.ensemble.members])
        if member is None:
            return int(objectives.argmin())
        if not is_number(member) or member not in range(len(objectives)):
            raise SettingError(f"member={member!r} cannot be: this model has members 0 to {len(objectives) - 1}.")
        return int(member)

    def wiring(self, member: int | None = None) -> Wiring:
        """One plain network, with its weights on the encoded inputs."""
        position = self.member(member)
        chosen = self.ensemble.members[position]
        caption = f"Member {position} of {len(self.ensemble.members)}"
        if member is None:
            caption += ", the lowest objective"
        names = tuple(map(str, self.design.response.output_labels))
        net = chosen.network
        if net.sizes[-1] < len(names):  # one output stands for all classes
            names = self.design.response.names
        if net.family.first_output:
            names = (net.family.first_output,)
        names += tuple(f"output {unit + 1}" for unit in range(len(names), net.sizes[-1]))
        params = chosen.params[: len(net.body)]
        return Wiring(chosen.network, params, chosen.preprocessor.layout.input_names, names, caption)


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
        """The position in `labels` of each row's target. The design may order the classes otherwise."""
        response = self.design.response
        if not response.classes:
            return self.classes_of(y)
        return np.array([self.labels.index(label) for label in response.classes])[response.codes(y)]


@dataclass(frozen=True, eq=False)
class Repetitions:
    """The fitted repetitions of a call of `neuralnet`.

    The arrays from `starts` on have the repetitions first. Weights are in R's order, excluded ones included.
    """

    columns: Columns
    network: Network
    linear_output: bool
    likelihood: bool
    rows: int  # how many it was trained on
    free: np.ndarray  # Boolean per weight: whether it was trained
    starts: np.ndarray
    weights: np.ndarray
    termination: Termination[np.ndarray]

    def __len__(self) -> int:
        return len(self.weights)


@np.errstate(over="ignore")
def fingerprint(dataset: Dataset) -> str:
    """A hash that recognises a whole table, in any order of rows and after a trip through a file, but no single row."""
    columns = (np.nan_to_num(values.astype(np.float32)) + 0 for values in (*dataset.predictors.values, *dataset.y.T))
    sums = [int(values.view(np.uint32).sum(dtype=np.uint64)) for values in columns]
    return hashlib.sha256(repr([len(dataset), *sums]).encode()).hexdigest()[:16]
