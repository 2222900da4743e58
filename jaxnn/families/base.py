"""What a kind of response must say about itself."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np

from jaxnn._utils.arrays import Array
from jaxnn._utils.stored import stored
from jaxnn.families.scores import NUMBER_SCORES, Score
from jaxnn.ops import Operation, run
from jaxnn.stats.moments import moments, winsorised


@dataclass(frozen=True)
class Family(ABC):
    """A kind of response: its loss, its link, and how its predictions are judged. Static and hashable.

    `z` is the network's result, (sums, rows), and `y` the targets, (target_width, rows). `loss`, `gradient` and the
    link take NumPy or JAX arrays. A model file stores `name` and the fields.
    """

    width: int = field(metadata=stored("width"))  # the response's columns; for more than two classes, one for each

    name: ClassVar[str]
    is_offered: ClassVar[bool] = True  # as `loss=name`
    form: ClassVar[str | None] = None  # the function around the response in a formula, if it needs one
    settings: ClassVar[tuple[str, ...]] = ()  # those of `fit` that are fields of this family
    classifies: ClassVar[bool] = False
    suits_classes: ClassVar[bool] = False  # whether a loss for numbers also makes sense on probabilities
    is_standardised: ClassVar[bool] = True  # whether the network learns the response centred and scaled
    reach: ClassVar[float] = math.inf  # robust deviations, beyond which a response adds no more to its own scale
    suits_logarithm: ClassVar[bool] = False  # whether a model of log(y), taken back by exp, may stand in a blend
    multiplies: ClassVar[bool] = False  # whether effects are ratios
    direction: ClassVar[int] = 1  # in which the prediction moves as the first output rises
    first_output: ClassVar[str | None] = None  # its name, where the response's own would mislead
    extras: ClassVar[str | None] = None  # what the columns of a prediction are after its first `width`
    lacks_intervals: ClassVar[str | None] = None  # why, and what to use instead
    bounds: ClassVar[tuple[float, float]] = (-math.inf, math.inf)  # of a prediction, and of its interval
    needs: ClassVar[str] = "numbers"  # in the message about a response that `is_valid` refuses
    scores: ClassVar[tuple[Score, ...]] = NUMBER_SCORES
    metric: ClassVar[str | None] = None  # the one of `scores` that ranks models as the loss does

    @property
    def label(self) -> str:
        """What a summary calls it."""
        return self.name

    @property
    def outputs(self) -> int:
        """The units of the last layer. An offset is added to the first `width` of them."""
        return self.width

    @property
    def shared(self) -> int:
        """Parameters that are the same for all rows, such as a dispersion. They follow the outputs, and start at 0."""
        return 0

    @property
    def sums(self) -> int:
        return self.outputs + self.shared

    @property
    def target_width(self) -> int:
        return self.width

    @property
    def predicted(self) -> int:
        """The columns that the link gives. Users get the first `width`, and scores may need the others."""
        return self.width

    @property
    def link(self) -> tuple[Operation, ...]:
        """From `z` to the prediction."""
        return ()

    @abstractmethod
    def loss(self, z: Array, y: Array) -> Array:
        """One number for each row."""

    @abstractmethod
    def gradient(self, z: Array, y: Array) -> Array:
        """The derivative of each row's loss in its `z`."""

    @abstractmethod
    def intercept(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> np.ndarray:
        """The outputs that serve all rows best when added to `offset`. The `weights` sum to 1."""

    def adapted(self, y: np.ndarray, weights: np.ndarray) -> Self:
        """The family with the fields that it takes from the whole table's response."""
        return self

    def simplest(self) -> Self:
        """The family for a linear or a monotone model, in which one output sets the whole prediction."""
        return self

    def describe(self, shared: np.ndarray) -> Mapping[str, float]:
        """The shared parameters as a statistician would name them."""
        return {f"shared {position}": value for position, value in enumerate(shared.tolist(), 1)}

    def calibration(self, predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray | None:
        """Predicted against observed, in aggregate, if residuals cannot show that."""
        return None

    def scaling(self, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The center and scale, each (width,), in whose units the network works. The `weights` are positive."""
        if not self.is_standardised:
            return np.zeros(self.width), np.ones(self.width)
        found = moments([(winsorised(y, weights, self.reach), weights)])
        return found.mean, np.where(found.spread > 0, found.spread, 1.0)

    def targets(self, y: np.ndarray, center: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """The response as `loss` takes it."""
        return (y - center[:, None]) / scale[:, None]

    def predict(self, z: Array) -> Array:
        """(..., predicted, rows), on the scale of the response."""
        return run(self.link, z)

    def is_valid(self, y: np.ndarray) -> np.ndarray:
        """Which targets it can take."""
        return np.ones(y.shape, bool)

    def loss_of_predictions(self, predictions: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The score "loss" of each row. A family that has a link needs this or a `metric`."""
        if self.link:
            raise NotImplementedError(f"{type(self).__name__} has a link, so it needs a metric or loss_of_predictions.")
        return np.asarray(self.loss(predictions, y))

    def noise_scale(self, predictions: np.ndarray) -> np.ndarray:
        """How the scatter of the response grows with its prediction, as far as the family knows."""
        return np.ones_like(predictions)

    def correction(self, residuals: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """What to add to a blend's predictions, (width,), given its held-out `residuals`, (width, rows)."""
        return np.zeros(self.width)
