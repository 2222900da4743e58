"""R's `plot` and `gwplot`, in the terms of `jaxnn.plots`.

R's `confidence.interval`: Wald intervals for the weights, from the sandwich estimate of their variance.

What trained repetitions give for rows of inputs, (rows, inputs): outputs, units, classes and generalized weights.

R's `prediction`: the networks' outputs beside the mean response, for each distinct row of inputs.

A table as R's `neuralnet` reads it: nothing is scaled, guessed or filled in.

Repetitions as R's users name and list them.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from jaxnn import plots
from jaxnn._utils.messages import listing, warn
from jaxnn._utils.system import check_memory
from jaxnn._utils.validation import is_number, refuse
from jaxnn.core.network import Network, propagate, unflatten
from jaxnn.core.predict import predict
from jaxnn.core.types import Status
from jaxnn.data.formula import Expression, Formula, Variable, parse
from jaxnn.data.frames import Names, Table, as_frame
from jaxnn.data.levels import Label, is_gap, spelling
from jaxnn.data.target import CLASSIFICATION, REGRESSION
from jaxnn.errors import DataError, FormulaError, LimitError, SettingError
from jaxnn.families.custom import Custom
from jaxnn.features.base import Form
from jaxnn.features.dataset import Dataset
from jaxnn.features.design import Predictors, learn_design, reason_to_skip
from jaxnn.features.layout import Layout, make_layout
from jaxnn.features.preprocessor import fit_preprocessor, unscaled_response
from jaxnn.fitted.record import Columns, Repetitions, Wiring
from jaxnn.ops import Products
from jaxnn.r_interface.arguments import RList, error_function, flag, from_core, matrices, to_core, weight_names

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def confidence_interval(repetitions: Repetitions, x: np.ndarray, y: np.ndarray, alpha: float) -> RList:
    if not is_number(alpha) or not 0 < alpha < 1:
        raise refuse("alpha", alpha, "a number between 0 and 1, such as 0.05")
    from jaxnn.core.engine.hessian import sandwich  # which imports JAX

    net = repetitions.network
    free = to_core(net, repetitions.free)
    results = [sandwich(net, point, free, x, y) for point in to_core(net, repetitions.points)]
    standard_errors, traces = map(np.array, zip(*results, strict=True))
    if singular := (np.flatnonzero(np.isnan(traces)) + 1).tolist():
        warn(
            f"The intervals of repetition {listing(singular)} are NaN, because the table does not determine every "
            "weight. Use fewer hidden units, or drop a column that repeats others."
        )
    reach = -NormalDist().inv_cdf(alpha / 2) * from_core(net, standard_errors)
    return RList(
        lower_ci=[matrices(net, vector) for vector in repetitions.points - reach],
        upper_ci=[matrices(net, vector) for vector in repetitions.points + reach],
        nic=repetitions.termination.objective + traces,
    )


def position_of(repetitions: Repetitions, rep: int | str) -> int:
    """Where in the arrays a repetition is that users name from 1, or as "best"."""
    if isinstance(rep, str) and rep == "best":
        termination = repetitions.termination
        return int(np.where(termination.status == Status.DIVERGED, np.inf, termination.objective).argmin())
    if not is_number(rep) or rep % 1 or not 1 <= rep <= len(repetitions):
        raise SettingError(f'rep={rep!r} cannot be: repetitions count from 1 to {len(repetitions)}, or give "best".')
    return int(rep) - 1


def point_of(repetitions: Repetitions, rep: int | str) -> np.ndarray:
    """A repetition's weights in the engine's order."""
    position = position_of(repetitions, rep)
    if repetitions.termination.status[position] == Status.DIVERGED:
        raise SettingError(f'Repetition {position + 1} diverged, so it has no usable weights. Give rep="best".')
    return to_core(repetitions.network, repetitions.points[position])


def describe(repetitions: Repetitions) -> str:
    sizes = "-".join(map(str, repetitions.network.sizes))
    converged = np.count_nonzero(repetitions.termination.status == Status.CONVERGED)
    best = position_of(repetitions, "best")
    termination = repetitions.termination.take(best)
    return (
        f"neuralnet: {repetitions.columns.design.formula}\n"
        f"{sizes} network; {converged} of {len(repetitions)} repetitions converged\n"
        f"Best: repetition {best + 1}, error {termination.objective:.6g} after {termination.steps} steps"
    )


def result_matrix(repetitions: Repetitions) -> pd.DataFrame:
    termination = repetitions.termination
    error = termination.objective
    head = {"error": error, "reached.threshold": termination.largest_gradient, "steps": termination.steps}
    if repetitions.likelihood:
        count = np.count_nonzero(repetitions.free | (repetitions.starts[0] != 0))
        head |= {"aic": 2 * error + 2 * count, "bic": 2 * error + count * math.log(repetitions.rows)}
    names = weight_names(repetitions.network, repetitions.columns.input_names, repetitions.columns.output_names)
    values = np.vstack([*head.values(), repetitions.points.T])
    return pd.DataFrame(values, [*head, *names], pd.RangeIndex(1, len(repetitions) + 1, name="rep"))


def unit_outputs(repetitions: Repetitions, x: np.ndarray, rep: int | str) -> list[np.ndarray]:
    """What each layer of one repetition takes in, and its outputs."""
    net = repetitions.network
    z, memos = propagate(net, unflatten(net, point_of(repetitions, rep)), x.T)
    layers = [below for below, *_ in memos]
    layers.append(net.family.predict(z))
    return [np.asarray(layer.T) for layer in layers]


def classes(repetitions: Repetitions, x: np.ndarray, rep: int | str) -> pd.Series:
    columns = repetitions.columns
    codes = columns.classes_of(unit_outputs(repetitions, x, rep)[-1])
    return pd.Series(columns.labels, name=" + ".join(columns.design.response.names)).take(codes)


def generalized_weights(repetitions: Repetitions, x: np.ndarray, point: np.ndarray) -> np.ndarray:
    from jaxnn.core.engine import hessian  # which imports JAX

    return hessian.generalized_weights(repetitions.network, point, x)


def all_outputs(repetitions: Repetitions, x: np.ndarray) -> list[np.ndarray]:
    net = repetitions.network
    _check_room(repetitions, 3 * len(x) * net.sizes[-1], "net_result", instead="predict")
    return list(predict(net, to_core(net, repetitions.points), x.T).swapaxes(1, 2))


def all_generalized_weights(repetitions: Repetitions, x: np.ndarray) -> list[np.ndarray]:
    net = repetitions.network
    _check_room(repetitions, x.size * net.sizes[-1], "generalized_weights", instead="gwplot")
    return [generalized_weights(repetitions, x, point) for point in to_core(net, repetitions.points)]


def _check_room(repetitions: Repetitions, numbers_each: int, name: str, instead: str) -> None:
    count = len(repetitions)
    check_memory(8 * count * numbers_each, f"{name} for {count:,} repetitions", f"Use {instead} on one at a time.")


def wiring(repetitions: Repetitions, rep: int | str) -> Wiring:
    net = repetitions.network
    columns = repetitions.columns
    params = unflatten(net, point_of(repetitions, rep))
    return Wiring(net, params, columns.input_names, columns.output_names, _caption(repetitions, rep))


def plot(
    repetitions: Repetitions, rep: int | str, information: bool, ax: "Axes | None", **options: Any
) -> "Axes | Figure":
    """`options` are those of `plots.network`."""
    wiring_of = _informed_wiring if flag("information", information) else wiring
    if not (isinstance(rep, str) and rep == "all"):
        return plots.network(wiring_of(repetitions, rep), ax=ax, **options)
    if ax is not None:
        raise SettingError('rep="all" makes a figure of its own. Leave ax out, or name one repetition.')
    usable = np.flatnonzero(repetitions.termination.status != Status.DIVERGED) + 1
    return plots.networks([wiring_of(repetitions, one) for one in usable.tolist()], **options)


def gwplot(
    repetitions: Repetitions,
    x: np.ndarray,
    rep: int | str,
    covariate: int | str,
    response: int | str,
    limits: tuple[float | None, float | None],
    ax: "Axes | None",
) -> "Axes":
    inputs = repetitions.columns.input_names
    outputs = repetitions.columns.output_names
    i = _select("selected_covariate", covariate, inputs)
    k = _select("selected_response", response, outputs)
    if not all(bound is None or is_number(bound) for bound in limits):
        raise SettingError(f"min={limits[0]!r} and max={limits[1]!r} must be numbers or None.")
    values = generalized_weights(repetitions, x, point_of(repetitions, rep))[:, k * len(inputs) + i]
    caption = _caption(repetitions, rep)
    return plots.generalized_weights(x[:, i], values, inputs[i], outputs[k], caption, limits=limits, ax=ax)


def _caption(repetitions: Repetitions, rep: int | str) -> str:
    position = position_of(repetitions, rep)
    caption = f"Repetition {position + 1} of {len(repetitions)}"
    if repetitions.termination.status[position] != Status.CONVERGED:
        caption += ", not converged"
    return caption


def _informed_wiring(repetitions: Repetitions, rep: int | str) -> Wiring:
    plain = wiring(repetitions, rep)
    termination = repetitions.termination.take(position_of(repetitions, rep))
    return replace(plain, caption=f"{plain.caption}   Error: {termination.objective:.6g}   Steps: {termination.steps}")


def _select(name: str, value: object, options: Sequence[str]) -> int:
    if isinstance(value, str) and value in options:
        return options.index(value)
    if is_number(value) and value in range(1, len(options) + 1):
        return int(value) - 1
    raise refuse(name, value, f"{listing(options, 'or')}, or 1 to {len(options)}")


def summarise(repetitions: Repetitions, x: np.ndarray, y: np.ndarray, others: Mapping[str, object]) -> RList:
    if not isinstance(others, Mapping):
        raise SettingError('list_glm must name its models, as in list_glm={"main": fitted_values}.')
    _, firsts, groups = np.unique(x[:, ::-1], axis=0, return_index=True, return_inverse=True)
    means = pd.DataFrame(y).groupby(groups).transform("mean").to_numpy()
    outputs = {f"rep{rep}": result for rep, result in enumerate(all_outputs(repetitions, x), 1)}
    outputs["data"] = means
    outputs |= {f"glm_{name}": _fitted_values(name, model, means.shape) for name, model in others.items()}

    names = [*repetitions.columns.input_names, *repetitions.columns.output_names]
    index = pd.RangeIndex(1, len(firsts) + 1)
    tables = {
        name: pd.DataFrame(np.hstack([x[firsts], values[firsts]]), index, names) for name, values in outputs.items()
    }
    return RList(tables, data_error=_error(repetitions.network, means, y))


def _error(net: Network, outputs: np.ndarray, y: np.ndarray) -> float:
    family = net.family
    if isinstance(family, Custom):  # which knows how to call a user's function on each row
        return float(np.sum(family.loss_of_predictions(outputs.T, y.T)))
    return float(np.sum(error_function(net)(outputs, y)))


def _fitted_values(name: str, model: object, shape: tuple[int, ...]) -> np.ndarray:
    try:
        return np.asarray(getattr(model, "fittedvalues", model), float).reshape(shape)
    except (TypeError, ValueError) as error:
        raise SettingError(
            f"list_glm[{name!r}] must be a fitted value for each of the {shape[0]:,} training rows and each output, "
            "or a model that has them as fittedvalues."
        ) from error


def read_inputs(columns: Columns, data: Table) -> tuple[np.ndarray, pd.Index]:
    """New data as (rows, inputs), and its index."""
    predictors = _complete(columns.design.predictors(data))
    return columns.preprocessor.inputs(predictors).T, predictors.index


def learn_columns(text: str, data: Table) -> tuple[Columns, np.ndarray, np.ndarray]:
    """The columns of a formula, with the table's inputs and targets."""
    formula = parse(text)
    table = as_frame(data)
    if formula.offsets:
        raise FormulaError("neuralnet takes no offset. Use jaxnn.fit, or add the column as a predictor.")
    names = Names(table.columns, FormulaError)
    responses = [table[names.find(variable.name)] for variable in formula.responses]
    if formula.has_dot:
        dot = _dot(table, names, {cells.name for cells in responses})
        formula = replace(formula, right=_expand(formula.right, dot), has_dot=not dot.operands)
    design = learn_design(formula, table, task=_task(formula, responses))
    y, known = design.targets(table)
    for cells in responses:
        _require_values(str(cells.name), cells.isna().to_numpy(), table.index)
    _require_values(" + ".join(design.response.names), ~known, table.index)
    predictors = _complete(design.predictors(table))
    layout = _without_first_levels(make_layout(predictors, most_indicators=len(table) + 1, is_exact=True), predictors)
    dataset = Dataset(predictors, y, np.ones(len(y)))
    preprocessor, _ = fit_preprocessor(layout, dataset, unscaled_response(y.shape[1]), scale=False)
    # A column that is constant here still feeds the network, as in R.
    fill = replace(preprocessor.fill, is_constant=np.zeros(len(layout.part_names), bool))
    preprocessor = replace(
        preprocessor, fill=fill, standardise=replace(preprocessor.standardise, scale=np.ones(len(layout)))
    )

    if classes := design.response.classes:
        order = sorted(range(len(classes)), key=lambda k: (isinstance(classes[k], str), classes[k]))
        y = np.equal.outer(design.response.codes(y), order).astype(float)
        labels = tuple(classes[k] for k in order)
        columns = Columns(design, preprocessor, tuple(map(spelling, labels)), labels)
    else:
        is_boolean = bool(formula.responses[0].comparison) or infer_dtype(responses[0]) == "boolean"
        columns = Columns(design, preprocessor, design.response.names, _indicated(y, design.response.names, is_boolean))
    return columns, preprocessor.inputs(predictors).T, y


def _task(formula: Formula, responses: list[pd.Series]) -> str:
    """Only text and categories are classes. Numbers, Booleans and comparisons are outputs as they stand."""

    def is_factor(variable: Variable, cells: pd.Series) -> bool:
        if variable.comparison or variable.function:
            return variable.function == "factor" and not variable.comparison
        return infer_dtype(cells) in ("string", "categorical", "mixed", "mixed-integer")

    factors = [v.name for v, cells in zip(formula.responses, responses, strict=True) if is_factor(v, cells)]
    if factors and len(responses) > 1:
        raise FormulaError(f"The response {factors[0]!r} holds classes, so it must stand alone on the left of the ~.")
    return CLASSIFICATION if factors else REGRESSION


def _dot(table: pd.DataFrame, names: Names, responses: set[object]) -> Expression:
    """What `.` stands for: every other column, but for text that only names the rows."""
    others = [name for name in table.columns if name not in responses]
    everywhere = np.ones(len(table), bool)
    kept = []
    for name in others:
        cells = table[names.find(name)]
        if cells.dtype.kind not in "iufb" and len(cells) and (reason := reason_to_skip(cells, everywhere, others, ())):
            warn(f"The . in the formula leaves out {name!r}, which {reason}.")
        else:
            kept.append(("+", Variable(name)))
    return Expression(tuple(kept))


def _expand(node: Expression, dot: Expression) -> Expression:
    if not node.operands:
        return dot
    operands = ((sign, part if isinstance(part, Variable) else _expand(part, dot)) for sign, part in node.operands)
    return Expression(tuple(operands))


def _without_first_levels(layout: Layout, predictors: Predictors) -> Layout:
    """R's treatment contrasts: the intercept stands for a predictor's first level, so each weight is identified."""
    is_first = []
    for feature in layout.features:
        levels = len(predictors.design.encoder(feature.column).levels)
        if levels and feature.form is not Form.INDICATOR:
            raise LimitError(
                f"{feature.column!r} has {levels:,} levels, too many to give each an input. "
                "Merge its rare levels, or use jaxnn.fit."
            )
        is_first += [levels > 1 and part == 0 for part in range(len(feature.names))]
    factors = layout.products.factors
    is_dropped = np.array(is_first)[factors[:, 0]] & (factors[:, 1:] < 0).all(1)
    return replace(layout, products=Products(factors[~is_dropped]))


def _indicated(y: np.ndarray, names: tuple[str, ...], is_boolean: bool) -> tuple[Label, ...]:
    """The classes of numeric responses that are indicators: one of 0 and 1, or several with a single 1 in each row."""
    if not np.isin(y, (0, 1)).all():
        return ()
    if len(names) == 1:
        return (False, True) if is_boolean else (0, 1)
    return names if (y.sum(1) == 1).all() else ()


def _complete(predictors: Predictors) -> Predictors:
    for column, values in zip(predictors.design.columns, predictors.values, strict=True):
        _require_values(column, is_gap(values), predictors.index)
    return predictors


def _require_values(name: str, gaps: np.ndarray, index: pd.Index) -> None:
    if gaps.any():
        raise DataError(
            f"{name!r} is missing in the row{'s' * int(gaps.sum() > 1)} with index {listing(index[gaps].tolist())}. "
            "Drop those rows or fill them in, or use jaxnn.fit, which handles missing values."
        )
