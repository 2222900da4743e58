"""What users are told: warnings, values formatted for messages, and the progress bar."""

import inspect
import sys
import warnings
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real

from tqdm import tqdm

from jaxnn.errors import JaxnnWarning

MAX_NAMES = 12
MAX_SHOWN_CHARACTERS = 60
MAX_VALUES_IN_SOURCE = 200


def warn(message: str) -> None:
    """Issues a `JaxnnWarning` that points at the first caller outside jaxnn."""
    level = 1
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] == "jaxnn":
        frame = frame.f_back
        level += 1
    warnings.warn(message, JaxnnWarning, stacklevel=level)


def listing(values: Sequence[object], last: str = "and", most: int = 10) -> str:
    """Values for a message: `'a', 'b' and 'c'`, cut short after `most` of them."""
    shown = [repr(_cut_short(value)) for value in values[:most]]
    if len(values) > most:
        shown.append(f"{len(values) - most:,} more")
    if len(shown) > 1:
        return f"{', '.join(shown[:-1])} {last} {shown[-1]}"
    return shown[0] if shown else "none"


def _cut_short(value: object) -> object:
    """Only the start of a long text, which may be someone's message."""
    is_long = isinstance(value, str) and len(value) > MAX_SHOWN_CHARACTERS
    return f"{str(value)[: MAX_SHOWN_CHARACTERS // 2]}…" if is_long else value


def some(values: Iterable[object]) -> str:
    """Names for a summary, without quotes: `a, b, c and 20 more`."""
    names = list(map(str, values))
    shown = ", ".join(names[:MAX_NAMES])
    if len(names) > MAX_NAMES:
        return f"{shown} and {len(names) - MAX_NAMES:,} more"
    return shown


def count(number: int, noun: str) -> str:
    """A number with its noun: `1 class`, or `1,200 rows`."""
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {noun}{'es' if noun.endswith('s') else 's'}"


def name_of(function: object) -> str:
    """The name of a user's function, or of a callable's class."""
    return str(getattr(function, "__name__", type(function).__name__))


def as_source(value: object) -> str:
    """A setting's value as Python source. Data, and objects that have no source, become a `<placeholder>`."""
    if hasattr(value, "init") and hasattr(value, "update") and isinstance(value, tuple):
        return "<optax transformation>"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{as_source(key)}: {as_source(one)}" for key, one in value.items()) + "}"
    if isinstance(value, list | tuple | range):
        if len(value) > MAX_VALUES_IN_SOURCE:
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
    """A progress bar. By default it appears on terminals and in notebooks, once the work has taken a second."""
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
