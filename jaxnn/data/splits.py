"""Cross-validation folds and validation splits: random, stratified, grouped or forward in time."""

import copy
import inspect
import itertools
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Protocol, TypeAlias, runtime_checkable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jaxnn.errors import SettingError

MAX_BALANCED_GROUPS = 2000  # the largest, which are placed one by one; the others are dealt out like rows


@runtime_checkable
class Splitter(Protocol):
    """A cross-validation splitter with scikit-learn's interface."""

    def split(self, X: np.ndarray, y: np.ndarray, **groups: np.ndarray) -> Iterable[tuple[np.ndarray, np.ndarray]]: ...


FoldsLike: TypeAlias = int | ArrayLike | Splitter


@dataclass(frozen=True, eq=False)
class Fold:
    """The positions of the rows that train, and of those that are held out, under the fold's label."""

    label: Hashable
    train: np.ndarray
    test: np.ndarray


def make_folds(
    folds: FoldsLike, *, rows: int, classes: np.ndarray | None = None, groups: ArrayLike | None = None, seed: int
) -> tuple[Fold, ...]:
    """Split `rows` rows by a count of folds, a fold label per row, or a scikit-learn splitter.

    A count deals the rows at random, evenly within each of the integer codes `classes`. Rows with the same value in
    `groups` are never parted. Folds that come without labels are numbered from 0.
    """
    group_codes, group_labels = (None, []) if groups is None else _factorize(groups, "groups", rows)
    if isinstance(folds, Integral) and not isinstance(folds, bool):
        count = int(folds)
        units = rows if groups is None else len(group_labels)
        what = "rows" if groups is None else "groups"
        if not 2 <= count <= units:
            raise SettingError(
                f"folds={count} cannot be: it must be at least 2, and there are {units} {what} to split."
            )
        return _by_code(_deal(np.full(count, 1 / count), rows, classes, group_codes, seed), list(range(count)))
    if isinstance(folds, Splitter) and not isinstance(folds, str | bytes | pd.Series):
        made = _by_splitter(folds, rows, classes, group_codes, seed)
    elif pd.api.types.is_list_like(folds):
        codes, labels = _factorize(folds, "folds", rows)
        if len(labels) < 2:
            raise SettingError("folds gives every row the same label. Give at least two different labels.")
        made = _by_code(codes, labels)
    else:
        raise SettingError(f"folds={folds!r} cannot be: give a count, a label per row, or a scikit-learn splitter.")
    if group_codes is not None:
        _refuse_parted_groups(made, group_codes, group_labels)
    return made


def forward_folds(count: int, times: np.ndarray) -> tuple[Fold, ...]:
    """Cuts the later half of the rows into `count` stretches. Each one's fold trains on all rows before it.

    Rows of one time are never parted, so few different times give fewer folds.
    """
    if count < 2:
        raise SettingError(f"folds={count} cannot be: it must be at least 2.")
    distinct, position = np.unique(times, return_inverse=True)
    if len(distinct) < 2:
        raise SettingError("time is the same in every row, so no fold can run forward. Leave time out.")
    firsts = np.sort(position)[len(times) * (count + np.arange(count)) // (2 * count)]
    bounds = np.unique([*np.maximum(firsts, 1), len(distinct)])
    return tuple(
        Fold(label, np.flatnonzero(position < first), np.flatnonzero((position >= first) & (position < end)))
        for label, (first, end) in enumerate(itertools.pairwise(bounds))
    )


def hold_out(
    share: float, *, rows: int, classes: np.ndarray | None = None, groups: ArrayLike | None = None, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the rows that train, and of about `share` of the rows, which validate."""
    if not isinstance(share, Real) or not 0 < float(share) < 1:
        raise SettingError(f"validation={share!r} cannot be: give a share between 0 and 1, such as 0.2, or a table.")
    group_codes = None if groups is None else _factorize(groups, "groups", rows)[0]
    if rows < 2 or (group_codes is not None and group_codes.max() == 0):
        raise SettingError(f"validation needs at least two {'rows' if rows < 2 else 'groups'}, to hold one out.")
    parts = _deal(np.array([1 - share, share]), rows, classes, group_codes, seed)
    if classes is not None and groups is None:
        _keep_every_class_in_training(parts, np.asarray(classes, int))
    return np.flatnonzero(parts == 0), np.flatnonzero(parts == 1)


def without_copies(folds: tuple[Fold, ...], copies: np.ndarray) -> tuple[Fold, ...]:
    """The folds, each no longer training on copies of its held-out rows. `copies` has a code for each row."""
    purged = tuple(Fold(f.label, f.train[~np.isin(copies[f.train], copies[f.test])], f.test) for f in folds)
    for fold in purged:
        if not len(fold.train):
            raise SettingError(
                f"Fold {fold.label!r} would train only on copies of the rows that it holds out. "
                "Drop the repeated rows, or give folds as a count."
            )
    return purged


def _factorize(values: object, setting: str, rows: int) -> tuple[np.ndarray, list[Hashable]]:
    try:
        codes, labels = pd.factorize(pd.Series(values), sort=True)
    except (TypeError, ValueError) as error:
        raise SettingError(f"{setting} must hold one label for each row: {error}") from error
    if len(codes) != rows:
        raise SettingError(f"{setting} has {len(codes):,} labels for {rows:,} rows. Give one for each row.")
    if (codes < 0).any():
        raise SettingError(f"{setting} has no label for row {np.argmin(codes) + 1}. Fill it in, or drop the row.")
    return codes, labels.tolist()


def _by_code(codes: np.ndarray, labels: list[Hashable]) -> tuple[Fold, ...]:
    return tuple(Fold(label, np.flatnonzero(codes != k), np.flatnonzero(codes == k)) for k, label in enumerate(labels))


def _deal(
    shares: np.ndarray, rows: int, classes: np.ndarray | None, groups: np.ndarray | None, seed: int
) -> np.ndarray:
    """Give each row one of the parts, so that part k has about `shares[k]` of every class, and none is empty.

    More than two parts must have equal shares.
    """
    rng = np.random.default_rng(seed)
    strata = np.zeros(rows, int) if classes is None else np.asarray(classes, int)
    if groups is not None:
        return _deal_groups(shares, strata, groups, rng)[groups]
    shuffled = rng.permutation(rows)
    lined_up = shuffled[np.argsort(strata[shuffled], kind="stable")]
    parts = np.empty(rows, int)
    if len(shares) > 2:
        parts[lined_up] = np.arange(rows) % len(shares)
    else:
        held = int(np.clip(round(shares[1] * rows), 1, rows - 1))
        parts[lined_up] = np.diff((np.arange(rows + 1) * held + rows // 2) // rows)  # evenly spaced ones
    return parts


def _keep_every_class_in_training(parts: np.ndarray, strata: np.ndarray) -> None:
    """A class that is only in the validation rows is never learned, so one of its rows trades places."""
    for stratum in np.setdiff1d(strata, strata[parts == 0]):
        trained = np.bincount(strata[parts == 0])
        if trained.max() > 1:
            parts[np.argmax((strata == trained.argmax()) & (parts == 0))] = 1
            parts[np.argmax(strata == stratum)] = 0


def _deal_groups(shares: np.ndarray, strata: np.ndarray, groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Assigns the groups, largest first, each to the part that is shortest of the group's classes."""
    counts = np.zeros((groups.max() + 1, strata.max() + 1))
    np.add.at(counts, (groups, strata), 1)
    shuffled = rng.permutation(len(counts))
    order = shuffled[np.argsort(-counts.sum(axis=1)[shuffled], kind="stable")]
    parts = np.empty(len(counts), int)
    order, small = np.split(order, [MAX_BALANCED_GROUPS])
    if len(small):
        kinds, _ = pd.factorize(counts[small].argmax(1) + counts.shape[1] * counts[small].sum(1))
        parts[small] = _deal(shares, max(len(small), 2), np.resize(kinds, max(len(small), 2)), None, 0)[: len(small)]
    counts /= np.maximum(counts.sum(axis=0), 1)
    held = np.zeros((len(shares), counts.shape[1]))
    empty = set(range(len(shares)))
    for dealt, group in enumerate(order):
        if len(order) - dealt == len(empty):
            part = min(empty)
        else:
            part = int(np.argmin((held + counts[group] / 2) @ counts[group] / shares))
        parts[group] = part
        held[part] += counts[group]
        empty.discard(part)
    return parts


def _by_splitter(
    splitter: Splitter, rows: int, classes: np.ndarray | None, groups: np.ndarray | None, seed: int
) -> tuple[Fold, ...]:
    if classes is None and "Stratified" in type(splitter).__name__:
        raise SettingError(f"folds={type(splitter).__name__} needs classes, but this is a regression. Use KFold.")
    splitter = copy.deepcopy(splitter)  # a generator of its own must not advance, or the next call would differ
    if getattr(splitter, "random_state", 0) is None:
        splitter.random_state = int(np.random.default_rng(seed).integers(2**32))  # type: ignore[attr-defined]
    # scikit-learn's splitters warn when given groups that they ignore.
    ignores_groups = type(splitter).__module__.startswith("sklearn.") and "Group" not in type(splitter).__name__
    takes_groups = "groups" in inspect.signature(splitter.split).parameters and not ignores_groups
    arguments = {"groups": groups} if groups is not None and takes_groups else {}
    positions = np.arange(rows)
    try:
        pairs = splitter.split(positions[:, None], np.zeros(rows, int) if classes is None else classes, **arguments)
        made = tuple(Fold(k, positions[train], positions[test]) for k, (train, test) in enumerate(pairs))
    except (TypeError, ValueError, IndexError) as error:
        raise SettingError(f"folds={type(splitter).__name__} cannot split these {rows:,} rows: {error}") from error
    if not made or any(not len(f.train) or not len(f.test) or np.isin(f.test, f.train).any() for f in made):
        raise SettingError("Each split of folds needs rows to train on, and other rows to hold out.")
    return made


def _refuse_parted_groups(folds: tuple[Fold, ...], codes: np.ndarray, labels: list[Hashable]) -> None:
    for fold in folds:
        parted = np.intersect1d(codes[fold.train], codes[fold.test])
        if len(parted):
            raise SettingError(
                f"Fold {fold.label!r} both trains on and holds out rows of group {labels[parted[0]]!r}. "
                "With groups, give folds as a count, or as labels or a splitter that keep each group together."
            )
