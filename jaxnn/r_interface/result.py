"""`NeuralNet`, which `neuralnet` returns: R's components under R's names. Its methods only delegate."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from jaxnn import storage
from jaxnn._utils.arrays import Array
from jaxnn._utils.validation import methods_suggest_keywords
from jaxnn.core.types import Status
from jaxnn.data.frames import Table
from jaxnn.errors import SettingError
from jaxnn.fitted.record import Repetitions, Wiring
from jaxnn.r_interface.arguments import RList, activation_function, error_function, flag, matrices
from jaxnn.r_interface.components import (
    all_generalized_weights,
    all_outputs,
    classes,
    confidence_interval,
    describe,
    gwplot,
    plot,
    read_inputs,
    result_matrix,
    summarise,
    unit_outputs,
    wiring,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.typing import ColorType


@methods_suggest_keywords
@dataclass(frozen=True, eq=False, repr=False)
class NeuralNet:
    """Trained networks, as R's class `nn`, from `jaxnn.neuralnet` or `jaxnn.load`.

    Lists have an entry for each repetition and, like any Python list, count from 0. The argument `rep` counts from 1,
    as in R, or is "best": the repetition with the smallest error.

    Attributes:
        repetitions: Everything that is saved, as an immutable value.
        training_rows: `covariate` and `response`. None after `load`.

    Examples:
        >>> nn = jaxnn.neuralnet("Species ~ .", iris, hidden=2, rep=3, threshold=0.1, linear_output=False)
        >>> len(nn.weights)
        3
    """

    repetitions: Repetitions
    training_rows: tuple[np.ndarray, np.ndarray] | None

    def __repr__(self) -> str:
        return describe(self.repetitions)

    @property
    def covariate(self) -> np.ndarray:
        """The training rows' inputs, as the networks saw them. Not saved.

        Examples:
            >>> nn = jaxnn.neuralnet("Petal.Width ~ Petal.Length", iris, hidden=0)
            >>> nn.covariate[:3].tolist()
            [[1.4], [1.4], [1.3]]
        """
        return self._rows()[0]

    @property
    def response(self) -> np.ndarray:
        """The training rows' targets: for a factor, an indicator of each class. Not saved.

        Examples:
            >>> nn = jaxnn.neuralnet("Species ~ .", iris, hidden=2, rep=3, threshold=0.1, linear_output=False)
            >>> nn.response[0].tolist()
            [1.0, 0.0, 0.0]
        """
        return self._rows()[1]

    @cached_property
    def result_matrix(self) -> pd.DataFrame:
        """The error, reached threshold, steps, any AIC and BIC, and the weights, with a column per repetition.

        Examples:
            >>> nn = jaxnn.neuralnet("Petal.Width ~ Petal.Length", iris, hidden=0)
            >>> nn.result_matrix[1].drop(["reached.threshold", "steps"]).round(1).to_dict()
            {'error': 3.2, 'Intercept.to.Petal.Width': -0.4, 'Petal.Length.to.Petal.Width': 0.4}
        """
        return result_matrix(self.repetitions)

    @property
    def converged(self) -> np.ndarray:
        """Whether each repetition reached the threshold.

        Examples:
            >>> nn = jaxnn.neuralnet("Petal.Width ~ Petal.Length", iris, hidden=0)
            >>> nn.converged.tolist()
            [True]
        """
        return self.repetitions.termination.status == Status.CONVERGED

    @cached_property
    def weights(self) -> list[list[np.ndarray]]:
        """For each repetition and layer a matrix (1 + inputs, units), with the intercepts in its first row.

        Examples:
            >>> nn = jaxnn.neuralnet("Species ~ .", iris, hidden=2, rep=3, threshold=0.1, linear_output=False)
            >>> [layer.shape for layer in nn.weights[0]]
            [(5, 2), (3, 3)]
        """
        return [matrices(self.repetitions.network, vector) for vector in self.repetitions.points]

    @cached_property
    def startweights(self) -> list[list[np.ndarray]]:
        """The weights from which training began, laid out like `weights`.

        Examples:
            >>> nn = jaxnn.neuralnet("Petal.Width ~ Petal.Length", iris, hidden=0, startweights=[0.5, -1])
            >>> nn.startweights[0][0].tolist()
            [[0.5], [-1.0]]
        """
        return [matrices(self.repetitions.network, vector) for vector in self.repetitions.starts]

    @cached_property
    def net_result(self) -> list[np.ndarray]:
        """Each repetition's outputs on the training rows, (rows, outputs). Not saved.

        Examples:
            >>> nn = jaxnn.neuralnet("Species ~ .", iris, hidden=2, rep=3, threshold=0.1, linear_output=False)
            >>> nn.net_result[0].shape
            (150, 3)
        """
        return all_outputs(self.repetitions, self.covariate)

    @cached_property
    def generalized_weights(self) -> list[np.ndarray]:
        """Each repetition's ∂ log(o / (1 − o)) / ∂x: a row per training row, with the inputs within each output.

        Examples:
            >>> nn = jaxnn.neuralnet("Species ~ .", iris, hidden=2, rep=3, threshold=0.1, linear_output=False)
            >>> nn.generalized_weights[0].shape
            (150, 12)
        """
        return all_generalized_weights(self.repetitions, self.covariate)

    @property
    def model_list(self) -> RList:
        """The names of the outputs (`response`) and of the inputs (`variables`), in the networks' order.

        Examples:
            >>> nn = jaxnn.neuralnet("Species ~ .", iris, hidden=2, rep=3, threshold=0.1, linear_output=False)
            >>> nn.model_list.response
            ['setosa', 'versicolor', 'virginica']
        """
        columns = self.repetitions.columns
        return RList(response=list(columns.output_names), variables=list(columns.input_names))

    @property
    def err_fct(self) -> Callable[..., Array]:
        """The error function, of (output, target). A built-in one also equals its name.

        Examples:
            >>> nn = jaxnn.neuralnet("Petal.Width ~ Petal.Length", iris, hidden=0)
            >>> nn.err_fct, float(nn.err_fct(3, 1))
            ('sse', 2.0)
        """
        return error_function(self.repetitions.network)

    @property
    def act_fct(self) -> Callable[..., Array]:
        """The activation function. A built-in one also equals its name.

        Examples:
            >>> nn = jaxnn.neuralnet("Petal.Width ~ Petal.Length", iris, hidden=0)
            >>> nn.act_fct, float(nn.act_fct(0))
            ('logistic', 0.5)
        """
        return activation_function(self.repetitions.network)

    @property
    def linear_output(self) -> bool:
        """Whether the outputs go without the activation.

        Examples:
            >>> nn = jaxnn.neuralnet("Petal.Width ~ Petal.Length", iris, hidden=0)
            >>> nn.linear_output
            True
        """
        return self.repetitions.linear_output

    def predict(self, newdata: Table, rep: int | str = 1, all_units: bool = False) -> np.ndarray | list[np.ndarray]:
        """The outputs, (rows, outputs).

        Args:
            newdata: A table with the predictors. A frame's columns are matched by name, a bare matrix's by position.
            rep: The repetition.
            all_units: Give a list instead: the inputs, each hidden layer, and the outputs.

        Examples:
            >>> nn = jaxnn.neuralnet("Petal.Width ~ Petal.Length", iris, hidden=0)
            >>> nn.predict({"Petal.Length": [1.5, 5.0]}).round(1).tolist()
            [[0.3], [1.7]]
        """
        x, _ = read_inputs(self.repetitions.columns, newdata)
        units = unit_outputs(self.repetitions, x, rep)
        return units if flag("all_units", all_units) else units[-1]

    def predict_class(self, newdata: Table, rep: int | str = 1) -> pd.Series:
        """The class of the largest output, or for a single output whether it is above ½. It keeps `newdata`'s index.

        Args:
            newdata, rep: As for `predict`.

        Examples:
            >>> nn = jaxnn.neuralnet("Species ~ .", iris, hidden=2, rep=3, threshold=0.1, linear_output=False)
            >>> nn.predict_class(iris[::50], rep="best").to_dict()
            {0: 'setosa', 50: 'versicolor', 100: 'virginica'}
        """
        x, index = read_inputs(self.repetitions.columns, newdata)
        return classes(self.repetitions, x, rep).set_axis(index)

    def compute(self, covariate: Table, rep: int | str = 1) -> RList:
        """`net_result`, the outputs, and `neurons`: what each layer takes in, after a column of ones.

        Args:
            covariate: A table with the predictors.
            rep: The repetition.

        Examples:
            >>> nn = jaxnn.neuralnet("Petal.Width ~ Petal.Length", iris, hidden=0)
            >>> nn.compute({"Petal.Length": [1.5]}).neurons[0].tolist()
            [[1.0, 1.5]]
        """
        *layers, output = self.predict(covariate, rep, all_units=True)
        return RList(neurons=[np.insert(layer, 0, 1.0, axis=1) for layer in layers], net_result=output)

    def prediction(self, list_glm: Mapping[str, object] | None = None) -> RList:
        """A summary with one row for each distinct row of inputs, sorted with the last input changing slowest.

        Args:
            list_glm: Other models to set beside the networks, by name. Each is its fitted values on the training rows,
                or has them as `fittedvalues`, like a result of statsmodels.

        Returns:
            Tables of the inputs and outputs: `rep1`, `rep2` and so on; `data`, with the mean observed response; and
            `glm_<name>`. `data_error` is the error of those means.

        Examples:
            >>> nn = jaxnn.neuralnet("Petal.Width ~ Petal.Length", iris, hidden=0)
            >>> nn.prediction().rep1.tail(2).round(1)
                Petal.Length  Petal.Width
            42           6.7          2.4
            43           6.9          2.5
        """
        return summarise(self.repetitions, self.covariate, self.response, list_glm or {})

    def confidence_interval(self, alpha: float = 0.05) -> RList:
        """`lower_ci` and `upper_ci`, laid out like `weights`, and each repetition's information criterion `nic`.

        They hold where the error is a negative log-likelihood and no unit is redundant.

        Args:
            alpha: One less the confidence level.

        Examples:
            >>> nn = jaxnn.neuralnet("Petal.Width ~ Petal.Length", iris, hidden=0)
            >>> bounds = nn.confidence_interval()
            >>> float(bounds.lower_ci[0][0][1, 0].round(2)), float(bounds.upper_ci[0][0][1, 0].round(2))
            (0.4, 0.43)
        """
        return confidence_interval(self.repetitions, self.covariate, self.response, alpha)

    def wiring(self, member: int | str | None = None) -> Wiring:
        """One repetition with its weights, for `plots.network`.

        Args:
            member: The repetition. By default the best.

        Examples:
            >>> nn = jaxnn.neuralnet("Species ~ .", iris, hidden=2, rep=3, threshold=0.1, linear_output=False)
            >>> nn.wiring(2).network.sizes
            (4, 2, 3)
        """
        return wiring(self.repetitions, "best" if member is None else member)

    def plot(
        self,
        rep: int | str = "best",
        intercept: bool = True,
        information: bool = True,
        show_weights: bool | None = None,
        col_hidden: "ColorType | None" = None,
        ax: "Axes | None" = None,
    ) -> "Axes | Figure":
        """Draws a repetition, and returns the Axes.

        Args:
            rep: The repetition. "all" gives a Figure of every one that did not diverge.
            information: Whether to add the error and the steps.
            intercept, show_weights, col_hidden, ax: As for `plots.network`.

        Examples:
            >>> nn = jaxnn.neuralnet("Species ~ .", iris, hidden=2, rep=3, threshold=0.1, linear_output=False)
            >>> ax = nn.plot(intercept=False, col_hidden="skyblue")
        """
        return plot(
            self.repetitions,
            rep,
            information,
            ax,
            intercept=intercept,
            show_weights=show_weights,
            col_hidden=col_hidden,
        )

    def gwplot(
        self,
        rep: int | str = "best",
        max: float | None = None,
        min: float | None = None,
        selected_covariate: int | str = 1,
        selected_response: int | str = 1,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Plots one input's generalized weights on one output against that input, and returns the Axes.

        Args:
            rep: The repetition.
            max, min: The ends of the vertical axis.
            selected_covariate, selected_response: The input and the output, each by name or by position from 1.
            ax: Where to draw. By default, in a new figure.

        Examples:
            >>> nn = jaxnn.neuralnet("Species ~ .", iris, hidden=2, rep=3, threshold=0.1, linear_output=False)
            >>> ax = nn.gwplot(selected_covariate="Petal.Width", selected_response="virginica")
        """
        return gwplot(self.repetitions, self.covariate, rep, selected_covariate, selected_response, (min, max), ax)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the file that `jaxnn.load` opens. It holds every repetition, but no training rows.

        Args:
            path: The file.

        Examples:
            >>> nn = jaxnn.neuralnet("Petal.Width ~ Petal.Length", iris, hidden=0)
            >>> nn.save("petals.jaxnn")
            >>> jaxnn.load("petals.jaxnn").model_list.variables
            ['Petal.Length']
        """
        storage.save(self.repetitions, path)

    def _rows(self) -> tuple[np.ndarray, np.ndarray]:
        if self.training_rows is None:
            raise SettingError(
                "This needs the training rows, which a saved result does not hold. Use predict or compute on the "
                "table, or call neuralnet again."
            )
        return self.training_rows
