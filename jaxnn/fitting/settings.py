"""The settings of a fit, from which its keywords, the command's options and the estimators' parameters follow."""

import os
import pickle
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from dataclasses import dataclass, field, fields
from enum import Enum
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from jaxnn._plumbing.arguments import check_keywords, refuse
from jaxnn.errors import JaxnnError, SettingError
from jaxnn.fitting import kinds

if TYPE_CHECKING:
    import optax
    from numpy.typing import DTypeLike

    from jaxnn.core.activations import ActivationLike
    from jaxnn.families import LossLike
    from jaxnn.tables.folds import FoldsLike
    from jaxnn.tables.frames import Table
    from jaxnn.tables.levels import Label
    from jaxnn.tables.row_values import RowValues

MOST_IN_GRID = 10**6
IN_OTHER_TOOLS = {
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


class Default(Enum):
    """Marks `folds` as left out, since None there means no folds."""

    AUTO = "auto"

    def __repr__(self) -> str:
        return self.value


class About(NamedTuple):
    """What is known of a setting beside its type."""

    kind: kinds.Kind
    help: str
    is_plain: bool = False  # it selects plain networks, because the automatic model could not honour it
    in_grid: bool = False
    is_per_row: bool = False  # it may hold a value for each row, which is data and is not kept
    shapes_result: bool = True  # False if it only says how the work is run


def _setting(kind: kinds.Kind, help: str, default: object = None, **flags: bool) -> Any:
    return field(default=default, metadata={"about": About(kind, help, **flags)})


def _plain(kind: kinds.Kind, help: str) -> Any:
    return _setting(kind, help, is_plain=True, in_grid=True)


def _check_grid(name: str, value: object) -> dict[str, list[object]]:
    if not isinstance(value, Mapping):
        raise refuse(name, value, 'a mapping from settings to their candidates, such as {"decay": [0, 0.01]}')
    check_keywords(value, ABOUT, IN_OTHER_TOOLS)
    grid = {}
    for setting, values in value.items():
        if not ABOUT[setting].in_grid:
            can_vary = [other for other, about in ABOUT.items() if about.in_grid]
            raise SettingError(f"{setting} cannot vary in a grid. These can: {', '.join(can_vary)}.")
        if not kinds.is_sequence(values) or not isinstance(values, Collection) or not len(values):
            raise refuse(f"grid[{setting!r}]", values, "a list of one or more candidates")
        if len(values) > MOST_IN_GRID:
            raise SettingError(f"grid[{setting!r}] has {len(values):,} candidates. Give at most a million.")
        is_optional = setting in ("batch_size", "validation")
        grid[setting] = [None if one is None and is_optional else _checked(setting, one) for one in values]
    return grid


GRID = kinds.Kind(_check_grid, str)


@dataclass(frozen=True, eq=False, kw_only=True)
class Settings:
    """A setting that is None was left out. `check_settings` makes one from what a user gives."""

    hidden: int | Sequence[int] | None = _plain(kinds.WIDTHS, "The width of each layer; none is a linear model.")
    activation: "ActivationLike | Sequence[ActivationLike] | None" = _plain(
        kinds.ACTIVATION, "logistic, tanh, relu, silu, softplus, or a JAX function; or one for each layer."
    )
    decay: float | None = _plain(kinds.number(may_be_zero=True), "λ in: mean loss + λ/2 · Σ‖W‖².")
    loss: "LossLike | None" = _setting(
        kinds.LOSS,
        "A name such as squared, huber, poisson or gamma; a quantile such as 0.9; or a JAX function.",
        in_grid=True,
    )
    power: float | None = _setting(kinds.number(may_be_zero=False), "Of the tweedie loss: 1.5 by default.")
    solver: "str | optax.GradientTransformation | None" = _plain(
        kinds.SOLVER, "lbfgs, rprop, adam, gd, or an optax transformation."
    )
    max_steps: int | None = _plain(kinds.whole(1), "The most steps for each start.")
    tolerance: float | None = _plain(kinds.number(may_be_zero=True), "The gradient at which a start has converged.")
    learning_rate: float | None = _plain(kinds.number(may_be_zero=False), "For adam, gd and rprop.")
    batch_size: int | None = _plain(kinds.whole(1), "The rows in a mini-batch.")
    init: str | None = _plain(kinds.one_of("fan_in", "normal"), "How starts are drawn: fan_in or normal.")
    dtype: "DTypeLike | None" = _setting(kinds.DTYPE, "float32 or float64, for training.", in_grid=True)
    penalty: str | None = _plain(kinds.PENALTY, "l2 or elimination.")
    shortcuts: bool | None = _plain(kinds.SWITCH, "Links that skip layers.")
    validation: "float | Table | None" = _plain(
        kinds.VALIDATION, "A share of the rows, or a table, that is watched to stop training early."
    )
    restarts: int | None = _setting(kinds.whole(1), "The number of random starts.", in_grid=True)
    combine: str | None = _setting(
        kinds.one_of("average", "best"), "average the starts, or keep the best of plain networks.", in_grid=True
    )
    grid: Mapping[str, Sequence[object]] | None = _setting(
        GRID, "Candidates for settings, among which the folds choose.", is_plain=True
    )
    folds: "FoldsLike | str | Literal[Default.AUTO] | None" = _setting(
        kinds.FOLDS,
        "A count (5 by default), a column or array of labels, a scikit-learn splitter, or None.",
        default=Default.AUTO,
        is_per_row=True,
    )
    groups: "RowValues | None" = _setting(kinds.COLUMN, "Rows with the same value stay in one fold.", is_per_row=True)
    time: "RowValues | None" = _setting(
        kinds.COLUMN, "Dates or numbers that order the rows. Folds then run forward in time.", is_per_row=True
    )
    weights: "RowValues | None" = _setting(kinds.COLUMN, "How much each row counts.", is_per_row=True)
    class_weight: "str | Mapping[Label, float] | None" = _setting(
        kinds.CLASS_WEIGHT, "balanced, or a weight for each class."
    )
    positive: "Label | None" = _setting(
        kinds.against_table(kinds.text, "CLASS"), "Of two classes, the event. By default it is the second."
    )
    monotone: Mapping[str, int] | None = _setting(
        kinds.MONOTONE, "Columns with which the prediction may only rise (1), or only fall (-1)."
    )
    metric: str | None = _setting(
        kinds.instance(str, 'the name of a score, such as "error" or "mae"', "SCORE"),
        "The held-out score to choose by, such as error, auc or mae.",
    )
    effort: float | None = _setting(
        kinds.number(may_be_zero=False), "The automatic model's work, as a multiple of the default."
    )
    task: str | None = _setting(
        kinds.one_of("classification", "regression"), "classification or regression, where the response leaves it open."
    )
    scale: bool | None = _setting(kinds.SWITCH, "Standardise numbers, or leave them as they are for plain networks.")
    missing: str | Iterable[object] | None = _setting(kinds.against_table(None), "Further spellings of a missing cell.")
    seed: int | None = _setting(kinds.whole(0, 2**64 - 1), "The same seed gives the same model.")
    executor: Executor | None = _setting(kinds.EXECUTOR, "Runs the work, on a cluster too.", shapes_result=False)
    checkpoint: str | os.PathLike[str] | None = _setting(
        kinds.FOLDER, "A folder that keeps finished work, to resume from.", shapes_result=False
    )
    progress: bool | None = _setting(
        kinds.SWITCH, "The progress bar. By default it shows on a terminal.", shapes_result=False
    )

    def given(self) -> dict[str, object]:
        """Those that were not left out."""
        values = {one.name: (getattr(self, one.name), one.default) for one in fields(self)}
        return {name: value for name, (value, default) in values.items() if value is not default}

    def values_of(self, name: str) -> Sequence[object]:
        """Every value that a setting takes, on its own or in the grid. Empty if it was left out."""
        value = getattr(self, name)
        if value is not None:
            return [value]
        return (self.grid or {}).get(name, [])

    @property
    def widths(self) -> tuple[int, ...]:
        assert isinstance(self.hidden, tuple), "checked settings of a plain network have them"
        return self.hidden

    @property
    def selects_plain(self) -> bool:
        return any(ABOUT[name].is_plain for name in self.given()) or self.combine == "best" or self.scale is False


ABOUT: dict[str, About] = {one.name: one.metadata["about"] for one in fields(Settings)}
PER_ROW = tuple(name for name, about in ABOUT.items() if about.is_per_row)  # each may name a column


def check_settings(given: Mapping[str, object]) -> Settings:
    """Checks all that can be checked without the table, and puts each value in one standard form."""
    check_keywords(given, ABOUT, IN_OTHER_TOOLS)
    checked: dict[str, Any] = {name: value if value is None else _checked(name, value) for name, value in given.items()}
    settings = Settings(**checked)
    if twice := [name for name in settings.grid or () if getattr(settings, name) is not None]:
        raise SettingError(f"{twice[0]} is given both on its own and in grid. Give it once.")
    if isinstance(settings.executor, ProcessPoolExecutor):
        _require_pickles(settings)
    return settings


def _checked(name: str, value: object) -> object:
    try:
        return ABOUT[name].kind.check(name, value)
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
