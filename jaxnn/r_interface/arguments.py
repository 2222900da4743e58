"""Where training starts, and which weights stay there: `startweights`, `exclude` and `constant_weights`.

R's kinds of value that Python lacks: the named list, and a function that is also its name.

R's order of weights: by layer, then by receiving unit, each unit's intercept first.

R's arguments, checked and put in the engine's terms.
"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from jaxnn._utils.arrays import Array
from jaxnn._utils.messages import listing, warn
from jaxnn._utils.validation import is_number, refuse, whole_number
from jaxnn.core.layers import ACTIVATIONS, ActivationLike
from jaxnn.core.network import Network, flatten
from jaxnn.errors import LimitError, SettingError
from jaxnn.families import LossLike
from jaxnn.families.classification import BinaryCrossEntropy, CrossEntropyOfOutputs
from jaxnn.families.custom import Custom
from jaxnn.families.regression import Squared
from jaxnn.selection.settings import LARGEST_COUNT, MOST_LAYERS, check_activation, traced_shape

if TYPE_CHECKING:
    from jaxnn.core.optim.solver import Solver


FIRST_STEP = 0.1

_ERRORS = {"sse": Squared(1), "ce": CrossEntropyOfOutputs(1)}


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise refuse(name, value, "True or False")
    return bool(value)


def choice(name: str, value: object, options: Sequence[str], more: str = "") -> str:
    if not isinstance(value, str) or value not in options:
        raise refuse(name, value, listing(options, "or") + more)
    return value


def steps(stepmax: float) -> int:
    """R's scripts give 1e10 or Inf for no limit."""
    if stepmax == np.inf:
        return LARGEST_COUNT
    return min(whole_number("stepmax", stepmax), LARGEST_COUNT)


def widths(hidden: object) -> tuple[int, ...]:
    layers = tuple(whole_number("hidden", size, 0) for size in np.atleast_1d(np.array(hidden, object)))
    if 0 in layers and len(layers) > 1:
        raise SettingError(f"hidden={hidden!r} has a layer without units. For no hidden layer give hidden=0.")
    if len(layers) > MOST_LAYERS:
        raise LimitError(f"hidden lists {len(layers):,} layers, and the limit is {MOST_LAYERS}.")
    return tuple(size for size in layers if size)


def network(sizes: tuple[int, ...], err_fct: LossLike, act_fct: ActivationLike, linear_output: bool) -> Network:
    if callable(act_fct):
        check_activation("act_fct", act_fct)
    else:
        choice("act_fct", act_fct, list(ACTIVATIONS), ", or a JAX function")
    last = "identity" if linear_output else act_fct
    if callable(err_fct):
        traced_shape("err_fct", err_fct, sizes[-1:], sizes[-1:])
        return Network(sizes, act_fct, err_fct, output_activation=last)
    if choice("err_fct", err_fct, ["sse", "ce"], ", or a JAX function of (output, target)") == "sse":
        return Network(sizes, act_fct, Squared(sizes[-1]), output_activation=last)
    if last == "logistic":  # the same error, computed from the log odds, which cannot round to log 0
        return Network(sizes, act_fct, BinaryCrossEntropy(sizes[-1]))
    if not callable(last):
        raise SettingError(
            'err_fct="ce" needs outputs between 0 and 1. Give linear_output=False and act_fct="logistic".'
        )
    return Network(sizes, act_fct, CrossEntropyOfOutputs(sizes[-1]), output_activation=last)


def solver(algorithm: str, learningrate: float | None, limit: object, factor: object) -> tuple["Solver", float]:
    """The solver and its rate. R's scripts often set what their algorithm does not use, so that is only a warning."""
    from jaxnn.core.optim.rprop import VARIANTS
    from jaxnn.core.optim.solver import Solver

    choice("algorithm", algorithm, [*VARIANTS, "backprop"])
    limits = _pair("learningrate_limit", limit, {"min": 1e-10, "max": 0.1})
    factors = _pair("learningrate_factor", factor, {"minus": 0.5, "plus": 1.2})
    if limits[0] > limits[1]:
        raise SettingError(f"learningrate_limit has min={limits[0]:g} above max={limits[1]:g}. Swap them.")
    if not factors[0] <= 1 <= factors[1]:
        raise SettingError(f"learningrate_factor={factor!r} cannot be: minus is at most 1, and plus at least 1.")
    is_plain = algorithm == "backprop"
    if (is_plain or learningrate is not None) and not (is_number(learningrate) and learningrate > 0):
        raise SettingError(
            f'learningrate={learningrate!r} cannot be: algorithm="backprop" needs a positive number, such as 0.01.'
        )
    if is_plain:
        _warn_of_unused(algorithm, learningrate_limit=limit, learningrate_factor=factor)
        return Solver("gd"), float(learningrate or 0)
    _warn_of_unused(algorithm, learningrate=learningrate)
    return Solver("rprop", options=(("variant", algorithm), ("factors", factors), ("limits", limits))), FIRST_STEP


def _warn_of_unused(algorithm: str, **unused: object) -> None:
    if given := [name for name, value in unused.items() if value is not None]:
        warn(f"As in R, algorithm={algorithm!r} makes no use of {' or '.join(given)}. Leave it out.")


def _pair(name: str, given: object, defaults: dict[str, float]) -> tuple[float, ...]:
    values = {} if given is None else given
    if isinstance(given, list | tuple) and len(given) == 2:
        values = dict(zip(defaults, given, strict=True))
    if not isinstance(values, Mapping) or not all(
        key in defaults and is_number(value) and value > 0 for key, value in values.items()
    ):
        raise refuse(name, given, f"a mapping of positive numbers, such as {defaults}")
    return tuple(float(values.get(key, default)) for key, default in defaults.items())


def matrices(net: Network, vector: np.ndarray) -> list[np.ndarray]:
    """A copy of R's vector as R's matrices: for each layer (1 + inputs, units), with the intercepts on top."""
    shapes = [(units, 1 + inputs) for inputs, units in itertools.pairwise(net.sizes)]
    pieces = np.split(vector, np.cumsum([units * links for units, links in shapes])[:-1])
    return [piece.reshape(shape).T.copy() for piece, shape in zip(pieces, shapes, strict=True)]


def to_core(net: Network, vectors: np.ndarray) -> np.ndarray:
    """R's vectors, (..., weights), as the engine's points."""
    return vectors[..., _positions(net)]


def from_core(net: Network, points: np.ndarray) -> np.ndarray:
    """The inverse of `to_core`."""
    return points[..., np.argsort(_positions(net))]


def _positions(net: Network) -> np.ndarray:
    layers = matrices(net, np.arange(net.weight_count))
    return np.asarray(flatten([{"b": layer[0], "w": layer[1:].T} for layer in layers]))


def weight_names(net: Network, inputs: Sequence[str], outputs: Sequence[str]) -> list[str]:
    """R's name for each weight, such as `wt.to.1layhid2`."""
    hidden = [[f"{layer}layhid{unit + 1}" for unit in range(size)] for layer, size in enumerate(net.sizes[1:-1], 1)]
    return [
        f"{source}.to.{unit}"
        for below, above in itertools.pairwise([inputs, *hidden, outputs])
        for unit in above
        for source in ("Intercept", *below)
    ]


def exclusions(
    net: Network, exclude: ArrayLike | None, constant_weights: ArrayLike | None
) -> tuple[np.ndarray, np.ndarray]:
    """For each weight, in R's order: whether it is trained, and the value at which it is otherwise held."""
    free = np.ones(net.weight_count, bool)
    constants = np.zeros(net.weight_count)
    positions = _excluded_positions(net, _numbers("exclude", [] if exclude is None else exclude))
    values = _numbers("constant_weights", [] if constant_weights is None else constant_weights).ravel()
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
    layers = matrices(net, np.arange(net.weight_count))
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


def free_starts(net: Network, startweights: object, rep: int, free: np.ndarray, seed: int) -> np.ndarray:
    """The free weights' starts, (rep, free weights)."""
    shape = rep, int(free.sum())
    if startweights is None:
        return np.random.default_rng(seed).standard_normal(shape)
    if _is_layers(startweights):
        startweights = [startweights]
    if isinstance(startweights, list | tuple) and startweights and all(map(_is_layers, startweights)):
        expected = [(1 + inputs, units) for inputs, units in itertools.pairwise(net.sizes)]
        if any([layer.shape for layer in layers] != expected for layers in startweights):
            raise SettingError(f"The matrices in startweights must have the shapes {listing(expected)}.")
        startweights = [np.concatenate([layer.T.ravel() for layer in layers])[free] for layers in startweights]
    values = _numbers("startweights", startweights).ravel()
    needed = math.prod(shape)
    message = f"startweights has {len(values)} values, and {needed} are needed: {shape[1]} for each of rep={rep}"
    message += "." if free.all() else ", with none for an excluded weight."
    if len(values) < needed:
        raise SettingError(message)
    if len(values) > needed:
        warn(f"{message} As in R, the first {needed} are used.")
    return values[:needed].reshape(shape)


def _is_layers(value: object) -> TypeGuard[Sequence[np.ndarray]]:
    """Whether it is one repetition's matrices, as in a result's `weights`."""
    if not isinstance(value, list | tuple) or not value:
        return False
    return all(isinstance(layer, np.ndarray) and layer.ndim == 2 for layer in value)


def _numbers(name: str, values: object) -> np.ndarray:
    try:
        array = np.atleast_1d(np.asarray(values, float))
    except (TypeError, ValueError) as error:
        raise SettingError(f"{name} must be a vector or a matrix of numbers: {error}") from error
    if not np.isfinite(array).all():
        raise SettingError(f"{name} holds a missing or infinite value. Give finite numbers.")
    return array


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


def error_function(net: Network) -> Callable[..., Array]:
    if isinstance(net.family, Custom):
        return net.family.function
    return NamedFunction("ce" if net.family.classifies else "sse")


def activation_function(net: Network) -> Callable[..., Array]:
    if callable(net.activation):
        return net.activation
    return NamedFunction(net.activation)
