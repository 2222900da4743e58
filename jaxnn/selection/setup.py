"""Builds the `Dataset` of a formula, a table and the settings: its response, family, weights, groups and folds."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Literal, NamedTuple, cast

import numpy as np
import pandas as pd

from jaxnn._utils.messages import as_source, count, listing
from jaxnn._utils.validation import is_number, refuse
from jaxnn.data.columns import Notation, parse_column, read_row_labels, read_times, read_weights
from jaxnn.data.copies import find_copies, is_frequency_table, keep_texts_together
from jaxnn.data.formula import FORMS, Formula, parse, quote
from jaxnn.data.frames import Names
from jaxnn.data.levels import LevelReader, find_levels, has_order
from jaxnn.data.splits import Fold, forward_folds, make_folds, without_copies
from jaxnn.data.target import CLASSIFICATION, REGRESSION, Response
from jaxnn.errors import DataError, SettingError
from jaxnn.families import (
    FAMILIES,
    LOSS_OF_EXPOSED_COUNTS,
    Family,
    LossLike,
    default_loss,
    for_classes,
    get_family,
    loss_names,
)
from jaxnn.features.base import Encoder
from jaxnn.features.categorical import Grade
from jaxnn.features.dataset import Dataset, default_family
from jaxnn.features.design import Design
from jaxnn.features.learn_design import learn_design
from jaxnn.features.numeric import learn_extent
from jaxnn.io.conventions import other_gaps
from jaxnn.metrics.scorer import Scorer
from jaxnn.selection.settings import Default, Settings

DEFAULT_FOLDS = 5
MAX_INDIVIDUALS = 10_000  # into which a frequency table is split; beyond that, each stands for several
MAX_LOG_RANGE = 20  # no exposure is e²⁰ times another
MIN_COPIES_TO_PURGE = 0.03  # the share of a class that must be copies before folds that were given are changed


class Setup(NamedTuple):
    dataset: Dataset  # the rows that have a response
    scorer: Scorer
    positions: np.ndarray  # of the dataset's rows in the table
    copies: np.ndarray | None  # a code for each row, which its copies share


def set_up(formula: str, table: pd.DataFrame, settings: Settings) -> Setup:
    """Parses the table once, settles its family, and splits it into folds."""
    if settings.horizon is not None:
        raise SettingError("horizon applies only to jaxnn.fit, whose model then forecasts. Leave it out here.")
    design, losses = _design_and_losses(formula, table, settings)
    y, known = design.targets(table)
    predictors = design.predictors(table, warns=False)
    if not known.all():
        predictors = predictors.take(known)
    _ = predictors.offset  # a gap in an offset is reported now
    dataset = _with_extents(Dataset(predictors, y[known], read_weights(settings.weights, table, known)))

    if not settings.values_of("loss"):
        _refuse_exposure_on_the_wrong_scale(dataset)
    families = [checked_family(loss, dataset, settings) for loss in dict.fromkeys(losses)]
    class_weight = _read_class_weight(settings.class_weight, design.response)
    copies = find_copies(predictors.values, dataset.y)
    groups = copies
    parted: list[np.ndarray] = []
    if design.texts:
        groups, parted = keep_texts_together(groups, [predictors.column(text.name) for text in design.texts])
    if settings.groups is not None:
        groups = read_row_labels("groups", settings.groups, table, known).to_numpy()
    folds = _split(settings, table, known, dataset.classes, groups, copies)
    if settings.has_random_folds and settings.groups is None:
        for same_text in parted:
            folds = without_copies(folds, same_text)
    dataset = replace(
        dataset,
        groups=groups,
        # Candidates with different losses still have to be compared by one.
        loss=families[0] if len(families) == 1 else default_family(design.response),
        folds=folds,
        class_weight=class_weight,
        time_column=_time_column(settings, table, known, dataset),
        is_scaled=settings.scale is not False,
        seed=settings.seed or 0,
    )
    return Setup(dataset, _scorer(dataset, settings.metric), np.flatnonzero(known), copies)


def split_counts(dataset: Dataset, settings: Settings) -> tuple[Dataset, np.ndarray | None]:
    """Expands a frequency table into individuals, and returns the row of each. Any other dataset stays as it is.

    Random folds must deal out individuals: holding out a whole row would remove one response from its cell.
    """
    is_split_at_random = settings.has_random_folds or (settings.folds is None and is_number(settings.validation))
    may_be_counts = settings.weights is not None and dataset.groups is None
    if not (is_split_at_random and may_be_counts and is_frequency_table(dataset.predictors.values, dataset.y)):
        return dataset, None
    weights = dataset.weights
    parts = np.maximum(np.ceil(MAX_INDIVIDUALS * weights / weights.sum()), DEFAULT_FOLDS)
    if not (weights % 1).any():
        parts = np.clip(weights, 1, parts)
    origins = np.arange(len(dataset)).repeat(parts.astype(int))
    individuals = replace(dataset.take(origins), weights=(weights / parts)[origins])
    known = np.ones(len(origins), bool)
    folds = _split(settings, pd.DataFrame(), known, individuals.classes, groups=None, copies=None)
    return replace(individuals, folds=folds), origins


def _with_extents(dataset: Dataset) -> Dataset:
    """Records each column's training range in the design, for detecting extrapolation."""
    design = dataset.design
    logged = {variable.name for variable in design.transformed if variable.function == "log"}
    counted = dataset.counted().predictors
    extents = tuple(learn_extent(one, counted.column(one.name), one.name in logged) for one in design.encoders)
    return replace(dataset, predictors=replace(dataset.predictors, design=replace(design, extents=extents)))


def _scorer(dataset: Dataset, metric: str | None) -> Scorer:
    response = dataset.design.response
    family = dataset.family
    center = np.zeros(response.width)
    scale = np.ones(response.width)
    if dataset.is_scaled and not response.classes:
        counted = dataset.counted()
        measure = family if family.is_standardised else get_family(default_loss(has_classes=False), response.width)
        center, scale = measure.scaling(counted.y.T[: response.width], counted.weights)
    scorer = Scorer(response, family, center, scale, dataset.class_weights)
    return replace(scorer, requested_metric=scorer.metric(metric))


def _time_column(settings: Settings, table: pd.DataFrame, known: np.ndarray, dataset: Dataset) -> str | None:
    """The predictor that holds the times, whether `time` gives its name or its values."""
    if settings.time is None:
        return None
    times = read_times(settings.time, table, known, other_gaps(settings.missing))
    if isinstance(settings.time, str):
        name = Names(table.columns).find(settings.time)
        return name if name in dataset.design.columns else None
    ranks = np.unique(times, return_inverse=True)[1]
    for encoder, values in zip(dataset.design.encoders, dataset.predictors.values, strict=True):
        if not encoder.has_levels and np.array_equal(np.unique(values, return_inverse=True)[1], ranks):
            return encoder.name
    return None


def _design_and_losses(text: str, table: pd.DataFrame, settings: Settings) -> tuple[Design, Sequence[LossLike]]:
    """The design, and the losses to train by: those that were given, or else the default."""
    formula = parse(text)
    losses = cast(Sequence[LossLike], settings.values_of("loss"))
    formula = _with_form(formula, losses)
    if not losses and formula.form is None and settings.task != CLASSIFICATION:
        losses = _loss_for_exposure(formula, table, settings)
    columns = {setting: getattr(settings, setting) for setting in ("weights", "groups", "folds")}
    reserved = {name: f"holds the {setting}" for setting, name in columns.items() if isinstance(name, str)}
    task = settings.task or _task_of(losses)
    if task is None and settings.positive is not None:
        task = CLASSIFICATION
    wanted = [name for name in (settings.time, *(settings.monotone or ())) if isinstance(name, str)]
    design = learn_design(
        formula, table, task=task, reserved=reserved, missing=settings.missing, weights=settings.weights, wanted=wanted
    )
    if settings.positive is not None:
        design = replace(design, response=_with_event(design.response, settings.positive))
    if settings.monotone:
        design = _with_directions(design, table, settings.monotone)
    response = design.response
    if not losses or formula.form:
        losses = [default_loss(bool(response.classes), response.form)]
    _refuse_settings_of_other_losses(settings, losses)
    return design, losses


def _refuse_settings_of_other_losses(settings: Settings, losses: Sequence[LossLike]) -> None:
    for name in settings.given():
        takers = [family.name for family in FAMILIES.values() if name in family.settings]
        if takers and not any(name in get_family(loss, 1).settings for loss in losses):
            raise SettingError(
                f"{name} applies only to the loss {listing(takers, 'or')}. Give that, or leave {name} out."
            )


def _with_form(formula: Formula, losses: Sequence[LossLike]) -> Formula:
    """Matches form and loss: `t + e ~` with loss="survival", as from `fit(X, y)`, is `Surv(t, e) ~`."""
    forms = {get_family(loss, 1).form for loss in losses}
    if not forms or forms == {formula.form}:
        return formula
    if formula.form is not None or len(forms) > 1:
        own = formula.form or next(filter(None, forms))
        raise SettingError(f"{own}() has its own loss, so loss={as_source(losses[0])} cannot apply. Leave it out.")
    (form,) = forms
    assert form is not None
    if len(formula.responses) != FORMS[form]:
        raise SettingError(
            f"loss={as_source(losses[0])} needs a response of {count(FORMS[form], 'column')}. Write ordered(grade), "
            "Surv(time, event) or cbind(successes, failures) on the left of the ~."
        )
    return replace(formula, form=form)


def _loss_for_exposure(formula: Formula, table: pd.DataFrame, settings: Settings) -> list[LossLike]:
    """The losses that an exposure implies: Poisson's for a count with `offset(log(n))`, and otherwise none."""
    is_plain = all(variable.function is None and variable.comparison is None for variable in formula.responses)
    names = Names(table.columns)
    has_columns = all(variable.name in names for variable in formula.responses)
    if not (is_plain and has_columns and any(offset.function == "log" for offset in formula.offsets)):
        return []
    notation = Notation(other_gaps(settings.missing))
    parsed = [parse_column(table[names.find(variable.name)], notation) for variable in formula.responses]
    if any(column.kind != "number" for column in parsed):
        return []
    y = np.concatenate([column.values for column in parsed])
    y = y[~np.isnan(y)]
    if y.min() < 0:
        return []
    name = formula.responses[0].name
    if (y % 1).any():
        raise SettingError(
            f"{name!r} is no count, so the offset may multiply its mean or be added to it. For an exposure give "
            'loss="poisson", "gamma" or "tweedie"; to add the logarithm, give loss="squared".'
        )
    if y.max() <= 1 and settings.task is None:
        raise SettingError(
            f"{name!r} is 0 or 1, so the offset may be an exposure or part of the log odds. For counts give "
            f'loss="poisson"; for two classes write factor({quote(name)}).'
        )
    return [LOSS_OF_EXPOSED_COUNTS]


@np.errstate(over="ignore", invalid="ignore")
def _refuse_exposure_on_the_wrong_scale(dataset: Dataset) -> None:
    """Asks for the loss where an offset may be the logarithm of an exposure already.

    Beside a count, it may always be. Beside an amount, it may if its exponential fits the amount better.
    """
    offset = dataset.predictors.offset
    design = dataset.design
    if offset is None or design.response.classes or design.response.form or any(v.function for v in design.offsets):
        return
    y = dataset.y[:, 0]
    exposure = np.exp(offset - offset.max())
    is_count = not (y % 1).any() and np.ptp(offset) < MAX_LOG_RANGE
    if y.min() >= 0 and (is_count or np.var(y - exposure * y.sum() / exposure.sum()) < np.var(y - offset)):
        raise SettingError(
            f"The offset {design.offsets[0].name!r} may be the logarithm of an exposure, which multiplies "
            f'{design.response.names[0]!r}. For that give loss="poisson", "gamma" or "tweedie"; to add it as it is, '
            'give loss="squared".'
        )


def _task_of(losses: Sequence[LossLike]) -> str | None:
    """The task that the named losses imply. A user's own function implies none."""
    named = [get_family(loss, 1) for loss in losses if not callable(loss)]
    if any(family.classifies for family in named):
        return CLASSIFICATION
    return REGRESSION if named else None


def _with_event(response: Response, positive: object) -> Response:
    """Orders two classes so that `positive` is the second, which everything takes for the event."""
    if len(response.classes) != 2:
        raise SettingError(
            f"positive names the event among two classes, but this is a {response.task} with "
            f'{len(response.classes) or "no"} classes. Leave it out, or write a comparison: y == "bad" ~ .'
        )
    (position,) = _class_positions("positive", [positive], response)
    return response if position == 1 else replace(response, classes=response.classes[::-1])


def _class_positions(setting: str, labels: Sequence[object], response: Response) -> np.ndarray:
    """The positions of the classes that a setting names. They are read as cells, since the command gives text."""
    cells = pd.Series(labels, dtype=object, name=setting)
    positions = LevelReader(response.classes, ()).read(cells)
    if (positions < 0).any():
        unknown = cells[positions < 0].iloc[0]
        raise SettingError(f"{setting} names {unknown!r}, but the classes are {listing(response.classes)}.")
    return positions


def _with_directions(design: Design, table: pd.DataFrame, monotone: Mapping[str, int]) -> Design:
    response = design.response
    if response.width > 1 and response.form is None:
        raise SettingError(
            "monotone needs a prediction that can rise: one number, two classes, ordered(grade) or Surv(time, event). "
            f"This model has {response.width} {'classes' if response.classes else 'responses'}."
        )
    directions = {design.encoder(name).name: direction for name, direction in monotone.items()}
    encoders = [
        _monotone_encoder(one, directions[one.name], design, table) if directions.get(one.name) else one
        for one in design.encoders
    ]
    return replace(design, encoders=tuple(encoders))


def _monotone_encoder(encoder: Encoder, direction: int, design: Design, table: pd.DataFrame) -> Encoder:
    name = encoder.name
    if any(offset.name == name for offset in design.offsets):
        raise SettingError(f"monotone names {name!r}, which is an offset. Its effect is fixed, so leave it out.")
    if any(len(term) > 1 and name in [variable.name for variable in term] for term in design.terms):
        raise SettingError(
            f"monotone names {name!r}, but the formula multiplies it by another column, which can turn it round. "
            "Write + for * or :, since hidden layers find interactions themselves."
        )
    if not encoder.has_levels:
        return replace(encoder, direction=direction)
    cells = table[name]
    levels: tuple = (False, True)
    if not encoder.is_boolean:
        if not has_order(cells):
            raise SettingError(
                f"monotone names {name!r}, whose levels have no order. Use it as a number, or make the column "
                "pd.Categorical(values, categories=[lowest, ..., highest], ordered=True)."
            )
        # A level that no row has keeps its place in the order.
        declared = pd.Series(pd.Categorical(cells.cat.categories, dtype=cells.dtype), name=name)
        _, levels = find_levels(declared, encoder.notation.missing)
    return Grade(name, encoder.notation, levels, direction=direction)


def checked_family(loss: LossLike, dataset: Dataset, settings: Settings) -> Family:
    """The family of a loss, if the response suits it, adapted to that response."""
    response = dataset.design.response
    family = get_family(loss, response.width)
    if not family.suits_classes and family.classifies != bool(response.classes):
        raise SettingError(f"loss={as_source(loss)} cannot apply to a {response.task}. Change the loss or the task.")
    given = {name: value for name, value in settings.given().items() if name in family.settings}
    family = replace(family, **given)  # type: ignore[arg-type]
    if not (is_valid := family.is_valid(dataset.y)).all():
        row, column = np.argwhere(~is_valid)[0]
        suiting = [name for name in loss_names() if _suits(get_family(name, response.width), dataset.y)]
        alike = [name for name in suiting if FAMILIES[name].multiplies == family.multiplies]
        raise DataError(
            f"The {family.label} loss needs {family.needs}, but {response.names[column]!r} is "
            f"{dataset.y[row, column]:g} in the row with index {dataset.predictors.index[row]}. "
            f"Correct it, or use a loss that suits it: {listing(alike or suiting, 'or')}."
        )
    if response.classes:
        family = for_classes(family)
    if dataset.design.is_monotone:
        family = family.simplest()
    if settings.scale is False and callable(loss):
        return family
    counted = dataset.counted()
    return family.adapted(counted.y.T, counted.weights)


def _suits(family: Family, y: np.ndarray) -> bool:
    return family.form is None and not family.classifies and bool(family.is_valid(y).all())


def _read_class_weight(given: object, response: Response) -> Literal["balanced"] | np.ndarray | None:
    if given is None:
        return None
    if not response.classes:
        raise SettingError("class_weight cannot apply to a regression. To weight rows, use weights.")
    if isinstance(given, str) and given == "balanced":
        return "balanced"
    if isinstance(given, pd.Series):
        given = given.to_dict()
    if not isinstance(given, Mapping) or not all(is_number(weight) and weight >= 0 for weight in given.values()):
        raise refuse("class_weight", given, '"balanced", or a mapping from classes to numbers that are zero or more')
    weights = np.ones(len(response.classes))
    positions = LevelReader(response.classes, ()).read(pd.Series(list(given), dtype=object, name="class_weight"))
    # As in scikit-learn, a class that these rows lack may be named if all others are. Otherwise it is a slip.
    if len(set(positions[positions >= 0])) < len(weights):
        positions = _class_positions("class_weight", list(given), response)
    is_class = positions >= 0
    weights[positions[is_class]] = np.array(list(given.values()))[is_class]
    return weights


def _split(
    settings: Settings,
    table: pd.DataFrame,
    known: np.ndarray,
    classes: np.ndarray | None,
    groups: np.ndarray | None,
    copies: np.ndarray | None,
) -> tuple[Fold, ...]:
    """The folds. Random ones keep the copies of a row together; given ones stop training on held-out copies."""
    rows = int(known.sum())
    folds = settings.folds
    if folds is None:
        _refuse_what_needs_folds(settings)
        return ()
    if settings.time is not None:
        times = read_times(settings.time, table, known, other_gaps(settings.missing))
        return _purged(_forward_folds(settings, times), copies, classes)
    units = rows if groups is None else len(pd.unique(groups))
    if folds is Default.AUTO:
        folds = max(2, min(DEFAULT_FOLDS, units))
    elif _are_labels(folds):
        folds = read_row_labels("folds", folds, table, known)  # type: ignore[arg-type]
    can_be_dealt = isinstance(folds, Integral) and int(folds) <= units
    if settings.groups is None and not can_be_dealt:  # the groups then only mark copies, and are not the user's
        groups = None
    made = make_folds(folds, rows=rows, classes=classes, groups=groups, seed=settings.seed or 0)
    return made if groups is copies else _purged(made, copies, classes)


def _are_labels(folds: object) -> bool:
    """Whether `folds` is a column's name or a label for each row, and not a count or a splitter."""
    return isinstance(folds, str) or (pd.api.types.is_list_like(folds) and not hasattr(folds, "split"))


def _purged(folds: tuple[Fold, ...], copies: np.ndarray | None, classes: np.ndarray | None) -> tuple[Fold, ...]:
    """The folds without the training rows that are copies of held-out ones, if copies are common."""
    if copies is None:
        return folds
    is_repeat = pd.Series(copies).duplicated()
    share = is_repeat.mean() if classes is None else is_repeat.groupby(classes).mean().max()
    return without_copies(folds, copies) if share >= MIN_COPIES_TO_PURGE else folds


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
    # A share for validation keeps groups together too, and a linear model's standard errors allow for them.
    if not is_number(settings.validation) and settings.hidden != ():
        names.append("groups")
    for name in names:
        if getattr(settings, name) is not None:
            raise SettingError(f"{name} needs folds, but folds=None. Give folds=5, or leave {name} out.")
