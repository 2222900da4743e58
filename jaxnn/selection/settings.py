"""The settings of a fit, declared once for its keywords, the command's options and the estimators' parameters.

Each setting has a `Kind`, which validates a value and parses it from the command line. Each check imports what it
needs, so that `jaxnn --help` answers at once.
"""

import os
import pickle
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, fields
from enum import Enum
from numbers import Integral, Real
from types import UnionType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeGuard

from jaxnn._utils.validation import check_keywords, is_number, refuse, whole_number
from jaxnn.errors import JaxnnError, SettingError

if TYPE_CHECKING:
    import optax
    from numpy.typing import DTypeLike

    from jaxnn._utils.arrays import Array
    from jaxnn.core.layers import ActivationLike
    from jaxnn.data.columns import RowValues
    from jaxnn.data.frames import Table
    from jaxnn.data.levels import Label
    from jaxnn.data.splits import FoldsLike
    from jaxnn.families import LossLike


MAX_LAYERS = 100
MAX_COUNT = 2**31 - 1  # the engine counts in int32
MAX_GRID_VALUES = 10**6

# What scikit-learn, R and XGBoost call these settings, for the hint in an error message.
ALIASES_ELSEWHERE = {
    **dict.fromkeys(("hidden_layer_sizes", "size"), "hidden"),
    **dict.fromkeys(("max_iter", "maxit", "stepmax", "epochs"), "max_steps"),
    **dict.fromkeys(("alpha", "weight_decay", "l2"), "decay"),
    "random_state": "seed",
    "rep": "restarts",
    "cv": "folds",
    "sample_weight": "weights",
    "tol": "tolerance",
    **dict.fromkeys(("monotone_constraints", "monotonic_cst"), "monotone"),
}


class Kind(NamedTuple):
    """How a setting's value is validated, and how it is parsed from the command line."""

    check: Callable[[str, object], object]  # takes a setting's name and value, and returns the value normalised
    parse: Callable[[str], object] | None = None  # takes the command line's text; None if the setting is no option
    metavar: str = ""
    hint: str = ""  # how to type it, for the command's help


def is_sequence(value: object) -> TypeGuard[Iterable[object]]:
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0


def typed_text(typed: str) -> str:
    """Decodes a command-line argument as UTF-8. Under an ASCII locale, Python leaves other letters undecoded."""
    return typed.encode(errors="surrogateescape").decode(errors="replace")


def whole(low: int, high: int = MAX_COUNT) -> Kind:
    return Kind(lambda name, value: whole_number(name, value, low, high), int, "N")


def real(may_be_zero: bool) -> Kind:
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

    return Kind(check, typed_text if metavar else None, metavar)


def checked_later(parse: Callable[[str], object] | None, metavar: str = "", hint: str = "") -> Kind:
    """The kind of a setting that can only be checked once the table is read."""
    return Kind(lambda name, value: value, parse, metavar, hint)


def _check_widths(name: str, value: object) -> tuple[int, ...]:
    widths = tuple(value) if is_sequence(value) else (value,)
    if len(widths) <= MAX_LAYERS:
        with suppress(SettingError):
            return tuple(whole_number(name, width) for width in widths)
    raise refuse(name, value, f"positive widths for at most {MAX_LAYERS} layers, such as 5 or [5, 4], or []")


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

    from jaxnn._utils.arrays import standard_promotion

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
    from jaxnn.core.layers import get_activation

    if isinstance(value, list | tuple):
        return tuple(check_activation(name, one) for one in value)
    get_activation(value)
    if callable(value) and traced_shape(name, value, (2, 3)) != (2, 3):
        raise refuse(name, value, "a function that acts on each element, and returns an array of the same shape")
    return value


def _parse_one_or_several(typed: str) -> str | list[str]:
    typed = typed_text(typed)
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
    from jaxnn.core.optim.solver import Solver

    return Solver(value).method  # type: ignore[arg-type]


def _check_penalty(name: str, value: object) -> object:
    from jaxnn.core.network import get_penalty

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
    return int(typed) if typed.removeprefix("-").isdecimal() else typed_text(typed)


def _parse_mapping(typed: str, problem: str) -> dict[str, float]:
    """Parses a list such as a=1,b=2. `problem` ends the error message."""
    pairs = [pair.rsplit("=", 1) for pair in typed_text(typed).split(",")]
    try:
        return {name.strip(): float(number) for name, number in pairs}
    except ValueError:
        raise ValueError(f"{typed!r} is {problem}.") from None


def _parse_class_weight(typed: str) -> str | dict[str, float]:
    return typed if typed == "balanced" else _parse_mapping(typed, "neither balanced nor a list such as yes=5,no=1")


def _check_monotone(name: str, value: object) -> dict[str, int]:
    def is_pair(column: object, direction: object) -> bool:
        return isinstance(column, str) and is_number(direction) and direction in (1, 0, -1)

    if not isinstance(value, Mapping) or not all(map(is_pair, value, value.values())):
        raise refuse(name, value, 'a mapping from the names of columns to 1 or -1, such as {"debt": 1, "income": -1}')
    return {column: int(direction) for column, direction in value.items()}


def _parse_monotone(typed: str) -> dict[str, float]:
    return _parse_mapping(typed, "not a list such as debt=1,income=-1")


def _check_additive(name: str, value: object) -> bool | tuple[tuple[object, ...], ...] | None:
    """Returns True or the pairs. False becomes None, the same as leaving the setting out."""
    if not is_sequence(value) and not is_number(value) and value in (True, False):
        return bool(value) or None
    pairs = [tuple(one) if is_sequence(one) else () for one in value] if is_sequence(value) else [()]
    if not all(len(pair) == 2 and all(isinstance(column, str) for column in pair) for pair in pairs):
        raise refuse(name, value, 'True, or a list of pairs of columns, such as [("age", "power")]')
    return tuple(pairs) or True


def _parse_additive(typed: str) -> bool | list[list[str]]:
    pairs = [[name.strip() for name in pair.split(":")] for pair in typed_text(typed).split(",")]
    if typed and any(len(pair) != 2 for pair in pairs):
        raise ValueError(f"{typed!r} is not a list of pairs such as age:power,age:region.")
    return pairs if typed else True


def _check_series(name: str, value: object) -> str | tuple[str, ...]:
    if isinstance(value, str):
        return value
    if not isinstance(value, list | tuple) or not value or not all(isinstance(column, str) for column in value):
        raise refuse(name, value, 'the name of a column, or a list of them, such as ["shop", "item"]')
    return tuple(value)


SWITCH = one_of(True, False)
WIDTHS = Kind(_check_widths, _parse_widths, "WIDTHS", "Type 5, or 5,4, or 0.")
ACTIVATION = Kind(check_activation, _parse_one_or_several, "NAME", "Part several by commas.")
LOSS = Kind(_check_loss, _parse_number_or_name, "NAME")
SOLVER = Kind(_check_solver, str, "NAME")
PENALTY = Kind(_check_penalty, str, "NAME")
DTYPE = Kind(_check_dtype, str, "NAME")
VALIDATION = Kind(_check_validation, _parse_number_or_name, "SHARE|FILE")
COLUMN = checked_later(typed_text, "COLUMN")
SERIES = Kind(_check_series, _parse_one_or_several, "COLUMN", "Part several by commas.")
FOLDS = checked_later(_parse_folds, "N")
CLASS_WEIGHT = checked_later(_parse_class_weight, "WEIGHTS", "Type them as yes=5,no=1.")
MONOTONE = Kind(_check_monotone, _parse_monotone, "COLUMNS", "Type them as debt=1,income=-1.")
ADDITIVE = Kind(_check_additive, _parse_additive, "[PAIRS]", "Type it alone, or with pairs as age:power,age:region.")
FOLDER = instance(str | os.PathLike, "the path of a folder", "FOLDER")._replace(parse=str)
EXECUTOR = instance(Executor, "a concurrent.futures.Executor; a Dask client has one as client.get_executor()")


class Default(Enum):
    """Marks `folds` as left out, since None there means no folds."""

    AUTO = "auto"

    def __repr__(self) -> str:
        return self.value


class SettingInfo(NamedTuple):
    """A setting's metadata."""

    kind: Kind
    help: str
    is_plain: bool = False  # it selects plain networks, because the automatic model could not honour it
    in_grid: bool = False
    is_per_row: bool = False  # it may hold a value for each row, which is data and is not kept
    shapes_result: bool = True  # False if it only says how the work is run


def _setting(kind: Kind, help: str, default: object = None, **flags: bool) -> Any:
    return field(default=default, metadata={"info": SettingInfo(kind, help, **flags)})


def _plain(kind: Kind, help: str) -> Any:
    """The field of a setting that selects plain networks, and that a grid may vary."""
    return _setting(kind, help, is_plain=True, in_grid=True)


def _check_grid(name: str, value: object) -> dict[str, list[object]]:
    if not isinstance(value, Mapping):
        raise refuse(name, value, 'a mapping from settings to their candidates, such as {"decay": [0, 0.01]}')
    check_keywords(value, SETTINGS, ALIASES_ELSEWHERE)
    grid = {}
    for setting, values in value.items():
        if not SETTINGS[setting].in_grid:
            can_vary = [other for other, info in SETTINGS.items() if info.in_grid]
            raise SettingError(f"{setting} cannot vary in a grid. These can: {', '.join(can_vary)}.")
        if not is_sequence(values) or not isinstance(values, Collection) or not len(values):
            raise refuse(f"grid[{setting!r}]", values, "a list of one or more candidates")
        if len(values) > MAX_GRID_VALUES:
            raise SettingError(f"grid[{setting!r}] has {len(values):,} candidates. Give at most a million.")
        is_optional = setting in ("batch_size", "validation")
        grid[setting] = [None if one is None and is_optional else _checked(setting, one) for one in values]
    return grid


GRID = Kind(_check_grid, str)


@dataclass(frozen=True, eq=False, kw_only=True)
class Settings:
    """The validated settings of a fit, made by `check_settings`. A setting that is None was left out."""

    hidden: int | Sequence[int] | None = _plain(WIDTHS, "The width of each layer; none is a linear model.")
    activation: "ActivationLike | Sequence[ActivationLike] | None" = _plain(
        ACTIVATION, "logistic, tanh, relu, silu, softplus, or a JAX function; or one for each layer."
    )
    decay: float | None = _plain(real(may_be_zero=True), "λ in: mean loss + λ/2 · Σ‖W‖².")
    loss: "LossLike | None" = _setting(
        LOSS,
        "A name such as squared, huber, poisson or gamma; a quantile such as 0.9; or a JAX function.",
        in_grid=True,
    )
    power: float | None = _setting(real(may_be_zero=False), "Of the tweedie loss: 1.5 by default.")
    solver: "str | optax.GradientTransformation | None" = _plain(
        SOLVER, "lbfgs, rprop, adam, gd, or an optax transformation."
    )
    max_steps: int | None = _plain(whole(1), "The most steps for each start.")
    tolerance: float | None = _plain(real(may_be_zero=True), "The gradient at which a start has converged.")
    learning_rate: float | None = _plain(real(may_be_zero=False), "For adam, gd and rprop.")
    batch_size: int | None = _plain(whole(1), "The rows in a mini-batch.")
    init: str | None = _plain(one_of("fan_in", "normal"), "How starts are drawn: fan_in or normal.")
    dtype: "DTypeLike | None" = _setting(DTYPE, "float32 or float64, for training.", in_grid=True)
    penalty: str | None = _plain(PENALTY, "l2 or elimination.")
    shortcuts: bool | None = _plain(SWITCH, "Links that skip layers.")
    validation: "float | Table | None" = _plain(
        VALIDATION, "A share of the rows, or a table, that is watched to stop training early."
    )
    restarts: int | None = _setting(whole(1), "The number of random starts.", in_grid=True)
    combine: str | None = _setting(
        one_of("average", "best"), "average the starts, or keep the best of plain networks.", in_grid=True
    )
    grid: Mapping[str, Sequence[object]] | None = _setting(
        GRID, "Candidates for settings, among which the folds choose.", is_plain=True
    )
    folds: "FoldsLike | str | Literal[Default.AUTO] | None" = _setting(
        FOLDS,
        "A count (5 by default), a column or array of labels, a scikit-learn splitter, or None.",
        default=Default.AUTO,
        is_per_row=True,
    )
    groups: "RowValues | None" = _setting(COLUMN, "Rows with the same value stay in one fold.", is_per_row=True)
    time: "RowValues | None" = _setting(
        COLUMN, "Dates or numbers that order the rows. Folds then run forward in time.", is_per_row=True
    )
    series: str | Sequence[str] | None = _setting(SERIES, "With horizon: the column or columns that name each series.")
    horizon: int | None = _setting(whole(1), "Forecast this many periods of time ahead, from each series' history.")
    weights: "RowValues | None" = _setting(COLUMN, "How much each row counts.", is_per_row=True)
    class_weight: "str | Mapping[Label, float] | None" = _setting(CLASS_WEIGHT, "balanced, or a weight for each class.")
    positive: "Label | None" = _setting(
        checked_later(typed_text, "CLASS"), "Of two classes, the event. By default it is the second."
    )
    monotone: Mapping[str, int] | None = _setting(
        MONOTONE, "Columns with which the prediction may only rise (1), or only fall (-1)."
    )
    additive: bool | Sequence[tuple[str, str]] | None = _setting(
        ADDITIVE, "A sum of one curve per column, and of a surface for each pair that is listed.", is_plain=True
    )
    metric: str | None = _setting(
        instance(str, 'the name of a score, such as "error" or "mae"', "SCORE"),
        "The held-out score to choose by, such as error, auc or mae.",
    )
    effort: float | None = _setting(
        real(may_be_zero=False), "The automatic model's work, as a multiple of the default."
    )
    task: str | None = _setting(
        one_of("classification", "regression"), "classification or regression, where the response leaves it open."
    )
    scale: bool | None = _setting(SWITCH, "Standardise numbers, or leave them as they are for plain networks.")
    missing: str | Iterable[object] | None = _setting(checked_later(None), "Further spellings of a missing cell.")
    seed: int | None = _setting(whole(0, 2**64 - 1), "Decides the folds, starts and mini-batches.")
    executor: Executor | None = _setting(EXECUTOR, "Runs the work, on a cluster too.", shapes_result=False)
    checkpoint: str | os.PathLike[str] | None = _setting(
        FOLDER, "A folder that keeps finished work, to resume from.", shapes_result=False
    )
    progress: bool | None = _setting(
        SWITCH, "The progress bar. By default it shows on a terminal.", shapes_result=False
    )

    def given(self) -> dict[str, object]:
        """The settings that the caller gave, by name."""
        values = {one.name: (getattr(self, one.name), one.default) for one in fields(self)}
        return {name: value for name, (value, default) in values.items() if value is not default}

    def values_of(self, name: str) -> Sequence[object]:
        """Every value that a setting takes, on its own or in the grid. Empty if it was left out."""
        value = getattr(self, name)
        if value is not None:
            return [value]
        return (self.grid or {}).get(name, [])

    @property
    def series_columns(self) -> Sequence[str]:
        return [self.series] if isinstance(self.series, str) else self.series or ()

    @property
    def weights_column(self) -> str | None:
        return self.weights if isinstance(self.weights, str) else None

    @property
    def has_random_folds(self) -> bool:
        """Whether the folds are drawn at random, and neither given nor run forward in time."""
        return self.time is None and (self.folds is Default.AUTO or isinstance(self.folds, Integral))

    @property
    def selects_plain(self) -> bool:
        return any(SETTINGS[name].is_plain for name in self.given()) or self.combine == "best" or self.scale is False


SETTINGS: dict[str, SettingInfo] = {one.name: one.metadata["info"] for one in fields(Settings)}
PER_ROW = tuple(name for name, info in SETTINGS.items() if info.is_per_row)  # each may name a column


def check_settings(given: Mapping[str, object]) -> Settings:
    """Checks all that can be checked without the table, and puts each value in one standard form."""
    check_keywords(given, SETTINGS, ALIASES_ELSEWHERE)
    checked: dict[str, Any] = {name: value if value is None else _checked(name, value) for name, value in given.items()}
    settings = Settings(**checked)
    if twice := [name for name in settings.grid or () if getattr(settings, name) is not None]:
        raise SettingError(f"{twice[0]} is given both on its own and in grid. Give it once.")
    if settings.horizon is None and settings.series is not None:
        raise SettingError("series is for forecasts, so it needs horizon, the number of periods to look ahead.")
    if settings.horizon is not None and not isinstance(settings.time, str):
        raise SettingError('horizon needs time to name the column of dates or numbers, as in time="week".')
    if isinstance(settings.executor, ProcessPoolExecutor):
        _require_pickles(settings)
    return settings


def _checked(name: str, value: object) -> object:
    try:
        return SETTINGS[name].kind.check(name, value)
    except JaxnnError:
        raise
    except (TypeError, ValueError) as error:  # such as a ragged list, which NumPy cannot even measure
        raise refuse(name, value, "a value of the kind that the manual lists for it") from error


def _require_pickles(settings: Settings) -> None:
    for name in ("activation", "loss", "solver"):
        try:
            pickle.dumps(settings.values_of(name))
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise SettingError(
                f"A ProcessPoolExecutor cannot carry this {name} to its workers. Give a function that is defined at "
                "the top of a module, or a name; or use threads or Dask."
            ) from error
