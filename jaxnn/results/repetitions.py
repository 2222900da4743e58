"""All that a call of `neuralnet` has learned, as one immutable value without the training rows."""

from dataclasses import dataclass

import numpy as np

from jaxnn._plumbing.wording import listing
from jaxnn.core.ending import Ending
from jaxnn.core.network import Network
from jaxnn.encoders.design import Design
from jaxnn.encoders.encoding import Encoding
from jaxnn.errors import SettingError
from jaxnn.families.scores import class_probabilities
from jaxnn.tables.levels import Label


@dataclass(frozen=True, eq=False)
class Columns:
    """How a table becomes the network's inputs, and what its outputs stand for.

    `labels` has a class for each output, or the two classes of a single output. It is empty for other responses.
    """

    design: Design
    encoding: Encoding
    output_names: tuple[str, ...]
    labels: tuple[Label, ...]

    @property
    def input_names(self) -> tuple[str, ...]:
        """As in R, a Boolean column is one input under its own name."""
        plain = {f"{encoder.name}[True]": encoder.name for encoder in self.design.encoders if encoder.is_boolean}
        return tuple(plain.get(name, name) for name in self.encoding.layout.input_names)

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
    ending: Ending[np.ndarray]

    def __len__(self) -> int:
        return len(self.points)
