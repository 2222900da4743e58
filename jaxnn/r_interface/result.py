"""What `neuralnet` returns: R's components under R's names, each computed when it is first asked for."""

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
from jaxnn._plumbing.arguments import is_number, methods_suggest_keywords
from jaxnn._plumbing.arrays import Array
from jaxnn._plumbing.memory import check_memory
from jaxnn._plumbing.warn import warn
from jaxnn._plumbing.wording import listing
from jaxnn.core.activations import ACTIVATIONS
from jaxnn.core.ending import Status
from jaxnn.core.network import propagate, unflatten
from jaxnn.core.predict import predict
from jaxnn.errors import SettingError
from jaxnn.families.classes import CrossEntropyOfOutputs
from jaxnn.families.own import Own
from jaxnn.families.squared import Squared
from jaxnn.r_interface.arguments import flag
from jaxnn.r_interface.columns import read_inputs
from jaxnn.r_interface.order import from_core, matrices, to_core
from jaxnn.r_interface.prediction import summarise
from jaxnn.r_interface.table import point_of, position_of, result_matrix
from jaxnn.results.repetitions import Repetitions
from jaxnn.results.wiring import Wiring
from jaxnn.tables.frames import Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.typing import ColorType

_ERRORS = {"sse": Squared(1), "ce": CrossEntropyOfOutputs(1)}


class RList(dict[str, Any]):
    """R's named list: `a$b` is `a.b`, and `a[["b"]]` is `a["b"]`."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"There is no {name!r} here, only {listing(list(self))}.")
        return self[name]


class NamedFunction(str):
    """A built-in `act_fct` or `err_fct`. It is its name, and can be called, as in R."""

    @np.errstate(all="ignore")
    def __call__(self, *arrays: ArrayLike) -> np.ndarray:
        values = np.broadcast_arrays(*(np.asarray(array, float) for array in arrays))
        function: Callable[..., Array] = _ERRORS[self].loss if self in _ERRORS else ACTIVATIONS[self].value
        return np.asarray(function(*(array.reshape(1, -1) for array in values))).reshape(values[0].shape)


@methods_suggest_keywords
@dataclass(frozen=True, eq=False, repr=False)
class NeuralNet:
    """Trained networks, as R's class `nn`.

    Lists have an entry for each repetition and, like any Python list, count from 0. The argument `rep` counts from 1,
    as in R, or is "best": the repetition with the smallest error.
    """

    repetitions: Repetitions
    training_rows: tuple[np.ndarray, np.ndarray] | None  # inputs and targets; None after `load`

    def __repr__(self) -> str:
        state = self.repetitions
        best = position_of(state, "best")
        ending = state.ending.take(best)
        return (
            f"neuralnet: {state.columns.design.formula}\n"
            f"{'-'.join(map(str, state.network.sizes))} network; {self.converged.sum()} of {len(state)} repetitions "
            f"converged\nBest: repetition {best + 1}, error {ending.objective:.6g} after {ending.steps} steps"
        )

    @property
    def covariate(self) -> np.ndarray:
        """The training rows' inputs, as the networks saw them. Not saved."""
        return self._rows()[0]

    @property
    def response(self) -> np.ndarray:
        """The training rows' targets. Not saved."""
        return self._rows()[1]

    @cached_property
    def result_matrix(self) -> pd.DataFrame:
        """The error, reached threshold, steps, any AIC and BIC, and the weights, with a column per repetition."""
        return result_matrix(self.repetitions)

    @property
    def converged(self) -> np.ndarray:
        """Whether each repetition reached the threshold."""
        return self.repetitions.ending.status == Status.CONVERGED

    @cached_property
    def weights(self) -> list[list[np.ndarray]]:
        """For each repetition and layer a matrix (1 + inputs, units), with the intercepts in its first row."""
        return self._matrices(self.repetitions.points)

    @cached_property
    def startweights(self) -> list[list[np.ndarray]]:
        """The weights from which training began, laid out like `weights`."""
        return self._matrices(self.repetitions.starts)

    @cached_property
    def net_result(self) -> list[np.ndarray]:
        """Each repetition's outputs on the training rows, (rows, outputs)."""
        net = self.repetitions.network
        self._check_room("net_result", 3 * self.response.size, "predict")
        return list(predict(net, to_core(net, self.repetitions.points), self.covariate.T).swapaxes(1, 2))

    @cached_property
    def generalized_weights(self) -> list[np.ndarray]:
        """Each repetition's ∂ log(o / (1 − o)) / ∂x: a row per training row, with the inputs within each output."""
        net = self.repetitions.network
        self._check_room("generalized_weights", self.covariate.size * net.sizes[-1], "gwplot")
        points = to_core(net, self.repetitions.points)
        return [self._generalized_weights(point) for point in points]

    @property
    def model_list(self) -> RList:
        """The names of the outputs (`response`) and of the inputs (`variables`), in the networks' order."""
        columns = self.repetitions.columns
        return RList(response=list(columns.output_names), variables=list(columns.input_names))

    @property
    def err_fct(self) -> Callable[..., Array]:
        """The error function, of (output, target)."""
        family = self.repetitions.network.family
        if isinstance(family, Own):
            return family.function
        return NamedFunction("ce" if family.classifies else "sse")

    @property
    def act_fct(self) -> Callable[..., Array]:
        """The activation function."""
        activation = self.repetitions.network.activation
        return activation if callable(activation) else NamedFunction(activation)

    @property
    def linear_output(self) -> bool:
        """Whether the outputs go without the activation."""
        return self.repetitions.linear_output

    def predict(self, newdata: Table, rep: int | str = 1, all_units: bool = False) -> np.ndarray | list[np.ndarray]:
        """The outputs, (rows, outputs). With `all_units`, a list: the inputs, each hidden layer, and the outputs.

        A frame's columns are matched by name, and a bare matrix's by position.
        """
        x, _ = read_inputs(self.repetitions.columns, newdata)
        units = self._units(x, rep)
        return units if flag("all_units", all_units) else units[-1]

    def predict_class(self, newdata: Table, rep: int | str = 1) -> pd.Series:
        """The class of the largest output, or for a single output whether it is above ½. It keeps `newdata`'s index."""
        columns = self.repetitions.columns
        x, index = read_inputs(columns, newdata)
        codes = columns.classes_of(self._units(x, rep)[-1])
        labels = pd.Series(columns.labels).take(codes)
        return labels.set_axis(index).rename(" + ".join(columns.design.response.names))

    def compute(self, covariate: Table, rep: int | str = 1) -> RList:
        """`net_result`, the outputs, and `neurons`: what each layer takes in, after a column of ones."""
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
        """
        return RList(summarise(self, list_glm or {}))

    def confidence_interval(self, alpha: float = 0.05) -> RList:
        """`lower_ci` and `upper_ci`, laid out like `weights`, and each repetition's information criterion `nic`.

        They hold where the error is a negative log-likelihood and no unit is redundant.
        """
        if not is_number(alpha) or not 0 < alpha < 1:
            raise SettingError(f"alpha={alpha!r} cannot be: give a number between 0 and 1, such as 0.05.")
        from jaxnn.core.engine.derivatives import sandwich  # which imports JAX

        state = self.repetitions
        net = state.network
        free = to_core(net, state.free)
        points = to_core(net, state.points)
        results = [sandwich(net, point, free, self.covariate, self.response) for point in points]
        errors, traces = map(np.array, zip(*results, strict=True))
        if singular := (np.flatnonzero(np.isnan(traces)) + 1).tolist():
            warn(
                f"The intervals of repetition {listing(singular)} are NaN, because the table does not determine every "
                "weight. Use fewer hidden units, or drop a column that repeats others."
            )
        reach = -NormalDist().inv_cdf(alpha / 2) * from_core(net, errors)
        lower = self._matrices(state.points - reach)
        upper = self._matrices(state.points + reach)
        return RList(lower_ci=lower, upper_ci=upper, nic=state.ending.objective + traces)

    def wiring(self, member: int | str | None = None) -> Wiring:
        """What `plots.network` draws. `member` is a repetition, by default the best."""
        state = self.repetitions
        rep = "best" if member is None else member
        position = position_of(state, rep)
        names = state.columns.input_names, state.columns.output_names
        caption = f"Repetition {position + 1} of {len(state)}" + ("" if self.converged[position] else ", not converged")
        return Wiring(state.network, unflatten(state.network, point_of(state, rep)), *names, caption)

    def plot(
        self,
        rep: int | str = "best",
        intercept: bool = True,
        information: bool = True,
        show_weights: bool | None = None,
        col_hidden: "ColorType | None" = None,
        ax: "Axes | None" = None,
    ) -> "Axes | Figure":
        """Draws a repetition and returns the Axes. `rep="all"` gives a Figure of every one that did not diverge.

        `information` adds the error and the steps. The other arguments are those of `plots.network`.
        """
        state = self.repetitions

        def captioned(rep: int | str) -> Wiring:
            wiring = self.wiring(rep)
            position = position_of(state, rep)
            facts = f"   Error: {state.ending.objective[position]:.6g}   Steps: {state.ending.steps[position]}"
            return replace(wiring, caption=wiring.caption + facts * flag("information", information))

        options: dict[str, Any] = {"intercept": intercept, "show_weights": show_weights, "col_hidden": col_hidden}
        if not (isinstance(rep, str) and rep == "all"):
            return plots.network(captioned(rep), ax=ax, **options)
        if ax is not None:
            raise SettingError('rep="all" makes a figure of its own. Leave ax out, or name one repetition.')
        return plots.networks(
            [captioned(int(k) + 1) for k in np.flatnonzero(state.ending.status != Status.DIVERGED)], **options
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

        Both are given by name, or by position from 1. `min` and `max` bound the vertical axis.
        """
        state = self.repetitions
        inputs = state.columns.input_names
        responses = state.columns.output_names
        i = _select("selected_covariate", selected_covariate, inputs)
        k = _select("selected_response", selected_response, responses)
        if not all(bound is None or is_number(bound) for bound in (min, max)):
            raise SettingError(f"min={min!r} and max={max!r} must be numbers or None.")
        values = self._generalized_weights(point_of(state, rep))[:, k * len(inputs) + i]
        names = inputs[i], responses[k], self.wiring(rep).caption
        return plots.generalized_weights(self.covariate[:, i], values, *names, limits=(min, max), ax=ax)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the file that `jaxnn.load` opens. It holds every repetition, but no training rows."""
        storage.save(self.repetitions, path)

    def _rows(self) -> tuple[np.ndarray, np.ndarray]:
        if self.training_rows is None:
            raise SettingError(
                "This needs the training rows, which a saved result does not hold. Use predict or compute on the "
                "table, or call neuralnet again."
            )
        return self.training_rows

    def _units(self, x: np.ndarray, rep: int | str) -> list[np.ndarray]:
        """What each layer takes in, and the outputs."""
        net = self.repetitions.network
        z, memos = propagate(net, unflatten(net, point_of(self.repetitions, rep)), x.T)
        return [np.asarray(units.T) for units in (*(below for below, *_ in memos), net.family.predict(z))]

    def _generalized_weights(self, point: np.ndarray) -> np.ndarray:
        from jaxnn.core.engine.derivatives import generalized_weights  # which imports JAX

        return generalized_weights(self.repetitions.network, point, self.covariate)

    def _matrices(self, vectors: np.ndarray) -> list[list[np.ndarray]]:
        return [matrices(self.repetitions.network, vector) for vector in vectors]

    def _check_room(self, name: str, numbers: int, instead: str) -> None:
        count = len(self.repetitions)
        check_memory(8 * count * numbers, f"{name} for {count:,} repetitions", f"Use {instead} on one at a time.")


def _select(name: str, value: object, options: Sequence[str]) -> int:
    if isinstance(value, str) and value in options:
        return options.index(value)
    if is_number(value) and value in range(1, len(options) + 1):
        return int(value) - 1
    raise SettingError(f"{name}={value!r} cannot be: give {listing(options, 'or')}, or 1 to {len(options)}.")
