"""What `neuralnet` returns: R's components under R's names, each computed when it is first asked for."""

import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxnn import plots, storage
from jaxnn._plumbing.memory import check_memory
from jaxnn.core import Status, unflatten
from jaxnn.core.activations import ACTIVATIONS
from jaxnn.core.engine.batch import outputs
from jaxnn.errors import JaxnnWarning, SettingError
from jaxnn.r_interface import inference
from jaxnn.r_interface.arguments import cross_entropy, flag, is_number
from jaxnn.r_interface.order import from_core, matrices, to_core
from jaxnn.r_interface.repetitions import Repetitions
from jaxnn.results.wiring import Wiring
from jaxnn.tables.frames import listing

_ERRORS = {"sse": lambda output, target: (output - target) ** 2 / 2, "ce": cross_entropy}


class RList(dict[str, Any]):
    """R's named list: `a$b` is `a.b`, and `a[["b"]]` is `a["b"]`."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"There is no {name!r} here, only {listing(list(self))}.")
        return self[name]


class NamedFunction(str):
    """A built-in `act_fct` or `err_fct`. It is its name, and can be called, as in R."""

    def __call__(self, *arrays: Any) -> np.ndarray:
        function: Any = _ERRORS[self] if self in _ERRORS else ACTIVATIONS[self].value
        with jax.enable_x64():
            return np.asarray(function(*(np.asarray(array, float) for array in arrays)))


@dataclass(frozen=True, eq=False, repr=False)
class NeuralNet:
    """Trained networks, as R's class `nn`.

    Lists have an entry for each repetition and, like any Python list, count from 0. The argument `rep` counts from 1,
    as in R, or is "best": the repetition with the smallest error.
    """

    repetitions: Repetitions
    training_rows: tuple[np.ndarray, np.ndarray] | None  # inputs and targets; None after `load`

    def __repr__(self) -> str:
        state, best = self.repetitions, self.repetitions.position("best")
        return (
            f"neuralnet: {state.columns.design.formula}\n"
            f"{'-'.join(map(str, state.network.sizes))} network; {self.converged.sum()} of {len(state)} repetitions "
            f"converged\nBest: repetition {best + 1}, error {state.error[best]:.6g} after {state.steps[best]} steps"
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
        return self.repetitions.table()

    @property
    def converged(self) -> np.ndarray:
        """Whether each repetition reached the threshold."""
        return self.repetitions.status == Status.CONVERGED

    @cached_property
    def weights(self) -> list[list[np.ndarray]]:
        """For each repetition and layer a matrix (1 + inputs, units), with the intercepts in its first row."""
        return self._matrices(self.repetitions.weights)

    @cached_property
    def startweights(self) -> list[list[np.ndarray]]:
        """The weights from which training began, laid out like `weights`."""
        return self._matrices(self.repetitions.starts)

    @cached_property
    def net_result(self) -> list[np.ndarray]:
        """Each repetition's outputs on the training rows, (rows, outputs)."""
        net = self.repetitions.network
        self._check_room("net_result", 3 * self.response.size, "predict")
        return list(outputs(net, to_core(net, self.repetitions.weights), self.covariate))

    @cached_property
    def generalized_weights(self) -> list[np.ndarray]:
        """Each repetition's ∂ log(o / (1 − o)) / ∂x: a row per training row, with the inputs within each output."""
        net = self.repetitions.network
        self._check_room("generalized_weights", self.covariate.size * net.sizes[-1], "gwplot")
        points = to_core(net, self.repetitions.weights)
        return [inference.generalized_weights(net, point, self.covariate) for point in points]

    @property
    def model_list(self) -> RList:
        """The names of the outputs (`response`) and of the inputs (`variables`), in the networks' order."""
        columns = self.repetitions.columns
        return RList(response=list(columns.output_names), variables=list(columns.input_names))

    @property
    def err_fct(self) -> Callable[..., Any]:
        """The error function, of (output, target)."""
        loss = self.repetitions.network.loss
        return (
            loss
            if callable(loss) and loss is not cross_entropy
            else NamedFunction("sse" if loss == "squared" else "ce")
        )

    @property
    def act_fct(self) -> Callable[..., Any]:
        """The activation function."""
        activation = self.repetitions.network.activation
        return activation if callable(activation) else NamedFunction(activation)

    @property
    def linear_output(self) -> bool:
        """Whether the outputs go without the activation."""
        return self.repetitions.linear_output

    def predict(self, newdata: Any, rep: int | str = 1, all_units: bool = False) -> Any:
        """The outputs, (rows, outputs). With `all_units`, a list: the inputs, each hidden layer, and the outputs.

        A frame's columns are matched by name, and a bare matrix's by position.
        """
        return self._predict(self.repetitions.columns.inputs(newdata)[0], rep, flag("all_units", all_units))

    def predict_class(self, newdata: Any, rep: int | str = 1) -> pd.Series:
        """The class of the largest output, or for a single output whether it is above ½. It keeps `newdata`'s index."""
        columns = self.repetitions.columns
        if not columns.labels:
            raise SettingError(
                f"{listing(columns.output_names)} was fitted as a number, so there are no classes. Use predict, "
                "or write factor(...) around the response and fit again."
            )
        x, index = columns.inputs(newdata)
        output = self._predict(x, rep)
        codes = output.argmax(1) if output.shape[1] > 1 else (output[:, 0] > 0.5).astype(int)
        labels = pd.Series(columns.labels).take(codes)
        return labels.set_axis(index).rename(" + ".join(columns.design.response.names))

    def compute(self, covariate: Any, rep: int | str = 1) -> RList:
        """`net_result`, the outputs, and `neurons`: what each layer takes in, after a column of ones."""
        *layers, output = self.predict(covariate, rep, all_units=True)
        return RList(neurons=[np.insert(layer, 0, 1.0, axis=1) for layer in layers], net_result=output)

    def confidence_interval(self, alpha: float = 0.05) -> RList:
        """`lower_ci` and `upper_ci`, laid out like `weights`, and each repetition's information criterion `nic`.

        They hold where the error is a negative log-likelihood and no unit is redundant.
        """
        if not is_number(alpha) or not 0 < alpha < 1:
            raise SettingError(f"alpha={alpha!r} cannot be: give a number between 0 and 1, such as 0.05.")
        state, net = self.repetitions, self.repetitions.network
        free, points = to_core(net, state.free), to_core(net, state.weights)
        results = [inference.sandwich(net, point, free, self.covariate, self.response) for point in points]
        errors, traces = map(np.array, zip(*results, strict=True))
        if singular := (np.flatnonzero(np.isnan(traces)) + 1).tolist():
            message = (
                f"The intervals of repetition {listing(singular)} are NaN, because the table does not determine every "
                "weight. Use fewer hidden units, or drop a column that repeats others."
            )
            warnings.warn(message, JaxnnWarning, stacklevel=2)
        reach = -NormalDist().inv_cdf(alpha / 2) * from_core(net, errors)
        lower, upper = self._matrices(state.weights - reach), self._matrices(state.weights + reach)
        return RList(lower_ci=lower, upper_ci=upper, nic=state.error + traces)

    def wiring(self, member: int | str | None = None) -> Wiring:
        """What `plots.network` draws. `member` is a repetition, by default the best."""
        state, rep = self.repetitions, "best" if member is None else member
        position, names = state.position(rep), (state.columns.input_names, state.columns.output_names)
        caption = f"Repetition {position + 1} of {len(state)}" + ("" if self.converged[position] else ", not converged")
        return Wiring(state.network, unflatten(state.network, state.point(rep)), *names, caption)  # type: ignore[arg-type]

    def plot(
        self,
        rep: int | str = "best",
        intercept: bool = True,
        information: bool = True,
        show_weights: bool | None = None,
        col_hidden: Any = None,
        ax: Any = None,
    ) -> Any:
        """Draws a repetition and returns the Axes. `rep="all"` gives a Figure of every one that did not diverge.

        `information` adds the error and the steps. The other arguments are those of `plots.network`.
        """
        state = self.repetitions

        def captioned(rep: int | str) -> Wiring:
            wiring, position = self.wiring(rep), state.position(rep)
            facts = f"   Error: {state.error[position]:.6g}   Steps: {state.steps[position]}"
            return replace(wiring, caption=wiring.caption + facts * flag("information", information))

        options = {"intercept": intercept, "show_weights": show_weights, "col_hidden": col_hidden}
        if not (isinstance(rep, str) and rep == "all"):
            return plots.network(captioned(rep), ax=ax, **options)
        if ax is not None:
            raise SettingError('rep="all" makes a figure of its own. Leave ax out, or name one repetition.')
        return plots.networks(
            [captioned(int(k) + 1) for k in np.flatnonzero(state.status != Status.DIVERGED)], **options
        )

    def gwplot(
        self,
        rep: int | str = "best",
        max: float | None = None,
        min: float | None = None,
        selected_covariate: int | str = 1,
        selected_response: int | str = 1,
        ax: Any = None,
    ) -> Any:
        """Plots one input's generalized weights on one output against that input, and returns the Axes.

        Both are given by name, or by position from 1. `min` and `max` bound the vertical axis.
        """
        state = self.repetitions
        inputs, responses = state.columns.input_names, state.columns.output_names
        i = _select("selected_covariate", selected_covariate, inputs)
        k = _select("selected_response", selected_response, responses)
        if not all(bound is None or is_number(bound) for bound in (min, max)):
            raise SettingError(f"min={min!r} and max={max!r} must be numbers or None.")
        values = inference.generalized_weights(state.network, state.point(rep), self.covariate)[:, k * len(inputs) + i]
        names = inputs[i], responses[k], self.wiring(rep).caption
        return plots.generalized_weights(self.covariate[:, i], values, *names, limits=(min, max), ax=ax)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the file that `jaxnn.load` opens. It holds every repetition, but no training rows."""
        storage.save(replace(self, training_rows=None), path)

    def _rows(self) -> tuple[np.ndarray, np.ndarray]:
        if self.training_rows is None:
            raise SettingError(
                "This needs the training rows, which a saved result does not hold. Use predict or compute on the "
                "table, or call neuralnet again."
            )
        return self.training_rows

    def _predict(self, x: np.ndarray, rep: int | str, all_units: bool = False) -> Any:
        net, point = self.repetitions.network, self.repetitions.point(rep)
        (output,) = outputs(net, point[None], x)
        return [*inference.neurons(net, point, x), output] if all_units else output

    def _matrices(self, vectors: np.ndarray) -> list[list[np.ndarray]]:
        return [matrices(self.repetitions.network, vector) for vector in vectors]

    def _check_room(self, name: str, numbers: int, instead: str) -> None:
        count = len(self.repetitions)
        check_memory(8 * count * numbers, f"{name} for {count:,} repetitions", f"Use {instead} on one at a time.")


def _select(name: str, value: Any, options: Sequence[str]) -> int:
    if isinstance(value, str) and value in options:
        return options.index(value)
    if is_number(value) and value in range(1, len(options) + 1):
        return int(value) - 1
    raise SettingError(f"{name}={value!r} cannot be: give {listing(options, 'or')}, or 1 to {len(options)}.")
