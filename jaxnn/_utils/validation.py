"""Checks of what users pass to a function, with messages that say what to give instead."""

import difflib
import functools
import inspect
import math
from collections.abc import Callable, Collection, Iterable, Mapping
from numbers import Real
from typing import ParamSpec, TypeGuard, TypeVar

from jaxnn._utils.messages import as_source
from jaxnn.errors import SettingError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Class = TypeVar("Class", bound=type)


class UnknownKeyword(SettingError, TypeError):
    """A call has a keyword that the function does not take."""


def refuse(name: str, value: object, wanted: str) -> SettingError:
    """The error for an argument whose value is not the `wanted` kind."""
    return SettingError(f"{name}={as_source(value)} cannot be: give {wanted}.")


def is_number(value: object) -> TypeGuard[float]:
    """Whether the value is a finite number, and not a Boolean."""
    return isinstance(value, Real) and not isinstance(value, bool) and -math.inf < float(value) < math.inf


def whole_number(name: str, value: object, least: int = 1, most: int | None = None) -> int:
    """Checks an integer argument, and returns it as an `int`. As in R, 1e5 is a whole number."""
    if is_number(value) and value % 1 == 0 and value >= least and (most is None or value <= most):
        return int(value)
    limits = f"of at least {least}" if most is None else f"from {least} to {most:,}"
    raise refuse(name, value, f"a whole number {limits}")


def check_keywords(given: Iterable[object], known: Collection[str], synonyms: Mapping[str, str] | None = None) -> None:
    """Refuses the first name that is not `known`, with the one that was probably meant."""
    for name in given:
        if name in known:
            continue
        typed = str(name).replace(".", "_")  # R writes err.fct
        near = difflib.get_close_matches((synonyms or {}).get(typed, typed), known, 1)
        advice = f"Did you mean {near[0]}?" if near else f"The settings are {', '.join(known) or 'none'}."
        raise UnknownKeyword(f"There is no setting {name!r}. {advice}")


def suggests_keywords(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Makes a misspelt keyword an error that names the near match."""
    return _suggesting(function, _keywords(function))


def passes_on_to(
    inner: Callable[..., object],
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """`suggests_keywords` for a function whose `**options` go to `inner`."""
    return lambda function: _suggesting(function, _keywords(function) + _keywords(inner))


def methods_suggest_keywords(cls: Class) -> Class:
    """`suggests_keywords` for a class's constructor and public methods."""
    for name, method in vars(cls).items():
        if inspect.isfunction(method) and (name == "__init__" or not name.startswith("_")):
            setattr(cls, name, suggests_keywords(method))
    return cls


def _keywords(function: Callable[..., object]) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    return [one.name for one in parameters if one.name != "self" and one.kind is not one.VAR_KEYWORD]


def _suggesting(function: Callable[Arguments, Result], known: list[str]) -> Callable[Arguments, Result]:
    @functools.wraps(function)
    def checked(*positional: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        check_keywords(keywords, known)
        return function(*positional, **keywords)

    return checked
