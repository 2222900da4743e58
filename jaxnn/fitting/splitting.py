"""From the settings `folds`, `groups` and `time` to a sample's folds."""

from numbers import Integral

import numpy as np
import pandas as pd

from jaxnn._plumbing.arguments import is_number
from jaxnn.errors import SettingError
from jaxnn.files.missing import other_gaps
from jaxnn.fitting.settings import Default, Settings
from jaxnn.tables.folds import Fold, forward_folds, make_folds, without_copies
from jaxnn.tables.row_values import read_row_labels, read_times

DEFAULT_FOLDS = 5
NOTABLE_COPIES = 0.03  # the share of a class that must be copies before folds that were given are changed


def split(
    settings: Settings,
    table: pd.DataFrame,
    known: np.ndarray,
    classes: np.ndarray | None,
    groups: np.ndarray | None,
    copies: np.ndarray | None,
) -> tuple[Fold, ...]:
    """Folds that are dealt keep the copies of a row together. Those that were given stop training on them."""
    rows = int(known.sum())
    folds = settings.folds
    if folds is None:
        _refuse_what_needs_folds(settings)
        return ()
    if settings.time is not None:
        times = read_times(settings.time, table, known, other_gaps(settings.missing))
        return _apart_from_copies(_forward_folds(settings, times), copies, classes)
    units = rows if groups is None else len(pd.unique(groups))
    if folds is Default.AUTO:
        folds = max(2, min(DEFAULT_FOLDS, units))
    elif _are_labels(folds):
        folds = read_row_labels("folds", folds, table, known)  # type: ignore[arg-type]
    can_be_dealt = isinstance(folds, Integral) and int(folds) <= units
    if settings.groups is None and not can_be_dealt:  # the groups are then only copies, which nobody asked to keep
        groups = None
    made = make_folds(folds, rows=rows, classes=classes, groups=groups, seed=settings.seed or 0)
    return made if groups is copies else _apart_from_copies(made, copies, classes)


def _are_labels(folds: object) -> bool:
    """A column's name, or a label for each row; and not a count or a splitter."""
    return isinstance(folds, str) or (pd.api.types.is_list_like(folds) and not hasattr(folds, "split"))


def _apart_from_copies(
    folds: tuple[Fold, ...], copies: np.ndarray | None, classes: np.ndarray | None
) -> tuple[Fold, ...]:
    if copies is None:
        return folds
    is_repeat = pd.Series(copies).duplicated()
    share = is_repeat.mean() if classes is None else is_repeat.groupby(classes).mean().max()
    return without_copies(folds, copies) if share >= NOTABLE_COPIES else folds


def _forward_folds(settings: Settings, times: np.ndarray) -> tuple[Fold, ...]:
    if settings.groups is not None:
        raise SettingError("time and groups each say which rows a fold holds out. Give one of them.")
    if settings.folds is Default.AUTO:
        return forward_folds(DEFAULT_FOLDS, times)
    if not isinstance(settings.folds, Integral):
        raise SettingError("With time, the folds run forward, and folds can only be their count.")
    return forward_folds(int(settings.folds), times)


def _refuse_what_needs_folds(settings: Settings) -> None:
    names = ["grid", "metric", "time"]
    if not is_number(settings.validation):  # a share for validation keeps groups together too
        names.append("groups")
    for name in names:
        if getattr(settings, name) is not None:
            raise SettingError(f"{name} needs folds, but folds=None. Give folds=5, or leave {name} out.")
