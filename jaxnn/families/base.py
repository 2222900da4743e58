"""The interface that every family implements."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal, Self

import numpy as np

from jaxnn._utils.arrays import Array
from jaxnn.families.scores import NUMBER_SCORES, Score
from jaxnn.ops import Operation, run
from jaxnn.stats.moments import moments, winsorised


@dataclass(frozen=True)
class Family(ABC):
    """A kind of response: its loss, its inverse link and its scores. It is hashable, so `jit` takes it as static.

    `z` holds the last layer's pre-activations, (sums, rows), and `y` the targets, (target_width, rows). `loss`,
    `gradient` and the link take NumPy or JAX arrays. A model file stores `name` and the fields.

    For example, Poisson regression has the link exp(z), the loss exp(z) − y z, and the deviance as its metric.
    """

    width: int  # the response's columns; for more than two classes, one for each

    name: ClassVar[str]
    is_offered: ClassVar[bool] = True  # whether users may ask for it as `loss=name`
    form: ClassVar[str | None] = None  # the function around the response in a formula, if it needs one
    settings: ClassVar[tuple[str, ...]] = ()  # the settings of `fit` that are fields of this family
    classifies: ClassVar[bool] = False
    suits_classes: ClassVar[bool] = False  # whether a loss for numbers also makes sense on probabilities
    is_standardised: ClassVar[bool] = True  # whether the network learns the response centred and scaled
    reach: ClassVar[float] = math.inf  # robust deviations at which y is winsorised, before its scale is measured
    suits_logarithm: ClassVar[bool] = False  # whether a model of log(y), taken back by exp, may stand in a blend
    multiplies: ClassVar[bool] = False  # whether effects are ratios
    direction: ClassVar[int] = 1  # −1 if the prediction falls as the first output rises
    first_output: ClassVar[str | None] = None  # the first output's name, where the response's would mislead
    extras: ClassVar[str | None] = None  # the name of a prediction's columns after the first `width`
    lacks_intervals: ClassVar[str | None] = None  # why it has no prediction intervals, and what to use instead
    bounds: ClassVar[tuple[float, float]] = (-math.inf, math.inf)  # of a prediction, and of its interval
    needs: ClassVar[str] = "numbers"  # the values that `is_valid` accepts, in words for an error
    # Whether the loss is a negative log "likelihood", a "quasi"-likelihood with a dispersion, or needs the "sandwich".
    covariance: ClassVar[Literal["likelihood", "quasi", "sandwich"]] = "sandwich"
    scores: ClassVar[tuple[Score, ...]] = NUMBER_SCORES
    metric: ClassVar[str | None] = None  # the name of the score that ranks models as the loss does

    @property
    def label(self) -> str:
        """The family's name in a summary."""
        return self.name

    @property
    def outputs(self) -> int:
        """The number of units in the last layer. An offset is added to the first `width` of them."""
        return self.width

    @property
    def shared(self) -> int:
        """The number of parameters that all rows share, such as a dispersion. They start at 0."""
        return 0

    @property
    def sums(self) -> int:
        """The length of one row's `z`: the outputs, and then the shared parameters."""
        return self.outputs + self.shared

    @property
    def target_width(self) -> int:
        """The length of one row's targets."""
        return self.width

    @property
    def predicted(self) -> int:
        """The number of columns that the link gives. Users get the first `width`; scores may need the others."""
        return self.width

    @property
    def link(self) -> tuple[Operation, ...]:
        """The inverse link: the operations that turn `z` into the prediction."""
        return ()

    @abstractmethod
    def loss(self, z: Array, y: Array) -> Array:
        """Each row's loss, (rows,)."""

    @abstractmethod
    def gradient(self, z: Array, y: Array) -> Array:
        """The derivative of each row's loss with respect to its `z`, (sums, rows)."""

    @abstractmethod
    def intercept(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> np.ndarray:
        """The null model: the constant outputs that, added to `offset`, minimise the loss. The `weights` sum to 1."""

    def adapted(self, y: np.ndarray, weights: np.ndarray) -> Self:
        """The family with its fields set from the whole table's response. The `weights` are positive."""
        return self

    def simplest(self) -> Self:
        """The family with proportional odds or hazards, as a linear or a monotone model needs."""
        return self

    def describe(self, shared: np.ndarray) -> Mapping[str, float]:
        """The shared parameters by their usual names, on their usual scales."""
        return {f"shared {position}": value for position, value in enumerate(shared.tolist(), 1)}

    def intercepts(self, bias: float, shared: np.ndarray) -> Mapping[str, float]:
        """The rows that head a linear model's table of coefficients."""
        return {"(Intercept)": bias}

    def calibration(self, predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray | None:
        """Predicted and observed calibration curves, for a family that has no residuals."""
        return None

    def scaling(self, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The center and scale, each (width,), in whose units the network works. The `weights` are positive."""
        if not self.is_standardised:
            return np.zeros(self.width), np.ones(self.width)
        found = moments([(winsorised(y, weights, self.reach), weights)])
        return found.mean, found.scale

    def targets(self, y: np.ndarray, center: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """The response as `loss` takes it."""
        return (y - center[:, None]) / scale[:, None]

    def predict(self, z: Array) -> Array:
        """The inverse link of `z`, (..., predicted, rows)."""
        return run(self.link, z)

    def is_valid(self, y: np.ndarray) -> np.ndarray:
        """Which values of the response lie in the loss's domain."""
        return np.ones(y.shape, bool)

    def loss_of_predictions(self, predictions: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The score "loss" of each row. A family that has a link needs this or a `metric`."""
        if self.link:
            raise NotImplementedError(f"{type(self).__name__} has a link, so it needs a metric or loss_of_predictions.")
        return np.asarray(self.loss(predictions, y))

    def noise_scale(self, predictions: np.ndarray) -> np.ndarray:
        """The response's standard deviation at each prediction, up to a factor: the root of the variance function."""
        return np.ones_like(predictions)

    def correction(self, residuals: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The bias correction of an ensemble, (width,), from its out-of-fold `residuals`, (width, rows)."""
        return np.zeros(self.width)
