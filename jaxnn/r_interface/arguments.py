"""Checks the arguments of `neuralnet`, and translates them for the engine.

The table becomes inputs and targets as in R's `model.matrix`: nothing is scaled or imputed.

R keeps a network's weights in one vector: by layer, then by receiving unit, with each unit's intercept first.
`startweights` and `exclude` are in that order, and `to_core` converts it to the order of the engine's flat parameters.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, TypeGuard

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pandas.api.types import infer_dtype

from jaxnn._utils.messages import listing, warn
from jaxnn._utils.validation import is_number, refuse, whole_number
from jaxnn.core.layers import ACTIVATIONS, ActivationLike
from jaxnn.core.network import Network, flatten
from jaxnn.data.formula import Expression, Formula, Variable, parse
from jaxnn.data.frames import Names, Table, as_frame
from jaxnn.data.levels import Label, is_gap, spelling
from jaxnn.data.target import CLASSIFICATION, REGRESSION
from jaxnn.errors import DataError, FormulaError, LimitError, SettingError
from jaxnn.families import LossLike
from jaxnn.families.classification import BinaryCrossEntropy, CrossEntropyOfOutputs
from jaxnn.families.regression import Squared
from jaxnn.features.base import Form
from jaxnn.features.dataset import Dataset
from jaxnn.features.design import Predictors
from jaxnn.features.identifiers import reason_to_skip
from jaxnn.features.layout import Layout, make_layout
from jaxnn.features.learn_design import learn_design
from jaxnn.features.preprocessor import fit_preprocessor, unscaled_response
from jaxnn.fitted.record import Columns
from jaxnn.selection.settings import MAX_COUNT, MAX_LAYERS, check_activation, traced_shape

if TYPE_CHECKING:
    from jaxnn.core.optim.solver import Solver


RPROP_INITIAL_STEP = 0.1


def check_flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise refuse(name, value, "True or False")
    return bool(value)


def check_choice(name: str, value: object, options: Sequence[str], alternative: str = "") -> str:
    if not isinstance(value, str) or value not in options:
        raise refuse(name, value, listing(options, "or") + alternative)
    return value


def step_limit(stepmax: float) -> int:
    """`stepmax` as a count that the engine can hold. R scripts give 1e10 or Inf for no limit."""
    if stepmax == np.inf:
        return MAX_COUNT
    return min(whole_number("stepmax", stepmax), MAX_COUNT)


def hidden_widths(hidden: object) -> tuple[int, ...]:
    layers = tuple(whole_number("hidden", size, 0) for size in np.atleast_1d(np.array(hidden, object)))
    if 0 in layers and len(layers) > 1:
        raise SettingError(f"hidden={hidden!r} has a layer without units. For no hidden layer give hidden=0.")
    if len(layers) > MAX_LAYERS:
        raise LimitError(f"hidden lists {len(layers):,} layers, and the limit is {MAX_LAYERS}.")
    return tuple(size for size in layers if size)


def make_network(sizes: tuple[int, ...], err_fct: LossLike, act_fct: ActivationLike, linear_output: bool) -> Network:
    if callable(act_fct):
        check_activation("act_fct", act_fct)
    else:
        check_choice("act_fct", act_fct, list(ACTIVATIONS), ", or a JAX function")
    output_activation = "identity" if linear_output else act_fct
    if callable(err_fct):
        traced_shape("err_fct", err_fct, sizes[-1:], sizes[-1:])
        return Network(sizes, act_fct, err_fct, output_activation=output_activation)
    if check_choice("err_fct", err_fct, ["sse", "ce"], ", or a JAX function of (output, target)") == "sse":
        return Network(sizes, act_fct, Squared(sizes[-1]), output_activation=output_activation)
    if output_activation == "logistic":  # computing the error from the logits avoids log 0
        return Network(sizes, act_fct, BinaryCrossEntropy(sizes[-1]))
    if not callable(output_activation):
        raise SettingError(
            'err_fct="ce" needs outputs between 0 and 1. Give linear_output=False and act_fct="logistic".'
        )
    return Network(sizes, act_fct, CrossEntropyOfOutputs(sizes[-1]), output_activation=output_activation)


def make_solver(algorithm: str, learningrate: float | None, limit: object, factor: object) -> tuple["Solver", float]:
    """The solver and its learning rate.

    R scripts often set options that their algorithm does not use, so those only cause a warning.
    """
    from jaxnn.core.optim.rprop import VARIANTS
    from jaxnn.core.optim.solver import Solver

    check_choice("algorithm", algorithm, [*VARIANTS, "backprop"])
    limits = _positive_pair("learningrate_limit", limit, {"min": 1e-10, "max": 0.1})
    factors = _positive_pair("learningrate_factor", factor, {"minus": 0.5, "plus": 1.2})
    if limits[0] > limits[1]:
        raise SettingError(f"learningrate_limit has min={limits[0]:g} above max={limits[1]:g}. Swap them.")
    if not factors[0] <= 1 <= factors[1]:
        raise SettingError(f"learningrate_factor={factor!r} cannot be: minus is at most 1, and plus at least 1.")
    is_backprop = algorithm == "backprop"
    if (is_backprop or learningrate is not None) and not (is_number(learningrate) and learningrate > 0):
        raise SettingError(
            f'learningrate={learningrate!r} cannot be: algorithm="backprop" needs a positive number, such as 0.01.'
        )
    if is_backprop:
        _warn_of_unused(algorithm, learningrate_limit=limit, learningrate_factor=factor)
        return Solver("gd"), float(learningrate or 0)
    _warn_of_unused(algorithm, learningrate=learningrate)
    return Solver(
        "rprop", options=(("variant", algorithm), ("factors", factors), ("limits", limits))
    ), RPROP_INITIAL_STEP


def _warn_of_unused(algorithm: str, **unused: object) -> None:
    if given := [name for name, value in unused.items() if value is not None]:
        warn(f"As in R, algorithm={algorithm!r} makes no use of {' or '.join(given)}. Leave it out.")


def _positive_pair(name: str, given: object, defaults: dict[str, float]) -> tuple[float, ...]:
    """Reads an option of two numbers, given as a mapping or in the order of `defaults`."""
    values = {} if given is None else given
    if isinstance(given, list | tuple) and len(given) == 2:
        values = dict(zip(defaults, given, strict=True))
    if not isinstance(values, Mapping) or not all(
        key in defaults and is_number(value) and value > 0 for key, value in values.items()
    ):
        raise refuse(name, given, f"a mapping of positive numbers, such as {defaults}")
    return tuple(float(values.get(key, default)) for key, default in defaults.items())


def weight_matrices(net: Network, vector: np.ndarray) -> list[np.ndarray]:
    """Copies R's weight vector into a matrix for each layer: (1 + inputs, units), with the intercepts on top."""
    shapes = [(units, 1 + inputs) for inputs, units in itertools.pairwise(net.sizes)]
    pieces = np.split(vector, np.cumsum([units * links for units, links in shapes])[:-1])
    return [piece.reshape(shape).T.copy() for piece, shape in zip(pieces, shapes, strict=True)]


def to_core(net: Network, vectors: np.ndarray) -> np.ndarray:
    """Reorders R's weight vectors, (..., weights), into the engine's flat parameters."""
    return vectors[..., _core_order(net)]


def from_core(net: Network, flat_params: np.ndarray) -> np.ndarray:
    """The inverse of `to_core`."""
    return flat_params[..., np.argsort(_core_order(net))]


def _core_order(net: Network) -> np.ndarray:
    """The position in R's vector of each flat parameter."""
    layers = weight_matrices(net, np.arange(net.weight_count))
    return np.asarray(flatten([{"b": layer[0], "w": layer[1:].T} for layer in layers]))


def excluded_weights(
    net: Network, exclude: ArrayLike | None, constant_weights: ArrayLike | None
) -> tuple[np.ndarray, np.ndarray]:
    """A mask of the weights that are trained, and the constant values of the others. Both are in R's order."""
    free = np.ones(net.weight_count, bool)
    constants = np.zeros(net.weight_count)
    positions = _excluded_positions(net, _finite_numbers("exclude", [] if exclude is None else exclude))
    values = _finite_numbers("constant_weights", [] if constant_weights is None else constant_weights).ravel()
    if len(values) > len(positions):
        raise SettingError(
            f"constant_weights has {len(values)} values, but exclude names {len(positions)} weights. "
            "Name in exclude each weight that is to be held."
        )
    if len(set(positions)) < len(positions):
        raise SettingError("exclude names a weight twice. Name each one once.")
    free[positions] = False
    constants[positions[: len(values)]] = values
    if not free.any():
        raise SettingError("exclude names every weight, which leaves nothing to train.")
    return free, constants


def _excluded_positions(net: Network, exclude: np.ndarray) -> np.ndarray:
    if exclude.ndim > 2 or (exclude.ndim == 2 and exclude.shape[1] != 3) or (exclude % 1).any():
        raise SettingError("exclude must be a vector of whole numbers, or a matrix of rows (layer, from, to).")
    if exclude.ndim == 1:
        if len(wrong := exclude[(exclude < 1) | (exclude > net.weight_count)]):
            raise SettingError(f"exclude names weight {wrong[0]:.0f}, but they count from 1 to {net.weight_count}.")
        return exclude.astype(int) - 1
    layers = weight_matrices(net, np.arange(net.weight_count))
    positions = []
    for layer, source, unit in (map(int, row) for row in exclude):
        shape = layers[layer - 1].shape if 1 <= layer <= len(layers) else (0, 0)
        if not (1 <= source <= shape[0] and 1 <= unit <= shape[1]):
            raise SettingError(
                f"exclude names (layer, from, to) = {layer, source, unit}, which is no weight. All three count from 1, "
                f"from = 1 is the intercept, and the layers' (from, to) go up to {listing([m.shape for m in layers])}."
            )
        positions.append(layers[layer - 1][source - 1, unit - 1])
    return np.array(positions, int)


def start_weights(net: Network, startweights: object, rep: int, free: np.ndarray, seed: int) -> np.ndarray:
    """The initial values of the trained weights, (rep, trained weights): `startweights`, or draws from N(0, 1)."""
    shape = rep, int(free.sum())
    if startweights is None:
        return np.random.default_rng(seed).standard_normal(shape)
    if _is_list_of_matrices(startweights):
        startweights = [startweights]
    if isinstance(startweights, list | tuple) and startweights and all(map(_is_list_of_matrices, startweights)):
        expected = [(1 + inputs, units) for inputs, units in itertools.pairwise(net.sizes)]
        if any([layer.shape for layer in layers] != expected for layers in startweights):
            raise SettingError(f"The matrices in startweights must have the shapes {listing(expected)}.")
        startweights = [np.concatenate([layer.T.ravel() for layer in layers])[free] for layers in startweights]
    values = _finite_numbers("startweights", startweights).ravel()
    needed = math.prod(shape)
    message = f"startweights has {len(values)} values, and {needed} are needed: {shape[1]} for each of rep={rep}"
    message += "." if free.all() else ", with none for an excluded weight."
    if len(values) < needed:
        raise SettingError(message)
    if len(values) > needed:
        warn(f"{message} As in R, the first {needed} are used.")
    return values[:needed].reshape(shape)


def _is_list_of_matrices(value: object) -> TypeGuard[Sequence[np.ndarray]]:
    """Whether the value is one repetition's weight matrices, as in a result's `weights`."""
    if not isinstance(value, list | tuple) or not value:
        return False
    return all(isinstance(layer, np.ndarray) and layer.ndim == 2 for layer in value)


def _finite_numbers(name: str, values: object) -> np.ndarray:
    try:
        array = np.atleast_1d(np.asarray(values, float))
    except (TypeError, ValueError) as error:
        raise SettingError(f"{name} must be a vector or a matrix of numbers: {error}") from error
    if not np.isfinite(array).all():
        raise SettingError(f"{name} holds a missing or infinite value. Give finite numbers.")
    return array


def read_inputs(columns: Columns, data: Table) -> tuple[np.ndarray, pd.Index]:
    """Encodes new data, and returns the inputs, (rows, inputs), with the table's index."""
    predictors = _require_complete(columns.design.predictors(data))
    return columns.preprocessor.inputs(predictors).T, predictors.index


def learn_columns(text: str, data: Table) -> tuple[Columns, np.ndarray, np.ndarray]:
    """Learns the encoding of a formula's columns, and returns it with the table's inputs and targets."""
    formula = parse(text)
    table = as_frame(data)
    if formula.offsets:
        raise FormulaError("neuralnet takes no offset. Use jaxnn.fit, or add the column as a predictor.")
    names = Names(table.columns, FormulaError)
    responses = [table[names.find(variable.name)] for variable in formula.responses]
    if formula.has_dot:
        dot = _dot_terms(table, names, {cells.name for cells in responses})
        formula = replace(formula, right=_replace_dot(formula.right, dot), has_dot=not dot.operands)
    design = learn_design(formula, table, task=_task(formula, responses), keeps_rare_levels=True)
    if design.texts:
        raise FormulaError("neuralnet takes no text(). Use jaxnn.fit.")
    y, known = design.targets(table)
    for cells in responses:
        _require_values(str(cells.name), cells.isna().to_numpy(), table.index)
    _require_values(" + ".join(design.response.names), ~known, table.index)
    predictors = _require_complete(design.predictors(table))
    layout = _without_first_levels(make_layout(predictors, max_one_hot=len(table) + 1, is_exact=True), predictors)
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
        columns = Columns(
            design, preprocessor, design.response.names, _indicator_labels(y, design.response.names, is_boolean)
        )
    return columns, preprocessor.inputs(predictors).T, y


def _task(formula: Formula, responses: list[pd.Series]) -> str:
    """Classification for a factor: text or categories. Numbers, Booleans and comparisons are numeric outputs."""

    def is_factor(variable: Variable, cells: pd.Series) -> bool:
        if variable.comparison or variable.function:
            return variable.function == "factor" and not variable.comparison
        return infer_dtype(cells) in ("string", "categorical", "mixed", "mixed-integer")

    factors = [v.name for v, cells in zip(formula.responses, responses, strict=True) if is_factor(v, cells)]
    if factors and len(responses) > 1:
        raise FormulaError(f"The response {factors[0]!r} holds classes, so it must stand alone on the left of the ~.")
    return CLASSIFICATION if factors else REGRESSION


def _dot_terms(table: pd.DataFrame, names: Names, responses: set[object]) -> Expression:
    """The terms that `.` stands for: every other column, except identifiers and free text."""
    others = [name for name in table.columns if name not in responses]
    all_rows = np.ones(len(table), bool)
    kept = []
    for name in others:
        cells = table[names.find(name)]
        if cells.dtype.kind not in "iufb" and len(cells) and (reason := reason_to_skip(cells, all_rows, others, ())):
            warn(f"The . in the formula leaves out {name!r}, which {reason}.")
        else:
            kept.append(("+", Variable(name)))
    return Expression(tuple(kept))


def _replace_dot(node: Expression, dot: Expression) -> Expression:
    if not node.operands:
        return dot
    operands = ((sign, part if isinstance(part, Variable) else _replace_dot(part, dot)) for sign, part in node.operands)
    return Expression(tuple(operands))


def _without_first_levels(layout: Layout, predictors: Predictors) -> Layout:
    """Applies R's treatment contrasts: drops each predictor's first level, for which the intercept stands."""
    is_first = []
    for feature in layout.features:
        levels = len(predictors.design.encoder(feature.column).levels)
        if levels and feature.form is not Form.BINARY:
            raise LimitError(
                f"{feature.column!r} has {levels:,} levels, too many to give each an input. "
                "Merge its rare levels, or use jaxnn.fit."
            )
        is_first += [levels > 1 and part == 0 for part in range(len(feature.names))]
    factors = layout.products.factors
    is_dropped = np.array(is_first)[factors[:, 0]] & (factors[:, 1:] < 0).all(1)
    return layout.without_inputs(is_dropped)


def _indicator_labels(y: np.ndarray, names: tuple[str, ...], is_boolean: bool) -> tuple[Label, ...]:
    """The class labels of a numeric response that is binary or one-hot. Any other response has none."""
    if not np.isin(y, (0, 1)).all():
        return ()
    if len(names) == 1:
        return (False, True) if is_boolean else (0, 1)
    return names if (y.sum(1) == 1).all() else ()


def _require_complete(predictors: Predictors) -> Predictors:
    for column, values in zip(predictors.design.columns, predictors.values, strict=True):
        _require_values(column, is_gap(values), predictors.index)
    return predictors


def _require_values(name: str, gaps: np.ndarray, index: pd.Index) -> None:
    if gaps.any():
        raise DataError(
            f"{name!r} is missing in the row{'s' * int(gaps.sum() > 1)} with index {listing(index[gaps].tolist())}. "
            "Drop those rows or fill them in, or use jaxnn.fit, which handles missing values."
        )
