"""R's arguments, checked and put in the engine's terms."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from jaxnn._plumbing.arguments import is_number, refuse, whole_number
from jaxnn._plumbing.warn import warn
from jaxnn._plumbing.wording import listing
from jaxnn.core.activations import ACTIVATIONS, ActivationLike
from jaxnn.core.network import Network
from jaxnn.errors import LimitError, SettingError
from jaxnn.families import LossLike
from jaxnn.families.classes import BinaryCrossEntropy, CrossEntropyOfOutputs
from jaxnn.families.squared import Squared
from jaxnn.fitting.kinds import LARGEST_COUNT, MOST_LAYERS, check_activation, traced_shape

if TYPE_CHECKING:
    from jaxnn.core.engine.solvers import Solver

FIRST_STEP = 0.1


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
    from jaxnn.core.engine.rprop import VARIANTS
    from jaxnn.core.engine.solvers import Solver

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
