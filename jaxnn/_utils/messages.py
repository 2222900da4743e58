"""The progress bar: work done, and time left.

Warnings that point at the user's own line.

Values as messages and summaries show them.
"""

import inspect
import sys
import warnings
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real

from tqdm import tqdm

from jaxnn.errors import JaxnnWarning

MOST_NAMES = 12
MOST_VALUES_TYPED = 200


def warn(message: str) -> None:
    level = 1
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] == "jaxnn":
        frame = frame.f_back
        level += 1
    warnings.warn(message, JaxnnWarning, stacklevel=level)


def listing(values: Sequence[object], last: str = "and", most: int = 10) -> str:
    """Values for a message: `'a', 'b' and 'c'`, cut short after `most` of them."""
    shown = [repr(value) for value in values[:most]]
    if len(values) > most:
        shown.append(f"{len(values) - most:,} more")
    if len(shown) > 1:
        return f"{', '.join(shown[:-1])} {last} {shown[-1]}"
    return shown[0] if shown else "none"


def some(values: Iterable[object]) -> str:
    """The first few, and how many more there are."""
    names = list(map(str, values))
    shown = ", ".join(names[:MOST_NAMES])
    if len(names) > MOST_NAMES:
        return f"{shown} and {len(names) - MOST_NAMES:,} more"
    return shown


def count(number: int, noun: str) -> str:
    """`1 class`, or `1,200 rows`."""
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {noun}{'es' if noun.endswith('s') else 's'}"


def name_of(function: object) -> str:
    """What a user's function is called."""
    return str(getattr(function, "__name__", type(function).__name__))


def as_source(value: object) -> str:
    """A setting's value as it would be typed. What holds rows, or has no such text, is a `<placeholder>`."""
    if hasattr(value, "init") and hasattr(value, "update") and isinstance(value, tuple):
        return "<optax transformation>"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{as_source(key)}: {as_source(one)}" for key, one in value.items()) + "}"
    if isinstance(value, list | tuple | range):
        if len(value) > MOST_VALUES_TYPED:
            return f"<{len(value):,} values>"
        return "[" + ", ".join(map(as_source, value)) + "]"
    if hasattr(value, "item") and getattr(value, "ndim", None) == 0:  # one of NumPy's scalars
        return repr(value.item())
    if isinstance(value, str | Real | None):
        return repr(value)
    if type(value).__module__.startswith("sklearn.") and "array(" not in repr(value):
        return " ".join(repr(value).split())
    return f"<{name_of(value).strip('<>')}>"


class _Bar(tqdm):
    monitor_interval = 0  # otherwise tqdm leaves a thread running


def progress_bar(total: int, title: str, show: bool | None = None, unit: str = "fits") -> tqdm:
    """By default it appears on terminals and in notebooks, once the work has taken a second."""
    is_watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    return _Bar(
        total=total,
        unit=unit,
        desc=title,
        bar_format="{desc}: {n:,}/{total:,} {unit} |{bar}| {elapsed} gone, {remaining} left",
        disable=not (is_watched if show is None else show),
        delay=0 if show else 1,
        leave=bool(show),
        smoothing=0,
        miniters=1,
    )
