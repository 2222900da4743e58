"""Checks the settings of `fit` and `cross_validate` before any work is done."""

import difflib
import math
import os
import pickle
from collections.abc import Callable, Mapping
from concurrent.futures import Executor, ProcessPoolExecutor
from numbers import Integral, Real
from typing import Any

import jax
import numpy as np
import optax

from jaxnn.core.activations import get_activation
from jaxnn.core.engine.solvers import Solver
from jaxnn.core.losses import get_loss, get_penalty
from jaxnn.core.network import INITS
from jaxnn.errors import JaxnnError, SettingError

Settings = dict[str, Any]
Check = Callable[[str, Any], Any]

MOST_LAYERS = 100
# Any of these selects plain networks, because the automatic model could not honour it.
PLAIN = (
    *("hidden", "activation", "decay", "solver", "max_steps", "tolerance", "learning_rate", "batch_size", "grid"),
    *("init", "penalty", "shortcuts", "validation"),
)
IN_OTHER_TOOLS = {
    **dict.fromkeys(("hidden_layer_sizes", "size"), "hidden"),
    **dict.fromkeys(("max_iter", "maxit", "stepmax", "epochs"), "max_steps"),
    **dict.fromkeys(("alpha", "weight_decay", "l2"), "decay"),
    "random_state": "seed",
    "rep": "restarts",
    "cv": "folds",
    "sample_weight": "weights",
    "tol": "tolerance",
}


def refuse(name: str, value: Any, wanted: str) -> SettingError:
    return SettingError(f"{name}={as_source(value)} cannot be: give {wanted}.")


def _is_whole(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or np.ndim(value) > 0


def _whole(least: int, most: float = 2**31 - 1) -> Check:
    def check(name: str, value: Any) -> int:
        if not _is_whole(value) or not least <= value <= most:
            raise refuse(name, value, f"a whole number from {least} to {most:,}")
        return int(value)

    return check


def _number(zero: bool) -> Check:
    def check(name: str, value: Any) -> float:
        is_number = isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
        if not is_number or value < 0 or (value == 0 and not zero):
            several = f'. To compare several, use grid={{"{name}": [...]}}' if _is_sequence(value) else ""
            raise refuse(name, value, f"a number, zero or more{several}" if zero else f"a positive number{several}")
        return float(value)

    return check


def _one_of(*allowed: Any) -> Check:
    def check(name: str, value: Any) -> Any:
        if not isinstance(value, str | bool | np.bool_) or value not in allowed:
            raise refuse(name, value, " or ".join(map(repr, allowed)))
        return allowed[allowed.index(value)]

    return check


def _instance(kind: Any, wanted: str) -> Check:
    def check(name: str, value: Any) -> Any:
        if not isinstance(value, kind):
            raise refuse(name, value, wanted)
        return value

    return check


def _hidden(name: str, value: Any) -> tuple[int, ...]:
    widths = tuple(value) if _is_sequence(value) else (value,)
    if len(widths) > MOST_LAYERS or not all(_is_whole(width) and width > 0 for width in widths):
        raise refuse(name, value, f"positive widths for at most {MOST_LAYERS} layers, such as 5 or [5, 4], or []")
    return tuple(map(int, widths))


def _try_out(name: str, function: Callable[..., Any], *shapes: tuple[int, ...]) -> Any:
    """Traces a user's function now, so that its failure is reported as the setting's."""
    try:
        return jax.eval_shape(function, *(np.ones(shape, np.float32) for shape in shapes))
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise SettingError(f"JAX cannot differentiate the {name} function: {cause} Write it with jax.numpy.") from error


def _activation(name: str, value: Any) -> Any:
    for one in value if isinstance(value, list | tuple) else [value]:
        pair = get_activation(one)
        if callable(one) and _try_out(
            name, lambda z, pair=pair: pair.value(z) * pair.derivative(z, z).sum(), (2, 3)
        ).shape != (2, 3):
            raise refuse(name, one, "a function that acts on each element, and keeps the array's shape")
    return tuple(value) if isinstance(value, list | tuple) else value


def _loss(name: str, value: Any) -> Any:
    value = float(value) if isinstance(value, np.floating) else value
    if isinstance(value, str) and value == "binary_cross_entropy":
        raise refuse(name, value, '"cross_entropy", which serves two classes too')
    pair = get_loss(value, 1)
    if callable(value):
        _try_out(name, pair.derivative, (1, 3), (1, 3))
    return value


def _dtype(name: str, value: Any) -> str:
    for dtype in ("float32", "float64"):
        if np.ndim(value) == 0 and np.dtype(dtype) == value:
            return dtype
    raise refuse(name, value, '"float32" or "float64"')


def _validation(name: str, value: Any) -> Any:
    if isinstance(value, Real) and not 0 < float(value) < 1:
        raise refuse(name, value, "a share of the rows between 0 and 1, such as 0.2, or a table")
    return value


def _executor(name: str, value: Any) -> Executor:
    if not isinstance(value, Executor):
        raise refuse(name, value, "a concurrent.futures.Executor; a Dask client has one as client.get_executor()")
    # A forked worker would wait for ever on JAX's threads. The pool has no public way to tell its context.
    if (context := getattr(value, "_mp_context", None)) and context.get_start_method() == "fork":
        raise SettingError(
            "This executor forks its workers, which JAX does not survive. "
            'Give ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")).'
        )
    return value


def _grid(name: str, value: Any) -> dict[str, list[Any]]:
    if not isinstance(value, Mapping):
        raise refuse(name, value, 'a mapping from settings to their candidates, such as {"decay": [0, 0.01]}')
    grid = {}
    for setting, values in value.items():
        if setting not in IN_GRID:
            _check_name(setting)
            raise SettingError(f"{setting} cannot vary in a grid. These can: {', '.join(IN_GRID)}.")
        if not _is_sequence(values) or not len(values):
            raise refuse(f"grid[{setting!r}]", values, "a list of one or more candidates")
        if len(values) > 10**6:
            raise SettingError(f"grid[{setting!r}] has {len(values):,} candidates. Give at most a million.")
        optional = setting in ("batch_size", "validation")
        grid[setting] = [None if one is None and optional else CHECKS[setting](setting, one) for one in values]
    return grid


def _as_it_is(name: str, value: Any) -> Any:
    """For settings that can only be checked against the table."""
    return value


IN_GRID: dict[str, Check] = {
    "hidden": _hidden,
    "activation": _activation,
    "decay": _number(zero=True),
    "loss": _loss,
    "solver": lambda name, value: Solver(value).method,
    "max_steps": _whole(1),
    "tolerance": _number(zero=True),
    "learning_rate": _number(zero=False),
    "batch_size": _whole(1),
    "init": _one_of(*INITS),
    "dtype": _dtype,
    "penalty": lambda name, value: get_penalty(value) and value,
    "shortcuts": _one_of(False, True),
    "validation": _validation,
    "restarts": _whole(1),
    "combine": _one_of("average", "best"),
}
CHECKS: dict[str, Check] = {
    **IN_GRID,
    **dict.fromkeys(("folds", "groups", "weights", "class_weight", "missing"), _as_it_is),
    "grid": _grid,
    "metric": _instance(str, 'the name of a score, such as "error" or "mae"'),
    "effort": _number(zero=False),
    "task": _one_of("classification", "regression"),
    "scale": _one_of(True, False),
    "seed": _whole(0, 2**64 - 1),
    "executor": _executor,
    "checkpoint": _instance(str | os.PathLike, "the path of a folder"),
    "progress": _one_of(True, False),
}


def _check_name(name: Any) -> None:
    if name not in CHECKS:
        near = [IN_OTHER_TOOLS[name]] if name in IN_OTHER_TOOLS else difflib.get_close_matches(str(name), CHECKS, 1)
        advice = f"Did you mean {near[0]}?" if near else f"The settings are {', '.join(CHECKS)}."
        raise SettingError(f"There is no setting {name!r}. {advice}")


def check_settings(given: Mapping[str, Any]) -> Settings:
    """The settings that were given, each in one standard form. None means left out, except for `folds`."""
    for name in given:
        _check_name(name)
    settings = {}
    for name, value in given.items():
        try:
            if value is not None or name == "folds":
                settings[name] = CHECKS[name](name, value)
        except JaxnnError:
            raise
        except (TypeError, ValueError) as error:  # such as a ragged list, which NumPy cannot even measure
            raise refuse(name, value, "a value of the kind that the manual lists for it") from error
    if twice := [name for name in settings.get("grid", ()) if name in settings]:
        raise SettingError(f"{twice[0]} is given both on its own and in grid. Give it once.")
    if isinstance(settings.get("executor"), ProcessPoolExecutor):
        _require_pickles(settings)
    return settings


def _require_pickles(settings: Settings) -> None:
    for name in ("activation", "loss", "solver"):
        try:
            pickle.dumps(values_of(settings, name))
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise SettingError(
                f"A ProcessPoolExecutor cannot carry this {name} to its workers. Give a function that is defined at "
                "the top of a module, or a name; or use threads or Dask."
            ) from error


def selects_plain(settings: Settings) -> bool:
    return (
        any(name in settings for name in PLAIN) or settings.get("combine") == "best" or not settings.get("scale", True)
    )


def values_of(settings: Settings, name: str) -> list[Any]:
    """Every value that a setting takes, on its own or in the grid. Empty if it was left out."""
    return [settings[name]] if name in settings else settings.get("grid", {}).get(name, [])


def as_source(value: Any) -> str:
    """A setting's value as it would be typed. What holds rows, or has no such text, is a `<placeholder>`."""
    if isinstance(value, optax.GradientTransformation):
        return "<optax transformation>"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{as_source(key)}: {as_source(one)}" for key, one in value.items()) + "}"
    if isinstance(value, list | tuple | range):
        return "[" + ", ".join(map(as_source, value)) + "]" if len(value) <= 200 else f"<{len(value):,} values>"
    if isinstance(value, np.generic):
        return repr(value.item())
    if isinstance(value, str | Real | None):
        return repr(value)
    if type(value).__module__.startswith("sklearn.") and "array(" not in repr(value):
        return " ".join(repr(value).split())
    return f"<{getattr(value, '__name__', type(value).__name__).strip('<>')}>"
