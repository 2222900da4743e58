"""Checks the arguments of `neuralnet`, and translates them for the engine.

R keeps a network's weights in one vector: by layer, then by receiving unit, with each unit's intercept first.
`startweights` and `exclude` are in that order, and `to_core` converts it to the order of the engine's flat parameters.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from jaxnn._utils.messages import listing, warn
from jaxnn._utils.validation import is_number, refuse, whole_number
from jaxnn.core.layers import ACTIVATIONS, ActivationLike
from jaxnn.core.network import Network, flatten
from jaxnn.errors import LimitError, SettingError
from jaxnn.families import LossLike
from jaxnn.families.classification import BinaryCrossEntropy, CrossEntropyOfOutputs
from jaxnn.families.regression import Squared
from jaxnn.selection.settings import LARGEST_COUNT, MOST_LAYERS, check_activation, traced_shape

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
        return LARGEST_COUNT
    return min(whole_number("stepmax", stepmax), LARGEST_COUNT)


def hidden_widths(hidden: object) -> tuple[int, ...]:
    layers = tuple(whole_number("hidden", size, 0) for size in np.atleast_1d(np.array(hidden, object)))
    if 0 in layers and len(layers) > 1:
        raise SettingError(f"hidden={hidden!r} has a layer without units. For no hidden layer give hidden=0.")
    if len(layers) > MOST_LAYERS:
        raise LimitError(f"hidden lists {len(layers):,} layers, and the limit is {MOST_LAYERS}.")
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
