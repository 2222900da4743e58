"""The kinds of value that settings take: how each is checked, and how it is typed on the command line.

Each check imports what it needs, so that `jaxnn --help` answers at once.
"""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor
from contextlib import suppress
from numbers import Real
from types import UnionType
from typing import TYPE_CHECKING, NamedTuple, TypeGuard

from jaxnn._plumbing.arguments import is_number, refuse, whole_number
from jaxnn._plumbing.promotion import standard_promotion
from jaxnn.errors import SettingError

if TYPE_CHECKING:
    from jaxnn._plumbing.arrays import Array

MOST_LAYERS = 100
LARGEST_COUNT = 2**31 - 1  # that the engine can hold


class Kind(NamedTuple):
    check: Callable[[str, object], object]  # of a setting's name and value: gives the value in one standard form
    parse: Callable[[str], object] | None = None  # of the command's text; None if it cannot be typed
    metavar: str = ""
    hint: str = ""  # on how to type it


def is_sequence(value: object) -> TypeGuard[Iterable[object]]:
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0


def text(typed: str) -> str:
    """Under an ASCII locale, Python hands over the bytes of other letters undecoded."""
    return typed.encode(errors="surrogateescape").decode(errors="replace")


def whole(least: int, most: int = LARGEST_COUNT) -> Kind:
    return Kind(lambda name, value: whole_number(name, value, least, most), int, "N")


def number(may_be_zero: bool) -> Kind:
    def check(name: str, value: object) -> float:
        if is_number(value) and (value > 0 or (value == 0 and may_be_zero)):
            return float(value)
        wanted = "a number, zero or more" if may_be_zero else "a positive number"
        if is_sequence(value):
            wanted += f'. To compare several, use grid={{"{name}": [...]}}'
        raise refuse(name, value, wanted)

    return Kind(check, float, "X")


def one_of(*allowed: str | bool) -> Kind:
    def check(name: str, value: object) -> str | bool:
        if is_sequence(value) or is_number(value) or value not in allowed:
            raise refuse(name, value, " or ".join(map(repr, allowed)))
        return allowed[allowed.index(value)]  # type: ignore[arg-type]

    return Kind(check, str, "NAME")


def instance(kind: type | UnionType, wanted: str, metavar: str = "") -> Kind:
    def check(name: str, value: object) -> object:
        if not isinstance(value, kind):
            raise refuse(name, value, wanted)
        return value

    return Kind(check, text if metavar else None, metavar)


def against_table(parse: Callable[[str], object] | None, metavar: str = "", hint: str = "") -> Kind:
    """For settings that can only be checked once the table is read."""
    return Kind(lambda name, value: value, parse, metavar, hint)


def _check_widths(name: str, value: object) -> tuple[int, ...]:
    widths = tuple(value) if is_sequence(value) else (value,)
    if len(widths) <= MOST_LAYERS:
        with suppress(SettingError):
            return tuple(whole_number(name, width) for width in widths)
    raise refuse(name, value, f"positive widths for at most {MOST_LAYERS} layers, such as 5 or [5, 4], or []")


def _parse_widths(typed: str) -> list[int]:
    words = re.findall(r"[^\s,\[\]]+", typed)
    if words in (["0"], ["none"]):
        return []
    if not all(word.isdecimal() for word in words):
        raise ValueError(f"{typed!r} is not a list of widths. Write 5 for one layer, 5,4 for two, or 0 for none.")
    return list(map(int, words))


def traced_shape(name: str, function: Callable[..., "Array"], *shapes: tuple[int, ...]) -> tuple[int, ...]:
    """The shape that a user's function returns. It is differentiated now, so that a failure is the setting's."""
    import jax

    arrays = [jax.ShapeDtypeStruct(shape, "float32") for shape in shapes]
    try:
        with standard_promotion():
            jax.eval_shape(jax.grad(lambda *arrays: jax.numpy.sum(function(*arrays))), *arrays)
            return jax.eval_shape(function, *arrays).shape
    except Exception as error:  # the user's own code can raise anything
        takes = "(output, target)" if len(shapes) > 1 else "one array"
        cause = str(error).partition("\n")[0]
        raise SettingError(
            f"JAX cannot differentiate {name}. It must take {takes} and use jax.numpy, such as jnp.maximum for max "
            f"and jnp.where for if. {cause}"
        ) from error


def check_activation(name: str, value: object) -> object:
    from jaxnn.core.activations import get_activation

    if isinstance(value, list | tuple):
        return tuple(check_activation(name, one) for one in value)
    get_activation(value)
    if callable(value) and traced_shape(name, value, (2, 3)) != (2, 3):
        raise refuse(name, value, "a function that acts on each element, and returns an array of the same shape")
    return value


def _parse_one_or_several(typed: str) -> str | list[str]:
    return [name.strip() for name in typed.split(",")] if "," in typed else typed


def _check_loss(name: str, value: object) -> object:
    from jaxnn.families import FAMILIES, get_family

    if callable(value):
        traced_shape(name, value, (1,), (1,))
        return value
    if isinstance(value, str) and value in FAMILIES and FAMILIES[value].classifies and not FAMILIES[value].is_offered:
        raise refuse(name, value, '"cross_entropy", which serves two classes too')
    loss = float(value) if is_number(value) and 0 < value < 1 else value
    get_family(loss, 1)  # type: ignore[arg-type]
    return loss


def _parse_number_or_name(typed: str) -> float | str:
    with suppress(ValueError):
        return float(typed)
    return typed


def _check_solver(name: str, value: object) -> object:
    from jaxnn.core.engine.solvers import Solver

    return Solver(value).method  # type: ignore[arg-type]


def _check_penalty(name: str, value: object) -> object:
    from jaxnn.core.penalties import get_penalty

    get_penalty(value)
    return value


def _check_dtype(name: str, value: object) -> str:
    import numpy as np

    for dtype in ("float32", "float64"):
        if not is_sequence(value) and np.dtype(dtype) == value:
            return dtype
    raise refuse(name, value, '"float32" or "float64"')


def _check_validation(name: str, value: object) -> object:
    if not isinstance(value, Real):
        return value
    if not 0 < float(value) < 1:
        raise refuse(name, value, "a share of the rows between 0 and 1, such as 0.2, or a table")
    return float(value)


def _parse_folds(typed: str) -> int | str:
    return int(typed) if typed.removeprefix("-").isdecimal() else text(typed)


def _pairs(typed: str) -> dict[str, float]:
    pairs = [pair.rsplit("=", 1) for pair in text(typed).split(",")]
    return {name.strip(): float(number) for name, number in pairs}


def _parse_class_weight(typed: str) -> str | dict[str, float]:
    if typed == "balanced":
        return typed
    try:
        return _pairs(typed)
    except ValueError:
        raise ValueError(f"{typed!r} is neither balanced nor a list such as yes=5,no=1.") from None


def _check_monotone(name: str, value: object) -> dict[str, int]:
    def is_pair(column: object, direction: object) -> bool:
        return isinstance(column, str) and is_number(direction) and direction in (1, 0, -1)

    if not isinstance(value, Mapping) or not all(map(is_pair, value, value.values())):
        raise refuse(name, value, 'a mapping from the names of columns to 1 or -1, such as {"debt": 1, "income": -1}')
    return {column: int(direction) for column, direction in value.items()}


def _parse_monotone(typed: str) -> dict[str, float]:
    try:
        return _pairs(typed)
    except ValueError:
        raise ValueError(f"{typed!r} is not a list such as debt=1,income=-1.") from None


SWITCH = one_of(True, False)
WIDTHS = Kind(_check_widths, _parse_widths, "WIDTHS", "Type 5, or 5,4, or 0.")
ACTIVATION = Kind(check_activation, _parse_one_or_several, "NAME", "Part several by commas.")
LOSS = Kind(_check_loss, _parse_number_or_name, "NAME")
SOLVER = Kind(_check_solver, str, "NAME")
PENALTY = Kind(_check_penalty, str, "NAME")
DTYPE = Kind(_check_dtype, str, "NAME")
VALIDATION = Kind(_check_validation, _parse_number_or_name, "SHARE|FILE")
COLUMN = against_table(text, "COLUMN")
FOLDS = against_table(_parse_folds, "N")
CLASS_WEIGHT = against_table(_parse_class_weight, "WEIGHTS", "Type them as yes=5,no=1.")
MONOTONE = Kind(_check_monotone, _parse_monotone, "COLUMNS", "Type them as debt=1,income=-1.")
FOLDER = instance(str | os.PathLike, "the path of a folder", "FOLDER")._replace(parse=str)
EXECUTOR = instance(Executor, "a concurrent.futures.Executor; a Dask client has one as client.get_executor()")
