"""`NeuralNet`, the result of `neuralnet`: the components and methods of R's class `nn`, under R's names."""

import itertools
import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jaxnn import plots, storage
from jaxnn._utils.arrays import Array
from jaxnn._utils.messages import listing, warn
from jaxnn._utils.system import check_memory
from jaxnn._utils.validation import is_number, methods_suggest_keywords, refuse
from jaxnn.core.layers import ACTIVATIONS
from jaxnn.core.network import Network, propagate, unflatten
from jaxnn.core.predict import predict
from jaxnn.core.types import Status
from jaxnn.data.frames import Table
from jaxnn.errors import SettingError
from jaxnn.families.classification import CrossEntropyOfOutputs
from jaxnn.families.custom import Custom
from jaxnn.families.regression import Squared
from jaxnn.fitted.record import Repetitions, Wiring
from jaxnn.r_interface.arguments import check_flag, from_core, read_inputs, to_core, weight_matrices

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.typing import ColorType

_LOSSES = {"sse": Squared(1), "ce": CrossEntropyOfOutputs(1)}


class RList(dict[str, Any]):
    """R's named list: `a$b` is `a.b`, and `a[["b"]]` is `a["b"]`."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"There is no {name!r} here, only {listing(list(self))}.")
        return self[name]


class NamedFunction(str):
    """A built-in `act_fct` or `err_fct`: a string with its name that can also be called, as R's function can."""

    @np.errstate(all="ignore")
    def __call__(self, *arrays: ArrayLike) -> np.ndarray:
        values = np.broadcast_arrays(*(np.asarray(array, float) for array in arrays))
        function: Callable[..., Array] = _LOSSES[self].loss if self in _LOSSES else ACTIVATIONS[self].value
        return np.asarray(function(*(array.reshape(1, -1) for array in values))).reshape(values[0].shape)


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
        sizes = "-".join(map(str, self._net.sizes))
        best = self._index("best")
        termination = self.repetitions.termination.take(best)
        return (
            f"neuralnet: {self.repetitions.columns.design.formula}\n"
            f"{sizes} network; {self.converged.sum()} of {len(self.repetitions)} repetitions converged\n"
            f"Best: repetition {best + 1}, error {termination.objective:.6g} after {termination.steps} steps"
        )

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
        repetitions = self.repetitions
        termination = repetitions.termination
        error = termination.objective
        head = {"error": error, "reached.threshold": termination.largest_gradient, "steps": termination.steps}
        if repetitions.likelihood:
            count = np.count_nonzero(repetitions.free | (repetitions.starts[0] != 0))
            head |= {"aic": 2 * error + 2 * count, "bic": 2 * error + count * math.log(repetitions.rows)}
        names = _weight_names(self._net, repetitions.columns.input_names, repetitions.columns.output_names)
        values = np.vstack([*head.values(), repetitions.weights.T])
        return pd.DataFrame(values, [*head, *names], pd.RangeIndex(1, len(repetitions) + 1, name="rep"))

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
        return [weight_matrices(self._net, vector) for vector in self.repetitions.weights]

    @cached_property
    def startweights(self) -> list[list[np.ndarray]]:
        """The weights from which training began, laid out like `weights`.

        Examples:
            >>> nn = jaxnn.neuralnet("Petal.Width ~ Petal.Length", iris, hidden=0, startweights=[0.5, -1])
            >>> nn.startweights[0][0].tolist()
            [[0.5], [-1.0]]
        """
        return [weight_matrices(self._net, vector) for vector in self.repetitions.starts]

    @cached_property
    def net_result(self) -> list[np.ndarray]:
        """Each repetition's outputs on the training rows, (rows, outputs). Not saved.

        Examples:
            >>> nn = jaxnn.neuralnet("Species ~ .", iris, hidden=2, rep=3, threshold=0.1, linear_output=False)
            >>> nn.net_result[0].shape
            (150, 3)
        """
        x = self.covariate
        self._check_memory("net_result", 3 * len(x) * self._net.sizes[-1], alternative="predict")
        return list(predict(self._net, self._all_flat_params(), x.T).swapaxes(1, 2))

    @cached_property
    def generalized_weights(self) -> list[np.ndarray]:
        """Each repetition's ∂ log(o / (1 − o)) / ∂x: a row per training row, with the inputs within each output.

        Examples:
            >>> nn = jaxnn.neuralnet("Species ~ .", iris, hidden=2, rep=3, threshold=0.1, linear_output=False)
            >>> nn.generalized_weights[0].shape
            (150, 12)
        """
        self._check_memory("generalized_weights", self.covariate.size * self._net.sizes[-1], alternative="gwplot")
        return [self._generalized_weights(flat_params) for flat_params in self._all_flat_params()]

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
        family = self._net.family
        if isinstance(family, Custom):
            return family.function
        return NamedFunction("ce" if family.classifies else "sse")

    @property
    def act_fct(self) -> Callable[..., Array]:
        """The activation function. A built-in one also equals its name.

        Examples:
            >>> nn = jaxnn.neuralnet("Petal.Width ~ Petal.Length", iris, hidden=0)
            >>> nn.act_fct, float(nn.act_fct(0))
            ('logistic', 0.5)
        """
        activation = self._net.activation
        return activation if callable(activation) else NamedFunction(activation)

    @property
    def linear_output(self) -> bool:
        """Whether the outputs are linear, with no activation applied.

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
        units = self._activations(x, rep)
        return units if check_flag("all_units", all_units) else units[-1]

    def predict_class(self, newdata: Table, rep: int | str = 1) -> pd.Series:
        """The class of the largest output, or for a single output whether it is above ½. It keeps `newdata`'s index.

        Args:
            newdata, rep: As for `predict`.

        Examples:
            >>> nn = jaxnn.neuralnet("Species ~ .", iris, hidden=2, rep=3, threshold=0.1, linear_output=False)
            >>> nn.predict_class(iris[::50], rep="best").to_dict()
            {0: 'setosa', 50: 'versicolor', 100: 'virginica'}
        """
        columns = self.repetitions.columns
        x, index = read_inputs(columns, newdata)
        codes = columns.classes_of(self._activations(x, rep)[-1])
        return pd.Series(columns.labels, name=" + ".join(columns.design.response.names)).take(codes).set_axis(index)

    def compute(self, covariate: Table, rep: int | str = 1) -> RList:
        """A forward pass. `net_result` holds the outputs, and `neurons` each layer's inputs, after a column of ones.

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
        x, y = self._rows()
        other_models = list_glm or {}
        if not isinstance(other_models, Mapping):
            raise SettingError('list_glm must name its models, as in list_glm={"main": fitted_values}.')
        _, first_rows, groups = np.unique(x[:, ::-1], axis=0, return_index=True, return_inverse=True)
        means = pd.DataFrame(y).groupby(groups).transform("mean").to_numpy()
        outputs = {f"rep{rep}": result for rep, result in enumerate(self.net_result, 1)}
        outputs["data"] = means
        outputs |= {f"glm_{name}": _fitted_values(name, model, y.shape) for name, model in other_models.items()}

        names = [*self.model_list.variables, *self.model_list.response]
        index = pd.RangeIndex(1, len(first_rows) + 1)
        tables = {
            name: pd.DataFrame(np.hstack([x[first_rows], values[first_rows]]), index, names)
            for name, values in outputs.items()
        }
        return RList(tables, data_error=self._total_error(means, y))

    def confidence_interval(self, alpha: float = 0.05) -> RList:
        """Wald intervals for the weights, from the sandwich estimate of their covariance.

        They hold where the error is a negative log-likelihood and no unit is redundant.

        Args:
            alpha: One minus the confidence level.

        Returns:
            `lower_ci` and `upper_ci`, laid out like `weights`, and `nic`, each repetition's network information
            criterion.

        Examples:
            >>> nn = jaxnn.neuralnet("Petal.Width ~ Petal.Length", iris, hidden=0)
            >>> bounds = nn.confidence_interval()
            >>> float(bounds.lower_ci[0][0][1, 0].round(2)), float(bounds.upper_ci[0][0][1, 0].round(2))
            (0.4, 0.43)
        """
        x, y = self._rows()
        if not is_number(alpha) or not 0 < alpha < 1:
            raise refuse("alpha", alpha, "a number between 0 and 1, such as 0.05")
        from jaxnn.core.engine.hessian import sandwich  # imports JAX

        net = self._net
        free = to_core(net, self.repetitions.free)
        results = [sandwich(net, flat_params, free, x, y) for flat_params in self._all_flat_params()]
        standard_errors, traces = map(np.array, zip(*results, strict=True))
        if singular := (np.flatnonzero(np.isnan(traces)) + 1).tolist():
            warn(
                f"The intervals of repetition {listing(singular)} are NaN, because the table does not determine every "
                "weight. Use fewer hidden units, or drop a column that repeats others."
            )
        half_widths = -NormalDist().inv_cdf(alpha / 2) * from_core(net, standard_errors)
        return RList(
            lower_ci=[weight_matrices(net, vector) for vector in self.repetitions.weights - half_widths],
            upper_ci=[weight_matrices(net, vector) for vector in self.repetitions.weights + half_widths],
            nic=self.repetitions.termination.objective + traces,
        )

    def wiring(self, member: int | str | None = None) -> Wiring:
        """One repetition's network, weights and labels, for `plots.network`.

        Args:
            member: The repetition. By default the best.

        Examples:
            >>> nn = jaxnn.neuralnet("Species ~ .", iris, hidden=2, rep=3, threshold=0.1, linear_output=False)
            >>> nn.wiring(2).network.sizes
            (4, 2, 3)
        """
        rep = "best" if member is None else member
        columns = self.repetitions.columns
        params = unflatten(self._net, self._flat_params(rep))
        return Wiring(self._net, params, columns.input_names, columns.output_names, self._caption(rep))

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
        get_wiring = self._wiring_with_information if check_flag("information", information) else self.wiring
        options: dict[str, Any] = {"intercept": intercept, "show_weights": show_weights, "col_hidden": col_hidden}
        if not (isinstance(rep, str) and rep == "all"):
            return plots.network(get_wiring(rep), ax=ax, **options)
        if ax is not None:
            raise SettingError('rep="all" makes a figure of its own. Leave ax out, or name one repetition.')
        usable = np.flatnonzero(self.repetitions.termination.status != Status.DIVERGED) + 1
        return plots.networks([get_wiring(one) for one in usable.tolist()], **options)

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
        x = self.covariate
        inputs = self.model_list.variables
        outputs = self.model_list.response
        i = _select("selected_covariate", selected_covariate, inputs)
        k = _select("selected_response", selected_response, outputs)
        if not all(bound is None or is_number(bound) for bound in (min, max)):
            raise SettingError(f"min={min!r} and max={max!r} must be numbers or None.")
        values = self._generalized_weights(self._flat_params(rep))[:, k * len(inputs) + i]
        caption = self._caption(rep)
        return plots.generalized_weights(x[:, i], values, inputs[i], outputs[k], caption, limits=(min, max), ax=ax)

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

    @property
    def _net(self) -> Network:
        return self.repetitions.network

    def _rows(self) -> tuple[np.ndarray, np.ndarray]:
        if self.training_rows is None:
            raise SettingError(
                "This needs the training rows, which a saved result does not hold. Use predict or compute on the "
                "table, or call neuralnet again."
            )
        return self.training_rows

    def _index(self, rep: int | str) -> int:
        """The array index of a repetition that the user names by its number from 1, or as "best"."""
        if isinstance(rep, str) and rep == "best":
            termination = self.repetitions.termination
            return int(np.where(termination.status == Status.DIVERGED, np.inf, termination.objective).argmin())
        count = len(self.repetitions)
        if not is_number(rep) or rep % 1 or not 1 <= rep <= count:
            raise SettingError(f'rep={rep!r} cannot be: repetitions count from 1 to {count}, or give "best".')
        return int(rep) - 1

    def _flat_params(self, rep: int | str) -> np.ndarray:
        """One repetition's weights, in the engine's order."""
        index = self._index(rep)
        if self.repetitions.termination.status[index] == Status.DIVERGED:
            raise SettingError(f'Repetition {index + 1} diverged, so it has no usable weights. Give rep="best".')
        return to_core(self._net, self.repetitions.weights[index])

    def _all_flat_params(self) -> np.ndarray:
        return to_core(self._net, self.repetitions.weights)

    def _activations(self, x: np.ndarray, rep: int | str) -> list[np.ndarray]:
        """The inputs, the hidden layers and the outputs of one repetition, each (rows, units)."""
        z, memos = propagate(self._net, unflatten(self._net, self._flat_params(rep)), x.T)
        layers = [layer_input for layer_input, *_ in memos]
        layers.append(self._net.family.predict(z))
        return [np.asarray(layer.T) for layer in layers]

    def _generalized_weights(self, flat_params: np.ndarray) -> np.ndarray:
        from jaxnn.core.engine import hessian  # imports JAX

        return hessian.generalized_weights(self._net, flat_params, self.covariate)

    def _total_error(self, outputs: np.ndarray, y: np.ndarray) -> float:
        family = self._net.family
        if isinstance(family, Custom):  # a user's function takes one row at a time
            return float(np.sum(family.loss_of_predictions(outputs.T, y.T)))
        return float(np.sum(self.err_fct(outputs, y)))

    def _check_memory(self, name: str, floats_each: int, alternative: str) -> None:
        count = len(self.repetitions)
        advice = f"Use {alternative} on one at a time."
        check_memory(8 * count * floats_each, f"{name} for {count:,} repetitions", advice)

    def _caption(self, rep: int | str) -> str:
        index = self._index(rep)
        caption = f"Repetition {index + 1} of {len(self.repetitions)}"
        return caption if self.converged[index] else f"{caption}, not converged"

    def _wiring_with_information(self, rep: int | str) -> Wiring:
        """`wiring`, with the error and the steps added to its caption."""
        wiring = self.wiring(rep)
        termination = self.repetitions.termination.take(self._index(rep))
        information = f"Error: {termination.objective:.6g}   Steps: {termination.steps}"
        return replace(wiring, caption=f"{wiring.caption}   {information}")


def _weight_names(net: Network, inputs: Sequence[str], outputs: Sequence[str]) -> list[str]:
    """R's name for each weight, such as `wt.to.1layhid2`."""
    hidden = [[f"{layer}layhid{unit + 1}" for unit in range(size)] for layer, size in enumerate(net.sizes[1:-1], 1)]
    return [
        f"{source}.to.{unit}"
        for below, above in itertools.pairwise([inputs, *hidden, outputs])
        for unit in above
        for source in ("Intercept", *below)
    ]


def _select(name: str, value: object, options: Sequence[str]) -> int:
    """The index of an option that the user gives by name, or by position from 1."""
    if isinstance(value, str) and value in options:
        return options.index(value)
    if is_number(value) and value in range(1, len(options) + 1):
        return int(value) - 1
    raise refuse(name, value, f"{listing(options, 'or')}, or 1 to {len(options)}")


def _fitted_values(name: str, model: object, shape: tuple[int, ...]) -> np.ndarray:
    try:
        return np.asarray(getattr(model, "fittedvalues", model), float).reshape(shape)
    except (TypeError, ValueError) as error:
        raise SettingError(
            f"list_glm[{name!r}] must be a fitted value for each of the {shape[0]:,} training rows and each output, "
            "or a model that has them as fittedvalues."
        ) from error
